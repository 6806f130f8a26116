//! What the node at the front of the queue checks across the cluster.

use super::{Read, View};
use crate::rollout::{
    cluster::Role,
    names::NodeName,
    node::control_plane,
    observe::Query,
    pool::{Candidate, Conflict, PoolCount, Unknown},
    status::Wait,
};

impl View<'_> {
    pub fn kured_gate(&self) -> Read<Option<Wait>> {
        let place = &self.policy.kured;
        Ok(place.objection(self.kured_lock(place)?, self.now.shared()).map(Wait::Kured))
    }

    pub fn conflict_with_marks(&self, candidate: &Candidate) -> Read<Option<Wait>> {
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

    pub fn passing_count(&self) -> Read<Option<&PoolCount>> {
        let survey = self.record()?.recent_count(self.now.shared());
        Ok(survey.filter(|survey| survey.down <= self.policy.tolerate_down.of(survey.nodes)))
    }

    pub fn pool_size(&self) -> Read<usize> {
        self.passing_count()?.map_or_else(|| Ok(self.members()?.len()), |survey| Ok(survey.nodes))
    }

    /// If this node has listed the pool.
    pub fn own_count(&self) -> Option<PoolCount> {
        let age = self.now.uptime.saturating_sub(self.facts.time_of(&Query::Members)?.asked);
        let (nodes, down) = (self.members().ok()?.len(), self.others_down().ok()?.len());
        Some(PoolCount { taken: self.now.shared().checked_sub(age).ok()?, nodes, down, unknown: Unknown::new() })
    }

    pub fn others_down(&self) -> Read<Vec<NodeName>> {
        let (node, record) = (self.node()?, self.record()?);
        let accounted_for =
            |name: &NodeName| *name == node.name || record.holder(name).is_some() || record.is_exempt(name);
        let down = self.members()?.iter().filter(|member| member.down && !accounted_for(&member.name));
        Ok(down.map(|member| member.name.clone()).collect())
    }

    pub fn too_many_down(&self) -> Read<Option<Wait>> {
        // Taking down what is down already costs nothing, and the update may be its cure.
        if self.node()?.is_down() {
            return Ok(None);
        }
        let (nodes, tolerated) = (self.others_down()?, self.policy.tolerate_down.of(self.members()?.len()));
        Ok((nodes.len() > tolerated).then_some(Wait::NodesDown { nodes, tolerated }))
    }

    pub fn control_plane_gate(&self, candidate: &Candidate) -> Read<Option<Wait>> {
        if candidate.role != Role::ControlPlane {
            return Ok(None);
        }
        Ok(control_plane::problem(self.control_plane()?, self.now.shared(), self.policy.health.settle)
            .map(Wait::ControlPlane))
    }
}
