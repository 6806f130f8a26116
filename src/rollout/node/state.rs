//! What a node remembers across restarts and reboots. It is saved before the act it describes.

use super::{OnWatch, Reboots, Replaced, Stage, Turn};
use crate::rollout::{
    cluster::Namespaced,
    format::Stored,
    names::{BootId, Pool, TargetId, Uid},
    policy::KeptPolicy,
    pool::Ban,
    round::List,
    target::Target,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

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
    #[serde(rename = "hold", default, with = "super::stored")]
    pub turn: Option<Turn>,
    pub backoff: Option<Backoff>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<Box<OnWatch>>,
    /// Triggers that have had their reboot or install. Each is ignored until it has been seen clear.
    #[serde(rename = "spent")]
    pub handled: BTreeSet<TargetId>,
    /// A release that failed here, remembered in case the Lease forgets.
    #[serde(rename = "fallback")]
    pub local_ban: Option<LocalBan>,
    /// On a host without a pool: what failed before that, and may be offered again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_bans: Vec<LocalBan>,
    /// The pool's bans as last seen, in case the Lease forgets them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_bans: Option<PoolBans>,
    /// A release that failed here and whose ban an admin has lifted, until it has had its next reboot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<TargetId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Replaced>,
    /// It went back from this update for want of the API, which turned out to be down. That excuses an update only once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excused: Option<TargetId>,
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
pub struct LocalBan {
    #[serde(rename = "release")]
    pub update: TargetId,
    /// The record's count of lifted bans at the time.
    #[serde(rename = "retries")]
    pub bans_lifted: u32,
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
    #[serde(rename = "retries")]
    pub bans_lifted: u32,
    pub bans: Vec<Ban>,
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

    pub fn local_bans(&self) -> impl Iterator<Item = &LocalBan> {
        self.local_ban.iter().chain(&self.earlier_bans)
    }

    /// As far as this host knows without the cluster.
    pub fn remembers_ban_on(&self, id: &TargetId) -> bool {
        let of_pool = self.pool_bans.iter().flat_map(|known| &known.bans).map(|ban| &ban.update);
        self.local_bans().map(|ban| &ban.update).chain(of_pool).any(|banned| banned == id)
    }

    pub fn stage(&self) -> Option<&Stage> {
        self.turn.as_ref().map(|turn| &turn.stage)
    }
}
