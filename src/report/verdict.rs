//! Whether a node lacks anything. It is decided here alone, and every view shows the result.

use super::status::Status;
use crate::rollout::{node::Phase, source::Offer, status::Wait, time::between};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A check takes moments, and must not make every view flicker.
const LONGEST_LOOK: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Nothing is on offer that the host does not run.
    Current,
    /// Something is pending, held back or not in effect.
    Behind,
    /// Its checks or its upgrade have failed.
    Failing,
    #[default]
    Unknown,
}

impl Verdict {
    /// `before` is the verdict that it replaces.
    pub fn of(status: &Status, offer: &Offer, wait: Option<&Wait>, before: Self, now: Timestamp) -> Self {
        let lacks = status.pending.is_some() || !status.held.is_empty() || !offer.targets().is_empty();
        let is_looking = matches!(wait, Some(Wait::Staging))
            && status.waiting.as_ref().is_some_and(|waiting| between(waiting.since, now) < LONGEST_LOOK);
        // Without its policy, a node may be looking for the wrong updates.
        let is_in_doubt = matches!(
            wait,
            Some(
                Wait::Stopped
                    | Wait::Staging
                    | Wait::Policy(_)
                    | Wait::PoolLabel(_)
                    | Wait::Access(_)
                    | Wait::Credentials(_)
            )
        );
        if status.phase == Phase::Failed || status.check_error.is_some() {
            Self::Failing
        } else if lacks {
            Self::Behind
        } else if is_looking && before == Self::Current
            || matches!(offer, Offer::Known(_)) && status.last_check.is_some() && !is_in_doubt
        {
            Self::Current
        } else {
            Self::Unknown
        }
    }
}
