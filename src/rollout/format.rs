//! Everything stored or printed as JSON is an object that starts with its format version.
//!
//! Daemons of different releases share the record and read each other's marks, so a change follows these rules:
//!
//! - Add only optional fields, whose absence means the old behaviour. Put them beside `target`, since a daemon strips any
//!   inside it. Other unknown fields are written back, and their numbers stay exact only if they are 64-bit integers.
//! - Write a new kind of thing as the nearest old word, with a field that refines it. A rollback is stored as `rebooting`
//!   with a `failure`, an undo as `failed` with an `undo`, and maintenance as a `request` whose holder is `handed_over`.
//!   A daemon counts a holder with a word that it does not know as one that goes alone, and writes it back unchanged.
//! - A daemon waits on a higher `version`, and never overwrites it. Ship its reader one release before its writer.
//! - A new field cannot restrain an older daemon. So a soak without a verdict is also stored as a `soaked` that is far away.
//!
//! Three things are not JSON. A policy and a file for `approve` are TOML. A round's list is lines of
//! `name architecture version`, and its id is `packages-` and the FNV-1a hash of that text, so an edited list is noticed.

use crate::rollout::text::steers_terminal;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format {0}, from a newer host-upgrader")]
    Newer(u64),
    #[error("it is of a kind of turn that only a newer host-upgrader can finish")]
    NewerTurn,
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// Something that is stored. Each has a version of its own, and within one it only gains optional fields.
pub trait Stored: Serialize + DeserializeOwned {
    const VERSION: u64;
}

/// That of what commands print.
const OUTPUT_VERSION: u64 = 1;

pub fn decode<T: Stored>(text: &str) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    #[derive(Deserialize)]
    struct Document<T> {
        // Claims the field, which would otherwise be kept as an unknown one.
        #[serde(rename = "version")]
        _version: u64,
        #[serde(flatten)]
        body: T,
    }
    let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
    match serde_json::from_str::<Header>(text).map_err(damaged)?.version {
        0 => Err(Unreadable::Damaged("there is no format 0".into())),
        newer if newer > T::VERSION => Err(Unreadable::Newer(newer)),
        _ => Ok(serde_json::from_str::<Document<T>>(text).map_err(damaged)?.body),
    }
}

pub fn encode<T: Stored>(body: &T) -> String {
    with_version(T::VERSION, body)
}

pub fn encode_output(body: &impl Serialize) -> String {
    with_version(OUTPUT_VERSION, body)
}

fn with_version(version: u64, body: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Document<T> {
        version: u64,
        #[serde(flatten)]
        body: T,
    }
    harmless_json(&Document { version, body })
}

pub fn harmless_json(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("stored types have only string keys");
    // JSON allows these as they are, and it is often read in a terminal.
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match steers_terminal(character) {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped
}
