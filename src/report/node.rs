//! The status as the Node shows it: labels to select on, annotations to read, and conditions.

use super::lifecycle::{self, Lifecycle};
use super::{
    status::Status,
    summary::{SUMMARY, Summary},
};
use crate::{
    kube::{
        cluster::{Cluster, Effect},
        error::Error,
    },
    rollout::{
        format::encode,
        node::{
            edit::Edit,
            mark::{BEING_DELETED, POOL},
            state::Phase,
        },
        observe::objects::{Condition, Node, Truth},
        pool::ring::FOLLOWS,
    },
};
use jiff::Timestamp;

pub const PHASE: &str = "host-upgrader/phase";
pub const STATUS: &str = "host-upgrader/status";
pub const RUNNING: &str = "host-upgrader/running";
pub const PENDING: &str = "host-upgrader/pending";
pub const CONDITIONS: [&str; 2] = ["HostUpgrades", "HostUpgradesReboot"];

/// `None` removes every trace.
pub fn edit(status: Option<&Status>) -> Edit {
    let edit = if status.is_some() { Edit::default() } else { Edit::default().label(BEING_DELETED, None) };
    edit.label(POOL, status.and_then(|status| status.pool.as_deref()))
        .label(FOLLOWS, status.and_then(|status| status.follows.as_deref()))
        .label(PHASE, status.map(|status| status.phase.to_string()).as_deref())
        .annotate(STATUS, status.map(Status::line).as_deref())
        .annotate(SUMMARY, status.map(|status| encode(&Summary::new(status))).as_deref())
        .annotate(RUNNING, status.and_then(|status| status.running.as_deref()))
        .annotate(PENDING, status.and_then(|status| Some(status.pending.as_ref()?.target.as_str())))
}

/// With the reasons that pharos-host-upgrades gave them, so that its alerts carry over.
fn conditions(status: &Status) -> Option<[(Truth, &'static str, String); 2]> {
    let failure = status
        .waiting
        .as_ref()
        .filter(|waiting| status.phase == Phase::Failed || waiting.kind == "stuck-trigger")
        .map(|waiting| waiting.text.clone());
    let pending = status.pending.as_ref().filter(|_| !matches!(status.phase, Phase::Verifying | Phase::Recovering));
    if let Some(error) = failure.or(status.check_error.clone().filter(|_| pending.is_none())) {
        return Some([(Truth::Unknown, "UpgradeFailed", error.clone()), (Truth::Unknown, "UpgradeFailed", error)]);
    }
    let no_reboot = (Truth::False, if status.rebooted { "Rebooted" } else { "UpToDate" }, String::new());
    Some(match pending {
        Some(pending) if pending.needs_reboot => {
            let reboot = if status.phase == Phase::Rebooting { "Rebooting" } else { "RebootRequired" };
            [(Truth::False, "RebootRequired", pending.target.clone()), (Truth::True, reboot, pending.target.clone())]
        }
        Some(pending) => [(Truth::False, "UpgradePending", pending.target.clone()), no_reboot],
        // Nothing is claimed before a check has said so.
        None if status.phase == Phase::Staging || status.last_check.is_none() && !status.rebooted => return None,
        None => match status.waiting.as_ref().filter(|wait| wait.kind == "held-back") {
            Some(held) => [(Truth::False, "UpgradeHeldBack", held.text.clone()), no_reboot],
            None => [(Truth::True, "UpToDate", String::new()), no_reboot],
        },
    })
}

fn changed_conditions(
    status: &Status,
    node: &Node,
    now: Timestamp,
    lifecycle: Lifecycle,
) -> Vec<(&'static str, Condition)> {
    let wanted = CONDITIONS.into_iter().zip(conditions(status).into_iter().flatten());
    let upstream = if lifecycle == Lifecycle::Published { lifecycle::conditions(status, node) } else { Vec::new() };
    let changed = wanted.chain(upstream).filter_map(|(kind, (status, reason, message))| {
        let old = node.conditions.get(kind);
        let changed = old.filter(|old| old.status == status).map_or(Some(now), |old| old.changed);
        let new = Condition { status, reason: reason.into(), message, changed };
        (old != Some(&new)).then_some((kind, new))
    });
    changed.collect()
}

pub fn is_current(status: &Status, node: &Node, now: Timestamp, lifecycle: Lifecycle) -> bool {
    edit(Some(status)).against(node).is_none() && changed_conditions(status, node, now, lifecycle).is_empty()
}

/// Writes only what differs. Returns the Node as it then is.
pub async fn publish(
    cluster: &Cluster,
    status: &Status,
    node: &Node,
    now: Timestamp,
    lifecycle: &mut Lifecycle,
) -> Result<Node, Error> {
    match write(cluster, status, node, now, *lifecycle).await {
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) && *lifecycle == Lifecycle::Published => {
            let written = write(cluster, status, node, now, Lifecycle::Refused).await?;
            *lifecycle = Lifecycle::Refused;
            Ok(written)
        }
        written => written,
    }
}

async fn write(
    cluster: &Cluster,
    status: &Status,
    node: &Node,
    now: Timestamp,
    lifecycle: Lifecycle,
) -> Result<Node, Error> {
    let edit = edit(Some(status)).against(node).unwrap_or_default();
    match &changed_conditions(status, node, now, lifecycle)[..] {
        [] => cluster.edit_node(&node.name, None, &edit, Effect::Real).await,
        conditions => cluster.set_conditions(&node.name, &edit, conditions, Effect::Real).await,
    }
}
