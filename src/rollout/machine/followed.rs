//! Finding out about the pools that this one follows. Every node hears their Leases. The queue reads their Nodes, and
//! writes what it finds in its own pool's record.

use super::{Flow, POLL, Pass, SLOW_POLL};
use crate::rollout::{
    names::Pool,
    observe::memory::{Chain, FollowedNodesRead},
    policy::follows::Follows,
    pool::{
        record::Record,
        ring,
        ring::{Broken, FollowedPool, FollowedProgress},
    },
    status::{ring_wait::RingWait, wait::Wait},
    time::{MINUTE, SECOND, between},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Pools seldom change whom they follow, and this is all that an idle node polls.
const READ_CHAIN_AGAIN: Duration = Duration::from_secs(30 * 60);
/// Of pools that this one has followed, or that some of its nodes do.
const MOST_HEARD: usize = 4;

/// The nearest first.
pub(super) type Followed<'a> = Vec<(Pool, &'a Record)>;

impl<'a> Pass<'a> {
    pub(super) fn follows(&self) -> Option<&'a Follows> {
        self.policy.follows.as_ref().filter(|_| self.pool().is_some())
    }

    fn chain(&mut self, own: &Pool, followed: &Pool) -> Flow<Result<Vec<Pool>, Broken>> {
        let (start, uptime) = ((own.clone(), followed.clone()), self.now.uptime);
        let known = self.memory.chain.clone().filter(|chain| chain.start == start);
        if let Some(Chain { pools, since, read, .. }) = &known {
            // Whoever has just broken it is probably about to fix it.
            let soon = ((*read - *since) / 4).clamp(5 * SECOND, READ_CHAIN_AGAIN);
            if !self.has_uptime(*read + if pools.is_ok() { READ_CHAIN_AGAIN } else { soon }) {
                return Ok(pools.clone());
            }
        }
        let pools = ring::chain(own, followed, |pool| self.follows_label(pool).cloned())?;
        let since = known.filter(|known| known.pools == pools).map_or(uptime, |known| known.since);
        self.memory.chain = Some(Chain { start, pools: pools.clone(), since, read: uptime });
        self.wake_within(5 * SECOND);
        Ok(pools)
    }

    /// Empty in a pool that follows none.
    pub(super) fn followed(&mut self) -> Flow<Result<Followed<'a>, Wait>> {
        let Some((own, followed)) = self.pool().zip(self.follows().and_then(Follows::pool)) else {
            self.memory.chain = None;
            return Ok(Ok(Vec::new()));
        };
        let broken = |why| Ok(Err(Wait::Ring(RingWait::Broken(why))));
        let pools = match self.chain(own, followed)? {
            Ok(pools) => pools,
            Err(why) => return broken(why),
        };
        let mut records = Vec::new();
        for pool in pools {
            match self.followed_lease(&pool)?.as_ref().map(|lease| &lease.record) {
                Some(Ok(record)) => records.push((pool, &**record)),
                Some(Err(why)) => return Ok(Err(Wait::Record(why.clone()))),
                None => {
                    // So that it is asked for as seldom as any pool that is not there.
                    let why = Broken::Missing(pool);
                    let uptime = self.now.uptime;
                    self.memory.chain = self.memory.chain.take().map(|chain| Chain {
                        pools: Err(why.clone()),
                        since: uptime,
                        read: uptime,
                        ..chain
                    });
                    return broken(why);
                }
            }
        }
        Ok(Ok(records))
    }

    pub(super) fn heard(&self) -> Flow<Option<&'a FollowedProgress>> {
        let Some(pool) = self.follows().and_then(Follows::pool) else { return Ok(None) };
        Ok(self.record()?.followed.get(pool))
    }

    /// The longer the followed pool has been quiet, the less likely it is to finish in the next moment.
    pub(super) fn read_followed_pools_when_due(&mut self) -> Flow<()> {
        let Ok(followed) = self.followed()? else { return Ok(()) };
        let Some((_, record)) = followed.first() else { return Ok(()) };
        let last_turn = record.proven.iter().map(|proof| proof.latest).max();
        let quiet = last_turn.map_or(Duration::MAX, |at| between(at, self.now.shared()));
        let is_rolling = !record.holders.is_empty() && !record.queue.is_empty();
        let pause = (quiet / 4).clamp(if is_rolling { SLOW_POLL } else { POLL }, 5 * MINUTE);
        let taken = self.memory.census.as_ref().map(|census| census.taken);
        if taken.is_none_or(|taken| self.has_uptime(taken + pause)) {
            self.read_followed_pools()?;
            self.wake_within(pause);
        }
        Ok(())
    }

    /// Returns what the Nodes of the followed pools have against any turn here.
    pub(super) fn read_followed_pools(&mut self) -> Flow<Option<Wait>> {
        let followed = match self.followed()? {
            Ok(followed) => followed,
            Err(wait) => return Ok(Some(wait)),
        };
        let Some((pool, record)) = followed.first() else { return Ok(None) };
        let census = FollowedPool { record, nodes: self.followed_nodes(pool)? };
        let (mut trouble, mut banned) = (None, BTreeSet::new());
        for (pool, record) in &followed {
            let census = FollowedPool { record, nodes: self.followed_nodes(pool)? };
            banned.extend(census.nodes.iter().flat_map(|node| node.banned.iter().cloned()));
            trouble = trouble.or(RingWait::for_nodes(pool, &census));
        }
        let known = self.heard()?.cloned().unwrap_or_default();
        // A node that has just rebooted has yet to read the rounds that it bans.
        if census.nodes.iter().any(|node| node.is_in_turn) {
            banned.extend(known.banned.iter().cloned());
        }
        let (mut finished, mut behind) = (BTreeMap::new(), BTreeMap::new());
        for (proof, id) in record.proven.iter().filter_map(|proof| Some((proof, proof.followed_id()?.clone()))) {
            // A node that joins later does not start the delay again.
            match known.finish_of(proof).map_or_else(|| census.finished(proof), Ok) {
                Ok(at) => _ = finished.insert(id, at),
                Err(nodes) => _ = behind.insert(id, nodes),
            }
        }
        self.read_lists()?;
        let heard = FollowedProgress {
            finished,
            banned: ring::shortened(banned, self.memory.lists.values().flatten()),
            ..known
        };
        self.edit_record(|record| {
            record.followed.insert(pool.clone(), heard);
            if record.followed.len() > MOST_HEARD {
                record.followed.retain(|other, _| other == pool);
            }
        })?;
        self.memory.census = Some(FollowedNodesRead {
            taken: self.now.uptime,
            behind,
            trouble: trouble.clone().or(RingWait::for_checks(pool, &census)),
            answers: self.answers_of(&census),
        });
        Ok(trouble.map(Wait::Ring))
    }
}
