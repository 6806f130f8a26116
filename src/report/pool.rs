//! The status of a whole pool, read from its Lease and its Nodes.

use crate::{
    kube::{cluster::Cluster, error::Error},
    report::{
        node::{PENDING, PHASE, RUNNING, STATUS},
        rounds::{self, RoundView},
        summary::Summary,
    },
    rollout::{
        names::{NodeName, Pool, TargetId},
        node::state::Phase,
        observe::objects::Node,
        pool::{emergency::Emergency, pause::Pause, ring::FOLLOWS},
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
    /// The nodes whose daemon knows no policy, rings or emergencies.
    pub older_daemons: Vec<NodeName>,
    pub refusing_policy: Vec<NodeName>,
    pub holders: Vec<HolderView>,
    pub queue: Vec<NodeName>,
    pub failed_releases: Vec<TargetId>,
    pub rounds: Vec<RoundView>,
    pub nodes: Vec<NodeView>,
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
    #[serde(skip)]
    pub summary: Summary,
}

impl From<Node> for NodeView {
    fn from(node: Node) -> Self {
        let text = |key| node.annotations.get(key).map(|text| one_line(text));
        Self {
            summary: Summary::of(&node).unwrap_or_default(),
            phase: Phase::ALL.into_iter().find(|phase| node.labels.get(PHASE) == Some(&phase.to_string())),
            ready: node.is_ready(),
            cordoned: node.cordoned,
            running: text(RUNNING),
            pending: text(PENDING),
            status: text(STATUS),
            follows: node.labels.get(FOLLOWS).cloned(),
            name: node.name,
        }
    }
}

impl NodeView {
    pub fn is_current(&self) -> bool {
        self.summary.up_to_date
    }
}

impl PoolView {
    pub async fn read(cluster: &Cluster) -> Result<Self, Error> {
        let lease = cluster.lease().await?;
        let record = lease
            .record
            .map(Arc::unwrap_or_clone)
            .map_err(|why| Error::Malformed(format!("the Lease's record cannot be read, as {why}")))?;
        let mut nodes = Vec::<NodeView>::new();
        cluster.each_pool_node(|node| nodes.push(node.into())).await?;
        nodes.sort_by_key(|node| {
            Reverse((
                node.phase > Some(Phase::Waiting),
                !node.ready || node.cordoned,
                record.place(&node.name).is_some(),
                node.phase,
                !node.is_current(),
            ))
        });
        let rounds = rounds::read(cluster, &record, &nodes).await?;
        let holders = record.holders.into_iter().map(|holder| HolderView {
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
        Ok(Self {
            emergency: cluster.orders().await?.emergency.filter(|emergency| cluster.now() < emergency.end()),
            older_daemons: named(|summary| summary.policy_level == 0),
            refusing_policy: named(|summary| summary.policy.mistake.is_some()),
            name: cluster.pool.clone(),
            context: cluster.context.clone(),
            other_pools: cluster.other_pools().await.unwrap_or_default(),
            pause: lease.pause.filter(|pause| pause.is_in_force(cluster.now())),
            halt: record.halt.map(|halt| HaltView {
                node: halt.node,
                reason: one_line(&halt.reason),
                since: halt.since,
            }),
            holders: holders.collect(),
            queue: record.queue.into_iter().map(|place| place.node.name).collect(),
            failed_releases: record.failed.into_iter().map(|ban| ban.release).collect(),
            rounds,
            nodes,
        })
    }

    /// What this pool cannot promise, one sentence for each cause.
    pub fn lacks(&self) -> Vec<String> {
        let is_blind = |node: &&NodeView| node.summary.policy_level > 0 && !node.summary.policy.readable;
        let blind = few(self.nodes.iter().filter(is_blind).map(|node| &node.name));
        let older = few(&self.older_daemons);
        [
(&older, "an older host-upgrader, which ignores the policy and its freezes, rollout.follows and `expedite`, and keeps no rounds, pins or bans of packages. Only `host-upgrader pause` stops it"),
(&blind, "a manifest that is too old to show it the policy, approvals or `expedite`. Apply `host-upgrader manifest` again"),
].into_iter().filter(|(nodes, _)| !nodes.is_empty()).map(|(nodes, cause)| format!("{nodes}: {cause}")).collect()
    }

    pub fn needs_admin(&self) -> bool {
        self.halt.is_some() || !self.refusing_policy.is_empty() || self.holders.iter().any(|holder| holder.overdue)
    }
}
