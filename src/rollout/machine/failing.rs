//! A node that has failed: it halts its pool, rolls back if it may, and waits for an admin.

use super::{Flow, Pass};
use crate::rollout::{
    node::state::{Outcome, Stage, Turn, Undo},
    observe::memory::Attempt,
    pool::record::Progress,
    status::wait::Wait,
    text::one_line,
};

impl Pass<'_> {
    pub(super) fn fail_verification<T>(&mut self, turn: &Turn, problem: &str) -> Flow<T> {
        self.take_back(turn, one_line(&format!("it was not healthy after {}: {problem}", turn.work)))
    }

    /// Fails, unless there is a way back that has not been tried.
    pub(super) fn take_back<T>(&mut self, turn: &Turn, reason: String) -> Flow<T> {
        let has_way_back = self.policy.health.rollback && (self.can_undo(turn) || self.can_boot_previous(turn)?);
        if !has_way_back {
            return self.fail(turn, reason);
        }
        self.publish_failed_list(turn)?;
        // First, since the node may not come back from the rollback either.
        self.ban_work(turn, (!turn.work.is_release()).then_some(&reason))?;
        if self.can_undo(turn) {
            let set = &turn.holder.node;
            self.edit_record(|record| record.ban(&set.target.id, &set.name, Some(&reason)))?;
        }
        self.halt(turn, &reason)?;
        if self.can_undo(turn) {
            return self
                .enter(&Turn { failure: Some(reason), undo: Some(Undo::Begun), ..turn.clone() }, Stage::Undoing);
        }
        self.roll_back(turn, reason)
    }

    pub(super) fn can_boot_previous(&self, turn: &Turn) -> Flow<bool> {
        let has_version = turn.work.is_release() || turn.work.is_kernel();
        Ok(self.identity.source.can_roll_back && has_version && turn.previous.is_some() && !self.runs_previous(turn)?)
    }

    pub(super) fn roll_back<T>(&mut self, turn: &Turn, reason: String) -> Flow<T> {
        self.memory.attempt = Attempt::NotYet;
        self.enter(&Turn { failure: Some(reason), asked: Vec::new(), ..turn.clone() }, Stage::RollingBack)
    }

    pub(super) fn fail<T>(&self, turn: &Turn, reason: String) -> Flow<T> {
        self.enter(&Turn { failure: Some(one_line(&reason)), ..turn.clone() }, Stage::Failed)
    }

    pub(super) fn halt(&self, turn: &Turn, reason: &str) -> Flow<()> {
        self.edit_record(|record| {
            record.halt(&turn.holder.node.name, reason, self.now.shared());
            record.ban_until_verified(&turn.holder, reason);
        })
    }

    /// An admin's word ends the wait, but the node stays cordoned until it is healthy.
    pub(super) fn resume_after_failure<T>(&self, turn: &Turn) -> Flow<T> {
        self.enter(turn, Stage::Verifying { outcome: Outcome::Failed })
    }

    /// The failure is on the Node and in the Lease, so that losing either does not lift the halt.
    pub(super) fn failed(&mut self, turn: &Turn) -> Flow {
        let reason = turn.failure.clone().unwrap_or_default();
        if self.is_resumed(turn)? {
            return self.resume_after_failure(turn);
        }
        self.halt(turn, &reason)?;
        self.show(turn, Progress::Failed, |edit, node| edit.close_checkpoint(node).disown_lifted_cordon(node))?;
        self.wait(Wait::Failed(reason))
    }
}
