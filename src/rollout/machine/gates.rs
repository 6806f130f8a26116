//! What the node at the front of the queue checks across the cluster, and the admin's own gates.

use super::{Flow, Pass, SLOW_POLL, start};
use crate::rollout::{
    cluster::objects::Role,
    job::{Job, JobId},
    names::NodeName,
    node::control_plane,
    observe::{facts::Query, inputs::Run, memory::GateHistory},
    pool::{
        queue::{HEAD_START, PLACES},
        record::{Candidate, Unknown},
        slots::Conflict,
        survey::PoolCount,
    },
    status::wait::Wait,
};
use std::time::Duration;

/// How long the verdict of the admin's gates stands.
const GATE_VERDICT: Duration = Duration::from_secs(5);

impl Pass<'_> {
    pub(super) fn pass_gates(&mut self, candidate: &Candidate) -> Flow<()> {
        let cluster = if self.policy.pool.is_some() { self.closed_cluster_gate(candidate)? } else { None };
        if let Some(wait) = cluster.map_or_else(|| self.closed_gate(), |wait| Ok(Some(wait)))? {
            // A gate that has merely not answered yet has held nobody up.
            if !matches!(wait, Wait::Gate(_)) || self.memory.gate_verdict.is_some() {
                self.memory.gates = GateHistory::Closed;
            }
            self.note_pool_size()?;
            return self.poll(wait, self.cluster_poll()?);
        }
        if self.memory.gates == GateHistory::Closed {
            self.memory.gates = GateHistory::ReopenedAt(self.now.uptime);
        }
        // Head starts ran out while the gate was closed, and those ahead may not have polled since it opened.
        if let (GateHistory::ReopenedAt(since), Some(_)) = (self.memory.gates, &self.policy.pool) {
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
        // The marks are counted again after ours is written, and that is the count that safety rests on.
        let is_surveyed = self.passing_count()?.is_some();
        let out = if is_surveyed { None } else { self.conflict_with_marks(candidate)?.or(self.too_many_down()?) };
        match out.or(self.ring_gate(&candidate.target)?) {
            None => self.control_plane_gate(candidate)?.map_or_else(|| self.kured_gate(), |wait| Ok(Some(wait))),
            closed => Ok(closed),
        }
    }

    fn kured_gate(&self) -> Flow<Option<Wait>> {
        let place = &self.policy.kured;
        Ok(place.objection(self.kured_lock(place)?, self.now.shared()).map(Wait::Kured))
    }

    pub(super) fn conflict_with_marks(&self, candidate: &Candidate) -> Flow<Option<Wait>> {
        let record = self.record()?;
        let mut out = Vec::new();
        for node in self.marked_nodes()?.iter().filter(|node| node.name != candidate.name) {
            let same_pool = node.claimed_pool().as_ref() == self.pool();
            let blocked = |conflict| Ok(Some(Wait::Slot { holders: vec![node.name.clone()], conflict }));
            match node.mark() {
                Some(Ok(mark)) if record.was_released(&mark.holder) => {}
                Some(Ok(mark)) if same_pool => match mark.failure {
                    Some(reason) => return Ok(Some(Wait::Halted { node: node.name.clone(), reason })),
                    None => out.push(mark.holder.node),
                },
                // A mark that cannot be read could say anything.
                Some(Err(_)) if same_pool && !record.is_exempt(&node.name) => return blocked(Conflict::Full),
                _ if !same_pool && [candidate.role, node.role()] == [Role::ControlPlane; 2] => {
                    return blocked(Conflict::ControlPlaneAlone);
                }
                _ => {}
            }
        }
        let holders = out.iter().map(|other| other.name.clone()).collect();
        Ok(record.conflict(candidate, out.iter()).map(|conflict| Wait::Slot { holders, conflict }))
    }

    fn passing_count(&self) -> Flow<Option<&PoolCount>> {
        let survey = self.record()?.recent_count(self.now.shared());
        Ok(survey.filter(|survey| survey.down <= self.policy.tolerate_down.of(survey.nodes)))
    }

    pub(super) fn pool_size(&self) -> Flow<usize> {
        self.passing_count()?.map_or_else(|| Ok(self.members()?.len()), |survey| Ok(survey.nodes))
    }

    /// If this node has listed the pool.
    pub(super) fn own_count(&self) -> Option<PoolCount> {
        let age = self.now.uptime.saturating_sub(self.facts.time_of(&Query::Members)?.asked);
        let (nodes, down) = (self.members().ok()?.len(), self.others_down().ok()?.len());
        Some(PoolCount { taken: self.now.shared().checked_sub(age).ok()?, nodes, down, unknown: Unknown::new() })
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

    fn others_down(&self) -> Flow<Vec<NodeName>> {
        let (node, record) = (self.node()?, self.record()?);
        let accounted_for =
            |name: &NodeName| *name == node.name || record.holder(name).is_some() || record.is_exempt(name);
        let down = self.members()?.iter().filter(|member| member.down && !accounted_for(&member.name));
        Ok(down.map(|member| member.name.clone()).collect())
    }

    fn too_many_down(&self) -> Flow<Option<Wait>> {
        // Taking down what is down already costs nothing, and the update may be its cure.
        if self.node()?.is_down() {
            return Ok(None);
        }
        let (nodes, tolerated) = (self.others_down()?, self.policy.tolerate_down.of(self.members()?.len()));
        Ok((nodes.len() > tolerated).then_some(Wait::NodesDown { nodes, tolerated }))
    }

    pub(super) fn control_plane_gate(&self, candidate: &Candidate) -> Flow<Option<Wait>> {
        if candidate.role != Role::ControlPlane {
            return Ok(None);
        }
        Ok(control_plane::problem(self.control_plane()?, self.now.shared(), self.policy.health.settle)
            .map(Wait::ControlPlane))
    }

    /// The admin's own gates. One that fails, errs or has not answered yet is closed.
    pub(super) fn closed_gate(&mut self) -> Flow<Option<Wait>> {
        if !self.policy.has_gates {
            return Ok(None);
        }
        match self.inputs.jobs.get(&JobId::Gates) {
            Some(&Run::Ended { at, .. }) if self.has_uptime(at + GATE_VERDICT) => return start(Job::Gates),
            None => return start(Job::Gates),
            Some(Run::Ended { result: Ok(_), .. }) => return Ok(None),
            Some(Run::Ended { result: Err(reason), .. }) => self.memory.gate_verdict = Some(reason.to_string()),
            // Repeating the last verdict keeps the status from flickering at every run.
            Some(Run::Running) => {}
        }
        Ok(Some(Wait::Gate(self.memory.gate_verdict.clone().unwrap_or_else(|| "it has not answered yet".into()))))
    }
}
