//! What apt and dnf are both asked, and answer with.

use super::{apt::Apt, dnf::Dnf, inventory::Inventory, tools::Tools};
use crate::{
    rollout::round::{
        held::Reason,
        sources::Sources,
        versions::{Scheme, Version, Versions},
    },
    update::{Error, packages::Fixes},
};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// Whose word counts on what the sources offer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    /// That of the last refresh.
    Live,
    /// A copy from when the mirror still had a round, with its downloads.
    Kept(PathBuf),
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
    pub unlabelled: std::collections::BTreeSet<String>,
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Simulate,
    Download,
    Install,
}

#[derive(Clone, Copy)]
pub enum Manager<'a> {
    Apt(Apt<'a>),
    Dnf(Dnf<'a>),
}

macro_rules! either {
    ($manager:expr, $own:ident => $call:expr) => {
        match $manager {
            Manager::Apt($own) => $call,
            Manager::Dnf($own) => $call,
        }
    };
}

impl<'a> Manager<'a> {
    pub fn new(scheme: Scheme, tools: &'a Tools) -> Self {
        match scheme {
            Scheme::Dpkg => Self::Apt(Apt(tools)),
            Scheme::Rpm => Self::Dnf(Dnf(tools)),
        }
    }

    pub fn tools(self) -> &'a Tools {
        either!(self, own => own.0)
    }

    pub fn scheme(self) -> Scheme {
        match self {
            Self::Apt(_) => Scheme::Dpkg,
            Self::Dnf(_) => Scheme::Rpm,
        }
    }

    pub async fn refresh(self) -> Result<(), Error> {
        either!(self, own => own.refresh().await)
    }

    pub async fn inventory(self) -> Result<Inventory, Error> {
        either!(self, own => own.inventory().await)
    }

    pub async fn catalog(self, view: &View) -> Result<Catalog, Error> {
        self.tools().require_locks()?;
        either!(self, own => own.catalog(view).await)
    }

    /// The newest versions that are wanted and can be installed without the refused ones, with all that they need.
    pub async fn resolve(
        self,
        view: &View,
        catalog: &Catalog,
        refused: &Versions,
        reach: Reach,
    ) -> Result<Plan, Error> {
        either!(self, own => own.resolve(view, catalog, refused, reach).await)
    }

    /// What the plan's install would do now.
    pub async fn simulate(self, plan: &Plan) -> Result<Versions, Error> {
        either!(self, own => own.simulate(plan).await)
    }

    pub fn command(self, plan: &Plan, purpose: Purpose) -> Result<Vec<String>, Error> {
        match self {
            Self::Apt(apt) => apt.command(plan, purpose),
            Self::Dnf(dnf) => Ok(dnf.command(plan, purpose)),
        }
    }

    /// A script that links the live view's files into the directory `$1`. `$2` is our cache, and `link` is defined.
    pub fn copy_script(self) -> &'static str {
        match self {
            Self::Apt(_) => super::apt::COPY_VIEW,
            Self::Dnf(_) => super::dnf::COPY_VIEW,
        }
    }

    /// Files that change whenever it gets as far as a package's scripts.
    pub fn records_of_installs(self) -> &'static [&'static str] {
        match self {
            Self::Apt(_) => &["var/lib/dpkg/status"],
            Self::Dnf(_) => &[
                "var/lib/dnf/history.sqlite",
                "var/lib/dnf/history.sqlite-wal",
                "usr/lib/sysimage/libdnf5/transaction_history.sqlite",
                "usr/lib/sysimage/libdnf5/transaction_history.sqlite-wal",
            ],
        }
    }

    pub async fn fixes(self, view: &View, versions: &Versions, installed: &Versions) -> Result<Fixes, Error> {
        match self {
            Self::Apt(apt) => apt.fixes(view, versions, installed).await,
            Self::Dnf(dnf) => dnf.fixes(view, versions).await,
        }
    }

    /// Downloads what `fixes` needs for versions that no turn will download. dnf has it in its lists.
    pub async fn fetch_changelogs(self, held: &Versions) -> Result<(), Error> {
        match self {
            Self::Apt(apt) => apt.fetch_changelogs(held).await,
            Self::Dnf(_) => Ok(()),
        }
    }

    pub fn save_command(self, old: &Versions, directory: &Path) -> Vec<String> {
        either!(self, own => own.save_command(old, directory))
    }

    /// The packages of `staying` keep those versions.
    pub fn restore_command(self, directory: &Path, added: &Versions, staying: &Versions) -> Vec<String> {
        either!(self, own => own.restore_command(directory, added, staying))
    }

    pub async fn tidy(self) -> Result<(), Error> {
        self.tools().require_locks()?;
        either!(self, own => own.tidy().await)
    }
}
