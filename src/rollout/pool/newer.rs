//! Entries that a newer release wrote with a word that this one does not know. Such a node counts as one that goes
//! alone, and its words are written back unchanged.

use super::{Holder, Progress, QueueEntry};
use crate::rollout::{cluster::Role, target::Kind};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// What was stored at each place in an entry where something else is read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct UnknownValues(BTreeMap<&'static str, Value>);

fn is_unknown<T: DeserializeOwned>(word: &Value) -> bool {
    word.is_string() && T::deserialize(word).is_err()
}

impl UnknownValues {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn progress(&self) -> Option<&str> {
        self.0.get("/progress")?.as_str()
    }

    /// Puts the most careful known word in place of each unknown one.
    fn take_from(entry: &mut Value) -> Self {
        let mut words = Self::default();
        words.replace_if(entry, "/target/kind", is_unknown::<Kind>, json!(Kind::Trigger));
        words.replace_if(entry, "/role", is_unknown::<Role>, json!(Role::ControlPlane));
        words.replace_if(entry, "/progress", is_unknown::<Progress>, json!(Progress::Installing));
        if !words.is_empty() {
            words.replace_if(entry, "/limit", |_| true, json!(1));
        }
        words
    }

    fn replace_if(&mut self, entry: &mut Value, place: &'static str, applies: fn(&Value) -> bool, with: Value) {
        if let Some(stored) = entry.pointer_mut(place).filter(|stored| applies(stored)) {
            self.0.insert(place, std::mem::replace(stored, with));
        }
    }

    fn put_back(&self, entry: &mut Value) {
        for (place, word) in &self.0 {
            entry.pointer_mut(place).into_iter().for_each(|read| read.clone_from(word));
        }
    }
}

/// Wraps what `#[serde(remote = "Self")]` derives.
macro_rules! keeps_newer_words {
    ($($entry:ident),*) => {$(
        impl Serialize for $entry {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if self.newer.is_empty() {
                    return Self::serialize(self, serializer);
                }
                let mut entry = Self::serialize(self, serde_json::value::Serializer).map_err(serde::ser::Error::custom)?;
                self.newer.put_back(&mut entry);
                entry.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $entry {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let mut entry = Value::deserialize(deserializer)?;
                let newer = UnknownValues::take_from(&mut entry);
                Ok(Self { newer, ..Self::deserialize(entry).map_err(serde::de::Error::custom)? })
            }
        }
    )*};
}

keeps_newer_words!(Holder, QueueEntry);

/// A place in the queue is only a head start, so one that cannot be read is left out and stops nobody.
pub fn readable_places<'de, D: Deserializer<'de>>(queue: D) -> Result<Vec<QueueEntry>, D::Error> {
    let places = Vec::<Value>::deserialize(queue)?;
    Ok(places.into_iter().filter_map(|place| serde_json::from_value(place).ok()).collect())
}
