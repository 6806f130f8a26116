//! What a test does to a host and sees of it, whether the host is simulated or a guest.

use super::{
    Output, eventually,
    machine::{Machine, Reboot},
};
use serde_json::Value;
use std::ops::Deref;

pub trait AnyHost: Deref<Target = Machine> + Sized {
    /// Runs `host-upgrader` on it.
    fn run(&self, arguments: &[&str]) -> Output;
    /// Enables the daemon and starts it, or restarts it as after a crash.
    fn start(&self) -> &Self;
    fn kill(&self);
    /// Returns once it has booted again.
    fn cut_power(&self);
    /// A clean reboot that is not the daemon's. Returns once it has booted again.
    fn reboot_by_hand(&self);

    fn configure(&self, configuration: &str) {
        self.write("etc/host-upgrader.d/test.toml", configuration);
    }

    fn log(&self) -> String {
        self.read("daemon.log")
    }

    fn status(&self) -> Value {
        serde_json::from_str(&self.read("run/host-upgrader/status.json")).unwrap_or_default()
    }

    fn history(&self) -> Vec<Value> {
        let history: Value = serde_json::from_str(&self.read("var/lib/host-upgrader/history.json")).unwrap_or_default();
        history["entries"].as_array().cloned().unwrap_or_default()
    }

    fn reboots(&self) -> Vec<Reboot> {
        self.lock().reboots.clone()
    }

    fn version(&self) -> String {
        self.lock().version.clone()
    }

    fn is_waiting_for(&self, words: &str) -> bool {
        self.status()["waiting"]["text"].as_str().is_some_and(|text| text.contains(words))
    }

    #[track_caller]
    fn waits_for(&self, words: &str) -> &Self {
        eventually(&format!("{} to wait for {words:?}", self.name), || self.is_waiting_for(words));
        self
    }

    #[track_caller]
    fn logs(&self, words: &str) -> &Self {
        eventually(&format!("{} to log {words:?}", self.name), || self.log().contains(words));
        self
    }

    fn is_idle(&self) -> bool {
        let status = self.status();
        status["phase"] == "idle" && status["waiting"].is_null() && !status["last_check"].is_null()
    }

    #[track_caller]
    fn becomes_idle(&self) -> &Self {
        eventually(&format!("{} to be idle", self.name), || self.is_idle());
        self
    }

    /// Waits until it has rebooted exactly so often, and is done.
    #[track_caller]
    fn finishes(&self, reboots: usize) -> &Self {
        let is_back = || self.reboots().iter().filter(|reboot| reboot.back.is_some()).count() >= reboots;
        eventually(&format!("{} to finish", self.name), || is_back() && self.is_idle());
        assert_eq!(self.reboots().len(), reboots, "{}'s reboots", self.name);
        self
    }

    #[track_caller]
    fn has_not_rebooted(&self) -> &Self {
        assert!(self.reboots().is_empty(), "{} rebooted", self.name);
        self
    }

    fn show_if_failing(&self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}: {}\n{}",
                self.name,
                self.status()["waiting"],
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}
