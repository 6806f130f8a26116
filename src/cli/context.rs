//! The configuration, the cluster and the node that a subcommand is about.

use super::{Failure, output};
use crate::{
    config::{Config, Mistakes, Origin},
    host::places::Places,
    kube::{self, cluster::Cluster},
    report::status::Status,
    rollout::{names::NodeName, observe::objects::Node},
};
use std::{env, path::PathBuf};

/// What every subcommand works with.
pub struct Context {
    pub origin: Origin,
    places: Places,
    pub config: Config,
}

impl Context {
    pub fn new(config: Config, origin: Origin) -> Self {
        Self { places: Places::new(&origin.root), origin, config }
    }

    /// A botched edit must not disable `pause` or `status` while the daemon runs on with its old configuration.
    pub fn for_emergencies(origin: Origin, is_plugin: bool) -> Result<Self, Mistakes> {
        let (mut config, mistakes) = origin.load_what_is_valid();
        if let Some(mistakes) = mistakes {
            let Some(status) = Status::read(&Places::new(&origin.root)) else { return Err(mistakes) };
            mistakes.to_string().lines().for_each(|mistake| output::complain("warning", mistake));
            config.policy.pool = origin.pool.clone().or(status.pool);
            config.access.pool = config.policy.pool.clone().unwrap_or(config.access.pool);
        }
        Ok(Self::for_admin(config, origin, is_plugin))
    }

    /// Away from a node, or as a kubectl plugin, the kubeconfig is the user's own.
    pub fn for_admin(mut config: Config, origin: Origin, is_plugin: bool) -> Self {
        if config.finds_kubeconfig && (is_plugin || origin.root == std::path::Path::new("/")) {
            let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
            let listed = listed.map(|list| env::split_paths(&list).collect::<Vec<PathBuf>>());
            let own =
                listed.unwrap_or_else(|| env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect());
            if is_plugin {
                config.access.kubeconfig.0.clear();
            }
            config.access.kubeconfig.0.extend(own);
        }
        Self::new(config, origin)
    }

    pub fn places(&self) -> &Places {
        &self.places
    }

    /// `None` on a host outside any cluster.
    pub async fn cluster(&self) -> Result<Option<Cluster>, kube::error::Error> {
        match self.config.policy.pool.is_some() || self.origin.kubeconfig.is_some() {
            true => Cluster::connect(&self.config.access).await.map(Some),
            false => Ok(None),
        }
    }

    /// The node that was named, or else the one whose credentials we hold or on which we run.
    pub fn node(&self, cluster: &Cluster, named: Option<NodeName>) -> Result<NodeName, Failure> {
        let local = || Status::read(self.places())?.node;
        named
            .or_else(|| cluster.node.clone())
            .or_else(local)
            .ok_or(Failure::Other("this is no node; name one with --node NAME".into()))
    }
}

pub const NEEDS_ADMIN: &str = "this needs an admin's credentials, so give --kubeconfig or use `kubectl host-upgrader`";

pub fn no_such_node(name: &NodeName) -> Failure {
    Failure::Other(format!("there is no Node {name}; `kubectl get nodes` lists them"))
}

/// A Node that these credentials may act on.
pub async fn accessible_node(cluster: &Cluster, name: &NodeName) -> Result<Node, Failure> {
    if cluster.node.as_ref().is_some_and(|own| own != name) {
        return Err(Failure::Other(format!("{name} is another node; {NEEDS_ADMIN}")));
    }
    match cluster.node(name).await {
        Err(error) if error.is_missing("nodes") => Err(no_such_node(name)),
        node => Ok(node?),
    }
}
