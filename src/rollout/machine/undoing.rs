//! The way back on a package host: a new kernel boots once before it is trusted, and an install can be undone once.

use super::{Action, Flow, POLL, Pass, act};
use crate::rollout::{
    node::state::{Outcome, Retry, Stage, Turn, Undo},
    observe::inputs::{Job, JobResult, Run, Used},
    pool::record::Progress,
    source::{BootOrder, Offer, Offers},
    status::wait::Wait,
    target::Target,
    text::one_line,
    time::MINUTE,
};
use std::time::Duration;

impl Pass<'_> {
    fn has_packages(&self) -> bool {
        matches!(self.identity.source.offers, Offers::Packages(_))
    }

    fn is_kernel_kept_out(&self) -> bool {
        let ended = self.inputs.jobs.get(&Job::Boot(BootOrder::Running));
        matches!(ended, Some(Run::Ended { result: JobResult::Done, .. }))
    }

    /// Between turns: a new kernel that any reboot would start.
    pub(super) fn kernel_of_next_boot(&self) -> Option<&Target> {
        let is_new = |target: &&Target| target.is_kernel() && !self.state.handled.contains(&target.id);
        self.inputs.offer.targets().iter().find(is_new).filter(|_| !self.is_kernel_kept_out())
    }

    /// Between turns. A newer kernel is untried or banned, and a power cut must not boot it.
    pub(super) fn keep_boot_default(&mut self) -> Flow<()> {
        let (true, Offer::Known(targets)) = (self.has_packages(), &self.inputs.offer) else { return Ok(()) };
        let (order, other) = match self.policy.health.rollback && targets.iter().any(Target::is_kernel) {
            true => (BootOrder::Running, BootOrder::Usual),
            false => (BootOrder::Usual, BootOrder::Running),
        };
        self.used.insert(Used::Result(Job::Boot(other)));
        let is_kept_out = self.is_kernel_kept_out();
        let kernel = targets.iter().find(|target| target.is_kernel() && is_kept_out && order == BootOrder::Running);
        let is_banned = kernel
            .map_or(Ok(None), |kernel| self.ban_on(kernel))?
            .is_some_and(|wait| matches!(wait, Wait::Banned { .. }));
        let banned = kernel.filter(|_| is_banned).map(|kernel| kernel.id.clone());
        if std::mem::replace(&mut self.memory.banned_kernel, banned.clone()) != banned {
            self.wake_within(Duration::ZERO);
        }
        let is_due = match self.inputs.jobs.get(&Job::Boot(order)) {
            Some(&Run::Ended { result: JobResult::Failed(_), at }) => self.has_uptime(at + 5 * MINUTE),
            Some(Run::Ended { .. } | Run::Running) => false,
            None => true,
        };
        if is_due { act(Action::Start(Job::Boot(order))) } else { Ok(()) }
    }

    /// Where the boot loader cannot do that, the reboot is an ordinary one.
    pub(super) fn arrange_trial_boot(&mut self, turn: &Turn) -> Flow<()> {
        if !(self.policy.health.rollback && self.has_packages() && turn.work.is_kernel()) {
            return Ok(());
        }
        // Whatever kept the running kernel before the trial does not call the trial off.
        if self.inputs.is_running(Job::Boot(BootOrder::Running)) {
            return self.wait(Wait::Install);
        }
        self.used.insert(Used::Result(Job::Boot(BootOrder::Running)));
        let (trial, running) = (Job::Boot(BootOrder::NewOnce), self.running()?.kernel.clone());
        // Saved first, since a power cut starts the trial as soon as the boot loader has it.
        if !self.inputs.jobs.contains_key(&trial) && turn.previous != running {
            return self.save_turn(Turn { previous: running, ..turn.clone() });
        }
        let previous = match self.job(trial)? {
            None => return self.wait(Wait::Install),
            Some(JobResult::Failed(why)) => return self.give_way(turn, why, Retry::LATER),
            Some(JobResult::Deferred(_)) => None,
            Some(JobResult::Done | JobResult::Installed { .. }) => running,
        };
        if previous == turn.previous { Ok(()) } else { self.save_turn(Turn { previous, ..turn.clone() }) }
    }

    /// The turn has stopped short of its reboot, and its kernel may yet be banned or removed.
    pub(super) fn call_off_trial_boot(&mut self, turn: &Turn) -> Flow<()> {
        let may_be_arranged = self.inputs.jobs.contains_key(&Job::Boot(BootOrder::NewOnce)) || turn.previous.is_some();
        if !(may_be_arranged && turn.work.is_kernel() && turn.boot == self.identity.boot) {
            return Ok(());
        }
        let job = Job::Boot(BootOrder::Running);
        match self.inputs.jobs.get(&job) {
            Some(Run::Running) => self.wait(Wait::Install),
            // The way back does not wait for a boot loader that is broken.
            Some(&Run::Ended { result: JobResult::Failed(_), at }) if !self.has_uptime(at + MINUTE) => Ok(()),
            None | Some(Run::Ended { result: JobResult::Failed(_), .. }) => act(Action::Start(job)),
            Some(Run::Ended { .. }) => Ok(()),
        }
    }

    pub(super) fn can_undo(&self, turn: &Turn) -> bool {
        self.has_packages() && turn.installed.is_some() && turn.undo.is_none()
    }

    pub(super) fn undoing(&mut self, turn: &Turn) -> Flow {
        let (failure, ended) =
            (turn.failure.clone().unwrap_or_default(), Turn { undo: Some(Undo::Ended), ..turn.clone() });
        if !self.inputs.jobs.contains_key(&Job::Undo) {
            if self.is_resumed(turn)? {
                return self.resume_after_failure(&ended);
            }
            self.show(turn, Progress::Failed, |edit, node| edit.close_checkpoint(node))?;
            if self.has_lasted(turn, self.policy.drain.timeout) {
                return self
                    .fail(&ended, format!("{failure}; drain.timeout passed before its packages could be restored"));
            }
            if let Some(wait) = self.last_look(turn)? {
                return self.poll(wait, POLL);
            }
        }
        let with = |why: &str| one_line(&format!("{failure}; {why}"));
        match self.job(Job::Undo)? {
            None => return self.wait(Wait::Install),
            // Nothing was changed, and the kernel alone may be the cause.
            Some(JobResult::Deferred(why)) if self.can_boot_previous(turn)? => {
                return self.roll_back(&ended, with(&why));
            }
            Some(JobResult::Failed(why) | JobResult::Deferred(why)) => return self.fail(&ended, with(&why)),
            Some(JobResult::Done | JobResult::Installed { .. }) => {}
        }
        if turn.boot == self.identity.boot || !turn.work.kind.drains() {
            return self.enter(&ended, Stage::Verifying { outcome: Outcome::FellBack { reason: Some(failure) } });
        }
        // What was started in this boot still runs the new code.
        let same_kernel = self.running()?.kernel.clone().filter(|_| !turn.work.is_kernel());
        match turn.previous.clone().or(same_kernel) {
            previous @ Some(_) => self.roll_back(&Turn { previous, ..ended }, failure),
            None => self.fail(
                &ended,
                with("its packages are restored, but you must boot the old kernel and remove the new one"),
            ),
        }
    }
}
