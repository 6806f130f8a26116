//! Installing packages, and what that leaves to do.

use crate::rollout::{
    job::{Done, Install, Job, JobError, JobId, JobResult},
    machine::{Flow, Pass, save, slot::SlotStatus, start},
    names::TargetId,
    node::{BootCause, DrainStep, Outcome, Retry, Stage, Turn},
    observe::Run,
    status::Wait,
    target::{Target, Update},
    text::one_line,
    view::POLL,
};
use std::time::Duration;

/// How long a prepared install is taken to be what the package manager would still do.
const PREPARED_FOR: Duration = Duration::from_secs(60);

impl Pass<'_> {
    pub fn prepare_install(&mut self, turn: &Turn) -> Flow<()> {
        match self.inputs.jobs.get(&JobId::Prepare) {
            Some(Run::Ended { result: Err(why), .. }) => self.stop_to_retry(turn, why.to_string(), Retry::LATER),
            Some(&Run::Ended { at, .. }) if self.now.uptime < at + PREPARED_FOR => Ok(()),
            Some(Run::Running) => self.wait(Wait::Job(JobId::Prepare)),
            Some(Run::Ended { .. }) | None => start(Job::Prepare(self.install_of(turn))),
        }
    }

    fn install_of(&self, turn: &Turn) -> Install {
        Install { target: turn.work.clone(), turn: turn.holder.since, keeps_way_back: self.policy.health.rollback }
    }

    pub fn fail_install<T>(&mut self, turn: &Turn, reason: String) -> Flow<T> {
        // First, since the result is forgotten with this stage, and then only the disk would know.
        if self.is_resumed(turn)? {
            return self.fail(turn, reason);
        }
        self.halt(turn, &one_line(&reason))?;
        self.go_back_or_fail(turn, one_line(&reason))
    }

    /// `Some` after a power cut in the install. It needs no API, which a package that is half installed may keep away.
    pub fn finish_cut_install(&self, turn: &Turn) -> Flow<Option<JobResult>> {
        let was_cut = turn.stage == Stage::Booted { cause: BootCause::Unasked }
            && turn.work.is_install()
            && turn.installed.is_some();
        // It may be those very scripts that bring the host down.
        if !was_cut || turn.unexpected_reboots > 1 {
            return Ok(None);
        }
        self.run_job(Job::Finish(turn.list.clone())).map(Some)
    }

    /// Only an install that this turn has seen succeed needs no look.
    pub fn require_whole_packages(&mut self, turn: &Turn, slot_status: SlotStatus, outcome: &Outcome) -> Flow<()> {
        let is_in_doubt = turn.installed.is_some() && (*outcome != Outcome::Upgraded || turn.unverified);
        let may_be_half = is_in_doubt || turn.work.update == Update::Maintenance;
        if !(may_be_half && self.has_packages() && self.node()?.cordoned_by_us()) {
            return Ok(());
        }
        self.require_probe(turn, slot_status, Job::Audit, ToString::to_string)
    }

    pub fn installing(&mut self, turn: &Turn) -> Flow {
        // The Node's mark does not tell the restarts from the install before them.
        if turn.unverified && *self.restart_under_way()? {
            self.wake_within(POLL);
            return self.wait(Wait::Job(JobId::Restart));
        }
        if !self.inputs.jobs.contains_key(&JobId::Install) && !*self.install_under_way(turn.holder.since)? {
            if !self.memory.turn.has_checked_install {
                // After a restart, the final check may be long ago.
                return self.enter(turn, Stage::Draining { step: DrainStep::FinalCheck });
            }
            self.confirm_right_of_way(turn)?;
            if self.final_check(turn)?.is_some() {
                return self.enter(turn, Stage::Draining { step: DrainStep::FinalCheck });
            }
        }
        let (changed, changes, restarted, reboot) = match self.run_job(Job::Install(self.install_of(turn)))? {
            Err(JobError::NotBegun(reason)) => return self.stop_to_retry(turn, reason, Retry::LATER),
            Err(JobError::Failed(reason)) => return self.fail_install(turn, reason),
            Ok(Done::Installed { changed, changes, restarted, reboot }) => (changed, changes, restarted, reboot),
            Ok(Done::Simply | Done::Restarted { .. } | Done::NoTrialBoot(_)) => Default::default(),
        };
        self.take_effect(Turn { installed: Some(changed), changes, restarted, ..turn.clone() }, reboot)
    }

    /// Goes on with the first of what is left that this turn may do, or else to verification.
    pub fn take_effect(&self, done: Turn, mut left: Vec<Target>) -> Flow {
        if self.policy.health.rollback {
            // The stage ends only once the API has been reached with the new packages.
            self.pool_record()?;
        }
        let mut state = self.state.clone();
        state.handled.insert(done.work.id.clone());
        left.retain(|it| !state.handled.contains(&it.id) && self.memory.offer.banned_kernel.as_ref() != Some(&it.id));
        // A reboot leaves nothing to restart.
        let (restarts, reboots): (Vec<_>, Vec<_>) = left.into_iter().partition(|it| it.update == Update::Restart);
        let for_routes = reboots.iter().find(|it| it.id == TargetId::of_lost_routes()).cloned();
        let work = match (reboots.into_iter().next(), for_routes) {
            (Some(reboot), Some(routes)) if reboot.update != Update::Kernel => Some(routes),
            (Some(reboot), _) if self.may_go_on_to_boot(&done, &reboot)? => Some(reboot),
            (Some(kernel), Some(routes)) => {
                return self.fail(&done, format!("it needs a reboot for {routes}, but {kernel} is not proven"));
            }
            _ => restarts.into_iter().next(),
        };
        state.turn = Some(match work {
            Some(work) => {
                let step = if done.work.drains() { DrainStep::FinalCheck } else { DrainStep::BeforeDrain };
                self.staged(Turn { work, ..done }, Stage::Draining { step })
            }
            None => self.staged(done, Stage::Verifying { outcome: Outcome::Upgraded }),
        });
        save(state)
    }
}
