//! Someone else installs the updates, and a file or a command says that a reboot is due.

use super::{Error, Finding, snapshots::Snapshots};
use crate::{
    base::settings::UpdateSettings,
    host::{
        Host, file_watch,
        systemd::{Exit, Program},
    },
    rollout::{
        target::{Kind, Target},
        time::MINUTE,
    },
};
use std::path::PathBuf;
use tokio::sync::{Mutex, Notify};

pub struct Sentinel {
    host: Host,
    pub snapshots: Snapshots,
    files: Vec<PathBuf>,
    command: Option<String>,
    /// Two runs would share one unit.
    running: Mutex<()>,
}

/// Only their existence counts.
pub fn file_trigger(files: &[PathBuf]) -> Result<Option<Target>, Error> {
    for file in files {
        if file.try_exists().map_err(|error| format!("{}: {error}", file.display()))? {
            let label = format!("the reboot that {} asks for", file.display());
            return Ok(Some(Target::new(Kind::Trigger, "sentinel", &label)));
        }
    }
    Ok(None)
}

impl Sentinel {
    pub fn new(host: Host, settings: &UpdateSettings) -> Self {
        Self {
            snapshots: Snapshots::new(host.clone()),
            host,
            files: settings.sentinels.clone(),
            command: settings.sentinel_command.clone(),
            running: Mutex::new(()),
        }
    }

    pub fn runs_command(&self) -> bool {
        self.command.is_some()
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        let Some(command) = &self.command else {
            return Ok(match file_trigger(&self.files)? {
                None => self.snapshots.left_behind().await.map_or(Finding::of([]), Into::into),
                trigger => Finding::of(trigger),
            });
        };
        let _alone = self.running.lock().await;
        let ended = self.host.systemd.run(&Program::shell("sentinel", command, MINUTE)).await;
        let ended = ended.map_err(|error| format!("update.sentinel-command could not run: {error}"))?;
        match ended.exit {
            Exit::Code(0) => Ok(Finding::of([Target::new(
                Kind::Trigger,
                "sentinel",
                "the reboot that the sentinel command asks for",
            )])),
            Exit::Code(1) => Ok(Finding::of([])),
            _ => {
                Err(format!("update.sentinel-command must exit 0 (reboot) or 1 (no reboot), but {}", ended.complaint())
                    .into())
            }
        }
    }

    pub async fn follow(&self, changed: &Notify) {
        match self.command {
            Some(_) => std::future::pending().await,
            None => file_watch::watch(&self.files, changed).await,
        }
    }
}
