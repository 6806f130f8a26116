//! The other nodes of the control plane, as one that is about to leave it needs them.

use super::fleet::{NodeReport, Standing};
use crate::{
    kube::{cluster::Cluster, error::Error},
    rollout::{
        cluster::Node,
        names::NodeName,
        node::{Sight, StaticPods},
    },
};

/// Their pods are read where the manifest allows that. Otherwise each daemon's own word counts.
pub async fn read(cluster: &Cluster, me: &NodeName) -> Result<Vec<(Node, Sight)>, Error> {
    let mut others = Vec::new();
    let mut may_read_pods = true;
    for node in cluster.other_control_plane(me).await? {
        let pods = if may_read_pods { cluster.system_pods(&node.name).await? } else { None };
        may_read_pods = pods.is_some();
        let is_silent = NodeReport::of(&node, cluster.now()).state == Standing::Silent;
        let sight = match (pods, Sight::published(&node)) {
            (Some(pods), _) => Sight::Seen(StaticPods::new(&pods, &node.boot)),
            (None, Sight::Seen(_)) if is_silent => Sight::Silent,
            (None, published) => published,
        };
        others.push((node, sight));
    }
    Ok(others)
}
