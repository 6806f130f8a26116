//! Things that happen once and that people are told about.

use crate::rollout::{
    names::NodeName,
    node::{Back, Kexec, Outcome, Stage, State},
    policy::policy_id,
    target::Update,
    text::few,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Notice {
    pub topic: Topic,
    pub text: String,
    /// The node that it concerns, if that is another.
    pub about: Option<NodeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Started,
    Rebooting,
    Finished,
    GaveWay,
    FellBack,
    Failed,
    PodOverstayed,
    PodLeft,
    NotSurged,
    NotReturned,
    HandedOver,
    Unverified,
    SoakRestarted,
    SoakFailed,
    RoundHeld,
    VolumeLeft,
    ServiceShrank,
    Forced,
    RebootLate,
    PeerOverdue,
    SlotReclaimed,
    TurnRecovered,
    PolicyApplied,
    PolicyRefused,
    ChecksFailing,
    Steered,
}

impl Topic {
    pub fn says(self, text: impl Into<String>) -> Notice {
        Notice { topic: self, text: text.into(), about: None }
    }
}

impl Notice {
    pub fn about(self, node: &NodeName) -> Self {
        Self { about: Some(node.clone()), ..self }
    }
}

pub fn of_policy(old: &State, new: &State) -> Option<Notice> {
    if old.policy == new.policy {
        return None;
    }
    Some(match new.policy.as_ref().map(|kept| (kept.text.as_deref().map(policy_id), &kept.mistake)) {
        None | Some((None, None)) => Topic::PolicyApplied.says("The pool has no policy now"),
        Some((Some(id), None)) => Topic::PolicyApplied.says(format!("Running with pool policy {id}")),
        Some((Some(id), Some(mistake))) => {
            Topic::PolicyRefused.says(format!("Ignoring the pool policy, and keeping {id}: {mistake}"))
        }
        Some((None, Some(mistake))) => {
            Topic::PolicyRefused.says(format!("Ignoring the pool policy, and waiting for a good one: {mistake}"))
        }
    })
}

/// What a change of turn has to tell.
pub fn of_change(old: &State, new: &State) -> Option<Notice> {
    let before = old.turn.as_ref()?;
    let target = &before.holder.node.target;
    let Some(after) = &new.turn else {
        let Stage::Leaving { outcome } = &before.stage else { return None };
        let text = match (outcome, before.installed.as_deref()) {
            (Outcome::Upgraded, Some(changed @ [_, ..])) if !target.is_revert() => {
                format!("Finished; installed {}", few(changed))
            }
            (Outcome::Upgraded, _) => format!("Finished {target}"),
            (Outcome::FellBack { .. } | Outcome::WentBack { .. } | Outcome::Interrupted, _) => {
                let keeps_packages = before.work.update == Update::Kernel && !before.has_undone;
                format!("Back in service without {}", if keeps_packages { &before.work } else { target })
            }
            (Outcome::Failed { .. }, _) => "Back in service after its failure".into(),
            (Outcome::LostRace | Outcome::GaveWay { .. }, _) => return None,
        };
        return Some(Topic::Finished.says(text));
    };
    let halted = "upgrades are halted until `host-upgrader resume`";
    let has_just_booted = matches!(before.stage, Stage::Booted { .. } | Stage::GoingBack { .. } | Stage::CutOff { .. });
    let fell_back = |reason: Option<&String>| {
        let text = match after.work.staged() {
            Some(_) => format!("Booted the old version in place of {target}, which no node of the pool will try again"),
            None if after.kexec != Kexec::Unused => format!("Went back from {} after a kexec; {halted}", after.work),
            None => format!("Went back from {}, which is banned; {halted}", after.work),
        };
        has_just_booted.then(|| Topic::FellBack.says(reason.map(|reason| format!("{text}: {reason}")).unwrap_or(text)))
    };
    match (&before.stage, &after.stage) {
        (from, to) if from == to => None,
        (Stage::Claiming, Stage::Draining { .. }) => {
            let emergency = after.emergency.as_ref().map(|emergency| format!(", {emergency}"));
            Some(Topic::Started.says(format!("Starting its turn for {target}{}", emergency.unwrap_or_default())))
        }
        (Stage::Draining { .. }, Stage::Maintaining { .. }) => {
            Some(Topic::HandedOver.says(format!("Drained for {target}, and safe to power off")))
        }
        (_, Stage::Rebooting) if after.kexec.is_chosen() => {
            Some(Topic::Rebooting.says(format!("Rebooting for {}, by kexec", after.work)))
        }
        (_, Stage::Rebooting) => Some(Topic::Rebooting.says(format!("Rebooting for {}", after.work))),
        (_, Stage::GoingBack { reason, next: Back::RestorePackages }) => {
            Some(Topic::Failed.says(format!("Restoring its packages, and {halted}: {reason}")))
        }
        (_, Stage::CutOff { reason, next: Back::RestorePackages }) => {
            Some(Topic::Failed.says(format!("Restoring its packages, since {reason}")))
        }
        (_, Stage::GoingBack { reason, next: Back::BootOld } | Stage::CutOff { reason, next: Back::BootOld }) => {
            Some(Topic::Rebooting.says(format!("Rolling back, since {reason}")))
        }
        (_, Stage::Verifying { outcome: Outcome::FellBack { reason } }) => fell_back(reason.as_ref()),
        (_, Stage::Verifying { outcome: Outcome::WentBack { reason } }) => fell_back(Some(reason)),
        (_, Stage::Failed { reason }) => Some(Topic::Failed.says(format!("Failed, and {halted}: {reason}"))),
        (_, Stage::Leaving { outcome: Outcome::GaveWay { reason, .. } }) => {
            Some(Topic::GaveWay.says(format!("Stopping, to retry later: {reason}")))
        }
        _ => None,
    }
}
