//! Who may be out of service together, and the changes that nodes and admins make to the record.

use super::{Candidate, Exemption, Halt, Holder, MAX_HOLDERS, Progress, Record, Unknown};
use crate::rollout::{cluster::Role, names::NodeName, text::one_line};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// Why a candidate cannot be out together with those that are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conflict {
    Full,
    ControlPlaneAlone,
    FirstAlone,
    OtherZone,
}

impl Record {
    /// Judges the Lease's holders and the marks on Nodes by one rule. The most cautious limit among them all wins.
    pub fn conflict<'a>(&self, candidate: &Candidate, out: impl Iterator<Item = &'a Candidate>) -> Option<Conflict> {
        let others: Vec<_> = out.filter(|other| other.name != candidate.name).collect();
        let everyone = || others.iter().copied().chain([candidate]);
        let active: Vec<_> = others.iter().copied().filter(|other| !self.is_parked(&other.name)).collect();
        let goes_alone = |node: &Candidate| self.is_first(node) || node.kexec_trial.is_some();
        if others.is_empty() {
            None
        } else if others.len() >= everyone().map(|node| node.limit).fold(MAX_HOLDERS, usize::min) {
            Some(Conflict::Full)
        } else if everyone().any(|node| node.role == Role::ControlPlane) {
            Some(Conflict::ControlPlaneAlone)
        } else if !active.is_empty() && active.into_iter().chain([candidate]).any(goes_alone) {
            Some(Conflict::FirstAlone)
        } else if others.iter().any(|other| other.zone != candidate.zone) {
            Some(Conflict::OtherZone)
        } else {
            None
        }
    }

    fn is_parked(&self, name: &NodeName) -> bool {
        self.holder(name).is_some_and(|holder| holder.parked && holder.progress == Progress::Draining)
    }

    pub fn conflict_with_holders(&self, candidate: &Candidate) -> Option<Conflict> {
        self.conflict(candidate, self.holders.iter().map(|holder| &holder.node))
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
            self.ban_until_verified(holder, "its Node was deleted");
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
            self.ban_until_verified(holder, "it was released before it was verified");
        }
        let soaks = self.open_soaks().filter(|(_, soak)| soak.node == *name);
        for id in soaks.map(|(proof, _)| proof.id()).collect::<Vec<_>>() {
            self.drop_soak(&id, name);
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

    /// `marked` are those whose Nodes show a failure.
    pub fn failed_holders(&self, marked: &[Holder]) -> BTreeMap<NodeName, Holder> {
        let has_failed = |holder: &&Holder| {
            holder.progress == Progress::Failed || self.halt.as_ref().is_some_and(|halt| halt.node == holder.node.name)
        };
        let holders = self.holders.iter().filter(has_failed).chain(marked);
        holders.map(|holder| (holder.node.name.clone(), holder.clone())).collect()
    }

    /// An admin lifts the halt. Returns it, and the failed nodes, which are released.
    pub fn resume(&mut self, marked: &[Holder]) -> (Option<Halt>, BTreeMap<NodeName, Holder>) {
        let failed = self.failed_holders(marked);
        failed.iter().for_each(|(name, holder)| self.release(name, Some(holder)));
        (self.halt.take(), failed)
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

pub(super) fn push_bounded<T>(list: &mut Vec<T>, item: T, limit: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(limit));
}
