//! The pool's rounds, and their lists of versions.

use super::{Read, View};
use crate::rollout::{
    names::{Pool, TargetId},
    observe::RoundLists,
    policy::{Safeguard, Waivers},
    pool::{Round, RoundStatus, SoakEnd},
    round::{KnownRounds, List, Listed, NoList, Standing},
};
use std::time::Duration;

/// A list never changes, but one that could not be had may have been put back. A check asks at once.
const READ_AGAIN: Duration = Duration::from_secs(900);
type PackageRound<'a> = (Round<'a>, Standing, Result<List, NoList>);

impl<'a> View<'a> {
    /// `None` for a round that has lapsed.
    fn standing(&self, entry: &Round<'_>, waivers: Waivers) -> Option<Standing> {
        match entry.status {
            RoundStatus::Trying => Some(Standing::UnderWay),
            RoundStatus::AwaitingBoot { until } => (!self.has_reached(until)).then_some(Standing::UnderWay),
            RoundStatus::Verified { soak, .. } if self.soaks_until(soak, waivers).is_some() => Some(Standing::UnderWay),
            RoundStatus::Verified { .. } => Some(Standing::Proven),
            RoundStatus::Failed(ban) => Some(ban.standing()),
        }
    }

    /// The end of a soak that still holds this node back.
    pub fn soaks_until<'s>(&self, end: Option<SoakEnd<'s>>, waivers: Waivers) -> Option<SoakEnd<'s>> {
        // A verdict that is late changes what the wait says of its end.
        let is_over = |end: &SoakEnd<'_>| self.has_reached(end.expected()) && matches!(end, SoakEnd::At(_));
        end.filter(|end| !waivers.cover(Safeguard::Soak) && !is_over(end))
    }

    /// The pool's rounds for this kind of machine, but for the one that this node holds a slot for.
    pub fn rounds(&self) -> Read<Vec<Round<'a>>> {
        let (Some(record), Some(node)) = (self.pool_record()?, self.own_node()?) else { return Ok(Vec::new()) };
        let is_own = |entry: &Round<'_>| entry.status == RoundStatus::Trying && entry.first_node() == Some(&node.name);
        Ok(record.rounds_for(Some(&self.machine_kind(node)), self.policy.soak).filter(|entry| !is_own(entry)).collect())
    }

    pub fn package_rounds(&self, waivers: Waivers) -> Read<Vec<PackageRound<'a>>> {
        let lists = self.round_lists()?;
        let known = self.rounds()?.into_iter().filter_map(|entry| {
            let list = lists.get(entry.id)?.clone().map_err(|(why, _)| why);
            Some((entry, self.standing(&entry, waivers)?, list))
        });
        Ok(known.collect())
    }

    /// Those of this pool, and of the pools that it follows.
    pub fn round_lists(&self) -> Read<&RoundLists> {
        if let Some(lists) = self.lists.get() {
            return Ok(lists);
        }
        let own = self.rounds()?.into_iter().map(|entry| entry.id.clone()).filter(TargetId::is_set).collect();
        let followed =
            self.followed()?.unwrap_or_default().into_iter().map(|(pool, record)| (pool, record.listed_sets()));
        let wanted: Vec<(Pool, Vec<TargetId>)> =
            self.pool().cloned().zip(Some(own)).into_iter().chain(followed).collect();
        let is_wanted = |id: &TargetId| wanted.iter().any(|(_, sets)| sets.contains(id));
        let uptime = self.now.uptime;
        let mut lists = self.memory.lists.clone();
        lists.retain(|id, list| is_wanted(id) && !matches!(list, Err((_, at)) if *at + READ_AGAIN <= uptime));
        // Whoever has the same set pending knows its list, whatever the cluster has.
        let pending = self.inputs.choice.list.iter().filter(|list| is_wanted(list.id()));
        lists.extend(pending.map(|list| (list.id().clone(), Ok(list.clone()))));
        for (pool, mut sets) in wanted {
            sets.retain(|id| !lists.contains_key(id));
            if !sets.is_empty() {
                let read = self.published_lists(&pool, sets)?.clone().into_iter();
                lists.extend(read.map(|(id, list)| (id, list.map_err(|why| (why, uptime)))));
            }
        }
        Ok(self.lists.get_or_init(|| lists))
    }

    pub fn known_rounds(&self, waivers: Waivers) -> Read<KnownRounds> {
        let me = self.own_node()?.map(|node| &node.name);
        let listed = |(entry, standing, list): PackageRound<'_>| {
            let (is_own, seen) = (entry.first_node() == me, entry.start.and_then(|round| round.seen));
            Some(Listed { list: list.ok()?, standing, is_own, seen })
        };
        let mut rounds: Vec<_> = self.package_rounds(waivers)?.into_iter().filter_map(listed).collect();
        let is_unknown = |own: &Listed| !rounds.iter().any(|round| round.list == own.list);
        let own: Vec<_> = self.own_failed_rounds().filter(is_unknown).collect();
        rounds.extend(own);
        // The record's order changes whenever a proof is used, and that is no reason to choose again.
        rounds.sort_by(|left, right| left.list.id().cmp(right.list.id()));
        let lot = self.pool().map(|_| self.lease()).transpose()?.map(|lease| lease.revision.uid.clone());
        Ok(KnownRounds {
            rounds,
            ring: self.ring(waivers)?,
            waives_age: waivers.cover(Safeguard::MinAge),
            lot,
            urgent: None,
            revert: None,
            kubelet_limit: self.memory.offer.kubelet_limit.and_then(|limit| limit.version),
        })
    }
}
