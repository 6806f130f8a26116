//! Releases that have failed: banning one, keeping it off this host, and trying it again when an admin says so.

use super::{Action, Flow, Pass, act, save};
use crate::rollout::{
    node::{
        inputs::{Job, Run, Used},
        state::{Fallback, State, Turn},
    },
    source::{Offer, Withheld},
    status::wait::Wait,
    target::{Kind, Target},
    time::MINUTE,
};

impl Pass<'_> {
    /// A reboot without a version is blamed on the install that called for it.
    pub(super) fn ban_work(&self, turn: &Turn, reason: Option<&str>) -> Flow<()> {
        let id = if turn.work.is_kernel() { &turn.work.id } else { &turn.holder.node.target.id };
        self.edit_record(|record| record.ban(id, &turn.holder.node.name, reason))?;
        let retries = self.pool_record()?.map_or(0, |record| record.retries);
        let fallback = Some(Fallback { release: id.clone(), retries, reason: reason.map(Into::into) });
        if fallback == self.state.fallback { Ok(()) } else { save(State { fallback, ..self.state.clone() }) }
    }

    pub(super) fn ban_on(&mut self, target: &Target) -> Flow<Option<Wait>> {
        let by_pool = self.pool_record()?.and_then(|record| record.ban_on(target));
        // Such a ban may lift itself, so what stops the whole pool is named first.
        if by_pool.is_some_and(|ban| ban.until_verified)
            && let Some(stop) = self.pool_stop()?
        {
            return Ok(Some(stop));
        }
        let by_pool = by_pool.map(|ban| (ban.node.to_string(), ban.reason.clone()));
        let here = self.state.fallback.as_ref().filter(|fallback| fallback.release == target.id);
        let ban = by_pool.or(here.map(|fallback| ("this host".into(), fallback.reason.clone())));
        let ban = ban.map(|(by, reason)| {
            let boots_anyway = target.kind == Kind::Release && !self.inputs.offer.is_unstaged();
            Wait::Banned { target: target.clone(), by, reason, boots_anyway }
        });
        Ok(ban.or(self.rule_against(target)).or(self.ban_on_versions(target)?))
    }

    /// A ban lasts until an admin lifts it, even if the Lease is recreated meanwhile.
    pub(super) fn keep_own_ban(&mut self) -> Flow<()> {
        self.used.insert(Used::Retry);
        let Some(fallback) = &self.state.fallback else { return Ok(()) };
        if self.inputs.requests.retry || self.pool_record()?.is_some_and(|record| record.retries > fallback.retries) {
            let last_check = self.state.last_check.filter(|_| self.inputs.offer.has_ready(&fallback.release));
            let retry = Some(fallback.release.clone());
            return save(State { fallback: None, retry, last_check, ..self.state.clone() });
        }
        let Some(node) = self.own_node()?.filter(|_| self.inputs.offer.includes(&fallback.release)) else {
            return Ok(());
        };
        self.edit_record(|record| {
            record.ban(&fallback.release, &node.name, fallback.reason.as_deref());
            record.retries = fallback.retries;
        })
    }

    /// A release is unstaged while it is banned. A power cut would boot it, or an admin's next change would unlock it.
    pub(super) fn follow_ban_on_offer(&mut self) -> Flow<()> {
        let offered = self.state.pending.as_ref().map(|pending| &pending.target);
        let is_banned = offered.map_or(Ok(None), |target| self.ban_on(target))?.is_some();
        self.memory.banned_offer = offered.filter(|_| is_banned).map(|target| target.id.clone());
        let Some(target) = offered.filter(|_| !self.is_staging()) else { return Ok(()) };
        let source = self.identity.source;
        // Setting one aside marks this boot as good, as a check does.
        let can_discard = target.kind == Kind::LockedRelease
            || target.kind == Kind::Release && source.can_set_aside && self.has_uptime(source.earliest_check);
        if is_banned && can_discard && self.inputs.offer.has_ready(&target.id) {
            return self.discard();
        }
        let was_discarded = matches!(self.inputs.offer, Offer::Withheld(_, Withheld::Discarded));
        if !is_banned && was_discarded && self.state.last_check.is_some() {
            return save(State { last_check: None, ..self.state.clone() });
        }
        Ok(())
    }

    fn discard(&mut self) -> Flow<()> {
        let is_due = match self.inputs.jobs.get(&Job::Discard) {
            Some(&Run::Ended { at, .. }) => self.has_uptime(at + MINUTE),
            Some(Run::Running) => false,
            None => true,
        };
        if is_due { act(Action::Start(Job::Discard)) } else { Ok(()) }
    }
}
