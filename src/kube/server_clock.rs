//! The API server's clock, as the `Date` of its replies shows it. Hosts compare times through it, and never their own.

use crate::rollout::time::{SECOND, after};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use std::{cell::Cell, time::Duration};

#[derive(Default)]
pub struct ServerClock(Cell<Option<Reading>>);

#[derive(Clone, Copy)]
struct Reading {
    /// In whole seconds, at some moment between the two uptimes.
    date: Timestamp,
    asked: Duration,
    answered: Duration,
}

impl ServerClock {
    pub fn note(&self, date: &[u8], asked: Duration, answered: Duration) {
        if let Ok(date) = DateTimeParser::new().parse_timestamp(date) {
            self.0.set(Some(Reading { date, asked, answered }));
        }
    }

    /// This host's finer clock is used as far as it agrees.
    pub fn at(&self, uptime: Duration, wall: Timestamp) -> Option<Timestamp> {
        let Reading { date, asked, answered } = self.0.get()?;
        let earliest = after(date, uptime.saturating_sub(answered));
        let latest = after(date, uptime.saturating_sub(asked) + SECOND);
        Some(wall.min(latest).max(earliest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_clock_counts_only_while_it_agrees_with_the_servers() {
        let (clock, time) = (ServerClock::default(), |time| format!("2027-01-04T{time}Z").parse().unwrap());
        assert_eq!(clock.at(SECOND, time("08:00:00")), None);
        clock.note(b"Mon, 04 Jan 2027 08:00:00 GMT", 10 * SECOND, 11 * SECOND);
        for (wall, shared) in [("08:01:00.5", "08:01:00.5"), ("07:01:00", "08:01:00"), ("17:01:00", "08:01:02")] {
            assert_eq!(clock.at(71 * SECOND, time(wall)), Some(time(shared)));
        }
    }
}
