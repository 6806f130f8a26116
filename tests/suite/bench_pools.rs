//! `make bench`: the figures for whole pools. Every node is a real daemon, and up to 1,000 each is a process.

use crate::lab::{api::text, crowd::Crowd, proxy::Network, *};
use std::{
    collections::BTreeMap,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

fn hosts_without_pods(lab: &Lab, size: usize, configuration: &str, boot_seconds: u64) -> Vec<Host> {
    let hosts = lab.crowd(size, configuration);
    for host in &hosts {
        // Real nodes do not take the API server's cores from it.
        host.set(|machine| (machine.niceness, machine.boot_time) = (19, Duration::from_secs(boot_seconds)));
    }
    hosts
}

fn all_wait_for(hosts: &[Host], crowd: Option<&Crowd>, kinds: &[&str]) {
    // A few at a time, since starting costs more than two cores have.
    for batch in hosts.chunks(20) {
        for host in batch {
            match crowd {
                Some(crowd) => host.upgrade_in(crowd),
                None => _ = host.upgrade(),
            }
        }
        for host in batch {
            eventually_within(600, "all to wait", || kinds.contains(&text(&host.status(), "/waiting/kind")));
        }
    }
    pause(5.0);
}

fn await_upgrades(hosts: &[Host], count: usize) {
    eventually_within(1800, "the upgrades", || {
        pause(0.1);
        hosts.iter().filter(|host| host.lock().boots > 1).count() >= count
    });
}

/// The pool is quiet then, so what is counted between two such moments is whole turns.
fn await_middle_of_reboot(hosts: &[Host], nth: usize) {
    eventually_within(1800, "the reboots", || {
        pause(0.1);
        hosts.iter().filter(|host| !host.reboots().is_empty()).count() >= nth
    });
    pause(1.0);
}

/// By all of them, since they share a network.
fn received(hosts: &[Host]) -> usize {
    hosts[0].network().tap.bytes_received.load(Ordering::Relaxed)
}

fn lease_writes(requests: &[Value]) -> usize {
    requests.iter().filter(|it| it["verb"] == "patch" && it["objectRef"]["resource"] == "leases").count()
}

fn print_by_kind(requests: &[Value], upgrades: usize) {
    let mut kinds = BTreeMap::<String, usize>::new();
    for request in requests {
        let words = ["/verb", "/objectRef/resource", "/objectRef/subresource"].map(|field| text(request, field));
        *kinds.entry(words.join(" ").trim().into()).or_default() += 1;
    }
    for (kind, count) in kinds {
        println!("  {:5.1} {kind}", count as f64 / upgrades as f64);
    }
}

/// The API goes away while a node reboots. The rollout moves again when that node has finished and the next has the slot.
fn api_returns(lab: &Lab, hosts: &[Host]) {
    hosts.iter().for_each(|host| _ = host.set(|machine| machine.stays_down = true));
    eventually("a shutdown", || hosts.iter().any(|host| host.lock().is_down));
    pause(5.0);
    let holder = hosts.iter().find(|host| host.lock().is_down).unwrap();
    // As behind a load balancer, which sends nothing to a server that is not ready.
    hosts[0].network().set(Network::Refusing);
    lab.plane.restart_api();
    comes_up(holder);
    pause(10.0);
    let (before, cpu, ready) = (lab.plane.audit_mark(), lab.plane.api_cpu_time(), Instant::now());
    hosts[0].network().set(Network::Up);
    eventually_within(300, "the rollout to move", || !["", &holder.name].contains(&lab.holders().as_str()));
    let moved = ready.elapsed().as_secs_f64();
    for host in hosts {
        eventually_within(600, "all to be back", || text(&host.status(), "/waiting/kind") != "api");
    }
    let (took, cpu) = (ready.elapsed().as_secs_f64(), (lab.plane.api_cpu_time() - cpu).as_secs_f64());
    pause(5.0);
    let mut by_node = BTreeMap::<String, usize>::new();
    for request in &lab.plane.audit_since(before, &lab.pool) {
        *by_node.entry(text(request, "/user/username").into()).or_default() += 1;
    }
    let mut counts: Vec<_> = by_node.into_values().collect();
    counts.sort();
    println!(
        "{} nodes, when the API returns: moves in {moved:.1} s, all back in {took:.0} s with {cpu:.0} s of its CPU; \
         requests a node: median {}, mean {:.1}",
        hosts.len(),
        counts[counts.len() / 2],
        counts.iter().sum::<usize>() as f64 / counts.len() as f64
    );
}

/// The first three upgrades are counted apart, since every node hears of a new round and of its proof.
fn fleet(size: usize, crowd: Option<Crowd>) {
    let lab = Lab::private();
    let (hosts, idle) = (hosts_without_pods(&lab, size, "rollout.tolerate-down = 0", 2), [lab.host("")]);
    let broken = lab.host("");
    lab.label(&broken, "host-upgrader/pool", &lab.pool);
    lab.set_ready(&broken, false);
    let since = |mark| lab.plane.audit_since(mark, &lab.pool);
    idle[0].start().becomes_idle();
    all_wait_for(&hosts, crowd.as_ref(), &["slot", "nodes-down"]);
    // Two minutes after its start, each daemon looks once more for pods that a surge has left. That belongs to no upgrade.
    pause(125.0);
    let before = lab.plane.audit_mark();
    pause(14.0);
    println!("\n{size} nodes at a closed gate: {:.1} requests a second", since(before).len() as f64 / 14.0);

    let at_start = received(&hosts);
    lab.set_ready(&broken, true);
    await_middle_of_reboot(&hosts, 4);
    let (before, bytes, idle_bytes, count) =
        (lab.plane.audit_mark(), received(&hosts), received(&idle), (size - 5).min(15));
    println!("{size} nodes, once for each round: {} kB received by all", (bytes - at_start) / 1000);
    let (cpu, started) = (lab.plane.api_cpu_time(), Instant::now());
    await_middle_of_reboot(&hosts, 4 + count);
    let (cpu, took) = (lab.plane.api_cpu_time() - cpu, started.elapsed());
    let (bytes, idle_bytes) = (received(&hosts) - bytes, received(&idle) - idle_bytes);
    let (all, each) = (since(before), |total: usize| total as f64 / count as f64);
    println!(
        "{size} nodes, per upgrade: {:.1} Lease writes, {:.0} requests, {:.0} kB received by all, {:.0} B by an idle node",
        each(lease_writes(&all)),
        each(all.len()),
        each(bytes) / 1000.0,
        each(idle_bytes)
    );

    let (cpu, took) = (cpu.as_secs_f64() / count as f64, took.as_secs_f64() / count as f64);
    println!("{size} nodes, per upgrade: {took:.1} s, and {cpu:.2} s of the API server's CPU");
    print_by_kind(&all, count);

    api_returns(&lab, &hosts);
    assert_eq!(lab.most_out(), 1);
}

#[test]
#[ignore = "run by `make bench`"]
fn pools_of_10_and_100() {
    fleet(10, None);
    fleet(100, None);
}

#[test]
#[ignore = "run by `make bench`"]
fn pool_of_1000() {
    fleet(1000, None);
}

#[test]
#[ignore = "run by `make bench`"]
fn pool_of_5000() {
    fleet(5000, Some(Crowd::start()));
}

/// From one node's boot to the next one's reboot request.
fn mean_gap(hosts: &[Host]) -> f64 {
    let mut reboots: Vec<_> = hosts.iter().map(|host| host.reboots().remove(0)).collect();
    reboots.sort_by_key(|reboot| reboot.at);
    reboots.windows(2).map(|pair| (pair[1].at - pair[0].back.unwrap()).as_secs_f64()).sum::<f64>()
        / (hosts.len() - 1) as f64
}

/// From `resume` until the last node has booted.
fn whole_rollout(size: usize, slots: usize, boot_seconds: u64) {
    let lab = Lab::private();
    let hosts = hosts_without_pods(&lab, size, &format!("rollout.max-unavailable = {slots}"), boot_seconds);
    lab.admin(&["pause"]);
    all_wait_for(&hosts, None, &["pause"]);
    let (before, cpu, started) = (lab.plane.audit_mark(), lab.plane.api_cpu_time(), Instant::now());
    lab.admin(&["resume"]);
    await_upgrades(&hosts, size);
    let (took, cpu) = (started.elapsed().as_secs_f64(), lab.plane.api_cpu_time() - cpu);
    let (requests, each) = (lab.plane.audit_since(before, &lab.pool), |total: usize| total as f64 / size as f64);
    let reboots = ((1 + (size - 1).div_ceil(slots)) as u64 * boot_seconds) as f64;
    let pace = match slots {
        1 => format!("dead time {:.2} s", mean_gap(&hosts)),
        _ => format!("{:.2} times the reboots alone", took / reboots),
    };
    let pool_lists = requests.iter().filter(|it| text(it, "/requestURI").contains("includeObject=None")).count();
    println!(
        "\n{size} nodes, {slots} slots, {boot_seconds} s reboots: {took:.1} s, {pace}, \
         {} out at most, {:.1} s of the API server's CPU; per upgrade {:.1} Lease writes, {:.0} requests, {:.2} lists of the pool",
        lab.most_out(),
        cpu.as_secs_f64(),
        each(lease_writes(&requests)),
        each(requests.len()),
        each(pool_lists)
    );
    print_by_kind(&requests, size);
    assert!(lab.most_out() <= slots);
}

#[test]
#[ignore = "run by `make bench`"]
fn rollout_of_40_with_instant_reboots() {
    whole_rollout(40, 1, 0);
}

#[test]
#[ignore = "run by `make bench`"]
fn rollout_of_49() {
    whole_rollout(49, 16, 6);
}

#[test]
#[ignore = "run by `make bench`"]
fn rollout_of_1000() {
    whole_rollout(1000, 64, 30);
}
