//! What a turn has shown about its update.

use super::{Read, View};
use crate::rollout::{
    node::{Outcome, Turn},
    policy::Waivers,
    pool::{Passed, Record, RoundStart, Unbooted},
    source::Offer,
    target::{Proof, Update},
};

/// What a turn has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    Nothing,
    /// Packages are installed, and the reboot that they call for is still to come.
    AwaitsBoot,
    /// They are verified, but no boot has tried them.
    Installed,
    Booted,
    /// Its first node is healthy, but the update is not to be trusted.
    Against(&'static str),
}

impl View<'_> {
    pub fn evidence(&self, turn: &Turn, outcome: &Outcome) -> Read<Evidence> {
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

    pub fn record_evidence(&self, record: &mut Record, turn: &Turn, evidence: Evidence) {
        let holder = &turn.holder;
        let now = self.now.shared();
        let soak = self.policy.soak;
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

    /// Whether this turn has shown that nothing speaks against its update after all.
    pub fn clears(&self, turn: &Turn, outcome: &Outcome) -> Read<bool> {
        let (target, has_rebooted) = (&turn.holder.node.target, turn.boot != self.identity.boot);
        // A source with a half-installed package has no answer, and one on the old kernel still asks for the reboot.
        let offer = &self.inputs.offer;
        let is_done = matches!(offer, Offer::Known(_)) && !offer.includes(&turn.work.id);
        Ok(match outcome {
            _ if turn.unverified => false,
            // It never tried the update.
            Outcome::GaveWay { .. } | Outcome::LostRace => !has_rebooted && turn.installed.is_none(),
            Outcome::FellBack { .. } | Outcome::WentBack { .. } | Outcome::Interrupted => false,
            Outcome::Upgraded | Outcome::Failed { .. } if target.staged().is_some() => self.running()?.is(&target.id),
            Outcome::Upgraded => is_done,
            // An admin may have mended the node by removing the packages, or by changing a script that failed.
            Outcome::Failed { .. } if target.is_install() => {
                let list = self
                    .package_rounds(Waivers::NONE)?
                    .into_iter()
                    .find(|(entry, ..)| *entry.id == target.id)
                    .and_then(|(.., list)| list.ok());
                is_done
                    && turn.has_installed()
                    && list.is_some_and(|list| list.is_subset(&self.inputs.choice.installed))
            }
            Outcome::Failed { .. } => is_done && has_rebooted,
        })
    }

    pub fn runs_previous(&self, turn: &Turn) -> Read<bool> {
        let running = self.running()?;
        Ok(turn.previous.as_ref().is_some_and(|previous| running.is(previous)))
    }

    pub fn has_kept_old_kernel(&self, turn: &Turn) -> Read<bool> {
        Ok(self.policy.health.rollback && turn.work.update == Update::Kernel && !self.running()?.is(&turn.work.id))
    }

    pub fn can_boot_previous(&self, turn: &Turn) -> Read<bool> {
        let has_version = matches!(turn.work.proof(), Proof::Version(_));
        Ok(self.identity.source.can_roll_back && has_version && turn.previous.is_some() && !self.runs_previous(turn)?)
    }
}
