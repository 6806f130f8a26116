//! apt's settings, as `apt-config` reads them.

use crate::host::places::Places;
use std::{io::Write, path::Path, time::Duration};

/// Other settings may hold a password.
const ASKED_FOR: [&str; 3] = ["APT::Architecture", "APT::Periodic", "Unattended-Upgrade"];

/// The usual one, which the host's own settings can change.
const FORMAT: &str = "%f \"%v\";%n";

pub struct Settings(String);

impl Settings {
    /// It changes nothing, so it needs neither root nor a unit of its own.
    pub async fn read(places: &Places) -> Result<Self, String> {
        let dump = async {
            let mut command = tokio::process::Command::new("apt-config");
            let mut pointer = None;
            if places.root != Path::new("/") {
                let file = pointer.insert(tempfile::NamedTempFile::new()?);
                writeln!(file, "Dir::Etc \"{}\";", places.root.join("etc/apt").display())?;
                command.env("APT_CONFIG", file.path());
            }
            let output = command
                .args(["dump", "--format", FORMAT])
                .args(ASKED_FOR)
                .env("LC_ALL", "C")
                .kill_on_drop(true)
                .output();
            tokio::time::timeout(Duration::from_secs(30), output).await?
        };
        let output = dump.await.map_err(|error| format!("apt-config could not run: {error}"))?;
        if !output.status.success() {
            return Err(format!("apt-config: {}", String::from_utf8_lossy(&output.stderr).trim()));
        }
        Ok(Self(String::from_utf8_lossy(&output.stdout).into()))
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
