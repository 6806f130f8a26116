//! Running containers outlive a broken runtime, and so does the Node's Ready. Only a container that starts proves one.

use super::{Action, Flow, Pass, act, slot::SlotStatus};
use crate::rollout::{
    node::{health::Baseline, turn::Turn},
    observe::inputs::{Job, JobResult, Run},
    round::roles::Role,
    status::wait::Wait,
};
use std::time::Duration;

/// Just after a boot or an install, the runtime may still be starting.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

impl Pass<'_> {
    /// Where no test container starts even before the install, the source asks for a reboot instead.
    pub(super) fn try_old_runtime(&mut self, turn: &Turn) -> Flow<()> {
        let mut versions = self.list_of(&turn.work).into_iter().flat_map(|list| list.iter());
        if turn.baseline.started_container || !versions.any(|version| Role::Runtime.is(version.name())) {
            return Ok(());
        }
        match self.job(Job::TryContainer)? {
            None => self.wait(Wait::Install),
            Some(JobResult::Done) => {
                let baseline = Baseline { started_container: true, ..turn.baseline.clone() };
                self.save_turn(Turn { baseline, ..turn.clone() })
            }
            Some(JobResult::Failed(_) | JobResult::Deferred(_) | JobResult::Installed { .. }) => Ok(()),
        }
    }

    /// Returns once a container has started, if one did before the install.
    pub(super) fn require_container(&mut self, turn: &Turn, slot_status: SlotStatus) -> Flow<()> {
        if !turn.baseline.started_container {
            return Ok(());
        }
        let (why, at) = match self.inputs.jobs.get(&Job::TryContainer) {
            Some(Run::Ended { result: JobResult::Done | JobResult::Installed { .. }, .. }) => return Ok(()),
            Some(Run::Ended { result: JobResult::Failed(why) | JobResult::Deferred(why), at }) => (why, *at),
            Some(Run::Running) => {
                let why = self.memory.container_fault.clone().unwrap_or_else(|| "a test container is starting".into());
                return self.wait(Wait::Health(why));
            }
            None => return act(Action::Start(Job::TryContainer)),
        };
        let problem = format!("a test container does not start: {why}");
        if slot_status == SlotStatus::Held && self.has_lasted(turn, self.policy.health.timeout) {
            return self.fail_verification(turn, &problem);
        }
        self.memory.container_fault = Some(problem.clone());
        if self.has_uptime(at + TRY_AGAIN_AFTER) {
            act(Action::Start(Job::TryContainer))
        } else {
            self.wait(Wait::Health(problem))
        }
    }
}
