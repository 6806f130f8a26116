//! What a kubelet does to the API: it starts pods, ends them, and reports its boot. Annotations script a pod.

use super::{
    api::{Api, text},
    machine::{Kubelet, Machine},
};
use reqwest::Method;
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::task::JoinSet;

/// Seconds that a pod takes to end once evicted. The default is 1.
pub const ENDS_AFTER: &str = "lab/ends-after";
/// Seconds that a pod takes to start. The default is 0.
pub const STARTS_AFTER: &str = "lab/starts-after";
/// The pod runs, but is not ready.
pub const UNREADY: &str = "lab/unready";

pub fn condition(kind: &str, holds: bool) -> Value {
    json!({ "type": kind, "status": if holds { "True" } else { "False" } })
}

pub async fn report_boot(api: &Api, machine: &Machine) {
    let kubelet = machine.lock().kubelet;
    if kubelet != Kubelet::SilentAfterBoot {
        let status = json!({ "nodeInfo": { "bootID": machine.boot_id() }, "conditions": [condition("Ready", kubelet == Kubelet::Healthy)] });
        api.insist(
            Method::PATCH,
            &format!("/api/v1/nodes/{}/status", machine.name),
            Some(&json!({ "status": status })),
        )
        .await;
    }
}

pub async fn run_pods(api: Api, machine: Arc<Machine>) {
    let (mut ending, mut work) = (BTreeSet::<String>::new(), JoinSet::new());
    let list = format!("/api/v1/pods?fieldSelector=spec.nodeName={}", machine.name);
    api.follow(&list, |pods, changed| {
        let mut host = machine.lock();
        host.pods.retain(|uid, _| pods.contains_key(uid));
        // An etcd restore can bring back a pod that has ended.
        ending.retain(|uid| pods.get(uid).is_some_and(|pod| !pod["metadata"]["deletionTimestamp"].is_null()));
        for pod in changed.iter().filter(|pod| pods.contains_key(text(pod, "/metadata/uid"))) {
            let (api, uid) = (api.clone(), text(pod, "/metadata/uid").to_owned());
            host.pods.insert(uid.clone(), pod.clone());
            let path =
                format!("/api/v1/namespaces/{}/pods/{}", text(pod, "/metadata/namespace"), text(pod, "/metadata/name"));
            let script = |key: &str| pod["metadata"]["annotations"][key].as_str();
            let ready = condition("Ready", script(UNREADY).is_none());
            if !pod["metadata"]["deletionTimestamp"].is_null() {
                let delay = Duration::from_secs_f64(script(ENDS_AFTER).map_or(1.0, |seconds| seconds.parse().unwrap()));
                if ending.insert(uid.clone()) {
                    work.spawn(async move {
                        tokio::time::sleep(delay).await;
                        api.insist(
                            Method::DELETE,
                            &path,
                            Some(&json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": uid } })),
                        )
                        .await;
                    });
                }
            } else if !["Succeeded", "Failed"].contains(&text(pod, "/status/phase"))
                && !pod["status"]["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|it| it["type"] == "Ready" && it["status"] == ready["status"])
            {
                let patch = json!({ "status": { "phase": "Running", "conditions": [ready], "podIP": "192.0.2.1" } });
                let delay =
                    Duration::from_secs_f64(script(STARTS_AFTER).map_or(0.0, |seconds| seconds.parse().unwrap()));
                work.spawn(async move {
                    tokio::time::sleep(delay).await;
                    api.insist(Method::PATCH, &format!("{path}/status"), Some(&patch)).await;
                });
            }
        }
        while work.try_join_next().is_some() {}
    })
    .await;
}
