//! Evicting one pod by UID, and telling a refusal that concerns the pod from a failure of the API.

use super::{
    cluster::{self, Cluster, Effect},
    error::{Error, Status},
};
use crate::rollout::{
    cluster::Namespaced,
    node::{Eviction, Refusal, Removal},
    time::SECOND,
};
use serde_json::json;

/// What KubeVirt's webhook says when it has begun to move a machine.
const MIGRATING: [&str; 2] = ["Eviction triggered evacuation of VMI", "Evacuation in progress"];

impl Cluster {
    /// `None` if the removal was accepted. Only the list of pods says that a pod is gone.
    pub async fn remove(&self, Eviction { pod, uid, removal }: &Eviction) -> Result<Option<Refusal>, Error> {
        let options = json!({ "preconditions": { "uid": uid } });
        let request = cluster::pod(pod);
        let eviction =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": pod, "deleteOptions": options });
        let request = match removal {
            Removal::Evict => request.join("eviction").post(eviction),
            Removal::Probe => Effect::DryRun.on(request.join("eviction").post(eviction)),
            Removal::Delete | Removal::Collect => request.delete(options),
        };
        // An admission webhook may take 30 s to time out, and the server's word on that names it.
        let Err(error) = self.own.bytes(&request.deadline(40 * SECOND)).await else { return Ok(None) };
        match error.status() {
            Some(status) if concerns_pod(status) || status.code >= 500 && self.is_ready().await? => {
                Ok(Some(refusal(pod, status)))
            }
            _ => Err(error),
        }
    }
}

fn budget_cause(status: &Status) -> Option<&str> {
    status.details.causes.iter().find(|cause| cause.reason == "DisruptionBudget").map(|cause| cause.message.as_str())
}

/// A 429 can be a budget, a webhook, or an overloaded server.
fn concerns_pod(status: &Status) -> bool {
    budget_cause(status).is_some()
        || status.message.contains("webhook")
        || !matches!(status.code, 401 | 408 | 429 | 500..)
}

fn refusal(pod: &Namespaced, status: &Status) -> Refusal {
    let cause = budget_cause(status);
    // The budget's name is only in the prose.
    let name = cause.and_then(|cause| cause.strip_prefix("The disruption budget ")?.split(' ').next());
    // Gone, replaced or in a terminating namespace, as the watch is about to show; or the server is starting.
    let is_passing = matches!(status.code, 403 | 404 | 409) && !status.message.contains("webhook");
    Refusal {
        is_migration: status.code == 429 && MIGRATING.iter().any(|words| status.message.contains(words)),
        reason: cause.unwrap_or(&status.message).into(),
        budget: name.map(|name| Namespaced { namespace: pod.namespace.clone(), name: name.into() }),
        retry_in: status.retry_after.unwrap_or(if is_passing { SECOND } else { 5 * SECOND }).clamp(SECOND, 60 * SECOND),
    }
}
