//! With `health.rollback`, a node that has not reached the API since its update goes back without it, once. Whether the API
//! then answers decides whether the update was at fault. This is the only disruption without a final check.

use crate::rollout::{
    job::JobId,
    machine::{Action, Flow, Pass, Reboot, act, save},
    node::{Back, BootCause, Outcome, Retry, Stage, State, Turn},
    target::Update,
    time::show_duration,
};
use std::time::Duration;

/// An API that takes longer to answer after the way back was down by itself.
const SOON: Duration = Duration::from_secs(5 * 60);

impl Pass<'_> {
    /// These stages follow a final check, and end at the first answer of the API.
    fn awaits_first_answer(&self, turn: &Turn) -> Flow<bool> {
        Ok(match turn.stage {
            // A turn that was read from the Node has had an answer.
            _ if turn.unverified => false,
            // The daemon that began them may be gone.
            Stage::Installing if turn.work.update == Update::Restart => {
                !self.inputs.is_running(JobId::Restart)
                    && !*self.restart_under_way()?
                    && *self.has_begun_restarts(turn.holder.since)?
            }
            Stage::Installing => self.inputs.result_of(JobId::Install).is_some(),
            Stage::Booted { cause: BootCause::Requested } => true,
            Stage::Booted { cause: BootCause::Unasked } => {
                turn.work.is_install() || turn.work.update == Update::Kernel && turn.previous.is_some()
            }
            _ => false,
        })
    }

    fn has_lacked_api_for(&self, length: Duration) -> bool {
        self.inputs.api_lost_since.is_some_and(|since| self.has_uptime(since + length))
    }

    /// The last try of the API has failed, and the host itself shows nothing against an install or a reboot.
    fn may_act_alone(&self) -> Flow<bool> {
        let is_free = self.inputs.disk_fault.is_none() && self.pause_on_host().is_none();
        Ok(self.inputs.api_lost_since.is_some() && is_free && self.blocked()?.is_none())
    }

    /// A way back that ends half-way would fail a node whose only trouble may be an outage.
    fn sure_step_back(&self, turn: &Turn) -> Flow<Option<Back>> {
        let first = self.first_step_back(turn)?;
        let can_leave_kernel = turn.work.update != Update::Kernel || turn.previous.is_some();
        if first != Some(Back::RestorePackages) || can_leave_kernel && *self.has_saved_packages(turn.holder.since)? {
            return Ok(first);
        }
        Ok(self.can_boot_previous(turn)?.then_some(Back::BootOld))
    }

    /// Returns unless it is time to go back. The node then tries the API again.
    pub fn go_back_if_cut_off(&mut self, turn: &Turn) -> Flow<()> {
        let timeout = self.policy.health.timeout;
        if !(self.has_lacked_api_for(timeout) && self.awaits_first_answer(turn)?) {
            return Ok(());
        }
        let Some(next) = self.sure_step_back(turn)? else { return Ok(()) };
        if !self.may_act_alone()? {
            return Ok(());
        }
        let reason = format!("it could not reach the API server for {} after {}", show_duration(timeout), turn.work);
        self.step_back(turn, Stage::CutOff { reason, next })
    }

    pub fn cut_off(&mut self, turn: &Turn, reason: &str, next: Back) -> Flow {
        match next {
            Back::RestorePackages if self.inputs.jobs.contains_key(&JobId::Undo) || self.may_act_alone()? => {
                return match self.undo(turn, reason)? {
                    Some((turn, reason)) => self.step_back(&turn, Stage::CutOff { reason, next: Back::BootOld }),
                    None => self.step_back(turn, Stage::CutOff { reason: reason.into(), next: Back::JudgeBoot }),
                };
            }
            Back::RestorePackages => {}
            Back::BootOld => match (self.earlier_requests(turn)?, turn.previous.clone()) {
                (Err(refusal), _) => return self.fail(turn, format!("{reason}; rolling back failed: {refusal}")),
                (Ok(None), Some(previous)) if self.may_act_alone()? => {
                    return act(Action::Reboot(Reboot::BackTo(previous)));
                }
                (Ok(_), _) => {}
            },
            Back::JudgeBoot => self.excuse_if_api_is_down(turn, reason)?,
        }
        // This reads the API, so the pass ends here while that is away.
        self.blame_update(turn, reason)?;
        let stage = match next {
            Back::JudgeBoot if turn.previous.is_none() => {
                Stage::Verifying { outcome: Outcome::WentBack { reason: reason.into() } }
            }
            next => next.because(reason.into()),
        };
        self.enter(turn, stage)
    }

    /// Going back has not helped, so nothing is banned, and the update is tried again later.
    fn excuse_if_api_is_down(&self, turn: &Turn, reason: &str) -> Flow<()> {
        let update = &turn.holder.node.target;
        if self.state.excused.as_ref() == Some(&update.id)
            || !self.has_lacked_api_for(SOON.min(self.policy.health.timeout))
        {
            return Ok(());
        }
        if turn.previous.is_some() && !self.runs_previous(turn)? {
            return Ok(());
        }
        let reason = format!("{reason}, and not after going back either, so that was an outage");
        let outcome = Outcome::GaveWay { reason, retry: Retry::LATER };
        let installed = turn.installed.as_ref().map(|_| Vec::new());
        let turn = Turn { unverified: true, installed, changes: Vec::new(), ..turn.clone() };
        let mut state = State { excused: Some(update.id.clone()), last_check: None, ..self.state.clone() };
        state.handled.retain(|id| ![&update.id, &turn.work.id].contains(&id));
        // A source skips a release that its host has left.
        state.retry = turn.work.staged().map(|_| turn.work.id.clone()).or(state.retry);
        save(State { turn: Some(self.staged(turn, Stage::Verifying { outcome })), ..state })
    }
}
