//! What the end of a turn tells the pool about its update.

use super::{Flow, Pass};
use crate::rollout::{
    node::{stage::Outcome, turn::Turn},
    pool::{
        proofs::Passed,
        record::{Proven, Record},
        rounds::{RoundStart, Unbooted},
    },
    source::Offer,
    target::{Target, Update},
    time::after,
};

/// What a turn has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    Nothing,
    /// Packages are installed, and the reboot that they call for is still to come.
    AwaitsBoot,
    /// They are verified, but no boot has tried them.
    Installed,
    Booted,
    /// Its first node is healthy, but the update is not to be trusted.
    Against(&'static str),
}

impl Pass<'_> {
    pub(super) fn evidence(&self, turn: &Turn, outcome: &Outcome) -> Flow<Evidence> {
        let (has_installed, is_first) = (turn.work != turn.holder.node.target, turn.holder.round.is_some());
        Ok(match outcome {
            _ if turn.unverified => Evidence::Nothing,
            Outcome::Upgraded if turn.work.update == Update::Kernel && !self.running()?.is(&turn.work.id) => {
                if is_first { Evidence::Against("it came back on another kernel") } else { Evidence::Nothing }
            }
            Outcome::Interrupted if has_installed && turn.work.update == Update::Kernel => Evidence::AwaitsBoot,
            Outcome::Interrupted if is_first && turn.installed.is_some() => {
                Evidence::Against("it went down during the install")
            }
            Outcome::Upgraded if turn.boot == self.identity.boot => Evidence::Installed,
            Outcome::Upgraded => Evidence::Booted,
            Outcome::GaveWay { .. } if has_installed => Evidence::AwaitsBoot,
            Outcome::GaveWay { .. }
            | Outcome::FellBack { .. }
            | Outcome::WentBack { .. }
            | Outcome::Interrupted
            | Outcome::Failed { .. }
            | Outcome::LostRace => Evidence::Nothing,
        })
    }

    pub(super) fn record_evidence(&self, record: &mut Record, turn: &Turn, evidence: Evidence) {
        let (holder, now, soak) = (&turn.holder, self.now.shared(), self.policy.soak);
        match evidence {
            Evidence::Nothing => {}
            Evidence::Against(reason) => {
                record.ban_unbooted(&holder.node.name, reason);
                [&holder.node.target.id, &turn.work.id]
                    .into_iter()
                    .for_each(|id| record.ban(id, &holder.node.name, Some(reason)));
            }
            Evidence::AwaitsBoot => record.await_boot(holder, now),
            Evidence::Installed => record.prove(holder, false, now, soak),
            Evidence::Booted => {
                record.prove(holder, true, now, soak);
                let kernel = (turn.work.update == Update::Kernel).then(|| {
                    let round =
                        holder.round.clone().map(|round| RoundStart { label: turn.work.label.clone(), ..round });
                    (turn.work.id.clone(), round)
                });
                let earlier = record.take_unbooted(&holder.node.name).into_iter();
                for (id, round) in earlier.map(|Unbooted { update, round, .. }| (update, Some(round))).chain(kernel) {
                    record.add_proof(Passed { id: Some(id), round, booted: true }, now, soak);
                }
            }
        }
    }

    /// The record has the first node's `rollout.soak`, so that node changes it when the setting changes.
    pub(super) fn follow_own_soak(&mut self) -> Flow<()> {
        if self.follow_policy()?.is_some() {
            return Ok(());
        }
        let (me, now, soak) = (&self.node()?.name, self.now.shared(), self.policy.soak);
        let is_mine = |proven: &Proven| proven.round.as_ref().is_some_and(|round| round.node == *me);
        let is_outdated =
            |proven: &Proven| is_mine(proven) && now < proven.soaked && proven.soaked != after(proven.first, soak);
        if !self.record()?.proven.iter().any(is_outdated) {
            return Ok(());
        }
        self.edit_record(|record| {
            let outdated = record.proven.iter_mut().filter(|proven| is_outdated(proven));
            outdated.for_each(|proven| proven.soaked = after(proven.first, soak));
        })
    }

    /// After a reboot by hand, no turn is coming that could prove what this node installed. Another node may be first.
    pub(super) fn give_up_unbooted(&self) -> Flow<()> {
        let (node, record) = (self.node()?, self.record()?);
        let Offer::Known(targets) = &self.inputs.offer else { return Ok(()) };
        let will_boot = |target: &Target| !target.is_install() && !self.state.handled.contains(&target.id);
        if targets.iter().any(will_boot) || record.unbooted.iter().all(|unbooted| unbooted.round.node != node.name) {
            return Ok(());
        }
        self.edit_record(|record| drop(record.take_unbooted(&node.name)))
    }
}
