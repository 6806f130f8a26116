//! Whether the control plane can spare another node. Each of its nodes publishes how its own static pods are.

use crate::rollout::{
    cluster::{KubeVersion, Life, Node, OwnerKind, Pod, Truth},
    format::{Stored, decode},
    names::BootId,
    time::between,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const STATIC_PODS: &str = "host-upgrader/static-pods";
pub const SYSTEM_NAMESPACE: &str = "kube-system";
/// Set by k3s and RKE2, whose servers can be Ready while their etcd has no vote.
const ETCD_VOTER: &str = "EtcdIsVoter";

/// The static pods that one node has in `kube-system`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StaticPods {
    boot: BootId,
    /// The name of one that is not ready.
    unready: Option<String>,
    /// The one that started last, and when.
    youngest: Option<(Timestamp, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server: Option<KubeVersion>,
}

/// What is known of another node's static pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Sight {
    Seen(StaticPods),
    /// Its daemon has told of them, and is no longer heard from.
    Silent,
    /// It has no daemon that would tell.
    Unseen,
}

impl Stored for StaticPods {
    const VERSION: u64 = 1;
}

impl StaticPods {
    pub fn new(pods: &[Pod], boot: &BootId) -> Self {
        let counts = |pod: &&Pod| {
            pod.is_owned_by(OwnerKind::Static) && pod.id.namespace == SYSTEM_NAMESPACE && pod.life != Life::Finished
        };
        let statics = || pods.iter().filter(counts);
        Self {
            boot: boot.clone(),
            unready: statics().filter(|pod| !pod.ready).map(|pod| pod.id.name.clone()).min(),
            youngest: statics().filter_map(|pod| Some((pod.started?, pod.id.name.clone()))).max(),
            api_server: statics().filter_map(|pod| pod.api_server).min(),
        }
    }
}

impl Sight {
    /// By the Node's own word, if its daemon lives.
    pub fn published(node: &Node) -> Self {
        node.annotations.get(STATIC_PODS).map_or(Self::Unseen, |text| decode(text).map_or(Self::Silent, Self::Seen))
    }
}

/// Why the control plane could not spare another node.
pub fn problem(others: &[(Node, Sight)], now: Timestamp, settle: Duration) -> Option<String> {
    others.iter().find_map(|(node, sight)| {
        let name = &node.name;
        if !node.is_ready() {
            return Some(format!("{name} is not Ready"));
        }
        if node.is_being_deleted {
            return Some(format!("{name} is being removed"));
        }
        if node.conditions.get(ETCD_VOTER).is_some_and(|voter| voter.status != Truth::True) {
            return Some(format!("{name} has no vote in etcd ({ETCD_VOTER})"));
        }
        match sight {
            Sight::Unseen => None,
            Sight::Silent => Some(format!("the daemon on {name} does not say how its static pods are; start it")),
            Sight::Seen(pods) if pods.boot != node.boot => {
                Some(format!("the daemon on {name} has not reported this boot"))
            }
            Sight::Seen(StaticPods { unready: Some(pod), .. }) => {
                Some(format!("pod {SYSTEM_NAMESPACE}/{pod} is not ready"))
            }
            Sight::Seen(StaticPods { youngest, .. }) => {
                let (_, pod) = youngest.as_ref().filter(|(started, _)| between(*started, now) < settle)?;
                Some(format!("pod {SYSTEM_NAMESPACE}/{pod} has only just restarted"))
            }
        }
    })
}
