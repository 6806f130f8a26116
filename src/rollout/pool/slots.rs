//! Who may be out of service together, and the changes that nodes and admins make to the record.

use super::record::{Ban, Candidate, Exemption, Halt, Holder, MAX_HOLDERS, Progress, Proven, Record, Unknown};
use crate::rollout::{
    names::{NodeName, TargetId},
    observe::objects::Role,
    target::{Proof, Target},
    text::one_line,
    time::after,
};
use jiff::Timestamp;
use std::time::Duration;

const REMEMBERED_TARGETS: usize = 8;
/// Every node hears the record at each hand-over.
const LONGEST_BAN_REASON: usize = 200;

/// Why a candidate cannot be out together with those that are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conflict {
    Full,
    ControlPlaneAlone,
    FirstAlone,
    OtherZone,
}

impl Ban {
    fn new(release: &TargetId, node: &NodeName, reason: Option<&str>) -> Self {
        let reason = reason.map(|reason| reason.chars().take(LONGEST_BAN_REASON).collect());
        Self { release: release.clone(), node: node.clone(), reason, until_verified: false, unknown: Unknown::new() }
    }
}

impl Record {
    /// Judges the Lease's holders and the marks on Nodes by one rule. The most cautious limit among them all wins.
    pub fn conflict<'a>(&self, candidate: &Candidate, out: impl Iterator<Item = &'a Candidate>) -> Option<Conflict> {
        let others: Vec<_> = out.filter(|other| other.name != candidate.name).collect();
        let everyone = || others.iter().copied().chain([candidate]);
        let active: Vec<_> = others.iter().copied().filter(|other| !self.is_parked(&other.name)).collect();
        if others.is_empty() {
            None
        } else if others.len() >= everyone().map(|node| node.limit).fold(MAX_HOLDERS, usize::min) {
            Some(Conflict::Full)
        } else if everyone().any(|node| node.role == Role::ControlPlane) {
            Some(Conflict::ControlPlaneAlone)
        } else if !active.is_empty() && active.into_iter().chain([candidate]).any(|node| self.is_first(node)) {
            Some(Conflict::FirstAlone)
        } else if others.iter().any(|other| other.zone != candidate.zone) {
            Some(Conflict::OtherZone)
        } else {
            None
        }
    }

    /// An older daemon that takes over the turn goes on without clearing the flag.
    fn is_parked(&self, name: &NodeName) -> bool {
        self.holder(name).is_some_and(|holder| holder.parked && holder.progress == Progress::Draining)
    }

    pub fn conflict_with_holders(&self, candidate: &Candidate) -> Option<Conflict> {
        self.conflict(candidate, self.holders.iter().map(|holder| &holder.node))
    }

    fn proof_for(&self, candidate: &Candidate) -> Option<&Proven> {
        self.proven.iter().find(|proven| match candidate.target.proof() {
            Proof::Release(id) => proven.release.as_ref() == Some(id),
            // An update found after the last node finished may be a different one.
            Proof::Round => proven.release.is_none() && candidate.waiting_since <= proven.latest.max(proven.soaked),
            Proof::Needless => false,
        })
    }

    /// No node has yet come through this candidate's update.
    pub fn is_first(&self, candidate: &Candidate) -> bool {
        candidate.target.proof() != Proof::Needless && self.proof_for(candidate).is_none()
    }

    /// The later of the first node's `soak` and the candidate's own.
    pub fn soak_end(&self, candidate: &Candidate, soak: Duration) -> Option<Timestamp> {
        let proven = self.proof_for(candidate)?;
        // Without a soak, a peer's clock being ahead must not make one.
        (!soak.is_zero() || proven.soaked > proven.first).then(|| proven.soaked.max(after(proven.first, soak)))
    }

    pub fn prove(&mut self, node: &Candidate, now: Timestamp, soak: Duration) {
        let release = match node.target.proof() {
            Proof::Release(id) => Some(id.clone()),
            Proof::Round => None,
            Proof::Needless => return,
        };
        let first = || Proven { release, first: now, latest: now, soaked: after(now, soak), unknown: Unknown::new() };
        let proven = self.proof_for(node).map_or_else(first, |known| Proven { latest: now, ..known.clone() });
        self.proven.retain(|other| other.release != proven.release);
        push_bounded(&mut self.proven, proven, REMEMBERED_TARGETS);
    }

    pub fn ban_on(&self, target: &Target) -> Option<&Ban> {
        self.failed.iter().find(|ban| ban.release == target.id && target.proof() != Proof::Needless)
    }

    pub fn ban(&mut self, release: &TargetId, node: &NodeName, reason: Option<&str>) {
        self.failed.retain(|ban| ban.release != *release || !ban.until_verified);
        if !self.failed.iter().any(|ban| ban.release == *release) {
            push_bounded(&mut self.failed, Ban::new(release, node, reason), REMEMBERED_TARGETS);
            self.proven.retain(|proven| proven.release.as_ref() != Some(release));
        }
    }

    /// It may have applied an update that no node has come through.
    pub fn is_trying(&self, holder: &Holder) -> bool {
        holder.progress != Progress::Draining && self.is_first(&holder.node)
    }

    /// Keeps every other node from an update whose first node has failed or vanished.
    pub fn ban_until_verified(&mut self, first: &Candidate, reason: &str) {
        if self.is_first(first) && self.ban_on(&first.target).is_none() {
            let ban = Ban { until_verified: true, ..Ban::new(&first.target.id, &first.name, Some(reason)) };
            push_bounded(&mut self.failed, ban, REMEMBERED_TARGETS);
        }
    }

    pub fn awaits_verification_of(&self, first: &Candidate) -> bool {
        self.ban_on(&first.target).is_some_and(|ban| ban.until_verified && ban.node == first.name)
    }

    pub fn lift_ban_of(&mut self, first: &Candidate) {
        if self.awaits_verification_of(first) {
            self.failed.retain(|ban| ban.release != first.target.id);
        }
    }

    pub fn lift_bans(&mut self) {
        self.failed.clear();
        self.retries = self.retries.saturating_add(1);
    }

    /// The first node to halt the pool is the one that is named, with its latest word.
    pub fn halt(&mut self, node: &NodeName, reason: &str, since: Timestamp) {
        let new = Halt { node: node.clone(), reason: String::new(), since, unknown: Unknown::new() };
        let halt = self.halt.get_or_insert(new);
        if halt.node == *node {
            halt.reason = one_line(reason);
        }
    }

    pub fn holder(&self, name: &NodeName) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.node.name == *name)
    }

    pub fn holder_mut(&mut self, name: &NodeName) -> Option<&mut Holder> {
        self.holders.iter_mut().find(|holder| holder.node.name == *name)
    }

    pub fn holder_names(&self) -> Vec<NodeName> {
        self.holders.iter().map(|holder| holder.node.name.clone()).collect()
    }

    pub fn enter(&mut self, holder: Holder) {
        self.leave(&holder.node.name);
        self.holders.push(holder);
    }

    pub fn leave(&mut self, name: &NodeName) {
        self.holders.retain(|holder| holder.node.name != *name);
        self.dequeue(name);
    }

    /// Frees the slot of a Node that is gone. Vanishing on an untried update is what a bad release looks like.
    pub fn reclaim(&mut self, holder: &Holder, now: Timestamp) {
        if self.is_trying(holder) {
            self.ban_until_verified(&holder.node, "its Node was deleted");
            let reason = format!("its Node was deleted after it was the first to try {}", holder.node.target);
            self.halt(&holder.node.name, &reason, now);
        }
        self.leave(&holder.node.name);
    }

    /// An admin ends a turn, if there is one, and the pool stops waiting for the node.
    pub fn release(&mut self, name: &NodeName, holder: Option<&Holder>) {
        // It may have moved on since the admin looked.
        let latest = self.holder(name).cloned();
        if let Some(holder) = latest.iter().chain(holder).find(|holder| self.is_trying(holder)) {
            self.ban_until_verified(&holder.node, "it was released before it was verified");
        }
        let turn = holder.map(|holder| holder.since);
        self.leave(name);
        self.exemptions.retain(|exemption| exemption.name != *name);
        push_bounded(
            &mut self.exemptions,
            Exemption { name: name.clone(), turn, unknown: Unknown::new() },
            MAX_HOLDERS,
        );
    }

    pub fn is_exempt(&self, name: &NodeName) -> bool {
        self.exemptions.iter().any(|exemption| exemption.name == *name)
    }

    pub fn was_released(&self, holder: &Holder) -> bool {
        self.exemptions
            .iter()
            .any(|exemption| exemption.name == holder.node.name && exemption.turn == Some(holder.since))
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T, limit: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(limit));
}
