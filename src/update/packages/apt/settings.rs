//! apt's settings, as `apt-config` reads them.

use crate::{
    host::systemd::{Program, Systemd},
    rollout::time::MINUTE,
    update::packages::tools::Tools,
};

/// Other settings may hold a password.
const ASKED_FOR: [&str; 3] = ["APT::Architecture", "APT::Periodic", "Unattended-Upgrade"];

/// The usual one, which the host's own settings can change.
const FORMAT: &str = "%f \"%v\";%n";

pub struct Settings(String);

impl Settings {
    /// In a unit, since SELinux refuses apt's programs their own domain inside the daemon's sandbox.
    pub async fn read(systemd: &Systemd, unit: &'static str) -> Result<Self, String> {
        let arguments = ["apt-config", "dump", "--format", FORMAT].into_iter().chain(ASKED_FOR).map(Into::into);
        let program = Program { timeout: Some(MINUTE), ..Tools::program(unit, arguments.collect()) };
        let ended = systemd.run(&program).await?;
        if ended.succeeded() { Ok(Self(ended.output)) } else { Err(format!("apt-config {}", ended.complaint())) }
    }

    /// A line is `Key "value";`, and `Key:: "value";` for an item of a list.
    fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.strip_suffix("\";")?.split_once(" \""))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries().find(|(known, _)| known.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        let is_true =
            |value: &str| ["1", "yes", "true", "with", "on", "enable"].contains(&value.to_lowercase().as_str());
        self.get(key).map(is_true)
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        let is_item = |known: &str| known.rsplit_once("::").is_some_and(|(list, _)| list.eq_ignore_ascii_case(key));
        self.entries().filter(|(known, _)| is_item(known)).map(|(_, value)| value).collect()
    }
}
