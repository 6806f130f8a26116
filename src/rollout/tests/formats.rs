//! What has been stored must open in every later release, and no input may crash a parser.

use super::{
    host::Quality,
    world::{START, World, at, policy},
};
use crate::{
    config::{check_policy, read_approval},
    fuzz::{is_stable, is_stable_document},
    report::{commands::Command, details::Details, summary::Summary},
    rollout::{
        cluster::{Labels, Selector},
        format::{Stored, Unreadable, decode, encode},
        names::TargetId,
        node::{CLAIM, HOLD, Mark, State},
        policy::{Freeze, Policy, Schedule, Window},
        pool::{Approval, EMERGENCY, Emergency, Orders, Record},
        round::List,
        status::History,
        time::{HOUR, parse_duration},
    },
    testing::{mutated, mutated_json, seeded},
};
use proptest::prelude::*;
use serde_json::Value;
use std::sync::LazyLock;

const STATE: &str = include_str!("../../../tests/formats/state-1.json");
const RECORD: &str = include_str!("../../../tests/formats/record-1.json");
const ROUNDS: &str = include_str!("../../../tests/formats/record-1-rounds.json");
const MARK: &str = include_str!("../../../tests/formats/mark-1.json");
const HISTORY: &str = include_str!("../../../tests/formats/history-1.json");

fn opens_whole<T: Stored>(text: &str) {
    let value = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(value(&encode(&decode::<T>(text).unwrap())), value(text));
    assert_eq!(decode::<T>(&text.replacen("\"version\": 1", "\"version\": 2", 1)).err(), Some(Unreadable::Newer(2)));
}

#[test]
fn format_1_opens_whole_with_the_fields_of_later_releases() {
    opens_whole::<State>(STATE);
    opens_whole::<Record>(RECORD);
    opens_whole::<Record>(ROUNDS);
    opens_whole::<Mark>(MARK);
    opens_whole::<History>(HISTORY);
}

#[test]
fn what_0_1_0_kept_in_the_cluster_opens_whole() {
    let map = |text| serde_json::from_str::<Labels>(text).unwrap();
    let pretty = |text: &str| serde_json::to_string_pretty(&serde_json::from_str::<Value>(text).unwrap()).unwrap();
    opens_whole::<Details>(include_str!("../../../tests/formats/details-1.json"));
    opens_whole::<Summary>(include_str!("../../../tests/formats/summary-1.json"));
    opens_whole::<History>(include_str!("../../../tests/formats/history-1-versions.json"));
    map(include_str!("../../../tests/formats/commands-1.json"))
        .values()
        .for_each(|it| opens_whole::<Command>(&pretty(it)));
    let stored = map(include_str!("../../../tests/formats/orders-1.json"));
    opens_whole::<Emergency>(&pretty(&stored[EMERGENCY]));
    opens_whole::<Approval>(&pretty(&stored["approved-from.old"]));
    let file = read_approval(include_bytes!("../../../tests/formats/approval-1.toml").into(), START).unwrap();
    assert_eq!(file.rounds, decode::<Approval>(&stored["approved-from.old"]).unwrap().rounds);
    let (id, text) = map(include_str!("../../../tests/formats/rounds-1.json")).pop_first().unwrap();
    assert_eq!(List::parse_as(&TargetId::new(id), &text).ok(), Orders::read(&stored).approved[1].list);
    let policy = check_policy("policy", include_str!("../../../tests/formats/policy-1.toml")).ok().unwrap().policy;
    assert_eq!((policy.soak, policy.windows.allow.len(), policy.rules.ban.len()), (2 * HOUR, 1, 1));
}

#[test]
fn selectors_match_as_kubectls_do() {
    let labels = [("app", "db"), ("tier", "gold")].map(|(key, value)| (key.into(), value.into())).into();
    for (text, matches) in [
        ("app=db", true),
        ("app == db, tier", true),
        ("app!=db", false),
        ("other!=db", true),
        ("tier in (gold, silver),!job", true),
        ("tier notin (gold)", false),
        ("app=db,job", false),
    ] {
        assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), matches, "{text}");
    }
    assert!(
        ["", "app=db,", "a b", "a in b", "a in (b", "a: b", "=b"].iter().all(|typo| typo.parse::<Selector>().is_err())
    );
}

/// Whatever a parser lets through, the decision must come to a wait without a panic.
fn decides(change: impl FnOnce(&mut World)) {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| policy(""));
    let mut world = World::new(2, Quality::Good);
    change(&mut world);
    world.run(0, &POLICY, at(START, HOUR));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn fuzzed_windows_are_refused_or_read_back(text in mutated(&["Mon-Fri,Sun 22:00-04:00", "second Tue +3d 0:00 - 24:00", "2026-12-20..2027-01-03"])) {
        prop_assert!(is_stable::<Window>(&text) && is_stable::<Freeze>(&text));
    }

    #[test]
    fn fuzzed_selectors_are_refused_or_read_back(text in mutated(&["a.b/c in (d,e),!f,g!=h", "a==b,c notin (d)"])) {
        prop_assert!(is_stable::<Selector>(&text));
    }

    #[test]
    fn fuzzed_schedules_and_durations_are_refused_or_read_back(text in mutated(&["1h30.5m", "0 */6 1-3 * mon"])) {
        prop_assert!(is_stable::<Schedule>(&text));
        prop_assert!(parse_duration(&text).unwrap_or_default().as_secs() <= 365 * 86_400);
    }

    #[test]
    fn fuzzed_records_are_refused_or_read_back_and_decided_on(text in prop_oneof![mutated_json(RECORD), mutated_json(ROUNDS)]) {
        prop_assert!(is_stable_document::<Record>(&text));
        if let Ok(record) = decode::<Record>(&text) {
            decides(|world| world.lease.record = Ok(record.into()));
        }
    }

    #[test]
    fn fuzzed_states_are_refused_or_read_back_and_decided_on(text in mutated_json(STATE)) {
        prop_assert!(is_stable_document::<State>(&text));
        if let Ok(state) = decode::<State>(&text) {
            decides(|world| (world.hosts[0].identity.boot, world.hosts[0].state) = (state.boot.clone(), state));
        }
    }

    #[test]
    fn fuzzed_marks_are_refused_or_read_back_and_decided_on(text in mutated_json(MARK), index in 0..2_usize) {
        prop_assert!(is_stable_document::<Mark>(&text));
        decides(|world| {
            world.hosts[index].node.labels.insert(CLAIM.into(), "default".into());
            world.hosts[index].node.annotations.insert(HOLD.into(), text);
        });
    }
}
