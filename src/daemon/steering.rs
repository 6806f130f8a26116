//! How a daemon keeps up with the two ConfigMaps that steer its pool: the policy by a watch, and the orders by their count.

use crate::{
    base::clock,
    kube::{
        steering::StoredPolicy,
        watch::{Expected, Mirror},
    },
    rollout::{
        node::{State, Turn},
        observe::{Fact, Facts, Query},
        policy::Published,
        pool::Orders,
        time::SECOND,
    },
};
use std::{sync::Arc, time::Duration};

/// A manifest that is too old is not applied again often.
const ASK_AGAIN_AT_LATEST: Duration = Duration::from_secs(15 * 60);
/// Bounds how late an order is noticed that the Lease does not count.
const ORDERS_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// The same for the end of an order that a turn rests on.
const LIFETIME_IN_TURN: Duration = Duration::from_secs(5);

pub enum PolicyWatch {
    NotYet,
    Following(Mirror<StoredPolicy>),
    /// The uptimes of the first refusal and of the latest.
    Forbidden {
        since: Duration,
        asked: Duration,
    },
}

impl PolicyWatch {
    pub fn is_granted(&self) -> Option<bool> {
        match self {
            Self::NotYet => None,
            Self::Following(_) => Some(true),
            Self::Forbidden { .. } => Some(false),
        }
    }

    /// `None` if it must be read.
    pub async fn awaited(&self) -> Option<StoredPolicy> {
        match self {
            Self::NotYet => None,
            Self::Following(mirror) => Some(mirror.awaited_items().await?.pop().unwrap_or(StoredPolicy::Absent)),
            Self::Forbidden { since, asked } => {
                let pause = (*asked - *since).clamp(5 * SECOND, ASK_AGAIN_AT_LATEST);
                (clock::uptime() < *asked + pause).then_some(StoredPolicy::Forbidden)
            }
        }
    }

    /// Goes by a fresh read, if the pass has made one.
    pub fn follow(&mut self, facts: &Facts, start: impl FnOnce(Expected) -> Mirror<StoredPolicy>) {
        let read = facts.time_of(&Query::Policy).filter(|_| facts.is_fresh(&Query::Policy));
        let (Some(Fact::Policy(published)), Some(read)) = (facts.get(&Query::Policy), read) else { return };
        *self = match (std::mem::replace(self, Self::NotYet), published) {
            (Self::Forbidden { since, .. }, Published::Forbidden) => Self::Forbidden { since, asked: read.asked },
            (_, Published::Forbidden) => Self::Forbidden { since: read.asked, asked: read.asked },
            (following @ Self::Following(_), _) => following,
            (_, Published::Absent) => Self::Following(start(Expected::Nothing)),
            (_, Published::Good(_) | Published::Mistaken(_)) => Self::Following(start(Expected::One)),
        };
    }
}

/// Orders are not watched: the command that gives one counts it in the Lease, which rings the bell.
#[derive(Default)]
pub struct OrdersRead {
    pub latest: Option<Arc<Orders>>,
    /// What the Lease said before the read.
    count: Option<u32>,
    uptime: Duration,
}

impl OrdersRead {
    pub fn new(orders: Arc<Orders>, count: Option<u32>) -> Self {
        Self { latest: Some(orders), count, uptime: clock::uptime() }
    }

    /// `None` if they must be read.
    pub fn current(&self, count: Option<u32>, state: &State) -> Option<Arc<Orders>> {
        let rests_on_order = |turn: &Turn| turn.emergency.is_some() || turn.work.is_revert();
        let lifetime = if state.turn.as_ref().is_some_and(rests_on_order) { LIFETIME_IN_TURN } else { ORDERS_LIFETIME };
        self.latest.clone().filter(|_| self.count == count && clock::uptime() < self.uptime + lifetime)
    }
}
