//! Maintenance windows, read on the wall clock of one zone. Text that is not fully understood is refused, so that a
//! typo never widens a window.

use super::{Calendar, DAYS_TO_SEARCH, Days, Edge, MINUTES_A_DAY};
use crate::rollout::time::DAY;
use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};
use std::{fmt, str::FromStr};

#[derive(Clone, Debug)]
pub struct Windows {
    pub zone: TimeZone,
    pub allow: Vec<Window>,
    pub deny: Vec<Freeze>,
}

/// Belongs to the day it starts. `end <= start` means that it ends on the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    days: Days,
    start: u16,
    end: u16,
}

/// Whole days, both ends included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Freeze {
    first: Date,
    last: Date,
}

impl Windows {
    pub fn is_open(&self, instant: Timestamp) -> bool {
        let local = self.zone.to_datetime(instant);
        !self.is_frozen(instant) && (self.allow.is_empty() || self.allow.iter().any(|window| window.contains(local)))
    }

    pub fn is_frozen(&self, instant: Timestamp) -> bool {
        let date = self.zone.to_datetime(instant).date();
        self.deny.iter().any(|freeze| (freeze.first..=freeze.last).contains(&date))
    }

    fn calendar(&self) -> Calendar<'_> {
        let windows = self.allow.iter().map(|window| (window.days, (window.start, window.end))).collect();
        Calendar::new(&self.zone, windows, self.deny.iter().map(|freeze| (freeze.first, freeze.last)).collect())
    }

    /// `from` itself if the window is open then; `None` if it never opens again.
    pub fn next_opening(&self, from: Timestamp) -> Option<Timestamp> {
        self.calendar().next(Edge::Opening, from)
    }

    /// Each time that it is open, from `from` on: its start, and its end if one is in sight.
    pub fn upcoming(&self, from: Timestamp) -> impl Iterator<Item = (Timestamp, Option<Timestamp>)> {
        let calendar = self.calendar();
        let next = move |from| {
            let start = calendar.next(Edge::Opening, from)?;
            Some((start, calendar.next(Edge::Closing, start)))
        };
        std::iter::successors(next(from), move |(_, end)| next((*end)?))
    }

    /// The start of the last window that has closed, if there are only monthly ones.
    pub fn last_monthly(&self, now: Timestamp) -> Option<Timestamp> {
        let is_monthly = |window: &Window| matches!(window.days, Days::Monthly { .. });
        if self.allow.is_empty() || !self.allow.iter().all(is_monthly) {
            return None;
        }
        let long_ago = now.checked_sub(DAY * DAYS_TO_SEARCH).ok()?;
        let closed = self.upcoming(long_ago).take_while(|(_, end)| end.is_some_and(|end| end <= now));
        closed.last().map(|(start, _)| start)
    }

    /// Those that are not over, the soonest first.
    pub fn coming_freezes(&self, now: Timestamp) -> Vec<&Freeze> {
        let today = self.zone.to_datetime(now).date();
        let mut coming: Vec<_> = self.deny.iter().filter(|freeze| today <= freeze.last).collect();
        coming.sort_by_key(|freeze| freeze.first);
        coming
    }

    pub fn always(self) -> Self {
        Self { zone: self.zone, allow: Vec::new(), deny: Vec::new() }
    }

    pub fn show(&self, instant: Timestamp) -> String {
        instant.to_zoned_datetime(self.zone.clone()).strftime("%a %Y-%m-%d %H:%M %Z").to_string()
    }
}

impl Window {
    fn contains(&self, local: DateTime) -> bool {
        let opens_today = self.days.has(local.date());
        let minute = local.hour() as u16 * 60 + local.minute() as u16;
        if self.start < self.end {
            opens_today && (self.start..self.end).contains(&minute)
        } else {
            let opened_yesterday = local.date().yesterday().is_ok_and(|eve| self.days.has(eve));
            opens_today && minute >= self.start || opened_yesterday && minute < self.end
        }
    }
}

/// Word processors turn a hyphen into a dash.
fn plain_dashes(text: &str) -> String {
    text.replace(['–', '—', '−'], "-")
}

impl FromStr for Window {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let text = plain_dashes(text);
        // The days may have digits too, but no colon.
        let is_digit = |c: char| c.is_ascii_digit();
        let days_end = text.split_once(':').map(|(before, _)| before.trim_end_matches(is_digit).len());
        let (days, times) = text.split_at(days_end.or(text.find(is_digit)).unwrap_or(text.len()));
        let days = days.parse()?;
        let Some((start, end)) = times.split_once('-') else {
            return Err("a window needs a start and an end, as in \"Sat 22:00-04:00\" or \"Sun 00:00-24:00\"".into());
        };
        let (start, end) = (parse_time(start)?, parse_time(end)?);
        if start == MINUTES_A_DAY {
            return Err("a window cannot start at 24:00; write 00:00 and name the next day".into());
        }
        if start == end {
            return Err("the window starts and ends at the same time; for a whole day write \"00:00-24:00\"".into());
        }
        Ok(Self { days, start, end: if end == 0 { MINUTES_A_DAY } else { end } })
    }
}

fn parse_time(text: &str) -> Result<u16, String> {
    let text = text.trim();
    let number = |digits: &str| digits.bytes().all(|b| b.is_ascii_digit()).then(|| digits.parse::<u16>().ok())?;
    let minutes = text.split_once(':').filter(|(hour, minute)| hour.len() <= 2 && minute.len() == 2);
    minutes
        .and_then(|(hour, minute)| Some(number(hour)? * 60 + number(minute).filter(|&minute| minute < 60)?))
        .filter(|&minutes| minutes <= MINUTES_A_DAY)
        .ok_or_else(|| format!("\"{text}\" is not a time; use the 24-hour clock, from \"00:00\" to \"24:00\""))
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.days != Days::ALL {
            write!(f, "{} ", self.days)?;
        }
        write!(f, "{:02}:{:02}-{:02}:{:02}", self.start / 60, self.start % 60, self.end / 60, self.end % 60)
    }
}

impl FromStr for Freeze {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let text = plain_dashes(text);
        let date = |text: &str| {
            let text = text.trim();
            Date::strptime("%Y-%m-%d", text)
                .ok()
                .filter(|date| date.year() >= 1970)
                .ok_or_else(|| format!("\"{text}\" is not a date; write \"2026-12-24\" or \"2026-12-20..2027-01-03\""))
        };
        let (first, last) = text.split_once("..").unwrap_or((&text, &text));
        let (first, last) = (date(first)?, date(last)?);
        if last < first {
            return Err("the freeze ends before it starts; check the years".into());
        }
        Ok(Self { first, last })
    }
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last { write!(f, "{}", self.first) } else { write!(f, "{}..{}", self.first, self.last) }
    }
}
