//! The rules. Each is a question to a `View`, and can neither save, act nor change memory, so they may be asked in any
//! order. A rule that depends on the time only sets the alarm for when its answer changes.

mod bans;
mod budgets;
pub mod evidence;
mod followed;
mod gates;
mod kubelet;
mod listening;
mod lists;
mod offer;
mod reads;
mod revert;
mod rings;
mod rounds;
mod steering;
pub mod stops;
pub mod way;
mod window;

use super::{
    format::Unreadable,
    names::{BootId, Pool},
    policy::Policy,
    source::{Capabilities, Offers},
    time::{Now, between},
};
use crate::rollout::{
    cluster::{Node, Pod},
    node::{State, Turn},
    observe::{Chain, Facts, Inputs, Memory, Query, RoundLists},
    pool::Record,
};
use jiff::Timestamp;
use std::{
    cell::{Cell, OnceCell},
    time::Duration,
};

/// Bounds how late a step of the wall clock is noticed. Waking costs no request.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// For what cannot be watched.
pub const POLL: Duration = Duration::from_secs(2);
/// The same for cluster-wide state, which costs more to read.
pub const SLOW_POLL: Duration = Duration::from_secs(7);

/// What does not change while a daemon runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub boot: BootId,
    /// Spreads hosts over the splay.
    pub hash: u64,
    pub source: Capabilities,
}

/// All that a decision goes by, but for its memory.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub identity: &'a Identity,
    pub policy: &'a Policy,
    pub state: &'a State,
    pub inputs: &'a Inputs,
    pub facts: &'a Facts,
    pub now: Now,
}

/// Why a rule has no answer yet.
pub enum Need {
    Fact(Query),
    ReadableRecord(Unreadable),
}

pub type Read<T> = Result<T, Need>;

pub struct View<'a> {
    situation: Situation<'a>,
    /// Only the owner of the view can write it.
    pub memory: &'a mut Memory,
    /// How long the node may sleep.
    pub alarm: Cell<Duration>,
    /// These two are worked out at most once, from memory and the facts. The owner keeps them for the next view.
    pub chain: OnceCell<Option<Chain>>,
    pub lists: OnceCell<RoundLists>,
}

impl<'a> std::ops::Deref for View<'a> {
    type Target = Situation<'a>;

    fn deref(&self) -> &Situation<'a> {
        &self.situation
    }
}

impl<'a> View<'a> {
    pub fn new(&situation: &Situation<'a>, memory: &'a mut Memory) -> Self {
        let alarm = Cell::new(LONGEST_SLEEP);
        Self { situation, memory, alarm, chain: OnceCell::new(), lists: OnceCell::new() }
    }

    /// A turn ends in the pool it began in, whatever the configuration says by then.
    pub fn pool(&self) -> Option<&'a Pool> {
        self.state.turn.as_ref().map_or(&self.policy.pool, |turn| &turn.pool).as_ref()
    }

    pub fn own_node(&self) -> Read<Option<&'a Node>> {
        self.pool().map(|_| self.node()).transpose()
    }

    pub fn own_pods(&self) -> Read<&'a [Pod]> {
        self.pool().map_or(Ok(&[]), |_| self.pods())
    }

    pub fn pool_record(&self) -> Read<Option<&'a Record>> {
        self.pool().map(|_| self.record()).transpose()
    }

    pub fn has_packages(&self) -> bool {
        matches!(self.identity.source.offers, Offers::Packages(_))
    }

    pub fn elapsed(&self, turn: &Turn) -> Duration {
        self.now.uptime.saturating_sub(turn.clock + self.memory.turn.outage)
    }

    /// Whether the stage has lasted this long. If not, the node wakes when it has.
    pub fn has_lasted(&self, turn: &Turn, limit: Duration) -> bool {
        self.is_over(limit.saturating_sub(self.elapsed(turn)))
    }

    pub fn has_uptime(&self, uptime: Duration) -> bool {
        self.is_over(uptime.saturating_sub(self.now.uptime))
    }

    pub fn has_reached_on_host(&self, instant: Timestamp) -> bool {
        self.is_over(between(self.now.wall, instant))
    }

    pub fn has_reached(&self, instant: Timestamp) -> bool {
        self.is_over(between(self.now.shared(), instant))
    }

    fn is_over(&self, left: Duration) -> bool {
        if !left.is_zero() {
            self.wake_within(left);
        }
        left.is_zero()
    }

    pub fn wake_within(&self, duration: Duration) {
        self.alarm.set(self.alarm.get().min(duration));
    }
}
