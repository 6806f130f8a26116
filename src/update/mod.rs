//! Where updates come from: one module per source, behind one interface.

pub mod container;
mod engine;
mod host_kind;
mod obedience;
mod ostree;
pub mod other_updaters;
mod packages;
mod sentinel;

use crate::{
    base::settings::{SourceName, UpdateSettings},
    host::{bus::Bus, logind, logind::Answer, package_locks, places::Places, systemd::Systemd},
    rollout::{
        machine::Reboot,
        names::TargetId,
        observe::{check::Check, inputs::JobResult},
        policy::{Hook, Policy},
        round::{choice::Choice, guide::KnownRounds, lacking::Lacking, versions::Scheme},
        source::{BootOrder, Capabilities, Kernels, Offer, Offers, Running},
        target::{Staged, Target},
    },
};
use host_kind::HostKind;
use jiff::Timestamp;
use packages::kernel;
use std::sync::Arc;
use tokio::sync::Notify;

/// What a source knows without using the network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    pub offer: Offer,
    /// A failure that does not stop the source from answering.
    pub problem: Option<String>,
    pub choice: Arc<Choice>,
    /// `None` where the source knows no packages.
    pub lacking: Option<Arc<Vec<Lacking>>>,
}

/// Whether an install should be one that can be undone.
#[derive(Clone, Copy, PartialEq)]
pub enum WayBack {
    Wanted,
    NotWanted,
}

impl WayBack {
    pub fn of(policy: &Policy) -> Self {
        if policy.health.rollback { Self::Wanted } else { Self::NotWanted }
    }
}

/// What became of an order to the boot loader.
pub enum Obeyed {
    Yes,
    /// Nothing was changed, for this reason.
    Cannot(String),
}

/// Something for `doctor` to say.
pub enum Advice {
    Note(String),
    Warning { detail: String, fix: String },
    Fault { detail: String, fix: String },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Someone else is using the updater. Nothing was changed.
    #[error("it has to wait for {0}")]
    Busy(String),
    #[error("{0}")]
    Failed(String),
}

impl<T: Into<String>> From<T> for Error {
    fn from(problem: T) -> Self {
        Self::Failed(problem.into())
    }
}

impl Error {
    pub fn into_result(self) -> JobResult {
        match self {
            Self::Busy(_) => JobResult::Deferred(self.to_string()),
            Self::Failed(problem) => JobResult::Failed(problem),
        }
    }
}

#[derive(Clone)]
pub struct Host {
    pub places: Places,
    pub systemd: Systemd,
}

impl Host {
    pub fn new(places: Places) -> Self {
        Self { systemd: Systemd { bus: Bus::new(places.bus_address()), scratch: places.runtime.clone() }, places }
    }
}

pub struct Source {
    host: Host,
    name: SourceName,
    backend: Backend,
}

enum Backend {
    Engine(engine::Engine),
    Ostree(ostree::Ostree),
    Packages(Box<packages::Packages>),
    Sentinel(sentinel::Sentinel),
}

fn choose(settings: &UpdateSettings, places: &Places) -> SourceName {
    let by_command = settings.sentinel_command.as_ref().map(|_| SourceName::Sentinel);
    settings.source.or(by_command).unwrap_or_else(|| HostKind::of(places).source())
}

impl Source {
    /// `remembered` is what was pending when the daemon last ran in this boot.
    pub fn new(host: Host, settings: &UpdateSettings, remembered: Option<&Target>) -> Self {
        let name = choose(settings, &host.places);
        let packages =
            |scheme| Backend::Packages(packages::Packages::new(host.clone(), settings.clone(), scheme).into());
        let backend = match name {
            SourceName::UpdateEngine => Backend::Engine(engine::Engine::new(host.clone(), remembered)),
            SourceName::RpmOstree => {
                Backend::Ostree(ostree::Ostree::new(host.clone(), settings.graph.clone(), settings.rules.clone()))
            }
            SourceName::Apt => packages(Scheme::Dpkg),
            SourceName::Dnf => packages(Scheme::Rpm),
            SourceName::Sentinel => Backend::Sentinel(sentinel::Sentinel::new(host.clone(), settings)),
        };
        Self { host, name, backend }
    }

    pub fn name(&self) -> SourceName {
        self.name
    }

    pub fn capabilities(&self) -> Capabilities {
        match &self.backend {
            Backend::Engine(engine) => Capabilities {
                earliest_check: engine::EARLIEST_CHECK,
                offers: Offers::Releases,
                can_roll_back: false,
                can_set_aside: engine.can_set_aside(),
            },
            Backend::Ostree(_) => {
                Capabilities { can_roll_back: true, offers: Offers::Releases, ..Capabilities::default() }
            }
            Backend::Packages(packages) => Capabilities {
                can_roll_back: true,
                offers: Offers::Packages(packages.scheme),
                ..Capabilities::default()
            },
            Backend::Sentinel(_) => Capabilities::default(),
        }
    }

    pub async fn running(&self) -> Result<Running, Error> {
        match &self.backend {
            Backend::Engine(engine) => engine.running(),
            Backend::Ostree(ostree) => ostree.running().await,
            Backend::Packages(_) | Backend::Sentinel(_) => {
                let system = self.host.places.os_release().get("PRETTY_NAME");
                let kernel = kernel::running(&self.host.places).map(|release| Target::kernel(&release));
                let label =
                    system.into_iter().chain(kernel.as_ref().map(ToString::to_string)).collect::<Vec<_>>().join(", ");
                Ok(Running { label, kernel: kernel.map(|kernel| kernel.id), ..Running::default() })
            }
        }
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        match &self.backend {
            Backend::Engine(engine) => engine.inspect().await,
            Backend::Ostree(ostree) => ostree.inspect().await,
            Backend::Packages(packages) => packages.inspect().await,
            Backend::Sentinel(sentinel) => sentinel.inspect().await,
        }
    }

    /// Like `inspect`, but never long: it runs no package manager, and so downloads nothing.
    pub async fn recall(&self) -> Result<Finding, Error> {
        match &self.backend {
            Backend::Packages(packages) => packages.recall(),
            Backend::Engine(_) | Backend::Ostree(_) | Backend::Sentinel(_) => self.inspect().await,
        }
    }

    /// Like `inspect`, but changes nothing at all. The offer is unknown where finding it out would run a command.
    pub async fn peek(&self) -> Result<Finding, Error> {
        match &self.backend {
            Backend::Engine(engine) => engine.peek().await,
            Backend::Ostree(ostree) => ostree.peek().await,
            Backend::Sentinel(sentinel) if !sentinel.runs_command() => sentinel.inspect().await,
            Backend::Packages(_) | Backend::Sentinel(_) => {
                self.host.systemd.has_run(packages::INSTALL).await?;
                let choice = self.packages().map(|packages| packages.remembered_choice()).unwrap_or_default();
                Ok(Finding { choice: choice.into(), ..Finding::default() })
            }
        }
    }

    /// Like `peek`, for a host whose daemon has never run: it may ask the package manager.
    pub async fn preview(&self) -> Result<Finding, Error> {
        match self.packages() {
            Ok(packages) => packages.preview().await,
            Err(_) => self.peek().await,
        }
    }

    pub fn kernels(&self) -> Kernels {
        let running = kernel::running(&self.host.places);
        // An image brings its own, which cannot be seen before it runs.
        let is_on_disk = matches!(self.backend, Backend::Packages(_) | Backend::Sentinel(_));
        Kernels {
            installed: kernel::newer_installed(&self.host.places).or(running.clone()).filter(|_| is_on_disk),
            running,
        }
    }

    /// Never returns. Notifies whenever `inspect` may have a new answer.
    pub async fn follow(&self, changed: &Notify) {
        match &self.backend {
            Backend::Engine(engine) => engine.follow(changed).await,
            Backend::Ostree(ostree) => ostree.follow(changed).await,
            Backend::Packages(packages) => packages.follow(changed).await,
            Backend::Sentinel(sentinel) => sentinel.follow(changed).await,
        }
    }

    /// Checks for an update and stages it, disturbing nothing that runs.
    pub async fn check(&self, check: &Check) -> Result<(), Error> {
        match &self.backend {
            Backend::Engine(engine) => engine.check(check.installed).await,
            Backend::Ostree(ostree) => ostree.check(check).await,
            Backend::Packages(packages) => packages.check().await,
            Backend::Sentinel(_) => Ok(()),
        }
    }

    /// Keeps every boot from a release that is staged.
    pub async fn discard(&self, release: &TargetId) -> Result<(), Error> {
        match &self.backend {
            Backend::Ostree(ostree) => ostree.discard(release).await,
            Backend::Engine(engine) => engine.set_aside().await,
            Backend::Packages(_) | Backend::Sentinel(_) => Ok(()),
        }
    }

    /// Why this boot did not start what was staged, if the host can tell.
    pub async fn boot_failure(&self) -> Option<String> {
        match &self.backend {
            Backend::Ostree(ostree) => ostree.boot_failure().await,
            Backend::Engine(_) | Backend::Packages(_) | Backend::Sentinel(_) => None,
        }
    }

    /// What an admin should know about how updates reach this host.
    pub async fn advice(&self, settings: &UpdateSettings) -> Option<Advice> {
        let about_host = HostKind::of(&self.host.places).advice(&self.host, self.name, settings).await;
        match &self.backend {
            Backend::Ostree(ostree) if about_host.is_none() => ostree.advice().await,
            Backend::Packages(packages) if about_host.is_none() => packages.advice(),
            Backend::Ostree(_) | Backend::Engine(_) | Backend::Packages(_) | Backend::Sentinel(_) => about_host,
        }
    }

    /// A turn is known by its start.
    pub async fn install_under_way(&self, turn: Timestamp) -> Result<bool, Error> {
        packages::has_install(&self.host.systemd, turn).await
    }

    /// For when the result is saved.
    pub async fn forget_install(&self) {
        // An install that is still running must never be stopped.
        if matches!(self.host.systemd.has_ended(packages::INSTALL).await, Ok(true)) {
            self.host.systemd.clear(packages::INSTALL).await;
        }
    }

    fn packages(&self) -> Result<&packages::Packages, String> {
        match &self.backend {
            Backend::Packages(packages) => Ok(packages),
            Backend::Engine(_) | Backend::Ostree(_) | Backend::Sentinel(_) => {
                Err(format!("update.source is now {}, which installs no packages", self.name))
            }
        }
    }

    /// The guide that packages are chosen by, once one has been given.
    pub fn guide(&self) -> Option<KnownRounds> {
        self.packages().ok()?.guide.borrow().clone()
    }

    pub fn set_guide(&self, guide: KnownRounds) {
        if let Ok(packages) = self.packages() {
            packages.guide.replace(Some(guide));
        }
    }

    pub async fn tidy(&self) -> Result<(), Error> {
        self.packages()?.tidy().await
    }

    pub async fn prepare(&self, target: &Target, turn: Timestamp, way_back: WayBack) -> Result<(), Error> {
        self.packages()?.prepare(target, turn, way_back).await
    }

    pub async fn undo(&self, turn: Timestamp) -> Result<JobResult, Error> {
        self.packages()?.undo(turn).await
    }

    pub async fn order_boot(&self, order: BootOrder) -> Result<Obeyed, Error> {
        packages::boot::order(&self.host, order).await
    }

    /// What `health.rollback` can and cannot do on this host.
    pub async fn way_back_advice(&self, policy: &Policy) -> Vec<Advice> {
        match self.packages() {
            Ok(packages) if policy.health.rollback => {
                [packages::boot::advice(&self.host).await, packages.undo_advice().into_iter().collect()]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            Ok(_) | Err(_) => Vec::new(),
        }
    }

    pub async fn install(&self, target: &Target, turn: Timestamp) -> JobResult {
        match self.packages() {
            Ok(packages) => packages.install(target, turn).await.unwrap_or_else(Error::into_result),
            Err(why) => JobResult::Deferred(why),
        }
    }

    pub async fn running_hook(&self) -> Result<Option<Hook>, Error> {
        let systemd = &self.host.systemd;
        for hook in Hook::all() {
            if systemd.is_running(hook.name()).await? {
                return Ok(Some(hook));
            }
        }
        Ok(None)
    }

    /// What forbids a reboot just now. Each completes "waiting for …".
    pub async fn blockers(&self) -> Result<Vec<String>, Error> {
        let mut blockers = logind::blocking_inhibitors(&self.host.systemd.bus).await?;
        blockers.extend(package_locks::holder(&self.host.places).map_err(|error| error.to_string())?);
        if let Backend::Ostree(ostree) = &self.backend {
            blockers.extend(ostree.active_transaction().await?);
        }
        Ok(blockers)
    }

    pub async fn reboot(&self, reboot: &Reboot) -> Answer {
        let bus = &self.host.systemd.bus;
        match (&self.backend, reboot) {
            _ if logind::is_shutting_down(bus).await => Answer::MayBeRebooting,
            (Backend::Ostree(ostree), Reboot::Into(target)) => ostree.reboot_into(target).await,
            (Backend::Ostree(ostree), Reboot::BackTo(previous)) => ostree.roll_back(previous).await,
            // The old kernel has stayed the default.
            (Backend::Packages(_), Reboot::BackTo(previous)) if previous.is_reboot() => logind::reboot(bus).await,
            (_, Reboot::Into(target)) if target.staged() != Some(Staged::Locked) => logind::reboot(bus).await,
            _ => Answer::Refused(format!("it needs rpm-ostree, but update.source is now {}", self.name)),
        }
    }
}

impl From<Offer> for Finding {
    fn from(offer: Offer) -> Self {
        Self { offer, ..Self::default() }
    }
}

impl Finding {
    fn of(targets: impl IntoIterator<Item = Target>) -> Self {
        Offer::Known(targets.into_iter().collect()).into()
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(output: &str) {
    packages::fuzz(output);
}
