//! Every view tells the same truth, also when something stands in the way.

use crate::lab::{api::text, *};

fn condition(lab: &Lab, host: &Host) -> String {
    let conditions = lab.node(host)["status"]["conditions"].take();
    let ours = conditions.as_array().unwrap().iter().find(|condition| condition["type"] == "HostUpgrades");
    ours.map(|ours| format!("{} {}", text(ours, "/status"), text(ours, "/reason"))).unwrap_or_default()
}

#[test]
fn a_failed_check_outlasts_a_new_policy_and_a_restart() {
    let lab = Lab::new();
    let host = lab.host("");
    let is_failing = || host.status()["verdict"] == "failing" && condition(&lab, &host) == "Unknown UpgradeFailed";
    host.start().becomes_idle().set(|machine| machine.update_server_fails = true).run(&["check"]);
    eventually("the failure", is_failing);
    lab.set_policy("update.ban = ['1.2.3']").expect(0, "");
    eventually("the policy", || !host.status()["policy"]["id"].is_null());
    assert!(is_failing());
    let checks = host.calls("AttemptUpdate");
    host.start();
    eventually("a check at once", || host.calls("AttemptUpdate") > checks && is_failing());
    assert_eq!(host.log().matches("Idle: up to date").count(), 1);
    host.set(|machine| machine.update_server_fails = false).run(&["check"]);
    eventually("the all-clear", || condition(&lab, &host) == "True UpToDate");
    host.signal(nix::sys::signal::Signal::SIGTERM);
    eventually("no claim without a daemon", || condition(&lab, &host) == "Unknown NotChecked");
}

#[test]
fn a_cordon_that_admission_refuses_ends_the_turn_and_the_node_says_why() {
    let lab = Lab::new();
    for reason in ["Invalid", "Forbidden"] {
        let (host, path) = (lab.host("drain.timeout = '3s'"), "/apis/admissionregistration.k8s.io/v1");
        let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"], "resourceNames": [host.name] });
        let validation =
            json!({ "expression": "!has(object.spec.unschedulable)", "message": "no cordons today", "reason": reason });
        let (metadata, spec) = (
            json!({ "name": host.name }),
            json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [validation] }),
        );
        lab.api.create(&format!("{path}/validatingadmissionpolicies"), json!({ "metadata": metadata, "spec": spec }));
        let spec = json!({ "policyName": host.name, "validationActions": ["Deny"] });
        lab.api.create(
            &format!("{path}/validatingadmissionpolicybindings"),
            json!({ "metadata": metadata, "spec": spec }),
        );
        let (trial, cordon) =
            (format!("{}?dryRun=All", node_path(&host)), json!({ "spec": { "unschedulable": true } }));
        eventually("the policy to load", || lab.api.attempt(reqwest::Method::PATCH, &trial, Some(&cordon)).0 != 200);
        host.upgrade().waits_for("its next try").waits_for("no cordons today").has_not_rebooted();
        lab.shows(&["status", "--node", &host.name], "no cordons today");
        assert_eq!(lab.holders(), "");
        lab.is_untouched(&host);
    }
}

#[test]
fn plan_from_afar_knows_the_window_of_a_node_and_check_reaches_the_whole_pool() {
    let lab = Lab::new();
    let hosts: [Host; 2] = lab.hosts(&window_in(6));
    hosts.iter().for_each(|host| _ = lab.is_joined_by(host.start().becomes_idle()).offer(NEW));
    lab.admin(&["plan", "--node", &hosts[0].name]).expect(4, "it would wait for the window");
    lab.admin(&["check"]).expect(0, "2 nodes of pool");
    hosts.iter().for_each(|host| _ = host.waits_for("the window"));
    lab.shows(&["plan", "--node", &hosts[0].name], "it is waiting for the window")
        .expect(4, "something would hold it up");
}

#[test]
fn a_mistyped_pool_is_called_that_by_the_daemon_and_by_doctor() {
    let lab = Lab::new();
    let [host, peer] = lab.hosts("rollout.pool-label = 'team'");
    for (host, pool) in [(&peer, lab.pool.as_str()), (&host, "stagign")] {
        lab.label(host, "team", pool);
    }
    lab.is_joined_by(peer.start().becomes_idle());
    host.start().waits_for("there is no pool stagign, only ");
    host.run(&["doctor"]).expect(1, "there is no pool stagign, only ");
}

#[test]
fn the_soak_of_a_round_follows_the_policy_both_ways() {
    let lab = Lab::new();
    let [first, second] = lab.hosts("");
    let soak_ends = || lab.admin(&["status", "--json"]).json()["pool"]["rounds"][0]["soak_ends"].take();
    lab.set_policy("rollout.soak = '1h'").expect(0, "");
    first.upgrade().finishes(1);
    second.upgrade().waits_for("to soak until");
    let before = soak_ends();
    lab.set_policy("rollout.soak = '1d'").expect(0, "");
    eventually("the longer soak", || soak_ends().as_str() > before.as_str());
    lab.set_policy("rollout.soak = '0s'").expect(0, "");
    second.finishes(1);
    lab.shows(&["status"], "proven by");
}

#[test]
fn a_pause_of_a_host_outside_any_cluster_leaves_its_status_with_resume() {
    let host = Host::alone("");
    host.start().becomes_idle().run(&["pause", "--node"]).expect(0, "");
    host.offer(NEW).run(&["check"]);
    host.waits_for("paused").run(&["resume", "--node"]).expect(0, "");
    let log = host.finishes(1).log();
    let turn: Vec<_> = log.lines().filter(|line| line.contains("Rebooting (")).collect();
    assert!(!turn.is_empty() && turn.iter().all(|line| !line.contains("paused")), "{log}");
}

#[test]
fn the_end_of_maintenance_is_not_called_a_reboot() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.is_joined_by(host.start().becomes_idle());
    lab.admin(&["maintain", "--node", &host.name, "--reason", "a disk"]).expect(0, "");
    host.waits_for("safe to power off");
    lab.set_ready(&host, false);
    lab.admin(&["maintain", "--done", "--node", &host.name]).expect(0, "");
    host.logs("Verifying (maintenance)");
    assert!(!host.log().contains("a requested reboot"));
}

#[test]
fn doctor_names_what_may_replace_a_node_that_is_slow_to_boot() {
    let lab = Lab::new();
    let host = lab.host("");
    assert!(!host.run(&["doctor"]).stdout.contains("repair"));
    lab.annotate(&host, "cluster.x-k8s.io/machine", "one");
    host.run(&["doctor"]).says("Cluster API");
}
