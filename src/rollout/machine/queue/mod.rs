//! From wanting an update to having the right to disturb the node: this node's own conditions, its turn, the gates, and
//! then the claim.

mod gates;
mod places;
mod witnessing;

use super::{Flow, Pass};
use crate::rollout::{
    node::{Pending, Stage, Turn},
    pool::{Holder, MAX_HOLDERS},
    status::Wait,
    target::{Proof, Target},
    view::{POLL, stops::When},
};

impl Pass<'_> {
    pub fn apply(&mut self, pending: &Pending) -> Flow {
        let waivers = self.waivers(&pending.target)?;
        if let Some(blocker) = self.stop(When::Wanting, &pending.target)? {
            self.leave_queue()?;
            return self.wait(blocker);
        }
        let mut candidate = self.candidate(pending)?;
        candidate.kexec_trial = self.kexec_trial(&candidate)?;
        if self.policy.pool.is_some() {
            self.await_slot(&candidate)?;
            if !self.memory.gates.expects_refusal && self.expects_refusal(&pending.target)? {
                (self.view.memory.gates.expects_refusal, self.view.memory.queue.slot_free) = (true, None);
                self.await_slot(&candidate)?;
            }
            candidate.limit = self.policy.max_unavailable.of(self.pool_size()?).clamp(1, MAX_HOLDERS);
        } else if let Some(wait) = self.stop(When::Queued, &pending.target)? {
            return self.wait(wait);
        }
        self.pass_gates(&candidate)?;
        // Some changes come without a signal, and a drain is a dear way to find out.
        if pending.target.proof() != Proof::Needless && !self.is_ready(&pending.target)? {
            return self.poll(Wait::Source, POLL);
        }
        let uid = self.own_node()?.map(|node| node.revision.uid.clone()).unwrap_or_default();
        let round = self.new_round(&candidate, pending)?;
        let holder = Holder { round, ..Holder::new(candidate, uid, self.now.shared()) };
        let running = self.running()?;
        let previous = running.replaced_by(&pending.target);
        let ran = Some(running.label.clone()).filter(|label| !label.is_empty());
        let turn = Turn::new(self.policy.pool.clone(), holder, self.identity.boot.clone(), previous);
        let emergency = self.emergency()?.filter(|_| waivers.of_pool.is_some() && !pending.target.is_revert()).cloned();
        self.enter(&Turn { ran, emergency, list: self.list_of(&pending.target).cloned(), ..turn }, Stage::Claiming)
    }

    /// By a fresh look, a turn could apply it now.
    pub fn is_ready(&self, target: &Target) -> Flow<bool> {
        if target.is_revert() && !target.is_install() {
            return Ok(matches!(self.release_to_leave()?, Some(Ok(pending)) if pending.target.id == target.id));
        }
        Ok(self.staged_now()?.has_ready(&target.id))
    }
}
