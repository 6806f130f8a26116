//! An admin's word that the pool must roll now, and which updates that covers.

use crate::rollout::{
    format::Stored,
    policy::Request,
    round::{Choice, Held, is_kernel},
    target::{Target, Update},
    text::{few, matches_any},
    time::{DAY, after, show_instant},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};

/// One that is forgotten must not become the way the pool works.
pub const LONGEST_EMERGENCY: Duration = Duration::from_secs(7 * DAY.as_secs());

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Emergency {
    pub reason: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// Globs that name the fix. Without any, every update is urgent.
    pub packages: Vec<String>,
    /// The size of the pool, by which its nodes spread their checks.
    pub nodes: u32,
}

impl Stored for Emergency {
    const VERSION: u64 = 1;
}

impl Emergency {
    pub fn end(&self) -> Timestamp {
        self.until.min(after(self.since, LONGEST_EMERGENCY))
    }

    /// It is about a release, and not about this one. The name of a release begins with a digit.
    pub fn names_other_release(&self, staged: &Target) -> bool {
        let names_release = self.packages.iter().any(|glob| glob.starts_with(|c: char| c.is_ascii_digit()));
        names_release && !matches_any(&self.packages, &staged.label)
    }

    /// What it asks for this update, if anything. Only the source knows which packages a fix depends on.
    pub fn request_for(&self, target: &Target, choice: &Choice) -> Option<Request> {
        let is_named = |name: &str| choice.sources.is_named(&self.packages, name);
        // No reboot brings a fix that is not installed.
        let is_held =
            |name: &str| choice.held.iter().any(|held: &Held| held.name == name && held.reason.is_for_every_version());
        let names = choice.installed.iter().map(|version| version.name());
        let mut installed = names.filter(|name| is_named(name) && !is_held(name));
        let is_covered = match target.update {
            _ if self.packages.is_empty() => !target.is_admins_own(),
            Update::Packages | Update::LivePackages => {
                let list = choice.list.as_ref().filter(|list| choice.is_urgent && *list.id() == target.id);
                list.is_some_and(|list| list.iter().any(|version| is_named(version.name())))
            }
            Update::Release(_) | Update::Deployment(_) => is_named(&target.label),
            Update::Kernel => {
                let kernels = installed.map(is_kernel).reduce(|one, other| one || other);
                return kernels.map(|is_the_fix| if is_the_fix { Request::Expedite } else { Request::RebootForFix });
            }
            // Nothing says which package a reboot is for.
            Update::Reboot | Update::Restart => installed.next().is_some(),
            Update::Request | Update::Maintenance | Update::Revert(_) => false,
        };
        is_covered.then_some(Request::Expedite)
    }
}

impl fmt::Display for Emergency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expedited until {}", show_instant(self.end()))?;
        if !self.packages.is_empty() {
            write!(f, " for {}", few(&self.packages))?;
        }
        write!(f, " ({})", self.reason)
    }
}
