//! Package versions, and the list of them that makes a round.

use crate::rollout::{names::TargetId, text::stable_hash};
use serde::{Deserialize, Serialize};
use std::{cmp::Ordering, collections::BTreeSet, fmt, sync::Arc};

pub const MOST_VERSIONS: usize = 5000;
const LONGEST_LIST: usize = 300 << 10;
const LONGEST_WORD: usize = 200;

/// Whose rules order the versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Dpkg,
    Rpm,
}

impl Scheme {
    pub fn compare(self, left: &str, right: &str) -> Ordering {
        match self {
            Self::Dpkg => deb_version::compare_versions(left, right),
            Self::Rpm => rpm_version::rpm_evr_compare(left, right),
        }
    }

    /// The host has this package, and only in older versions.
    pub fn is_ahead_of(self, installed: &Versions, version: &Version) -> bool {
        let mut own = of_package(installed, version).peekable();
        own.peek().is_some() && own.all(|own| self.is_newer(version, own))
    }

    pub fn is_newer(self, version: &Version, than: &Version) -> bool {
        self.compare(version.number(), than.number()).is_gt()
    }
}

/// One version of one package, as `name architecture number`. No part can be taken for an option or a pattern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Version(Box<str>);

impl Version {
    pub fn new(name: &str, architecture: &str, number: &str) -> Option<Self> {
        let is_plain = |word: &str| {
            word.len() <= LONGEST_WORD
                && word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-._~^:".contains(c))
        };
        let words = [name, architecture, number];
        words.into_iter().all(is_plain).then(|| Self(words.join(" ").into()))
    }

    pub fn parse(line: &str) -> Option<Self> {
        let [name, architecture, number] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        Self::new(name, architecture, number)
    }

    pub fn name(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }

    pub fn architecture(&self) -> &str {
        self.0.split(' ').nth(1).unwrap_or_default()
    }

    pub fn number(&self) -> &str {
        self.0.rsplit(' ').next().unwrap_or_default()
    }

    pub fn number_without_epoch(&self) -> &str {
        self.number().split_once(':').map_or(self.number(), |(_, rest)| rest)
    }

    /// What all versions of its package begin with.
    fn package(&self) -> &str {
        &self.0[..self.0.len() - self.number().len()]
    }

    pub fn line(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Version {
    type Error = NoList;

    fn try_from(line: String) -> Result<Self, NoList> {
        Self::parse(&line).ok_or(NoList::Damaged)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name(), self.number())
    }
}

pub type Versions = BTreeSet<Version>;

/// Those among `all` that are of the same package and architecture.
pub fn of_package<'a>(all: &'a Versions, like: &Version) -> impl Iterator<Item = &'a Version> + Clone + use<'a> {
    let start = Version(like.package().into());
    all.range(&start..).take_while(move |version| version.package() == start.line())
}

/// Those among `all` that have this name, for any architecture.
pub fn of_name<'a>(all: &'a Versions, name: &str) -> impl Iterator<Item = &'a Version> + use<'a> {
    let start = Version(format!("{name} ").into());
    all.range(&start..).take_while(move |version| version.line().starts_with(start.line()))
}

/// The versions that one turn installs. Its id is the same on every host that has the same ones pending.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct List {
    id: TargetId,
    versions: Arc<Versions>,
}

/// Why the list of a round cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum NoList {
    #[error("the manifest in this cluster is too old to keep it; apply `host-upgrader manifest` again")]
    NotGranted,
    #[error("it is missing")]
    Missing,
    #[error("it is damaged")]
    Damaged,
    #[error("it is over the limit of {MOST_VERSIONS} versions and 300 KiB")]
    TooLong,
}

impl List {
    pub fn new(versions: Versions) -> Result<Self, NoList> {
        let text = lines(&versions);
        if versions.len() > MOST_VERSIONS || text.len() > LONGEST_LIST {
            return Err(NoList::TooLong);
        }
        Ok(Self { id: TargetId::of_set(stable_hash(&text)), versions: versions.into() })
    }

    pub fn parse(text: &str) -> Result<Self, NoList> {
        if text.len() > LONGEST_LIST {
            return Err(NoList::TooLong);
        }
        Self::new(text.lines().map(Version::parse).collect::<Option<_>>().ok_or(NoList::Damaged)?)
    }

    /// An edited list no longer fits its id.
    pub fn parse_as(id: &TargetId, text: &str) -> Result<Self, NoList> {
        Some(Self::parse(text)?).filter(|list| list.id == *id).ok_or(NoList::Damaged)
    }

    pub fn id(&self) -> &TargetId {
        &self.id
    }

    pub fn text(&self) -> String {
        lines(&self.versions)
    }
}

impl From<List> for String {
    fn from(list: List) -> Self {
        list.text()
    }
}

impl TryFrom<String> for List {
    type Error = NoList;

    fn try_from(text: String) -> Result<Self, NoList> {
        Self::parse(&text)
    }
}

impl std::ops::Deref for List {
    type Target = Versions;
    fn deref(&self) -> &Versions {
        &self.versions
    }
}

fn lines(versions: &Versions) -> String {
    versions.iter().flat_map(|version| [version.line(), "\n"]).collect()
}
