//! What the last node to list the pool found there. With many slots, those that start just after it need not list it again.

use super::{Record, Unknown};
use crate::rollout::time::between;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const SURVEY_LIFETIME: Duration = Duration::from_secs(5);
/// The most that Kubernetes supports.
pub const LARGEST_POOL: usize = 5000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PoolCount {
    pub taken: Timestamp,
    pub nodes: usize,
    /// Those that count against `rollout.tolerate-down`.
    pub down: usize,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Record {
    /// A node that goes alone always looks for itself.
    pub fn recent_count(&self, now: Timestamp) -> Option<&PoolCount> {
        let is_recent = |survey: &&PoolCount| between(survey.taken.min(now), survey.taken.max(now)) < SURVEY_LIFETIME;
        self.survey.as_ref().filter(is_recent).filter(|_| !self.holders.is_empty())
    }

    /// Good enough for spreading load. It is 0 until a node has had to list the pool.
    pub fn pool_size(&self) -> usize {
        self.survey.as_ref().map_or(0, |survey| survey.nodes.min(LARGEST_POOL))
    }
}
