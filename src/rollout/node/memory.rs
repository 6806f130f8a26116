//! What a running daemon knows beyond its saved state. Losing it in a crash costs time, never safety.

use super::{drain::DrainMemory, edit::Timing, health::HealthSnapshot, state::State};
use crate::rollout::{
    names::{NodeName, TargetId},
    policy::Hook,
    pool::pause::Pause,
    source::Offer,
    status::notice::Notice,
    target::Target,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    pub offer: Offer,
    pub requests: Requests,
    /// Why the state cannot be saved.
    pub disk_fault: Option<String>,
    /// Why logind or the update source cannot be read, and since what uptime.
    pub host_fault: Option<(String, Duration)>,
    /// The state file was missing or damaged, so only the Node can say whether an update is being verified.
    pub state_lost: bool,
    pub jobs: BTreeMap<Job, Run>,
    /// The uptime at the first failed check since one succeeded.
    pub checks_failing_since: Option<Duration>,
    /// The release on offer, if it is banned.
    pub banned_offer: Option<TargetId>,
    pub gate_verdict: Option<String>,
    pub request_seen: Option<Timestamp>,
    pub lineup: Option<QueueSnapshot>,
    /// Since when a slot has been there for the taking, beside these holders.
    pub slot_free: Option<(Vec<NodeName>, Duration)>,
    pub gates: GateHistory,
    pub next_holder_check: Option<Duration>,
    /// Time without the API that the turn's clock has not yet been moved by.
    pub outage: Duration,
    pub drain: DrainMemory,
    /// Since when the node has been healthy, and looked exactly like this.
    pub steady: Option<(HealthSnapshot, Duration)>,
    pub attempt: Attempt,
    pub late_reboot_reported: bool,
    /// For the daemon to announce.
    pub notices: BTreeSet<Notice>,
}

/// What `host-upgrader` commands have asked of this host directly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Requests {
    pub pause: Option<Pause>,
    pub reboot: Option<Timing>,
    pub check: bool,
    pub resume: bool,
    pub retry: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QueueSnapshot {
    pub names: Vec<NodeName>,
    pub patience: Duration,
    pub since: Duration,
    pub stagger: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum GateHistory {
    #[default]
    NeverClosed,
    Closed,
    ReopenedAt(Duration),
}

/// Work that takes long enough to run beside the decisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    Check,
    /// Unstages the banned release.
    Discard,
    Gates,
    Hook(Hook),
    Install,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Run {
    Running,
    Ended { result: JobResult, at: Duration },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum JobResult {
    Done,
    Installed {
        changed: Vec<String>,
        reboot: Vec<Target>,
    },
    /// It could not begin, so nothing has changed.
    Deferred(String),
    Failed(String),
}

/// At the install or the reboot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Attempt {
    /// An earlier process may have asked.
    #[default]
    Unknown,
    /// This process entered the stage and has not asked.
    NotYet,
    /// The only request there can have been was turned down.
    Refused(String),
    /// `problem` is set if this request was turned down, though an earlier one may still be under way.
    Asked { at: Duration, problem: Option<String> },
}

impl Memory {
    /// The API could not be reached for `duration`.
    pub fn suffered_outage(&mut self, duration: Duration) {
        self.outage += duration;
        self.drain.postpone(duration);
        self.steady = None;
    }

    pub fn reboot_answered(&mut self, refusal: Option<String>, at: Duration) {
        self.attempt = match refusal {
            Some(reason) if self.attempt == Attempt::NotYet => Attempt::Refused(reason),
            problem => Attempt::Asked { at, problem },
        };
    }

    /// Forgets what belonged to a turn that has ended, and what was known of the gates before one.
    pub fn state_changed(&mut self, old: &State, new: &State) {
        if old.turn.as_ref().map(|turn| &turn.stage) != new.turn.as_ref().map(|turn| &turn.stage) {
            (self.host_fault, self.requests.resume) = (None, false);
        }
        match (&old.turn, &new.turn) {
            (Some(_), None) => {
                self.jobs.retain(|job, run| *job == Job::Check || *run == Run::Running);
                (self.lineup, self.slot_free, self.next_holder_check, self.steady) = (None, None, None, None);
                (self.outage, self.drain, self.attempt, self.late_reboot_reported) = Default::default();
            }
            (None, Some(_)) => {
                self.jobs.retain(|job, run| *job == Job::Check || *run == Run::Running);
                (self.gate_verdict, self.gates) = Default::default();
            }
            (Some(_), Some(_)) | (None, None) => {}
        }
    }
}
