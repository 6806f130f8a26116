//! The point of no return: asking for the reboot, and waiting for it.

use crate::rollout::{
    machine::{Action, Flow, Pass, Reboot, act, slot::SlotStatus},
    node::{DrainStep, Retry, Stage, Turn},
    observe::Attempt,
    pool::Progress,
    status::{Topic, Wait},
    target::{Reversal, Update},
    time::show_duration,
    view::POLL,
};

const MOST_REQUESTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum NoReboot {
    #[error("it could not reboot: {0}")]
    Refused(String),
    #[error("an admin ended its turn")]
    EndedByAdmin,
}

impl Pass<'_> {
    /// This process knows that no reboot has been requested, so the way back is still open.
    pub fn has_not_asked(&self, turn: &Turn) -> bool {
        turn.stage == Stage::Rebooting && self.memory.turn.attempt == Attempt::NotYet
    }

    pub fn delay_reboot<T>(&mut self, turn: &Turn, wait: Wait) -> Flow<T> {
        if self.has_not_asked(turn) {
            return self.enter(turn, Stage::Draining { step: DrainStep::FinalCheck });
        }
        self.poll(wait, POLL)
    }

    pub fn rebooting(&mut self, turn: &Turn) -> Flow {
        let reboot = match (turn.work.update, &self.state.replaced) {
            (Update::Revert(Reversal::Release), Some(replaced)) => Reboot::BackTo(replaced.release.clone()),
            // Only the lost state knew what it ran before.
            (Update::Revert(Reversal::Release), None) => return self.fail(turn, "it has lost its way back".into()),
            _ if turn.kexec.is_chosen() => Reboot::ByKexec,
            _ => Reboot::Into(turn.work.clone()),
        };
        let refusal = self.request(turn, reboot)?;
        let may_have_asked = matches!(self.memory.turn.attempt, Attempt::Unknown | Attempt::Asked { .. });
        self.stop_to_retry(
            &Turn { unverified: turn.unverified || may_have_asked, ..turn.clone() },
            refusal.to_string(),
            Retry::LATER,
        )
    }

    /// What has come of any request so far. A wait means that no other may be made yet. It reads nothing.
    pub fn earlier_requests(&mut self, turn: &Turn) -> Flow<Result<Option<Wait>, NoReboot>> {
        if let Some(fault) = &self.inputs.disk_fault {
            if self.memory.turn.attempt != Attempt::NotYet {
                return self.wait(Wait::Disk(fault.clone()));
            }
            self.view.memory.turn.attempt = Attempt::Refused(format!("its intent cannot be saved: {fault}"));
        }
        let timeout = self.policy.reboot_timeout;
        let late = match self.memory.turn.attempt.clone() {
            Attempt::Refused(why) => return Ok(Err(NoReboot::Refused(why))),
            Attempt::Asked { at, problem: None } if !turn.asked.contains(&at) => {
                return self.save_turn(Turn { asked: [&turn.asked[..], &[at]].concat(), ..turn.clone() });
            }
            Attempt::Asked { at, problem } => {
                let ask_again = self.has_uptime(at + timeout);
                if !ask_again && !self.memory.turn.late_reboot_reported && problem.is_none() {
                    // The API goes away as the host shuts down, so nothing is read.
                    return self.wait(Wait::Reboot);
                }
                let why =
                    problem.unwrap_or(format!("the host is still up {} after the request", show_duration(timeout)));
                if !std::mem::replace(&mut self.view.memory.turn.late_reboot_reported, true) {
                    let text = format!("The reboot has not happened and this node keeps its slot: {why}");
                    self.notices.insert(Topic::RebootLate.says(text));
                }
                (!ask_again).then_some(Wait::RebootLate(why))
            }
            Attempt::Unknown | Attempt::NotYet => None,
        };
        // If the boot id cannot change, every start looks like a reboot that has yet to happen.
        let futile = (turn.asked.len() >= MOST_REQUESTS).then(|| {
            Wait::RebootLate(format!("the boot id is the same after {MOST_REQUESTS} requests, so no more are made"))
        });
        Ok(Ok(futile.or(late)))
    }

    /// Returns only if there will be no reboot.
    pub fn request(&mut self, turn: &Turn, reboot: Reboot) -> Flow<NoReboot> {
        let mut wait = match self.earlier_requests(turn)? {
            Ok(wait) => wait,
            Err(refusal) => return Ok(refusal),
        };
        if self.counted_slot(turn)? == SlotStatus::Lost || self.is_resumed(turn)? {
            return Ok(NoReboot::EndedByAdmin);
        }
        // After a restart, what the drain's end saw of the followed pools may be long ago.
        let has_restarted = self.memory.turn.attempt == Attempt::Unknown && turn.stage == Stage::Rebooting;
        if wait.is_none() && has_restarted && !self.is_admins_own(&turn.work) {
            wait = self.read_followed_pools()?;
        }
        if let Some(wait) = wait.map_or_else(|| self.final_check(turn), |wait| Ok(Some(wait)))? {
            return self.delay_reboot(turn, wait);
        }
        self.publish_progress(turn, Progress::Rebooting, |edit, _| edit)?;
        if reboot == Reboot::ByKexec {
            self.load_kernel(turn)?;
        }
        act(Action::Reboot(reboot))
    }
}
