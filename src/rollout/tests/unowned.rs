//! Tables for pods that nothing would make again.

use super::{
    host::Quality,
    machine::{labelled, waits},
    world::{START, World, at, pod, policy},
};
use crate::rollout::{
    cluster::{Life, Pod},
    time::{HOUR, MINUTE},
};

pub fn bare(label: &str) -> Pod {
    Pod { owner: None, labels: labelled(label).labels, ..pod("bare") }
}

#[test]
fn it_is_evicted_only_if_someone_has_said_so() {
    let finishing = |label| Pod { runs_to_completion: true, ..bare(label) };
    for (pod, configuration, wait) in [
        (bare(""), "", "blocking-pod"),
        (bare("last"), "", "blocking-pod"),
        (bare("surge"), "", "blocking-pod"),
        (bare(""), "drain.force = true", "blocking-pod"),
        (bare("block"), "drain.evict-unowned = true", "blocking-pod"),
        (bare("wait"), "", "job"),
        (finishing(""), "", "job"),
        (finishing("last"), "", "job"),
        (finishing("evict"), "", "reboot"),
        (bare("evict"), "", "reboot"),
        (bare(""), "drain.evict-unowned = true", "reboot"),
        (Pod { life: Life::Finished, ..bare("") }, "", "reboot"),
        (Pod { life: Life::Terminating, ..bare("") }, "", "pods"),
    ] {
        let mut world = World::new(2, Quality::Good);
        world.hosts[0].pods = vec![pod.clone()];
        assert_eq!(waits(&mut world, configuration, MINUTE), wait, "{pod:?} {configuration}");
        assert_eq!(world.hosts[0].pods.is_empty(), wait == "reboot" && pod.life == Life::Alive);
    }
}

#[test]
fn one_that_runs_for_ever_is_named_lets_the_others_go_and_needs_an_admin_after_an_hour() {
    let mut world = World::new(2, Quality::Good);
    world.hosts[0].pods.push(bare(""));
    let wait = world.run(0, &policy(""), at(START, MINUTE)).unwrap();
    assert!(wait.to_string().contains("default/bare") && !wait.needs_admin());
    assert_eq!(wait.needs_admin_after(), Some(HOUR));
    world.hosts.swap(0, 1);
    assert_eq!(waits(&mut world, "", MINUTE), "reboot");
}

#[test]
fn one_that_arrives_during_the_drain_ends_the_turn() {
    let (mut world, configuration) = (World::new(2, Quality::Good), "drain.load-balancer-delay = '1m'");
    assert_eq!(waits(&mut world, configuration, MINUTE), "load-balancers");
    world.hosts[0].pods.push(bare(""));
    assert_eq!(waits(&mut world, configuration, HOUR), "blocking-pod");
    assert_eq!((world.hosts[0].pods.len(), world.hosts[0].node.cordoned, world.broken), (2, false, None));
}
