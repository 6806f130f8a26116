//! An admin's pause of a pool or a node.

use crate::rollout::{observe::objects::Labels, time::show_instant};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

pub const PAUSE: &str = "host-upgrader/pause";
pub const PAUSE_UNTIL: &str = "host-upgrader/pause-until";

/// Plain annotations on a Lease or a Node, so that `kubectl annotate` can pause too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pause {
    pub reason: String,
    pub until: Option<Timestamp>,
}

impl Pause {
    pub fn read(annotations: &Labels) -> Option<Self> {
        let reason = annotations.get(PAUSE).filter(|reason| !reason.eq_ignore_ascii_case("false"))?;
        // An end that cannot be read is no end.
        Some(Self { reason: reason.clone(), until: annotations.get(PAUSE_UNTIL).and_then(|text| text.parse().ok()) })
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("paused")?;
        if let Some(until) = self.until {
            write!(f, " until {}", show_instant(until))?;
        }
        if !["", "true"].contains(&self.reason.as_str()) {
            write!(f, " ({})", self.reason)?;
        }
        Ok(())
    }
}
