//! What can forbid taking or using a slot: a halt, a pause, the window, a ban, an inhibitor.

use super::{Flow, POLL, Pass, slot::SlotStatus};
use crate::rollout::{
    node::{
        edit::Timing,
        state::{Retry, Stage, Turn},
    },
    observe::objects::Node,
    pool::pause::Pause,
    status::wait::Wait,
};
use std::time::Duration;

impl Pass<'_> {
    fn in_force(&mut self, pause: Option<Pause>) -> Option<Pause> {
        pause.filter(|pause| pause.until.is_none_or(|until| !self.has_reached(until)))
    }

    pub(super) fn reboot_request(&self) -> Flow<Option<Timing>> {
        let annotated = self.own_node()?.and_then(Node::reboot_request);
        Ok(annotated.or(self.inputs.requests.reboot))
    }

    pub(super) fn node_pause(&mut self) -> Flow<Option<Wait>> {
        let annotated = self.own_node()?.and_then(|node| Pause::read(&node.annotations));
        let local = self.inputs.requests.pause.clone();
        let local = local.filter(|pause| pause.until.is_none_or(|until| !self.has_reached_on_host(until)));
        Ok(self.in_force(annotated).or(local).map(Wait::NodePaused))
    }

    pub(super) fn pool_stop(&mut self) -> Flow<Option<Wait>> {
        let Some(record) = self.pool_record()? else { return Ok(None) };
        let pause = self.lease()?.pause.clone();
        Ok(Wait::for_pool(record.halt.as_ref(), self.in_force(pause)))
    }

    pub(super) fn closed_window(&mut self, timing: Timing) -> Option<Wait> {
        let windows = &self.policy.windows;
        if timing == Timing::IgnoreWindow || windows.is_open(self.now.wall) {
            return None;
        }
        let opening = windows.next_opening(self.now.wall).filter(|&opening| !self.has_reached_on_host(opening));
        Some(Wait::Window(opening.map(|opening| windows.show(opening))))
    }

    pub(super) fn blocked(&mut self) -> Flow<Option<Wait>> {
        let blockers = self.blockers()?;
        if blockers.is_empty() {
            return Ok(None);
        }
        self.wake_within(POLL);
        Ok(Some(Wait::Blockers(blockers.to_vec())))
    }

    /// What forbids going on, though it is no fault of this node's.
    pub(super) fn stop_reason(&mut self, turn: &Turn) -> Flow<Option<Wait>> {
        let stop = self.pool_stop()?.or(self.node_pause()?);
        if turn.stage == Stage::RollingBack {
            // Rolling back is recovery, which neither a window nor the ban it has caused holds up.
            return Ok(stop);
        }
        let begun = turn.stage != Stage::Claiming;
        let asked = self.reboot_request()?.unwrap_or(Timing::InWindow);
        let timing = if begun && self.policy.finish_after_window { Timing::IgnoreWindow } else { asked };
        if timing == Timing::InWindow {
            // Windows close on a whole minute.
            let into_minute = self.now.wall.as_millisecond().rem_euclid(60_000).unsigned_abs();
            self.wake_within(Duration::from_millis(60_000 - into_minute));
        }
        Ok(stop.or(self.closed_window(timing)).or(self.ban_on(&turn.work)?))
    }

    pub(super) fn confirm_right_of_way(&mut self, turn: &Turn) -> Flow<()> {
        if let Some(fault) = &self.inputs.disk_fault {
            return self.give_way(turn, format!("its state cannot be saved: {fault}"), Retry::LATER);
        }
        // A turn begun outside a cluster is worth nothing once the host is configured to be in one.
        if self.counted_slot(turn)? == SlotStatus::Lost || turn.pool.is_none() && self.policy.pool.is_some() {
            return self.give_way(turn, "its slot was taken away", Retry::LATER);
        }
        match self.stop_reason(turn)? {
            Some(stop_reason) => self.give_way(turn, format!("it has to wait for {stop_reason}"), Retry::AtOnce),
            None => Ok(()),
        }
    }
}
