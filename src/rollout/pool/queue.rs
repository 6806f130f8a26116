//! The short queue in the Lease. A place gives a head start, never an exclusive right, so a dead waiter costs seconds.
//! Only queued nodes read cluster-wide state, and the rest wait for the bell to call them.

use super::{Candidate, LARGEST_POOL, MAX_HOLDERS, QueueEntry, Record};
use crate::rollout::{
    cluster::Role,
    names::NodeName,
    target::Update,
    time::{HOUR, after, fraction},
};
use jiff::Timestamp;
use std::time::Duration;

/// With one slot. Each further slot adds a place, up to `MOST_PLACES`.
pub const PLACES: usize = 6;
const MOST_PLACES: usize = 24;
/// What each live-looking waiter ahead is given to take a free slot.
pub const HEAD_START: Duration = Duration::from_secs(2);
/// Between two starts, for each slot beyond these.
const START_SPACING: Duration = Duration::from_millis(6);
const SLOTS_WITHOUT_SPACING: usize = 16;
/// After this long with a slot free and nothing moving, the queue may be dead and an outsider tries its luck.
const STALL_WITH_FREE_SLOT: Duration = Duration::from_secs(30);
/// The same without a free slot: someone alive must be queued to notice a holder that is gone.
const STALL: Duration = Duration::from_secs(600);
const LONGEST_STAGGER: Duration = Duration::from_secs(2);

/// A delay that few draws undercut by much, whatever the number of waiters: its density grows exponentially, so the
/// earliest waiter is usually seen by the rest before they act.
pub fn stagger(random: u16) -> Duration {
    LONGEST_STAGGER.mul_f64((1.0 + libm::log(fraction(random)) / libm::log(LARGEST_POOL as f64)).max(0.0))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// A person is waiting.
    Maintenance,
    Usual,
    Refused,
}

/// How an outsider has come to look at the queue.
#[derive(Clone, Copy, PartialEq)]
pub enum BidRight {
    /// It has just arrived, or has been called.
    MayBid,
    /// A free place is meant for someone else.
    AwaitsCall,
}

impl QueueEntry {
    /// Lower is better.
    fn seniority(&self) -> (Class, Timestamp) {
        let class = if self.expects_refusal { Class::Refused } else { Class::Usual };
        (
            if self.node.target.update == Update::Maintenance { Class::Maintenance } else { class },
            self.node.waiting_since,
        )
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

    /// It could take the next slot that comes free, beside those that are out now.
    pub(super) fn is_next(&self, place: &QueueEntry, now: Timestamp) -> bool {
        let shares = |node: &Candidate| node.limit > 1 && node.role == Role::Worker && !self.is_first(node);
        let mut sharing = self.holders.iter().map(|holder| &holder.node).filter(|node| shares(node));
        place.is_open(now) && sharing.all(|other| shares(&place.node) && other.zone == place.node.zone)
    }

    pub(super) fn places(&self, outsider: Option<&QueueEntry>) -> usize {
        let limits = self.queue.iter().chain(outsider).map(|place| place.node.limit);
        limits.max().unwrap_or(1).saturating_add(PLACES - 1).clamp(PLACES, MOST_PLACES)
    }

    /// Those that could start now and have the better claim. Even with a slot for each they start one after another,
    /// since their writes would only lose to each other.
    pub fn ahead_of(&self, place: &QueueEntry, now: Timestamp) -> Vec<NodeName> {
        let is_ahead = |other: &&QueueEntry| self.rank(other) < self.rank(place) && self.could_start(other, now);
        self.queue.iter().filter(is_ahead).map(|other| other.node.name.clone()).collect()
    }

    /// Another node gets the next slot that comes free.
    pub fn is_behind_another(&self, place: &QueueEntry, now: Timestamp) -> bool {
        self.queue.iter().any(|other| self.rank(other) < self.rank(place) && self.is_next(other, now))
    }

    /// Turns that start together also end together, and many holders make each write dear. So their starts are spread.
    pub fn next_start(&self, now: Timestamp) -> Timestamp {
        let slots = self.holders.iter().map(|holder| holder.node.limit).min().unwrap_or(0).min(MAX_HOLDERS);
        let spacing = START_SPACING * slots.saturating_sub(SLOTS_WITHOUT_SPACING) as u32;
        // One that has not heard the API's time yet goes by its own clock, which may be ahead.
        let latest = self.holders.iter().map(|holder| holder.since).filter(|since| *since <= now).max();
        latest.map_or(now, |latest| after(latest, spacing))
    }

    /// Who loses its place when the queue is too full: the newest of those that are not next, or else the newest.
    fn least_needed(&self, now: Timestamp) -> Option<&QueueEntry> {
        self.queue.iter().rfind(|place| !self.is_next(place, now)).or(self.queue.last())
    }

    /// How long the queue must have stood still before an outsider may enter it.
    pub fn stall_limit(&self, outsider: &QueueEntry, right: BidRight, now: Timestamp) -> Duration {
        let Some(last) = self.least_needed(now) else { return Duration::ZERO };
        let may_bid = right == BidRight::MayBid;
        // Coarse, so that nodes which found the same update minutes apart do not keep displacing each other.
        let (kind, since) = outsider.seniority();
        let readiness =
            |place: &QueueEntry| (place.is_open(now), self.is_next(place, now), self.could_start(place, now));
        let is_senior = (kind, after(since, HOUR)) < last.seniority() && readiness(outsider) >= readiness(last);
        let next = self.queue.iter().filter(|place| self.is_next(place, now)).count();
        let wanted = if may_bid { outsider.node.limit.min(self.queue.len()) } else { 1 };
        let has_room = may_bid && self.queue.len() < self.places(Some(outsider));
        if has_room || is_senior || next < wanted && self.is_next(outsider, now) {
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

    /// Takes a place, from another waiter if none is free.
    pub fn enqueue(&mut self, place: QueueEntry, now: Timestamp) {
        self.dequeue(&place.node.name);
        while self.queue.len() >= self.places(Some(&place))
            && let Some(name) = self.least_needed(now).map(|last| last.node.name.clone())
        {
            self.dequeue(&name);
        }
        let position = self.queue.partition_point(|other| other.seniority() <= place.seniority());
        self.queue.insert(position, place);
    }

    pub fn dequeue(&mut self, name: &NodeName) {
        self.queue.retain(|place| place.node.name != *name);
    }

    /// The holders, then the queue.
    pub fn queued_names(&self) -> Vec<NodeName> {
        let mut names = self.holder_names();
        names.extend(self.queue.iter().map(|place| place.node.name.clone()));
        names
    }
}
