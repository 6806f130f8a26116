//! Services that are restarted on a drained node.

use super::{
    host::{Leftover, Quality, Restarted},
    machine::waits,
    moment::now,
    world::{START, World, at, policy},
};
use crate::rollout::{
    job::JobId,
    pool::Pause,
    target::Kind,
    time::{MINUTE, after},
};

/// Its first host has installed under running pods.
fn installed(restarted: Restarted, configuration: &str) -> World {
    let mut world = World::offering(Kind::LivePackages, 2, Quality::Good);
    world.hosts.iter_mut().for_each(|host| host.leftover = Leftover::Restart(restarted));
    assert_eq!(waits(&mut world, configuration, MINUTE), "install");
    assert!(!world.hosts[0].node.cordoned);
    world.hosts[0].end_unit(Quality::Good, now(0, 0));
    world
}

fn restart(world: &mut World, configuration: &str) -> &'static str {
    assert_eq!(waits(world, configuration, 2 * MINUTE), "install");
    let host = &mut world.hosts[0];
    assert!(host.running_unit() == Some(JobId::Restart) && host.node.cordoned && host.pods.is_empty());
    host.end_unit(Quality::Good, now(0, 0));
    waits(world, configuration, 3 * MINUTE)
}

#[test]
fn the_node_is_drained_for_them_and_reboots_only_for_what_is_left() {
    let mut world = installed(Restarted::Fresh, "");
    assert_eq!(restart(&mut world, ""), "nothing");
    assert_eq!((world.hosts[0].reboots, world.record().proven.len(), world.broken), (0, 1, None));
    assert_eq!(restart(&mut installed(Restarted::StillStale, ""), ""), "reboot");
}

#[test]
fn one_that_does_not_come_back_fails_the_node_or_undoes_the_install() {
    let mut world = installed(Restarted::Dead, "");
    assert_eq!(restart(&mut world, ""), "failed");
    assert!(world.hosts[0].node.cordoned && world.record().halt.is_some());
    let rollback = "health.rollback = true";
    let mut world = installed(Restarted::Dead, rollback);
    restart(&mut world, rollback);
    let packages = world.hosts[0].packages.as_ref().unwrap();
    assert_eq!((packages.installed.first().unwrap().number(), world.record().failed.len()), ("1", 1));
}

#[test]
fn one_that_cuts_the_node_off_is_undone_although_the_daemon_has_restarted() {
    let rollback = "health.rollback = true";
    for (has_begun, version) in [(true, "1"), (false, "2")] {
        let mut world = installed(Restarted::Fresh, rollback);
        assert_eq!(waits(&mut world, rollback, 2 * MINUTE), "install");
        let host = &mut world.hosts[0];
        host.end_unit(Quality::Good, now(0, 0));
        host.has_restarted_services = has_begun;
        host.restart_daemon();
        world.is_api_down = true;
        assert_eq!([3, 60].map(|minutes| waits(&mut world, rollback, minutes * MINUTE)), ["api"; 2]);
        assert_eq!(world.hosts[0].packages.as_ref().unwrap().installed.first().unwrap().number(), version);
    }
}

#[test]
fn a_restart_that_had_to_wait_proves_the_set_and_no_reboot() {
    let mut world = installed(Restarted::Fresh, "");
    world.lease.pause = Some(Pause { reason: String::new(), until: None });
    waits(&mut world, "", 2 * MINUTE);
    assert_eq!((world.record().unbooted.len(), world.record().proven.len()), (1, 0));
    world.lease.pause = None;
    assert_eq!(restart(&mut world, ""), "nothing");
    assert!(world.record().unbooted.is_empty() && world.record().proven.iter().any(|proof| proof.id().is_set()));
    assert!(world.record().proven.iter().all(|proof| proof.update.is_some()));
}

#[test]
fn a_later_node_that_loses_routes_reboots_although_the_first_did_not() {
    for (restarted, expected) in [(Restarted::LosesRoutes, 1), (Restarted::StillStale, 0)] {
        let mut world = installed(Restarted::Fresh, "");
        restart(&mut world, "");
        world.hosts[1].leftover = Leftover::Restart(restarted);
        for _ in 0..2 {
            world.run(1, &policy(""), at(after(START, 4 * MINUTE), 4 * MINUTE));
            world.hosts[1].end_unit(Quality::Good, now(0, 0));
        }
        world.run(1, &policy(""), at(after(START, 4 * MINUTE), 4 * MINUTE));
        // The other one ends its turn, and its reboot gets one of its own.
        let work = world.hosts[1].state.turn.as_ref().filter(|turn| turn.installed.is_some()).map(|turn| &turn.work);
        assert_eq!(work.iter().filter(|work| work.takes_host_down()).count(), expected, "{restarted:?}");
    }
}
