//! The CVE ids in the changelog of a package that has been downloaded. apt's lists have none.

use super::{Apt, qualified};
use crate::{
    rollout::round::{Cve, Scheme, Version, Versions, View, of_package},
    update::{
        Error,
        packages::{
            fixes::{Fixed, Fixes},
            kept,
            tools::script,
        },
    },
};
use std::{collections::BTreeSet, path::Path};

/// `entries FILE NAME_VERSION` prints the headings of a package's changelog, and the lines with an id.
const ENTRIES: &str = r#"entries() {
    case ${2#*_} in *-*) log=changelog.Debian.gz ;; *) log=changelog.gz ;; esac
    dpkg-deb --fsys-tarfile "$1" | tar -xO "./usr/share/doc/${2%%_*}/$log" | gzip -d | grep -E '^[a-z0-9].* \(|CVE-' | head -n 3000
} 2>/dev/null
"#;
/// For each `NAME_VERSION`, prints a mark and its entries.
const READ: &str = r#"archives=$1 fetched=$2; shift 2
[ -n "$archives" ] || eval "$(apt-config shell archives Dir::Cache::archives/d)"
for name; do
    echo "=> $name"
    cat "$fetched/$name" 2>/dev/null || for file in "$archives/$name"_*.deb; do
        [ ! -f "$file" ] || { entries "$file" "$name"; break; }
    done
done"#;
/// Takes pairs of `NAME_VERSION` and what apt calls it. Keeps their entries, and those of no other package.
const FETCH: &str = r#"fetched=$1; shift
rm -rf "$fetched.old"; mkdir -p "$fetched"; mv "$fetched" "$fetched.old"; mkdir "$fetched"; cd "$fetched.old"
while [ $# -gt 0 ]; do
    if [ ! -e "$1" ] && apt-get -qq -o APT::Sandbox::User=root -o Acquire::Retries=0 download "$2"; then
        entries ./*.deb "$1" >"$1"; rm ./*.deb
    fi
    [ ! -e "$1" ] || mv "$1" "$fetched"; shift 2
done; rm -rf "$fetched.old""#;
/// Each costs a download of the whole package.
const MOST_FETCHED: usize = 20;

fn file_name(version: &Version) -> String {
    format!("{}_{}", version.name(), version.number().replace(':', "%3a"))
}

impl Apt<'_> {
    fn changelogs(&self) -> std::path::PathBuf {
        self.0.cache().join("changelogs")
    }

    pub async fn fetch_changelogs(&self, held: &Versions) -> Result<(), Error> {
        if held.is_empty() && !self.changelogs().exists() {
            return Ok(());
        }
        let pair = |version: &Version| [file_name(version), format!("{}={}", qualified(version), version.number())];
        let pairs = held.iter().take(MOST_FETCHED).flat_map(pair).collect();
        let command = [script(&[ENTRIES, FETCH].concat(), &[&self.changelogs()]), pairs].concat();
        self.0.output("downloading changelogs", command).await.map(drop)
    }

    pub async fn fixes(&self, view: &View, versions: &Versions, installed: &Versions) -> Result<Fixes, Error> {
        // The changelog of a new package has no place at which to stop.
        let upgrades: Vec<_> =
            versions.iter().filter_map(|new| Some((new, of_package(installed, new).next()?))).collect();
        let archives = match view {
            View::Live => Path::new("").into(),
            View::Kept(name) => kept::directory(self.0, name).join("archives"),
        };
        let names = upgrades.iter().map(|(new, _)| file_name(new)).collect();
        let output = self
            .0
            .output(
                "reading changelogs",
                [script(&[ENTRIES, READ].concat(), &[&archives, &self.changelogs()]), names].concat(),
            )
            .await?;
        let read = |(new, old): &(&Version, &Version)| {
            let log = output.split_once(&format!("=> {}\n", file_name(new)))?.1.split("\n=> ").next()?;
            Some(((*new).clone(), Fixed { cves: since(log, old.number())?, severity: None }))
        };
        Ok(upgrades.iter().filter_map(read).collect())
    }
}

/// `None` unless the changelog goes from a newer version back to the installed one.
fn since(log: &str, installed: &str) -> Option<BTreeSet<Cve>> {
    let (mut ids, mut has_entry) = (BTreeSet::new(), false);
    for line in log.lines() {
        match line.split_once(" (").filter(|_| !line.starts_with(' ')).and_then(|(_, rest)| rest.split_once(')')) {
            Some((version, _)) if Scheme::Dpkg.compare(version, installed).is_le() => return has_entry.then_some(ids),
            Some(_) => has_entry = true,
            None => ids.extend(Cve::all_in(line)),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_is_newer_than_the_installed_version_counts_and_a_gap_is_unknown() {
        let log = "ssl (3.0-3) stable; urgency=high\n  * Fix CVE-2027-0002, and (CVE-2027-12345).\n    - debian/patches/CVE-2027-0003-2.patch\n\
                   ssl (3.0-2) stable; urgency=high\n  * CVE-2026-0001\nssl (3.0-1) stable; urgency=low\n";
        let count = |installed| super::since(log, installed).map(|ids| ids.len());
        assert_eq!(
            ["3.0-2", "3.0-2+b1", "3.0-1", "2.9-1", "1:1.0-1"].map(count),
            [Some(3), Some(3), Some(4), None, None]
        );
    }
}
