//! Kubernetes' own conditions for maintenance. They have no owner, so ours are known by their message, and one that
//! someone else has set is left alone.

use super::status::{Drain, Status};
use crate::rollout::cluster::{Condition, Node, Truth};

const KINDS: [&str; 4] = ["MaintenancePlanned", "MaintenanceInProgress", "DrainInProgress", "Drained"];
const SIGNATURE: &str = "host-upgrader: ";

/// A later Kubernetes, or an admission policy, may keep a kubelet from writing them.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Lifecycle {
    #[default]
    Published,
    Refused,
}

fn is_ours(condition: &Condition) -> bool {
    condition.message.starts_with(SIGNATURE)
}

/// Those on the Node that this daemon has written.
pub fn written(node: &Node) -> impl Iterator<Item = &'static str> {
    KINDS.into_iter().filter(|kind| node.conditions.get(*kind).is_some_and(is_ours))
}

/// Each with its truth, its reason and its message. One that has never been true is left out.
pub fn conditions(status: &Status, node: &Node) -> Vec<(&'static str, (Truth, &'static str, String))> {
    let pending = status.pending.as_ref().map(|pending| pending.target.clone());
    let work = status.maintenance.as_ref().map(ToString::to_string).or(pending);
    let is_requested = status.maintenance.is_some() || status.turn.is_some_and(|turn| turn.requested);
    let reason = if is_requested { "AdminRequested" } else { "MaintenanceWindow" };
    let drain = status.turn.map(|turn| turn.drain);
    let truths = [
        (work.is_some() && status.turn.is_none(), reason),
        (status.turn.is_some(), reason),
        (drain == Some(Drain::UnderWay), reason),
        (drain == Some(Drain::Done), "DrainCompleted"),
    ];
    let wanted = KINDS.into_iter().zip(truths).filter_map(|(kind, (holds, reason))| match node.conditions.get(kind) {
        Some(old) if !is_ours(old) && old.status == Truth::True => None,
        _ if holds => {
            Some((kind, (Truth::True, reason, format!("{SIGNATURE}{}", work.as_deref().unwrap_or("its turn")))))
        }
        old => old.filter(|old| is_ours(old)).map(|_| (kind, (Truth::False, "Ended", format!("{SIGNATURE}ended")))),
    });
    wanted.collect()
}
