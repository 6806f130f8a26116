//! Which versions a package manager may choose from. It works out the dependencies, and is asked again with more
//! versions refused until nothing speaks against its answer. So the pool can only narrow what the host's sources offer.

use super::{
    Exclusions, Held, KnownRounds, Lineage, List, Listed, Reason, Rules, Scheme, Sources, Standing, Version, Versions,
    WayBack, of_package,
};
use crate::rollout::{names::TargetId, time::after};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// What a source has chosen, beside its offer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Choice {
    /// The versions of the packages on offer.
    pub list: Option<List>,
    /// When this host first saw the youngest of them.
    pub seen: Option<Timestamp>,
    pub held: Vec<Held>,
    /// The rounds that this host has.
    pub has: Vec<TargetId>,
    /// The rounds of which it has nothing more to take.
    pub finished: Vec<TargetId>,
    /// The same, if what its sources do not offer now will not come.
    pub not_offered: Vec<TargetId>,
    pub installed: Versions,
    /// What it will install unless something fails, sooner or later.
    pub awaited: Versions,
    /// In a pool that follows another: every version that it could install.
    pub on_offer: Versions,
    pub sources: Sources,
    /// The list is the fix that an emergency names, with what that depends on.
    pub is_urgent: bool,
    /// The list waits for a round or is banned, so a reboot goes before it.
    pub is_for_later: bool,
    /// The newest first.
    pub ways_back: Vec<WayBack>,
}

impl Choice {
    /// When, by the host's clock, time alone changes it.
    pub fn expiry(&self) -> Option<Timestamp> {
        let ends = self.held.iter().map(|held| &held.reason);
        ends.filter_map(|reason| if let Reason::TooYoung(until) = reason { Some(*until) } else { None }).min()
    }
}

/// In the order in which a host tries them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Only what is proven, to go in company.
    Proven,
    /// The newest of what no round under way is about, to go first.
    First,
    /// What will be proven, to download it while the mirror has it.
    Download,
}

pub type FirstSeen = BTreeMap<Version, Timestamp>;

pub struct Chooser<'a> {
    pub guide: &'a KnownRounds,
    pub rules: &'a Rules,
    pub exclude: &'a Exclusions,
    pub scheme: Scheme,
    pub installed: &'a Versions,
    pub first_seen: &'a FirstSeen,
    pub now: Timestamp,
}

/// The round under way that this version must wait for: its own, or one with another version of the package. So the rest
/// stay for the round. Its first node keeps its versions through the soak, even if later ones are proven.
pub fn blocking_round<'a>(guide: &'a KnownRounds, rules: &Rules, version: &Version) -> Option<&'a List> {
    let blocks = |tried: &Version| !guide.is_proven(tried) && (tried == version || rules.against(tried).is_none());
    let binds = |round: &&Listed| round.standing == Standing::UnderWay && (round.is_own || !guide.is_proven(version));
    guide.rounds.iter().filter(binds).map(|round| &round.list).find(|list| of_package(list, version).any(blocks))
}

impl Chooser<'_> {
    pub fn lineage(&self) -> Lineage<'_> {
        Lineage { installed: self.installed, scheme: self.scheme }
    }

    fn too_young(&self, version: &Version) -> Option<Reason> {
        let by_pool = self.guide.live().filter(|round| round.list.contains(version)).filter_map(|round| round.seen);
        let seen = by_pool.fold(self.first_seen.get(version).copied().unwrap_or(self.now), Timestamp::min);
        let of_age = after(seen, self.rules.min_age);
        let applies = !self.rules.min_age.is_zero() && !self.guide.waives_age;
        (applies && self.now < of_age).then_some(Reason::TooYoung(of_age))
    }

    /// What the admin has against it for good.
    pub fn lasting_rule_against(&self, version: &Version) -> Option<Reason> {
        let reverted = || self.guide.is_reverted(version).then_some(Reason::Reverted);
        let step = || self.exclude.against_step(version, self.installed);
        self.rules.against_upgrade(version, self.installed).or_else(step).or_else(reverted)
    }

    pub fn rule_against(&self, version: &Version) -> Option<Reason> {
        let skew = || self.exclude.against_skew(version, self.guide.kubelet_limit);
        self.lasting_rule_against(version).or_else(skew).or_else(|| self.too_young(version))
    }

    fn round_against(&self, version: &Version) -> Option<Reason> {
        match &self.guide.ring {
            Some(ring) if !ring.has(version) && ring.absent.contains(version) => Some(Reason::NotRunInFollowedPool),
            Some(ring) if !ring.has(version) => Some(Reason::NotInFollowedPool),
            Some(ring) if !ring.has_passed(version) => Some(Reason::NotPassed),
            Some(_) | None => blocking_round(self.guide, self.rules, version).map(|_| Reason::RoundUnderWay),
        }
    }

    pub fn permits(&self, aim: Aim, version: &Version) -> bool {
        let is_free = || self.round_against(version).is_none();
        let suits = match aim {
            Aim::Proven => self.guide.is_proven(version) && is_free(),
            Aim::First => is_free(),
            Aim::Download => self.guide.is_live(version),
        };
        suits && self.rule_against(version).is_none()
    }

    /// The versions of a set that must be refused. A set may be offered once there are none.
    pub fn objections(&self, aim: Aim, set: &Versions) -> Versions {
        let forbidden: Versions = set.iter().filter(|version| !self.permits(aim, version)).cloned().collect();
        if aim != Aim::First || !forbidden.is_empty() {
            return forbidden;
        }
        self.guide.repeated_by(set, self.lineage()).into_iter().flat_map(|(.., shared)| shared).collect()
    }

    pub fn is_for_later(&self, set: &Versions) -> bool {
        [Aim::Proven, Aim::First].into_iter().all(|aim| !self.objections(aim, set).is_empty())
    }

    /// Why a first node may not take it, as far as the rules and the pool say.
    pub fn reason_to_hold(&self, version: &Version) -> Option<Reason> {
        self.rule_against(version).or_else(|| self.round_against(version))
    }

    /// Whether it is newer than all that is installed of its package, and something is.
    pub fn is_ahead(&self, version: &Version) -> bool {
        self.scheme.is_ahead_of(self.installed, version)
    }

    /// A host has a round if it has any of its packages, and is behind in none.
    pub fn rounds_had(&self) -> Vec<TargetId> {
        let has = |list: &&List| {
            list.iter().any(|version| of_package(self.installed, version).next().is_some())
                && !list.iter().any(|version| self.is_ahead(version))
        };
        self.guide.rounds.iter().map(|round| &round.list).filter(has).map(|list| list.id().clone()).collect()
    }

    /// The rounds in which it is behind only where `is_refused` says that it may never take the version.
    pub fn rounds_finished(&self, is_refused: impl Fn(&Version) -> bool) -> Vec<TargetId> {
        let is_settled = |version: &Version| {
            !self.is_ahead(version)
                || matches!(
                    self.lasting_rule_against(version),
                    Some(Reason::Pinned | Reason::Step | Reason::KubernetesStep | Reason::Reverted)
                )
                || is_refused(version)
        };
        let finished = self.guide.live().filter(|round| round.list.iter().all(is_settled));
        finished.map(|round| round.list.id().clone()).collect()
    }

    /// What the host has, and should not.
    pub fn unwanted(&self) -> Vec<Held> {
        let installed = self.installed;
        let above = installed.iter().filter(|version| self.rules.is_above_pins(version, self.scheme));
        let by_rule = installed.iter().filter(|version| self.rules.against(version) == Some(Reason::Banned));
        let failed = self.guide.failures().flat_map(|failure| failure.suspects);
        let is_unwanted = |version: &Version| !self.guide.is_live(version) || self.guide.is_reverted(version);
        let failed = failed.filter(|version| installed.contains(version) && is_unwanted(version));
        let by_rule = by_rule.map(|version| Held::package(version, Reason::HasBanned));
        let above = above.map(|version| Held::package(version, Reason::AbovePin));
        by_rule.chain(failed.map(|version| Held::package(&version, Reason::HasFailed))).chain(above).collect()
    }
}
