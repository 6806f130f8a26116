//! Running programs in transient services. systemd starts them, so they escape our sandbox and outlive our restarts.

use super::{
    bus::{Bus, Error, Object},
    files,
};
use crate::{base::secret::without_secrets, rollout::text::one_line};
use std::{path::PathBuf, time::Duration};
use zbus::{OwnedObjectPath, Variant};

const SERVICE: &str = "org.freedesktop.systemd1";
const MANAGER: Object =
    Object { service: SERVICE, path: "/org/freedesktop/systemd1", interface: "org.freedesktop.systemd1.Manager" };
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Upgrades re-execute systemd and restart the bus. This is how long either may stay away.
const ABSENCE: Duration = Duration::from_secs(600);

const LOG_ERR: i32 = 3;

#[derive(Clone)]
pub struct Systemd {
    pub bus: Bus,
    /// Where captured output is kept.
    pub scratch: PathBuf,
}

#[derive(Clone)]
pub struct Program {
    /// Runs as `host-upgrader-NAME.service`, one at a time.
    pub name: &'static str,
    pub arguments: Vec<String>,
    pub environment: Vec<String>,
    pub timeout: Option<Duration>,
    pub output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Journal,
    Captured,
}

pub struct Ended {
    pub exit: Exit,
    /// Both streams, if captured.
    pub output: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exit {
    #[error("exited with status {0}")]
    Code(i32),
    #[error("timed out")]
    TimedOut,
    #[error("was killed")]
    Killed,
}

impl Program {
    pub fn shell(name: &'static str, command: &str, timeout: Duration) -> Self {
        let arguments = ["/bin/sh", "-c", command].map(Into::into).into();
        Self { name, arguments, environment: Vec::new(), timeout: Some(timeout), output: Output::Captured }
    }
}

impl Ended {
    pub fn succeeded(&self) -> bool {
        self.exit == Exit::Code(0)
    }

    /// How it ended, with the line that best says why.
    pub fn complaint(&self) -> String {
        let lines = || self.output.lines().map(str::trim).filter(|line| !line.is_empty());
        let is_error = |line: &&str| ["E: ", "Error: ", "error: "].iter().any(|prefix| line.starts_with(prefix));
        match lines().find(is_error).or_else(|| lines().next_back()) {
            Some(line) => format!("{}: {}", self.exit, one_line(&without_secrets(line, &self.output))),
            None => self.exit.to_string(),
        }
    }
}

pub fn unit_name(name: &str) -> String {
    format!("host-upgrader-{name}.service")
}

impl Systemd {
    /// `None` if systemd has no such unit loaded.
    async fn find(&self, unit: &str) -> Result<Option<OwnedObjectPath>, Error> {
        match self.bus.call(MANAGER, "GetUnit", &unit).await {
            Err(error) if error.is(".NoSuchUnit") => Ok(None),
            path => path.map(Some),
        }
    }

    async fn active_state(&self, path: &str) -> Result<String, Error> {
        self.bus.property(Object { service: SERVICE, path, interface: UNIT }, "ActiveState").await
    }

    /// It is still loaded, but nothing will run it. A unit whose start is queued is inactive too.
    async fn is_stopped(&self, unit: &str) -> Result<bool, Error> {
        let Some(path) = self.find(unit).await? else { return Ok(false) };
        let object = Object { service: SERVICE, path: &path, interface: UNIT };
        let (job, _): (u32, OwnedObjectPath) = self.bus.property(object, "Job").await?;
        Ok(job == 0 && self.active_state(&path).await? == "inactive")
    }

    /// The names of the services in one state, such as "failed".
    pub async fn services(&self, state: &str) -> Result<Vec<String>, Error> {
        type Text = String;
        type Unit = (Text, Text, Text, Text, Text, Text, OwnedObjectPath, u32, Text, OwnedObjectPath);
        let units: Vec<Unit> = self.bus.call(MANAGER, "ListUnitsByPatterns", &(vec![state], vec!["*.service"])).await?;
        Ok(units.into_iter().map(|unit| unit.0).collect())
    }

    pub async fn feeds_watchdog(&self) -> bool {
        self.bus
            .property::<u64>(MANAGER, "RuntimeWatchdogUSec")
            .await
            .is_ok_and(|interval| (1..u64::MAX).contains(&interval))
    }

    pub async fn is_active(&self, unit: &str) -> Result<bool, Error> {
        let Some(path) = self.find(unit).await? else { return Ok(false) };
        Ok(["active", "activating", "reloading"].contains(&self.active_state(&path).await?.as_str()))
    }

    /// Whether a run is under way, or has ended without being cleared.
    pub async fn has_run(&self, name: &str) -> Result<bool, Error> {
        Ok(self.find(&unit_name(name)).await?.is_some())
    }

    pub async fn is_running(&self, name: &str) -> Result<bool, Error> {
        let Some(path) = self.find(&unit_name(name)).await? else { return Ok(false) };
        Ok(["activating", "deactivating"].contains(&self.active_state(&path).await?.as_str()))
    }

    pub async fn has_ended(&self, name: &str) -> Result<bool, Error> {
        Ok(self.exit_of(&unit_name(name)).await?.is_some())
    }

    pub async fn run(&self, program: &Program) -> Result<Ended, String> {
        self.outwait(program.name).await?;
        self.start(program).await?;
        let exit = self.await_exit(program.name).await;
        let output = files::read_text(&self.output_file(program.name));
        self.clear(program.name).await;
        Ok(Ended { output: output.map_err(|error| error.to_string())?.unwrap_or_default(), exit: exit? })
    }

    /// Lets an earlier run finish, and drops its result.
    pub async fn outwait(&self, name: &str) -> Result<(), String> {
        // systemd unloads a cleared unit a moment later.
        for _ in 0..50 {
            if !self.has_run(name).await? {
                return Ok(());
            }
            let has_ended = self.await_exit(name).await.is_ok() || self.is_flooding(name);
            // Stopping it once more makes systemd look whether it can be unloaded.
            if has_ended || self.is_stopped(&unit_name(name)).await.unwrap_or(false) {
                self.clear(name).await;
            }
        }
        Err(format!("{} cannot be cleared away", unit_name(name)))
    }

    fn output_file(&self, name: &str) -> PathBuf {
        self.scratch.join(format!("{name}.out"))
    }

    /// The file is in memory, on a file system that the kubelet needs too.
    fn is_flooding(&self, name: &str) -> bool {
        self.output_file(name).metadata().is_ok_and(|file| file.len() > files::TEXT_LIMIT)
    }

    pub async fn start(&self, program: &Program) -> Result<(), String> {
        let file = self.output_file(program.name);
        if program.output == Output::Captured {
            files::replace_private(&file, "").map_err(|error| error.to_string())?;
        }
        // `env` searches the path. systemd would expand a single `$` itself.
        let arguments = program.arguments.iter().map(|argument| argument.replace('$', "$$"));
        let arguments: Vec<String> = ["env".into()].into_iter().chain(arguments).collect();
        // A query's status is its answer, so systemd is told not to take it for a failure.
        let mut properties = vec![
            ("Description", Variant::from(format!("host-upgrader's {} command", program.name))),
            ("Type", Variant::from("oneshot")),
            ("RemainAfterExit", Variant::from(true)),
            ("SyslogIdentifier", Variant::from(format!("host-upgrader-{}", program.name))),
            ("ExecStart", Variant::from(vec![("/usr/bin/env", arguments, program.output == Output::Captured)])),
            ("Environment", Variant::from(program.environment.clone())),
        ];
        if let Some(timeout) = program.timeout {
            properties.push(("TimeoutStartUSec", Variant::from(timeout.as_micros().max(1) as u64)));
            properties.push(("TimeoutStopUSec", Variant::from(10_000_000_u64)));
        }
        if program.output == Output::Captured {
            properties.push(("StandardOutputFile", Variant::from(file.to_string_lossy().into_owned())));
            // Keeps systemd from logging the start and end of every query.
            properties.push(("LogLevelMax", Variant::from(LOG_ERR)));
        }
        let auxiliary = Vec::<(&str, Vec<(&str, Variant)>)>::new();
        let request = (unit_name(program.name), "fail", properties, auxiliary);
        self.bus.call::<OwnedObjectPath>(MANAGER, "StartTransientUnit", &request).await?;
        Ok(())
    }

    /// Waits for a run, whoever started it, or until it has written more than will be read. The unit keeps its result.
    pub async fn await_exit(&self, name: &str) -> Result<Exit, String> {
        let unit = unit_name(name);
        let stopped = || Err(format!("{unit} was stopped by someone else"));
        let (mut pause, mut absent) = (Duration::from_millis(10), Duration::ZERO);
        loop {
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
            if self.is_flooding(name) {
                return Err(format!("{unit} writes too much"));
            }
            match self.exit_of(&unit).await {
                Ok(Some(exit)) => return Ok(exit),
                Ok(None) if pause == LONGEST_PAUSE && self.is_stopped(&unit).await.unwrap_or(false) => {
                    return stopped();
                }
                Ok(None) => absent = Duration::ZERO,
                Err(error) if error.is(".NoSuchUnit") => return stopped(),
                Err(error) if absent > ABSENCE => return Err(error.into()),
                Err(_) => absent += pause,
            }
        }
    }

    /// Stops a run and forgets it. If this fails, `outwait` tries again before the next.
    pub async fn clear(&self, name: &str) {
        let unit = unit_name(name);
        self.bus.call::<OwnedObjectPath>(MANAGER, "StopUnit", &(&unit, "replace")).await.ok();
        self.bus.call::<()>(MANAGER, "ResetFailedUnit", &unit).await.ok();
        files::remove(&self.output_file(name)).ok();
    }

    async fn exit_of(&self, unit: &str) -> Result<Option<Exit>, Error> {
        let path: OwnedObjectPath = self.bus.call(MANAGER, "GetUnit", &unit).await?;
        let service = Object { service: SERVICE, path: &path, interface: "org.freedesktop.systemd1.Service" };
        if !["active", "failed"].contains(&self.active_state(&path).await?.as_str()) {
            return Ok(None);
        }
        Ok(Some(if self.bus.property::<String>(service, "Result").await? == "timeout" {
            Exit::TimedOut
        } else if self.bus.property::<i32>(service, "ExecMainCode").await? == nix::libc::CLD_EXITED {
            Exit::Code(self.bus.property(service, "ExecMainStatus").await?)
        } else {
            Exit::Killed
        }))
    }
}
