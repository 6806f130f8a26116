//! An admin's order to take a pool back, and what that means for one host. A host goes back only to what it ran itself.

use super::{List, Version, Versions, of_name};
use crate::rollout::{
    format::Stored,
    names::TargetId,
    target::{Reversal, Target},
    text::few,
    time::{DAY, after},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};

/// How long after an update a host can go back from it, and how long an order stands.
pub const WAY_BACK_LASTS: Duration = Duration::from_secs(14 * DAY.as_secs());

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revert {
    pub reason: String,
    pub since: Timestamp,
    pub from: Unwanted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unwanted {
    Packages(List),
    Release { id: TargetId, label: String },
}

/// A version that an install of ours has lately brought to this host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WayBack {
    pub from: Version,
    #[serde(flatten)]
    pub step: StepBack,
    /// Its source package, if that has another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// When the turn of that install began.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "step", content = "to", rename_all = "kebab-case")]
pub enum StepBack {
    /// To the version with this number.
    Restore(String),
    /// The install added it.
    Remove,
    /// The file of the version with this number could not be had, or had no room.
    NotKept(String),
    /// It is part of a kernel, and the one that ran before has been removed.
    KernelGone(String),
}

/// What one host does for an order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Retreat {
    /// What it no longer has afterwards.
    pub leaves: Versions,
    pub restores: Versions,
    pub removes: Versions,
}

impl Stored for Revert {
    const VERSION: u64 = 1;
}

impl Revert {
    pub fn end(&self) -> Timestamp {
        after(self.since, WAY_BACK_LASTS)
    }

    /// Each order has a first node of its own.
    pub fn id(&self) -> TargetId {
        TargetId::of_revert(self.since)
    }

    pub fn target(&self, reversal: Reversal) -> Target {
        Target::revert(self.id(), reversal, &format!("going back from {}", self.from))
    }
}

impl Unwanted {
    /// That of its ban.
    pub fn id(&self) -> &TargetId {
        match self {
            Self::Packages(list) => list.id(),
            Self::Release { id, .. } => id,
        }
    }
}

impl fmt::Display for Unwanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Packages(list) => f.write_str(&few(list.iter())),
            Self::Release { label, .. } => f.write_str(label),
        }
    }
}

/// One source is built for every architecture, so an order about a version is too.
pub fn is_among(all: &Versions, version: &Version) -> bool {
    of_name(all, version.name()).any(|other| other.number() == version.number())
}

impl WayBack {
    /// The version that it has replaced.
    pub fn before(&self) -> Option<Version> {
        let (StepBack::Restore(number) | StepBack::NotKept(number)) = &self.step else { return None };
        Version::new(self.from.name(), self.from.architecture(), number)
    }
}

impl Retreat {
    /// All or nothing: the error says why this host cannot go back. It is empty where no install of ours has brought any of them.
    pub fn plan(unwanted: &Versions, ways_back: &[WayBack]) -> Result<Self, String> {
        let mut retreat = Self::default();
        for way in ways_back.iter().filter(|way| is_among(unwanted, &way.from)) {
            match &way.step {
                StepBack::Restore(_) => retreat.restores.extend(way.before()),
                StepBack::Remove => _ = retreat.removes.insert(way.from.clone()),
                StepBack::NotKept(number) => return Err(format!("{} {number} was not kept", way.from.name())),
                StepBack::KernelGone(release) => return Err(format!("kernel {release} is no longer installed")),
            }
            retreat.leaves.insert(way.from.clone());
        }
        Ok(retreat)
    }

    pub fn is_empty(&self) -> bool {
        self.leaves.is_empty()
    }
}

impl fmt::Display for Retreat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("go back to", &self.restores), ("remove", &self.removes)];
        let parts = parts.iter().filter(|(_, versions)| !versions.is_empty());
        let parts: Vec<_> = parts.map(|(verb, versions)| format!("{verb} {}", few(*versions))).collect();
        f.write_str(&parts.join(", and "))
    }
}

/// Why a host has no way back from something that it has.
pub const NOT_OURS: &str = "host-upgrader has not installed that here in the last 14 days";
