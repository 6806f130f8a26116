//! When to look for updates.

use super::{Action, Flow, Pass, act, save};
use crate::rollout::{
    memory::{Job, JobResult, Run},
    schedule,
    source::Offer,
    state::State,
    time::MINUTE,
    wait::Wait,
};
use std::time::Duration;

/// A failed look is not left until the next scheduled one, which may be a week away. The first repeats come sooner,
/// since the usual cause is a service or a network that is not up yet.
const LOOK_AGAIN_AT_LATEST: Duration = Duration::from_secs(15 * 60);

impl Pass<'_> {
    pub(super) fn is_staging(&self) -> bool {
        let is_running = |job| self.memory.jobs.get(&job) == Some(&Run::Running);
        self.memory.offer == Offer::Staging || is_running(Job::Look) || is_running(Job::Discard)
    }

    /// Returns what holds up a look that is due.
    pub(super) fn look_on_schedule(&mut self) -> Flow<Option<Wait>> {
        let retry_at = match self.memory.jobs.get(&Job::Look) {
            Some(Run::Running) => return Ok(None),
            Some(Run::Ended { result: JobResult::Done | JobResult::Installed { .. }, .. }) => {
                self.memory.jobs.remove(&Job::Look);
                self.memory.looks_failing_since = None;
                return save(State { last_look: Some(self.now.wall), ..self.state.clone() });
            }
            Some(Run::Ended { result: JobResult::Deferred(_), at }) => Some(*at + MINUTE),
            Some(Run::Ended { result: JobResult::Failed(_), at }) => {
                let since = *self.memory.looks_failing_since.get_or_insert(*at);
                Some(*at + at.saturating_sub(since).clamp(MINUTE, LOOK_AGAIN_AT_LATEST))
            }
            None => None,
        };
        let due = match retry_at {
            Some(uptime) => self.has_uptime(uptime),
            None => {
                let (policy, last) = (self.policy, self.state.last_look);
                let offset = schedule::offset(self.identity.hash, policy.splay);
                self.has_reached(policy.schedule.next_look(last, self.now.wall, &policy.windows.zone, offset))
            }
        };
        if !due && !self.memory.requests.check {
            return Ok(None);
        }
        if !self.has_uptime(self.identity.source.earliest_look) {
            return Ok(Some(Wait::EarliestLook));
        }
        // What it stages may need discarding at once.
        self.memory.jobs.retain(|job, run| *job != Job::Discard || *run == Run::Running);
        act(Action::Start(Job::Look))
    }
}
