//! Which pods leave, in which order, and what has been tried on each.

use super::{DRAIN, REPLACED};
use crate::rollout::{
    cluster::{Life, Namespaced, Owner, Pod, any_matches},
    names::Uid,
    policy::DrainPolicy,
    time::MINUTE,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// A family of pods that has been replaced on the cordoned node this often will not stop.
const RETURNS: usize = 3;
/// How long evictions keep being sent before the decision is made again.
pub const ROUND: Duration = Duration::from_secs(1);
const SHORTEST_AUTO_GRACE: Duration = Duration::from_secs(10 * 60);
/// How long an accepted eviction may take to show on its pod.
const WATCH_LAG: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Treatment {
    Block,
    Wait,
    Evict,
    Last,
    Stay,
}

impl Pod {
    fn asks_for_eviction(&self) -> bool {
        self.labels.get(DRAIN).is_some_and(|value| value == "evict")
    }
}

impl DrainPolicy {
    pub fn treatment(&self, pod: &Pod) -> Treatment {
        let chosen = |selectors| any_matches(selectors, &pod.labels);
        if pod.life == Life::Finished {
            Treatment::Stay
        } else if chosen(&self.block) {
            Treatment::Block
        } else if pod.is_tied_to_node() || chosen(&self.skip) {
            Treatment::Stay
        } else if chosen(&self.wait) {
            Treatment::Wait
        } else if self.spares(pod) {
            if pod.runs_to_completion { Treatment::Wait } else { Treatment::Block }
        } else if chosen(&self.last) {
            Treatment::Last
        } else {
            Treatment::Evict
        }
    }

    /// Nothing would make the pod again, and nobody has said that it may go. One that a surge has taken out of its
    /// ReplicaSet has a replacement.
    fn spares(&self, pod: &Pod) -> bool {
        let is_unowned = pod.owner.is_none() && !pod.labels.contains_key(REPLACED);
        is_unowned && pod.life == Life::Alive && !self.evict_unowned && !pod.asks_for_eviction()
    }

    /// It blocks only because an eviction would lose it, so it does not block a node that evicts nothing.
    pub fn blocks_as_unowned(&self, pod: &Pod) -> bool {
        self.treatment(pod) == Treatment::Block && !any_matches(&self.block, &pod.labels)
    }

    pub fn evicts(&self, pod: &Pod) -> bool {
        pod.life == Life::Alive && matches!(self.treatment(pod), Treatment::Evict | Treatment::Last)
    }

    /// Until when Karpenter's annotation keeps the node from starting. It means nothing for a pod that is not evicted.
    pub fn protected_until(&self, pod: &Pod) -> Option<Timestamp> {
        pod.do_not_disrupt.filter(|_| self.obey_do_not_disrupt && self.evicts(pod) && !pod.asks_for_eviction())
    }

    pub fn pods<'a>(&self, pods: &'a [Pod], treatment: Treatment) -> Vec<&'a Pod> {
        pods.iter().filter(|pod| self.treatment(pod) == treatment).collect()
    }

    /// How long an evicted pod is given to end, if it asks for `own`.
    pub fn grace_for(&self, own: Duration) -> Duration {
        self.grace_period.unwrap_or((own + MINUTE).max(SHORTEST_AUTO_GRACE))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Removal {
    Evict,
    /// Asks whether an eviction would be accepted.
    Probe,
    /// Ignores budgets.
    Delete,
    /// Deletes a pod whose ReplicaSet is gone, as Kubernetes would have if the pod had not been out of it.
    Collect,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Eviction {
    pub pod: Namespaced,
    pub uid: Uid,
    pub removal: Removal,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub reason: String,
    pub budget: Option<Namespaced>,
    pub retry_in: Duration,
    /// KubeVirt is moving the machine, and the pod will end when it has.
    pub is_migration: bool,
}

/// Keyed by UID throughout: a pod with the same name and a new UID is another pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DrainMemory {
    /// The uptime at which each pod was first known to be ending.
    pub ending: BTreeMap<Uid, Duration>,
    pub refused: BTreeMap<Uid, (Refusal, Duration)>,
    pub probed: BTreeSet<Uid>,
    /// Pods that ask to surge and cannot.
    pub not_surged: BTreeSet<Uid>,
    /// For each ReplicaSet, the uptime at which its pods were seen to have left, and the first revision that was read since.
    pub left_set: BTreeMap<Owner, (Duration, Option<String>)>,
    /// Pods whose virtual machine has begun to migrate.
    pub migrating: BTreeSet<Uid>,
    /// The uptime at which the last of them had left.
    pub migrated_at: Option<Duration>,
    pub overstayed: BTreeSet<Uid>,
    /// The uptime from which each volume has been waited for.
    pub unmounting: BTreeMap<String, Duration>,
    /// Volumes that were reported as left mounted.
    pub left_mounted: BTreeSet<String>,
    pub has_reported_shrinking: bool,
    /// Replacements that are not evicted again.
    pub left_running: BTreeSet<Uid>,
    /// The pods that were here at first, with their families.
    original: Option<BTreeMap<Uid, Namespaced>>,
    arrivals: BTreeMap<Namespaced, BTreeSet<Uid>>,
}

impl DrainMemory {
    pub fn observe(&mut self, pods: &[Pod], policy: &DrainPolicy, uptime: Duration) {
        let with_family = |pod: &Pod| (pod.uid.clone(), pod.family().clone());
        let original = self.original.get_or_insert_with(|| pods.iter().map(with_family).collect());
        let lag = WATCH_LAG.min(policy.grace_for(Duration::ZERO));
        for pod in pods.iter().filter(|pod| policy.treatment(pod) != Treatment::Stay) {
            if pod.life == Life::Terminating {
                self.ending.entry(pod.uid.clone()).or_insert(uptime);
            } else if self.ending.get(&pod.uid).is_some_and(|&at| uptime >= at + lag) {
                // An etcd restore has taken the eviction back, or a webhook has made it a dry run.
                self.ending.remove(&pod.uid);
                let reason = "its eviction was accepted, but has had no effect".into();
                self.refused.insert(
                    pod.uid.clone(),
                    (Refusal { reason, budget: None, retry_in: WATCH_LAG, is_migration: false }, uptime),
                );
            }
            if !original.contains_key(&pod.uid) {
                self.arrivals.entry(pod.family().clone()).or_default().insert(pod.uid.clone());
            }
        }
        let is_here = |uid: &Uid| pods.iter().any(|pod| pod.uid == *uid && pod.life == Life::Alive);
        if !self.migrating.iter().all(is_here) {
            self.migrating.retain(is_here);
            self.migrated_at = Some(uptime);
        }
        self.refused.retain(|uid, _| !self.ending.contains_key(uid) && pods.iter().any(|pod| pod.uid == *uid));
    }

    /// Evicting a pod that the scheduler puts straight back achieves nothing. So each pod that was evicted may have one
    /// replacement that stays, unless a volume could suffer. Returns whether this pod has just become one.
    pub fn leaves_running(&mut self, pod: &Pod, pods: &[Pod]) -> bool {
        let Some(original) = self.original.as_ref().filter(|original| !original.contains_key(&pod.uid)) else {
            return false;
        };
        let is_harmless = pod.tolerates_cordon && pod.claims.is_empty() && !pod.has_inline_disk;
        let evicted = original.iter().filter(|(uid, family)| *family == pod.family() && self.ending.contains_key(uid));
        let is_staying = |other: &&Pod| other.life == Life::Alive && self.left_running.contains(&other.uid);
        let staying = pods.iter().filter(is_staying).filter(|other| other.family() == pod.family());
        is_harmless
            && !self.ending.contains_key(&pod.uid)
            && staying.count() < evicted.count()
            && self.left_running.insert(pod.uid.clone())
    }

    /// Arrived after pods of its family had been evicted, and arrived again.
    pub fn keeps_returning(&self, pod: &Pod) -> bool {
        let Some(arrivals) = self.arrivals.get(pod.family()).filter(|arrivals| arrivals.contains(&pod.uid)) else {
            return false;
        };
        !self.ending.contains_key(&pod.uid)
            && arrivals.iter().filter(|uid| self.ending.contains_key(uid)).count() >= RETURNS
    }

    pub fn answered(&mut self, eviction: &Eviction, refusal: Option<Refusal>, uptime: Duration) {
        let uid = eviction.uid.clone();
        self.refused.remove(&uid);
        let is_migration = refusal.as_ref().is_some_and(|refusal| refusal.is_migration);
        if is_migration && eviction.removal == Removal::Probe {
            self.probed.insert(uid);
            return;
        }
        self.migrating.extend(is_migration.then(|| uid.clone()));
        if let Some(refusal) = refusal {
            let retry_at = uptime + refusal.retry_in;
            self.refused.insert(uid, (refusal, retry_at));
        } else if eviction.removal == Removal::Probe {
            self.probed.insert(uid);
        } else {
            self.ending.entry(uid).or_insert(uptime);
        }
    }

    pub fn budget_opened(&mut self, budget: &Namespaced) {
        for (refusal, retry_at) in self.refused.values_mut() {
            if refusal.budget.as_ref() == Some(budget) {
                *retry_at = Duration::ZERO;
            }
        }
    }

    pub fn blocking_budgets(&self) -> BTreeSet<Namespaced> {
        self.refused.values().filter_map(|(refusal, _)| refusal.budget.clone()).collect()
    }

    /// A kubelet that cannot reach the API has not begun to stop the pod, so an outage uses up no grace.
    pub fn postpone(&mut self, outage: Duration) {
        for since in self.ending.values_mut().chain(self.unmounting.values_mut()) {
            *since += outage;
        }
    }
}
