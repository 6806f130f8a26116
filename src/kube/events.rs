//! Kubernetes Events.

use super::{
    client::Request,
    cluster::{Cluster, Effect, NAMESPACE, whole_seconds},
    error::Error,
};
use crate::rollout::{
    cluster::Namespaced,
    names::{NodeName, Pool, Uid},
};
use jiff::Timestamp;
use serde_json::json;

pub struct Event<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    pub is_warning: bool,
    pub at: Timestamp,
}

pub enum Subject {
    Node(NodeName),
    Pod(Namespaced, Uid),
    /// Its Lease.
    Pool(Pool),
}

impl Cluster {
    pub async fn post_event(&self, subject: &Subject, event: &Event<'_>, effect: Effect) -> Result<(), Error> {
        let object = match subject {
            // `kubectl describe node` finds Events by the name in place of the UID, as the kubelet writes them.
            Subject::Node(name) => json!({ "apiVersion": "v1", "kind": "Node", "name": name, "uid": name }),
            Subject::Pod(pod, uid) => {
                json!({ "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": uid })
            }
            Subject::Pool(pool) => {
                json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "namespace": NAMESPACE, "name": pool })
            }
        };
        let (name, time) = (object["name"].as_str().unwrap_or_default(), whole_seconds(event.at));
        let body = json!({
            "metadata": { "name": format!("{name:.200}.{:x}", event.at.as_nanosecond()) },
            "involvedObject": object,
            "source": { "component": "host-upgrader", "host": self.node },
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason, "message": event.message, "count": 1, "firstTimestamp": time, "lastTimestamp": time,
        });
        let request =
            Request::to("api/v1").within(object["namespace"].as_str().unwrap_or("default"), "events").post(body);
        self.own.bytes(&effect.on(request)).await.map(drop)
    }
}
