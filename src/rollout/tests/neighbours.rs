//! Tables for kured's lock and Karpenter's annotation.

use super::{
    host::Quality,
    machine::{labelled, waits},
    world::{START, World},
};
use crate::rollout::{
    cluster::{DO_NOT_DISRUPT, KuredLock, Pod, do_not_disrupt},
    node::Edit,
    time::{HOUR, MINUTE},
};

#[test]
fn no_node_starts_while_kured_holds_its_lock_in_either_format() {
    let single = |minutes: u64| {
        format!(
            r#"{{"nodeID":"a","metadata":{{"unschedulable":false}},"created":"{START}","TTL":{}}}"#,
            minutes * 60_000_000_000
        )
    };
    let list = |locks: String| format!(r#"{{"maxOwners":2,"locks":[{locks}]}}"#);
    for (lock, wait) in [
        (single(0), "kured"),
        (single(61), "kured"),
        (single(59), "reboot"),
        (r#"{"nodeID":"manual"}"#.into(), "kured"),
        (list(format!("{},{}", single(59), single(0))), "kured"),
        (list(single(59)), "reboot"),
        (list(String::new()), "reboot"),
        (r#"{"maxOwners":2,"locks":null}"#.into(), "reboot"),
        ("held".into(), "kured"),
    ] {
        let mut world = World::new(2, Quality::Good);
        world.kured = KuredLock::Written(Some(lock.clone()));
        assert_eq!(waits(&mut world, "", HOUR), wait, "{lock}");
    }
    assert_eq!(waits(&mut World::new(2, Quality::Good), "gates.kured = 'kured/kured'", HOUR), "kured");
}

#[test]
fn do_not_disrupt_holds_a_node_back_for_as_long_as_karpenter_would() {
    for (value, started, label, configuration, wait) in [
        ("true", Some(START), "", "", "blocking-pod"),
        ("1h30m", Some(START), "", "", "blocking-pod"),
        ("30m", Some(START), "", "", "reboot"),
        ("30m", None, "", "", "blocking-pod"),
        ("false", Some(START), "", "", "reboot"),
        ("true", Some(START), "evict", "", "reboot"),
        ("true", Some(START), "skip", "", "reboot"),
        ("true", Some(START), "wait", "", "job"),
        ("true", Some(START), "", "drain.obey-do-not-disrupt = false", "reboot"),
    ] {
        let mut world = World::new(2, Quality::Good);
        world.hosts[0].pods.push(Pod { do_not_disrupt: do_not_disrupt(value, started), ..labelled(label) });
        assert_eq!(waits(&mut world, configuration, HOUR), wait, "{value} {label}");
    }
}

#[test]
fn the_node_is_kept_from_karpenter_and_medik8s_for_its_turn_and_gets_its_own_values_back() {
    const MEDIK8S: &str = "remediation.medik8s.io/exclude-from-remediation";
    for own in [None, Some("false"), Some("true")] {
        let mut world = World::new(2, Quality::Good);
        world.hosts[0].node.annotations.extend(own.map(|value| (DO_NOT_DISRUPT.into(), value.into())));
        world.hosts[0].node.labels.extend(own.map(|value| (MEDIK8S.into(), value.into())));
        let before = world.hosts[0].node.clone();
        assert_eq!(waits(&mut world, "", MINUTE), "reboot");
        let annotated =
            Edit::default().annotate(DO_NOT_DISRUPT, Some("true")).annotate("karpenter.sh/do-not-repair", Some("true"));
        assert_eq!(annotated.label(MEDIK8S, Some("true")).against(&world.hosts[0].node), None);
        world.boot(0);
        world.report_boot(0);
        assert_eq!(waits(&mut world, "", HOUR), "nothing");
        let node = &world.hosts[0].node;
        assert_eq!((&node.annotations, &node.labels), (&before.annotations, &before.labels));
    }
}
