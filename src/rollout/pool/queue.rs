//! The short queue in the Lease. A place gives a head start, never an exclusive right, so a dead waiter costs seconds.
//! Only queued nodes read cluster-wide state, and the rest are staggered so that about one of them writes per vacancy.

use super::record::{QueueEntry, Record};
use crate::rollout::time::after;
use crate::rollout::{
    names::NodeName,
    observe::objects::Role,
    time::{HOUR, fraction},
};
use jiff::Timestamp;
use std::time::Duration;

pub const PLACES: usize = 6;
/// What each live-looking waiter ahead is given to take a free slot.
pub const HEAD_START: Duration = Duration::from_secs(2);
/// After this long with a slot free and nothing moving, the queue may be dead and an outsider tries its luck.
const STALL_WITH_FREE_SLOT: Duration = Duration::from_secs(30);
/// The same without a free slot: someone alive must be queued to notice a holder that is gone.
const STALL: Duration = Duration::from_secs(600);
const LONGEST_STAGGER: Duration = Duration::from_secs(2);

/// A delay that few draws undercut by much, whatever the number of waiters: its density grows exponentially, so the
/// earliest waiter is usually seen by the rest before they act.
pub fn stagger(random: u16) -> Duration {
    const LARGEST_POOL: f64 = 5000.0;
    LONGEST_STAGGER.mul_f64((1.0 + fraction(random).ln() / LARGEST_POOL.ln()).max(0.0))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// A person is waiting.
    Maintenance,
    Usual,
    Refused,
}

impl QueueEntry {
    /// Lower is better.
    fn seniority(&self) -> (Class, Timestamp) {
        let class = if self.expects_refusal { Class::Refused } else { Class::Usual };
        (if self.node.target.is_maintenance() { Class::Maintenance } else { class }, self.node.waiting_since)
    }

    fn is_open(&self, now: Timestamp) -> bool {
        self.opens.is_none_or(|opens| opens <= now)
    }
}

impl Record {
    pub fn place(&self, name: &NodeName) -> Option<&QueueEntry> {
        self.queue.iter().find(|place| place.node.name == *name)
    }

    fn could_start(&self, place: &QueueEntry, now: Timestamp) -> bool {
        place.is_open(now) && self.conflict_with_holders(&place.node).is_none()
    }

    /// Lower goes first: the longest wait, except that a worker tries a new release before a control-plane node.
    fn rank<'a>(&self, place: &'a QueueEntry) -> (bool, (Class, Timestamp), &'a NodeName) {
        let node = &place.node;
        (node.role == Role::ControlPlane && self.is_first(node), place.seniority(), &node.name)
    }

    /// Those that could start now and have the better claim.
    pub fn ahead_of(&self, place: &QueueEntry, now: Timestamp) -> Vec<NodeName> {
        let ahead = self.queue.iter().filter(|other| self.rank(other) < self.rank(place));
        ahead.filter(|other| self.could_start(other, now)).map(|other| other.node.name.clone()).collect()
    }

    /// How long the queue must have stood still before an outsider may enter it.
    pub fn patience(&self, outsider: &QueueEntry, now: Timestamp) -> Duration {
        let Some(last) = self.queue.get(PLACES - 1) else { return Duration::ZERO };
        // Coarse, so that nodes which found the same update minutes apart do not keep displacing each other.
        let (kind, since) = outsider.seniority();
        let senior = (kind, after(since, HOUR)) < last.seniority();
        let readiness = |place: &QueueEntry| (place.is_open(now), self.could_start(place, now));
        if senior && readiness(outsider) >= readiness(last) {
            Duration::ZERO
        } else if !self.could_start(outsider, now) {
            STALL
        } else if self.queue.iter().any(|place| self.could_start(place, now)) {
            STALL_WITH_FREE_SLOT
        } else {
            Duration::ZERO
        }
    }

    /// How long an outsider holds back from a place that every waiter has just seen. The longer the queue, the less
    /// haste there is, and the more watch lag the stagger can absorb before many bid at once.
    pub fn bid_delay(&self, outsider: &QueueEntry, now: Timestamp, random: u16) -> Duration {
        let is_needed = self.could_start(outsider, now) && !self.queue.iter().any(|place| self.could_start(place, now));
        let reserve = if is_needed { 0 } else { self.queue.len().min(PLACES - 1).saturating_sub(1) };
        stagger(random) * (1 << reserve)
    }

    /// Takes a place, from the newest waiter if none is free.
    pub fn enqueue(&mut self, place: QueueEntry) {
        self.dequeue(&place.node.name);
        self.queue.truncate(PLACES - 1);
        let position = self.queue.partition_point(|other| other.seniority() <= place.seniority());
        self.queue.insert(position, place);
    }

    pub fn dequeue(&mut self, name: &NodeName) {
        self.queue.retain(|place| place.node.name != *name);
    }

    /// The holders, then the queue.
    pub fn lineup(&self) -> Vec<NodeName> {
        let mut names = self.holder_names();
        names.extend(self.queue.iter().map(|place| place.node.name.clone()));
        names
    }
}
