//! A version is proven for a kind of machine only when a first node of that kind says that it has run well. Time alone,
//! silence and absence prove nothing.

use super::{Ban, Proven, Record, Unknown, push_bounded};
use crate::rollout::{
    names::{MachineKind, NodeName, TargetId},
    time::after,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{mem::take, time::Duration};

/// Past this, a kind is forgotten and needs a first node again.
const MOST_KINDS: usize = 32;
/// What 0.1.0, which knows only timers, takes for the end of a soak that has no verdict yet.
pub const NO_VERDICT: Timestamp = Timestamp::constant(32_503_680_000, 0);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Soak {
    /// `None` if the hardware makes no difference to this update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineKind>,
    pub node: NodeName,
    /// When it passed, or else when it will if all goes well.
    pub due: Timestamp,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passed: bool,
    /// What last made it begin again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoakEnd<'a> {
    At(Timestamp),
    AtVerdict(&'a Soak),
}

impl SoakEnd<'_> {
    pub fn expected(self) -> Timestamp {
        match self {
            Self::At(end) => end,
            Self::AtVerdict(soak) => soak.due,
        }
    }

    pub fn is_over(self, now: Timestamp) -> bool {
        matches!(self, Self::At(end) if end <= now)
    }
}

impl Proven {
    /// The id by which its soaks and its watch are known.
    pub fn id(&self) -> TargetId {
        self.update.clone().unwrap_or_else(TargetId::without_version)
    }

    /// `None` stands for any machine.
    fn soaks_for(&self, machine: Option<&MachineKind>) -> impl Iterator<Item = &Soak> {
        self.soaks.iter().filter(move |soak| soak.machine.as_ref().zip(machine).is_none_or(|(its, own)| its == own))
    }

    /// Such a machine has been its first node.
    pub fn covers(&self, machine: Option<&MachineKind>) -> bool {
        self.soaks.is_empty() || self.soaks_for(machine).next().is_some()
    }

    /// A reader whose own `soak` is longer than the first node's waits for that too.
    pub fn soak_end(&self, own: Duration, machine: Option<&MachineKind>) -> Option<SoakEnd<'_>> {
        let last = self.soaks_for(machine).max_by_key(|soak| (!soak.passed, soak.due));
        if let Some(soak) = last.filter(|soak| !soak.passed) {
            return Some(SoakEnd::AtVerdict(soak));
        }
        let soaked = last.map_or(self.soaked, |soak| soak.due);
        // Without a soak, a peer's clock being ahead must not make one.
        (!own.is_zero() || soaked > self.first).then(|| SoakEnd::At(soaked.max(after(self.first, own))))
    }

    pub(super) fn begin_soak(&mut self, node: &NodeName, machine: Option<MachineKind>, due: Timestamp) {
        let soak = Soak { machine, node: node.clone(), due, passed: false, trouble: None, unknown: Unknown::new() };
        push_bounded(&mut self.soaks, soak, MOST_KINDS);
    }
}

impl Record {
    /// Those without a verdict.
    pub fn open_soaks(&self) -> impl Iterator<Item = (&Proven, &Soak)> {
        self.proven
            .iter()
            .flat_map(|proof| proof.soaks.iter().filter(|soak| !soak.passed).map(move |soak| (proof, soak)))
    }

    pub fn open_soak(&self, id: &TargetId, node: &NodeName) -> Option<&Soak> {
        self.open_soaks().find(|(proof, soak)| soak.node == *node && proof.id() == *id).map(|(_, soak)| soak)
    }

    pub fn open_soak_mut(&mut self, id: &TargetId, node: &NodeName) -> Option<&mut Soak> {
        let proof = self.proven.iter_mut().find(|proof| proof.id() == *id)?;
        proof.soaks.iter_mut().find(|soak| soak.node == *node && !soak.passed)
    }

    /// The node's verdict. From now on, the round also counts against the bans whose packages it has replaced.
    pub fn pass_soak(&mut self, id: &TargetId, node: &NodeName, now: Timestamp) {
        let Some(soak) = self.open_soak_mut(id, node) else { return };
        (soak.passed, soak.due, soak.trouble) = (true, now, None);
        for proof in self.proven.iter_mut().filter(|proof| proof.id() == *id) {
            proof.soaked = proof.soaked.min(now);
            // It says no more than `soaked` does.
            proof.soaks.retain(|soak| soak.machine.is_some() || !soak.passed);
            let mut renewed = proof.round.as_mut().map(|round| take(&mut round.renews)).unwrap_or_default();
            for ban in self.failed.iter_mut().filter(|ban| ban.replaced.is_empty()) {
                ban.replaced = renewed.remove(&ban.update).unwrap_or_default();
            }
        }
    }

    /// It has proven nothing, so the next node is a first node.
    pub fn drop_soak(&mut self, id: &TargetId, node: &NodeName) {
        self.proven.retain_mut(|proof| {
            let is_open = proof.id() == *id && proof.soaks.iter().any(|soak| soak.node == *node && !soak.passed);
            proof.soaks.retain(|soak| !is_open || soak.node != *node || soak.passed);
            !is_open || !proof.soaks.is_empty()
        });
    }

    /// Bans the round. One without a version cannot be told from the next, so that halts the pool.
    pub fn fail_soak(&mut self, id: &TargetId, node: &NodeName, why: &str, now: Timestamp) {
        let Some(proof) = self.proven.iter().find(|proof| proof.id() == *id).cloned() else { return };
        let reason = format!("in its soak, {why}");
        self.drop_soak(id, node);
        match &proof.update {
            Some(update) => self.add_ban(Ban { round: proof.round, ..Ban::new(update, node, Some(&reason)) }),
            None => self.halt(node, &reason, now),
        }
    }
}
