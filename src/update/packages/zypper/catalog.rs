//! What zypper's repositories offer, which of that its patches call security, and what its locks and priorities hide.

use super::{
    Zypper, answers,
    answers::{Found, Patch, Repository},
};
use crate::{
    base::settings::Scope,
    rollout::round::{Catalog, Reason, Scheme, Version, Versions, View},
    update::{
        Error,
        packages::{
            fixes::Fixes,
            kept,
            rpm::{NO_ADVISORIES, Rpm},
            tools::incomplete,
        },
    },
};
use std::collections::BTreeMap;

impl Patch {
    /// This version has the patch.
    fn is_in(&self, version: &Version) -> bool {
        let qualified = format!("{}.{}", version.name(), version.architecture());
        let mut own = self.fixed_in.iter().filter(|(name, _)| name == version.name() || *name == qualified);
        own.any(|(_, first)| Scheme::Rpm.compare(version.number(), first).is_ge())
    }
}

impl Repository {
    fn has(&self, found: &Found) -> bool {
        found.repository == self.name || found.repository == self.alias
    }
}

impl Zypper<'_> {
    /// Every version of these packages.
    pub(super) async fn search(&self, view: &View, names: Vec<String>) -> Result<Vec<Found>, Error> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let search = "--terse --no-abbrev search --details --type package --match-exact --case-sensitive";
        let found = answers::found(&self.ask(view, search, names.clone()).await?);
        let has_all = names.iter().all(|name| found.iter().any(|found| found.version.name() == name));
        if has_all { Ok(found) } else { Err(incomplete("zypper search")) }
    }

    async fn patches(&self, view: &View) -> Result<BTreeMap<String, Patch>, Error> {
        let listed = self.ask(view, "--xmlout list-patches", Vec::new()).await?;
        let mut patches = answers::patches(&listed).ok_or(incomplete("zypper list-patches"))?;
        patches.retain(|_, patch| patch.is_security || !patch.cves.is_empty());
        if !patches.is_empty() {
            let info = self.ask(view, "info --type patch --conflicts --", patches.keys().cloned().collect()).await?;
            answers::add_packages(&mut patches, &info).ok_or(incomplete("zypper info"))?;
        }
        Ok(patches)
    }

    pub async fn fixes(&self, view: &View, versions: &Versions) -> Result<Fixes, Error> {
        let mut fixes = Fixes::new();
        for patch in self.patches(view).await?.values() {
            for version in versions.iter().filter(|version| patch.is_in(version)) {
                let fixed = fixes.entry(version.clone()).or_default();
                fixed.cves.extend(&patch.cves);
                fixed.severity = fixed.severity.max(patch.severity);
            }
        }
        Ok(fixes)
    }

    fn has_patches(&self, view: &View, repository: &Repository) -> bool {
        let index =
            self.directory(view).join("raw").join(repository.alias.replace('/', "_")).join("repodata/repomd.xml");
        std::fs::read_to_string(index).is_ok_and(|index| index.contains("\"updateinfo\""))
    }

    pub async fn catalog(&self, view: &View) -> Result<Catalog, Error> {
        let mut cut_off = kept::left_out(view, &self.directory(view), self.refresh()).await;
        let repositories = self.ask(view, "--xmlout repos", Vec::new()).await?;
        let repositories = answers::repositories(&repositories).ok_or(incomplete("zypper repos"))?;
        let updates = self.ask(view, "--xmlout list-updates --all", Vec::new()).await?;
        let names = answers::updated_names(&updates).ok_or(incomplete("zypper list-updates"))?;
        let found = self.search(view, names.into_iter().collect()).await?;
        let patches = self.patches(view).await?;
        let takes_all = self.0.settings.scope == Scope::All;
        if !takes_all && !repositories.iter().any(|repository| self.has_patches(view, repository)) {
            cut_off = cut_off.or(Some(NO_ADVISORIES.into()));
        }
        let inventory = Rpm(self.0).inventory().await?;
        let (installed, sources) = (inventory.versions(), inventory.sources());
        let mut catalog = Catalog { installed, sources, cut_off, ..Catalog::default() };
        let origin = |found: &Found| repositories.iter().find(|repository| repository.has(found));
        for offer in found.iter().filter(|found| Scheme::Rpm.is_ahead_of(&catalog.installed, &found.version)) {
            let (version, Some(repository)) = (offer.version.clone(), origin(offer)) else { continue };
            let mut rivals = found.iter().filter(|other| other.version.name() == version.name()).filter_map(origin);
            let is_hidden = offer.is_locked || rivals.any(|other| other.priority < repository.priority);
            let counts = takes_all
                || self.0.settings.exclude.takes_patches_of(version.name())
                || patches.values().any(|patch| patch.is_security && patch.is_in(&version));
            if is_hidden {
                catalog.reasons.extend(counts.then_some((version, Reason::ZypperLock)));
                continue;
            }
            if counts {
                catalog.wanted.insert(version.clone());
            } else if !self.has_patches(view, repository) {
                catalog.reasons.insert(version.clone(), Reason::OutOfScope);
                catalog.unlabelled.insert(repository.alias.clone());
            }
            catalog.offered.insert(version);
        }
        // Another repository may have the same version.
        catalog.reasons.retain(|version, _| !catalog.wanted.contains(version));
        Ok(catalog)
    }
}
