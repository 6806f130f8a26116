//! How a node hears what concerns it without hearing every hand-over.
//!
//! The Lease has a label with one number, which only grows. A node far from a turn watches for "greater than N", and the
//! API server sends it nothing until that is true. *News* raises the number past every N. A *call* raises it a little, which
//! wakes a few waiters for a free place in the queue. The bell only decides when a node looks, and never what it may do.
//!
//! Such a node also reads the Lease every `health.timeout`, and at least every 10 minutes. So it notices an overdue holder, a
//! dead queue, and a place held by someone who has waited an hour less than itself. A pause and an edit by hand ring no bell.
//! The queue rings for them, and a node that finds the bell out of step watches every write. With nobody queued, such a
//! change can take those 10 minutes to be heard.

use super::{Lease, Pause, Proven, Record, Unknown};
use crate::rollout::{
    text::stable_hash,
    time::{between, fraction},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{fmt, time::Duration};

pub const BELL: &str = "host-upgrader/bell";
/// A call this long wakes every waiter.
const WHOLE_CALL: u32 = 100_000;
/// What news counts for in the label.
const NEWS: u32 = 1_000_000_000;
/// Between the bids of called waiters, if every node waits. Many that bid at once would all lose, again and again.
const BID_SPACING: Duration = Duration::from_millis(50);

/// The label's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level(u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Bell {
    /// At least the Unix time of the last news, so that it grows even if the Lease is made again.
    news: u32,
    calls: u32,
    /// Called waiters bid in the order of their tickets, at a steady pace. That had come this far when the bell last rang.
    served: u32,
    rang: Option<Timestamp>,
    /// These three are the record as it was when the bell last rang.
    digest: u32,
    ringers: usize,
    next: usize,
    #[serde(flatten)]
    unknown: Unknown,
}

/// The call that a waiter outside the queue waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    drawn: u32,
    due: u32,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Bell {
    fn level_at(&self, calls: u32) -> Level {
        Level(u64::from(self.news) * u64::from(NEWS) + u64::from(calls.min(NEWS - 1)))
    }

    pub fn level(&self) -> Level {
        self.level_at(self.calls)
    }

    /// Only news, or this ticket's call, takes the bell above this.
    pub fn quiet_until(&self, ticket: Option<Ticket>) -> Level {
        self.level_at(ticket.map_or(NEWS, |ticket| ticket.due))
    }

    /// Someone in the queue will call when it leaves.
    pub fn will_call(&self) -> bool {
        self.ringers > 0
    }

    pub fn draw(&self, random: u16) -> Ticket {
        let offset = fraction(random) * f64::from(WHOLE_CALL - 1);
        Ticket { drawn: self.calls, due: self.calls.saturating_add(offset as u32) }
    }

    pub fn has_called(&self, ticket: Ticket) -> bool {
        !(ticket.drawn..=ticket.due).contains(&self.calls)
    }

    /// How much has been called and not yet served.
    fn backlog(&self) -> u32 {
        self.calls.saturating_sub(self.served).min(WHOLE_CALL)
    }
}

impl Lease {
    /// `None` after a write that did not ring it, as by hand.
    pub fn bell_in_step(&self) -> Option<&Bell> {
        let record = self.record.as_ref().ok()?;
        record
            .bell
            .as_ref()
            .filter(|bell| bell.digest == record.digest(self.pause.as_ref()) && bell.ringers <= record.ringers())
    }
}

impl Record {
    /// Of all that a node needs to know while it is far from a turn. An ordinary hand-over changes none of it.
    fn digest(&self, pause: Option<&Pause>) -> u32 {
        let unused = |proven: &Proven| Proven { latest: proven.first, ..proven.clone() };
        let mut proven: Vec<_> = self.proven.iter().map(unused).collect();
        proven.sort_by(|left, right| left.update.cmp(&right.update));
        let notable = self
            .holders
            .iter()
            .filter(|holder| holder.round.is_some() || holder.parked || holder.overdue || holder.handed_over);
        let notable: Vec<_> = notable
            .map(|holder| {
                // Only an admin's end for maintenance can be sooner than a node's next read.
                let due = holder.due.filter(|_| holder.handed_over);
                (&holder.node.name, holder.since, holder.listed, holder.parked, holder.overdue, due)
            })
            .collect();
        let Self { halt, unbooted, failed, followed, bans_lifted, orders, .. } = self;
        let pause = pause.map(|pause| (&pause.reason, pause.until));
        let mut text =
            json!([proven, notable, halt, unbooted, failed, followed, bans_lifted, orders, pause]).to_string();
        // While no node has trouble, 0.1.0 comes to the same digest.
        for watch in self.watches.iter().filter(|watch| !watch.with.is_empty() || !watch.suspects.is_empty()) {
            text += &json!([watch.with, watch.without, watch.suspects, watch.answered]).to_string();
        }
        stable_hash(&text) as u32
    }

    fn ringers(&self) -> usize {
        self.queue.len()
    }

    /// The shorter the queue, the more waiters are called. So it settles at the length where one comes for each that
    /// leaves, however many are waiting, and the last to leave calls everyone.
    fn call_for(&self, left: usize) -> u32 {
        let most_waiters = 4.0 * self.pool_size().max(16) as f64;
        (f64::from(WHOLE_CALL) / libm::pow(most_waiters, left as f64 / self.places(None) as f64)).ceil() as u32
    }

    /// To be called on every record that is written.
    pub fn update_bell(&mut self, pause: Option<&Pause>, now: Timestamp) {
        let old = self.bell.take().unwrap_or_default();
        let (digest, ringers) = (self.digest(pause), self.ringers());
        let next = self.queue.iter().filter(|place| self.is_next(place, now)).count();
        let shrunk = [(ringers, old.ringers), (next, old.next)].into_iter().filter(|(new, old)| new < old);
        let calls = old.calls.saturating_add(shrunk.map(|(left, _)| self.call_for(left)).max().unwrap_or(0));
        let is_used_up = calls >= NEWS - WHOLE_CALL;
        let unix_time = u32::try_from(now.as_second()).unwrap_or(0);
        let news =
            if digest != old.digest || is_used_up { old.news.saturating_add(1).max(unix_time) } else { old.news };
        let since = old.rang.map_or(Duration::MAX, |rang| between(rang, now));
        let served = old
            .served
            .saturating_add((since.div_duration_f64(self.time_for_all_bids()) * f64::from(WHOLE_CALL)) as u32);
        let served = served.min(old.calls).max(calls.saturating_sub(WHOLE_CALL));
        let (calls, served) = if is_used_up { (0, 0) } else { (calls, served) };
        self.bell = Some(Bell { news, calls, served, rang: Some(now), digest, ringers, next, ..old });
    }

    fn time_for_all_bids(&self) -> Duration {
        BID_SPACING * self.pool_size().max(1) as u32
    }

    fn time_to_serve(&self, calls: u32) -> Duration {
        self.time_for_all_bids().mul_f64(f64::from(calls) / f64::from(WHOLE_CALL))
    }

    /// `None` until it is called. A wide call wakes many at once, and they bid one after another.
    pub fn delay_after_call(&self, ticket: Ticket) -> Option<Duration> {
        let bell = self.bell.as_ref().filter(|bell| bell.calls >= ticket.due)?;
        // Tickets lie on a circle. Otherwise all that hear late, when everyone has been called twice, would be due at once.
        let ahead = (i64::from(ticket.due) - i64::from(bell.served)).rem_euclid(WHOLE_CALL.into()) as u32;
        Some(self.time_to_serve(if ahead <= bell.backlog() { ahead } else { 0 }))
    }

    /// A called waiter whose write has lost goes back among those that have yet to bid.
    pub fn delay_after_loss(&self, random: u16) -> Duration {
        self.time_to_serve(self.bell.as_ref().map_or(0, Bell::backlog)).mul_f64(fraction(random))
    }
}
