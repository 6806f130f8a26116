//! A turn for work by hand: the drained node is handed over, and stays out until an admin says that the work is done.

use super::{Flow, Pass, slot::SlotStatus};
use crate::rollout::{
    cluster::objects::{Life, Node, Pod},
    node::{
        drain::Treatment,
        maintenance::Maintenance,
        state::{BootCause, DrainMode, Stage, Turn},
    },
    pool::record::{Holder, Progress},
    status::wait::Wait,
};

fn with_flags(turn: &Turn, handed_over: bool, has_pods: bool) -> Turn {
    Turn { holder: Holder { handed_over, has_pods, ..turn.holder.clone() }, ..turn.clone() }
}

impl Pass<'_> {
    pub(super) fn maintenance(&mut self) -> Flow<Option<Maintenance>> {
        self.memory.maintenance = self.own_node()?.and_then(Node::maintenance);
        Ok(self.memory.maintenance.clone())
    }

    /// The request that this turn is for, while it stands.
    pub(super) fn maintenance_of(&mut self, turn: &Turn) -> Flow<Option<Maintenance>> {
        Ok(self.maintenance()?.filter(|request| request.target().id == turn.work.id))
    }

    pub(super) fn hand_over<T>(&self, turn: &Turn) -> Flow<T> {
        self.enter(&Turn { surges: Vec::new(), ..with_flags(turn, true, false) }, Stage::Maintaining)
    }

    /// Neither a pause, nor a boot, nor the loss of the slot ends this: someone may have their hands in the machine.
    pub(super) fn maintaining(&mut self, turn: &Turn) -> Flow {
        let (name, drains) = (&turn.holder.node.name, turn.drain_mode == DrainMode::Peers);
        // Also without a slot, since the mark is all that the node has if its disk is replaced.
        let mark = self.mark(turn, Progress::Draining);
        self.edit_node(|edit, node| {
            if drains { edit.take_out(node) } else { edit }.close_checkpoint(node).mark(mark.as_ref())
        })?;
        let Some(request) = self.maintenance_of(turn)? else {
            // One that was set aside counts again, so that it is verified like any other.
            self.edit_record(|record| record.exemptions.retain(|exemption| exemption.name != *name))?;
            return self.enter(&with_flags(turn, false, false), Stage::Booted { cause: BootCause::Requested });
        };
        let is_held = self.slot_status(turn)? == SlotStatus::Held;
        if is_held {
            self.edit_record(|record| {
                if let Some(entry) = record.holder_mut(name) {
                    entry.handed_over = true;
                    entry.expect_back(request.until);
                }
            })?;
        }
        if drains {
            self.keep_empty(turn)?;
        }
        let is_late = is_held && request.until.is_some_and(|until| self.has_reached(until));
        self.wait(Wait::Maintenance { request, is_late })
    }

    /// Pods arrive if someone lifts the cordon. The mark says so until they have gone.
    fn keep_empty(&mut self, turn: &Turn) -> Flow<()> {
        if turn.holder.has_pods {
            self.empty_node(turn)?;
            return self.hand_over(turn);
        }
        let has_arrived = |pod: &Pod| {
            pod.life == Life::Alive
                && self.policy.drain.treatment(pod) != Treatment::Stay
                && !self.memory.drain.left_running.contains(&pod.uid)
        };
        if self.pods()?.iter().any(has_arrived) {
            self.enter(&with_flags(turn, true, true), Stage::Maintaining)
        } else {
            Ok(())
        }
    }
}
