//! The verdict on this node. It compares with what was true before, so that nothing waits for what was already broken or
//! what the cluster does not have.

use super::{Applications, Signals};
use crate::rollout::{
    cluster::{Life, Node, Owner, OwnerKind, Pod, Selector, Truth, any_matches},
    names::{BootId, Uid},
    text::matches_any,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const PRESSURES: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
/// node-problem-detector's.
#[rustfmt::skip]
const BAD_IF_TRUE: &[&str] = &[
    "KernelDeadlock", "ReadonlyFilesystem", "XfsShutdown", "Frequent*", "Corrupt*", "*Unhealthy", "*Problem", "*Fatal",
];
/// Those of the node monitoring agent of EKS.
const BAD_IF_FALSE: [&str; 5] =
    ["KernelReady", "NetworkingReady", "StorageReady", "ContainerRuntimeReady", "AcceleratedHardwareReady"];
const REVISION: &str = "controller-revision-hash";

/// How many there are of each resource, or for each driver.
pub type Devices = BTreeMap<String, u64>;

/// What is worse than before.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Problem {
    pub text: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Host,
    /// A pod of this DaemonSet, or this static pod.
    Pod(Owner),
    /// Someone has rebooted it in order.
    Admin,
}

impl From<String> for Problem {
    fn from(text: String) -> Self {
        Self { text, cause: Cause::Host }
    }
}

impl Problem {
    pub fn owner(&self) -> Option<&Owner> {
        if let Cause::Pod(owner) = &self.cause { Some(owner) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Baseline {
    /// Static pods and DaemonSets that were ready here.
    #[serde(rename = "residents")]
    pub node_pods: BTreeSet<Owner>,
    pub devices: Devices,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slices: Devices,
    /// Of the DaemonSets, by their names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub revisions: BTreeMap<String, String>,
    /// `None` for work by hand, which may change the hardware, and for a turn that 0.1.0 began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Signals>,
    #[serde(flatten)]
    pub applications: Applications,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    /// The conditions that were bad already.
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
        let revision = |pod: &Pod| Some((pod.family().to_string(), pod.labels.get(REVISION)?.clone()));
        Self {
            node_pods: node_pods.clone().filter_map(|pod| pod.owner.clone()).collect(),
            revisions: node_pods.filter_map(revision).collect(),
            slices: Devices::new(),
            host: None,
            devices: node.devices.clone(),
            applications,
            pressures: bad_conditions(node).map(|(name, _)| name.clone()).collect(),
            was_not_ready: !node.is_ready(),
            started_container: false,
        }
    }

    /// Adds what the host and its ResourceSlices show.
    pub fn with_host(self, node: &Node, signals: &Signals, slices: Option<Devices>) -> Self {
        // Any volume may be a disk that leaves with its pod.
        let disks = signals.disks.map(|disks| disks.saturating_sub(node.volumes_in_use.len()));
        let host = Signals { disks, failed_services: BTreeSet::new(), ..signals.clone() };
        Self { host: Some(host), slices: slices.unwrap_or_default(), ..self }
    }

    /// Its DaemonSet has changed since, so its health says nothing about the host.
    pub fn is_rolled_out(&self, pod: &Pod) -> bool {
        let revisions = self.revisions.get(&pod.family().to_string()).zip(pod.labels.get(REVISION));
        revisions.is_some_and(|(before, now)| before != now)
    }

    /// One of its DaemonSets has changed or gone. That may be the plugin that offers its devices.
    pub fn has_other_daemon_sets(&self, pods: &[Pod]) -> bool {
        let is_same = |pod: &&Pod| pod.life == Life::Alive && !self.is_rolled_out(pod);
        let is_there = |owner: &Owner| pods.iter().filter(is_same).any(|pod| pod.owner.as_ref() == Some(owner));
        self.node_pods.iter().any(|owner| owner.kind == OwnerKind::DaemonSet && !is_there(owner))
    }

    pub fn examine(
        &self,
        node: &Node,
        pods: &[Pod],
        boot: &BootId,
        ignore: &[Selector],
    ) -> Result<HealthSnapshot, Problem> {
        ready_in(node, boot)?;
        let new_pressures = || PRESSURES.iter().filter(|pressure| !self.pressures.contains(**pressure));
        // 0.1.0 noted only the pressures.
        let was_good =
            |name: &str| !self.pressures.contains(name) && (self.host.is_some() || PRESSURES.contains(&name));
        if let Some((name, status)) = bad_conditions(node).find(|(name, _)| was_good(name)) {
            return Err(format!("the Node reports {name}{}", if status == Truth::False { "=False" } else { "" }).into());
        }
        lost_device(&self.devices, &node.devices).map_or(Ok(()), Err)?;
        let mut watched = Vec::new();
        for owner in &self.node_pods {
            let own = || pods.iter().filter(|pod| pod.owner.as_ref() == Some(owner));
            // A DaemonSet's pod outlives a reboot, so its absence means the DaemonSet no longer wants this node.
            if owner.kind == OwnerKind::Static && own().next().is_none() {
                return Err(Problem {
                    text: format!("static pod {} is missing", owner.id),
                    cause: Cause::Pod(owner.clone()),
                });
            }
            // A node that was shut down gracefully leaves finished pods beside their replacements.
            let replaced = |pod: &Pod| pod.life != Life::Alive && own().any(|other| other.life == Life::Alive);
            for pod in own().filter(|pod| !any_matches(ignore, &pod.labels) && !replaced(pod)) {
                if !pod.ready {
                    return Err(Problem {
                        text: format!("pod {} is not ready", pod.id),
                        cause: Cause::Pod(owner.clone()),
                    });
                }
                watched.push((pod.uid.clone(), pod.restarts, pod.ready_changed));
            }
        }
        let changed = |name: &&str| node.conditions.get(*name).and_then(|condition| condition.changed);
        Ok(HealthSnapshot { conditions: ["Ready"].iter().chain(new_pressures()).map(changed).collect(), pods: watched })
    }
}

fn bad_conditions(node: &Node) -> impl Iterator<Item = (&String, Truth)> {
    node.conditions.iter().map(|(name, condition)| (name, condition.status)).filter(|(name, status)| match status {
        Truth::True => PRESSURES.contains(&name.as_str()) || matches_any(BAD_IF_TRUE, name),
        Truth::False => BAD_IF_FALSE.contains(&name.as_str()),
        Truth::Unknown => false,
    })
}

pub fn lost_device(before: &Devices, now: &Devices) -> Option<String> {
    before.iter().find_map(|(device, &before)| {
        let now = now.get(device).copied().unwrap_or(0);
        (now < before).then(|| format!("{now} of {before} {device} are back"))
    })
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
