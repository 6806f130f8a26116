//! The lists of the pool's rounds: reading them, publishing our own, and passing them on to the source.

use super::{Action, Flow, Pass, act};
use crate::rollout::{
    names::TargetId,
    node::{
        inputs::{Job, JobResult},
        state::{Retry, Turn},
    },
    pool::rounds::{Entry, Step},
    round::{
        guide::{Guide, Listed, Standing},
        versions::{List, NoList},
    },
    source::Offers,
    status::wait::Wait,
};
use std::time::Duration;

/// A list never changes, but one that could not be had may have been put back. A check asks at once.
const READ_AGAIN: Duration = Duration::from_secs(900);

type PackageRound<'a> = (Entry<'a>, Standing, Result<List, NoList>);

impl<'a> Pass<'a> {
    /// `None` for a round that has lapsed.
    pub(super) fn standing(&mut self, entry: &Entry<'_>) -> Option<Standing> {
        match entry.step {
            Step::Trying => Some(Standing::UnderWay),
            Step::AwaitingBoot { until } => (!self.has_reached(until)).then_some(Standing::UnderWay),
            Step::Verified { soaked, .. } if soaked.is_none_or(|end| self.has_reached(end)) => Some(Standing::Proven),
            Step::Verified { .. } => Some(Standing::UnderWay),
            Step::Failed { node } => Some(Standing::Failed(node.clone())),
        }
    }

    /// All but the one that this node holds a slot for.
    pub(super) fn rounds(&self) -> Flow<Vec<Entry<'a>>> {
        let (Some(record), Some(node)) = (self.pool_record()?, self.own_node()?) else { return Ok(Vec::new()) };
        let is_own = |entry: &Entry<'_>| entry.step == Step::Trying && entry.first_node() == Some(&node.name);
        Ok(record.rounds(self.policy.soak).filter(|entry| !is_own(entry)).collect())
    }

    pub(super) fn package_rounds(&mut self) -> Flow<Vec<PackageRound<'a>>> {
        let mut rounds = self.rounds()?;
        rounds.retain(|entry| entry.id.is_set());
        self.read_lists(rounds.iter().map(|entry| entry.id.clone()).collect())?;
        let known = rounds.into_iter().filter_map(|entry| {
            let list = self.memory.lists.get(entry.id)?.clone().map_err(|(why, _)| why);
            Some((entry, self.standing(&entry)?, list))
        });
        Ok(known.collect())
    }

    fn read_lists(&mut self, mut sets: Vec<TargetId>) -> Flow<()> {
        let (lists, uptime) = (&mut self.memory.lists, self.now.uptime);
        lists.retain(|id, list| sets.contains(id) && !matches!(list, Err((_, at)) if *at + READ_AGAIN <= uptime));
        // Whoever has the same set pending knows its list, whatever the cluster has.
        let own = self.inputs.choice.list.iter().filter(|list| sets.contains(list.id()));
        lists.extend(own.map(|list| (list.id().clone(), Ok(list.clone()))));
        sets.retain(|id| !lists.contains_key(id));
        if !sets.is_empty() {
            let read =
                self.lists(sets)?.iter().map(|(id, list)| (id.clone(), list.clone().map_err(|why| (why, uptime))));
            self.memory.lists.extend(read);
        }
        Ok(())
    }

    pub(super) fn guide(&mut self) -> Flow<Guide> {
        let me = self.own_node()?.map(|node| &node.name);
        let listed = |(entry, standing, list): PackageRound<'_>| {
            let (is_own, seen) = (entry.first_node() == me, entry.round.and_then(|round| round.seen));
            Some(Listed { list: list.ok()?, standing, is_own, seen })
        };
        let mut rounds: Vec<_> = self.package_rounds()?.into_iter().filter_map(listed).collect();
        // The record's order changes whenever a proof is used, and that is no reason to choose again.
        rounds.sort_by(|left, right| left.list.id().cmp(right.list.id()));
        Ok(Guide(rounds))
    }

    /// Has the source choose again whenever a round has moved on, or a version has come of age.
    pub(super) fn guide_source(&mut self) -> Flow<()> {
        if !matches!(self.identity.source.offers, Offers::Packages(_)) || self.inputs.is_running(Job::Choose) {
            return Ok(());
        }
        self.memory.guide = self.guide()?;
        let has_expired = self.inputs.choice.expiry().is_some_and(|expiry| self.has_reached_on_host(expiry));
        if has_expired || self.inputs.guide.as_ref() != Some(&self.memory.guide) {
            return act(Action::Start(Job::Choose));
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
        match self.job(Job::Publish)? {
            None => self.wait(Wait::Install),
            Some(JobResult::Failed(why) | JobResult::Deferred(why)) => self.give_way(turn, why, Retry::LATER),
            Some(JobResult::Done | JobResult::Installed { .. }) => {
                self.edit_record(|record| record.holder_mut(name).into_iter().for_each(|entry| entry.listed = true))
            }
        }
    }
}
