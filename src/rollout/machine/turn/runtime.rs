//! Running containers outlive a broken runtime, and so does the Node's Ready. Only a container that starts proves one.

use crate::rollout::{
    job::{Job, JobError},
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
        self.require_probe(turn, slot_status, Job::TryContainer, |why| {
            format!("a test container does not start: {why}")
        })
    }

    /// Runs a job until it succeeds. Each failure is a problem with the node's health.
    pub fn require_probe(
        &mut self,
        turn: &Turn,
        slot: SlotStatus,
        job: Job,
        describe: fn(&JobError) -> String,
    ) -> Flow<()> {
        let (problem, at) = match self.inputs.jobs.get(&job.id()) {
            Some(Run::Ended { result: Ok(_), .. }) => return Ok(()),
            Some(Run::Ended { result: Err(why), at }) => (describe(why), *at),
            Some(Run::Running) => {
                let fault = self.memory.turn.probe_fault.clone();
                return self.wait(Wait::Health(fault.unwrap_or_else(|| "its first test is running".into())));
            }
            None => return start(job),
        };
        if slot == SlotStatus::Held && self.has_lasted(turn, self.policy.health.timeout) {
            return self.fail_verification(turn, &problem);
        }
        self.view.memory.turn.probe_fault = Some(problem.clone());
        if self.has_uptime(at + TRY_AGAIN_AFTER) { start(job) } else { self.wait(Wait::Health(problem)) }
    }
}
