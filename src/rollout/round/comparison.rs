//! What is on offer and not taken. It is found by comparing the two, and only then given a reason.

use super::{Catalog, Chooser, Held, PackageManager, Reach, Reason, Standing, Version, Versions, View, of_package};

pub struct Comparison<'a, M> {
    pub manager: &'a M,
    pub chooser: &'a Chooser<'a>,
    pub catalog: &'a Catalog,
    /// What the manager would install if nothing held it back.
    pub newest: &'a Versions,
    /// What this turn and the next would install.
    pub coming: Versions,
    /// Downloaded for the pool's rounds.
    pub kept: Versions,
}

impl<M: PackageManager> Comparison<'_, M> {
    fn has_as_new(&self, set: &Versions, version: &Version) -> bool {
        of_package(set, version).any(|it| !self.chooser.scheme.is_newer(version, it))
    }

    fn newest_of<'v>(&self, set: &'v Versions) -> Vec<&'v Version> {
        let is_newest =
            |version: &&Version| !of_package(set, version).any(|it| self.chooser.scheme.is_newer(it, version));
        set.iter().filter(is_newest).filter(|version| !self.has_as_new(&self.coming, version)).collect()
    }

    fn exclusion(&self, version: &Version) -> Option<Reason> {
        self.chooser.exclude.against(version.name())
    }

    pub async fn held(&self) -> Result<Vec<Held>, M::Error> {
        Ok([self.among_wanted().await?, self.new_dependencies(), self.out_of_reach(), self.gone()].concat())
    }

    /// The newest wanted version of each package, and the newest that the admin's rules allow.
    async fn among_wanted(&self) -> Result<Vec<Held>, M::Error> {
        let Self { catalog, chooser, manager, .. } = self;
        let is_allowed =
            |version: &&Version| chooser.lasting_rule_against(version).is_none() && self.exclusion(version).is_none();
        let allowed = catalog.wanted.iter().filter(is_allowed).cloned().collect();
        let left: Versions =
            self.newest_of(&catalog.wanted).into_iter().chain(self.newest_of(&allowed)).cloned().collect();
        let failures: Vec<_> = chooser.guide.failures().collect();
        let failure = |version: &Version| failures.iter().find(|failure| failure.covers(version));
        let (mut held, mut unexplained) = (Vec::new(), Vec::new());
        for version in &left {
            let reason = (self.exclusion(version))
                .or_else(|| catalog.reasons.get(version).cloned())
                .or_else(|| chooser.reason_to_hold(version))
                .or_else(|| failure(version).map(|failure| Reason::Failed(failure.node.clone())))
                .or_else(|| self.newest.contains(version).then_some(Reason::NeedsHeld));
            match reason {
                Some(reason) => held.push(Held::package(version, reason)),
                None => unexplained.push(version),
            }
        }
        if !unexplained.is_empty() {
            let is_refused = |version: &&Version| chooser.lasting_rule_against(version).is_some();
            let refused = catalog.offered.iter().filter(is_refused).cloned().collect();
            let possible = manager.resolve(&View::Live, catalog, &refused, Reach::WithExcluded).await?.versions;
            let reason = |version| match (self.has_as_new(self.newest, version), self.has_as_new(&possible, version)) {
                (true, _) => Reason::NeedsHeld,
                (false, true) => Reason::Excluded,
                (false, false) => Reason::CannotInstall,
            };
            held.extend(unexplained.into_iter().map(|version| Held::package(version, reason(version))));
        }
        Ok(held)
    }

    /// They are on no list of wanted versions, and must still wake the host when they come of age.
    fn new_dependencies(&self) -> Vec<Held> {
        let is_new =
            |version: &&Version| !self.catalog.offered.contains(*version) && !self.has_as_new(&self.coming, version);
        let held = |version| Some(Held::package(version, self.chooser.rule_against(version)?));
        self.newest.iter().filter(is_new).filter_map(held).collect()
    }

    /// What may be a fix, and the package manager would not take.
    fn out_of_reach(&self) -> Vec<Held> {
        let Catalog { reasons, wanted, .. } = self.catalog;
        let all = reasons.keys().filter(|version| !self.has_as_new(wanted, version)).cloned().collect();
        let held = |version: &Version| {
            let reason = reasons[version].clone();
            // No admin is needed for what one has refused anyway.
            let chosen = self.exclusion(version).or_else(|| self.chooser.rules.against(version));
            Held::package(version, chosen.filter(|_| reason.needs_admin()).unwrap_or(reason))
        };
        self.newest_of(&all).into_iter().map(held).collect()
    }

    /// Versions of a round that this host should have had, and can no longer get.
    fn gone(&self) -> Vec<Held> {
        let Self { catalog, chooser, .. } = self;
        let is_gone = |version: &&Version| {
            let mut later = of_package(&catalog.wanted, version).filter(|it| chooser.scheme.is_newer(it, version));
            // Hosts with other sources never had it.
            let was_offered = chooser.first_seen.contains_key(*version) || later.clone().next().is_some();
            chooser.is_ahead(version)
                && was_offered
                && [&catalog.offered, &self.kept, &catalog.foreign].iter().all(|at_hand| !at_hand.contains(*version))
                && !catalog.reasons.contains_key(*version)
                && self.exclusion(version).is_none()
                && chooser.lasting_rule_against(version).is_none()
                && !later.any(|later| chooser.guide.is_proven(later))
        };
        let passed = chooser.guide.ring.iter().flat_map(|ring| &ring.passed);
        let proven = chooser.guide.rounds(Standing::Proven).chain(passed);
        let gone: Versions = proven.flat_map(|list| list.iter().filter(is_gone)).cloned().collect();
        gone.iter().map(|version| Held::package(version, Reason::Gone)).collect()
    }
}
