//! The daemon's connection to its cluster, and the watches that the current work needs.

use crate::{
    base::settings::Access,
    config::Config,
    kube::{cluster::Cluster, error::Error, watch::Mirror},
    rollout::{
        drain::DrainMemory,
        facts::{Fact, Query},
        names::NodeName,
        objects::{Budget, Namespaced, Node, Pod, Revision},
        record::Lease,
        state::State,
    },
};
use std::{collections::BTreeMap, rc::Rc};
use tokio::sync::Notify;

/// Refusals in further namespaces are retried by the clock.
const MOST_BUDGET_WATCHES: usize = 16;

pub struct Link {
    pub access: Access,
    pub cluster: Cluster,
    pub name: NodeName,
    wake: Rc<Notify>,
    lease: Mirror<Lease>,
    node: Mirror<Node>,
    pods: Option<Mirror<Pod>>,
    budgets: BTreeMap<String, Mirror<Budget>>,
    seen_open: BTreeMap<Namespaced, Revision>,
}

/// `None` outside a cluster. A hold keeps its pool.
pub fn access(config: &Config, state: &State) -> Option<Access> {
    let pool = state.hold.as_ref().and_then(|hold| hold.pool.clone()).or_else(|| config.policy.pool.clone())?;
    Some(Access { pool, ..config.access.clone() })
}

impl Link {
    pub async fn connect(access: Access, wake: Rc<Notify>) -> Result<Self, Error> {
        let cluster = Cluster::connect(&access).await?;
        let name = cluster.own_node()?.clone();
        let (lease, node) = (cluster.watch_lease(wake.clone()), cluster.watch_node(&name, wake.clone()));
        Ok(Self {
            access,
            cluster,
            name,
            wake,
            lease,
            node,
            pods: None,
            budgets: BTreeMap::new(),
            seen_open: BTreeMap::new(),
        })
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease.items()?.pop()
    }

    pub fn node(&self) -> Option<Node> {
        self.node.items()?.pop()
    }

    /// What a watch says, if one is working. Asking about pods starts theirs.
    pub fn watched(&mut self, query: &Query) -> Option<Fact> {
        match query {
            Query::Lease => self.lease().map(Fact::Lease),
            Query::Node => self.node().map(Fact::Node),
            Query::Pods => {
                let pods = self.pods.get_or_insert_with(|| self.cluster.watch_pods(&self.name, self.wake.clone()));
                pods.items().map(Fact::Pods)
            }
            _ => None,
        }
    }

    /// Watches the budgets that are in the way, and stops watching what no longer matters.
    pub fn prune(&mut self, pods_matter: bool, drain: &DrainMemory) {
        self.pods.take_if(|_| !pods_matter);
        let blocking = drain.blocking_budgets();
        self.budgets.retain(|namespace, _| blocking.iter().any(|budget| budget.namespace == *namespace));
        self.seen_open.retain(|budget, _| self.budgets.contains_key(&budget.namespace));
        for Namespaced { namespace, .. } in blocking {
            if self.budgets.len() < MOST_BUDGET_WATCHES {
                self.budgets
                    .entry(namespace)
                    .or_insert_with_key(|namespace| self.cluster.watch_budgets(namespace, self.wake.clone()));
            }
        }
    }

    /// The budgets that are open and have changed since the last call.
    pub fn opened_budgets(&mut self) -> Vec<Namespaced> {
        let open = self.budgets.values().filter_map(Mirror::items).flatten().filter(|budget| budget.allowed > 0);
        let news = open.filter(|budget| {
            self.seen_open.insert(budget.id.clone(), budget.revision.clone()).as_ref() != Some(&budget.revision)
        });
        news.map(|budget| budget.id).collect()
    }
}
