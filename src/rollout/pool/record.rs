//! The pool's shared record, kept in one annotation of its Lease. Fields that this release does not know survive its
//! writes, and a record it cannot read is never overwritten.
//!
//! A turn writes it four times: to queue, to take the slot, to reboot and to leave. If verification has to wait, a fifth write
//! says so. A pause is a plain annotation beside it, so that `kubectl annotate` can set one.

use super::{
    Bell, FollowedProgress, KexecTrial, Pause, PoolCount, RoundStart, Soak, Unbooted, UnknownValues, Watch, pause,
};
use crate::rollout::{
    cluster::{Labels, Revision, Role},
    format::{Stored, Unreadable, decode},
    names::{MachineKind, NodeName, Pool, TargetId, Uid, Zone},
    target::Target,
    text::one_line,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub const RECORD: &str = "host-upgrader/record";
pub const MAX_HOLDERS: usize = 64;

pub type Unknown = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub revision: Revision,
    /// Shared, since every waiter reads it at every change.
    pub record: Result<Arc<Record>, Unreadable>,
    pub pause: Option<Pause>,
    /// As written, even if it ends no pause.
    pub pause_end: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub holders: Vec<Holder>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "super::newer::readable_places")]
    pub queue: Vec<QueueEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proven: Vec<Proven>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unbooted: Vec<Unbooted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Ban>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<Watch>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "excused")]
    pub exemptions: Vec<Exemption>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub followed: BTreeMap<Pool, FollowedProgress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kexec: Vec<KexecTrial>,
    /// How often an admin has lifted the bans. A node's own memory of a ban lapses when this grows.
    #[serde(rename = "retries")]
    pub bans_lifted: u32,
    /// Grows with each order that an admin gives. Nodes read the orders again when this changes.
    #[serde(skip_serializing_if = "is_zero")]
    pub orders: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survey: Option<PoolCount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bell: Option<Bell>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// A node that wants or has a slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Candidate {
    pub name: NodeName,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
    /// Only for an update that needs a first node of each kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineKind>,
    pub target: Target,
    /// Its own `max-unavailable`, in nodes.
    pub limit: usize,
    pub waiting_since: Timestamp,
    /// For packages whose versions are all proven: one of the rounds that did so, and one that booted if any did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven_by: Option<TargetId>,
    /// It will be the first of this kind of machine to reboot by kexec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kexec_trial: Option<MachineKind>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Holder {
    #[serde(flatten)]
    pub node: Candidate,
    pub uid: Uid,
    /// Also tells this turn from the same node's others.
    pub since: Timestamp,
    pub progress: Progress,
    /// When its peers report it overdue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    /// When a peer first found its Node deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_since: Option<Timestamp>,
    /// It only waits for jobs, so another node may be the first on an update.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub parked: bool,
    /// `Some` for the first node on a release, a kernel or a set of packages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<RoundStart>,
    /// It has published the list of its packages, or found that it may not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub listed: bool,
    /// It is drained for maintenance, and stays out until an admin says that the work is done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub handed_over: bool,
    /// Only in its mark: pods have arrived since it was handed over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_pods: bool,
    #[serde(skip)]
    pub newer: UnknownValues,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Progress {
    Draining,
    Installing,
    Rebooting,
    Verifying,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct QueueEntry {
    #[serde(flatten)]
    pub node: Candidate,
    /// When its window opens or the soak ends, if it waits for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opens: Option<Timestamp>,
    /// A budget would refuse one of its pods, so the rest go first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expects_refusal: bool,
    /// Always set, since 0.1.0 calls no waiter for a place without it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rings: bool,
    #[serde(skip)]
    pub newer: UnknownValues,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Halt {
    pub node: NodeName,
    pub reason: String,
    pub since: Timestamp,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proven {
    /// A release, a kernel or a set of packages. `None` for a round of updates without a version.
    #[serde(rename = "release")]
    pub update: Option<TargetId>,
    pub first: Timestamp,
    pub latest: Timestamp,
    /// When the first of its soaks passed. Until then it is far away, so that 0.1.0 waits.
    pub soaked: Timestamp,
    /// Without any, it holds for every machine from `soaked` on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub soaks: Vec<Soak>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<RoundStart>,
    /// Its first node rebooted with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub booted: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ban {
    #[serde(rename = "release")]
    pub update: TargetId,
    pub node: NodeName,
    /// Why it did not boot, if its host could tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Its first node failed or vanished, and lifts this by passing verification after all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub until_verified: bool,
    /// Its node was not the first, and has published the list of its packages.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub listed: bool,
    /// The packages of which a newer version has been proven since. The ban is then on these alone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub replaced: BTreeSet<String>,
    /// When an admin took the pool back from it. No node has failed then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reverted: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<RoundStart>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// An admin's word that the pool need not wait for a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Exemption {
    pub name: NodeName,
    /// The turn that was ended, whose mark no longer counts.
    #[serde(rename = "hold")]
    pub turn: Option<Timestamp>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Stored for Record {
    const VERSION: u64 = 1;
}

impl Lease {
    pub fn new(revision: Revision, annotations: &Labels) -> Self {
        let record = annotations.get(RECORD).map_or_else(|| Ok(Record::default()), |text| decode::<Record>(text));
        Self {
            revision,
            record: record.map(Arc::new),
            pause: Pause::read(annotations),
            pause_end: pause::end(annotations),
        }
    }
}

impl Holder {
    pub fn new(node: Candidate, uid: Uid, since: Timestamp) -> Self {
        let (due, overdue, missing_since, parked, round, listed, handed_over, has_pods, newer, unknown) =
            Default::default();
        let progress = Progress::Draining;
        Self {
            node,
            uid,
            since,
            progress,
            due,
            overdue,
            missing_since,
            parked,
            round,
            listed,
            handed_over,
            has_pods,
            newer,
            unknown,
        }
    }

    /// What an admin can do when it is overdue.
    pub fn remedy(&self) -> String {
        let name = &self.node.name;
        match self.handed_over {
            true => format!("run `host-upgrader maintain --node {name} --done`, or free the slot with --set-aside"),
            false => format!("fix it, or run `host-upgrader release {name}`"),
        }
    }

    /// A new end is a new chance to be on time.
    pub fn expect_back(&mut self, due: Option<Timestamp>) {
        self.overdue &= self.due == due;
        self.due = due;
    }

    /// Its progress as it was written, for people.
    pub fn activity(&self) -> String {
        if self.handed_over {
            return "handed over".into();
        }
        self.newer.progress().map_or_else(|| self.progress.to_string(), one_line)
    }
}
