//! When this host first saw each version, since package lists carry no dates. Losing this only makes versions younger.

use crate::{
    host::{
        files::{self, Durability},
        places::Places,
    },
    rollout::round::{choice::FirstSeen, versions::Version},
};
use std::{io, path::PathBuf};

fn path(places: &Places) -> PathBuf {
    places.state.join("first-seen")
}

pub fn read(places: &Places) -> FirstSeen {
    let entry = |line: &str| {
        let (time, version) = line.split_once(' ')?;
        Some((Version::parse(version)?, time.parse().ok()?))
    };
    files::read_text(&path(places)).ok().flatten().unwrap_or_default().lines().filter_map(entry).collect()
}

pub fn write(places: &Places, seen: &FirstSeen) -> io::Result<()> {
    let text: String = seen.iter().map(|(version, time)| format!("{time:.0} {}\n", version.line())).collect();
    files::replace(&path(places), &text, Durability::Volatile)
}
