//! Keeping the source and the boot loader in step with the pool, between turns.

use crate::rollout::{
    job::{Job, JobId},
    machine::{Flow, Pass, save, start},
    names::TargetId,
    node::{Pending, State},
    observe::{Outdated, Run, Used},
    policy::Waivers,
    pool::{Round, RoundStatus},
    round::{KnownRounds, Urgent},
    source::{BootOrder, Offer, Offers, Withheld},
    status::{RingWait, Wait},
    target::{Staged, Update},
    time::MINUTE,
};
use std::time::Duration;

impl Pass<'_> {
    /// If each newer release replaced the staged one, daily releases would never outlast a soak or come of age.
    pub fn keep_staged_release(&mut self) -> Flow<()> {
        let followed = self.followed_rounds(Waivers::NONE)?.into_iter().map(|round| round.id);
        self.view.memory.offer.followed_releases = followed.filter(|id| !id.is_set()).collect();
        let Some(pending) =
            self.state.pending.as_ref().filter(|pending| matches!(pending.target.update, Update::Release(_)))
        else {
            self.view.memory.offer.outdated = Outdated::No;
            return Ok(());
        };
        let is_in_round = (self.rounds()?.iter())
            .any(|entry| *entry.id == pending.target.id && !matches!(entry.status, RoundStatus::Failed { .. }));
        let is_followed = self.memory.offer.followed_releases.contains(&pending.target.id);
        let ring_wait = self.ring_wait(&pending.target)?.map(|(wait, _)| wait);
        let is_banned_there = matches!(ring_wait, Some(Wait::Ring(RingWait::Banned { .. })));
        let began_later = |entry: &Round<'_>| entry.start.is_some_and(|round| Some(round.began) > pending.found);
        let was_skipped = !is_followed && self.followed_entries()?.iter().any(began_later);
        let emergency = self.emergency()?;
        let for_other = emergency.filter(|emergency| emergency.names_other_release(&pending.target));
        self.view.memory.offer.outdated = match for_other {
            Some(emergency) if self.last_check_by_shared_clock() < Some(emergency.since) => Outdated::ByEmergency,
            _ if is_banned_there || was_skipped => Outdated::ByFollowedPool,
            _ => Outdated::No,
        };
        // An emergency is about the newest.
        let is_urgent = emergency.is_some_and(|emergency| emergency.packages.is_empty());
        let must_wait = !is_urgent && (is_in_round || !self.policy.rules.min_age.is_zero());
        let is_unwanted = self.memory.offer.banned.is_some() || is_banned_there || for_other.is_some();
        let is_kept = !is_unwanted && (is_followed || must_wait);
        if is_kept == pending.is_kept {
            return Ok(());
        }
        save(State { pending: Some(Pending { is_kept, ..pending.clone() }), ..self.state.clone() })
    }

    /// Has the source choose again whenever a round has moved on, or a version has come of age.
    pub fn guide_source(&mut self) -> Flow<()> {
        if !matches!(self.identity.source.offers, Offers::Packages(_)) || self.inputs.is_running(JobId::Choose) {
            return Ok(());
        }
        self.view.memory.offer.kubelet_limit = self.kubelet_limit()?;
        let urgent = match self.emergency()? {
            Some(emergency) => {
                Some(Urgent { packages: emergency.packages.clone(), guide: self.known_rounds(Waivers::EXPEDITE)? })
            }
            None => None,
        };
        let revert = self.revert()?.cloned();
        let rounds = KnownRounds { urgent: urgent.map(Box::new), revert, ..self.known_rounds(Waivers::NONE)? };
        let has_expired = self.inputs.choice.expiry().is_some_and(|expiry| self.has_reached_on_host(expiry));
        if has_expired || self.inputs.guide.as_ref() != Some(&rounds) {
            return start(Job::Choose(rounds.into()));
        }
        Ok(())
    }

    /// Between turns. A newer kernel is untried or banned, and a power cut must not boot it.
    pub fn keep_boot_default(&mut self) -> Flow<()> {
        let (true, Offer::Known(targets)) = (self.has_packages(), &self.inputs.offer) else { return Ok(()) };
        let (order, other) =
            match self.policy.health.rollback && targets.iter().any(|target| target.update == Update::Kernel) {
                true => (BootOrder::Running, BootOrder::Usual),
                false => (BootOrder::Usual, BootOrder::Running),
            };
        self.used.insert(Used::Result(JobId::Boot(other)));
        let is_kept_out = self.is_kernel_kept_out();
        let kernel =
            targets.iter().find(|target| target.update == Update::Kernel && is_kept_out && order == BootOrder::Running);
        let is_banned = kernel
            .map_or(Ok(None), |kernel| self.ban_on(kernel))?
            .is_some_and(|wait| matches!(wait, Wait::Banned { .. } | Wait::Reverted { .. }));
        let banned = kernel.filter(|_| is_banned).map(|kernel| kernel.id.clone());
        if std::mem::replace(&mut self.view.memory.offer.banned_kernel, banned.clone()) != banned {
            self.wake_within(Duration::ZERO);
        }
        let is_due = match self.inputs.jobs.get(&JobId::Boot(order)) {
            Some(&Run::Ended { result: Err(_), at }) => self.has_uptime(at + 5 * MINUTE),
            Some(Run::Ended { .. } | Run::Running) => false,
            None => true,
        };
        if is_due { start(Job::Boot(order)) } else { Ok(()) }
    }

    /// A release is unstaged while it is banned. A power cut would boot it, or an admin's next change would unlock it.
    pub fn follow_ban_on_offer(&mut self) -> Flow<()> {
        let offered = self.state.pending.as_ref().map(|pending| &pending.target);
        let is_banned = offered.map_or(Ok(None), |target| self.ban_on(target))?.is_some();
        self.view.memory.offer.banned = offered.filter(|_| is_banned).map(|target| target.id.clone());
        let Some(target) = offered.filter(|_| !self.is_staging()) else { return Ok(()) };
        let source = self.identity.source;
        // Setting one aside marks this boot as good, as a check does.
        let can_discard = target.staged() == Some(Staged::Locked)
            || target.staged() == Some(Staged::ForAnyBoot)
                && source.can_set_aside
                && self.has_uptime(source.earliest_check);
        if is_banned && can_discard && self.inputs.offer.has_ready(&target.id) {
            return self.discard(&target.id);
        }
        let was_discarded = matches!(self.inputs.offer, Offer::Withheld(_, Withheld::Discarded));
        if !is_banned && was_discarded && self.state.last_check.is_some() {
            return save(State { last_check: None, ..self.state.clone() });
        }
        Ok(())
    }

    fn discard(&mut self, release: &TargetId) -> Flow<()> {
        let is_due = match self.inputs.jobs.get(&JobId::Discard) {
            Some(&Run::Ended { at, .. }) => self.has_uptime(at + MINUTE),
            Some(Run::Running) => false,
            None => true,
        };
        if is_due { start(Job::Discard(release.clone())) } else { Ok(()) }
    }
}
