//! Fedora and the RHEL family, with dnf 4 or dnf 5. Exit codes are ambiguous here, so the output must confirm them.
//!
//! dnf is given a cache of our own. Only a check changes that, so the same command means the same versions.

mod amazon;
mod answers;
mod catalog;

use super::{
    fixes::Fixes,
    kept,
    manager::Purpose,
    rpm,
    tools::{Tools, incomplete, words},
};
use crate::{
    base::settings::Scope,
    host::systemd::Exit,
    rollout::{
        round::{Catalog, Plan, Reach, Version, Versions, View},
        text::few,
    },
    update::Error,
};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

const UPDATES_EXIST: Exit = Exit::Code(100);
const QUERY_FORMAT: &str = "=> %{name} %{arch} %{evr}\\n";

pub const COPY_VIEW: &str = r#"link "$2/dnf" "$1/dnf""#;

#[derive(Clone, Copy)]
pub struct Dnf<'a>(pub &'a Tools);

impl Dnf<'_> {
    /// `dnf` is a link to one generation or the other.
    fn is_fifth(&self) -> bool {
        let program = self.0.host.places.root.join("usr/bin/dnf").canonicalize();
        program.map_or(true, |program| program.ends_with("dnf5"))
    }

    fn directory(&self, view: &View) -> PathBuf {
        kept::cache_of(self.0, view, "dnf")
    }

    fn in_directory(&self, cache: &Path, arguments: &str) -> Vec<String> {
        let program = if self.0.host.places.has("usr/bin/dnf") { "dnf" } else { "dnf5" };
        let caches = ["cachedir", "system_cachedir"].map(|key| format!("--setopt={key}={}", cache.display()));
        // What is read must not depend on the host's own settings for output.
        let is_level_set = self.is_fifth() || arguments.contains("--quiet");
        let level = if is_level_set { Vec::new() } else { words("--setopt=debuglevel=2") };
        [words(program), caches.into(), words("--setopt=keepcache=True --setopt=color=never"), level, words(arguments)]
            .concat()
    }

    fn in_view(&self, view: &View, arguments: &str) -> Vec<String> {
        let release = self.release(view).map(|release| format!("--releasever={release} ")).unwrap_or_default();
        self.in_directory(&self.directory(view), &(release + arguments))
    }

    /// Only a refresh may change what is pending, and only a refresh reports a dead repository.
    fn cached(&self, view: &View, arguments: &str) -> Vec<String> {
        let offline = if self.is_fifth() { "--setopt=cacheonly=metadata" } else { "--setopt=*.metadata_expire=-1" };
        self.in_view(view, &format!("{offline} --setopt=*.skip_if_unavailable=True {arguments}"))
    }

    fn scoped(&self, view: &View, arguments: &str) -> Vec<String> {
        let mut command = self.cached(view, arguments);
        command.extend((self.0.settings.scope == Scope::Security).then(|| "--security".into()));
        command
    }

    /// `None` if there is nothing to ask for.
    fn arguments(&self, catalog: &Catalog, refused: &Versions, reach: Reach) -> Option<Vec<String>> {
        let excluded = self.0.settings.exclude.globs().filter(|_| reach != Reach::WithExcluded).map(String::from);
        let versions = refused.iter().map(|version| {
            let epoch = if version.number().contains(':') { "" } else { "0:" };
            format!("{}-{epoch}{}.{}", version.name(), version.number(), version.architecture())
        });
        let mut arguments: Vec<_> = excluded.chain(versions).map(|pattern| format!("--exclude={pattern}")).collect();
        let is_security = self.0.settings.scope == Scope::Security;
        let is_left = |version: &&Version| reach == Reach::WithExcluded || !self.0.is_excluded(version.name());
        let wanted = catalog.wanted.difference(refused).filter(is_left);
        // With `--security`, dnf 5 takes a package's latest fix or none, and neither takes a runtime without an advisory.
        let needs_names = self.is_fifth() && !refused.is_empty()
            || wanted.clone().any(|it| self.0.settings.exclude.takes_patches_of(it.name()));
        if catalog.is_narrowed || is_security && needs_names {
            let names: BTreeSet<_> =
                wanted.map(|version| format!("{}.{}", version.name(), version.architecture())).collect();
            arguments.extend(Some(names).filter(|names| !names.is_empty())?);
        } else if is_security {
            arguments.push("--security".into());
        }
        Some(arguments)
    }

    pub async fn refresh(&self) -> Result<(), Error> {
        let releases = self.find_releases().await;
        let refresh = |skip: &str| {
            let arguments = format!("--setopt=*.skip_if_unavailable={skip} --assumeyes --refresh makecache");
            self.0.output("dnf makecache", self.in_view(&View::Live, &arguments))
        };
        // Told to skip a dead repository, dnf makes it look like one without updates. Told not to, it stops there.
        let refreshed = refresh("False").await;
        let has_filled_cache = refreshed.is_ok() || refresh("True").await.is_ok();
        let result = releases.and(refreshed.map(drop));
        if has_filled_cache {
            kept::note_refresh(self.0, &self.directory(&View::Live), &result).await?;
        }
        result
    }

    pub fn save_command(&self, old: &Versions, directory: &Path) -> Vec<String> {
        let download =
            if self.is_fifth() { "--setopt=skip_unavailable=True download" } else { "--setopt=strict=False download" };
        rpm::saving(directory, [self.cached(&View::Live, download), old.iter().map(rpm::full_name).collect()].concat())
    }

    /// Asked even if nothing is wanted: dnf 5 does not count a package that obsoletes another as an update.
    pub async fn resolve(
        &self,
        view: &View,
        catalog: &Catalog,
        refused: &Versions,
        reach: Reach,
    ) -> Result<Plan, Error> {
        let nothing = Plan::of(Versions::new(), view);
        let Some(arguments) = self.arguments(catalog, refused, reach) else { return Ok(nothing) };
        let plan = Plan { arguments, ..nothing };
        Ok(Plan { versions: self.simulate(&plan).await?, ..plan })
    }

    pub async fn simulate(&self, plan: &Plan) -> Result<Versions, Error> {
        // dnf 5 would wait for an admin at its prompt without a word.
        self.0.require_locks()?;
        let preview = self.0.run(self.command(plan, Purpose::Simulate)).await?;
        let versions = answers::transaction(&preview.output).ok_or_else(|| incomplete("dnf upgrade --assumeno"))?;
        if versions.is_empty() && !preview.succeeded() {
            return Err(self.0.failure("dnf upgrade --assumeno", &preview));
        }
        if !preview.output.contains(if versions.is_empty() { "Nothing to do" } else { "Transaction Summary" }) {
            return Err(incomplete("dnf upgrade --assumeno"));
        }
        Ok(versions)
    }

    pub fn command(&self, plan: &Plan, purpose: Purpose) -> Vec<String> {
        let request = match purpose {
            Purpose::Simulate => "--assumeno upgrade",
            Purpose::Download => "--assumeyes upgrade --downloadonly",
            Purpose::Install => "--assumeyes upgrade",
        };
        // RHEL sets `best`, under which one update that needs an excluded package fails them all.
        let command =
            [self.cached(&plan.view, &format!("--setopt=best=False {request}")), plan.arguments.clone()].concat();
        if purpose == Purpose::Install { rpm::Rpm(self.0).watching_scripts(command) } else { command }
    }

    fn advisory_list(&self) -> &'static str {
        if self.is_fifth() { "advisory list --available" } else { "updateinfo list --updates" }
    }

    pub async fn fixes(&self, view: &View, versions: &Versions) -> Result<Fixes, Error> {
        let list = self.advisory_list();
        let output =
            self.0.output("listing advisories", self.cached(view, &format!("--quiet {list} --with-cve"))).await?;
        Ok(answers::fixes(&output, versions))
    }

    /// dnf removes old kernels by itself.
    pub async fn tidy(&self) -> Result<(), Error> {
        self.0.output("dnf clean", self.in_view(&View::Live, "--quiet clean packages")).await.map(drop)
    }

    /// Status 1 means "reboot", and also any error.
    pub async fn reboot_cause(&self) -> Result<Option<String>, Error> {
        // dnf 5 would ask for file lists, which no refresh has fetched. The answer needs no repository.
        let command = match self.is_fifth() {
            true => self.in_view(&View::Live, "--disable-repo=* needs-restarting -r"),
            false => self.cached(&View::Live, "needs-restarting -r"),
        };
        let ended = self.0.run(command).await?;
        if ended.succeeded() {
            Ok(None)
        } else if ended.exit == Exit::Code(1) && ended.output.contains("Reboot is required") {
            Ok(Some(format!(
                "the updated {}",
                few(ended.output.lines().filter_map(|line| line.trim().strip_prefix("* ")))
            )))
        } else if ["No such command", "Unknown argument"].iter().any(|message| ended.output.contains(message)) {
            Err("dnf has no needs-restarting plugin; install dnf-plugins-core, or dnf5-plugins for dnf 5".into())
        } else {
            Err(self.0.failure("dnf needs-restarting", &ended))
        }
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(output: &str) {
    let offered = answers::marked(output);
    let _ = (answers::updates(output, &offered), answers::with_repositories(output));
    let _ = (answers::fixes(output, &offered), answers::transaction(output));
}
