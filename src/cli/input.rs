//! What people give a command: a file, a reason and a time.

use super::Failure;
use crate::{
    base::clock,
    rollout::{
        text::one_line,
        time::{after, parse_duration},
    },
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use std::{fs::File, io::Read, path::Path, time::Duration};

/// More than any file that a command takes, so that its reader can name its own limit.
const MOST_BYTES: u64 = 1 << 20;

/// Nodes repeat it in their status.
const LONGEST_REASON: usize = 200;

pub fn parse_reason(text: &str) -> Result<String, Failure> {
    let reason = Some(one_line(text)).filter(|reason| (1..=LONGEST_REASON).contains(&reason.chars().count()));
    reason.ok_or(Failure::Usage(format!("--reason needs 1 to {LONGEST_REASON} characters")))
}

/// `-` is the standard input.
pub fn read_file(path: &Path) -> Result<Vec<u8>, Failure> {
    let read = || {
        let source: Box<dyn Read> =
            if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MOST_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|error| Failure::Other(format!("{}: {error}", path.display())))
}

#[derive(Clone, Copy)]
pub enum Until {
    After(Duration),
    At(Timestamp),
}

pub fn parse_until(text: &str, zone: &TimeZone) -> Result<Until, Failure> {
    let local = || zone.to_timestamp(text.trim().parse::<DateTime>().ok()?).ok();
    let until = parse_duration(text).ok().map(Until::After).or_else(|| text.parse().ok().or_else(local).map(Until::At));
    let problem = match until {
        Some(Until::After(duration)) if !duration.is_zero() => return Ok(Until::After(duration)),
        Some(Until::At(instant)) if instant > clock::wall() => return Ok(Until::At(instant)),
        Some(_) => "is not in the future",
        None => "is neither a duration such as 4h nor a time such as \"2027-01-04 08:00\"",
    };
    Err(Failure::Usage(format!("--until {text} {problem}")))
}

impl Until {
    /// `now` is by the clock that will end it.
    pub fn instant(self, now: Timestamp) -> Timestamp {
        match self {
            Self::After(duration) => after(now, duration),
            Self::At(instant) => instant,
        }
    }
}
