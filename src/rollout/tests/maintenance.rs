//! Tables for `maintain`.

use super::{
    host::Quality,
    pool::Pool,
    world::{FREEZE, START, World},
};
use crate::rollout::{
    format::{decode, encode},
    node::{Maintenance, State},
    policy::Published,
    pool::{PLACES, Pause},
    tests::machine::labelled,
    time::{DAY, HOUR, MINUTE, after},
};
use jiff::Timestamp;

pub fn request(until: Option<Timestamp>) -> Maintenance {
    Maintenance { reason: "new disk".into(), until, since: Some(START) }
}

fn handed_over(until: Option<Timestamp>) -> Pool {
    let mut pool = Pool { world: World::new(2, Quality::Good), time: MINUTE, settings: "", stopped: Vec::new() };
    pool.world.maintain(0, Some(request(until)));
    assert_eq!(pool.waits(0), "maintenance");
    assert!(pool.world.hosts[0].node.is_handed_over() && pool.world.hosts[0].pods.is_empty());
    pool
}

#[test]
fn it_ignores_the_window_and_an_admins_cordon_and_keeps_a_pause() {
    let mut pool = Pool { world: World::new(2, Quality::Good), time: MINUTE, settings: "", stopped: Vec::new() };
    (pool.world.policy, pool.world.hosts[0].node.cordoned) = (Published::Good(FREEZE.into()), true);
    pool.world.maintain(0, Some(request(None)));
    pool.world.lease.pause = Some(Pause { reason: String::new(), until: None });
    assert_eq!(pool.waits(0), "pause");
    pool.world.lease.pause = None;
    assert_eq!(pool.waits(0), "maintenance");
    pool.world.maintain(0, None);
    assert_eq!((pool.waits(0), pool.world.hosts[0].reboots), ("cordon", 0));
}

#[test]
fn it_is_overdue_only_after_its_end() {
    for (until, is_overdue) in [(None, false), (Some(after(START, 4 * DAY)), false), (Some(after(START, HOUR)), true)] {
        let mut pool = handed_over(until);
        pool.time += 3 * DAY;
        assert_eq!([pool.waits(0), pool.waits(1)], ["maintenance", "slot"]);
        assert_eq!(pool.world.record().holders[0].overdue, is_overdue);
    }
}

#[test]
fn it_is_stored_in_words_that_the_first_release_reads() {
    let state = handed_over(None).world.hosts.remove(0).state;
    assert!(encode(&state).contains(r#""stage":{"name":"draining","step":"last-look"}"#));
    assert_eq!(decode::<State>(&encode(&state)), Ok(state));
}

#[test]
fn a_node_that_is_uncordoned_by_hand_is_drained_again_even_in_a_pause_or_without_its_slot() {
    for is_set_aside in [false, true] {
        let mut pool = handed_over(None);
        is_set_aside.then(|| pool.world.set_aside(0).unwrap());
        pool.world.lease.pause = Some(Pause { reason: String::new(), until: None });
        pool.world.hosts[0].node.cordoned = false;
        pool.world.hosts[0].pods = vec![labelled("block"), labelled("evict")];
        assert_eq!(pool.waits(0), "blocking-pod");
        pool.time += DAY;
        assert_eq!(pool.waits(0), "blocking-pod");
        assert!(pool.world.hosts[0].node.cordoned && !pool.world.hosts[0].node.is_still_empty());
        pool.world.hosts[0].pods.remove(0);
        assert_eq!(pool.waits(0), "maintenance");
        assert!(pool.world.hosts[0].node.is_still_empty() && pool.world.hosts[0].pods.is_empty());
    }
}

#[test]
fn a_node_that_was_set_aside_halts_the_pool_if_it_fails_its_verification() {
    let mut pool = handed_over(None);
    pool.world.set_aside(0).unwrap();
    pool.world.hosts[0].set_ready(false);
    pool.world.maintain(0, None);
    assert_eq!(pool.waits(0), "health");
    pool.time += HOUR;
    assert_eq!([pool.waits(0), pool.waits(1)], ["failed", "halt"]);
}

#[test]
fn a_node_that_has_lost_its_mark_and_its_disk_stays_cordoned() {
    let mut pool = handed_over(None);
    pool.world.release(0);
    pool.world.hosts[0].state = State::default();
    pool.world.lease.pause = Some(Pause { reason: String::new(), until: None });
    assert_eq!((pool.waits(0), pool.world.hosts[0].node.cordoned), ("pause", true));
}

#[test]
fn a_new_request_is_not_answered_by_the_turn_of_the_last() {
    let mut pool = handed_over(None);
    pool.world.maintain(0, Some(Maintenance { since: Some(pool.now()), ..request(None) }));
    assert!(!pool.world.hosts[0].node.is_handed_over());
    assert_eq!((pool.waits(0), pool.world.hosts[0].node.is_handed_over()), ("maintenance", true));
}

#[test]
fn it_goes_before_a_full_queue_of_updates() {
    let (size, late) = (PLACES + 2, PLACES + 1);
    let mut pool = Pool { world: World::new(size, Quality::Good), time: MINUTE, settings: "", stopped: Vec::new() };
    (0..late).for_each(|index| _ = pool.waits(index));
    pool.world.maintain(late, Some(request(None)));
    assert_eq!(pool.waits(late), "slot");
    assert_eq!(pool.world.record().queue[0].node.name, pool.world.hosts[late].node.name);
}
