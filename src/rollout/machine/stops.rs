//! What can forbid taking or using a slot: a halt, a pause, the window, a ban, an inhibitor.

use super::{Action, Flow, POLL, Pass, act, slot::SlotStatus};
use crate::rollout::{
    cluster::objects::Node,
    node::{
        edit::Edit,
        stage::{Retry, Stage},
        turn::Turn,
    },
    policy::waivers::{Safeguard, Timing, Waivers},
    pool::{pause, pause::Pause, queue::stagger},
    round::roles::Role,
    status::wait::Wait,
    time::after,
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
        Ok(Wait::for_pool(record.halt.as_ref(), self.pool_pause()?))
    }

    fn pool_pause(&mut self) -> Flow<Option<Pause>> {
        let pause = if self.pool().is_some() { self.lease()?.pause.clone() } else { None };
        Ok(self.in_force(pause))
    }

    /// An end that stayed after its time would void the next pause that is set by annotation.
    pub(super) fn clear_ended_pauses(&mut self) -> Flow<()> {
        let Some(node) = self.own_node()? else { return Ok(()) };
        if pause::end(&node.annotations).is_some_and(|end| self.has_reached(end)) {
            let annotations = pause::after_its_end(Pause::read(&node.annotations).as_ref());
            self.edit_node(|_, _| Edit { annotations, ..Edit::default() })?;
        }
        let (lease, delay) = (self.lease()?, stagger(self.identity.hash as u16));
        if lease.pause_end.is_some_and(|end| self.has_reached(after(end, delay))) {
            let annotations = pause::after_its_end(lease.pause.as_ref());
            return act(Action::AnnotateLease { base: lease.revision.clone(), annotations });
        }
        Ok(())
    }

    /// A daemon that cannot start again would leave the node cordoned, and the pool without its slot.
    pub(super) fn broken_configuration(&mut self) -> Flow<Option<Wait>> {
        let wait = self.configuration_mistake()?.clone().map(Wait::Configuration);
        Ok(wait.inspect(|_| self.wake_within(POLL)))
    }

    pub(super) fn closed_window(&mut self, waivers: Waivers) -> Option<Wait> {
        let windows = &self.policy.windows;
        if waivers.cover(Safeguard::Window) || windows.is_open(self.now.wall) {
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

    /// The node was drained for an install, and what is left is the reboot that the install has called for.
    fn is_finishing_install(&self, turn: &Turn) -> bool {
        turn.installed.is_some() && !turn.work.is_install() && turn.holder.node.target.drains()
    }

    /// Its new drivers do not work until it has rebooted.
    pub(super) fn must_boot(&self, turn: &Turn) -> bool {
        let has_drivers = turn.installed.iter().any(|changed| Role::Driver.among(changed).next().is_some());
        has_drivers && !turn.work.is_install() && turn.boot == self.identity.boot
    }

    fn may_finish_after_window(&self, turn: &Turn) -> bool {
        turn.stage != Stage::Claiming && self.policy.finish_after_window
            || self.is_finishing_install(turn) && !self.policy.windows.is_frozen(self.now.wall)
            || self.must_boot(turn)
    }

    /// What forbids going on, though it is no fault of this node's.
    pub(super) fn stop_reason(&mut self, turn: &Turn) -> Flow<Option<Wait>> {
        if matches!(turn.stage, Stage::GoingBack { .. }) {
            // Rolling back is recovery, which neither a window nor the ban and the halt it has caused hold up.
            return Ok(self.pool_pause()?.map(Wait::PoolPaused).or(self.node_pause()?));
        }
        let stop = self.follow_policy()?.or(self.pool_stop()?).or(self.node_pause()?);
        let (waivers, may_finish) = (self.waivers(&turn.work)?, self.may_finish_after_window(turn));
        // Windows close on a whole minute.
        let into_minute = self.now.wall.as_millisecond().rem_euclid(60_000).unsigned_abs();
        self.wake_within(Duration::from_millis(60_000 - into_minute));
        let closed = if may_finish { None } else { self.closed_window(waivers) };
        let ring = self.ring_wait(&turn.work)?.map(|(wait, _)| wait);
        Ok(stop.or(closed).or(self.ban_on(&turn.work)?).or(ring).or(self.broken_configuration()?))
    }

    pub(super) fn confirm_right_of_way(&mut self, turn: &Turn) -> Flow<()> {
        if let Some(fault) = &self.inputs.disk_fault {
            return self.stop_to_retry(turn, format!("its state cannot be saved: {fault}"), Retry::LATER);
        }
        // A turn begun outside a cluster is worth nothing once the host is configured to be in one.
        if self.counted_slot(turn)? == SlotStatus::Lost || turn.pool.is_none() && self.policy.pool.is_some() {
            return self.stop_to_retry(turn, "its slot was taken away", Retry::LATER);
        }
        self.clear_ended_pauses()?;
        if turn.emergency.is_some() && self.emergency()?.is_none() && !self.is_finishing_install(turn) {
            return self.stop_to_retry(turn, "the emergency is over", Retry::AtOnce);
        }
        match self.stop_reason(turn)? {
            Some(stop_reason) => self.stop_to_retry(turn, format!("it has to wait for {stop_reason}"), Retry::AtOnce),
            None => Ok(()),
        }
    }
}
