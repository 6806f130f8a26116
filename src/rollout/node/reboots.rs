//! The reboots of the last day. They age by uptime, so no clock that is wrong at boot can lift the limit on them.

use crate::rollout::time::{DAY, Now, after, between};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reboots {
    /// Oldest first.
    #[serde(rename = "reboots")]
    times: Vec<Timestamp>,
    /// The clock and the uptime when `times` was written. An older release leaves it out.
    #[serde(rename = "reboots_written", default, skip_serializing_if = "Option::is_none")]
    written: Option<(Timestamp, Duration)>,
}

impl Reboots {
    fn ages(&self, now: Now) -> impl Iterator<Item = Duration> {
        let age = move |time: &Timestamp| match self.written {
            Some((wall, uptime)) => between(*time, wall).saturating_add(now.uptime.saturating_sub(uptime)),
            None => time.duration_since(now.wall).unsigned_abs(),
        };
        self.times.iter().map(age).filter(|age| *age < DAY)
    }

    fn of_ages(ages: impl Iterator<Item = Duration>, now: Now) -> Self {
        let times: Vec<_> = ages.map(|age| now.wall.checked_sub(age).unwrap_or(Timestamp::MIN)).collect();
        Self { written: (!times.is_empty()).then_some((now.wall, now.uptime)), times }
    }

    /// Without those that no longer count.
    pub fn as_of(&self, now: Now) -> Self {
        Self::of_ages(self.ages(now), now)
    }

    /// Time since `last_uptime` in the old boot, and time switched off, count for nothing.
    pub fn carry_into_new_boot(&mut self, last_uptime: Option<Duration>, now: Now) {
        *self = Self::of_ages(self.ages(Now { uptime: last_uptime.unwrap_or_default(), ..now }), now);
    }

    pub fn add(&mut self, now: Now) {
        *self = Self::of_ages(self.ages(now).chain([Duration::ZERO]), now);
    }

    /// When there will be fewer than `limit` again, if there are not now.
    pub fn used_up_until(&self, limit: usize, now: Now) -> Option<Timestamp> {
        let ages: Vec<_> = self.ages(now).collect();
        let age = ages.get(ages.len().checked_sub(limit)?)?;
        // In whole minutes, so that the status does not change with every reading of two clocks.
        let seconds = after(now.wall, DAY - *age).as_second();
        Timestamp::from_second(seconds - seconds.rem_euclid(60) + 60).ok()
    }
}
