//! The rounds in the record: who goes first on what, and how far each has come.

use super::{Ban, Holder, Record, SoakEnd, Unknown};
use crate::rollout::{
    names::{MachineKind, NodeName, TargetId},
    time::DAY,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Long enough for a weekly window.
pub const LONGEST_WAIT_FOR_BOOT: Duration = Duration::from_secs(8 * DAY.as_secs());

/// What a first node says of its round.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RoundStart {
    pub node: NodeName,
    pub label: String,
    pub began: Timestamp,
    /// When it first saw the youngest version, for `update.min-age`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Timestamp>,
    /// The size of the pool, by which the rest spread their downloads.
    pub nodes: u32,
    /// The failed sets of which it has a newer package.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<TargetId>,
    /// The names of those packages, until its soak has ended. A package that is newer than in one failed set may be
    /// the same as in another.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub renews: BTreeMap<TargetId, BTreeSet<String>>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// Packages that a first node has installed, and had to give way before it could boot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unbooted {
    #[serde(rename = "release")]
    pub update: TargetId,
    pub round: RoundStart,
    /// After this, another node may be first.
    pub until: Timestamp,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundStatus<'a> {
    /// Its first node holds a slot for it.
    Trying,
    AwaitingBoot {
        until: Timestamp,
    },
    /// Its soak may still be running.
    Verified {
        soak: Option<SoakEnd<'a>>,
        booted: bool,
    },
    Failed(&'a Ban),
}

/// One update on its way through the pool, whichever list of the record it is stored in.
#[derive(Clone, Copy, Debug)]
pub struct Round<'a> {
    pub id: &'a TargetId,
    /// `None` for a ban by a later node, and for what an older release stored.
    pub start: Option<&'a RoundStart>,
    pub status: RoundStatus<'a>,
}

impl Round<'_> {
    pub fn label(&self) -> &str {
        self.start.map_or(self.id, |start| &start.label)
    }

    pub fn first_node(&self) -> Option<&NodeName> {
        match self.status {
            RoundStatus::Failed(ban) => Some(&ban.node),
            RoundStatus::Verified { soak: Some(SoakEnd::AtVerdict(soak)), .. } => Some(&soak.node),
            _ => self.start.map(|start| &start.node),
        }
    }
}

impl Holder {
    /// Its round counts once the list can be read, and not while it lets others go first.
    fn tried_round(&self) -> Option<&RoundStart> {
        self.round.as_ref().filter(|_| !self.parked && (self.listed || !self.node.target.id.is_set()))
    }
}

impl Record {
    /// Every round that has versions: those that are proven first, and within each kind the oldest.
    pub fn rounds(&self, soak: Duration) -> impl Iterator<Item = Round<'_>> {
        self.rounds_for(None, soak)
    }

    /// The same, without the proofs that hold only for other kinds of machine.
    pub fn rounds_for(&self, machine: Option<&MachineKind>, soak: Duration) -> impl Iterator<Item = Round<'_>> {
        let verified = self.proven.iter().filter(move |proven| proven.covers(machine)).filter_map(move |proven| {
            let status = RoundStatus::Verified { soak: proven.soak_end(soak, machine), booted: proven.booted };
            Some(Round { id: proven.update.as_ref()?, start: proven.round.as_ref(), status })
        });
        let unbooted = self.unbooted.iter().map(|unbooted| {
            let status = RoundStatus::AwaitingBoot { until: unbooted.until };
            Round { id: &unbooted.update, start: Some(&unbooted.round), status }
        });
        let trying = self.holders.iter().filter(|holder| self.ban_on(&holder.node.target).is_none());
        let trying = trying.filter_map(|holder| {
            Some(Round { id: &holder.node.target.id, start: Some(holder.tried_round()?), status: RoundStatus::Trying })
        });
        let failed = self.failed.iter();
        let failed =
            failed.map(|ban| Round { id: &ban.update, start: ban.round.as_ref(), status: RoundStatus::Failed(ban) });
        verified.chain(unbooted).chain(trying).chain(failed)
    }

    pub fn has_round(&self, id: &TargetId) -> bool {
        self.rounds(Duration::ZERO).any(|round| round.id == id)
    }

    /// Those of `listed_sets`, and any that a holder may have published in order to ban it.
    pub fn sets_to_keep(&self) -> Vec<TargetId> {
        let listed = self.listed_sets();
        let held = self.holders.iter().map(|holder| &holder.node.target.id).filter(|id| !listed.contains(id));
        listed.iter().chain(held).cloned().collect()
    }

    /// The sets whose lists are worth reading, the one that is least missed first.
    pub fn listed_sets(&self) -> Vec<TargetId> {
        let parked = self.holders.iter().filter(|holder| holder.parked).map(|holder| &holder.node.target.id);
        let all = self.rounds(Duration::ZERO).map(|entry| entry.id).chain(parked);
        all.filter(|id| id.is_set()).cloned().collect()
    }
}
