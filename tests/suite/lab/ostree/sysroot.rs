//! The stand-in's deployments. Like the real ones: it stages first and checks afterwards, every change builds on the
//! pending deployment and sets the lock anew, and only a file tells whether it is locked.

use super::{Flaw, Release, stand_in::Catalog};
use crate::lab::machine::Machine;
use std::{collections::HashMap, fs, time::SystemTime};
use zgvariant::{Variant, serialized::Context};

const DEPLOYMENTS: &str = "sysroot/ostree/deploy";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deployment {
    pub release: Release,
    /// The checksum or the digest.
    pub source: String,
    pub built: u64,
    pub origin: String,
    pub serial: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Locked,
    Unlocked,
}

pub struct Sysroot {
    catalog: Catalog,
    pub staged: Option<(Deployment, Lock)>,
    /// In boot order.
    pub kept: Vec<Deployment>,
    booted: Deployment,
    pub is_boot_loader_broken: bool,
    pub has_client: bool,
    pub has_driver: bool,
    pub has_other_transaction: bool,
    /// A transaction does its work and never says that it has finished.
    pub is_mute: bool,
}

impl Deployment {
    pub fn checksum(&self) -> String {
        self.source.replace("sha256:", "merge")
    }

    fn directory(&self) -> String {
        format!("{DEPLOYMENTS}/lab/deploy/{}.{}", self.checksum(), self.serial)
    }
}

/// As ostree does, when all else is written.
fn announce_change(machine: &Machine) {
    #[expect(clippy::disallowed_methods)]
    let now = SystemTime::now();
    let times = fs::FileTimes::new().set_accessed(now).set_modified(now);
    fs::File::open(machine.root.join(DEPLOYMENTS)).unwrap().set_times(times).unwrap();
}

impl Sysroot {
    pub fn new(catalog: Catalog, origin: &str) -> Self {
        let booted = catalog.pull(origin, None).unwrap();
        Self {
            catalog,
            staged: None,
            kept: vec![booted.clone()],
            booted,
            is_boot_loader_broken: false,
            has_client: false,
            has_driver: false,
            has_other_transaction: false,
            is_mute: false,
        }
    }

    pub fn booted(&self) -> &Deployment {
        &self.booted
    }

    fn newest(&self) -> &Deployment {
        self.staged.as_ref().map_or(&self.kept[0], |(staged, _)| staged)
    }

    /// `rpm-ostree upgrade`, `deploy` and `rebase`.
    pub fn deploy(
        &mut self,
        machine: &Machine,
        origin: Option<&str>,
        revision: Option<&str>,
        lock: Lock,
    ) -> Result<(), String> {
        let base = self.newest().clone();
        if origin == Some(&base.origin) {
            return Err(format!("Old and new refs are equal: {}", base.origin));
        }
        let new = self.catalog.pull(origin.unwrap_or(&base.origin), revision)?;
        if new.built < base.built {
            return Err("Upgrade target revision is chronologically older than current revision".into());
        }
        if new.source == base.source && new.origin == base.origin { Ok(()) } else { self.stage(machine, new, lock) }
    }

    pub fn change_kernel_arguments(&mut self, machine: &Machine) -> Result<(), String> {
        self.stage(machine, self.newest().clone(), Lock::Unlocked)
    }

    fn stage(&mut self, machine: &Machine, mut new: Deployment, lock: Lock) -> Result<(), String> {
        let twins = self.kept.iter().chain([self.newest()]).filter(|other| other.source == new.source);
        new.serial = twins.map(|twin| twin.serial + 1).max().unwrap_or(0);
        let flaw = new.release.flaw;
        let program = if flaw == Some(Flaw::NoTrue) { "sh" } else { "true" };
        machine.write(&format!("{}/usr/bin/{program}", new.directory()), "");
        self.set_staged(machine, Some((new, lock)));
        match flaw {
            Some(Flaw::NoTrue | Flaw::FailingTrue) => Err("Sanity-checking final rootfs: bwrap(/usr/bin/true)".into()),
            Some(Flaw::ConfigClash) | None => Ok(()),
        }
    }

    pub fn set_staged(&mut self, machine: &Machine, staged: Option<(Deployment, Lock)>) {
        let file = machine.root.join("run/ostree/staged-deployment");
        match &staged {
            Some((deployment, lock)) => {
                let mut keys = HashMap::from([("target", Variant::from(deployment.directory()))]);
                keys.extend((*lock == Lock::Locked).then_some(("locked", true.into())));
                let draft = machine.root.join("staged.draft");
                fs::write(&draft, zgvariant::to_bytes(Context::new(zgvariant::LE, 0), &keys).unwrap().bytes()).unwrap();
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::rename(draft, file).unwrap();
            }
            None => drop(fs::remove_file(file)),
        }
        self.staged = staged;
        announce_change(machine);
    }

    fn position_of_booted(&self) -> usize {
        self.kept.iter().position(|deployment| *deployment == self.booted).unwrap()
    }

    pub fn clean_up_pending(&mut self, machine: &Machine) {
        self.kept.drain(..self.position_of_booted());
        self.set_staged(machine, None);
    }

    /// A second one undoes the first.
    pub fn roll_back(&mut self, machine: &Machine) -> Result<(), String> {
        let booted = self.position_of_booted();
        let chosen = match self.kept.get(booted + 1) {
            _ if self.staged.is_some() => return Err("Staged deployment (remove with cleanup -p)".into()),
            Some(_) => booted + 1,
            None if booted > 0 => booted,
            None => return Err("No rollback deployment found".into()),
        };
        self.kept[..=chosen].rotate_right(1);
        announce_change(machine);
        Ok(())
    }

    /// A shutdown and the next boot. Returns the journal of `ostree-boot-complete.service`.
    pub fn boot(&mut self, machine: &Machine) -> String {
        let mut journal = String::new();
        if let Some((staged, Lock::Unlocked)) = self.staged.take() {
            let failure = match staged.release.flaw {
                Some(Flaw::ConfigClash) => {
                    Some("Modified config file newly defaults to directory 'clash', cannot merge")
                }
                _ => self.is_boot_loader_broken.then_some("Bootloader write config: grub2-mkconfig"),
            };
            match failure {
                Some(failure) => {
                    journal = format!("error: ostree-finalize-staged.service failed on previous boot: {failure}\n")
                }
                None => self.kept = vec![staged, self.booted.clone()],
            }
        }
        (self.booted, self.has_client, self.has_driver) = (self.kept[0].clone(), false, false);
        fs::create_dir_all(machine.root.join(DEPLOYMENTS)).unwrap();
        machine.write("run/ostree-booted", "");
        journal
    }
}
