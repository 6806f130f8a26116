//! This build beside the release before it, and beside words that only a later one knows.

use crate::lab::{api::text, machine::Kubelet, process::project, *};
use std::{
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, LazyLock},
};

pub static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut build = Command::new(project().join("tests/released.sh"));
    Output::of(build.stderr(Stdio::inherit())).expect(0, "").stdout.trim().into()
});

/// A cluster that has only what the released manifest grants.
fn under_the_old_manifest() -> Lab {
    let lab = Lab::without_manifest("old", Arc::new(control_plane::ControlPlane::start().with_controllers()));
    let manifest =
        Output::of(Command::new(&*RELEASED).args(["manifest", "--pool", &lab.pool])).expect(0, "kind: Lease");
    lab.plane.kubectl(&["apply", "--validate=false", "-f", "-"], &manifest.stdout);
    lab
}

fn use_released(host: &Host) -> &Host {
    host.set(|machine| machine.binary = Some(RELEASED.clone()))
}

/// As upgrading or downgrading the package does.
fn swap(host: &Host) -> &Host {
    host.kill();
    std::fs::remove_file(host.root.join("run/host-upgrader/status.json")).ok();
    host.set(|machine| machine.binary = machine.binary.take().xor(Some(RELEASED.clone()))).start()
}

#[test]
fn two_releases_finish_a_pool_that_is_larger_than_the_queue() {
    let lab = Lab::new();
    let hosts = lab.hosts::<14>("");
    hosts.iter().step_by(2).for_each(|host| _ = use_released(host));
    lab.admin(&["pause"]);
    hosts.iter().for_each(|host| _ = host.upgrade().waits_for("paused"));
    lab.admin(&["resume"]);
    lab.all_upgrade(&hosts.each_ref());
}

#[test]
fn the_older_release_waits_for_a_verdict_however_late() {
    let lab = Lab::new();
    let [first, second] = lab.hosts("");
    lab.cordon(&first, true);
    first.configure("rollout.soak = '3s'\nrollout.upgrade-cordoned = true");
    first.upgrade().finishes(1);
    second.configure("rollout.tolerate-down = 1");
    use_released(&second).upgrade().waits_for("to soak until");
    pause(5.0);
    second.has_not_rebooted();
    lab.cordon(&first, false);
    second.finishes(1);
}

#[test]
fn two_releases_share_a_pool_and_its_limit() {
    for lab in [Lab::new(), under_the_old_manifest()] {
        let hosts = lab.hosts::<4>("");
        lab.workload("deployments", "web", 4, json!({}));
        hosts.iter().step_by(2).for_each(|host| _ = use_released(host));
        lab.all_upgrade(&hosts.each_ref().map(Host::upgrade));
        for host in &hosts[..2] {
            eventually("each to count both", || host.run(&["status"]).stdout.contains("4 of 4 up to date"));
        }
    }
}

#[test]
fn each_takes_over_the_others_turn_at_every_stage() {
    for lab in [Lab::new(), under_the_old_manifest()] {
        let gate = |host: &Host| format!("gates.command = 'test ! -e {}/closed'", host.root.display());
        let hosts = lab.hosts::<2>("");
        use_released(&hosts[0]);
        for host in &hosts {
            host.configure(&gate(host));
            lab.protected_pod(host, &host.name);
            host.set(|machine| machine.kubelet = Kubelet::SilentAfterBoot).upgrade().waits_for("-budget");
            swap(host).waits_for("-budget");
            host.set(|machine| machine.stays_down = true).write("closed", "");
            lab.unprotect(&host.name);
            eventually("the shutdown", || host.lock().is_down);
            comes_up(swap(host)).waits_for("has not reported this boot");
            lab.set_ready(swap(host).waits_for("has not reported this boot"), true);
            swap(host.waits_for("a gate")).waits_for("a gate");
            std::fs::remove_file(host.root.join("closed")).unwrap();
            assert_eq!(swap(host.finishes(1)).becomes_idle().history().len(), 1);
            assert!(!host.log().contains("set aside") && !host.log().contains("Carrying on"), "{}", host.log());
        }
        lab.all_upgrade(&hosts.each_ref());
    }
}

#[test]
fn the_released_daemon_obeys_a_new_ban_and_keeps_it_whole() {
    let lab = Lab::new();
    let [lost, old] = lab.hosts("");
    lab.admin(&["release", &goes_down(&lost).name, "--yes"]).expect(0, "Released");
    use_released(&old).upgrade().waits_for(&format!("failed on {}", lost.name)).has_not_rebooted();
    old.run(&["release", &lost.name, "--yes"]).expect(0, "Released");
    assert_eq!(lab.record()["failed"][0]["until_verified"], true);
}

#[test]
fn the_released_daemon_goes_beside_a_parked_holder_and_finishes_its_turn() {
    let lab = Lab::new();
    let [parked, old] = lab.hosts("rollout.max-unavailable = 2");
    lab.pod(&parked, "job", json!({ "metadata": { "labels": { "host-upgrader/drain": "wait" } } }));
    parked.upgrade().waits_for("finish their work");
    assert_eq!(lab.record()["holders"][0]["parked"], true);
    use_released(&old).upgrade().finishes(1);
    swap(&parked).waits_for("finish their work");
    lab.api.delete(&lab.pod_path("job"));
    // It does not know what keeps repair away.
    lab.is_untouched(swap(parked.finishes(1)).becomes_idle());
}

#[test]
fn a_holder_with_words_of_a_later_release_goes_alone_and_is_written_back_unchanged() {
    let lab = Lab::new();
    let [host, newer] = lab.hosts("rollout.max-unavailable = 3");
    let (time, uid) = ("2026-01-01T00:00:00Z", text(&lab.node(&newer), "/metadata/uid").to_owned());
    let holder = json!({
        "name": newer.name, "role": "edge", "target": { "id": "7", "label": "7", "kind": "firmware" }, "limit": 3,
        "waiting_since": time, "uid": uid, "since": time, "progress": "flashing", "vendor": { "slot": 2 },
    });
    let record = json!({ "version": 1, "holders": [holder] }).to_string();
    lab.api.patch(&lab.lease_path(), json!({ "metadata": { "annotations": { "host-upgrader/record": record } } }));
    host.upgrade().waits_for(&format!("held by {}", newer.name));
    lab.admin(&["status"]).expect(0, "flashing");
    lab.admin(&["resume", "--retry"]).expect(0, "no pause");
    assert!(lab.record()["holders"][0] == holder && lab.record()["queue"][0]["name"] == host.name, "{}", lab.record());
    lab.admin(&["release", &newer.name, "--yes"]).expect(0, "Released");
    host.finishes(1);
}

#[test]
fn withdrawing_refuses_when_neither_the_state_nor_the_mark_can_be_read() {
    let lab = Lab::new();
    let host = lab.host("");
    stops_while_verifying(&host);
    host.write(host::STATE, r#"{"version": 2}"#);
    lab.annotate(&host, "host-upgrader/hold", r#"{"version": 2}"#);
    host.run(&["withdraw"]).expect(1, "in the middle of an upgrade");
    assert!(lab.is_cordoned(&host));
}

#[test]
fn doctor_says_what_the_old_manifest_lacks_and_reveals() {
    let doctor = under_the_old_manifest().host("").run(&["doctor"]);
    doctor.says("warn  workloads      not permitted").says("every node may read the specs");
    let doctor = Lab::new().host("").run(&["doctor"]).says("ok    workloads      permitted");
    assert!(!doctor.stdout.contains("may read the specs"));
}

#[test]
fn an_admin_is_told_that_the_released_daemon_refuses_a_policy_with_a_new_key() {
    let lab = Lab::new();
    let [old, new] = lab.hosts("");
    lab.is_joined_by(use_released(&old).start());
    lab.set_policy("drain.evict-unowned = true").expect(0, &format!("{}: an older host-upgrader", old.name));
    new.start().logs("Running with pool policy");
    old.waits_for("a pool policy that it can use");
}

#[test]
fn the_released_daemon_counts_a_node_in_maintenance_until_it_is_set_aside_and_never_reboots_one() {
    let lab = Lab::new();
    let [host, old] = lab.hosts("");
    host.start().becomes_idle();
    lab.shows(&["maintain", "--node", &host.name, "--reason", "x", "--wait"], "safe to power off");
    use_released(&old).upgrade().waits_for(&format!("held by {}", host.name));
    lab.admin(&["maintain", "--node", &host.name, "--set-aside"]).expect(0, "set aside");
    old.finishes(1);
    swap(&host).waits_for("safe to power off").has_not_rebooted();
    swap(&host).waits_for("safe to power off").run(&["maintain", "--done", "--wait"]).expect(0, "in service");
    lab.is_untouched(host.becomes_idle());
}
