//! The Nodes of a pool, as a pool that follows it needs them.

use super::{node::RUNNING, summary::Summary};
use crate::{
    kube::{cluster::Cluster, error::Error},
    report::details::Details,
    rollout::{
        cluster::objects::Node,
        pool::{
            ring::{FollowedNode, Trouble},
            runs::Runs,
        },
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
    let is_silent = Details::of(&node).is_some_and(|details| details.is_silent(now));
    let summary = Summary::of(&node).filter(|summary| !summary.is_stopped() && !is_silent);
    let trouble = match &summary {
        _ if !node.is_ready() => Some(Trouble::NotReady),
        None => Some(Trouble::Silent),
        Some(summary) => summary.check_failing.then_some(Trouble::CannotCheck),
    };
    // After a downgrade, nothing keeps the annotation true.
    let runs = Runs::of(&node).filter(|_| Summary::of(&node).is_some_and(|it| it.daemon.as_deref() != Some("0.1.0")));
    let Summary { needs_reboot, rounds, finished_rounds, has_banned, release, .. } = summary.unwrap_or_default();
    FollowedNode {
        trouble,
        is_in_turn: node.mark().is_some(),
        needs_reboot,
        running: node.annotations.get(RUNNING).cloned(),
        rounds,
        release,
        runs,
        finished_rounds,
        banned: has_banned.iter().map(|name| one_line(name).chars().take(200).collect()).collect(),
        name: node.name,
    }
}
