//! Two weeks of a pool whose mirror changes every day, faster than its soak.

use super::{
    host::{Host, Power, Quality},
    packages::{Packages, versions},
    world::{START, World, at, policy},
};
use crate::rollout::{
    format::encode,
    round::Version,
    target::Kind,
    time::{DAY, HOUR, Now, SECOND, after},
};
use std::time::Duration;

const DAYS: u32 = 14;

/// `a` is new every day, and `b` every third. Only some hosts have `rare`.
fn mirror(day: u32) -> String {
    format!("a={} b={} rare={}", day + 2, day / 3 + 2, day / 2 + 2)
}

fn number(host: &Host, name: &str) -> Option<u32> {
    let installed = &host.packages.as_ref().unwrap().installed;
    installed.iter().find(|version| version.name() == name).map(Version::number).map(|number| number.parse().unwrap())
}

fn every_node_moves_forward(nodes: usize) {
    let policy = policy("rollout.max-unavailable = 16\nrollout.soak = '3d'\nupdate.schedule = '0 */6 * * *'");
    let (mut world, mut dice) = (World::offering(Kind::Packages, nodes, Quality::Good), fastrand::Rng::with_seed(1));
    for (index, host) in world.hosts.iter_mut().enumerate() {
        let installed = if index % 10 == 9 { "a=1 b=1 rare=1" } else { "a=1 b=1" };
        host.packages = Some(Packages::new(Kind::Packages, installed, &mirror(0)));
        host.survey();
    }
    let (mut time, mut largest_record) = (Duration::ZERO, 0);
    while time < DAY * DAYS {
        let today = versions(&mirror((time.as_secs() / DAY.as_secs()) as u32));
        let mut is_busy = false;
        for index in 0..nodes {
            let now = Now { random: dice.u16(..), ..at(after(START, time), time) };
            let host = &mut world.hosts[index];
            host.packages.as_mut().unwrap().mirror.clone_from(&today);
            host.end_unit(Quality::Good, now);
            if host.power == Power::GoingDown {
                world.boot(index);
                world.report_boot(index);
            } else if dice.u16(..2000) == 0 {
                host.restart_daemon();
            }
            is_busy |= world.run(index, &policy, now).is_some_and(|wait| !matches!(wait.kind(), "soak" | "held-back"));
            assert_eq!(world.broken, None, "n{index} at {time:?}");
        }
        largest_record = largest_record.max(encode(world.record()).len());
        time += if is_busy { 20 * SECOND } else { 3 * HOUR };
    }
    // A version waits for at most one soak to end, and then for its own.
    for host in &world.hosts {
        let behind = |name, newest: u32| number(host, name).map_or(0, |own| newest - own);
        let lag = [behind("a", DAYS + 1), behind("b", (DAYS - 1) / 3 + 2) * 3, behind("rare", (DAYS - 1) / 2 + 2) * 2];
        assert!(lag.iter().all(|days| *days <= 7), "{} is {lag:?} days behind", host.node.name);
    }
    println!("{nodes} nodes: the record grew to {largest_record} bytes");
    assert!(largest_record < 16_000);
}

#[test]
fn daily_versions_and_a_three_day_soak_still_bring_every_node_forward() {
    every_node_moves_forward(40);
}

#[test]
#[ignore = "run by `make prove`"]
fn they_do_so_for_five_hundred_nodes() {
    every_node_moves_forward(500);
}
