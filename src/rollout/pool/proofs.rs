//! Which updates a first node has proven, and which are banned.

use super::{
    Ban, Candidate, Holder, LONGEST_WAIT_FOR_BOOT, NO_VERDICT, Progress, Proven, Record, RoundStart, Unbooted, Unknown,
    slots::push_bounded,
};
use crate::rollout::{
    names::{MachineKind, NodeName, TargetId},
    round::{Blame, Revert, Standing, Unwanted, belongs_to_kernel},
    target::{Proof, Target, Update},
    time::after,
};
use jiff::Timestamp;
use std::time::Duration;

/// Of those that nothing has replaced. None is ever forgotten, so a pool that has this many takes no update.
pub const MOST_BANS: usize = 32;
const MOST_UNBOOTED: usize = 4;
const MOST_PROOFS: usize = 16;
/// Half of them, so that a proof outlives its soak by at least as long again, and the rest have time to use it.
pub const MOST_SOAKING: usize = MOST_PROOFS / 2;
/// Stands where a ban names the node that failed. No Node can have this name.
const NO_NODE: &str = "an admin's revert";
/// Every node hears the record at each hand-over.
const LONGEST_BAN_REASON: usize = 200;

impl Ban {
    pub(super) fn new(update: &TargetId, node: &NodeName, reason: Option<&str>) -> Self {
        let reason = reason.map(|reason| reason.chars().take(LONGEST_BAN_REASON).collect());
        let (until_verified, listed, replaced, reverted, round, unknown) = Default::default();
        let (update, node) = (update.clone(), node.clone());
        Self { update, node, reason, until_verified, listed, replaced, reverted, round, unknown }
    }

    pub fn standing(&self) -> Standing {
        let blame = match self.round {
            _ if self.reverted.is_some() => Blame::Reverted,
            _ if !self.replaced.is_empty() => Blame::Packages(self.replaced.clone()),
            Some(_) => Blame::Unproven,
            None => Blame::All,
        };
        Standing::Failed(self.node.clone(), blame)
    }
}

/// One update that a node has come through.
pub struct Passed {
    /// `None` for an update without a version.
    pub id: Option<TargetId>,
    pub round: Option<RoundStart>,
    pub booted: bool,
    pub node: NodeName,
    pub machine: Option<MachineKind>,
}

impl Passed {
    pub fn id(&self) -> TargetId {
        self.id.clone().unwrap_or_else(TargetId::without_version)
    }
}

impl Record {
    pub fn proof_of(&self, id: &TargetId) -> Option<&Proven> {
        self.proven.iter().find(|proven| proven.update.as_ref() == Some(id))
    }

    /// An update found after the last node finished may be a different one.
    fn proof_without_version(&self, candidate: &Candidate) -> Option<&Proven> {
        let covers = |proven: &&Proven| candidate.waiting_since <= proven.latest.max(proven.soaked);
        self.proven.iter().filter(covers).find(|proven| proven.update.is_none())
    }

    pub fn proof_for(&self, candidate: &Candidate) -> Option<&Proven> {
        let proof = match candidate.target.proof() {
            Proof::Version(id) => self.proof_of(id),
            Proof::Set => self.proof_of(candidate.proven_by.as_ref()?),
            Proof::Round => self.proof_without_version(candidate),
            Proof::Needless => None,
        };
        proof.filter(|proof| proof.covers(candidate.machine.as_ref()))
    }

    /// No machine of its kind has yet come through this candidate's update.
    pub fn is_first(&self, candidate: &Candidate) -> bool {
        match candidate.target.proof() {
            // Only the node itself has compared its versions with the lists.
            Proof::Set => candidate.proven_by.is_none(),
            Proof::Version(_) | Proof::Round => self.proof_for(candidate).is_none(),
            Proof::Needless => false,
        }
    }

    /// What a node proves by coming through the update that it took its slot for.
    pub fn passed_by(&self, holder: &Holder, booted: bool) -> Option<Passed> {
        let node = &holder.node;
        let id = match (node.target.proof(), &node.proven_by) {
            (Proof::Needless, _) => return None,
            (Proof::Set, Some(_)) => self.proof_for(node)?.update.clone(),
            (Proof::Set | Proof::Version(_), _) => Some(node.target.id.clone()),
            // It would pass for the proof of a reboot.
            (Proof::Round, _) if node.target.update == Update::Restart && !booted => return None,
            (Proof::Round, _) => None,
        };
        Some(Passed { id, round: holder.round.clone(), booted, node: node.name.clone(), machine: node.machine.clone() })
    }

    /// An earlier round without a version says nothing about this candidate's.
    pub fn forget_round_before(&mut self, candidate: &Candidate) {
        if candidate.target.proof() == Proof::Round && self.proof_without_version(candidate).is_none() {
            self.proven.retain(|proven| proven.update.is_some());
            self.watches.retain(|watch| watch.id != TargetId::without_version());
        }
    }

    /// The first node of its kind begins a soak. Any other only uses the proof, which is then forgotten last.
    pub fn add_proof(&mut self, passed: Passed, now: Timestamp, soak: Duration) {
        let id = passed.id();
        let Passed { id: update, round, booted, node, machine } = passed;
        let known = self.proven.extract_if(.., |proven| proven.update == update).next();
        let is_first = known.as_ref().is_none_or(|known| !known.covers(machine.as_ref()));
        let (soaks, unknown) = Default::default();
        let new = Proven { update, first: now, latest: now, soaked: NO_VERDICT, soaks, round, booted, unknown };
        let mut proof = known.map_or(new, |known| Proven { latest: now, ..known });
        if is_first {
            proof.begin_soak(&node, machine, after(now, soak));
        }
        self.proven.push(proof);
        if is_first && soak.is_zero() {
            self.pass_soak(&id, &node, now);
        }
        while self.proven.len() > MOST_PROOFS {
            let older = &self.proven[..self.proven.len() - 1];
            let forgotten = self.proven.remove(older.iter().position(|proven| proven.soaked <= now).unwrap_or(0));
            // 0.1.0 did not say what it replaced. Without this proof, its ban would again cover what the two sets share.
            let has_replaced = |ban: &Ban| forgotten.round.iter().any(|round| round.replaces.contains(&ban.update));
            self.failed.retain(|ban| !ban.replaced.is_empty() || !has_replaced(ban));
        }
    }

    /// Keeps the rest waiting for a first node that has installed its set and still has to boot it.
    pub fn await_boot(&mut self, first: &Holder, now: Timestamp) {
        let Some(round) = first.round.clone() else { return };
        let (update, until) = (first.node.target.id.clone(), after(now, LONGEST_WAIT_FOR_BOOT));
        self.unbooted.retain(|unbooted| unbooted.update != update && now < unbooted.until);
        push_bounded(&mut self.unbooted, Unbooted { update, round, until, unknown: Unknown::new() }, MOST_UNBOOTED);
    }

    pub fn take_unbooted(&mut self, node: &NodeName) -> Vec<Unbooted> {
        self.unbooted.extract_if(.., |unbooted| unbooted.round.node == *node).collect()
    }

    pub fn ban_on(&self, target: &Target) -> Option<&Ban> {
        self.failed.iter().find(|ban| ban.update == target.id && target.proof() != Proof::Needless)
    }

    pub fn ban(&mut self, update: &TargetId, node: &NodeName, reason: Option<&str>) {
        self.failed.retain(|ban| ban.update != *update || !ban.until_verified);
        if !self.failed.iter().any(|ban| ban.update == *update) {
            let ban = Ban { round: self.round_tried_by(node, update), ..Ban::new(update, node, reason) };
            self.add_ban(ban);
        }
    }

    /// Bans what an admin takes the pool back from, and the kernels in it.
    pub fn ban_reverted(&mut self, order: &Revert) {
        let start_of = |id: &TargetId| self.rounds(Duration::ZERO).find(|round| round.id == id)?.start.cloned();
        let mut bans = Vec::new();
        match &order.from {
            Unwanted::Release { id, .. } => bans.push((id.clone(), start_of(id))),
            Unwanted::Packages(list) => {
                // With a start, 0.1.0 would go on taking the versions that another round has proven.
                bans.push((list.id().clone(), None));
                let is_in_list = |release: &str| list.iter().any(|version| belongs_to_kernel(version, release));
                let kernels =
                    self.proven.iter().filter(|proof| Target::kernel_in(proof.label()).is_some_and(is_in_list));
                bans.extend(kernels.map(|proof| (proof.id(), proof.round.clone())));
            }
        }
        for (id, round) in bans {
            self.failed.retain(|ban| ban.update != id);
            self.unbooted.retain(|unbooted| unbooted.update != id);
            let ban = Ban::new(&id, &NodeName::new(NO_NODE), Some(&order.reason));
            self.add_ban(Ban { listed: id.is_set(), reverted: Some(order.since), round, ..ban });
        }
        // An earlier order that failed has had its answer.
        self.failed.retain(|ban| !ban.update.is_revert());
    }

    /// An order stands only as long as its ban, so that no host goes back and forth.
    pub fn has_ban_of(&self, order: &Revert) -> bool {
        self.failed.iter().any(|ban| ban.update == *order.from.id() && ban.reverted.is_some())
    }

    /// Only a ban whose versions have been replaced makes room for it.
    pub(super) fn add_ban(&mut self, mut ban: Ban) {
        // A failed round replaces nothing, and each failure in a row would hold the names of all before it.
        ban.round.iter_mut().for_each(|round| round.renews.clear());
        let oldest_replaced = self.failed.iter().position(|ban| !ban.replaced.is_empty());
        if let Some(index) = oldest_replaced.filter(|_| self.failed.len() >= MOST_BANS) {
            self.failed.remove(index);
        }
        self.proven.retain(|proven| proven.update.as_ref() != Some(&ban.update));
        self.watches.retain(|watch| watch.id != ban.update);
        self.failed.push(ban);
    }

    pub fn has_room_for_ban(&self) -> bool {
        self.failed.iter().filter(|ban| ban.replaced.is_empty()).count() < MOST_BANS
    }

    /// Takes in the bans of a Lease that is gone, unless an admin has lifted them since.
    pub fn restore_bans(&mut self, bans: &[Ban], bans_lifted: u32) {
        if self.bans_lifted > bans_lifted {
            return;
        }
        self.bans_lifted = bans_lifted;
        for ban in bans {
            if self.has_room_for_ban() && !self.failed.iter().any(|known| known.update == ban.update) {
                self.add_ban(ban.clone());
            }
        }
    }

    fn round_tried_by(&self, node: &NodeName, update: &TargetId) -> Option<RoundStart> {
        self.holder(node).filter(|holder| holder.node.target.id == *update)?.round.clone()
    }

    /// It may have applied an update that no node has come through.
    pub fn is_trying(&self, holder: &Holder) -> bool {
        let has_unbooted = self.unbooted.iter().any(|unbooted| unbooted.round.node == holder.node.name);
        holder.progress != Progress::Draining && (self.is_first(&holder.node) || has_unbooted)
    }

    pub fn ban_unbooted(&mut self, node: &NodeName, reason: &str) {
        for Unbooted { update, round, .. } in self.take_unbooted(node) {
            self.add_ban(Ban { round: Some(round), ..Ban::new(&update, node, Some(reason)) });
        }
    }

    /// Keeps every other node from an update whose first node has failed or vanished.
    pub fn ban_until_verified(&mut self, holder: &Holder, reason: &str) {
        let first = &holder.node;
        self.ban_unbooted(&first.name, reason);
        if self.is_first(first) && self.ban_on(&first.target).is_none() {
            let (id, round) = (&first.target.id, holder.round.clone());
            let ban = Ban { until_verified: true, round, ..Ban::new(id, &first.name, Some(reason)) };
            self.add_ban(ban);
        }
    }

    pub fn awaits_verification_of(&self, first: &Candidate) -> bool {
        self.ban_on(&first.target).is_some_and(|ban| ban.until_verified && ban.node == first.name)
    }

    pub fn lift_ban_of(&mut self, first: &Candidate) {
        if self.awaits_verification_of(first) {
            self.failed.retain(|ban| ban.update != first.target.id);
        }
    }

    pub fn lift_bans(&mut self) {
        self.failed.clear();
        self.unbooted.clear();
        self.bans_lifted = self.bans_lifted.saturating_add(1);
    }
}
