//! Running containers outlive a broken runtime, and so does the Node's Ready. Only a container that starts proves one.

use crate::rollout::{
    job::{Job, JobId},
    machine::{Flow, Pass, slot::SlotStatus, start},
    node::{Baseline, Turn},
    observe::Run,
    round::Role,
    status::Wait,
};
use std::time::Duration;

/// Just after a boot or an install, the runtime may still be starting.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

impl Pass<'_> {
    /// Where no test container starts even before the install, the source asks for a reboot instead.
    pub fn try_old_runtime(&mut self, turn: &Turn) -> Flow<()> {
        let mut versions = self.list_of(&turn.work).into_iter().flat_map(|list| list.iter());
        if turn.baseline.started_container || !versions.any(|version| Role::Runtime.is(version.name())) {
            return Ok(());
        }
        if self.run_job(Job::TryContainer)?.is_err() {
            return Ok(());
        }
        let baseline = Baseline { started_container: true, ..turn.baseline.clone() };
        self.save_turn(Turn { baseline, ..turn.clone() })
    }

    /// Returns once a container has started, if one did before the install.
    pub fn require_container(&mut self, turn: &Turn, slot_status: SlotStatus) -> Flow<()> {
        if !turn.baseline.started_container {
            return Ok(());
        }
        let (why, at) = match self.inputs.jobs.get(&JobId::TryContainer) {
            Some(Run::Ended { result: Ok(_), .. }) => return Ok(()),
            Some(Run::Ended { result: Err(why), at }) => (why, *at),
            Some(Run::Running) => {
                let why =
                    self.memory.turn.container_fault.clone().unwrap_or_else(|| "a test container is starting".into());
                return self.wait(Wait::Health(why));
            }
            None => return start(Job::TryContainer),
        };
        let problem = format!("a test container does not start: {why}");
        if slot_status == SlotStatus::Held && self.has_lasted(turn, self.policy.health.timeout) {
            return self.fail_verification(turn, &problem);
        }
        self.view.memory.turn.container_fault = Some(problem.clone());
        if self.has_uptime(at + TRY_AGAIN_AFTER) { start(Job::TryContainer) } else { self.wait(Wait::Health(problem)) }
    }
}
