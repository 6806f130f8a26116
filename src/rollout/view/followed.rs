//! The pools that this one follows. What they run now counts for more than their records, which can be lost, pruned or
//! out of date.

use super::{Read, View};
use crate::rollout::{
    names::Pool,
    observe::{Answers, Chain, RoundLists},
    policy::Follows,
    pool::{Broken, FollowedPool, FollowedProgress, Record, RoundStatus, ring},
    round::{Version, Versions, of_package},
    status::{RingWait, Wait},
    time::SECOND,
};
use std::time::Duration;

/// Pools seldom change whom they follow, and this is all that an idle node polls.
const READ_CHAIN_AGAIN: Duration = Duration::from_secs(30 * 60);
/// The nearest first.
pub type Followed<'a> = Vec<(Pool, &'a Record)>;

impl<'a> View<'a> {
    pub fn follows(&self) -> Option<&'a Follows> {
        self.policy.follows.as_ref().filter(|_| self.pool().is_some())
    }

    /// `None` in a pool that follows none.
    fn chain_now(&self) -> Read<Option<Chain>> {
        let Some((own, followed)) = self.pool().zip(self.follows().and_then(Follows::pool)) else { return Ok(None) };
        let start = (own.clone(), followed.clone());
        let known = self.memory.rings.chain.as_ref().filter(|chain| chain.start == start);
        let is_recent = |Chain { pools, since, read, .. }: &&Chain| {
            // Whoever has just broken it is probably about to fix it.
            let soon = ((*read - *since) / 4).clamp(5 * SECOND, READ_CHAIN_AGAIN);
            !self.has_uptime(*read + if pools.is_ok() { READ_CHAIN_AGAIN } else { soon })
        };
        let read_now = |pools| {
            self.wake_within(5 * SECOND);
            let since = known.filter(|known| known.pools == pools).map_or(self.now.uptime, |known| known.since);
            Chain { start: start.clone(), pools, since, read: self.now.uptime }
        };
        let chain = match known.filter(is_recent) {
            Some(recent) => recent.clone(),
            None => read_now(ring::chain(own, followed, |pool| self.follows_label(pool).cloned())?),
        };
        for pool in chain.pools.iter().flatten() {
            if self.followed_lease(pool)?.is_none() {
                // So that it is asked for as seldom as any pool that is not there.
                return Ok(Some(read_now(Err(Broken::Missing(pool.clone())))));
            }
        }
        Ok(Some(chain))
    }

    /// Empty in a pool that follows none.
    pub fn followed(&self) -> Read<Result<Followed<'a>, Wait>> {
        if self.chain.get().is_none() {
            self.chain.set(self.chain_now()?).ok();
        }
        let pools = match self.chain.get().and_then(Option::as_ref).map(|chain| &chain.pools) {
            None => &Vec::new(),
            Some(Ok(pools)) => pools,
            Some(Err(why)) => return Ok(Err(Wait::Ring(RingWait::Broken(why.clone())))),
        };
        let mut records = Vec::new();
        for pool in pools {
            match self.followed_lease(pool)?.as_ref().map(|lease| &lease.record) {
                Some(Err(why)) => return Ok(Err(Wait::Record(why.clone()))),
                record => records.extend(record.into_iter().flatten().map(|record| (pool.clone(), &**record))),
            }
        }
        Ok(Ok(records))
    }

    pub fn heard(&self) -> Read<Option<&'a FollowedProgress>> {
        let Some(pool) = self.follows().and_then(Follows::pool) else { return Ok(None) };
        Ok(self.record()?.followed.get(pool))
    }

    pub fn answers(&self) -> Option<&Answers> {
        self.memory
            .rings
            .nodes
            .as_ref()
            .map(|census| &census.answers)
            .filter(|_| self.follows().and_then(Follows::pool).is_some())
    }

    pub fn answers_of(&self, census: &FollowedPool<'_>, lists: &RoundLists) -> Answers {
        let (choice, known) = (&self.inputs.choice, self.answers().cloned().unwrap_or_default());
        let rounds = census.record.rounds(Duration::ZERO).filter(|entry| entry.id.is_set());
        let rounds: Vec<_> =
            rounds.map(|entry| (entry, lists.get(entry.id).and_then(|list| list.as_ref().ok()))).collect();
        // A version of a round that cannot be read may still be on trial, or banned.
        let is_over = |step| matches!(step, RoundStatus::Verified { soak, .. } if soak.is_none_or(|end| end.is_over(self.now.shared())));
        let knows_all = rounds.iter().all(|(entry, list)| list.is_some() || is_over(entry.status));
        let is_in_round =
            |version: &Version| rounds.iter().flat_map(|(_, list)| list).any(|list| list.contains(version));
        // What is downloaded need not be on offer any longer.
        let asked = choice.on_offer.iter().chain(known.running.keys());
        let asked = asked.filter(|version| !choice.installed.contains(version) && !is_in_round(version));
        let since = |version: &Version| {
            // A later turn there does not start the delay again.
            let known = known.running.get(version).copied().filter(|_| census.is_run(version));
            Some((version.clone(), known.or_else(|| census.run_since(version).filter(|_| knows_all))?))
        };
        // A package that is new here comes only with another, and an old kernel's is soon removed there.
        let is_upgrade = |version: &&Version| {
            !choice.installed.contains(version) && of_package(&choice.installed, version).next().is_some()
        };
        let mut abandoned = Versions::new();
        for (entry, list) in rounds.iter().filter(|(entry, _)| matches!(entry.status, RoundStatus::Verified { .. })) {
            let versions = list.iter().flat_map(|list| list.iter()).filter(is_upgrade);
            abandoned.extend(versions.filter(|version| census.has_abandoned(entry.id, version)).cloned());
        }
        Answers {
            running: asked.clone().filter_map(since).collect(),
            abandoned,
            absent: asked.filter(is_upgrade).filter(|version| census.lacks_package(version)).cloned().collect(),
        }
    }
}
