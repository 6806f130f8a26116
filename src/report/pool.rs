//! The status of a whole pool, read from its Lease and its Nodes.

use super::{
    commands::Command,
    details,
    details::Rules,
    finish,
    fleet::{NodeReport, Standing},
};
use crate::{
    kube::{
        cluster::{Cluster, unreadable_record},
        error::Error,
    },
    report::{rounds, rounds::RoundView, summary::Summary},
    rollout::{
        cluster::{Labels, Node, Role},
        format::decode,
        names::{MachineKind, NodeName, Pool, TargetId},
        node::{POOL, Phase},
        policy::POLICY_LEVEL,
        pool::{Emergency, FOLLOWS, Pause},
        round::Revert,
        status::{Ending, Entry},
        target::MAINTENANCE,
        text::{few, one_line},
    },
};
use jiff::Timestamp;
use serde::Serialize;
use std::{cmp::Reverse, sync::Arc};

#[derive(Serialize)]
pub struct PoolView {
    pub name: Pool,
    pub context: String,
    pub other_pools: Vec<Pool>,
    pub pause: Option<Pause>,
    pub halt: Option<HaltView>,
    pub emergency: Option<Emergency>,
    pub revert: Option<Revert>,
    /// The nodes whose daemon knows fewer keys of a policy than this program.
    pub older_daemons: Vec<NodeName>,
    pub refusing_policy: Vec<NodeName>,
    pub holders: Vec<HolderView>,
    pub queue: Vec<NodeName>,
    pub failed_releases: Vec<TargetId>,
    pub rounds: Vec<RoundView>,
    pub nodes: Vec<NodeView>,
    /// The Nodes of the cluster that belong to no pool.
    pub unmanaged: Vec<NodeName>,
    pub finishes: Option<Timestamp>,
    /// Why no end can be given, while something is pending.
    pub finishes_unknown: Option<String>,
    pub windows_needed: Option<usize>,
    /// The last command that paused it, while it is paused.
    pub paused_by: Option<Command>,
}

#[derive(Serialize)]
pub struct HaltView {
    pub node: NodeName,
    pub reason: String,
    pub since: Timestamp,
}

#[derive(Serialize)]
pub struct HolderView {
    pub name: NodeName,
    pub target: String,
    pub progress: String,
    pub since: Timestamp,
    pub overdue: bool,
    #[serde(skip)]
    pub remedy: String,
}

#[derive(Serialize)]
pub struct NodeView {
    pub name: NodeName,
    pub phase: Option<Phase>,
    pub ready: bool,
    pub cordoned: bool,
    pub running: Option<String>,
    pub pending: Option<String>,
    pub status: Option<String>,
    pub follows: Option<String>,
    pub machine_kind: Option<MachineKind>,
    pub state: Standing,
    /// Since when it has been in its phase, or silent or failing.
    pub since: Option<Timestamp>,
    #[serde(skip)]
    pub is_expected: bool,
    #[serde(skip)]
    pub summary: Summary,
    #[serde(skip)]
    pub labels: Labels,
    #[serde(skip)]
    pub role: Role,
    #[serde(skip)]
    pub zone: Option<String>,
    #[serde(skip)]
    pub rules: Option<Rules>,
    #[serde(skip)]
    pub pending_since: Option<Timestamp>,
    #[serde(skip)]
    pub last_upgrade: Option<Entry>,
    #[serde(skip)]
    pub has_given_way: bool,
}

impl NodeView {
    pub fn new(node: Node, now: Timestamp) -> Self {
        let NodeReport { name, state, since, expected, phase, status, running, pending, summary, details, .. } =
            NodeReport::of(&node, now);
        let mut turns = details::turns(&node);
        let phase_since =
            details.as_ref().map(|details| details.phase_since).filter(|since| *since != Timestamp::default());
        let has_given_way = turns.last().is_some_and(|turn| turn.result == Ending::GaveWay);
        turns.retain(|turn| turn.result == Ending::Upgraded && !turn.target.starts_with(MAINTENANCE));
        Self {
            name,
            phase,
            running,
            pending,
            status,
            state,
            summary,
            has_given_way,
            since: if state < Standing::Unmanaged { since } else { phase_since },
            is_expected: expected,
            ready: node.is_ready(),
            cordoned: node.cordoned,
            follows: node.labels.get(FOLLOWS).cloned(),
            machine_kind: details
                .as_ref()
                .and_then(|details| details.machine_kind.as_deref())
                .map(|it| MachineKind::new(one_line(it))),
            role: node.role(),
            zone: details.as_ref().and_then(|details| node.labels.get(&details.rules.zone_label).cloned()),
            pending_since: details.as_ref().and_then(|details| details.pending_since),
            rules: details.map(|details| details.rules),
            last_upgrade: turns.pop().map(|turn| Entry { changes: Vec::new(), ..turn }),
            labels: node.labels,
        }
    }

    /// By the word of a daemon that is still heard from.
    pub fn is_current(&self) -> bool {
        self.state == Standing::Current
    }

    pub fn reason(&self) -> String {
        reason_in(self.status.as_deref().unwrap_or_default())
    }
}

/// A status line without its phase and its times, so that nodes which wait for the same say the same.
pub fn reason_in(line: &str) -> String {
    let waiting = line
        .split_once(": waiting since ")
        .and_then(|(_, rest)| rest.split_once(" UTC for "))
        .map(|(_, rest)| format!("waiting for {rest}"));
    waiting.unwrap_or_else(|| line.find([':', ';']).map_or(line, |end| line[end + 1..].trim()).into())
}

impl PoolView {
    pub async fn read(cluster: &Cluster) -> Result<Self, Error> {
        let lease = cluster.lease().await?;
        let record = lease.record.map(Arc::unwrap_or_clone).map_err(unreadable_record)?;
        let mut nodes = Vec::<NodeView>::new();
        cluster
            .each_node(&format!("{POOL}={}", cluster.pool), |node, _| nodes.push(NodeView::new(node, cluster.now())))
            .await?;
        nodes.sort_by_key(|node| {
            Reverse((
                node.phase > Some(Phase::Waiting),
                node.state < Standing::Unmanaged,
                !node.ready || node.cordoned,
                record.place(&node.name).is_some(),
                node.phase,
                !node.is_current(),
            ))
        });
        let rounds = rounds::read(cluster, &record, &nodes).await?;
        let holders = record.holders.iter().cloned().map(|holder| HolderView {
            overdue: holder.due.is_some_and(|due| due < cluster.now()),
            progress: holder.activity(),
            remedy: holder.remedy(),
            name: holder.node.name,
            target: one_line(&holder.node.target.label),
            since: holder.since,
        });
        let named = |applies: fn(&Summary) -> bool| {
            nodes.iter().filter(|node| applies(&node.summary)).map(|node| node.name.clone()).collect()
        };
        let orders = cluster.orders().await?;
        let mut view = Self {
            unmanaged: cluster.unmanaged_nodes().await?,
            finishes: None,
            finishes_unknown: None,
            windows_needed: None,
            paused_by: None,
            emergency: orders.emergency.filter(|emergency| cluster.now() < emergency.end()),
            revert: orders.revert.filter(|order| record.has_ban_of(order) && cluster.now() < order.end()),
            older_daemons: named(|summary| summary.daemon.is_some() && summary.policy_level < POLICY_LEVEL),
            refusing_policy: named(|summary| summary.policy.mistake.is_some()),
            name: cluster.pool.clone(),
            context: cluster.context.clone(),
            other_pools: cluster.other_pools().await.unwrap_or_default(),
            pause: lease.pause.filter(|pause| pause.is_in_force(cluster.now())),
            halt: record.halt.clone().map(|halt| HaltView {
                node: halt.node,
                reason: one_line(&halt.reason),
                since: halt.since,
            }),
            holders: holders.collect(),
            queue: record.queue.iter().map(|place| place.node.name.clone()).collect(),
            failed_releases: record.failed.iter().map(|ban| ban.update.clone()).collect(),
            rounds,
            nodes,
        };
        match finish::estimate(&view, &record, cluster.now()) {
            Some(Ok(estimate)) => (view.finishes, view.windows_needed) = (Some(estimate.end), Some(estimate.windows)),
            Some(Err(cause)) => view.finishes_unknown = Some(one_line(&cause)),
            None => {}
        }
        if view.pause.is_some() {
            let log = cluster.command_log().await?.unwrap_or_default();
            let mut own = log
                .values()
                .rev()
                .filter_map(|text| decode::<Command>(text).ok())
                .filter(|it| it.pool.as_ref() == Some(&view.name) && it.node.is_none());
            view.paused_by = own
                .find(|it| it.command == "pause" || ["resume", "resume --retry"].contains(&it.command.as_str()))
                .filter(|it| it.command == "pause");
        }
        Ok(view)
    }

    /// What this pool cannot promise, one sentence for each cause.
    pub fn lacks(&self) -> Vec<String> {
        let is_blind = |node: &&NodeView| node.summary.daemon.is_some() && !node.summary.policy.readable;
        let blind = few(self.nodes.iter().filter(is_blind).map(|node| &node.name));
        let older = few(&self.older_daemons);
        [
            (&older, "an older host-upgrader, which refuses a policy with a key that it does not know"),
            (&blind, "no right to read the policy, approvals or `expedite`. Apply `host-upgrader manifest` again"),
        ]
        .into_iter()
        .filter(|(nodes, _)| !nodes.is_empty())
        .map(|(nodes, cause)| format!("{nodes}: {cause}"))
        .collect()
    }

    pub fn needs_admin(&self) -> bool {
        let is_stuck =
            |node: &NodeView| node.summary.needs_admin || node.state < Standing::Unmanaged && !node.is_expected;
        self.nodes.iter().any(is_stuck)
            || self.halt.is_some()
            || !self.refusing_policy.is_empty()
            || self.holders.iter().any(|holder| holder.overdue)
    }
}
