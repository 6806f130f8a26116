//! Where a turn stands, and how it ends. Each stage holds what only it needs.

use crate::rollout::cluster::Namespaced;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use strum::{Display, EnumString, VariantArray};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum Stage {
    /// Take the slot, mark the Node, count the marks.
    Claiming,
    Draining {
        step: DrainStep,
    },
    /// Drained, and in an admin's hands.
    #[serde(skip)]
    Maintaining {
        /// Pods have arrived since it was handed over.
        has_pods: bool,
    },
    Installing,
    /// A reboot may have been requested. There is no stopping from here.
    Rebooting,
    /// The update has failed, and the host returns to what it had.
    #[serde(skip)]
    GoingBack {
        reason: String,
        next: Back,
    },
    /// The same without the API, which it has not reached since the update. Nothing is banned until that answers.
    #[serde(skip)]
    CutOff {
        reason: String,
        next: Back,
    },
    Booted {
        cause: BootCause,
    },
    Verifying {
        outcome: Outcome,
    },
    /// Healthy and still cordoned, at the after-reboot checkpoint.
    Confirming {
        outcome: Outcome,
    },
    Recovering {
        outcome: Outcome,
    },
    /// It waits for an admin.
    Failed {
        #[serde(skip)]
        reason: String,
    },
    Leaving {
        outcome: Outcome,
    },
}

/// The steps of going back, in order. A turn leaves out those that it does not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Back {
    RestorePackages,
    /// A reboot into the old release or kernel may have been requested.
    BootOld,
    JudgeBoot,
}

impl Back {
    pub fn because(self, reason: String) -> Stage {
        Stage::GoingBack { reason, next: self }
    }
}

/// In order. The stage's clock restarts when the drain reaches a later step, and never when it has to go back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainStep {
    BeforeDrain,
    Cordon,
    Cordoned,
    Jobs,
    #[serde(rename = "stubborn")]
    RefusedBefore,
    Clients,
    Last,
    BeforeReboot,
    #[serde(rename = "last-look")]
    FinalCheck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BootCause {
    Requested,
    /// A power cut or someone else's reboot, before ours.
    Unasked,
    /// The same, while the update was being verified.
    #[serde(rename = "relapse")]
    DuringVerification,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum Outcome {
    Upgraded,
    /// Its reboot started the old version.
    FellBack {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// It failed, and the daemon has brought back what it had.
    #[serde(rename = "fell-back", skip_deserializing)]
    WentBack {
        reason: String,
    },
    /// It booted, but not into the target and not through our fault or the target's.
    Interrupted,
    /// It failed, and an admin has resumed the pool.
    Failed {
        #[serde(skip)]
        reason: String,
    },
    /// Another node won the race for the slot. Nothing was disturbed.
    #[serde(rename = "outrun")]
    LostRace,
    GaveWay {
        reason: String,
        retry: Retry,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "when", rename_all = "kebab-case")]
pub enum Retry {
    /// The cause lies outside the node and holds it back by itself.
    AtOnce,
    Later {
        #[serde(rename = "stubborn")]
        refused: BTreeSet<Namespaced>,
    },
}

impl Retry {
    pub const LATER: Self = Self::Later { refused: BTreeSet::new() };
}

/// The stages as operators see them.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    #[default]
    Idle,
    Staging,
    Waiting,
    Draining,
    Installing,
    Rebooting,
    Verifying,
    Recovering,
    Failed,
}

impl Stage {
    /// It may still end its turn and try again later.
    pub fn can_stop(&self) -> bool {
        !matches!(self, Self::Rebooting | Self::Maintaining { .. }) && self.step_back().is_none()
    }

    /// `Some` while the host returns to what it had.
    pub fn step_back(&self) -> Option<Back> {
        if let Self::GoingBack { next, .. } | Self::CutOff { next, .. } = self { Some(*next) } else { None }
    }

    pub fn may_be_rebooting(&self) -> bool {
        *self == Self::Rebooting || self.step_back() == Some(Back::BootOld)
    }

    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }

    /// How the turn will end, once that is known.
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Verifying { outcome }
            | Self::Confirming { outcome }
            | Self::Recovering { outcome }
            | Self::Leaving { outcome } => Some(outcome),
            _ => None,
        }
    }

    pub fn is_being_verified(&self) -> bool {
        matches!(self.phase(), Some(Phase::Verifying | Phase::Recovering))
    }

    /// `None` for a stage that only finishes the phase before it.
    pub fn phase(&self) -> Option<Phase> {
        match self {
            Self::Claiming => Some(Phase::Waiting),
            Self::Draining { .. } | Self::Maintaining { .. } => Some(Phase::Draining),
            Self::Installing => Some(Phase::Installing),
            Self::Rebooting => Some(Phase::Rebooting),
            Self::GoingBack { next, .. } | Self::CutOff { next, .. } => Some(match next {
                Back::RestorePackages => Phase::Installing,
                Back::BootOld => Phase::Rebooting,
                Back::JudgeBoot => Phase::Verifying,
            }),
            Self::Booted { .. } | Self::Verifying { .. } | Self::Confirming { .. } => Some(Phase::Verifying),
            Self::Recovering { .. } => Some(Phase::Recovering),
            Self::Failed { .. } => Some(Phase::Failed),
            Self::Leaving { .. } => None,
        }
    }
}
