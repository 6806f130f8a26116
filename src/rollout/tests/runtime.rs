//! Packages with a role: the container runtime, and drivers.

use super::{
    host::{Power, Quality},
    machine::waits,
    packages::{Packages, versions},
    world::World,
};
use crate::rollout::{
    pool::Pause,
    round::{Reason, Rules, Scheme},
    target::Kind,
    time::{HOUR, MINUTE},
};
use std::time::Duration;

/// The world begins at 08:00.
const MORNING: &str = "window.allow = ['08:00-09:00']";

/// Its first host is in the middle of the install.
fn installing(kind: Kind, installed: &str, mirror: &str, configuration: &str) -> World {
    let mut world = World::offering(kind, 2, Quality::Good);
    for host in &mut world.hosts {
        host.packages = Some(Packages::new(kind, installed, mirror));
        host.restart_daemon();
    }
    assert_eq!(waits(&mut world, configuration, MINUTE), "install");
    world
}

fn after_install(world: &mut World, configuration: &str, uptime: Duration) -> &'static str {
    world.hosts[0].end_unit(Quality::Good, super::moment::now(0, 0));
    waits(world, configuration, uptime)
}

#[test]
fn a_runtime_is_proven_only_by_a_container_that_starts_if_one_did_before() {
    for (installed, mirror, expected) in [
        ("runc=1.1.1", "runc=1.1.2", ["nothing", "nothing"]),
        ("runc=1.1.1", "runc=1.1.2broken", ["health", "failed"]),
        ("runc=1.1.1broken", "runc=1.1.2broken", ["nothing", "nothing"]),
    ] {
        let mut world = installing(Kind::Packages, installed, mirror, "");
        assert_eq!(after_install(&mut world, "", 2 * MINUTE), "reboot");
        world.boot(0);
        world.report_boot(0);
        assert_eq!([3 * MINUTE, HOUR].map(|uptime| waits(&mut world, "", uptime)), expected, "{mirror}");
        let has_failed = expected[1] == "failed";
        assert_eq!((world.hosts[0].node.cordoned, world.record().proven.is_empty()), (has_failed, has_failed));
    }
}

#[test]
fn a_broken_runtime_fails_an_install_that_needs_no_reboot_and_is_undone() {
    let rollback = "health.rollback = true";
    let mut world = installing(Kind::LivePackages, "runc=1.1.1", "runc=1.1.2broken", rollback);
    assert_eq!(after_install(&mut world, rollback, 2 * MINUTE), "health");
    waits(&mut world, rollback, HOUR);
    let host = &world.hosts[0];
    assert_eq!((&host.packages.as_ref().unwrap().installed, &host.state.turn), (&versions("runc=1.1.1"), &None));
    assert!(world.record().halt.is_some());
}

#[test]
fn a_runtime_stays_in_its_series_until_a_pin_names_a_version() {
    for (installed, offered, pin, expected) in [
        ("runc=1.1.5+ds1-1", "runc=1.1.5+ds1-1+deb12u1", None, None),
        ("containerd.io=1.7.24-1", "containerd.io=1.7.28-1~debian.12", None, None),
        ("containerd.io=1.7.24-1", "containerd.io=2.1.4-1", None, Some(Reason::Step)),
        ("docker-ce=5:27.3.1-1", "docker-ce=5:27.4.0-1", None, Some(Reason::Step)),
        ("docker-ce=27.3.1-1", "docker-ce=5:27.3.2-1", None, None),
        ("crun=1.1.4", "crun=1.14", None, Some(Reason::Step)),
        ("runc=1.2+really1.1.4", "runc=1.2+really1.1.5", None, None),
        ("runc=1.2+really1.1.4", "runc=1.2.1", None, Some(Reason::Step)),
        ("runc=1.1.5", "runc=1.3.3", Some("runc=1.3*"), None),
        ("runc=1.1.5", "runc=1.3.3", Some("runc=1.1*"), Some(Reason::Pinned)),
        ("runc=1.1.5", "runc=1.3.3", Some("crun=1.3*"), Some(Reason::Step)),
        ("openssl=3.0.1", "openssl=3.5.0", None, None),
    ] {
        let rules = Rules { pin: pin.map(|pin| pin.parse().unwrap()).into_iter().collect(), ..Rules::default() };
        assert_eq!(
            rules.against_upgrade(versions(offered).first().unwrap(), &versions(installed)),
            expected,
            "{offered}"
        );
    }
}

#[test]
fn a_runtime_that_the_admin_keeps_for_themselves_is_refused_whatever_the_source_has_chosen() {
    let mut world = World::offering(Kind::Packages, 2, Quality::Good);
    world.hosts[0].packages = Some(Packages::new(Kind::Packages, "a=1 runc=1.1.1", "runc=1.1.2"));
    world.hosts[0].restart_daemon();
    assert_eq!(waits(&mut world, "packages.kubernetes = 'none'", MINUTE), "held-back");
    assert_eq!(waits(&mut world, "", MINUTE), "install");
}

#[test]
fn only_a_pin_that_no_upgrade_can_meet_is_below_the_installed_version() {
    for (installed, pin, is_above) in [
        ("a=1.27-1", "a=1.26*", true),
        ("a=1.24-1", "a=1.26*", false),
        ("a=2:1.24", "a=1.26*", false),
        ("a=1.26.3", "a=1.26*", false),
        ("a=3", "a=*ubuntu*", false),
    ] {
        let rules = Rules { pin: vec![pin.parse().unwrap()], ..Rules::default() };
        assert_eq!(rules.is_above_pins(versions(installed).first().unwrap(), Scheme::Dpkg), is_above, "{installed}");
    }
}

#[test]
fn the_reboot_that_a_drained_install_calls_for_follows_although_the_window_has_closed() {
    let mut world = installing(Kind::Packages, "libc6=1", "libc6=2", MORNING);
    assert_eq!(after_install(&mut world, MORNING, 2 * HOUR), "reboot");
    assert_eq!(world.broken, None);
}

#[test]
fn so_it_does_when_the_emergency_has_ended() {
    let (mut world, night) = (World::offering(Kind::Packages, 2, Quality::Good), "window.allow = ['01:00-02:00']");
    world.expedite(super::world::START, &[]);
    assert_eq!(waits(&mut world, night, MINUTE), "install");
    assert_eq!(after_install(&mut world, night, 5 * HOUR), "reboot");
}

#[test]
fn a_freeze_stops_that_reboot_unless_new_drivers_need_it() {
    let frozen = "window.deny = ['2000-01-01..2999-01-01']";
    for (name, expected) in [("libc6", "window"), ("nvidia-kernel-dkms", "reboot")] {
        let mut world = installing(Kind::Packages, &format!("{name}=1"), &format!("{name}=2"), "");
        assert_eq!(after_install(&mut world, frozen, 2 * MINUTE), expected);
    }
}

#[test]
fn a_node_whose_new_drivers_may_not_be_booted_stays_out_until_they_may_or_an_admin_releases_it() {
    let mut world = installing(Kind::Packages, "zfs-dkms=1", "zfs-dkms=2", "");
    world.lease.pause = Some(Pause { reason: String::new(), until: None });
    assert_eq!(after_install(&mut world, "", 2 * MINUTE), "reboot-late");
    assert!(world.hosts[0].node.cordoned && world.hosts[0].power == Power::Up);
    let mut released = world.clone();
    released.release(0);
    assert_eq!((waits(&mut released, "", 3 * MINUTE), released.hosts[0].node.cordoned), ("backoff", false));
    world.lease.pause = None;
    assert_eq!(waits(&mut world, "", 3 * MINUTE), "reboot");
}
