//! A node without a slot: work out whether an update is wanted.

use super::{Flow, Pass, Step, save};
use crate::rollout::{
    node::state::{Backoff, Pending, State},
    source::Offer,
    status::wait::Wait,
    target::{Staged, Target, Update},
};
use jiff::Timestamp;

impl Pass<'_> {
    pub(super) fn idle(&mut self) -> Flow {
        self.forget_cleared_trigger()?;
        self.track_offer()?;
        self.end_backoff_on_request()?;
        if self.policy.pool.is_some() && self.memory.state_lost {
            // A check makes update-engine bless the running release, which may still be on trial.
            self.adopt_mark()?;
            self.memory.state_lost = false;
        }
        let late_check = self.check_on_schedule()?;
        if self.policy.pool.is_some() {
            self.adopt_mark()?;
            self.return_strays_when_due()?;
            self.follow_pool_label()?;
            self.follow_policy()?;
            self.clear_ended_pauses()?;
            self.publish_static_pods()?;
            self.clear_leftovers()?;
            self.report_overdue_peers()?;
            self.keep_pool_bans()?;
            self.give_up_unbooted()?;
            self.follow_own_soak()?;
        }
        self.keep_boot_default()?;
        // First, since a check keeps what this says.
        self.keep_staged_release()?;
        let late_check = late_check.or(self.check_for_news()?);
        self.end_backoff_in_emergency()?;
        self.end_backoff_on_new_budget()?;
        self.ask_about_lost_rounds()?;
        self.guide_source()?;
        self.note_rounds_for_followers()?;
        self.keep_own_ban()?;
        self.follow_ban_on_offer()?;
        match self.wanted()? {
            Some(pending) => self.apply(&pending),
            None => self.rest(late_check),
        }
    }

    fn rest(&mut self, late_check: Option<Wait>) -> Flow {
        self.leave_queue()?;
        if self.policy.pool.is_some() {
            self.check_overdue_holders()?;
        }
        if let Some(wait) = self.follow_policy()?.or(self.followed()?.err()).or(late_check) {
            return self.wait(wait);
        }
        match &self.inputs.offer {
            _ if self.is_staging() => self.wait(Wait::Staging),
            Offer::Unknown => self.wait(Wait::Source),
            offer => match offer.targets().first() {
                Some(stuck) => self.wait(Wait::StuckTrigger(stuck.clone())),
                None => Err(Step::Wait { wait: self.held_back().map(Box::new), within: self.within }),
            },
        }
    }

    /// Not before verification is over: a boot script may set the trigger again just after we have seen it clear.
    fn forget_cleared_trigger(&self) -> Flow<()> {
        let offer = &self.inputs.offer;
        if matches!(offer, Offer::Unknown | Offer::Staging) || self.state.handled.iter().all(|id| offer.includes(id)) {
            return Ok(());
        }
        let handled = self.state.handled.iter().filter(|id| offer.includes(id)).cloned().collect();
        save(State { handled, ..self.state.clone() })
    }

    fn track_offer(&self) -> Flow<()> {
        let offer @ (Offer::Known(_) | Offer::Withheld(..)) = &self.inputs.offer else { return Ok(()) };
        let targets = offer.targets().iter().filter(|target| !self.state.handled.contains(&target.id));
        // In an emergency, the reboot that its fix calls for goes before any other install.
        let is_emergency = self.inputs.guide.as_ref().is_some_and(|guide| guide.urgent.is_some());
        let can_wait = self.inputs.choice.is_for_later || is_emergency && !self.inputs.choice.is_urgent;
        let target = targets.min_by_key(|target| {
            (self.memory.banned_kernel.as_ref() == Some(&target.id), target.is_install() && can_wait)
        });
        // A newer update does not send a node to the back of the queue. But a reboot without a version is proven by the time
        // it was found, which must not be that of the packages before it.
        let known = self.state.pending.as_ref().filter(|pending| !pending.by_host_clock || self.now.api.is_none());
        let known = known.filter(|pending| !pending.target.is_install() || target.is_none_or(Target::is_install));
        let first_seen = (self.now.shared(), self.policy.pool.is_some() && self.now.api.is_none());
        let (since, by_host_clock) = known.map_or(first_seen, |pending| (pending.since, pending.by_host_clock));

        let pending = target.map(|target| {
            let same = known.filter(|pending| pending.target.id == target.id);
            // Only a release has its age taken from here.
            let found = matches!(target.update, Update::Release(_))
                .then(|| same.and_then(|pending| pending.found).unwrap_or(self.now.shared()));
            Pending {
                target: target.clone(),
                since,
                by_host_clock,
                found,
                is_kept: same.is_some_and(|pending| pending.is_kept),
            }
        });
        if pending == self.state.pending { Ok(()) } else { save(State { pending, ..self.state.clone() }) }
    }

    /// An admin who asks for a check or a reboot has fixed the cause, or is in a hurry.
    fn end_backoff_on_request(&self) -> Flow<()> {
        self.end_backoff_from_before(if self.inputs.requests.check {
            Some(Timestamp::MAX)
        } else {
            self.memory.request_seen
        })
    }

    fn end_backoff_in_emergency(&mut self) -> Flow<()> {
        let since = self.emergency()?.map(|emergency| emergency.since);
        self.end_backoff_from_before(since)
    }

    fn end_backoff_on_new_budget(&mut self) -> Flow<()> {
        let Some(backoff) = self.state.backoff.as_ref().filter(|backoff| self.now.shared() < backoff.until) else {
            return Ok(());
        };
        let has_changed = self.has_budget_changed(backoff)?;
        self.end_backoff_from_before(has_changed.then_some(Timestamp::MAX))
    }

    fn end_backoff_from_before(&self, request: Option<Timestamp>) -> Flow<()> {
        let is_older = |backoff: &&Backoff| backoff.until > backoff.from && Some(backoff.from) < request;
        let Some(backoff) = self.state.backoff.as_ref().filter(is_older) else { return Ok(()) };
        save(State { backoff: Some(Backoff { until: backoff.from, ..backoff.clone() }), ..self.state.clone() })
    }

    /// A requested reboot carries the staged update with it, unless that would not reboot or must not be booted.
    pub(super) fn wanted(&mut self) -> Flow<Option<Pending>> {
        let (staged, maintenance) = (self.state.pending.clone(), self.maintenance()?);
        if maintenance.is_none() && self.reboot_request()?.is_none() {
            self.memory.request_seen = None;
            return Ok(staged);
        }
        let since = *self.memory.request_seen.get_or_insert(self.now.shared());
        if let Some(maintenance) = maintenance {
            return Ok(Some(Pending::new(maintenance.target(), since)));
        }
        // The request may have to wait for a window that an emergency waives.
        if let Some(install) =
            staged.as_ref().filter(|pending| pending.target.is_install() && !self.inputs.choice.is_for_later)
            && self.waivers(&install.target)?.of_pool.is_some()
        {
            return Ok(staged);
        }
        let must_wait = match &staged {
            Some(pending) => self.too_young(pending)?.is_some() || self.ring_wait(&pending.target)?.is_some(),
            None => false,
        };
        let rides_along = |pending: &Pending| match pending.target.update {
            _ if self.inputs.offer.is_unstaged() || self.memory.banned_kernel.as_ref() == Some(&pending.target.id) => {
                false
            }
            Update::Release(Staged::Locked) | Update::Deployment(Staged::Locked) => {
                self.memory.banned_offer.is_none() && !must_wait
            }
            Update::Release(_) | Update::Deployment(_) | Update::Kernel | Update::Reboot => true,
            Update::Request | Update::Maintenance | Update::Packages | Update::LivePackages => false,
        };
        let request = Pending::new(Target::requested(), since);
        let kernel = self.kernel_of_next_boot().map(|kernel| Pending::new(kernel.clone(), since));
        Ok(Some(staged.filter(rides_along).or(kernel).unwrap_or(request)))
    }
}
