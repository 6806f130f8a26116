//! What each kind of request may waive. No decision skips a safeguard without asking this table.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    Window,
    Soak,
    MinAge,
    FollowDelay,
    Pause,
    Halt,
    Ban,
    Exclusion,
    Limit,
    FirstNode,
    FollowedPool,
    Budgets,
    Gates,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Reboot(Timing),
    Maintain,
    Expedite,
    /// A fix may need a reboot, which also boots a kernel that the emergency is not about.
    RebootForFix,
}

impl Request {
    pub fn waives(self, safeguard: Safeguard) -> bool {
        use Safeguard::{FollowDelay, MinAge, Soak, Window};
        let waived: &[Safeguard] = match self {
            Self::Reboot(Timing::InWindow) => &[],
            Self::Reboot(Timing::IgnoreWindow) | Self::Maintain | Self::RebootForFix => &[Window],
            Self::Expedite => &[Window, Soak, MinAge, FollowDelay],
        };
        waived.contains(&safeguard)
    }
}

/// The requests that apply to one update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waivers {
    pub of_node: Option<Request>,
    pub of_pool: Option<Request>,
}

impl Waivers {
    pub const NONE: Self = Self { of_node: None, of_pool: None };
    pub const EXPEDITE: Self = Self { of_node: None, of_pool: Some(Request::Expedite) };

    pub fn cover(self, safeguard: Safeguard) -> bool {
        self.of_node.into_iter().chain(self.of_pool).any(|request| request.waives(safeguard))
    }
}

impl Safeguard {
    pub const ALL: [Self; 13] = [
        Self::Window,
        Self::Soak,
        Self::MinAge,
        Self::FollowDelay,
        Self::Pause,
        Self::Halt,
        Self::Ban,
        Self::Exclusion,
        Self::Limit,
        Self::FirstNode,
        Self::FollowedPool,
        Self::Budgets,
        Self::Gates,
    ];
}

impl fmt::Display for Safeguard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Window => "windows and freeze dates",
            Self::Soak => "rollout.soak",
            Self::MinAge => "update.min-age",
            Self::FollowDelay => "rollout.follow-delay",
            Self::Pause => "pauses",
            Self::Halt => "halts",
            Self::Ban => "bans and pins",
            Self::Exclusion => "packages.exclude and holds",
            Self::Limit => "rollout.max-unavailable",
            Self::FirstNode => "a first node that goes alone",
            Self::FollowedPool => "rollout.follows",
            Self::Budgets => "PodDisruptionBudgets",
            Self::Gates => "gates and verification",
        })
    }
}

/// Whether a requested reboot waits for the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Timing {
    InWindow,
    IgnoreWindow,
}

impl Timing {
    /// The value of the annotation that asks for a reboot.
    pub fn request(self) -> &'static str {
        match self {
            Self::InWindow => "true",
            Self::IgnoreWindow => "ignore-window",
        }
    }
}
