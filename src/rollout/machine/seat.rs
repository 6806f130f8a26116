//! A slot as the Lease and the Node's mark record it: showing it there, and finding it again.

use super::{Flow, Pass, save};
use crate::rollout::{
    footprint::{Edit, Mark},
    notice::Topic,
    policy::Policy,
    record::{Holder, Progress},
    state::{BootCause, Hold, Stage, State},
    time::{HOUR, after},
    wait::Wait,
};
use jiff::Timestamp;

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
