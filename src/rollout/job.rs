//! Work that takes long enough to run beside the decisions.

use super::{
    names::TargetId,
    policy::Hook,
    source::BootOrder,
    target::{Target, Update},
};
use crate::rollout::round::{Change, KnownRounds, List};
use jiff::Timestamp;

/// A job, with all that it needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    Check(Check),
    /// Unstages this banned release.
    Discard(TargetId),
    /// Has the source choose its packages again.
    Choose(Box<KnownRounds>),
    /// Puts a list of packages where the pool can read it, beside those to keep.
    Publish {
        list: List,
        keep: Vec<TargetId>,
    },
    /// Removes old kernels and downloads.
    Tidy,
    Gates,
    Hook(Hook),
    /// Works the install out once more, so that nothing slow comes between the final check and its start.
    Prepare(Install),
    Install(Install),
    /// Restarts the stale services that need a drained node, for the turn that began then.
    Restart(Timestamp),
    /// Restores the packages that the turn which began then has replaced.
    Undo(Timestamp),
    /// Completes an install of these versions that a power cut has ended.
    Finish(Option<List>),
    /// Fails while a package is only half installed.
    Audit,
    Boot(BootOrder),
    /// Has the kernel for such an update ready for kexec.
    LoadKernel(Update),
    UnloadKernel,
    /// Starts a container with each runtime that the host has.
    TryContainer,
}

/// A job without its arguments. Only one of each runs at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobId {
    Check,
    Discard,
    Choose,
    Publish,
    Tidy,
    Gates,
    Hook(Hook),
    Prepare,
    Install,
    Restart,
    LoadKernel,
    UnloadKernel,
    Undo,
    Finish,
    Audit,
    Boot(BootOrder),
    TryContainer,
}

/// What one check may and may not do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    /// Must not be left staged.
    pub banned: Vec<TargetId>,
    /// May be staged although this host has gone back from it.
    pub retry: Option<TargetId>,
    /// Stays staged although there is a newer one, since the pool is rolling it out or it is coming of age.
    pub keep: Option<TargetId>,
    /// Goes before a newer one, since the pool that this one follows has a round of it.
    pub preferred: Vec<TargetId>,
    pub installed: Installed,
}

/// What to do about an installed release, where the source looks no further while it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Installed {
    Keep,
    Reset,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Install {
    pub target: Target,
    /// When its turn began.
    pub turn: Timestamp,
    /// It may have to be undone in this turn.
    pub keeps_way_back: bool,
}

pub type JobResult = Result<Done, JobError>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Done {
    Simply,
    Installed {
        changed: Vec<String>,
        changes: Vec<Change>,
        restarted: Vec<String>,
        reboot: Vec<Target>,
    },
    Restarted {
        services: Vec<String>,
        reboot: Vec<Target>,
    },
    /// This boot loader cannot boot a kernel once, for this reason. Nothing was changed.
    NoTrialBoot(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum JobError {
    /// Nothing has changed.
    #[error("{0}")]
    NotBegun(String),
    #[error("{0}")]
    Failed(String),
}

impl Job {
    pub fn id(&self) -> JobId {
        match self {
            Self::Check(_) => JobId::Check,
            Self::Discard(_) => JobId::Discard,
            Self::Choose(_) => JobId::Choose,
            Self::Publish { .. } => JobId::Publish,
            Self::Tidy => JobId::Tidy,
            Self::Gates => JobId::Gates,
            Self::Hook(hook) => JobId::Hook(*hook),
            Self::Prepare(_) => JobId::Prepare,
            Self::Install(_) => JobId::Install,
            Self::Restart(_) => JobId::Restart,
            Self::LoadKernel(_) => JobId::LoadKernel,
            Self::UnloadKernel => JobId::UnloadKernel,
            Self::Undo(_) => JobId::Undo,
            Self::Finish(_) => JobId::Finish,
            Self::Audit => JobId::Audit,
            Self::Boot(order) => JobId::Boot(*order),
            Self::TryContainer => JobId::TryContainer,
        }
    }
}
