//! What is installed, and what an install has changed.

use crate::rollout::round::{Change, Sources, Version, Versions, of_package};
use std::collections::BTreeSet;

/// A line is `name version` as people see it, then after tabs any state, the `Version` and the source package.
#[derive(PartialEq, Eq)]
pub struct Inventory(pub String);

impl Inventory {
    pub fn versions(&self) -> Versions {
        self.0.lines().filter_map(|line| Version::parse(line.split('\t').nth(2)?)).collect()
    }

    pub fn sources(&self) -> Sources {
        let source = |line| match str::split(line, '\t').collect::<Vec<_>>()[..] {
            [_, _, version, source] => {
                // rpm names a file: `openssh-8.7p1-38.el9.src.rpm`.
                let name = source.strip_suffix(".rpm").map_or(Some(source), |file| file.rsplitn(3, '-').nth(2));
                version.split(' ').next().zip(name)
            }
            _ => None,
        };
        self.0.lines().filter_map(source).collect()
    }

    fn names(&self) -> BTreeSet<&str> {
        self.0.lines().filter_map(|line| line.split('\t').next()).collect()
    }

    pub fn new_since(&self, before: &Self) -> Vec<String> {
        self.names().difference(&before.names()).map(|name| (*name).into()).collect()
    }

    pub fn changes_since(&self, before: &Self) -> Vec<Change> {
        let (before, after) = (before.versions(), self.versions());
        let (gone, new): (Versions, Versions) = (&before - &after, &after - &before);
        let change = |version: &Version, before: Option<&Version>, after: Option<&Version>| Change {
            name: version.name().into(),
            architecture: version.architecture().into(),
            before: before.map(|version| version.number().into()),
            after: after.map(|version| version.number().into()),
        };
        let arrived = new.iter().map(|version| change(version, of_package(&gone, version).next(), Some(version)));
        let removed = gone.iter().filter(|version| of_package(&new, version).next().is_none());
        arrived.chain(removed.map(|version| change(version, Some(version), None))).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_package_managers_name_the_source() {
        let lines =
            "a 1\tii \tssh-server amd64 1\topenssh\nb 1\t\tkernel-core x86_64 5-1\tkernel-5.14.0-1.el9.src.rpm\n";
        let sources = super::Inventory(lines.into()).sources();
        assert_eq!(["ssh-server", "kernel-core"].map(|name| sources.of(name)), [Some("openssh"), Some("kernel")]);
    }
}
