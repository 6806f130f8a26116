//! Retry delays short enough to be back within five seconds of the API's return.

use std::time::Duration;
use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(3);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    pub fn is_at_longest(&self) -> bool {
        FIRST.saturating_mul(1 << self.failures.min(10)) >= 2 * LONGEST
    }

    /// When to try again. The delay counts from the start of the failed attempt, so a timeout is not waited out twice.
    pub fn failed(&mut self, started: Instant, retry_after: Option<Duration>) -> Instant {
        let ceiling = FIRST.saturating_mul(1 << self.failures.min(10)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        let jittered = ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        match retry_after {
            Some(asked) => Instant::now() + asked.min(LONGEST_RETRY_AFTER) + jittered / 2,
            None => started + jittered,
        }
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
        assert!(backoff.failed(now, Some(Duration::from_secs(20))) - now >= Duration::from_secs(20));
    }
}
