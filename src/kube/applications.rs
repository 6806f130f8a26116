//! Reads that say how many pods an application has ready, and how many devices a node has.

use super::{
    client::Request,
    cluster::{Cluster, budgets},
    error::Error,
    wire,
};
use crate::rollout::{
    cluster::{Budget, Endpoints, Namespaced, Owner, OwnerKind, Replicas},
    names::NodeName,
    node::Devices,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};

const READS_AT_ONCE: usize = 16;

impl Cluster {
    /// `None` if we may not read it.
    async fn workload(&self, owner: &Owner) -> Result<Option<(Owner, Replicas)>, Error> {
        let resource = if owner.kind == OwnerKind::StatefulSet { "statefulsets" } else { "replicasets" };
        let request =
            Request::to("apis/apps/v1").within(&owner.id.namespace, resource).join(&owner.id.name).join("status");
        let replicas = match self.if_granted(|| self.agent.json::<wire::Workload>(&request)).await {
            Err(error) if error.is_missing(resource) => Some(Replicas::DELETED),
            workload => workload?.map(Into::into),
        };
        Ok(replicas.map(|replicas| (owner.clone(), replicas)))
    }

    /// The default manifest allows none of these reads, so one refusal stands for all owners of that kind.
    pub async fn workloads(&self, owners: &[Owner]) -> Result<BTreeMap<Owner, Replicas>, Error> {
        let mut found = BTreeMap::new();
        for kind in [OwnerKind::ReplicaSet, OwnerKind::StatefulSet] {
            let mut of_kind = owners.iter().filter(|owner| owner.kind == kind);
            let Some(first) = of_kind.next() else { continue };
            let Some(first) = self.workload(first).await? else { continue };
            let reads = stream::iter(of_kind).map(|owner| self.workload(owner));
            let rest: Vec<_> = reads.buffer_unordered(READS_AT_ONCE).try_collect().await?;
            found.extend(rest.into_iter().flatten().chain([first]));
        }
        Ok(found)
    }

    pub async fn budgets_in(&self, namespaces: &BTreeSet<String>) -> Result<Vec<Budget>, Error> {
        let read = async |namespace: &String| {
            let request = budgets(namespace);
            self.if_granted(|| self.agent.list::<wire::Budget, Budget>(&request)).await
        };
        let found: Vec<_> = stream::iter(namespaces).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().flatten().collect())
    }

    /// By their drivers. `None` before Kubernetes 1.34.
    pub async fn devices_in_slices(&self, node: &NodeName) -> Result<Option<Devices>, Error> {
        let request = Request::to("apis/resource.k8s.io/v1/resourceslices")
            .with("fieldSelector", format!("spec.nodeName={node}"));
        let slices = match self.own.list::<wire::ResourceSlice, (String, u64)>(&request).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => return Ok(None),
            slices => slices?,
        };
        let mut devices = Devices::new();
        slices.into_iter().for_each(|(driver, count)| *devices.entry(driver).or_default() += count);
        Ok(Some(devices))
    }

    pub async fn budgets(&self) -> Result<Option<Vec<Budget>>, Error> {
        let request = Request::to("apis/policy/v1/poddisruptionbudgets");
        self.if_granted(|| self.agent.list::<wire::Budget, _>(&request)).await
    }

    /// `None` if we may not read them.
    pub async fn slices(&self, namespace: &str) -> Result<Option<Vec<(Namespaced, Endpoints)>>, Error> {
        let request = Request::to("apis/discovery.k8s.io/v1")
            .within(namespace, "endpointslices")
            .with("labelSelector", wire::SERVICE_NAME);
        self.if_granted(|| self.agent.list::<wire::EndpointSlice, _>(&request)).await
    }

    pub async fn services_in(&self, namespaces: &BTreeSet<String>) -> Result<BTreeMap<Namespaced, Endpoints>, Error> {
        let reads = stream::iter(namespaces).map(|namespace| self.slices(namespace));
        let found: Vec<_> = reads.buffer_unordered(READS_AT_ONCE).try_collect().await?;
        let mut services = BTreeMap::<_, Endpoints>::new();
        // A Service has a slice for each hundred pods, and for each family of addresses.
        for (id, slice) in found.into_iter().flatten().flatten() {
            let service = services.entry(id).or_default();
            service.ready.extend(slice.ready);
            service.unready.extend(slice.unready);
        }
        Ok(services)
    }
}
