//! This node's status. The daemon keeps it in its runtime directory, where commands read it.

use super::{details::WaysBack, verdict::Verdict};
use crate::{
    host::{files, places::Places},
    rollout::{
        format::{Stored, decode},
        names::{MachineKind, NodeName, Pool, TargetId},
        node::{DrainMode, DrainStep, Maintenance, Phase, Stage, Turn},
        pool::{Emergency, Pause},
        round::{Choice, Lacking},
        source::Kernels,
        target::{MAINTENANCE, Proof},
        text::one_line,
        time::show_instant,
    },
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, sync::Arc};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub node: Option<NodeName>,
    pub pool: Option<Pool>,
    pub phase: Phase,
    pub phase_since: Timestamp,
    pub verdict: Verdict,
    pub waiting: Option<Waiting>,
    /// Of this node alone, whether or not it holds anything up.
    pub pause: Option<Pause>,
    /// The pause is in a file of the host, and only a command there can end it.
    pub paused_on_host: bool,
    pub source: String,
    pub machine_kind: Option<MachineKind>,
    pub running: Option<String>,
    pub pending: Option<Pending>,
    pub held_back: Vec<String>,
    /// Why, in one entry for each reason.
    pub held: Vec<HeldBack>,
    /// The pool's rounds of packages that this node has.
    pub rounds: Vec<TargetId>,
    /// By the current or the last install.
    pub packages_changed: Vec<String>,
    pub last_check: Option<Timestamp>,
    pub next_check: Option<Timestamp>,
    pub check_error: Option<String>,
    pub failing_since: Option<Timestamp>,
    pub kernel: Kernels,
    /// How often it has given way since its last upgrade.
    pub failed_tries: u32,
    /// The time, to a few minutes. It shows in a file of metrics whether the daemon still runs.
    pub heartbeat: Timestamp,
    #[serde(skip)]
    pub lacking: Option<Arc<Vec<Lacking>>>,
    /// `None` while a package source is choosing.
    #[serde(skip)]
    pub choice: Option<Arc<Choice>>,
    /// An emergency covers what is pending.
    #[serde(skip)]
    pub is_expedited: bool,
    /// The id of the release that it runs.
    #[serde(skip)]
    pub release: Option<TargetId>,
    #[serde(skip)]
    pub ways_back: WaysBack,
    /// `None` while the window is open.
    pub next_window: Option<Timestamp>,
    /// The start of the last one that has closed, if all windows are monthly.
    pub last_monthly_window: Option<Timestamp>,
    pub turn: Option<TurnStatus>,
    /// Asked for, or under way.
    pub maintenance: Option<Maintenance>,
    /// The host was booted by us.
    pub rebooted: bool,
    pub pool_halted: bool,
    pub overdue_holders: Vec<NodeName>,
    pub policy: PolicyStatus,
    pub emergency: Option<Emergency>,
    pub follows: Option<String>,
    /// The pool's rounds of packages of which this node has nothing more to take.
    pub finished_rounds: Vec<TargetId>,
    /// A reboot is due, even if an install goes first.
    pub owes_reboot: bool,
    /// What `update.ban` names, of what it runs and of the pool's rounds.
    pub has_banned: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnStatus {
    pub drain: Drain,
    /// An admin has asked for it.
    pub requested: bool,
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Drain {
    /// The node takes pods: it needs no drain, has not begun it, or is back.
    None,
    UnderWay,
    Done,
}

impl TurnStatus {
    /// `None` until the slot is certain, and once it is being given back.
    pub fn new(turn: &Turn) -> Option<Self> {
        let drain = match &turn.stage {
            Stage::Claiming | Stage::Leaving { .. } => return None,
            _ if turn.drain_mode == DrainMode::Alone || !turn.work.drains() => Drain::None,
            Stage::Draining { step: DrainStep::BeforeDrain } | Stage::Recovering { .. } => Drain::None,
            Stage::Draining { step } if *step < DrainStep::BeforeReboot => Drain::UnderWay,
            Stage::Failed { .. } if turn.timeline.iter().any(|(phase, _)| *phase == Phase::Recovering) => Drain::None,
            Stage::Draining { .. }
            | Stage::Maintaining { .. }
            | Stage::Installing
            | Stage::Rebooting
            | Stage::GoingBack { .. }
            | Stage::CutOff { .. }
            | Stage::Booted { .. }
            | Stage::Verifying { .. }
            | Stage::Confirming { .. }
            | Stage::Failed { .. } => Drain::Done,
        };
        Some(Self { drain, requested: turn.work.proof() == Proof::Needless, failed: turn.failure().is_some() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyStatus {
    /// Of the pool policy that it runs with.
    pub id: Option<String>,
    /// Why it ignores the one that the cluster has.
    pub mistake: Option<String>,
    /// False under a manifest that is too old.
    pub readable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub kind: String,
    pub text: String,
    pub since: Timestamp,
    /// When it gives way.
    #[serde(default)]
    pub deadline: Option<Timestamp>,
    pub needs_admin: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub target: String,
    pub since: Timestamp,
    pub needs_reboot: bool,
    /// When an OS version was first seen. `since` may be that of the one before it.
    #[serde(skip)]
    pub found: Option<Timestamp>,
    /// False for packages that are installed under running pods.
    #[serde(default)]
    pub drains: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldBack {
    pub reason: String,
    pub text: String,
    /// Nobody has chosen this, and it does not pass by itself.
    #[serde(default)]
    pub needs_admin: bool,
}

impl Stored for Status {
    const VERSION: u64 = 1;
}

impl Status {
    pub fn path(places: &Places) -> PathBuf {
        places.runtime.join("status.json")
    }

    pub fn read(places: &Places) -> Option<Self> {
        decode(&files::read_text(&Self::path(places)).ok()??).ok()
    }

    pub fn is_up_to_date(&self) -> bool {
        self.verdict == Verdict::Current
    }

    pub fn needs_admin(&self) -> bool {
        self.policy.mistake.is_some() || self.needs_admin_to_go_on() || self.held.iter().any(|held| held.needs_admin)
    }

    pub fn needs_admin_to_go_on(&self) -> bool {
        self.waiting.as_ref().is_some_and(|wait| wait.needs_admin)
    }

    /// The one line that every view shows.
    pub fn line(&self) -> String {
        let phase = self.phase.to_string();
        let mut line = phase[..1].to_uppercase() + &phase[1..];
        if let Some(pending) = &self.pending {
            line += &format!(" ({})", pending.target);
        } else if self.maintenance.is_none() && self.turn.is_some_and(|turn| turn.requested) {
            line += &format!(" ({MAINTENANCE})");
        }
        match &self.waiting {
            Some(waiting) => line += &format!(": waiting since {} for {}", show_instant(waiting.since), waiting.text),
            None if self.is_up_to_date() && self.phase == Phase::Idle => line += ": up to date",
            None => {}
        }
        if let Some(deadline) = self.waiting.as_ref().and_then(|waiting| waiting.deadline) {
            line += &format!("; try {} ends at {}", self.failed_tries + 1, show_instant(deadline));
        }
        if let Some(maintenance) = self.maintenance.as_ref().filter(|it| !line.contains(&it.to_string())) {
            line += &format!("; an admin wants it out for {maintenance}");
        }
        if let Some(error) = &self.check_error {
            line += &format!("; the check for updates failed: {error}");
        }
        if let Some(pause) = self.pause.as_ref().filter(|pause| !line.contains(&pause.to_string())) {
            line += &format!("; this node is {pause}");
        }
        if let Some(mistake) = self.policy.mistake.as_ref().filter(|mistake| !line.contains(*mistake)) {
            line += &format!("; the pool policy is ignored: {mistake}");
        }
        if let Some(emergency) = &self.emergency {
            line += &format!("; the pool is {emergency}");
        }
        for held in &self.held {
            if !line.contains(&held.text) {
                line += &format!("; {}", held.text);
            }
        }
        one_line(&line)
    }
}
