//! With `health.rollback`, a node that has failed restores its packages and boots what it ran before, each at most once.

use super::rebooting::NoReboot;
use crate::rollout::{
    job::{Job, JobError, JobId},
    machine::{Flow, Pass, Reboot},
    node::{Back, Edit, Outcome, Stage, Turn},
    observe::Attempt,
    pool::Progress,
    target::Update,
    text::one_line,
    view::POLL,
};

impl Pass<'_> {
    pub fn fail_verification<T>(&mut self, turn: &Turn, problem: &str) -> Flow<T> {
        self.go_back_or_fail(turn, one_line(&format!("it was not healthy after {}: {problem}", turn.work)))
    }

    pub fn go_back_or_fail<T>(&mut self, turn: &Turn, reason: String) -> Flow<T> {
        let can_undo = self.has_packages() && turn.installed.is_some() && !turn.has_undone;
        if !(self.policy.health.rollback && (can_undo || self.can_boot_previous(turn)?)) {
            return self.fail(turn, reason);
        }
        let is_listed = self.publish_failed_list(turn)?;
        // First, since the node may not come back from the rollback either.
        self.ban_work(turn, turn.work.staged().is_none().then_some(&reason))?;
        if can_undo {
            let set = &turn.holder.node;
            self.edit_record(|record| {
                record.ban(&set.target.id, &set.name, Some(&reason));
                record.failed.iter_mut().for_each(|ban| ban.listed |= is_listed && ban.update == set.target.id);
            })?;
        }
        self.halt(turn, &reason)?;
        if can_undo {
            return self.enter(&Turn { has_undone: true, ..turn.clone() }, Back::RestorePackages.because(reason));
        }
        self.begin_old_boot(turn, reason)
    }

    fn begin_old_boot<T>(&mut self, turn: &Turn, reason: String) -> Flow<T> {
        self.view.memory.turn.attempt = Attempt::NotYet;
        self.enter(&Turn { asked: Vec::new(), ..turn.clone() }, Back::BootOld.because(reason))
    }

    pub fn restore_packages(&mut self, turn: &Turn, reason: &str) -> Flow {
        let with = |why: &str| one_line(&format!("{reason}; {why}"));
        if !self.inputs.jobs.contains_key(&JobId::Undo) {
            if self.is_resumed(turn)? {
                return self.resume_after_failure(turn, reason);
            }
            self.publish_progress(turn, Progress::Failed, Edit::close_checkpoint)?;
            if self.has_lasted(turn, self.policy.drain.timeout) {
                return self.fail(turn, with("drain.timeout passed before its packages could be restored"));
            }
            if let Some(wait) = self.final_check(turn)? {
                return self.poll(wait, POLL);
            }
        }
        match self.run_job(Job::Undo(turn.holder.since))? {
            // The kernel alone may be the cause.
            Err(JobError::NotBegun(why)) if self.can_boot_previous(turn)? => {
                return self.begin_old_boot(turn, with(&why));
            }
            Err(why) => return self.fail(turn, with(&why.to_string())),
            Ok(_) => {}
        }
        if turn.boot == self.identity.boot || !turn.work.drains() {
            return self.enter(turn, Stage::Verifying { outcome: Outcome::WentBack { reason: reason.into() } });
        }
        // What was started in this boot still runs the new code.
        let same_kernel = self.running()?.kernel.clone().filter(|_| turn.work.update != Update::Kernel);
        match turn.previous.clone().or(same_kernel) {
            previous @ Some(_) => self.begin_old_boot(&Turn { previous, ..turn.clone() }, reason.into()),
            None => self
                .fail(turn, with("its packages are restored, but you must boot the old kernel and remove the new one")),
        }
    }

    pub fn boot_old(&mut self, turn: &Turn, reason: &str) -> Flow {
        let Some(previous) = turn.previous.clone() else { return self.fail(turn, reason.into()) };
        match self.request(turn, Reboot::BackTo(previous))? {
            NoReboot::Refused(why) => self.fail(turn, format!("{reason}; rolling back failed: {why}")),
            NoReboot::EndedByAdmin => self.resume_after_failure(turn, reason),
        }
    }

    pub fn judge_old_boot(&self, turn: &Turn, reason: &str) -> Flow {
        self.publish_boot(turn)?;
        let is_back = self.runs_previous(turn)?;
        // A turn that was read from the Node cannot tell whether that boot has happened yet.
        if is_back && turn.work.staged().is_none() && !turn.unverified {
            return self.enter(turn, Stage::Verifying { outcome: Outcome::WentBack { reason: reason.into() } });
        }
        let result = if is_back { "it was rolled back" } else { "rolling back failed" };
        self.enter(turn, Stage::Failed { reason: format!("{reason}; {result}") })
    }
}
