//! Cordons, evictions, their order, and volumes.

use crate::lab::{api::text, *};

fn labelled(treatment: &str) -> Value {
    let owners = owned_by(treatment)["ownerReferences"].take();
    json!({ "metadata": { "labels": { "host-upgrader/drain": treatment }, "ownerReferences": owners } })
}

fn finish(lab: &Lab, pod: &str) {
    lab.api.patch(&format!("{}/status", lab.pod_path(pod)), json!({ "status": { "phase": "Succeeded" } }));
}

#[test]
fn everything_leaves_but_daemonset_mirror_skipped_and_finished_pods() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.workload("daemonsets", "agent", 1, json!({}));
    lab.static_pod(&host, &lab.pool, "mirror");
    lab.pod(&host, "skipped", labelled("skip"));
    lab.pod(&host, "finished", labelled("block"));
    finish(&lab, "finished");
    lab.pod(&host, "bare", json!({}));
    lab.pod(&host, &host.name, json!({ "metadata": { "namespace": "kube-system" } }));
    let mut stayed = host.upgrade().finishes(1).reboots().remove(0).pods;
    stayed.sort();
    assert_eq!(stayed, [text(&lab.pods_of("agent")[0], "/metadata/name"), "finished", "mirror", "skipped"]);
}

#[test]
fn only_what_we_set_on_the_node_is_undone() {
    let lab = Lab::new();
    let host = lab.host("");
    let (balancers, scale_down) = (
        "node.kubernetes.io/exclude-from-external-load-balancers",
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    );
    lab.label(&host, balancers, "mine");
    lab.cordon(&host, true);
    lab.protected_pod(&host, "guarded");
    host.upgrade()
        .waits_for("someone else cordoned this node")
        .has_not_rebooted()
        .reload("rollout.upgrade-cordoned = true");
    host.waits_for("guarded-budget");
    assert_eq!(lab.node(&host)["metadata"]["annotations"][scale_down], "true");
    lab.unprotect("guarded");
    let node = lab.node(host.finishes(1));
    assert!(
        lab.is_cordoned(&host)
            && node["metadata"]["labels"][balancers] == "mine"
            && node["metadata"]["annotations"][scale_down].is_null()
    );
}

#[test]
fn load_balancers_get_their_delay_before_the_first_eviction() {
    let lab = Lab::new();
    let host = lab.host("drain.load-balancer-delay = '1h'");
    lab.pod(&host, "web", json!({}));
    host.upgrade().waits_for("load balancers");
    assert!(
        lab.node(&host)["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"] == "true"
            && lab.is_undisturbed("web")
    );
    host.reload("");
    lab.all_upgrade(&[&host]);
}

#[test]
fn a_budget_holds_through_a_whole_rollout_of_a_deployment_and_a_statefulset() {
    let lab = Lab::new();
    let hosts = lab.hosts::<3>("");
    lab.workload("deployments", "web", 4, json!({}));
    lab.workload("statefulsets", "db", 3, json!({}));
    lab.budget("web", 3);
    lab.budget("db", 2);
    lab.all_upgrade(&hosts.each_ref().map(Host::upgrade));
    lab.every_request(|request| request["verb"] != "delete");
}

#[test]
fn at_the_timeout_a_node_gives_way_backs_off_and_next_tries_the_refused_pod_first() {
    let lab = Lab::new();
    let [stuck, other] = lab.hosts("");
    lab.protected_pod(&stuck, "guarded");
    lab.pod(&stuck, "innocent", json!({}));
    stuck.upgrade().waits_for("/guarded (The disruption budget guarded-budget");
    let found = stuck.status()["pending"]["since"].clone();
    other.upgrade().waits_for("held by");
    eventually("the rest to be evicted", || !lab.has_pod("innocent"));
    stuck.reload("drain.timeout = '1s'\ndrain.retry-after = '1h'");
    stuck.logs("Stopping, to retry later: drain.timeout passed").waits_for("its next try");
    lab.pod(&stuck, "newcomer", json!({}));
    other.finishes(1);
    stuck.run(&["check"]);
    let backoff = || serde_json::from_str::<Value>(&stuck.read(host::STATE)).unwrap()["backoff"].clone();
    eventually("a second try", || backoff()["attempts"] == 2);
    let instant = |key: &str| backoff()[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    assert_eq!(instant("until") - instant("from"), 2 * 3_600_000);
    assert!(lab.is_undisturbed("newcomer"));
    assert_eq!(stuck.status()["pending"]["since"], found, "giving way must not silence the alert on a pending update");
    lab.unprotect("guarded");
    stuck.reload("");
    stuck.run(&["check"]);
    lab.all_upgrade(&[&stuck, &other]);
}

#[test]
fn a_webhooks_refusal_is_retried_and_named() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.pod(&host, "vetoed", json!({}));
    let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let webhook = json!({
        "name": "veto.example.com", "clientConfig": { "url": "https://127.0.0.1:1/" }, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": lab.pool } },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"] }],
    });
    lab.api.create(hooks, json!({ "metadata": { "name": lab.pool }, "webhooks": [webhook] }));
    eventually("the webhook to apply", || host.run(&["plan"]).stdout.contains("veto.example.com"));
    host.upgrade().waits_for("/vetoed (Internal error occurred: failed calling webhook \"veto.example.com\"");
    lab.api.delete(&format!("{hooks}/{}", lab.pool));
    lab.all_upgrade(&[&host]);
}

#[test]
fn forcing_deletes_a_protected_pod_only_at_the_timeout() {
    let lab = Lab::new();
    let host = lab.host("drain.force = true");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget").reload("drain.force = true\ndrain.timeout = '1s'");
    lab.all_upgrade(&[host.logs("Deleted pod")]);
}

#[test]
fn a_pod_that_tolerates_the_cordon_and_has_come_back_stays() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.workload("deployments", "limpet", 1, json!({ "spec": { "tolerations": [{ "operator": "Exists" }] } }));
    let evicted = text(&lab.pods_of("limpet")[0], "/metadata/name").to_owned();
    lab.slow_pod(&host, "slow", 9999);
    host.upgrade().logs("tolerates the cordon and has come back");
    lab.api.delete(&lab.pod_path("slow"));
    let stayed = host.finishes(1).reboots().remove(0).pods;
    assert!(stayed.len() == 1 && stayed[0] != evicted, "{stayed:?}");
}

#[test]
fn any_other_pod_that_keeps_coming_back_makes_the_node_give_way() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.workload("deployments", "limpet", 1, json!({ "spec": { "nodeName": host.name } }));
    lab.is_untouched(host.upgrade().waits_for("its next try").waits_for("keeps coming back").has_not_rebooted());
}

#[test]
fn a_pod_with_the_same_name_and_a_new_uid_is_another_pod() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.slow_pod(&host, "db-0", 9999);
    host.upgrade().waits_for("evicted pods to end").signal(nix::sys::signal::Signal::SIGSTOP);
    lab.api.delete(&lab.pod_path("db-0"));
    lab.protected_pod(&host, "db-0");
    host.signal(nix::sys::signal::Signal::SIGCONT);
    host.waits_for("db-0-budget").has_not_rebooted();
}

#[test]
fn an_uncordon_mid_drain_stops_the_upgrade() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    lab.cordon(host.upgrade().waits_for("guarded-budget"), false);
    lab.is_untouched(host.waits_for("someone uncordoned it").has_not_rebooted());
}

#[test]
fn the_only_node_reboots_without_a_cordon_or_an_eviction() {
    let lab = Lab::private();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.run(&["plan"]).expect(0, "only Node");
    let budget = lab.path("policy", "poddisruptionbudgets/guarded-budget/status");
    lab.api.patch(&budget, json!({ "status": { "expectedPods": 1, "desiredHealthy": 1, "currentHealthy": 1 } }));
    host.run(&["doctor"]).expect(0, "budgets");
    host.upgrade().finishes(1);
    assert!(!host.reboots()[0].was_cordoned && lab.is_undisturbed("guarded"));
}

#[test]
fn a_blocking_pod_keeps_the_node_out_of_the_queue_and_a_job_is_left_to_finish() {
    let lab = Lab::new();
    let [host, other] = lab.hosts("drain.block = ['tier in (gold, platinum)']");
    lab.pod(&host, "blocker", json!({ "metadata": { "labels": { "tier": "gold" } } }));
    lab.pod(&host, "job", labelled("wait"));
    lab.pod(&host, "web", json!({}));
    host.upgrade().waits_for("blocking pods to finish");
    other.upgrade().finishes(1);
    finish(&lab, "blocker");
    host.waits_for("pods to finish their work");
    assert!(lab.is_cordoned(&host) && lab.is_undisturbed("job") && lab.is_undisturbed("web"));
    host.reload("drain.wait-timeout = '1s'\ndrain.retry-after = '1s'");
    host.waits_for("drain.wait-timeout passed").reload("");
    finish(&lab, "job");
    host.finishes(1);
}

/// Returns its name in `volumesInUse`.
fn volume(lab: &Lab, name: &str) -> String {
    let (unique, size) = (format!("{}-{name}", lab.pool), json!({ "storage": "1Gi" }));
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "capacity": size, "csi": { "driver": "lab", "volumeHandle": unique },
                       "claimRef": { "namespace": lab.pool, "name": name } });
    lab.api.create("/api/v1/persistentvolumes", json!({ "metadata": { "name": unique }, "spec": spec }));
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": size }, "volumeName": unique });
    lab.api.create(&lab.path("", "persistentvolumeclaims"), json!({ "metadata": { "name": name }, "spec": spec }));
    format!("kubernetes.io/csi/lab^{unique}")
}

fn mounting(claim: &str, mut pod: Value) -> Value {
    pod["spec"] = json!({ "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }] });
    pod
}

/// container-linux-update-operator #137
#[test]
fn rook_keeps_its_osds_until_elasticsearch_has_stopped_and_unmounted() {
    let lab = Lab::new();
    let host = lab.host("");
    let [index, disk, logs] = ["index", "disk", "logs"].map(|name| volume(&lab, name));
    lab.pod(
        &host,
        "elasticsearch",
        mounting("index", json!({ "metadata": { "annotations": { kubelet::ENDS_AFTER: "9999" } } })),
    );
    lab.pod(&host, "osd", mounting("disk", labelled("last")));
    lab.pod(&host, "logger", mounting("logs", labelled("skip")));
    lab.set_status(&host, json!({ "volumesInUse": [index, disk, logs] }));
    host.upgrade().waits_for("/elasticsearch");
    assert!(lab.is_undisturbed("osd"));
    lab.api.delete(&lab.pod_path("elasticsearch"));
    assert!(
        host.waits_for(&format!("unmount: {index}")).status()["waiting"]["text"].as_str().unwrap().ends_with("index")
    );
    assert!(lab.is_undisturbed("osd"));
    lab.set_status(&host, json!({ "volumesInUse": [disk, logs] }));
    host.waits_for(&format!("unmount: {disk}")).has_not_rebooted();
    lab.set_status(&host, json!({ "volumesInUse": [logs] }));
    assert_eq!(host.finishes(1).reboots()[0].pods, ["logger"]);
}

#[test]
fn a_pod_past_its_grace_is_not_rebooted_over_while_its_volume_is_mounted() {
    let lab = Lab::new();
    let host = lab.host("drain.grace-period = '1s'\ndrain.volume-timeout = '1s'");
    lab.slow_pod(&host, "hung", 9999);
    let volumes =
        format!("/var/lib/kubelet/pods/{}/volumes", text(&lab.api.get(&lab.pod_path("hung")), "/metadata/uid"));
    let mounts = format!(
        "1 0 0:1 / {volumes}/kubernetes.io~projected/token rw - tmpfs\n2 0 0:2 / {volumes}/kubernetes.io~nfs/share rw - nfs\n"
    );
    host.write("proc/self/mountinfo", &mounts);
    host.upgrade().waits_for("drain.volume-timeout passed while waiting for volumes to unmount: share");
    lab.is_untouched(host.has_not_rebooted());
}

#[test]
fn storage_waits_for_the_network_mount_of_a_client_that_is_gone_through_a_restart_and_an_unreadable_table() {
    let lab = Lab::new();
    let host = lab.host("");
    let uid = text(&lab.pod(&host, "client", json!({})), "/metadata/uid").to_owned();
    lab.pod(&host, "nfs-server", labelled("last"));
    host.write(
        "proc/self/mountinfo",
        &format!("2 0 0:2 / /var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/share/mount rw - nfs"),
    );
    host.upgrade().waits_for("unmount: share").kill();
    std::fs::remove_file(host.root.join("run/host-upgrader/status.json")).unwrap();
    host.start().waits_for("unmount: share");
    // In one step, since under another root a table that is missing is an empty one.
    let (table, unreadable) = (host.root.join("proc/self/mountinfo"), host.root.join("link"));
    std::os::unix::fs::symlink(&host.root, &unreadable).unwrap();
    std::fs::rename(unreadable, table).unwrap();
    host.waits_for("mountinfo");
    assert!(lab.is_undisturbed("nfs-server"));
    host.write("proc/self/mountinfo", "");
    lab.all_upgrade(&[&host]);
}

#[test]
fn a_volume_that_is_staged_and_never_attached_is_waited_for_unless_a_pod_that_stays_has_it() {
    let lab = Lab::new();
    let host = lab.host("");
    let mounts = [("index", json!({})), ("logs", labelled("skip"))].map(|(name, extra)| {
        let handle = volume(&lab, name).split_once('^').unwrap().1.to_owned();
        lab.pod(&host, name, mounting(name, extra));
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, handle.as_bytes());
        let hash: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        (format!("1 0 0:1 / /var/lib/kubelet/plugins/kubernetes.io/csi/nfs/{hash}/globalmount rw - nfs\n"), hash)
    });
    host.write("proc/self/mountinfo", &format!("{}{}", mounts[0].0, mounts[1].0));
    host.upgrade().waits_for(&format!("unmount: {}", mounts[0].1)).has_not_rebooted();
    host.write("proc/self/mountinfo", &mounts[1].0);
    assert!(!host.finishes(1).log().contains("is still in use"));
}

#[test]
fn a_node_that_can_finish_goes_first_and_the_other_tells_the_pod_and_tries_again_when_its_budget_changes() {
    let lab = Lab::new();
    let [guarded, free] = lab.hosts("drain.timeout = '2s'\ndrain.retry-after = '1h'");
    lab.protected_pod(&guarded, "guarded");
    lab.admin(&["pause"]);
    [&guarded, &free].iter().for_each(|host| _ = host.upgrade().waits_for("paused"));
    lab.admin(&["resume"]);
    guarded.waits_for("its next try").logs("; try 1 ends at ");
    assert!(api::text(&free.finishes(1).history()[0], "/started") < api::text(&guarded.history()[0], "/started"));
    eventually("an Event on the pod", || {
        lab.plane.kubectl(&["describe", "pod", "-n", &lab.pool, "guarded"], "").contains("EvictionBlocked")
    });
    lab.unprotect("guarded");
    guarded.finishes(1);
}
