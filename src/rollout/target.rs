//! One update, and what its kind means for a turn.

use super::names::TargetId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

const KERNEL: &str = "kernel ";
pub const MAINTENANCE: &str = "maintenance";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub id: TargetId,
    /// For people.
    pub label: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A release that any reboot boots.
    Release,
    /// A release that boots only once we finalize it.
    LockedRelease,
    /// Something wants a reboot, but has no version to compare.
    Trigger,
    /// An admin wants a reboot, or the node for maintenance.
    Request,
    /// Packages that are installed on a drained node.
    Packages,
    /// Packages that are installed under running pods.
    LivePackages,
}

/// How a target takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum AppliedBy {
    Reboot,
    Install,
    InstallUnderPods,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ProvenBy {
    Version,
    Set,
    Round,
    Nothing,
}

impl Kind {
    /// A kind is only the stored name for these.
    fn properties(self) -> (ProvenBy, AppliedBy) {
        match self {
            Self::Release | Self::LockedRelease => (ProvenBy::Version, AppliedBy::Reboot),
            Self::Trigger => (ProvenBy::Round, AppliedBy::Reboot),
            Self::Request => (ProvenBy::Nothing, AppliedBy::Reboot),
            Self::Packages => (ProvenBy::Set, AppliedBy::Install),
            Self::LivePackages => (ProvenBy::Set, AppliedBy::InstallUnderPods),
        }
    }

    pub fn drains(self) -> bool {
        self.properties().1 != AppliedBy::InstallUnderPods
    }
}

/// What proves a target good for the rest of the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof<'a> {
    /// A release or a kernel.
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
        Self { id: TargetId::new(id), label: crate::rollout::text::one_line(label).chars().take(120).collect(), kind }
    }

    /// The reboot into a kernel that is installed.
    pub fn kernel(release: &str) -> Self {
        Self::reboot_for(&format!("{KERNEL}{release}"))
    }

    pub fn reboot_for(cause: &str) -> Self {
        Self::new(Kind::Trigger, TargetId::of_reboot(cause).to_string(), cause)
    }

    pub fn requested() -> Self {
        Self::new(Kind::Request, "request", "a requested reboot")
    }

    /// Work by hand. It is stored as a request, which an older daemon ends without a reboot.
    pub fn maintenance(since: Option<Timestamp>, label: &str) -> Self {
        Self::new(Kind::Request, format!("{MAINTENANCE}-{}", since.unwrap_or_default().as_millisecond()), label)
    }

    pub fn is_maintenance(&self) -> bool {
        self.kind == Kind::Request && self.id.starts_with(MAINTENANCE)
    }

    pub fn proof(&self) -> Proof<'_> {
        match self.kind.properties().0 {
            ProvenBy::Version => Proof::Version(&self.id),
            ProvenBy::Round if self.is_kernel() => Proof::Version(&self.id),
            ProvenBy::Set => Proof::Set,
            ProvenBy::Round => Proof::Round,
            ProvenBy::Nothing => Proof::Needless,
        }
    }

    pub fn is_release(&self) -> bool {
        self.kind.properties().0 == ProvenBy::Version
    }

    /// Not an admin's own change to the release that runs.
    pub fn is_new_release(&self) -> bool {
        self.is_release() && !self.id.is_deployment()
    }

    /// Not an admin's own reboot or change.
    pub fn is_update(&self) -> bool {
        self.kind != Kind::Request && !self.id.is_deployment()
    }

    pub fn is_kernel(&self) -> bool {
        self.label.starts_with(KERNEL) && self.id.is_reboot()
    }

    /// Its source may go on offering it after it has had its turn, and nothing else would stop a loop.
    pub fn can_stick(&self) -> bool {
        matches!(self.kind.properties().0, ProvenBy::Set | ProvenBy::Round)
    }

    pub fn is_install(&self) -> bool {
        self.kind.properties().1 != AppliedBy::Reboot
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
