//! A copy of the configuration, kept while a turn is under way, so that no mistake in the files can strand the node.

use crate::{
    config::{Config, Origin},
    host::{files, places::Places, store::Store},
    rollout::node::State,
};
use std::{io, path::PathBuf};

fn path(places: &Places) -> PathBuf {
    places.state.join("turn-configuration.json")
}

pub fn keep_in_step(places: &Places, state: &State, config: &Config) -> io::Result<()> {
    match state.turn {
        Some(_) => files::replace_secret(&path(places), &config.copy.0),
        None => files::remove(&path(places)).map(drop),
    }
}

/// What to finish a turn with, if one is under way. The copy may have found no room.
pub fn for_turn_under_way(places: &Places, origin: &Origin) -> Option<Config> {
    let copy = files::read_text(&path(places)).ok().flatten().and_then(|copy| origin.load_copy(&copy));
    copy.or_else(|| Store::new(places).peek().ok()??.turn.map(|_| origin.load_what_is_valid().0))
}
