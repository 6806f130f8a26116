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
        pool::pause::Pause,
        text::one_line,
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
            name: holder.node.name,
            target: one_line(&holder.node.target.label),
            since: holder.since,
        });
        Ok(Self {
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

    pub fn needs_admin(&self) -> bool {
        self.halt.is_some() || self.holders.iter().any(|holder| holder.overdue)
    }
}
