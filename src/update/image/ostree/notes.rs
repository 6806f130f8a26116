//! What we must remember about deployments through a restart of the daemon, and rpm-ostree cannot tell.

use super::{deployment::Deployment, sysroot::Sysroot};
use crate::host::{
    files::{self, Durability},
    places::Places,
};
use std::{io, path::PathBuf};

pub struct Notes {
    /// Exists from the start of a staging transaction until its result is accepted. Names what was staged before.
    staging: PathBuf,
    /// The first boot entry when this boot was first seen.
    default_at_boot: PathBuf,
}

fn name(deployment: Option<&Deployment>) -> String {
    deployment.map(|deployment| deployment.id().to_string()).unwrap_or_default()
}

impl Notes {
    pub fn new(places: &Places) -> Self {
        Self { staging: places.runtime.join("staging"), default_at_boot: places.runtime.join("default-at-boot") }
    }

    pub fn begin_staging(&self, before: &Sysroot) -> io::Result<()> {
        files::replace(&self.staging, &name(before.locked()), Durability::Volatile)
    }

    pub fn end_staging(&self) -> io::Result<()> {
        files::remove(&self.staging).map(drop)
    }

    pub fn is_staging(&self) -> io::Result<bool> {
        Ok(files::read_text(&self.staging)?.is_some())
    }

    /// rpm-ostree stages first and checks afterwards, and leaves staged what fails the check.
    pub fn unaccepted<'a>(&self, sysroot: &'a Sysroot) -> io::Result<Option<&'a Deployment>> {
        let before = files::read_text(&self.staging)?;
        Ok(sysroot.locked().filter(|locked| before.is_some_and(|before| before != name(Some(locked)))))
    }

    pub fn see_boot(&self, sysroot: &Sysroot) -> io::Result<()> {
        if self.default_at_boot.try_exists()? {
            return Ok(());
        }
        files::replace(&self.default_at_boot, &name(sysroot.other_default()), Durability::Volatile)
    }

    pub fn was_default_at_boot(&self, deployment: &Deployment) -> io::Result<bool> {
        Ok(files::read_text(&self.default_at_boot)?.is_none_or(|default| default == name(Some(deployment))))
    }
}
