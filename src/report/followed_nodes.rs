//! The Nodes of a pool, as a pool that follows it needs them.

use super::{
    fleet::{NodeReport, Standing},
    summary::Summary,
};
use crate::{
    kube::{cluster::Cluster, error::Error},
    rollout::{
        cluster::Node,
        pool::{FollowedNode, Runs, Trouble},
        text::one_line,
    },
};
use jiff::Timestamp;

pub async fn read(cluster: &Cluster) -> Result<Vec<FollowedNode>, Error> {
    let mut all = Vec::new();
    // An autoscaler removes a node for reasons of its own.
    cluster
        .each_pool_node(|node| all.extend((!node.is_being_deleted).then(|| followed_node(node, cluster.now()))))
        .await?;
    Ok(all)
}

fn followed_node(node: Node, now: Timestamp) -> FollowedNode {
    let NodeReport { state, summary, running, .. } = NodeReport::of(&node, now);
    let is_heard = !matches!(state, Standing::Silent | Standing::Unmanaged);
    let trouble = match is_heard {
        _ if !node.is_ready() => Some(Trouble::NotReady),
        false => Some(Trouble::Silent),
        true => summary.check_failing.then_some(Trouble::CannotCheck),
    };
    let runs = Runs::of(&node).filter(|_| summary.keeps_runs);
    let Summary { needs_reboot, rounds, finished_rounds, has_banned, release, .. } =
        if is_heard { summary } else { Summary::default() };
    FollowedNode {
        trouble,
        is_in_turn: node.mark().is_some(),
        needs_reboot,
        running,
        rounds,
        release,
        runs,
        finished_rounds,
        banned: has_banned.iter().map(|name| one_line(name).chars().take(200).collect()).collect(),
        name: node.name,
    }
}
