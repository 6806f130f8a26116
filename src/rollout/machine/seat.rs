//! Keeping, showing and giving up a slot, and what can object to using it.

use super::{Flow, POLL, Pass, save};
use crate::rollout::{
    footprint::{Edit, Mark, Timing},
    memory::JobResult,
    notice::Topic,
    policy::{Hook, Policy},
    record::{Holder, Pause, Progress},
    state::{Backoff, BootCause, Hold, Outcome, Retry, Stage, State},
    target::Target,
    time::{HOUR, after, fraction},
    wait::Wait,
};
use jiff::Timestamp;
use std::time::Duration;

const LONGEST_BACKOFF: Duration = Duration::from_secs(6 * HOUR.as_secs());
const LONGEST_JITTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    Held,
    /// An admin released it, the Node was replaced, or an etcd restore erased it.
    Lost,
}

impl Pass<'_> {
    pub(super) fn is_in_lease(&self, hold: &Hold) -> Flow<bool> {
        Ok(self.record()?.holder(&hold.holder.node.name).is_some_and(|entry| entry.since == hold.holder.since))
    }

    pub(super) fn is_marked(&self, hold: &Hold) -> Flow<bool> {
        Ok(matches!(self.node()?.mark(), Some(Ok(mark)) if mark.holder.since == hold.holder.since))
    }

    /// A marked node that a recreated Lease has forgotten enters itself again.
    pub(super) fn seat(&self, hold: &Hold) -> Flow<Seat> {
        if hold.pool.is_none() {
            return Ok(Seat::Held);
        }
        if self.record()?.was_released(&hold.holder) || self.node()?.revision.uid != hold.holder.uid {
            return Ok(Seat::Lost);
        }
        if self.is_in_lease(hold)? {
            return Ok(Seat::Held);
        }
        match self.node()?.mark() {
            Some(Ok(mark)) if self.is_marked(hold)? => {
                self.edit_record(|record| record.enter(self.entry(&mark.holder))).map(|()| Seat::Held)
            }
            _ => Ok(Seat::Lost),
        }
    }

    /// Before a disruption, a slot whose mark has gone is lost too: others may have counted without it.
    pub(super) fn counted_seat(&self, hold: &Hold) -> Flow<Seat> {
        if hold.pool.is_some() && !self.is_marked(hold)? { Ok(Seat::Lost) } else { self.seat(hold) }
    }

    pub(super) fn mark(&self, hold: &Hold, progress: Progress) -> Option<Mark> {
        Some(Mark {
            pool: hold.pool.clone()?,
            holder: Holder { progress, ..hold.holder.clone() },
            boot: hold.boot.clone(),
            previous: hold.previous.clone(),
            failure: hold.failure.clone(),
        })
    }

    /// When a live holder would have moved on, whatever it met.
    fn due(&self, progress: Progress) -> Option<Timestamp> {
        let Policy { drain, health, protocol, .. } = self.policy;
        let wave = drain.timeout + drain.grace_period + drain.volume_timeout;
        let allowance = match progress {
            Progress::Draining => drain.load_balancer_delay + drain.wait_timeout + 3 * wave + 2 * protocol.timeout,
            Progress::Installing => 2 * HOUR,
            Progress::Rebooting => health.timeout,
            Progress::Verifying => 2 * health.timeout + health.settle + protocol.timeout,
            Progress::Failed => return None,
        };
        Some(after(self.now.wall, allowance))
    }

    pub(super) fn entry(&self, holder: &Holder) -> Holder {
        Holder { due: self.due(holder.progress), ..holder.clone() }
    }

    /// Writes the hold's progress to its Node, together with `edit`, and to the Lease.
    pub(super) fn show(&self, hold: &Hold, progress: Progress, edit: Edit) -> Flow<()> {
        let Some(mark) = self.mark(hold, progress) else { return Ok(()) };
        if self.seat(hold)? == Seat::Lost {
            return self.edit_node(edit.mark(None));
        }
        self.edit_node(edit.mark(Some(&mark)))?;
        self.edit_record(|record| {
            if let Some(entry) = record.holder_mut(&hold.holder.node.name).filter(|entry| entry.progress != progress) {
                (entry.progress, entry.due, entry.overdue) = (progress, self.due(progress), false);
            }
        })
    }

    fn in_force(&mut self, pause: Option<Pause>) -> Option<Pause> {
        pause.filter(|pause| pause.until.is_none_or(|until| !self.has_reached(until)))
    }

    fn is_clustered(&self) -> bool {
        self.state.hold.as_ref().map_or(&self.policy.pool, |hold| &hold.pool).is_some()
    }

    pub(super) fn reboot_request(&self) -> Flow<Option<Timing>> {
        let annotated = if self.is_clustered() { self.node()?.reboot_request() } else { None };
        Ok(annotated.or(self.memory.requests.reboot))
    }

    pub(super) fn node_pause(&mut self) -> Flow<Option<Wait>> {
        let annotated = if self.is_clustered() { Pause::read(&self.node()?.annotations) } else { None };
        let local = self.memory.requests.pause.clone();
        Ok(self.in_force(annotated).or_else(|| self.in_force(local)).map(Wait::NodePaused))
    }

    pub(super) fn pool_stop(&mut self) -> Flow<Option<Wait>> {
        if !self.is_clustered() {
            return Ok(None);
        }
        let halt = self.record()?.halt.as_ref();
        let halted = halt.map(|halt| Wait::Halted { node: halt.node.clone(), reason: halt.reason.clone() });
        let pause = self.lease()?.pause.clone();
        Ok(halted.or(self.in_force(pause).map(Wait::PoolPaused)))
    }

    pub(super) fn closed_window(&mut self, timing: Timing) -> Option<Wait> {
        let windows = &self.policy.windows;
        if timing == Timing::IgnoreWindow || windows.is_open(self.now.wall) {
            return None;
        }
        let opening = windows.next_opening(self.now.wall).filter(|&opening| !self.has_reached(opening));
        Some(Wait::Window(opening.map(|opening| windows.show(opening))))
    }

    pub(super) fn ban_on(&self, target: &Target) -> Flow<Option<Wait>> {
        let by_pool = if self.is_clustered() { self.record()?.ban_on(target) } else { None };
        let here = self.state.fallback.as_ref().filter(|fallback| fallback.release == target.id);
        let by = by_pool.map(|ban| ban.node.to_string()).or(here.map(|_| "this host".into()));
        Ok(by.map(|by| Wait::Banned { target: target.clone(), by }))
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
    pub(super) fn objection(&mut self, hold: &Hold) -> Flow<Option<Wait>> {
        let stop = self.pool_stop()?.or(self.node_pause()?);
        if hold.failure.is_some() {
            // Rolling back is recovery, which neither a window nor the ban it has caused holds up.
            return Ok(stop);
        }
        let begun = hold.stage != Stage::Claiming;
        let asked = self.reboot_request()?.unwrap_or(Timing::InWindow);
        let timing = if begun && self.policy.finish_after_window { Timing::IgnoreWindow } else { asked };
        if timing == Timing::InWindow {
            // Windows close on a whole minute.
            let into_minute = self.now.wall.as_millisecond().rem_euclid(60_000).unsigned_abs();
            self.wake_within(Duration::from_millis(60_000 - into_minute));
        }
        Ok(stop.or(self.closed_window(timing)).or(self.ban_on(&hold.work)?))
    }

    pub(super) fn confirm_right_of_way(&mut self, hold: &Hold) -> Flow<()> {
        if let Some(fault) = &self.memory.disk_fault {
            return self.give_way(hold, format!("its state cannot be saved: {fault}"), Retry::LATER);
        }
        // A hold begun outside a cluster is worth nothing once the host is configured to be in one.
        if self.counted_seat(hold)? == Seat::Lost || hold.pool.is_none() && self.policy.pool.is_some() {
            return self.give_way(hold, "its slot was taken away", Retry::LATER);
        }
        match self.objection(hold)? {
            Some(objection) => self.give_way(hold, format!("it has to wait for {objection}"), Retry::AtOnce),
            None => Ok(()),
        }
    }

    pub(super) fn give_way<T>(&self, hold: &Hold, reason: impl Into<String>, retry: Retry) -> Flow<T> {
        let outcome = Outcome::GaveWay { reason: reason.into(), retry };
        // An install alone can break a node, so it is verified even when the reboot has to wait.
        self.enter(
            hold,
            if hold.installed.is_some() { Stage::Verifying { outcome } } else { Stage::Leaving { outcome } },
        )
    }

    /// The reverse of claiming: back into service, unmark, release.
    pub(super) fn leaving(&mut self, hold: &Hold, outcome: &Outcome) -> Flow {
        self.await_running_hook()?;
        let has_hook = matches!(outcome, Outcome::GaveWay { .. }) && self.policy.hooks.contains(&Hook::GiveWay);
        if has_hook && self.counted_seat(hold)? == Seat::Held {
            if hold.pool.is_some() {
                self.edit_node(Edit::default().undo(self.node()?))?;
            }
            // Its failure is reported where it runs, and must not keep the slot.
            let _: JobResult = self.run_hook(Hook::GiveWay)?;
        }
        if hold.pool.is_some() {
            let me = &hold.holder.node;
            self.edit_node(Edit::default().undo(self.node()?).mark(None))?;
            if self.is_in_lease(hold)? {
                self.edit_record(|record| {
                    if *outcome == Outcome::Upgraded {
                        record.prove(me, self.now.wall, self.policy.soak);
                    }
                    record.leave(&me.name);
                })?;
            }
        }
        let mut state = State { hold: None, reboots: self.recent_reboots().collect(), ..self.state.clone() };
        match outcome {
            Outcome::Upgraded | Outcome::FellBack | Outcome::Failed => (state.pending, state.backoff) = (None, None),
            Outcome::Interrupted | Outcome::GaveWay { retry: Retry::AtOnce, .. } => {}
            Outcome::Outrun => {
                let until = after(self.now.wall, LONGEST_JITTER.mul_f64(fraction(self.now.luck)));
                let (attempts, stubborn) = state.backoff.map(|old| (old.attempts, old.stubborn)).unwrap_or_default();
                let reason = "it could not take the slot".into();
                state.backoff = Some(Backoff { attempts, from: self.now.wall, until, reason, stubborn });
            }
            Outcome::GaveWay { reason, retry: Retry::Later { stubborn } } => {
                let attempts = state.backoff.map_or(0, |old| old.attempts).saturating_add(1);
                let first = self.policy.drain.retry_after;
                let delay = first.saturating_mul(1 << (attempts - 1).min(16)).min(LONGEST_BACKOFF.max(first));
                let (from, reason, stubborn) = (self.now.wall, reason.clone(), stubborn.clone());
                state.backoff = Some(Backoff { attempts, from, until: after(from, delay), reason, stubborn });
            }
        }
        save(state)
    }

    /// Carries on from the Node's mark when the disk knows of no hold.
    pub(super) fn adopt_mark(&mut self) -> Flow<()> {
        let mark = match self.node()?.mark() {
            None => return Ok(()),
            Some(Ok(mark)) => mark,
            Some(Err(why)) => return self.wait(Wait::Record(why)),
        };
        let stage = match mark.holder.progress {
            // It may not have been counted yet.
            Progress::Draining if mark.boot == self.identity.boot => Stage::Claiming,
            Progress::Draining | Progress::Installing => Stage::Installing,
            Progress::Rebooting => Stage::Rebooting,
            Progress::Verifying => Stage::Booted { cause: BootCause::Unasked },
            Progress::Failed => Stage::Failed,
        };
        let text = format!("Carrying on with {} from the record on this Node", mark.holder.node.target);
        let installed = (mark.holder.node.target.is_install() && stage != Stage::Claiming).then(Vec::new);
        let spent = mark.holder.progress == Progress::Verifying && mark.holder.node.target.can_stick();
        let spent = spent.then(|| mark.holder.node.target.id.clone()).into_iter().collect();
        // Dating the state from the mark's boot lets a reboot since then be noticed in the ordinary way.
        let boot = if mark.holder.progress == Progress::Verifying { &self.identity.boot } else { &mark.boot }.clone();
        let holder = Holder { progress: Progress::Draining, ..mark.holder };
        let hold =
            Hold { failure: mark.failure, installed, ..Hold::new(Some(mark.pool), holder, mark.boot, mark.previous) };
        self.memory.notices.insert(Topic::HoldRecovered.says(text));
        save(State { boot, spent, hold: Some(self.staged(hold, stage)), ..self.state.clone() })
    }
}
