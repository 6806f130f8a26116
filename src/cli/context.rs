//! The configuration, the cluster and the node that a subcommand is about.

use super::{Failure, output};
use crate::{
    config::{Config, Mistakes, Origin},
    host::{places::Places, store::Store},
    kube,
    kube::cluster::Cluster,
    report::{hints::Hints, status::Status},
    rollout::{
        cluster::Node,
        names::{NodeName, Pool},
        status::Wait,
        text::one_line,
    },
};
use std::{env, path::PathBuf};

/// What every subcommand works with.
pub struct Context {
    pub origin: Origin,
    places: Places,
    pub config: Config,
    is_plugin: bool,
    /// Why the admin steers, for the record.
    pub reason: Option<String>,
}

impl Context {
    /// On a node, with the pool and the policy that its daemon has kept.
    pub fn new(config: Config, origin: Origin) -> Self {
        let places = Places::new(&origin.root);
        let config = origin.steered(&config, &mut Store::new(&places).peek().ok().flatten().unwrap_or_default());
        Self { places, origin, config, is_plugin: false, reason: None }
    }

    /// A botched edit must not disable `pause` or `status` while the daemon runs on with its old configuration.
    pub fn for_emergencies(origin: Origin, is_plugin: bool) -> Result<Self, Mistakes> {
        let (config, mistakes) = origin.load_what_is_valid();
        let mut context = Self::for_admin(config, origin, is_plugin);
        if let Some(mistakes) = mistakes {
            let Some(status) = Status::read(&context.places) else { return Err(mistakes) };
            mistakes.to_string().lines().for_each(|mistake| output::complain("warning", mistake));
            let Self { config, origin, .. } = &mut context;
            (config.policy.pool, config.policy.pool_label) = (origin.pool.clone().or(status.pool), None);
            config.access.pool = config.policy.pool.clone().unwrap_or(config.access.pool.clone());
        }
        Ok(context)
    }

    /// As a kubectl plugin, it talks to the cluster that kubectl does. Otherwise the kubelet's kubeconfig comes first.
    pub fn for_admin(config: Config, origin: Origin, is_plugin: bool) -> Self {
        let mut context = Self::new(config, origin);
        let Self { config, origin, .. } = &mut context;
        let wants_own = origin.kubeconfig.is_none() && (is_plugin || origin.context.is_some());
        if wants_own {
            config.access.kubeconfig.files.clear();
        }
        if origin.kubeconfig.is_some() {
            config.access.kubeconfig.merged = std::mem::take(&mut config.access.kubeconfig.files);
        }
        if wants_own || config.finds_kubeconfig && origin.is_this_machine() {
            let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
            let listed = listed.map(|list| env::split_paths(&list).collect::<Vec<PathBuf>>());
            config.access.kubeconfig.merged =
                listed.unwrap_or_else(|| env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect());
        }
        Self { is_plugin, ..context }
    }

    pub fn because(self, reason: Option<String>) -> Self {
        Self { reason, ..self }
    }

    /// What makes a suggested command act where this one did.
    pub fn hints(&self) -> Hints {
        let Origin { root, file, kubeconfig, context, pool } = &self.origin;
        let path = |path: &PathBuf| path.display().to_string();
        let given = [
            ("--root", Some(path(root)).filter(|_| !self.origin.is_this_machine())),
            ("--config", file.as_ref().map(path)),
            ("--kubeconfig", kubeconfig.as_ref().map(path)),
            ("--context", context.clone()),
            ("--pool", pool.as_ref().map(ToString::to_string)),
        ];
        let options = given.into_iter().filter_map(|(option, value)| Some((option, value?))).collect();
        Hints { is_plugin: self.is_plugin, options }.for_pool(&self.config.access.pool)
    }

    /// Prints a line that may suggest a command.
    pub fn say(&self, line: &str) {
        self.say_of(&self.config.access.pool, line);
    }

    pub fn say_of(&self, pool: &Pool, line: &str) {
        output::raw(&(self.hints().for_pool(pool).complete(&one_line(line)) + "\n"));
    }

    pub fn places(&self) -> &Places {
        &self.places
    }

    /// `None` on a host outside any cluster.
    pub async fn cluster(&self) -> Result<Option<Cluster>, kube::error::Error> {
        let is_named = self.is_plugin || self.origin.kubeconfig.is_some() || self.origin.context.is_some();
        if self.config.policy.pool.is_none() && !is_named {
            return Ok(None);
        }
        let cluster = Cluster::connect(&self.config.access).await?;
        let Some((key, name)) = self.config.policy.pool_label.as_ref().zip(cluster.node.as_ref()) else {
            return Ok(Some(cluster));
        };
        let pool = cluster.node(name).await?.pool_by_label(key);
        let unlabelled =
            || kube::error::Error::Lasting(format!("this node waits for {}", Wait::PoolLabel(key.clone())));
        Ok(Some(cluster.with_pool(pool.ok_or_else(unlabelled)?)))
    }

    /// The configuration that a daemon here would run with now.
    pub async fn with_policy_of(&self, cluster: &Cluster) -> Result<Config, kube::error::Error> {
        let mut state = Store::new(&self.places).peek().ok().flatten().unwrap_or_default();
        let published = cluster.policy().await?.judge(|bytes| self.origin.judge(&self.config, bytes));
        state.policy = published.kept_after(state.policy.as_ref(), &cluster.pool);
        (state.turn, state.labelled_pool) = (None, Some(cluster.pool.clone()));
        Ok(self.origin.steered(&self.config, &mut state))
    }

    /// For a command that means nothing outside a cluster.
    pub async fn required_cluster(&self) -> Result<Cluster, Failure> {
        self.cluster().await?.ok_or(Failure::Other("this host is in no cluster, so it has no pool".into()))
    }

    /// The node that was named, or else the one whose credentials we hold or on which we run.
    pub fn node(&self, cluster: &Cluster, named: Option<NodeName>) -> Result<NodeName, Failure> {
        let local = || Status::read(self.places())?.node;
        named
            .or_else(|| cluster.node.clone())
            .or_else(local)
            .ok_or(Failure::Other("this machine is not a node; name one with --node NAME".into()))
    }
}

pub const NEEDS_ADMIN: &str = "this needs an admin's credentials, so give --kubeconfig or use `kubectl host-upgrader`";

/// Says which cluster a command has acted on.
pub fn in_context(cluster: &Cluster) -> String {
    format!("Context: {}, as {}", cluster.context, cluster.user)
}

pub fn no_such_node(name: &NodeName) -> Failure {
    Failure::Other(format!("there is no Node {name}; `kubectl get nodes` lists them"))
}

/// A Node that these credentials may act on.
pub async fn accessible_node(cluster: &Cluster, name: &NodeName) -> Result<Node, Failure> {
    if cluster.node.as_ref().is_some_and(|own| own != name) {
        return Err(Failure::Other(format!("{name} is another node; {NEEDS_ADMIN}")));
    }
    visible_node(cluster, name).await
}

pub async fn visible_node(cluster: &Cluster, name: &NodeName) -> Result<Node, Failure> {
    cluster.node_if_any(name).await?.ok_or_else(|| no_such_node(name))
}
