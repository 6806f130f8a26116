//! The OS version that a host ran before its last upgrade.

use crate::rollout::{
    names::TargetId,
    round::WAY_BACK_LASTS,
    source::{Running, Spare},
    time::after,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Replaced {
    pub release: TargetId,
    pub label: String,
    pub by: TargetId,
    pub at: Timestamp,
}

/// The way back from the OS version that runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseBack {
    /// For people.
    pub to: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

impl Replaced {
    /// `None` once the host has moved on, or it is too long ago.
    pub fn way_back(&self, running: &Running, now: Timestamp) -> Option<ReleaseBack> {
        let is_there = match &running.spare {
            Spare::Release(release) => *release == self.release,
            Spare::AsLeft => true,
            Spare::None => false,
        };
        let obstacle = (!is_there).then(|| format!("{} is no longer on its disk", self.label));
        (running.is(&self.by) && now < after(self.at, WAY_BACK_LASTS))
            .then(|| ReleaseBack { to: self.label.clone(), obstacle })
    }
}
