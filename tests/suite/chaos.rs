//! `make chaos`: rounds of upgrades under seeded faults. What is checked comes from the API and from the stand-ins for
//! logind, never from the daemon. `SEED` and `UPGRADES` choose the run. A seed fixes the order of faults, not their timing.
//!
//! Ten daemons with two slots run under a Deployment and its PDB, two single replicas that surge, and one node a round in
//! maintenance. After each round the limit has held, each node has rebooted once, cordoned and with no pod that was there at
//! its final check, no single replica has gone dark, and nothing is left behind.

use crate::lab::{
    control_plane::{API, CONTROLLERS, ControlPlane},
    machine::Reboot,
    proxy::Network,
    *,
};
use jiff::Timestamp;
use nix::sys::signal::Signal;
use std::{
    collections::BTreeMap,
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

const SLOTS: usize = 2;
const LAST_LOOK_LIFETIME: Duration = Duration::from_secs(5);
const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    DaemonKilled,
    DaemonFrozen,
    BlackHole,
    RepliesLost,
    RepliesSlow,
    CertificateRotated,
    BusRestarted,
    UpdaterRestarted,
    DiskFull,
    ClockStepped,
    ApiFrozen,
    Storm,
    ApiKilled,
    EtcdRestored,
}

/// Those that stop everything for long are rarer.
const WEIGHTS: [(Fault, usize); 14] = [
    (Fault::DaemonKilled, 30),
    (Fault::DaemonFrozen, 8),
    (Fault::BlackHole, 2),
    (Fault::RepliesLost, 2),
    (Fault::RepliesSlow, 6),
    (Fault::CertificateRotated, 8),
    (Fault::BusRestarted, 8),
    (Fault::UpdaterRestarted, 8),
    (Fault::DiskFull, 6),
    (Fault::ClockStepped, 8),
    (Fault::ApiFrozen, 4),
    (Fault::Storm, 4),
    (Fault::ApiKilled, 2),
    (Fault::EtcdRestored, 1),
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn inject(fault: Fault, lab: &Lab, host: &Host, dice: &mut fastrand::Rng) {
    let mut a_while = || pause(dice.f64() * 1.5);
    match fault {
        Fault::DaemonKilled => _ = host.start(),
        Fault::DaemonFrozen => {
            host.signal(Signal::SIGSTOP);
            a_while();
            host.signal(Signal::SIGCONT);
        }
        Fault::BlackHole | Fault::RepliesLost => {
            host.network().set(if fault == Fault::BlackHole { Network::BlackHole } else { Network::LosingReplies });
            a_while();
            host.network().set(Network::Up);
        }
        Fault::RepliesSlow => {
            host.network().delay_replies(0.2 + dice.f64() * 2.0);
            pause(2.0 + dice.f64() * 4.0);
            host.network().delay_replies(0.0);
        }
        Fault::CertificateRotated => {
            fs::remove_file(host.root.join(CERTIFICATE)).unwrap();
            pause(0.1);
            host.write(CERTIFICATE, &lab.plane.authority.issue_to_node(&host.name));
        }
        Fault::BusRestarted => host.restart_bus(),
        Fault::UpdaterRestarted => host.restart_engine(),
        Fault::DiskFull => {
            let state = host.root.join(host::STATE);
            fs::remove_file(&state).ok();
            fs::create_dir_all(state.join("obstacle")).ok();
            a_while();
            fs::remove_dir_all(state).ok();
        }
        Fault::ClockStepped => host.write("clock", &format!("{:+}", dice.i32(-7200..7200))),
        Fault::ApiFrozen => {
            lab.plane.signal(API, Signal::SIGSTOP);
            a_while();
            lab.plane.signal(API, Signal::SIGCONT);
        }
        Fault::Storm => {
            let everything = json!({ "verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"] });
            let subjects = json!([{ "kind": "Group", "group": { "name": "system:nodes" } }, { "kind": "User", "user": { "name": "host-upgrader:agent" } }]);
            let spec = json!({ "matchingPrecedence": 2, "priorityLevelConfiguration": { "name": "jail" }, "rules": [{ "subjects": subjects, "resourceRules": [everything] }] });
            lab.api.create(
                &format!("{FLOW_CONTROL}/flowschemas"),
                json!({ "metadata": { "name": "jail" }, "spec": spec }),
            );
            a_while();
            lab.api.delete(&format!("{FLOW_CONTROL}/flowschemas/jail"));
        }
        Fault::ApiKilled => lab.plane.restart_api(),
        Fault::EtcdRestored => {
            lab.plane.snapshot();
            pause(3.0 + dice.f64() * 3.0);
            lab.plane.restore();
            // As the guide to restoring etcd demands, since their caches are now ahead of it.
            CONTROLLERS.iter().for_each(|name| lab.plane.launch(name));
        }
    }
}

/// After an API outage, the scheduler's stale cache lets it bind to a cordoned node. No look can see what follows it.
fn came_after_the_last_look(lab: &Lab, host: &Host, reboot: &Reboot, pod: &str) -> bool {
    let time = |request: &Value, key: &str| api::text(request, key).parse::<Timestamp>().unwrap();
    #[expect(clippy::disallowed_methods)]
    let rebooted = Timestamp::now() - reboot.at.elapsed();
    let requests = lab.plane.audit(&format!("{}\"", host.name));
    let looks = requests.iter().filter(|request| {
        request["verb"] == "list"
            && request["objectRef"]["resource"] == "pods"
            && request["responseStatus"]["code"] == 200
            && time(request, "/stageTimestamp") < rebooted
    });
    let last_look = looks.map(|look| time(look, "/requestReceivedTimestamp")).max();
    let bindings = lab.plane.bindings(pod);
    let accepted = bindings.iter().filter(|binding| binding["responseStatus"]["code"] == 201);
    let bound = accepted.map(|binding| time(binding, "/stageTimestamp")).min();
    println!("{} rebooted at {rebooted} with {pod}: last look {last_look:?}, bound {bound:?}", host.name);
    last_look.is_some_and(|look| rebooted < look + LAST_LOOK_LIFETIME && bound > Some(look))
}

#[test]
#[ignore = "run by `make chaos`"]
fn the_promises_hold_under_faults() {
    let (seed, upgrades) = (setting("SEED", 1), setting("UPGRADES", 500) as usize);
    let mut dice = fastrand::Rng::with_seed(seed);
    let lab = Lab::on(Arc::new(ControlPlane::start().with_controllers()), &["--with", "surge"]);
    let limited =
        json!({ "nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": { "type": "Reject" } });
    let jail = json!({ "metadata": { "name": "jail" }, "spec": { "type": "Limited", "limited": limited } });
    lab.api.create(&format!("{FLOW_CONTROL}/prioritylevelconfigurations"), jail);
    let hosts = lab.hosts::<10>(&format!(
        "rollout.max-unavailable = {SLOTS}\nreboot.max-per-day = 1000\ndrain.retry-after = '1s'"
    ));
    let faketime = crate::lab::process::tool("libfaketime").display().to_string();
    for host in &hosts {
        host.write("clock", "+0");
        let file = host.root.join("clock").display().to_string();
        let flags = [("FAKETIME_NO_CACHE", "1".into()), ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into())];
        let environment = [[("LD_PRELOAD", faketime.clone()), ("FAKETIME_TIMESTAMP_FILE", file)], flags].concat();
        host.set(|machine| machine.environment = environment).start();
    }
    lab.workload("deployments", "web", 10, json!({ "metadata": { "annotations": { kubelet::ENDS_AFTER: "0.2" } } }));
    lab.budget("web", 7);
    let singles = ["single-a", "single-b"];
    singles.iter().for_each(|app| lab.workload("deployments", app, 1, crate::surge::surging()));
    lab.budget(singles[0], 1);
    let (dark, _watch) = lab.watch_for_darkness(&singles);

    let deck: Vec<_> = WEIGHTS.iter().flat_map(|&(fault, weight)| std::iter::repeat_n(fault, weight)).collect();
    let (mut injected, started) = (BTreeMap::<Fault, usize>::new(), Instant::now());
    for round in 1..=upgrades.div_ceil(hosts.len()) {
        let (version, began, restores) =
            (format!("5000.{round}.0"), Instant::now(), injected.get(&Fault::EtcdRestored).copied());
        for host in &hosts {
            host.offer(&version).write("run/host-upgrader/check", "");
        }
        // One node a round is asked for by an admin, among the faults.
        let repaired = &hosts[dice.usize(..hosts.len())];
        lab.annotate(repaired, "host-upgrader/maintain", &format!("round {round}"));
        let is_over = || hosts.iter().all(|host| host.version() == version && host.is_idle());
        for _ in 0..dice.usize(4..12) {
            let (fault, bystander, aims) =
                (deck[dice.usize(..deck.len())], &hosts[dice.usize(..hosts.len())], dice.u8(..4) > 0);
            pause(dice.f64());
            let holder = hosts
                .iter()
                .find(|host| aims && !["idle", "waiting", ""].contains(&api::text(&host.status(), "/phase")));
            inject(fault, &lab, holder.unwrap_or(bystander), &mut dice);
            *injected.entry(fault).or_default() += 1;
        }
        let was_restored = restores != injected.get(&Fault::EtcdRestored).copied();
        if was_restored {
            // A real kubelet repeats its status, and the restore has taken some boots back.
            hosts.iter().for_each(|host| RUNTIME.block_on(kubelet::report_boot(&lab.api, host)));
        }
        // A restore may have taken the request back.
        lab.annotate(repaired, "host-upgrader/maintain", &format!("round {round}"));
        eventually_within(240, "the hand-over", || {
            repaired.is_waiting_for("safe to power off") && lab.is_cordoned(repaired)
        });
        assert!(
            was_restored || repaired.start().waits_for("safe to power off").lock().pods.is_empty(),
            "round {round}"
        );
        lab.annotate(repaired, "host-upgrader/maintain", "false");
        eventually_within(240, &format!("round {round} of seed {seed}, whose faults left {}", lab.record()), || {
            is_over() && lab.holders().is_empty()
        });

        let (cordoned, down) = (lab.take_most_cordoned(), lab.most_down_since(Some(began)));
        // A restore may exceed the limit by the holders it erases, and brings back cordons that are no outage.
        assert!(
            if was_restored { down <= 2 * SLOTS } else { down.max(cordoned) <= SLOTS },
            "round {round}: {down} down, {cordoned} cordoned"
        );
        // A restore also takes back pods that were ready.
        let went_dark = std::mem::take(&mut *dark.lock().unwrap());
        assert!(was_restored || went_dark.is_empty(), "round {round}: {went_dark:?} went dark");
        eventually("every pod to be owned", || {
            lab.api.list(&lab.path("", "pods?labelSelector=host-upgrader/replaced")).is_empty()
        });
        for host in &hosts {
            let reboots = host.reboots();
            let was_drained = |reboot: &Reboot| {
                reboot.was_cordoned && reboot.pods.iter().all(|pod| came_after_the_last_look(&lab, host, reboot, pod))
            };
            assert!(
                reboots.len() == round && was_drained(&reboots[round - 1]),
                "round {round}: {} {:?}",
                host.name,
                reboots.last()
            );
            lab.is_untouched(host);
        }
        println!(
            "{:4}s  {} upgrades, {} faults",
            started.elapsed().as_secs(),
            round * hosts.len(),
            injected.values().sum::<usize>()
        );
    }
    let audit = lab.plane.audit(&lab.pool);
    assert!(audit.iter().all(|request| request["verb"] != "delete"));
    let overloaded = audit.iter().filter(|request| {
        request["responseStatus"]["code"] == 429 && request["objectRef"]["subresource"] != "eviction"
    });
    println!("No violation and nothing stuck. {injected:?}, {} requests answered 429", overloaded.count());
}
