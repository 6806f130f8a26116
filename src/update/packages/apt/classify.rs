//! Sorting the versions in apt's sources: those to take, those that may come along, and the fixes that are out of reach.

use super::{
    answers,
    policy::{Release, Releases, Row, Table},
    scope::Scope,
};
use crate::rollout::round::{Catalog, Exclusions, Reason};
use std::collections::BTreeSet;

/// What the versions of any package are judged by.
pub struct Judge {
    pub native: String,
    pub scope: Scope,
    pub exclude: Exclusions,
    pub releases: Releases,
    /// Of the host's own release, such as "bookworm".
    pub codename: Option<String>,
}

impl Judge {
    fn sources_of(&self, row: &Row<'_>) -> impl Iterator<Item = &Release> {
        row.sources.iter().filter_map(|source| self.releases.get(*source))
    }

    fn publishers_of(&self, row: &Row<'_>) -> BTreeSet<&str> {
        self.sources_of(row).map(Release::publisher).collect()
    }

    /// A host may list the sources of the next release too, whose fixes are not for it.
    fn has_fixes_for_host(&self, source: &Release) -> bool {
        let is_own = |source: &Release| self.codename.as_deref() == Some(source.codename());
        let has_own = self.releases.values().any(|other| other.is_security() && is_own(other));
        source.is_security() && (is_own(source) || source.codename().is_empty() || !has_own)
    }

    /// Its publisher has no source for security, so any of its updates may be a fix.
    fn is_unlabelled(&self, source: &Release) -> bool {
        let mut siblings = self.releases.values().filter(|other| other.publisher() == source.publisher());
        !siblings.any(|other| other.is_security() || self.scope.counts(other))
    }

    /// A build that the host prefers, such as one for FIPS, is never replaced by a lower version of someone else's.
    fn is_outranked(&self, row: &Row<'_>, table: &Table<'_>) -> bool {
        table.candidate().is_some_and(|candidate| {
            row.priority < candidate.priority && self.publishers_of(row).is_disjoint(&self.publishers_of(candidate))
        })
    }

    /// If no source has the installed version any longer, it may have come from anyone.
    fn has_same_publisher(&self, row: &Row<'_>, table: &Table<'_>) -> bool {
        let own = table.installed().map(|installed| self.publishers_of(installed));
        own.is_some_and(|own| own.is_empty() || !own.is_disjoint(&self.publishers_of(row)))
    }

    /// It is within the scope. A runtime gets its patch releases from whoever it came from.
    fn counts(&self, row: &Row<'_>, table: &Table<'_>) -> bool {
        self.sources_of(row).any(|source| self.scope.counts(source))
            || self.exclude.takes_patches_of(table.name) && self.has_same_publisher(row, table)
    }

    /// Why a version that will not be taken should be reported all the same.
    fn reason_to_report(&self, row: &Row<'_>, table: &Table<'_>, is_allowed: bool) -> Option<Reason> {
        let is_pinned = row.is_pinned() || table.candidate().is_some_and(Row::is_pinned);
        let is_unlabelled = self.sources_of(row).all(|source| self.is_unlabelled(source));
        let is_fix = self.sources_of(row).any(|source| self.has_fixes_for_host(source));
        match (is_fix, is_allowed) {
            (true, false) if is_pinned => Some(Reason::Preferences),
            (true, false) => Some(Reason::Outranked),
            (true, true) => Some(Reason::SourceNotAllowed),
            (false, true) => is_unlabelled.then_some(Reason::OutOfScope),
            (false, false) => {
                let may_be_fix = self.counts(row, table) || is_unlabelled && self.has_same_publisher(row, table);
                (is_pinned && may_be_fix).then_some(Reason::Preferences)
            }
        }
    }

    /// The publishers of the installed version and of its updates that do not say which are fixes.
    fn unlabelled_publishers(&self, table: &Table<'_>) -> Vec<String> {
        let allowed = table.choices().into_iter().filter_map(|(row, is_allowed)| is_allowed.then_some(row));
        let sources = table.installed().into_iter().chain(allowed).flat_map(|row| self.sources_of(row));
        sources.filter(|source| self.is_unlabelled(source)).map(|source| source.publisher().into()).collect()
    }

    pub fn classify(&self, table: &Table<'_>, catalog: &mut Catalog) {
        catalog.unlabelled.extend(self.unlabelled_publishers(table));
        // As apt does, a version counts as a security update if any since the installed one is.
        let mut includes_fix = false;
        for (row, is_allowed) in table.choices().into_iter().rev() {
            let Some(version) = answers::version_of(table.name, row.number, &self.native) else { continue };
            let is_allowed = is_allowed && !self.is_outranked(row, table);
            let counts = self.counts(row, table);
            includes_fix |= counts && is_allowed;
            let is_usable = is_allowed && (counts || self.scope.takes_other_sources());
            let is_fix = is_usable && includes_fix;
            let (is_forbidden, is_withdrawn) = (self.scope.forbids(version.name()), row.phase == Some(0));
            let reason = match is_fix {
                false => self.reason_to_report(row, table, is_allowed).filter(|_| table.is_upgrade(row)),
                true if is_forbidden => Some(Reason::Blacklisted),
                true if !self.scope.wants(version.name()) => Some(Reason::NotWhitelisted),
                true => row.phase.map(|_| Reason::Phased),
            };
            catalog.reasons.extend(reason.map(|reason| (version.clone(), reason)));
            catalog.wanted.extend((is_fix && self.scope.wants(version.name())).then(|| version.clone()));
            catalog.withdrawn.extend(is_withdrawn.then(|| version.clone()));
            if is_usable && !is_forbidden && !is_withdrawn { &mut catalog.offered } else { &mut catalog.foreign }
                .insert(version);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::policy, *};

    const SOURCES: [(&str, &str); 8] = [
        ("main", "o=Debian,a=stable,n=bookworm,l=Debian"),
        ("security", "o=Debian,a=stable-security,n=bookworm-security,l=Debian-Security"),
        ("next", "o=Debian,a=testing-security,n=trixie-security,l=Debian-Security"),
        ("backports", "o=Debian Backports,a=stable-backports,n=bookworm-backports"),
        ("docker", "o=Docker,a=bookworm,l=Docker CE"),
        ("kubernetes", "o=obs://kubernetes,l=kubernetes"),
        ("fips", "o=UbuntuFIPSUpdates,a=jammy-updates,n=jammy"),
        ("realtime", "o=UbuntuRealtimeKernel,a=jammy,n=jammy"),
    ];

    /// A row is `VERSION PRIORITY SOURCE [PRIORITY OF THE SOURCE]`, and version 1 is installed.
    fn outcome(name: &str, candidate: &str, rows: &[&str]) -> String {
        let source = |(name, fields)| format!(" 500 http://{name} ./ Packages\n     release {fields}\n");
        let releases = policy::releases(&SOURCES.map(source).concat());
        let exclude = Exclusions { named: Vec::new(), kubernetes: crate::rollout::round::Kubernetes::Runtime };
        let judge = Judge {
            native: "any".into(),
            scope: Scope::Security,
            exclude,
            releases,
            codename: Some("bookworm".into()),
        };
        let mut text = format!("{name}:\n  Candidate: {candidate}\n  Version table:\n");
        for row in rows {
            let (row, phase) =
                row.split_once(" (").map_or((*row, String::new()), |(row, phase)| (row, format!(" ({phase}")));
            let words: Vec<_> = row.split(' ').collect();
            let mark = if words[0] == "1" { " *** " } else { "     " };
            let of_source = words.get(3).unwrap_or(&words[1]);
            text += &format!(
                "{mark}{} {}{phase}\n        {of_source} http://{} ./ Packages\n",
                words[0], words[1], words[2]
            );
        }
        let mut catalog = Catalog::default();
        judge.classify(&policy::tables(&text)[0], &mut catalog);
        let taken = catalog.wanted.intersection(&catalog.offered).map(|version| format!("take {}", version.number()));
        let reported = catalog.reasons.iter().map(|(version, reason)| format!("{reason:?} {}", version.number()));
        taken.chain(reported).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn whatever_may_be_a_fix_is_taken_or_reported() {
        for (name, candidate, rows, expected) in [
            ("a", "2", &["2 500 security", "1 500 main"][..], "take 2"),
            ("a", "2", &["2 500 main", "1 500 main"], ""),
            ("a", "1", &["2 100 backports", "1 500 main"], ""),
            ("a", "1", &["2 500 security", "1 990 main"], "Outranked 2"),
            ("a", "1", &["2 500 next", "1 990 main"], ""),
            ("a", "1", &["2 -1 security 500", "1 500 main"], "Preferences 2"),
            ("a", "1", &["2 500 security", "1 700 main 500"], "Preferences 2"),
            ("kubelet", "2", &["2 500 kubernetes", "1 500 kubernetes"], "OutOfScope 2"),
            ("kubelet", "1", &["2 500 kubernetes", "1 1001 kubernetes 500"], "Preferences 2"),
            ("containerd.io", "1", &["2 500 docker", "1 1001 docker 500"], "Preferences 2"),
            ("a", "1", &["2 100 backports", "1 1001 main 500"], ""),
            ("containerd.io", "2", &["2 500 docker", "1 500 docker"], "take 2"),
            ("runc", "2", &["2 500 main", "1 500 main"], "take 2"),
            ("runc", "2", &["2 500 docker", "1 500 main"], "OutOfScope 2"),
            ("runc", "2", &["2 500 docker", "1 100 gone"], "take 2"),
            ("linux-fips", "2", &["2 1001 fips", "1 1001 fips"], "take 2"),
            ("linux-realtime", "2", &["2 500 realtime", "1 500 realtime"], "take 2"),
            ("openssl", "3", &["3 1001 docker", "2 500 security", "1 100 gone"], "Preferences 2, OutOfScope 3"),
            ("a", "2", &["2 500 security (phased 0%)", "1 500 main"], "Phased 2"),
            ("a", "2", &["2 500 security (phased 10%)", "1 500 main"], "take 2, Phased 2"),
        ] {
            assert_eq!(outcome(name, candidate, rows), expected, "{name} {rows:?}");
        }
    }
}
