//! What must be true, and freshly seen, before an install or a reboot.

use super::{Flow, POLL, Pass};
use crate::rollout::{
    node::{
        edit::Edit,
        memory::{Attempt, Job},
        state::{DrainMode, DrainStep, Retry, Stage, Turn},
    },
    pool::record::Progress,
    status::wait::Wait,
    target::Kind,
};

impl Pass<'_> {
    /// The end of a drain. The daemon acts only on fresh reads, so the pass that gets through here has just seen the
    /// slot, the cordon, the pods and the pauses, and `rebooting` checks them once more.
    pub(super) fn commit(&mut self, turn: &Turn) -> Flow {
        if let Some(wait) = self.transient_blocker(turn)? {
            self.reach(turn, DrainStep::LastLook)?;
            return self.time_out(turn, ("drain.timeout", self.policy.drain.timeout), wait, &[]);
        }
        self.confirm_still_wanted(turn)?;
        if turn.pool.is_some() {
            if turn.drain_mode == DrainMode::Alone && *self.has_peers()? {
                let turn = Turn { drain_mode: DrainMode::Peers, ..turn.clone() };
                return self.enter(&turn, Stage::Draining { step: DrainStep::Cordon });
            }
            let progress = if turn.work.is_install() { Progress::Installing } else { Progress::Rebooting };
            self.show(turn, progress, Edit::default().close_checkpoint(self.node()?))?;
        }
        self.memory.attempt = Attempt::NotYet;
        if turn.work.is_install() {
            self.memory.jobs.remove(&Job::Install);
            let installed = Some(turn.installed.clone().unwrap_or_default());
            return self.enter(&Turn { installed, ..turn.clone() }, Stage::Installing);
        }
        self.enter(turn, Stage::Rebooting)
    }

    /// What may well clear by itself in a moment.
    pub(super) fn transient_blocker(&mut self, turn: &Turn) -> Flow<Option<Wait>> {
        if let Some(wait) = self.blocked()? {
            return Ok(Some(wait));
        }
        self.wake_within(POLL);
        if turn.pool.is_some() { self.control_plane_gate(&turn.holder.node) } else { Ok(None) }
    }

    pub(super) fn confirm_still_wanted(&self, turn: &Turn) -> Flow<()> {
        let wanted = if turn.work.kind == Kind::Request {
            // A release staged since would ride along unannounced and unverified.
            let stowaway = self.memory.offer.targets().iter().any(|target| target.kind == Kind::Release);
            self.reboot_request()?.is_some() && !stowaway
        } else {
            self.staged_now()?.has_ready(&turn.work.id)
        };
        if wanted { Ok(()) } else { self.give_way(turn, format!("{} is no longer pending", turn.work), Retry::AtOnce) }
    }
}
