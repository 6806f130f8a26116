//! A replacement before the eviction. With its `pod-template-hash` renamed, a pod leaves its ReplicaSet and goes on
//! serving, and the ReplicaSet starts another. The pod itself shows what was done, so undoing it needs no disk.

use crate::rollout::{
    cluster::{Life, Namespaced, Owner, OwnerKind, Pod, Replicas},
    names::Uid,
    time::SECOND,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub const DRAIN: &str = "host-upgrader/drain";
pub const TEMPLATE_HASH: &str = "pod-template-hash";
pub const REPLACED: &str = "host-upgrader/replaced";

/// The pods of one ReplicaSet on this node. It is saved before they leave, since then they no longer name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Surge {
    pub set: Owner,
    pub pods: BTreeSet<Uid>,
    /// Its ready replicas and its revision, before.
    pub ready: u32,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Relabel {
    pub pod: Namespaced,
    pub uid: Uid,
    /// The revision that it was decided on, so that a write which lands late undoes nothing newer.
    pub version: String,
    pub hash: String,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    OutOfSet,
    Back,
}

/// What only the cluster can judge of a pod that asks to surge.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Question {
    pub relabel: Relabel,
    /// Those that a replacement would share.
    pub claims: Vec<Namespaced>,
}

/// Why a pod cannot surge.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Obstacle {
    #[error("it belongs to no Deployment")]
    NoDeployment,
    #[error("it tolerates the cordon, so its replacement could start on the same node")]
    ToleratesCordon,
    #[error("it attaches a disk")]
    Disk,
    #[error("only one node at a time can mount its volume {0}")]
    Volume(String),
    #[error("the permission is missing; apply `host-upgrader manifest --with surge`")]
    NotGranted,
}

pub type Obstacles = BTreeMap<Uid, Obstacle>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SurgeMemory {
    /// Why a change of labels was refused, and the uptime at which to try it again.
    pub refused: BTreeMap<Uid, (String, Duration)>,
    pub check: StrayCheck,
}

/// When a node without a turn looks for pods that are out of their sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum StrayCheck {
    #[default]
    Now,
    /// A write whose reply was lost can land after its turn has ended.
    LastAt(Duration),
    Done,
}

impl SurgeMemory {
    /// Returns whether a refusal is new.
    pub fn answered(&mut self, uid: &Uid, refusal: Option<String>, uptime: Duration) -> bool {
        let Some(reason) = refusal else {
            self.refused.remove(uid);
            return false;
        };
        self.refused.insert(uid.clone(), (reason, uptime + 5 * SECOND)).is_none()
    }
}

impl Pod {
    pub fn asks_to_surge(&self) -> bool {
        self.life == Life::Alive && self.labels.get(DRAIN).is_some_and(|value| value == "surge")
    }

    /// `None` if it is there already.
    pub fn relabel(&self, direction: Direction) -> Option<Relabel> {
        let key = if direction == Direction::OutOfSet { TEMPLATE_HASH } else { REPLACED };
        let hash = self.labels.get(key).filter(|_| self.life == Life::Alive)?.clone();
        Some(Relabel { pod: self.id.clone(), uid: self.uid.clone(), version: self.version.clone(), hash, direction })
    }

    /// It has been put back, and its ReplicaSet has yet to notice.
    pub fn awaits_adoption(&self) -> bool {
        self.asks_to_surge() && self.owner.is_none() && self.labels.contains_key(TEMPLATE_HASH)
    }

    /// The ReplicaSet that made it is known to be deleted.
    pub fn has_lost_its_set(&self, sets: &BTreeMap<Owner, Replicas>) -> bool {
        self.made_by.as_ref().and_then(|set| sets.get(set)) == Some(&Replicas::DELETED)
    }

    /// As far as the pod itself shows that it could surge.
    pub fn surge_question(&self) -> Result<Question, Obstacle> {
        let relabel = self.relabel(Direction::OutOfSet).filter(|_| self.is_owned_by(OwnerKind::ReplicaSet));
        let relabel = relabel.ok_or(Obstacle::NoDeployment)?;
        // An ephemeral volume is named after its pod, and a replacement gets its own.
        let is_shared = |claim: &&Namespaced| !claim.name.starts_with(&format!("{}-", self.id.name));
        match self {
            Self { tolerates_cordon: true, .. } => Err(Obstacle::ToleratesCordon),
            Self { has_inline_disk: true, .. } => Err(Obstacle::Disk),
            _ => Ok(Question { relabel, claims: self.claims.iter().filter(is_shared).cloned().collect() }),
        }
    }
}
