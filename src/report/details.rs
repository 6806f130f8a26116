//! What a Node tells reports beyond its status: a sign of life, what it lacks, its rules and its last turns. Each of
//! the two annotations is bounded.

use super::status::Status;
use crate::rollout::{
    cluster::Node,
    format::{Stored, decode, encode},
    names::MachineKind,
    node::ReleaseBack,
    policy::{Policy, Share, Windows},
    round::{Lacking, MOST_LACKING, WayBack},
    source::Kernels,
    status::{Entry, History},
    text::one_line,
    time::{MINUTE, after, between},
};
use jiff::{
    Timestamp,
    tz::{Offset, TimeZone},
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const DETAILS: &str = "host-upgrader/details";
pub const HISTORY: &str = "host-upgrader/history";
const LONGEST_DETAILS: usize = 8 << 10;
const LONGEST_HISTORY: usize = 4 << 10;
pub const MOST_TURNS: usize = 10;
const MOST_CHANGES: usize = 20;
const MOST_WINDOWS: usize = 20;
const MOST_GLOBS: usize = 30;
const LONGEST_GLOB: usize = 50;
const SIGN_OF_LIFE: Duration = Duration::from_secs(15 * MINUTE.as_secs());
/// Long enough to miss one sign of life, or to reboot.
const SILENT_AFTER: Duration = Duration::from_secs(35 * MINUTE.as_secs());

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// By the API server's clock.
    pub written: Timestamp,
    pub last_check: Option<Timestamp>,
    pub failing_since: Option<Timestamp>,
    pub phase_since: Timestamp,
    pub pending_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_found: Option<Timestamp>,
    pub pending_drains: bool,
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_kind: Option<MachineKind>,
    pub kernel: Kernels,
    /// `None` where the source knows no packages.
    pub packages: Option<Vec<Lacking>>,
    /// For which there was no room.
    pub more_packages: usize,
    pub rules: Rules,
    /// `None` under a daemon that cannot revert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ways_back: Option<WaysBack>,
}

/// What `revert` could take this node back from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaysBack {
    /// The newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<WayBack>,
    /// For which there was no room.
    pub more_packages: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseBack>,
}

/// What decides how long a rollout takes. A laptop cannot read the host's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    max_unavailable: String,
    soak_seconds: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    health_timeout_seconds: Option<u64>,
    pub zone_label: String,
    timezone: Option<String>,
    /// For a time zone without a name.
    offset_seconds: i32,
    allow: Vec<String>,
    deny: Vec<String>,
    /// Globs of the packages that it never upgrades.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
}

impl Stored for Details {
    const VERSION: u64 = 1;
}

impl Rules {
    pub fn new(
        Policy { windows, max_unavailable, soak, zone_label, exclude, health, .. }: &Policy,
        now: Timestamp,
    ) -> Self {
        Self {
            max_unavailable: max_unavailable.to_string(),
            soak_seconds: soak.as_secs(),
            health_timeout_seconds: Some(health.timeout.as_secs()),
            zone_label: zone_label.clone(),
            exclude: exclude
                .globs()
                .filter(|glob| glob.len() <= LONGEST_GLOB)
                .take(MOST_GLOBS)
                .map(Into::into)
                .collect(),
            timezone: windows.zone.iana_name().map(Into::into),
            offset_seconds: windows.zone.to_offset(now).seconds(),
            allow: windows.allow.iter().take(MOST_WINDOWS).map(ToString::to_string).collect(),
            deny: windows.coming_freezes(now).iter().take(MOST_WINDOWS).map(ToString::to_string).collect(),
        }
    }

    pub fn limit(&self) -> Option<Share> {
        self.max_unavailable.parse().ok()
    }

    /// `None` under 0.1.0.
    pub fn health_timeout(&self) -> Option<Duration> {
        self.health_timeout_seconds.map(Duration::from_secs)
    }

    pub fn soak(&self) -> Duration {
        Duration::from_secs(self.soak_seconds)
    }

    pub fn windows(&self) -> Option<Windows> {
        let named = self.timezone.as_deref().and_then(|name| TimeZone::get(name).ok());
        Some(Windows {
            zone: named.or_else(|| Offset::from_seconds(self.offset_seconds).ok().map(TimeZone::fixed))?,
            allow: self.allow.iter().map(|text| text.parse().ok()).collect::<Option<_>>()?,
            deny: self.deny.iter().map(|text| text.parse().ok()).collect::<Option<_>>()?,
        })
    }
}

fn whole_seconds(instant: Timestamp) -> Timestamp {
    Timestamp::from_second(instant.as_second()).unwrap_or(instant)
}

impl Details {
    pub fn of(node: &Node) -> Option<Self> {
        Self::read(node.annotations.get(DETAILS)?)
    }

    pub fn read(text: &str) -> Option<Self> {
        decode(Some(text).filter(|text| text.len() <= LONGEST_DETAILS)?).ok()
    }

    pub fn is_silent(&self, now: Timestamp) -> bool {
        between(self.written, now) > SILENT_AFTER
    }

    /// When the next sign of life is due.
    pub fn due(&self) -> Timestamp {
        after(self.written, SIGN_OF_LIFE)
    }

    /// What the Node should have. That is `old`, unless more than the time has changed or a sign of life is due.
    pub fn renewed(old: Option<Self>, status: &Status, rules: Rules, now: Timestamp) -> Self {
        let was_failing = old.as_ref().and_then(|old| old.failing_since);
        let is_idle = status.turn.is_none() && status.pending.is_none();
        let mut new = Self {
            written: whole_seconds(now),
            last_check: status.last_check.map(whole_seconds),
            // A restart forgets it.
            failing_since: status.failing_since.map(|since| was_failing.unwrap_or(whole_seconds(since))),
            phase_since: if is_idle { Timestamp::default() } else { whole_seconds(status.phase_since) },
            pending_since: status.pending.as_ref().map(|pending| whole_seconds(pending.since)),
            release_found: status.pending.as_ref().and_then(|pending| pending.found).map(whole_seconds),
            pending_drains: status.pending.as_ref().is_some_and(|pending| pending.drains),
            source: status.source.clone(),
            machine_kind: status.machine_kind.clone(),
            kernel: status.kernel.clone(),
            packages: None,
            more_packages: 0,
            rules,
            ways_back: Some(WaysBack { packages: Vec::new(), ..status.ways_back.clone() }),
        };
        status.lacking.iter().for_each(|lacking| new.fill(lacking));
        new.fill_ways_back(&status.ways_back.packages);
        let is_current = |old: &Self| {
            let has_same_facts = *old == Self { written: old.written, last_check: old.last_check, ..new.clone() };
            has_same_facts
                && old.last_check.is_some() == new.last_check.is_some()
                && old.written <= after(now, MINUTE)
                && now < old.due()
        };
        old.filter(is_current).unwrap_or(new)
    }

    /// They get the room that is left.
    fn fill_ways_back(&mut self, all: &[WayBack]) {
        let mut room = LONGEST_DETAILS.saturating_sub(encode(self).len() + 32);
        let fits = |way: &&WayBack| {
            let size = serde_json::to_string(way).map_or(0, |json| json.len() + 1);
            room.checked_sub(size).map(|left| room = left).is_some()
        };
        let Some(ways_back) = &mut self.ways_back else { return };
        ways_back.packages = all.iter().take_while(fits).cloned().collect();
        ways_back.more_packages = all.len() - ways_back.packages.len();
    }

    /// Names go before CVE ids, and short lists of those before long ones.
    fn fill(&mut self, lacking: &[Lacking]) {
        let size = |package: &Lacking| serde_json::to_string(package).map_or(0, |json| json.len() + 1);
        let (mut room, mut packages) = (LONGEST_DETAILS.saturating_sub(encode(self).len() + 16), Vec::new());
        let mut take = |bytes: usize| room.checked_sub(bytes).map(|left| room = left).is_some();
        for package in lacking.iter().take(MOST_LACKING) {
            let bare = Lacking { since: package.since.map(whole_seconds), cves: None, ..package.clone() };
            if !take(size(&bare)) {
                break;
            }
            packages.push(bare);
        }
        let mut with_ids: Vec<_> = packages.iter_mut().zip(lacking).collect();
        with_ids.sort_by_key(|(_, whole)| size(whole));
        for (bare, whole) in with_ids {
            let whole = Lacking { cves: whole.cves.clone(), ..bare.clone() };
            if take(size(&whole).saturating_sub(size(bare))) {
                *bare = whole;
            }
        }
        (self.more_packages, self.packages) = (lacking.len() - packages.len(), Some(packages));
    }
}

/// A turn as its Node shows it. The host's own history has every package.
pub fn shortened(entry: &Entry) -> Entry {
    let changes = entry.changes.iter().take(MOST_CHANGES).cloned().collect();
    let reason = entry.reason.as_ref().map(|reason| format!("{:.500}", one_line(reason)));
    let restarted = entry.restarted.iter().take(MOST_CHANGES).cloned().collect();
    Entry { changes, reason, restarted, packages: Vec::new(), ..entry.clone() }
}

pub fn turns(node: &Node) -> Vec<Entry> {
    published_history(node).entries
}

pub fn published_history(node: &Node) -> History {
    let text = node.annotations.get(HISTORY).filter(|text| text.len() <= LONGEST_HISTORY);
    text.and_then(|text| decode::<History>(text).ok()).unwrap_or_default()
}

/// The host's own turns after those that only the Node still has, as after the loss of a disk.
pub fn history(node: &Node, own: &[Entry]) -> Option<String> {
    let first = own.first()?.started;
    let History { entries: published, is_cut: was_cut } = published_history(node);
    let mut entries: Vec<_> =
        published.into_iter().filter(|entry| entry.started < first).chain(own.iter().cloned()).collect();
    let count = entries.len();
    entries.drain(..count.saturating_sub(MOST_TURNS));
    loop {
        let text = encode(&History { entries: entries.clone(), is_cut: was_cut || entries.len() < count });
        match &mut entries[..] {
            _ if text.len() <= LONGEST_HISTORY => return Some(text),
            [only] => _ = only.changes.pop()?,
            _ => _ = entries.remove(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::time::HOUR;

    fn status(packages: usize, ids: u32) -> Status {
        let cves = Some((0..ids).map(|id| format!("CVE-2027-{:04}", id + 1).parse().unwrap()).collect());
        let package = |number| Lacking {
            name: format!("lib{number}"),
            version: "1.2-3".into(),
            source: None,
            since: None,
            held: None,
            cves: cves.clone(),
            severity: None,
        };
        Status {
            lacking: Some((0..packages).map(package).collect::<Vec<_>>().into()),
            last_check: Some(Timestamp::default()),
            ..Status::default()
        }
    }

    #[test]
    fn what_has_no_room_is_counted_or_unknown_and_never_silently_missing() {
        for (packages, ids) in [(3, 2), (3, 5000), (60, 20), (5000, 1)] {
            let details = Details::renewed(None, &status(packages, ids), Rules::default(), Timestamp::default());
            let listed = Details::read(&encode(&details)).unwrap().packages.unwrap();
            assert_eq!(listed.len() + details.more_packages, packages);
            assert!(listed.iter().flat_map(|package| &package.cves).all(|cves| cves.len() == ids as usize));
            assert_eq!(listed.iter().all(|package| package.cves.is_some()), packages == 3 && ids == 2);
        }
    }

    #[test]
    fn a_check_that_finds_nothing_new_costs_no_write_until_a_sign_of_life_is_due() {
        let (start, mut status) = (Timestamp::default(), status(1, 1));
        let old = Details::renewed(None, &status, Rules::default(), start);
        status.last_check = Some(after(start, MINUTE));
        let is_kept =
            |later| Details::renewed(Some(old.clone()), &status, Rules::default(), after(start, later)) == old;
        assert_eq!([14 * MINUTE, 15 * MINUTE].map(is_kept), [true, false]);
        assert_eq!([30 * MINUTE, HOUR].map(|later| old.is_silent(after(start, later))), [false, true]);
    }
}
