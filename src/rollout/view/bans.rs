//! What forbids an update: a failure, or the admin's pins, bans and minimum age. A source is not trusted to obey them.

use super::{Read, View};
use crate::rollout::{
    names::NodeName,
    policy::Safeguard,
    pool::{Ban, MOST_BANS, RoundStatus},
    round::{Blame, Held, Lineage, Listed, Reason, Standing, Version},
    source::Offers,
    status::Wait,
    target::{Staged, Target, Update},
    time::after,
};

const THIS_HOST: &str = "this host";

impl View<'_> {
    pub fn ban_on(&self, target: &Target) -> Read<Option<Wait>> {
        let by_pool = self.pool_record()?.and_then(|record| record.ban_on(target));
        // Such a ban may lift itself, so what stops the whole pool is named first.
        if by_pool.is_some_and(|ban| ban.until_verified)
            && let Some(stop) = self.pool_stop()?
        {
            return Ok(Some(stop));
        }
        if let Some(Ban { reverted: Some(_), reason, .. }) = by_pool {
            return Ok(Some(Wait::Reverted { target: target.clone(), reason: reason.clone().unwrap_or_default() }));
        }
        let by_pool = by_pool.map(|ban| (ban.node.to_string(), ban.reason.clone()));
        let here = self.state.local_bans().find(|ban| ban.update == target.id);
        let ban = by_pool.or(here.map(|local_ban| (THIS_HOST.into(), local_ban.reason.clone())));
        let ban = ban.map(|(by, reason)| {
            let boots_anyway = target.staged() == Some(Staged::ForAnyBoot) && !self.inputs.offer.is_unstaged();
            Wait::Banned { target: target.clone(), by, reason, boots_anyway }
        });
        Ok(ban.or(self.rule_against(target)).or(self.ban_on_versions(target)?))
    }

    /// A ban on a set covers every set that would repeat it.
    fn ban_on_versions(&self, target: &Target) -> Read<Option<Wait>> {
        let (Some(list), Offers::Packages(scheme)) = (self.list_of(target), self.identity.source.offers) else {
            return Ok(None);
        };
        let waivers = self.waivers(target)?;
        let (guide, record) = (self.known_rounds(waivers)?, self.pool_record()?);
        let host = Lineage { installed: &self.inputs.choice.installed, scheme };
        if let Some((failure, _)) = guide.repeated_by(list, host).first() {
            let ban = record.iter().flat_map(|record| &record.failed).find(|ban| ban.update == *failure.list.id());
            let own = self.state.local_bans().find(|ban| ban.update == *failure.list.id());
            let reason = ban.map_or(own.map(|own| &own.reason), |ban| Some(&ban.reason));
            let (node, reason) = (failure.node, reason.cloned().flatten());
            return Ok(Some(Wait::Banned {
                target: target.clone(),
                by: node.to_string(),
                reason,
                boots_anyway: false,
            }));
        }
        let is_proven = guide.proves(list);
        let unread = self.package_rounds(waivers)?.into_iter().find_map(|(entry, _, list)| {
            let RoundStatus::Failed(ban) = entry.status else { return None };
            // A later node's failure may be in any version, proven or not. Under 0.1.0, such a node published no list.
            let binds = ban.listed || !is_proven && entry.start.is_some();
            let why = list.err().filter(|_| binds)?;
            Some(Wait::List { update: entry.label().into(), why, until: None })
        });
        Ok(unread)
    }

    fn rule_against(&self, target: &Target) -> Option<Wait> {
        let rules = &self.policy.rules;
        let release = rules.against_release(target).map(|reason| Held::release(&target.label, reason));
        let versions = self.list_of(target).into_iter().flat_map(|list| list.iter());
        // A source keeps the settings that its turn began with.
        let (exclude, installed) = (&self.policy.exclude, &self.inputs.choice.installed);
        let kubelet_limit = self.memory.offer.kubelet_limit.and_then(|limit| limit.version);
        let against = |version: &Version| {
            (rules.against_upgrade(version, installed))
                .or_else(|| exclude.against(version.name()))
                .or_else(|| exclude.against_step(version, installed))
                .or_else(|| exclude.against_skew(version, kubelet_limit))
        };
        let packages = versions.filter_map(|version| Some(Held::package(version, against(version)?)));
        let held: Vec<_> = release.into_iter().chain(packages).collect();
        (!held.is_empty()).then_some(Wait::HeldBack(held))
    }

    /// For a release. Packages have an age each, which only their source knows.
    pub fn too_young(&self, target: &Target) -> Read<Option<Wait>> {
        let min_age = self.policy.rules.min_age;
        if min_age.is_zero()
            || !matches!(target.update, Update::Release(_))
            || self.waivers(target)?.cover(Safeguard::MinAge)
        {
            return Ok(None);
        }
        let by_pool = self.rounds()?.into_iter().filter(|entry| *entry.id == target.id);
        let seen = by_pool
            .filter_map(|entry| entry.start?.seen)
            .chain(self.state.pending.as_ref().and_then(|pending| pending.found))
            .min();
        let of_age = after(seen.unwrap_or(self.now.shared()), min_age);
        let held = Held::release(&target.label, Reason::TooYoung(of_age));
        Ok((!self.has_reached(of_age)).then(|| Wait::HeldBack(vec![held])))
    }

    /// A failure could not be remembered. It stops no turn that has begun.
    pub fn full_list_of_bans(&self, target: &Target) -> Read<Option<Wait>> {
        let is_full = self.pool_record()?.is_some_and(|record| !record.has_room_for_ban());
        let is_full = is_full || self.state.local_bans().count() >= MOST_BANS;
        Ok((is_full && !target.is_admins_own()).then_some(Wait::TooManyBans))
    }

    /// The packages that failed here, for a host without a pool and for one whose pool does not know them.
    pub fn own_failed_rounds(&self) -> impl Iterator<Item = Listed> {
        self.state.local_bans().filter_map(|ban| {
            let standing = Standing::Failed(NodeName::new(THIS_HOST), Blame::All);
            Some(Listed { list: ban.list.clone()?, standing, is_own: true, seen: None })
        })
    }
}
