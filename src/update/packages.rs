//! What apt and dnf hosts have in common: refresh and download at any time, install only the set that was judged, and
//! never take a failure for "up to date" or "reboot needed".

use super::{
    Error, Finding, Host,
    apt::Apt,
    dnf::Dnf,
    kernel, sentinel,
    tools::{Plan, Tools},
};
use crate::{
    base::settings::{UpdateSettings, matches_any},
    host::{
        file_watch, files,
        systemd::{Exit, Output, Program, Systemd, unit_name},
    },
    rollout::{
        node::inputs::JobResult,
        target::{Kind, Target},
        text::{few, stable_hash},
    },
};
use jiff::Timestamp;
use std::{cell::Cell, collections::BTreeSet, time::SystemTime};
use tokio::sync::{Mutex, Notify};

pub const INSTALL: &str = "install";
/// Names the turn that started the install.
const INSTALL_OWNER: &str = "install-owner";

const CHANGED: &str = "the pending packages have changed";

/// When one of these changes, what was worked out no longer holds.
const DATABASES: [&str; 5] = [
    "var/lib/dpkg/status",
    "var/lib/apt/lists",
    "var/lib/rpm/Packages",
    "var/lib/rpm/rpmdb.sqlite",
    "usr/lib/sysimage/rpm/rpmdb.sqlite",
];

#[derive(Clone, Copy)]
pub enum Manager {
    Apt,
    Dnf,
}

#[derive(Clone)]
struct Survey {
    plan: Plan,
    /// What the package manager itself says needs a reboot.
    reboot: Option<String>,
    /// What is not downloaded is not offered, so that no slot is held for a download.
    download_problem: Option<String>,
    database_changed: Option<SystemTime>,
}

pub struct Packages {
    tools: Tools,
    manager: Manager,
    /// Held while any command runs.
    survey: Mutex<Option<Survey>>,
    prepared: Cell<Option<Prepared>>,
}

/// An install that needs only to be started.
struct Prepared {
    command: Vec<String>,
    database_changed: Option<SystemTime>,
}

impl Packages {
    pub fn new(host: Host, settings: UpdateSettings, manager: Manager) -> Self {
        Self { tools: Tools { host, settings }, manager, survey: Mutex::new(None), prepared: Cell::new(None) }
    }

    fn database_changed(&self) -> Option<SystemTime> {
        DATABASES
            .iter()
            .filter_map(|file| self.tools.host.places.root.join(file).metadata().ok()?.modified().ok())
            .max()
    }

    async fn plan(&self) -> Result<Plan, Error> {
        self.tools.require_locks()?;
        match self.manager {
            Manager::Apt => Apt(&self.tools).plan().await,
            Manager::Dnf => Dnf(&self.tools).plan().await,
        }
    }

    async fn reboot_cause(&self) -> Result<Option<String>, Error> {
        match self.manager {
            Manager::Apt => Ok(None),
            Manager::Dnf => Dnf(&self.tools).reboot_cause().await,
        }
    }

    async fn take_survey(&self) -> Result<Survey, Error> {
        let (plan, reboot) = (self.plan().await?, self.reboot_cause().await?);
        let download_problem = match plan.download.clone().filter(|_| !plan.packages.is_empty()) {
            Some(command) => match self.tools.output("downloading packages", command).await {
                Err(busy @ Error::Busy(_)) => return Err(busy),
                downloaded => downloaded.err().map(|error| error.to_string()),
            },
            None => None,
        };
        Ok(Survey { plan, reboot, download_problem, database_changed: self.database_changed() })
    }

    fn install_target(&self, plan: &Plan) -> Option<Target> {
        let (disruptive, harmless): (Vec<_>, Vec<_>) =
            plan.packages.keys().partition(|name| matches_any(&self.tools.settings.drain_for, name));
        let kind = if disruptive.is_empty() { Kind::LivePackages } else { Kind::Packages };
        let id = format!("packages-{:016x}", stable_hash(&format!("{:?}", plan.packages)));
        (!plan.packages.is_empty())
            .then(|| Target::new(kind, id, &format!("packages {}", few(disruptive.iter().chain(&harmless)))))
    }

    fn reboot_targets(&self, reported: Option<&String>) -> Result<Vec<Target>, Error> {
        let kernel = kernel::newer_installed(&self.tools.host.places).map(|release| format!("kernel {release}"));
        let causes = kernel
            .iter()
            .chain(reported)
            .map(|cause| Target::new(Kind::Trigger, format!("reboot-{:016x}", stable_hash(cause)), cause));
        Ok(causes.chain(sentinel::file_trigger(&self.tools.settings.sentinels)?).collect())
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        let mut cached = self.survey.lock().await;
        let survey = match cached.take().filter(|survey| survey.database_changed == self.database_changed()) {
            Some(survey) => survey,
            None => self.take_survey().await?,
        };
        self.finding(cached.insert(survey))
    }

    /// Runs nothing, so the offer is unknown unless the last survey still holds.
    pub fn recall(&self) -> Result<Finding, Error> {
        let cached = self.survey.try_lock().ok();
        let survey = cached.as_deref().and_then(Option::as_ref);
        let current = survey.filter(|survey| survey.database_changed == self.database_changed());
        current.map_or(Ok(Finding::default()), |survey| self.finding(survey))
    }

    fn finding(&self, survey: &Survey) -> Result<Finding, Error> {
        let install = self.install_target(&survey.plan).filter(|_| survey.download_problem.is_none());
        let targets = install.into_iter().chain(self.reboot_targets(survey.reboot.as_ref())?);
        Ok(Finding {
            held_back: survey.plan.held_back.clone(),
            problem: survey.download_problem.clone().or(survey.plan.cut_off.clone()),
            ..Finding::of(targets)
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
        *cached = None;
        let refreshed = match self.manager {
            Manager::Apt => Apt(&self.tools).refresh().await,
            Manager::Dnf => Dnf(&self.tools).refresh().await,
        };
        let surveyed = self.take_survey().await.map(|survey| cached.insert(survey).download_problem.clone());
        refreshed.and(surveyed)?.map_or(Ok(()), |problem| Err(problem.into()))
    }

    async fn inventory(&self) -> Result<String, Error> {
        let command = match self.manager {
            Manager::Apt => {
                ["dpkg-query", "--show", "--showformat", "${binary:Package} ${Version}\\t${db:Status-Abbrev}\\n"]
            }
            Manager::Dnf => ["rpm", "-qa", "--queryformat", "%{NAME} %{VERSION}-%{RELEASE}\\n"],
        };
        self.tools.output("listing packages", command.map(Into::into).into()).await
    }

    pub async fn prepare(&self, target: &Target, turn: Timestamp) -> Result<(), Error> {
        let mut cached = self.survey.lock().await;
        self.tools.host.systemd.outwait(INSTALL).await?;
        self.tools.write(INSTALL_OWNER, &turn.to_string())?;
        let plan = self.plan().await?;
        // Another set may need a drain that this one did not.
        if self.install_target(&plan).is_none_or(|now| now.id != target.id) {
            *cached = None;
            return Err(CHANGED.into());
        }
        self.tools.write("inventory", &self.inventory().await?)?;
        self.prepared.set(Some(Prepared { command: plan.install, database_changed: self.database_changed() }));
        Ok(())
    }

    async fn begin_install(&self) -> Result<(), Error> {
        let prepared = self.prepared.take().filter(|prepared| prepared.database_changed == self.database_changed());
        let command = prepared.ok_or(CHANGED)?.command;
        self.tools.require_locks()?;
        // No time limit: nothing is worse than a package manager killed half-way.
        let program = Program { timeout: None, output: Output::Journal, ..Tools::program(INSTALL, command) };
        Ok(self.tools.host.systemd.start(&program).await?)
    }

    /// Attaches to an install that an earlier daemon started, as after upgrading our own package. The unit is left for
    /// `Source::forget_install`, so that a daemon that dies before saving the result finds it again.
    pub async fn install(&self, target: &Target, turn: Timestamp) -> Result<JobResult, Error> {
        let mut cached = self.survey.lock().await;
        *cached = None;
        let systemd = &self.tools.host.systemd;
        if !has_install(systemd, turn).await.map_err(|error| Error::Busy(error.to_string()))?
            && let Err(error) = self.begin_install().await
            && !has_install(systemd, turn).await.unwrap_or(true)
        {
            return Ok(JobResult::Deferred(error.to_string()));
        }
        let exit = systemd.await_exit(INSTALL).await?;
        // From here only the package manager's own status may fail the node. What else goes wrong, the next survey reports.
        let before = files::read_text(&self.tools.scratch("inventory")).ok().flatten();
        let inventories = before.zip(self.inventory().await.ok());
        if exit != Exit::Code(0) {
            let problem = format!("installing {target} {exit}; see `journalctl -u {}`", unit_name(INSTALL));
            let is_unchanged = inventories.is_some_and(|(before, after)| before == after);
            return Ok(if is_unchanged { JobResult::Deferred(problem) } else { JobResult::Failed(problem) });
        }
        let changed = inventories.map(|(before, after)| new_versions(&before, &after)).unwrap_or_default();
        let reboot = self.reboot_targets(self.reboot_cause().await.ok().flatten().as_ref()).unwrap_or_default();
        Ok(JobResult::Installed { changed, reboot })
    }
}

/// Whether this turn's install is under way, or has ended without being forgotten.
pub async fn has_install(systemd: &Systemd, turn: Timestamp) -> Result<bool, Error> {
    let owner = files::read_text(&systemd.scratch.join(INSTALL_OWNER)).map_err(|error| error.to_string())?;
    // An older release names no owner, and may have started the install that brought this one.
    Ok(systemd.has_run(INSTALL).await? && owner.is_none_or(|owner| owner == turn.to_string()))
}

/// A line of an inventory is a name and a version, and after a tab any state.
fn new_versions(before: &str, after: &str) -> Vec<String> {
    let versions =
        |text: &str| text.lines().filter_map(|line| line.split('\t').next()).map(String::from).collect::<BTreeSet<_>>();
    versions(after).difference(&versions(before)).cloned().collect()
}
