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
    lab.workload("deployments", "web", 6, json!({}));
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
    let is_draining = |host: &Host| host.status()["phase"] == "draining" && host.status()["waiting"].is_object();
    narrate_until("the second drain", &|| {
        hosts.iter().any(|host| !host.history().is_empty()) && hosts.iter().any(is_draining)
    });
    lab.plane.kill(API);
    say("lab", ">>> Killed the API server in the middle of a drain.");
    let killed = Instant::now();
    narrate_until("the outage to pass", &|| killed.elapsed().as_secs() >= 6);
    say("lab", ">>> Starting the API server again.");
    lab.plane.launch(API);
    narrate_until("the rollout", &|| hosts.iter().all(|host| host.version() == NEW && host.is_idle()));

    lab.all_upgrade(&hosts.each_ref());
    eventually("the Nodes' status", || lab.admin(&["status"]).stdout.contains("3 of 3"));
    println!("\n$ kubectl host-upgrader status --pool demo\n{}", lab.admin(&["status"]).stdout);
    println!("$ host-upgrader history    # on node-a\n{}", hosts[0].run(&["history"]).stdout);
    println!("Each node was drained and rebooted exactly once, and never two at a time.");
}
