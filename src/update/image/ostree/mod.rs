//! rpm-ostree. Updates are staged locked, so that no reboot applies them but the one that follows our drain.

mod client;
mod deployment;
mod graph;
mod notes;
mod reference;
mod staging;
mod sysroot;
mod transaction;

use super::skipping::{Skipping, noting};
use crate::{
    base::secret::Endpoint,
    host::{Host, bus, file_watch, logind, logind::Answer},
    rollout::{
        names::TargetId,
        round::Rules,
        source::{Offer, Running, Spare, Withheld},
        target::Target,
    },
    update::{Advice, Error, Finding},
};
use client::{Client, Options, Refusal};
use deployment::Deployment;
use notes::Notes;
use std::cell::Cell;
pub use sysroot::CHANGING_FILES;
use sysroot::Sysroot;
use tokio::sync::{Mutex, Notify};
use transaction::Failure;
use zbus::Variant;

pub struct Ostree {
    host: Host,
    client: Client,
    notes: Notes,
    graph: Option<Endpoint>,
    skipping: Skipping,
    is_driver: Cell<bool>,
    /// Held while we stage or discard.
    changing: Mutex<()>,
}

impl Ostree {
    pub fn new(host: Host, graph: Option<Endpoint>, rules: Rules) -> Self {
        let (client, notes) = (Client::new(host.systemd.bus.clone()), Notes::new(&host.places));
        let skipping = Skipping::new(&host.places, rules);
        Self { host, client, notes, graph, skipping, is_driver: Cell::new(false), changing: Mutex::new(()) }
    }

    async fn sysroot(&self) -> Result<Sysroot, Error> {
        Sysroot::read(&self.client, &self.host.places).await
    }

    fn is_fedora_coreos(&self) -> bool {
        let release = self.host.places.os_release();
        release.is("ID", "fedora") && release.is("VARIANT_ID", "coreos")
    }

    fn graph(&self) -> Option<&Endpoint> {
        self.graph.as_ref().filter(|_| self.is_fedora_coreos())
    }

    pub fn follows_graph(&self) -> bool {
        self.graph().is_some()
    }

    pub async fn running(&self) -> Result<Running, Error> {
        let sysroot = self.sysroot().await?;
        let booted = sysroot.booted();
        Ok(Running {
            release: Some(booted.release()),
            deployment: Some(booted.id()),
            label: booted.version(),
            spare: sysroot
                .kept()
                .find(|other| !other.is_booted())
                .map_or(Spare::None, |other| Spare::Release(other.release())),
            ..Running::default()
        })
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        if self.graph().is_some() && !self.is_driver.get() {
            // It only deters the command line, so it is tried again next time rather than holding anything up.
            self.is_driver.set(self.client.register_driver().await.is_ok());
        }
        let sysroot = self.sysroot().await?;
        self.notes.see_boot(&sysroot).map_err(noting)?;
        Ok(self.offer(&sysroot)?.into())
    }

    pub async fn peek(&self) -> Result<Finding, Error> {
        Ok(self.offer(&self.sysroot().await?)?.into())
    }

    fn offer(&self, sysroot: &Sysroot) -> Result<Offer, Error> {
        let withheld = |deployment, why| Ok(Offer::Withheld(sysroot.target(deployment), why));
        if let Some(rejected) = self.rejected(sysroot)? {
            let is_checking = self.changing.try_lock().is_err();
            return if is_checking { Ok(Offer::Staging) } else { withheld(rejected, Withheld::Discarded) };
        }
        if let Some(next) = sysroot.next_boot().filter(|_| sysroot.locked().is_none())
            && let Some(doubt) = self.doubt_about(next, sysroot)?
        {
            return withheld(next, Withheld::Doubtful(doubt.into()));
        }
        let pending: Vec<_> =
            sysroot.locked().into_iter().chain(sysroot.next_boot()).map(|next| sysroot.target(next)).collect();
        let left = sysroot.rolled_back_from().map(|left| sysroot.target(left));
        Ok(self.skipping.offer(pending, left, |target| sysroot.booted().is(&target.id)))
    }

    /// A locked deployment that rpm-ostree has not accepted.
    fn rejected<'a>(&self, sysroot: &'a Sysroot) -> Result<Option<&'a Deployment>, Error> {
        let unaccepted = self.notes.unaccepted(sysroot).map_err(noting)?;
        Ok(unaccepted.or(sysroot.locked().filter(|locked| self.cannot_run(locked))))
    }

    /// rpm-ostree's own check is to run this program. We do not hear how someone else's transaction ended.
    fn cannot_run(&self, deployment: &Deployment) -> bool {
        let directory = deployment.directory().map(|directory| self.host.places.root.join(directory));
        directory.is_some_and(|tree| tree.is_dir() && tree.join("usr/bin/true").symlink_metadata().is_err())
    }

    fn doubt_about(&self, next: &Deployment, sysroot: &Sysroot) -> Result<Option<&'static str>, Error> {
        if self.cannot_run(next) {
            return Ok(Some("it fails rpm-ostree's check, as it has no /usr/bin/true; run `rpm-ostree cleanup -p`"));
        }
        // An older default is a rollback that waits for its reboot.
        let was_passed_over = !next.is_staged()
            && next.built() >= sysroot.booted().built()
            && next.built().is_some()
            && self.notes.was_default_at_boot(next).map_err(noting)?;
        Ok(was_passed_over.then_some(
            "this boot passed it over; run `rpm-ostree rollback` to keep what runs now, or drain and reboot by hand",
        ))
    }

    pub async fn follow(&self, changed: &Notify) {
        let files = CHANGING_FILES.map(|file| self.host.places.root.join(file));
        file_watch::watch(&files, changed).await;
    }

    pub async fn active_transaction(&self) -> Result<Option<String>, Error> {
        Ok(self.client.active_transaction().await?)
    }

    pub async fn advice(&self) -> Option<Advice> {
        let sysroot = self.sysroot().await.ok()?;
        let booted = sysroot.booted();
        let follows_fedora = self.graph.is_some() || booted.origin()?.starts_with("fedora:");
        let is_moving = sysroot.next_boot().is_some_and(Deployment::follows_image);
        (self.is_fedora_coreos() && follows_fedora && !booted.follows_image() && !is_moving).then(|| Advice::Fault {
            detail: graph::END_OF_OSTREE_UPDATES.into(),
            fix: graph::rebase_command(booted.stream().as_deref().unwrap_or("stable")),
        })
    }

    /// What is locked must be finalized, whatever it was when the turn began.
    pub async fn reboot_into(&self, target: &Target) -> Answer {
        if target.staged().is_none() {
            return logind::reboot(&self.host.systemd.bus).await;
        }
        let sysroot = match self.sysroot().await {
            Ok(sysroot) => sysroot,
            Err(error) => return Answer::NotNow(error.to_string()),
        };
        match sysroot.locked().filter(|locked| locked.is(&target.id)) {
            Some(locked) => self.finalize(&locked.release()).await,
            None if sysroot.next_boot().is_some_and(|next| next.is(&target.id)) => {
                logind::reboot(&self.host.systemd.bus).await
            }
            None => Answer::NotNow(format!("{target} is no longer what the next boot starts")),
        }
    }

    /// Unlocks the staged deployment and reboots.
    async fn finalize(&self, release: &TargetId) -> Answer {
        let options = Options::from([("checksum", Variant::from(&**release)), ("allow-unlocked", true.into())]);
        match self.client.transact("FinalizeDeployment", &options).await {
            Ok(()) | Err(Refusal::Transaction(Failure::Unknown(_))) => Answer::MayBeRebooting,
            // An earlier request unlocked it and then failed to reboot.
            Err(Refusal::Bus(error)) if error.to_string().contains("Reboot initiated") => {
                logind::reboot(&self.host.systemd.bus).await
            }
            Err(refusal) => not_rebooting(refusal),
        }
    }

    pub async fn roll_back(&self, previous: &TargetId) -> Answer {
        let sysroot = match self.sysroot().await {
            Ok(sysroot) => sysroot,
            Err(error) => return Answer::NotNow(error.to_string()),
        };
        if sysroot.unlocked().is_some() {
            return Answer::Refused("a rollback would discard the change that someone has staged".into());
        }
        let reorder = async {
            if sysroot.locked().is_some() {
                self.client.clean_up_pending().await?;
            }
            // A second rollback would undo the first.
            match sysroot.kept().position(|deployment| deployment.is(previous)) {
                Some(0) => Ok(()),
                Some(1) => self.client.transact("Rollback", &Options::new()).await,
                _ => Err(Refusal::Transaction(Failure::Failed("the previous deployment is gone".into()))),
            }
        };
        match reorder.await {
            Ok(()) => logind::reboot(&self.host.systemd.bus).await,
            Err(refusal) => not_rebooting(refusal),
        }
    }
}

fn not_rebooting(refusal: Refusal) -> Answer {
    let unreachable = matches!(refusal, Refusal::Bus(bus::Error::NoBus(_) | bus::Error::Unanswered { .. }));
    match Error::from(refusal) {
        Error::Busy(problem) => Answer::NotNow(problem),
        error if unreachable => Answer::NotNow(error.to_string()),
        error => Answer::Refused(error.to_string()),
    }
}
