//! Running a package manager for its answer.

use crate::{
    base::settings::UpdateSettings,
    host::{
        Host, files, package_locks,
        systemd::{Ended, Output, Program},
    },
    rollout::{names::Uid, time::HOUR},
    update::Error,
};
use std::{
    cell::RefCell,
    path::{Path, PathBuf},
};

const ENVIRONMENT: [&str; 4] =
    ["LC_ALL=C", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "APT_LISTCHANGES_FRONTEND=none"];

/// The unit of each question to a package manager.
pub const QUERY: &str = "query";

pub struct Tools {
    pub host: Host,
    pub settings: UpdateSettings,
    /// The pool's, for phased rollouts.
    pub lot: RefCell<Option<Uid>>,
}

/// No output is not the same as no updates.
pub fn incomplete(doing: &str) -> Error {
    format!("the answer of {doing} is incomplete; check that /run has room").into()
}

pub fn words(fixed: &str) -> Vec<String> {
    fixed.split(' ').map(Into::into).collect()
}

/// A fixed script, whose arguments stay text.
pub fn script(text: &str, arguments: &[&Path]) -> Vec<String> {
    let arguments = arguments.iter().map(|argument| argument.to_string_lossy().into());
    ["/bin/sh", "-ec", text, "sh"].map(Into::into).into_iter().chain(arguments).collect()
}

impl Tools {
    pub fn program(name: &'static str, arguments: Vec<String>) -> Program {
        Program {
            name,
            arguments,
            environment: ENVIRONMENT.map(Into::into).into(),
            timeout: Some(2 * HOUR),
            output: Output::Captured,
        }
    }

    pub async fn run(&self, arguments: Vec<String>) -> Result<Ended, Error> {
        let ended = self.host.systemd.run(&Self::program(QUERY, arguments)).await?;
        // A program whose output found no room may still exit 0. What that output took up is free again by now.
        let room = self.write("room", &" ".repeat(ended.output.len() + 16_384));
        files::remove(&self.scratch("room")).ok();
        room.map_err(|error| format!("the package manager's answer may be lost: {error}"))?;
        Ok(ended)
    }

    /// The output of a command that must succeed.
    pub async fn output(&self, doing: &str, arguments: Vec<String>) -> Result<String, Error> {
        let ended = self.run(arguments).await?;
        if ended.succeeded() { Ok(ended.output) } else { Err(self.failure(doing, &ended)) }
    }

    /// For a command that changes packages. It has no time limit: nothing is worse than a package manager killed half-way.
    pub fn changing(name: &'static str, arguments: Vec<String>) -> Program {
        Program { timeout: None, output: Output::Journal, ..Self::program(name, arguments) }
    }

    /// Only transient units can write here.
    pub fn cache(&self) -> PathBuf {
        self.host.places.root.join("var/cache/host-upgrader")
    }

    pub fn is_excluded(&self, name: &str) -> bool {
        self.settings.exclude.against(name).is_some()
    }

    /// What `write` has left in this boot.
    pub fn note(&self, name: &str) -> Option<String> {
        files::read_text(&self.scratch(name)).ok()?
    }

    pub fn failure(&self, doing: &str, ended: &Ended) -> Error {
        let lock_messages =
            ["Could not get lock", "Lock could not be acquired", "Lock file is already taken", "already locked"];
        if lock_messages.iter().any(|message| ended.output.contains(message)) {
            return Error::Busy("another package manager, which holds its lock".into());
        }
        format!("{doing} {}", ended.complaint()).into()
    }

    /// Empty if the host has no such file.
    pub fn host_file(&self, path: &str) -> Result<String, Error> {
        Ok(files::read_text(&self.host.places.root.join(path))?.unwrap_or_default())
    }

    pub fn write(&self, name: &str, contents: &str) -> Result<String, Error> {
        let path = self.scratch(name);
        files::replace_private(&path, contents)?;
        Ok(path.to_string_lossy().into())
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.host.systemd.scratch.join(name)
    }

    pub fn require_locks(&self) -> Result<(), Error> {
        package_locks::holder(&self.host.places)?.map_or(Ok(()), |holder| Err(Error::Busy(holder)))
    }
}
