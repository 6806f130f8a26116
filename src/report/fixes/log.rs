//! A pool's log of fixes. Each entry has a key of its own, so that a daemon never decodes the closed ones.

use super::Census;
use crate::rollout::{
    cluster::{Changes, Labels},
    format::{Stored, decode, encode},
    pool::Unknown,
    round::{Cve, Severity},
    text::stable_hash,
    time::{DAY, between},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, time::Duration};

pub const KEPT_FOR: Duration = Duration::from_secs(400 * DAY.as_secs());
/// The API server allows 1 MiB.
pub const ROOM: usize = 950 << 10;
const SPAN: &str = "span";
const OPEN: &str = "open-";
/// Its key goes on with the second at which it was closed.
const FIXED: &str = "fixed-";
const MOST_PACKAGES: usize = 8;

/// One version of one source package, or one OS version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    pub source: String,
    pub number: String,
    pub packages: BTreeSet<String>,
    /// Those that no earlier open fix has. None if they are unknown.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub cves: BTreeSet<Cve>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    pub seen: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed: Option<Timestamp>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// The time that the log covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub began: Timestamp,
    /// What was fixed until then has been dropped for want of room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<Timestamp>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Stored for Fix {
    const VERSION: u64 = 1;
}

impl Stored for Span {
    const VERSION: u64 = 1;
}

#[derive(Default)]
pub struct Log {
    pub span: Option<Span>,
    pub fixes: Vec<Fix>,
    /// How many entries are damaged, or from a newer release. They are left as they are.
    pub unreadable: usize,
}

fn whole_second(instant: Timestamp) -> Timestamp {
    Timestamp::from_second(instant.as_second()).unwrap_or(instant)
}

fn closed_at(key: &str) -> Option<Timestamp> {
    Timestamp::from_second(key.strip_prefix(FIXED)?.split('-').next()?.parse().ok()?).ok()
}

impl Fix {
    fn key(&self, fixed: Option<Timestamp>) -> String {
        let hash = stable_hash(&format!("{} {}", self.source, self.number));
        fixed.map_or(format!("{OPEN}{hash:x}"), |fixed| format!("{FIXED}{}-{hash:x}", fixed.as_second()))
    }
}

impl Log {
    fn read(stored: &Labels, starts: &[&str]) -> Self {
        let entries = stored.iter().filter(|(key, _)| starts.iter().any(|start| key.starts_with(start)));
        let read: Vec<_> = entries.map(|(_, text)| decode::<Fix>(text).ok()).collect();
        Self {
            span: stored.get(SPAN).and_then(|text| decode(text).ok()),
            unreadable: read.iter().filter(|fix| fix.is_none()).count(),
            fixes: read.into_iter().flatten().collect(),
        }
    }

    pub fn open_part(stored: &Labels) -> Self {
        Self::read(stored, &[OPEN])
    }

    pub fn whole(stored: &Labels) -> Self {
        Self::read(stored, &[OPEN, FIXED])
    }

    /// Opens what is lacking, and closes what no node lacks.
    pub fn take_in(&mut self, census: &Census, now: Timestamp) {
        let now = whole_second(now);
        for (source, versions) in &census.sightings {
            // The oldest first, so that an id is dated by the first version that fixed it.
            let mut versions: Vec<_> = versions.iter().collect();
            versions.sort_by_key(|(_, sighting)| sighting.seen);
            for ((number, ids), sighting) in versions {
                let is_sibling = |fix: &Fix| fix.fixed.is_none() && fix.source == *source;
                let logged: BTreeSet<_> =
                    self.fixes.iter().filter(|it| is_sibling(it)).flat_map(|it| it.cves.clone()).collect();
                let (cves, seen) = (ids - &logged, sighting.seen.map_or(now, |seen| whole_second(seen).min(now)));
                let packages = sighting.packages.iter().take(MOST_PACKAGES).cloned().collect();
                match self.fixes.iter_mut().find(|fix| is_sibling(fix) && fix.number == *number) {
                    Some(fix) => {
                        fix.cves.extend(cves);
                        (fix.seen, fix.severity) = (fix.seen.min(seen), fix.severity.max(sighting.severity));
                    }
                    None if cves.is_empty() && !ids.is_empty() => {}
                    None => {
                        let (source, number, severity) = (source.clone(), number.clone(), sighting.severity);
                        let (fixed, unknown) = Default::default();
                        self.fixes.push(Fix { source, number, packages, cves, severity, seen, fixed, unknown });
                    }
                }
            }
        }
        for fix in self.fixes.iter_mut().filter(|fix| fix.fixed.is_none() && census.is_fixed_everywhere(fix)) {
            fix.fixed = Some(now);
        }
    }

    /// What makes `stored` say this. The oldest closed fixes go when they are too old, or when there is no room.
    pub fn changes(&self, stored: &Labels, now: Timestamp) -> Changes {
        let mut changes = Changes::new();
        for fix in &self.fixes {
            let is_foreign = stored.get(&fix.key(None)).is_some_and(|text| decode::<Fix>(text).is_err());
            if !is_foreign {
                changes.insert(fix.key(None), None);
                changes.insert(fix.key(fix.fixed), Some(encode(fix)));
            }
        }
        changes.retain(|key, text| stored.get(key) != text.as_ref());
        if changes.is_empty() {
            return changes;
        }
        let kept = stored.iter().filter(|(key, _)| !changes.contains_key(*key));
        let written = changes.iter().filter_map(|(key, text)| Some((key, text.as_ref()?)));
        let mut size: usize = kept.chain(written).map(|(key, text)| key.len() + text.len()).sum();
        let mut span =
            self.span.clone().unwrap_or(Span { began: whole_second(now), cut: None, unknown: Unknown::new() });
        for (key, text, fixed) in stored.iter().filter_map(|(key, text)| Some((key, text, closed_at(key)?))) {
            let is_due = between(fixed, now) > KEPT_FOR;
            if is_due || size > ROOM {
                size = size.saturating_sub(key.len() + text.len());
                span.cut = if is_due { span.cut } else { Some(fixed) };
                changes.insert(key.clone(), None);
            }
        }
        if size > ROOM {
            changes.retain(|key, _| !key.starts_with(OPEN) || stored.contains_key(key));
            span.cut = Some(whole_second(now));
        }
        if self.span.as_ref() != Some(&span) && (self.span.is_some() || !stored.contains_key(SPAN)) {
            changes.insert(SPAN.into(), Some(encode(&span)));
        }
        changes
    }
}
