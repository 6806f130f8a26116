//! Gates before the start, verification and recovery after the boot, and bad releases.

use crate::lab::{
    kubelet::{UNREADY, condition},
    machine::Kubelet,
    web::Web,
    *,
};

#[test]
fn nodes_that_are_down_close_the_gate_except_for_a_node_that_is_down_itself() {
    let lab = Lab::new();
    let [host, sick, cordoned] = lab.hosts("");
    for other in [&sick, &cordoned] {
        lab.label(other, "host-upgrader/pool", &lab.pool);
    }
    lab.set_ready(&sick, false);
    lab.cordon(&cordoned, true);
    host.upgrade().waits_for(&format!("{}, {} (tolerate-down allows 0)", sick.name, cordoned.name));
    assert_eq!(lab.holders(), "");
    sick.upgrade().finishes(1);
    host.waits_for(&format!("cordoned: {} (", cordoned.name)).has_not_rebooted().reload("rollout.tolerate-down = 1");
    host.finishes(1);
}

#[test]
fn an_admins_gate_stays_closed_on_a_no_an_error_or_a_timeout() {
    let (probe, prometheus) = (Web::silent(), Web::answering(200, "<html>"));
    let gates = format!(
        "gates.url = '{}/hunter2'\ngates.prometheus-url = '{}'\ngates.timeout = '1s'\n",
        probe.url, prometheus.url
    );
    let host = Host::alone(&format!("{gates}gates.command = 'sleep 9'"));
    host.upgrade()
        .waits_for("gates.command timed out")
        .reload(&format!("{gates}gates.command = 'echo HEALTH_WARN; exit 3'"));
    host.waits_for("exited with status 3: HEALTH_WARN")
        .reload(&format!("{gates}gates.include-alerts = 'Ceph.*|Host.*|Watchdog'"));
    host.waits_for("… timed out");
    probe.answer(503, "");
    host.waits_for("answered 503");
    probe.answer(200, "");
    host.waits_for("did not answer as Prometheus does");
    let firing = |names: &[&str]| json!({ "data": { "result": names.iter().map(|name| json!({ "metric": { "alertname": name } })).collect::<Vec<_>>() } });
    let harmless = ["Watchdog", "HostUpgraderPoolHalted", "NotCephAtAll"];
    prometheus.answer(200, firing(&[&harmless[..], &["CephDown"]].concat()));
    assert!(
        host.waits_for("firing").has_not_rebooted().status()["waiting"]["text"]
            .as_str()
            .unwrap()
            .ends_with("firing: CephDown")
    );
    prometheus.answer(200, firing(&harmless));
    assert!(!host.finishes(1).log().contains("hunter2"));
}

/// The recipe of `docs/holds.md`, with a stand-in for `ceph`.
#[test]
fn the_ceph_recipe_keeps_the_next_node_waiting_until_ceph_has_recovered() {
    let lab = Lab::new();
    let [first, second] = lab.hosts("");
    let page = std::fs::read_to_string(process::project().join("docs/holds.md")).unwrap();
    let recipe = page.lines().find_map(|line| line.strip_prefix("command = '")?.strip_suffix('\'')).unwrap();
    for host in [&first, &second] {
        host.configure(&format!("gates.command = 'ceph() {{ cat {}/ceph; }}; {recipe}'", first.root.display()));
    }
    first.write("ceph", "HEALTH_OK");
    goes_down(&first).write("ceph", "HEALTH_WARN 1 osds down");
    comes_up(&first).waits_for("HEALTH_WARN 1 osds down");
    second.upgrade().waits_for("held by");
    assert!(!lab.is_cordoned(&first) && first.status()["phase"] == "recovering");
    first.write("ceph", "HEALTH_OK");
    lab.all_upgrade(&[&first, &second]);
}

#[test]
fn the_node_stays_cordoned_until_all_that_was_healthy_is_healthy_again() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.workload("daemonsets", "cni", 1, json!({}));
    lab.workload("daemonsets", "always-broken", 0, json!({ "metadata": { "annotations": { UNREADY: "" } } }));
    lab.set_status(&host, json!({ "allocatable": { "example.com/gpu": "2" } }));
    goes_down(&host).set(|machine| machine.kubelet = Kubelet::SilentAfterBoot);
    let cni = lab.pods_of("cni").remove(0);
    lab.script_pod(&cni, UNREADY, Some(""));
    lab.set_status(
        &host,
        json!({ "allocatable": { "example.com/gpu": "0" }, "conditions": [condition("DiskPressure", true)] }),
    );
    lab.set_ready(comes_up(&host).waits_for("has not reported this boot"), false);
    lab.set_ready(host.waits_for("not Ready"), true);
    lab.set_status(host.waits_for("DiskPressure"), json!({ "conditions": [condition("DiskPressure", false)] }));
    lab.set_status(host.waits_for("0 of 2 example.com/gpu"), json!({ "allocatable": { "example.com/gpu": "2" } }));
    assert!(lab.is_cordoned(host.waits_for("/cni-")));
    lab.script_pod(&cni, UNREADY, None);
    lab.is_untouched(host.finishes(1));
}

/// Only lower bounds are checked, which no slow machine can break.
#[test]
fn a_restarting_pod_and_an_outage_each_restart_the_settling() {
    let restart_pod: fn(&Lab, &Host) = |lab, _| {
        let container = json!({ "name": "main", "restartCount": 1, "image": "lab", "imageID": "", "ready": true });
        let status = json!({ "status": { "containerStatuses": [container] } });
        lab.api.patch(&format!("{}/status", lab.pod_path("etcd")), status);
    };
    let lose_api: fn(&Lab, &Host) = |_, host| {
        host.network().set(proxy::Network::Refusing);
        host.waits_for("the API server");
    };
    for disturb in [restart_pod, lose_api] {
        let lab = Lab::new();
        let host = lab.host("health.settle = '20m'");
        lab.static_pod(&host, &lab.pool, "etcd");
        host.upgrade().waits_for("health.settle");
        pause(4.0);
        let disturbed = std::time::Instant::now();
        disturb(&lab, &host);
        host.network().set(proxy::Network::Up);
        host.reload("health.settle = '4s'");
        host.finishes(1);
        assert!(disturbed.elapsed().as_secs() >= 4);
    }
}

#[test]
fn a_node_that_fails_verification_halts_the_pool_through_restarts_and_a_recreated_lease_until_resumed() {
    let lab = Lab::new();
    let [bad, next] = lab.hosts("rollout.tolerate-down = 1\nrollout.max-unavailable = 2");
    bad.configure("health.timeout = '2s'");
    bad.set(|machine| machine.kubelet = Kubelet::NotReadyAfterBoot).upgrade().waits_for("not healthy after");
    next.upgrade().waits_for("halted the pool");
    bad.kill();
    lab.api.delete(&lab.lease_path());
    next.waits_for("not found");
    lab.apply_manifest(&[]);
    next.start().waits_for("halted the pool").has_not_rebooted();
    bad.start();
    eventually("the halt to be written again", || lab.record()["halt"]["node"] == bad.name);
    next.reload("");
    lab.admin(&["resume"]).expect(0, &format!("Released {}", bad.name));
    next.waits_for(&format!("failed on {}", bad.name)).has_not_rebooted();
    assert!(lab.is_cordoned(bad.waits_for("not Ready")));
    lab.set_ready(&bad, true);
    lab.is_untouched(bad.finishes(1));
    next.finishes(1);
    assert_eq!(bad.history()[0]["result"], "failed");
}

#[test]
fn the_slot_is_kept_until_evicted_workloads_are_ready_and_the_timeout_halts_the_pool_uncordoned() {
    let plane = control_plane::ControlPlane::start().with_controllers();
    let lab = Lab::on(plane.into(), &["--with", "workloads"]);
    let [host, peer] = lab.hosts("");
    lab.cordon(&peer, true);
    for app in ["dns", "shrunk", "deleted"] {
        lab.workload("statefulsets", app, 1, json!({}));
    }
    goes_down(&host);
    for app in ["dns", "shrunk", "deleted"] {
        eventually("the replacement", || lab.has_pod(&format!("{app}-0")));
        lab.script_pod(&lab.pods_of(app)[0], UNREADY, Some(""));
    }
    lab.api.patch(&lab.path("apps", "statefulsets/shrunk"), json!({ "spec": { "replicas": 0 } }));
    lab.api.patch(&lab.path("apps", "statefulsets/dns"), json!({ "spec": { "replicas": 5 } }));
    lab.api.delete(&lab.path("apps", "statefulsets/deleted"));
    comes_up(&host).waits_for(&format!("ready: StatefulSet {}/dns has 0 of 1", lab.pool));
    assert!(!lab.is_cordoned(&host) && lab.holders() == host.name && !host.is_waiting_for(","));
    host.reload("health.timeout = '1s'");
    assert!(!lab.is_cordoned(host.waits_for("`host-upgrader resume`")));
    lab.admin(&["status"]).expect(4, "Halted:");
    lab.admin(&["resume"]);
    lab.is_untouched(host.finishes(1));
}

#[test]
fn a_release_that_falls_back_is_tried_by_no_other_node_until_a_newer_one_or_a_retry() {
    let lab = Lab::new();
    let [first, second] = lab.hosts("");
    first
        .set(|machine| machine.broken_release = Some(NEW.into()))
        .upgrade()
        .logs("Booted the old version in place of")
        .waits_for("failed on");
    lab.is_untouched(&first);
    second.upgrade().waits_for("any reboot of this host boots it").start().run(&["reboot"]);
    second.waits_for(&format!("failed on {}", first.name)).has_not_rebooted().run(&["reboot", "--cancel"]);
    lab.admin(&["resume"]).expect(0, "Still banned");

    second.offer("4600.0.0").run(&["check"]).expect(0, "");
    assert_eq!(second.finishes(1).version(), "4600.0.0");
    assert_eq!(first.set(|machine| machine.broken_release = None).reboots().len(), 1);
    lab.admin(&["resume", "--retry"]);
    assert_eq!(first.finishes(2).version(), NEW);
}

#[test]
fn a_node_deleted_after_rebooting_into_an_unproven_release_halts_the_pool() {
    let lab = Lab::new();
    let [lost, next] = lab.hosts("rollout.reclaim-after = '1s'");
    lab.api.delete(&node_path(goes_down(&lost)));
    next.upgrade().waits_for("deleted after it was the first to try").has_not_rebooted();
    lab.admin(&["pause"]);
    lab.admin(&["resume", "--keep-pause"]).expect(0, "Cleared the halt").says("is still paused");
    next.waits_for("the pool is paused").has_not_rebooted();
    lab.admin(&["resume"]).expect(0, "Still banned");
    next.waits_for("(its Node was deleted)").has_not_rebooted();
    lab.admin(&["resume", "--retry"]);
    next.finishes(1);
}

#[test]
fn a_release_that_keeps_crashing_halts_the_pool() {
    let lab = Lab::new();
    let host = lab.host("health.settle = '10m'");
    host.upgrade().waits_for("health.settle").cut_power();
    host.waits_for("health.settle").cut_power();
    host.waits_for("it keeps rebooting by itself");
    // The admin's own cordon, after lifting ours, is not ours to undo.
    lab.cordon(&host, false);
    eventually("the cordon to be disowned", || {
        !api::text(&lab.node(&host), "/metadata/annotations/host-upgrader~1owns").contains("cordon")
    });
    lab.cordon(&host, true);
    lab.admin(&["resume"]);
    assert!(lab.is_cordoned(host.finishes(1)));
}

#[test]
fn a_banned_release_that_was_reset_still_forbids_a_reboot() {
    let host = Host::alone("");
    host.set(|machine| machine.broken_release = Some(NEW.into())).upgrade().waits_for("failed on");
    host.set(|machine| machine.available = None).run(&["check"]);
    eventually("the reset", || host.calls("ResetStatus") == 1);
    host.run(&["reboot"]);
    pause(1.0);
    assert_eq!(host.waits_for("any reboot of this host boots it").reboots().len(), 1);
}

#[test]
fn a_partial_answer_or_a_missing_heartbeat_keeps_the_prometheus_gate_closed() {
    let prometheus = Web::answering(200, json!({ "data": { "result": [] }, "warnings": ["store down"] }));
    let host = Host::alone(&format!("gates.prometheus-url = '{}'\ngates.heartbeat-alert = 'Pulse'", prometheus.url));
    host.upgrade().waits_for("may have left alerts out: store down");
    assert!(prometheus.requests()[0].0.contains("partial_response=false"));
    prometheus.answer(200, json!({ "data": { "result": [] } }));
    host.waits_for("the heartbeat alert Pulse is not firing").has_not_rebooted();
    prometheus.answer(200, json!({ "data": { "result": [{ "metric": { "alertname": "Pulse" } }] } }));
    host.finishes(1);
}
