//! The point of no return: asking for the reboot, and waiting for it.

use super::{Action, Flow, POLL, Pass, Reboot, act, slot::SlotStatus};
use crate::rollout::{
    node::{
        edit::Edit,
        memory::Attempt,
        state::{DrainMode, DrainStep, Retry, Stage, Turn},
    },
    pool::record::Progress,
    status::{notice::Topic, wait::Wait},
    time::show_duration,
};

const MOST_REQUESTS: usize = 3;

impl Pass<'_> {
    /// This process knows that no reboot has been requested, so the way back is still open.
    pub(super) fn has_not_asked(&self, turn: &Turn) -> bool {
        turn.stage == Stage::Rebooting && self.memory.attempt == Attempt::NotYet && turn.failure.is_none()
    }

    pub(super) fn hold_back<T>(&mut self, turn: &Turn, wait: Wait) -> Flow<T> {
        if self.has_not_asked(turn) {
            return self.enter(turn, Stage::Draining { step: DrainStep::LastLook });
        }
        self.poll(wait, POLL)
    }

    pub(super) fn rebooting(&mut self, turn: &Turn) -> Flow {
        if let Some(fault) = &self.memory.disk_fault {
            if self.memory.attempt != Attempt::NotYet {
                return self.wait(Wait::Disk(fault.clone()));
            }
            self.memory.attempt = Attempt::Refused(format!("its intent cannot be saved: {fault}"));
        }
        let timeout = self.policy.reboot_timeout;
        let late = match self.memory.attempt.clone() {
            Attempt::Refused(why) if turn.failure.is_some() => {
                let failure = turn.failure.as_ref().map(|failure| format!("{failure}; rolling back failed: {why}"));
                return self.enter(&Turn { failure, ..turn.clone() }, Stage::Failed);
            }
            Attempt::Refused(why) => {
                return self.give_way(turn, format!("it could not reboot: {why}"), Retry::LATER);
            }
            Attempt::Asked { at, problem: None } if !turn.asked.contains(&at) => {
                return self.save_turn(Turn { asked: [&turn.asked[..], &[at]].concat(), ..turn.clone() });
            }
            Attempt::Asked { at, problem } => {
                let ask_again = self.has_uptime(at + timeout);
                if !ask_again && !self.memory.late_reboot_reported && problem.is_none() {
                    // The API goes away as the host shuts down, so nothing is read.
                    return self.wait(Wait::Reboot);
                }
                let why =
                    problem.unwrap_or(format!("the host is still up {} after the request", show_duration(timeout)));
                if !std::mem::replace(&mut self.memory.late_reboot_reported, true) {
                    let text = format!("The reboot has not happened and this node keeps its slot: {why}");
                    self.memory.notices.insert(Topic::RebootLate.says(text));
                }
                (!ask_again).then_some(Wait::RebootLate(why))
            }
            Attempt::Unknown | Attempt::NotYet => None,
        };
        if self.counted_slot(turn)? == SlotStatus::Lost || turn.pool.is_none() && self.memory.requests.resume {
            return self.give_way(turn, "an admin ended its hold", Retry::LATER);
        }
        // If the boot id cannot change, every start looks like a reboot that has yet to happen.
        let futile = (turn.asked.len() >= MOST_REQUESTS).then(|| {
            Wait::RebootLate(format!("the boot id is the same after {MOST_REQUESTS} requests, so no more are made"))
        });
        if let Some(wait) = futile.or(late).or(self.stop_reason(turn)?) {
            return self.hold_back(turn, wait);
        }
        if turn.pool.is_some() {
            let node = self.node()?;
            if turn.drain_mode == DrainMode::Peers {
                self.edit_node(Edit::default().take_out(node))?;
                self.empty_node(turn)?;
            }
            self.show(turn, Progress::Rebooting, Edit::default())?;
        }
        if let Some(wait) = self.transient_blocker(turn)? {
            return self.hold_back(turn, wait);
        }
        act(Action::Reboot(match turn.failure.as_ref().and(turn.previous.as_ref()) {
            Some(previous) => Reboot::BackTo(previous.clone()),
            None => Reboot::Into(turn.work.clone()),
        }))
    }
}
