//! The daemon's connection to its cluster, and the watches that the current work needs.

use crate::{
    base::settings::Access,
    config::Config,
    kube::{cluster::Cluster, error::Error, watch::Mirror},
    rollout::{
        names::NodeName,
        node::{drain::DrainMemory, state::State},
        observe::{
            facts::{Fact, Query},
            freshness::Facts,
            objects::{Budget, Namespaced, Node, Pod, Revision},
        },
        pool::record::Lease,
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
    lease: Option<Mirror<Lease>>,
    node: Option<Mirror<Node>>,
    pods: Option<Mirror<Pod>>,
    budgets: BTreeMap<String, Mirror<Budget>>,
    seen_open: BTreeMap<Namespaced, Revision>,
}

/// `None` outside a cluster. A turn keeps its pool.
pub fn access(config: &Config, state: &State) -> Option<Access> {
    let pool = state.turn.as_ref().and_then(|turn| turn.pool.clone()).or_else(|| config.policy.pool.clone())?;
    Some(Access { pool, ..config.access.clone() })
}

impl Link {
    pub async fn connect(access: Access, wake: Rc<Notify>) -> Result<Self, Error> {
        let cluster = Cluster::connect(&access).await?;
        let name = cluster.own_node()?.clone();
        Ok(Self {
            access,
            cluster,
            name,
            wake,
            lease: None,
            node: None,
            pods: None,
            budgets: BTreeMap::new(),
            seen_open: BTreeMap::new(),
        })
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease.as_ref()?.items()?.pop()
    }

    pub fn node(&self) -> Option<Node> {
        self.node.as_ref()?.items()?.pop()
    }

    /// What a watch says, if one is working or about to.
    pub async fn watched(&self, query: &Query) -> Option<Fact> {
        match query {
            Query::Lease => self.lease.as_ref()?.awaited_items().await?.pop().map(Fact::Lease),
            Query::Node => self.node.as_ref()?.awaited_items().await?.pop().map(Fact::Node),
            Query::Pods => self.pods.as_ref()?.awaited_items().await.map(Fact::Pods),
            _ => None,
        }
    }

    /// Watches what a wait was decided on, and nothing else. Not sooner: until it waits, a pass needs fresh reads, which
    /// watches would only slow down. Each begins with a list, so nothing in between is missed.
    pub fn follow(&mut self, facts: &Facts, state: &State, drain: &DrainMemory) {
        self.lease.get_or_insert_with(|| self.cluster.watch_lease(self.wake.clone()));
        self.node.get_or_insert_with(|| self.cluster.watch_node(&self.name, self.wake.clone()));
        if facts.has(&Query::Pods) {
            self.pods.get_or_insert_with(|| self.cluster.watch_pods(&self.name, self.wake.clone()));
        } else if state.turn.is_none() {
            self.pods = None;
        }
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
