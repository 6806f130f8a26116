//! A turn for work by hand: the drained node is handed over, and stays out until an admin says that the work is done.

use super::{Flow, Pass, slot::SlotStatus};
use crate::rollout::{
    node::{
        edit::Edit,
        maintenance::Maintenance,
        state::{BootCause, DrainMode, DrainStep, Stage, Turn},
    },
    observe::objects::Node,
    pool::record::{Holder, Progress},
    status::wait::Wait,
};

fn handed_over(turn: &Turn, handed_over: bool) -> Turn {
    Turn { holder: Holder { handed_over, ..turn.holder.clone() }, ..turn.clone() }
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

    pub(super) fn hand_over(&self, turn: &Turn) -> Flow {
        self.enter(&handed_over(turn, true), Stage::Maintaining)
    }

    /// Neither a pause, nor a boot, nor the loss of the slot ends this: someone may have their hands in the machine.
    pub(super) fn maintaining(&mut self, turn: &Turn) -> Flow {
        let Some(request) = self.maintenance_of(turn)? else {
            return self.enter(&handed_over(turn, false), Stage::Booted { cause: BootCause::Requested });
        };
        let is_held = self.counted_slot(turn)? == SlotStatus::Held;
        if turn.drain_mode == DrainMode::Peers && !self.node()?.cordoned {
            if is_held {
                // Pods may have arrived, so first the Node stops saying that it is safe.
                let turn = handed_over(turn, false);
                self.show(&turn, Progress::Draining, |edit, _| edit)?;
                return self.enter(&turn, Stage::Draining { step: DrainStep::Cordon });
            }
            self.edit_node(Edit::take_out)?;
        }
        // A node that is set aside keeps its mark, which is all that it has if its disk is replaced.
        if is_held {
            self.show(turn, Progress::Draining, Edit::close_checkpoint)?;
            self.edit_record(|record| {
                record
                    .holder_mut(&turn.holder.node.name)
                    .into_iter()
                    .for_each(|entry| entry.expect_back(request.until));
            })?;
        }
        let is_late = is_held && request.until.is_some_and(|until| self.has_reached(until));
        self.wait(Wait::Maintenance { request, is_late })
    }
}
