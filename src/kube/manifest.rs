//! All that a cluster needs, as YAML. Applying it again never disturbs a holder.

use crate::rollout::{cluster::DaemonSet, names::Pool};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Grant {
    /// Acting as the agent user; without it, set kube.agent-kubeconfig
    Impersonation,
    /// Watching PodDisruptionBudgets; without it, refused evictions are retried every 5 s
    Budgets,
    /// Listing EndpointSlices; without it, the next node does not wait for the Services of evicted pods
    Workloads,
    /// The part of --with workloads that lists the pods of kube-system
    ControlPlane,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Extra {
    /// Starting a replacement before a pod labelled host-upgrader/drain=surge is evicted (Kubernetes 1.30 and later)
    Surge,
    /// Reading kured's lock, so that no node starts while it is held
    Kured,
    /// Reading ReplicaSets, StatefulSets and the pods of kube-system, which shows their specs to every node
    Workloads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    Included,
    Omitted,
}

/// `kubectl apply` deletes nothing, so a permission is taken away by a role without rules.
fn emptied(grant: &str) -> String {
    let (head, _) = grant.split_once("rules:").unwrap_or_default();
    let role: String = head.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
    format!("# Not granted. This takes the permission away, if an earlier manifest gave it.\n{role}rules: []\n")
}

pub fn render(pools: &[Pool], without: &[Grant], with: &[Extra], kured: &DaemonSet, guard: Guard) -> String {
    let has = |grant| !without.contains(&grant);
    let shows_specs = with.contains(&Extra::Workloads);
    let optional = [
        (has(Grant::Impersonation), include_str!("manifest/impersonation.yaml")),
        (has(Grant::Budgets), include_str!("manifest/budgets.yaml")),
        (has(Grant::Workloads), include_str!("manifest/services.yaml")),
        (has(Grant::Workloads) && shows_specs, include_str!("manifest/workloads.yaml")),
        (has(Grant::ControlPlane) && shows_specs, include_str!("manifest/control-plane.yaml")),
    ];
    let mut documents = vec![include_str!("manifest/base.yaml").to_owned()];
    // Long before the binding that it judges, so that every API server has it by then.
    documents.extend(with.contains(&Extra::Surge).then(|| include_str!("manifest/surge-version.yaml").to_owned()));
    documents.extend(pools.iter().map(|pool| include_str!("manifest/pool.yaml").replace("POOL", pool)));
    documents.extend(optional.map(|(is_granted, text)| if is_granted { text.to_owned() } else { emptied(text) }));
    documents.push(include_str!("manifest/people.yaml").to_owned());
    documents.extend(
        with.contains(&Extra::Kured).then(|| include_str!("manifest/kured.yaml").replace("KURED", &kured.0.name)),
    );
    documents.extend(with.contains(&Extra::Surge).then(|| include_str!("manifest/surge.yaml").to_owned()));
    documents.extend((guard == Guard::Included).then(|| include_str!("manifest/guard.yaml").to_owned()));
    documents.join("---\n")
}
