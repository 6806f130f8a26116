//! The validated settings that `config` hands to `kube` and `update`.

use super::secret::{Endpoint, Secret};
use crate::rollout::{
    names::Pool,
    round::{Exclusions, Restarts, Rules},
};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

/// How to reach a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub kubeconfig: Candidates,
    /// Credentials of the agent's own, where impersonation is forbidden.
    pub agent_kubeconfig: Option<Candidates>,
    pub proxy: Option<Secret>,
    pub pool: Pool,
}

/// k0s's load balancer comes before its plain file, and OpenShift's `/etc/kubernetes/kubelet.conf` is no kubeconfig.
const KUBELET_PLACES: [&str; 7] = [
    "var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "run/k0s/nllb/kubeconfig.yaml",
    "var/lib/k0s/kubelet.conf",
    "var/snap/microk8s/current/credentials/kubelet.config",
    "etc/kubernetes/kubelet.conf",
    "var/lib/kubelet/kubeconfig",
];

/// Where the kubeconfig may be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidates {
    /// The first of these that is a kubeconfig counts.
    pub files: Vec<PathBuf>,
    /// Failing that, a person's own: these together, as kubectl merges them.
    pub merged: Vec<PathBuf>,
    /// In place of `current-context`.
    pub context: Option<String>,
}

impl Candidates {
    pub fn only(file: PathBuf) -> Self {
        Self { files: vec![file], ..Self::default() }
    }

    pub fn of_kubelet(root: &Path) -> Self {
        Self { files: KUBELET_PLACES.iter().map(|place| root.join(place)).collect(), ..Self::default() }
    }
}

/// How to silence a node's alerts for its turn.
#[derive(Clone, Debug, PartialEq)]
pub struct SilenceSettings {
    pub alertmanager: Endpoint,
    /// Those whose value is the node's name.
    pub labels: Vec<String>,
    pub expiry: Duration,
}

/// Where updates come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpdateSettings {
    /// `None` chooses by what the host has.
    pub source: Option<SourceName>,
    /// A reboot is due while any of these exists.
    pub sentinels: Vec<PathBuf>,
    pub sentinel_command: Option<String>,
    /// `None` follows the tag or ref, on Fedora CoreOS too.
    pub graph: Option<Endpoint>,
    pub scope: Scope,
    pub exclude: Exclusions,
    /// Globs of package names.
    pub drain_for: Vec<String>,
    pub restart: Restarts,
    pub rules: Rules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Security,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum SourceName {
    UpdateEngine,
    RpmOstree,
    Bootc,
    Apt,
    Dnf,
    Zypper,
    Sentinel,
}

impl SourceName {
    /// They update a host as a whole.
    pub const IMAGES: [Self; 3] = [Self::UpdateEngine, Self::RpmOstree, Self::Bootc];
}
