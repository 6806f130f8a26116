//! The points at which participants in the cluster and hooks on the host have their say.

use crate::rollout::{
    job::{Job, JobId},
    machine::{Flow, Pass},
    node::{CHECKPOINT, Turn},
    policy::{Checkpoint, Hook},
    status::Wait,
    view::POLL,
};

pub enum Verdict {
    /// Nobody takes part here, so there is nothing to record.
    Unattended,
    Passed,
    Refused(String),
}

impl Pass<'_> {
    pub fn is_attended(&self, turn: &Turn, checkpoint: Checkpoint) -> bool {
        self.policy.hooks.contains(&Hook::At(checkpoint))
            || turn.pool.is_some() && self.policy.protocol.acknowledgements.contains_key(&checkpoint)
    }

    pub fn checkpoint(&mut self, turn: &Turn, checkpoint: Checkpoint) -> Flow<Verdict> {
        if !self.is_attended(turn, checkpoint) {
            return Ok(Verdict::Unattended);
        }
        let protocol = &self.policy.protocol;
        if let Some(keys) = protocol.acknowledgements.get(&checkpoint).filter(|_| turn.pool.is_some()) {
            let node = self.node()?;
            if node.labels.get(CHECKPOINT).is_none_or(|open| open != checkpoint.name()) {
                self.edit_node(|edit, node| edit.open_checkpoint(node, checkpoint, protocol))?;
            }
            let unanswered = keys.iter().filter(|key| node.annotations.get(*key).is_none_or(|value| value != "true"));
            let missing: Vec<_> = unanswered.cloned().collect();
            if !missing.is_empty() {
                let wait = Wait::Acknowledgement { checkpoint, missing };
                if self.has_lasted(turn, protocol.timeout) {
                    return Ok(Verdict::Refused(format!("protocol.timeout passed while waiting for {wait}")));
                }
                return self.wait(wait);
            }
        }
        if !self.policy.hooks.contains(&Hook::At(checkpoint)) {
            return Ok(Verdict::Passed);
        }
        let result = self.run_job(Job::Hook(Hook::At(checkpoint)))?;
        Ok(result.map_or_else(|why| Verdict::Refused(why.to_string()), |_| Verdict::Passed))
    }

    /// A hook runs only while the slot is held, so the turn outlasts it, even if an earlier process started it.
    pub fn await_running_hook(&mut self) -> Flow<()> {
        if let Some(hook) = Hook::all().find(|hook| self.inputs.is_running(JobId::Hook(*hook))) {
            return self.wait(Wait::Job(JobId::Hook(hook)));
        }
        // A bus that does not answer must not keep a node out of service.
        if self.policy.hooks.is_empty() || self.inputs.read_fault.is_some() {
            return Ok(());
        }
        self.running_hook()?.map_or(Ok(()), |hook| self.poll(Wait::Job(JobId::Hook(hook)), POLL))
    }
}
