//! `rollout.new-nodes = "catch-up"`.

use super::{
    packages::versions,
    pool::Pool,
    world::{FREEZE, START, at, pod},
};
use crate::rollout::{
    policy::Published,
    target::Kind,
    time::{DAY, HOUR},
};

const OPEN: &str = "rollout.soak = '1h'";
// The tests begin on a Friday.
const CLOSED: &str = "rollout.soak = '1h'\nwindow.allow = ['Wed 03:00-04:00']";
const CATCH_UP: &str = "rollout.soak = '1h'\nwindow.allow = ['Wed 03:00-04:00']\nrollout.new-nodes = 'catch-up'";

/// The first node has just come through `a=2`. The second is new and empty, and the window has closed.
fn joined(kind: Kind) -> Pool {
    let mut pool = Pool::new(kind, &["a=1"; 2], "a=2");
    pool.settings = OPEN;
    if pool.installs(0) == "reboot" {
        pool.boots(0);
    }
    pool.time += HOUR / 6;
    assert_eq!(pool.waits(0), "nothing");
    pool.world.hosts[1].node.created = Some(START);
    pool.world.hosts[1].pods.clear();
    pool.settings = CATCH_UP;
    pool
}

fn after_the_soak(kind: Kind) -> Pool {
    let mut pool = joined(kind);
    pool.time += 2 * HOUR;
    pool
}

#[test]
fn a_new_empty_node_takes_a_proven_round_outside_the_window_but_not_in_its_soak() {
    assert_eq!(joined(Kind::LivePackages).waits(1), "window");
    assert_eq!(after_the_soak(Kind::LivePackages).installs(1), "nothing");
    let mut drained = after_the_soak(Kind::Packages);
    assert_eq!([drained.installs(1), drained.boots(1)], ["reboot", "nothing"]);
}

#[test]
fn it_waits_without_the_setting_when_old_with_a_pod_and_in_a_freeze() {
    let changes: [fn(&mut Pool); 4] = [
        |pool| pool.settings = CLOSED,
        |pool| pool.time += DAY,
        |pool| pool.world.hosts[1].pods.push(pod("web")),
        |pool| pool.world.policy = Published::Good(FREEZE.into()),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut pool = after_the_soak(Kind::Packages);
        change(&mut pool);
        assert_eq!(pool.waits(1), "window", "{index}");
    }
}

#[test]
fn a_pod_that_comes_before_the_cordon_is_not_evicted() {
    let mut pool = after_the_soak(Kind::Packages);
    pool.settings = "window.allow = ['Wed 03:00-04:00']\nrollout.new-nodes = 'catch-up'\nhooks.before-drain = 'x'";
    assert_eq!(pool.waits(1), "hook");
    pool.world.hosts[1].pods.push(pod("web"));
    pool.world.hosts[1].end_unit(pool.world.quality, at(START, pool.time));
    assert_eq!(pool.waits(1), "window");
    assert!(pool.world.hosts[1].pods == [pod("web")] && !pool.world.hosts[1].node.cordoned);
}

#[test]
fn it_is_never_a_first_node() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1", "a=1 b=1"], "a=2");
    pool.settings = OPEN;
    assert_eq!(pool.installs(0), "nothing");
    let new = &mut pool.world.hosts[1];
    (new.node.created, new.pods) = (Some(START), Vec::new());
    new.packages.as_mut().unwrap().mirror = versions("a=2 b=2");
    new.survey();
    (pool.settings, pool.time) = (CATCH_UP, 2 * HOUR);
    assert_eq!(pool.installs(1), "window");
}
