//! With `health.rollback`, a new kernel boots once before it is trusted.

use crate::rollout::{
    job::{Done, Job, JobId},
    machine::{Flow, Pass, start},
    node::{Kexec, Retry, Turn},
    observe::{Run, Used},
    source::BootOrder,
    status::Wait,
    target::Update,
    time::MINUTE,
};

impl Pass<'_> {
    /// Where the boot loader cannot do that, the reboot is an ordinary one. A kexec needs only the old default.
    pub fn arrange_trial_boot(&mut self, turn: &Turn, kexec: &Kexec) -> Flow<()> {
        if !(self.policy.health.rollback && self.has_packages() && turn.work.update == Update::Kernel) {
            return Ok(());
        }
        let (order, other) = match kexec {
            Kexec::Chosen(_) => (BootOrder::Running, BootOrder::NewOnce),
            Kexec::Unused | Kexec::FellBack => (BootOrder::NewOnce, BootOrder::Running),
        };
        // An earlier order must not land after this one, nor be taken for the last.
        if self.inputs.is_running(JobId::Boot(other)) {
            return self.wait(Wait::Job(JobId::Boot(other)));
        }
        self.used.insert(Used::Result(JobId::Boot(other)));
        let (trial, running) = (Job::Boot(order), self.running()?.kernel.clone());
        // Saved first, since a power cut starts the trial as soon as the boot loader has it.
        if !self.inputs.jobs.contains_key(&trial.id()) && turn.previous != running {
            return self.save_turn(Turn { previous: running, ..turn.clone() });
        }
        let previous = match self.run_job(trial)? {
            Err(why) => return self.stop_to_retry(turn, why.to_string(), Retry::LATER),
            Ok(Done::NoTrialBoot(_)) => None,
            Ok(_) => running,
        };
        if previous == turn.previous { Ok(()) } else { self.save_turn(Turn { previous, ..turn.clone() }) }
    }

    /// The turn has stopped short of its reboot, and its kernel may yet be banned or removed.
    pub fn call_off_trial_boot(&mut self, turn: &Turn) -> Flow<()> {
        let may_be_arranged =
            self.inputs.jobs.contains_key(&JobId::Boot(BootOrder::NewOnce)) || turn.previous.is_some();
        if !(may_be_arranged && turn.work.update == Update::Kernel && turn.boot == self.identity.boot) {
            return Ok(());
        }
        let job = Job::Boot(BootOrder::Running);
        match self.inputs.jobs.get(&job.id()) {
            Some(Run::Running) => self.wait(Wait::Job(job.id())),
            // The way back does not wait for a boot loader that is broken.
            Some(&Run::Ended { result: Err(_), at }) if !self.has_uptime(at + MINUTE) => Ok(()),
            None | Some(Run::Ended { result: Err(_), .. }) => start(job),
            Some(Run::Ended { .. }) => Ok(()),
        }
    }
}
