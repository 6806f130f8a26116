//! What a node remembers across restarts and reboots. It is saved before the act it describes.

use super::health::Baseline;
use crate::rollout::{
    cluster::objects::Namespaced,
    format::Stored,
    names::{BootId, Pool, TargetId, Uid},
    node::{departing::Departing, reboots::Reboots, surge::Surge},
    policy::published::KeptPolicy,
    pool::{
        emergency::Emergency,
        record::{Ban, Holder},
    },
    round::{change::Change, versions::List},
    target::Target,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt, time::Duration};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct State {
    /// The boot in which this was written.
    pub boot: BootId,
    #[serde(rename = "last_look")]
    pub last_check: Option<Timestamp>,
    /// Why the checks since then have failed. Only one that succeeds clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check_failure: Option<String>,
    pub pending: Option<Pending>,
    #[serde(rename = "hold", default, deserialize_with = "stored_turn")]
    pub turn: Option<Turn>,
    pub backoff: Option<Backoff>,
    /// Triggers that have had their reboot or install. Each is ignored until it has been seen clear.
    #[serde(rename = "spent")]
    pub handled: BTreeSet<TargetId>,
    /// A release that failed here, remembered in case the Lease forgets.
    pub fallback: Option<Fallback>,
    /// The pool's bans as last seen, for the same reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_bans: Option<PoolBans>,
    /// A release that failed here and whose ban an admin has lifted, until it has had its next reboot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<TargetId>,
    /// The pool that `rollout.pool-label` last named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labelled_pool: Option<Pool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<KeptPolicy>,
    #[serde(flatten)]
    pub reboots: Reboots,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pending {
    pub target: Target,
    pub since: Timestamp,
    /// It was found before the API server had answered, and is dated again when that has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_host_clock: bool,
    /// When this very target was first offered. `since` may be that of one which it replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found: Option<Timestamp>,
    /// A release that a newer one must not replace.
    #[serde(rename = "kept", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_kept: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Backoff {
    pub attempts: u32,
    pub from: Timestamp,
    pub until: Timestamp,
    pub reason: String,
    /// Families of pods that would not leave. They are tried before any other pod is disturbed.
    #[serde(rename = "stubborn")]
    pub refused: BTreeSet<Namespaced>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fallback {
    pub release: TargetId,
    /// The record's count of lifted bans at the time.
    pub retries: u32,
    /// Whose record that was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The packages that failed, until the host has a newer one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<List>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PoolBans {
    pub pool: Pool,
    pub lease: Uid,
    pub retries: u32,
    pub bans: Vec<Ban>,
}

/// One turn, from asking for a slot to giving it back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Turn {
    /// `None` outside a cluster. A turn ends in the pool it began in, whatever the configuration says by then.
    pub pool: Option<Pool>,
    pub holder: Holder,
    /// The boot and the OS version that the node is leaving. For a kernel, that is known only if the node can go back.
    pub boot: BootId,
    pub previous: Option<TargetId>,
    /// What is left to do: the holder's target, or the reboot that installing it called for.
    pub work: Target,
    #[serde(serialize_with = "store_stage")]
    pub stage: Stage,
    /// The uptime at which the stage began, moved forward by every outage since.
    pub clock: Duration,
    #[serde(rename = "company")]
    pub drain_mode: DrainMode,
    pub baseline: Baseline,
    /// `None` if pods may have left unrecorded: under an older release, or before the state was lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departing: Option<Departing>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub surges: Vec<Surge>,
    /// It has let others go first while its jobs finish, and may not go on until it is alone again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub parked: bool,
    /// Part of verification was missed or could not be made, so the turn proves nothing and lifts no ban.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unverified: bool,
    /// The packages that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<List>,
    /// `Some` once packages may have changed.
    pub installed: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// What the host ran when the turn began, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran: Option<String>,
    /// The one that it began under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emergency: Option<Emergency>,
    /// Why the update failed.
    pub failure: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
    /// The uptime of each reboot request that was accepted.
    pub asked: Vec<Duration>,
    /// Reboots that nobody asked for since the update.
    #[serde(rename = "relapses")]
    pub unexpected_reboots: u32,
    pub timeline: Vec<(Phase, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainMode {
    /// No cluster, or its only Node: pods have nowhere to go.
    Alone,
    Peers,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum Stage {
    /// Take the slot, mark the Node, count the marks.
    Claiming,
    Draining {
        step: DrainStep,
    },
    /// Drained, and in an admin's hands. It is stored as the end of a drain, with a holder that is `handed_over`.
    #[serde(skip)]
    Maintaining,
    Installing,
    /// A reboot may have been requested. There is no giving way from here.
    Rebooting,
    /// The same, into the old release. That may hold an older daemon, so it is stored as `rebooting` with a failure.
    #[serde(rename = "rebooting", skip_deserializing)]
    RollingBack,
    /// Its packages are being restored. That may bring back an older daemon, so it is stored as `failed`.
    #[serde(skip)]
    Undoing,
    Booted {
        cause: BootCause,
    },
    Verifying {
        outcome: Outcome,
    },
    /// Healthy and still cordoned, at the after-reboot checkpoint.
    Confirming {
        outcome: Outcome,
    },
    Recovering {
        outcome: Outcome,
    },
    Failed,
    Leaving {
        outcome: Outcome,
    },
}

/// In order. The stage's clock restarts when the drain reaches a later step, and never when it has to go back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainStep {
    BeforeDrain,
    Cordon,
    Cordoned,
    Jobs,
    #[serde(rename = "stubborn")]
    RefusedBefore,
    Clients,
    Last,
    BeforeReboot,
    LastLook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BootCause {
    Requested,
    /// A power cut or someone else's reboot, before ours.
    Unasked,
    /// The same, while the update was being verified.
    Relapse,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum Outcome {
    Upgraded,
    FellBack {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// It booted, but not into the target and not through our fault or the target's.
    Interrupted,
    /// It failed, and an admin has resumed the pool.
    Failed,
    /// Another node won the race for the slot. Nothing was disturbed.
    #[serde(rename = "outrun")]
    LostRace,
    GaveWay {
        reason: String,
        retry: Retry,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "when", rename_all = "kebab-case")]
pub enum Retry {
    /// The cause lies outside the node and holds it back by itself.
    AtOnce,
    Later {
        #[serde(rename = "stubborn")]
        refused: BTreeSet<Namespaced>,
    },
}

impl Retry {
    pub const LATER: Self = Self::Later { refused: BTreeSet::new() };
}

/// The stages as operators see them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Idle,
    Staging,
    Waiting,
    Draining,
    Installing,
    Rebooting,
    Verifying,
    Recovering,
    Failed,
}

impl Phase {
    pub const ALL: [Self; 9] = [
        Self::Idle,
        Self::Staging,
        Self::Waiting,
        Self::Draining,
        Self::Installing,
        Self::Rebooting,
        Self::Verifying,
        Self::Recovering,
        Self::Failed,
    ];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Idle => "idle",
            Self::Staging => "staging",
            Self::Waiting => "waiting",
            Self::Draining => "draining",
            Self::Installing => "installing",
            Self::Rebooting => "rebooting",
            Self::Verifying => "verifying",
            Self::Recovering => "recovering",
            Self::Failed => "failed",
        })
    }
}

impl Pending {
    pub fn new(target: Target, since: Timestamp) -> Self {
        Self { target, since, by_host_clock: false, found: None, is_kept: false }
    }
}

impl Stored for State {
    const VERSION: u64 = 1;
}

impl State {
    /// `next` only notes a check, or keeps the staged release. Every node of a pool does that at once when a round begins.
    pub fn only_takes_note(&self, next: &Self) -> bool {
        let kept = self.pending.clone().map(|pending| Pending { is_kept: true, ..pending });
        let rest = Self {
            last_check: self.last_check,
            check_failure: self.check_failure.clone(),
            reboots: self.reboots.clone(),
            pending: self.pending.clone(),
            ..next.clone()
        };
        self.turn.is_none() && rest == *self && [&self.pending, &kept].contains(&&next.pending)
    }

    pub fn stage(&self) -> Option<&Stage> {
        self.turn.as_ref().map(|turn| &turn.stage)
    }
}

const DRAINED: Stage = Stage::Draining { step: DrainStep::LastLook };

fn store_stage<S: serde::Serializer>(stage: &Stage, to: S) -> Result<S::Ok, S::Error> {
    match stage {
        Stage::Maintaining => DRAINED.serialize(to),
        Stage::Undoing => Stage::Failed.serialize(to),
        _ => stage.serialize(to),
    }
}

fn stored_turn<'de, D: serde::Deserializer<'de>>(stored: D) -> Result<Option<Turn>, D::Error> {
    let mut turn = Option::<Turn>::deserialize(stored)?;
    if let Some(turn) = turn.as_mut().filter(|turn| turn.stage == Stage::Rebooting && turn.failure.is_some()) {
        turn.stage = Stage::RollingBack;
    }
    if let Some(turn) = turn.as_mut().filter(|turn| turn.stage == DRAINED && turn.holder.handed_over) {
        turn.stage = Stage::Maintaining;
    }
    if let Some(turn) = turn.as_mut().filter(|turn| turn.stage == Stage::Failed && turn.undo == Some(Undo::Begun)) {
        turn.stage = Stage::Undoing;
    }
    Ok(turn)
}

impl Stage {
    pub fn can_give_way(&self) -> bool {
        !self.may_be_rebooting() && !matches!(self, Self::Maintaining | Self::Undoing)
    }

    pub fn may_be_rebooting(&self) -> bool {
        matches!(self, Self::Rebooting | Self::RollingBack)
    }

    pub fn is_being_verified(&self) -> bool {
        matches!(self.phase(), Some(Phase::Verifying | Phase::Recovering))
    }

    /// `None` for a stage that only finishes the phase before it.
    pub fn phase(&self) -> Option<Phase> {
        match self {
            Self::Claiming => Some(Phase::Waiting),
            Self::Draining { .. } | Self::Maintaining => Some(Phase::Draining),
            Self::Installing | Self::Undoing => Some(Phase::Installing),
            Self::Rebooting | Self::RollingBack => Some(Phase::Rebooting),
            Self::Booted { .. } | Self::Verifying { .. } | Self::Confirming { .. } => Some(Phase::Verifying),
            Self::Recovering { .. } => Some(Phase::Recovering),
            Self::Failed => Some(Phase::Failed),
            Self::Leaving { .. } => None,
        }
    }
}

impl Turn {
    pub fn new(pool: Option<Pool>, holder: Holder, boot: BootId, previous: Option<TargetId>) -> Self {
        Self {
            drain_mode: if pool.is_some() { DrainMode::Peers } else { DrainMode::Alone },
            work: holder.node.target.clone(),
            timeline: vec![(Phase::Waiting, holder.node.waiting_since)],
            pool,
            holder,
            boot,
            previous,
            stage: Stage::Claiming,
            clock: Duration::ZERO,
            baseline: Baseline::default(),
            departing: Some(Departing::default()),
            surges: Vec::new(),
            parked: false,
            unverified: false,
            list: None,
            installed: None,
            changes: Vec::new(),
            ran: None,
            emergency: None,
            failure: None,
            undo: None,
            asked: Vec::new(),
            unexpected_reboots: 0,
        }
    }

    pub fn phase(&self) -> Phase {
        self.timeline.last().map_or(Phase::Waiting, |(phase, _)| *phase)
    }
}

/// A turn restores its packages at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Undo {
    Begun,
    Ended,
}
