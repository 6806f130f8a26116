//! Two months of two pools with mixed hosts, in which versions fail, nodes are replaced, Leases are made again and far
//! more rounds pass than a record keeps.

use super::{
    host::Quality,
    packages::{Packages, versions},
    pool::Pool,
    rings::Rings,
    world::{START, at},
};
use crate::rollout::{
    round::{Scheme, Versions, of_package},
    target::Kind,
    time::HOUR,
};
use std::collections::BTreeSet;

const IMAGES: [&str; 3] = ["a=1 b=1", "a=1 db=1", "a=1 b=1 c=1"];
const NAMES: [&str; 4] = ["a", "b", "c", "db"];
const STORMY_DAYS: u32 = 60;
const CALM_DAYS: u32 = 6;

/// Lets each node do what it can, and returns the sets whose install has failed.
fn run(pool: &mut Pool, bad: &Versions) -> Vec<Versions> {
    let mut failed = Vec::new();
    for index in (0..pool.world.hosts.len()).cycle().take(2 * IMAGES.len()) {
        while pool.waits(index) == "install" {
            let host = &mut pool.world.hosts[index];
            let set =
                host.packages.as_ref().unwrap().installing.as_deref().filter(|set| !set.is_disjoint(bad)).cloned();
            let quality = if set.is_some() { Quality::FailsToInstall } else { Quality::Good };
            host.end_unit(quality, at(START, pool.time));
            failed.extend(set.filter(|set| failed.last() != Some(set)));
        }
        pool.world.resume();
    }
    failed
}

/// Once a package of a failed set is replaced, the rest of that set gets one try of its own.
fn has_replaced_any(pool: &Pool, old: &Versions) -> bool {
    let mut installed = pool.world.hosts.iter().flat_map(|host| &host.packages.as_ref().unwrap().installed);
    installed.any(|version| of_package(old, version).any(|old| Scheme::Dpkg.is_newer(version, old)))
}

fn simulate(seed: u64) {
    let pool = |settings| {
        let mut pool = Pool { settings, ..Pool::new(Kind::LivePackages, &IMAGES, "") };
        pool.world.may_lose_proofs = true;
        pool
    };
    let mut rings = Rings {
        staging: pool("health.rollback = true"),
        production: pool("health.rollback = true\nrollout.follows = 'staging'\nrollout.follow-delay = '1d'"),
    };
    let (mut dice, mut numbers) = (fastrand::Rng::with_seed(seed), [1; NAMES.len()]);
    let (mut bad, mut failed, mut mirror) = (Versions::new(), BTreeSet::new(), String::new());
    for day in 0..STORMY_DAYS + CALM_DAYS {
        let is_stormy = day < STORMY_DAYS;
        for (name, number) in NAMES.iter().zip(&mut numbers) {
            let is_broken = !versions(&format!("{name}={number}")).is_disjoint(&bad);
            if is_stormy && dice.u8(..4) == 0 || !is_stormy && is_broken {
                *number += 1;
                bad.extend(
                    versions(&format!("{name}={number}")).into_iter().filter(|_| is_stormy && dice.u8(..8) == 0),
                );
            }
        }
        mirror = NAMES.iter().zip(numbers).map(|(name, number)| format!("{name}={number} ")).collect();
        for pool in [&mut rings.staging, &mut rings.production] {
            pool.world.publish(&mirror);
            match dice.usize(..40) {
                index @ 0..3 if is_stormy => {
                    let host = &mut pool.world.hosts[index];
                    host.packages = Some(Packages::new(Kind::LivePackages, IMAGES[index], &mirror));
                    host.state = Default::default();
                    host.restart_daemon();
                }
                3..6 if is_stormy => pool.world.recreate_lease(),
                _ => {}
            }
        }
        for _ in 0..2 {
            for set in run(&mut rings.staging, &bad) {
                let repeats = |old: &Versions| set.is_subset(old) && !has_replaced_any(&rings.staging, &(old - &set));
                assert!(!failed.iter().any(repeats), "seed {seed}, day {day}: {set:?} was banned");
                failed.insert(set);
            }
            assert_eq!(run(rings.after(12 * HOUR), &bad), [], "seed {seed}, day {day}");
        }
    }
    assert!(!failed.is_empty(), "seed {seed}");
    for host in rings.staging.world.hosts.iter().chain(&rings.production.world.hosts) {
        let installed = &host.packages.as_ref().unwrap().installed;
        let newest = versions(&mirror).into_iter().filter(|version| of_package(installed, version).next().is_some());
        assert_eq!(*installed, newest.collect(), "seed {seed}: {:?}", host.inputs.choice.held);
    }
}

#[test]
fn no_banned_version_is_installed_and_every_good_fix_arrives() {
    (0..2).for_each(simulate);
}

#[test]
#[ignore = "run by `make prove`"]
fn that_holds_for_many_more_seeds() {
    (2..100).for_each(simulate);
}
