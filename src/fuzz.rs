//! What `make fuzz` feeds: every parser, and what must hold of whatever it lets through.

use crate::{
    config, kube,
    rollout::{
        cluster::Selector,
        format::{Stored, decode, encode},
        node::{Mark, State},
        policy::{Freeze, Window},
        pool::Record,
        round::List,
        time::parse_duration,
    },
    update,
};
use jiff::Timestamp;
use serde_json::Value;
use std::str::FromStr;

/// What was parsed is shown in a way that parses to the same.
pub fn is_stable<T: FromStr + ToString>(text: &str) -> bool {
    let shown = |text: &str| text.parse::<T>().ok().map(|value| value.to_string());
    shown(text).is_none_or(|once| shown(&once) == Some(once))
}

/// A number that is no 64-bit integer may be rounded, so the formats have none.
fn has_float(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(fields) => fields.values().any(has_float),
        _ => value.is_f64(),
    }
}

pub fn is_stable_document<T: Stored + PartialEq>(text: &str) -> bool {
    let may_be_rounded = serde_json::from_str(text).is_ok_and(|value| has_float(&value));
    decode::<T>(text)
        .ok()
        .is_none_or(|value| decode::<T>(&encode(&value)).is_ok_and(|again| again == value || may_be_rounded))
}

pub fn run(target: &str, bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    match target {
        "windows" => assert!(is_stable::<Window>(text) && is_stable::<Freeze>(text)),
        "selectors" => assert!(is_stable::<Selector>(text)),
        "durations" => drop(parse_duration(text)),
        "watch" => drop(kube::watch::read_in_chunks(bytes, 1 + bytes.len() % 97)),
        "record" => {
            assert!(is_stable_document::<Record>(text));
            decode::<Record>(text).into_iter().for_each(|mut record| record.update_bell(None, Timestamp::UNIX_EPOCH))
        }
        "mark" => assert!(is_stable_document::<Mark>(text)),
        "state" => assert!(is_stable_document::<State>(text)),
        "policy" => drop(config::policy_text(bytes).map(|text| config::check_policy("policy", &text))),
        "proofs" => {
            List::parse(text).into_iter().for_each(|list| assert_eq!(List::parse_as(list.id(), &list.text()), Ok(list)))
        }
        "approval" => drop(config::read_approval(bytes.into(), Timestamp::MAX)),
        "kubeconfig" => kube::kubeconfig::fuzz(bytes),
        "packages" => update::fuzz(text),
        other => panic!("there is no target {other}"),
    }
}

/// A finding joins the seeds, and so becomes a part of this test.
#[test]
fn every_seed_passes() {
    let seeds = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds")).unwrap();
    for seed in seeds.map(Result::unwrap) {
        let name = seed.file_name().into_string().unwrap();
        run(name.split('-').next().unwrap(), &std::fs::read(seed.path()).unwrap());
    }
}
