//! Evicting one pod by UID, and telling a refusal that concerns the pod from a failure of the API.

use super::{
    client::Request,
    cluster::{Cluster, Effect},
    error::{Error, Status},
};
use crate::rollout::{
    drain::{Eviction, Refusal, Removal},
    objects::Namespaced,
    time::SECOND,
};
use serde_json::json;

impl Cluster {
    /// `None` if the removal was accepted. Only the list of pods says that a pod is gone.
    pub async fn remove(&self, Eviction { pod, uid, removal }: &Eviction) -> Result<Option<Refusal>, Error> {
        let options = json!({ "preconditions": { "uid": uid } });
        let request = Request::to("api/v1").within(&pod.namespace, "pods").join(&pod.name);
        let eviction =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": pod, "deleteOptions": options });
        let request = match removal {
            Removal::Evict => request.join("eviction").post(eviction),
            Removal::Probe => Effect::DryRun.on(request.join("eviction").post(eviction)),
            Removal::Delete => request.delete(options),
        };
        match self.own.bytes(&request).await {
            Ok(_) => Ok(None),
            Err(error) => error.status().and_then(|status| refusal(pod, status)).map(Some).ok_or(error),
        }
    }
}

fn refusal(pod: &Namespaced, status: &Status) -> Option<Refusal> {
    let retry_in = status.retry_after.unwrap_or(5 * SECOND).clamp(SECOND, 60 * SECOND);
    if let Some(cause) = status.details.causes.iter().find(|cause| cause.reason == "DisruptionBudget") {
        // The budget's name is only in the prose.
        let name = cause.message.strip_prefix("The disruption budget ").and_then(|rest| rest.split(' ').next());
        let budget = name.map(|name| Namespaced { namespace: pod.namespace.clone(), name: name.into() });
        return Some(Refusal { reason: cause.message.clone(), budget, retry_in });
    }
    let about_pod = status.message.contains("webhook") || status.message.contains("PodDisruptionBudget");
    let retry_in = match status.code {
        _ if about_pod => retry_in,
        // Gone, replaced or in a terminating namespace, as the watch is about to show; or the server is starting.
        403 | 404 | 409 => SECOND,
        401 | 408 | 429 | 500.. => return None,
        _ => retry_in,
    };
    Some(Refusal { reason: status.message.clone(), budget: None, retry_in })
}
