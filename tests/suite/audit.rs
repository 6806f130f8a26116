//! Who did what, and what each turn changed.

use crate::lab::{api::text, web::Web, *};

pub fn events(webhook: &Web, name: &str) -> Vec<Value> {
    let bodies = webhook.requests().into_iter().map(|(_, body)| serde_json::from_str::<Value>(&body).unwrap());
    bodies.filter(|body| body["event"] == name).collect()
}

#[test]
fn every_command_that_steers_leaves_who_when_and_why() {
    let (lab, webhook) = (Lab::new(), Web::answering(200, ""));
    let host = lab.host(&format!("notify.webhooks = ['{}']\n{}", webhook.url, window_in(6)));
    host.start().becomes_idle();
    lab.shows(&["status"], "1 of 1 up to date");
    let (policy, node) = (lab.save("policy.toml", "rollout.soak = '1h'"), &*host.name);
    let rounds = lab.save(
        "rounds.toml",
        "version = 1\npool = 'a'\n[[round]]\nname = 'r'\nfinished = 2020-01-01T00:00:00Z\nrelease = '1'",
    );
    let commands: [&[&str]; 12] = [
        &["pause"],
        &["maintain", "--node", node],
        &["maintain", "--node", node, "--cancel"],
        &["reboot", "--node", node],
        &["reboot", "--node", node, "--cancel"],
        &["policy", "set", &policy],
        &["policy", "unset"],
        &["expedite", "--until", "1h"],
        &["expedite", "--cancel"],
        &["approve", &rounds],
        &["unpause"],
        &["release", node, "--yes"],
    ];
    for (number, command) in commands.iter().enumerate() {
        lab.cordon(&host, command[0] == "release");
        let output = lab
            .person("admin", &[command, &["--pool", &lab.pool, "--reason", &format!("why {number}")][..]].concat())
            .expect(0, "");
        assert!(!output.stderr.contains("could not be recorded"), "{}", output.stderr);
        if number == 0 {
            lab.admin(&["status"]).says("By:       admin (alex), ");
        }
    }
    host.run(&["pause", "--node", "--reason", "why 12"]).expect(0, "is paused");
    let log = lab.admin(&["history", "--commands", "--json"]).json()["commands"].take();
    let reasons: Vec<_> = log.as_array().unwrap().iter().map(|command| text(command, "/reason").to_owned()).collect();
    assert_eq!(reasons, (0..13).map(|number| format!("why {number}")).collect::<Vec<_>>());
    assert_eq!(text(&log[12], "/user"), format!("system:node:{node}"));
    eventually("each webhook, once", || events(&webhook, "Steered").len() == 13);
    let said = format!("admin (alex) ran pause on pool {}: why 0", lab.pool);
    host.logs(&said);
    assert!(lab.plane.kubectl(&["get", "events", "-n", "host-upgrader"], "").contains(&said));

    let alone = Host::alone("");
    alone.run(&["pause", "--reason", "audit"]).expect(0, "");
    alone.run(&["history", "--commands"]).expect(0, "audit");
}

#[test]
fn a_turn_leaves_its_versions_and_its_result_everywhere_also_while_it_is_failed() {
    let (lab, webhook) = (Lab::new(), Web::answering(200, ""));
    let host =
        lab.host(&format!("notify = {{ cluster = 'east', webhooks = ['{}'] }}\nhealth.timeout = '1s'", webhook.url));
    host.set(|machine| machine.kubelet = machine::Kubelet::NotReadyAfterBoot).upgrade().waits_for("not healthy after");
    let (history, versions) = (["history", "--node", &host.name], format!("[{OLD} -> {NEW}]"));
    lab.shows(&history, &versions).says(" failed ");
    lab.admin(&["reboot", "--node", &host.name]).expect(0, "nothing happens for now, since it waits for");
    lab.admin(&["reboot", "--node", &host.name, "--cancel"]);
    lab.set_ready(&host, true);
    lab.admin(&["resume"]);
    host.finishes(1).logs(&format!("Back in service after its failure {versions}"));
    eventually("the webhook", || !events(&webhook, "UpgradeFinished").is_empty());
    let finished = events(&webhook, "UpgradeFinished").remove(0);
    let fields = ["/cluster", "/target", "/result", "/before", "/after"].map(|field| text(&finished, field));
    assert_eq!(fields, ["east", NEW, "failed", OLD, NEW]);

    host.kill();
    std::fs::remove_dir_all(host.root.join("var/lib/host-upgrader")).unwrap();
    host.set(|machine| machine.kubelet = machine::Kubelet::Healthy).start().run(&["reboot"]);
    lab.shows(&history, "a requested reboot").says(&versions);
    lab.admin(&["history"]).expect(0, "add --node NAME");
}

#[test]
fn a_viewer_can_see_and_someone_on_call_can_also_steer() {
    let lab = Lab::private();
    let [host, _peer] = lab.hosts("");
    host.start().becomes_idle();
    for user in ["stranger", "viewer", "on-call"] {
        lab.plane.credentials(user, "people");
        if user != "stranger" {
            let (role, subject) = (format!("host-upgrader:{user}"), format!("--user={user}"));
            lab.plane.kubectl(&["create", "clusterrolebinding", user, "--clusterrole", &role, &subject], "");
            lab.plane.kubectl(&["create", "rolebinding", user, "-n", "host-upgrader", "--role", &role, &subject], "");
        }
    }
    let run = |user, command: &[&str]| lab.person(user, &[command, &["--pool", &lab.pool]].concat());
    run("stranger", &["status"]).expect(3, "ask a cluster admin for the role host-upgrader:viewer");
    eventually("the roles", || run("on-call", &["status"]).stdout.contains("1 of 1 up to date"));
    for command in
        [&["status"][..], &["report"], &["policy"], &["history", "--node", &host.name], &["history", "--commands"]]
    {
        run("viewer", command).expect(0, "");
    }
    let node = ["--node", &host.name];
    for command in [
        &["pause"][..],
        &["reboot", node[0], node[1]],
        &["reboot", node[0], node[1], "--cancel"],
        &["resume"],
        &["check", node[0], node[1]],
    ] {
        run("viewer", command).expect(1, "host-upgrader:on-call");
        assert!(!run("on-call", command).expect(0, "").stderr.contains("could not be recorded"));
    }
    run("on-call", &["expedite", "--until", "1h", "--reason", "x"]).expect(1, "needs the right to write ConfigMaps");
}

#[test]
fn a_single_run_says_whether_it_has_changed_anything_and_can_be_given_a_time() {
    let host = Host::alone("gates.command = 'false'");
    let once =
        |code, options: &[&str]| host.run(&[&["run", "--once", "--json"], options].concat()).expect(code, "").json();
    let gist = |result: Value| (text(&result, "/result").to_owned(), result["changed"] == true);
    assert_eq!(gist(once(0, &[])), ("up-to-date".into(), false));
    host.offer(NEW);
    assert_eq!(gist(once(4, &["--timeout", "2s"])), ("held-up".into(), false));
    host.configure("");
    assert_eq!(gist(once(5, &[])), ("rebooting".into(), true));
    eventually("the boot", || host.reboots().iter().any(|reboot| reboot.back.is_some()));
    assert_eq!([gist(once(0, &[])).1, gist(once(0, &[])).1], [true, false]);
}
