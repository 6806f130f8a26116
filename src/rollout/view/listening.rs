//! How much of a Lease a waiting node needs to hear. Holders and the queue hear every change, and the rest only the bell.

use super::{Read, View};
use crate::rollout::{
    observe::{BellWatch, Fact, Listening, Query},
    time::{SECOND, fraction},
};
use std::time::Duration;

/// Bounds how late a change is noticed that rang no bell.
const LONGEST_BETWEEN_READS: Duration = Duration::from_secs(600);
/// After an outage, about twenty nodes a second come back.
const RETURN_SPACING: Duration = Duration::from_millis(50);
const LISTEN_SPACING: Duration = Duration::from_millis(2);
const STALL_SPACING: Duration = Duration::from_secs(4);

impl View<'_> {
    pub fn bell_watch(&self) -> Read<Option<BellWatch>> {
        let (Some(node), Some(record)) = (self.own_node()?, self.pool_record()?) else { return Ok(None) };
        let is_named = record.place(&node.name).is_some() || record.holder(&node.name).is_some();
        // There may be no queue to ring when the stop ends, and a pool that stands still has little to hear.
        let is_stopped = record.halt.is_some() || self.lease()?.pause.is_some();
        let awaits_resume = is_stopped && self.state.pending.is_some() && self.memory.queue.seen.is_none();
        if self.state.turn.is_some() || is_named || awaits_resume {
            return Ok(None);
        }
        let ticket = self.memory.queue.ticket;
        let is_bidding = self
            .memory
            .queue
            .seen
            .as_ref()
            .is_some_and(|queue_seen| queue_seen.stall_limit.is_zero() || ticket.is_none());
        let bell_of = |query: &Query| match self.facts.get(query)? {
            Fact::Lease(lease) if self.memory.queue.bids_later() => Some(lease.bell_in_step()?.quiet_until(None)),
            Fact::Lease(lease) if !is_bidding => Some(lease.bell_in_step()?.quiet_until(ticket)),
            Fact::FollowedLease(Some(lease)) => Some(lease.bell_in_step()?.quiet_until(None)),
            _ => None,
        };
        let bells: Listening =
            self.facts.queries().filter_map(|query| Some((query.clone(), bell_of(query)?))).collect();
        // No holder is due back sooner than this after its reboot, so one that is overdue is noticed soon after.
        let between_reads = self.policy.health.timeout.clamp(SECOND, LONGEST_BETWEEN_READS);
        let (share, nodes) = (fraction(self.identity.hash as u16), record.pool_size() as u32);
        Ok((!bells.is_empty()).then(|| BellWatch {
            bells,
            between_reads: between_reads.mul_f64(1.0 - share / 4.0),
            return_delay: (RETURN_SPACING * nodes).mul_f64(share),
            listen_delay: (LISTEN_SPACING * nodes).mul_f64(share),
            stall_delay: (STALL_SPACING * nodes).min(LONGEST_BETWEEN_READS).mul_f64(1.0 - share / 2.0),
        }))
    }
}
