//! A node without a slot: work out whether an update is wanted.

mod backoff;
mod checking;
mod peers;
mod record;
mod source;
mod watching;

use super::{Flow, Pass, Step, save};
use crate::rollout::{
    node::{Pending, State},
    source::Offer,
    status::Wait,
    target::{Target, Update},
};

impl Pass<'_> {
    pub fn idle(&mut self) -> Flow {
        self.forget_cleared_trigger()?;
        self.track_offer()?;
        self.end_backoff_on_request()?;
        if self.policy.pool.is_some() && self.memory.state_lost {
            // A check makes update-engine bless the running release, which may still be on trial.
            self.adopt_mark()?;
            self.view.memory.state_lost = false;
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
            self.watch_own_health()?;
            self.take_back_excuses()?;
            self.end_overdue_soaks()?;
            self.hold_suspect_rounds()?;
        }
        self.keep_boot_default()?;
        // First, since a check keeps what this says.
        self.keep_staged_release()?;
        let late_check = late_check.or(self.check_for_news()?);
        self.end_backoff_in_emergency()?;
        self.end_backoff_on_new_budget()?;
        self.ask_about_lost_rounds()?;
        self.guide_source()?;
        self.view.memory.for_followers = self.for_followers()?;
        self.keep_own_ban()?;
        self.follow_ban_on_offer()?;
        self.view.memory.request_seen = self.request_seen()?;
        self.view.memory.offer.leaving = self.release_to_leave()?;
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
        if let Some(wait) = self.unusable_policy()?.or(self.followed()?.err()).or(late_check) {
            return self.wait(wait);
        }
        match &self.inputs.offer {
            _ if self.is_staging() => self.wait(Wait::Staging),
            Offer::Unknown => self.wait(Wait::Source),
            offer => match offer.targets().first() {
                Some(stuck) => self.wait(Wait::StuckTrigger(stuck.clone())),
                None => Err(Step::Wait {
                    wait: self.own_trouble().or(self.held_back()).map(Box::new),
                    within: self.alarm.get(),
                }),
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
            let is_banned = self.memory.offer.banned_kernel.as_ref() == Some(&target.id);
            // A reboot leaves nothing to restart.
            (!target.is_revert(), is_banned, target.is_install() && can_wait, target.update == Update::Restart)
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

    /// The daemon makes its configuration again from what is saved here.
    fn follow_pool_label(&mut self) -> Flow<()> {
        let Some(key) = &self.policy.pool_label else { return Ok(()) };
        let labelled_pool = self.node()?.pool_by_label(key);
        if labelled_pool != self.state.labelled_pool {
            // The old pool may be gone, and a place in its queue is only a head start.
            self.view.memory.queue.leave();
            if self.lease().is_ok() {
                self.leave_queue()?;
            }
            return save(State { labelled_pool, ..self.state.clone() });
        }
        // Going by `rollout.pool` meanwhile could miss the freeze of the pool that was meant.
        labelled_pool.map_or_else(|| self.wait(Wait::PoolLabel(key.clone())), |_| Ok(()))
    }
}
