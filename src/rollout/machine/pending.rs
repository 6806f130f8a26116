//! A node without a slot: look for updates on schedule, and work out whether one is wanted.

use super::{Action, Flow, Pass, Step, act, save};
use crate::rollout::{
    footprint::Timing,
    memory::{Job, JobResult, Run},
    schedule,
    state::{Backoff, Pending, State},
    target::{Kind, Offer, Target},
    time::MINUTE,
    wait::Wait,
};
use std::time::Duration;

/// A failed look is not left until the next scheduled one, which may be a week away. The first repeats come sooner,
/// since the usual cause is a service or a network that is not up yet.
const LOOK_AGAIN_AT_LATEST: Duration = Duration::from_secs(15 * 60);

impl Pass<'_> {
    pub(super) fn unheld(&mut self) -> Flow {
        self.forget_cleared_trigger()?;
        self.track_offer()?;
        self.end_backoff_on_request()?;
        if self.policy.pool.is_some() && self.memory.amnesia {
            // A look makes update-engine bless the running release, which may still be on trial.
            self.adopt_mark()?;
            self.memory.amnesia = false;
        }
        self.look_on_schedule()?;
        if self.policy.pool.is_some() {
            self.adopt_mark()?;
            self.tidy_up()?;
            self.report_overdue_peers()?;
        }
        self.keep_own_ban()?;
        match self.wanted()? {
            Some((pending, timing)) => self.apply(&pending, timing),
            None => self.rest(),
        }
    }

    fn rest(&mut self) -> Flow {
        self.leave_queue()?;
        if self.policy.pool.is_some() {
            self.patrol_for_the_overdue()?;
        }
        match &self.memory.offer {
            _ if self.is_staging() => self.wait(Wait::Staging),
            Offer::Unknown => self.wait(Wait::Source),
            offer => match offer.targets().first() {
                Some(stuck) => self.wait(Wait::StuckTrigger(stuck.clone())),
                None => Err(Step::Wait { wait: None, within: self.within }),
            },
        }
    }

    pub(super) fn is_staging(&self) -> bool {
        self.memory.offer == Offer::Staging || self.memory.jobs.get(&Job::Look) == Some(&Run::Running)
    }

    /// Not before verification is over: a boot script may set the trigger again just after we have seen it clear.
    fn forget_cleared_trigger(&self) -> Flow<()> {
        let offer = &self.memory.offer;
        if !matches!(offer, Offer::Known(_)) || self.state.spent.iter().all(|id| offer.includes(id)) {
            return Ok(());
        }
        let spent = self.state.spent.iter().filter(|id| offer.includes(id)).cloned().collect();
        save(State { spent, ..self.state.clone() })
    }

    fn track_offer(&self) -> Flow<()> {
        let Offer::Known(targets) = &self.memory.offer else { return Ok(()) };
        // A newer update does not send a node to the back of the queue.
        let since = self.state.pending.as_ref().map_or(self.now.wall, |pending| pending.since);
        let target = targets.iter().find(|target| !self.state.spent.contains(&target.id));
        let pending = target.map(|target| Pending { target: target.clone(), since });
        if pending == self.state.pending { Ok(()) } else { save(State { pending, ..self.state.clone() }) }
    }

    /// An admin who asks for a check or a reboot has mended the cause, or is in a hurry.
    fn end_backoff_on_request(&self) -> Flow<()> {
        let Some(backoff) = self.state.backoff.as_ref().filter(|backoff| backoff.until > backoff.from) else {
            return Ok(());
        };
        if !self.memory.requests.check && self.memory.request_seen.is_none_or(|seen| seen <= backoff.from) {
            return Ok(());
        }
        save(State { backoff: Some(Backoff { until: backoff.from, ..backoff.clone() }), ..self.state.clone() })
    }

    fn look_on_schedule(&mut self) -> Flow<()> {
        let retry_at = match self.memory.jobs.get(&Job::Look) {
            Some(Run::Running) => return Ok(()),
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
        if due || self.memory.requests.check { act(Action::Start(Job::Look)) } else { Ok(()) }
    }

    /// A ban lasts until an admin lifts it, even if the Lease is recreated meanwhile.
    fn keep_own_ban(&mut self) -> Flow<()> {
        let asked = std::mem::take(&mut self.memory.requests.retry);
        let Some(fallback) = &self.state.fallback else { return Ok(()) };
        if asked || self.policy.pool.is_some() && self.record()?.retries > fallback.retries {
            return save(State { fallback: None, ..self.state.clone() });
        }
        if self.policy.pool.is_none() || !self.memory.offer.includes(&fallback.release) {
            return Ok(());
        }
        let name = &self.node()?.name;
        self.edit_record(|record| {
            record.ban(&fallback.release, name);
            record.retries = fallback.retries;
        })
    }

    /// A requested reboot carries the staged update with it, unless that would not reboot or must not be booted.
    pub(super) fn wanted(&mut self) -> Flow<Option<(Pending, Timing)>> {
        let staged = self.state.pending.clone();
        let banned = match &staged {
            Some(pending) => self.ban_on(&pending.target)?.is_some(),
            None => false,
        };
        self.memory.offer_banned = banned;
        let Some(timing) = self.reboot_request()? else {
            self.memory.request_seen = None;
            return Ok(staged.map(|pending| (pending, Timing::InWindow)));
        };
        let since = *self.memory.request_seen.get_or_insert(self.now.wall);
        let rides_along = |pending: &Pending| match pending.target.kind {
            Kind::Release | Kind::Trigger => true,
            Kind::LockedRelease => !banned,
            Kind::Request | Kind::Packages | Kind::LivePackages => false,
        };
        Ok(Some((staged.filter(rides_along).unwrap_or(Pending { target: Target::requested(), since }), timing)))
    }
}
