//! Joining the queue, and waiting for the head start of those in front to pass.

use super::{Flow, Pass, SLOW_POLL};
use crate::rollout::observe::facts::Query;
use crate::rollout::observe::freshness::Freshness;
use crate::rollout::pool::queue::{Footing, PLACES};
use crate::rollout::{
    node::memory::QueueSnapshot,
    policy::waivers::Waivers,
    pool::{
        newer::NewerWords,
        queue::HEAD_START,
        record::{Candidate, QueueEntry, Unknown},
    },
    status::wait::Wait,
    time::{MINUTE, after, between},
};
use jiff::Timestamp;
use std::time::Duration;

impl Pass<'_> {
    pub(super) fn leave_queue(&mut self) -> Flow<()> {
        (self.memory.lineup, self.memory.slot_free, self.memory.ticket) = (None, None, None);
        let Some(node) = self.own_node()? else { return Ok(()) };
        self.edit_record(|record| record.dequeue(&node.name))
    }

    pub(super) fn await_slot(&mut self, candidate: &Candidate, waivers: Waivers) -> Flow<()> {
        let (record, now) = (self.record()?, self.now.shared());
        let closed = self.closed_window(waivers);
        let (round, round_ends) = self.round_wait(candidate)?.unzip();
        let opens = closed.as_ref().map(|_| self.next_opening()).max(round_ends.flatten());
        let place = QueueEntry {
            node: candidate.clone(),
            opens,
            expects_refusal: self.memory.expects_refusal,
            rings: true,
            newer: NewerWords::default(),
            unknown: Unknown::new(),
        };

        let waits_for_ring = matches!(round, Some(Wait::Ring(_)));
        let held_up = self.pool_stop()?.or(closed).or(round);

        self.ring_for_others(&candidate.name)?;
        let Some(queued) = record.place(&candidate.name) else {
            self.memory.slot_free = None;
            // Only the queue finds out that a followed pool has moved on, so someone in it must be alive.
            self.join_queue(place, held_up.is_some() && !(waits_for_ring && opens.is_none()))?;
            return self.wait(held_up.unwrap_or(Wait::Queue));
        };
        self.memory.ticket = None;
        if !queued.rings
            || queued.node != place.node
            || queued.expects_refusal != place.expects_refusal
            || !is_same_opening(queued.opens.filter(|&opens| opens > now), opens)
        {
            self.edit_record(|record| record.enqueue(place.clone(), now))?;
        }
        self.memory.lineup = Some(QueueSnapshot { since: self.now.uptime, ..QueueSnapshot::default() });
        let holders = record.holder_names();
        let taken =
            record.conflict_with_holders(candidate).map(|conflict| Wait::Slot { holders: holders.clone(), conflict });
        if let Some(wait) = held_up.or(taken) {
            if waits_for_ring || self.has_unfinished_followed_round()? {
                let known = self.memory.census.clone();
                self.take_census_when_due()?;
                // The wait may have more to say now.
                if self.memory.census != known {
                    self.wake_within(Duration::ZERO);
                }
            }
            self.memory.slot_free = None;
            self.check_holders(self.cluster_poll()?)?;
            return self.wait(wait);
        }
        self.memory.slot_free.take_if(|(beside, _)| *beside != holders);
        let since = self.memory.slot_free.get_or_insert((holders, self.now.uptime)).1;
        let ahead = record.ahead_of(&place, now);
        if self.has_uptime(since + HEAD_START * ahead.len() as u32) { Ok(()) } else { self.wait(Wait::Turn(ahead)) }
    }

    /// The back of a long queue need not notice as soon as its front.
    pub(super) fn cluster_poll(&self) -> Flow<Duration> {
        let (Some(record), Some(node)) = (self.pool_record()?, self.own_node()?) else { return Ok(SLOW_POLL) };
        let is_behind = record.queue.iter().skip(PLACES).any(|place| place.node.name == node.name);
        Ok(if is_behind { 4 * SLOW_POLL } else { SLOW_POLL })
    }

    /// By the clock that the pool shares.
    fn next_opening(&self) -> Timestamp {
        let opening = self.policy.windows.next_opening(self.now.wall);
        opening.map_or(Timestamp::MAX, |opening| after(self.now.shared(), between(self.now.wall, opening)))
    }

    fn join_queue(&mut self, place: QueueEntry, pool_stands_still: bool) -> Flow<()> {
        let (record, now, ticket) = (self.record()?, self.now.shared(), self.memory.ticket);
        let bell = self.lease()?.bell_in_step().filter(|bell| bell.will_call());
        let called = bell.zip(ticket).map(|(bell, ticket)| bell.has_called(ticket));
        // In a small pool everyone has a place, and nobody needs calling.
        let is_far = self.memory.distance.as_ref().is_some_and(|distance| distance.bells.contains_key(&Query::Lease));
        let awaits_call = called == Some(false) && (is_far || record.queue.len() >= PLACES);
        let patience = record.patience(&place, if awaits_call { Footing::AwaitsCall } else { Footing::MayBid }, now);
        if ticket.is_none() || called != Some(false) && !patience.is_zero() {
            self.memory.ticket = bell.map(|bell| bell.draw(self.now.random));
        }
        let new = QueueSnapshot { names: record.lineup(), patience, since: self.now.uptime, stagger: Duration::ZERO };
        let is_unchanged = |known: &QueueSnapshot| known.names == new.names && known.patience == patience;
        let after_call = ticket.and_then(|ticket| record.delay_after_call(ticket)).filter(|_| patience.is_zero());
        let lineup = match (self.memory.lineup.take(), after_call) {
            // A queue that has a reason not to move is not dead.
            (Some(known), None) if is_unchanged(&known) && (patience.is_zero() || !pool_stands_still) => known,
            // Other bids do not put off one that was called for.
            (Some(known), Some(delay))
                if known.patience.is_zero() && known.since + known.stagger <= new.since + delay =>
            {
                known
            }
            // Arrivals are spread out already. A change in the Lease, or a window's opening, reaches every waiter at once.
            (Some(_), _) => {
                let stagger = after_call.unwrap_or_else(|| record.bid_delay(&place, now, self.now.random));
                QueueSnapshot { stagger, ..new }
            }
            (None, _) => new,
        };
        // A far node does not hear the queue move, so all of them would take it for dead at the same moment.
        let distance = self.memory.distance.as_ref().filter(|_| is_far && !patience.is_zero());
        let due = lineup.since
            + patience
            + lineup.stagger
            + distance.map_or(Duration::ZERO, |distance| distance.return_delay);
        self.memory.lineup = Some(lineup);
        if !self.has_uptime(due) {
            return Ok(());
        }
        let mut entered = record.clone();
        entered.enqueue(place, now);
        // A place gives no right, and the write names the revision that the call came with.
        self.write_record(entered, None, if after_call.is_some() { Freshness::Cached } else { Freshness::Fresh })
    }
}

/// On a host with a wrong clock, the same opening comes out a little different each time.
fn is_same_opening(queued: Option<Timestamp>, now: Option<Timestamp>) -> bool {
    queued.zip(now).map_or(queued == now, |(queued, now)| between(queued.min(now), queued.max(now)) < MINUTE)
}
