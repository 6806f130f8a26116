//! Ways in which other tools have failed their users.

use crate::lab::{control_plane::API, proxy::Network, *};
use nix::sys::signal::Signal;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

/// pharos-host-upgrades #20
#[test]
fn workers_still_upgrade_when_the_only_master_reboots_under_them() {
    let lab = Lab::private();
    let [master, first, second] = lab.hosts("");
    lab.label(&master, CONTROL_PLANE, "");
    master.set(|machine| machine.stays_down = true).upgrade();
    eventually("the master's reboot", || master.lock().is_down);
    first.upgrade().waits_for("held by");
    second.upgrade().waits_for("other nodes are ahead");
    lab.plane.kill(API);
    first.waits_for("the API server");
    master.set(|machine| machine.stays_down = false).waits_for("the API server");
    lab.plane.restart_api();
    lab.all_upgrade(&[&master, &first, &second]);
}

/// container-linux-update-operator #137
#[test]
fn pods_end_gracefully_through_api_errors_and_one_that_never_ends_costs_only_the_grace_period() {
    let lab = Lab::new();
    let host = lab.host("drain.grace-period = '1d'");
    lab.slow_pod(&host, "graceful", 4);
    lab.slow_pod(&host, "endless", 9999);
    host.upgrade().waits_for("evicted pods to end");
    host.network().set(Network::Refusing);
    host.waits_for("the API server");
    eventually("the graceful pod to end", || !lab.has_pod("graceful"));
    host.has_not_rebooted().network().set(Network::Up);
    host.waits_for(&format!("to end: {}/endless", lab.pool)).has_not_rebooted();
    host.reload("drain.grace-period = '2s'");
    assert_eq!(host.finishes(1).logs("endless has not ended within 2s").reboots()[0].pods, ["endless"]);
}

/// openshift/installer #606
#[test]
fn a_change_in_the_gap_of_a_dead_watch_is_seen_and_a_timeout_is_never_success() {
    std::thread::scope(|scope| {
        for fault in [Network::Refusing, Network::Closing, Network::BlackHole] {
            scope.spawn(move || {
                let lab = Lab::new();
                let host = lab.host("drain.grace-period = '1d'");
                lab.slow_pod(&host, "slow", 9999);
                host.upgrade().waits_for("evicted pods to end");
                pause(3.0);
                host.network().set(fault);
                lab.api.delete(&lab.pod_path("slow"));
                host.waits_for("the API server").has_not_rebooted();
                host.network().set(Network::Up);
                lab.all_upgrade(&[&host]);
            });
        }
    });
}

/// machine-config-operator #3212
#[test]
fn a_control_plane_node_that_stays_down_holds_up_neither_its_controllers_nor_another_pool() {
    let masters = Lab::private();
    let workers = Lab::on(masters.plane.clone(), &[]);
    let (master, worker) = (masters.host(""), workers.host(""));
    masters.label(&master, CONTROL_PLANE, "");
    masters.pod(&master, "controller", json!({ "metadata": { "namespace": "kube-system" }, "spec": { "priorityClassName": "system-cluster-critical" } }));
    masters.static_pod(&master, "kube-system", "etcd");
    master.set(|machine| machine.stays_down = true).upgrade();
    eventually("the master's reboot", || master.lock().is_down);
    assert_eq!(master.reboots()[0].pods, ["etcd"]);
    masters.set_ready(&master, false);

    workers.pod(&worker, "quick", json!({}));
    workers.protected_pod(&worker, "guarded");
    worker.upgrade().waits_for("guarded-budget");
    worker.kill();
    workers.unprotect("guarded");
    workers.all_upgrade(&[worker.start()]);
    assert_eq!(masters.holders(), master.name);
}

/// kops, and the Flatcar Linux Update Operator
#[test]
fn timeouts_eofs_and_refusals_mid_drain_never_get_a_protected_pod_rebooted_over() {
    let lab = Lab::private();
    let [host, _peer] = lab.hosts("");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget");
    for fault in [Network::Closing, Network::Refusing] {
        host.network().set(fault);
        host.waits_for("the API server").network().set(Network::Up);
        host.waits_for("guarded-budget");
    }
    lab.plane.signal(API, Signal::SIGSTOP);
    host.waits_for("the API server");
    lab.plane.kill(API);
    lab.plane.restart_api();
    host.waits_for("guarded-budget").has_not_rebooted();
    lab.unprotect("guarded");
    lab.all_upgrade(&[&host]);
    assert_eq!(host.history().len(), 1);
}

/// Within each stage the daemon is killed as it sends its first packet, then its second, and so on until it gets
/// through. The request is delivered and its reply is not.
#[test]
fn killed_at_each_step_in_turn_every_node_reboots_once_and_never_two_at_a_time() {
    let lab = Lab::new();
    let hosts = lab.hosts::<3>("");
    let deaths = Arc::new(Mutex::new(BTreeMap::<(String, String), usize>::new()));
    for host in &hosts {
        lab.pod(host, &host.name, json!({}));
        let (machine, deaths, mut current, mut sent) = (host.machine.clone(), deaths.clone(), String::new(), 0);
        *host.network().tap.on_send.lock().unwrap() = Some(Box::new(move || {
            let state: Value = serde_json::from_str(&machine.read(host::STATE)).unwrap_or_default();
            let stage = state["hold"]["stage"].to_string();
            sent = if stage == current { sent + 1 } else { 1 };
            current.clone_from(&stage);
            let mut deaths = deaths.lock().unwrap();
            let died = deaths.entry((stage, machine.name.clone())).or_default();
            if !state["hold"].is_null() && sent > *died && machine.lock().daemon.take().is_some() {
                (*died, sent) = (*died + 1, 0);
            }
        }));
        host.upgrade();
    }
    // A turn takes dozens of starts, so each start has a deadline of its own.
    let have_finished = || hosts.iter().all(|host| host.version() == NEW && host.is_idle());
    let dead = || hosts.iter().filter(|host| host.lock().daemon.is_none());
    while !have_finished() {
        dead().for_each(|host| _ = host.start());
        eventually("the next step", || dead().next().is_some() || have_finished());
        assert!(deaths.lock().unwrap().values().all(|&died| died < 100), "a stage never ends");
    }
    lab.all_upgrade(&hosts.each_ref());
    for stage in ["claiming", "clients", "rebooting", "booted", "verifying", "recovering", "leaving"] {
        assert!(
            deaths.lock().unwrap().iter().any(|((name, _), &died)| name.contains(stage) && died > 0),
            "never killed while {stage}"
        );
    }
}
