//! Commands act on the cluster and the pool that were meant, and their advice does no harm.

use crate::lab::{api::text, machine::Kubelet, *};
use std::{fs, io::Write, process::Command};

fn is_paused(lab: &Lab) -> bool {
    lab.api.get(&lab.lease_path())["metadata"]["annotations"]["host-upgrader/pause"].is_string()
}

/// An admin's machine, with the plugin in its path.
struct Laptop(tempfile::TempDir);

impl Laptop {
    fn new() -> Self {
        let home = process::scratch();
        for (program, name) in
            [(host::BINARY.clone().into(), "kubectl-host_upgrader"), (process::tool("kubectl"), "kubectl")]
        {
            std::os::unix::fs::symlink(program, home.path().join(name)).unwrap();
        }
        Self(home)
    }

    fn save(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn run(&self, kubeconfigs: &str, line: &str) -> Output {
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().env("PATH", self.0.path()).env("KUBECONFIG", kubeconfigs).current_dir(self.0.path());
        Output::of(shell.args(["-c", line]))
    }
}

/// The admin's, with every entry under this name.
fn kubeconfig_named(lab: &Lab, name: &str) -> Value {
    let mut config: Value = serde_json::from_slice(&fs::read(lab.plane.file("admin.kubeconfig")).unwrap()).unwrap();
    ["clusters", "users", "contexts"].iter().for_each(|list| config[list][0]["name"] = json!(name));
    (config["contexts"][0]["context"], config["current-context"]) =
        (json!({ "cluster": name, "user": name }), json!(name));
    config
}

#[test]
fn the_plugin_pauses_the_cluster_that_kubectl_talks_to() {
    let (staging, laptop) = (Lab::new(), Laptop::new());
    let production = Lab::named(&staging.pool, std::sync::Arc::new(control_plane::ControlPlane::start()), &[]);
    laptop.save("choice", "current-context: staging");
    laptop.save("production", kubeconfig_named(&production, "production").to_string());
    laptop.save("staging", kubeconfig_named(&staging, "staging").to_string());
    let (files, pause) =
        ("missing:choice::production:staging", format!("kubectl host-upgrader pause --root . --pool {}", staging.pool));
    laptop.run(files, "kubectl config current-context").expect(0, "staging");
    laptop.run(files, &pause).expect(0, "Context: staging");
    assert!(is_paused(&staging) && !is_paused(&production));
    let said = laptop.run(files, &format!("{pause} --context production")).expect(0, "Context: production").stdout;
    laptop.run(files, said.split('`').nth(1).unwrap()).expect(0, "Resumed");
    assert!(is_paused(&staging) && !is_paused(&production));
    laptop.run(files, &format!("{pause} --context prod")).expect(1, "no context \"prod\"");
}

#[test]
fn a_kubeconfig_that_kubectl_reads_is_read() {
    let (lab, laptop) = (Lab::new(), Laptop::new());
    laptop.save("plain", kubeconfig_named(&lab, "lab").to_string());
    let yaml = laptop.run("plain", "kubectl config view --raw").expect(0, "server:").stdout;
    let utf16: Vec<u8> = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        yaml.replace('\n', "\r\n"),
        format!("\u{feff}# Saved on Windows\n---\n{yaml}...\n"),
        format!("{yaml}---\n"),
        format!("{yaml}---\ncurrent-context: second document\n"),
        format!("current-context: replaced\n{yaml}"),
        yaml.replace(
            "    server:",
            "    insecure-skip-tls-verify: null\n    proxy-url:\n    extensions: null\n    server:",
        ),
        yaml.replace("    server:", "    insecure-skip-tls-verify: no\n    server:"),
        yaml.replace("clusters:\n", "clusters:\n- name: empty\n  cluster:\n    server:\n- null\n"),
        yaml.replace("contexts:\n", "contexts:\n- name: half\n  context: {cluster: null, user: ~}\n"),
        yaml.replace("    cluster: lab", "    <<: {cluster: lab}"),
        serde_json::to_string_pretty(&kubeconfig_named(&lab, "lab")).unwrap().replace("  ", "\t"),
    ];
    for (number, contents) in texts.map(String::into_bytes).into_iter().chain([utf16]).enumerate() {
        let file = format!("case-{number}");
        laptop.save(&file, contents);
        laptop.run(&file, "kubectl get --raw /readyz").expect(0, "ok");
        laptop
            .run(&file, &format!("kubectl host-upgrader status --root . --pool {}", lab.pool))
            .expect(0, "Context:  lab");
    }
}

#[test]
fn a_hint_can_be_pasted_and_every_pool_can_be_paused() {
    let (plane, laptop) = (std::sync::Arc::new(control_plane::ControlPlane::start()), Laptop::new());
    let [default, gpu] = ["default-pool", "gpu"].map(|pool| Lab::named(pool, plane.clone(), &[]));
    gpu.apply_manifest(&["--pool", "default"]);
    laptop.save("config", kubeconfig_named(&gpu, "lab").to_string());
    let plugin = |arguments: &str| laptop.run("config", &format!("kubectl host-upgrader {arguments} --root ."));
    plugin("pause").expect(0, "does not pause the other pools: default-pool, gpu");
    plugin("pause --all-pools").expect(0, "Pool gpu is paused");
    let shown = plugin("status --pool gpu").expect(0, "Others:   default, default-pool").stdout;
    laptop.run("config", shown.split('`').nth(1).unwrap()).expect(0, "Resumed pool gpu");
    plugin("status").expect(0, "Paused:");
    assert!(is_paused(&default) && !is_paused(&gpu));
    plugin("status --all-pools").expect(0, "gpu").says(" --pool default-pool`");
    let all: Value = serde_json::from_str(&plugin("status --all-pools --json").stdout).unwrap();
    let pauses = all["pools"].as_array().unwrap().iter().map(|pool| (pool["name"].as_str(), pool["pause"].is_object()));
    assert!(pauses.eq([(Some("default"), true), (Some("default-pool"), true), (Some("gpu"), false)]), "{all}");

    let [host, other] = [&gpu, &default].map(|lab| lab.host(""));
    other.start();
    eventually("the other pool to be found", || host.run(&["status"]).stdout.contains("Others:   default-pool"));
    host.run(&["pause", "--all-pools"]).expect(0, "Pool default-pool is paused");
    plugin("resume --all-pools").expect(0, "Resumed pool gpu");
    assert!(!is_paused(&default));
}

#[test]
fn check_and_reboot_reach_the_nodes_of_a_selector_and_no_other() {
    let lab = Lab::new();
    let hosts = lab.hosts("");
    let [first, second, other] = hosts.each_ref().map(|host| lab.is_joined_by(host.start()));
    [first, second].iter().for_each(|host| lab.label(host, "rack", "a"));
    lab.shows(&["check", "-l", "rack=a"], "2 nodes of pool");
    lab.admin(&["reboot", "-l", "rack=b", "--yes"]).expect(1, "has those labels");
    lab.admin(&["reboot", "--all"]).expect(1, "add --yes").says("Reboot 3 nodes");
    other.run(&["reboot", "--all", "--yes"]).expect(1, "a node cannot steer its pool");
    lab.admin(&["reboot", "-l", "rack=a", "--yes"]).expect(0, "2 nodes of pool");
    eventually("both turns", || [first, second].iter().all(|host| host.history().len() == 1));
    assert_eq!((hosts.each_ref().map(|host| host.reboots().len()), lab.most_out()), ([1, 1, 0], 1));
    lab.shows(&["history", "--commands"], "reboot of 2 nodes");
}

#[test]
fn a_policy_that_is_printed_and_applied_is_the_same_policy() {
    let lab = Lab::new();
    let text = "  # Öl: \"a\" --- \u{2028}b: c\n[rollout]\r\nsoak = '1h'\n\n";
    let printed = lab.admin(&["policy", "print", &lab.save("policy.toml", text)]).expect(0, "kind: ConfigMap").stdout;
    lab.plane.kubectl(&["apply", "--validate=false", "-f", "-"], &printed);
    let shown: Value = serde_json::from_str(&lab.admin(&["policy", "--json"]).stdout).unwrap();
    assert_eq!(
        (shown["text"].as_str().unwrap().replace('\r', ""), &shown["mistake"]),
        (text.replace('\r', ""), &Value::Null)
    );
    lab.admin(&["policy", "print", &lab.save("typo.toml", "rollout.saok = '1h'")]).expect(78, "soak");
}

#[test]
fn a_new_node_catches_up_outside_the_window_once_its_pod_is_gone() {
    let lab = Lab::new();
    let [old, new] = lab.hosts("rollout.new-nodes = 'catch-up'");
    lab.all_upgrade(&[old.upgrade()]);
    lab.set_policy(&window_in(6));
    lab.pod(&new, "early", json!({}));
    new.upgrade().waits_for("window").has_not_rebooted();
    lab.api.delete(&lab.pod_path("early"));
    assert_eq!(new.finishes(1).version(), NEW);
}

#[test]
fn resume_asks_only_on_a_terminal_and_only_while_the_fault_stands() {
    let lab = Lab::new();
    let host = lab.host("health.timeout = '1s'");
    let on_terminal = |answer: &str| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut keyboard = fs::File::from(terminal.master);
        writeln!(keyboard, "{answer}").unwrap();
        Output::of(lab.admin_command(&["resume"]).stdin(terminal.slave))
    };
    host.set(|machine| machine.kubelet = Kubelet::NotReadyAfterBoot).upgrade().waits_for("not healthy after");
    on_terminal("n").expect(1, "is still not Ready").says("stays banned unless").says("Nothing was changed");
    assert_eq!(text(&lab.record(), "/halt/node"), host.name);
    lab.set_ready(&host, true);
    on_terminal("n").expect(0, "Cleared the halt");
    host.finishes(1);
    assert!(lab.record()["failed"].is_null());
}

#[test]
fn a_reason_from_the_cluster_is_bounded_and_cannot_steer_a_terminal_even_as_json() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget");
    let reason = format!("\u{9b}2J\u{202e}{}", "x".repeat(200_000));
    lab.api.patch(&lab.lease_path(), json!({ "metadata": { "annotations": { "host-upgrader/pause": reason } } }));
    host.waits_for("the pool is paused");
    for command in ["status", "history"] {
        let printed = host.run(&[command, "--json"]).says("xxx").stdout;
        assert!(printed.len() < 10_000 && !printed.contains(['\u{9b}', '\u{202e}']), "{printed:.300}");
    }
}

#[test]
fn an_order_is_heard_at_once_after_the_lease_is_made_again() {
    let lab = Lab::private();
    let host = lab.host("");
    host.start().becomes_idle();
    let expedite = |reason: &str| {
        lab.admin(&["expedite", "--until", "1h", "--reason", reason]).expect(0, "");
        eventually(reason, || host.status()["emergency"]["reason"] == reason);
    };
    expedite("first");
    lab.api.delete(&lab.lease_path());
    lab.apply_manifest(&[]);
    pause(1.0);
    expedite("second");
}

#[test]
fn status_still_says_who_paused_after_a_resume_that_keeps_the_pause() {
    let lab = Lab::new();
    lab.is_joined_by(lab.host("").start());
    lab.admin(&["pause"]).expect(0, "paused");
    lab.admin(&["resume", "--keep-pause"]).expect(0, "still paused");
    assert!(lab.admin(&["status", "--json"]).json()["pool"]["paused_by"].is_object());
}
