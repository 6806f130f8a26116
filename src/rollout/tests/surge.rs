//! Tables for a replacement before the eviction.

use super::{
    host::Quality,
    machine::waits,
    replica_set::owner,
    world::{World, pod},
};
use crate::rollout::{
    cluster::{OwnerKind, Pod},
    node::State,
    pool::Pause,
    time::{HOUR, MINUTE},
};

fn pods(world: &World) -> Vec<Pod> {
    world.hosts[0].pods.iter().map(|pod| Pod { version: String::new(), ..pod.clone() }).collect()
}

fn surging(is_unplaceable: bool) -> (World, Vec<Pod>) {
    let mut world = World::new(2, Quality::Good);
    world.add_single_replica();
    world.set.iter_mut().for_each(|set| set.is_unplaceable = is_unplaceable);
    let found = world.hosts[0].pods.clone();
    assert_eq!(waits(&mut world, "", MINUTE), "surge");
    (world, found)
}

#[test]
fn nothing_is_evicted_until_a_status_from_after_the_pod_left_shows_a_ready_replacement() {
    let (mut world, found) = surging(false);
    while world.set.as_ref().is_some_and(|set| set.revision < 2) {
        assert_eq!((waits(&mut world, "", MINUTE), world.hosts[0].pods.len()), ("surge", found.len()));
        world.control().unwrap();
    }
    assert_eq!((waits(&mut world, "", MINUTE), world.broken), ("reboot", None));
}

#[test]
fn without_room_elsewhere_the_node_gives_way_with_the_pods_it_found() {
    let (mut world, found) = surging(true);
    world.control_until_at_rest();
    assert_eq!((waits(&mut world, "", HOUR), world.hosts[0].node.cordoned), ("surge", true));
    world.control_until_at_rest();
    assert_eq!((waits(&mut world, "", HOUR), pods(&world)), ("backoff", found));
}

#[test]
fn a_node_without_its_disk_and_its_slot_still_puts_the_pod_back() {
    let (mut world, found) = surging(true);
    world.control_until_at_rest();
    world.release(0);
    world.hosts[0].restart_daemon();
    world.hosts[0].state = State::default();
    let frozen = "window.deny = ['2000-01-01..2999-01-01']";
    waits(&mut world, frozen, HOUR);
    world.control_until_at_rest();
    assert_eq!(waits(&mut world, frozen, HOUR), "window");
    assert_eq!(pods(&world), found);
}

#[test]
fn a_replacement_that_is_put_on_the_same_node_does_not_surge_in_turn() {
    let (mut world, found) = surging(false);
    world.hosts[0].pods.push(Pod { id: pod("next").id, uid: pod("next").uid, ..found[1].clone() });
    assert_eq!(waits(&mut world, "", MINUTE), "surge");
    assert_eq!(world.hosts[0].pods[2].labels, found[1].labels);
}

#[test]
fn a_pod_that_cannot_surge_or_serves_nothing_is_evicted_as_usual() {
    let changes: [fn(&mut Pod); 4] = [
        |pod| pod.owner = Some(crate::rollout::cluster::Owner { kind: OwnerKind::StatefulSet, ..owner() }),
        |pod| pod.has_inline_disk = true,
        |pod| pod.tolerates_cordon = true,
        |pod| pod.ready = false,
    ];
    for change in changes {
        let mut world = World::new(2, Quality::Good);
        world.add_single_replica();
        change(&mut world.hosts[0].pods[1]);
        assert_eq!((waits(&mut world, "", MINUTE), world.single_replica()), ("reboot", None));
    }
}

#[test]
fn a_pod_that_no_replica_set_adopts_is_kept_like_any_without_a_controller() {
    let mut world = World::new(2, Quality::Good);
    world.add_single_replica();
    (world.set, world.hosts[0].pods[1].owner) = (None, None);
    assert_eq!([MINUTE, 2 * MINUTE].map(|uptime| waits(&mut world, "", uptime)), ["blocking-pod"; 2]);
}

#[test]
fn a_pod_whose_replica_set_is_deleted_while_it_is_out_goes_too() {
    let endings: [fn(&mut World); 2] = [
        |world| world.lease.pause = Some(Pause { reason: String::new(), until: None }),
        |world| {
            world.release(0);
            world.hosts[0].restart_daemon();
            world.hosts[0].state = State::default();
        },
    ];
    for end in endings {
        let (mut world, _) = surging(true);
        world.control_until_at_rest();
        world.set = None;
        end(&mut world);
        waits(&mut world, "window.deny = ['2000-01-01..2999-01-01']", HOUR);
        assert_eq!((world.single_replica(), world.hosts[0].pods.len(), world.hosts[0].node.cordoned), (None, 1, false));
    }
}
