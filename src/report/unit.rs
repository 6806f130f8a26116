//! What systemd is told: readiness, the status line, reloads and the watchdog.

use sd_notify::NotifyState;

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("Cannot notify systemd: {error}");
    }
}

pub fn ready() {
    tell(&[NotifyState::Ready]);
}

pub fn status(line: &str) {
    tell(&[NotifyState::Status(line)]);
}

pub fn reloading() {
    tell(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

/// Never returns. Feeds the watchdog for as long as `is_alive` holds.
pub async fn feed_watchdog(is_alive: impl Fn() -> bool) {
    let Some(period) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        if is_alive() {
            tell(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(period / 3).await;
    }
}
