//! The deployments on the disk at one moment, and what the next boot does with them.

use super::{client::Client, deployment::Deployment};
use crate::{
    base::bounded::read_limited,
    host::{files, places::Places},
    rollout::{
        names::TargetId,
        target::{Kind, Target},
    },
    update::Error,
};
use std::{collections::HashMap, io};
use zgvariant::serialized::{Context, Data};

pub const STAGED: &str = "run/ostree/staged-deployment";
/// ostree touches it last in every change to the deployments. Until then rpm-ostreed reports the old ones.
pub const DEPLOYMENTS: &str = "sysroot/ostree/deploy";
pub const CHANGING_FILES: [&str; 2] = [STAGED, DEPLOYMENTS];
/// How ostree marked the lock before 2023.8.
const OLD_LOCK: &str = "run/ostree/staged-deployment-locked";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lock {
    Locked,
    Unlocked,
}

pub struct Sysroot {
    /// In boot order.
    all: Vec<Deployment>,
    booted: usize,
    lock: Lock,
}

impl Sysroot {
    pub async fn read(client: &Client, places: &Places) -> Result<Self, Error> {
        let all = client.deployments().await?;
        let booted = all.iter().position(Deployment::is_booted);
        let booted = booted.ok_or("this host was not booted from ostree; set update.source")?;
        let lock = if all.iter().any(Deployment::is_staged) { read_lock(places)? } else { Lock::Unlocked };
        Ok(Self { all, booted, lock })
    }

    pub fn booted(&self) -> &Deployment {
        &self.all[self.booted]
    }

    fn staged(&self) -> Option<&Deployment> {
        self.all.iter().find(|deployment| deployment.is_staged())
    }

    /// Staged, and dropped by any reboot but the one that finalizes it.
    pub fn locked(&self) -> Option<&Deployment> {
        self.staged().filter(|_| self.lock == Lock::Locked)
    }

    /// Staged, and booted by any reboot. We never stage so, which makes it someone else's.
    pub fn unlocked(&self) -> Option<&Deployment> {
        self.staged().filter(|_| self.lock == Lock::Unlocked)
    }

    /// Those that have a boot entry.
    pub fn kept(&self) -> impl Iterator<Item = &Deployment> {
        self.all.iter().filter(|deployment| !deployment.is_staged())
    }

    /// The first boot entry, if it is not the running one, as after `rpm-ostree rollback`.
    pub fn other_default(&self) -> Option<&Deployment> {
        self.kept().next().filter(|deployment| !deployment.is_booted())
    }

    /// What a plain reboot starts, if not what runs now.
    pub fn next_boot(&self) -> Option<&Deployment> {
        self.unlocked().or_else(|| self.other_default())
    }

    /// A newer release that this host still has, and no longer runs.
    pub fn rolled_back_from(&self) -> Option<&Deployment> {
        let booted = self.booted();
        let is_newer = |other: &&Deployment| other.release() != booted.release() && other.built() > booted.built();
        self.kept().filter(|other| other.origin() == booted.origin()).find(is_newer)
    }

    /// Whether it is a release that this host has and does not run.
    pub fn has_left(&self, release: &TargetId) -> bool {
        self.booted().release() != *release && self.kept().any(|deployment| deployment.release() == *release)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.lock == other.lock && self.all.iter().map(Deployment::id).eq(other.all.iter().map(Deployment::id))
    }

    /// A change that keeps the release is known by its deployment, or its failure would pass for success.
    pub fn target(&self, deployment: &Deployment) -> Target {
        let is_locked = deployment.is_staged() && self.lock == Lock::Locked;
        let kind = if is_locked { Kind::LockedRelease } else { Kind::Release };
        if deployment.release() == self.booted().release() {
            Target::new(kind, deployment.id().to_string(), &format!("a change to {}", deployment.version()))
        } else {
            Target::new(kind, deployment.release().to_string(), &deployment.version())
        }
    }
}

/// rpm-ostree does not report the lock over D-Bus, so ostree's own file is read.
fn read_lock(places: &Places) -> Result<Lock, Error> {
    let path = places.root.join(STAGED);
    let bytes = match read_limited(&path, files::TEXT_LIMIT) {
        // It is being replaced. Finalizing is right for either kind.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Lock::Locked),
        bytes => bytes.map_err(|error| files::at(&path, &error).to_string())?,
    };
    let data = Data::new(bytes, Context::new(zgvariant::LE, 0));
    let (keys, _): (HashMap<String, zgvariant::OwnedVariant>, _) = data.deserialize().map_err(|error| {
        format!("{} cannot be read: {error}; run `rpm-ostree cleanup -p` to stage again", path.display())
    })?;
    let is_locked = keys.get("locked").is_some_and(|locked| bool::try_from(locked).unwrap_or(false));
    Ok(if is_locked || places.has(OLD_LOCK) { Lock::Locked } else { Lock::Unlocked })
}
