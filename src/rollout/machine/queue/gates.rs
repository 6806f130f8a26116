//! Waiting at the front of the queue, for the cluster's gates and the admin's own.

use crate::rollout::{
    cluster::Role,
    job::{Job, JobId},
    machine::{Flow, Pass, start},
    observe::{GateHistory, Run},
    pool::{Candidate, HEAD_START, PLACES, PoolCount},
    status::Wait,
    view::SLOW_POLL,
};
use std::time::Duration;

/// How long the verdict of the admin's gates stands.
const GATE_VERDICT: Duration = Duration::from_secs(5);

impl Pass<'_> {
    pub fn pass_gates(&mut self, candidate: &Candidate) -> Flow<()> {
        let cluster = if self.policy.pool.is_some() { self.closed_cluster_gate(candidate)? } else { None };
        if let Some(wait) = cluster.map_or_else(|| self.closed_gate(), |wait| Ok(Some(wait)))? {
            // A gate that has merely not answered yet has held nobody up.
            if !matches!(wait, Wait::Gate(_)) || self.memory.gates.verdict.is_some() {
                self.view.memory.gates.history = GateHistory::Closed;
            }
            self.note_pool_size()?;
            return self.poll(wait, self.cluster_poll()?);
        }
        if self.memory.gates.history == GateHistory::Closed {
            self.view.memory.gates.history = GateHistory::ReopenedAt(self.now.uptime);
        }
        // Head starts ran out while the gate was closed, and those ahead may not have polled since it opened.
        if let (GateHistory::ReopenedAt(since), Some(_)) = (self.memory.gates.history, &self.policy.pool) {
            let record = self.record()?;
            let ahead = record.place(&candidate.name).map(|place| record.ahead_of(place, self.now.shared()));
            if let Some(ahead) = ahead.filter(|ahead| !ahead.is_empty())
                && !self.has_uptime(since + SLOW_POLL + HEAD_START * ahead.len() as u32)
            {
                return self.wait(Wait::Turn(ahead));
            }
        }
        Ok(())
    }

    fn closed_cluster_gate(&mut self, candidate: &Candidate) -> Flow<Option<Wait>> {
        let record = self.record()?;
        if let Some(conflict) = record.conflict_with_holders(candidate) {
            self.check_holders(self.cluster_poll()?)?;
            return Ok(Some(Wait::Slot { holders: record.holder_names(), conflict }));
        }
        if !*self.api_ready()? {
            return Ok(Some(Wait::ApiReady));
        }
        let out = if self.passing_count()?.is_some() { None } else { self.others_out(candidate)? };
        match out.or(self.ring_gate(&candidate.target)?) {
            None => Ok(self.control_plane_gate(candidate)?.map_or_else(|| self.kured_gate(), |wait| Ok(Some(wait)))?),
            closed => Ok(closed),
        }
    }

    fn others_out(&mut self, candidate: &Candidate) -> Flow<Option<Wait>> {
        self.note_dead_peers()?;
        // Safety rests on the count of marks after ours is written. This one only spares a claim that is likely to lose.
        let may_lose =
            self.state.backoff.is_some() || candidate.role == Role::ControlPlane || !self.others_down()?.is_empty();
        let conflict = if may_lose { self.conflict_with_marks(candidate)? } else { None };
        Ok(conflict.or(self.too_many_down()?))
    }

    /// Those outside the queue spread their load by it, and a closed gate may put off the next turn for days.
    fn note_pool_size(&self) -> Flow<()> {
        let Some(survey) = self.own_count() else { return Ok(()) };
        let known = self.record()?.survey.as_ref().map_or(0, |known| known.nodes).max(PLACES);
        if survey.nodes / 2 < known {
            return Ok(());
        }
        // A survey leaves out the node that took it, which is usually a holder by then.
        let down = survey.down + usize::from(self.node()?.is_down());
        self.edit_record(|record| record.survey = Some(PoolCount { down, ..survey }))
    }

    /// The admin's own gates. One that fails, errs or has not answered yet is closed.
    pub fn closed_gate(&mut self) -> Flow<Option<Wait>> {
        if !self.policy.has_gates {
            return Ok(None);
        }
        match self.inputs.jobs.get(&JobId::Gates) {
            Some(&Run::Ended { at, .. }) if self.has_uptime(at + GATE_VERDICT) => return start(Job::Gates),
            None => return start(Job::Gates),
            Some(Run::Ended { result: Ok(_), .. }) => return Ok(None),
            Some(Run::Ended { result: Err(reason), .. }) => self.view.memory.gates.verdict = Some(reason.to_string()),
            // Repeating the last verdict keeps the status from flickering at every run.
            Some(Run::Running) => {}
        }
        Ok(Some(Wait::Gate(self.memory.gates.verdict.clone().unwrap_or_else(|| "it has not answered yet".into()))))
    }
}
