//! Amazon Linux 2023 freezes the repository of each release, and dnf stays with the one that is installed. Updates come
//! only by naming a later release.

use super::{Dnf, QUERY_FORMAT, answers};
use crate::{
    rollout::round::{Catalog, Reason, Scheme, Version, Versions, View},
    update::{
        Error,
        packages::tools::{script, words},
    },
};
use std::path::Path;

/// In a view: all releases as of its refresh.
const RELEASES: &str = "releases";
const LOCK: &str = "etc/dnf/vars/releasever";

/// `2023.6.20250303` of `system-release 2023.6.20250303-0.amzn2023`
fn dated(release: &Version) -> &str {
    release.number().split('-').next().unwrap_or_default()
}

fn newest<'a>(releases: impl Iterator<Item = &'a Version>) -> Option<&'a Version> {
    releases.max_by(|left, right| Scheme::Rpm.compare(left.number(), right.number()))
}

impl Dnf<'_> {
    fn is_frozen(&self) -> bool {
        let system = self.0.host.places.os_release();
        system.is("ID", "amzn") && !system.is("VERSION_ID", "2")
    }

    fn releases(&self, view: &View) -> Versions {
        answers::marked(&std::fs::read_to_string(self.directory(view).join(RELEASES)).unwrap_or_default())
    }

    /// The newest that the admin's rules allow. `None` leaves it to dnf, as the admin's own `releasever` does.
    pub(super) fn release(&self, view: &View) -> Option<String> {
        let releases = self.releases(view);
        let allowed = releases.iter().filter(|release| self.0.settings.rules.against(release).is_none());
        newest(allowed).filter(|_| !self.0.host.places.has(LOCK)).map(|release| dated(release).into())
    }

    /// Only this asks for `latest`, which moves during a rollout.
    pub(super) async fn find_releases(&self) -> Result<(), Error> {
        if !self.is_frozen() {
            return Ok(());
        }
        let mut command =
            self.in_directory(&self.0.cache().join("dnf-latest"), "--assumeyes --refresh --releasever=latest");
        command.extend(words("--setopt=*.skip_if_unavailable=True repoquery system-release --queryformat"));
        command.push(QUERY_FORMAT.into());
        let output = self.0.output("looking for a new release of Amazon Linux", command).await?;
        let releases = answers::marked(&output);
        if releases.is_empty() {
            return Err("Amazon Linux's repository names no release; try `dnf check-release-update`".into());
        }
        if releases == self.releases(&View::Live) {
            return Ok(());
        }
        // Each release has a cache of its own, and the old one would stay for ever.
        let steps = format!(r#"rm -rf "$1"; mkdir -p "$1"; cp "$2" "$1/{RELEASES}""#);
        let (directory, file) = (self.directory(&View::Live), self.0.write(RELEASES, &output)?);
        self.0.output("noting the releases", script(&steps, &[&directory, Path::new(&file)])).await.map(drop)
    }

    /// Reports a newer release than the one whose repository is used.
    pub(super) fn note_lock(&self, view: &View, catalog: &mut Catalog) {
        let (releases, lock) = (self.releases(view), self.0.host.places.read(LOCK));
        let Some(newest) = newest(releases.iter()).filter(|newest| !catalog.installed.contains(*newest)) else {
            return;
        };
        let reason = match lock {
            Some(lock) => (lock != "latest" && lock != dated(newest)).then_some(Reason::Locked),
            None => self.0.settings.rules.against(newest),
        };
        catalog.reasons.extend(reason.map(|reason| (newest.clone(), reason)));
    }
}
