//! Tables for what a node waits for after its uncordon, with no workload's spec at hand.

use super::{
    host::Quality,
    machine::waits,
    world::{World, pod},
};
use crate::rollout::{
    cluster::{Budget, Endpoints, Owner, OwnerKind, Pod, Replicas},
    names::Uid,
    node::{Applications, Counts},
    time::{HOUR, MINUTE, SECOND},
};

const BACK: std::time::Duration = std::time::Duration::from_secs(600);

fn database(uid: &str, ready: bool) -> Pod {
    Pod { uid: Uid::new(uid), ready, ..pod("db") }
}

fn serve(world: &mut World, ready: &str, unready: &str) {
    let uids = |names: &str| names.split_whitespace().map(Uid::new).collect();
    world.services = [(pod("db").id, Endpoints { ready: uids(ready), unready: uids(unready) })].into();
}

fn protect(world: &mut World, healthy: u32, expected: u32) {
    let (id, selector) = (pod("db").id, Some(Default::default()));
    world.budgets = vec![Budget {
        id,
        revision: Default::default(),
        generation: 1,
        selector,
        allowed: 1,
        healthy,
        expected,
        required: 1,
    }];
}

/// The first host has evicted a pod of an operator's own kind, and has rebooted.
fn rebooted(before: fn(&mut World)) -> World {
    let mut world = World::new(2, Quality::Good);
    world.hosts[0].pods = vec![database("a", true)];
    before(&mut world);
    assert_eq!(waits(&mut world, "", MINUTE), "reboot");
    world.boot(0);
    world.report_boot(0);
    world
}

#[test]
fn a_pod_that_comes_back_to_its_own_node_is_waited_for_although_nothing_counts_it() {
    let mut world = rebooted(|_| {});
    assert_eq!([BACK, BACK + 10 * SECOND].map(|uptime| waits(&mut world, "", uptime)), ["workloads"; 2]);
    assert_eq!(waits(&mut world.clone(), "", BACK + MINUTE), "nothing");
    world.hosts[0].pods = vec![database("d", false)];
    assert_eq!(waits(&mut world, "", BACK + 20 * MINUTE), "workloads");
    assert_eq!(waits(&mut world.clone(), "", HOUR), "failed");
    world.hosts[0].pods[0].ready = true;
    assert_eq!(waits(&mut world, "", BACK + 20 * MINUTE), "nothing");
}

#[test]
fn a_service_is_waited_for_and_only_a_pod_that_is_not_ready_halts_the_pool() {
    for (ready, unready, expected) in [
        ("b c d", "x", ["nothing", "nothing", "nothing"]),
        ("b c", "d x", ["workloads", "workloads", "failed"]),
        ("b c", "x", ["workloads", "nothing", "nothing"]),
    ] {
        let mut world = rebooted(|world| serve(world, "a b c", "x"));
        serve(&mut world, ready, unready);
        assert_eq!([BACK, BACK + 3 * MINUTE, HOUR].map(|uptime| waits(&mut world, "", uptime)), expected, "{ready}");
    }
}

#[test]
fn a_budget_tells_a_pending_pod_from_a_smaller_application() {
    for (healthy, expected, wait) in [(3, 3, "nothing"), (2, 3, "workloads"), (2, 2, "nothing"), (3, 9, "nothing")] {
        let mut world = rebooted(|world| {
            protect(world, 3, 3);
            serve(world, "a b c", "");
        });
        protect(&mut world, healthy, expected);
        serve(&mut world, "b c", "");
        assert_eq!([BACK, BACK + 10 * MINUTE].map(|uptime| waits(&mut world, "", uptime)), [wait; 2]);
    }
}

#[test]
fn a_pod_that_was_never_ready_or_that_has_finished_is_not_waited_for() {
    for (healthy, expected, wait) in [(2, 3, "nothing"), (2, 4, "workloads")] {
        let mut world = rebooted(|world| protect(world, 3, 4));
        protect(&mut world, healthy, expected);
        assert_eq!(waits(&mut world, "", BACK), wait);
    }
    let mut world = rebooted(|world| {
        world.hosts[0].pods[0].runs_to_completion = true;
        protect(world, 3, 3);
    });
    protect(&mut world, 2, 3);
    assert_eq!(waits(&mut world, "", BACK), "nothing");
}

#[test]
fn a_workload_needs_the_lesser_of_what_it_had_and_what_it_wants() {
    let owner = Owner { kind: OwnerKind::ReplicaSet, id: pod("web").id };
    let before = Applications { workloads: vec![(owner.clone(), 3)], ..Applications::default() };
    for (wanted, ready, lags) in
        [(3, 3, false), (3, 2, true), (9, 3, false), (1, 1, false), (1, 0, true), (0, 0, false)]
    {
        let workloads = [(owner.clone(), Replicas { wanted, ready, version: None })].into();
        assert_eq!(before.lagging(&Counts { workloads, ..Counts::default() }, &[]).len(), usize::from(lags));
    }
    assert!(before.lagging(&Counts::default(), &[]).is_empty());
}
