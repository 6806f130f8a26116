//! What has been stored must open in every later release, and no input may crash a parser.

use crate::{
    rollout::{
        footprint::Mark,
        format::{Unreadable, decode, encode},
        history::Entry,
        record::Record,
        schedule::Schedule,
        selector::Selector,
        state::State,
        time::parse_duration,
        window::{Freeze, Window},
    },
    testing::seeded,
};
use proptest::prelude::*;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::collections::BTreeMap;

const STATE: &str = include_str!("../../../tests/formats/state-1.json");
const RECORD: &str = include_str!("../../../tests/formats/record-1.json");
const MARK: &str = include_str!("../../../tests/formats/mark-1.json");
const HISTORY: &str = include_str!("../../../tests/formats/history-1.json");

fn opens_whole<T: Serialize + DeserializeOwned>(text: &str) {
    let value = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(value(&encode(&decode::<T>(text).unwrap())), value(text));
    assert_eq!(decode::<T>(&text.replacen("\"version\": 1", "\"version\": 2", 1)).err(), Some(Unreadable::Newer(2)));
}

#[test]
fn format_1_opens_whole_with_the_fields_of_later_releases() {
    opens_whole::<State>(STATE);
    opens_whole::<Record>(RECORD);
    opens_whole::<Mark>(MARK);
    opens_whole::<BTreeMap<String, Vec<Entry>>>(HISTORY);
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

/// A valid input with a few pieces cut out, repeated or replaced.
fn mutated(samples: &'static [&'static str]) -> impl Strategy<Value = String> {
    let splice = (
        any::<prop::sample::Index>(),
        0..6_usize,
        prop_oneof!["\\PC{0,3}", "[-0-9:,.()!=\"{}\\[\\] ]{0,4}", "9{1,25}"],
    );
    (prop::sample::select(samples), prop::collection::vec(splice, 1..4)).prop_map(|(sample, splices)| {
        let mut text: Vec<char> = sample.chars().collect();
        for (position, length, insert) in splices {
            let start = position.index(text.len() + 1);
            text.splice(start..text.len().min(start + length), insert.chars());
        }
        text.into_iter().collect()
    })
}

fn is_stable<T: std::str::FromStr + ToString>(text: &str) -> bool {
    let shown = |text: &str| text.parse::<T>().ok().map(|value| value.to_string());
    shown(text).is_none_or(|once| shown(&once) == Some(once))
}

fn is_stable_document<T: Serialize + DeserializeOwned + PartialEq>(text: &str) -> bool {
    decode::<T>(text).ok().is_none_or(|value| decode::<T>(&encode(&value)).is_ok_and(|again| again == value))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn fuzzed_settings_are_refused_or_read_back(
        text in mutated(&["Mon-Fri,Sun 22:00-04:00", "2026-12-20..2027-01-03", "a.b/c in (d,e),!f,g!=h", "1h30.5m", "0 */6 1-3 * mon"]),
    ) {
        prop_assert!(is_stable::<Window>(&text) && is_stable::<Freeze>(&text) && is_stable::<Selector>(&text) && is_stable::<Schedule>(&text));
        prop_assert!(parse_duration(&text).unwrap_or_default().as_secs() <= 365 * 86_400);
    }

    #[test]
    fn fuzzed_documents_are_refused_or_read_back(text in mutated(&[STATE, RECORD, MARK])) {
        prop_assert!(is_stable_document::<State>(&text) && is_stable_document::<Record>(&text) && is_stable_document::<Mark>(&text));
    }
}
