//! Where updates come from: one module per source, behind one interface.

mod apt;
mod dnf;
mod engine;
mod graph;
mod kernel;
mod ostree;
mod packages;
pub mod rivals;
mod sentinel;
mod tools;
mod transaction;

use crate::{
    base::settings::{SourceName, UpdateSettings},
    host::{
        bus::Bus,
        logind::{self, Answer},
        package_locks,
        places::Places,
        systemd::Systemd,
    },
    rollout::{
        machine::Reboot,
        memory::JobResult,
        names::TargetId,
        target::{Kind, Offer, Target},
    },
};
use jiff::Timestamp;
use tokio::sync::Notify;

/// What a source knows without using the network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    pub offer: Offer,
    /// A failure that does not stop the source from answering.
    pub problem: Option<String>,
    pub held_back: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    /// `None` where releases cannot be compared.
    pub release: Option<TargetId>,
    pub label: String,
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

/// What a look does about a release that is already staged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Staged {
    Keep,
    Discard,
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
    settings.source.unwrap_or_else(|| {
        if settings.sentinel_command.is_some() {
            SourceName::Sentinel
        } else if places.has("run/ostree-booted") {
            SourceName::RpmOstree
        } else if places.os_release().is("ID", "flatcar") || places.has("usr/sbin/update_engine") {
            SourceName::UpdateEngine
        } else if places.has("usr/bin/apt-get") && places.has("var/lib/dpkg/status") {
            SourceName::Apt
        } else if places.has("usr/bin/dnf") || places.has("usr/bin/dnf5") {
            SourceName::Dnf
        } else {
            SourceName::Sentinel
        }
    })
}

impl Source {
    /// `remembered` is what was pending when the daemon last ran in this boot.
    pub fn new(host: Host, settings: &UpdateSettings, remembered: Option<&Target>) -> Self {
        let name = choose(settings, &host.places);
        let packages =
            |manager| Backend::Packages(packages::Packages::new(host.clone(), settings.clone(), manager).into());
        let backend = match name {
            SourceName::UpdateEngine => Backend::Engine(engine::Engine::new(host.clone(), remembered)),
            SourceName::RpmOstree => Backend::Ostree(ostree::Ostree::new(host.clone(), settings.graph.clone())),
            SourceName::Apt => packages(packages::Manager::Apt),
            SourceName::Dnf => packages(packages::Manager::Dnf),
            SourceName::Sentinel => Backend::Sentinel(sentinel::Sentinel::new(host.clone(), settings)),
        };
        Self { host, name, backend }
    }

    pub fn name(&self) -> SourceName {
        self.name
    }

    pub async fn running(&self) -> Result<Running, Error> {
        match &self.backend {
            Backend::Engine(engine) => engine.running(),
            Backend::Ostree(ostree) => ostree.running().await,
            Backend::Packages(_) | Backend::Sentinel(_) => {
                let system = self.host.places.os_release().get("PRETTY_NAME");
                let kernel = kernel::running(&self.host.places).map(|kernel| format!("kernel {kernel}"));
                Ok(Running { release: None, label: system.into_iter().chain(kernel).collect::<Vec<_>>().join(", ") })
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

    /// Like `inspect`, but changes nothing at all. The offer is unknown where finding it out would run a command.
    pub async fn peek(&self) -> Result<Finding, Error> {
        match &self.backend {
            Backend::Engine(engine) => engine.inspect().await,
            Backend::Ostree(ostree) => ostree.staged().await,
            Backend::Sentinel(sentinel) if !sentinel.runs_command() => sentinel.inspect().await,
            Backend::Packages(_) | Backend::Sentinel(_) => {
                Ok(self.host.systemd.has_run(packages::INSTALL).await.map(|_| Finding::default())?)
            }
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
    pub async fn look(&self, staged: Staged) -> Result<(), Error> {
        match &self.backend {
            Backend::Engine(engine) => engine.look(staged).await,
            Backend::Ostree(ostree) => ostree.look().await,
            Backend::Packages(packages) => packages.look().await,
            Backend::Sentinel(_) => Ok(()),
        }
    }

    /// A hold is known by its start.
    pub async fn install_under_way(&self, hold: Timestamp) -> Result<bool, Error> {
        packages::has_install(&self.host.systemd, hold).await
    }

    /// For when the result is saved.
    pub async fn forget_install(&self) {
        // An install that is still running must never be stopped.
        if matches!(self.host.systemd.has_ended(packages::INSTALL).await, Ok(true)) {
            self.host.systemd.clear(packages::INSTALL).await;
        }
    }

    pub async fn install(&self, target: &Target, hold: Timestamp) -> JobResult {
        match &self.backend {
            Backend::Packages(packages) => packages.install(target, hold).await.unwrap_or_else(Error::into_result),
            Backend::Engine(_) | Backend::Ostree(_) | Backend::Sentinel(_) => {
                JobResult::Deferred(format!("update.source is now {}, which installs no packages", self.name))
            }
        }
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
            (Backend::Ostree(ostree), Reboot::Into(target)) if target.kind == Kind::LockedRelease => {
                ostree.finalize(&target.id).await
            }
            (Backend::Ostree(ostree), Reboot::BackTo(previous)) => ostree.roll_back(previous).await,
            (_, Reboot::Into(target)) if target.kind != Kind::LockedRelease => logind::reboot(bus).await,
            _ => Answer::Refused(format!("it needs rpm-ostree, but update.source is now {}", self.name)),
        }
    }
}

impl Finding {
    fn of(targets: impl IntoIterator<Item = Target>) -> Self {
        Self { offer: Offer::Known(targets.into_iter().collect()), ..Self::default() }
    }
}
