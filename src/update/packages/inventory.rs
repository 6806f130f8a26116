//! What is installed, and what an install has changed.

use crate::rollout::{
    round::versions::{Version, Versions, of_package},
    status::history::Change,
};
use std::collections::BTreeSet;

/// A line is `name version` as people see it, then after tabs any state, and the `Version`. An older release, whose
/// install this one may finish, leaves out the last.
#[derive(PartialEq, Eq)]
pub struct Inventory(pub String);

impl Inventory {
    pub fn versions(&self) -> Versions {
        self.0.lines().filter_map(|line| Version::parse(line.split('\t').nth(2)?)).collect()
    }

    fn names(&self) -> BTreeSet<&str> {
        self.0.lines().filter_map(|line| line.split('\t').next()).collect()
    }

    pub fn new_since(&self, before: &Self) -> Vec<String> {
        self.names().difference(&before.names()).map(|name| (*name).into()).collect()
    }

    pub fn changes_since(&self, before: &Self) -> Vec<Change> {
        let (before, after) = (before.versions(), self.versions());
        if before.is_empty() {
            return Vec::new();
        }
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
