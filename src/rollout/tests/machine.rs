//! Tables for the state machine: given a cluster, what the first host ends up waiting for.

use super::{
    host::{Quality, Software},
    world::{START, World, at, pod, policy},
};
use crate::rollout::{
    cluster::{Life, Pod, ROLE_LABELS},
    job::{JobError, JobId},
    names::TargetId,
    observe::Run,
    pool::{Pause, Record},
    time::{DAY, HOUR, MINUTE, SECOND, after},
};
use std::time::Duration;

type Change = fn(&mut World);

pub fn labelled(treatment: &str) -> Pod {
    Pod { labels: [("host-upgrader/drain".into(), treatment.into())].into(), ..pod(treatment) }
}

/// To the first pod of the first host.
pub fn give_volume(world: &mut World, name: &str) {
    world.hosts[0].node.volumes_in_use.insert(name.into());
    world.hosts[0].pods[0].claims.push(pod(name).id);
}

pub fn make_masters(world: &mut World) {
    world.hosts.iter_mut().for_each(|host| _ = host.node.labels.insert(ROLE_LABELS[0].into(), String::new()));
}

/// Runs one host until it waits, and returns the kind of the wait.
pub fn waits(world: &mut World, configuration: &str, uptime: Duration) -> &'static str {
    let (policy, now) = (policy(configuration), at(after(START, uptime), uptime));
    world.run(0, &policy, now).map_or("nothing", |wait| wait.kind())
}

#[test]
fn an_outage_suspends_the_health_deadline_and_only_ill_health_fails_a_node() {
    for (outage, is_healthy, expected) in
        [(DAY, false, "health"), (Duration::ZERO, false, "failed"), (Duration::ZERO, true, "nothing")]
    {
        let mut world = World::new(2, Quality::Good);
        assert_eq!(waits(&mut world, "", MINUTE), "reboot");
        world.boot(0);
        assert_eq!(waits(&mut world, "", 2 * MINUTE), "health");
        world.hosts[0].memory.suffered_outage(outage);
        if is_healthy {
            world.report_boot(0);
        }
        assert_eq!(waits(&mut world, "", DAY + 3 * MINUTE), expected);
        assert_eq!(world.record().halt.is_some(), expected == "failed");
    }
}

#[test]
fn an_outage_uses_up_neither_the_drains_deadline_nor_a_pods_grace() {
    let changes: [(Change, &str); 2] = [
        (|world| world.hosts[0].pods.push(labelled("wait")), "job"),
        (|world| world.hosts[0].pods[0].life = Life::Terminating, "pods"),
    ];
    for (change, expected) in changes {
        let mut world = World::new(2, Quality::Good);
        change(&mut world);
        assert_eq!(waits(&mut world, "", MINUTE), expected);
        world.hosts[0].memory.suffered_outage(DAY);
        assert_eq!(waits(&mut world, "", DAY + 2 * MINUTE), expected);
        assert_ne!(waits(&mut world, "", 2 * DAY), expected);
    }
}

#[test]
fn only_a_reboot_that_we_requested_bans_a_release_and_a_recreated_lease_learns_the_ban_again() {
    for (configuration, is_banned) in [("", true), ("drain.load-balancer-delay = '1h'", false)] {
        let mut world = World::new(2, Quality::FallsBack);
        waits(&mut world, configuration, MINUTE);
        world.boot(0);
        world.report_boot(0);
        assert_eq!(waits(&mut world, configuration, 2 * MINUTE) == "banned", is_banned);
        *world.record_mut() = Record::default();
        waits(&mut world, configuration, 3 * MINUTE);
        assert_eq!(world.record().failed.len(), usize::from(is_banned));
    }
}

#[test]
fn a_boot_id_that_never_changes_causes_no_reboot_loop() {
    let mut world = World::new(2, Quality::Good);
    let kinds = [1, 2, 3, 4, 5].map(|minutes| {
        world.hosts[0].restart_daemon();
        waits(&mut world, "", minutes * MINUTE)
    });
    assert_eq!(kinds, ["reboot", "reboot", "reboot", "reboot-late", "reboot-late"]);
}

#[test]
fn a_failed_look_is_repeated_soon_then_less_often_until_one_succeeds() {
    let mut world = World::new(1, Quality::Good);
    world.hosts[0].software = Software::Upgraded;
    world.hosts[0].restart_daemon();
    let mut minute = 0;
    for pauses in [&[1, 1, 2, 4, 8, 15, 15][..], &[1, 1, 2]] {
        for pause in pauses {
            let failure = Run::Ended { result: Err(JobError::Failed("no network".into())), at: minute * MINUTE };
            world.hosts[0].inputs.jobs.insert(JobId::Check, failure.clone());
            minute += pause;
            waits(&mut world, "", minute * MINUTE - SECOND);
            assert_eq!(world.hosts[0].inputs.jobs.get(&JobId::Check), Some(&failure), "too soon at minute {minute}");
            // On a copy, since every look succeeds in this world.
            let mut copy = world.clone();
            waits(&mut copy, "", minute * MINUTE);
            assert!(copy.hosts[0].inputs.jobs.is_empty(), "too late at minute {minute}");
        }
        waits(&mut world, "", minute * MINUTE);
    }
}

#[test]
fn what_keeps_a_node_from_starting_and_then_it_holds_no_slot() {
    let cases: [(&str, Change, &str); 14] = [
        ("", |_| {}, "reboot"),
        ("", |world| world.hosts[1].node.conditions.clear(), "nodes-down"),
        ("", |world| world.hosts[1].node.cordoned = true, "nodes-down"),
        ("rollout.tolerate-down = '34%'", |world| world.hosts[1].node.cordoned = true, "reboot"),
        ("", |world| world.hosts.iter_mut().for_each(|host| host.node.conditions.clear()), "reboot"),
        (
            "",
            |world| {
                world.hosts[1].node.conditions.clear();
                let name = world.hosts[1].node.name.clone();
                world.record_mut().release(&name, None);
            },
            "reboot",
        ),
        (
            "rollout.tolerate-down = 2",
            |world| {
                make_masters(world);
                world.hosts[1].node.conditions.clear();
            },
            "control-plane",
        ),
        ("", |world| world.hosts[0].pods.push(labelled("block")), "blocking-pod"),
        ("", |world| world.hosts[0].pods = vec![labelled("skip")], "reboot"),
        ("", |world| world.hosts[0].node.cordoned = true, "cordon"),
        ("", |world| world.lease.pause = Some(Pause { reason: String::new(), until: None }), "pause"),
        ("", |world| world.record_mut().ban(&TargetId::new("new"), &Default::default(), None), "banned"),
        ("", |world| world.hosts[0].inputs.disk_fault = Some("full".into()), "disk"),
        ("window.deny = ['2000-01-01..2999-01-01']", |_| {}, "window"),
    ];
    for (number, (configuration, change, expected)) in cases.into_iter().enumerate() {
        let mut world = World::new(3, Quality::Good);
        change(&mut world);
        assert_eq!(waits(&mut world, configuration, MINUTE), expected, "case {number}");
        assert_eq!(world.record().holders.len(), usize::from(expected == "reboot"), "case {number}");
    }
}

#[test]
fn what_a_drain_waits_for_and_how_that_ends() {
    let cases: [(Change, &str, &[&str], &str); 4] = [
        (|world| world.hosts[0].pods.push(labelled("wait")), "job", &["web", "last", "wait"], "backoff"),
        (|world| give_volume(world, "data"), "volumes", &["last"], "backoff"),
        (|world| _ = world.hosts[0].node.volumes_in_use.insert("stale".into()), "volumes", &["last"], "reboot"),
        (|world| world.hosts[0].pods[0].life = Life::Terminating, "pods", &["web", "last"], "reboot"),
    ];
    for (change, first, left, in_the_end) in cases {
        let mut world = World::new(2, Quality::Good);
        world.hosts[0].pods.push(labelled("last"));
        change(&mut world);
        assert_eq!(waits(&mut world, "", MINUTE), first);
        assert_eq!(world.hosts[0].pods.iter().map(|pod| &pod.id.name).collect::<Vec<_>>(), left);
        assert_eq!(waits(&mut world, "", 3 * HOUR), in_the_end);
        assert_eq!(world.hosts[0].node.cordoned, in_the_end == "reboot");
    }
}

#[test]
fn any_flap_restarts_the_settling_and_the_limit_is_a_deadline() {
    let (mut world, configuration) = (World::new(2, Quality::Good), "health.timeout = '10m'\nhealth.settle = '1m'");
    let mut at = |seconds: u32, flaps: bool| {
        if world.hosts[0].reboots == 1 && world.hosts[0].identity.boot == world.hosts[1].identity.boot {
            world.boot(0);
            world.report_boot(0);
        }
        world.hosts[0]
            .node
            .conditions
            .values_mut()
            .filter(|_| flaps)
            .for_each(|ready| ready.changed = Some(after(START, SECOND * seconds)));
        waits(&mut world, configuration, SECOND * seconds)
    };
    assert_eq!(at(1, false), "reboot");
    assert!((10..600).step_by(50).all(|seconds| at(seconds, true) == "health" && at(seconds + 49, false) == "health"));
    assert_eq!(at(611, true), "failed");
}

#[test]
fn a_slot_is_reclaimed_only_from_a_node_that_is_gone_and_an_untried_release_then_halts_the_pool() {
    let cases: [(Change, &str); 3] = [
        (|_| {}, "slot"),
        (|world| world.hosts[1].is_deleted = true, "halt"),
        (
            |world| {
                let first = world.record_mut().holders[0].clone();
                world.record_mut().prove(&first, true, START, Duration::ZERO);
                world.hosts[1].is_deleted = true;
            },
            "reboot",
        ),
    ];
    for (change, expected) in cases {
        let mut world = World::new(2, Quality::Good);
        waits(&mut world, "", MINUTE);
        world.hosts.swap(0, 1);
        change(&mut world);
        assert_eq!(waits(&mut world, "", 2 * MINUTE), "slot");
        assert_eq!(waits(&mut world, "", 100 * DAY), expected);
        assert_eq!(world.record().holders.iter().any(|holder| holder.overdue), expected == "slot");
    }
}

#[test]
fn with_nobody_waiting_an_idle_node_reclaims_the_slot_of_an_overdue_holder_that_is_gone() {
    for is_deleted in [false, true] {
        let mut world = World::new(2, Quality::Good);
        waits(&mut world, "", MINUTE);
        world.hosts.swap(0, 1);
        world.boot(0);
        world.hosts[1].is_deleted = is_deleted;
        assert_eq!([HOUR, 2 * HOUR].map(|uptime| waits(&mut world, "", uptime)), ["nothing"; 2]);
        assert_eq!(world.record().holders.is_empty(), is_deleted);
    }
}

#[test]
fn a_dead_waiter_costs_only_its_head_start() {
    let mut world = World::new(2, Quality::Good);
    world.lease.pause = Some(Pause { reason: String::new(), until: None });
    assert_eq!(waits(&mut world, "", MINUTE), "pause");
    world.hosts.swap(0, 1);
    world.lease.pause = None;
    assert_eq!(
        [0, 1, 2].map(|seconds| waits(&mut world, "", 2 * MINUTE + seconds * SECOND)),
        ["slot", "slot", "reboot"]
    );
}
