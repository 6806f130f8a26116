//! The first node on an update goes alone. While it only waits for jobs it is *parked*: it keeps its slot and its
//! cordon, and another node may use a further slot to prove the update.

use crate::rollout::{
    machine::{Flow, Pass},
    node::{DrainStep, Retry, Stage, Turn},
    status::Wait,
};

impl Pass<'_> {
    fn publish_parked(&self, turn: &Turn, parked: bool) -> Flow<()> {
        self.edit_record(|record| {
            record.holder_mut(&turn.holder.node.name).into_iter().for_each(|entry| entry.parked = parked);
        })
    }

    pub fn park(&self, turn: &Turn) -> Flow<()> {
        let me = &turn.holder.node;
        let has_only_cordoned = turn.stage == Stage::Draining { step: DrainStep::Jobs } && turn.installed.is_none();
        if !turn.parked && has_only_cordoned && me.limit > 1 && self.record()?.is_first(me) {
            return self.save_turn(Turn { parked: true, ..turn.clone() });
        }
        self.publish_parked(turn, turn.parked)
    }

    /// As in claiming: first the Lease, then the marks.
    pub fn unpark(&mut self, turn: &Turn) -> Flow<()> {
        let (record, me) = (self.record()?, &turn.holder.node);
        if !turn.parked {
            // The state may have been lost since.
            let is_shown_parked = record.holder(&me.name).is_some_and(|entry| entry.parked);
            return if is_shown_parked { self.save_turn(Turn { parked: true, ..turn.clone() }) } else { Ok(()) };
        }
        let timeout = ("drain.wait-timeout", self.policy.drain.wait_timeout);
        if let Some(conflict) = record.conflict_with_holders(me) {
            self.publish_parked(turn, true)?;
            let holders = record.holder_names().into_iter().filter(|name| *name != me.name).collect();
            return self.time_out(turn, timeout, Wait::Slot { holders, conflict }, &[]);
        }
        if let Some((wait, _)) = self.round_wait(me)? {
            return self.stop_to_retry(turn, wait.as_reason(), Retry::AtOnce);
        }
        self.publish_parked(turn, false)?;
        match self.conflict_with_marks(me)? {
            Some(wait) => self.stop_to_retry(turn, wait.as_reason(), Retry::AtOnce),
            None => self.save_turn(Turn { parked: false, ..turn.clone() }),
        }
    }
}
