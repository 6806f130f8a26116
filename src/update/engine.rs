//! Flatcar's update_engine. It installs by itself, reports a failure only as a passing signal, and forgets the version
//! it has installed when it restarts.

use super::{Error, Finding, Host, Running, Staged};
use crate::{
    host::{
        bus::Object,
        files::{self, Durability, setting},
    },
    rollout::{
        names::TargetId,
        target::{Kind, Offer, Target},
        time::{HOUR, SECOND},
    },
};
use futures_util::{Stream, StreamExt, stream};
use std::{
    cell::{Cell, RefCell},
    path::PathBuf,
};
use tokio::sync::Notify;

/// The path in the shipped introspection data is wrong.
const MANAGER: Object =
    Object { service: "com.coreos.update1", path: "/com/coreos/update1", interface: "com.coreos.update1.Manager" };
const UNKNOWN_VERSION: &str = "0.0.0";
const CONFIGURATION: [&str; 3] =
    ["etc/flatcar/update.conf", "usr/share/flatcar/update.conf", "usr/share/flatcar/release"];

type Status = (i64, f64, String, String, i64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Idle,
    Working,
    Failing,
    Installed,
}

pub struct Engine {
    host: Host,
    version: RefCell<Option<String>>,
    last_check_failed: Cell<bool>,
}

impl Engine {
    pub fn new(host: Host, remembered: Option<&Target>) -> Self {
        let version = remembered.filter(|target| target.kind == Kind::Release).map(|target| target.id.to_string());
        Self { host, version: RefCell::new(version), last_check_failed: Cell::new(false) }
    }

    pub fn running(&self) -> Result<Running, Error> {
        let release = self.host.places.os_release();
        let version =
            release.get("VERSION").or_else(|| release.get("VERSION_ID")).ok_or("/etc/os-release has no VERSION")?;
        Ok(Running { release: Some(TargetId::new(&version)), label: version })
    }

    fn note(&self, (_, _, operation, version, _): Status) -> Operation {
        let operation = match operation.strip_prefix("UPDATE_STATUS_") {
            Some("IDLE") => Operation::Idle,
            Some("REPORTING_ERROR_EVENT") => Operation::Failing,
            Some("UPDATED_NEED_REBOOT") => Operation::Installed,
            _ => Operation::Working,
        };
        if version != UNKNOWN_VERSION || operation != Operation::Installed {
            self.version.replace(Some(version).filter(|version| version != UNKNOWN_VERSION));
        }
        operation
    }

    async fn operation(&self) -> Result<Operation, Error> {
        let status = self.host.systemd.bus.call(MANAGER, "GetStatus", &()).await;
        Ok(self.note(status.map_err(|error| format!("{error}; is update-engine.service running?"))?))
    }

    fn failure(&self) -> String {
        let server = CONFIGURATION.iter().find_map(|file| setting(&self.host.places.read(file)?, "SERVER"));
        if server.as_deref() == Some("disabled") {
            "updates are turned off by SERVER=disabled in update.conf".into()
        } else {
            "update-engine's check failed; `journalctl -u update-engine` has the cause".into()
        }
    }

    fn installed(&self) -> Target {
        let from_last_response = || {
            let response = self.host.places.read("var/lib/update_engine/prefs/full-response")?;
            Some(response.split_once("manifest version=\"")?.1.split_once('"')?.0.to_owned())
        };
        match self.version.borrow().clone().or_else(from_last_response) {
            Some(version) => Target::new(Kind::Release, &version, &version),
            None => Target::new(Kind::Trigger, "update-engine", "a release whose version update-engine has forgotten"),
        }
    }

    fn discarded_file(&self) -> PathBuf {
        self.host.places.runtime.join("discarded-release")
    }

    /// A reset is no undo: until another release is installed, the next boot still starts this one.
    fn discarded(&self) -> Option<Target> {
        let version = files::read_text(&self.discarded_file()).ok()??;
        Some(Target::new(Kind::Release, &version, &version))
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        let offer = match self.operation().await? {
            Operation::Idle | Operation::Failing => Offer::Known(self.discarded().into_iter().collect()),
            Operation::Working => Offer::Staging,
            Operation::Installed => Offer::Known(vec![self.installed()]),
        };
        Ok(Finding { offer, problem: self.last_check_failed.get().then(|| self.failure()), ..Finding::default() })
    }

    /// Each operation that it signals, and `None` when it comes or goes.
    async fn operations(&self) -> Result<impl Stream<Item = zbus::Result<Option<Operation>>>, Error> {
        let bus = &self.host.systemd.bus;
        let messages =
            stream::select(bus.signals(MANAGER, "StatusUpdate").await?, bus.owner_changes(MANAGER.service).await?);
        Ok(messages.map(|message| Ok(message?.body().deserialize().ok().map(|status| self.note(status)))))
    }

    pub async fn follow(&self, changed: &Notify) {
        loop {
            if let Err(error) = self.follow_until_the_bus_goes(changed).await {
                tracing::debug!("Cannot follow update-engine: {error}");
            }
            changed.notify_one();
            tokio::time::sleep(2 * SECOND).await;
        }
    }

    async fn follow_until_the_bus_goes(&self, changed: &Notify) -> Result<(), Error> {
        let mut messages = self.operations().await?;
        changed.notify_one();
        let mut last = None;
        while let Some(Ok(operation)) = messages.next().await {
            match (last, operation) {
                (_, Some(Operation::Failing)) => self.last_check_failed.set(true),
                (Some(Operation::Working), Some(Operation::Idle | Operation::Installed)) => {
                    self.last_check_failed.set(false)
                }
                _ => {}
            }
            // A download signals every percent.
            if operation != Some(Operation::Working) || last != operation {
                changed.notify_one();
            }
            last = operation;
        }
        Ok(())
    }

    pub async fn look(&self, staged: Staged) -> Result<(), Error> {
        let bus = &self.host.systemd.bus;
        if self.operation().await? == Operation::Installed {
            if staged == Staged::Keep {
                return Ok(());
            }
            files::replace(&self.discarded_file(), &self.installed().id, Durability::Volatile)
                .map_err(|error| error.to_string())?;
            // It fetches no newer release while one is pending.
            bus.call::<()>(MANAGER, "ResetStatus", &()).await?;
        }
        let mut messages = self.operations().await?;
        bus.call::<()>(MANAGER, "AttemptUpdate", &()).await?;
        let outcome = async {
            loop {
                let operation = match tokio::time::timeout(30 * SECOND, messages.next()).await {
                    Ok(Some(Ok(operation))) => operation,
                    Ok(_) => None,
                    Err(_) => Some(self.operation().await?),
                };
                match operation {
                    Some(Operation::Working) => {}
                    Some(Operation::Idle | Operation::Installed) => return Ok(()),
                    Some(Operation::Failing) => return Err(self.failure().into()),
                    None => return Err(Error::Busy("update-engine, which went away during the check".into())),
                }
            }
        };
        tokio::time::timeout(6 * HOUR, outcome)
            .await
            .unwrap_or_else(|_| Err("update-engine's check has not ended in 6h".into()))
    }
}
