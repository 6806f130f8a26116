//! What every package manager is asked.

use super::{
    apt::Apt, dnf::Dnf, first_seen, fixes::Fixes, inventory::Inventory, kept, room, rpm::Rpm, tools::Tools,
    zypper::Zypper,
};
use crate::{
    base::clock,
    rollout::round::{
        Catalog, Download, FirstSeen, Kept, List, PackageManager, Plan, Reach, Retreat, Scheme, Version, Versions, View,
    },
    update::Error,
};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Simulate,
    Download,
    Install,
}

/// One change back to saved versions.
#[derive(Default)]
pub struct Restore {
    pub files: Vec<PathBuf>,
    pub removes: Versions,
    /// These keep their versions.
    pub staying: Versions,
    /// The names of the packages that the host had before, and has no longer.
    pub gone: BTreeSet<String>,
    /// The directories in which `records_script` ran before each of the installs, the newest first.
    pub records: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Apt,
    Dnf,
    Zypper,
}

#[derive(Clone, Copy)]
pub enum Manager<'a> {
    Apt(Apt<'a>),
    Dnf(Dnf<'a>),
    Zypper(Zypper<'a>),
}

macro_rules! each {
    ($manager:expr, $own:ident => $call:expr) => {
        match $manager {
            Manager::Apt($own) => $call,
            Manager::Dnf($own) => $call,
            Manager::Zypper($own) => $call,
        }
    };
}

/// For what is asked of dpkg or rpm.
macro_rules! either {
    ($manager:expr, $own:ident => $call:expr) => {
        match $manager {
            Manager::Apt($own) => $call,
            Manager::Dnf(Dnf(tools)) | Manager::Zypper(Zypper(tools)) => {
                let $own = Rpm(tools);
                $call
            }
        }
    };
}

impl Program {
    pub fn scheme(self) -> Scheme {
        if self == Self::Apt { Scheme::Dpkg } else { Scheme::Rpm }
    }
}

impl<'a> Manager<'a> {
    pub fn new(program: Program, tools: &'a Tools) -> Self {
        match program {
            Program::Apt => Self::Apt(Apt(tools)),
            Program::Dnf => Self::Dnf(Dnf(tools)),
            Program::Zypper => Self::Zypper(Zypper(tools)),
        }
    }

    pub fn tools(self) -> &'a Tools {
        either!(self, own => own.0)
    }

    pub async fn refresh(self) -> Result<(), Error> {
        each!(self, own => own.refresh().await)
    }

    pub async fn inventory(self) -> Result<Inventory, Error> {
        either!(self, own => own.inventory().await)
    }

    /// What the plan's install would do now.
    pub async fn simulate(self, plan: &Plan) -> Result<Versions, Error> {
        each!(self, own => own.simulate(plan).await)
    }

    pub fn command(self, plan: &Plan, purpose: Purpose) -> Result<Vec<String>, Error> {
        match self {
            Self::Apt(apt) => apt.command(plan, purpose),
            Self::Dnf(dnf) => Ok(dnf.command(plan, purpose)),
            Self::Zypper(zypper) => Ok(zypper.command(plan, purpose)),
        }
    }

    /// A script that links the live view's files into the directory `$1`. `$2` is our cache, and `link` is defined.
    pub fn copy_script(self) -> &'static str {
        match self {
            Self::Apt(_) => super::apt::COPY_VIEW,
            Self::Dnf(_) => super::dnf::COPY_VIEW,
            Self::Zypper(_) => super::zypper::COPY_VIEW,
        }
    }

    /// Files that change whenever it gets as far as a package's scripts.
    pub fn records_of_installs(self) -> &'static [&'static str] {
        match self {
            Self::Apt(_) => &["var/lib/dpkg/status"],
            Self::Zypper(_) => &["var/log/zypp/history"],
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
            Self::Zypper(zypper) => zypper.fixes(view, versions).await,
        }
    }

    /// Downloads what `fixes` needs for versions that no turn will download. The others have it in their lists.
    pub async fn fetch_changelogs(self, held: &Versions) -> Result<(), Error> {
        match self {
            Self::Apt(apt) => apt.fetch_changelogs(held).await,
            Self::Dnf(_) | Self::Zypper(_) => Ok(()),
        }
    }

    pub fn save_command(self, old: &Versions, directory: &Path) -> Vec<String> {
        each!(self, own => own.save_command(old, directory))
    }

    /// A script that saves in its directory what a restore needs to know of the time before an install.
    pub fn records_script(self) -> &'static str {
        match self {
            Self::Apt(_) => super::apt::undo::SAVE_RECORDS,
            Self::Dnf(_) | Self::Zypper(_) => ":",
        }
    }

    pub fn restore_command(self, restore: &Restore) -> Result<Vec<String>, Error> {
        match self {
            Self::Apt(apt) => apt.restore_command(restore),
            Self::Dnf(_) | Self::Zypper(_) => Ok(Rpm(self.tools()).restore_command(restore)),
        }
    }

    /// Changes nothing, and fails unless the restore would change exactly what `retreat` says.
    pub async fn try_restore(self, restore: &Restore, retreat: &Retreat) -> Result<(), Error> {
        either!(self, own => own.try_restore(restore, retreat).await)
    }

    /// The names of the packages that an install adds a version to, and replaces none of.
    pub async fn side_by_side(self) -> Result<BTreeSet<String>, Error> {
        match self {
            Self::Apt(_) => Ok(BTreeSet::new()),
            Self::Dnf(_) | Self::Zypper(_) => Rpm(self.tools()).side_by_side().await,
        }
    }

    /// Fails while a package is only half installed.
    pub async fn require_whole(self) -> Result<(), Error> {
        either!(self, own => own.require_whole().await)
    }

    pub async fn finish_command(self, set: &Versions) -> Result<Vec<String>, Error> {
        match self {
            Self::Apt(apt) => apt.finish_command(set),
            Self::Dnf(_) | Self::Zypper(_) => Rpm(self.tools()).finish_command(set).await,
        }
    }

    pub async fn tidy(self) -> Result<(), Error> {
        self.tools().require_locks()?;
        each!(self, own => own.tidy().await)
    }
}

impl PackageManager for Manager<'_> {
    type Error = Error;

    async fn catalog(&self, view: &View) -> Result<Catalog, Error> {
        self.tools().require_locks()?;
        each!(self, own => own.catalog(view).await)
    }

    async fn resolve(&self, view: &View, catalog: &Catalog, refused: &Versions, reach: Reach) -> Result<Plan, Error> {
        each!(self, own => own.resolve(view, catalog, refused, reach).await)
    }

    async fn download(&self, plan: &Plan) -> Result<Download, Error> {
        match self.tools().output("downloading packages", self.command(plan, Purpose::Download)?).await {
            Ok(output) => Ok(Download::Done { growth: room::growth(&output) }),
            Err(busy @ Error::Busy(_)) => Err(busy),
            Err(error) => Ok(Download::Failed(error.to_string())),
        }
    }

    fn note_sights(&self, offered: Versions, stays: impl Fn(&Version) -> bool) -> Result<FirstSeen, Error> {
        let min_age = self.tools().settings.rules.min_age;
        match first_seen::note(&self.tools().host.places, offered, stays, min_age, clock::wall()) {
            (_, Err(error)) if !min_age.is_zero() => {
                Err(format!("update.min-age cannot keep track of versions: {error}").into())
            }
            (seen, _) => Ok(seen),
        }
    }

    fn kept(&self) -> Vec<Kept> {
        kept::all(self.tools())
    }

    async fn keep(&self, list: &List) -> Result<Kept, Error> {
        kept::make(*self, list).await
    }

    async fn drop_kept(&self, kept: &Kept) -> Result<(), Error> {
        kept::remove(self.tools(), kept).await
    }
}
