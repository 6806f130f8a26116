//! When to check for updates.

use super::{Flow, Pass, save, start};
use crate::rollout::{
    job::{Check, Job, JobError, JobId},
    names::TargetId,
    node::state::State,
    observe::inputs::{Run, Used},
    policy::schedule,
    pool::rounds::{Round, RoundStatus},
    source::{Offer, Offers},
    status::wait::Wait,
    text::one_line,
    time::{MINUTE, SECOND, after, between},
};
use jiff::Timestamp;
use std::time::Duration;

/// A failed check is not left until the next scheduled one, which may be a week away. The first repeats come sooner,
/// since the usual cause is a service or a network that is not up yet.
const CHECK_AGAIN_AT_LATEST: Duration = Duration::from_secs(15 * 60);

impl Pass<'_> {
    pub(super) fn is_staging(&self) -> bool {
        self.inputs.offer == Offer::Staging
            || [JobId::Check, JobId::Discard, JobId::Choose].into_iter().any(|job| self.inputs.is_running(job))
    }

    /// Returns what holds up a check that is due.
    pub(super) fn check_on_schedule(&mut self) -> Flow<Option<Wait>> {
        let retry_at = match self.inputs.jobs.get(&JobId::Check) {
            Some(Run::Running) => return Ok(None),
            Some(Run::Ended { result: Ok(_), .. }) => {
                self.used.insert(Used::Result(JobId::Check));
                self.memory.checks_failing_since = None;
                let reboots = self.state.reboots.as_of(self.now);
                return save(State {
                    last_check: Some(self.now.wall),
                    check_failure: None,
                    reboots,
                    ..self.state.clone()
                });
            }
            Some(Run::Ended { result: Err(JobError::NotBegun(_)), at }) => Some(*at + MINUTE),
            Some(Run::Ended { result: Err(JobError::Failed(why)), at }) => {
                let check_failure = Some(one_line(why));
                if check_failure != self.state.check_failure {
                    return save(State { check_failure, ..self.state.clone() });
                }
                let since = *self.memory.checks_failing_since.get_or_insert(*at);
                Some(*at + at.saturating_sub(since).clamp(MINUTE, CHECK_AGAIN_AT_LATEST))
            }
            None => None,
        };
        let due = match retry_at {
            Some(uptime) => self.has_uptime(uptime),
            None if self.state.check_failure.is_some() => true,
            None => {
                let (policy, last) = (self.policy, self.state.last_check);
                let offset = schedule::offset(self.identity.hash, policy.splay);
                self.has_reached_on_host(policy.schedule.next_check(last, self.now.wall, &policy.windows.zone, offset))
            }
        };
        // A download fails when the mirror has moved on, and a check is repeated until it works.
        let choice_failed =
            matches!(self.inputs.jobs.get(&JobId::Choose), Some(Run::Ended { result: Err(JobError::Failed(_)), .. }));
        if due || self.inputs.requests.check || choice_failed && retry_at.is_none() {
            self.start_check()
        } else {
            Ok(None)
        }
    }

    pub(super) fn last_check_by_shared_clock(&self) -> Option<Timestamp> {
        let last_check = self.state.last_check?;
        Some(last_check.checked_add(self.now.shared().duration_since(self.now.wall)).unwrap_or(last_check))
    }

    /// Checks out of schedule when the cluster has news that the last check was too early for.
    pub(super) fn check_for_news(&mut self) -> Flow<Option<Wait>> {
        let Some(checked) = self.last_check_by_shared_clock().filter(|_| !self.inputs.jobs.contains_key(&JobId::Check))
        else {
            return Ok(None);
        };
        let mut news = self.rounds_to_fetch()?;
        if let Some(emergency) = self.emergency()? {
            // The fix may not have reached the mirror yet.
            let repeats = between(emergency.since, checked).as_secs() / CHECK_AGAIN_AT_LATEST.as_secs();
            let again = after(emergency.since, CHECK_AGAIN_AT_LATEST * (repeats as u32 + 1));
            news.extend([emergency.since, again].map(|at| (at, emergency.nodes)));
        }
        // About two nodes a second reach the mirror.
        let (hash, splay) = (self.identity.hash, self.policy.splay);
        let due = |(at, nodes): (Timestamp, u32)| after(at, schedule::offset(hash, splay.min(SECOND / 2 * nodes)));
        match news.into_iter().filter(|(at, _)| checked < *at).map(due).min() {
            Some(due) if self.has_reached(due) => self.start_check(),
            Some(_) | None => Ok(None),
        }
    }

    /// When each round began whose versions this host should fetch while the mirror has them, and how many nodes will.
    fn rounds_to_fetch(&mut self) -> Flow<Vec<(Timestamp, u32)>> {
        let (me, offers, inputs) = (self.own_node()?.map(|node| &node.name), self.identity.source.offers, self.inputs);
        let is_news = |id: &TargetId| {
            let is_ours = match offers {
                Offers::Packages(_) => id.is_set() && !inputs.choice.has.contains(id),
                Offers::Releases => !id.is_set() && id.can_be_followed(),
                Offers::Reboots => false,
            };
            is_ours && !inputs.offer.includes(id)
        };
        let begun = |entry: Round<'_>| {
            let round = entry.start.filter(|round| is_news(entry.id) && Some(&round.node) != me)?;
            (!matches!(entry.status, RoundStatus::Failed { .. })).then_some((round.began, round.nodes))
        };
        let mut news: Vec<_> = self.rounds()?.into_iter().filter_map(begun).collect();
        // The size of this pool is not known before it has a round of its own.
        news.extend(self.followed_entries()?.into_iter().filter_map(begun).map(|(began, _)| (began, u32::MAX)));
        if self.follows().is_some() {
            let approved = self.pool_orders()?.into_iter().flat_map(|orders| &orders.approved);
            news.extend(approved.filter(|round| is_news(&round.id)).map(|round| (round.approved, u32::MAX)));
        }
        Ok(news)
    }

    fn start_check(&mut self) -> Flow<Option<Wait>> {
        if !self.has_uptime(self.identity.source.earliest_check) {
            return Ok(Some(Wait::EarliestCheck));
        }
        self.memory.lists.retain(|_, list| list.is_ok());
        // What it stages may need discarding at once.
        self.used.extend([JobId::Discard, JobId::Choose].map(Used::Result));
        start(Job::Check(Check::new(self.state, self.inputs, self.memory, self.now.wall)))
    }
}
