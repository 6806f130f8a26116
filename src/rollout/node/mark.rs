//! The mark: a turn as its Node shows it.

use crate::rollout::{
    cluster::Node,
    format,
    format::{Stored, Unreadable},
    names::{BootId, Pool, TargetId},
    pool::Holder,
};
use serde::{Deserialize, Serialize};

pub const POOL: &str = "host-upgrader/pool";
/// Repeats an autoscaler's taint, which neither a selector nor the table of Nodes can see.
pub const BEING_DELETED: &str = "host-upgrader/being-deleted";
pub const CLAIM: &str = "host-upgrader/claim";
pub const HOLD: &str = "host-upgrader/hold";

/// A turn as its Node shows it: enough to count it without the Lease, and to carry on without the disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    pub pool: Pool,
    pub holder: Holder,
    pub boot: BootId,
    /// The release that ran before.
    pub previous: Option<TargetId>,
    pub failure: Option<String>,
}

impl Stored for Mark {
    const VERSION: u64 = 1;
}

impl Node {
    pub fn mark(&self) -> Option<Result<Mark, Unreadable>> {
        self.labels.get(CLAIM)?;
        Some(format::decode(self.annotations.get(HOLD).map_or("", String::as_str)))
    }

    pub fn pool_by_label(&self, key: &str) -> Option<Pool> {
        self.labels.get(key)?.to_lowercase().parse().ok()
    }

    /// That of its turn, or else the one that its daemon last named.
    pub fn pool(&self) -> Option<Pool> {
        self.claimed_pool().or_else(|| self.pool_by_label(POOL))
    }

    pub fn claimed_pool(&self) -> Option<Pool> {
        self.labels.get(CLAIM).map(Pool::new)
    }
}
