//! After the boot or the install: the intended version, a steadily healthy node, recovered workloads. Or a halt.

use super::{Flow, POLL, Pass, SLOW_POLL, checkpoint::Verdict, seat::Seat};
use crate::rollout::{
    footprint::{Edit, REBOOT},
    health::ready_in,
    memory::{Attempt, Job, Run},
    policy::Checkpoint,
    record::Progress,
    state::{BootCause, Hold, Outcome, Stage},
    target::Kind,
    text::{few, one_line},
    wait::Wait,
};

impl Pass<'_> {
    pub(super) fn booted(&mut self, hold: &Hold, cause: BootCause) -> Flow {
        let was_asked = cause == BootCause::Requested && hold.failure.is_none() && hold.work.is_release();
        let fell_back = was_asked && !self.running()?.is(&hold.work.id) && self.runs_previous(hold)?;
        if fell_back {
            // First, since once the mark moves on, only the disk knows that this reboot was ours.
            self.ban(hold, self.boot_failure()?.as_deref())?;
        }
        if hold.pool.is_some() {
            let rebooted = hold.boot != self.identity.boot;
            let edit = if rebooted { Edit::default().annotate(REBOOT, None) } else { Edit::default() };
            self.show(hold, Progress::Verifying, edit)?;
        }
        if let Some(failure) = &hold.failure {
            let rolled_back = if self.runs_previous(hold)? { "it was rolled back" } else { "rolling back failed" };
            return self
                .enter(&Hold { failure: Some(format!("{failure}; {rolled_back}")), ..hold.clone() }, Stage::Failed);
        }
        // Each boot restarts the deadline, so a release that keeps crashing would never reach it.
        if hold.relapses > 1 {
            return self.fail_verification(hold, "it keeps rebooting by itself");
        }
        let outcome = if hold.work.is_release() {
            match cause {
                _ if self.running()?.is(&hold.work.id) => Outcome::Upgraded,
                _ if fell_back => Outcome::FellBack { reason: self.boot_failure()?.clone() },
                // A power cut and a release that crashes look the same from here, so an admin decides.
                BootCause::Relapse => {
                    return self
                        .fail(hold, format!("it booted {}, then rebooted unasked into another release", hold.work));
                }
                BootCause::Requested | BootCause::Unasked => Outcome::Interrupted,
            }
        } else if cause == BootCause::Unasked && hold.work.is_install() {
            Outcome::Interrupted
        } else {
            Outcome::Upgraded
        };
        self.enter(hold, Stage::Verifying { outcome })
    }

    fn runs_previous(&self, hold: &Hold) -> Flow<bool> {
        let running = self.running()?;
        Ok(hold.previous.as_ref().is_some_and(|previous| running.is(previous)))
    }

    pub(super) fn verifying(&mut self, hold: &Hold, outcome: &Outcome) -> Flow {
        let outcome = outcome.clone();
        let seat = self.seat(hold)?;
        if hold.pool.is_some() {
            self.show(hold, Progress::Verifying, Edit::default().disown_lifted_cordon(self.node()?))?;
            if seat == Seat::Lost && !self.node()?.cordoned_by_us() && !self.is_in_lease(hold)? {
                return self.enter(hold, Stage::Leaving { outcome });
            }
            self.settle(hold, seat)?;
        }
        let rebooted =
            hold.boot != self.identity.boot || hold.work.is_install() && hold.work.kind != Kind::LivePackages;
        if seat == Seat::Held && rebooted && self.is_attended(hold, Checkpoint::AfterReboot) {
            return self.enter(hold, Stage::Confirming { outcome });
        }
        self.enter(hold, Stage::Recovering { outcome })
    }

    /// Returns once the node has been healthy for `health.settle` without a break.
    fn settle(&mut self, hold: &Hold, seat: Seat) -> Flow<()> {
        let health = &self.policy.health;
        self.require_ready_api()?;
        self.wake_within(POLL);
        // A node that an admin has released is given all the time it needs: the pool no longer waits for it.
        let late = seat == Seat::Held && self.has_lasted(hold, health.timeout);
        let pulse = match hold.baseline.examine(self.node()?, self.pods()?, &self.identity.boot, &health.ignore) {
            Ok(pulse) => pulse,
            Err(problem) if late => return self.fail_verification(hold, &problem),
            Err(problem) => {
                self.memory.steady = None;
                return self.wait(Wait::Health(problem));
            }
        };
        if late && self.memory.steady.as_ref().is_some_and(|(known, _)| *known != pulse) {
            return self.fail_verification(hold, "the Node or its pods keep flapping");
        }
        self.memory.steady.take_if(|(known, _)| *known != pulse);
        let since = self.memory.steady.get_or_insert((pulse, self.now.uptime)).1;
        if self.has_uptime(since + health.settle) { Ok(()) } else { self.wait(Wait::Settle) }
    }

    /// An API that is not ready says nothing about this node. The daemon counts this wait as an outage.
    fn require_ready_api(&mut self) -> Flow<()> {
        if *self.api_ready()? { Ok(()) } else { self.poll(Wait::ApiReady, POLL) }
    }

    fn fail_verification<T>(&mut self, hold: &Hold, problem: &str) -> Flow<T> {
        let reason = format!("it was not healthy after {}: {problem}", hold.work);
        let can_roll_back =
            self.policy.health.rollback && self.identity.source.can_roll_back && hold.previous.is_some();
        if can_roll_back && hold.work.is_release() && !self.runs_previous(hold)? {
            self.ban(hold, None)?;
            self.memory.attempt = Attempt::NotYet;
            return self.enter(&Hold { failure: Some(reason), asked: Vec::new(), ..hold.clone() }, Stage::Rebooting);
        }
        self.fail(hold, reason)
    }

    pub(super) fn fail<T>(&self, hold: &Hold, reason: String) -> Flow<T> {
        self.enter(&Hold { failure: Some(one_line(&reason)), ..hold.clone() }, Stage::Failed)
    }

    pub(super) fn confirming(&mut self, hold: &Hold, outcome: &Outcome) -> Flow {
        if self.seat(hold)? == Seat::Held
            && let Verdict::Refused(reason) = self.checkpoint(hold, Checkpoint::AfterReboot)?
        {
            return self.fail(hold, reason);
        }
        self.enter(hold, Stage::Recovering { outcome: outcome.clone() })
    }

    /// Uncordoned, but keeping the slot, so that the next node waits for what this one disturbed.
    pub(super) fn recovering(&mut self, hold: &Hold, outcome: &Outcome) -> Flow {
        let leave = Stage::Leaving { outcome: outcome.clone() };
        let mut lagging = None;
        if hold.pool.is_some() {
            let node = self.node()?;
            self.show(hold, Progress::Verifying, Edit::default().close_checkpoint(node).put_back(node))?;
            // What was evicted from a node that stays cordoned may have nowhere else to run.
            if self.seat(hold)? == Seat::Lost || node.cordoned {
                return self.enter(hold, leave);
            }
            lagging = ready_in(node, &self.identity.boot).err().map(Wait::Health);
            let owners: Vec<_> = hold.baseline.workloads.iter().map(|(owner, _)| owner.clone()).collect();
            if lagging.is_none() && !owners.is_empty() {
                let workloads = hold.baseline.lagging(self.workloads(owners)?);
                lagging = (!workloads.is_empty()).then(|| Wait::Workloads(few(workloads)));
            }
            if lagging.is_some() {
                self.require_ready_api()?;
            }
        }
        let Some(wait) = lagging.map_or_else(|| self.closed_gate(), |wait| Ok(Some(wait)))? else {
            return self.enter(hold, leave);
        };
        let has_verdict = self.memory.jobs.get(&Job::Gates) != Some(&Run::Running);
        if self.has_lasted(hold, self.policy.health.timeout) && has_verdict {
            return self.fail(hold, format!("health.timeout passed after its uncordon while waiting for {wait}"));
        }
        // Workloads cannot be watched. Most are back in moments, and the slow ones need no haste.
        self.poll(wait, (self.elapsed(hold) / 4).clamp(POLL / 20, SLOW_POLL))
    }

    /// The failure is on the Node and in the Lease, so that losing either does not lift the halt.
    pub(super) fn failed(&mut self, hold: &Hold) -> Flow {
        let reason = hold.failure.clone().unwrap_or_default();
        let resumed = match hold.pool {
            Some(_) => self.seat(hold)? == Seat::Lost,
            None => self.memory.requests.resume,
        };
        if resumed {
            return self.enter(hold, Stage::Verifying { outcome: Outcome::Failed });
        }
        if hold.pool.is_some() {
            self.edit_record(|record| record.halt(&hold.holder.node.name, &reason, self.now.wall))?;
            let node = self.node()?;
            self.show(hold, Progress::Failed, Edit::default().close_checkpoint(node).disown_lifted_cordon(node))?;
        }
        self.wait(Wait::Failed(reason))
    }
}
