//! Where updates come from: one module per source, behind one interface.

pub mod boot;
pub mod container;
mod host_kind;
mod image;
mod obedience;
pub mod other_updaters;
mod packages;
mod sentinel;
mod snapshots;

use crate::{
    base::settings::{SourceName, UpdateSettings},
    host::{Host, bus, logind, logind::Answer, package_locks, places::Places},
    rollout::{
        job::{Check, JobError},
        machine::Reboot,
        policy::Policy,
        round::{Choice, Lacking},
        source::{Capabilities, Kernels, Offer, Offers, Running},
        target::{Staged, Target, Update},
    },
};
use host_kind::HostKind;
use image::ImageSource;
use packages::{Program, kernel};
pub use packages::{forget_install, has_install, is_restarting};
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
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Bus(#[from] bus::Error),
}

impl From<String> for Error {
    fn from(problem: String) -> Self {
        Self::Failed(problem)
    }
}

impl From<&str> for Error {
    fn from(problem: &str) -> Self {
        Self::Failed(problem.into())
    }
}

impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        if let Error::Busy(_) = error { Self::NotBegun(error.to_string()) } else { Self::Failed(error.to_string()) }
    }
}

pub struct Source {
    host: Host,
    name: SourceName,
    backend: Backend,
    lookout: boot::needs::Lookout,
}

enum Backend {
    Image(ImageSource),
    Packages(Box<packages::Packages>),
    Sentinel(Box<sentinel::Sentinel>),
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
            |program| Backend::Packages(packages::Packages::new(host.clone(), settings.clone(), program).into());
        let backend = match name {
            SourceName::UpdateEngine => {
                Backend::Image(ImageSource::Engine(image::Engine::new(host.clone(), remembered).into()))
            }
            SourceName::RpmOstree => {
                let ostree = image::Ostree::new(host.clone(), settings.graph.clone(), settings.rules.clone());
                Backend::Image(ImageSource::Ostree(ostree.into()))
            }
            SourceName::Bootc => {
                Backend::Image(ImageSource::Bootc(image::Bootc::new(host.clone(), settings.rules.clone()).into()))
            }
            SourceName::Apt => packages(Program::Apt),
            SourceName::Dnf => packages(Program::Dnf),
            SourceName::Zypper => packages(Program::Zypper),
            SourceName::Sentinel => Backend::Sentinel(sentinel::Sentinel::new(host.clone(), settings).into()),
        };
        Self { host, name, backend, lookout: Default::default() }
    }

    pub fn name(&self) -> SourceName {
        self.name
    }

    pub fn image(&self) -> Option<&ImageSource> {
        if let Backend::Image(image) = &self.backend { Some(image) } else { None }
    }

    fn ostree(&self) -> Option<&image::Ostree> {
        if let ImageSource::Ostree(ostree) = self.image()? { Some(ostree) } else { None }
    }

    pub fn packages(&self) -> Result<&packages::Packages, JobError> {
        let none = || JobError::NotBegun(format!("update.source is now {}, which installs no packages", self.name));
        if let Backend::Packages(packages) = &self.backend { Ok(packages) } else { Err(none()) }
    }

    pub fn capabilities(&self) -> Capabilities {
        match &self.backend {
            Backend::Image(image) => image.capabilities(),
            Backend::Packages(packages) => {
                let offers = Offers::Packages(packages.scheme);
                Capabilities { can_roll_back: true, offers, ..Capabilities::default() }
            }
            Backend::Sentinel(_) => Capabilities::default(),
        }
    }

    pub async fn running(&self) -> Result<Running, Error> {
        if let Some(image) = self.image() {
            return image.running().await;
        }
        let system = self.host.places.os_release().get("PRETTY_NAME");
        let kernel = kernel::running(&self.host.places).map(|release| Target::kernel(&release));
        let label = system.into_iter().chain(kernel.as_ref().map(ToString::to_string)).collect::<Vec<_>>().join(", ");
        let kexec_from = boot::kexec::came_from(&self.host.places);
        let running = Running { label, kernel: kernel.map(|kernel| kernel.id), kexec_from, ..Running::default() };
        match &self.backend {
            Backend::Sentinel(sentinel) => Ok(sentinel.snapshots.add_to(running).await),
            Backend::Image(_) | Backend::Packages(_) => Ok(running),
        }
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        match &self.backend {
            Backend::Image(image) => image.inspect().await,
            Backend::Packages(packages) => packages.inspect().await,
            Backend::Sentinel(sentinel) => sentinel.inspect().await,
        }
    }

    /// Like `inspect`, but never long: it runs no package manager, and so downloads nothing.
    pub async fn recall(&self) -> Result<Finding, Error> {
        if let Ok(packages) = self.packages() { packages.recall() } else { self.inspect().await }
    }

    /// Like `inspect`, but changes nothing at all. The offer is unknown where finding it out would run a command.
    pub async fn peek(&self) -> Result<Finding, Error> {
        match &self.backend {
            Backend::Image(image) => image.peek().await,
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
        if let Ok(packages) = self.packages() { packages.preview().await } else { self.peek().await }
    }

    pub fn kernels(&self) -> Kernels {
        let running = kernel::running(&self.host.places);
        let installed = kernel::newer_installed(&self.host.places).or(running.clone());
        // An image brings its own, which cannot be seen before it runs.
        Kernels { installed: installed.filter(|_| self.image().is_none()), running }
    }

    /// Never returns. Notifies whenever `inspect` may have a new answer.
    pub async fn follow(&self, changed: &Notify) {
        match &self.backend {
            Backend::Image(image) => image.follow(changed).await,
            Backend::Packages(packages) => packages.follow(changed).await,
            Backend::Sentinel(sentinel) => sentinel.follow(changed).await,
        }
    }

    /// Checks for an update and stages it, disturbing nothing that runs.
    pub async fn check(&self, check: &Check) -> Result<(), Error> {
        match &self.backend {
            Backend::Image(image) => image.check(check).await,
            Backend::Packages(packages) => packages.check().await,
            Backend::Sentinel(_) => Ok(()),
        }
    }

    /// Why this boot did not start what was staged, if the host can tell.
    pub async fn boot_failure(&self) -> Option<String> {
        self.image()?.boot_failure(&self.host).await
    }

    /// What an admin should know about how updates reach this host.
    pub async fn advice(&self, settings: &UpdateSettings) -> Option<Advice> {
        match (HostKind::of(&self.host.places).advice(&self.host, self.name, settings).await, self.ostree()) {
            (None, Some(ostree)) => ostree.advice().await,
            (None, None) => self.packages().ok()?.advice(),
            (about_host, _) => about_host,
        }
    }

    /// What the kernel lacks that a reboot for this update would start.
    pub async fn next_kernel_lacks(&self, update: Update) -> Option<String> {
        let places = &self.host.places;
        let newer = kernel::newer_installed(places).filter(|_| update == Update::Kernel || !boot::is_held(places));
        let release = newer.or_else(|| kernel::running(places)).filter(|_| self.image().is_none())?;
        self.lookout.lacks(&self.host, release).await
    }

    pub fn kexec_obstacle(&self) -> Option<String> {
        boot::kexec::obstacle(&self.host.places).or_else(|| self.packages().ok()?.need_of_firmware())
    }

    /// Only a reboot for a new kernel leaves the one that runs.
    pub async fn load_kernel(&self, update: Update) -> Result<(), Error> {
        let places = &self.host.places;
        let release = if update == Update::Kernel { kernel::newer_installed(places) } else { kernel::running(places) };
        boot::kexec::load(&self.host, &release.ok_or("the kernel is gone")?).await
    }

    /// What may keep this host from coming back after a reboot.
    pub async fn boot_advice(&self) -> Vec<Advice> {
        let lacks = self.next_kernel_lacks(Update::Kernel).await;
        let lacks = lacks.map(|detail| Advice::Fault { detail, fix: "repair that kernel, or remove it".into() });
        lacks.into_iter().chain(boot::needs::prompt(&self.host.places)).collect()
    }

    /// What `revert` and `health.rollback` can and cannot do on this host.
    pub async fn way_back_advice(&self, policy: &Policy) -> Vec<Advice> {
        let Ok(packages) = self.packages() else { return Vec::new() };
        let of_kernel = if policy.health.rollback { boot::advice(&self.host).await } else { Vec::new() };
        of_kernel.into_iter().chain(packages.undo_advice()).collect()
    }

    /// What forbids a reboot just now. Each completes "waiting for …".
    pub async fn blockers(&self) -> Result<Vec<String>, Error> {
        let mut blockers = logind::blocking_inhibitors(&self.host.systemd.bus).await?;
        blockers.extend(package_locks::holder(&self.host.places)?);
        if let Some(ostree) = self.ostree() {
            blockers.extend(ostree.active_transaction().await?);
        }
        Ok(blockers)
    }

    pub async fn reboot(&self, reboot: &Reboot) -> Answer {
        let bus = &self.host.systemd.bus;
        if logind::is_shutting_down(bus).await {
            return Answer::MayBeRebooting;
        }
        if *reboot != Reboot::ByKexec
            && let Err(error) = boot::kexec::insist_on_firmware(&self.host).await
        {
            return Answer::Refused(format!("kexec-tools would skip the boot loader: {error}"));
        }
        match (self.image(), reboot) {
            (_, Reboot::ByKexec) => logind::kexec(bus).await,
            (Some(ImageSource::Ostree(ostree)), Reboot::Into(target)) => ostree.reboot_into(target).await,
            (Some(ImageSource::Bootc(bootc)), Reboot::Into(target)) => bootc.reboot_into(target).await,
            (Some(image), Reboot::BackTo(previous)) => image.roll_back(previous).await,
            // The old kernel has stayed the default.
            (None, Reboot::BackTo(old)) if old.is_reboot() && self.packages().is_ok() => logind::reboot(bus).await,
            (_, Reboot::Into(target)) if target.staged() != Some(Staged::Locked) => logind::reboot(bus).await,
            _ => Answer::Refused(format!("it needs rpm-ostree or bootc, but update.source is now {}", self.name)),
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
