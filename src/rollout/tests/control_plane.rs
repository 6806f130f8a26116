//! Tables for when the control plane can spare a node.

use super::{
    host::Quality,
    machine::{make_masters, waits},
    world::{START, World, pod, ready_node},
};
use crate::rollout::{
    cluster::{Condition, Node, Owner, OwnerKind, Pod, Truth},
    names::BootId,
    node::{SYSTEM_NAMESPACE, Sight, StaticPods, problem},
    time::{DAY, HOUR, MINUTE, SECOND, after},
};
use std::time::Duration;

fn etcd(ready: bool, age: Duration) -> Pod {
    let mut etcd = Pod { ready, started: Some(after(START, DAY - age)), ..pod("etcd") };
    etcd.id.namespace = SYSTEM_NAMESPACE.into();
    Pod { owner: Some(Owner { kind: OwnerKind::Static, id: etcd.id.clone() }), ..etcd }
}

#[test]
fn it_can_only_if_every_other_node_is_well() {
    let seen = |pods: &[Pod]| Sight::Seen(StaticPods::new(pods, &BootId::new("0")));
    let voter = |status| {
        let mut node = ready_node("b");
        node.conditions.insert("EtcdIsVoter".into(), Condition { status, ..Condition::default() });
        node
    };
    for (node, sight, can) in [
        (ready_node("b"), seen(&[etcd(true, HOUR), pod("other")]), true),
        (ready_node("b"), Sight::Unseen, true),
        (ready_node("b"), Sight::Silent, false),
        (Node::default(), Sight::Unseen, false),
        (Node { is_being_deleted: true, ..ready_node("b") }, Sight::Unseen, false),
        (Node { boot: BootId::new("1"), ..ready_node("b") }, seen(&[]), false),
        (ready_node("b"), seen(&[etcd(false, HOUR)]), false),
        (ready_node("b"), seen(&[etcd(true, SECOND)]), false),
        (voter(Truth::True), Sight::Unseen, true),
        (voter(Truth::False), Sight::Unseen, false),
        (voter(Truth::Unknown), seen(&[]), false),
    ] {
        let others = [(node, sight)];
        assert_eq!(problem(&others, after(START, DAY), MINUTE).is_none(), can, "{others:?}");
    }
}

#[test]
fn each_node_tells_the_others_of_its_own_static_pods() {
    let mut world = World::new(2, Quality::Good);
    make_masters(&mut world);
    for (is_ready, wait) in [(false, "control-plane"), (true, "reboot")] {
        world.hosts[0].pods = vec![etcd(is_ready, DAY)];
        world.hosts[0].inputs.disk_fault = Some("so it takes no turn".into());
        assert_eq!(waits(&mut world, "", HOUR), "disk");
        world.hosts.swap(0, 1);
        assert_eq!(waits(&mut world, "", HOUR), wait);
        world.hosts.swap(0, 1);
    }
}
