//! The pool's rounds of packages, as a host needs them to choose and to judge its own set.

use super::versions::{List, Scheme, Version, Versions, of_package};
use crate::rollout::names::{NodeName, TargetId};
use jiff::Timestamp;

/// The rounds whose lists are known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Guide(pub Vec<Listed>);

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
        self.0.iter().filter(move |round| round.standing == standing).map(|round| &round.list)
    }

    /// Those that have not failed.
    pub fn live(&self) -> impl Iterator<Item = &Listed> {
        self.0.iter().filter(|round| !matches!(round.standing, Standing::Failed(_)))
    }

    pub fn is_proven(&self, version: &Version) -> bool {
        self.rounds(Standing::Proven).any(|list| list.contains(version))
    }

    pub fn is_live(&self, version: &Version) -> bool {
        self.live().any(|round| round.list.contains(version))
    }

    /// The unproven versions of a failed round, with its first node.
    pub fn failures(&self) -> impl Iterator<Item = (&List, &NodeName, Versions)> {
        self.0.iter().filter_map(|round| {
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
