//! All that a cluster needs, as YAML. Applying it again never disturbs a holder.

use crate::rollout::{names::Pool, node::neighbours::DaemonSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Grant {
    /// Acting as the agent user; without it, set kube.agent-kubeconfig
    Impersonation,
    /// Watching PodDisruptionBudgets; without it, refused evictions are retried every 5 s
    Budgets,
    /// Reading ReplicaSets and StatefulSets; without it, the next node does not wait for evicted workloads
    Workloads,
    /// Listing pods in kube-system; without it, other control-plane nodes are judged by Ready alone
    ControlPlane,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Extra {
    /// Starting a replacement before a pod labelled host-upgrader/drain=surge is evicted (Kubernetes 1.30 and later)
    Surge,
    /// Reading kured's lock, so that no node starts while it is held
    Kured,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    Included,
    Omitted,
}

pub fn render(pools: &[Pool], without: &[Grant], with: &[Extra], kured: &DaemonSet, guard: Guard) -> String {
    let optional = [
        (Grant::Impersonation, include_str!("manifest/impersonation.yaml")),
        (Grant::Budgets, include_str!("manifest/budgets.yaml")),
        (Grant::Workloads, include_str!("manifest/workloads.yaml")),
        (Grant::ControlPlane, include_str!("manifest/control-plane.yaml")),
    ];
    let mut documents = vec![include_str!("manifest/base.yaml").to_owned()];
    documents.extend(pools.iter().map(|pool| include_str!("manifest/pool.yaml").replace("POOL", pool)));
    documents.extend(optional.iter().filter(|(grant, _)| !without.contains(grant)).map(|(_, text)| (*text).to_owned()));
    documents.push(include_str!("manifest/people.yaml").to_owned());
    documents.extend(
        with.contains(&Extra::Kured).then(|| include_str!("manifest/kured.yaml").replace("KURED", &kured.0.name)),
    );
    documents.extend(with.contains(&Extra::Surge).then(|| include_str!("manifest/surge.yaml").to_owned()));
    documents.extend((guard == Guard::Included).then(|| include_str!("manifest/guard.yaml").to_owned()));
    documents.join("---\n")
}
