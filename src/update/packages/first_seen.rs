//! When this host first saw each version, since package lists carry no dates. Losing this only makes versions younger.

use crate::{
    host::{files, files::Durability, places::Places},
    rollout::{
        round::{FirstSeen, Version, Versions},
        time::between,
    },
};
use jiff::Timestamp;
use std::{io, path::PathBuf, time::Duration};

fn path(places: &Places) -> PathBuf {
    places.state.join("first-seen")
}

/// Also returns why it could not be saved.
pub fn note(
    places: &Places,
    offered: Versions,
    stays: impl Fn(&Version) -> bool,
    min_age: Duration,
    now: Timestamp,
) -> (FirstSeen, io::Result<()>) {
    let known = read(places);
    let mut seen = known.clone();
    // A failed refresh hides a source's versions for a while, and they must not start to age again.
    seen.retain(|version, at| between(*at, now) < 2 * min_age || stays(version));
    for version in offered {
        let at = known.get(&version).map_or(now, |at| now.min(*at));
        seen.insert(version, at);
    }
    let saved = if seen == known { Ok(()) } else { write(places, &seen) };
    (seen, saved)
}

fn read(places: &Places) -> FirstSeen {
    let entry = |line: &str| {
        let (time, version) = line.split_once(' ')?;
        Some((Version::parse(version)?, time.parse().ok()?))
    };
    files::read_text(&path(places)).ok().flatten().unwrap_or_default().lines().filter_map(entry).collect()
}

fn write(places: &Places, seen: &FirstSeen) -> io::Result<()> {
    let text: String = seen.iter().map(|(version, time)| format!("{time:.0} {}\n", version.line())).collect();
    files::replace(&path(places), &text, Durability::Volatile)
}
