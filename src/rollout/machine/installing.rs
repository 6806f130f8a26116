//! Installing packages, and what that leaves to do.

use super::{Flow, Pass, save};
use crate::rollout::{
    node::{
        inputs::{Job, JobResult},
        memory::Attempt,
        state::{DrainStep, Outcome, Retry, Stage, State, Turn},
    },
    status::wait::Wait,
};

impl Pass<'_> {
    pub(super) fn installing(&mut self, turn: &Turn) -> Flow {
        if !self.inputs.jobs.contains_key(&Job::Install) && !*self.install_under_way(turn.holder.since)? {
            if self.memory.attempt != Attempt::NotYet {
                // After a restart, the last look may be long ago.
                return self.enter(turn, Stage::Draining { step: DrainStep::LastLook });
            }
            self.confirm_right_of_way(turn)?;
            if self.last_look(turn)?.is_some() {
                return self.enter(turn, Stage::Draining { step: DrainStep::LastLook });
            }
        }
        let (changed, reboot) = match self.job(Job::Install)? {
            None => return self.wait(Wait::Install),
            Some(JobResult::Deferred(reason)) => return self.give_way(turn, reason, Retry::LATER),
            Some(JobResult::Failed(reason)) => return self.fail(turn, reason),
            Some(JobResult::Done) => Default::default(),
            Some(JobResult::Installed { changed, reboot }) => (changed, reboot),
        };
        let done = Turn { installed: Some(changed), ..turn.clone() };
        let next = match reboot.into_iter().find(|trigger| !self.state.handled.contains(&trigger.id)) {
            Some(work) => {
                let drained = turn.work.kind.drains();
                let step = if drained { DrainStep::LastLook } else { DrainStep::BeforeDrain };
                self.staged(Turn { work, ..done }, Stage::Draining { step })
            }
            None => self.staged(done, Stage::Verifying { outcome: Outcome::Upgraded }),
        };
        let mut state = State { turn: Some(next), ..self.state.clone() };
        state.handled.insert(turn.work.id.clone());
        save(state)
    }
}
