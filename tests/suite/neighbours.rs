//! kured, Karpenter, KubeVirt, Alertmanager, and Kubernetes' own conditions.

use crate::lab::{alertmanager::Alertmanager, api::text, web::Web, *};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

#[test]
fn no_node_starts_while_kured_holds_its_lock() {
    let lab = Lab::private();
    let host = lab.host("");
    let template = json!({ "metadata": { "labels": { "a": "b" } }, "spec": { "containers": [{ "name": "kured", "image": "lab" }] } });
    let daemon_sets = "/apis/apps/v1/namespaces/kube-system/daemonsets";
    let spec = json!({ "selector": { "matchLabels": { "a": "b" } }, "template": template });
    lab.api.create(daemon_sets, json!({ "metadata": { "name": "kured" }, "spec": spec }));
    let lock = |lock: Value| {
        let annotations = json!({ "weave.works/kured-node-lock": lock.to_string() });
        lab.api.patch(&format!("{daemon_sets}/kured"), json!({ "metadata": { "annotations": annotations } }));
    };
    lab.admin(&["doctor"]).says("kube-system/kured is installed, and does not wait");
    lab.apply_manifest(&["--with", "kured"]);
    host.run(&["doctor"]).says("obeys the lock of kube-system/kured");
    lock(json!({ "nodeID": "old-1", "created": "2020-01-01T00:00:00.5+02:00", "TTL": 0 }));
    host.upgrade().waits_for("kured: its lock is held by old-1");
    lock(json!({ "maxOwners": 2, "locks": [{ "nodeID": "old-2", "created": "2020-01-01T00:00:00Z", "TTL": 0 }] }));
    host.waits_for("held by old-2").has_not_rebooted();
    lock(json!({ "maxOwners": 2, "locks": [] }));
    host.finishes(1);
}

#[test]
fn a_pod_that_karpenter_may_not_disrupt_holds_the_node_back_and_the_node_is_protected_in_turn() {
    let lab = Lab::new();
    let host = lab.host("");
    let mut metadata = owned_by("training");
    metadata["annotations"] = json!({ "karpenter.sh/do-not-disrupt": "true" });
    lab.pod(&host, "training", json!({ "metadata": metadata }));
    host.set(|machine| machine.stays_down = true).upgrade().waits_for("/training (karpenter.sh/do-not-disrupt)");
    host.run(&["plan"]).expect(4, "the label host-upgrader/drain=evict overrides that");
    lab.api.patch(&lab.pod_path("training"), json!({ "metadata": { "labels": { "host-upgrader/drain": "evict" } } }));
    eventually("the shutdown", || host.lock().is_down);
    assert_eq!(lab.node(&host)["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"], "true");
    lab.all_upgrade(&[comes_up(&host)]);
}

#[test]
fn a_migration_is_progress_and_a_machine_that_cannot_migrate_is_a_block() {
    let lab = Lab::new();
    let [host, stuck] = lab.hosts("drain.timeout = '1s'");
    lab.pod(&host, "virt-launcher-a", json!({}));
    lab.pod(&stuck, "virt-launcher-b", json!({}));
    let has_begun = Arc::new(AtomicBool::new(false));
    let migrates = has_begun.clone();
    lab.judge_evictions("virt-launcher-eviction-interceptor.kubevirt.io", move |request| {
        if request["name"] == "virt-launcher-b" {
            return Some("VMI b is configured with an eviction strategy but is not live-migratable".into());
        }
        let again = if migrates.fetch_or(request["dryRun"] != true, Ordering::Relaxed) {
            "Evacuation in progress: "
        } else {
            ""
        };
        Some(format!("{again}Eviction triggered evacuation of VMI \"lab/a\""))
    });
    lab.shows(&["plan", "--node", &host.name], "its virtual machine migrates").expect(0, "evict");
    lab.admin(&["plan", "--node", &stuck.name]).expect(4, "is not live-migratable");
    assert!(!has_begun.load(Ordering::Relaxed));
    stuck.upgrade().waits_for("drain.timeout passed");
    host.upgrade().waits_for("virtual machines to migrate");
    pause(2.0);
    lab.api
        .patch(&format!("{}/status", lab.pod_path("virt-launcher-a")), json!({ "status": { "phase": "Succeeded" } }));
    assert_eq!(host.finishes(1).history().len(), 1);
}

#[test]
fn a_nodes_alerts_are_silenced_for_its_turn_and_no_longer_than_it_goes_well() {
    let (lab, server) = (Lab::new(), Alertmanager::start());
    let settings = format!("silence.alertmanager-url = '{}'\n", server.url);
    let host =
        lab.host_named(&format!("{}.example.com", lab.next_name()), &format!("{settings}silence.expiry = '20s'"));
    for (alert, label, value) in [
        ("NotReady", "node", host.name.clone()),
        ("Down", "instance", format!("{}:9100", host.name)),
        ("HostUpgraderNeedsAdmin", "node", host.name.clone()),
        ("Neighbour", "node", format!("{}2", host.name)),
        ("ByAddress", "instance", "192.0.2.7:9100".into()),
        ("ByLongAddress", "instance", "[2001:db8::7]:9100".into()),
        ("NextAddress", "instance", "192.0.2.70:9100".into()),
    ] {
        server.fire(json!({ "alertname": alert, label: value }));
    }
    let addresses = ["192.0.2.7", "2001:db8::7"].map(|address| json!({ "type": "InternalIP", "address": address }));
    lab.set_status(&host, json!({ "addresses": addresses }));
    let ours = ["ByAddress", "ByLongAddress", "Down", "NotReady"].map(String::from).into();
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget");
    eventually("the silences", || server.silenced() == ours);
    let end = server.silences()[0]["endsAt"].clone();
    host.start();
    eventually("a renewal", || {
        server.silences().iter().all(|silence| text(silence, "/endsAt") > end.as_str().unwrap())
    });
    assert_eq!(server.silences().len(), 4);
    lab.unprotect("guarded");
    host.finishes(1);
    eventually("their end", || server.silenced().is_empty());

    host.reload(&format!("{settings}health.timeout = '1s'"));
    host.set(|machine| (machine.kubelet, machine.stays_down) = (machine::Kubelet::NotReadyAfterBoot, true))
        .run(&["reboot"]);
    eventually("the shutdown", || host.lock().is_down);
    assert_eq!(server.silenced(), ours);
    comes_up(&host).waits_for("not healthy after");
    eventually("the failure to end them", || server.silenced().is_empty());
}

#[test]
fn a_dead_alertmanager_holds_no_turn() {
    let (lab, silent) = (Lab::new(), Web::silent());
    let hosts =
        [&silent.url, "http://127.0.0.1:1/hunter2"].map(|url| lab.host(&format!("silence.alertmanager-url = '{url}'")));
    lab.all_upgrade(&hosts.each_ref().map(Host::upgrade));
    assert!(
        !hosts[1].logs("Cannot set or end this node's silence").log().contains("hunter2")
            && !silent.requests().is_empty()
    );
}

fn true_conditions(lab: &Lab, host: &Host) -> Vec<String> {
    let node = lab.node(host);
    let conditions = node["status"]["conditions"].as_array().unwrap().iter().filter(|it| it["status"] == "True");
    let mut kinds: Vec<_> = conditions.map(|it| text(it, "/type").to_owned()).collect();
    kinds.retain(|kind| kind.starts_with("Maintenance") || kind.starts_with("Drain"));
    kinds.sort();
    kinds
}

#[test]
fn the_lifecycle_conditions_follow_a_turn_and_those_of_others_are_left_alone() {
    let lab = Lab::new();
    let host = lab.host("");
    let has = |kinds: &[&str]| eventually(&format!("{kinds:?}"), || true_conditions(&lab, &host) == kinds);
    lab.protected_pod(&host, "guarded");
    lab.admin(&["pause"]);
    host.set(|machine| machine.stays_down = true).upgrade();
    has(&["MaintenancePlanned"]);
    lab.admin(&["resume"]);
    has(&["DrainInProgress", "MaintenanceInProgress"]);
    lab.set_status(
        &host,
        json!({ "conditions": [{ "type": "MaintenancePlanned", "status": "True", "message": "the rack moves" }] }),
    );
    lab.unprotect("guarded");
    has(&["Drained", "MaintenanceInProgress", "MaintenancePlanned"]);
    comes_up(&host).finishes(1);
    has(&["MaintenancePlanned"]);
}

#[test]
fn a_cluster_that_refuses_the_lifecycle_conditions_still_shows_the_status() {
    let lab = Lab::private();
    let policy = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}]}
  validations: [{expression: \"object.status.conditions.all(it, !it.type.startsWith('Maintenance'))\"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse}
spec: {policyName: refuse, validationActions: [Deny]}";
    lab.plane.kubectl(&["apply", "-f", "-"], policy);
    let host = lab.host("");
    let (probe, path) =
        (json!({ "status": { "conditions": [kubelet::condition("MaintenanceX", true)] } }), node_path(&host));
    eventually("the policy", || {
        lab.api.attempt(reqwest::Method::PATCH, &format!("{path}/status?dryRun=All"), Some(&probe)).0 == 422
    });
    lab.admin(&["pause"]);
    host.upgrade();
    eventually("our conditions", || lab.node(&host)["status"]["conditions"].to_string().contains("RebootRequired"));
    assert_eq!(true_conditions(&lab, &host), [""; 0]);
}
