//! The Nodes of a pool, as a pool that follows it needs them.

use super::{node::RUNNING, summary::Summary};
use crate::{
    kube::{cluster::Cluster, error::Error},
    rollout::{
        observe::objects::Node,
        pool::ring::{Trouble, Witness},
        text::one_line,
    },
};

pub async fn read(cluster: &Cluster) -> Result<Vec<Witness>, Error> {
    let mut all = Vec::new();
    // An autoscaler removes a node for reasons of its own.
    cluster.each_pool_node(|node| all.extend((!node.is_being_deleted).then(|| witness(node)))).await?;
    Ok(all)
}

fn witness(node: Node) -> Witness {
    let summary = Summary::of(&node).filter(|summary| !summary.is_stopped());
    let trouble = match &summary {
        _ if !node.is_ready() => Some(Trouble::NotReady),
        None => Some(Trouble::Silent),
        Some(summary) => summary.check_failing.then_some(Trouble::CannotCheck),
    };
    let Summary { needs_reboot, rounds, finished_rounds, has_banned, .. } = summary.unwrap_or_default();
    Witness {
        trouble,
        is_in_turn: node.mark().is_some(),
        needs_reboot,
        running: node.annotations.get(RUNNING).cloned(),
        rounds,
        finished_rounds,
        banned: has_banned.iter().map(|name| one_line(name).chars().take(200).collect()).collect(),
        name: node.name,
    }
}
