//! Who hears what of the Lease, and how many slots fill at once.

use super::{
    host::Quality,
    world::{START, World, at, policy},
};
use crate::rollout::{
    node::{Pending, State},
    observe::Query,
    pool::{HEAD_START, PLACES, Pause, Progress, Record, Ticket},
    time::{MINUTE, SECOND, after},
};
use jiff::Timestamp;
use std::time::Duration;

fn run(world: &mut World, index: usize, configuration: &str) -> &'static str {
    let now = crate::rollout::time::Now { random: u16::MAX / 2, ..at(after(START, MINUTE), MINUTE + SECOND) };
    world.run(index, &policy(configuration), now).map_or("idle", |wait| wait.kind())
}

/// Runs a node that has asked for its reboot to the end of its turn.
fn finish(world: &mut World, index: usize, configuration: &str) {
    world.boot(index);
    world.report_boot(index);
    assert_eq!(run(world, index, configuration), "idle");
}

/// Whether a change of the Lease would reach it now.
fn hears(world: &World, index: usize) -> bool {
    let quiet = world.hosts[index].memory.queue.bell_watch.as_ref().map(|bell_watch| bell_watch.bells[&Query::Lease]);
    quiet.is_none_or(|quiet| world.record().bell.as_ref().is_some_and(|bell| bell.level() > quiet))
}

/// The first node is idle, the second holds the slot, the queue is full, and the last is outside it.
fn busy_pool() -> (World, usize) {
    let mut world = World::new(PLACES + 3, Quality::Good);
    run(&mut world, 0, "");
    finish(&mut world, 0, "");
    (1..PLACES + 3).chain([0]).for_each(|index| _ = run(&mut world, index, ""));
    (world, PLACES + 2)
}

#[test]
fn hand_overs_reach_no_idle_node_and_an_outsider_is_called_before_the_queue_runs_dry() {
    let (mut world, outsider) = busy_pool();
    assert_eq!([0, 2, outsider].map(|index| hears(&world, index)), [false, true, false]);
    let mut is_called = Vec::new();
    for index in 1..=PLACES {
        finish(&mut world, index, "");
        assert_eq!(run(&mut world, index + 1, ""), "reboot");
        is_called.push(hears(&world, outsider));
    }
    assert_eq!((is_called[0], is_called[PLACES - 1], hears(&world, 0)), (false, true, false));
}

#[test]
fn a_queue_of_dead_daemons_is_entered_uncalled() {
    let (mut world, outsider) = busy_pool();
    finish(&mut world, 1, "");
    let waits = [2, 4, 5].map(|minutes| {
        let now = at(after(START, MINUTE * minutes), MINUTE * minutes);
        world.run(outsider, &policy(""), now).unwrap().kind()
    });
    assert_eq!((waits[0], waits[2]), ("slot", "reboot"));
}

#[test]
fn a_change_that_rang_no_bell_is_rung_by_the_queue() {
    let (mut paused, outsider) = busy_pool();
    let mut halted = paused.clone();
    paused.lease.pause = Some(Pause { reason: String::new(), until: None });
    let name = halted.hosts[1].node.name.clone();
    halted.record_mut().halt(&name, "it has failed", START);
    for mut world in [paused, halted] {
        assert!(!hears(&world, 0));
        run(&mut world, 2, "");
        assert!(hears(&world, 0) && hears(&world, outsider));
    }
}

#[test]
fn a_far_node_notes_a_check_without_a_read_but_begins_no_turn_so() {
    let (world, outsider) = busy_pool();
    let state = &world.hosts[outsider].state;
    let kept = state.pending.clone().map(|pending| Pending { is_kept: true, ..pending });
    assert!(state.only_takes_note(&State { last_check: Some(Timestamp::MAX), pending: kept, ..state.clone() }));
    assert!(!state.only_takes_note(&State { pending: None, ..state.clone() }));
    assert!(!state.only_takes_note(&State { turn: world.hosts[1].state.turn.clone(), ..state.clone() }));
}

/// With its queue full, and a ticket for each waiter.
fn thousand_waiters(now: Timestamp) -> (Record, Vec<Ticket>) {
    let mut record = busy_pool().0.record().clone();
    record.survey.as_mut().unwrap().nodes = 1000;
    record.update_bell(None, now);
    let tickets = (0..1000).map(|number| record.bell.as_ref().unwrap().draw(number * 65)).collect();
    (record, tickets)
}

fn within_five_seconds(delays: impl IntoIterator<Item = Duration>) -> usize {
    delays.into_iter().filter(|delay| *delay < 5 * SECOND).count()
}

#[test]
fn a_queue_that_runs_dry_lets_a_thousand_waiters_bid_about_twenty_a_second() {
    let now = after(START, 10 * MINUTE);
    let (mut record, mut waiting) = thousand_waiters(now);
    let mut delays = Vec::new();
    while record.queue.pop().is_some() {
        record.update_bell(None, now);
        waiting.retain(|&ticket| record.delay_after_call(ticket).map(|delay| delays.push(delay)).is_none());
    }
    let soon = within_five_seconds(delays);
    assert!(waiting.is_empty() && (80..=250).contains(&soon), "{soon}");
}

#[test]
fn waiters_that_hear_late_or_lose_their_write_keep_that_pace() {
    let now = after(START, 10 * MINUTE);
    let (mut record, waiting) = thousand_waiters(now);
    let place = record.queue[0].clone();
    for _ in 0..3 {
        record.queue.clear();
        record.update_bell(None, now);
        record.enqueue(place.clone(), now);
        record.update_bell(None, now);
    }
    let late = within_five_seconds(waiting.iter().map(|&ticket| record.delay_after_call(ticket).unwrap()));
    let lost = within_five_seconds((0..1000).map(|number| record.delay_after_loss(number * 65)));
    assert!((80..=120).contains(&late) && (80..=120).contains(&lost), "{late}, {lost}");
}

#[test]
fn an_order_is_news() {
    let (mut world, outsider) = busy_pool();
    world.record_mut().orders += 1;
    world.record_mut().update_bell(None, START);
    assert!(hears(&world, 0) && hears(&world, outsider));
}

#[test]
fn without_a_bell_outsiders_stagger_their_bids_from_the_moment_a_place_is_free() {
    let (policy, outsider) = (policy(""), PLACES);
    let mut world = World { has_bell: false, ..World::new(PLACES + 1, Quality::Good) };
    let at = |seconds| crate::rollout::time::Now {
        random: u16::MAX / 2,
        ..at(after(START, SECOND * seconds), SECOND * seconds)
    };
    world.lease.pause = Some(Pause { reason: String::new(), until: None });
    (0..=outsider).for_each(|index| _ = world.run(index, &policy, at(60)));
    world.lease.pause = None;
    assert_eq!(world.run(0, &policy, at(80)).unwrap().kind(), "reboot");
    let is_queued = [80, 100, 120].map(|seconds| {
        world.run(outsider, &policy, at(seconds));
        world.record().place(&world.hosts[outsider].node.name).is_some()
    });
    assert_eq!(is_queued, [false, false, true]);
}

fn wait_after(world: &mut World, index: usize, configuration: &str, later: Duration) -> &'static str {
    let now = at(after(START, MINUTE + later), MINUTE + SECOND + later);
    world.run(index, &policy(configuration), now).map_or("idle", |wait| wait.kind())
}

#[test]
fn free_slots_fill_in_order_without_a_pause_and_a_dead_waiter_is_passed_once() {
    let (mut world, slots) = (World::new(7, Quality::Good), "rollout.max-unavailable = 6");
    (0..7).for_each(|index| _ = run(&mut world, index, slots));
    finish(&mut world, 0, slots);
    let waits = [1, 3, 2, 3, 5].map(|index| run(&mut world, index, slots));
    assert_eq!(waits, ["reboot", "slot", "reboot", "reboot", "slot"]);
    assert_eq!([5, 6].map(|index| wait_after(&mut world, index, slots, HEAD_START)), ["reboot"; 2]);
}

#[test]
fn the_starts_of_a_pool_with_many_slots_are_spread() {
    let (mut world, slots) = (World::new(3, Quality::Good), "rollout.max-unavailable = 64");
    (0..3).for_each(|index| _ = run(&mut world, index, slots));
    finish(&mut world, 0, slots);
    assert_eq!(run(&mut world, 1, slots), "reboot");
    assert_eq!([4, 3].map(|part| wait_after(&mut world, 2, slots, SECOND / part)), ["slot", "reboot"]);
}

#[test]
fn the_lease_shows_a_node_verifying_as_soon_as_that_takes_time() {
    let mut world = World::new(2, Quality::Good);
    run(&mut world, 0, "");
    world.boot(0);
    assert_eq!(run(&mut world, 0, ""), "health");
    assert_eq!(world.record().holders[0].progress, Progress::Verifying);
}

#[test]
fn a_pool_that_is_held_at_a_gate_before_its_first_turn_learns_its_size() {
    let mut world = World::new(2 * PLACES, Quality::Good);
    world.hosts[1].set_ready(false);
    assert_eq!(run(&mut world, 0, "rollout.tolerate-down = 0"), "nodes-down");
    assert_eq!(world.record().pool_size(), 2 * PLACES);
}

#[test]
fn a_survey_spares_the_next_node_its_list_only_while_it_is_recent_and_good() {
    let slots = "rollout.max-unavailable = 4";
    for (age, down, wait) in [(0, 0, "reboot"), (6, 0, "nodes-down"), (0, 1, "nodes-down")] {
        let mut world = World::new(4, Quality::Good);
        run(&mut world, 0, slots);
        finish(&mut world, 0, slots);
        run(&mut world, 1, slots);
        world.hosts[3].set_ready(false);
        let survey = world.record_mut().survey.as_mut().unwrap();
        (survey.taken, survey.down) = (survey.taken - SECOND * age, down);
        assert_eq!(run(&mut world, 2, &format!("{slots}\nrollout.tolerate-down = 0")), wait);
    }
}
