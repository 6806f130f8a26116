//! The only place that reads the time for a decision.

use crate::rollout::time::Now;
use jiff::Timestamp;
use std::time::Duration;

#[expect(clippy::disallowed_methods)]
pub fn wall() -> Timestamp {
    Timestamp::now()
}

/// Counts time spent suspended too, so that facts read before a suspension are seen to be old.
#[cfg(target_os = "linux")]
pub fn uptime() -> Duration {
    use nix::time::{ClockId, clock_gettime};
    clock_gettime(ClockId::CLOCK_BOOTTIME).expect("every Linux has CLOCK_BOOTTIME").into()
}

/// A command needs only the time since it began.
#[cfg(not(target_os = "linux"))]
pub fn uptime() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

pub fn now(api: Option<Timestamp>) -> Now {
    Now { wall: wall(), api, uptime: uptime(), random: fastrand::u16(..) }
}

/// Or later still, by a clock that has been set back since.
pub fn is_in_this_boot(instant: std::time::SystemTime) -> bool {
    let age = instant.try_into().map(|instant| wall().duration_since(instant));
    age.is_ok_and(|age| age.is_negative() || age.unsigned_abs() < uptime())
}
