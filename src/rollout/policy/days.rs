//! The days on which a window opens: some of every week, or one of every month.

use crate::rollout::text::suggestion;
use jiff::{ToSpan, civil::Date};
use std::{fmt, str::FromStr};

const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const WEEKS: [(Week, &str, &str); 5] = [
    (Week::Nth(0), "first", "1st"),
    (Week::Nth(1), "second", "2nd"),
    (Week::Nth(2), "third", "3rd"),
    (Week::Nth(3), "fourth", "4th"),
    (Week::Last, "last", "last"),
];
const LONGEST_OFFSET: u8 = 27;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Days {
    /// From Monday.
    Weekly([bool; 7]),
    /// `offset` is in days, and may lead into another month.
    Monthly { week: Week, day: usize, offset: i8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Week {
    /// From 0.
    Nth(i8),
    Last,
}

impl Days {
    pub const ALL: Self = Self::Weekly([true; 7]);

    pub fn has(self, date: Date) -> bool {
        let weekday = |date: Date| date.weekday().to_monday_zero_offset() as usize;
        match self {
            Self::Weekly(days) => days[weekday(date)],
            Self::Monthly { week, day, offset } => {
                let is_in_week = |named: Date| match week {
                    Week::Nth(nth) => (named.day() - 1) / 7 == nth,
                    Week::Last => named.day() + 7 > named.days_in_month(),
                };
                date.checked_sub(offset.days()).is_ok_and(|named| weekday(named) == day && is_in_week(named))
            }
        }
    }
}

impl FromStr for Days {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let words: Vec<_> = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let is_about_months = |word: &&str| {
            parse_week(word).is_some()
                || ["fifth", "other"].contains(word)
                || word.contains(|c: char| c.is_ascii_digit())
        };
        if lower.is_empty() {
            Ok(Self::ALL)
        } else if words.iter().any(is_about_months) {
            parse_monthly(&lower).ok_or_else(|| format!("\"{}\" {}", text.trim(), advice(&lower, &words)))
        } else {
            parse_weekly(text)
        }
    }
}

fn parse_weekly(text: &str) -> Result<Days, String> {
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
    Ok(Days::Weekly(days))
}

fn parse_day(text: &str) -> Result<usize, String> {
    let (text, lower) = (text.trim(), text.trim().to_lowercase());
    DAYS.iter().position(|day| lower.len() >= 2 && day.to_lowercase().starts_with(&lower)).ok_or_else(|| {
        let hint = suggestion(text, DAYS.iter().flat_map(|day| [&day[..3], day]));
        format!("\"{text}\" is not a day{}", hint.as_deref().unwrap_or("; write days as \"Mon-Fri\" or \"Sat,Sun\""))
    })
}

fn parse_week(word: &str) -> Option<Week> {
    WEEKS.iter().find(|(_, long, short)| [*long, *short].contains(&word)).map(|(week, ..)| *week)
}

fn parse_monthly(text: &str) -> Option<Days> {
    let (named, offset) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let words: Vec<_> = named.split_whitespace().collect();
    let ([week, day] | [week, day, "of", "the" | "each" | "every", "month"]) = words[..] else { return None };
    let offset = if offset.is_empty() { 0 } else { parse_offset(offset)? };
    Some(Days::Monthly { week: parse_week(week)?, day: parse_day(day).ok()?, offset })
}

fn parse_offset(text: &str) -> Option<i8> {
    let (sign, rest) = text.split_at(1);
    let number = ["days", "day", "d"].iter().find_map(|unit| rest.strip_suffix(unit))?.trim();
    format!("{sign}{number}").parse::<i8>().ok().filter(|offset| offset.unsigned_abs() <= LONGEST_OFFSET)
}

/// Why a spelling is refused, with the right one for what it most likely means.
fn advice(text: &str, words: &[&str]) -> String {
    let weeks: Vec<_> = words.iter().filter_map(|word| parse_week(word)).collect();
    let days: Vec<_> = words.iter().filter_map(|word| parse_day(word).ok()).collect();
    let number =
        |word: &&str| word.trim_start_matches("offset").trim_end_matches(['d', 'a', 'y', 's']).parse::<i8>().ok();
    let mut numbers = words.iter().filter_map(number);
    let Some(&day) = days.first() else {
        return "names no weekday; write days as \"Mon-Fri\", or one day a month as \"second Tue\"".into();
    };
    let monthly = |week, day, offset| Days::Monthly { week, day, offset };
    let has = |wanted: [&str; 2]| words.iter().any(|word| wanted.contains(word));
    if has(["fifth", "5th"]) {
        return format!("is not in every month; write \"{}\"", monthly(Week::Last, day, 0));
    }
    let by_number = || {
        let nth = if text.contains(['+', '-']) { None } else { numbers.next() };
        nth.filter(|nth| (1..=4).contains(nth)).map(|nth| Week::Nth(nth - 1))
    };
    let week = weeks.first().copied().or_else(by_number).unwrap_or(Week::Nth(1));
    match (&weeks[..], &days[..]) {
        _ if ["every", "other"].contains(&words[0]) => {
            format!(
                "could mean every few weeks, which a window cannot be; for once a month write \"{}\"",
                monthly(week, day, 0)
            )
        }
        ([Week::Nth(nth @ 1..), Week::Last], _) if !text.contains(',') && !has(["and", "or"]) => {
            format!("is not clear; write \"{}\"", monthly(Week::Last, day, -7 * nth))
        }
        ([first, second, ..], _) => {
            format!(
                "names two weeks; write one window for \"{}\" and one for \"{}\"",
                monthly(*first, day, 0),
                monthly(*second, day, 0)
            )
        }
        (_, [_, .., other]) => {
            let following = monthly(week, day, ((other + 7 - day) % 7) as i8);
            format!(
                "names more than one day, which need not be in one week; write a window for each, such as \"{}\", or \"{following}\" for the {} after the {}",
                monthly(week, *other, 0),
                DAYS[*other],
                DAYS[day]
            )
        }
        _ => {
            let offset =
                numbers.next().unwrap_or(0).min(LONGEST_OFFSET as i8) * if text.contains('-') { -1 } else { 1 };
            format!(
                "is not clear; write \"{}\", and move it by at most {LONGEST_OFFSET} days",
                monthly(week, day, offset)
            )
        }
    }
}

impl fmt::Display for Days {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |day: usize| &DAYS[day][..3];
        match *self {
            Self::Weekly(days) => {
                let chosen: Vec<usize> = (0..7).filter(|&day| days[day]).collect();
                let runs = chosen.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
                    [first, .., last] => format!("{}-{}", short(*first), short(*last)),
                    _ => short(run[0]).to_owned(),
                });
                f.write_str(&runs.collect::<Vec<_>>().join(","))
            }
            Self::Monthly { week, day, offset } => {
                let week = WEEKS.iter().find(|(known, ..)| *known == week).map_or("", |(_, name, _)| name);
                write!(f, "{week} {}", short(day))?;
                if offset == 0 { Ok(()) } else { write!(f, " {offset:+}d") }
            }
        }
    }
}
