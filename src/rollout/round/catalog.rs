//! What a package manager is asked while a set is chosen, and what it answers with.

use super::{FirstSeen, List, Reason, Sources, Version, Versions};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

/// Whose word counts on what the sources offer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum View {
    /// That of the last refresh.
    Live,
    /// A copy from when the mirror still had a round, with its downloads, by its name.
    Kept(String),
}

#[derive(Clone, Default)]
pub struct Catalog {
    pub installed: Versions,
    pub sources: Sources,
    /// The newer versions of installed packages that the host's own settings would take.
    pub offered: Versions,
    /// Those of them that are in scope. The rest come only as dependencies.
    pub wanted: Versions,
    /// Other versions that the sources have, and that must never be chosen.
    pub foreign: Versions,
    /// A phased rollout of these has been stopped, which no older copy of the lists knows.
    pub withdrawn: Versions,
    /// Why the manager keeps a version back, where it says. One that is not wanted may be a fix, and is out of reach.
    pub reasons: BTreeMap<Version, Reason>,
    /// The sources that do not say which of their updates are fixes.
    pub unlabelled: BTreeSet<String>,
    /// Why this host gets no security updates at all.
    pub cut_off: Option<String>,
    /// An emergency has left only its fix among the wanted.
    pub is_narrowed: bool,
}

impl Catalog {
    /// Without globs it stays whole.
    pub fn narrowed_to(mut self, globs: &[String]) -> Self {
        self.is_narrowed = !globs.is_empty();
        self.wanted.retain(|version| globs.is_empty() || self.sources.is_named(globs, version.name()));
        self
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Usual,
    /// Whatever the pool has taken is past its phased rollout.
    Unphased,
    /// To find out what `packages.exclude` keeps back.
    WithExcluded,
}

/// An install that has been worked out and not begun.
#[derive(Clone, Debug)]
pub struct Plan {
    /// With new dependencies.
    pub versions: Versions,
    pub view: View,
    /// What has the manager choose these.
    pub arguments: Vec<String>,
}

impl Plan {
    pub fn of(versions: Versions, view: &View) -> Self {
        Self { versions, view: view.clone(), arguments: Vec::new() }
    }
}

/// Downloads that outlast the mirror's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kept {
    pub view: View,
    /// What is downloaded there. `None` for a copy that was never finished.
    pub list: Option<List>,
}

pub enum Download {
    /// The install takes so many more bytes of the disk.
    Done {
        growth: u64,
    },
    Failed(String),
}

/// apt or dnf on a host, and one in memory in the searches.
pub trait PackageManager {
    type Error: From<String> + fmt::Display;

    async fn catalog(&self, view: &View) -> Result<Catalog, Self::Error>;

    /// The newest versions that are wanted and can be installed without the refused ones, with all that they need.
    async fn resolve(
        &self,
        view: &View,
        catalog: &Catalog,
        refused: &Versions,
        reach: Reach,
    ) -> Result<Plan, Self::Error>;

    async fn download(&self, plan: &Plan) -> Result<Download, Self::Error>;

    /// Returns when each was first on offer. It also remembers those of which `stays` says so.
    fn note_sights(&self, offered: Versions, stays: impl Fn(&Version) -> bool) -> Result<FirstSeen, Self::Error>;

    fn kept(&self) -> Vec<Kept>;

    /// The live view must have the list downloaded.
    async fn keep(&self, list: &List) -> Result<Kept, Self::Error>;

    async fn drop_kept(&self, kept: &Kept) -> Result<(), Self::Error>;
}
