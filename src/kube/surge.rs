//! Taking a pod out of its ReplicaSet and putting it back, and whether that is possible.

use super::{
    client::Request,
    cluster::{self, Cluster, Effect, on_node},
    error::Error,
    wire,
};
use crate::rollout::{
    cluster::{Namespaced, Pod},
    names::NodeName,
    node::{Direction, Obstacle, Obstacles, Question, REPLACED, Relabel, TEMPLATE_HASH},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

fn patch(Relabel { pod, uid, version, hash, direction }: &Relabel) -> Request {
    let (from, to) =
        if *direction == Direction::OutOfSet { (TEMPLATE_HASH, REPLACED) } else { (REPLACED, TEMPLATE_HASH) };
    let patch = json!({ "metadata": { "uid": uid, "resourceVersion": version, "labels": { from: null, to: hash } } });
    cluster::pod(pod).merge(patch)
}

impl Cluster {
    /// Returns why not, if the refusal concerns this pod.
    pub async fn relabel(&self, relabel: &Relabel) -> Result<Option<String>, Error> {
        let Err(error) = self.agent.bytes(&patch(relabel)).await else { return Ok(None) };
        match error.status() {
            // The pod has changed, and is read again.
            Some(status) if status.code == 409 => Ok(None),
            Some(status) if !matches!(status.code, 401 | 408 | 429) && self.is_ready().await? => {
                Ok(Some(status.message.clone()))
            }
            _ => Err(error),
        }
    }

    /// Without the admission policy, which Kubernetes 1.29 does not have, the permission allows any change.
    pub async fn may_change_any_pod(&self, pod: &Namespaced) -> bool {
        let patch = json!({ "metadata": { "labels": { "example.com/doctor": "true" } } });
        let request = cluster::pod(pod).merge(patch);
        self.agent.bytes(&Effect::DryRun.on(request)).await.is_ok()
    }

    pub async fn strays(&self, node: &NodeName) -> Result<Vec<Pod>, Error> {
        let request = on_node(Request::to("api/v1/pods"), node).with("labelSelector", REPLACED);
        self.own.list::<wire::Pod, _>(&request).await
    }

    pub async fn surge_obstacles(&self, questions: &[Question]) -> Result<Obstacles, Error> {
        let ask = async |question: &Question| {
            Ok::<_, Error>(self.surge_obstacle(question).await?.map(|it| (question.relabel.uid.clone(), it)))
        };
        let found: Vec<_> = stream::iter(questions).map(ask).buffer_unordered(16).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn surge_obstacle(&self, question: &Question) -> Result<Option<Obstacle>, Error> {
        for claim in &question.claims {
            if !self.can_be_shared(claim).await? {
                return Ok(Some(Obstacle::Volume(claim.name.clone())));
            }
        }
        Ok((!self.may_relabel(&question.relabel).await?).then_some(Obstacle::NotGranted))
    }

    async fn can_be_shared(&self, claim: &Namespaced) -> Result<bool, Error> {
        let modes = self.claim(claim).await?.map(|claim| claim.spec.access_modes).unwrap_or_default();
        Ok(modes.iter().any(|mode| mode == "ReadWriteMany") || modes == ["ReadOnlyMany"])
    }

    async fn may_relabel(&self, relabel: &Relabel) -> Result<bool, Error> {
        if self.node.is_none() {
            // An admin's own rights say nothing of the daemon's.
            let binding = Request::to("apis/rbac.authorization.k8s.io/v1/clusterrolebindings/host-upgrader:surge");
            return Ok(!self.own.bytes(&binding).await.is_err_and(|error| error.is_missing("clusterrolebindings")));
        }
        let request = Effect::DryRun.on(patch(relabel));
        match self.if_granted(|| self.agent.bytes(&request)).await {
            // Any other refusal may pass, and is named if the real change meets it too.
            Err(error) if error.status().is_some() => Ok(true),
            answer => Ok(answer?.is_some()),
        }
    }
}
