//! What apt, dnf and zypper hosts have in common: refresh and download at any time, install only the set that was judged, and
//! never take a failure for "up to date" or "reboot needed".

pub mod apt;
mod dnf;
mod first_seen;
mod fixes;
mod install;
mod inventory;
mod kept;
pub mod kernel;
mod manager;
mod reboot;
mod restart;
mod revert;
mod room;
mod rpm;
mod saved;
pub mod tools;
mod undo;
mod zypper;

pub use install::{INSTALL, forget_install, has_install};
pub use manager::Program;
pub use restart::is_restarting;

use super::{Advice, Error, Finding};
use crate::{
    base::{clock, settings::UpdateSettings},
    host::{Host, file_watch, files},
    rollout::{
        names::TargetId,
        round::{
            Choice, Held, KnownRounds, Lacking, List, PackageManager, Reach, Reason, Resolution, Scheme, Settings,
            Versions, View, resolution,
        },
        target::{Kind, Target},
        text::{few, matches_any},
    },
};
use fixes::Fixes;
use install::Prepared;
use manager::Manager;
use revert::PlannedRevert;
use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::SystemTime,
};
use tokio::sync::{Mutex, Notify};
use tools::Tools;

const CHANGED: &str = "the pending packages have changed";
/// The list of the last survey, for commands.
const PENDING: &str = "pending-list";

/// Its sources without security labels, for `doctor`.
const UNLABELLED: &str = "unlabelled-sources";
/// When one of these changes, what was worked out no longer holds. dnf's lists are our own.
const DATABASES: [&str; 6] = [
    "var/lib/dpkg/status",
    "var/lib/apt/lists",
    "var/lib/rpm/Packages",
    "var/lib/rpm/rpmdb.sqlite",
    "usr/lib/sysimage/rpm/rpmdb.sqlite",
    "usr/lib/sysimage/rpm/Packages.db",
];

/// A survey, and what it rests on.
struct Surveyed {
    survey: Resolution,
    revert: Option<PlannedRevert>,
    /// The reboots that only a command can find.
    reboots: Vec<Target>,
    lacking: Arc<Vec<Lacking>>,
    guide: Option<KnownRounds>,
    database_changed: Option<SystemTime>,
}

pub struct Packages {
    tools: Tools,
    program: Program,
    pub scheme: Scheme,
    /// `None` after a start or an install, until the node is free to choose again.
    pub guide: RefCell<Option<KnownRounds>>,
    /// Held while any command runs.
    survey: Mutex<Option<Surveyed>>,
    prepared: Cell<Option<Prepared>>,
    /// The set for which the old versions have been fetched since the last check.
    saved_for: Cell<Option<TargetId>>,
    fixes: Cell<(Versions, Fixes)>,
}

impl Packages {
    pub fn new(host: Host, settings: UpdateSettings, program: Program) -> Self {
        let scheme = program.scheme();
        let (guide, survey, prepared, saved_for, fixes, lot) = Default::default();
        Self { tools: Tools { host, settings, lot }, program, scheme, guide, survey, prepared, saved_for, fixes }
    }

    fn manager(&self) -> Manager<'_> {
        Manager::new(self.program, &self.tools)
    }

    fn database_changed(&self) -> Option<SystemTime> {
        DATABASES.iter().filter_map(|file| files::modified(&self.tools.host.places.root.join(file))).max()
    }

    fn still_holds(&self, surveyed: &Surveyed) -> bool {
        surveyed.database_changed == self.database_changed() && surveyed.guide == *self.guide.borrow()
    }

    async fn take_survey(&self) -> Result<Surveyed, Error> {
        let guide = self.guide.borrow().clone();
        guide.iter().for_each(|guide| self.tools.lot.borrow_mut().clone_from(&guide.lot));
        let UpdateSettings { rules, exclude, .. } = &self.tools.settings;
        let settings = Settings { rules, exclude, scheme: self.scheme };
        let mut survey = resolution::resolve(&self.manager(), settings, guide.as_ref(), clock::wall()).await?;
        let choice = Arc::make_mut(&mut survey.choice);
        if let Some(guide) = &guide {
            self.keep_replaced(guide, choice, survey.growth).await;
        }
        choice.ways_back = self.ways_back(choice);
        let revert = if let Some(guide) = &guide { self.plan_revert(guide, choice).await? } else { None };
        let reboots = reboot::ask(self.manager(), None).await?;
        self.tools.write(UNLABELLED, &few(&survey.unlabelled)).ok();
        let list = survey.choice.list.as_ref().map(List::text).unwrap_or_default();
        files::replace(&self.tools.scratch(PENDING), &list, files::Durability::Volatile).ok();
        let lacking = self.describe(&survey).await;
        Ok(Surveyed { survey, revert, reboots, lacking, guide, database_changed: self.database_changed() })
    }

    /// A failure costs only the way back, and `revert` then says so.
    async fn keep_replaced(&self, guide: &KnownRounds, Choice { list, installed, .. }: &Choice, growth: u64) {
        let mut kept = self.save_ahead(list.as_ref(), installed).await;
        if list.is_some() && guide.revert.is_none() {
            kept = kept.and(self.make_room(growth).await);
        }
        kept.inspect_err(|error| tracing::warn!("Cannot keep the packages that an install would replace: {error}"))
            .ok();
    }

    fn needs_drain(&self, package: &str) -> bool {
        matches_any(&self.tools.settings.drain_for, package) || self.tools.settings.exclude.takes_patches_of(package)
    }

    pub fn need_of_firmware(&self) -> Option<String> {
        reboot::need_of_firmware(&self.tools)
    }

    async fn describe(&self, survey: &Resolution) -> Arc<Vec<Lacking>> {
        let mut known = self.fixes.take();
        let lacking = fixes::describe(self.manager(), survey, &mut known).await;
        self.fixes.set(known);
        lacking.into()
    }

    /// No turn downloads what is held back. A failure only leaves its CVE ids unknown.
    async fn look_up_held(&self, surveyed: &mut Surveyed) {
        let is_held = |reason: &Reason| !reason.is_installed();
        let held = surveyed.survey.lacking.iter().filter(|(.., reason)| reason.as_ref().is_some_and(is_held));
        let held: Versions = held.map(|(version, ..)| version.clone()).collect();
        if self.manager().fetch_changelogs(&held).await.is_ok() && !held.is_empty() {
            surveyed.lacking = self.describe(&surveyed.survey).await;
        }
    }

    fn install_target(&self, list: &List) -> Target {
        let mut names: Vec<_> = list.iter().map(|version| version.name()).collect();
        names.dedup();
        let (disruptive, harmless): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| self.needs_drain(name));
        let kind = if disruptive.is_empty() { Kind::LivePackages } else { Kind::Packages };
        Target::new(kind, list.id().to_string(), &format!("packages {}", few(disruptive.iter().chain(&harmless))))
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        let mut cached = self.survey.lock().await;
        let is_current = |surveyed: &Surveyed| {
            self.still_holds(surveyed) && surveyed.survey.choice.expiry().is_none_or(|expiry| clock::wall() < expiry)
        };
        let surveyed = match cached.take().filter(is_current) {
            Some(surveyed) => surveyed,
            None => self.take_survey().await?,
        };
        self.finding(cached.insert(surveyed))
    }

    /// Runs nothing, so the offer is unknown unless the last survey still holds.
    pub fn recall(&self) -> Result<Finding, Error> {
        let cached = self.survey.try_lock().ok();
        let current = cached.as_deref().and_then(Option::as_ref).filter(|surveyed| self.still_holds(surveyed));
        current.map_or(Ok(Finding::default()), |surveyed| self.finding(surveyed))
    }

    /// What a first survey would offer by the lists that the host has now, with no regard to the pool's rounds.
    pub async fn preview(&self) -> Result<Finding, Error> {
        let manager = self.manager();
        let catalog = manager.catalog(&View::Live).await?;
        let refused = catalog
            .offered
            .iter()
            .filter(|version| self.tools.settings.rules.against_upgrade(version, &catalog.installed).is_some())
            .cloned()
            .collect();
        let plan = manager.resolve(&View::Live, &catalog, &refused, Reach::Usual).await?;
        let list = List::new(plan.versions).ok().filter(|list| !list.is_empty());
        let install = list.as_ref().map(|list| self.install_target(list));
        Ok(Finding {
            choice: Choice { list, ..Choice::default() }.into(),
            ..Finding::of(install.into_iter().chain(reboot::targets(&self.tools, &[])?))
        })
    }

    /// By the daemon's last survey.
    pub fn advice(&self) -> Option<Advice> {
        let sources = self.tools.note(UNLABELLED).filter(|sources| !sources.is_empty())?;
        Some(Advice::Warning {
            detail: format!(
                "no update counts as security in {sources}, so only the container runtime is taken from there"
            ),
            fix: "upgrade the rest yourself when `host-upgrader report` names it, or set packages.scope = \"all\""
                .into(),
        })
    }

    /// What the daemon's last survey chose.
    pub fn remembered_choice(&self) -> Choice {
        let list = self.tools.note(PENDING).and_then(|text| List::parse(&text).ok());
        Choice { list: list.filter(|list| !list.is_empty()), ..Choice::default() }
    }

    fn finding(&self, Surveyed { survey, revert, reboots, lacking, .. }: &Surveyed) -> Result<Finding, Error> {
        let list = survey.choice.list.as_ref();
        let no_room = list.and_then(|list| room::problem(&self.tools.host.places, list, survey.growth));
        let install = list.filter(|_| no_room.is_none()).map(|list| self.install_target(list));
        let revert = revert.as_ref().map(|planned| planned.target.clone());
        let mut choice = survey.choice.clone();
        if let Some(release) = kernel::passed_over(&self.tools.host.places) {
            Arc::make_mut(&mut choice).held.push(Held::release(&Target::kernel(&release).label, Reason::BootDefault));
        }
        Ok(Finding {
            choice,
            lacking: Some(lacking.clone()),
            problem: no_room.or(survey.download_problem.clone()).or(survey.cut_off.clone()),
            ..Finding::of(revert.into_iter().chain(install).chain(reboot::targets(&self.tools, reboots)?))
        })
    }

    pub async fn follow(&self, changed: &Notify) {
        let dpkg = self.tools.host.places.root.join(DATABASES[0]);
        file_watch::watch(&[self.tools.settings.sentinels.clone(), vec![dpkg]].concat(), changed).await;
    }

    /// One dead mirror is reported, but does not hold back what the others offer.
    pub async fn check(&self) -> Result<(), Error> {
        let mut cached = self.survey.lock().await;
        self.tools.require_locks()?;
        // The lists that are about to be replaced may be the last with the versions of a new round.
        if cached.take().is_some_and(|surveyed| !self.still_holds(&surveyed)) {
            self.take_survey().await.ok();
        }
        // The next check tries again.
        self.prune_saved().await.ok();
        let refreshed = self.manager().refresh().await;
        if refreshed.is_ok() {
            self.saved_for.take();
        }
        let mut surveyed = self.take_survey().await;
        if let (Ok(()), Ok(surveyed)) = (&refreshed, &mut surveyed) {
            self.look_up_held(surveyed).await;
        }
        let surveyed = surveyed.map(|surveyed| cached.insert(surveyed).survey.download_problem.clone());
        refreshed.and(surveyed)?.map_or(Ok(()), |problem| Err(problem.into()))
    }

    pub async fn tidy(&self) -> Result<(), Error> {
        let _alone = self.survey.lock().await;
        let tidied = self.manager().tidy().await;
        tidied.and(self.prune_saved().await)
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(output: &str) {
    apt::fuzz(output);
    dnf::fuzz(output);
    zypper::fuzz(output);
    room::growth(output);
    let inventory = inventory::Inventory(output.into());
    inventory.sources();
    inventory.changes_since(&inventory::Inventory("a 1\t\ta amd64 1".into()));
    kernel::Release::of(output);
}
