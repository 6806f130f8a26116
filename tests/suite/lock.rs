//! Slots, marks and topology.

use crate::lab::*;
use reqwest::Method;

fn set_record(lab: &Lab, record: &str) {
    lab.api.patch(&lab.lease_path(), json!({ "metadata": { "annotations": { "host-upgrader/record": record } } }));
}

#[test]
fn more_nodes_than_the_queue_holds_go_one_at_a_time() {
    let lab = Lab::new();
    let hosts = lab.hosts::<9>("");
    lab.all_upgrade(&hosts.each_ref().map(Host::upgrade));
    assert_eq!(lab.node(&hosts[0])["metadata"]["labels"]["host-upgrader/pool"], lab.pool);
}

#[test]
fn a_slot_never_expires_and_a_peer_reports_its_holder_overdue_until_an_admin_releases_it() {
    let lab = Lab::new();
    let [lost, peer] = lab.hosts("health.timeout = '2s'\nrollout.reclaim-after = '0s'");
    lab.set_ready(goes_down(&lost), false);
    peer.upgrade().logs(&format!("{} was due back", lost.name));
    lab.admin(&["status"]).expect(4, "overdue");
    pause(9.0);
    peer.has_not_rebooted().reload("");
    lab.admin(&["release", &lost.name]).expect(1, "add --yes");
    lab.admin(&["release", &lost.name, "--yes"]).expect(0, "Released").says("stays banned until");
    peer.waits_for("released before it was verified").has_not_rebooted();
    lab.admin(&["resume", "--retry"]);
    peer.finishes(1);
    assert!(lab.is_cordoned(&lost) && lab.node(&lost)["metadata"]["labels"]["host-upgrader/claim"].is_null());
    lab.is_untouched(comes_up(&lost).finishes(1));
    assert!(lab.record()["excused"].is_null());
}

#[test]
fn a_release_from_another_node_works_though_it_cannot_clear_the_mark() {
    let lab = Lab::new();
    let [lost, peer] = lab.hosts("");
    goes_down(&lost);
    peer.upgrade().waits_for("held by").run(&["release", &lost.name, "--yes"]).expect(0, "Released");
    peer.waits_for("failed on");
    comes_up(&lost).finishes(1);
    peer.finishes(1);
}

#[test]
fn the_slot_of_a_deleted_node_is_reclaimed_after_a_while_and_that_of_a_replaced_one_at_once() {
    let lab = Lab::new();
    let [deleted, replaced, last] = lab.hosts("rollout.reclaim-after = '1h'");
    for holder in [&deleted, &replaced] {
        lab.protected_pod(holder, &holder.name);
    }
    deleted.upgrade().waits_for("budget").kill();
    lab.api.delete(&node_path(&deleted));
    replaced.upgrade();
    eventually("the loss to be noticed", || lab.record()["holders"][0]["missing_since"].is_string());
    replaced.waits_for("held by").reload("rollout.reclaim-after = '1s'");
    replaced.logs("whose Node was deleted").waits_for("budget").kill();
    lab.api.delete(&node_path(&replaced));
    lab.register(&replaced);
    last.upgrade().logs("whose Node was replaced").finishes(1);
}

#[test]
fn a_recreated_lease_does_not_let_a_second_node_go() {
    let lab = Lab::new();
    let [first, second] = lab.hosts("rollout.tolerate-down = 1");
    goes_down(&first);
    lab.api.delete(&lab.lease_path());
    second.upgrade().waits_for("not found");
    lab.apply_manifest(&[]);
    second.waits_for(&format!("held by {}", first.name));
    comes_up(first.set(|machine| machine.kubelet = machine::Kubelet::SilentAfterBoot));
    eventually("the holder to enter itself again", || lab.holders() == first.name);
    lab.apply_manifest(&[]);
    assert_eq!(lab.holders(), first.name);
    lab.set_ready(&first, true);
    lab.all_upgrade(&[&first, &second]);
}

#[test]
fn unknown_fields_of_the_record_are_kept_and_a_newer_format_is_waited_on() {
    let lab = Lab::new();
    let host = lab.host("");
    set_record(&lab, r#"{"version": 2, "holders": "anything"}"#);
    host.upgrade().waits_for("format 2, from a newer host-upgrader");
    set_record(&lab, "{");
    host.waits_for("it is damaged").has_not_rebooted().run(&["doctor"]).expect(1, "host-upgrader/record-");
    set_record(&lab, r#"{"version": 1, "from-the-future": [1]}"#);
    lab.all_upgrade(&[&host]);
    assert_eq!(lab.record()["from-the-future"], json!([1]));
}

#[test]
fn a_dead_waiter_is_passed() {
    let lab = Lab::new();
    let [dead, alive] = lab.hosts("");
    lab.admin(&["pause"]);
    dead.upgrade().waits_for("paused").kill();
    alive.upgrade().waits_for("paused");
    assert_eq!(lab.record()["queue"][0]["name"], dead.name);
    lab.admin(&["resume"]);
    lab.all_upgrade(&[&alive]);
}

#[test]
fn after_the_first_node_workers_of_one_zone_go_together_and_the_most_cautious_limit_wins() {
    let lab = Lab::new();
    let [first, one, two, elsewhere, cautious] =
        lab.hosts("rollout.max-unavailable = '60%'\nrollout.zone-label = 'rack'");
    cautious.configure("rollout.max-unavailable = 2\nrollout.zone-label = 'rack'");
    for host in [&first, &one, &two, &elsewhere, &cautious] {
        lab.label(host, "rack", if host.name == elsewhere.name { "b" } else { "a" });
        lab.label(host, "host-upgrader/pool", &lab.pool);
    }
    goes_down(&first);
    one.set(|machine| machine.stays_down = true).upgrade().waits_for("the first node on an update goes alone");
    comes_up(&first).finishes(1);
    eventually("the second node", || one.lock().is_down);
    elsewhere.upgrade().waits_for("in another zone");
    goes_down(&two);
    cautious.upgrade().waits_for(&format!("held by {}, {}", one.name, two.name)).has_not_rebooted();
    for host in [&one, &two, &elsewhere, &cautious].map(comes_up) {
        host.finishes(1);
    }
    assert_eq!(lab.most_out(), 2);
}

#[test]
fn a_control_plane_node_goes_alone_across_pools_and_only_when_the_others_are_sound() {
    let lab = Lab::private();
    let other = Lab::on(lab.plane.clone(), &[]);
    let ([master, worker], etcd) = (lab.hosts("rollout.max-unavailable = 2\nhealth.settle = '1s'"), other.host(""));
    lab.label(&master, CONTROL_PLANE, "");
    other.label(&etcd, "node-role.kubernetes.io/etcd", "true");
    other.static_pod(&etcd, "kube-system", "etcd");
    let pod = lab.api.get("/api/v1/namespaces/kube-system/pods/etcd");
    goes_down(&etcd);
    master.upgrade().waits_for("a control-plane node goes alone");
    worker.upgrade().finishes(1);
    lab.admin(&["pause"]);
    comes_up(&etcd).finishes(1);
    lab.script_pod(&pod, kubelet::UNREADY, Some(""));
    lab.admin(&["resume"]);
    master.waits_for("pod kube-system/etcd is not ready").has_not_rebooted();
    lab.script_pod(&pod, kubelet::UNREADY, None);
    master.finishes(1);
}

#[test]
fn a_waiting_worker_tries_a_new_release_before_a_master_and_the_soak_passes_before_the_next() {
    let lab = Lab::private();
    let [master, worker] = lab.hosts("rollout.soak = '5s'");
    lab.label(&master, CONTROL_PLANE, "");
    lab.admin(&["pause"]);
    master.upgrade().waits_for("paused");
    worker.upgrade().waits_for("paused");
    lab.admin(&["resume"]);
    master.waits_for("to soak until");
    lab.all_upgrade(&[&worker, &master]);
    assert!((master.reboots()[0].at - worker.reboots()[0].back.unwrap()).as_secs() >= 5);
}

#[test]
fn the_guard_keeps_a_node_from_taking_anothers_slot() {
    let lab = Lab::on(std::sync::Arc::new(control_plane::ControlPlane::start()), &[]);
    let minor: u32 = api::text(&lab.api.get("/version"), "/minor").parse().unwrap();
    if minor < 30 {
        // The documented limit: the policy API is not there.
        return assert_eq!(
            lab.api.attempt(Method::GET, "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies", None).0,
            404
        );
    }
    lab.apply_manifest(&["--guard"]);
    let [holder, rogue] = lab.hosts("");
    goes_down(&holder);
    let agent = api::Api::new(
        lab.plane.port,
        &lab.plane.authority.pem(),
        &lab.plane.authority.issue("host-upgrader:agent", "nobody", &[]),
    );
    let theft = json!({ "spec": { "holderIdentity": "" } });
    eventually("the policy to load", || {
        agent.attempt(Method::PATCH, &format!("{}?dryRun=All", lab.lease_path()), Some(&theft)).0 == 422
    });
    rogue.run(&["release", &holder.name, "--yes"]).expect(1, "still claimed by node");
    rogue.upgrade().waits_for("held by");
    lab.all_upgrade(&[comes_up(&holder), &rogue]);
}

#[test]
fn a_node_that_an_autoscaler_is_removing_takes_no_slot_and_counts_as_down() {
    for key in ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"] {
        let lab = Lab::new();
        let [leaving, staying] = lab.hosts("");
        let taint = |taints| lab.api.patch(&node_path(&leaving), json!({ "spec": { "taints": taints } }));
        taint(json!([{ "key": key, "effect": "NoSchedule" }]));
        leaving.upgrade().waits_for("an autoscaler, which is removing this node");
        staying.upgrade().waits_for(&format!("NotReady or cordoned: {}", leaving.name)).has_not_rebooted();
        taint(json!([]));
        lab.all_upgrade(&[&leaving, &staying]);
    }
}
