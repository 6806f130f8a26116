//! A node that has failed: it halts its pool, rolls back if it may, and waits for an admin.

use super::{Flow, Pass};
use crate::rollout::{
    node::{
        memory::Attempt,
        state::{Outcome, Stage, Turn},
    },
    pool::record::Progress,
    status::wait::Wait,
    text::one_line,
};

impl Pass<'_> {
    pub(super) fn fail_verification<T>(&mut self, turn: &Turn, problem: &str) -> Flow<T> {
        let reason = one_line(&format!("it was not healthy after {}: {problem}", turn.work));
        let can_roll_back =
            self.policy.health.rollback && self.identity.source.can_roll_back && turn.previous.is_some();
        if can_roll_back && turn.work.is_release() && !self.runs_previous(turn)? {
            // First, since the node may not come back from the rollback either.
            self.ban(turn, None)?;
            self.halt(turn, &reason)?;
            self.memory.attempt = Attempt::NotYet;
            return self.enter(&Turn { failure: Some(reason), asked: Vec::new(), ..turn.clone() }, Stage::RollingBack);
        }
        self.fail(turn, reason)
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
