//! One update, and what its kind means for a turn.

use super::{names::TargetId, text::one_line};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

const KERNEL: &str = "kernel ";
pub const MAINTENANCE: &str = "maintenance";

/// What a turn is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredTarget", into = "StoredTarget")]
pub struct Target {
    pub id: TargetId,
    /// For people.
    pub label: String,
    pub update: Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Update {
    /// A version of the OS image.
    Release(Staged),
    /// An admin's own change to the release that runs, such as a layered package.
    Deployment(Staged),
    /// The reboot into a kernel that is installed.
    Kernel,
    /// Packages that are installed on a drained node.
    Packages,
    /// Packages that are installed under running pods.
    LivePackages,
    /// Something wants a reboot, but has no version to compare.
    Reboot,
    /// Services run replaced code, and a restart on a drained node is enough.
    Restart,
    /// An admin wants a reboot.
    Request,
    /// An admin wants the node, for work by hand.
    Maintenance,
    /// An admin wants the pool back on what it had.
    Revert(Reversal),
}

/// How a host goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reversal {
    Packages,
    LivePackages,
    /// By a reboot into the OS version before.
    Release,
}

/// Which reboots start an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Staged {
    ForAnyBoot,
    /// Only ours, which finalizes it.
    Locked,
}

/// The stored word for an update. Its id and its label tell the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Release,
    LockedRelease,
    Trigger,
    Request,
    Packages,
    LivePackages,
}

#[derive(Serialize, Deserialize)]
struct StoredTarget {
    id: TargetId,
    label: String,
    kind: Kind,
}

impl From<StoredTarget> for Target {
    fn from(StoredTarget { id, label, kind }: StoredTarget) -> Self {
        let image = if id.is_deployment() { Update::Deployment } else { Update::Release };
        let update = match kind {
            Kind::Packages if id.is_revert() => Update::Revert(Reversal::Packages),
            Kind::LivePackages if id.is_revert() => Update::Revert(Reversal::LivePackages),
            Kind::Trigger if id.is_revert() => Update::Revert(Reversal::Release),
            Kind::Release => image(Staged::ForAnyBoot),
            Kind::LockedRelease => image(Staged::Locked),
            Kind::Trigger if id.is_reboot() && label.starts_with(KERNEL) => Update::Kernel,
            Kind::Trigger if id == TargetId::of_restart() => Update::Restart,
            Kind::Trigger => Update::Reboot,
            Kind::Request if id.starts_with(MAINTENANCE) => Update::Maintenance,
            Kind::Request => Update::Request,
            Kind::Packages => Update::Packages,
            Kind::LivePackages => Update::LivePackages,
        };
        Self { id, label, update }
    }
}

impl From<Target> for StoredTarget {
    fn from(Target { id, label, update }: Target) -> Self {
        let kind = match update {
            Update::Release(Staged::ForAnyBoot) | Update::Deployment(Staged::ForAnyBoot) => Kind::Release,
            Update::Release(Staged::Locked) | Update::Deployment(Staged::Locked) => Kind::LockedRelease,
            Update::Kernel | Update::Reboot | Update::Restart | Update::Revert(Reversal::Release) => Kind::Trigger,
            Update::Request | Update::Maintenance => Kind::Request,
            Update::Packages | Update::Revert(Reversal::Packages) => Kind::Packages,
            Update::LivePackages | Update::Revert(Reversal::LivePackages) => Kind::LivePackages,
        };
        Self { id, label, kind }
    }
}

/// What proves a target good for the rest of the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof<'a> {
    /// A release, a kernel or an order to go back.
    Version(&'a TargetId),
    /// Each version in it needs a proof of its own.
    Set,
    /// Without a version, the first node of each round stands in for the rest.
    Round,
    Needless,
}

impl Target {
    pub fn new(kind: Kind, id: impl Into<String>, label: &str) -> Self {
        // Targets are copied into the Lease, whose size is bounded.
        StoredTarget { id: TargetId::new(id), label: one_line(label).chars().take(120).collect(), kind }.into()
    }

    pub fn kernel(release: &str) -> Self {
        Self::reboot_for(&format!("{KERNEL}{release}"))
    }

    pub fn reboot_for(cause: &str) -> Self {
        Self::new(Kind::Trigger, TargetId::of_reboot(cause).to_string(), cause)
    }

    pub fn restart_of(services: &str) -> Self {
        Self::new(Kind::Trigger, TargetId::of_restart().to_string(), &format!("the restart of {services}"))
    }

    pub fn requested() -> Self {
        Self::new(Kind::Request, "request", "a requested reboot")
    }

    pub fn maintenance(since: Option<Timestamp>, label: &str) -> Self {
        Self::new(Kind::Request, format!("{MAINTENANCE}-{}", since.unwrap_or_default().as_millisecond()), label)
    }

    pub fn revert(id: TargetId, reversal: Reversal, label: &str) -> Self {
        Self { update: Update::Revert(reversal), ..Self::new(Kind::Trigger, id.to_string(), label) }
    }

    /// The release of the kernel that a label is about.
    pub fn kernel_in(label: &str) -> Option<&str> {
        label.strip_prefix(KERNEL)
    }

    pub fn proof(&self) -> Proof<'_> {
        match self.update {
            Update::Release(_) | Update::Deployment(_) | Update::Kernel | Update::Revert(_) => Proof::Version(&self.id),
            Update::Packages | Update::LivePackages => Proof::Set,
            Update::Reboot | Update::Restart => Proof::Round,
            Update::Request | Update::Maintenance => Proof::Needless,
        }
    }

    /// `Some` for an OS image.
    pub fn staged(&self) -> Option<Staged> {
        if let Update::Release(staged) | Update::Deployment(staged) = self.update { Some(staged) } else { None }
    }

    /// The package manager does it.
    pub fn is_install(&self) -> bool {
        self.proof() == Proof::Set || matches!(self.update, Update::Revert(Reversal::Packages | Reversal::LivePackages))
    }

    /// Its turn ends in a reboot, or in an admin's hands.
    pub fn takes_host_down(&self) -> bool {
        !self.is_install() && self.update != Update::Restart
    }

    pub fn is_revert(&self) -> bool {
        matches!(self.update, Update::Revert(_))
    }

    pub fn drains(&self) -> bool {
        !matches!(self.update, Update::LivePackages | Update::Revert(Reversal::LivePackages))
    }

    /// An admin's own reboot, work or change, which no rule for updates holds back.
    pub fn is_admins_own(&self) -> bool {
        matches!(self.update, Update::Deployment(_) | Update::Request | Update::Maintenance | Update::Revert(_))
    }

    /// Its source may go on offering it after it has had its turn, and nothing else would stop a loop.
    pub fn may_stay_offered(&self) -> bool {
        self.is_install() || matches!(self.update, Update::Kernel | Update::Reboot | Update::Restart)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
