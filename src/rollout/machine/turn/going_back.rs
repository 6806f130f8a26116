//! With `health.rollback`, a node that has failed restores its packages and boots what it ran before, each at most once.

use super::rebooting::NoReboot;
use crate::rollout::{
    job::{Job, JobError, JobId},
    machine::{Flow, Pass, Reboot},
    node::{Back, Edit, Kexec, Outcome, Stage, Turn},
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
        let Some(first) = self.first_step_back(turn)? else { return self.fail(turn, reason) };
        // First, since the node may not come back from the rollback either.
        self.blame_update(turn, &reason)?;
        self.step_back(turn, first.because(reason))
    }

    /// `None` if it may not or cannot go back.
    pub fn first_step_back(&self, turn: &Turn) -> Flow<Option<Back>> {
        Ok(match self.policy.health.rollback {
            true if self.can_undo(turn) => Some(Back::RestorePackages),
            true => self.can_boot_previous(turn)?.then_some(Back::BootOld),
            false => None,
        })
    }

    /// Bans what the turn was for, and halts the pool.
    pub fn blame_update(&self, turn: &Turn, reason: &str) -> Flow<()> {
        // The fault may be that of the kexec, or the update has not run at all.
        if turn.kexec.is_chosen() || turn.kexec == Kexec::FellBack && self.has_kept_old_kernel(turn)? {
            return self.halt(turn, reason);
        }
        let is_listed = self.publish_failed_list(turn)?;
        self.ban_work(turn, turn.work.staged().is_none().then_some(reason))?;
        if turn.installed.is_some() {
            let set = &turn.holder.node;
            self.edit_record(|record| {
                record.ban(&set.target.id, &set.name, Some(reason));
                record.failed.iter_mut().for_each(|ban| ban.listed |= is_listed && ban.update == set.target.id);
            })?;
        }
        self.halt(turn, reason)
    }

    /// Enters a stage of going back.
    pub fn step_back<T>(&mut self, turn: &Turn, stage: Stage) -> Flow<T> {
        let mut turn = turn.clone();
        match stage.step_back() {
            Some(Back::RestorePackages) => turn.has_undone = true,
            Some(Back::BootOld) => (self.view.memory.turn.attempt, turn.asked) = (Attempt::NotYet, Vec::new()),
            Some(Back::JudgeBoot) | None => {}
        }
        self.enter(&turn, stage)
    }

    /// Restores the packages. Returns if the host has to boot as well, with what it is to boot and why.
    pub fn undo(&self, turn: &Turn, reason: &str) -> Flow<Option<(Turn, String)>> {
        let with = |why: &str| one_line(&format!("{reason}; {why}"));
        match self.run_job(Job::Undo(turn.holder.since))? {
            // The kernel alone may be the cause.
            Err(JobError::NotBegun(why)) if self.can_boot_previous(turn)? => {
                return Ok(Some((turn.clone(), with(&why))));
            }
            Err(why) => return self.fail(turn, with(&why.to_string())),
            Ok(_) => {}
        }
        if turn.boot == self.identity.boot || !turn.work.drains() {
            return Ok(None);
        }
        // What was started in this boot still runs the new code.
        let same_kernel = self.running()?.kernel.clone().filter(|_| turn.work.update != Update::Kernel);
        match turn.previous.clone().or(same_kernel) {
            previous @ Some(_) => Ok(Some((Turn { previous, ..turn.clone() }, reason.into()))),
            None => self
                .fail(turn, with("its packages are restored, but you must boot the old kernel and remove the new one")),
        }
    }

    pub fn restore_packages(&mut self, turn: &Turn, reason: &str) -> Flow {
        if !self.inputs.jobs.contains_key(&JobId::Undo) {
            if self.is_resumed(turn)? {
                return self.resume_after_failure(turn, reason);
            }
            self.publish_progress(turn, Progress::Failed, Edit::close_checkpoint)?;
            if self.has_lasted(turn, self.policy.drain.timeout) {
                return self
                    .fail(turn, format!("{reason}; drain.timeout passed before its packages could be restored"));
            }
            if let Some(wait) = self.final_check(turn)? {
                return self.poll(wait, POLL);
            }
        }
        match self.undo(turn, reason)? {
            Some((turn, reason)) => self.step_back(&turn, Back::BootOld.because(reason)),
            None => self.enter(turn, Stage::Verifying { outcome: Outcome::WentBack { reason: reason.into() } }),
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
