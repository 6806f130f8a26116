//! What the decisions know of an update source, and what they tell it.

use super::{
    names::{BootId, TargetId},
    target::{Target, Update},
};
use crate::rollout::round::Scheme;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How one kind of source differs from the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capabilities {
    pub can_roll_back: bool,
    /// It can keep the next boot from a release that is not locked.
    pub can_set_aside: bool,
    /// The uptime before which it must not be asked to check.
    pub earliest_check: Duration,
    pub offers: Offers,
}

/// What its rounds are made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Offers {
    #[default]
    Reboots,
    Releases,
    Packages(Scheme),
}

/// What a source has to offer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Offer {
    /// The source has not answered, which says nothing about what is staged.
    #[default]
    Unknown,
    Staging,
    /// All that is pending, in the order to do it. Empty on a host that is up to date.
    Known(Vec<Target>),
    /// The host is not up to date, yet there is nothing to take a turn for.
    Withheld(Target, Withheld),
}

/// Why an update gets no turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Withheld {
    /// It is not staged, because it was banned.
    Discarded,
    /// It is not staged, because this host has run it and gone back.
    RolledBack,
    /// The update server keeps it for later, with this answer.
    ByServer(String),
    /// Any reboot boots it, and that looks like a mistake. The text names the cause and the fix.
    Doubtful(String),
}

impl Offer {
    /// Those that are withheld too.
    pub fn targets(&self) -> &[Target] {
        match self {
            Self::Unknown | Self::Staging => &[],
            Self::Known(targets) => targets,
            Self::Withheld(target, _) => std::slice::from_ref(target),
        }
    }

    pub fn includes(&self, id: &TargetId) -> bool {
        self.targets().iter().any(|target| target.id == *id)
    }

    /// A turn can apply it now.
    pub fn has_ready(&self, id: &TargetId) -> bool {
        matches!(self, Self::Known(_)) && self.includes(id)
    }

    /// There is an update, but no reboot would apply it.
    pub fn is_unstaged(&self) -> bool {
        matches!(self, Self::Withheld(_, Withheld::Discarded | Withheld::RolledBack | Withheld::ByServer(_)))
    }
}

/// What the host has booted. It has no ids where releases cannot be compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Running {
    pub release: Option<TargetId>,
    /// Tells apart two deployments of one release, as before and after a change of kernel arguments.
    pub deployment: Option<TargetId>,
    /// The one that any reboot starts, on a host whose own timer has made it.
    pub next_deployment: Option<TargetId>,
    /// On a package host.
    pub kernel: Option<TargetId>,
    /// For people.
    pub label: String,
    pub spare: Spare,
    /// The boot that started this one by kexec.
    pub kexec_from: Option<BootId>,
}

/// The OS version that a host could boot in place of the one that runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Spare {
    #[default]
    None,
    Release(TargetId),
    /// A partition that nothing has been written to since the host left it.
    AsLeft,
}

impl Running {
    pub fn is(&self, id: &TargetId) -> bool {
        self.release.iter().chain(&self.deployment).chain(&self.kernel).any(|own| own == id)
    }

    /// The id that will no longer run once the target does.
    pub fn replaced_by(&self, target: &Target) -> Option<TargetId> {
        let changes_deployment = matches!(target.update, Update::Deployment(_)) || self.next_deployment.is_some();
        if changes_deployment { self.deployment.clone() } else { self.release.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernels {
    pub running: Option<String>,
    /// The newest on the disk.
    pub installed: Option<String>,
}

/// What the boot loader of a package host should start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BootOrder {
    /// Whatever it would without us.
    Usual,
    /// The kernel that runs now, even if a newer one is installed.
    Running,
    /// The turn's kernel once, and the one that runs now ever after.
    NewOnce,
}
