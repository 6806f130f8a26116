//! A replacement before the eviction, with the real controllers and scheduler.

use crate::lab::{api::text, control_plane::ControlPlane, *};
use std::sync::{Arc, LazyLock};

const APPS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// The grant is for a whole cluster, so these tests have one of their own.
fn granted() -> Lab {
    static PLANE: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| Arc::new(ControlPlane::start().with_controllers()));
    Lab::on(PLANE.clone(), &["--with", "surge"])
}

pub fn surging() -> Value {
    json!({ "metadata": { "labels": { "host-upgrader/drain": "surge" }, "annotations": { kubelet::STARTS_AFTER: "1" } } })
}

fn pinned_to(host: &Host, mut template: Value) -> Value {
    template["spec"]["nodeSelector"] = json!({ "kubernetes.io/hostname": host.name });
    template
}

/// Each pod of the app, with whether it has an owner and its hash.
fn pods(lab: &Lab, app: &str) -> Vec<(String, bool, bool)> {
    let describe = |pod: Value| {
        let metadata = &pod["metadata"];
        (
            text(metadata, "/name").into(),
            metadata["ownerReferences"].is_array(),
            metadata["labels"]["pod-template-hash"].is_string(),
        )
    };
    lab.pods_of(app).into_iter().map(describe).collect()
}

#[test]
fn no_single_replica_goes_dark_with_or_without_a_budget_and_no_deployment_changes() {
    let lab = granted();
    let hosts = lab.hosts::<3>("");
    APPS.iter().for_each(|app| lab.workload("deployments", app, 1, surging()));
    lab.workload("deployments", "plain", 1, json!({}));
    lab.budget("a", 1);
    for (app, key, value) in
        [("b", "maxUnavailable", json!(0)), ("c", "minAvailable", json!("100%")), ("d", "maxUnavailable", json!(1))]
    {
        let spec = json!({ key: value, "selector": { "matchLabels": { "app": app } } });
        lab.api
            .create(&lab.path("policy", "poddisruptionbudgets"), json!({ "metadata": { "name": app }, "spec": spec }));
    }
    let node = text(&lab.pods_of("a")[0], "/spec/nodeName").to_owned();
    lab.admin(&["plan", "--node", &node]).says("gets a ready replacement first");
    let (dark, _watch) = lab.watch_for_darkness(&[&APPS[..], &["plain"]].concat());
    lab.all_upgrade(&hosts.each_ref().map(Host::upgrade));
    assert_eq!(*dark.lock().unwrap(), ["plain"].into());
    for app in APPS {
        assert!(matches!(pods(&lab, app)[..], [(_, true, true)]), "{:?}", pods(&lab, app));
        assert_eq!(lab.api.get(&lab.path("apps", &format!("deployments/{app}")))["metadata"]["generation"], 1);
    }
}

#[test]
fn without_room_the_node_leaves_exactly_the_pods_it_found_however_its_daemon_ends() {
    let lab = granted();
    let [host, _peer] = lab.hosts("");
    lab.workload("deployments", "a", 1, pinned_to(&host, surging()));
    lab.pod(&host, "bystander", json!({}));
    let (found, (dark, _watch)) = (pods(&lab, "a"), lab.watch_for_darkness(&["a"]));
    let lose_disk = || std::fs::remove_file(host.root.join(host::STATE)).unwrap();
    let endings: [&dyn Fn(); 5] = [
        &|| _ = host.start(),
        &|| {
            lose_disk();
            host.start();
        },
        &|| {
            lose_disk();
            lab.admin(&["release", &host.name, "--yes"]).expect(0, "Released");
            host.start();
        },
        &|| _ = lab.admin(&["release", &host.name, "--yes", "--uncordon"]).expect(0, "Released"),
        &|| _ = host.run(&["withdraw"]).expect(0, "Withdrawn"),
    ];
    for end in endings {
        host.configure("");
        host.upgrade().run(&["check"]);
        eventually("the replacement", || {
            host.run(&["check"]);
            pods(&lab, "a").len() == 2
        });
        host.waits_for("replacements to be ready on other nodes").kill();
        host.configure("drain.surge-timeout = '1s'");
        end();
        eventually("the pods it found", || {
            !lab.is_cordoned(&host) && pods(&lab, "a") == found && lab.holders().is_empty()
        });
        host.kill();
    }
    assert!(lab.is_undisturbed("bystander") && dark.lock().unwrap().is_empty());
    host.has_not_rebooted().logs("drain.surge-timeout passed");
}

#[test]
fn the_grant_allows_no_other_change_to_any_pod() {
    let lab = granted();
    let host = lab.host("");
    lab.pod(
        &host,
        "labelled",
        json!({ "metadata": { "labels": { "host-upgrader/drain": "surge", "pod-template-hash": "1" } } }),
    );
    lab.pod(&host, "other", json!({ "metadata": { "labels": { "pod-template-hash": "1" } } }));
    let authority = &lab.plane.authority;
    let agent = api::Api::new(lab.plane.port, &authority.pem(), &authority.issue("host-upgrader:agent", "lab", &[]));
    let accepts = |pod: &str, patch: Value| {
        agent.attempt(reqwest::Method::PATCH, &format!("{}?dryRun=All", lab.pod_path(pod)), Some(&patch)).0 == 200
    };
    let labels = |labels: Value| json!({ "metadata": { "labels": labels } });
    let rename = labels(json!({ "pod-template-hash": null, "host-upgrader/replaced": "1" }));
    eventually("the grant and its policy", || accepts("labelled", rename.clone()) && !accepts("other", rename.clone()));
    for patch in [
        labels(json!({ "pod-template-hash": "2" })),
        labels(json!({ "pod-template-hash": null })),
        labels(json!({ "host-upgrader/replaced": "1" })),
        labels(json!({ "app": "payments" })),
        labels(json!({ "app": null })),
        labels(json!({ "new": "x" })),
        json!({ "metadata": { "annotations": { "a": "b" } } }),
        json!({ "metadata": { "finalizers": ["example.com/stay"] } }),
        json!({ "spec": { "activeDeadlineSeconds": 1 } }),
    ] {
        assert!(!accepts("labelled", patch.clone()), "{patch}");
    }
}

#[test]
fn plan_names_what_cannot_surge_and_what_would_go_dark_and_the_drain_goes_on() {
    let lab = Lab::new();
    let [host, peer] = lab.hosts("");
    lab.cordon(&peer, true);
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } }, "volumeName": lab.pool });
    let metadata = json!({ "name": "data", "annotations": { "pv.kubernetes.io/bind-completed": "yes" } });
    lab.api.create(&lab.path("", "persistentvolumeclaims"), json!({ "metadata": metadata, "spec": claim }));
    let volume = json!({ "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1Gi" }, "csi": { "driver": "lab", "volumeHandle": "data" } });
    lab.api.create("/api/v1/persistentvolumes", json!({ "metadata": { "name": lab.pool }, "spec": volume }));
    let mut with_volume = surging();
    with_volume["spec"] = json!({ "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }] });
    lab.workload("deployments", "disk", 1, with_volume);
    lab.workload("statefulsets", "database", 1, surging());
    lab.workload("deployments", "ungranted", 1, surging());
    lab.workload("deployments", "plain", 1, json!({}));
    lab.cordon(&peer, false);
    // A node may read no workload, so it knows them by their Services.
    ["disk", "database", "ungranted", "plain"].into_iter().for_each(|app| lab.service(app));
    for plan in [host.run(&["plan"]), lab.admin(&["plan", "--node", &host.name])] {
        let plan =
            plan.says("since it belongs to no Deployment").says("only one node at a time can mount its volume data");
        plan.says("cannot surge, since the permission is missing").says("label its pods host-upgrader/drain=surge");
    }
    let dark = host.run(&["plan", "--json"]).json()["goes_dark"].take();
    let labels: Vec<_> =
        dark.as_array().unwrap().iter().map(|it| text(it, "/label").rsplit('=').next().unwrap()).collect();
    assert_eq!(labels, ["block", "surge", "surge", "block"], "{dark}");
    lab.all_upgrade(&[host.upgrade()]);
    assert_eq!(host.log().matches("gets no replacement first").count(), 3);
}

#[test]
fn a_pod_goes_with_its_deployment_although_it_was_out_of_its_replica_set() {
    let lab = granted();
    let [host, _peer] = lab.hosts("");
    ["a", "b"].iter().for_each(|app| lab.workload("deployments", app, 1, pinned_to(&host, surging())));
    let ([(deleted, ..)], found) = (<[_; 1]>::try_from(pods(&lab, "a")).unwrap(), pods(&lab, "b"));
    host.upgrade().waits_for("replacements to be ready on other nodes");
    // The lab has no garbage collector.
    lab.api.delete(&lab.path("apps", "deployments/a"));
    lab.api.delete(&lab.path("apps", &format!("replicasets/{}", deleted.rsplit_once('-').unwrap().0)));
    host.reload("drain.surge-timeout = '1s'");
    host.waits_for("its next try");
    eventually("only that pod to go", || !lab.has_pod(&deleted) && pods(&lab, "b") == found);
}

#[test]
fn on_a_kubernetes_without_admission_policies_the_grant_is_refused() {
    let lab = Lab::without_manifest("old", ControlPlane::start_version(Some("1.29.4")).into());
    let manifest = lab.admin(&["manifest", "--with", "surge"]).stdout;
    for options in [&[][..], &["--server-side", "--validate=false"]] {
        let applied = lab.plane.try_kubectl(&[&["apply", "-f", "-"], options].concat(), &manifest);
        applied.expect(1, "surge-needs-kubernetes-1-30");
        lab.plane.try_kubectl(&["auth", "can-i", "patch", "pods", "--as", "host-upgrader:agent"], "").expect(1, "no");
    }
    lab.host("").upgrade().finishes(1);
}
