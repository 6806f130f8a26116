//! An admin's pause of a pool or a node.

use crate::rollout::{
    cluster::{Changes, Labels},
    text::{one_line, stable_hash},
    time::show_instant,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

const PAUSE: &str = "host-upgrader/pause";
const PAUSE_UNTIL: &str = "host-upgrader/pause-until";
/// Ties an end to the reason it was set with, for a pause that is annotated before any daemon has cleared that end.
const PAUSE_PAIR: &str = "host-upgrader/pause-pair";

/// Plain annotations on a Lease or a Node, so that `kubectl annotate` can pause too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pause {
    pub reason: String,
    pub until: Option<Timestamp>,
}

/// The end that is written, whether or not there is a pause. One that cannot be read is no end.
pub fn end(annotations: &Labels) -> Option<Timestamp> {
    annotations.get(PAUSE_UNTIL)?.parse().ok()
}

/// What to remove once the written end has passed. A pause that it does not belong to stays.
pub fn after_its_end(pause: Option<&Pause>) -> Changes {
    let mut changes = annotations(None);
    if pause.is_some_and(|pause| pause.until.is_none()) {
        changes.remove(PAUSE);
    }
    changes
}

/// `None` removes a pause.
pub fn annotations(pause: Option<&Pause>) -> Changes {
    let until = pause.and_then(|pause| pause.until).map(|until| format!("{until:.0}"));
    let pair = until.as_ref().zip(pause).map(|(until, pause)| format!("{until} {}", fingerprint(&pause.reason)));
    let values = [(PAUSE, pause.map(|pause| pause.reason.clone())), (PAUSE_UNTIL, until), (PAUSE_PAIR, pair)];
    values.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

fn fingerprint(reason: &str) -> String {
    format!("{:x}", stable_hash(reason))
}

impl Pause {
    pub fn read(annotations: &Labels) -> Option<Self> {
        let reason = annotations.get(PAUSE).filter(|reason| !reason.eq_ignore_ascii_case("false"))?;
        let pair = annotations.get(PAUSE_PAIR).and_then(|pair| pair.split_once(' '));
        let ends_another = pair.is_some_and(|(until, paused_for)| {
            annotations.get(PAUSE_UNTIL).is_some_and(|written| written == until) && paused_for != fingerprint(reason)
        });
        Some(Self { reason: one_line(reason), until: end(annotations).filter(|_| !ends_another) })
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
