//! Large pools: who hears the Lease, and whether every slot is used.

use crate::lab::{proxy::Network, *};
use std::{sync::atomic::Ordering, time::Duration};

#[test]
fn an_idle_node_hears_no_hand_over_and_still_hears_a_halt() {
    let lab = Lab::new();
    let [idle, first, second, third] = lab.hosts("");
    let failing = lab.host("health.timeout = '1s'");
    first.upgrade().finishes(1);
    lab.is_joined_by(idle.start());
    pause(4.0);
    let received = || idle.network().tap.bytes_received.load(Ordering::Relaxed);
    let before = received();
    second.upgrade().finishes(1);
    third.upgrade().finishes(1);
    // A connection is kept alive by pings, which are far smaller than a Lease.
    assert!(received() - before < 400, "{} bytes", received() - before);
    failing.set(|machine| machine.kubelet = machine::Kubelet::NotReadyAfterBoot).upgrade();
    eventually("the idle node to hear", || idle.status()["pool_halted"] == true);
    lab.admin(&["resume", "--yes"]);
    eventually("the idle node to hear", || idle.status()["pool_halted"] == false);
}

#[test]
fn after_an_outage_a_far_node_only_opens_its_three_watches_and_misses_nothing() {
    let lab = Lab::new();
    let [idle, first] = lab.hosts("");
    first.upgrade().finishes(1);
    lab.set_policy("rollout.soak = '1s'").expect(0, "");
    lab.is_joined_by(idle.start().logs("Running with pool policy"));
    let requests = || lab.plane.audit(&idle.name);
    pause(3.0);
    let outage = |meanwhile: &dyn Fn()| {
        idle.network().set(Network::Refusing);
        idle.waits_for("the API server");
        meanwhile();
        let before = requests().len();
        idle.network().set(Network::Up);
        idle.becomes_idle();
        before
    };
    let before = outage(&|| {});
    pause(1.0);
    assert_eq!(requests()[before..].iter().map(|it| it["verb"].clone()).collect::<Vec<_>>(), ["watch"; 3]);
    outage(&|| {
        lab.admin(&["policy", "unset"]).expect(0, "");
        lab.admin(&["expedite", "--until", "1h", "--reason", "an exploit"]).expect(0, "");
    });
    eventually("both changes", || {
        idle.status()["policy"]["id"].is_null() && idle.status()["emergency"]["reason"] == "an exploit"
    });
}

#[test]
fn a_holder_that_no_queue_watches_is_still_reported_overdue() {
    let lab = Lab::new();
    let [idle, last] = lab.hosts("health.timeout = '3s'");
    idle.upgrade().finishes(1);
    last.set(|machine| machine.boot_time = Duration::from_secs(3600)).upgrade();
    idle.logs(&format!("{} was due back", last.name));
}

#[test]
fn waiters_outside_the_queue_are_called_until_all_are_done() {
    let lab = Lab::new();
    let hosts = lab.hosts::<12>("");
    lab.admin(&["pause"]);
    hosts.iter().for_each(|host| _ = host.upgrade().waits_for("paused"));
    lab.admin(&["resume"]);
    lab.all_upgrade(&hosts.each_ref());
}

#[test]
fn a_whole_zone_goes_at_once_when_it_has_the_slots() {
    let lab = Lab::new();
    let [first, hosts @ ..] = lab.hosts::<10>("rollout.max-unavailable = 4");
    first.upgrade().finishes(1);
    lab.admin(&["pause"]);
    for (number, host) in hosts.iter().enumerate() {
        lab.label(host, "topology.kubernetes.io/zone", &format!("zone{}", number % 3));
        host.set(|machine| machine.boot_time = Duration::from_secs(3)).upgrade().waits_for("paused");
    }
    lab.admin(&["resume"]);
    hosts.iter().for_each(|host| _ = host.finishes(1));
    assert_eq!(lab.most_out(), 3);
}

#[test]
fn a_large_list_arrives_compressed() {
    let lab = Lab::new();
    let mut host = lab.host("");
    host.pod_runner = None;
    let environment = [json!({ "name": "SETTING", "value": "x".repeat(500_000) })];
    let spec = json!({ "nodeName": host.name, "containers": [{ "name": "main", "image": "lab", "env": environment }] });
    lab.api.create(&lab.path("", "pods"), json!({ "metadata": { "name": "large" }, "spec": spec }));
    host.run(&["plan"]).says("large");
    let received = host.network().tap.bytes_received.load(Ordering::Relaxed);
    assert!((1..250_000).contains(&received), "{received} bytes");
}
