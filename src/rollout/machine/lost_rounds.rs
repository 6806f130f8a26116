//! What a followed pool runs now counts for more than its record, which can be lost, pruned or out of date.

use super::{Flow, Pass};
use crate::rollout::{
    observe::memory::{Answers, Question},
    policy::follows::Follows,
    pool::{ring::FollowedPool, rounds::RoundStatus},
    round::{
        held::Reason,
        versions::{Version, Versions, of_package},
    },
    time::{HOUR, MINUTE},
};
use std::time::Duration;

/// Each node with such an update reads the other pool's Nodes, so it soon does that only a few times a day.
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * HOUR.as_secs());

impl Pass<'_> {
    pub(super) fn answers(&self) -> Option<&Answers> {
        self.memory.census.as_ref().map(|census| &census.answers).filter(|_| self.memory.chain.is_some())
    }

    pub(super) fn answers_of(&self, census: &FollowedPool<'_>) -> Answers {
        let (choice, known) = (&self.inputs.choice, self.answers().cloned().unwrap_or_default());
        let rounds = census.record.rounds(Duration::ZERO).filter(|entry| entry.id.is_set());
        let rounds: Vec<_> = rounds.map(|entry| (entry, self.known_list(entry.id))).collect();
        // A version of a round that cannot be read may still be on trial, or banned.
        let is_over = |step| matches!(step, RoundStatus::Verified { soaked, .. } if soaked.is_none_or(|end| end <= self.now.shared()));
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

    /// For a node between turns, which may be in no queue.
    pub(super) fn ask_about_lost_rounds(&mut self) -> Flow<()> {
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
            self.memory.question = None;
            return Ok(());
        }
        let (emergency, uptime) = (self.emergency()?.map(|emergency| emergency.since), self.now.uptime);
        let known = self.memory.question.clone().filter(|it| it.about.is_superset(&about) && it.emergency == emergency);
        let longest = if emergency.is_some() { 5 * MINUTE } else { LONGEST_PAUSE };
        let next = |it: &Question| it.asked + ((it.asked - it.since) * 3).clamp(MINUTE, longest);
        if known.as_ref().is_none_or(|known| self.has_uptime(next(known))) {
            self.read_followed_pools()?;
            let question = Question { about, emergency, since: known.map_or(uptime, |it| it.since), asked: uptime };
            self.wake_within(next(&question) - uptime);
            self.memory.question = Some(question);
        }
        Ok(())
    }
}
