//! Pools that follow one another: the chain of them, and whether a pool has finished a round. A node counts only by
//! what it has said itself, so silence never passes.
//!
//! A follower listens to the Lease of each pool in its chain. Its queue reads the Nodes of those pools, and writes in its own
//! record which rounds are finished and what their admins ban. A record can be lost or out of date, so a node also checks
//! who runs each version there: before its turn, and when it is offered a version that is in no round.

use super::{Proven, Record, Runs, Unknown};
use crate::rollout::{
    names::{NodeName, Pool, TargetId},
    round::{List, Version},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub const FOLLOWS: &str = "host-upgrader/follows";
const LONGEST_CHAIN: usize = 8;
/// For what a node says that it has and bans, and for what a record keeps of that.
pub const MOST_BANNED: usize = 32;

/// What the Nodes of a pool say that it follows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FollowsLabel {
    /// It has no Lease.
    Missing,
    /// It has no Node.
    Empty,
    To(Pool),
    End,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Broken {
    #[error("there is no pool {0}; check the name, or apply `host-upgrader manifest --pool {0}`")]
    Missing(Pool),
    #[error("pool {0} has no nodes; add one, or change rollout.follows")]
    Empty(Pool),
    #[error("the pools follow each other in a loop ({}); change rollout.follows in one", in_order(.0))]
    Loop(Vec<Pool>),
    #[error("it follows more than {LONGEST_CHAIN} pools in a row; shorten the chain")]
    TooLong,
}

fn in_order(pools: &[Pool]) -> String {
    pools.iter().map(|pool| &**pool).collect::<Vec<_>>().join(" follows ")
}

/// The pools that `own` follows, the nearest first.
pub fn chain<E>(
    own: &Pool,
    followed: &Pool,
    mut link_of: impl FnMut(&Pool) -> Result<FollowsLabel, E>,
) -> Result<Result<Vec<Pool>, Broken>, E> {
    let (mut pools, mut next) = (vec![own.clone()], followed.clone());
    while pools.len() <= LONGEST_CHAIN {
        let is_loop = pools.contains(&next);
        pools.push(next.clone());
        if is_loop {
            return Ok(Err(Broken::Loop(pools)));
        }
        next = match link_of(&next)? {
            FollowsLabel::Missing => return Ok(Err(Broken::Missing(next))),
            FollowsLabel::Empty => return Ok(Err(Broken::Empty(next))),
            FollowsLabel::End => return Ok(Ok(pools.split_off(1))),
            FollowsLabel::To(pool) => pool,
        };
    }
    Ok(Err(Broken::TooLong))
}

/// One node of a followed pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FollowedNode {
    pub name: NodeName,
    pub trouble: Option<Trouble>,
    pub is_in_turn: bool,
    pub needs_reboot: bool,
    pub running: Option<String>,
    /// Tells apart two images with one label. `None` under 0.1.0.
    pub release: Option<TargetId>,
    pub runs: Option<Runs>,
    /// The rounds of packages that it has.
    pub rounds: Vec<TargetId>,
    /// The rounds of packages of which it has nothing more to take.
    pub finished_rounds: Vec<TargetId>,
    /// What its `update.ban` names, of what it runs and of its pool's rounds.
    pub banned: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Trouble {
    #[error("is not Ready")]
    NotReady,
    #[error("has no running daemon")]
    Silent,
    #[error("cannot check for updates")]
    CannotCheck,
}

/// What the nodes at the front of the queue have found out about a followed pool, for the rest of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct FollowedProgress {
    pub finished: BTreeMap<TargetId, Timestamp>,
    /// Releases, and packages as `name version`, in that pool or any that it follows.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub banned: BTreeSet<String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// What is banned, in few enough words for a Node or a record. If there are too many, whole rounds are named by their ids.
pub fn shortened<'a>(banned: BTreeSet<String>, lists: impl Iterator<Item = &'a List>) -> BTreeSet<String> {
    if banned.len() <= MOST_BANNED {
        return banned;
    }
    let lists = lists.filter(|list| list.iter().any(|version| banned.contains(&version.to_string())));
    let rounds: Vec<_> = lists.map(|list| list.id().to_string()).collect();
    // 0.1.0 knows only the versions.
    let (versions, others): (Vec<_>, Vec<_>) = banned.into_iter().partition(|name| name.contains(' '));
    let others = others.into_iter().take(MOST_BANNED * 4);
    rounds.into_iter().chain(others).chain(versions.into_iter().take(MOST_BANNED)).collect()
}

impl FollowedNode {
    /// One that cannot check still runs what it has.
    fn is_up(&self) -> bool {
        matches!(self.trouble, None | Some(Trouble::CannotCheck))
    }

    fn is_on(&self, proof: &Proven) -> bool {
        match &self.release {
            Some(release) => proof.update.as_ref() == Some(release),
            None => self.running.as_deref() == Some(proof.label()),
        }
    }

    fn since(&self, version: &Version) -> Option<Timestamp> {
        self.runs.as_ref()?.since(version)
    }
}

impl FollowedProgress {
    /// A round that was banned and has been proven again must be finished again.
    pub fn finish_of(&self, proof: &Proven) -> Option<Timestamp> {
        self.finished.get(proof.update.as_ref()?).copied().filter(|finished| *finished >= proof.first)
    }
}

/// A pool, as its record and its Nodes show it.
pub struct FollowedPool<'a> {
    pub record: &'a Record,
    pub nodes: &'a [FollowedNode],
}

impl Proven {
    /// A release, or a set of packages.
    pub fn followed_id(&self) -> Option<&TargetId> {
        self.update.as_ref().filter(|id| id.can_be_followed())
    }

    pub fn label(&self) -> &str {
        self.round.as_ref().map_or(self.update.as_deref().unwrap_or("a reboot"), |round| &round.label)
    }
}

impl FollowedPool<'_> {
    /// A dead node may have died of the update, so only an admin can leave it out.
    pub fn counted(&self) -> impl Iterator<Item = &FollowedNode> {
        self.nodes.iter().filter(|node| !self.record.is_exempt(&node.name))
    }

    fn has_finished(&self, node: &FollowedNode, proof: &Proven, id: &TargetId) -> bool {
        let runs = |later: &Proven| later.first >= proof.first && node.is_on(later);
        let has_it = match id.is_set() {
            true => node.finished_rounds.contains(id) && !node.needs_reboot,
            false => self.record.proven.iter().any(runs),
        };
        has_it && !node.is_in_turn && node.is_up()
    }

    /// No node is down, silent or being verified.
    pub fn is_at_rest(&self) -> bool {
        self.counted().all(|node| node.is_up() && !node.is_in_turn)
    }

    pub fn is_run(&self, version: &Version) -> bool {
        self.counted().any(|node| node.since(version).is_some())
    }

    /// For a version in no round: when the last node got it, if none has yet to get it or to boot it.
    pub fn run_since(&self, version: &Version) -> Option<Timestamp> {
        let is_done = |node: &FollowedNode| match node.since(version) {
            Some(_) => node.is_up() && !node.is_in_turn && !node.needs_reboot,
            None => node.runs.as_ref().is_some_and(|runs| !runs.awaits(version)),
        };
        self.counted().filter_map(|node| node.since(version)).max().filter(|_| self.counted().all(is_done))
    }

    /// The release that every node runs and that the record does not know, as after a new Lease.
    pub fn release_without_round(&self) -> Option<&TargetId> {
        let release = self.counted().next()?.release.as_ref().filter(|release| !self.record.has_round(release))?;
        let runs_it = |node: &FollowedNode| node.release.as_ref() == Some(release);
        self.counted().all(runs_it).then_some(release)
    }

    /// No node has the package. One that does not say what it has may have it.
    pub fn lacks_package(&self, version: &Version) -> bool {
        self.counted().all(|node| node.runs.as_ref().is_some_and(|runs| !runs.has_package(version)))
    }

    /// No node runs this version of a round, or has gone on from it.
    pub fn has_abandoned(&self, round: &TargetId, version: &Version) -> bool {
        let vouches = |node: &FollowedNode| {
            node.runs.as_ref().is_none_or(|runs| {
                runs.since(version).is_some() || node.rounds.contains(round) && runs.has_package(version)
            })
        };
        !self.counted().any(vouches)
    }

    /// When the pool finished this round at the latest, or else the nodes that have not.
    pub fn finished(&self, proof: &Proven) -> Result<Timestamp, Vec<NodeName>> {
        let id = proof.followed_id().ok_or_else(Vec::new)?;
        let behind = self.counted().filter(|node| !self.has_finished(node, proof, id));
        let behind: Vec<_> = behind.map(|node| node.name.clone()).collect();
        if !behind.is_empty() || self.counted().next().is_none() {
            return Err(behind);
        }
        // A pin or a hold leaves a node nothing to take, and is no trial.
        if id.is_set() && !self.counted().any(|node| node.rounds.contains(id)) {
            return Err(self.counted().map(|node| node.name.clone()).collect());
        }
        // A turn may install from several rounds, and the reboot may have had a turn of its own.
        let last_turn = self.record.proven.iter().map(|proof| proof.latest).max().filter(|_| id.is_set());
        Ok(last_turn.unwrap_or(proof.latest))
    }
}
