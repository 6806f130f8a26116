//! What each kind of request may waive. No decision skips a safeguard without asking this table.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum Safeguard {
    #[strum(to_string = "windows")]
    Window,
    #[strum(to_string = "freeze dates")]
    Freeze,
    #[strum(to_string = "rollout.soak")]
    Soak,
    #[strum(to_string = "update.min-age")]
    MinAge,
    #[strum(to_string = "rollout.follow-delay")]
    FollowDelay,
    #[strum(to_string = "pauses")]
    Pause,
    #[strum(to_string = "halts")]
    Halt,
    #[strum(to_string = "bans and pins")]
    Ban,
    #[strum(to_string = "packages.exclude and holds")]
    Exclusion,
    #[strum(to_string = "rollout.max-unavailable")]
    Limit,
    #[strum(to_string = "a first node that goes alone")]
    FirstNode,
    #[strum(to_string = "rollout.follows")]
    FollowedPool,
    #[strum(to_string = "PodDisruptionBudgets")]
    Budgets,
    #[strum(to_string = "gates and verification")]
    Gates,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Reboot(Timing),
    Maintain,
    Expedite,
    /// A fix may need a reboot, which also boots a kernel that the emergency is not about.
    RebootForFix,
    Revert,
    /// By `rollout.new-nodes`.
    CatchUp,
}

impl Request {
    pub fn waives(self, safeguard: Safeguard) -> bool {
        use Safeguard::{FollowDelay, Freeze, MinAge, Soak, Window};
        let waived: &[Safeguard] = match self {
            Self::Reboot(Timing::InWindow) => &[],
            Self::Reboot(Timing::IgnoreWindow) | Self::Maintain | Self::RebootForFix => &[Window, Freeze],
            Self::CatchUp => &[Window],
            Self::Revert => &[Window, Freeze, Soak],
            Self::Expedite => &[Window, Freeze, Soak, MinAge, FollowDelay],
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
