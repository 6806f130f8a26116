//! Why a pool that follows another may not go on.

use crate::rollout::{
    names::{NodeName, Pool},
    policy::Follows,
    pool::{Broken, FollowedPool, Record, Trouble},
    text::few,
    time::show_instant,
};
use jiff::Timestamp;
use std::fmt;

/// Completes "waiting for …".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RingWait {
    Broken(Broken),
    Halted { pool: Pool, node: NodeName },
    Overdue { pool: Pool, node: NodeName },
    Trouble { pool: Pool, node: NodeName, trouble: Trouble },
    Banned { what: String },
    Untried { follows: Follows, update: String },
    Unfinished { pool: Pool, update: String, behind: Vec<NodeName> },
    Abandoned { pool: Pool, update: String },
    Delay(Timestamp),
}

impl RingWait {
    /// What a followed pool's record has against any update.
    pub fn for_record(pool: &Pool, record: &Record, now: Timestamp) -> Option<Self> {
        let halted = record.halt.as_ref().map(|halt| Self::Halted { pool: pool.clone(), node: halt.node.clone() });
        let overdue = record.holders.iter().find(|holder| holder.due.is_some_and(|due| due < now));
        halted.or(overdue.map(|holder| Self::Overdue { pool: pool.clone(), node: holder.node.name.clone() }))
    }

    /// The same for its Nodes. A holder is down on purpose, until it is overdue.
    pub fn for_nodes(pool: &Pool, census: &FollowedPool<'_>) -> Option<Self> {
        if census.counted().next().is_none() {
            return Some(Self::Broken(Broken::Empty(pool.clone())));
        }
        Self::for_trouble(pool, census, |trouble| trouble != Trouble::CannotCheck)
    }

    /// It holds up only what its node has not finished.
    pub fn for_checks(pool: &Pool, census: &FollowedPool<'_>) -> Option<Self> {
        Self::for_trouble(pool, census, |trouble| trouble == Trouble::CannotCheck)
    }

    fn for_trouble(pool: &Pool, census: &FollowedPool<'_>, counts: fn(Trouble) -> bool) -> Option<Self> {
        let mut idle = census.counted().filter(|node| census.record.holder(&node.name).is_none());
        idle.find_map(|node| {
            let trouble = node.trouble.filter(|trouble| counts(*trouble))?;
            Some(Self::Trouble { pool: pool.clone(), node: node.name.clone(), trouble })
        })
    }

    pub fn needs_admin(&self) -> bool {
        match self {
            Self::Broken(_)
            | Self::Halted { .. }
            | Self::Overdue { .. }
            | Self::Trouble { .. }
            | Self::Abandoned { .. }
            | Self::Banned { .. } => true,
            Self::Untried { .. } | Self::Unfinished { .. } | Self::Delay(_) => false,
        }
    }
}

impl fmt::Display for RingWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(why) => write!(f, "a pool that it can follow: {why}"),
            Self::Halted { pool, node } => write!(f, "pool {pool}, which {node} has halted"),
            Self::Overdue { pool, node } => write!(f, "pool {pool}, where {node} has not come back from its upgrade"),
            Self::Trouble { pool, node, trouble: Trouble::NotReady } => write!(
                f,
                "pool {pool}, where {node} is not Ready; fix it, or run `host-upgrader release {node} --pool {pool}`"
            ),
            Self::Trouble { pool, node, trouble } => write!(f, "pool {pool}, where {node} {trouble}"),
            Self::Banned { what } => write!(f, "a newer version: a pool that this one follows has banned {what}"),
            Self::Untried { follows: Follows::Pool(pool), update } => write!(f, "pool {pool} to try {update}"),
            Self::Untried { follows: Follows::Approval, update } => write!(f, "an approval of {update}"),
            Self::Unfinished { pool, update, behind } if behind.is_empty() => {
                write!(f, "pool {pool} to finish {update}")
            }
            Self::Unfinished { pool, update, behind } => write!(f, "pool {pool} to finish {update} on {}", few(behind)),
            Self::Abandoned { pool, update } => {
                write!(f, "a node of pool {pool} to run {update}, which none does now; add one, or approve it")
            }
            Self::Delay(end) => write!(f, "rollout.follow-delay to end at {}", show_instant(*end)),
        }
    }
}
