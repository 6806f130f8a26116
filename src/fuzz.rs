//! What `make fuzz` feeds: every parser, and what must hold of whatever it lets through.

use crate::{
    config, kube,
    rollout::{
        format::{Stored, decode, encode},
        node::{mark::Mark, state::State},
        policy::{
            selector::Selector,
            window::{Freeze, Window},
        },
        pool::record::Record,
        round::versions::List,
        time::parse_duration,
    },
    update,
};
use jiff::Timestamp;
use std::{fmt::Debug, str::FromStr};

fn reads_back<T: FromStr + ToString>(text: &str) {
    let shown = |text: &str| text.parse::<T>().ok().map(|value| value.to_string());
    if let Some(once) = shown(text) {
        assert_eq!(shown(&once), Some(once));
    }
}

fn document<T: Stored + PartialEq + Debug>(text: &str) -> Option<T> {
    let value = decode::<T>(text).ok()?;
    assert!(decode::<T>(&encode(&value)).is_ok(), "{value:?}");
    Some(value)
}

pub fn run(target: &str, bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    match target {
        "windows" => [reads_back::<Window>, reads_back::<Freeze>].iter().for_each(|check| check(text)),
        "selectors" => reads_back::<Selector>(text),
        "durations" => drop(parse_duration(text)),
        "watch" => kube::watch::fuzz(bytes),
        "record" => {
            document::<Record>(text).into_iter().for_each(|mut record| record.ring(None, Timestamp::UNIX_EPOCH))
        }
        "mark" => drop(document::<Mark>(text)),
        "state" => drop(document::<State>(text)),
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
