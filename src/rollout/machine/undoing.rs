//! The way back on a package host: a new kernel boots once before it is trusted, and an install can be undone once.

use super::{Action, Flow, POLL, Pass, act};
use crate::rollout::{
    node::{
        inputs::{Job, JobResult, Run, Used},
        state::{Outcome, Retry, Stage, Turn, Undo},
    },
    pool::record::Progress,
    source::{BootOrder, Offer, Offers},
    status::wait::Wait,
    target::Target,
    text::one_line,
    time::MINUTE,
};

impl Pass<'_> {
    fn has_packages(&self) -> bool {
        matches!(self.identity.source.offers, Offers::Packages(_))
    }

    /// Between turns. A newer kernel is untried or banned, and a power cut must not boot it.
    pub(super) fn keep_boot_default(&mut self) -> Flow<()> {
        let (true, Offer::Known(targets)) = (self.has_packages(), &self.inputs.offer) else { return Ok(()) };
        let (order, other) = match self.policy.health.rollback && targets.iter().any(Target::is_kernel) {
            true => (BootOrder::Running, BootOrder::Usual),
            false => (BootOrder::Usual, BootOrder::Running),
        };
        self.used.insert(Used::Result(Job::Boot(other)));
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
        let previous = match self.job(Job::Boot(BootOrder::NewOnce))? {
            None => return self.wait(Wait::Install),
            Some(JobResult::Failed(why)) => return self.give_way(turn, why, Retry::LATER),
            Some(JobResult::Deferred(_)) => None,
            Some(JobResult::Done | JobResult::Installed { .. }) => self.running()?.kernel.clone(),
        };
        if previous == turn.previous { Ok(()) } else { self.save_turn(Turn { previous, ..turn.clone() }) }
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
            if let Some(wait) = self.last_look(turn)? {
                return match self.has_lasted(turn, self.policy.drain.timeout) {
                    true => self
                        .fail(&ended, format!("{failure}; its packages are not restored, since {}", wait.as_reason())),
                    false => self.poll(wait, POLL),
                };
            }
        }
        let ended = match self.job(Job::Undo)? {
            None => return self.wait(Wait::Install),
            Some(JobResult::Failed(why) | JobResult::Deferred(why)) => {
                let failure = one_line(&format!("{failure}; {why}"));
                // The kernel alone may be the cause.
                return if self.can_boot_previous(turn)? {
                    self.roll_back(&ended, failure)
                } else {
                    self.fail(&ended, failure)
                };
            }
            Some(JobResult::Done | JobResult::Installed { .. }) => ended,
        };
        // What was started in this boot still runs the new code.
        if turn.boot != self.identity.boot {
            let previous = turn.previous.clone().or(self.running()?.kernel.clone());
            return self.roll_back(&Turn { previous, ..ended }, failure);
        }
        let outcome = Outcome::FellBack { reason: Some(failure) };
        self.enter(&ended, Stage::Verifying { outcome })
    }
}
