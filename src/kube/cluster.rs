//! The pool's Lease and one node's own objects. Every write names the revision it was decided on.

use super::{
    client::{Client, Request},
    error::Error,
    watch::{Expected, Listed, Mirror, Span},
    wire,
};
use crate::{
    base::{clock, settings::Access},
    rollout::{
        cluster::{Budget, Changes, Condition, KubeVersion, Namespaced, Node, Pod, Revision},
        format,
        format::Unreadable,
        names::{NodeName, Pool},
        node::Edit,
        pool::{BELL, Lease, Level, Record, record},
    },
};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::{path::PathBuf, rc::Rc, sync::Arc, time::Duration};
use tokio::sync::Notify;

pub const NAMESPACE: &str = "host-upgrader";

#[derive(Clone)]
pub struct Cluster {
    /// For a node's own Node, pods, evictions and Events.
    pub(super) own: Client,
    /// For the Lease and what is read across the cluster.
    pub(super) agent: Client,
    pub pool: Pool,
    pub user: String,
    pub kubeconfig: PathBuf,
    pub context: String,
    /// `None` with an admin's credentials.
    pub node: Option<NodeName>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Real,
    DryRun,
}

impl Effect {
    pub(super) fn on(self, request: Request) -> Request {
        match self {
            Self::Real => request,
            Self::DryRun => request.with("dryRun", "All"),
        }
    }
}

pub(super) fn nodes() -> Request {
    Request::to("api/v1/nodes")
}

pub(super) fn leases() -> Request {
    Request::to("apis/coordination.k8s.io/v1").within(NAMESPACE, "leases")
}

pub(super) fn pod(id: &Namespaced) -> Request {
    Request::to("api/v1").within(&id.namespace, "pods").join(&id.name)
}

pub(super) fn budgets(namespace: &str) -> Request {
    Request::to("apis/policy/v1").within(namespace, "poddisruptionbudgets")
}

pub(super) fn config_maps() -> Request {
    Request::to("api/v1").within(NAMESPACE, "configmaps")
}

pub(super) fn named(request: Request, name: &str) -> Request {
    request.with("fieldSelector", format!("metadata.name={name}"))
}

pub(super) fn on_node(pods: Request, node: &NodeName) -> Request {
    pods.with("fieldSelector", format!("spec.nodeName={node}"))
}

fn metadata(base: Option<&Revision>, annotations: &Changes) -> Value {
    // An empty map is sent rather than null, which would remove every annotation.
    let mut metadata = json!({ "annotations": annotations });
    if let Some(base) = base {
        metadata["resourceVersion"] = json!(base.version);
        metadata["uid"] = json!(base.uid);
    }
    metadata
}

fn node_patch(base: Option<&Revision>, edit: &Edit) -> Value {
    let mut patch = json!({ "metadata": metadata(base, &edit.annotations) });
    patch["metadata"]["labels"] = json!(edit.labels);
    if let Some(cordon) = edit.cordon {
        patch["spec"] = json!({ "unschedulable": cordon.then_some(true) });
    }
    patch
}

impl Cluster {
    /// The node's name comes from its credentials, never from the host name.
    pub async fn connect(access: &Access) -> Result<Self, Error> {
        let own = Client::new(access.kubeconfig.clone(), access.proxy.clone());
        let user = own.user_name().await?;
        let node = user.strip_prefix("system:node:").map(str::parse).transpose();
        let node = node.map_err(|why| Error::Credentials(format!("{user}: {why}")))?;
        let agent = match (&node, &access.agent_kubeconfig) {
            (None, _) => own.clone(),
            (Some(_), Some(candidates)) => Client::new(candidates.clone(), access.proxy.clone()),
            (Some(_), None) => own.as_agent(),
        };
        let (kubeconfig, context) = own.kubeconfig().await?;
        Ok(Self { own, agent, pool: access.pool.clone(), user, kubeconfig, context, node })
    }

    /// `None` until the server has answered.
    pub fn server_time(&self) -> Option<Timestamp> {
        self.agent.server_time().or_else(|| self.own.server_time())
    }

    /// For times that hosts share.
    pub fn now(&self) -> Timestamp {
        self.server_time().unwrap_or_else(clock::wall)
    }

    pub fn with_pool(&self, pool: Pool) -> Self {
        Self { pool, ..self.clone() }
    }

    /// A Node that names no pool is taken to be in this one.
    pub fn in_pool_of(&self, node: &Node) -> Self {
        self.with_pool(node.pool().unwrap_or(self.pool.clone()))
    }

    /// Refuses any identity but a kubelet's.
    pub fn own_node(&self) -> Result<&NodeName, Error> {
        self.node.as_ref().ok_or_else(|| {
            Error::Credentials(format!(
                "they are those of {}, not of a node; point kube.kubeconfig at the kubelet's",
                self.user
            ))
        })
    }

    pub(super) fn client_for(&self, node: &NodeName) -> &Client {
        if self.node.as_ref() == Some(node) { &self.own } else { &self.agent }
    }

    pub async fn is_ready(&self) -> Result<bool, Error> {
        match self.own.bytes(&Request::to("readyz")).await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some(500) => Ok(false),
            // A cluster that hides the endpoint is ready if it serves the Lease. One that is starting does not.
            Err(error) if matches!(error.code(), Some(403 | 404)) => self.lease().await.map(|_| true),
            Err(error) => Err(error),
        }
    }

    pub async fn api_version(&self) -> Result<Option<KubeVersion>, Error> {
        Ok(KubeVersion::parse(&self.own.json::<wire::ServerVersion>(&Request::to("version")).await?.git_version))
    }

    pub async fn lease(&self) -> Result<Lease, Error> {
        self.agent.json::<wire::Lease>(&leases().join(&self.pool)).await.map(Into::into)
    }

    pub async fn record(&self) -> Result<Arc<Record>, Error> {
        self.lease().await?.record.map_err(unreadable_record)
    }

    pub async fn write_record(&self, base: &Revision, record: &Record, effect: Effect) -> Result<Lease, Error> {
        let annotations = Changes::from([(record::RECORD.into(), Some(format::encode(record)))]);
        let holders = record.holder_names().iter().map(|name| &**name).collect::<Vec<_>>().join(",");
        let mut patch =
            json!({ "metadata": metadata(Some(base), &annotations), "spec": { "holderIdentity": holders } });
        patch["metadata"]["labels"] = json!({ BELL: record.bell.as_ref().map(|bell| bell.level().to_string()) });
        self.agent.json::<wire::Lease>(&effect.on(leases().join(&self.pool).merge(patch))).await.map(Into::into)
    }

    pub async fn annotate_lease(&self, base: &Revision, annotations: &Changes) -> Result<Lease, Error> {
        let patch = json!({ "metadata": metadata(Some(base), annotations) });
        self.agent.json::<wire::Lease>(&leases().join(&self.pool).merge(patch)).await.map(Into::into)
    }

    pub async fn node(&self, name: &NodeName) -> Result<Node, Error> {
        self.client_for(name).json::<wire::Node>(&nodes().join(name)).await.map(Into::into)
    }

    /// `None` if it is deleted.
    pub async fn node_if_any(&self, name: &NodeName) -> Result<Option<Node>, Error> {
        match self.node(name).await {
            Err(error) if error.is_missing("nodes") => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn edit_node(
        &self,
        name: &NodeName,
        base: Option<&Revision>,
        edit: &Edit,
        effect: Effect,
    ) -> Result<Node, Error> {
        let request = nodes().join(name).merge(node_patch(base, edit));
        self.own.json::<wire::Node>(&effect.on(request)).await.map(Into::into)
    }

    /// The status subresource takes labels and annotations too, so `edit` goes in the same write.
    pub async fn set_conditions(
        &self,
        name: &NodeName,
        base: Option<&Revision>,
        edit: &Edit,
        conditions: &[(&str, Condition)],
        effect: Effect,
    ) -> Result<Node, Error> {
        let conditions = conditions.iter().map(|(kind, condition)| {
            let Condition { status, reason, message, changed } = condition;
            let time = changed.map(whole_seconds);
            json!({ "type": kind, "status": status, "reason": reason, "message": message,
                    "lastTransitionTime": time, "lastHeartbeatTime": time })
        });
        let mut patch = node_patch(base, edit);
        patch["status"] = json!({ "conditions": conditions.collect::<Vec<_>>() });
        let request = nodes().join(name).join("status").merge_lists(patch);
        self.own.json::<wire::Node>(&effect.on(request)).await.map(Into::into)
    }

    pub async fn remove_conditions(&self, name: &NodeName, kinds: &[&str]) -> Result<(), Error> {
        let conditions: Vec<_> = kinds.iter().map(|kind| json!({ "type": kind, "$patch": "delete" })).collect();
        let patch = json!({ "status": { "conditions": conditions } });
        self.own.bytes(&nodes().join(name).join("status").merge_lists(patch)).await.map(drop)
    }

    /// Always by list: a kubelet's GET of a pod that is gone is answered 403.
    pub async fn pods(&self, node: &NodeName) -> Result<Vec<Pod>, Error> {
        Ok(self.pods_and_version(node).await?.0)
    }

    /// With the version of the list, from which a watch can go on.
    pub async fn pods_and_version(&self, node: &NodeName) -> Result<(Vec<Pod>, String), Error> {
        self.own.list_and_version::<wire::Pod, _>(&on_node(Request::to("api/v1/pods"), node)).await
    }

    pub(super) async fn claim(&self, claim: &Namespaced) -> Result<Option<wire::Claim>, Error> {
        let request = Request::to("api/v1").within(&claim.namespace, "persistentvolumeclaims").join(&claim.name);
        self.optional(&self.own, &request).await
    }

    pub async fn volume_handle(&self, claim: &Namespaced) -> Result<Option<String>, Error> {
        let claim = self.claim(claim).await?;
        let Some(name) = claim.map(|claim| claim.spec.volume_name).filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let request = Request::to("api/v1/persistentvolumes").join(&name);
        Ok(self
            .optional::<wire::PersistentVolume>(&self.own, &request)
            .await?
            .map(|volume| volume.handle().unwrap_or(name)))
    }

    /// With a level, it shows nothing until the bell is above that.
    pub fn watch_lease(
        &self,
        pool: &Pool,
        above: Option<Level>,
        delay: Duration,
        changed: Rc<Notify>,
    ) -> Mirror<Lease> {
        let request = named(leases(), pool);
        let (request, kind) = match above {
            Some(level) => (request.with("labelSelector", format!("{BELL}>{level}")), (Expected::Nothing, Span::Long)),
            None if *pool == self.pool => (request, (Expected::List, Span::Short)),
            None => (request, (Expected::One, Span::Long)),
        };
        Mirror::start_after::<wire::Lease>(self.agent.clone(), request, kind, (delay, None), changed)
    }

    pub fn watch_node(&self, name: &NodeName, changed: Rc<Notify>) -> Mirror<Node> {
        Mirror::start::<wire::Node>(self.own.clone(), named(nodes(), name), (Expected::One, Span::Short), changed)
    }

    pub fn watch_pods(&self, node: &NodeName, listed: Option<Listed<Pod>>, changed: Rc<Notify>) -> Mirror<Pod> {
        let (request, kind) = (on_node(Request::to("api/v1/pods"), node), (Expected::List, Span::Short));
        Mirror::start_after::<wire::Pod>(self.own.clone(), request, kind, (Duration::ZERO, listed), changed)
    }

    pub fn watch_budgets(&self, namespace: &str, changed: Rc<Notify>) -> Mirror<Budget> {
        let request = budgets(namespace);
        Mirror::start::<wire::Budget>(self.agent.clone(), request, (Expected::List, Span::Short), changed)
    }

    /// Opens a watch on the Lease and drops it, to see whether that is allowed.
    pub async fn probe_lease_watch(&self) -> Result<(), Error> {
        self.agent.open(&named(leases(), &self.pool).with("watch", true).with("timeoutSeconds", 1)).await.map(drop)
    }
}

pub fn unreadable_record(why: Unreadable) -> Error {
    Error::Lasting(format!("the Lease's record cannot be read, as {why}"))
}

pub(super) fn whole_seconds(instant: Timestamp) -> String {
    format!("{instant:.0}")
}
