//! What a node between turns makes of its source's offer.

use super::{Read, View};
use crate::rollout::{
    job::{Done, JobId},
    names::TargetId,
    node::Pending,
    observe::{ForFollowers, RoundLists},
    pool::{Round, RoundStatus, ring},
    round::{Reason, Version},
    source::{BootOrder, Offer, Offers},
    status::Wait,
    target::{Staged, Target, Update},
};
use jiff::Timestamp;

impl View<'_> {
    pub fn is_staging(&self) -> bool {
        self.inputs.offer == Offer::Staging
            || [JobId::Check, JobId::Discard, JobId::Choose].into_iter().any(|job| self.inputs.is_running(job))
    }

    pub fn is_kernel_kept_out(&self) -> bool {
        self.inputs.result_of(JobId::Boot(BootOrder::Running)) == Some(&Ok(Done::Simply))
    }

    /// Between turns: a new kernel that any reboot would start.
    pub fn kernel_of_next_boot(&self) -> Option<&Target> {
        let is_new = |target: &&Target| target.update == Update::Kernel && !self.state.handled.contains(&target.id);
        self.inputs.offer.targets().iter().find(is_new).filter(|_| !self.is_kernel_kept_out())
    }

    /// Since when an admin has wanted a reboot or maintenance.
    pub fn request_seen(&self) -> Read<Option<Timestamp>> {
        let is_asked = self.maintenance()?.is_some() || self.reboot_request()?.is_some();
        Ok(is_asked.then(|| self.memory.request_seen.unwrap_or(self.now.shared())))
    }

    /// A requested reboot carries the staged update with it, unless that would not reboot or must not be booted.
    pub fn wanted(&self) -> Read<Option<Pending>> {
        let staged = self.release_to_leave()?.and_then(Result::ok).or(self.state.pending.clone());
        let Some(since) = self.request_seen()? else { return Ok(staged) };
        if let Some(maintenance) = self.maintenance()? {
            return Ok(Some(Pending::new(maintenance.target(), since)));
        }
        // The request may have to wait for a window that an emergency or a revert waives.
        if staged.as_ref().is_some_and(|pending| pending.target.is_revert()) {
            return Ok(staged);
        }
        if let Some(install) =
            staged.as_ref().filter(|pending| pending.target.is_install() && !self.inputs.choice.is_for_later)
            && self.waivers(&install.target)?.of_pool.is_some()
        {
            return Ok(staged);
        }
        let must_wait = match &staged {
            Some(pending) => self.too_young(&pending.target)?.is_some() || self.ring_wait(&pending.target)?.is_some(),
            None => false,
        };
        let rides_along = |pending: &Pending| match pending.target.update {
            _ if self.inputs.offer.is_unstaged()
                || self.memory.offer.banned_kernel.as_ref() == Some(&pending.target.id) =>
            {
                false
            }
            Update::Release(Staged::Locked) | Update::Deployment(Staged::Locked) => {
                self.memory.offer.banned.is_none() && !must_wait
            }
            Update::Release(_) | Update::Deployment(_) | Update::Kernel | Update::Reboot => true,
            Update::Restart
            | Update::Request
            | Update::Maintenance
            | Update::Packages
            | Update::LivePackages
            | Update::Revert(_) => false,
        };
        let request = Pending::new(Target::requested(), since);
        let kernel = self.kernel_of_next_boot().map(|kernel| Pending::new(kernel.clone(), since));
        Ok(Some(staged.filter(rides_along).or(kernel).unwrap_or(request)))
    }

    /// What has gone wrong since its last turn, and still is.
    pub fn own_trouble(&self) -> Option<Wait> {
        Some(Wait::Health(self.state.watch.as_ref()?.trouble.as_ref()?.text.clone()))
    }

    /// For a node with nothing to do.
    pub fn held_back(&self) -> Option<Wait> {
        let stuck = self.memory.offer.leaving.clone().and_then(Result::err);
        let held: Vec<_> = self.inputs.choice.held.iter().cloned().chain(stuck).collect();
        (!held.is_empty()).then_some(Wait::HeldBack(held))
    }

    pub fn last_check_by_shared_clock(&self) -> Option<Timestamp> {
        let last_check = self.state.last_check?;
        Some(last_check.checked_add(self.now.shared().duration_since(self.now.wall)).unwrap_or(last_check))
    }

    /// When each round began whose versions this host should fetch while the mirror has them, and how many nodes will.
    pub fn rounds_to_fetch(&self) -> Read<Vec<(Timestamp, u32)>> {
        let me = self.own_node()?.map(|node| &node.name);
        let offers = self.identity.source.offers;
        let inputs = self.inputs;
        let is_news = |id: &TargetId| {
            let is_ours = match offers {
                Offers::Packages(_) => id.is_set() && !inputs.choice.has.contains(id),
                Offers::Releases => !id.is_set() && id.can_be_followed(),
                Offers::Reboots => false,
            };
            is_ours && !inputs.offer.includes(id)
        };
        let begun = |entry: Round<'_>| {
            let round = entry.start.filter(|round| is_news(entry.id) && Some(&round.node) != me)?;
            (!matches!(entry.status, RoundStatus::Failed { .. })).then_some((round.began, round.nodes))
        };
        let mut news: Vec<_> = self.rounds()?.into_iter().filter_map(begun).collect();
        // The size of this pool is not known before it has a round of its own.
        news.extend(self.followed_entries()?.into_iter().filter_map(begun).map(|(began, _)| (began, u32::MAX)));
        if self.follows().is_some() {
            let approved = self.pool_orders()?.into_iter().flat_map(|orders| &orders.approved);
            news.extend(approved.filter(|round| is_news(&round.id)).map(|round| (round.approved, u32::MAX)));
        }
        Ok(news)
    }

    pub fn for_followers(&self) -> Read<ForFollowers> {
        let rules = &self.policy.rules;
        let lists = if rules.ban.is_empty() { &RoundLists::new() } else { self.round_lists()? };
        let mut noted = ForFollowers::default();
        for entry in self.rounds()?.into_iter().filter(|entry| entry.id.can_be_followed()) {
            if !entry.id.is_set() && rules.against_release_named([entry.label(), entry.id]) == Some(Reason::Banned) {
                noted.banned.push(entry.label().into());
            }
            let list = lists.get(entry.id).into_iter().flatten();
            let banned =
                list.flat_map(|list| list.iter()).filter(|version| rules.against(version) == Some(Reason::Banned));
            noted.banned.extend(banned.map(Version::to_string));
            let has_checked = entry.start.is_some_and(|round| Some(round.began) < self.last_check_by_shared_clock());
            if has_checked && self.inputs.choice.not_offered.contains(entry.id) {
                noted.finished.push(entry.id.clone());
            }
        }
        let banned = ring::shortened(noted.banned.into_iter().collect(), lists.values().flatten());
        Ok(ForFollowers { banned: banned.into_iter().collect(), ..noted })
    }
}
