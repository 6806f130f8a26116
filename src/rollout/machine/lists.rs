//! The lists of the pool's rounds: reading them, publishing our own, and passing them on to the source.

use super::{Flow, Pass, start};
use crate::rollout::{
    job::{Job, JobId, JobResult},
    names::{Pool, TargetId},
    node::{stage::Retry, turn::Turn},
    policy::waivers::{Safeguard, Waivers},
    pool::rounds::{Round, RoundStatus},
    round::{
        guide::{KnownRounds, Listed, Standing, Urgent},
        versions::{List, NoList},
    },
    source::Offers,
};
use jiff::Timestamp;
use std::time::Duration;

/// A list never changes, but one that could not be had may have been put back. A check asks at once.
const READ_AGAIN: Duration = Duration::from_secs(900);

type PackageRound<'a> = (Round<'a>, Standing, Result<List, NoList>);

impl<'a> Pass<'a> {
    /// `None` for a round that has lapsed.
    pub(super) fn standing(&mut self, entry: &Round<'_>, waivers: Waivers) -> Option<Standing> {
        match entry.status {
            RoundStatus::Trying => Some(Standing::UnderWay),
            RoundStatus::AwaitingBoot { until } => (!self.has_reached(until)).then_some(Standing::UnderWay),
            RoundStatus::Verified { soaked, .. } if self.soaks_until(soaked, waivers).is_some() => {
                Some(Standing::UnderWay)
            }
            RoundStatus::Verified { .. } => Some(Standing::Proven),
            RoundStatus::Failed(ban) => Some(ban.standing()),
        }
    }

    /// The end of a soak that still holds this node back.
    pub(super) fn soaks_until(&mut self, end: Option<Timestamp>, waivers: Waivers) -> Option<Timestamp> {
        end.filter(|&end| !waivers.cover(Safeguard::Soak) && !self.has_reached(end))
    }

    /// The pool's rounds, but for the one that this node holds a slot for.
    pub(super) fn rounds(&self) -> Flow<Vec<Round<'a>>> {
        let (Some(record), Some(node)) = (self.pool_record()?, self.own_node()?) else { return Ok(Vec::new()) };
        let is_own = |entry: &Round<'_>| entry.status == RoundStatus::Trying && entry.first_node() == Some(&node.name);
        Ok(record.rounds(self.policy.soak).filter(|entry| !is_own(entry)).collect())
    }

    pub(super) fn package_rounds(&mut self, waivers: Waivers) -> Flow<Vec<PackageRound<'a>>> {
        self.read_lists()?;
        let known = self.rounds()?.into_iter().filter_map(|entry| {
            let list = self.memory.lists.get(entry.id)?.clone().map_err(|(why, _)| why);
            Some((entry, self.standing(&entry, waivers)?, list))
        });
        Ok(known.collect())
    }

    /// Those of this pool, and of the pools that it follows.
    pub(super) fn read_lists(&mut self) -> Flow<()> {
        let own = self.rounds()?.into_iter().map(|entry| entry.id.clone()).filter(TargetId::is_set).collect();
        let followed =
            self.followed()?.unwrap_or_default().into_iter().map(|(pool, record)| (pool, record.listed_sets()));
        let wanted: Vec<(Pool, Vec<TargetId>)> =
            self.pool().cloned().zip(Some(own)).into_iter().chain(followed).collect();
        let is_wanted = |id: &TargetId| wanted.iter().any(|(_, sets)| sets.contains(id));
        let (lists, uptime) = (&mut self.memory.lists, self.now.uptime);
        lists.retain(|id, list| is_wanted(id) && !matches!(list, Err((_, at)) if *at + READ_AGAIN <= uptime));
        // Whoever has the same set pending knows its list, whatever the cluster has.
        let pending = self.inputs.choice.list.iter().filter(|list| is_wanted(list.id()));
        lists.extend(pending.map(|list| (list.id().clone(), Ok(list.clone()))));
        for (pool, mut sets) in wanted {
            sets.retain(|id| !self.memory.lists.contains_key(id));
            if !sets.is_empty() {
                let read = self
                    .lists(&pool, sets)?
                    .iter()
                    .map(|(id, list)| (id.clone(), list.clone().map_err(|why| (why, uptime))));
                self.memory.lists.extend(read);
            }
        }
        Ok(())
    }

    pub(super) fn guide(&mut self, waivers: Waivers) -> Flow<KnownRounds> {
        let me = self.own_node()?.map(|node| &node.name);
        let listed = |(entry, standing, list): PackageRound<'_>| {
            let (is_own, seen) = (entry.first_node() == me, entry.start.and_then(|round| round.seen));
            Some(Listed { list: list.ok()?, standing, is_own, seen })
        };
        let mut rounds: Vec<_> = self.package_rounds(waivers)?.into_iter().filter_map(listed).collect();
        let is_unknown = |own: &Listed| !rounds.iter().any(|round| round.list == own.list);
        rounds.extend(self.own_failed_round().filter(is_unknown));
        // The record's order changes whenever a proof is used, and that is no reason to choose again.
        rounds.sort_by(|left, right| left.list.id().cmp(right.list.id()));
        let lot = self.pool().map(|_| self.lease()).transpose()?.map(|lease| lease.revision.uid.clone());
        Ok(KnownRounds {
            rounds,
            ring: self.ring(waivers)?,
            waives_age: waivers.cover(Safeguard::MinAge),
            lot,
            urgent: None,
        })
    }

    /// Has the source choose again whenever a round has moved on, or a version has come of age.
    pub(super) fn guide_source(&mut self) -> Flow<()> {
        if !matches!(self.identity.source.offers, Offers::Packages(_)) || self.inputs.is_running(JobId::Choose) {
            return Ok(());
        }
        let urgent = match self.emergency()? {
            Some(emergency) => {
                Some(Urgent { packages: emergency.packages.clone(), guide: self.guide(Waivers::EXPEDITE)? })
            }
            None => None,
        };
        let rounds = KnownRounds { urgent: urgent.map(Box::new), ..self.guide(Waivers::NONE)? };
        let has_expired = self.inputs.choice.expiry().is_some_and(|expiry| self.has_reached_on_host(expiry));
        if has_expired || self.inputs.guide.as_ref() != Some(&rounds) {
            return start(Job::Choose(rounds.into()));
        }
        Ok(())
    }

    /// The list goes first, so that whoever hears of the round can read it.
    pub(super) fn publish_list(&mut self, turn: &Turn) -> Flow<()> {
        let name = &turn.holder.node.name;
        let is_listed = self.pool_record()?.and_then(|record| record.holder(name)).is_none_or(|entry| entry.listed);
        if is_listed || turn.holder.round.is_none() || !turn.work.is_install() {
            return Ok(());
        }
        if self.confirm_still_wanted(turn)?.is_some() {
            return Ok(());
        }
        // A turn that was read from the Node has no list of its own.
        let Some(list) = turn.list.as_ref().or(self.list_of(&turn.work)) else {
            return self.stop_to_retry(turn, "the pending packages have changed", Retry::LATER);
        };
        if let Err(why) = self.publish(list)? {
            return self.stop_to_retry(turn, why.to_string(), Retry::LATER);
        }
        self.edit_record(|record| record.holder_mut(name).into_iter().for_each(|entry| entry.listed = true))
    }

    pub(super) fn publish(&self, list: &List) -> Flow<JobResult> {
        self.run_job(Job::Publish { list: list.clone(), keep: self.record()?.sets_to_keep() })
    }
}
