//! Why a host is not up to date although it has nothing to install.

use super::Version;
use crate::rollout::{names::NodeName, text::few, time::show_instant};
use jiff::Timestamp;
use std::{collections::BTreeMap, fmt};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Held {
    pub reason: Reason,
    /// A package or a release.
    pub name: String,
    /// `None` for a release.
    pub version: Option<String>,
}

/// The most pressing first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// The host has it, and an admin has ordered the pool back from it. The text says why this host cannot follow.
    CannotGoBack(String),
    /// The host has it already, and `update.ban` names it.
    HasBanned,
    /// The host has it already, and it failed on its first node.
    HasFailed,
    /// The host has it already, and `update.pin` asks for an older one.
    AbovePin,
    CannotInstall,
    /// apt prefers another source, though no pin is about this package.
    Outranked,
    /// It is in a security source that the settings of unattended-upgrades leave out.
    SourceNotAllowed,
    /// Another major or minor version of the runtime.
    Step,
    Failed(NodeName),
    /// It is proven, but was no longer on the mirror when this host came to download it.
    Gone,
    Banned,
    Reverted,
    Pinned,
    /// Until then.
    TooYoung(Timestamp),
    OnHold,
    Blacklisted,
    NotWhitelisted,
    /// By a pin of apt's own.
    Preferences,
    /// By dnf's own settings.
    Hidden,
    ZypperLock,
    Locked,
    /// A kernel that is installed, while the boot loader's default names an older one.
    BootDefault,
    Phased,
    /// No node of the followed pool has the package, so none will ever try it.
    NotRunInFollowedPool,
    /// A kubelet or one of its tools.
    AheadOfControlPlane,
    KubernetesStep,
    NotInFollowedPool,
    NeedsHeld,
    /// The followed pool has a round with it, which has not finished or is banned.
    NotPassed,
    RoundUnderWay,
    /// Its source does not say which of its updates are fixes.
    OutOfScope,
    RuntimeLeft,
    Excluded,
}

impl Reason {
    /// A stable word for scripts.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::CannotGoBack(_) | Self::HasBanned | Self::HasFailed => "has-banned",
            Self::AbovePin => "above-pin",
            Self::CannotInstall => "cannot-install",
            Self::Outranked | Self::SourceNotAllowed => "source",
            Self::Step | Self::KubernetesStep => "step",
            Self::AheadOfControlPlane => "control-plane",
            Self::Failed(_) => "failed",
            Self::Gone => "gone",
            Self::Banned | Self::Reverted => "ban",
            Self::Pinned => "pin",
            Self::TooYoung(_) => "min-age",
            Self::OnHold
            | Self::Blacklisted
            | Self::NotWhitelisted
            | Self::Preferences
            | Self::Hidden
            | Self::ZypperLock
            | Self::BootDefault
            | Self::Locked => "hold",
            Self::Phased => "phased",
            Self::NeedsHeld => "dependency",
            Self::NotRunInFollowedPool | Self::NotInFollowedPool | Self::NotPassed => "follows",
            Self::RoundUnderWay => "round",
            Self::OutOfScope => "scope",
            Self::Excluded | Self::RuntimeLeft => "exclude",
        }
    }

    pub fn is_installed(&self) -> bool {
        matches!(self, Self::CannotGoBack(_) | Self::HasBanned | Self::HasFailed | Self::AbovePin)
    }

    /// It keeps the package at the version that it has, whereas a pin or a step may have let a fix through.
    pub fn is_for_every_version(&self) -> bool {
        matches!(
            self,
            Self::Excluded
                | Self::RuntimeLeft
                | Self::OutOfScope
                | Self::OnHold
                | Self::Blacklisted
                | Self::NotWhitelisted
                | Self::Preferences
                | Self::Hidden
                | Self::ZypperLock
                | Self::Outranked
                | Self::SourceNotAllowed
                | Self::CannotInstall
        )
    }

    /// Nobody has chosen this, and it does not pass by itself.
    pub fn needs_admin(&self) -> bool {
        match self {
            Self::CannotGoBack(_)
            | Self::HasBanned
            | Self::HasFailed
            | Self::AbovePin
            | Self::CannotInstall
            | Self::Outranked
            | Self::SourceNotAllowed
            | Self::Step
            | Self::NotRunInFollowedPool
            | Self::Failed(_) => true,
            Self::Gone
            | Self::Banned
            | Self::Reverted
            | Self::Pinned
            | Self::TooYoung(_)
            | Self::OnHold
            | Self::Blacklisted
            | Self::NotWhitelisted
            | Self::Preferences
            | Self::Hidden
            | Self::ZypperLock
            | Self::Locked
            | Self::BootDefault
            | Self::Phased
            | Self::AheadOfControlPlane
            | Self::KubernetesStep
            | Self::NotInFollowedPool
            | Self::NeedsHeld
            | Self::NotPassed
            | Self::RoundUnderWay
            | Self::OutOfScope
            | Self::RuntimeLeft
            | Self::Excluded => false,
        }
    }

    fn sentence(&self, what: &str) -> String {
        match self {
            Self::CannotGoBack(why) => format!("this host cannot go back from {what}: {why}"),
            Self::Reverted => format!("an admin's `revert` holds back {what}"),
            Self::HasBanned => format!("this host already has {what}, which update.ban names"),
            Self::HasFailed => format!("this host already has {what}, which is banned in the pool"),
            Self::CannotInstall => format!("a conflict or a missing dependency holds back {what}"),
            Self::AbovePin => format!("this host already has {what}, which is newer than update.pin allows"),
            Self::Outranked => {
                format!(
                    "apt prefers another source to that of {what}: see `apt-cache policy`, and APT::Default-Release"
                )
            }
            Self::SourceNotAllowed => {
                format!("Unattended-Upgrade::Origins-Pattern leaves out the security source of {what}")
            }
            Self::Step => {
                format!("a step in the major or minor version holds back {what}, until update.pin names a version")
            }
            Self::AheadOfControlPlane => {
                format!("the control plane holds back {what}, until its API servers and kubelets have that version")
            }
            Self::KubernetesStep => format!("a step in the minor version holds back {what}, which is yours to install"),
            Self::Failed(node) => format!("a failure on {node} holds back {what}"),
            Self::Gone => format!("the proven {what} has left the mirror"),
            Self::Banned => format!("update.ban holds back {what}"),
            Self::Pinned => format!("update.pin holds back {what}"),
            Self::TooYoung(until) => format!("update.min-age holds back {what} until {}", show_instant(*until)),
            Self::OnHold => format!("`apt-mark hold` holds back {what}"),
            Self::Blacklisted => format!("Unattended-Upgrade::Package-Blacklist holds back {what}"),
            Self::NotWhitelisted => format!("Unattended-Upgrade::Package-Whitelist holds back {what}"),
            Self::Preferences => format!("a pin in apt's preferences holds back {what}"),
            Self::Hidden => format!("a versionlock, an exclude or a priority of dnf's holds back {what}"),
            Self::ZypperLock => format!("a lock or a priority of zypper's holds back {what}"),
            Self::Locked => format!("/etc/dnf/vars/releasever holds back {what}"),
            Self::BootDefault => format!("the boot loader's default, which names an older kernel, holds back {what}"),
            Self::Phased => format!("a phased rollout holds back {what}"),
            Self::NeedsHeld => format!("a dependency that may not be installed holds back {what}"),
            Self::NotRunInFollowedPool => format!(
                "rollout.follows holds back {what}, which no node of the followed pool has; install it there, or approve it"
            ),
            Self::NotInFollowedPool => {
                format!("rollout.follows holds back {what}, which is in no followed or approved round")
            }
            Self::NotPassed => format!("rollout.follows holds back {what}, whose round has not passed"),
            Self::RoundUnderWay => format!("the round under way holds back {what}"),
            Self::OutOfScope => format!("offered, but outside packages.scope: {what}"),
            Self::RuntimeLeft => format!("packages.kubernetes holds back {what}"),
            Self::Excluded => format!("packages.exclude holds back {what}"),
        }
    }
}

impl Held {
    pub fn package(version: &Version, reason: Reason) -> Self {
        Self { reason, name: version.name().into(), version: Some(version.number().into()) }
    }

    pub fn release(name: &str, reason: Reason) -> Self {
        Self { reason, name: name.into(), version: None }
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        let version = self.version.iter().filter(|_| self.reason != Reason::Excluded);
        version.into_iter().try_for_each(|version| write!(f, " {version}"))
    }
}

/// One sentence for each kind of reason. What is too young is dated by the first of it to come of age.
pub fn sentences<'a>(all: impl IntoIterator<Item = &'a Held>) -> Vec<(&'a Reason, String)> {
    let mut groups = BTreeMap::<_, Vec<&Held>>::new();
    for held in all {
        let group =
            if let Reason::TooYoung(_) = held.reason { &Reason::TooYoung(Timestamp::MIN) } else { &held.reason };
        groups.entry(group).or_default().push(held);
    }
    let describe = |group: Vec<&'a Held>| {
        let reason = group.iter().map(|held| &held.reason).min()?;
        Some((reason, reason.sentence(&few(&group))))
    };
    groups.into_values().filter_map(describe).collect()
}
