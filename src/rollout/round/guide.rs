//! The pool's rounds of packages, as a host needs them to choose and to judge its own set.

use super::versions::{List, Scheme, Version, Versions, of_package};
use crate::rollout::names::{NodeName, TargetId, Uid};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// The rounds whose lists are known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Guide {
    pub rounds: Vec<Listed>,
    /// `Some` in a pool that follows another.
    pub ring: Option<Ring>,
    pub waives_age: bool,
    /// What the pool's hosts draw their lot in a phased rollout by. By their own ids, the luckiest would decide for all.
    pub lot: Option<Uid>,
    /// `Some` in an emergency.
    pub urgent: Option<Box<Urgent>>,
}

/// The rounds of a followed pool, and those that an admin has approved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ring {
    pub passed: Vec<List>,
    pub coming: Vec<List>,
    /// Each as `name version`.
    pub banned: BTreeSet<String>,
}

/// What to choose by first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Urgent {
    /// Globs that name the fix. Without any, every update is urgent.
    pub packages: Vec<String>,
    /// Without what the emergency waives.
    pub guide: Guide,
}

impl Ring {
    pub fn has(&self, version: &Version) -> bool {
        self.passed.iter().chain(&self.coming).any(|list| list.contains(version))
    }

    pub fn has_passed(&self, version: &Version) -> bool {
        self.passed.iter().any(|list| list.contains(version)) && !self.banned.contains(&version.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listed {
    pub list: List,
    pub standing: Standing,
    /// This host is its first node.
    pub is_own: bool,
    /// When its first node first saw the youngest of its versions.
    pub seen: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    /// Its first node is still at it, or the soak is not over.
    UnderWay,
    Proven,
    Failed(NodeName),
}

fn is_replaced(failed: &Versions, by: &Versions, scheme: Scheme) -> bool {
    failed.iter().any(|failed| of_package(by, failed).any(|version| scheme.is_newer(version, failed)))
}

impl Guide {
    pub fn rounds(&self, standing: Standing) -> impl Iterator<Item = &List> {
        self.rounds.iter().filter(move |round| round.standing == standing).map(|round| &round.list)
    }

    /// Those that have not failed.
    pub fn live(&self) -> impl Iterator<Item = &Listed> {
        self.rounds.iter().filter(|round| !matches!(round.standing, Standing::Failed(_)))
    }

    pub fn is_proven(&self, version: &Version) -> bool {
        self.rounds(Standing::Proven).any(|list| list.contains(version))
    }

    pub fn proves(&self, set: &Versions) -> bool {
        set.iter().all(|version| self.is_proven(version))
    }

    /// In a round that has not failed, of this pool or of the one that it follows.
    pub fn is_live(&self, version: &Version) -> bool {
        self.live().any(|round| round.list.contains(version))
            || self.ring.as_ref().is_some_and(|ring| ring.has(version))
    }

    /// The unproven versions of a failed round, with its first node.
    pub fn failures(&self) -> impl Iterator<Item = (&List, &NodeName, Versions)> {
        self.rounds.iter().filter_map(|round| {
            let Standing::Failed(node) = &round.standing else { return None };
            Some((&round.list, node, round.list.iter().filter(|version| !self.is_proven(version)).cloned().collect()))
        })
    }

    pub fn replaced_by(&self, set: &Versions, scheme: Scheme) -> Vec<TargetId> {
        let replaced = self.failures().filter(|(.., suspects)| is_replaced(suspects, set, scheme));
        replaced.map(|(list, ..)| list.id().clone()).collect()
    }

    /// The failed rounds that this set would repeat, with the versions it shares. One newer package makes it a new try.
    pub fn repeated_by(&self, set: &Versions, scheme: Scheme) -> Vec<(&List, &NodeName, Versions)> {
        let repeats = self.failures().filter_map(|(list, node, suspects)| {
            let shared: Versions = suspects.intersection(set).cloned().collect();
            (!shared.is_empty() && !is_replaced(&suspects, set, scheme)).then_some((list, node, shared))
        });
        repeats.collect()
    }
}
