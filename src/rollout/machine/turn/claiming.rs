//! Taking the slot, marking the Node and counting the marks, in that order.

use crate::rollout::{
    job::{Job, JobResult},
    machine::{Flow, Pass, slot::SlotStatus},
    node::{Applications, Baseline, DrainMode, DrainStep, Outcome, Retry, Stage, Turn},
    pool::Progress,
    round::List,
    target::{Proof, Update},
    time::MINUTE,
};

impl Pass<'_> {
    pub fn claiming(&mut self, turn: &Turn) -> Flow {
        let lost_race = Stage::Leaving { outcome: Outcome::LostRace };
        if self.inputs.disk_fault.is_some() || self.stop_reason(turn)?.is_some() {
            return self.enter(turn, lost_race);
        }
        let mut turn = turn.clone();
        if turn.pool.is_some() {
            let record = self.record()?;
            let node = self.node()?;
            let me = &turn.holder;
            if !self.is_in_lease(&turn)? && !self.is_marked(&turn)? {
                // The gates were read moments ago, unless the daemon has restarted or stalled since.
                let stale = self.memory.queue.slot_free.is_none() || self.elapsed(&turn) > MINUTE;
                let is_taken = record.was_released(me) || record.conflict_with_holders(&me.node).is_some();
                // Another node may have gone through a whole turn as the first on the same update.
                if stale || is_taken || self.round_wait(&me.node)?.is_some() {
                    return self.enter(&turn, lost_race);
                }
                self.edit_record(|record| {
                    // Whoever let a head start pass is dead or held up, and queues again if alive.
                    self.memory
                        .queue
                        .slot_free
                        .iter()
                        .flat_map(|(passed, _)| passed)
                        .for_each(|name| record.dequeue(name));
                    record.enter(self.entry(me));
                    record.survey = self.own_count().or(record.survey.take());
                })?;
            }
            if self.slot_status(&turn)? == SlotStatus::Lost {
                return self.enter(&turn, lost_race);
            }
            self.edit_node(|edit, node| edit.shield(node).mark(self.mark(&turn, Progress::Draining).as_ref()))?;
            // Counted after marking: of two nodes that a recreated Lease let in, at least one sees the other.
            if self.conflict_with_marks(&me.node)?.is_some() {
                return self.enter(&turn, lost_race);
            }
            let pods = self.pods()?;
            // The pool has usually just been read, and is not read again for this.
            let has_peers = self.pool_size().is_ok_and(|nodes| nodes > 1) || *self.has_peers()?;
            turn.drain_mode = if has_peers { DrainMode::Peers } else { DrainMode::Alone };
            let applications = if has_peers { self.applications_before(pods)? } else { Applications::default() };
            turn.baseline = Baseline::new(node, pods, applications);
            if turn.work.update != Update::Maintenance {
                turn.baseline = turn.baseline.with_host(node, self.host_signals()?, self.slices()?.clone());
            }
            if turn.drain_mode == DrainMode::Peers && turn.work.drains() {
                turn.departing = self.with_departing_pods(&turn)?;
            }
        }
        self.enter(&turn, Stage::Draining { step: DrainStep::BeforeDrain })
    }

    /// The list goes first, so that whoever hears of the round can read it.
    pub fn publish_list(&mut self, turn: &Turn) -> Flow<()> {
        let name = &turn.holder.node.name;
        let is_listed = self.pool_record()?.and_then(|record| record.holder(name)).is_none_or(|entry| entry.listed);
        if is_listed || turn.holder.round.is_none() || turn.work.proof() != Proof::Set {
            return Ok(());
        }
        if self.confirm_still_wanted(turn)?.is_some() {
            return Ok(());
        }
        // A turn that was read from the Node has no list of its own.
        let Some(list) = turn.list.as_ref().or(self.list_of(&turn.work)) else {
            return self.stop_to_retry(turn, "the pending packages have changed", Retry::LATER);
        };
        if let Err(why) = self.publish(list)? {
            return self.stop_to_retry(turn, why.to_string(), Retry::LATER);
        }
        self.edit_record(|record| record.holder_mut(name).into_iter().for_each(|entry| entry.listed = true))
    }

    pub fn publish(&self, list: &List) -> Flow<JobResult> {
        self.run_job(Job::Publish { list: list.clone(), keep: self.record()?.sets_to_keep() })
    }
}
