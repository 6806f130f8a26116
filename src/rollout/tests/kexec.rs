//! Reboots that skip the firmware.

use super::{
    host::{Jump, Loaded, Power, Quality},
    packages::Packages,
    world::{START, World, at, policy},
};
use crate::rollout::{
    observe::Facts,
    pool::{KexecResult, Pause},
    target::{Kind, Target},
    time::{DAY, MINUTE, after},
};

pub const KEXEC: &str = "reboot.method = 'kexec'";
const WITH_ROLLBACK: &str = "reboot.method = 'kexec'\nhealth.rollback = true";

/// Runs one host until it rests or `stops` says so. Returns how it rebooted each time: "kexec" or "firmware".
fn go(world: &mut World, index: usize, configuration: &str, stops: fn(&World) -> bool) -> Vec<&'static str> {
    let mut reboots = Vec::new();
    for _ in 0..12 {
        world.run(index, &policy(configuration), at(after(START, MINUTE), DAY));
        if stops(world) {
            break;
        }
        world.hosts[index].end_unit(Quality::Good, at(START, DAY));
        if world.hosts[index].power == Power::GoingDown {
            reboots.push(if world.hosts[index].loaded == Loaded::Jumping { "kexec" } else { "firmware" });
            world.boot(index);
            world.report_boot(index);
        }
    }
    world.hosts[index].facts = Facts::default();
    assert_eq!(world.broken, None);
    reboots
}

fn finish(world: &mut World, index: usize, configuration: &str) -> Vec<&'static str> {
    go(world, index, configuration, |_| false)
}

/// Every host is offered a kernel, and the first has come through it.
pub fn after_first_node(world: &mut World, jump: Jump) {
    for host in &mut world.hosts {
        host.packages = Some(Packages::new(Kind::Packages, "linux-image=1", "linux-image=2"));
        (host.kernel, host.installs_kernel, host.jump) = (Some((Target::kernel("2"), true)), true, jump);
        host.survey();
    }
    assert_eq!(finish(world, 0, KEXEC), ["firmware"]);
}

fn pool(jump: Jump) -> World {
    let mut world = World::offering(Kind::Packages, 3, Quality::Good);
    after_first_node(&mut world, jump);
    world
}

fn results(world: &World) -> Vec<KexecResult> {
    world.record().kexec.iter().map(|trial| trial.result).collect()
}

#[test]
fn only_the_first_node_of_each_kind_goes_through_the_firmware() {
    let mut world = pool(Jump::Lands);
    let mut mixed = world.clone();
    assert_eq!([1, 2].map(|index| finish(&mut world, index, KEXEC)), [["kexec"]; 2]);
    assert_eq!(results(&world), [KexecResult::Works]);
    mixed.hosts[2].inputs.hardware = "other".into();
    assert_eq!([1, 2].map(|index| finish(&mut mixed, index, KEXEC)), [["kexec"], ["firmware"]]);
}

#[test]
fn the_default_and_a_host_with_an_obstacle_use_the_firmware() {
    let mut world = pool(Jump::Lands);
    world.hosts[2].kexec_obstacle = Some("sealed".into());
    assert_eq!([finish(&mut world, 1, ""), finish(&mut world, 2, KEXEC)], [["firmware"]; 2]);
    assert_eq!(results(&world), []);
}

#[test]
fn one_that_falls_back_bans_no_kernel_and_its_kind_uses_the_firmware_from_then_on() {
    for (configuration, expected) in [(KEXEC, &["kexec"][..]), (WITH_ROLLBACK, &["kexec", "firmware"])] {
        let mut world = pool(Jump::FallsBack);
        assert_eq!(finish(&mut world, 1, configuration), expected);
        assert_eq!(finish(&mut world, 2, configuration), ["firmware"]);
        assert_eq!((results(&world), &world.record().halt), (vec![KexecResult::Failed], &None));
        assert!(world.hosts.iter().all(|host| host.runs_new() && host.state.turn.is_none()));
    }
}

#[test]
fn a_kernel_that_cannot_be_loaded_is_booted_through_the_firmware_in_the_same_turn() {
    let mut world = pool(Jump::Refused);
    assert_eq!(finish(&mut world, 1, WITH_ROLLBACK), ["firmware"]);
    assert!(world.hosts[1].runs_new());
    assert_eq!(results(&world), [KexecResult::Refused]);
}

#[test]
fn a_node_that_never_returns_from_its_kexec_leaves_its_kind_on_the_firmware() {
    let mut world = pool(Jump::Lands);
    go(&mut world, 1, KEXEC, |world| world.hosts[1].power == Power::GoingDown);
    world.release(1);
    assert_eq!(finish(&mut world, 2, KEXEC), ["firmware"]);
}

#[test]
fn a_turn_that_stops_unloads_its_kernel_and_leaves_the_trial_to_another() {
    let mut world = pool(Jump::Lands);
    go(&mut world, 1, KEXEC, |world| world.hosts[1].running_unit().is_some());
    world.hosts[1].end_unit(Quality::Good, at(START, DAY));
    // The pause comes while the kernel loads.
    while world.hosts[1].loaded != Loaded::Kernel {
        let mut now = at(after(START, MINUTE), DAY);
        let super::world::Next::Act(action) = world.think(1, &policy(KEXEC), &mut now) else { panic!("it waits") };
        if world.hosts[1].loaded != Loaded::Kernel {
            world.perform(1, &action, now);
        }
    }
    world.lease.pause = Some(Pause { reason: String::new(), until: None });
    assert_eq!(finish(&mut world, 1, KEXEC), [""; 0]);
    assert_eq!((&world.hosts[1].loaded, results(&world)), (&Loaded::Nothing, vec![]));
}

#[test]
fn a_host_that_seems_another_kind_after_its_kexec_bars_the_kind_that_it_was() {
    let mut world = pool(Jump::FallsBack);
    go(&mut world, 1, KEXEC, |world| world.hosts[1].power == Power::GoingDown);
    world.boot(1);
    world.report_boot(1);
    world.hosts[1].inputs.hardware = "without its GPU".into();
    finish(&mut world, 1, KEXEC);
    assert_eq!(results(&world), [KexecResult::Failed]);
}
