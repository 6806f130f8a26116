//! Pods, their controllers and their budgets, in the lab's namespace.

use super::{Background, Lab, Value, api::text, eventually, json, machine::Machine};
use reqwest::Method;
use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

/// Lays `extra` over `base`, object by object.
fn merged(mut base: Value, extra: &Value) -> Value {
    for (key, value) in extra.as_object().into_iter().flatten() {
        base[key] =
            if value.is_object() && base[key].is_object() { merged(base[key].take(), value) } else { value.clone() };
    }
    base
}

/// Metadata for a pod of an operator's own kind.
pub fn owned_by(name: &str) -> Value {
    let owner =
        json!({ "apiVersion": "example.com/v1", "kind": "Database", "name": name, "uid": name, "controller": true });
    json!({ "ownerReferences": [owner], "labels": { "app": name, "host-upgrader/drain": "" } })
}

impl Lab {
    pub fn path(&self, group: &str, resource: &str) -> String {
        format!(
            "/{}/namespaces/{}/{resource}",
            if group.is_empty() { "api/v1".into() } else { format!("apis/{group}/v1") },
            self.pool
        )
    }

    pub fn pod_path(&self, name: &str) -> String {
        self.path("", &format!("pods/{name}"))
    }

    fn template(&self, app: &str, extra: &Value) -> Value {
        let spec = json!({ "nodeSelector": { "lab": self.pool }, "containers": [{ "name": "main", "image": "lab" }] });
        merged(json!({ "metadata": { "labels": { "app": app } }, "spec": spec }), extra)
    }

    /// Returns once it runs. Its `app` label is its name. It has no controller, and may be evicted all the same.
    pub fn pod(&self, host: &Machine, name: &str, extra: Value) -> Value {
        let metadata = json!({ "name": name, "labels": { "host-upgrader/drain": "evict" } });
        let pod =
            merged(self.template(name, &json!({ "metadata": metadata, "spec": { "nodeName": host.name } })), &extra);
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or(&self.pool);
        let pod = self.api.create(&format!("/api/v1/namespaces/{namespace}/pods"), pod.clone());
        let is_running =
            || host.lock().pods.get(text(&pod, "/metadata/uid")).is_some_and(|pod| pod["status"]["phase"] == "Running");
        eventually("the pod to run", is_running);
        pod
    }

    pub fn slow_pod(&self, host: &Machine, name: &str, seconds: u32) {
        self.pod(
            host,
            name,
            json!({ "metadata": { "annotations": { super::kubelet::ENDS_AFTER: seconds.to_string() } } }),
        );
    }

    pub fn static_pod(&self, host: &Machine, namespace: &str, name: &str) {
        let annotations = json!({ "kubernetes.io/config.mirror": "hash" });
        self.pod(host, name, json!({ "metadata": { "namespace": namespace, "annotations": annotations } }));
    }

    /// A pod that a budget protects until `unprotect`.
    pub fn protected_pod(&self, host: &Machine, name: &str) {
        self.pod(host, name, json!({}));
        self.budget(name, 1);
    }

    pub fn service(&self, app: &str) {
        let spec = json!({ "clusterIP": "None", "selector": { "app": app }, "publishNotReadyAddresses": true });
        self.api.create(&self.path("", "services"), json!({ "metadata": { "name": app }, "spec": spec }));
        let slices =
            self.path("discovery.k8s.io", &format!("endpointslices?labelSelector=kubernetes.io/service-name={app}"));
        let endpoints = |slice: &Value| slice["endpoints"].as_array().map_or(0, Vec::len);
        eventually("its endpoints", || {
            self.api.list(&slices).iter().map(endpoints).sum::<usize>() == self.pods_of(app).len()
        });
    }

    pub fn budget(&self, app: &str, min_available: u32) {
        let spec = json!({ "minAvailable": min_available, "selector": { "matchLabels": { "app": app } } });
        let path = self.path("policy", "poddisruptionbudgets");
        self.api.create(&path, json!({ "metadata": { "name": format!("{app}-budget") }, "spec": spec }));
        if self.plane.has_controllers() {
            eventually("the budget's status", || {
                self.api.get(&format!("{path}/{app}-budget"))["status"]["observedGeneration"] == 1
            });
        }
    }

    pub fn unprotect(&self, app: &str) {
        self.api.delete(&self.path("policy", &format!("poddisruptionbudgets/{app}-budget")));
    }

    /// Returns once `ready` pods are. `kind` is the resource, such as "deployments".
    pub fn workload(&self, kind: &str, app: &str, ready: usize, extra: Value) {
        let mut spec = json!({ "selector": { "matchLabels": { "app": app } }, "template": self.template(app, &extra) });
        if kind != "daemonsets" {
            spec["replicas"] = json!(ready);
        }
        self.api.create(&self.path("apps", kind), json!({ "metadata": { "name": app }, "spec": spec }));
        let field = if kind == "daemonsets" { "numberReady" } else { "readyReplicas" };
        eventually("the workload", || {
            self.api.get(&self.path("apps", &format!("{kind}/{app}")))["status"][field].as_u64().unwrap_or(0)
                == ready as u64
        });
    }

    /// From now on, the apps that have no ready pod at some moment.
    pub fn watch_for_darkness(&self, apps: &[&'static str]) -> (Arc<Mutex<BTreeSet<&'static str>>>, Background) {
        let (dark, apps) = (Arc::<Mutex<BTreeSet<_>>>::default(), apps.to_vec());
        let (api, found, path) = (self.api.clone(), dark.clone(), self.path("", "pods?labelSelector=app"));
        let serves = |pod: &Value| {
            let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
            pod["metadata"]["deletionTimestamp"].is_null()
                && pod["status"]["conditions"].as_array().into_iter().flatten().any(is_ready)
        };
        let watch = Background::spawn(async move {
            api.follow(&path, |pods, _| {
                let is_up =
                    |app: &&str| pods.values().any(|pod| pod["metadata"]["labels"]["app"] == *app && serves(pod));
                found.lock().unwrap().extend(apps.iter().filter(|app| !is_up(app)));
            })
            .await;
        });
        (dark, watch)
    }

    pub fn pods_of(&self, app: &str) -> Vec<Value> {
        self.api.list(&self.path("", &format!("pods?labelSelector=app={app}")))
    }

    pub fn has_pod(&self, name: &str) -> bool {
        self.api.attempt(Method::GET, &self.pod_path(name), None).0 == 200
    }

    /// There, and not evicted.
    pub fn is_undisturbed(&self, name: &str) -> bool {
        self.has_pod(name) && self.api.get(&self.pod_path(name))["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn script_pod(&self, pod: &Value, key: &str, value: Option<&str>) {
        let path =
            format!("/api/v1/namespaces/{}/pods/{}", text(pod, "/metadata/namespace"), text(pod, "/metadata/name"));
        self.api.patch(&path, json!({ "metadata": { "annotations": { key: value } } }));
    }
}
