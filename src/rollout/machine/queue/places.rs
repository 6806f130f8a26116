//! Joining the queue, and waiting for the head start of those in front to pass.

use crate::rollout::{
    machine::{Flow, Pass},
    names::NodeName,
    observe::{Freshness, QueueSnapshot},
    pool::{BidRight, Candidate, Conflict, HEAD_START, PLACES, QueueEntry, Unknown, UnknownValues},
    status::Wait,
    time::{MINUTE, after, between},
    view::{SLOW_POLL, stops::When},
};
use jiff::Timestamp;
use std::time::Duration;

/// Those ahead look more often, and this is in case they are dead.
const POLL_FROM_BEHIND: Duration = SLOW_POLL.saturating_mul(4);

impl Pass<'_> {
    pub fn leave_queue(&mut self) -> Flow<()> {
        self.view.memory.queue.leave();
        let Some(node) = self.own_node()? else { return Ok(()) };
        self.edit_record(|record| record.dequeue(&node.name))
    }

    pub fn await_slot(&mut self, candidate: &Candidate) -> Flow<()> {
        let (record, now) = (self.record()?, self.now.shared());
        let closed = self.closed_window(&candidate.target)?;
        let (round, round_ends) = self.round_wait(candidate)?.unzip();
        let opens = closed.as_ref().map(|_| self.next_opening()).max(round_ends.flatten());
        let place = QueueEntry {
            node: candidate.clone(),
            opens,
            expects_refusal: self.memory.gates.expects_refusal,
            rings: true,
            newer: UnknownValues::default(),
            unknown: Unknown::new(),
        };

        let waits_for_ring = matches!(round, Some(Wait::Ring(_)));
        let held_up = self.stop(When::Queued, &candidate.target)?.or(round);

        self.update_bell_for_others(&candidate.name)?;
        let Some(queued) = record.place(&candidate.name) else {
            self.view.memory.queue.slot_free = None;
            // Only the queue finds out that a followed pool has moved on, so someone in it must be alive.
            self.join_queue(place, held_up.is_some() && !(waits_for_ring && opens.is_none()))?;
            return self.wait(held_up.unwrap_or(Wait::Queue));
        };
        self.view.memory.queue.ticket = None;
        if queued.node != place.node
            || queued.expects_refusal != place.expects_refusal
            || !is_same_opening(queued.opens.filter(|&opens| opens > now), opens)
        {
            self.edit_record(|record| record.enqueue(place.clone(), now))?;
        }
        self.view.memory.queue.seen = Some(QueueSnapshot { since: self.now.uptime, ..QueueSnapshot::default() });
        self.witness_peers(held_up.as_ref())?;
        let is_behind = record.is_behind_another(&place, now);
        let taken = record.conflict_with_holders(candidate).map(|conflict| match conflict {
            Conflict::Full if is_behind => Wait::Queue,
            conflict => Wait::Slot { holders: record.holder_names(), conflict },
        });
        if let Some(wait) = held_up.or(taken) {
            if waits_for_ring || self.has_unfinished_followed_round()? {
                let known = self.memory.rings.nodes.clone();
                self.read_followed_pools_when_due()?;
                // The wait may have more to say now.
                if self.memory.rings.nodes != known {
                    self.wake_within(Duration::ZERO);
                }
            }
            self.view.memory.queue.slot_free = None;
            self.check_holders(if is_behind { POLL_FROM_BEHIND } else { self.cluster_poll()? })?;
            return self.wait(wait);
        }
        self.await_head_starts(&place)
    }

    fn await_head_starts(&mut self, place: &QueueEntry) -> Flow<()> {
        let (record, now) = (self.record()?, self.now.shared());
        let ahead = record.ahead_of(place, now);
        self.view.memory.queue.slot_free.take_if(|(known, _)| *known != ahead);
        let since = self.view.memory.queue.slot_free.get_or_insert((ahead.clone(), self.now.uptime)).1;
        if !self.has_uptime(since + HEAD_START * ahead.len() as u32) {
            return self.wait(Wait::Turn(ahead));
        }
        if self.has_reached(record.next_start(now)) { Ok(()) } else { self.wait(Wait::Queue) }
    }

    /// The back of a long queue need not notice as soon as its front.
    pub fn cluster_poll(&self) -> Flow<Duration> {
        let (Some(record), Some(node)) = (self.pool_record()?, self.own_node()?) else { return Ok(SLOW_POLL) };
        let is_at_the_back = record.queue.iter().skip(PLACES).any(|place| place.node.name == node.name);
        Ok(if is_at_the_back { POLL_FROM_BEHIND } else { SLOW_POLL })
    }

    /// By the clock that the pool shares.
    fn next_opening(&self) -> Timestamp {
        let opening = self.policy.windows.next_opening(self.now.wall);
        opening.map_or(Timestamp::MAX, |opening| after(self.now.shared(), between(self.now.wall, opening)))
    }

    fn join_queue(&mut self, place: QueueEntry, pool_stands_still: bool) -> Flow<()> {
        let (record, now) = (self.record()?, self.now.shared());
        let after_call = self.memory.queue.ticket.and_then(|ticket| record.delay_after_call(ticket));
        let stall_limit = self.stall_limit_outside(&place)?;
        let after_call = after_call.filter(|_| stall_limit.is_zero());
        let queue_seen = self.queue_now(&place, stall_limit, after_call, pool_stands_still)?;
        // A far node does not hear the queue move, so all of them would take it for dead at the same moment.
        let bell_watch = self
            .memory
            .queue
            .bell_watch
            .as_ref()
            .filter(|_| self.memory.queue.hears_only_bell() && !stall_limit.is_zero());
        let spread = bell_watch.map_or(Duration::ZERO, |bell_watch| bell_watch.stall_delay);
        let due = queue_seen.since + stall_limit + queue_seen.stagger + spread;
        self.view.memory.queue.seen = Some(queue_seen.clone());
        if !self.has_uptime(due) {
            return Ok(());
        }
        let mut entered = record.clone();
        entered.enqueue(place, now);
        // A place gives no right, and the write names the revision that the call came with.
        let is_current = after_call.is_some() && !self.memory.queue.bids_later();
        if queue_seen.is_called {
            let stagger = record.delay_after_loss(self.now.random);
            self.view.memory.queue.seen = Some(QueueSnapshot { since: self.now.uptime, stagger, ..queue_seen });
        }
        self.write_record(entered, None, if is_current { Freshness::Cached } else { Freshness::Fresh })
    }

    /// How long the queue must stand still before this node bids. It draws a new ticket if it must go on waiting for a call.
    fn stall_limit_outside(&mut self, place: &QueueEntry) -> Flow<Duration> {
        let (record, ticket) = (self.record()?, self.memory.queue.ticket);
        let bell = self.lease()?.bell_in_step().filter(|bell| bell.will_call());
        let is_uncalled = bell.zip(ticket).is_some_and(|(bell, ticket)| !bell.has_called(ticket));
        // In a small pool everyone has a place, and nobody needs calling.
        let is_outside = self.memory.queue.hears_only_bell() || record.queue.len() >= PLACES;
        let right = if is_uncalled && is_outside { BidRight::AwaitsCall } else { BidRight::MayBid };
        let stall_limit = record.stall_limit(place, right, self.now.shared());
        if ticket.is_none() || !is_uncalled && !stall_limit.is_zero() {
            self.view.memory.queue.ticket = bell.map(|bell| bell.draw(self.now.random));
        }
        Ok(stall_limit)
    }

    /// The queue as this node has seen it, since when, and how long it holds back for others who see the same.
    fn queue_now(
        &self,
        place: &QueueEntry,
        stall_limit: Duration,
        after_call: Option<Duration>,
        pool_stands_still: bool,
    ) -> Flow<QueueSnapshot> {
        let record = self.record()?;
        let new = QueueSnapshot {
            names: record.queued_names(),
            stall_limit,
            since: self.now.uptime,
            stagger: Duration::ZERO,
            is_called: after_call.is_some(),
        };
        // Arrivals are spread out already.
        let Some(known) = self.memory.queue.seen.clone() else { return Ok(new) };
        let is_unchanged = known.names == new.names && known.stall_limit == stall_limit;
        let still_holds = match after_call {
            // A queue that has a reason not to move is not dead.
            None => is_unchanged && (stall_limit.is_zero() || !pool_stands_still),
            // Other bids do not put off one that was called for.
            Some(_) => known.is_called,
        };
        // Without a call, a change in the Lease reaches every waiter at once.
        let stagger = after_call.unwrap_or_else(|| record.bid_delay(place, self.now.shared(), self.now.random));
        Ok(if still_holds { known } else { QueueSnapshot { stagger, ..new } })
    }

    /// For a change by hand. One node does it, so that two can never undo each other.
    fn update_bell_for_others(&self, me: &NodeName) -> Flow<()> {
        let (lease, record) = (self.lease()?, self.record()?);
        let Some(bell) = record.bell.as_ref().filter(|_| lease.bell_in_step().is_none()) else { return Ok(()) };
        if record.queue.first().map_or(bell.will_call(), |first| first.node.name == *me) {
            self.write_record(record.clone(), None, Freshness::Fresh)
        } else {
            Ok(())
        }
    }
}

/// On a host with a wrong clock, the same opening comes out a little different each time.
fn is_same_opening(queued: Option<Timestamp>, now: Option<Timestamp>) -> bool {
    queued.zip(now).map_or(queued == now, |(queued, now)| between(queued.min(now), queued.max(now)) < MINUTE)
}
