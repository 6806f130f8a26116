//! Which updates a first node has proven, and which are banned.

use super::{
    record::{Ban, Candidate, Holder, Progress, Proven, Record, Unknown},
    slots::push_bounded,
};
use crate::rollout::{
    names::{NodeName, TargetId},
    target::{Proof, Target},
    time::after,
};
use jiff::Timestamp;
use std::time::Duration;

const REMEMBERED_TARGETS: usize = 8;
/// Every node hears the record at each hand-over.
const LONGEST_BAN_REASON: usize = 200;

impl Ban {
    fn new(release: &TargetId, node: &NodeName, reason: Option<&str>) -> Self {
        let reason = reason.map(|reason| reason.chars().take(LONGEST_BAN_REASON).collect());
        Self { release: release.clone(), node: node.clone(), reason, until_verified: false, unknown: Unknown::new() }
    }
}

impl Record {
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
}
