//! A node with a turn. Each stage has a file.

mod applications;
mod checkpoint;
mod claiming;
mod cut_off;
mod draining;
mod failing;
mod final_check;
mod going_back;
mod installing;
mod kexec;
mod leaving;
mod maintaining;
mod parking;
mod rebooting;
mod restarting;
mod runtime;
mod surging;
mod trial_boot;
mod verifying;
mod volumes;
use super::{Flow, Pass, save};
use crate::rollout::{
    node::{Back, BootCause, Outcome, Retry, Stage, State, Turn},
    target::Update,
    time::SECOND,
};

impl Pass<'_> {
    pub fn take_turn(&mut self, turn: &Turn) -> Flow {
        self.suspend_deadlines(turn)?;
        self.call_off_kexec(turn)?;
        self.finish_cut_install(turn)?;
        self.go_back_if_cut_off(turn)?;
        self.bound_read_fault(turn)?;
        let is_failed = turn.stage.is_failed();
        let is_restoring = matches!(turn.stage, Stage::GoingBack { next: Back::RestorePackages, .. });
        let is_verifying = turn.stage.is_being_verified() && !matches!(turn.stage, Stage::CutOff { .. });
        let is_coming_back = is_verifying || is_failed || matches!(turn.stage, Stage::Leaving { .. });
        if matches!(turn.stage, Stage::Verifying { .. } | Stage::Recovering { .. }) || is_failed {
            // Nothing that a policy could forbid is left, but its timeouts apply.
            self.follow_policy()?;
        }
        if is_coming_back || is_restoring {
            self.end_surges(turn)?;
        }
        if matches!(turn.stage, Stage::Verifying { .. }) || is_restoring || is_failed {
            self.call_off_trial_boot(turn)?;
        }
        if is_coming_back {
            self.publish_static_pods()?;
        }
        let flow = match &turn.stage {
            Stage::Claiming => self.claiming(turn),
            Stage::Draining { step } => self.draining(turn, *step),
            Stage::Maintaining { has_pods } => self.maintaining(turn, *has_pods),
            Stage::Installing if turn.work.update == Update::Restart => self.restarting(turn),
            Stage::Installing => self.installing(turn),
            Stage::Rebooting => self.rebooting(turn),
            Stage::GoingBack { reason, next: Back::RestorePackages } => self.restore_packages(turn, reason),
            Stage::GoingBack { reason, next: Back::BootOld } => self.boot_old(turn, reason),
            Stage::GoingBack { reason, next: Back::JudgeBoot } => self.judge_old_boot(turn, reason),
            Stage::CutOff { reason, next } => self.cut_off(turn, reason, *next),
            Stage::Booted { cause } => self.booted(turn, *cause),
            Stage::Verifying { outcome } => self.verifying(turn, outcome),
            Stage::Confirming { outcome } => self.confirming(turn, outcome),
            Stage::Recovering { outcome } => self.recovering(turn, outcome),
            Stage::Failed { reason } => self.failed(turn, reason),
            Stage::Leaving { outcome } => self.leaving(turn, outcome),
        };
        if is_verifying { self.publish_return_before_waiting(turn, flow) } else { flow }
    }

    /// Only a new boot id proves a reboot.
    pub fn notice_new_boot(&mut self) -> Flow<()> {
        if self.state.boot == self.identity.boot {
            return Ok(());
        }
        let mut state = State { boot: self.identity.boot.clone(), ..self.state.clone() };
        state.reboots.carry_into_new_boot(self.state.turn.as_ref().map(|turn| turn.clock), self.now);
        if state.pending.is_some() {
            // What was staged may not have survived, and what was applied may have a successor.
            state.last_check = None;
        }
        if self.state.turn.is_none() && !self.state.boot.is_empty() {
            state.watch.iter_mut().for_each(|watch| watch.has_rebooted = true);
            self.view.memory.watch.crashed = (!self.inputs.was_shut_down).then_some(self.now.shared());
        }
        if let Some(turn) = &self.state.turn {
            let stage = match &turn.stage {
                Stage::Claiming => Stage::Leaving { outcome: Outcome::LostRace },
                // It may be the undoing that brought the host down.
                Stage::GoingBack { reason, next: Back::RestorePackages }
                | Stage::CutOff { reason, next: Back::RestorePackages } => Stage::Failed {
                    reason: format!(
                        "{reason}; the host went down while its packages were being restored, so check them"
                    ),
                },
                Stage::Draining { .. } | Stage::Installing => Stage::Booted { cause: BootCause::Unasked },
                Stage::Rebooting => Stage::Booted { cause: BootCause::Requested },
                Stage::GoingBack { reason, .. } => Back::JudgeBoot.because(reason.clone()),
                Stage::CutOff { reason, .. } => Stage::CutOff { reason: reason.clone(), next: Back::JudgeBoot },
                Stage::Verifying { outcome } | Stage::Confirming { outcome } | Stage::Recovering { outcome }
                    if *outcome == Outcome::Upgraded =>
                {
                    Stage::Booted { cause: BootCause::DuringVerification }
                }
                Stage::Maintaining { .. }
                | Stage::Booted { .. }
                | Stage::Verifying { .. }
                | Stage::Confirming { .. }
                | Stage::Recovering { .. }
                | Stage::Failed { .. }
                | Stage::Leaving { .. } => turn.stage.clone(),
            };
            let was_finishing = turn.stage == Stage::Booted { cause: BootCause::Unasked } && turn.work.is_install();
            let is_relapse = was_finishing || stage == Stage::Booted { cause: BootCause::DuringVerification };
            let unexpected_reboots = turn.unexpected_reboots + u32::from(is_relapse);
            if turn.stage.may_be_rebooting() {
                state.reboots.add(self.now);
                state.retry.take_if(|release| *release == turn.work.id);
                state.handled.extend(turn.work.may_stay_offered().then(|| turn.work.id.clone()));
            }
            state.turn = Some(self.staged(Turn { unexpected_reboots, ..turn.clone() }, stage));
        }
        save(state)
    }

    /// Saved now and then, so that a restart during a long outage does not use up a deadline.
    pub fn suspend_deadlines(&mut self, turn: &Turn) -> Flow<()> {
        if self.memory.turn.outage < 30 * SECOND {
            return Ok(());
        }
        let clock = turn.clock + std::mem::take(&mut self.view.memory.turn.outage);
        self.save_turn(Turn { clock, ..turn.clone() })
    }

    /// A read that keeps failing ends every pass before any deadline is looked at, and would keep the slot for ever.
    pub fn bound_read_fault(&self, turn: &Turn) -> Flow<()> {
        let Some((fault, since)) = &self.inputs.read_fault else { return Ok(()) };
        let (lasted, reason) = (self.now.uptime.saturating_sub(*since), fault.as_reason());
        let may_stop = matches!(turn.stage, Stage::Claiming | Stage::Draining { .. }) || self.has_not_asked(turn);

        if may_stop && lasted >= self.policy.drain.timeout {
            self.stop_to_retry(turn, reason, Retry::LATER)
        } else if turn.stage.is_being_verified() && lasted >= self.policy.health.timeout {
            self.fail(turn, reason)
        } else {
            Ok(())
        }
    }
}
