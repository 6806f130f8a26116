//! When to check for updates.

use super::{Action, Flow, Pass, act, save};
use crate::rollout::{
    node::{
        inputs::{Job, JobResult, Run, Used},
        state::State,
    },
    policy::schedule,
    source::Offer,
    status::wait::Wait,
    time::MINUTE,
};
use std::time::Duration;

/// A failed check is not left until the next scheduled one, which may be a week away. The first repeats come sooner,
/// since the usual cause is a service or a network that is not up yet.
const CHECK_AGAIN_AT_LATEST: Duration = Duration::from_secs(15 * 60);

impl Pass<'_> {
    pub(super) fn is_staging(&self) -> bool {
        self.inputs.offer == Offer::Staging
            || [Job::Check, Job::Discard, Job::Choose].into_iter().any(|job| self.inputs.is_running(job))
    }

    /// Returns what holds up a check that is due.
    pub(super) fn check_on_schedule(&mut self) -> Flow<Option<Wait>> {
        let retry_at = match self.inputs.jobs.get(&Job::Check) {
            Some(Run::Running) => return Ok(None),
            Some(Run::Ended { result: JobResult::Done | JobResult::Installed { .. }, .. }) => {
                self.used.insert(Used::Result(Job::Check));
                self.memory.checks_failing_since = None;
                let reboots = self.state.reboots.as_of(self.now);
                return save(State { last_check: Some(self.now.wall), reboots, ..self.state.clone() });
            }
            Some(Run::Ended { result: JobResult::Deferred(_), at }) => Some(*at + MINUTE),
            Some(Run::Ended { result: JobResult::Failed(_), at }) => {
                let since = *self.memory.checks_failing_since.get_or_insert(*at);
                Some(*at + at.saturating_sub(since).clamp(MINUTE, CHECK_AGAIN_AT_LATEST))
            }
            None => None,
        };
        let due = match retry_at {
            Some(uptime) => self.has_uptime(uptime),
            None => {
                let (policy, last) = (self.policy, self.state.last_check);
                let offset = schedule::offset(self.identity.hash, policy.splay);
                self.has_reached_on_host(policy.schedule.next_check(last, self.now.wall, &policy.windows.zone, offset))
            }
        };
        // A download fails when the mirror has moved on, and a check is repeated until it works.
        let choice_failed =
            matches!(self.inputs.jobs.get(&Job::Choose), Some(Run::Ended { result: JobResult::Failed(_), .. }));
        if due || self.inputs.requests.check || choice_failed && retry_at.is_none() {
            self.start_check()
        } else {
            Ok(None)
        }
    }

    pub(super) fn check_for_new_round(&mut self) -> Flow<Option<Wait>> {
        if !self.inputs.jobs.contains_key(&Job::Check) && self.has_round_to_fetch()? {
            self.start_check()
        } else {
            Ok(None)
        }
    }

    fn start_check(&mut self) -> Flow<Option<Wait>> {
        if !self.has_uptime(self.identity.source.earliest_check) {
            return Ok(Some(Wait::EarliestCheck));
        }
        self.memory.lists.retain(|_, list| list.is_ok());
        // What it stages may need discarding at once.
        self.used.extend([Job::Discard, Job::Choose].map(Used::Result));
        act(Action::Start(Job::Check))
    }
}
