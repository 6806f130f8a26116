//! Inputs from the field that once ended in a wrong reboot or a silent stall, in virtual time.

use super::{
    host::{Quality, Software},
    machine::{labelled, waits},
    world::{Next, START, World, at, pod, policy},
};
use crate::rollout::{
    cluster::{Condition, Labels, Life, Owner, OwnerKind, Pod, Truth},
    job::Job,
    machine::Action,
    node::State,
    pool::{Pause, pause},
    source::Offer,
    status::Wait,
    target::{Kind, Target},
    time::{DAY, HOUR, MINUTE, Now, SECOND, after},
};
use std::time::Duration;

/// The kind of wait that this host comes to.
fn run(world: &mut World, index: usize, configuration: &str, uptime: Duration) -> &'static str {
    world.run(index, &policy(configuration), at(after(START, uptime), uptime)).map_or("nothing", |wait| wait.kind())
}

/// The first host, just after the boot that it asked for.
fn rebooted(mut world: World) -> World {
    assert_eq!(waits(&mut world, "", MINUTE), "reboot");
    world.boot(0);
    world.report_boot(0);
    world
}

#[test]
fn slow_reads_are_made_together_and_reads_that_are_too_slow_are_a_named_wait_with_a_deadline() {
    for (seconds, first, in_the_end) in [(2, "reboot", "reboot"), (6, "slow-api", "backoff")] {
        let mut world = World { read_time: seconds * SECOND, ..World::new(2, Quality::Good) };
        assert_eq!(waits(&mut world, "reboot.timeout = '2h'", MINUTE), first);
        assert_eq!(waits(&mut world, "reboot.timeout = '2h'", HOUR), in_the_end);
        assert_eq!(world.broken, None);
    }
}

#[test]
fn an_install_is_not_begun_on_reads_that_have_gone_stale_since_the_drain() {
    let (mut world, policy) = (World::offering(Kind::Packages, 2, Quality::Good), policy(""));
    let mut now = at(START, MINUTE);
    while let Next::Act(action) = world.think(0, &policy, &mut now) {
        if matches!(action, Action::Start(Job::Install(_))) {
            break;
        }
        world.perform(0, &action, now);
    }
    world.hosts[0].pods.push(labelled("block"));
    assert_eq!((waits(&mut world, "", 2 * MINUTE), world.hosts[0].has_tried), ("blocking-pod", false));
}

#[test]
fn an_answer_that_will_not_change_is_no_outage_and_ends_the_turn() {
    let mut world = World::new(2, Quality::Good);
    world.hosts[0].pods.push(labelled("wait"));
    assert_eq!(waits(&mut world, "", MINUTE), "job");
    let fault = Wait::ApiAnswer("too large".into());
    assert!(!fault.is_outage() && fault.needs_admin());
    world.hosts[0].inputs.read_fault = Some((fault, MINUTE));
    assert_eq!([2 * MINUTE, HOUR].map(|uptime| waits(&mut world, "", uptime)), ["job", "backoff"]);
}

#[test]
fn an_evicted_pod_gets_its_own_grace_period_unless_a_limit_is_set() {
    for (configuration, expected) in
        [("", ["pods", "pods", "reboot"]), ("drain.grace-period = '10m'", ["pods", "reboot", "reboot"])]
    {
        let mut world = World::new(2, Quality::Good);
        world.hosts[0].pods = vec![Pod { life: Life::Terminating, grace: 30 * MINUTE, ..pod("db") }];
        assert_eq!([1, 30, 33].map(|minutes| waits(&mut world, configuration, minutes * MINUTE)), expected);
    }
}

#[test]
fn a_replacement_stays_only_if_it_tolerates_the_cordon_and_has_no_claim() {
    let owner = Some(Owner { kind: OwnerKind::Other, id: pod("operator").id });
    let tolerant = |name| Pod { owner: owner.clone(), tolerates_cordon: true, ..pod(name) };
    for (newcomers, stays) in [
        (vec![tolerant("b")], 1),
        (vec![tolerant("b"), tolerant("c")], 1),
        (vec![Pod { tolerates_cordon: false, ..tolerant("b") }], 0),
        (vec![Pod { claims: vec![pod("data").id], ..tolerant("b") }], 0),
        (vec![Pod { owner: pod("b").owner, ..tolerant("b") }], 0),
    ] {
        let mut world = World::new(2, Quality::Good);
        world.hosts[0].pods = vec![Pod { life: Life::Terminating, ..tolerant("a") }];
        assert_eq!(waits(&mut world, "", MINUTE), "pods");
        world.hosts[0].pods = newcomers;
        assert_eq!((waits(&mut world, "", 2 * MINUTE), world.hosts[0].pods.len()), ("reboot", stays));
    }
}

#[test]
fn only_what_went_wrong_during_the_turn_fails_a_node() {
    let pressure = || ("DiskPressure".to_owned(), Condition { status: Truth::True, ..Condition::default() });
    for (was_there_before, expected) in [(true, "nothing"), (false, "failed")] {
        let mut world = World::new(2, Quality::Good);
        world.hosts[0].node.conditions.extend(was_there_before.then(pressure));
        let mut world = rebooted(world);
        world.hosts[0].node.conditions.extend([pressure()]);
        waits(&mut world, "", 2 * MINUTE);
        assert_eq!(waits(&mut world, "", HOUR), expected);
    }
}

#[test]
fn a_node_that_was_not_ready_before_neither_halts_the_pool_nor_proves_anything() {
    let mut world = World::new(2, Quality::Good);
    world.hosts[0].set_ready(false);
    let mut world = rebooted(world);
    world.hosts[0].set_ready(false);
    assert_eq!([2 * MINUTE, HOUR].map(|uptime| waits(&mut world, "", uptime)), ["health", "nothing"]);
    assert!(world.record().halt.is_none() && world.record().proven.is_empty());
}

#[test]
fn a_turn_that_is_recovered_from_the_mark_proves_nothing() {
    for is_lost in [false, true] {
        let mut world = rebooted(World::new(2, Quality::Good));
        if is_lost {
            (world.hosts[0].state, world.hosts[0].memory.state_lost) = (State::default(), true);
        }
        assert_eq!(waits(&mut world, "", 2 * MINUTE), "nothing");
        assert_eq!(world.record().proven.is_empty(), is_lost);
    }
}

#[test]
fn another_node_proves_the_release_while_the_first_waits_for_a_job() {
    for (slots, second) in [(1, "slot"), (2, "reboot")] {
        let (mut world, configuration) = (World::new(2, Quality::Good), format!("rollout.max-unavailable = {slots}"));
        world.hosts[0].pods.push(labelled("wait"));
        assert_eq!([0, 1].map(|index| run(&mut world, index, &configuration, MINUTE)), ["job", second]);
        world.hosts[0].pods.pop();
        assert_eq!(run(&mut world, 0, &configuration, 2 * MINUTE), if slots == 1 { "reboot" } else { "slot" });
        if slots == 2 {
            world.boot(1);
            world.report_boot(1);
            assert_eq!([1, 0].map(|index| run(&mut world, index, &configuration, 3 * MINUTE)), ["nothing", "reboot"]);
        }
    }
}

#[test]
fn the_ban_on_a_failed_first_update_ends_only_if_that_node_passes_verification() {
    for (kind, quality) in [(Kind::Release, Quality::Good), (Kind::Packages, Quality::Good)] {
        for recovers in [false, true] {
            let (mut world, tolerant) = (World::offering(kind, 2, quality), "rollout.tolerate-down = 1");
            waits(&mut world, "", MINUTE);
            world.hosts[0].end_unit(quality, at(START, MINUTE));
            let mut world = rebooted(world);
            world.hosts[0].set_ready(false);
            assert_eq!([2 * MINUTE, HOUR].map(|uptime| waits(&mut world, "", uptime)), ["health", "failed"]);
            world.resume();
            world.hosts[0].set_ready(recovers);
            waits(&mut world, "", 2 * HOUR);
            assert_eq!(run(&mut world, 1, tolerant, 2 * HOUR) == "banned", !recovers, "{kind:?}");
        }
    }
}

#[test]
fn a_healthy_node_lifts_no_ban_on_what_it_does_not_run() {
    let (mut old_kernel, mut half_done) = (
        World::offering(Kind::Packages, 2, Quality::FallsBack),
        World::offering(Kind::Packages, 2, Quality::FailsToInstall),
    );
    for world in [&mut old_kernel, &mut half_done] {
        waits(world, "", MINUTE);
        let quality = world.quality;
        world.hosts[0].end_unit(quality, at(START, MINUTE));
        waits(world, "", MINUTE);
        world.release(0);
    }
    old_kernel.boot(0);
    old_kernel.report_boot(0);
    // An admin has repaired what was half installed.
    half_done.hosts[0].software = Software::Offered(Kind::Packages);
    half_done.hosts[0].inputs.offer = Offer::Known(vec![Target::new(Kind::Packages, "rest", "the rest")]);
    for mut world in [old_kernel, half_done] {
        waits(&mut world, "", 2 * MINUTE);
        assert!(!world.hosts[0].node.cordoned && world.record().failed.len() == 1, "{:?}", world.quality);
    }
}

#[test]
fn no_clock_lifts_the_limit_on_reboots_and_a_day_of_uptime_does() {
    let policy = policy("reboot.max-per-day = 2");
    let mut world = World::new(1, Quality::FallsBack);
    let mut boot = |days_wrong: u32, uptime: Duration| {
        let now = Now { wall: after(START, DAY * days_wrong), ..at(after(START, HOUR), uptime) };
        world.run(0, &policy, now);
        world.record_mut().lift_bans();
        let wait = world.run(0, &policy, now).unwrap().kind();
        if wait == "reboot" {
            world.boot(0);
            world.report_boot(0);
        }
        wait
    };
    let waits =
        [(0, MINUTE), (900, MINUTE), (0, MINUTE), (900, HOUR), (0, DAY + HOUR)].map(|(days, up)| boot(days, up));
    assert_eq!(waits, ["reboot", "reboot", "reboot-limit", "reboot-limit", "reboot"]);
}

#[test]
fn an_end_belongs_to_the_pause_that_it_was_set_with() {
    let timed = Pause { reason: "short".into(), until: Some(START) };
    let mut written: Labels =
        pause::annotations(Some(&timed)).into_iter().map(|(key, it)| (key, it.unwrap())).collect();
    assert_eq!(Pause::read(&written), Some(timed));
    written.insert("host-upgrader/pause".into(), "freeze".into());
    let mut world = World::new(1, Quality::Good);
    world.hosts[0].node.annotations = written;
    assert_eq!(waits(&mut world, "", MINUTE), "pause");
    assert_eq!(world.hosts[0].node.annotations.keys().collect::<Vec<_>>(), ["host-upgrader/pause"]);
}

#[test]
fn the_marks_for_other_controllers_hold_over_an_earlier_value_and_restore_it() {
    let balancers = "node.kubernetes.io/exclude-from-external-load-balancers";
    let scale_down = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    let mut world = World::new(2, Quality::Good);
    world.hosts[0].node.labels.insert(balancers.into(), "false".into());
    world.hosts[0].node.annotations.insert(scale_down.into(), "no".into());
    let before = world.hosts[0].node.clone();
    let mut world = rebooted(world);
    assert_eq!([&world.hosts[0].node.labels[balancers], &world.hosts[0].node.annotations[scale_down]], ["true"; 2]);
    assert_eq!(waits(&mut world, "", 2 * MINUTE), "nothing");
    assert_eq!((&world.hosts[0].node.labels, &world.hosts[0].node.annotations), (&before.labels, &before.annotations));
}

#[test]
fn typhoon_and_microk8s_control_plane_nodes_go_alone() {
    for (label, value) in [("controller", "true"), ("microk8s-controlplane", "microk8s-controlplane")] {
        let (mut world, configuration) = (rebooted(World::new(3, Quality::Good)), "rollout.max-unavailable = 3");
        world.hosts[2].node.labels.insert(format!("node.kubernetes.io/{label}"), value.into());
        assert_eq!([0, 1, 2].map(|index| run(&mut world, index, configuration, HOUR)), ["nothing", "reboot", "slot"]);
    }
}
