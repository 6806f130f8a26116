//! A slot as the Lease and the Node's mark record it: showing it there, and finding it again.

use super::{Flow, Pass, Step, save};
use crate::rollout::{
    cluster::Node,
    format::Unreadable,
    node::{Back, BootCause, DrainStep, Edit, Mark, Stage, State, Turn},
    policy::Policy,
    pool::{Holder, Progress},
    status::{Topic, Wait},
    time::{HOUR, after},
};
use jiff::Timestamp;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotStatus {
    Held,
    /// An admin released it, the Node was replaced, or an etcd restore erased it.
    Lost,
}

impl Pass<'_> {
    pub fn is_in_lease(&self, turn: &Turn) -> Flow<bool> {
        let entry = self.pool_record()?.and_then(|record| record.holder(&turn.holder.node.name));
        Ok(entry.is_some_and(|entry| entry.since == turn.holder.since))
    }

    pub fn is_marked(&self, turn: &Turn) -> Flow<bool> {
        Ok(matches!(self.node()?.mark(), Some(Ok(mark)) if mark.holder.since == turn.holder.since))
    }

    /// A marked node that a recreated Lease has forgotten enters itself again.
    pub fn slot_status(&self, turn: &Turn) -> Flow<SlotStatus> {
        if turn.pool.is_none() {
            return Ok(SlotStatus::Held);
        }
        if self.record()?.was_released(&turn.holder) || self.node()?.revision.uid != turn.holder.uid {
            return Ok(SlotStatus::Lost);
        }
        if self.is_in_lease(turn)? {
            return Ok(SlotStatus::Held);
        }
        match self.node()?.mark() {
            Some(Ok(mark)) if self.is_marked(turn)? => {
                self.edit_record(|record| record.enter(self.entry(&mark.holder))).map(|()| SlotStatus::Held)
            }
            _ => Ok(SlotStatus::Lost),
        }
    }

    /// Before a disruption, a slot whose mark has gone is lost too: others may have counted without it.
    pub fn counted_slot(&self, turn: &Turn) -> Flow<SlotStatus> {
        if turn.pool.is_some() && !self.is_marked(turn)? { Ok(SlotStatus::Lost) } else { self.slot_status(turn) }
    }

    /// Whether an admin has ended the turn: by taking its slot, or outside a cluster by `resume`.
    pub fn is_resumed(&self, turn: &Turn) -> Flow<bool> {
        if turn.pool.is_some() {
            Ok(self.slot_status(turn)? == SlotStatus::Lost)
        } else {
            Ok(self.inputs.requests.resume)
        }
    }

    pub fn mark(&self, turn: &Turn, progress: Progress) -> Option<Mark> {
        Some(Mark {
            pool: turn.pool.clone()?,
            holder: Holder { progress, ..turn.shown_holder() },
            boot: turn.boot.clone(),
            previous: turn.previous.clone(),
            failure: turn.failure().map(Into::into),
        })
    }

    /// When a live holder would have moved on, whatever it met.
    fn due(&self, holder: &Holder) -> Option<Timestamp> {
        let Policy { drain, health, protocol, .. } = self.policy;
        let wave = drain.timeout + drain.grace_for(Duration::ZERO) + drain.volume_timeout;
        let before_waves = drain.load_balancer_delay + drain.wait_timeout + drain.surge_timeout;
        let allowance = match holder.progress {
            // Only the admin knows how long that takes.
            Progress::Draining if holder.handed_over => return None,
            Progress::Draining => before_waves + 3 * wave + 2 * protocol.timeout,
            Progress::Installing => 2 * HOUR,
            Progress::Rebooting => health.timeout,
            Progress::Verifying => 2 * health.timeout + health.settle + protocol.timeout,
            Progress::Failed => return None,
        };
        Some(after(self.now.shared(), allowance))
    }

    pub fn entry(&self, holder: &Holder) -> Holder {
        Holder { due: self.due(holder), ..holder.clone() }
    }

    /// Writes the turn's progress to its Node, together with `also`, and to the Lease.
    pub fn publish_progress(
        &self,
        turn: &Turn,
        progress: Progress,
        also: impl FnOnce(Edit, &Node) -> Edit,
    ) -> Flow<()> {
        let Some(mark) = self.mark(turn, progress) else { return Ok(()) };
        if self.slot_status(turn)? == SlotStatus::Lost {
            return self.edit_node(|edit, node| also(edit, node).mark(None));
        }
        self.edit_node(|edit, node| also(edit, node).mark(Some(&mark)))?;
        let entry = self.record()?.holder(&turn.holder.node.name);
        let is_back = progress == Progress::Verifying && entry.is_some_and(|it| it.progress == Progress::Rebooting);
        if is_back { Ok(()) } else { self.publish_in_lease(turn, progress) }
    }

    /// The Lease hears that a node is back only once the node has to wait. Until then its next write may be to leave.
    pub fn publish_return_before_waiting(&self, turn: &Turn, flow: Flow) -> Flow {
        if matches!(flow, Err(Step::Wait { .. })) && self.is_in_lease(turn)? {
            self.publish_in_lease(turn, Progress::Verifying)?;
        }
        flow
    }

    fn publish_in_lease(&self, turn: &Turn, progress: Progress) -> Flow<()> {
        self.edit_record(|record| {
            if let Some(entry) = record.holder_mut(&turn.holder.node.name).filter(|entry| entry.progress != progress) {
                (entry.progress, entry.handed_over, entry.overdue) = (progress, false, false);
                entry.due = self.due(entry);
            }
        })
    }

    /// Carries on from the Node's mark when the disk knows of no turn. The mark has no baseline to verify against.
    pub fn adopt_mark(&mut self) -> Flow<()> {
        let mark = match self.node()?.mark() {
            None => return Ok(()),
            // It may be work that must not end in a reboot or an uncordon.
            Some(Ok(mark)) if !mark.holder.newer.is_empty() => return self.wait(Wait::Record(Unreadable::NewerTurn)),
            Some(Ok(mark)) => mark,
            Some(Err(why)) => return self.wait(Wait::Record(why)),
        };
        let stage = match (mark.holder.progress, mark.failure.clone()) {
            (Progress::Draining, _) if mark.holder.handed_over => Stage::Maintaining { has_pods: mark.holder.has_pods },
            // It may not have been counted yet.
            (Progress::Draining, _) if mark.boot == self.identity.boot => Stage::Claiming,
            (Progress::Draining, _) => Stage::Draining { step: DrainStep::BeforeDrain },
            (Progress::Installing, _) => Stage::Installing,
            (Progress::Rebooting, Some(reason)) => Back::BootOld.because(reason),
            (Progress::Rebooting, None) => Stage::Rebooting,
            (Progress::Verifying, Some(reason)) => Back::JudgeBoot.because(reason),
            (Progress::Verifying, None) => Stage::Booted { cause: BootCause::Unasked },
            (Progress::Failed, reason) => Stage::Failed { reason: reason.unwrap_or_default() },
        };
        let text = format!("Carrying on with {} from the record on this Node", mark.holder.node.target);
        let installed = (mark.holder.node.target.is_install() && stage != Stage::Claiming).then(Vec::new);
        let handled = mark.holder.progress == Progress::Verifying && mark.holder.node.target.may_stay_offered();
        let handled = handled.then(|| mark.holder.node.target.id.clone()).into_iter().collect();
        // Dating the state from the mark's boot lets a reboot since then be noticed in the ordinary way.
        let boot = if mark.holder.progress == Progress::Verifying { &self.identity.boot } else { &mark.boot }.clone();
        let holder = Holder { progress: Progress::Draining, handed_over: false, has_pods: false, ..mark.holder };
        let turn = Turn {
            // A failure may have used up its one undo.
            has_undone: mark.failure.is_some(),
            installed,
            departing: None,
            unverified: stage != Stage::Claiming,
            ..Turn::new(Some(mark.pool), holder, mark.boot, mark.previous)
        };
        self.notices.insert(Topic::TurnRecovered.says(text));
        save(State { boot, handled, turn: Some(self.staged(turn, stage)), ..self.state.clone() })
    }
}
