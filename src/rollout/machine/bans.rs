//! Releases that have failed: banning one, keeping it off this host, and trying it again when an admin says so.

use super::{Flow, Pass, save, start};
use crate::rollout::{
    job::{Job, JobId, JobResult},
    names::{NodeName, TargetId},
    node::{
        state::{LocalBan, PoolBans, State},
        turn::Turn,
    },
    observe::inputs::{Run, Used},
    pool::record::Record,
    round::{
        guide::{Blame, Listed, Standing},
        versions::of_package,
    },
    source::{Offer, Offers, Withheld},
    status::wait::Wait,
    target::{Staged, Target, Update},
    time::MINUTE,
};

const THIS_HOST: &str = "this host";

impl Pass<'_> {
    /// A node that was not the first has not published its packages, and a ban on them needs their list.
    pub(super) fn publish_failed_list(&self, turn: &Turn) -> Flow<()> {
        if let Some(list) = turn.list.as_ref().filter(|_| turn.pool.is_some() && turn.holder.round.is_none()) {
            // Without it, the ban still holds for the same set.
            let _: JobResult = self.publish(list)?;
        }
        Ok(())
    }

    /// A reboot without a version is blamed on the install that called for it.
    pub(super) fn ban_work(&self, turn: &Turn, reason: Option<&str>) -> Flow<()> {
        let id = if turn.work.update == Update::Kernel { &turn.work.id } else { &turn.holder.node.target.id };
        self.edit_record(|record| record.ban(id, &turn.holder.node.name, reason))?;
        let bans_lifted = self.pool_record()?.map_or(0, |record| record.bans_lifted);
        let local_ban = Some(LocalBan {
            update: id.clone(),
            bans_lifted,
            pool: turn.pool.clone(),
            reason: reason.map(Into::into),
            // A kernel that failed by itself leaves its packages installed.
            list: turn.list.clone().filter(|list| list.id() == id),
        });
        if local_ban == self.state.local_ban { Ok(()) } else { save(State { local_ban, ..self.state.clone() }) }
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
        let here = self.state.local_ban.as_ref().filter(|local_ban| local_ban.update == target.id);
        let ban = by_pool.or(here.map(|local_ban| (THIS_HOST.into(), local_ban.reason.clone())));
        let ban = ban.map(|(by, reason)| {
            let boots_anyway = target.staged() == Some(Staged::ForAnyBoot) && !self.inputs.offer.is_unstaged();
            Wait::Banned { target: target.clone(), by, reason, boots_anyway }
        });
        Ok(ban.or(self.rule_against(target)).or(self.ban_on_versions(target)?))
    }

    /// A failure could not be remembered. It stops no turn that has begun.
    pub(super) fn full_list_of_bans(&self, target: &Target) -> Flow<Option<Wait>> {
        let is_full = self.pool_record()?.is_some_and(|record| !record.has_room_for_ban());
        Ok((is_full && !target.is_admins_own()).then_some(Wait::TooManyBans))
    }

    /// The packages that failed here, for a host without a pool and for one whose pool does not know them.
    pub(super) fn own_failed_round(&self) -> Option<Listed> {
        let list = self.state.local_ban.as_ref()?.list.clone()?;
        let standing = Standing::Failed(NodeName::new(THIS_HOST), Blame::All);
        Some(Listed { list, standing, is_own: true, seen: None })
    }

    /// Every node remembers them, since the one that failed may be gone when the Lease is made again.
    pub(super) fn keep_pool_bans(&self) -> Flow<()> {
        let (Some(pool), Some(record)) = (self.pool(), self.pool_record()?) else { return Ok(()) };
        let lease = self.lease()?.revision.uid.clone();
        if let Some(known) = self.state.pool_bans.as_ref().filter(|known| known.pool == *pool && known.lease != lease) {
            self.edit_record(|record| record.restore_bans(&known.bans, known.bans_lifted))?;
        }
        // A ban that its node may yet lift is kept by that node's mark.
        let lasting = record.failed.iter().filter(|ban| !ban.until_verified || record.is_exempt(&ban.node));
        let bans: Vec<_> = lasting.cloned().collect();
        let pool_bans =
            (!bans.is_empty()).then(|| PoolBans { pool: pool.clone(), lease, bans_lifted: record.bans_lifted, bans });
        if pool_bans == self.state.pool_bans { Ok(()) } else { save(State { pool_bans, ..self.state.clone() }) }
    }

    /// Counts what is lifted by this pool's record, and drops the versions once the host is past one of them.
    fn updated(&self, local_ban: &LocalBan, record: Option<&Record>) -> LocalBan {
        let (mut updated, installed) = (local_ban.clone(), &self.inputs.choice.installed);
        if let Some(record) = record.filter(|_| local_ban.pool.is_some() && local_ban.pool.as_ref() != self.pool()) {
            (updated.pool, updated.bans_lifted) = (self.pool().cloned(), record.bans_lifted);
        }
        if let Offers::Packages(scheme) = self.identity.source.offers {
            let is_past = |failed| of_package(installed, failed).any(|own| scheme.is_newer(own, failed));
            updated.list = updated.list.filter(|_| !local_ban.list.iter().flat_map(|list| list.iter()).any(is_past));
        }
        updated
    }

    /// A ban lasts until an admin lifts it, even if the Lease is recreated meanwhile.
    pub(super) fn keep_own_ban(&mut self) -> Flow<()> {
        self.used.insert(Used::Retry);
        let Some(local_ban) = &self.state.local_ban else { return Ok(()) };
        let updated = self.updated(local_ban, self.pool_record()?);
        if updated != *local_ban && !self.inputs.requests.retry {
            return save(State { local_ban: Some(updated), ..self.state.clone() });
        }
        if self.inputs.requests.retry
            || self.pool_record()?.is_some_and(|record| record.bans_lifted > local_ban.bans_lifted)
        {
            let last_check = self.state.last_check.filter(|_| self.inputs.offer.has_ready(&local_ban.update));
            let retry = Some(local_ban.update.clone());
            return save(State { local_ban: None, retry, last_check, ..self.state.clone() });
        }
        let Some(node) = self.own_node()?.filter(|_| self.inputs.offer.includes(&local_ban.update)) else {
            return Ok(());
        };
        self.edit_record(|record| {
            if record.has_room_for_ban() {
                record.ban(&local_ban.update, &node.name, local_ban.reason.as_deref());
            }
            record.bans_lifted = local_ban.bans_lifted;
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
