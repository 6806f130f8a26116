//! A ReplicaSet of one pod in memory. Its controller takes one step at a time, and writes its status last.

use super::world::{World, pod};
use crate::rollout::{
    cluster::{Owner, OwnerKind, Pod, Replicas},
    node::{DRAIN, Direction, REPLACED, Relabel, TEMPLATE_HASH},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Replacement {
    None,
    Pending,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReplicaSet {
    pub replacement: Replacement,
    /// No other node has room.
    pub is_unplaceable: bool,
    pub ready: u32,
    pub revision: u8,
}

pub fn owner() -> Owner {
    Owner { kind: OwnerKind::ReplicaSet, id: pod("single").id }
}

pub fn relabel(pod: &mut Pod, Relabel { hash, direction, version, .. }: &Relabel) {
    if *version != pod.version {
        return;
    }
    pod.version.push('+');
    let (from, to) =
        if *direction == Direction::OutOfSet { (TEMPLATE_HASH, REPLACED) } else { (REPLACED, TEMPLATE_HASH) };
    pod.labels.remove(from);
    pod.labels.insert(to.into(), hash.clone());
}

impl ReplicaSet {
    pub fn replicas(&self) -> Replicas {
        Replicas { wanted: 1, ready: self.ready, version: Some(self.revision.to_string()) }
    }
}

impl World {
    /// On the first host.
    pub fn add_single_replica(&mut self) {
        let labels = [(DRAIN, "surge"), (TEMPLATE_HASH, "1")].map(|(key, value)| (key.into(), value.into())).into();
        self.hosts[0].pods.push(Pod {
            labels,
            owner: Some(owner()),
            made_by: Some(owner()),
            ready: true,
            ..pod("single")
        });
        self.set = Some(ReplicaSet { replacement: Replacement::None, is_unplaceable: false, ready: 1, revision: 0 });
    }

    pub fn single_replica(&self) -> Option<&Pod> {
        self.hosts[0].pods.iter().find(|pod| pod.id.name == "single")
    }

    /// `None` if the controller has nothing to do.
    pub fn control(&mut self) -> Option<()> {
        let (set, pod) = (self.set.as_mut()?, self.hosts[0].pods.iter_mut().find(|pod| pod.id.name == "single"));
        let belongs = pod.as_ref().is_some_and(|pod| pod.labels.contains_key(TEMPLATE_HASH));
        let ready = u32::from(belongs) + u32::from(set.replacement == Replacement::Ready);
        match (pod, set.replacement) {
            (Some(pod), _) if belongs != pod.owner.is_some() => pod.owner = belongs.then(owner),
            (_, Replacement::Pending | Replacement::Ready) if belongs => set.replacement = Replacement::None,
            (_, Replacement::None) if !belongs => set.replacement = Replacement::Pending,
            _ if set.ready != ready => (set.ready, set.revision) = (ready, (set.revision + 1) % 8),
            (_, Replacement::Pending) if !set.is_unplaceable => set.replacement = Replacement::Ready,
            _ => return None,
        }
        Some(())
    }

    pub fn control_until_at_rest(&mut self) {
        while self.control().is_some() {}
    }
}
