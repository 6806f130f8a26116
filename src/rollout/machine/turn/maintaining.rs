//! A turn for work by hand: the drained node is handed over, and stays out until an admin says that the work is done.

use crate::rollout::{
    cluster::{Life, Pod},
    machine::{Flow, Pass, slot::SlotStatus},
    node::{BootCause, DrainMode, Stage, Treatment, Turn},
    pool::Progress,
    status::Wait,
};

impl Pass<'_> {
    pub fn hand_over<T>(&self, turn: &Turn) -> Flow<T> {
        self.enter(&Turn { surges: Vec::new(), ..turn.clone() }, Stage::Maintaining { has_pods: false })
    }

    /// Neither a pause, nor a boot, nor the loss of the slot ends this: someone may have their hands in the machine.
    pub fn maintaining(&mut self, turn: &Turn, has_pods: bool) -> Flow {
        let (name, drains) = (&turn.holder.node.name, turn.drain_mode == DrainMode::Peers);
        // Also without a slot, since the mark is all that the node has if its disk is replaced.
        let mark = self.mark(turn, Progress::Draining);
        self.edit_node(|edit, node| {
            if drains { edit.take_out(node) } else { edit }.close_checkpoint(node).mark(mark.as_ref())
        })?;
        let Some(request) = self.maintenance_of(turn)? else {
            // One that was set aside counts again, so that it is verified like any other.
            self.edit_record(|record| record.exemptions.retain(|exemption| exemption.name != *name))?;
            return self.enter(turn, Stage::Booted { cause: BootCause::Requested });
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
        if drains && has_pods {
            self.empty_node(turn)?;
            return self.hand_over(turn);
        }
        // Pods arrive if someone lifts the cordon. The mark says so until they have gone.
        if drains && self.pods()?.iter().any(|pod| self.has_arrived(pod)) {
            return self.enter(turn, Stage::Maintaining { has_pods: true });
        }
        let is_late = is_held && request.until.is_some_and(|until| self.has_reached(until));
        self.wait(Wait::Maintenance { request, is_late })
    }

    fn has_arrived(&self, pod: &Pod) -> bool {
        let is_left = self.memory.drain.left_running.contains(&pod.uid);
        pod.life == Life::Alive && self.policy.drain.treatment(pod) != Treatment::Stay && !is_left
    }
}
