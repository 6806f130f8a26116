//! The daemon's connection to its cluster, and the watches that the current work needs.
//!
//! While the API fails, a daemon has one request out at a time, and its watches wait for one to succeed. Holders and the
//! queue try every 4 s. The rest add up to 50 ms for each node of the pool, so that the front is served first. They then
//! read nothing, and only open their three watches again: their Node, the policy and the bell.

use super::{
    lease_watch::LeaseWatch,
    steering::{OrdersRead, PolicyWatch},
};
use crate::{
    base::settings::Access,
    config::Config,
    kube::{
        cluster::Cluster,
        error::Error,
        watch::{Listed, Mirror, Repair},
    },
    rollout::{
        cluster::{Budget, Namespaced, Node, Pod, Revision, Role},
        names::{NodeName, Pool},
        node::State,
        observe::{Fact, Facts, Memory, Query},
        pool::Lease,
    },
};
use std::{cell::RefCell, collections::BTreeMap, rc::Rc};
use tokio::sync::Notify;

/// Refusals in further namespaces are retried by the clock.
const MOST_BUDGET_WATCHES: usize = 16;

pub struct Link {
    pub access: Access,
    pub cluster: Cluster,
    pub name: NodeName,
    wake: Rc<Notify>,
    lease: Option<LeaseWatch>,
    node: Option<Mirror<Node>>,
    pods: Option<Mirror<Pod>>,
    /// Of the last list of the pods, which is what the facts hold while they call it fresh.
    pods_version: RefCell<String>,
    pub policy: PolicyWatch,
    pub orders: OrdersRead,
    followed: BTreeMap<Pool, LeaseWatch>,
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
            pods_version: RefCell::default(),
            policy: PolicyWatch::NotYet,
            orders: OrdersRead::default(),
            followed: BTreeMap::new(),
            budgets: BTreeMap::new(),
            seen_open: BTreeMap::new(),
        })
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease.as_ref()?.latest()
    }

    pub fn node(&self) -> Option<Node> {
        self.node.as_ref()?.items()?.pop()
    }

    pub async fn list_pods(&self) -> Result<Vec<Pod>, Error> {
        let (pods, version) = self.cluster.pods_and_version(&self.name).await?;
        self.pods_version.replace(version);
        Ok(pods)
    }

    /// Spares a new watch a list of its own.
    fn listed_pods(&self, facts: &Facts) -> Option<Listed<Pod>> {
        let Fact::Pods(pods) = facts.get(&Query::Pods).filter(|_| facts.is_fresh(&Query::Pods))? else { return None };
        let mut objects = BTreeMap::new();
        objects.extend(pods.iter().map(|pod| (pod.id.clone(), pod.clone())));
        Some(Listed { objects, version: self.pods_version.borrow().clone() })
    }

    /// How many orders the Lease counts.
    pub fn order_count(&self, facts: &Facts) -> Option<u32> {
        let record = match facts.get(&Query::Lease) {
            Some(Fact::Lease(lease)) => lease.record.clone(),
            _ => self.lease()?.record,
        };
        Some(record.ok()?.orders)
    }

    /// What a watch says, if one is working or about to.
    pub async fn watched(&self, query: &Query) -> Option<Fact> {
        match query {
            Query::Lease => self.lease.as_ref()?.awaited().await.map(Fact::Lease),
            Query::Node => self.node.as_ref()?.awaited_items().await?.pop().map(Fact::Node),
            Query::Pods => self.pods.as_ref()?.awaited_items().await.map(Fact::Pods),
            Query::FollowedLease(pool) => Some(Fact::FollowedLease(Some(self.followed.get(pool)?.awaited().await?))),
            _ => None,
        }
    }

    pub async fn repair(&self, query: &Query, which: Repair) -> Result<(), Error> {
        match (query, &self.lease, &self.node, &self.policy) {
            (Query::Lease, Some(watch), ..) => watch.repair(which).await,
            (Query::Node, _, Some(watch), _) => watch.repair(which).await,
            (Query::Policy, .., PolicyWatch::Following(watch)) => watch.repair(which).await,
            (Query::FollowedLease(pool), ..) if self.followed.contains_key(pool) => {
                self.followed[pool].repair(which).await
            }
            _ => Ok(()),
        }
    }

    fn follow_chain(&mut self, facts: &Facts, memory: &Memory) {
        let chain = memory.rings.chain.iter().flat_map(|chain| chain.pools.iter().flatten());
        let mut old = std::mem::take(&mut self.followed);
        for pool in chain {
            let (query, old) = (Query::FollowedLease(pool.clone()), old.remove(pool));
            let start = |above, delay| self.cluster.watch_lease(pool, above, delay, self.wake.clone());
            let watch = match facts.get(&query) {
                Some(Fact::FollowedLease(Some(lease))) => {
                    Some(LeaseWatch::follow(old, (&query, lease), facts, memory.queue.bell_watch.as_ref(), start))
                }
                // The Lease of a pool that is not there may not be watched either.
                Some(_) => None,
                None => old,
            };
            self.followed.extend(watch.map(|watch| (pool.clone(), watch)));
        }
    }

    /// Watches what a wait was decided on, and nothing else. Not sooner: until it waits, a pass needs fresh reads, which
    /// watches would only slow down. Each begins with a whole state, so nothing in between is missed.
    pub fn follow(&mut self, facts: &Facts, state: &State, memory: &Memory) {
        // A node that waits to hear its pool may have no right to this one.
        if let Some(Fact::Lease(lease)) = facts.get(&Query::Lease) {
            let start = |above, delay| self.cluster.watch_lease(&self.cluster.pool, above, delay, self.wake.clone());
            let bell_watch = memory.queue.bell_watch.as_ref();
            self.lease = Some(LeaseWatch::follow(self.lease.take(), (&Query::Lease, lease), facts, bell_watch, start));
        }
        self.policy.follow(facts, |expected| self.cluster.watch_policy(expected, self.wake.clone()));
        if self.policy.is_granted() == Some(false) {
            self.orders = OrdersRead::default();
        }
        self.follow_chain(facts, memory);
        self.node.get_or_insert_with(|| self.cluster.watch_node(&self.name, self.wake.clone()));
        // A node of the control plane publishes how its static pods are, at all times.
        let publishes = matches!(facts.get(&Query::Node), Some(Fact::Node(node)) if node.role() == Role::ControlPlane);
        if facts.has(&Query::Pods) && (publishes || state.watch.is_some() || !memory.queue.awaits_call()) {
            if self.pods.is_none() {
                self.pods = Some(self.cluster.watch_pods(&self.name, self.listed_pods(facts), self.wake.clone()));
            }
        } else if state.turn.is_none() {
            self.pods = None;
        }
        let blocking = memory.drain.blocking_budgets();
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
