//! What must be true, and freshly seen, before an install or a reboot.

use crate::rollout::{
    job::JobId,
    machine::{Flow, Pass, Step, slot::SlotStatus},
    node::{DrainMode, DrainStep, Edit, Retry, Stage, Turn},
    observe::{Attempt, Query, Used},
    pool::Progress,
    round::Change,
    source::Offer,
    status::Wait,
    target::{Proof, Staged, Update},
    view::{POLL, stops::When},
};
use std::time::Duration;

/// The age past which a read no longer counts.
const LIFETIME: Duration = Duration::from_secs(5);

impl Pass<'_> {
    /// The end of a drain. Nothing is given up here that the stage after it could not check again.
    pub fn finish_drain(&mut self, turn: &Turn) -> Flow {
        if self.inputs.is_running(JobId::Prepare) {
            self.wait_drained(turn, |_, _| Ok(Some(Wait::Job(JobId::Prepare))))?;
        }
        self.wait_drained(turn, Self::transient_blocker)?;
        self.wait_drained(turn, Self::confirm_still_wanted)?;
        if !self.is_admins_own(&turn.work) {
            self.wait_drained(turn, |pass, _| pass.read_followed_pools())?;
        }
        if turn.drain_mode == DrainMode::Alone && turn.pool.is_some() && *self.has_peers()? {
            let turn = Turn { drain_mode: DrainMode::Peers, ..turn.clone() };
            return self.enter(&turn, Stage::Draining { step: DrainStep::Cordon });
        }
        if turn.work.is_install() {
            self.try_old_runtime(turn)?;
            self.prepare_install(turn)?;
        }
        let kexec = self.choose_kexec(turn)?;
        self.arrange_trial_boot(turn, &kexec)?;
        self.wait_drained(turn, Self::final_check)?;
        if turn.work.update == Update::Maintenance {
            return self.hand_over(turn);
        }
        let progress = if turn.work.takes_host_down() { Progress::Rebooting } else { Progress::Installing };
        self.publish_progress(turn, progress, Edit::close_checkpoint)?;
        if turn.work.update == Update::Restart {
            return self.enter(turn, Stage::Installing);
        }
        if turn.work.is_install() {
            self.view.memory.turn.has_checked_install = true;
            self.used.extend([JobId::Prepare, JobId::Install].map(Used::Result));
            let installed = Some(turn.installed.clone().unwrap_or_default());
            // In case it fails. One that succeeds says what it has really changed.
            let changes = self
                .list_of(&turn.work)
                .map(|list| Change::planned(list, &self.inputs.choice.installed))
                .unwrap_or_default();
            return self.enter(&Turn { installed, changes, ..turn.clone() }, Stage::Installing);
        }
        self.view.memory.turn.attempt = Attempt::NotYet;
        self.enter(&Turn { kexec, ..turn.clone() }, Stage::Rebooting)
    }

    /// Keeps the drained node waiting while `find` finds something, for at most `drain.timeout`.
    fn wait_drained(&mut self, turn: &Turn, find: fn(&mut Self, &Turn) -> Flow<Option<Wait>>) -> Flow<()> {
        let Some(wait) = find(self, turn)? else { return Ok(()) };
        self.advance_to(turn, DrainStep::FinalCheck)?;
        self.time_out(turn, ("drain.timeout", self.policy.drain.timeout), wait, &[])
    }

    /// Guards every install and every reboot. `None` only if recent reads show no stop, a cordon, an empty node and no
    /// blocker. The caller has read the slot from the same Lease and Node.
    pub fn final_check(&mut self, turn: &Turn) -> Flow<Option<Wait>> {
        if let Some(stop) = self.stop_reason(turn)? {
            return Ok(Some(stop));
        }
        if turn.drain_mode == DrainMode::Peers && turn.work.drains() {
            self.edit_node(Edit::take_out)?;
            self.empty_node(turn)?;
        }
        match self.transient_blocker(turn)? {
            None => self.require_recent_reads(),
            blocker => Ok(blocker),
        }
    }

    /// Read one after another from a slow server, the first would always be too old. So they are read again together.
    fn require_recent_reads(&mut self) -> Flow<Option<Wait>> {
        let is_decisive =
            |query: &&Query| query.can_be_watched() || matches!(query, Query::Blockers | Query::ConfigurationMistake);
        let decisive: Vec<_> = self.facts.queries().filter(is_decisive).cloned().collect();
        let oldest = decisive.iter().filter_map(|query| Some(self.facts.time_of(query)?.asked)).min();
        let asked_together = self.view.memory.turn.final_check_asked.take();
        match oldest.filter(|oldest| *oldest + LIFETIME <= self.now.uptime) {
            None => Ok(None),
            Some(oldest) if asked_together.is_some_and(|asked| asked <= oldest) => Ok(Some(Wait::SlowApi)),
            Some(_) => {
                self.view.memory.turn.final_check_asked = Some(self.now.uptime);
                Err(Step::Reread(decisive))
            }
        }
    }

    /// What may well clear by itself in a moment.
    fn transient_blocker(&mut self, turn: &Turn) -> Flow<Option<Wait>> {
        if let Some(wait) = self.blocked()? {
            return Ok(Some(wait));
        }
        self.wake_within(POLL);
        Ok(self.control_plane_gate(&turn.holder.node)?)
    }

    /// Returns a wait if the source cannot say yet.
    pub fn confirm_still_wanted(&mut self, turn: &Turn) -> Flow<Option<Wait>> {
        // After a restart, the source has yet to hear of the rounds that its set was chosen by.
        if turn.work.is_install() && self.inputs.guide.is_none() {
            self.guide_source()?;
        }
        let wanted = if turn.work.update == Update::Maintenance {
            self.maintenance_of(turn)?.is_some()
        } else if turn.work.proof() == Proof::Needless {
            // A release staged since would ride along unannounced and unverified.
            let offer = &self.inputs.offer;
            let stowaway = !offer.is_unstaged()
                && offer.targets().iter().any(|target| target.staged() == Some(Staged::ForAnyBoot))
                || !self.policy.health.rollback && self.kernel_of_next_boot().is_some();
            self.reboot_request()?.is_some() && !stowaway
        } else if self.inputs.is_running(JobId::Choose) || *self.staged_now()? == Offer::Unknown {
            self.wake_within(POLL);
            return Ok(Some(Wait::Source));
        } else {
            self.is_ready(&turn.work)?
        };
        if wanted {
            Ok(None)
        } else {
            self.stop_to_retry(turn, format!("{} is no longer pending", turn.work), Retry::AtOnce)
        }
    }

    pub fn confirm_right_of_way(&mut self, turn: &Turn) -> Flow<()> {
        if let Some(fault) = &self.inputs.disk_fault {
            return self.stop_to_retry(turn, format!("its state cannot be saved: {fault}"), Retry::LATER);
        }
        // A turn begun outside a cluster is worth nothing once the host is configured to be in one.
        if self.counted_slot(turn)? == SlotStatus::Lost || turn.pool.is_none() && self.policy.pool.is_some() {
            return self.stop_to_retry(turn, "its slot was taken away", Retry::LATER);
        }
        self.clear_ended_pauses()?;
        if turn.emergency.is_some() && self.emergency()?.is_none() && !self.is_finishing_install(turn) {
            return self.stop_to_retry(turn, "the emergency is over", Retry::AtOnce);
        }
        if turn.work.is_revert() && self.revert()?.is_none_or(|order| order.id() != turn.work.id) {
            return self.stop_to_retry(turn, "the order to go back has ended", Retry::AtOnce);
        }
        match self.stop_reason(turn)? {
            Some(stop_reason) => self.stop_to_retry(turn, format!("it has to wait for {stop_reason}"), Retry::AtOnce),
            None => Ok(()),
        }
    }

    /// What forbids going on, though it is no fault of this node's.
    pub fn stop_reason(&self, turn: &Turn) -> Flow<Option<Wait>> {
        if let Stage::GoingBack { .. } = turn.stage {
            return Ok(self.stop(When::GoingBack, &turn.work)?);
        }
        self.follow_policy()?;
        Ok(self.stop(When::InTurn, &turn.work)?)
    }
}
