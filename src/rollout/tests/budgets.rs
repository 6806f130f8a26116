//! Tables for what ends a back-off, and for when waiting needs an admin.

use super::{
    host::Quality,
    machine::waits,
    world::{START, World, at, pod, policy},
};
use crate::rollout::{
    cluster::Budget,
    node::Backoff,
    time::{DAY, MINUTE, after},
};

fn refused(attempts: u32) -> World {
    let mut world = World::new(2, Quality::Good);
    let (id, selector) = (pod("web").id, Some(Default::default()));
    world.budgets = vec![Budget {
        id: id.clone(),
        revision: Default::default(),
        generation: 1,
        selector,
        allowed: 0,
        healthy: 2,
        expected: 2,
        required: 2,
    }];
    world.hosts[0].state.backoff =
        Some(Backoff { attempts, from: START, until: after(START, DAY), reason: String::new(), refused: [id].into() });
    world
}

#[test]
fn a_back_off_ends_when_the_budget_changes_and_not_when_our_own_evictions_are_made_good() {
    type Change = fn(&mut Vec<Budget>);
    let cases: [(u32, Change, &str); 5] = [
        (1, |_| {}, "backoff"),
        (1, |budgets| budgets[0].allowed = 1, "backoff"),
        (5, |budgets| budgets[0].allowed = 1, "reboot"),
        (1, |budgets| budgets[0].generation = 2, "reboot"),
        (1, Vec::clear, "reboot"),
    ];
    for (minute, change, wait) in cases {
        let mut world = refused(1);
        assert_eq!(waits(&mut world, "", minute * MINUTE), "backoff");
        change(&mut world.budgets);
        assert_eq!(waits(&mut world, "", 10 * MINUTE), wait);
    }
}

#[test]
fn the_third_failed_try_needs_an_admin() {
    let needs_admin = |tries| refused(tries).run(0, &policy(""), at(START, MINUTE)).unwrap().needs_admin();
    assert_eq!([2, 3].map(needs_admin), [false, true]);
}
