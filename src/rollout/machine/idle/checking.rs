//! When to check for updates.

use crate::rollout::{
    job::{Check, Job, JobError, JobId},
    machine::{Flow, Pass, save, start},
    node::State,
    observe::{Run, Used},
    policy::schedule,
    status::Wait,
    text::one_line,
    time::{MINUTE, SECOND, after, between},
};
use jiff::Timestamp;
use std::time::Duration;

/// A failed check is not left until the next scheduled one, which may be a week away. The first repeats come sooner,
/// since the usual cause is a service or a network that is not up yet.
const CHECK_AGAIN_AT_LATEST: Duration = Duration::from_secs(15 * 60);

impl Pass<'_> {
    /// Returns what holds up a check that is due.
    pub fn check_on_schedule(&mut self) -> Flow<Option<Wait>> {
        let retry_at = match self.inputs.jobs.get(&JobId::Check) {
            Some(Run::Running) => return Ok(None),
            Some(Run::Ended { result: Ok(_), .. }) => {
                self.used.insert(Used::Result(JobId::Check));
                self.view.memory.checks_failing_since = None;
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
                let since = *self.view.memory.checks_failing_since.get_or_insert(*at);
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

    /// Checks out of schedule when the cluster has news that the last check was too early for.
    pub fn check_for_news(&mut self) -> Flow<Option<Wait>> {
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

    fn start_check(&mut self) -> Flow<Option<Wait>> {
        if !self.has_uptime(self.identity.source.earliest_check) {
            return Ok(Some(Wait::EarliestCheck));
        }
        self.remember_reads();
        self.view.memory.lists.retain(|_, list| list.is_ok());
        // What it stages may need discarding at once.
        self.used.extend([JobId::Discard, JobId::Choose].map(Used::Result));
        start(Job::Check(Check::new(self.state, self.inputs, self.memory, self.now.wall)))
    }
}
