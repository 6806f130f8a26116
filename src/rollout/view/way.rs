//! The cheapest way that is enough for an update to take effect.

use super::{Read, View};
use crate::rollout::{
    job::JobId,
    names::MachineKind,
    node::{Kexec, Pending, Turn, Way},
    policy::RebootMethod,
    pool::{Candidate, KexecStanding},
    round::{is_kernel, meets_hardware, needs_firmware},
    target::{Target, Update},
};

/// What `plan` says of an update that has not begun.
pub struct Foreseen {
    pub way: Way,
    /// Why not by kexec, although `reboot.method` asks for that.
    pub obstacle: Option<String>,
}

impl View<'_> {
    fn has_package(&self, target: &Target, is: fn(&str) -> bool) -> bool {
        self.list_of(target).is_some_and(|list| list.iter().any(|version| is(version.name())))
    }

    /// What speaks against kexec on this host and for this work, whatever its kind has shown.
    fn against_kexec(&self, me: &Candidate, work: &Target) -> Read<Option<String>> {
        let reason = |text: &str| Ok(Some(text.into()));
        let Some((record, node)) = self.pool_record()?.zip(self.own_node()?) else {
            return reason("a host outside a cluster is always its own first node");
        };
        if !self.has_packages() || !(work.is_install() || matches!(work.update, Update::Kernel | Update::Reboot)) {
            return reason("kexec is only for a reboot that packages call for");
        }
        if me.target.is_revert() {
            return reason("a host that goes back uses its boot loader");
        }
        let is_booted = record.proof_of(&work.id).is_some_and(|proof| proof.covers(Some(&self.machine_kind(node))));
        if record.is_first(me) || work.update == Update::Kernel && !is_booted {
            return reason("a first node must prove the boot loader's entry");
        }
        if self.has_package(work, needs_firmware) {
            return reason("one of its packages takes effect only through the firmware");
        }
        Ok(self.kexec_obstacle()?.clone())
    }

    fn kexec_standing(&self) -> Read<KexecStanding> {
        Ok(self.record()?.kexec_standing(&self.machine_kind(self.node()?), self.now.shared()))
    }

    /// `Some` for the first kexec of a kind. It goes alone, which only a turn that is sure to reboot is worth.
    pub fn kexec_trial(&self, me: &Candidate) -> Read<Option<MachineKind>> {
        let will_reboot = !me.target.is_install() || self.has_package(&me.target, is_kernel);
        let is_trial = self.policy.reboot_method == RebootMethod::Kexec
            && will_reboot
            && self.against_kexec(me, &me.target)?.is_none()
            && self.kexec_standing()? == KexecStanding::Untried;
        Ok(if is_trial { Some(self.machine_kind(self.node()?)) } else { None })
    }

    fn way_to_reboot(&self, me: &Candidate, work: &Target) -> Read<Foreseen> {
        if self.policy.reboot_method == RebootMethod::Firmware {
            return Ok(Foreseen { way: Way::Firmware, obstacle: None });
        }
        let obstacle = match self.against_kexec(me, work)? {
            Some(obstacle) => Some(obstacle),
            None => match self.kexec_standing()? {
                KexecStanding::Barred(why) => Some(why),
                KexecStanding::Untried if me.kexec_trial.is_none() => {
                    Some("no machine of its kind has tried it".into())
                }
                KexecStanding::Untried | KexecStanding::Works => None,
            },
        };
        Ok(Foreseen { way: if obstacle.is_none() { Way::Kexec } else { Way::Firmware }, obstacle })
    }

    /// For the reboot that ends this drain.
    pub fn choose_kexec(&self, turn: &Turn) -> Read<Kexec> {
        let was_refused = matches!(self.inputs.result_of(JobId::LoadKernel), Some(Err(_)));
        let is_chosen = turn.work.takes_host_down()
            && !was_refused
            && self.way_to_reboot(&turn.holder.node, &turn.work)?.way == Way::Kexec;
        Ok(if is_chosen { Kexec::Chosen(self.machine_kind(self.node()?)) } else { Kexec::Unused })
    }

    /// Only an install shows which services it leaves stale, so one without a kernel, a driver or firmware may need more.
    pub fn foreseen_way(&self, pending: &Pending) -> Read<Foreseen> {
        let target = &pending.target;
        if target.update == Update::Restart {
            return Ok(Foreseen { way: Way::DrainedRestart, obstacle: None });
        }
        if target.is_install() && !self.has_package(target, meets_hardware) {
            return Ok(Foreseen { way: Way::Restart, obstacle: None });
        }
        let me = self.candidate(pending)?;
        self.way_to_reboot(&Candidate { kexec_trial: self.kexec_trial(&me)?, ..me }, target)
    }
}
