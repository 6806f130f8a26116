//! The pool's shared record, kept in one annotation of its Lease. Fields that this release does not know survive its
//! writes, and a record it cannot read is never overwritten.

use super::{
    names::{NodeName, TargetId, Uid, Zone},
    objects::{Labels, Revision, Role},
    target::Target,
    time::show_instant,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeMap, fmt};

pub const RECORD: &str = "host-upgrader/record";
pub const PAUSE: &str = "host-upgrader/pause";
pub const PAUSE_UNTIL: &str = "host-upgrader/pause-until";
pub const MAX_HOLDERS: usize = 64;

pub type Unknown = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub revision: Revision,
    pub record: Result<Record, Unreadable>,
    pub pause: Option<Pause>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub holders: Vec<Holder>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queue: Vec<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proven: Vec<Proven>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Ban>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excused: Vec<Excuse>,
    /// How often an admin has lifted the bans. A node's own memory of a ban lapses when this grows.
    pub retries: u32,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// A node that wants or has a slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Applicant {
    pub name: NodeName,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
    pub target: Target,
    /// Its own `max-unavailable`, in nodes.
    pub limit: usize,
    pub waiting_since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holder {
    #[serde(flatten)]
    pub node: Applicant,
    pub uid: Uid,
    /// Also tells this hold from the same node's others.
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
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Progress {
    Draining,
    Installing,
    Rebooting,
    Verifying,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    #[serde(flatten)]
    pub node: Applicant,
    /// When its window opens, if it was closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opens: Option<Timestamp>,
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
    /// `None` for a round of updates without a version.
    pub release: Option<TargetId>,
    pub first: Timestamp,
    pub latest: Timestamp,
    pub soaked: Timestamp,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ban {
    pub release: TargetId,
    pub node: NodeName,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// An admin's word that the pool need not wait for a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Excuse {
    pub name: NodeName,
    /// The hold that was ended, whose mark no longer counts.
    pub hold: Option<Timestamp>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format {0}, from a newer host-upgrader")]
    Newer(u64),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

const FORMAT: u64 = 1;

/// Reads a JSON object that starts with its format version, as all that we store does.
pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    #[derive(Deserialize)]
    struct Document<T> {
        // Claims the field, which would otherwise be kept as an unknown one.
        #[serde(rename = "version")]
        _version: u64,
        #[serde(flatten)]
        body: T,
    }
    let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
    match serde_json::from_str::<Header>(text).map_err(damaged)?.version {
        FORMAT => Ok(serde_json::from_str::<Document<T>>(text).map_err(damaged)?.body),
        0 => Err(Unreadable::Damaged("there is no format 0".into())),
        newer => Err(Unreadable::Newer(newer)),
    }
}

pub fn encode(body: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Document<T> {
        version: u64,
        #[serde(flatten)]
        body: T,
    }
    serde_json::to_string(&Document { version: FORMAT, body }).expect("stored types have only string keys")
}

impl Lease {
    pub fn new(revision: Revision, annotations: &Labels) -> Self {
        let record = annotations.get(RECORD).map_or_else(|| Ok(Record::default()), |text| decode(text));
        Self { revision, record, pause: Pause::read(annotations) }
    }
}

/// Plain annotations on a Lease or a Node, so that `kubectl annotate` can pause too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pause {
    pub reason: String,
    pub until: Option<Timestamp>,
}

impl Pause {
    pub fn read(annotations: &Labels) -> Option<Self> {
        let reason = annotations.get(PAUSE).filter(|reason| !reason.eq_ignore_ascii_case("false"))?;
        // An end that cannot be read is no end.
        Some(Self { reason: reason.clone(), until: annotations.get(PAUSE_UNTIL).and_then(|text| text.parse().ok()) })
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("paused")?;
        if let Some(until) = self.until {
            write!(f, " until {}", show_instant(until))?;
        }
        if !["", "true"].contains(&self.reason.as_str()) {
            write!(f, " ({})", self.reason)?;
        }
        Ok(())
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
