//! A node that has failed: it halts its pool, and waits for an admin.

use super::{Flow, Pass};
use crate::rollout::{
    node::{
        stage::{Outcome, Stage},
        turn::Turn,
    },
    pool::record::Progress,
    status::wait::Wait,
    text::one_line,
};

impl Pass<'_> {
    pub(super) fn fail<T>(&self, turn: &Turn, reason: String) -> Flow<T> {
        self.enter(turn, Stage::Failed { reason: one_line(&reason) })
    }

    pub(super) fn halt(&self, turn: &Turn, reason: &str) -> Flow<()> {
        self.edit_record(|record| {
            record.halt(&turn.holder.node.name, reason, self.now.shared());
            record.ban_until_verified(&turn.holder, reason);
        })
    }

    /// An admin's word ends the wait, but the node stays cordoned until it is healthy.
    pub(super) fn resume_after_failure<T>(&self, turn: &Turn, reason: &str) -> Flow<T> {
        self.enter(turn, Stage::Verifying { outcome: Outcome::Failed { reason: reason.into() } })
    }

    /// The failure is on the Node and in the Lease, so that losing either does not lift the halt.
    pub(super) fn failed(&self, turn: &Turn, reason: &str) -> Flow {
        if self.is_resumed(turn)? {
            return self.resume_after_failure(turn, reason);
        }
        self.halt(turn, reason)?;
        self.publish_progress(turn, Progress::Failed, |edit, node| {
            edit.close_checkpoint(node).disown_lifted_cordon(node)
        })?;
        self.wait(Wait::Failed(reason.into()))
    }
}
