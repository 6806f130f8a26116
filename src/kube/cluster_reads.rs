//! Reads across the cluster, each in the smallest form the API offers.

use super::{
    client::{Client, Request},
    cluster::{Cluster, leases, nodes, on_node},
    error::Error,
    wire,
};
use crate::rollout::{
    cluster::{KuredLock, KuredPlace, Member, Node, Pod, ROLE_LABELS, Role},
    names::{NodeName, Pool},
    node::{BEING_DELETED, CLAIM, POOL, SYSTEM_NAMESPACE},
    policy::Follows,
    pool::{FOLLOWS, FollowsLabel, Lease},
};
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;

pub(super) const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
pub(super) const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
/// Whole Nodes are about 10 kB each.
const NODES_A_PAGE: usize = 100;

impl Cluster {
    /// `None` if the admin has left out the grant. A server that is starting refuses too, so a refusal is believed only
    /// when it is repeated by a ready one.
    pub(super) async fn if_granted<T, F: Future<Output = Result<T, Error>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<Option<T>, Error> {
        let forbidden = |result: &Result<T, Error>| result.as_ref().is_err_and(|error| error.code() == Some(403));
        let first = read().await;
        if !forbidden(&first) || !self.is_ready().await? {
            return first.map(Some);
        }
        let second = read().await;
        if forbidden(&second) { Ok(None) } else { second.map(Some) }
    }

    /// `None` if the object is gone or not ours to read.
    pub(super) async fn optional<T: DeserializeOwned>(
        &self,
        client: &Client,
        request: &Request,
    ) -> Result<Option<T>, Error> {
        match self.if_granted(|| client.json(request)).await {
            Err(error)
                if error.status().is_some_and(|status| {
                    error.is_missing(&status.details.kind) && !status.details.kind.is_empty()
                }) =>
            {
                Ok(None)
            }
            other => other,
        }
    }

    pub(super) fn pool_nodes(&self) -> Request {
        nodes().with("labelSelector", format!("{POOL}={}", self.pool))
    }

    /// Every pool but this one. A node may not list the Leases, so it finds the pools that have a Node.
    pub async fn other_pools(&self) -> Result<Vec<Pool>, Error> {
        let mut pools = match self.agent.list::<wire::Stub, Pool>(&leases().accept(METADATA)).await {
            Err(error) if error.code() == Some(403) => self.pools_of_nodes().await?,
            listed => listed?,
        };
        pools.retain(|pool| *pool != self.pool);
        pools.sort();
        Ok(pools)
    }

    /// The error with its fix. A pool that is not there is more often mistyped than missing from the manifest.
    pub async fn explain(&self, error: &Error) -> String {
        let is_refused = self.node.is_some() && ["leases", "configmaps"].iter().any(|kind| error.is_forbidden(kind));
        let pools = if is_refused || error.is_missing("leases") { self.other_pools().await.ok() } else { None };
        match pools.unwrap_or_default().iter().map(|pool| &**pool).collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => error.with_fix(),
            names => format!(
                "there is no pool {0}, only {names}; for a new one, run `host-upgrader manifest --pool {0} | kubectl apply -f -`",
                self.pool
            ),
        }
    }

    /// One Node of each is enough.
    async fn pools_of_nodes(&self) -> Result<Vec<Pool>, Error> {
        let mut known = vec![self.pool.to_string()];
        loop {
            let selector = format!("{POOL},{POOL} notin ({})", known.join(","));
            let request = nodes().accept(METADATA).with("labelSelector", selector).with("limit", NODES_A_PAGE);
            let page: wire::List<wire::Labelled> = self.agent.json(&request).await?;
            let found = page.items.into_iter().flatten().filter_map(|mut node| node.metadata.labels.remove(POOL));
            let new: BTreeSet<_> = found.filter(|pool| !known.contains(pool)).collect();
            if new.is_empty() {
                return Ok(known.iter().filter_map(|pool| pool.parse().ok()).collect());
            }
            known.extend(new);
        }
    }

    /// `None` if there is no such pool.
    pub async fn followed_lease(&self, pool: &Pool) -> Result<Option<Lease>, Error> {
        Ok(self.optional::<wire::Lease>(&self.agent, &leases().join(pool)).await?.map(Into::into))
    }

    /// One Node speaks for its pool, and one that follows goes before one that does not.
    pub async fn link(&self, pool: &Pool) -> Result<FollowsLabel, Error> {
        for selector in [format!("{POOL}={pool},{FOLLOWS}"), format!("{POOL}={pool}")] {
            let request = nodes().accept(METADATA).with("labelSelector", selector).with("limit", 1);
            let page: wire::List<wire::Labelled> = self.agent.json(&request).await?;
            if let Some(node) = page.items.into_iter().flatten().next() {
                let follows = node.metadata.labels.get(FOLLOWS).and_then(|value| value.parse::<Follows>().ok());
                return Ok(follows
                    .as_ref()
                    .and_then(Follows::pool)
                    .cloned()
                    .map_or(FollowsLabel::End, FollowsLabel::To));
            }
        }
        Ok(if self.followed_lease(pool).await?.is_some() { FollowsLabel::Empty } else { FollowsLabel::Missing })
    }

    pub async fn has_peers(&self, me: &NodeName) -> Result<bool, Error> {
        let page: wire::List<wire::Stub> = self.agent.json(&nodes().accept(METADATA).with("limit", 2)).await?;
        let names: Vec<NodeName> = page.items.into_iter().flatten().map(Into::into).collect();
        Ok(names != [me.clone()] || !page.metadata.next.is_empty())
    }

    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        let request = nodes().accept(METADATA).with("labelSelector", format!("{POOL}={},{BEING_DELETED}", self.pool));
        let (mut members, leaving) =
            tokio::try_join!(self.node_table(), self.agent.list::<wire::Stub, NodeName>(&request))?;
        members.iter_mut().for_each(|member| member.down |= leaving.contains(&member.name));
        Ok(members)
    }

    /// As `kubectl get nodes` shows it, a fortieth the size of the Nodes.
    async fn node_table(&self) -> Result<Vec<Member>, Error> {
        let (mut members, mut columns) = (Vec::new(), None);
        let request = self.pool_nodes().accept(TABLE).with("includeObject", "None").in_pages_of(1000);
        let each = |page: wire::List<wire::Row>| {
            let column = |name| page.column_definitions.iter().flatten().position(|column| column.name == name);
            columns = column("Name").zip(column("Status")).or(columns);
            members.extend(page.items.iter().flatten().map(|row| {
                let cell = |index: usize| row.cells.get(index)?.as_str();
                let (name, status) = columns?;
                Some(Member { name: NodeName::new(cell(name)?), down: cell(status)? != "Ready" })
            }));
        };
        self.agent.pages(&request, each).await?;
        members
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| Error::Malformed("the Node table has no status".into()))
    }

    /// Calls `each` with every Node of the pool, without holding them all.
    pub async fn each_pool_node(&self, mut each: impl FnMut(Node)) -> Result<(), Error> {
        let page = |page: wire::List<wire::Node>| page.items.into_iter().flatten().for_each(|node| each(node.into()));
        self.agent.pages(&self.pool_nodes().in_pages_of(NODES_A_PAGE), page).await.map(drop)
    }

    async fn labelled(&self, label: &str) -> Result<Vec<Node>, Error> {
        self.agent.list::<wire::Node, _>(&nodes().with("labelSelector", label).in_pages_of(NODES_A_PAGE)).await
    }

    pub async fn marked_nodes(&self) -> Result<Vec<Node>, Error> {
        self.labelled(CLAIM).await
    }

    pub async fn system_pods(&self, node: &NodeName) -> Result<Option<Vec<Pod>>, Error> {
        let request = on_node(Request::to("api/v1").within(SYSTEM_NAMESPACE, "pods"), node);
        self.if_granted(|| self.agent.list::<wire::Pod, _>(&request)).await
    }

    pub async fn other_control_plane(&self, me: &NodeName) -> Result<Vec<Node>, Error> {
        let mut others: Vec<Node> = Vec::new();
        for label in ROLE_LABELS {
            for node in self.labelled(label).await? {
                let is_new = node.name != *me && others.iter().all(|known| known.name != node.name);
                if is_new && node.role() == Role::ControlPlane {
                    others.push(node);
                }
            }
        }
        Ok(others)
    }

    /// For a server that has just said that it is ready. One that is starting refuses the impersonation, not the DaemonSet.
    pub async fn kured_lock(&self, place: &KuredPlace) -> Result<KuredLock, Error> {
        let id = &place.daemon_set.0;
        let request = Request::to("apis/apps/v1").within(&id.namespace, "daemonsets").join(&id.name);
        match self.agent.json::<wire::Annotated>(&request).await {
            Err(error) if error.is_forbidden("daemonsets") => Ok(KuredLock::NotGranted),
            Err(error) if error.is_missing("daemonsets") => Ok(KuredLock::NoKured),
            answer => Ok(KuredLock::Written(answer?.metadata.annotations.remove(&place.annotation))),
        }
    }
}
