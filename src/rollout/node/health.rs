//! The verdict on this node. It compares with what was true before, so that nothing waits for what was already broken or
//! what the cluster does not have.

use super::Applications;
use crate::rollout::{
    cluster::{Life, Node, Owner, OwnerKind, Pod, Selector, any_matches},
    names::{BootId, Uid},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const PRESSURES: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Baseline {
    /// Static pods and DaemonSets that were ready here.
    #[serde(rename = "residents")]
    pub node_pods: BTreeSet<Owner>,
    pub devices: BTreeMap<String, u64>,
    #[serde(flatten)]
    pub applications: Applications,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pressures: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_not_ready: bool,
    /// A test container started, just before the runtime was upgraded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub started_container: bool,
}

/// Changes with any flap, even one that was over before we looked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HealthSnapshot {
    conditions: Vec<Option<Timestamp>>,
    pods: Vec<(Uid, u32, Option<Timestamp>)>,
}

impl Baseline {
    pub fn new(node: &Node, pods: &[Pod], applications: Applications) -> Self {
        let node_pods = pods.iter().filter(|pod| pod.is_tied_to_node() && pod.ready && pod.life == Life::Alive);
        Self {
            node_pods: node_pods.filter_map(|pod| pod.owner.clone()).collect(),
            devices: node.devices.clone(),
            applications,
            pressures: PRESSURES.into_iter().filter(|pressure| node.has(pressure)).map(Into::into).collect(),
            was_not_ready: !node.is_ready(),
            started_container: false,
        }
    }

    pub fn examine(
        &self,
        node: &Node,
        pods: &[Pod],
        boot: &BootId,
        ignore: &[Selector],
    ) -> Result<HealthSnapshot, String> {
        ready_in(node, boot)?;
        let new_pressures = || PRESSURES.iter().filter(|pressure| !self.pressures.contains(**pressure));
        if let Some(pressure) = new_pressures().find(|pressure| node.has(pressure)) {
            return Err(format!("the Node reports {pressure}"));
        }
        for (device, &before) in &self.devices {
            let now = node.devices.get(device).copied().unwrap_or(0);
            if now < before {
                return Err(format!("{now} of {before} {device} are back"));
            }
        }
        let mut watched = Vec::new();
        for owner in &self.node_pods {
            let own = || pods.iter().filter(|pod| pod.owner.as_ref() == Some(owner));
            // A DaemonSet's pod outlives a reboot, so its absence means the DaemonSet no longer wants this node.
            if owner.kind == OwnerKind::Static && own().next().is_none() {
                return Err(format!("static pod {} is missing", owner.id));
            }
            // A node that was shut down gracefully leaves finished pods beside their replacements.
            let replaced = |pod: &Pod| pod.life != Life::Alive && own().any(|other| other.life == Life::Alive);
            for pod in own().filter(|pod| !any_matches(ignore, &pod.labels) && !replaced(pod)) {
                if !pod.ready {
                    return Err(format!("pod {} is not ready", pod.id));
                }
                watched.push((pod.uid.clone(), pod.restarts, pod.ready_changed));
            }
        }
        let changed = |name: &&str| node.conditions.get(*name).and_then(|condition| condition.changed);
        Ok(HealthSnapshot { conditions: ["Ready"].iter().chain(new_pressures()).map(changed).collect(), pods: watched })
    }
}

/// Ready alone can be left over from before the reboot.
pub fn ready_in(node: &Node, boot: &BootId) -> Result<(), String> {
    if node.boot != *boot {
        Err("the kubelet has not reported this boot".into())
    } else if !node.is_ready() {
        Err("the Node is not Ready".into())
    } else {
        Ok(())
    }
}
