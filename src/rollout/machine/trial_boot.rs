//! With `health.rollback`, a new kernel boots once before it is trusted.

use super::{Flow, Pass, start};
use crate::rollout::{
    job::{Done, Job, JobId},
    node::{stage::Retry, turn::Turn},
    observe::inputs::{Run, Used},
    source::{BootOrder, Offer, Offers},
    status::wait::Wait,
    target::{Target, Update},
    time::MINUTE,
};
use std::time::Duration;

impl Pass<'_> {
    pub(super) fn has_packages(&self) -> bool {
        matches!(self.identity.source.offers, Offers::Packages(_))
    }

    fn is_kernel_kept_out(&self) -> bool {
        self.inputs.result_of(JobId::Boot(BootOrder::Running)) == Some(&Ok(Done::Simply))
    }

    /// Between turns: a new kernel that any reboot would start.
    pub(super) fn kernel_of_next_boot(&self) -> Option<&Target> {
        let is_new = |target: &&Target| target.update == Update::Kernel && !self.state.handled.contains(&target.id);
        self.inputs.offer.targets().iter().find(is_new).filter(|_| !self.is_kernel_kept_out())
    }

    /// Between turns. A newer kernel is untried or banned, and a power cut must not boot it.
    pub(super) fn keep_boot_default(&mut self) -> Flow<()> {
        let (true, Offer::Known(targets)) = (self.has_packages(), &self.inputs.offer) else { return Ok(()) };
        let (order, other) =
            match self.policy.health.rollback && targets.iter().any(|target| target.update == Update::Kernel) {
                true => (BootOrder::Running, BootOrder::Usual),
                false => (BootOrder::Usual, BootOrder::Running),
            };
        self.used.insert(Used::Result(JobId::Boot(other)));
        let is_kept_out = self.is_kernel_kept_out();
        let kernel =
            targets.iter().find(|target| target.update == Update::Kernel && is_kept_out && order == BootOrder::Running);
        let is_banned = kernel
            .map_or(Ok(None), |kernel| self.ban_on(kernel))?
            .is_some_and(|wait| matches!(wait, Wait::Banned { .. }));
        let banned = kernel.filter(|_| is_banned).map(|kernel| kernel.id.clone());
        if std::mem::replace(&mut self.memory.banned_kernel, banned.clone()) != banned {
            self.wake_within(Duration::ZERO);
        }
        let is_due = match self.inputs.jobs.get(&JobId::Boot(order)) {
            Some(&Run::Ended { result: Err(_), at }) => self.has_uptime(at + 5 * MINUTE),
            Some(Run::Ended { .. } | Run::Running) => false,
            None => true,
        };
        if is_due { start(Job::Boot(order)) } else { Ok(()) }
    }

    /// Where the boot loader cannot do that, the reboot is an ordinary one.
    pub(super) fn arrange_trial_boot(&mut self, turn: &Turn) -> Flow<()> {
        if !(self.policy.health.rollback && self.has_packages() && turn.work.update == Update::Kernel) {
            return Ok(());
        }
        // Whatever kept the running kernel before the trial does not call the trial off.
        if self.inputs.is_running(JobId::Boot(BootOrder::Running)) {
            return self.wait(Wait::Job(JobId::Boot(BootOrder::Running)));
        }
        self.used.insert(Used::Result(JobId::Boot(BootOrder::Running)));
        let (trial, running) = (Job::Boot(BootOrder::NewOnce), self.running()?.kernel.clone());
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
    pub(super) fn call_off_trial_boot(&mut self, turn: &Turn) -> Flow<()> {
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
