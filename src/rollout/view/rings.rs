//! A pool that follows another takes only what that one has finished and then run for `rollout.follow-delay`.

use super::{Read, View, followed::Followed, rounds::RoundWait};
use crate::rollout::{
    names::TargetId,
    policy::{Follows, Safeguard, Waivers},
    pool::{Round, RoundStatus, SoakEnd},
    round::{KnownRounds, List, Listed, Ring, Standing, Version, Versions},
    source::Offers,
    status::{RingWait, Wait},
    target::Target,
    time::after,
};
use jiff::Timestamp;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// In order of progress.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Passage {
    Abandoned,
    Unfinished,
    /// Sooner is further.
    DelayedUntil(Reverse<Timestamp>),
    Passed,
}

/// A round of the followed pool, an approved one, or what that pool has run since one moment.
pub struct FollowedRound {
    pub id: TargetId,
    list: Option<List>,
    passage: Passage,
}

impl<'a> View<'a> {
    fn passage(&self, finished: Option<Timestamp>, soak: Option<SoakEnd<'_>>, waivers: Waivers) -> Passage {
        let soak = soak.filter(|_| !waivers.cover(Safeguard::Soak));
        let has_verdict = !matches!(soak, Some(SoakEnd::AtVerdict(_)));
        let Some(finished) = finished.filter(|_| has_verdict) else { return Passage::Unfinished };
        let delay =
            Some(self.policy.follow_delay).filter(|delay| !delay.is_zero() && !waivers.cover(Safeguard::FollowDelay));
        let ends = delay.map(|delay| after(finished, delay)).max(soak.map(SoakEnd::expected));
        match ends.filter(|end| !self.has_reached(*end)) {
            Some(end) => Passage::DelayedUntil(Reverse(end)),
            None => Passage::Passed,
        }
    }

    /// Those of the nearest pool that have not failed.
    pub fn followed_entries(&self) -> Read<Vec<Round<'a>>> {
        let nearest = self.followed()?.ok().and_then(|followed| followed.into_iter().next());
        let entries = nearest.into_iter().flat_map(|(_, record)| record.rounds(Duration::ZERO));
        let is_followed = |entry: &Round<'_>| entry.id.can_be_followed();
        Ok(entries.filter(is_followed).filter(|entry| !matches!(entry.status, RoundStatus::Failed { .. })).collect())
    }

    pub fn followed_rounds(&self, waivers: Waivers) -> Read<Vec<FollowedRound>> {
        if self.follows().is_none() {
            return Ok(Vec::new());
        }
        let lists = self.round_lists()?;
        let followed = self.followed()?.unwrap_or_default();
        let heard = self.heard()?;
        let mut rounds = Vec::new();
        for entry in self.followed_entries()? {
            let proof = followed.first().and_then(|(_, record)| record.proof_of(entry.id));
            let finished = heard.zip(proof).and_then(|(heard, proof)| heard.finish_of(proof));
            let passage = self.passage(finished, proof.and_then(|proof| proof.soak_end(Duration::ZERO, None)), waivers);
            let (id, mut list) = (entry.id, lists.get(entry.id).cloned().and_then(Result::ok));
            let abandoned = self.answers().zip(list.as_ref()).map(|(answers, list)| &answers.abandoned & list);
            if let Some(abandoned) = abandoned.filter(|it| !it.is_empty() && passage != Passage::Unfinished) {
                list = list.and_then(|list| List::new(&*list - &abandoned).ok());
                rounds.push(FollowedRound {
                    id: id.clone(),
                    list: List::new(abandoned).ok(),
                    passage: Passage::Abandoned,
                });
            }
            rounds.push(FollowedRound { id: id.clone(), list, passage });
        }
        let is_lost = |id: &TargetId| !id.is_set() && followed.first().is_some_and(|(_, record)| !record.has_round(id));
        for (id, since) in heard.iter().flat_map(|heard| &heard.finished).filter(|(id, _)| is_lost(id)) {
            rounds.push(FollowedRound {
                id: id.clone(),
                list: None,
                passage: self.passage(Some(*since), None, waivers),
            });
        }
        let mut running = BTreeMap::<_, Versions>::new();
        for (version, since) in self.answers().iter().flat_map(|answers| &answers.running) {
            running.entry(*since).or_default().insert(version.clone());
        }
        for (since, list) in
            running.into_iter().filter_map(|(since, versions)| Some((since, List::new(versions).ok()?)))
        {
            let passage = self.passage(Some(since), None, waivers);
            rounds.push(FollowedRound { id: list.id().clone(), list: Some(list), passage });
        }
        for round in self.pool_orders()?.iter().flat_map(|orders| &orders.approved) {
            let passage = self.passage(Some(round.finished), None, waivers);
            rounds.push(FollowedRound { id: round.id.clone(), list: round.list.clone(), passage });
        }
        // The order of a record changes whenever a proof is used.
        rounds.sort_by(|left, right| left.id.cmp(&right.id));
        Ok(rounds)
    }

    /// It may be a fix, while this node waits with something else.
    pub fn has_unfinished_followed_round(&self) -> Read<bool> {
        Ok(self.followed_rounds(Waivers::EXPEDITE)?.iter().any(|round| round.passage == Passage::Unfinished))
    }

    /// What the admins of the followed pools have banned, and what has failed there.
    fn banned_by(&self, followed: &Followed<'_>) -> Read<BTreeSet<String>> {
        let mut banned = self.heard()?.map(|heard| heard.banned.clone()).unwrap_or_default();
        let lists = self.round_lists()?;
        let whole: Vec<_> = lists.values().flatten().filter(|list| banned.contains(&**list.id())).collect();
        banned.extend(whole.iter().flat_map(|list| list.iter()).map(Version::to_string));
        for (_, record) in followed.iter().filter(|(_, record)| !record.failed.is_empty()) {
            let listed = |entry: Round<'_>| {
                let standing = match entry.status {
                    RoundStatus::Verified { .. } => Standing::Proven,
                    RoundStatus::Failed(ban) => ban.standing(),
                    RoundStatus::Trying | RoundStatus::AwaitingBoot { .. } => Standing::UnderWay,
                };
                Some(Listed { list: lists.get(entry.id)?.clone().ok()?, standing, is_own: false, seen: None })
            };
            let there = KnownRounds {
                rounds: record.rounds(Duration::ZERO).filter_map(listed).collect(),
                ..KnownRounds::default()
            };
            banned.extend(there.failures().flat_map(|failure| failure.suspects).map(|version| version.to_string()));
        }
        Ok(banned)
    }

    pub fn ring(&self, waivers: Waivers) -> Read<Option<Ring>> {
        if self.follows().is_none() {
            return Ok(None);
        }
        let (rounds, followed) = (self.followed_rounds(waivers)?, self.followed()?.unwrap_or_default());
        let (passed, coming) = rounds.into_iter().partition(|round| round.passage == Passage::Passed);
        let lists = |rounds: Vec<FollowedRound>| rounds.into_iter().filter_map(|round| round.list).collect();
        Ok(Some(Ring {
            passed: lists(passed),
            coming: lists(coming),
            absent: self.answers().map(|answers| answers.absent.clone()).unwrap_or_default(),
            banned: self.banned_by(&followed)?,
        }))
    }

    /// What the followed pools have against this update for now.
    pub fn ring_wait(&self, target: &Target) -> Read<Option<RoundWait>> {
        let Some(follows) = self.follows().filter(|_| !self.is_admins_own(target)) else { return Ok(None) };
        let followed = match self.followed()? {
            Ok(followed) => followed,
            Err(wait) => return Ok(Some((wait, None))),
        };
        let waivers = self.waivers(target)?;
        let rounds = self.followed_rounds(waivers)?;
        let stop = followed.iter().find_map(|(pool, record)| RingWait::for_record(pool, record, self.now.shared()));
        let wait = match stop.or(self.ban_in(&followed, target)?) {
            Some(stop) => Some(stop),
            None => self.wait_to_pass(follows, &rounds, target, waivers),
        };
        Ok(wait.map(|wait| {
            let end = if let RingWait::Delay(end) = wait { Some(end) } else { None };
            (Wait::Ring(wait), end)
        }))
    }

    fn ban_in(&self, followed: &Followed<'_>, target: &Target) -> Read<Option<RingWait>> {
        let banned = self.banned_by(followed)?;
        let versions = self.list_of(target).into_iter().flat_map(|list| list.iter().map(Version::to_string));
        let by_name = versions.chain([target.label.clone()]).find(|name| banned.contains(name));
        let has_failed = followed.iter().any(|(_, record)| record.ban_on(target).is_some());
        Ok(by_name.or(has_failed.then(|| target.label.clone())).map(|what| RingWait::Banned { what }))
    }

    fn wait_to_pass(
        &self,
        follows: &Follows,
        rounds: &[FollowedRound],
        target: &Target,
        waivers: Waivers,
    ) -> Option<RingWait> {
        let furthest = |has_it: &dyn Fn(&FollowedRound) -> bool| {
            rounds.iter().filter(|round| has_it(round)).map(|round| (round.passage, Some(&round.id))).max()
        };
        let slowest = if target.is_install() {
            let of_version =
                |version| furthest(&|round| round.list.as_ref().is_some_and(|list| list.contains(version)));
            self.list_of(target)?.iter().map(of_version).min()?
        } else if target.staged().is_some() {
            furthest(&|round| round.id == target.id)
        } else if self.identity.source.offers == Offers::Reboots {
            // Without a version, all that can be given is a head start.
            Some((self.passage(self.state.pending.as_ref().map(|pending| pending.since), None, waivers), None))
        } else {
            // It only boots what has passed.
            return None;
        };
        let update = target.label.clone();
        match (slowest, follows) {
            (Some((Passage::Passed, _)), _) => None,
            (Some((Passage::DelayedUntil(end), _)), _) => Some(RingWait::Delay(end.0)),
            (Some((Passage::Unfinished, id)), Follows::Pool(pool)) => {
                let census = self.memory.rings.nodes.as_ref();
                let behind = census.zip(id).and_then(|(census, id)| census.behind.get(id)).cloned().unwrap_or_default();
                let trouble = census.and_then(|census| census.trouble.clone());
                trouble.or(Some(RingWait::Unfinished { pool: pool.clone(), update, behind }))
            }
            (Some((Passage::Abandoned, _)), Follows::Pool(pool)) => {
                Some(RingWait::Abandoned { pool: pool.clone(), update })
            }
            (Some((Passage::Unfinished | Passage::Abandoned, _)) | None, _) => {
                Some(RingWait::Untried { follows: follows.clone(), update })
            }
        }
    }
}
