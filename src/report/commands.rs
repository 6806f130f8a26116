//! Who has steered what, when and why. The cluster keeps the last of them, and a note on one Node has its daemon tell
//! the journal and the webhooks, which a laptop does not know.

use crate::rollout::{
    cluster::Node,
    format::{Stored, decode},
    names::{NodeName, Pool},
    text::one_line,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

pub const MOST_COMMANDS: usize = 200;
const NOTE: &str = "host-upgrader/note-";
/// A daemon that is told so checks for updates.
pub const CHECK: &str = "check";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub time: Timestamp,
    /// As the cluster knows them.
    pub user: Option<String>,
    /// On the machine where it was run.
    pub login: Option<String>,
    pub command: String,
    pub pool: Option<Pool>,
    pub node: Option<NodeName>,
    pub reason: Option<String>,
}

/// Those that were given on a host and reached no cluster.
#[derive(Default, Serialize, Deserialize)]
pub struct Commands {
    pub commands: Vec<Command>,
}

impl Stored for Command {
    const VERSION: u64 = 1;
}

impl Stored for Commands {
    const VERSION: u64 = 1;
}

impl Command {
    /// Sorts by time.
    pub fn key(&self) -> String {
        format!("{:020}", self.time.as_nanosecond())
    }

    pub fn note_key(&self) -> String {
        format!("{NOTE}{}", self.key())
    }

    pub fn who(&self) -> String {
        one_line(&match (&self.user, &self.login) {
            (Some(user), Some(login)) => format!("{user} ({login})"),
            (user, login) => user.clone().or(login.clone()).unwrap_or("someone".into()),
        })
    }
}

/// Each with its key. One that cannot be read is only removed.
pub fn notes(node: &Node) -> impl Iterator<Item = (&String, Option<Command>)> {
    node.annotations.iter().filter(|(key, _)| key.starts_with(NOTE)).map(|(key, text)| (key, decode(text).ok()))
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ran {}", self.who(), self.command)?;
        match (&self.node, &self.pool) {
            (Some(node), _) => write!(f, " on {node}")?,
            (None, Some(pool)) => write!(f, " on pool {pool}")?,
            (None, None) => {}
        }
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}
