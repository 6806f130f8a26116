//! Time to patch. A pool logs when each fix was first seen and when no node lacked it any longer. A fix is closed only
//! on every node's word.

mod census;
mod log;
mod rows;
#[cfg(test)]
mod tests;

pub use self::{census::*, log::*, rows::*};

use super::fleet::NodeReport;
use crate::{
    kube::{cluster::Cluster, error::Error},
    rollout::node::POOL,
};

/// Writes what `census` has found. Returns whether a fix stays open only because some node has not answered for it.
pub async fn record(cluster: &Cluster, census: &Census) -> Result<bool, Error> {
    let Some(stored) = cluster.fix_log().await? else { return Ok(false) };
    let mut log = Log::open_part(&stored.entries);
    log.take_in(census, cluster.now());
    let changes = log.changes(&stored.entries, cluster.now());
    if !changes.is_empty() {
        cluster.change_fix_log(&stored, &changes).await?;
    }
    Ok(log.fixes.iter().any(|fix| fix.fixed.is_none() && census.lacking(fix).is_empty()))
}

pub async fn ask_every_node(cluster: &Cluster) -> Result<Census, Error> {
    let mut census = Census::of_whole_pool();
    let each = |node, _| census.add(&NodeReport::of(&node, cluster.now()));
    cluster.each_node(&format!("{POOL}={}", cluster.pool), each).await?;
    Ok(census)
}
