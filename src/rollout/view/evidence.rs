//! What a turn has shown about its update.

use super::{Read, View};
use crate::rollout::{
    cluster::Pod,
    names::TargetId,
    node::{Baseline, Devices, HealthSnapshot, Outcome, Problem, Turn, lost_device},
    policy::Waivers,
    pool::{KexecResult, Passed, Record, RoundStart},
    source::Offer,
    target::{Proof, Update},
};

/// What a turn has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    Nothing,
    /// Packages are installed, and the reboot that they call for is still to come.
    AwaitsBoot,
    /// They are verified, but no boot has tried them.
    Installed,
    /// The same, after the restarts that they called for.
    Restarted,
    Booted,
    /// Its first node is healthy, but the update is not to be trusted.
    Against(&'static str),
}

impl View<'_> {
    pub fn evidence(&self, turn: &Turn, outcome: &Outcome) -> Read<Evidence> {
        let (has_installed, is_first) = (turn.work != turn.holder.node.target, turn.holder.round.is_some());
        Ok(match outcome {
            _ if turn.unverified => Evidence::Nothing,
            Outcome::Upgraded if turn.work.update == Update::Kernel && !self.running()?.is(&turn.work.id) => {
                if is_first { Evidence::Against("it came back on another kernel") } else { Evidence::Nothing }
            }
            Outcome::Interrupted if has_installed && turn.work.update == Update::Kernel => Evidence::AwaitsBoot,
            Outcome::Interrupted if is_first && turn.installed.is_some() && !turn.holder.node.target.is_revert() => {
                Evidence::Against("it went down during the install")
            }
            Outcome::Upgraded if turn.boot != self.identity.boot => Evidence::Booted,
            Outcome::Upgraded if turn.work.update == Update::Restart => Evidence::Restarted,
            Outcome::Upgraded => Evidence::Installed,
            Outcome::GaveWay { .. } if has_installed => Evidence::AwaitsBoot,
            Outcome::GaveWay { .. }
            | Outcome::FellBack { .. }
            | Outcome::WentBack { .. }
            | Outcome::Interrupted
            | Outcome::Failed { .. }
            | Outcome::LostRace => Evidence::Nothing,
        })
    }

    /// The rounds that the node has come through in this turn, each with its name.
    pub fn passed_in(&self, turn: &Turn, evidence: Evidence) -> Read<Vec<(Passed, String)>> {
        let (holder, record) = (&turn.holder, self.record()?);
        let booted = match evidence {
            Evidence::Installed | Evidence::Restarted => false,
            Evidence::Booted => true,
            Evidence::Nothing | Evidence::AwaitsBoot | Evidence::Against(_) => return Ok(Vec::new()),
        };
        let mut passed =
            Vec::from_iter(record.passed_by(holder, booted).map(|it| (it, holder.node.target.label.clone())));
        let machine = holder.node.machine.clone().unwrap_or(self.machine_kind(self.node()?));
        let also = |id: &TargetId, round, label: &str| {
            let node = holder.node.name.clone();
            (Passed { id: Some(id.clone()), round, booted, node, machine: Some(machine.clone()) }, label.into())
        };
        let is_in_effect = evidence != Evidence::Installed;
        let earlier = record.unbooted.iter().filter(|it| is_in_effect && it.round.node == holder.node.name);
        passed.extend(earlier.map(|it| also(&it.update, Some(it.round.clone()), &it.round.label)));
        if booted && turn.work.update == Update::Kernel && turn.work != holder.node.target {
            let round = holder.round.clone().map(|round| RoundStart { label: turn.work.label.clone(), ..round });
            passed.push(also(&turn.work.id, round, &turn.work.label));
        }
        Ok(passed)
    }

    pub fn record_evidence(&self, record: &mut Record, turn: &Turn, evidence: Evidence, passed: Vec<(Passed, String)>) {
        let (holder, now) = (&turn.holder, self.now.shared());
        match evidence {
            Evidence::Nothing | Evidence::Installed => {}
            Evidence::Against(reason) => {
                record.ban_unbooted(&holder.node.name, reason);
                for id in [&holder.node.target.id, &turn.work.id] {
                    record.ban(id, &holder.node.name, Some(reason));
                }
            }
            Evidence::AwaitsBoot => record.await_boot(holder, now),
            Evidence::Booted | Evidence::Restarted => drop(record.take_unbooted(&holder.node.name)),
        }
        if evidence == Evidence::Booted && turn.kexec.is_chosen() {
            record.end_kexec(&holder.node.name, Some(KexecResult::Works));
        }
        if !passed.is_empty() {
            record.forget_round_before(&holder.node);
        }
        for (passed, label) in passed {
            let id = passed.id();
            // It failed elsewhere while this node was past its final check.
            if passed.id.is_some() && record.failed.iter().any(|ban| ban.update == id) {
                continue;
            }
            let taken = self.state.watch.as_ref().and_then(|watch| watch.round(&id)).map_or(now, |round| round.taken);
            record.add_proof(passed, now, self.policy.soak);
            record.add_to_watch(&id, &label, taken, self.policy.health.watch);
        }
    }

    /// The one judge of verification, the soak and the watch. `slices` is `None` if they have not been read.
    pub fn judge(
        &self,
        before: &Baseline,
        pods: &[Pod],
        slices: Option<&Devices>,
    ) -> Read<Result<HealthSnapshot, Problem>> {
        let host = before.host.as_ref().map(|before| Ok(before.lost_since(self.host_signals()?))).transpose()?;
        let fault = host.flatten().or(slices.and_then(|now| lost_device(&before.slices, now)));
        let verdict = before.examine(self.node()?, pods, &self.identity.boot, &self.policy.health.ignore);
        Ok(verdict.and_then(|snapshot| fault.map_or(Ok(snapshot), |text| Err(text.into()))))
    }

    /// Only if the node had any.
    pub fn slices_for(&self, before: &Baseline) -> Read<Option<&Devices>> {
        if before.slices.is_empty() { Ok(None) } else { Ok(self.slices()?.as_ref()) }
    }

    /// With the panic's text, where the host has kept it.
    pub fn with_last_crash(&self, text: &str) -> Read<String> {
        Ok(self.last_crash()?.as_ref().map_or(text.into(), |panic| format!("{text}: {panic}")))
    }

    /// Whether this turn has shown that nothing speaks against its update after all.
    pub fn clears(&self, turn: &Turn, outcome: &Outcome) -> Read<bool> {
        let (target, has_rebooted) = (&turn.holder.node.target, turn.boot != self.identity.boot);
        // A source with a half-installed package has no answer, and one on the old kernel still asks for the reboot.
        let offer = &self.inputs.offer;
        let is_done = matches!(offer, Offer::Known(_)) && !offer.includes(&turn.work.id);
        Ok(match outcome {
            _ if turn.unverified => false,
            // It never tried the update.
            Outcome::GaveWay { .. } | Outcome::LostRace => !has_rebooted && turn.installed.is_none(),
            Outcome::FellBack { .. } | Outcome::WentBack { .. } | Outcome::Interrupted => false,
            Outcome::Upgraded | Outcome::Failed { .. } if target.staged().is_some() => self.running()?.is(&target.id),
            Outcome::Failed { .. } if target.is_revert() => false,
            Outcome::Upgraded => is_done,
            // An admin may have mended the node by removing the packages, or by changing a script that failed.
            Outcome::Failed { .. } if target.is_install() => {
                let list = self
                    .package_rounds(Waivers::NONE)?
                    .into_iter()
                    .find(|(entry, ..)| *entry.id == target.id)
                    .and_then(|(.., list)| list.ok());
                is_done
                    && turn.has_installed()
                    && list.is_some_and(|list| list.is_subset(&self.inputs.choice.installed))
            }
            // No later version would end the ban on restarts.
            Outcome::Failed { .. } => is_done && has_rebooted || target.update == Update::Restart,
        })
    }

    pub fn runs_previous(&self, turn: &Turn) -> Read<bool> {
        let running = self.running()?;
        Ok(turn.previous.as_ref().is_some_and(|previous| running.is(previous)))
    }

    pub fn has_kept_old_kernel(&self, turn: &Turn) -> Read<bool> {
        Ok(self.policy.health.rollback && turn.work.update == Update::Kernel && !self.running()?.is(&turn.work.id))
    }

    /// A revert is never undone: that would bring back what an admin has banned.
    pub fn can_undo(&self, turn: &Turn) -> bool {
        self.has_packages() && turn.installed.is_some() && !turn.has_undone && !self.is_reverting(&turn.work)
    }

    pub fn can_boot_previous(&self, turn: &Turn) -> Read<bool> {
        let has_version = matches!(turn.work.proof(), Proof::Version(_)) && !turn.work.is_revert();
        Ok(self.identity.source.can_roll_back && has_version && turn.previous.is_some() && !self.runs_previous(turn)?)
    }
}
