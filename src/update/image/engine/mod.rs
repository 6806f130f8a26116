//! Flatcar's update_engine. It installs by itself, reports a failure only as a passing signal, and forgets the version
//! it has installed when it restarts.

mod partition;
mod response;

use crate::{
    host::{Host, bus::Object, files::setting, logind, logind::Answer, systemd::Program},
    rollout::{
        job::Installed,
        names::TargetId,
        source,
        source::{Offer, Running, Withheld},
        target::{Kind, Staged, Target},
        time::{HOUR, MINUTE, SECOND},
    },
    update::{Error, Finding},
};
use futures_util::{Stream, StreamExt, stream};
use partition::{Partition, Spare};
use response::{Refusal, Response};
use std::{cell::RefCell, time::Duration};
use tokio::sync::{Mutex, Notify};

/// update_engine marks a new release as good 45 s after it starts, or at the first check if that comes sooner.
pub const EARLIEST_CHECK: Duration = Duration::from_secs(60);

/// The path in the shipped introspection data is wrong.
const MANAGER: Object =
    Object { service: "com.coreos.update1", path: "/com/coreos/update1", interface: "com.coreos.update1.Manager" };
/// Puts the running partition first again.
const SET_GOOD_ROOT: &str = "usr/sbin/flatcar-setgoodroot";
const PARTITION_TOOL: &str = "usr/bin/cgpt";
/// Gives the other partition one try, as an update does. If it does not boot, the one that runs now is booted again.
const TRY_OTHER: &str = r#"set -e; running=$(rootdev -s /usr); other=$(cgpt find -t flatcar-usr | grep -vxF "$running")
    cgpt add -S0 -T1 "$other"; cgpt prioritize "$other""#;
const UNKNOWN_VERSION: &str = "0.0.0";
const LONGEST_VERSION: usize = 100;
const CONFIGURATION: [&str; 3] =
    ["etc/flatcar/update.conf", "usr/share/flatcar/update.conf", "usr/share/flatcar/release"];

type RawStatus = (i64, f64, String, String, i64);

struct Status {
    operation: Operation,
    version: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Idle,
    Checking,
    /// From its first step, the spare partition no longer holds what it did.
    Writing,
    Failing,
    Installed,
}

impl From<RawStatus> for Status {
    fn from((_, _, operation, version, _): RawStatus) -> Self {
        let operation = match operation.strip_prefix("UPDATE_STATUS_") {
            Some("IDLE") => Operation::Idle,
            Some("UPDATE_AVAILABLE" | "DOWNLOADING" | "VERIFYING" | "FINALIZING") => Operation::Writing,
            Some("REPORTING_ERROR_EVENT") => Operation::Failing,
            Some("UPDATED_NEED_REBOOT") => Operation::Installed,
            _ => Operation::Checking,
        };
        Self { operation, version: Some(version).filter(|version| version != UNKNOWN_VERSION) }
    }
}

pub struct Engine {
    host: Host,
    partition: Partition,
    /// The release that was pending when the daemon last ran in this boot.
    remembered: Option<String>,
    /// Why its last check failed, if that was one of its own. A check reports its own failure.
    own_failure: RefCell<Option<String>>,
    checking: Mutex<()>,
}

impl Engine {
    pub fn new(host: Host, remembered: Option<&Target>) -> Self {
        let remembered =
            remembered.filter(|target| target.staged() == Some(Staged::ForAnyBoot)).map(|target| target.id.to_string());
        Self {
            partition: Partition::new(host.places.clone()),
            host,
            remembered,
            own_failure: RefCell::new(None),
            checking: Mutex::new(()),
        }
    }

    pub fn running(&self) -> Result<Running, Error> {
        let release = self.host.places.os_release();
        let version =
            release.get("VERSION").or_else(|| release.get("VERSION_ID")).ok_or("/etc/os-release has no VERSION")?;
        let is_there = self.can_roll_back() && self.partition.is_as_left(&version);
        let spare = if is_there { source::Spare::AsLeft } else { source::Spare::None };
        Ok(Running { release: Some(TargetId::new(&version)), label: version, spare, ..Running::default() })
    }

    pub fn can_roll_back(&self) -> bool {
        self.host.places.has(PARTITION_TOOL)
    }

    pub async fn roll_back(&self) -> Answer {
        // It may have begun a download since we last heard of it.
        let is_busy =
            self.status().await.and_then(|status| self.note(&status)).is_ok_and(|it| it == Operation::Checking);
        if is_busy {
            return Answer::NotNow("update-engine is checking for an update".into());
        }
        if !self.running().is_ok_and(|running| running.spare == source::Spare::AsLeft) {
            return Answer::Refused("an update has overwritten the other partition".into());
        }
        let path = format!("PATH={}:/usr/sbin:/usr/bin", self.host.places.root.join("usr/bin").display());
        let program = Program { environment: vec![path], ..Program::shell("other-partition", TRY_OTHER, MINUTE) };
        match self.host.systemd.run(&program).await {
            Ok(ended) if ended.succeeded() => logind::reboot(&self.host.systemd.bus).await,
            Ok(ended) => Answer::Refused(format!("cgpt {}", ended.complaint())),
            Err(problem) => Answer::NotNow(problem),
        }
    }

    async fn status(&self) -> Result<Status, Error> {
        let status = self.host.systemd.bus.call::<RawStatus>(MANAGER, "GetStatus", &()).await;
        Ok(status.map_err(|error| format!("{error}; is update-engine.service running?"))?.into())
    }

    fn installed_version(&self, status: &Status) -> Option<String> {
        (status.version.clone())
            .or_else(|| Response::last(&self.host.places).version)
            .or_else(|| self.partition.noted_version())
            .or_else(|| self.remembered.clone())
    }

    /// Keeps track of the spare partition.
    fn note(&self, status: &Status) -> Result<Operation, Error> {
        let noted = match status.operation {
            Operation::Writing => self.partition.note_overwritten(),
            Operation::Installed => self.partition.note_installed(self.installed_version(status).as_deref()),
            // Reset before we saw it. The next check will replace the only record of its version.
            Operation::Idle if self.partition.spare() == Spare::Installed(None) => {
                self.partition.note_installed(Response::last(&self.host.places).version.as_deref())
            }
            Operation::Idle | Operation::Checking | Operation::Failing => Ok(()),
        };
        if matches!(status.operation, Operation::Writing | Operation::Installed) {
            // A full disk must not hide an update. The partition's one try guards the way back too.
            self.partition.note_reused(&self.running()?.label).ok();
        }
        noted.map_err(|error| format!("cannot keep track of the spare partition: {error}"))?;
        Ok(status.operation)
    }

    /// `None` if the server only said "later".
    fn failure(&self) -> Option<String> {
        let server = CONFIGURATION.iter().find_map(|file| setting(&self.host.places.read(file)?, "SERVER"));
        Some(match Response::last(&self.host.places).refusal {
            _ if server.as_deref() == Some("disabled") => {
                "updates are turned off by SERVER=disabled in update.conf".into()
            }
            Some(Refusal::NotYet(_)) => return None,
            Some(Refusal::InProgress) => "the update server thinks that this host is still updating".into(),
            Some(Refusal::Other(status)) => {
                format!("the update server answered {status}; check SERVER and GROUP in update.conf")
            }
            None => "update-engine's check failed; `journalctl -u update-engine` has the cause".into(),
        })
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        let status = self.status().await?;
        self.note(&status)?;
        self.finding(&status)
    }

    pub async fn peek(&self) -> Result<Finding, Error> {
        self.finding(&self.status().await?)
    }

    fn finding(&self, status: &Status) -> Result<Finding, Error> {
        let offer = match status.operation {
            Operation::Checking | Operation::Writing => Offer::Staging,
            Operation::Installed => match self.installed_version(status) {
                Some(version) => match self.offer_of(&version)? {
                    Offer::Known(mut targets) if self.partition.is_set_aside() => {
                        Offer::Withheld(targets.remove(0), Withheld::Discarded)
                    }
                    offer => offer,
                },
                None => Offer::Known(vec![nameless_release()]),
            },
            Operation::Idle | Operation::Failing => self.offer_when_idle()?,
        };
        Ok(Finding { problem: self.own_failure.borrow().clone(), ..offer.into() })
    }

    fn offer_when_idle(&self) -> Result<Offer, Error> {
        let response = Response::last(&self.host.places);
        match (self.partition.spare(), response.refusal) {
            (Spare::Installed(version), _) => match version.or(response.version) {
                Some(version) => self.offer_of(&version),
                // It may be one that is banned.
                None => {
                    let doubt = "update-engine was reset, or /run/reboot-required is not its own; drain and reboot by \
                                 hand, or remove that file";
                    Ok(Offer::Withheld(nameless_release(), Withheld::Doubtful(doubt.into())))
                }
            },
            (Spare::Unused, Some(Refusal::NotYet(answer))) => {
                let target = Target::new(Kind::Trigger, "update-server", "a release that the update server holds back");
                Ok(Offer::Withheld(target, Withheld::ByServer(answer)))
            }
            (Spare::Unused, Some(Refusal::InProgress | Refusal::Other(_)) | None) => Ok(Offer::Known(Vec::new())),
        }
    }

    /// The version is only the server's word. The boot is judged by it, so it must be able to tell success from failure.
    fn offer_of(&self, version: &str) -> Result<Offer, Error> {
        let target = Target::new(Kind::Release, version.chars().take(LONGEST_VERSION).collect::<String>(), version);
        let is_version = version.len() <= LONGEST_VERSION
            && version.starts_with(|c: char| c.is_ascii_alphanumeric())
            && version.chars().all(|c| c.is_ascii_alphanumeric() || ".+-_~".contains(c));
        let mistake = if !is_version {
            "a name that is no version"
        } else if self.running()?.is(&target.id) {
            "the version that already runs"
        } else {
            return Ok(Offer::Known(vec![target]));
        };
        let doubt = format!("the update server gave it {mistake}; correct the server, then run `host-upgrader check`");
        Ok(Offer::Withheld(target, Withheld::Doubtful(doubt)))
    }

    pub fn can_set_aside(&self) -> bool {
        self.host.places.has(SET_GOOD_ROOT)
    }

    /// A reset would leave the installed release as the next to boot.
    pub async fn set_aside(&self) -> Result<(), Error> {
        let (_alone, install) = (self.checking.lock().await, self.partition.last_install());
        let program = self.host.places.root.join(SET_GOOD_ROOT);
        let command = shlex::try_quote(&program.to_string_lossy()).map_err(|error| error.to_string())?.into_owned();
        let ended = self.host.systemd.run(&Program::shell("set-aside", &command, MINUTE)).await?;
        if !ended.succeeded() {
            return Err(format!("flatcar-setgoodroot {}", ended.complaint()).into());
        }
        self.partition.note_set_aside(&install).map_err(Error::from)
    }

    /// Each operation that it signals, and `None` when it comes or goes.
    async fn operations(&self) -> Result<impl Stream<Item = zbus::Result<Option<Operation>>>, Error> {
        let bus = &self.host.systemd.bus;
        let messages =
            stream::select(bus.signals(MANAGER, "StatusUpdate").await?, bus.owner_changes(MANAGER.service).await?);
        Ok(messages.map(|message| {
            let status = message?.body().deserialize::<RawStatus>().ok().map(Status::from);
            // `inspect` reports a note that cannot be written.
            Ok(status.map(|status| self.note(&status).unwrap_or(status.operation)))
        }))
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
                (_, Some(Operation::Failing)) if self.checking.try_lock().is_ok() => {
                    let clears_itself = Response::last(&self.host.places).refusal == Some(Refusal::InProgress);
                    *self.own_failure.borrow_mut() = self.failure().filter(|_| !clears_itself);
                }
                (Some(Operation::Checking | Operation::Writing), Some(Operation::Idle | Operation::Installed)) => {
                    *self.own_failure.borrow_mut() = None
                }
                _ => {}
            }
            // A download signals every percent.
            if operation != Some(Operation::Writing) || last != operation {
                changed.notify_one();
            }
            last = operation;
        }
        Ok(())
    }

    pub async fn check(&self, installed: Installed) -> Result<(), Error> {
        let _alone = self.checking.lock().await;
        if self.note(&self.status().await?)? == Operation::Installed {
            if installed == Installed::Keep {
                return Ok(());
            }
            // It fetches no newer release while one is pending.
            self.host.systemd.bus.call::<()>(MANAGER, "ResetStatus", &()).await?;
        }
        let mut ending = self.attempt_update().await?;
        if ending == Ending::Failed && Response::last(&self.host.places).refusal == Some(Refusal::InProgress) {
            ending = self.attempt_update().await?;
        }
        self.own_failure.take();
        self.failure().filter(|_| ending == Ending::Failed).map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Returns once it is at rest, since it ignores a request while it reports an error.
    async fn attempt_update(&self) -> Result<Ending, Error> {
        let mut messages = self.operations().await?;
        let mut ending =
            if self.status().await?.operation == Operation::Failing { Ending::Failed } else { Ending::Done };
        self.host.systemd.bus.call::<()>(MANAGER, "AttemptUpdate", &()).await?;
        let until_at_rest = async {
            loop {
                let operation = match tokio::time::timeout(30 * SECOND, messages.next()).await {
                    Ok(Some(Ok(operation))) => operation,
                    Ok(_) => None,
                    Err(_) => Some(self.note(&self.status().await?)?),
                };
                match operation {
                    Some(Operation::Checking | Operation::Writing) => {}
                    Some(Operation::Failing) => ending = Ending::Failed,
                    Some(Operation::Idle | Operation::Installed) => return Ok(ending),
                    None => return Err(Error::Busy("update-engine, which went away during the check".into())),
                }
            }
        };
        tokio::time::timeout(6 * HOUR, until_at_rest)
            .await
            .unwrap_or_else(|_| Err("update-engine's check has not ended in 6h".into()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Done,
    Failed,
}

fn nameless_release() -> Target {
    Target::new(Kind::Trigger, "update-engine", "a release whose version update-engine has forgotten")
}
