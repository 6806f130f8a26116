//! `make demo`

use crate::lab::{control_plane::*, *};
use std::{sync::Arc, time::Instant};

#[test]
#[ignore = "run by `make demo`"]
fn three_nodes_upgrade_through_an_api_outage() {
    println!(
        "\nStarting etcd, kube-apiserver (Node, RBAC, NodeRestriction), the controller manager and the scheduler."
    );
    let lab = Lab::named("demo", Arc::new(ControlPlane::start().with_controllers()), &[]);
    println!("Applied `host-upgrader manifest`.");
    let hosts = ["node-a", "node-b", "node-c"].map(|name| lab.host_named(name, "health.settle = '2s'"));
    lab.workload("deployments", "web", 6, json!({ "metadata": { "annotations": { kubelet::ENDS_AFTER: "2" } } }));
    lab.budget("web", 5);
    println!("Three simulated hosts run Flatcar {OLD}, and six web pods whose budget needs five.");
    println!("Release {NEW} is out. Starting the real daemon on each, with only its kubelet's certificate.\n");

    let started = Instant::now();
    let say = |who: &str, what: &str| println!("{:5.1}s  {who:6}  {what}", started.elapsed().as_secs_f64());
    let mut told = [(0, 0); 3];
    let mut narrate_until = |what: &str, done: &dyn Fn() -> bool| {
        eventually(what, || {
            let is_done = done();
            for (host, (lines, boots)) in hosts.iter().zip(&mut told) {
                for line in host.log().lines().skip(*lines) {
                    *lines += 1;
                    if line.contains("takes updates from") && std::mem::replace(boots, host.lock().boots) > 0 {
                        say(&host.name, &format!("=== booted {} ===", host.version()));
                    } else if let Some((_, text)) = line.split_once("INFO ").or(line.split_once("WARN ")) {
                        let undated = text
                            .split_once(" since ")
                            .and_then(|(head, rest)| Some(format!("{head}{}", rest.split_once(" UTC")?.1)));
                        say(&host.name, &format!("{:.150}", undated.as_deref().unwrap_or(text)));
                    }
                }
            }
            is_done
        });
    };
    for host in &hosts {
        host.set(|machine| machine.boot_time = std::time::Duration::from_secs(2)).upgrade();
    }
    // Not during an eviction: one that is cut off can spend the budget, which Kubernetes gives back after two minutes.
    let is_draining = |host: &Host| host.status()["waiting"]["kind"] == "pods";
    narrate_until("the second drain", &|| {
        hosts.iter().any(|host| !host.history().is_empty()) && hosts.iter().any(is_draining)
    });
    lab.plane.kill(API);
    say("lab", ">>> Killed the API server in the middle of a drain.");
    let killed = Instant::now();
    narrate_until("the outage to pass", &|| killed.elapsed().as_secs() >= 6);
    say("lab", ">>> Starting the API server again.");
    lab.plane.restart_api();
    // A scheduler that has not caught up puts pods on a cordoned node, which then gives way for minutes.
    CONTROLLERS.iter().for_each(|name| lab.plane.launch(name));
    narrate_until("the rollout", &|| hosts.iter().all(|host| host.version() == NEW && host.is_idle()));

    lab.all_upgrade(&hosts.each_ref());
    eventually("the Nodes' status", || lab.admin(&["status"]).stdout.contains("3 of 3"));
    println!("\n$ kubectl host-upgrader status --pool demo\n{}", lab.admin(&["status"]).stdout);
    println!("$ host-upgrader history    # on node-a\n{}", hosts[0].run(&["history"]).stdout);
    println!("Each node was drained and rebooted exactly once, and never two at a time.");
}

/// The picture of the README, from the history of each host. `make picture` saves it there.
#[test]
#[ignore = "run by `make picture`"]
fn picture() {
    const PHASES: [(&str, &str); 4] =
        [("draining", "#d9822b"), ("rebooting", "#c1272d"), ("verifying", "#2b6cb0"), ("recovering", "#1a7f4b")];
    let lab = Lab::named("demo", Arc::new(ControlPlane::start().with_controllers()), &[]);
    let settings = "health.settle = '2s'\nrollout.soak = '5s'\nrollout.max-unavailable = 2";
    let hosts = ["control-1", "zone-a-1", "zone-a-2", "zone-a-3", "zone-b-1", "zone-b-2"]
        .map(|name| lab.host_named(name, settings));
    lab.label(&hosts[0], CONTROL_PLANE, "");
    hosts.iter().for_each(|host| lab.label(host, "topology.kubernetes.io/zone", &host.name[..6]));
    lab.workload("deployments", "web", 12, json!({ "metadata": { "annotations": { kubelet::STARTS_AFTER: "1" } } }));
    lab.budget("web", 10);
    lab.admin(&["pause"]);
    hosts.iter().for_each(|host| {
        _ = host.set(|machine| machine.boot_time = std::time::Duration::from_secs(4)).upgrade().waits_for("paused")
    });
    lab.admin(&["resume"]);
    let seconds =
        |turn: &Value, key| api::text(turn, key).parse::<jiff::Timestamp>().unwrap().as_millisecond() as f64 / 1000.0;
    let mut turns = hosts.each_ref().map(|host| (&host.name, host.finishes(1).history().pop().unwrap()));
    turns.sort_by(|one, other| seconds(&one.1, "/started").total_cmp(&seconds(&other.1, "/started")));
    let (start, end) = (seconds(&turns[0].1, "/started"), seconds(&turns[5].1, "/finished"));
    let scale = 620.0 / (end - start);
    let text = |x: f64, y: usize, text: &str| format!("<text x='{x:.0}' y='{y}'>{text}</text>\n");
    let bar = |x: f64, y: usize, width: f64, colour: &str| {
        format!("<rect x='{x:.1}' y='{y}' width='{width:.1}' height='14' fill='{colour}'/>\n")
    };
    let mut picture = bar(0.0, 0, 730.0, "white").replace("'14'", "'200'");
    for (row, (name, turn)) in turns.iter().enumerate() {
        let (mut x, y) = (90.0 + (seconds(turn, "/started") - start) * scale, 12 + 22 * row);
        picture += &text(10.0, y + 12, name);
        for (phase, colour) in PHASES {
            let width = turn["seconds"][phase].as_f64().unwrap() * scale;
            picture += &bar(x, y, width, colour);
            x += width;
        }
    }
    (0..=(end - start) as usize)
        .step_by(10)
        .for_each(|at| picture += &text(88.0 + at as f64 * scale, 158, &format!("{at} s")));
    for ((phase, colour), x) in PHASES.into_iter().zip([90.0, 200.0, 310.0, 420.0]) {
        picture += &(bar(x, 174, 14.0, colour) + &text(x + 20.0, 186, phase));
    }
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='730' height='200' font-family='sans-serif' font-size='13'>\n{picture}</svg>\n"
    );
    std::fs::write(process::project().join("docs/rollout.svg"), svg).unwrap();
}
