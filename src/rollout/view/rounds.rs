//! No version spreads before it is proven. Whatever a source has chosen is judged here, against the pool's rounds.

use super::{Read, View};
use crate::rollout::{
    cluster::{Node, Role},
    names::{MachineKind, TargetId, Zone},
    node::{Pending, Turn},
    policy::{Share, Waivers},
    pool::{Candidate, MAX_HOLDERS, MOST_SOAKING, Round, RoundStart, RoundStatus, SoakEnd, Unknown},
    round::{Lineage, List, Standing, Version, blocking_round, meets_hardware},
    source::Offers,
    status::Wait,
    target::{Proof, Target, Update},
};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// The record names no more of a round's new tries. A ban is then lifted from the rest, which have newer versions too.
const MOST_RENEWED: usize = 16;

/// A wait for a round, with its end if that is known.
pub type RoundWait = (Wait, Option<Timestamp>);

impl<'a> View<'a> {
    pub fn machine_kind(&self, node: &Node) -> MachineKind {
        self.policy.machine_kind(&self.inputs.hardware, node)
    }

    pub fn candidate(&self, pending: &Pending) -> Read<Candidate> {
        let node = self.own_node()?;
        // After giving way, others go first.
        let gave_way = self.state.backoff.as_ref().filter(|backoff| backoff.attempts > 0);
        Ok(Candidate {
            name: node.map(|node| node.name.clone()).unwrap_or_default(),
            role: node.map_or(Role::Worker, |node| node.role()),
            zone: node.and_then(|node| node.labels.get(&self.policy.zone_label)).map(Zone::new),
            machine: node.filter(|_| self.depends_on_hardware(&pending.target)).map(|node| self.machine_kind(node)),
            target: pending.target.clone(),
            // A share is resolved at the front of the queue, where the pool is read.
            limit: match self.policy.max_unavailable {
                Share::Nodes(nodes) => nodes.clamp(1, MAX_HOLDERS),
                Share::Percent(_) => MAX_HOLDERS,
            },
            waiting_since: gave_way.map_or(pending.since, |backoff| backoff.from.max(pending.since)),
            proven_by: self.proving_round(&pending.target)?,
            kexec_trial: None,
        })
    }

    /// It may work on one kind of machine and break another.
    pub fn depends_on_hardware(&self, target: &Target) -> bool {
        match target.update {
            Update::Release(_) | Update::Kernel => true,
            Update::Packages | Update::LivePackages => {
                self.list_of(target).is_some_and(|list| list.iter().any(|version| meets_hardware(version.name())))
            }
            // Each host goes back to what it has run itself.
            Update::Revert(_) => false,
            Update::Deployment(_) | Update::Reboot | Update::Restart | Update::Request | Update::Maintenance => false,
        }
    }

    fn wait_for_soak(&self, end: SoakEnd<'_>) -> RoundWait {
        let until = end.expected();
        let trouble = match end {
            SoakEnd::AtVerdict(soak) => soak.trouble.clone().map(|trouble| (soak.node.clone(), trouble)),
            SoakEnd::At(_) => None,
        };
        (Wait::Soak { until, trouble }, Some(until).filter(|until| self.now.shared() < *until))
    }

    fn wait_for_round(&self, round: &Round<'_>) -> RoundWait {
        let node = round.first_node().cloned().unwrap_or_default();
        let first_node = Wait::FirstNode { node, update: round.label().into() };
        match round.status {
            RoundStatus::Verified { soak: Some(end), .. } => self.wait_for_soak(end),
            RoundStatus::AwaitingBoot { until } => (first_node, Some(until)),
            RoundStatus::Trying | RoundStatus::Verified { soak: None, .. } | RoundStatus::Failed(_) => {
                (first_node, None)
            }
        }
    }

    /// `None` unless it is the set that the source has chosen.
    pub fn list_of(&self, target: &Target) -> Option<&'a List> {
        self.inputs.choice.list.as_ref().filter(|list| *list.id() == target.id)
    }

    /// For a set whose versions are all proven.
    pub fn proving_round(&self, target: &Target) -> Read<Option<TargetId>> {
        let Some(list) = self.list_of(target) else { return Ok(None) };
        let waivers = self.waivers(target)?;
        let guide = self.known_rounds(waivers)?;
        if !guide.proves(list) {
            return Ok(None);
        }
        let used = guide.rounds(Standing::Proven).filter(|round| !round.is_disjoint(list));
        let record = self.pool_record()?;
        let was_booted =
            |id: &TargetId| record.and_then(|record| record.proof_of(id)).is_some_and(|proof| proof.booted);
        Ok(used.map(List::id).max_by_key(|id| was_booted(id)).cloned())
    }

    /// What the rounds have against this candidate's update for now.
    pub fn round_wait(&self, candidate: &Candidate) -> Read<Option<RoundWait>> {
        let Some(record) = self.pool_record()? else { return Ok(None) };
        let target = &candidate.target;
        if let Some(wait) = self.ring_wait(target)? {
            return Ok(Some(wait));
        }
        let waivers = self.waivers(target)?;
        let own = match target.proof() {
            Proof::Set => self.wait_for_versions(target, waivers)?,
            Proof::Version(_) | Proof::Round | Proof::Needless => {
                let end = record
                    .proof_for(candidate)
                    .and_then(|proof| proof.soak_end(self.policy.soak, candidate.machine.as_ref()));
                self.soaks_until(end, waivers).map(|end| self.wait_for_soak(end))
            }
        };
        let mut soaking = Vec::new();
        for entry in self.rounds()? {
            if let RoundStatus::Verified { soak, .. } = entry.status
                && let Some(end) = self.soaks_until(soak, waivers)
            {
                soaking.push((end, entry));
            }
        }
        // A release or a kernel is soaked only if its first node goes on running it.
        let is_soaked_here = |entry: &Round<'_>| {
            entry.first_node() == Some(&candidate.name)
                && match target.update {
                    Update::Release(_) => !entry.id.is_deployment(),
                    Update::Kernel => !entry.id.is_set(),
                    _ => false,
                }
        };
        let here = soaking
            .iter()
            .filter(|(_, entry)| is_soaked_here(entry))
            .map(|(end, _)| *end)
            .max_by_key(|end| end.expected());
        let is_full = soaking.len() >= MOST_SOAKING && target.proof() != Proof::Round && record.is_first(candidate);
        let room = soaking.iter().map(|(end, _)| *end).min_by_key(|end| end.expected()).filter(|_| is_full);
        Ok(own.or(here.or(room).map(|end| self.wait_for_soak(end))))
    }

    fn wait_for_versions(&self, target: &Target, waivers: Waivers) -> Read<Option<RoundWait>> {
        let Some(list) = self.list_of(target) else { return Ok(Some((Wait::Source, None))) };
        let guide = self.known_rounds(waivers)?;
        let blocking: BTreeSet<_> = list
            .iter()
            .filter_map(|version| blocking_round(&guide, &self.policy.rules, version))
            .map(List::id)
            .collect();
        let (is_proven, me) = (guide.proves(list), self.own_node()?.map(|node| &node.name));
        let rounds =
            self.package_rounds(waivers)?.into_iter().filter(|(_, standing, _)| *standing == Standing::UnderWay);
        let waits = rounds.filter_map(|(entry, _, list)| match (list, self.wait_for_round(&entry)) {
            (Ok(_), wait) => blocking.contains(entry.id).then_some(wait),
            (Err(_), _) if is_proven && entry.first_node() != me => None,
            (Err(why), (_, Some(end))) => {
                Some((Wait::List { update: entry.label().into(), why, until: Some(end) }, Some(end)))
            }
            (Err(_), wait) => Some(wait),
        });
        Ok(waits.min_by_key(|(_, end)| *end))
    }

    /// What this node says of the round that it begins, if it is the first on something with a version.
    pub fn new_round(&self, candidate: &Candidate, pending: &Pending) -> Read<Option<RoundStart>> {
        let has_version = matches!(candidate.target.proof(), Proof::Version(_) | Proof::Set);
        if !has_version || !self.pool_record()?.is_some_and(|record| record.is_first(candidate)) {
            return Ok(None);
        }
        let replaced = match (self.list_of(&candidate.target), self.identity.source.offers) {
            (Some(list), Offers::Packages(scheme)) => {
                let host = Lineage { installed: &self.inputs.choice.installed, scheme };
                self.known_rounds(Waivers::NONE)?.replaced_by(list, host)
            }
            _ => Vec::new(),
        };
        let names = |versions: &[&Version]| versions.iter().take(MOST_RENEWED).map(|it| it.name().into()).collect();
        Ok(Some(RoundStart {
            renews: replaced.iter().map(|(id, versions)| (id.clone(), names(versions))).collect(),
            replaces: replaced.into_iter().map(|(id, _)| id).collect(),
            node: candidate.name.clone(),
            label: candidate.target.label.clone(),
            began: self.now.shared(),
            seen: if candidate.target.is_install() { self.inputs.choice.seen } else { pending.found },
            nodes: self.members()?.len().try_into().unwrap_or(u32::MAX),
            unknown: Unknown::new(),
        }))
    }

    /// Whether the reboot that an install calls for may follow in the same turn. If not, it gets a turn of its own.
    pub fn may_go_on_to_boot(&self, turn: &Turn, reboot: &Target) -> Read<bool> {
        if turn.holder.node.target.is_revert() {
            // What is waived for a revert must not let a new kernel through, nor any reboot that was due before it.
            return Ok(reboot.update != Update::Kernel && turn.work.update != Update::Restart);
        }
        let Some(record) = self.pool_record()? else { return Ok(true) };
        let (me, goes_alone) = (&turn.holder.node, record.is_first(&turn.holder.node));
        if reboot.update != Update::Kernel {
            return Ok(goes_alone || record.proof_for(me).is_some_and(|proof| proof.booted));
        }
        let waivers = self.waivers(reboot)?;
        let machine = self.machine_kind(self.node()?);
        Ok(match record.proof_of(&reboot.id).filter(|proof| proof.covers(Some(&machine))) {
            _ if record.ban_on(reboot).is_some() => false,
            Some(proof) => self.soaks_until(proof.soak_end(self.policy.soak, Some(&machine)), waivers).is_none(),
            None => goes_alone,
        })
    }
}
