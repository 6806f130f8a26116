//! When to look for updates.

use crate::rollout::time::{MINUTE, after, between};
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};
use std::{fmt, str::FromStr, time::Duration};

#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Cron,
}

impl Schedule {
    /// The first scheduled time after `last`, delayed by this host's `offset`. A check missed during downtime is due at
    /// once, and so is one recorded in the future by a clock that has since been corrected.
    pub fn next_check(&self, last: Option<Timestamp>, now: Timestamp, zone: &TimeZone, offset: Duration) -> Timestamp {
        let Some(last) = last.filter(|&last| between(now, last) < MINUTE) else { return now };
        let nominal = last.checked_sub(offset).unwrap_or(last);
        self.following(nominal, zone).map_or(Timestamp::MAX, |next| after(next, offset))
    }

    fn following(&self, instant: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let whole = Timestamp::from_second(instant.as_second()).ok()?;
        Some(self.cron.find_next_occurrence(&whole.to_zoned_datetime(zone.clone()), false).ok()?.timestamp())
    }
}

/// This host's share of the splay, the same at every start.
pub fn offset(host_hash: u64, splay: Duration) -> Duration {
    Duration::from_secs(host_hash % splay.as_secs().max(1))
}

impl FromStr for Schedule {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str = "write five cron fields, as in \"0 */6 * * *\", or @hourly, @daily, @weekly or @monthly";
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let fields = match text.as_str() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            fields if fields.split(' ').count() == 5 => fields,
            _ => return Err(format!("not a schedule; {EXAMPLE}")),
        };
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(fields).map_err(|error| format!("{error}; {EXAMPLE}"))?;
        let schedule = Self { text, cron };
        match schedule.following(Timestamp::UNIX_EPOCH, &TimeZone::UTC) {
            Some(_) => Ok(schedule),
            None => Err("that day never comes; check the day of the month".into()),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
