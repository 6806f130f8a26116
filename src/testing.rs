//! Shared by the unit tests.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

/// The same cases on every run. `PROPTEST_CASES` asks for more.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A valid input with a few pieces cut out, repeated or replaced.
pub fn mutated(samples: &[&'static str]) -> impl Strategy<Value = String> + use<> {
    let splice = (
        any::<prop::sample::Index>(),
        0..6_usize,
        prop_oneof!["\\PC{0,3}", "[-0-9:,.()!=\"{}\\[\\] ]{0,4}", "9{1,25}"],
    );
    (prop::sample::select(samples.to_vec()), prop::collection::vec(splice, 1..4)).prop_map(|(sample, splices)| {
        let mut text: Vec<char> = sample.chars().collect();
        for (position, length, insert) in splices {
            let start = position.index(text.len() + 1);
            text.splice(start..text.len().min(start + length), insert.chars());
        }
        text.into_iter().collect()
    })
}

/// A valid document with one value replaced, which gets further into a parser than broken syntax does.
pub fn mutated_json(sample: &'static str) -> impl Strategy<Value = String> {
    fn pointers(value: &Value, at: String) -> Vec<String> {
        let children: Vec<(String, &Value)> = match value {
            Value::Object(fields) => fields.iter().map(|(key, value)| (key.replace('/', "~1"), value)).collect(),
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            _ => Vec::new(),
        };
        children
            .into_iter()
            .flat_map(|(key, child)| pointers(child, format!("{at}/{key}")))
            .chain([at.clone()])
            .collect()
    }
    let document: Value = serde_json::from_str(sample).unwrap();
    let odd = json!([null, true, 0, -1, u64::MAX, 0.5, "", "9999-12-30T00:00:00Z", "-009999-01-03T00:00:00Z", [], {}]);
    let replacement =
        prop_oneof![prop::sample::select(odd.as_array().unwrap().clone()), ".{0,9}".prop_map(Value::from)];
    let replaced =
        (prop::sample::select(pointers(&document, String::new())), replacement).prop_map(move |(pointer, value)| {
            let mut document = document.clone();
            *document.pointer_mut(&pointer).unwrap() = value;
            document.to_string()
        });
    prop_oneof![3 => replaced, 1 => mutated(&[sample])]
}
