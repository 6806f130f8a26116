//! One table for each rule of slots, queue, drain and health.

use super::world::{START, pod, policy, ready_node};
use crate::rollout::{
    cluster::{Condition, Life, Node, Owner, OwnerKind, Pod, Role, Truth},
    names::{BootId, NodeName, TargetId, Zone},
    node::{Baseline, DrainMemory, Edit, Eviction, Removal, Treatment, is_volume},
    policy::Share,
    pool::{BidRight, Candidate, Conflict, Holder, PLACES, QueueEntry, Record, SoakEnd, stagger},
    target::{Kind, Target},
    time::{DAY, HOUR, MINUTE, SECOND, after},
};
use jiff::Timestamp;
use std::time::Duration;

pub fn worker(name: &str) -> Candidate {
    let target = Target::new(Kind::Release, "proven", "");
    Candidate {
        kexec_trial: None,
        machine: None,
        name: NodeName::new(name),
        role: Role::Worker,
        zone: None,
        target,
        limit: 3,
        waiting_since: START,
        proven_by: None,
    }
}

fn holding(node: Candidate) -> Holder {
    Holder::new(node, Default::default(), START)
}

fn with(name: &str, change: impl FnOnce(&mut Candidate)) -> Candidate {
    let mut candidate = worker(name);
    change(&mut candidate);
    candidate
}

fn place(node: Candidate) -> QueueEntry {
    QueueEntry { node, opens: None, expects_refusal: false, rings: true, newer: Default::default(), unknown: [].into() }
}

#[test]
fn who_may_be_out_together() {
    let mut record = Record::default();
    record.prove(&holding(worker("first")), true, START, Duration::ZERO);
    let master = |name| with(name, |it| it.role = Role::ControlPlane);
    let untried = |name| with(name, |it| it.target.id = TargetId::new("untried"));
    for (candidate, out, expected) in [
        (master("a"), vec![], None),
        (worker("a"), vec![worker("b"), worker("c")], None),
        (worker("a"), vec![worker("a"), worker("b"), worker("c")], None),
        (worker("a"), vec![worker("b"), worker("c"), worker("d")], Some(Conflict::Full)),
        (worker("a"), vec![with("b", |it| it.limit = 1)], Some(Conflict::Full)),
        (with("a", |it| it.limit = 1), vec![worker("b")], Some(Conflict::Full)),
        (master("a"), vec![worker("b")], Some(Conflict::ControlPlaneAlone)),
        (worker("a"), vec![master("b")], Some(Conflict::ControlPlaneAlone)),
        (untried("a"), vec![worker("b")], Some(Conflict::FirstAlone)),
        (worker("a"), vec![untried("b")], Some(Conflict::FirstAlone)),
        (with("a", |it| it.target = Target::requested()), vec![worker("b")], None),
        (with("a", |it| it.zone = Some(Zone::new("east"))), vec![worker("b")], Some(Conflict::OtherZone)),
    ] {
        assert_eq!(record.conflict(&candidate, out.iter()), expected, "{candidate:?} beside {out:?}");
    }
}

#[test]
fn shares_round_down() {
    for (share, size, nodes) in [("10%", 9, 0), ("10%", 29, 2), ("100%", 7, 7), ("3", 1000, 3)] {
        assert_eq!(share.parse::<Share>().unwrap().of(size), nodes);
    }
}

#[test]
fn without_a_version_each_round_has_a_first_node_and_a_soak() {
    let trigger = |since| {
        with("a", |it| (it.target, it.waiting_since) = (Target::new(Kind::Trigger, "proven", ""), after(START, since)))
    };
    let mut record = Record::default();
    assert!(record.is_first(&trigger(Duration::ZERO)));
    record.prove(&holding(trigger(Duration::ZERO)), true, after(START, MINUTE), HOUR);
    assert!(!record.is_first(&trigger(DAY)), "it waits for the verdict");
    let (first, end) = (trigger(HOUR).name, after(START, MINUTE + HOUR));
    assert!(
        matches!(record.proven[0].soak_end(Duration::ZERO, None), Some(SoakEnd::AtVerdict(soak)) if soak.due == end)
    );
    record.pass_soak(&TargetId::without_version(), &first, end);
    for (since, is_first) in [(Duration::ZERO, false), (HOUR, false), (DAY, true)] {
        assert_eq!(record.is_first(&trigger(since)), is_first);
    }
    for (own_soak, end) in [(Duration::ZERO, HOUR), (DAY, DAY)] {
        let proof = record.proof_for(&trigger(HOUR)).unwrap();
        assert_eq!(proof.soak_end(own_soak, None), Some(SoakEnd::At(after(START, MINUTE + end))));
    }
    record.ban_until_verified(&holding(trigger(HOUR)), "it is not the first");
    assert!(record.failed.is_empty());
    record.ban_until_verified(&holding(trigger(DAY)), "it is");
    assert!(record.ban_on(&trigger(DAY).target).is_some());
}

#[test]
fn the_record_stays_bounded() {
    let mut record = Record::default();
    for number in 0..1000 {
        let node = with(&format!("n{number}"), |it| it.target.id = TargetId::new(number.to_string()));
        record.release(&node.name, None);
        if record.has_room_for_ban() {
            record.ban(&node.target.id, &node.name, None);
        }
        record.prove(&holding(node.clone()), true, START, HOUR);
        record.enqueue(place(node), START);
    }
    assert_eq!(
        [record.exemptions.len(), record.failed.len(), record.proven.len(), record.queue.len()],
        [64, 32, 16, PLACES + 2]
    );
}

#[test]
fn the_longest_wait_goes_first_and_outsiders_displace_only_with_cause() {
    let since = |name: &str, wait: Duration| {
        place(with(name, |it| (it.limit, it.waiting_since) = (1, after(START, 2 * DAY - wait))))
    };
    let mut record = Record::default();
    (0..PLACES).for_each(|number| record.enqueue(since(&format!("n{number}"), MINUTE * number as u32), START));
    assert_eq!(record.ahead_of(&since("n4", 4 * MINUTE), START), [NodeName::new("n5")]);
    let closed = |place| QueueEntry { opens: Some(Timestamp::MAX), ..place };
    for (outsider, stall_limit) in [(since("a", DAY), 0), (since("a", 30 * MINUTE), 30), (closed(since("a", DAY)), 600)]
    {
        assert_eq!(record.stall_limit(&outsider, BidRight::MayBid, START), SECOND * stall_limit);
    }
    record.queue = record.queue.into_iter().map(closed).collect();
    assert_eq!(record.stall_limit(&since("a", MINUTE), BidRight::MayBid, START), Duration::ZERO);
    assert_eq!(
        record.stall_limit(&closed(since("missed the last window", DAY)), BidRight::MayBid, START),
        Duration::ZERO
    );
    assert!(
        (0..=u16::MAX).filter(|&random| stagger(random) < SECOND / 2).count() < 200 && stagger(u16::MAX) <= 2 * SECOND
    );
}

#[test]
fn the_longer_the_queue_the_slower_a_vacancy_is_bid_for() {
    let (mut record, outsider) = (Record::default(), place(worker("outsider")));
    let longest_delays = [0, 1, 2, 3, 4, 5].map(|number| {
        let delay = record.bid_delay(&outsider, START, u16::MAX);
        record.enqueue(place(worker(&format!("n{number}"))), START);
        delay.as_secs_f64().round() as u32
    });
    assert_eq!(longest_delays, [2, 2, 4, 8, 16, 32]);
    record.queue.iter_mut().for_each(|place| place.opens = Some(Timestamp::MAX));
    assert!(record.bid_delay(&outsider, START, u16::MAX) <= 2 * SECOND, "only the outsider can use the free slot");
}

#[test]
fn a_worker_is_ahead_of_a_master_only_on_an_untried_release() {
    let (master, late) = (
        place(with("master", |it| it.role = Role::ControlPlane)),
        place(with("late", |it| it.waiting_since = after(START, HOUR))),
    );
    let mut record = Record { queue: vec![master.clone(), late.clone()], ..Record::default() };
    assert_eq!(record.ahead_of(&master, START), std::slice::from_ref(&late.node.name));
    record.prove(&holding(late.node.clone()), true, START, Duration::ZERO);
    assert_eq!(record.ahead_of(&master, START), []);
}

fn owned(kind: OwnerKind, name: &str) -> Pod {
    Pod { owner: Some(Owner { kind, id: pod(name).id }), ready: true, ..pod(name) }
}

#[test]
fn how_each_pod_is_treated() {
    let drain = policy("").drain;
    for (kind, label, life, expected) in [
        (OwnerKind::ReplicaSet, "", Life::Alive, Treatment::Evict),
        (OwnerKind::Other, "misspelt", Life::Alive, Treatment::Evict),
        (OwnerKind::DaemonSet, "last", Life::Alive, Treatment::Stay),
        (OwnerKind::Static, "", Life::Alive, Treatment::Stay),
        (OwnerKind::DaemonSet, "block", Life::Alive, Treatment::Block),
        (OwnerKind::Other, "skip", Life::Alive, Treatment::Stay),
        (OwnerKind::Other, "last", Life::Alive, Treatment::Last),
        (OwnerKind::Other, "wait", Life::Alive, Treatment::Wait),
        (OwnerKind::Other, "wait", Life::Finished, Treatment::Stay),
        (OwnerKind::Other, "block", Life::Finished, Treatment::Stay),
    ] {
        let pod = Pod { life, labels: [("host-upgrader/drain".into(), label.into())].into(), ..owned(kind, "a") };
        assert_eq!(drain.treatment(&pod), expected, "{pod:?}");
    }
    assert!(is_volume("kubernetes.io/csi/ebs^vol-1", "vol-1") && !is_volume("kubernetes.io/csi/ebs^vol-12", "vol-1"));
}

#[test]
fn a_pod_whose_eviction_was_rolled_back_is_evicted_again_rather_than_rebooted_over() {
    let (policy, pods, mut drain) = (policy("").drain, [pod("web")], DrainMemory::default());
    let eviction = Eviction { pod: pods[0].id.clone(), uid: pods[0].uid.clone(), removal: Removal::Evict };
    drain.answered(&eviction, None, Duration::ZERO);
    for (uptime, counts_as_evicted) in [(SECOND, true), (MINUTE, false)] {
        drain.observe(&pods, &policy, uptime);
        assert_eq!(drain.ending.contains_key(&eviction.uid), counts_as_evicted);
        assert_eq!(drain.refused.contains_key(&eviction.uid), !counts_as_evicted);
    }
}

#[test]
fn only_what_was_unset_is_claimed() {
    let mut node = Node { cordoned: true, ..ready_node("a") };
    node.annotations.insert("cluster-autoscaler.kubernetes.io/scale-down-disabled".into(), "true".into());
    let edit = Edit::default().take_out(&node);
    assert_eq!(edit.cordon, None);
    assert_eq!(
        edit.annotations["host-upgrader/owns"].as_deref(),
        Some("node.kubernetes.io/exclude-from-external-load-balancers")
    );
    assert_eq!(Edit::default().undo(&node).against(&node), None);
}

#[test]
fn what_counts_as_healthy_after_the_boot() {
    type Change = fn(&mut Node, &mut Vec<Pod>);
    let node = Node { devices: [("example.com/gpu".into(), 2)].into(), ..ready_node("a") };
    let broken = Pod { ready: false, ..owned(OwnerKind::DaemonSet, "broken") };
    let pods = vec![
        owned(OwnerKind::Static, "etcd"),
        owned(OwnerKind::DaemonSet, "cni"),
        broken,
        owned(OwnerKind::ReplicaSet, "web"),
    ];
    let baseline = Baseline::new(&node, &pods, Default::default());
    let examine =
        |node: &Node, pods: &[Pod]| baseline.examine(node, pods, &BootId::new("0"), &["ignored".parse().unwrap()]);
    fn holds(status: Truth) -> Condition {
        Condition { status, ..Condition::default() }
    }
    let cases: [(Change, Option<&str>); 12] = [
        (|_, _| {}, None),
        (|node, _| node.boot = BootId::new("earlier"), Some("has not reported this boot")),
        (|node, _| node.conditions.clear(), Some("not Ready")),
        (|node, _| _ = node.conditions.insert("PIDPressure".into(), holds(Truth::True)), Some("PIDPressure")),
        (|node, _| _ = node.conditions.insert("PIDPressure".into(), holds(Truth::Unknown)), None),
        (|node, _| node.devices.clear(), Some("0 of 2 example.com/gpu")),
        (|_, pods| _ = pods.remove(0), Some("static pod default/etcd is missing")),
        (|_, pods| _ = pods.remove(1), None),
        (|_, pods| pods[1].ready = false, Some("default/cni is not ready")),
        (|_, pods| (pods[1].ready, pods[1].labels) = (false, [("ignored".into(), String::new())].into()), None),
        (|_, pods| pods.push(Pod { life: Life::Finished, ready: false, ..pods[1].clone() }), None),
        (|_, pods| pods[3].ready = false, None),
    ];
    for (change, expected) in cases {
        let (mut node, mut pods) = (node.clone(), pods.clone());
        change(&mut node, &mut pods);
        let problem = examine(&node, &pods).err().map(|problem| problem.text);
        assert!(
            problem.is_some() == expected.is_some()
                && problem.as_deref().unwrap_or("").contains(expected.unwrap_or("")),
            "{problem:?}"
        );
    }
    let restarted = [Pod { restarts: 1, ..pods[0].clone() }, pods[1].clone()];
    assert_ne!(examine(&node, &restarted), examine(&node, &pods));
}
