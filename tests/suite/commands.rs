//! The operator's commands.

use crate::lab::{proxy::Network, *};
use std::process::Command;

#[test]
fn status_says_why_in_the_same_words_everywhere_and_answers_without_the_api_or_the_daemon() {
    let lab = Lab::new();
    let host = lab.host("");
    host.configure(&format!("metrics.textfile = '{}/metrics.prom'", host.root.display()));
    lab.protected_pod(&host, "guarded");
    let words = format!(
        "evictions to be accepted: {}/guarded (The disruption budget guarded-budget needs 1 healthy pods",
        lab.pool
    );
    host.upgrade().waits_for(&words).logs(&words).run(&["status"]).expect(0, &words);
    eventually("the Node and the metrics", || {
        lab.admin(&["status"]).stdout.contains(&words) && host.read("metrics.prom").contains(&words)
    });
    let view = host.run(&["status", "--json"]).json();
    assert_eq!(
        [&view["daemon"], &view["node"]["waiting"]["kind"], &view["pool"]["holders"][0]["name"]],
        ["running", "eviction", &host.name]
    );
    host.network().set(Network::Refusing);
    host.run(&["status"]).expect(3, "Cannot read pool").expect(3, "draining");
    host.network().set(Network::Up);
    host.kill();
    host.run(&["status"]).expect(3, "The daemon is not running").expect(3, "Holder:");
}

#[test]
fn status_stays_short_for_a_large_pool_and_text_from_the_cluster_cannot_steer_the_terminal() {
    let lab = Lab::private();
    RUNTIME.block_on(futures_util::future::join_all((0..20).map(async |batch| {
        for number in batch * 100..(batch + 1) * 100 {
            let labels = json!({ "host-upgrader/pool": lab.pool, "host-upgrader/phase": if number == 1500 { "failed" } else { "waiting" } });
            let annotations = json!({ "host-upgrader/running": format!("v{}", number % 9), "host-upgrader/status": "\u{1b}[2Jgotcha\n" });
            let node = json!({ "metadata": { "name": format!("n{number}"), "labels": labels, "annotations": annotations } });
            lab.api.insist(reqwest::Method::POST, "/api/v1/nodes", Some(&node)).await;
        }
    })));
    let shown =
        lab.admin(&["status"]).expect(4, "waiting (1999); failed (1)").says("STATUS\nn1500 ").says("1980 more").stdout;
    assert!(shown.lines().count() < 30 && !shown.contains('\u{1b}'), "{shown}");
    assert_eq!(lab.admin(&["status", "--json"]).json()["pool"]["nodes"].as_array().unwrap().len(), 2000);
}

#[test]
fn status_can_be_watched() {
    let lab = Lab::new();
    let host = lab.host("");
    let _watcher = process::Process::spawn(host.command(&["status", "--watch"]), &host.root.join("screen"));
    eventually("the first view", || host.read("screen").contains("No node has joined"));
    host.upgrade();
    eventually("a full bar", || host.read("screen").contains("####] 1 of 1 up to date"));
}

#[test]
fn doctor_plan_and_a_dry_run_find_what_is_wrong_and_change_nothing() {
    let lab = Lab::on(std::sync::Arc::new(control_plane::ControlPlane::start().with_controllers()), &[]);
    let [host, other] = lab.hosts("");
    host.offer(NEW).run(&["doctor"]).expect(0, "can list and evict its own");
    host.run(&["run", "--dry-run"]).expect(0, "it would start now");
    lab.protected_pod(&host, "guarded");
    lab.pod(&host, "cache", json!({ "spec": { "volumes": [{ "name": "scratch", "emptyDir": {} }] } }));
    host.run(&["doctor"]).expect(0, "guarded-budget needs 1 of its 1 pods").says("fix: add a replica");
    host.run(&["plan"])
        .expect(4, "REFUSED NOW: The disruption budget guarded-budget")
        .expect(4, "would not come back; loses emptyDir scratch");
    assert_eq!(
        lab.admin(&["plan", "--node", &host.name, "--json"]).json()["pods"][0]["lost_empty_dirs"],
        json!(["scratch"])
    );
    lab.admin(&["plan", "--node", "misspelt"]).expect(1, "there is no Node misspelt");
    other.configure(&window_in(6));
    other.run(&["run", "--dry-run"]).expect(4, "it would wait for the window");

    let is_harmless = |request: &Value| {
        ["get", "list", "watch"].contains(&api::text(request, "/verb"))
            || api::text(request, "/requestURI").contains("dryRun=All")
    };
    lab.every_request(is_harmless);
    assert!(
        host.calls("AttemptUpdate") == 0
            && !host.root.join("var/lib/host-upgrader").exists()
            && !host.root.join("run/host-upgrader").exists()
    );
}

#[test]
fn a_pause_makes_a_draining_node_give_way_without_back_off_and_lets_a_rebooted_one_finish() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget");
    lab.admin(&["pause", "--reason", "an \"incident\"", "--until", "1h"]).expect(0, "paused until");
    host.logs("Stopping, to retry later").waits_for("(an \"incident\")");
    let ended = json!({ "host-upgrader/pause-until": "2001-01-01T00:00:00Z" });
    lab.api.patch(&lab.lease_path(), json!({ "metadata": { "annotations": ended } }));
    host.waits_for("guarded-budget");
    host.run(&["pause", "--node"]).expect(0, "is paused");
    lab.is_untouched(host.waits_for("this node is paused"));
    lab.unprotect("guarded");
    lab.admin(&["resume", "--node", &host.name]).expect(0, "Resumed");
    goes_down(&host);
    lab.admin(&["pause"]);
    lab.all_upgrade(&[comes_up(&host)]);
    lab.admin(&["pause", "--until", "yesterday"]).expect(2, "neither a duration");
}

#[test]
fn a_node_can_be_paused_while_the_api_is_down_and_so_can_a_host_without_one() {
    let lab = Lab::new();
    let (node, alone) = (lab.host(""), Host::alone(""));
    node.network().set(Network::Refusing);
    node.run(&["pause", "--node"]).expect(0, "kept on this host");
    node.network().set(Network::Up);
    alone.run(&["pause"]).expect(0, "This host is paused");
    for host in [&node, &alone] {
        host.upgrade().waits_for("this node is paused").run(&["resume", "--node"]).expect(0, "Resumed");
        host.finishes(1);
    }
}

#[test]
fn a_requested_reboot_keeps_the_lock_the_budgets_and_unless_told_the_window() {
    let lab = Lab::new();
    let [host, other] = lab.hosts(&window_in(6));
    lab.protected_pod(&host, "guarded");
    host.start().becomes_idle().run(&["reboot"]).expect(0, "in its window");
    host.waits_for("the window").run(&["reboot", "--node", &other.name]).expect(1, "an admin's credentials");
    lab.admin(&["reboot", "--node", &host.name, "--ignore-window"]).expect(0, "will reboot");
    host.waits_for("guarded-budget");
    lab.plane.kubectl(&["annotate", "node", &other.name, "host-upgrader/reboot=ignore-window"], "");
    other.start().waits_for("held by");
    lab.unprotect("guarded");
    for host in [&host, &other] {
        assert!(lab.node(host.finishes(1))["metadata"]["annotations"]["host-upgrader/reboot"].is_null());
    }
    let alone = Host::alone("");
    alone.start().becomes_idle().run(&["reboot"]).expect(0, "will reboot");
    alone.finishes(1);
}

#[test]
fn it_is_a_kubectl_plugin_that_uses_the_admins_own_kubeconfig() {
    let (lab, bin) = (Lab::new(), process::scratch());
    std::os::unix::fs::symlink(&*host::BINARY, bin.path().join("kubectl-host_upgrader")).unwrap();
    let mut kubectl = Command::new(process::tool("kubectl"));
    kubectl.env("PATH", bin.path()).env("KUBECONFIG", lab.plane.file("admin.kubeconfig"));
    Output::of(kubectl.args(["host-upgrader", "pause", "--pool", &lab.pool, "--root"]).arg(bin.path()))
        .expect(0, "is paused");
    assert_eq!(lab.api.get(&lab.lease_path())["metadata"]["annotations"]["host-upgrader/pause"], "true");
}

#[test]
fn withdrawing_mid_drain_leaves_no_trace() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget").run(&["withdraw"]).expect(1, "systemctl stop");
    host.kill();
    host.run(&["withdraw"]).expect(0, "no cordon");
    let mut node = lab.node(&host);
    node["metadata"]["managedFields"].take();
    assert!(
        lab.holders().is_empty() && !lab.is_cordoned(&host) && !node.to_string().to_lowercase().contains("upgrade"),
        "{node}"
    );
}

#[test]
fn a_botched_configuration_does_not_disable_the_emergency_stop() {
    let lab = Lab::new();
    let host = lab.host("");
    host.start().becomes_idle().write("etc/host-upgrader.toml", "rollout.poool = 'typo'");
    host.run(&["pause"]).expect(0, &format!("Pool {} is paused", lab.pool)).expect(0, "warning: ");
    host.run(&["status"]).expect(0, "Paused:");
}

#[test]
fn a_short_pause_does_not_end_a_long_one_and_the_cluster_sees_paused_and_stopped_nodes() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.admin(&["pause", "--reason", "freeze"]);
    lab.admin(&["pause", "--until", "1s"]).expect(0, "is paused (freeze)");
    lab.admin(&["plan", "--node", &host.name]).expect(4, "(freeze)");
    lab.admin(&["resume"]).expect(0, "which was paused (freeze)");
    host.start().becomes_idle().network().set(Network::Refusing);
    host.run(&["pause", "--node", &host.name]).expect(0, "kept on the host");
    host.network().set(Network::Up);
    eventually("the pause to show", || lab.admin(&["status"]).stdout.contains("up to date; this node is paused"));
    lab.admin(&["resume", "--node", &host.name]).expect(1, "is on the host itself");
    host.signal(nix::sys::signal::Signal::SIGTERM);
    eventually("the stop to show", || lab.admin(&["status"]).stdout.contains("its daemon, which has been stopped"));
    lab.admin(&["reboot", "--node", &host.name]).expect(0, "no daemon is running there");
}

#[test]
fn withdrawing_leaves_the_state_of_a_newer_release_as_it_is() {
    let (lab, newer) = (Lab::new(), r#"{"version": 2}"#);
    let host = lab.host("");
    host.write(host::STATE, newer);
    host.run(&["withdraw"]).expect(0, "no cordon");
    assert_eq!(host.read(host::STATE), newer);
}

#[test]
fn config_prints_the_next_three_windows() {
    let host = Host::alone("window.allow = ['LAST saturday 00:00-24:00']");
    let printed = host.run(&["config"]).expect(0, "last Sat 00:00-24:00").stdout;
    assert_eq!(printed.split("# The next windows:").nth(1).unwrap().matches(" to Sun ").count(), 3);
    host.configure("window.allow = ['Tue#2 02:00-06:00']");
    host.run(&["config"]).expect(78, "write \"second Tue\"");
}
