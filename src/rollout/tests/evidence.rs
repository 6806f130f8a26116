//! Tables for the judge, the soak, the watch and kinds of machine.

use super::{
    host::{Host, Power, Quality, Software},
    pool::Pool,
    world::{World, pod},
};
use crate::rollout::{
    cluster::{Condition, Owner, OwnerKind, Pod, Truth},
    names::NodeName,
    node::{NetworkLink, POOL, SUMMARY, Signals},
    pool::Pause,
    target::Kind,
    time::{DAY, HOUR, MINUTE, after},
};

pub const OOPS: u32 = 128;
const SETTINGS: &str =
    "rollout.soak = '15m'\nhealth.watch = '24h'\nrollout.max-unavailable = 4\nrollout.tolerate-down = 9";

fn equip(host: &mut Host) {
    let link = NetworkLink { name: "eth0".into(), is_up: true };
    host.signals = Signals {
        taint: Some(4096),
        active_services: ["iscsid.service".into()].into(),
        failed_services: ["always.service".into()].into(),
        drivers: [("00:03.0".into(), Some("bnxt_en".into())), ("00:04.0".into(), None)].into(),
        links: [("00:03.0".into(), link)].into(),
        disks: Some(2),
    };
    host.slices = Some([("devices of gpu".into(), 2)].into());
    set_condition(host, "XfsShutdown", Truth::True);
    let owner = Some(Owner { kind: OwnerKind::DaemonSet, id: pod("cni").id });
    let labels = [("controller-revision-hash".into(), "1".into())].into();
    host.pods.insert(0, Pod { owner, labels, ready: true, tolerates_cordon: true, ..pod("cni") });
}

fn set_condition(host: &mut Host, name: &str, status: Truth) {
    host.node.conditions.insert(name.into(), Condition { status, ..Condition::default() });
}

fn pool(nodes: usize) -> Pool {
    let mut world = World::new(nodes, Quality::Good);
    world.hosts.iter_mut().for_each(equip);
    Pool { world, time: MINUTE, settings: SETTINGS, stopped: Vec::new() }
}

/// Its first node is back in service.
fn soaking(nodes: usize) -> Pool {
    let mut pool = pool(nodes);
    pool.upgrades(0);
    assert_eq!(pool.waits(1), "soak");
    pool
}

impl Pool {
    fn upgrades(&mut self, index: usize) {
        assert_eq!([self.waits(index), self.boots(index)], ["reboot", "nothing"]);
    }

    /// These daemons run for so many minutes.
    fn runs(&mut self, hosts: &[usize], minutes: u32) {
        let end = self.time + minutes * MINUTE;
        while self.time < end {
            hosts.iter().for_each(|&index| _ = self.wait(index));
        }
    }

    fn crashes(&mut self, index: usize) {
        self.world.boot(index);
        self.wait(index);
        self.world.report_boot(index);
        self.runs(&[index], 2);
    }

    fn dies(&mut self, index: usize) {
        let (now, host) = (self.now(), &mut self.world.hosts[index]);
        host.set_ready(false);
        host.node.conditions.get_mut("Ready").unwrap().changed = Some(now);
    }

    fn says(&mut self, index: usize) -> String {
        self.wait(index).map(|wait| wait.to_string()).unwrap_or_default()
    }

    fn has_started(&self, index: usize) -> bool {
        self.world.hosts[index].power == Power::GoingDown
    }
}

type Change = fn(&mut Host);

const FAULTS: [(Change, &str); 10] = [
    (|host| host.signals.taint = Some(4096 | OOPS), "the kernel has had an oops"),
    (|host| host.signals.taint = Some(16384), "a soft lockup"),
    (|host| _ = host.signals.failed_services.insert("iscsid.service".into()), "iscsid.service has failed"),
    (|host| host.signals.links.values_mut().for_each(|link| link.is_up = false), "the link of eth0 is down"),
    (|host| _ = host.signals.drivers.insert("00:03.0".into(), None), "has lost its driver bnxt_en"),
    (|host| host.signals.disks = Some(1), "1 of 2 disks"),
    (|host| host.slices = Some([].into()), "0 of 2 devices of gpu"),
    (|host| set_condition(host, "ReadonlyFilesystem", Truth::True), "ReadonlyFilesystem"),
    (|host| set_condition(host, "NetworkingReady", Truth::False), "NetworkingReady=False"),
    (|host| host.pods[0].ready = false, "default/cni is not ready"),
];

#[test]
fn what_is_worse_than_before_fails_verification_and_a_soak_by_name() {
    for (change, text) in FAULTS {
        let mut verifying = pool(2);
        assert_eq!(verifying.waits(0), "reboot");
        change(&mut verifying.world.hosts[0]);
        assert_eq!(verifying.boots(0), "health", "{text}");
        verifying.time += HOUR;
        assert!(verifying.says(0).contains(text) && verifying.world.record().halt.is_some(), "{text}");

        let mut pool = soaking(2);
        change(&mut pool.world.hosts[0]);
        pool.runs(&[0, 1], 20);
        assert!(pool.says(0).contains(text) && pool.says(1).contains(text) && pool.waits(1) == "soak", "{text}");
        pool.runs(&[0, 1], 15);
        assert!(pool.says(1).contains(text) && pool.waits(1) == "banned", "{text}");
        assert!(pool.world.record().halt.is_none() && !pool.has_started(1));
    }
}

#[test]
fn what_was_wrong_before_or_cannot_be_read_or_has_another_cause_holds_nothing() {
    let changes: [Change; 8] = [
        |host| (host.signals, host.slices) = Default::default(),
        |host| host.signals.taint = Some(4096 | 8192 | 32768 | 1),
        |host| _ = host.signals.failed_services.insert("apt-daily.service".into()),
        |host| (host.signals.links, host.signals.drivers) = Default::default(),
        |host| host.signals.links.values_mut().for_each(|link| link.name = "ens3".into()),
        |host| set_condition(host, "KernelReady", Truth::Unknown),
        |host| host.pods[0].restarts += 2,
        |host| {
            host.pods[0].labels.values_mut().for_each(|revision| *revision = "2".into());
            host.pods[0].ready = false;
        },
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut pool = soaking(2);
        change(&mut pool.world.hosts[0]);
        pool.runs(&[0, 1], 13);
        assert!(!pool.has_started(1));
        pool.runs(&[0, 1], 3);
        assert!(pool.has_started(1), "change {index}");
    }
}

#[test]
fn one_crash_begins_the_soak_again_and_three_ban_the_version() {
    for (crashes, wait) in [(1, "reboot"), (2, "reboot"), (3, "banned")] {
        let mut pool = soaking(2);
        for _ in 0..crashes {
            pool.runs(&[0, 1], 10);
            pool.crashes(0);
        }
        pool.runs(&[0, 1], 10);
        assert!(pool.says(1).contains("it has rebooted by itself"), "{}", pool.says(1));
        pool.runs(&[0, 1], 5);
        assert_eq!(pool.waits(1), wait);
    }
}

#[test]
fn a_pod_that_is_ready_between_its_crashes_bans_the_version() {
    let mut pool = soaking(2);
    for _ in 0..10 {
        pool.world.hosts[0].pods[0].restarts += 1;
        pool.runs(&[0, 1], 2);
    }
    assert!(pool.says(1).contains("default/cni keeps crashing") && pool.waits(1) == "banned");
}

#[test]
fn a_daemon_set_that_is_as_broken_without_the_version_bans_nothing() {
    let mut pool = soaking(2);
    pool.world.hosts.iter_mut().for_each(|host| host.pods[0].ready = false);
    pool.runs(&[0, 1], 20);
    assert!(pool.has_started(1) && pool.world.record().failed.is_empty());
}

#[test]
fn a_pod_that_is_broken_only_for_a_while_or_on_a_new_node_excuses_nothing() {
    for is_new in [false, true] {
        let mut pool = soaking(2);
        pool.world.hosts.iter_mut().for_each(|host| host.pods[0].ready = false);
        pool.world.hosts[1].node.conditions.get_mut("Ready").unwrap().changed = is_new.then_some(pool.now());
        pool.runs(&[0, 1], 5);
        assert_eq!(pool.world.record().watches[0].excused().count(), usize::from(!is_new));
        pool.world.hosts[1].pods[0].ready = true;
        pool.runs(&[0, 1], 35);
        assert_eq!(pool.waits(1), "banned");
    }
}

#[test]
fn a_second_trouble_of_the_first_node_can_be_excused_too() {
    let mut pool = soaking(2);
    pool.crashes(0);
    pool.world.hosts.iter_mut().for_each(|host| host.pods[0].ready = false);
    pool.runs(&[0, 1], 20);
    assert!(pool.has_started(1) && pool.world.record().failed.is_empty());
}

#[test]
fn devices_that_leave_with_their_daemon_set_are_not_the_versions_fault() {
    let changes: [Change; 2] =
        [|host| drop(host.pods.remove(0)), |host| host.pods[0].labels.values_mut().for_each(|it| *it = "2".into())];
    for change in changes {
        let mut pool = soaking(2);
        change(&mut pool.world.hosts[0]);
        pool.world.hosts[0].slices = Some([].into());
        pool.runs(&[0, 1], 16);
        assert!(pool.has_started(1));
    }
}

#[test]
fn a_first_node_that_is_taken_down_by_plan_bans_nothing() {
    let plans: [Change; 3] = [
        |host| host.node.cordoned = true,
        |host| host.node.is_being_deleted = true,
        |host| _ = host.node.annotations.insert(SUMMARY.into(), r#"{"waiting":"stopped"}"#.into()),
    ];
    for plan in plans {
        let mut pool = soaking(2);
        plan(&mut pool.world.hosts[0]);
        pool.dies(0);
        pool.runs(&[1], 55);
        assert!(pool.has_started(1) && pool.world.record().failed.is_empty());
    }
}

#[test]
fn an_abandoned_soak_ends_with_nobody_in_the_queue() {
    for event in ["cordon", "deletion", "release"] {
        let mut pool = pool(2);
        pool.world.hosts[1].software = Software::Upgraded;
        pool.world.hosts[1].survey();
        pool.upgrades(0);
        pool.world.hosts[0].node.cordoned = true;
        pool.world.hosts[0].is_deleted = event == "deletion";
        match event {
            "cordon" => pool.runs(&[0], 55),
            "deletion" => pool.runs(&[1], 55),
            _ => pool.world.record_mut().release(&NodeName::new("n0"), None),
        }
        assert_eq!(pool.world.record().proven, [], "{event}");
    }
}

#[test]
fn a_long_outage_drops_no_soak() {
    let mut pool = soaking(2);
    pool.stopped.push(0);
    pool.time += 3 * HOUR;
    pool.world.hosts.iter_mut().for_each(|host| host.memory.suffered_outage(3 * HOUR));
    pool.runs(&[1], 2);
    pool.runs(&[0, 1], 10);
    assert_eq!(pool.waits(1), "soak");
}

#[test]
fn a_release_that_is_banned_while_another_kind_boots_it_gets_no_proof() {
    let mut pool = soaking(3);
    pool.world.hosts[2].inputs.hardware = "mlx5".into();
    assert_eq!(pool.waits(2), "reboot");
    (0..3).for_each(|_| pool.crashes(0));
    pool.boots(2);
    assert_eq!((pool.world.record().failed.len(), &pool.world.record().proven), (1, &Vec::new()));
}

#[test]
fn a_first_node_that_dies_bans_the_version_and_one_that_goes_or_is_silent_proves_nothing() {
    for event in ["death", "deletion", "other pool", "silence", "cordon", "lost disk"] {
        let mut pool = soaking(3);
        pool.runs(&[0, 1], 10);
        let host = &mut pool.world.hosts[0];
        match event {
            "death" => pool.dies(0),
            "deletion" => host.is_deleted = true,
            "other pool" => _ = host.node.labels.insert(POOL.into(), "other".into()),
            "cordon" => host.node.cordoned = true,
            "lost disk" => host.state = Default::default(),
            _ => {}
        }
        let runs_on = ["cordon", "lost disk"].contains(&event);
        pool.stopped.extend((!runs_on).then_some(0));
        for _ in 0..45 {
            if !pool.has_started(1) {
                pool.runs(if runs_on { &[0, 1, 2] } else { &[1, 2] }, 1);
            }
        }
        if event == "death" {
            assert!(pool.says(1).contains("its Node is not Ready") && pool.waits(2) == "banned");
        } else {
            assert!(pool.has_started(1) && pool.waits(2) == "slot", "{event}: the next goes alone");
            assert_eq!([pool.boots(1), pool.waits(2)], ["nothing", "soak"], "{event}");
        }
    }
}

#[test]
fn neither_a_restart_nor_an_outage_shortens_a_soak_or_fails_it() {
    for is_outage in [false, true] {
        let mut pool = soaking(2);
        pool.runs(&[0, 1], 11);
        pool.time += 20 * MINUTE;
        match is_outage {
            true => pool.world.hosts[0].memory.suffered_outage(20 * MINUTE),
            false => pool.world.hosts[0].restart_daemon(),
        }
        pool.runs(&[0, 1], 2);
        assert_eq!(pool.waits(1), "soak");
        pool.runs(&[0, 1], 4);
        assert!(pool.has_started(1));
    }
}

#[test]
fn health_from_before_a_turn_does_not_count_for_its_soak() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1"; 2], "a=2");
    pool.installs(0);
    pool.time += HOUR;
    assert_eq!(pool.installs(1), "nothing");
    pool.time += DAY / 2;
    pool.world.publish("a=3");
    assert_eq!([pool.installs(0), pool.waits(1)], ["nothing", "soak"]);
    assert_eq!(pool.world.record().open_soaks().count(), 1);
}

#[test]
fn a_daemon_that_knows_only_timers_waits_for_the_verdict() {
    let mut pool = soaking(2);
    assert!(pool.world.record().proven[0].soaked > after(pool.now(), 3650 * DAY));
    pool.runs(&[0], 16);
    assert!(pool.world.record().proven[0].soaked <= pool.now());
}

#[test]
fn each_kind_has_its_own_first_node_and_their_soaks_run_side_by_side() {
    let mut pool = pool(5);
    pool.settings =
        "rollout.soak = '15m'\nrollout.max-unavailable = 4\nrollout.tolerate-down = 9\nrollout.kind-label = 'model'";
    pool.world.hosts[2..].iter_mut().for_each(|host| host.inputs.hardware = "mlx5".into());
    pool.world.hosts[4].node.labels.insert("model".into(), "big".into());
    pool.upgrades(0);
    assert_eq!([1, 2, 3].map(|index| pool.waits(index)), ["soak", "reboot", "slot"]);
    assert_eq!([pool.boots(2), pool.waits(3)], ["nothing", "soak"]);
    pool.crashes(2);
    pool.runs(&[0, 2], 10);
    assert_eq!([1, 3].map(|index| pool.waits(index)), ["reboot", "soak"]);
    pool.runs(&[2], 5);
    assert_eq!([3, 4].map(|index| pool.waits(index)), ["reboot", "slot"]);
}

#[test]
fn only_packages_that_meet_the_hardware_need_a_first_node_of_each_kind() {
    for (name, wait) in [("openssl", "soak"), ("runc", "soak"), ("intel-microcode", "install"), ("zfs-dkms", "install")]
    {
        let installed = format!("{name}=1.1.1");
        let mut pool = Pool::new(Kind::LivePackages, &[installed.as_str(); 3], &format!("{name}=1.1.2"));
        pool.world.may_lose_proofs = true;
        pool.world.hosts[1..].iter_mut().for_each(|host| host.inputs.hardware = "mlx5".into());
        pool.installs(0);
        assert_eq!(pool.waits(1), wait, "{name}");
        assert_ne!(pool.waits(2), "install", "{name}");
    }
}

#[test]
fn an_emergency_waives_the_soak_and_neither_a_kinds_first_node_nor_the_watch() {
    let mut pool = soaking(5);
    pool.world.hosts[2..4].iter_mut().for_each(|host| host.inputs.hardware = "mlx5".into());
    pool.world.expedite(pool.now(), &[]);
    pool.upgrades(1);
    assert_eq!([2, 3].map(|index| pool.waits(index)), ["reboot", "slot"]);
    assert_eq!(pool.boots(2), "nothing");
    [1, 2].into_iter().for_each(|index| pool.crashes(index));
    assert_eq!(pool.waits(4), "halt");
}

/// Three of six nodes have the release, and the pool is paused.
fn half_done() -> Pool {
    let mut pool = soaking(6);
    pool.runs(&[0], 16);
    (1..3).for_each(|index| pool.upgrades(index));
    pool
}

#[test]
fn trouble_on_two_nodes_with_a_round_holds_it_until_resume() {
    let mut pool = half_done();
    pool.crashes(0);
    assert_eq!(pool.waits(3), "reboot");
    pool.crashes(2);
    let evidence =
        "held: 2 of 3 nodes with new have had trouble, and 0 of 3 without it: n0 (it has rebooted by itself), n2";
    assert!(pool.says(4).contains(evidence), "{}", pool.says(4));
    pool.world.resume();
    assert_eq!([pool.waits(0), pool.waits(4)], ["nothing", "reboot"]);
}

#[test]
fn peers_see_the_nodes_that_have_died() {
    let mut pool = half_done();
    pool.settings = "rollout.soak = '15m'\nhealth.watch = '24h'\nrollout.tolerate-down = 9";
    assert_eq!([3, 4].map(|index| pool.waits(index)), ["reboot", "slot"]);
    [1, 2].into_iter().for_each(|index| pool.dies(index));
    pool.runs(&[4], 2);
    assert!(pool.says(4).contains("n1 (its Node is not Ready), n2"), "{}", pool.says(4));
}

#[test]
fn reboots_by_hand_a_power_cut_that_strikes_all_and_trouble_after_the_watch_hold_nothing() {
    for event in ["by hand", "power cut", "later"] {
        let mut pool = half_done();
        pool.world.lease.pause = Some(Pause { reason: String::new(), until: None });
        pool.time += if event == "later" { DAY } else { HOUR };
        for index in if event == "power cut" { vec![0, 3, 1, 4, 2, 5] } else { vec![0, 1, 2] } {
            let software = pool.world.hosts[index].software;
            pool.world.boot(index);
            pool.world.report_boot(index);
            let host = &mut pool.world.hosts[index];
            (host.software, host.inputs.was_shut_down) = (software, event == "by hand");
            host.survey();
            pool.wait(index);
        }
        pool.runs(&[0, 1, 2, 3], 5);
        assert_eq!(pool.world.record().halt, None, "{event}");
    }
}

#[test]
fn a_daemon_set_that_breaks_once_every_node_has_the_round_holds_nothing() {
    let mut pool = half_done();
    (3..6).for_each(|index| pool.upgrades(index));
    pool.world.hosts.iter_mut().for_each(|host| host.pods[0].ready = false);
    pool.runs(&[0, 1, 2, 3, 4, 5], 10);
    assert_eq!(pool.world.record().halt, None);
}

#[test]
fn a_node_does_not_have_a_round_without_a_version_because_it_had_the_one_before() {
    let mut pool = pool(2);
    let asks_for_reboot = |host: &mut Host| {
        host.software = Software::Installed;
        (host.reboots, host.has_tried) = (0, false);
        host.survey();
    };
    pool.world.hosts.iter_mut().for_each(asks_for_reboot);
    pool.upgrades(0);
    assert_eq!(pool.waits(1), "soak");
    pool.runs(&[0], 16);
    pool.upgrades(1);
    pool.time += 2 * HOUR;
    pool.world.hosts.iter_mut().for_each(asks_for_reboot);
    pool.upgrades(0);
    pool.world.hosts.iter_mut().for_each(|host| host.pods[0].ready = false);
    pool.runs(&[1, 0], 5);
    assert_eq!(pool.world.record().watches[0].excused().count(), 1);
}

#[test]
fn a_healthy_node_on_watch_writes_nothing() {
    let mut pool = half_done();
    let written = |pool: &Pool| (pool.world.lease.revision.clone(), pool.world.hosts[1].node.revision.clone());
    let (before, state) = (written(&pool), pool.world.hosts[1].state.clone());
    pool.runs(&[1], 60);
    assert_eq!((written(&pool), &pool.world.hosts[1].state), (before.clone(), &state));
    pool.time += DAY;
    pool.runs(&[1], 1);
    assert_eq!((written(&pool), &pool.world.hosts[1].state.watch), (before, &None));
}

#[test]
fn a_round_without_a_version_that_fails_its_soak_halts_the_pool() {
    let mut pool = pool(2);
    for host in &mut pool.world.hosts {
        host.software = Software::Installed;
        host.survey();
    }
    pool.upgrades(0);
    (0..3).for_each(|_| pool.crashes(0));
    assert!(pool.says(1).contains("n0 halted the pool: in its soak"), "{}", pool.says(1));
}
