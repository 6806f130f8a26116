//! Cluster objects, reduced to what decisions need.

use super::{KubeVersion, Selector};
use crate::rollout::names::{BootId, NodeName, Uid};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

pub type Labels = BTreeMap<String, String>;

pub const ROLE_LABELS: [&str; 5] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
    // Typhoon's and MicroK8s's, since a kubelet may not give itself one of the above.
    "node.kubernetes.io/controller",
    "node.kubernetes.io/microk8s-controlplane",
];

/// The version of an object that a write was decided on. The write fails if the object has moved on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Revision {
    pub uid: Uid,
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub name: NodeName,
    pub revision: Revision,
    pub labels: Labels,
    pub annotations: Labels,
    pub created: Option<Timestamp>,
    pub cordoned: bool,
    pub is_being_deleted: bool,
    pub boot: BootId,
    pub kubelet: Option<KubeVersion>,
    pub conditions: BTreeMap<String, Condition>,
    /// Extended resources, such as GPUs, of which some are allocatable.
    pub devices: BTreeMap<String, u64>,
    pub volumes_in_use: BTreeSet<String>,
    pub addresses: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Condition {
    pub status: Truth,
    pub reason: String,
    pub message: String,
    pub changed: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Truth {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Worker,
    /// Runs the API server or etcd.
    ControlPlane,
}

impl Node {
    pub fn has(&self, condition: &str) -> bool {
        self.conditions.get(condition).is_some_and(|condition| condition.status == Truth::True)
    }

    pub fn is_ready(&self) -> bool {
        self.has("Ready")
    }

    /// `None` if it is Ready.
    pub fn not_ready_since(&self, now: Timestamp) -> Option<Timestamp> {
        (!self.is_ready()).then(|| self.conditions.get("Ready").and_then(|ready| ready.changed).unwrap_or(now))
    }

    pub fn is_down(&self) -> bool {
        self.cordoned || self.is_being_deleted || !self.is_ready()
    }

    pub fn role(&self) -> Role {
        let has_role = |label: &&str| self.labels.get(*label).is_some_and(|value| value != "false");
        if ROLE_LABELS.iter().any(has_role) { Role::ControlPlane } else { Role::Worker }
    }
}

/// A node of the pool, in the least detail that the API offers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub name: NodeName,
    pub down: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Namespaced {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Namespaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pod {
    pub id: Namespaced,
    pub uid: Uid,
    /// Its revision, only if it surges: any other pod changes too often for what decisions need.
    pub version: String,
    pub labels: Labels,
    pub owner: Option<Owner>,
    /// The ReplicaSet that made it, only if it surges: then it may have no owner.
    pub made_by: Option<Owner>,
    pub life: Life,
    /// Its containers are not started again once they have succeeded.
    pub runs_to_completion: bool,
    pub ready: bool,
    pub ready_changed: Option<Timestamp>,
    pub restarts: u32,
    /// When its youngest container started.
    pub started: Option<Timestamp>,
    pub claims: Vec<Namespaced>,
    /// It attaches a disk that it names itself, without a claim.
    pub has_inline_disk: bool,
    /// The kubelet's own UID for a static pod, under which its volumes are mounted.
    pub static_uid: Option<Uid>,
    /// How long it may take to stop.
    pub grace: Duration,
    pub tolerates_cordon: bool,
    /// Until when Karpenter's annotation asks that it be left alone.
    pub do_not_disrupt: Option<Timestamp>,
    pub empty_dirs: Vec<String>,
    /// By the tag of its image, if it is an API server.
    pub api_server: Option<KubeVersion>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Life {
    #[default]
    Alive,
    Terminating,
    Finished,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub kind: OwnerKind,
    pub id: Namespaced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum OwnerKind {
    /// The kubelet itself. The pod in the API is only a mirror.
    Static,
    DaemonSet,
    ReplicaSet,
    StatefulSet,
    Other,
}

impl Pod {
    pub fn is_owned_by(&self, kind: OwnerKind) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    pub fn is_tied_to_node(&self) -> bool {
        self.is_owned_by(OwnerKind::Static) || self.is_owned_by(OwnerKind::DaemonSet)
    }

    pub fn mounts_under(&self) -> &Uid {
        self.static_uid.as_ref().unwrap_or(&self.uid)
    }

    /// What a replacement for this pod would have in common with it.
    pub fn family(&self) -> &Namespaced {
        self.owner.as_ref().map_or(&self.id, |owner| &owner.id)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            OwnerKind::Other => write!(f, "{}", self.id),
            kind => write!(f, "{kind:?} {}", self.id),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Replicas {
    pub wanted: u32,
    pub ready: u32,
    /// The revision that says so. `None` if the workload is deleted.
    pub version: Option<String>,
}

impl Replicas {
    pub const DELETED: Self = Self { wanted: 0, ready: 0, version: None };
}

/// The pods behind a Service, as its EndpointSlices show them. A pod that has no address yet is not there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Endpoints {
    pub ready: BTreeSet<Uid>,
    pub unready: BTreeSet<Uid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Budget {
    pub id: Namespaced,
    /// Changes even when the budget has closed and opened again between two looks.
    pub revision: Revision,
    /// Changes only with its spec.
    pub generation: u64,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub allowed: u32,
    pub healthy: u32,
    pub expected: u32,
    pub required: u32,
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.id.namespace == pod.id.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// It would refuse an eviction even with every pod healthy.
    pub fn never_opens(&self) -> bool {
        self.expected > 0 && self.required >= self.expected
    }
}

/// `None` removes a key.
pub type Changes = BTreeMap<String, Option<String>>;
