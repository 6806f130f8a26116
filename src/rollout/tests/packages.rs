//! The package manager of a host in memory. Its packages have no dependencies, and its mirror keeps one version of each.

use crate::rollout::{
    round::{
        choice::{Aim, Choice, Chooser},
        guide::{Guide, Urgent},
        rules::Rules,
        versions::{List, Scheme, Version, Versions, of_package},
    },
    target::{Kind, Target},
    text::{few, matches_any},
};
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packages {
    pub kind: Kind,
    pub installed: Versions,
    /// What an undo restores.
    pub before: Versions,
    pub mirror: Versions,
    /// The mirror as of the last check.
    pub lists: Versions,
    /// Downloaded for the pool's rounds.
    pub kept: Versions,
    pub installing: Option<List>,
}

/// From "a=1 b=2".
pub fn versions(text: &str) -> Versions {
    text.split_whitespace().map(|word| Version::parse(&word.replace('=', " any ")).unwrap()).collect()
}

impl Packages {
    pub fn new(kind: Kind, installed: &str, mirror: &str) -> Self {
        let (installed, mirror) = (versions(installed), versions(mirror));
        Self {
            kind,
            before: installed.clone(),
            installed,
            lists: mirror.clone(),
            mirror,
            kept: Versions::new(),
            installing: None,
        }
    }

    pub fn target(&self, list: &List) -> Target {
        Target::new(self.kind, list.id().to_string(), &few(list.iter()))
    }

    /// A version of runc that says so.
pub fn has_broken_runtime(&self) -> bool {
    self.installed.iter().any(|version| version.name() == "runc" && version.number().ends_with("broken"))
}

pub fn finish_install(&mut self) {
        let list = self.installing.take();
        for version in list.iter().flat_map(|list| list.iter()) {
            self.installed.retain(|old| old.name() != version.name());
            self.installed.insert(version.clone());
        }
    }

    /// In the order of the real sources, and by the same rules.
    pub fn choose(&mut self, guide: Option<&Guide>) -> Choice {
        let (none, rules, first_seen) = (Guide::default(), Rules::default(), [].into());
        let (scheme, now) = (Scheme::Dpkg, Timestamp::MIN);
        let installed = &self.installed;
        let chooser =
            Chooser { guide: guide.unwrap_or(&none), rules: &rules, scheme, installed, first_seen: &first_seen, now };
        let is_ahead = |version: &Version| chooser.is_ahead(version);
        let offered: Versions = self.lists.iter().filter(|version| is_ahead(version)).cloned().collect();
        let mut kept = &self.kept | &offered.iter().filter(|version| chooser.guide.is_live(version)).cloned().collect();
        kept.retain(|version| is_ahead(version) && guide.is_none_or(|guide| guide.is_live(version)));
        let resolve_by = |chooser: &Chooser<'_>, aim, from: &Versions| {
            let permitted: Versions = from.iter().filter(|version| chooser.permits(aim, version)).cloned().collect();
            let is_newest =
                |version: &&Version| !of_package(&permitted, version).any(|it| scheme.is_newer(it, version));
            let newest: Versions = permitted.iter().filter(is_newest).cloned().collect();
            &newest - &chooser.objections(aim, &newest)
        };
        let resolve = |aim, from: &Versions| resolve_by(&chooser, aim, from);
        let urgent = chooser.guide.urgent.as_deref().map(|Urgent { packages, guide }| {
            let mut fixes = &offered | &kept;
            fixes.retain(|version| packages.is_empty() || matches_any(packages, version.name()));
            resolve_by(&Chooser { guide, ..chooser }, Aim::Lead, &fixes)
        });
        let urgent = urgent.filter(|set| !set.is_empty());
        let is_urgent = urgent.is_some();
        let passed = chooser.guide.ring.as_ref().map(|_| resolve(Aim::Lead, &kept));
        let tries = urgent.into_iter().chain([resolve(Aim::Follow, &kept)]).chain(passed);
        let stuck = if chooser.guide.ring.is_some() { Versions::new() } else { offered.clone() };
        let mut tries = tries.chain([resolve(Aim::Lead, &offered), resolve(Aim::Prepare, &kept), stuck]);
        let list = tries.find(|set| !set.is_empty()).map(|set| List::new(set).unwrap());
        self.kept = kept;
        let is_for_later = !is_urgent && list.as_ref().is_some_and(|list| chooser.is_for_later(list));
        Choice {
            list,
            is_for_later,
            is_urgent,
            finished: chooser.rounds_finished(|_| false),
            has: chooser.rounds_had(),
            installed: self.installed.clone(),
            ..Choice::default()
        }
    }
}
