//! The admin's pins, bans and minimum age. A source obeys what it can, and is not trusted to.

use super::{Flow, Pass, save};
use crate::rollout::{
    node::state::{Pending, State},
    observe::memory::{ForFollowers, Outdated},
    policy::waivers::{Safeguard, Waivers},
    pool::{
        ring,
        rounds::{Round, RoundStatus},
    },
    round::{
        held::{Held, Reason},
        versions::Version,
    },
    status::{ring_wait::RingWait, wait::Wait},
    target::{Target, Update},
    time::after,
};

impl Pass<'_> {
    pub(super) fn rule_against(&self, target: &Target) -> Option<Wait> {
        let rules = &self.policy.rules;
        let release = rules.against_release(target).map(|reason| Held::release(&target.label, reason));
        let versions = self.list_of(target).into_iter().flat_map(|list| list.iter());
        // A source keeps the settings that its turn began with.
        let against = |version: &Version| {
            rules
                .against_upgrade(version, &self.inputs.choice.installed)
                .or_else(|| self.policy.exclude.against(version.name()))
        };
        let packages = versions.filter_map(|version| Some(Held::package(version, against(version)?)));
        let held: Vec<_> = release.into_iter().chain(packages).collect();
        (!held.is_empty()).then_some(Wait::HeldBack(held))
    }

    /// For a release. Packages have an age each, which only their source knows.
    pub(super) fn too_young(&mut self, pending: &Pending) -> Flow<Option<Wait>> {
        let (target, min_age) = (&pending.target, self.policy.rules.min_age);
        if min_age.is_zero()
            || !matches!(target.update, Update::Release(_))
            || self.waivers(target)?.cover(Safeguard::MinAge)
        {
            return Ok(None);
        }
        let by_pool = self.rounds()?.into_iter().filter(|entry| *entry.id == target.id);
        let seen = by_pool.filter_map(|entry| entry.start?.seen).chain(pending.found).min();
        let of_age = after(seen.unwrap_or(self.now.shared()), min_age);
        let held = Held::release(&target.label, Reason::TooYoung(of_age));
        Ok((!self.has_reached(of_age)).then(|| Wait::HeldBack(vec![held])))
    }

    /// If each newer release replaced the staged one, daily releases would never outlast a soak or come of age.
    pub(super) fn keep_staged_release(&mut self) -> Flow<()> {
        let followed = self.followed_rounds(Waivers::NONE)?.into_iter().map(|round| round.id);
        self.memory.followed_releases = followed.filter(|id| !id.is_set()).collect();
        let Some(pending) =
            self.state.pending.as_ref().filter(|pending| matches!(pending.target.update, Update::Release(_)))
        else {
            self.memory.outdated_offer = Outdated::No;
            return Ok(());
        };
        let is_in_round = (self.rounds()?.iter())
            .any(|entry| *entry.id == pending.target.id && !matches!(entry.status, RoundStatus::Failed { .. }));
        let is_followed = self.memory.followed_releases.contains(&pending.target.id);
        let ring_wait = self.ring_wait(&pending.target)?.map(|(wait, _)| wait);
        let is_banned_there = matches!(ring_wait, Some(Wait::Ring(RingWait::Banned { .. })));
        let began_later = |entry: &Round<'_>| entry.start.is_some_and(|round| Some(round.began) > pending.found);
        let was_skipped = !is_followed && self.followed_entries()?.iter().any(began_later);
        let emergency = self.emergency()?;
        let for_other = emergency.filter(|emergency| emergency.names_other_release(&pending.target));
        self.memory.outdated_offer = match for_other {
            Some(emergency) if self.last_check_by_shared_clock() < Some(emergency.since) => Outdated::ByEmergency,
            _ if is_banned_there || was_skipped => Outdated::ByFollowedPool,
            _ => Outdated::No,
        };
        // An emergency is about the newest.
        let is_urgent = emergency.is_some_and(|emergency| emergency.packages.is_empty());
        let must_wait = !is_urgent && (is_in_round || !self.policy.rules.min_age.is_zero());
        let is_unwanted = self.memory.banned_offer.is_some() || is_banned_there || for_other.is_some();
        let is_kept = !is_unwanted && (is_followed || must_wait);
        if is_kept == pending.is_kept {
            return Ok(());
        }
        save(State { pending: Some(Pending { is_kept, ..pending.clone() }), ..self.state.clone() })
    }

    pub(super) fn note_rounds_for_followers(&mut self) -> Flow<()> {
        let (rules, mut noted) = (&self.policy.rules, ForFollowers::default());
        for entry in self.rounds()?.into_iter().filter(|entry| entry.id.can_be_followed()) {
            if !entry.id.is_set() && rules.against_release_named([entry.label(), entry.id]) == Some(Reason::Banned) {
                noted.banned.push(entry.label().into());
            }
            let list = self.memory.lists.get(entry.id).into_iter().flatten().filter(|_| !rules.ban.is_empty());
            let banned =
                list.flat_map(|list| list.iter()).filter(|version| rules.against(version) == Some(Reason::Banned));
            noted.banned.extend(banned.map(Version::to_string));
            let has_checked = entry.start.is_some_and(|round| Some(round.began) < self.last_check_by_shared_clock());
            if has_checked && self.inputs.choice.not_offered.contains(entry.id) {
                noted.finished.push(entry.id.clone());
            }
        }
        let banned = ring::shortened(noted.banned.into_iter().collect(), self.memory.lists.values().flatten());
        self.memory.for_followers = ForFollowers { banned: banned.into_iter().collect(), ..noted };
        Ok(())
    }

    /// For a node with nothing to do.
    pub(super) fn held_back(&self) -> Option<Wait> {
        let held = &self.inputs.choice.held;
        (!held.is_empty()).then(|| Wait::HeldBack(held.clone()))
    }
}
