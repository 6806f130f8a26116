//! A node that has failed: it halts its pool, and waits for an admin.

use crate::rollout::{
    machine::{Flow, Pass, save},
    node::{LocalBan, Outcome, Stage, Turn},
    pool::Progress,
    status::Wait,
    target::Update,
    text::one_line,
};

impl Pass<'_> {
    pub fn fail<T>(&self, turn: &Turn, reason: String) -> Flow<T> {
        self.enter(turn, Stage::Failed { reason: one_line(&reason) })
    }

    pub fn halt(&self, turn: &Turn, reason: &str) -> Flow<()> {
        self.blame_kexec(turn)?;
        self.edit_record(|record| {
            record.halt(&turn.holder.node.name, reason, self.now.shared());
            record.ban_until_verified(&turn.holder, reason);
        })
    }

    /// An admin's word ends the wait, but the node stays cordoned until it is healthy.
    pub fn resume_after_failure<T>(&self, turn: &Turn, reason: &str) -> Flow<T> {
        self.enter(turn, Stage::Verifying { outcome: Outcome::Failed { reason: reason.into() } })
    }

    /// The failure is on the Node and in the Lease, so that losing either does not lift the halt.
    pub fn failed(&self, turn: &Turn, reason: &str) -> Flow {
        if self.is_resumed(turn)? {
            return self.resume_after_failure(turn, reason);
        }
        self.halt(turn, reason)?;
        self.publish_progress(turn, Progress::Failed, |edit, node| {
            edit.close_checkpoint(node).disown_lifted_cordon(node)
        })?;
        self.wait(Wait::Failed(reason.into()))
    }

    /// A node that was not the first has not published its packages, and a ban on them needs their list.
    /// Returns whether it has done so now.
    pub fn publish_failed_list(&self, turn: &Turn) -> Flow<bool> {
        let list = turn.list.as_ref().filter(|_| turn.pool.is_some() && turn.holder.round.is_none());
        list.map_or(Ok(false), |list| Ok(self.publish(list)?.is_ok()))
    }

    /// A reboot without a version is blamed on the install that called for it.
    pub fn ban_work(&self, turn: &Turn, reason: Option<&str>) -> Flow<()> {
        let id = if turn.work.update == Update::Kernel { &turn.work.id } else { &turn.holder.node.target.id };
        self.edit_record(|record| record.ban(id, &turn.holder.node.name, reason))?;
        let bans_lifted = self.pool_record()?.map_or(0, |record| record.bans_lifted);
        let ban = LocalBan {
            update: id.clone(),
            bans_lifted,
            pool: turn.pool.clone(),
            reason: reason.map(Into::into),
            // A kernel that failed by itself leaves its packages installed.
            list: turn.list.clone().filter(|list| list.id() == id),
        };
        let mut state = self.state.clone();
        // A pool's record keeps the earlier ones.
        let earlier = state.local_ban.replace(ban).filter(|earlier| earlier.update != *id && turn.pool.is_none());
        state.earlier_bans.extend(earlier);
        if state == *self.state { Ok(()) } else { save(state) }
    }
}
