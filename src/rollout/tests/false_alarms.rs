//! How far a bad version gets in a large pool, and how often a good one is held. Turns take five minutes, and each day
//! one node in a hundred fails for other reasons.

use super::{
    evidence::OOPS,
    host::{Power, Quality},
    world::{START, World, at, policy},
};
use crate::rollout::{
    names::{NodeName, TargetId},
    pool::{Record, Symptom},
    time::{DAY, HOUR, MINUTE, Now, after},
};
use std::time::Duration;

const TURN: Duration = Duration::from_secs(5 * 60);
const TICK: Duration = Duration::from_secs(10);
const KINDS: usize = 6;
const DAILY_FAILURES: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    /// Every second node dies, and the rest have an oops.
    BreaksAfter(Duration),
    NeverBootsOnLastKind,
}

#[derive(Debug, Default)]
struct Damage {
    reached: usize,
    lost: usize,
    /// From the second failure to the halt.
    held_after: Option<Duration>,
}

/// The real decisions of every node, for three hours.
fn roll(nodes: usize, version: Version) -> Damage {
    let policy = policy("rollout.soak = '15m'\nhealth.watch = '24h'\nrollout.max-unavailable = 16");
    let (mut world, mut dice) = (World::new(nodes, Quality::Good), fastrand::Rng::with_seed(1));
    let kinds = if version == Version::BreaksAfter(30 * MINUTE) { 1 } else { KINDS };
    world.hosts.iter_mut().enumerate().for_each(|(index, host)| {
        (host.inputs.hardware, host.signals.taint) = ((index % kinds).to_string(), Some(0));
    });
    let (mut since, mut failures, mut damage) = (vec![None; nodes], Vec::new(), Damage::default());
    let mut dead = vec![false; nodes];
    for tick in 0..(3 * HOUR).as_secs() / TICK.as_secs() {
        let time = TICK * tick as u32;
        let now = Now { random: dice.u16(..), ..at(after(START, time), time) };
        for index in 0..nodes {
            let host = &mut world.hosts[index];
            let has_lasted = |limit| since[index].is_some_and(|since| since + limit <= time);
            let breaks = matches!(version, Version::BreaksAfter(limit) if has_lasted(TURN + limit));
            let breaks = breaks && !failures.iter().any(|(failed, _)| *failed == index);
            failures.extend(breaks.then_some((index, time)));
            if breaks && index % 2 == 0 {
                host.signals.taint = Some(OOPS);
            } else if !dead[index] && (breaks || dice.f64() < DAILY_FAILURES * TICK.div_duration_f64(DAY)) {
                dead[index] = true;
                host.set_ready(false);
                host.node.conditions.get_mut("Ready").unwrap().changed = Some(now.shared());
            }
            let is_busy = host.state.turn.is_some() || host.memory.queue.bell_watch.is_none();
            if host.power == Power::GoingDown {
                let never = version == Version::NeverBootsOnLastKind && index % KINDS == KINDS - 1;
                if *since[index].get_or_insert(time) + TURN <= time && !never {
                    world.boot(index);
                    world.report_boot(index);
                }
            } else if !dead[index] && (is_busy || tick as usize % 3 == index % 3) {
                world.run(index, &policy, Now { random: dice.u16(..), ..now });
            }
        }
        if let (Some(_), Some((_, second))) = (&world.record().halt, failures.get(1)) {
            damage.held_after.get_or_insert(time - *second);
        }
    }
    damage.reached = world.hosts.iter().filter(|host| host.has_tried).count();
    damage.lost = world.hosts.iter().filter(|host| host.power == Power::GoingDown).count();
    println!("{nodes} nodes, {version:?}: {damage:?}");
    damage
}

/// The real rule of the watch, on rounds with nothing wrong. Every failure is seen at once, and none is a mere deletion.
fn good_rounds_held(nodes: usize, rounds: u64) -> usize {
    let is_held = |seed: &u64| {
        let (mut dice, mut record) = (fastrand::Rng::with_seed(*seed), Record::default());
        let (id, soak) = (TargetId::new("good"), 15 * MINUTE);
        let taken = |node: usize| if node == 0 { Duration::ZERO } else { soak + TURN * node.div_ceil(16) as u32 };
        let mut has_it = 0;
        (0..(taken(nodes) + DAY).as_secs() / 60).map(|minute| MINUTE * minute as u32).any(|time| {
            let now = after(START, time);
            while has_it < nodes && taken(has_it) <= time {
                record.add_to_watch(&id, "good", now, DAY);
                has_it += 1;
            }
            if dice.f64() < nodes as f64 * DAILY_FAILURES * MINUTE.div_duration_f64(DAY) {
                let node = dice.usize(..nodes);
                let name = NodeName::new(node.to_string());
                record.change_watch(&id, |watch| match node < has_it {
                    true => watch.note_with(Symptom::new(&name, now, "it died", None)),
                    false => watch.note_without(&name),
                });
                if node == 0 && time < soak {
                    return true;
                }
            }
            record.open_watches(now).any(|watch| watch.evidence(nodes, DAY, now).is_some())
        })
    };
    let held = (0..rounds).filter(is_held).count();
    println!("{nodes} nodes, a good version: {held} of {rounds} rounds are held or banned");
    held
}

fn meets_the_targets(nodes: usize) {
    assert!(roll(nodes, Version::BreaksAfter(10 * MINUTE)).reached <= KINDS);
    assert!(roll(nodes, Version::BreaksAfter(30 * MINUTE)).held_after.unwrap() <= 2 * MINUTE);
    assert_eq!(roll(nodes, Version::NeverBootsOnLastKind).lost, 1);
}

#[test]
fn a_bad_version_gets_no_further_than_it_must() {
    meets_the_targets(24);
}

#[test]
fn a_good_version_is_seldom_held_in_a_pool_of_any_size() {
    for nodes in [3, 50, 500] {
        assert!(good_rounds_held(nodes, 200) < 200 / 50);
    }
}

#[test]
#[ignore = "run by `make prove`"]
fn five_hundred_nodes_meet_the_targets() {
    meets_the_targets(500);
    assert!(good_rounds_held(500, 5000) < 5000 / 50);
}
