//! The packages that a node runs and has yet to take, as hashes on its Node. A pool that follows goes by these where the
//! record of rounds has lost a round, or says more than is still true.

use crate::rollout::{
    cluster::Node,
    format::{Stored, decode},
    round::{Choice, Version},
    text::stable_hash,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const RUNS: &str = "host-upgrader/runs";
/// What a node leaves out past this, it does not vouch for.
const MOST_PACKAGES: usize = 5000;
const MOST_DATES: usize = 64;
const PACKAGE_BITS: u32 = 28;
const NUMBER_BITS: u32 = 20;
const BYTES: usize = (PACKAGE_BITS + NUMBER_BITS) as usize / 8;

/// The hash of a package, and then that of its version's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Print(u64);

/// Sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Prints(Vec<Print>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Runs {
    /// By the time since which it has had them, the oldest first.
    installed: Vec<(Timestamp, Prints)>,
    awaited: Prints,
}

impl Stored for Runs {
    const VERSION: u64 = 1;
}

impl Print {
    fn of(version: &Version) -> Self {
        let short = |text: &str, bits: u32| stable_hash(text) % ((1 << bits) - 1);
        let package = short(&format!("{} {}", version.name(), version.architecture()), PACKAGE_BITS);
        Self(package << NUMBER_BITS | short(version.number(), NUMBER_BITS))
    }

    fn package(self) -> u64 {
        self.0 >> NUMBER_BITS
    }
}

impl Prints {
    fn has(&self, print: Print) -> bool {
        self.0.binary_search(&print).is_ok()
    }
}

impl FromIterator<Print> for Prints {
    fn from_iter<I: IntoIterator<Item = Print>>(prints: I) -> Self {
        let mut prints: Vec<_> = prints.into_iter().take(MOST_PACKAGES).collect();
        prints.sort_unstable();
        Self(prints)
    }
}

impl From<Prints> for String {
    fn from(prints: Prints) -> Self {
        let bytes = prints.0.iter().flat_map(|print| print.0.to_le_bytes().into_iter().take(BYTES));
        BASE64_STANDARD.encode(bytes.collect::<Vec<_>>())
    }
}

impl TryFrom<String> for Prints {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read = |bytes: &[u8]| Print(bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)));
        Ok(BASE64_STANDARD.decode(text)?.chunks(BYTES).map(read).collect())
    }
}

impl Runs {
    /// `None` on a host without packages, and under a daemon that does not publish them.
    pub fn of(node: &Node) -> Option<Self> {
        decode(node.annotations.get(RUNS)?).ok()
    }

    /// What the host has now. Whatever `before` does not date is dated `now`.
    pub fn renewed(before: Option<Self>, choice: &Choice, now: Timestamp) -> Self {
        let is_unwanted = |version: &Version| {
            let mut held = choice.held.iter().filter(|held| held.reason.is_installed());
            held.any(|held| held.name == version.name() && held.version.as_deref() == Some(version.number()))
        };
        let all: Prints = choice.installed.iter().filter(|version| !is_unwanted(version)).map(Print::of).collect();
        let mut installed = before.unwrap_or_default().installed;
        let new = all.0.iter().copied().filter(|print| !installed.iter().any(|(_, known)| known.has(*print)));
        installed.push((now, new.collect()));
        installed.iter_mut().for_each(|(_, prints)| prints.0.retain(|print| all.has(*print)));
        installed.retain(|(_, prints)| !prints.0.is_empty());
        // The later date errs towards waiting.
        while installed.len() > MOST_DATES {
            let (_, oldest) = installed.remove(0);
            installed[0].1 = oldest.0.iter().chain(&installed[0].1.0).copied().collect();
        }
        Self { installed, awaited: choice.awaited.iter().map(Print::of).collect() }
    }

    /// Since when it has had this very version.
    pub fn since(&self, version: &Version) -> Option<Timestamp> {
        let print = Print::of(version);
        self.installed.iter().find(|(_, prints)| prints.has(print)).map(|(since, _)| *since)
    }

    pub fn awaits(&self, version: &Version) -> bool {
        self.awaited.has(Print::of(version))
    }

    /// In any version.
    pub fn has_package(&self, version: &Version) -> bool {
        let package = Print::of(version).package();
        self.installed.iter().any(|(_, prints)| prints.0.binary_search_by_key(&package, |it| it.package()).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::format::encode;

    #[test]
    fn a_version_keeps_its_date_and_no_date_moves_back() {
        let version = |name: usize| Version::new(&format!("p{name}"), "amd64", "1").unwrap();
        let at = |second: usize| Timestamp::from_second(second as i64).unwrap();
        let (mut choice, mut runs) = (Choice::default(), None);
        for step in 0..=MOST_DATES {
            choice.installed.insert(version(step));
            runs = decode(&encode(&Runs::renewed(runs, &choice, at(step)))).ok();
        }
        let runs = runs.unwrap();
        assert_eq!([0, 1, 2, 99].map(|name| runs.since(&version(name))), [Some(at(1)), Some(at(1)), Some(at(2)), None]);
        assert_eq!(Runs::renewed(Some(runs.clone()), &choice, at(999)), runs);
        let other = |line| Version::parse(line).unwrap();
        assert_eq!((runs.since(&other("p3 amd64 2")), runs.has_package(&other("p3 amd64 2"))), (None, true));
        assert!(!runs.has_package(&other("p3 arm64 1")));
    }
}
