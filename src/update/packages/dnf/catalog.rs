//! What dnf's repositories offer, with what its own settings hide and what no advisory is about.

use super::{Dnf, QUERY_FORMAT, UPDATES_EXIST, answers};
use crate::{
    base::settings::Scope,
    rollout::round::{Catalog, Exclusions, Reason, Scheme, Version, Versions, View, of_package},
    update::{
        Error,
        packages::{
            kept,
            rpm::{NO_ADVISORIES, Rpm},
        },
    },
};
use std::collections::BTreeSet;

/// Only a distribution's own repositories have it.
const CORE_PACKAGE: &str = "glibc";
/// It has only what has changed since the release, which need not be the core package.
const FEDORA_UPDATES: &str = "updates";

impl Dnf<'_> {
    async fn query(&self, view: &View, arguments: &str, format: &str) -> Result<String, Error> {
        let command = [self.cached(view, &format!("--quiet repoquery {arguments} --queryformat")), vec![format.into()]];
        self.0.output("dnf repoquery", command.concat()).await
    }

    /// The options that show what versionlock and `excludepkgs` hide.
    fn unhidden(&self) -> &'static str {
        if self.is_fifth() {
            "--setopt=disable_excludes=*"
        } else {
            "--disableplugin=versionlock --disableexcludes=all"
        }
    }

    /// Each version, hidden or not, with its repository.
    async fn query_all(&self, view: &View, arguments: &str) -> Result<Vec<(Version, String)>, Error> {
        let format = "=> %{name} %{arch} %{evr} %{repoid}\\n";
        Ok(answers::with_repositories(&self.query(view, &format!("{} {arguments}", self.unhidden()), format).await?))
    }

    /// The updates within the scope, hidden or not.
    async fn all_fixes(&self, view: &View) -> Result<Versions, Error> {
        let is_security = self.0.settings.scope == Scope::Security;
        let scope = if is_security { "--upgrades --security" } else { "--upgrades" };
        let fixes: Versions = self.query_all(view, scope).await?.into_iter().map(|(version, _)| version).collect();
        if fixes.is_empty() || !is_security {
            return Ok(fixes);
        }
        // That also has what came after a fix that the host has already.
        let list = self.advisory_list();
        let command = self.cached(view, &format!("--quiet {} {list} --security", self.unhidden()));
        Ok(answers::with_fixes(&self.0.output("dnf advisory", command).await?, &fixes))
    }

    /// Whether each repository in the cache has advisories. Its directory is `ID-HASH`.
    fn repositories(&self, view: &View) -> Vec<(String, bool)> {
        let read = |entry: std::fs::DirEntry| {
            let index = std::fs::read_to_string(entry.path().join("repodata/repomd.xml")).ok()?;
            Some((entry.file_name().to_str()?.rsplit_once('-')?.0.into(), index.contains("\"updateinfo\"")))
        };
        std::fs::read_dir(self.directory(view)).into_iter().flatten().flatten().filter_map(read).collect()
    }

    pub async fn catalog(&self, view: &View) -> Result<Catalog, Error> {
        let cut_off = kept::left_out(view, &self.directory(view), self.refresh()).await;
        let mut offered = answers::marked(&self.query(view, "--upgrades", QUERY_FORMAT).await?);
        offered.retain(|version| version.architecture() != "src");
        let check = self.0.run(self.scoped(view, "--quiet check-update")).await?;
        if !check.succeeded() && check.exit != UPDATES_EXIST {
            return Err(self.0.failure("dnf check-update", &check));
        }
        let (wanted, inventory) = (answers::updates(&check.output, &offered), Rpm(self.0).inventory().await?);
        let (installed, sources) = (inventory.versions(), inventory.sources());
        let mut catalog = Catalog { installed, sources, offered, wanted, cut_off, ..Catalog::default() };
        let fixes = self.all_fixes(view).await?;
        add_earlier_versions(&mut catalog, &fixes, &self.0.settings.exclude);
        if *view == View::Live {
            self.note_out_of_reach(&mut catalog, &fixes).await?;
        }
        self.note_lock(view, &mut catalog);
        Ok(catalog)
    }

    async fn note_out_of_reach(&self, catalog: &mut Catalog, fixes: &Versions) -> Result<(), Error> {
        let mut found: Vec<_> = fixes.iter().map(|version| (version.clone(), Reason::Hidden)).collect();
        if self.0.settings.scope == Scope::Security {
            let repositories = self.repositories(&View::Live);
            let advised: BTreeSet<_> = repositories.iter().filter(|(_, has)| *has).map(|(id, _)| id.clone()).collect();
            for (version, repository) in self.query_all(&View::Live, "--upgrades").await? {
                let is_runtime = self.0.settings.exclude.takes_patches_of(version.name());
                let reason = if is_runtime { Reason::Hidden } else { Reason::OutOfScope };
                let is_unlabelled = !is_runtime && !advised.contains(&repository);
                found.extend((is_runtime || is_unlabelled).then_some((version, reason)));
                catalog.unlabelled.extend(is_unlabelled.then_some(repository));
            }
            let mut is_advised = !advised.is_empty();
            if is_advised
                && !advised.contains(FEDORA_UPDATES)
                && catalog.installed.iter().any(|version| version.name() == CORE_PACKAGE)
            {
                let core = self.query_all(&View::Live, &format!("--available {CORE_PACKAGE}")).await?;
                is_advised = core.iter().any(|(_, repository)| advised.contains(repository));
            }
            catalog.cut_off = catalog.cut_off.take().or((!is_advised).then(|| NO_ADVISORIES.into()));
        }
        let is_ahead = |version: &Version| Scheme::Rpm.is_ahead_of(&catalog.installed, version);
        let left =
            found.into_iter().rev().filter(|(version, _)| is_ahead(version) && !catalog.wanted.contains(version));
        catalog.reasons.extend(left.collect::<Vec<_>>());
        Ok(())
    }
}

/// `check-update` names only the newest version of a package, and with `--security` no runtime without an advisory.
fn add_earlier_versions(catalog: &mut Catalog, fixes: &Versions, exclude: &Exclusions) {
    let has_fix = |version: &Version| of_package(fixes, version).any(|fix| !Scheme::Rpm.is_newer(fix, version));
    let is_wanted = |version: &&Version| {
        let is_below_wanted = of_package(&catalog.wanted, version).any(|wanted| Scheme::Rpm.is_newer(wanted, version));
        is_below_wanted && has_fix(version) || exclude.takes_patches_of(version.name())
    };
    let more: Vec<_> = catalog.offered.iter().filter(is_wanted).cloned().collect();
    catalog.wanted.extend(more);
}
