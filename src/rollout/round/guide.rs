//! The pool's rounds of packages, as a host needs them to choose and to judge its own set.

use super::{List, Revert, Scheme, Version, Versions, is_among, of_name, of_package};
use crate::rollout::{
    cluster::KubeVersion,
    names::{NodeName, TargetId, Uid},
};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// The rounds whose lists are known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KnownRounds {
    pub rounds: Vec<Listed>,
    /// `Some` in a pool that follows another.
    pub ring: Option<Ring>,
    pub waives_age: bool,
    /// What the pool's hosts draw their lot in a phased rollout by. By their own ids, the luckiest would decide for all.
    pub lot: Option<Uid>,
    /// `Some` in an emergency.
    pub urgent: Option<Box<Urgent>>,
    pub revert: Option<Revert>,
    pub kubelet_limit: Option<KubeVersion>,
}

/// The rounds of a followed pool, and those that an admin has approved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ring {
    pub passed: Vec<List>,
    pub coming: Vec<List>,
    /// On offer here, and of a package that no node there has.
    pub absent: Versions,
    /// Each as `name version`.
    pub banned: BTreeSet<String>,
}

/// What to choose by first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Urgent {
    /// Globs that name the fix. Without any, every update is urgent.
    pub packages: Vec<String>,
    /// Without what the emergency waives.
    pub guide: KnownRounds,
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
    Failed(NodeName, Blame),
}

/// Which versions of a failed set are banned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Blame {
    /// It failed on its first node, so what the pool had proven is not the cause.
    Unproven,
    /// It failed although it was proven.
    All,
    /// Newer versions of these packages have been proven since.
    Packages(BTreeSet<String>),
    /// An admin has taken the pool back from each of them, so a newer version of one frees no other.
    Reverted,
}

/// A failed round.
pub struct Failure<'a> {
    pub list: &'a List,
    pub node: &'a NodeName,
    pub suspects: Versions,
    pub blame: &'a Blame,
}

/// A host's own versions, and the order that they are in.
#[derive(Clone, Copy)]
pub struct Lineage<'a> {
    pub installed: &'a Versions,
    pub scheme: Scheme,
}

impl Failure<'_> {
    /// One source is built for every architecture, so its fault is too.
    pub fn covers(&self, version: &Version) -> bool {
        is_among(&self.suspects, version)
    }

    /// Those of a set that were published after a suspect. On a host that is past the suspect already, as on the next
    /// release of its distribution, a higher number says nothing of that.
    fn renewed_in<'s>(&self, set: &'s Versions, host: Lineage<'_>) -> Vec<&'s Version> {
        let renews = |version: &Version, suspect: &Version| {
            *self.blame != Blame::Reverted
                && host.scheme.is_newer(version, suspect)
                && !of_package(host.installed, version).any(|own| host.scheme.is_newer(own, suspect))
        };
        let pairs = self.suspects.iter().flat_map(|suspect| of_name(set, suspect.name()).map(move |it| (it, suspect)));
        pairs.filter(|(version, suspect)| renews(version, suspect)).map(|(version, _)| version).collect()
    }
}

impl KnownRounds {
    pub fn rounds(&self, standing: Standing) -> impl Iterator<Item = &List> {
        self.rounds.iter().filter(move |round| round.standing == standing).map(|round| &round.list)
    }

    /// Those that have not failed.
    pub fn live(&self) -> impl Iterator<Item = &Listed> {
        self.rounds.iter().filter(|round| !matches!(round.standing, Standing::Failed(..)))
    }

    fn was_proven(&self, version: &Version) -> bool {
        self.rounds(Standing::Proven).any(|list| list.contains(version))
    }

    fn is_blamed(&self, version: &Version, blame: &Blame) -> bool {
        match blame {
            Blame::Unproven => !self.was_proven(version),
            Blame::All | Blame::Reverted => true,
            Blame::Packages(names) => names.contains(version.name()),
        }
    }

    /// A round has proven it, and it has not failed since.
    pub fn is_proven(&self, version: &Version) -> bool {
        let bans_it = |round: &Listed| match &round.standing {
            Standing::Failed(_, blame) => is_among(&round.list, version) && self.is_blamed(version, blame),
            Standing::UnderWay | Standing::Proven => false,
        };
        self.was_proven(version) && !self.rounds.iter().any(bans_it)
    }

    pub fn is_reverted(&self, version: &Version) -> bool {
        let mut reverted =
            self.rounds.iter().filter(|round| matches!(round.standing, Standing::Failed(_, Blame::Reverted)));
        reverted.any(|round| is_among(&round.list, version))
    }

    pub fn proves(&self, set: &Versions) -> bool {
        set.iter().all(|version| self.is_proven(version))
    }

    /// In a round that has not failed, of this pool or of the one that it follows.
    pub fn is_live(&self, version: &Version) -> bool {
        self.live().any(|round| round.list.contains(version))
            || self.ring.as_ref().is_some_and(|ring| ring.has(version))
    }

    pub fn failures(&self) -> impl Iterator<Item = Failure<'_>> {
        self.rounds.iter().filter_map(|Listed { list, standing, .. }| {
            let Standing::Failed(node, blame) = standing else { return None };
            let suspects = list.iter().filter(|version| self.is_blamed(version, blame)).cloned().collect();
            Some(Failure { list, node, suspects, blame })
        })
    }

    /// The failed rounds on which this set is a new try, each with the versions that make it one.
    pub fn replaced_by<'s>(&self, set: &'s Versions, host: Lineage<'_>) -> Vec<(TargetId, Vec<&'s Version>)> {
        let tries = self.failures().map(|failure| (failure.list.id().clone(), failure.renewed_in(set, host)));
        tries.filter(|(_, renewed)| !renewed.is_empty()).collect()
    }

    /// The failed rounds that this set would repeat, with the versions that it shares. One newer package makes it a new try.
    pub fn repeated_by(&self, set: &Versions, host: Lineage<'_>) -> Vec<(Failure<'_>, Versions)> {
        let repeats = self.failures().filter_map(|failure| {
            let is_shared = |version: &&Version| failure.covers(version) && !self.is_proven(version);
            let shared: Versions = set.iter().filter(is_shared).cloned().collect();
            (!shared.is_empty() && failure.renewed_in(set, host).is_empty()).then_some((failure, shared))
        });
        repeats.collect()
    }
}
