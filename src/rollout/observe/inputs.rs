//! What the daemon tells the decisions about this host without being asked. They only read it.

use crate::rollout::{
    node::{stage::Stage, state::State},
    policy::{Hook, waivers::Timing},
    pool::pause::Pause,
    round::{change::Change, choice::Choice, guide::KnownRounds},
    source::{BootOrder, Offer},
    status::wait::Wait,
    target::Target,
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
    /// Why the state cannot be saved.
    pub disk_fault: Option<String>,
    /// What keeps a read from being answered, other than an outage, and since what uptime.
    pub read_fault: Option<(Wait, Duration)>,
    pub jobs: BTreeMap<Job, Run>,
}

/// An input that a decision has dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Used {
    Result(Job),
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

/// Work that takes long enough to run beside the decisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    Check,
    /// Unstages the banned release.
    Discard,
    /// Has the source choose its packages again, by the guide in memory.
    Choose,
    /// Puts the list of a first node's packages where the pool can read it.
    Publish,
    /// Removes old kernels and downloads.
    Tidy,
    Gates,
    Hook(Hook),
    /// Works the install out once more, so that nothing slow comes between the final check and its start.
    Prepare,
    Install,
    /// Restores the packages that the turn's install replaced.
    Undo,
    Boot(BootOrder),
    /// Starts a container with each runtime that the host has.
    TryContainer,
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
        changes: Vec<Change>,
        reboot: Vec<Target>,
    },
    /// It could not begin, so nothing has changed.
    Deferred(String),
    Failed(String),
}

impl Inputs {
    pub fn is_running(&self, job: Job) -> bool {
        self.jobs.get(&job) == Some(&Run::Running)
    }

    pub fn forget(&mut self, used: &BTreeSet<Used>) {
        self.jobs.retain(|job, run| *run == Run::Running || !used.contains(&Used::Result(*job)));
        self.requests.retry &= !used.contains(&Used::Retry);
    }

    /// Forgets what belonged to a stage or a turn that has ended.
    pub fn state_changed(&mut self, old: &State, new: &State) {
        if old.stage() != new.stage() {
            (self.read_fault, self.requests.resume) = (None, false);
            // An install, an undo or an admin may have changed the runtime since.
            self.jobs.retain(|job, run| *job != Job::TryContainer || *run == Run::Running);
        }
        if old.stage().is_some_and(Stage::is_failed) && new.stage() != old.stage() {
            self.jobs.retain(|job, run| !matches!(job, Job::Hook(_)) || *run == Run::Running);
        }
        if old.turn.is_some() != new.turn.is_some() {
            self.jobs.retain(|job, run| *job == Job::Check || *run == Run::Running);
        }
    }
}
