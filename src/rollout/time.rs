//! Time as the decisions receive it, and durations as people write them. The API servers of one cluster are assumed to
//! agree on the time.

use jiff::Timestamp;
use std::time::Duration;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);
pub const LONGEST: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// This host's clock, for its windows and its schedule. It can step, and is often wrong just after a boot.
    pub wall: Timestamp,
    /// The API server's clock, once it has answered.
    pub api: Option<Timestamp>,
    /// For deadlines. It never steps, and means nothing in another boot.
    pub uptime: Duration,
    /// A fresh random number.
    pub random: u16,
}

impl Now {
    /// For every time that other hosts write or read.
    pub fn shared(&self) -> Timestamp {
        self.api.unwrap_or(self.wall)
    }
}

/// A random number as a number in (0, 1].
pub fn fraction(random: u16) -> f64 {
    (f64::from(random) + 1.0) / 65_536.0
}

pub fn after(start: Timestamp, duration: Duration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Zero if `end` is not later than `start`.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    Duration::try_from(end.duration_since(start)).unwrap_or_default()
}

pub fn show_instant(instant: Timestamp) -> String {
    instant.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub fn show_duration(duration: Duration) -> String {
    let mut rest = duration.as_millis();
    let mut text = String::new();
    for (unit, size) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
        if rest >= size {
            text += &format!("{}{unit}", rest / size);
            rest %= size;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    parse_duration_up_to(text, LONGEST)
}

pub fn parse_duration_up_to(text: &str, longest: Duration) -> Result<Duration, String> {
    const EXAMPLE: &str = "write a number and a unit, as in \"90s\", \"1h30m\" or \"1d\"";
    let lower = text.trim().to_lowercase();
    if lower.starts_with(['-', '−']) {
        return Err("a duration cannot be negative; remove the minus sign".into());
    }
    let mut rest = lower.as_str();
    let mut total = Duration::ZERO;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
        let tail = tail.trim_start();
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let amount: f64 = number.parse().map_err(|_| format!("not a duration; {EXAMPLE}"))?;
        let milliseconds = match unit {
            "ms" | "msec" | "millisecond" | "milliseconds" => 1.0,
            "s" | "sec" | "secs" | "second" | "seconds" => 1e3,
            "m" | "min" | "mins" | "minute" | "minutes" => 60e3,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600e3,
            "d" | "day" | "days" => 86_400e3,
            "w" | "week" | "weeks" => 604_800e3,
            "" => return Err(format!("{number} has no unit; write \"{number}s\", \"{number}m\" or \"{number}h\"")),
            _ => return Err(format!("\"{unit}\" is not a unit of time; {EXAMPLE}")),
        };
        total = total.saturating_add(Duration::from_millis((amount * milliseconds).round() as u64));
        if total > longest {
            return Err(format!("longer than the limit; write at most \"{}\"", show_duration(longest)));
        }
        rest = tail.trim_start();
        if rest.is_empty() {
            return Ok(total);
        }
    }
}
