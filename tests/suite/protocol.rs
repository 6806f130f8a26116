//! Participants, hooks, and the ways of being told.

use crate::lab::{
    api::text,
    process::{Process, free_port, project, tool},
    web::Web,
    *,
};
use std::process::Command;

#[test]
fn each_checkpoint_waits_for_a_fresh_acknowledgement() {
    let lab = Lab::new();
    let host = lab.host("[protocol]\nbefore-drain = ['example.com/ok']\nbefore-reboot = ['example.com/ok']\nafter-reboot = ['example.com/ok']");
    lab.pod(&host, "web", json!({}));
    lab.annotate(&host, "example.com/ok", "true");
    host.upgrade();
    for (checkpoint, phase, has_pod, reboots) in [
        ("before-drain", "draining", true, 0),
        ("before-reboot", "draining", false, 0),
        ("after-reboot", "verifying", false, 1),
    ] {
        host.waits_for(&format!("{checkpoint} acknowledgements: example.com/ok"));
        eventually("the phase label", || lab.node(&host)["metadata"]["labels"]["host-upgrader/phase"] == phase);
        assert_eq!(lab.node(&host)["metadata"]["labels"]["host-upgrader/checkpoint"], checkpoint);
        assert_eq!((lab.has_pod("web"), lab.is_cordoned(&host), host.reboots().len()), (has_pod, !has_pod, reboots));
        lab.annotate(&host, "example.com/ok", "true");
    }
    lab.all_upgrade(&[&host]);
}

#[test]
fn the_check_daemonsets_of_fluo_and_cluo_work_unchanged() {
    for (operator, prefix) in
        [("fluo", "flatcar-linux-update.v1.flatcar-linux.net"), ("cluo", "container-linux-update.v1.coreos.com")]
    {
        let lab = Lab::new();
        let host = lab.host(&format!("[protocol]\ncompatibility = '{operator}'\nbefore-drain = ['before-reboot']\nafter-reboot = ['after-reboot']"));
        for check in ["before-reboot", "after-reboot"] {
            lab.workload(
                "daemonsets",
                check,
                0,
                json!({ "spec": { "nodeSelector": { format!("{prefix}/{check}"): "true" } } }),
            );
        }
        host.upgrade();
        for check in ["before-reboot", "after-reboot"] {
            eventually("the check to run", || lab.pods_of(check).iter().any(|pod| pod["status"]["phase"] == "Running"));
            lab.annotate(&host, check, "true");
        }
        assert!(!lab.node(host.finishes(1))["metadata"]["labels"].to_string().contains(prefix));
    }
}

/// The lab runs no containers, so the script of the example's pod is run here, with its service account's rights.
#[test]
fn the_example_participant_acknowledges() {
    let lab = Lab::new();
    let host = lab.host("protocol.before-drain = ['example.com/ready-to-drain']");
    let example = std::fs::read_to_string(project().join("docs/examples/participant.yaml")).unwrap();
    lab.plane.kubectl(
        &["apply", "-f", "-"],
        &example.replace("nodeSelector:", &format!("nodeSelector:\n        lab: {}", lab.pool)),
    );
    host.upgrade();
    let mut pod = Value::Null;
    eventually("its pod", || host.lock().pods.values().next().map(|found| pod = found.clone()).is_some());
    let token = lab
        .plane
        .kubectl(&["--namespace", "host-upgrader", "create", "token", text(&pod, "/spec/serviceAccountName")], "");
    host.write("account/token", token.trim());
    host.write("account/ca.crt", &lab.plane.authority.pem());
    let mut script = Process::command("sh".as_ref());
    script
        .args(["-ec", &text(&pod, "/spec/containers/0/command/2").replace("sleep infinity", "")])
        .env("NODE", &host.name);
    script.env("ACCOUNT", host.root.join("account")).env("no_proxy", "*");
    Output::of(
        script.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", lab.plane.port.to_string()),
    )
    .expect(0, "");
    host.finishes(1);
}

#[test]
fn a_missing_acknowledgement_gives_way_at_its_timeout() {
    let lab = Lab::new();
    let host = lab.host("protocol.before-drain = ['never']\nprotocol.timeout = '1s'");
    lab.is_untouched(host.upgrade().waits_for("protocol.timeout passed").has_not_rebooted());
}

#[test]
fn hooks_run_in_order_with_their_context_and_their_failures_give_way_or_halt() {
    let lab = Lab::new();
    let host = lab.host("");
    let hooks = ["before-drain", "before-reboot", "after-reboot", "give-way"].map(|hook| {
        let record =
            "echo \"$HOST_UPGRADER_HOOK $HOST_UPGRADER_NODE $HOST_UPGRADER_TARGET $HOST_UPGRADER_REASON\" >>hooks";
        format!("hooks.{hook} = 'cd {}; {record}; ! rm fail-{hook}'\n", host.root.display())
    });
    host.configure(&(hooks.concat() + "drain.retry-after = '1s'"));
    host.write("fail-before-reboot", "");
    host.write("fail-after-reboot", "");
    host.upgrade().waits_for("`host-upgrader resume`: the after-reboot hook exited with status 1");
    let lines: Vec<String> = host.read("hooks").lines().map(Into::into).collect();
    let order: Vec<_> = lines.iter().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(order, ["before-drain", "before-reboot", "give-way", "before-drain", "before-reboot", "after-reboot"]);
    assert!(lines[2].starts_with(&format!("give-way {} {NEW} the before-reboot hook exited", host.name)), "{lines:?}");
    assert!(lab.is_cordoned(&host));
}

#[test]
fn the_node_shows_conditions_versions_and_events_and_is_written_only_on_change() {
    let lab = Lab::new();
    let host = lab.host("");
    let has = |expected: [&str; 2]| {
        let show = |condition: &Value| {
            format!("{} {} {}", text(condition, "/type"), text(condition, "/status"), text(condition, "/reason"))
        };
        eventually(expected[1], || {
            let shown: Vec<_> = lab.node(&host)["status"]["conditions"].as_array().unwrap().iter().map(show).collect();
            expected.iter().chain(&["Ready True "]).all(|condition| shown.iter().any(|it| it == condition))
        });
    };
    host.set(|machine| machine.update_server_fails = true).start();
    has(["HostUpgrades Unknown UpgradeFailed", "HostUpgradesReboot Unknown UpgradeFailed"]);
    host.set(|machine| machine.update_server_fails = false).run(&["check"]);
    has(["HostUpgrades True UpToDate", "HostUpgradesReboot False UpToDate"]);
    lab.plane.kubectl(
        &["--namespace", "host-upgrader", "annotate", "lease", &lab.pool, "host-upgrader/pause=by kubectl"],
        "",
    );
    host.offer(NEW).run(&["check"]);
    has(["HostUpgrades False RebootRequired", "HostUpgradesReboot True RebootRequired"]);
    let annotations = lab.node(host.waits_for("(by kubectl)"))["metadata"]["annotations"].take();
    assert_eq!([&annotations["host-upgrader/running"], &annotations["host-upgrader/pending"]], [OLD, NEW]);
    lab.admin(&["resume"]);
    goes_down(&host);
    has(["HostUpgrades False RebootRequired", "HostUpgradesReboot True Rebooting"]);
    comes_up(&host).finishes(1);
    has(["HostUpgrades True UpToDate", "HostUpgradesReboot False Rebooted"]);
    let described = lab.plane.kubectl(&["describe", "node", &host.name], "");
    assert!(
        ["UpgradeStarted", "Rebooting for", "UpgradeFinished"].iter().all(|event| described.contains(event)),
        "{described}"
    );

    eventually("the last write", || {
        text(&lab.node(&host), "/metadata/annotations/host-upgrader~1status") == "Idle: up to date"
    });
    let before = lab.plane.audit(&host.name).len();
    pause(5.0);
    assert_eq!(without_log_of_fixes(lab.plane.audit(&host.name).split_off(before)), [] as [Value; 0]);
}

#[test]
fn metrics_and_alert_rules_satisfy_promtool() {
    let (port, promtool) = (free_port(), tool("promtool"));
    let host = Host::alone(&format!("metrics.listen = '127.0.0.1:{port}'"));
    host.run(&["pause", "--reason", "a \"quote\" and a \\"]);
    host.upgrade().waits_for("paused");
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let metrics = RUNTIME
        .block_on(async { client.get(format!("http://127.0.0.1:{port}/metrics")).send().await?.text().await })
        .unwrap();
    assert!(
        metrics.contains(r#"(a \"quote\" and a \\)"#) && metrics.contains("host_upgrader_reboot_required{pool=\"\"} 1"),
        "{metrics}"
    );
    host.write("metrics", &metrics);
    Output::of(
        Command::new(&promtool)
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(host.root.join("metrics")).unwrap()),
    )
    .expect(0, "");
    Output::of(Command::new(&promtool).args(["check", "rules"]).arg(project().join("config/alerts.yaml")))
        .expect(0, "SUCCESS");
    Output::of(Command::new(&promtool).args(["test", "rules"]).arg(project().join("tests/alerts.yaml")))
        .expect(0, "SUCCESS");
    let rules = std::fs::read_to_string(project().join("config/alerts.yaml")).unwrap();
    // These are there only with monthly windows, and with a fix that is held back.
    let rules = rules
        .replace("host_upgrader_last_monthly_window_timestamp_seconds", "")
        .replace("host_upgrader_fix_needs_admin", "");
    let used = rules.split([' ', '(', ')', '[', '{', '\n']).filter(|word| word.starts_with("host_upgrader_"));
    assert!(used.into_iter().all(|metric| metrics.contains(&format!("# TYPE {metric} gauge"))));
}

#[test]
fn webhooks_are_sent_and_a_dead_one_neither_delays_the_rollout_nor_shows_its_secret() {
    let lab = Lab::new();
    let (generic, slack, silent) = (Web::answering(200, ""), Web::answering(200, ""), Web::silent());
    let host = lab.host(&format!(
        "notify.webhooks = ['{}/hunter2', '{}', 'http://127.0.0.1:1/hunter2']\nnotify.slack = ['{}']\nhealth.timeout = '1s'",
        silent.url, generic.url, slack.url
    ));
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget");
    lab.admin(&["pause", "--reason", "<!channel>"]);
    host.logs("A webhook was not delivered: http://127.0.0.1:1/…");
    lab.unprotect("guarded");
    host.set(|machine| machine.kubelet = machine::Kubelet::NotReadyAfterBoot);
    lab.admin(&["resume"]);
    lab.set_ready(host.waits_for("not healthy"), true);
    lab.admin(&["resume"]);
    let events = || {
        generic
            .requests()
            .iter()
            .map(|(_, body)| serde_json::from_str::<Value>(body).unwrap()["event"].clone())
            .filter(|event| event != "Steered")
            .collect::<Vec<_>>()
    };
    eventually("every event", || {
        events() == ["UpgradeStarted", "GaveWay", "UpgradeStarted", "UpgradeFailed", "UpgradeFinished"]
    });
    assert!(
        slack.requests().iter().any(|(_, body)| body.contains("&lt;!channel&gt;")) && !silent.requests().is_empty()
    );
    assert!(!(host.log() + &host.run(&["config"]).stdout + &host.run(&["doctor"]).stdout).contains("hunter2"));
}
