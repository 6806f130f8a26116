//! What the daemon tells the decisions about this host without being asked. They only read it.

use crate::rollout::{
    job::{JobId, JobResult},
    node::{Stage, State},
    policy::Timing,
    pool::Pause,
    round::{Choice, KnownRounds},
    source::Offer,
    status::Wait,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inputs {
    pub offer: Offer,
    pub choice: Arc<Choice>,
    /// The one that the source was last given.
    pub guide: Option<KnownRounds>,
    pub requests: Requests,
    /// The architecture, the CPU's vendor and the drivers that make this host's kind.
    pub hardware: String,
    /// The boot before this one ended in order, as when an admin reboots.
    pub was_shut_down: bool,
    /// Why the state cannot be saved.
    pub disk_fault: Option<String>,
    /// What keeps a read from being answered, other than an outage, and since what uptime.
    pub read_fault: Option<(Wait, Duration)>,
    /// The uptime since which every pass has failed to reach the API.
    pub api_lost_since: Option<Duration>,
    pub jobs: BTreeMap<JobId, Run>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Run {
    Running,
    Ended { result: JobResult, at: Duration },
}

/// An input that a decision has dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Used {
    Result(JobId),
    Retry,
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

impl Inputs {
    /// `None` unless the job has ended.
    pub fn result_of(&self, job: JobId) -> Option<&JobResult> {
        if let Run::Ended { result, .. } = self.jobs.get(&job)? { Some(result) } else { None }
    }

    pub fn is_running(&self, job: JobId) -> bool {
        self.jobs.get(&job) == Some(&Run::Running)
    }

    /// To be called at the end of each pass, with what it waits for.
    pub fn pass_ended(&mut self, wait: Option<&Wait>, uptime: Duration) {
        // A server that refuses has been reached. A plugin for credentials needs the network too.
        let is_lost = matches!(wait, Some(Wait::Api(_) | Wait::Credentials(_)));
        self.api_lost_since = is_lost.then(|| self.api_lost_since.unwrap_or(uptime));
    }

    pub fn forget(&mut self, used: &BTreeSet<Used>) {
        self.jobs.retain(|job, run| *run == Run::Running || !used.contains(&Used::Result(*job)));
        self.requests.retry &= !used.contains(&Used::Retry);
    }

    /// Forgets what belonged to a stage or a turn that has ended.
    pub fn state_changed(&mut self, old: &State, new: &State) {
        if old.stage() != new.stage() {
            (self.read_fault, self.requests.resume) = (None, false);
            // An install, an undo or an admin may have changed the packages since.
            self.jobs.retain(|job, run| !matches!(job, JobId::TryContainer | JobId::Audit) || *run == Run::Running);
        }
        // Each step of going back gives the API a new chance.
        if matches!(old.stage(), Some(Stage::CutOff { .. })) && old.stage() != new.stage() {
            self.api_lost_since = None;
        }
        if old.stage().is_some_and(Stage::is_failed) && new.stage() != old.stage() {
            self.jobs.retain(|job, run| !matches!(job, JobId::Hook(_)) || *run == Run::Running);
        }
        if old.turn.is_some() != new.turn.is_some() {
            self.jobs.retain(|job, run| *job == JobId::Check || *run == Run::Running);
        }
    }
}
