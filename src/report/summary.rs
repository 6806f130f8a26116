//! The status as data on the Node, so that commands need not search its sentence.

use super::{
    node::STATUS,
    status::{PolicyStatus, Status},
};
use crate::rollout::{
    cluster::Node,
    format::{Stored, decode},
    names::TargetId,
    node::SUMMARY,
    policy::POLICY_LEVEL,
    status::Wait,
    text::stable_hash,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The daemon's version. `None` if its summary cannot be read.
    pub daemon: Option<String>,
    /// The kind of wait.
    pub waiting: Option<String>,
    pub needs_admin: bool,
    pub up_to_date: bool,
    pub check_failing: bool,
    pub paused_on_host: bool,
    /// The pool's rounds of packages that it has.
    pub rounds: Vec<TargetId>,
    /// Which keys of a pool policy it knows.
    pub policy_level: u32,
    pub policy: PolicyStatus,
    pub needs_reboot: bool,
    pub finished_rounds: Vec<TargetId>,
    pub has_banned: Vec<String>,
    /// An emergency covers what it has pending.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub expedited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<TargetId>,
    /// It keeps the Node's list of what it runs true. After a downgrade, nothing does.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_runs: bool,
    /// A hash of the status line, without which 0.1.0 ignores the summary.
    line: String,
}

impl Stored for Summary {
    const VERSION: u64 = 1;
}

impl Summary {
    pub fn new(status: &Status) -> Self {
        Self {
            daemon: Some(env!("CARGO_PKG_VERSION").into()),
            waiting: status.waiting.as_ref().map(|waiting| waiting.kind.clone()),
            needs_admin: status.needs_admin(),
            policy_level: POLICY_LEVEL,
            policy: status.policy.clone(),
            needs_reboot: status.owes_reboot || status.pending.as_ref().is_some_and(|pending| pending.needs_reboot),
            finished_rounds: status.finished_rounds.clone(),
            release: status.release.clone(),
            expedited: status.is_expedited,
            keeps_runs: true,
            has_banned: status.has_banned.clone(),
            up_to_date: status.is_up_to_date(),
            check_failing: status.check_error.is_some(),
            paused_on_host: status.paused_on_host,
            rounds: status.rounds.clone(),
            line: format!("{:x}", stable_hash(&status.line())),
        }
    }

    /// `None` if no daemon has ever reported there.
    pub fn of(node: &Node) -> Option<Self> {
        node.annotations.get(STATUS)?;
        Some(node.annotations.get(SUMMARY).and_then(|text| decode(text).ok()).unwrap_or_default())
    }

    /// Enough to say which rounds it has.
    pub fn only_versions(self) -> Self {
        Self { rounds: self.rounds, release: self.release, ..Self::default() }
    }

    pub fn is_stopped(&self) -> bool {
        self.waiting.as_deref() == Some(Wait::Stopped.kind())
    }
}
