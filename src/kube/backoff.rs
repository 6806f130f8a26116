//! Retry delays short enough to be back within five seconds of the API's return.

use std::time::Duration;
use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(4);
/// A server that keeps asking for a pause is there, and overloaded.
const LONGEST_EXTRA_PAUSE: Duration = Duration::from_secs(20);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    pauses: u32,
}

fn next_delay(attempts: &mut u32, longest: Duration) -> Duration {
    let ceiling = FIRST.saturating_mul(1 << (*attempts).min(10)).min(longest);
    *attempts = attempts.saturating_add(1);
    ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
}

impl Backoff {
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    pub fn is_retrying(&self) -> bool {
        self.failures > 0
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// When to try again. The delay counts from the start of the failed attempt, so a timeout is not waited out twice.
    pub fn failed(&mut self, started: Instant, retry_after: Option<Duration>) -> Instant {
        let usual = next_delay(&mut self.failures, LONGEST);
        retry_after.map_or(started + usual, |asked| {
            Instant::now() + asked.min(LONGEST_RETRY_AFTER) + next_delay(&mut self.pauses, LONGEST_EXTRA_PAUSE)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn delays_grow_to_a_bound_and_honour_retry_after() {
        let (mut backoff, now) = (Backoff::default(), Instant::now());
        let delays: Vec<_> = (0..40).map(|_| backoff.failed(now, None) - now).collect();
        assert!(delays[0] <= FIRST && delays[39] >= LONGEST / 2 && delays.iter().all(|delay| *delay <= LONGEST));
        assert!(delays[10..].windows(2).any(|pair| pair[0] != pair[1]), "no jitter");
        let asked = Duration::from_secs(7);
        let pauses: Vec<_> = (0..12).map(|_| backoff.failed(now, Some(asked)) - now - asked).collect();
        assert!(pauses[0] <= FIRST && (LONGEST_EXTRA_PAUSE / 2..=LONGEST_EXTRA_PAUSE).contains(&pauses[11]));
    }
}
