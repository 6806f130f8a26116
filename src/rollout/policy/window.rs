//! Maintenance windows, read on the wall clock of one zone. Text that is not fully understood is refused, so that a
//! typo never widens a window.

use crate::rollout::text::suggestion;
use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::{AmbiguousOffset, TimeZone},
};
use std::{fmt, str::FromStr};

const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const MINUTES_A_DAY: u16 = 24 * 60;

#[derive(Clone, Debug)]
pub struct Windows {
    pub zone: TimeZone,
    pub allow: Vec<Window>,
    pub deny: Vec<Freeze>,
}

/// Belongs to the day it starts. `end <= start` means that it ends on the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    days: [bool; 7],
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
        self.freeze_on(local.date()).is_none()
            && (self.allow.is_empty() || self.allow.iter().any(|window| window.contains(local)))
    }

    /// `from` itself if the window is open then; `None` if it never opens again.
    pub fn next_opening(&self, from: Timestamp) -> Option<Timestamp> {
        if self.is_open(from) {
            return Some(from);
        }
        let mut date = self.zone.to_datetime(from).date();
        // Each freeze can hide a week of openings, and so can a clock change.
        for _ in 0..16 * (self.deny.len() + 1) {
            if let Some(freeze) = self.freeze_on(date) {
                date = freeze.last;
            } else if let Some(opening) = self.edges_on(date).filter(|&edge| edge > from && self.is_open(edge)).min() {
                return Some(opening);
            }
            date = date.tomorrow().ok()?;
        }
        None
    }

    pub fn show(&self, instant: Timestamp) -> String {
        instant.to_zoned_datetime(self.zone.clone()).strftime("%a %Y-%m-%d %H:%M %Z").to_string()
    }

    fn freeze_on(&self, date: Date) -> Option<&Freeze> {
        self.deny.iter().find(|freeze| (freeze.first..=freeze.last).contains(&date))
    }

    /// Every instant of a day at which a window can open: midnight, its start (twice if the hour repeats), and the
    /// clock change itself.
    fn edges_on(&self, date: Date) -> impl Iterator<Item = Timestamp> {
        let starts = self.allow.iter().map(|window| window.start).chain([0]);
        let readings = starts.flat_map(move |minute| {
            let local = date.at((minute / 60) as i8, (minute % 60) as i8, 0, 0);
            let offsets = match self.zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => [offset, offset],
                AmbiguousOffset::Gap { before, after } | AmbiguousOffset::Fold { before, after } => [before, after],
            };
            offsets.into_iter().filter_map(move |offset| offset.to_timestamp(local).ok())
        });
        let eve = date.yesterday().and_then(|eve| self.zone.to_timestamp(eve.at(12, 0, 0, 0))).ok();
        let change = eve.and_then(|eve| self.zone.following(eve).next()).map(|change| change.timestamp());
        readings.chain(change.filter(|&change| self.zone.to_datetime(change).date() == date))
    }
}

impl Window {
    fn contains(&self, local: DateTime) -> bool {
        let day = local.weekday().to_monday_zero_offset() as usize;
        let minute = local.hour() as u16 * 60 + local.minute() as u16;
        if self.start < self.end {
            self.days[day] && (self.start..self.end).contains(&minute)
        } else {
            self.days[day] && minute >= self.start || self.days[(day + 6) % 7] && minute < self.end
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
        let (days, times) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
        let days = if days.trim().is_empty() { [true; 7] } else { parse_days(days)? };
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

fn parse_days(text: &str) -> Result<[bool; 7], String> {
    let mut days = [false; 7];
    for item in text.split(',') {
        let (first, last) = match item.split_once('-') {
            Some((first, last)) => (parse_day(first)?, parse_day(last)?),
            None => parse_day(item).map(|day| (day, day))?,
        };
        for step in 0..=(last + 7 - first) % 7 {
            days[(first + step) % 7] = true;
        }
    }
    Ok(days)
}

fn parse_day(text: &str) -> Result<usize, String> {
    let (text, lower) = (text.trim(), text.trim().to_lowercase());
    DAYS.iter().position(|day| lower.len() >= 3 && day.to_lowercase().starts_with(&lower)).ok_or_else(|| {
        let hint = suggestion(text, DAYS.iter().flat_map(|day| [&day[..3], day]));
        format!("\"{text}\" is not a day{}", hint.as_deref().unwrap_or("; write days as \"Mon-Fri\" or \"Sat,Sun\""))
    })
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
        if self.days != [true; 7] {
            let chosen: Vec<usize> = (0..7).filter(|&day| self.days[day]).collect();
            let runs = chosen.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
                [first, .., last] => format!("{}-{}", &DAYS[*first][..3], &DAYS[*last][..3]),
                _ => DAYS[run[0]][..3].to_owned(),
            });
            write!(f, "{} ", runs.collect::<Vec<_>>().join(","))?;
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
