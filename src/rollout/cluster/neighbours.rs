//! What other programs write on the same objects: kured's lock, and Karpenter's annotation.

use super::Namespaced;
use crate::rollout::{
    names::is_object_name,
    text::{few, one_line},
    time::after,
};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use std::{fmt, str::FromStr, time::Duration};

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const USUAL_KURED: &str = "kube-system/kured";

/// Until when the annotation's value protects a pod. A duration counts from the pod's start, so not before it.
pub fn do_not_disrupt(value: &str, started: Option<Timestamp>) -> Option<Timestamp> {
    if value == "true" {
        return Some(Timestamp::MAX);
    }
    let duration = Duration::try_from(value.parse::<SignedDuration>().ok()?).ok().filter(|it| !it.is_zero())?;
    Some(started.map_or(Timestamp::MAX, |started| after(started, duration)))
}

/// A DaemonSet, as `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DaemonSet(pub Namespaced);

/// Where kured keeps its lock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KuredPlace {
    pub daemon_set: DaemonSet,
    pub annotation: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KuredLock {
    NotGranted,
    NoKured,
    /// The annotation, if there is one.
    Written(Option<String>),
}

/// Either of kured's formats: one lock, or a list of them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lock {
    #[serde(rename = "nodeID", alias = "nodeId", alias = "nodeid")]
    node: Option<String>,
    created: Timestamp,
    #[serde(rename = "TTL", alias = "ttl")]
    nanoseconds: i64,
    #[serde(rename = "maxOwners")]
    most_owners: Option<i64>,
    locks: Option<Vec<Lock>>,
}

impl Lock {
    fn has_expired(&self, now: Timestamp) -> bool {
        self.nanoseconds > 0 && now.duration_since(self.created) >= SignedDuration::from_nanos(self.nanoseconds)
    }
}

impl KuredPlace {
    /// What keeps a node from starting, if anything. A lock that cannot be read could say anything.
    pub fn objection(&self, lock: &KuredLock, now: Timestamp) -> Option<String> {
        let place = &self.daemon_set;
        let text = match lock {
            // Whoever names a DaemonSet expects it to be obeyed.
            KuredLock::NotGranted if place.to_string() != USUAL_KURED => {
                return Some(format!("this node may not read {place}; apply `host-upgrader manifest --with kured`"));
            }
            KuredLock::NotGranted | KuredLock::NoKured | KuredLock::Written(None) => return None,
            KuredLock::Written(Some(text)) => text,
        };
        let Ok(mut lock) = serde_json::from_str::<Lock>(text) else {
            return Some(format!("the annotation {} of {place} cannot be read", self.annotation));
        };
        let is_list = lock.node.is_none() && (lock.most_owners.is_some() || lock.locks.is_some());
        let locks = if is_list { lock.locks.take().unwrap_or_default() } else { vec![lock] };
        let held = locks.iter().filter(|lock| !lock.has_expired(now));
        let holders: Vec<_> = held.map(|lock| one_line(lock.node.as_deref().unwrap_or("someone"))).collect();
        (!holders.is_empty()).then(|| format!("its lock is held by {}", few(holders)))
    }
}

impl FromStr for DaemonSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let parts = lower
            .split_once('/')
            .filter(|(namespace, name)| is_object_name(namespace, 63) && is_object_name(name, 253));
        let (namespace, name) = parts.ok_or(format!("write a namespace and a name, as in \"{USUAL_KURED}\""))?;
        Ok(Self(Namespaced { namespace: namespace.into(), name: name.into() }))
    }
}

impl fmt::Display for DaemonSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
