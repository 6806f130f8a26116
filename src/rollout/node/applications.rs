//! The applications that lose pods to a drain, and whether they are back. No pod's spec is read for it but this node's
//! own. Each pod is followed by the most exact count there is: its workload's, its budgets', or its Services'.

use crate::rollout::{
    cluster::{Budget, Endpoints, Life, Namespaced, Owner, OwnerKind, Pod, Replicas},
    names::Uid,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What the cluster says of applications now. What we may not read is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Counts {
    pub workloads: BTreeMap<Owner, Replicas>,
    pub budgets: Vec<Budget>,
    pub services: BTreeMap<Namespaced, Endpoints>,
}

/// How they stood before the drain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Applications {
    /// Each with its ready replicas.
    pub workloads: Vec<(Owner, u32)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<Group>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Group>,
    /// The owners that are not among `workloads`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<Here>,
}

/// The pods of one budget or Service.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Group {
    pub id: Namespaced,
    ready: usize,
    unready: usize,
}

/// What one owner had on this node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Here {
    owner: Owner,
    ready: usize,
    /// A budget or a Service shows its pods on other nodes too.
    is_counted: bool,
}

/// Why an application may not be back. The most certain comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lag {
    /// Nothing counts its pods, and a replacement may be waiting for this very node.
    MayArrive,
    /// Its Service has fewer pods. They may be waiting for a node, or it was scaled down.
    MayBeScaledDown,
    NotReady,
}

/// The owners of these pods that have a status which we know how to read.
pub fn workloads_of(pods: &[&Pod]) -> Vec<Owner> {
    let owners = pods.iter().filter_map(|pod| pod.owner.clone());
    let known = owners.filter(|owner| matches!(owner.kind, OwnerKind::ReplicaSet | OwnerKind::StatefulSet));
    known.collect::<BTreeSet<_>>().into_iter().collect()
}

impl Counts {
    fn workload_of(&self, pod: &Pod) -> Option<&Replicas> {
        self.workloads.get(pod.owner.as_ref()?)
    }

    /// One that counts no healthy pod has no status that can be used.
    fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Budget> {
        self.budgets.iter().filter(|budget| budget.healthy > 0 && budget.covers(pod))
    }

    fn services_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Namespaced, &'a Endpoints)> {
        self.services.iter().filter(|(_, endpoints)| endpoints.ready.contains(&pod.uid))
    }

    /// The namespaces of those pods that nothing counts so far.
    pub fn still_to_read(&self, pods: &[&Pod]) -> BTreeSet<String> {
        let uncounted =
            pods.iter().filter(|pod| self.workload_of(pod).is_none() && self.budgets_of(pod).next().is_none());
        uncounted.map(|pod| pod.id.namespace.clone()).collect()
    }

    /// Whether the pod's application has no ready pod but those that are `lost`, as far as anything counts it.
    pub fn goes_dark(&self, pod: &Pod, lost: &[&Pod]) -> bool {
        if let Some(replicas) = self.workload_of(pod) {
            return replicas.ready as usize <= lost.iter().filter(|other| other.owner == pod.owner).count();
        }
        let is_emptied =
            |budget: &Budget| budget.healthy as usize <= lost.iter().filter(|it| budget.covers(it)).count();
        let is_lost = |uid: &Uid| lost.iter().any(|other| other.uid == *uid);
        self.budgets_of(pod).any(is_emptied) || self.services_of(pod).any(|(_, it)| it.ready.iter().all(is_lost))
    }
}

impl Applications {
    /// `leaving` are the ready pods that a drain evicts and that something will make again.
    pub fn new(leaving: &[&Pod], counts: &Counts) -> Self {
        let mut budgets = BTreeMap::<&Namespaced, &Budget>::new();
        let mut services = BTreeMap::<&Namespaced, &Endpoints>::new();
        let mut owners = BTreeMap::<_, Here>::new();
        for pod in leaving.iter().filter(|pod| counts.workload_of(pod).is_none()) {
            let Some(owner) = &pod.owner else { continue };
            let has_budget = counts.budgets_of(pod).next().is_some();
            budgets.extend(counts.budgets_of(pod).map(|budget| (&budget.id, budget)));
            services.extend(counts.services_of(pod).filter(|_| !has_budget));
            let here = owners.entry(owner).or_insert(Here { owner: owner.clone(), ready: 0, is_counted: true });
            here.ready += 1;
            here.is_counted &= has_budget || counts.services_of(pod).next().is_some();
        }
        let budget = |now: &Budget| Group {
            id: now.id.clone(),
            ready: now.healthy as usize,
            unready: now.expected.saturating_sub(now.healthy) as usize,
        };
        let service = |(id, now): (&Namespaced, &Endpoints)| Group {
            id: id.clone(),
            ready: now.ready.len(),
            unready: now.unready.len(),
        };
        Self {
            workloads: counts.workloads.iter().map(|(owner, replicas)| (owner.clone(), replicas.ready)).collect(),
            budgets: budgets.into_values().map(budget).collect(),
            services: services.into_iter().map(service).collect(),
            owners: owners.into_values().collect(),
        }
    }

    /// Those that have fewer ready pods than the lesser of what they had and what they want now. `pods` are this node's.
    pub fn lagging(&self, now: &Counts, pods: &[Pod]) -> Vec<(Lag, String)> {
        let workloads = self.workloads.iter().filter_map(|(owner, before)| {
            let replicas = now.workloads.get(owner)?;
            short(owner, replicas.ready as usize, replicas.wanted.min(*before) as usize)
                .map(|text| (Lag::NotReady, text))
        });
        let budgets = self.budgets.iter().filter_map(|before| {
            let budget = now.budgets.iter().find(|budget| budget.id == before.id)?;
            // A budget also expects pods that will never be ready, such as finished ones.
            let needed = before.ready.min((budget.expected as usize).saturating_sub(before.unready));
            short(format!("PodDisruptionBudget {}", before.id), budget.healthy as usize, needed)
                .map(|text| (Lag::NotReady, text))
        });
        let services = self.services.iter().filter_map(|before| {
            let endpoints = now.services.get(&before.id)?;
            let lag = if endpoints.unready.len() > before.unready { Lag::NotReady } else { Lag::MayBeScaledDown };
            short(format!("Service {}", before.id), endpoints.ready.len(), before.ready).map(|text| (lag, text))
        });
        let owners = self.owners.iter().filter_map(|before| before.lag(pods));
        workloads.chain(budgets).chain(services).chain(owners).collect()
    }
}

impl Here {
    fn lag(&self, pods: &[Pod]) -> Option<(Lag, String)> {
        let own = pods.iter().filter(|pod| pod.owner.as_ref() == Some(&self.owner) && pod.life == Life::Alive);
        let (ready, unready): (Vec<_>, Vec<_>) = own.partition(|pod| pod.ready);
        match unready.first() {
            _ if ready.len() >= self.ready => None,
            Some(pod) => Some((Lag::NotReady, format!("pod {} is not ready", pod.id))),
            None if self.is_counted => None,
            None => Some((Lag::MayArrive, format!("a pod of {} may come back to this node", self.owner))),
        }
    }
}

fn short(name: impl std::fmt::Display, ready: usize, needed: usize) -> Option<String> {
    (ready < needed).then(|| format!("{name} has {ready} of {needed}"))
}
