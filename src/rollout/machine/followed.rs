//! Reading the Nodes of the followed pools. The queue writes what it finds in its own pool's record.

use super::{Flow, Pass};
use crate::rollout::{
    observe::{FollowedNodesRead, Question},
    policy::Follows,
    pool::{FollowedPool, FollowedProgress, ring},
    round::{Reason, Version, Versions},
    source::Offers,
    status::{RingWait, Wait},
    target::Target,
    time::{HOUR, MINUTE, between},
    view::{POLL, SLOW_POLL},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Of pools that this one has followed, or that some of its nodes do.
const MOST_HEARD: usize = 4;
/// Each node with such an update reads the other pool's Nodes, so it soon does that only a few times a day.
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * HOUR.as_secs());

impl Pass<'_> {
    /// The longer the followed pool has been quiet, the less likely it is to finish in the next moment.
    pub fn read_followed_pools_when_due(&mut self) -> Flow<()> {
        let Ok(followed) = self.followed()? else { return Ok(()) };
        let Some((_, record)) = followed.first() else { return Ok(()) };
        let last_turn = record.proven.iter().map(|proof| proof.latest).max();
        let quiet = last_turn.map_or(Duration::MAX, |at| between(at, self.now.shared()));
        let is_rolling = !record.holders.is_empty() && !record.queue.is_empty();
        let pause = (quiet / 4).clamp(if is_rolling { SLOW_POLL } else { POLL }, 5 * MINUTE);
        let taken = self.memory.rings.nodes.as_ref().map(|census| census.taken);
        if taken.is_none_or(|taken| self.has_uptime(taken + pause)) {
            self.read_followed_pools()?;
            self.wake_within(pause);
        }
        Ok(())
    }

    /// Returns what the Nodes of the followed pools have against any turn here.
    pub fn read_followed_pools(&mut self) -> Flow<Option<Wait>> {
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
        for (proof, soak) in record.open_soaks() {
            behind.entry(proof.id()).or_insert_with(|| vec![soak.node.clone()]);
        }
        // Nothing says since when, so the delay starts when it is first seen.
        if let Some(release) = census.release_without_round() {
            let seen = known.finished.get(release).copied().or(census.is_at_rest().then_some(self.now.shared()));
            finished.extend(seen.map(|seen| (release.clone(), seen)));
        }
        let lists = self.round_lists()?;
        let heard = FollowedProgress { finished, banned: ring::shortened(banned, lists.values().flatten()), ..known };
        self.edit_record(|record| {
            record.followed.insert(pool.clone(), heard);
            if record.followed.len() > MOST_HEARD {
                record.followed.retain(|other, _| other == pool);
            }
        })?;
        self.view.memory.rings.nodes = Some(FollowedNodesRead {
            taken: self.now.uptime,
            behind,
            trouble: trouble.clone().or(RingWait::for_checks(pool, &census)),
            answers: self.answers_of(&census, lists),
        });
        Ok(trouble.map(Wait::Ring))
    }

    /// Before each turn, the followed pools must still be well.
    pub fn ring_gate(&mut self, target: &Target) -> Flow<Option<Wait>> {
        let Some(follows) = self.follows().filter(|_| !self.is_admins_own(target)) else { return Ok(None) };
        let trouble = match self.read_followed_pools()? {
            // Its Nodes may have said something new of this update.
            None => self.ring_wait(target)?.map(|(wait, _)| wait).filter(|wait| wait.needs_admin()),
            trouble => trouble,
        };
        let Some(pool) = follows.pool().filter(|_| trouble.is_none() && self.identity.source.offers == Offers::Reboots)
        else {
            return Ok(trouble);
        };
        let record = self.followed()?.ok().and_then(|followed| Some(followed.first()?.1));
        // Without a version, a node that cannot check may have tried nothing.
        let nodes = self.followed_nodes(pool)?;
        if let Some(trouble) = record.and_then(|record| RingWait::for_checks(pool, &FollowedPool { record, nodes })) {
            return Ok(Some(Wait::Ring(trouble)));
        }
        let nodes = nodes.iter().filter(|node| node.needs_reboot || node.is_in_turn);
        let behind: Vec<_> =
            nodes.map(|node| node.name.clone()).filter(|name| !record.is_some_and(|it| it.is_exempt(name))).collect();
        let update = "its reboots".into();
        Ok((!behind.is_empty()).then(|| Wait::Ring(RingWait::Unfinished { pool: pool.clone(), update, behind })))
    }

    /// For a node between turns, which may be in no queue.
    pub fn ask_about_lost_rounds(&mut self) -> Flow<()> {
        if self.follows().and_then(Follows::pool).is_none() {
            return Ok(());
        }
        let choice = &self.inputs.choice;
        let is_unknown = |version: &&Version| {
            choice.held.iter().any(|held| {
                matches!(held.reason, Reason::NotInFollowedPool | Reason::NotRunInFollowedPool)
                    && held.name == version.name()
            })
        };
        let abandoned = self.answers().into_iter().flat_map(|answers| &answers.abandoned);
        let abandoned = abandoned.filter(|version| choice.awaited.contains(version));
        let about: Versions = choice.on_offer.iter().filter(is_unknown).chain(abandoned).cloned().collect();
        if about.is_empty() {
            self.view.memory.rings.question = None;
            return Ok(());
        }
        let (emergency, uptime) = (self.emergency()?.map(|emergency| emergency.since), self.now.uptime);
        let known =
            self.memory.rings.question.clone().filter(|it| it.about.is_superset(&about) && it.emergency == emergency);
        let longest = if emergency.is_some() { 5 * MINUTE } else { LONGEST_PAUSE };
        let next = |it: &Question| it.asked + ((it.asked - it.since) * 3).clamp(MINUTE, longest);
        if known.as_ref().is_none_or(|known| self.has_uptime(next(known))) {
            self.read_followed_pools()?;
            let question = Question { about, emergency, since: known.map_or(uptime, |it| it.since), asked: uptime };
            self.wake_within(next(&question) - uptime);
            self.view.memory.rings.question = Some(question);
        }
        Ok(())
    }
}
