//! Tables for `expedite`: what it waives, and what it does not.

use super::{
    host::{Quality, Software},
    packages::versions,
    pool::Pool,
    world::{FREEZE, World},
};
use crate::rollout::{
    policy::{Published, Request, Safeguard, Timing},
    pool::Pause,
    target::{Kind, Target},
    time::{HOUR, MINUTE},
};
use strum::VariantArray;

fn frozen(kind: Kind, installed: &[&str], mirror: &str) -> Pool {
    let mut pool = Pool::new(kind, installed, mirror);
    pool.world.policy = Published::Good(FREEZE.into());
    pool
}

#[test]
fn the_manual_has_the_table_of_waivers() {
    let requests = [
        Request::Reboot(Timing::InWindow),
        Request::Reboot(Timing::IgnoreWindow),
        Request::Maintain,
        Request::Expedite,
        Request::Revert,
        Request::CatchUp,
    ];
    for &safeguard in Safeguard::VARIANTS {
        let cells = requests.map(|request| if request.waives(safeguard) { " waived |" } else { " kept |" }).concat();
        let row = format!("| {safeguard} |{cells}");
        let manual = include_str!("../../../docs/fleet.md").replace('`', "");
        let never = manual.split("Nothing waives:").nth(1).unwrap().split("\n\n").next().unwrap();
        let is_listed =
            if cells.contains("waived") { manual.contains(&row) } else { never.contains(&safeguard.to_string()) };
        assert!(is_listed, "fleet.md lacks {row}");
    }
}

#[test]
fn every_node_checks_and_the_first_still_goes_alone_and_it_ends_by_itself() {
    let mut pool = frozen(Kind::LivePackages, &["a=1"; 4], "a=1");
    assert_eq!([0, 1, 2, 3].map(|index| pool.waits(index)), ["nothing"; 4]);
    pool.world.hosts.iter_mut().for_each(|host| host.packages.as_mut().unwrap().mirror = versions("a=2"));
    pool.time += MINUTE;
    pool.world.expedite(pool.now(), &[]);
    assert_eq!([pool.waits(0), pool.waits(1)], ["install", "first-node"]);
    assert_eq!([pool.installs(0), pool.waits(1), pool.waits(2)], ["nothing", "install", "install"]);
    assert_eq!([pool.installs(1), pool.installs(2)], ["nothing", "nothing"]);
    pool.time += 4 * HOUR;
    assert_eq!((pool.waits(3), pool.has(3)), ("window", "a 1".into()));
}

#[test]
fn a_fix_that_reaches_the_mirror_later_is_found() {
    let mut pool = frozen(Kind::LivePackages, &["a=1"], "a=1");
    pool.world.expedite(pool.now(), &[]);
    assert_eq!(pool.waits(0), "nothing");
    pool.world.hosts[0].packages.as_mut().unwrap().mirror = versions("a=2");
    assert_eq!(pool.waits(0), "nothing");
    pool.time += 15 * MINUTE;
    assert_eq!(pool.waits(0), "install");
}

#[test]
fn a_named_fix_overtakes_its_round_and_nothing_else_skips_the_soak() {
    let mut pool = Pool::new(Kind::LivePackages, &["ssl=1 b=1"; 3], "ssl=2 b=2");
    assert_eq!([pool.installs(0), pool.waits(1), pool.waits(2)], ["nothing", "soak", "soak"]);
    pool.world.publish("ssl=3 b=2");
    pool.world.expedite(pool.now(), &["ss*"]);
    assert_eq!([pool.installs(1), pool.installs(0), pool.installs(2)], ["soak", "nothing", "soak"]);
    assert_eq!([0, 1, 2].map(|index| pool.has(index)), ["b 2, ssl 3", "b 1, ssl 3", "b 1, ssl 3"]);
}

#[test]
fn a_kernel_skips_its_soak_only_if_it_is_the_fix() {
    for (fix, wait) in [("linux-image*", "reboot"), ("ssl", "soak"), ("absent", "window")] {
        let mut pool = frozen(Kind::Packages, &["linux-image-amd64=2 ssl=2"; 2], "");
        let kernel = Target::kernel("6.1.0-10-amd64");
        for host in &mut pool.world.hosts {
            (host.packages, host.software, host.kernel) = (None, Software::Installed, Some((kernel.clone(), true)));
            host.identity.source = Default::default();
            host.inputs.offer = host.offer();
        }
        pool.world.expedite(pool.now(), &[]);
        assert_eq!([pool.waits(0), pool.boots(0)], ["reboot", "nothing"]);
        pool.world.expedite(pool.now(), &[fix]);
        assert_eq!(pool.waits(1), wait, "{fix}");
    }
}

#[test]
fn it_keeps_a_pause_a_halt_and_a_ban_and_waives_the_minimum_age() {
    for (settings, wait) in [("update.min-age = '1d'", "reboot"), ("update.ban = ['new']", "held-back")] {
        let mut pool = Pool { world: World::new(2, Quality::Good), time: MINUTE, settings, stopped: Vec::new() };
        pool.world.expedite(pool.now(), &[]);
        pool.world.lease.pause = Some(Pause { reason: String::new(), until: None });
        assert_ne!(pool.waits(0), "reboot");
        pool.world.lease.pause = None;
        let (failed, now) = (pool.world.hosts[1].node.name.clone(), pool.now());
        pool.world.record_mut().halt(&failed, "it broke", now);
        assert_ne!(pool.waits(0), "reboot");
        pool.world.resume();
        assert_eq!(pool.waits(0), wait);
    }
}

#[test]
fn a_node_that_drains_for_an_emergency_gives_way_when_that_ends() {
    let mut pool = Pool::new(Kind::Packages, &["a=1"; 2], "a=2");
    assert_eq!([pool.installs(0), pool.boots(0)], ["reboot", "nothing"]);
    pool.settings = "rollout.soak = '1h'\ndrain.load-balancer-delay = '10m'";
    pool.world.expedite(pool.now(), &[]);
    assert_eq!(pool.waits(1), "load-balancers");
    pool.world.orders = Default::default();
    assert_eq!((pool.waits(1), pool.world.hosts[1].node.cordoned), ("soak", false));
}

#[test]
fn a_reboot_request_that_waits_for_the_window_does_not_hide_a_fix() {
    let mut pool = frozen(Kind::LivePackages, &["a=1"], "a=2");
    pool.world.hosts[0].node.annotations.insert("host-upgrader/reboot".into(), "true".into());
    assert_eq!(pool.waits(0), "window");
    pool.world.expedite(pool.now(), &["a"]);
    assert_eq!((pool.installs(0), pool.has(0)), ("window", "a 2".into()));
}

#[test]
fn a_release_that_is_kept_makes_way_for_the_one_that_is_named() {
    for (fix, is_kept) in [("4600.*", false), ("openssl", true)] {
        let mut pool = Pool {
            world: World::new(1, Quality::Good),
            time: MINUTE,
            settings: "update.min-age = '1d'",
            stopped: Vec::new(),
        };
        pool.world.expedite(pool.now(), &[fix]);
        assert_eq!(pool.waits(0), "held-back");
        assert_eq!(pool.world.hosts[0].state.pending.as_ref().unwrap().is_kept, is_kept);
    }
}
