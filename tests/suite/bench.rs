//! `make bench`: the figures of `docs/performance.md`. Pods take 1 s to end, a reboot 2 s, and `settle` is 0.

use crate::lab::{
    api::text,
    control_plane::{CONTROLLERS, ControlPlane},
    process::{Process, tool},
    *,
};
use futures_util::{StreamExt, stream};
use nix::sys::signal::Signal;
use reqwest::Method;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

fn two_second_reboots(host: &Host) -> &Host {
    host.set(|machine| machine.boot_time = Duration::from_secs(2))
}

fn kubectl_drain(lab: &Lab, host: &Host) -> Process {
    let mut command = Process::command(&tool("kubectl"));
    command.arg("--kubeconfig").arg(lab.plane.file("admin.kubeconfig")).arg("--cache-dir").arg(lab.plane.file("cache"));
    command.args(["drain", "--force", &host.name]);
    Process::spawn(command, &lab.plane.file("drain.log"))
}

fn create_all(lab: &Lab, path: &str, objects: impl Iterator<Item = Value>) {
    let create = async |object| assert_eq!(lab.api.insist(Method::POST, path, Some(&object)).await.0, 201);
    RUNTIME.block_on(stream::iter(objects).for_each_concurrent(8, create));
}

#[test]
#[ignore = "run by `make bench`"]
fn dead_time() {
    let lab = Lab::private();
    let hosts = lab.hosts::<10>("");
    lab.admin(&["pause"]);
    for host in &hosts {
        (0..4).for_each(|number| _ = lab.pod(host, &format!("{}-{number}", host.name), json!({})));
        two_second_reboots(host).upgrade().waits_for("paused");
    }
    pause(3.0);
    lab.admin(&["resume"]);
    lab.all_upgrade(&hosts.each_ref());
    let mut reboots = hosts.each_ref().map(|host| host.reboots().remove(0));
    reboots.sort_by_key(|reboot| reboot.at);
    // From one node's boot to the next one's reboot request, less the second that its pods take.
    let gaps = reboots.windows(2).map(|pair| (pair[1].at - pair[0].back.unwrap()).as_secs_f64() - 1.0);
    let gaps: Vec<_> = gaps.collect();
    println!("\ndead time per node: {:.2} s, the mean of {gaps:.2?}", gaps.iter().sum::<f64>() / gaps.len() as f64);
    println!("binary: {:.2} MiB", std::fs::metadata(&*host::BINARY).unwrap().len() as f64 / 1_048_576.0);
}

#[test]
#[ignore = "run by `make bench`"]
fn full_node() {
    drain_full_node(Controllers::Stopped);
    drain_full_node(Controllers::Running);
}

/// Running ones replace the evicted pods, on the same cores as the API server and the daemon.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Controllers {
    Stopped,
    Running,
}

fn drain_full_node(controllers: Controllers) {
    let lab = Lab::on(Arc::new(ControlPlane::start().with_controllers()), &[]);
    let before_each_drain = || {
        pause(10.0);
        if controllers == Controllers::Stopped {
            CONTROLLERS.iter().for_each(|name| lab.plane.signal(name, Signal::SIGSTOP));
        }
    };
    let [host, _peer] = lab.hosts("update.source = 'sentinel'");
    for number in 0..10 {
        lab.workload(
            "deployments",
            &format!("app{number}"),
            11,
            json!({ "spec": { "nodeSelector": { "kubernetes.io/hostname": host.name } } }),
        );
    }
    two_second_reboots(&host).start().becomes_idle();
    before_each_drain();
    let (before, staged) = (lab.plane.audit(&host.name).len(), Instant::now());
    host.write("run/reboot-required", "");
    eventually("the shutdown", || host.lock().is_down);
    let (ours, requests) = ((host.reboots()[0].at - staged).as_secs_f64(), lab.plane.audit(&host.name).len() - before);
    CONTROLLERS.iter().for_each(|name| lab.plane.signal(name, Signal::SIGCONT));
    assert!(host.finishes(1).reboots()[0].pods.is_empty());
    eventually("the pods to be back", || host.lock().pods.len() == 110);
    before_each_drain();
    let (started, mut drain) = (Instant::now(), kubectl_drain(&lab, &host));
    eventually("kubectl", || !drain.is_running());
    assert!(host.lock().pods.is_empty());
    let theirs = started.elapsed().as_secs_f64();
    println!(
        "\n110 pods, controllers {controllers:?}: {ours:.2} s and {requests} requests; kubectl {theirs:.1} s ({:.1} times)",
        theirs / ours
    );
}

#[test]
#[ignore = "run by `make bench`"]
fn budget_opening() {
    let lab = Lab::private();
    let hosts = lab.hosts::<2>("");
    let set_budget = |name: &str, allowed: u32| {
        let status = json!({ "observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 2 });
        lab.api.patch(
            &lab.path("policy", &format!("poddisruptionbudgets/{name}-budget/status")),
            json!({ "status": status }),
        );
    };
    let measure = |host: &Host, start: &dyn Fn() -> Option<Process>| {
        let names = (0..12).map(|number| format!("{}-{number}", host.name)).collect::<Vec<_>>();
        for name in &names {
            lab.protected_pod(host, name);
            set_budget(name, 0);
        }
        let (_drain, mut dice) = (start(), fastrand::Rng::with_seed(1));
        let delays = names.iter().map(|name| {
            pause(1.5 + dice.f64() * 5.0);
            let opened = Instant::now();
            set_budget(name, 1);
            let is_evicted =
                |pod: &Value| text(pod, "/metadata/name") == name && pod["metadata"]["deletionTimestamp"].is_string();
            eventually("the eviction", || host.lock().pods.values().any(is_evicted));
            opened.elapsed().as_secs_f64()
        });
        delays.sum::<f64>() / 12.0
    };
    let ours = measure(&hosts[0], &|| Some(hosts[0].upgrade()).and(None));
    let theirs = measure(&hosts[1], &|| Some(kubectl_drain(&lab, &hosts[1])));
    println!("\nbudget opening to eviction, mean of 12: {ours:.3} s; kubectl drain {theirs:.1} s");
}

fn images() -> Value {
    let image = |number| json!({ "names": [format!("registry.example.com/team/app-{number}@sha256:{number:064}"), format!("registry.example.com/team/app-{number}:v1.2.3")], "sizeBytes": 123_456_789 });
    (0..50).map(image).collect()
}

fn memory(host: &Host) -> f64 {
    host.lock().daemon.as_ref().unwrap().peak_memory()
}

#[test]
#[ignore = "run by `make bench`"]
fn idle() {
    let lab = Lab::private();
    let [quiet, shaken] = lab.hosts("update.schedule = '@yearly'");
    quiet.start().becomes_idle();
    shaken.start().becomes_idle();
    pause(10.0);
    let (requests, started) = (lab.plane.audit(&quiet.name).len(), Instant::now());
    let mut sizes = vec![memory(&shaken)];
    for reconnect in 1..=100 {
        shaken.network().reset();
        pause(5.0);
        sizes.extend([10, 100].contains(&reconnect).then(|| memory(shaken.becomes_idle())));
    }
    pause(620.0 - started.elapsed().as_secs_f64());
    println!("\nidle RSS at start, after 10 and after 100 reconnects: {sizes:.1?} MiB");
    println!("idle requests: {} in 620 s", lab.plane.audit(&quiet.name).len() - requests);
}

#[test]
#[ignore = "run by `make bench`"]
fn on_watch() {
    let lab = Lab::private();
    let host = lab.host("");
    host.upgrade().finishes(1);
    pause(10.0);
    let requests = lab.plane.audit(&host.name).len();
    pause(300.0);
    let requests = lab.plane.audit(&host.name).len() - requests;
    println!("\non watch: {:.1} MiB, and {requests} requests in 300 s", memory(&host));
}

#[test]
#[ignore = "run by `make bench`"]
fn peak_memory() {
    let lab = Lab::private();
    let host = lab.host("rollout.max-unavailable = '1%'");
    let status = json!({ "images": images(), "conditions": [kubelet::condition("Ready", true)] });
    let node = |number| json!({ "metadata": { "name": format!("n{number}"), "labels": { "host-upgrader/pool": lab.pool } }, "status": status });
    create_all(&lab, "/api/v1/nodes", (1..5000).map(node));
    let environment: Vec<_> =
        (0..40).map(|number| json!({ "name": format!("SETTING_{number}"), "value": "x".repeat(60) })).collect();
    let spec = json!({ "nodeName": host.name, "containers": [{ "name": "main", "image": "lab", "env": environment }] });
    create_all(&lab, &lab.path("", "pods"), (0..250).map(|number| evictable(&format!("p{number}"), &spec)));
    host.set(|machine| machine.logind = machine::Logind::AcceptsAndStaysUp).upgrade().waits_for("the host to go down");
    let size = |path: &str| lab.api.get(path).to_string().len() / 1000;
    println!("\npeak RSS with 5,000 Nodes of {} kB and 250 pods: {:.1} MiB", size("/api/v1/nodes/n1"), memory(&host));
}

#[test]
#[ignore = "run by `make bench`"]
fn peak_memory_with_large_pods() {
    let lab = Lab::private();
    let [mut host, _peer] = lab.hosts("");
    host.pod_runner = None;
    let environment = [json!({ "name": "SETTING", "value": "x".repeat(100_000) })];
    let spec = json!({ "nodeName": host.name, "containers": [{ "name": "main", "image": "lab", "env": environment }] });
    let pod = |number| json!({ "metadata": { "name": format!("p{number}") }, "spec": spec });
    create_all(&lab, &lab.path("", "pods"), (0..400).map(pod));
    for number in 0..400 {
        lab.api.patch(
            &format!("{}/status", lab.pod_path(&format!("p{number}"))),
            json!({ "status": { "phase": "Succeeded" } }),
        );
    }
    // Waiting for it starts a watch beside the lists.
    let spec = json!({ "nodeName": host.name, "containers": [{ "name": "main", "image": "lab" }] });
    lab.api.create(&lab.path("", "pods"), evictable("last", &spec));
    host.set(|machine| machine.logind = machine::Logind::AcceptsAndStaysUp).upgrade().waits_for("evicted pods to end");
    pause(5.0);
    lab.api.delete(&lab.pod_path("last"));
    host.waits_for("the host to go down");
    println!("\npeak RSS with 400 finished pods of 100 kB: {:.1} MiB", memory(&host));
}

/// Nodes of 9 kB, each with all the details and the history that it may have.
#[test]
#[ignore = "run by `make bench`"]
fn report_of_5000() {
    let lab = Lab::private();
    let host = lab.host("");
    host.upgrade().finishes(1);
    lab.shows(&["history", "--node", &host.name], NEW);
    host.kill();
    let package = |number| json!({ "name": format!("library-{number}"), "version": "1.2.3-4+deb12u5", "since": "2026-12-01T00:00:00Z", "cves": [format!("CVE-2026-{}", 10_000 + number)] });
    lab.edit_details(&host, |details| details["packages"] = (0..70).map(package).collect());
    let mut model = lab.node(&host);
    model["status"]["images"] = images();
    let node = |number| {
        let metadata = json!({ "name": format!("n{number}"), "labels": model["metadata"]["labels"], "annotations": model["metadata"]["annotations"] });
        json!({ "metadata": metadata, "status": model["status"] })
    };
    create_all(&lab, "/api/v1/nodes", (1..5000).map(node));
    // 400 days of seven fixes a day.
    #[expect(clippy::disallowed_methods)]
    let now = jiff::Timestamp::now();
    let fix = |number: i64| {
        let fixed = now - jiff::SignedDuration::from_hours(24 * (number / 7));
        let ids = [0, 1, 2].map(|id| format!("CVE-2025-{}", 10_000 + 3 * number + id));
        let fix = json!({ "version": 1, "source": "old", "number": "1.2.3-4", "packages": ["old"], "cves": ids, "seen": fixed - jiff::SignedDuration::from_hours(30), "fixed": fixed });
        (format!("fixed-{}-{number}", fixed.as_second()), json!(fix.to_string()))
    };
    let log = format!("/api/v1/namespaces/host-upgrader/configmaps/{}.fixes.log", lab.pool);
    lab.api.patch(&log, json!({ "data": (0..2800).map(fix).collect::<Value>() }));
    let formats = ["", "--json", "--csv", "--html"];
    let reports = ["", "--since 400d"].map(|since| formats.map(|format| format!("report {since} {format}")));
    for command in reports.iter().flatten().map(String::as_str).chain(["status"]) {
        let command = &command.split_whitespace().collect::<Vec<_>>();
        let (log, started) = (lab.plane.file(&command.concat()), Instant::now());
        let (mut process, mut peak) = (Process::spawn(lab.admin_command(command), &log), 0.0);
        while process.is_running() {
            peak = process.peak_memory().max(peak);
            pause(0.02);
        }
        let printed = std::fs::read_to_string(log).unwrap();
        if command.ends_with(&["400d", "--html"]) {
            std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/report-of-5000.html"), &printed).unwrap();
        }
        assert!(
            ["5000", "5,000", "4900"].iter().any(|it| printed.contains(it)) || printed.lines().count() > 5000,
            "{printed:.300}"
        );
        println!(
            "\n{command:?} of 5,000 Nodes: {:.1} s, {peak:.0} MiB, {} MB printed",
            started.elapsed().as_secs_f64(),
            printed.len() / 1_000_000
        );
    }
}

#[test]
#[ignore = "run by `make bench`"]
fn estimate_of_the_end() {
    for slots in [1, 3] {
        let lab = Lab::private();
        let hosts = lab.hosts::<13>(&format!("rollout.max-unavailable = {slots}"));
        hosts.iter().for_each(|host| _ = two_second_reboots(host).upgrade());
        let done = || hosts.iter().filter(|host| !host.history().is_empty()).count();
        eventually("three nodes", || done() >= 3);
        #[expect(clippy::disallowed_methods)]
        let (asked, now) = (Instant::now(), jiff::Timestamp::now());
        let said: jiff::Timestamp = text(&lab.admin(&["status", "--json"]).json(), "/pool/finishes").parse().unwrap();
        eventually("the rest", || done() == hosts.len());
        println!(
            "\n13 nodes, {slots} slots, after three: said {:.1} s, took {:.1} s",
            said.duration_since(now).as_secs_f64(),
            asked.elapsed().as_secs_f64()
        );
    }
}

fn evictable(name: &str, spec: &serde_json::Value) -> serde_json::Value {
    json!({ "metadata": { "name": name, "labels": { "host-upgrader/drain": "evict" } }, "spec": spec })
}
