//! After the boot or the install: the intended version, a steadily healthy node, recovered workloads.

use super::checkpoint::Verdict;
use crate::rollout::{
    job::JobId,
    machine::{Flow, Pass, slot::SlotStatus},
    node::{BootCause, DrainMode, Edit, HealthSnapshot, Kexec, Outcome, Problem, REBOOT, Stage, Turn, ready_in},
    policy::Checkpoint,
    pool::Progress,
    status::{Topic, Wait},
    target::{Reversal, Update},
    view::{POLL, SLOW_POLL},
};

impl Pass<'_> {
    pub fn booted(&mut self, turn: &Turn, cause: BootCause) -> Flow {
        self.judge_kexec(turn)?;
        // A kernel on trial that panics later, or loses its power, comes back as the old one too.
        let was_tried = cause == BootCause::Requested && turn.work.staged().is_some()
            || cause != BootCause::Unasked && turn.work.update == Update::Kernel && turn.kexec == Kexec::Unused;
        let fell_back = was_tried && !self.running()?.is(&turn.work.id) && self.runs_previous(turn)?;
        if fell_back {
            // First, since once the mark moves on, only the disk knows that this reboot was ours.
            self.ban_work(turn, self.boot_failure()?.as_deref())?;
            if turn.work.update == Update::Kernel {
                self.halt(turn, &format!("{} did not stay up, and the old one was booted", turn.work))?;
            }
        }
        self.publish_boot(turn)?;
        // Each boot restarts the deadline, so a release that keeps crashing would never reach it.
        if turn.unexpected_reboots > 1 {
            let problem = self.with_last_crash("it keeps rebooting by itself")?;
            // Nor would one quiet spell clear it.
            return self.fail_verification(&Turn { unverified: true, ..turn.clone() }, &problem);
        }
        let was_to_leave_snapshot = matches!(turn.work.update, Update::Reboot | Update::Request)
            && turn.previous.iter().any(|it| it.is_deployment());
        if was_to_leave_snapshot && cause != BootCause::Unasked && self.runs_previous(turn)? {
            return self.fail(turn, "it booted its old snapshot in place of the new one".into());
        }
        if let Some(Err(why)) = self.finish_cut_install(turn)? {
            // An install under running pods has not cordoned it.
            if turn.drain_mode == DrainMode::Peers && !self.is_resumed(turn)? {
                self.edit_node(Edit::take_out)?;
            }
            return self.fail_install(turn, format!("it went down during the install, and {why}"));
        }
        let outcome = if turn.work.update == Update::Revert(Reversal::Release) && self.runs_previous(turn)? {
            match cause {
                BootCause::Unasked => Outcome::Interrupted,
                BootCause::Requested | BootCause::DuringVerification => {
                    return self.fail(turn, format!("{} has failed: that version was booted again", turn.work));
                }
            }
        } else if turn.work.staged().is_some() {
            match cause {
                _ if self.running()?.is(&turn.work.id) => Outcome::Upgraded,
                _ if fell_back => Outcome::FellBack { reason: self.boot_failure()?.clone() },
                // A power cut and a release that crashes look the same from here, so an admin decides.
                BootCause::DuringVerification => {
                    return self
                        .fail(turn, format!("it booted {}, then rebooted unasked into another OS version", turn.work));
                }
                BootCause::Requested | BootCause::Unasked => Outcome::Interrupted,
            }
        } else if fell_back {
            Outcome::FellBack { reason: None }
        } else if (cause == BootCause::Unasked || turn.kexec == Kexec::FellBack)
            && (turn.work.is_install() || turn.work.update == Update::Maintenance || self.has_kept_old_kernel(turn)?)
        {
            Outcome::Interrupted
        } else {
            Outcome::Upgraded
        };
        self.enter(turn, Stage::Verifying { outcome })
    }

    pub fn publish_boot(&self, turn: &Turn) -> Flow<()> {
        let has_rebooted = turn.boot != self.identity.boot;
        self.publish_progress(
            turn,
            Progress::Verifying,
            |edit, _| if has_rebooted { edit.annotate(REBOOT, None) } else { edit },
        )
    }

    pub fn verifying(&mut self, turn: &Turn, outcome: &Outcome) -> Flow {
        let outcome = outcome.clone();
        let slot_status = self.slot_status(turn)?;
        if turn.pool.is_some() {
            self.publish_progress(turn, Progress::Verifying, Edit::disown_lifted_cordon)?;
            let is_back_in_service = slot_status == SlotStatus::Lost && !self.node()?.cordoned_by_us();
            if is_back_in_service && !self.is_in_lease(turn)? {
                let is_healthy = self.examine(turn)?.is_ok();
                if !is_healthy || !self.can_lift_ban(turn)? || self.has_lasted(turn, self.policy.health.timeout) {
                    return self.leave_unverified(turn, outcome);
                }
            }
            self.require_whole_packages(turn, slot_status, &outcome)?;
            self.require_container(turn, slot_status)?;
            self.settle(turn, slot_status, &outcome)?;
        } else {
            self.require_container(turn, slot_status)?;
        }
        let was_worked_on =
            !turn.work.takes_host_down() && turn.work.drains() || turn.work.update == Update::Maintenance;
        if (turn.boot != self.identity.boot || was_worked_on) && self.is_attended(turn, Checkpoint::AfterReboot) {
            return self.enter(turn, Stage::Confirming { outcome });
        }
        self.enter(turn, Stage::Recovering { outcome })
    }

    /// A node without its slot goes on with verification only for this.
    fn can_lift_ban(&self, turn: &Turn) -> Flow<bool> {
        Ok(!turn.unverified && self.record()?.awaits_verification_of(&turn.holder.node))
    }

    fn leave_unverified<T>(&self, turn: &Turn, outcome: Outcome) -> Flow<T> {
        self.enter(&Turn { unverified: true, ..turn.clone() }, Stage::Leaving { outcome })
    }

    fn examine(&self, turn: &Turn) -> Flow<Result<HealthSnapshot, Problem>> {
        let verdict = self.judge(&turn.baseline, self.pods()?, self.slices_for(&turn.baseline)?)?;
        let old_kubelet = self.old_kubelet(turn)?;
        Ok(verdict.and_then(|snapshot| old_kubelet.map_or(Ok(snapshot), |text| Err(text.into()))))
    }

    /// Returns once the node has been healthy for `health.settle` without a break.
    fn settle(&mut self, turn: &Turn, slot_status: SlotStatus, outcome: &Outcome) -> Flow<()> {
        let health = &self.policy.health;
        self.require_ready_api()?;
        self.wake_within(POLL);
        // A node that an admin has released is given all the time it needs: the pool no longer waits for it.
        let late = slot_status == SlotStatus::Held && self.has_lasted(turn, health.timeout);
        let pods = self.pods()?;
        let is_rolled_out = |problem: &Problem| {
            pods.iter().any(|pod| pod.owner.as_ref() == problem.owner() && turn.baseline.is_rolled_out(pod))
        };
        let snapshot = match self.examine(turn)? {
            Ok(snapshot) => snapshot,
            Err(_) if late && turn.baseline.was_not_ready && !self.node()?.is_ready() => {
                let text = format!("The Node is not Ready, as it was not before, so it does not prove {}", turn.work);
                self.notices.insert(Topic::Unverified.says(text));
                return self.leave_unverified(turn, outcome.clone());
            }
            Err(problem) if late && is_rolled_out(&problem) => {
                let text = format!(
                    "Its DaemonSet has changed, and {}, so this turn does not prove {}",
                    problem.text, turn.work
                );
                self.notices.insert(Topic::Unverified.says(text));
                return self.leave_unverified(turn, outcome.clone());
            }
            Err(problem) if late => return self.fail_verification(turn, &problem.text),
            Err(problem) => {
                self.view.memory.turn.steady = None;
                return self.wait(Wait::Health(problem.text));
            }
        };
        if late && self.memory.turn.steady.as_ref().is_some_and(|(known, _)| *known != snapshot) {
            return self.fail_verification(turn, "the Node or its pods keep flapping");
        }
        self.view.memory.turn.steady.take_if(|(known, _)| *known != snapshot);
        let since = self.view.memory.turn.steady.get_or_insert((snapshot, self.now.uptime)).1;
        if self.has_uptime(since + health.settle) { Ok(()) } else { self.wait(Wait::Settle) }
    }

    /// An API that is not ready says nothing about this node. The daemon counts this wait as an outage.
    fn require_ready_api(&mut self) -> Flow<()> {
        if *self.api_ready()? { Ok(()) } else { self.poll(Wait::ApiReady, POLL) }
    }

    pub fn confirming(&mut self, turn: &Turn, outcome: &Outcome) -> Flow {
        let next = Stage::Recovering { outcome: outcome.clone() };
        if self.slot_status(turn)? == SlotStatus::Lost {
            // A checkpoint needs the slot.
            return self.enter(&Turn { unverified: true, ..turn.clone() }, next);
        }
        match self.checkpoint(turn, Checkpoint::AfterReboot)? {
            Verdict::Refused(reason) => self.fail(turn, reason),
            Verdict::Passed | Verdict::Unattended => self.enter(turn, next),
        }
    }

    /// Uncordoned, but keeping the slot, so that the next node waits for what this one disturbed.
    pub fn recovering(&mut self, turn: &Turn, outcome: &Outcome) -> Flow {
        let leave = Stage::Leaving { outcome: outcome.clone() };
        let (mut lagging, slot_status) = (None, self.slot_status(turn)?);
        if turn.pool.is_some() {
            let node = self.node()?;
            self.publish_progress(turn, Progress::Verifying, |edit, node| edit.close_checkpoint(node).put_back(node))?;
            // What was evicted from a node that stays cordoned may have nowhere else to run.
            if node.cordoned {
                return self.enter(turn, leave);
            }
            if slot_status == SlotStatus::Lost && !self.can_lift_ban(turn)? {
                return self.leave_unverified(turn, outcome.clone());
            }
            lagging = ready_in(node, &self.identity.boot).err().map(Wait::Health);
            if lagging.is_none() {
                lagging = self.lagging_applications(turn)?;
            }
            if lagging.is_some() {
                self.require_ready_api()?;
            }
        }
        let Some(wait) = lagging.map_or_else(|| self.closed_gate(), |wait| Ok(Some(wait)))? else {
            return self.enter(turn, leave);
        };
        let has_verdict = !self.inputs.is_running(JobId::Gates);
        if self.has_lasted(turn, self.policy.health.timeout) && has_verdict {
            return match slot_status {
                SlotStatus::Lost => self.leave_unverified(turn, outcome.clone()),
                SlotStatus::Held => {
                    self.fail(turn, format!("health.timeout passed after its uncordon while waiting for {wait}"))
                }
            };
        }
        // Workloads cannot be watched. Most are back in moments, and the slow ones need no haste.
        self.poll(wait, (self.elapsed(turn) / 4).clamp(POLL / 20, SLOW_POLL))
    }
}
