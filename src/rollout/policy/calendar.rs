//! Windows and freezes merged, so that a search takes time by the days that it crosses and not by how many there are.

use super::Days;
use jiff::{
    Timestamp,
    civil::Date,
    tz::{AmbiguousOffset, TimeZone},
};

pub const MINUTES_A_DAY: u16 = 24 * 60;
/// Two gaps between monthly windows, since a clock change can swallow one window.
pub const DAYS_TO_SEARCH: u32 = 80;

/// The first minute, and the one after the last.
type Minutes = (u16, u16);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Opening,
    Closing,
}

/// All windows that open on the same days.
struct Group {
    days: Days,
    today: Vec<Minutes>,
    tomorrow: Vec<Minutes>,
}

pub struct Calendar<'a> {
    zone: &'a TimeZone,
    groups: Vec<Group>,
    /// Sorted, and apart from each other. Both ends are included.
    freezes: Vec<(Date, Date)>,
}

fn merged<T: Ord + Copy>(mut spans: Vec<(T, T)>) -> Vec<(T, T)> {
    spans.sort_unstable();
    spans.dedup_by(|later, earlier| {
        let overlaps = later.0 <= earlier.1;
        earlier.1 = if overlaps { earlier.1.max(later.1) } else { earlier.1 };
        overlaps
    });
    spans
}

impl<'a> Calendar<'a> {
    /// A window whose end is not after its start ends on the next day. Without any, every day is open.
    pub fn new(zone: &'a TimeZone, mut windows: Vec<(Days, Minutes)>, freezes: Vec<(Date, Date)>) -> Self {
        windows.extend(windows.is_empty().then_some((Days::ALL, (0, MINUTES_A_DAY))));
        windows.sort_unstable();
        let group = |same: &[(Days, Minutes)]| {
            let spans = || same.iter().map(|(_, span)| *span);
            Group {
                days: same[0].0,
                today: merged(
                    spans().map(|(start, end)| (start, if start < end { end } else { MINUTES_A_DAY })).collect(),
                ),
                tomorrow: merged(spans().filter(|(start, end)| end <= start).map(|(_, end)| (0, end)).collect()),
            }
        };
        Self {
            zone,
            groups: windows.chunk_by(|one, other| one.0 == other.0).map(group).collect(),
            freezes: merged(freezes),
        }
    }

    fn end_of_freeze_on(&self, date: Date) -> Option<Date> {
        let (first, last) = self.freezes.get(self.freezes.partition_point(|(_, last)| *last < date))?;
        (*first <= date).then_some(*last)
    }

    fn open_on(&self, date: Date) -> Vec<Minutes> {
        if self.end_of_freeze_on(date).is_some() {
            return Vec::new();
        }
        let (mut spans, eve) = (Vec::new(), date.yesterday().ok());
        for Group { days, today, tomorrow } in &self.groups {
            spans.extend(if days.has(date) { &today[..] } else { &[] });
            spans.extend(if !tomorrow.is_empty() && eve.is_some_and(|eve| days.has(eve)) {
                &tomorrow[..]
            } else {
                &[]
            });
        }
        merged(spans)
    }

    pub fn is_open(&self, instant: Timestamp) -> bool {
        let local = self.zone.to_datetime(instant);
        let minute = local.hour() as u16 * 60 + local.minute() as u16;
        self.open_on(local.date()).iter().any(|(start, end)| (*start..*end).contains(&minute))
    }

    /// `from` itself if it is past such an edge already.
    pub fn next(&self, edge: Edge, from: Timestamp) -> Option<Timestamp> {
        let is_wanted = |instant: Timestamp| self.is_open(instant) == (edge == Edge::Opening);
        if is_wanted(from) {
            return Some(from);
        }
        let (mut date, mut days_left) = (self.zone.to_datetime(from).date(), DAYS_TO_SEARCH);
        loop {
            if let Some(found) = self.edges_on(date).into_iter().find(|&instant| instant > from && is_wanted(instant)) {
                return Some(found);
            }
            // Each freeze can hide a window, and closes one that is always open.
            (date, days_left) = match (
                self.end_of_freeze_on(date),
                self.freezes.iter().find(|(first, _)| days_left == 0 && date < *first),
            ) {
                (Some(last), _) => (last.tomorrow().ok()?, DAYS_TO_SEARCH),
                (None, Some((first, _))) if edge == Edge::Closing => (*first, DAYS_TO_SEARCH),
                (None, _) => (date.tomorrow().ok()?, days_left.checked_sub(1)?),
            };
        }
    }

    /// Every instant of a day at which a window can open or close, in order: midnight, each start and end (twice if the
    /// hour repeats), and the clock change itself.
    fn edges_on(&self, date: Date) -> Vec<Timestamp> {
        let minutes = self.open_on(date).into_iter().flat_map(|(start, end)| [start, end % MINUTES_A_DAY]).chain([0]);
        let readings = minutes.flat_map(move |minute| {
            let local = date.at((minute / 60) as i8, (minute % 60) as i8, 0, 0);
            let offsets = match self.zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => [Some(offset), None],
                AmbiguousOffset::Gap { before, after } | AmbiguousOffset::Fold { before, after } => {
                    [Some(before), Some(after)]
                }
            };
            offsets.into_iter().flatten().filter_map(move |offset| offset.to_timestamp(local).ok())
        });
        let eve = date.yesterday().and_then(|eve| self.zone.to_timestamp(eve.at(12, 0, 0, 0))).ok();
        let change = eve.and_then(|eve| self.zone.following(eve).next()).map(|change| change.timestamp());
        let mut edges: Vec<_> =
            readings.chain(change.filter(|&change| self.zone.to_datetime(change).date() == date)).collect();
        edges.sort_unstable();
        edges
    }
}
