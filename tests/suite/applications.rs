//! No default loses a pod or shows its spec to another node, and the next node still waits for what was evicted.

use crate::lab::{
    api::{Api, text},
    control_plane::ControlPlane,
    kubelet::UNREADY,
    *,
};
use reqwest::Method;

fn bare(restart: &str) -> Value {
    json!({ "metadata": { "labels": { "host-upgrader/drain": "" } }, "spec": { "restartPolicy": restart } })
}

#[test]
fn a_pod_without_a_controller_is_waited_for_or_keeps_its_node_while_the_others_go() {
    let lab = Lab::new();
    let [held, batch, free] = lab.hosts("");
    lab.pod(&held, "pet", bare("Always"));
    lab.pod(&batch, "backup", bare("OnFailure"));
    held.upgrade().waits_for(&format!("would lose them: {}/pet", lab.pool));
    held.run(&["plan"]).expect(4, "has no controller; the label host-upgrader/drain=evict gives it up");
    free.upgrade().finishes(1);

    batch.upgrade().waits_for(&format!("finish their work: {}/backup", lab.pool));
    assert!(lab.is_undisturbed("pet") && lab.is_undisturbed("backup") && !lab.is_cordoned(&held));
    lab.api.patch(&format!("{}/status", lab.pod_path("backup")), json!({ "status": { "phase": "Succeeded" } }));
    batch.finishes(1);

    lab.set_policy("drain.evict-unowned = true").expect(0, "has policy");
    held.finishes(1);
    assert!(!lab.has_pod("pet"));
}

#[test]
fn the_only_node_of_a_cluster_is_not_held_by_one() {
    let lab = Lab::private();
    let host = lab.host("");
    lab.pod(&host, "pet", bare("Always"));
    host.run(&["plan"]).expect(0, "a kubelet with shutdownGracePeriod ends it for good");
    host.upgrade().finishes(1);
    assert!(lab.is_undisturbed("pet"));
}

#[test]
fn the_default_manifest_shows_no_spec_and_takes_back_what_the_one_before_it_granted() {
    let lab = Lab::without_manifest("specs", ControlPlane::start().into());
    let authority = &lab.plane.authority;
    let agent = Api::new(lab.plane.port, &authority.pem(), &authority.issue("host-upgrader:agent", "lab", &[]));
    let paths = [
        lab.path("apps", "statefulsets/db/status"),
        lab.path("apps", "replicasets/web/status"),
        "/api/v1/namespaces/kube-system/pods".into(),
    ];
    let refused = || paths.iter().filter(|path| agent.attempt(Method::GET, path, None).0 == 403).count();
    let released = Output::of(
        std::process::Command::new(&*crate::mixed_releases::RELEASED).args(["manifest", "--pool", &lab.pool]),
    );
    let manifest = |options: &[&str]| lab.admin(&[&["manifest"], options].concat()).stdout;
    for (manifest, expected) in
        [(released.stdout, 0), (manifest(&[]), 3), (manifest(&["--with", "workloads"]), 0), (manifest(&[]), 3)]
    {
        lab.plane.kubectl(&["apply", "-f", "-"], &manifest);
        eventually("the permissions to follow", || refused() == expected);
    }

    let slices = lab.path("discovery.k8s.io", "endpointslices");
    assert_eq!(agent.attempt(Method::GET, &slices, None).0, 200);
    lab.plane.kubectl(&["apply", "-f", "-"], &manifest(&["--without", "workloads"]));
    eventually("a permission that is left out to go", || agent.attempt(Method::GET, &slices, None).0 == 403);
}

#[test]
fn the_next_node_waits_for_a_replacement_elsewhere_by_its_service_or_its_budget() {
    type Count = fn(&Lab);
    let counts: [(Count, &str); 2] = [
        (|lab| lab.service("web"), "Service POOL/web"),
        (|lab| lab.budget("web", 0), "PodDisruptionBudget POOL/web-budget"),
    ];
    for (count, name) in counts {
        let lab = Lab::new();
        let [host, peer] = lab.hosts("");
        lab.cordon(&peer, true);
        lab.workload("deployments", "web", 1, json!({}));
        lab.cordon(&peer, false);
        count(&lab);
        host.run(&["plan"]).says("would leave these with no ready replica");
        goes_down(&host);
        let replacement = lab.pods_of("web").remove(0);
        assert_eq!(text(&replacement, "/spec/nodeName"), peer.name);
        lab.script_pod(&replacement, UNREADY, Some(""));
        eventually("it to be unready", || {
            lab.api.get(&lab.path("apps", "deployments/web"))["status"]["readyReplicas"].is_null()
        });

        comes_up(&host).waits_for(&format!("{} has 0 of 1", name.replace("POOL", &lab.pool)));
        peer.upgrade().waits_for("held by").has_not_rebooted().kill();
        lab.script_pod(&replacement, UNREADY, None);
        host.finishes(1);
    }
}

#[test]
fn two_of_three_pods_of_an_operators_own_kind_stay_ready_with_neither() {
    let lab = Lab::new();
    let hosts = lab.hosts::<3>("");
    let database = |host: &Host| lab.pod(host, &host.name, json!({ "metadata": owned_by("db") }));
    hosts.iter().for_each(|host| drop(database(host)));
    hosts.iter().for_each(|host| _ = host.upgrade());
    for turn in 1..=3 {
        let mut back = None;
        eventually("a node to wait for its pod", || {
            back = hosts.iter().find(|host| host.is_waiting_for("may come back to this node"));
            back.is_some()
        });
        let back = back.unwrap();
        let mut metadata = owned_by("db");
        metadata["annotations"] = json!({ UNREADY: "" });
        let pod = lab.pod(back, &back.name, json!({ "metadata": metadata }));
        back.waits_for(&format!("/{} is not ready", back.name));
        assert_eq!((lab.pods_of("db").len(), hosts.iter().flat_map(Host::reboots).count()), (3, turn));
        lab.script_pod(&pod, UNREADY, None);
        back.finishes(1);
    }
}

#[test]
fn control_plane_nodes_go_by_each_others_word_and_not_by_a_daemon_that_has_stopped() {
    let lab = Lab::private();
    let [host, other] = lab.hosts("");
    [&host, &other].into_iter().for_each(|host| lab.label(host, CONTROL_PLANE, ""));
    lab.static_pod(&other, "kube-system", "etcd");
    let etcd = lab.api.get("/api/v1/namespaces/kube-system/pods/etcd");
    lab.is_joined_by(other.start());
    lab.script_pod(&etcd, UNREADY, Some(""));
    eventually("its word", || {
        text(&lab.node(&other), "/metadata/annotations/host-upgrader~1static-pods").contains("\"unready\":\"etcd\"")
    });
    host.upgrade().waits_for("pod kube-system/etcd is not ready");

    other.signal(nix::sys::signal::Signal::SIGTERM);
    host.waits_for("does not say how its static pods are");
    lab.set_status(&other, json!({ "conditions": [kubelet::condition("EtcdIsVoter", false)] }));
    lab.script_pod(&etcd, UNREADY, None);
    other.start();
    host.waits_for("has no vote in etcd").has_not_rebooted();
    lab.set_status(&other, json!({ "conditions": [kubelet::condition("EtcdIsVoter", true)] }));
    host.finishes(1);
}
