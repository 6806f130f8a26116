//! Things that happen once and that people are told about.

use crate::rollout::{
    names::NodeName,
    node::state::{Outcome, Stage, State},
    policy::published::policy_id,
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
            (Outcome::Upgraded, Some(changed @ [_, ..])) => format!("Finished; installed {}", few(changed)),
            (Outcome::Upgraded, _) => format!("Finished {target}"),
            (Outcome::FellBack { .. } | Outcome::Interrupted, _)
                if before.work.is_kernel() && before.undo.is_none() =>
            {
                format!("Back in service without {}", before.work)
            }
            (Outcome::FellBack { .. } | Outcome::Interrupted, _) => format!("Back in service without {target}"),
            (Outcome::Failed, _) => "Back in service after its failure".into(),
            (Outcome::LostRace | Outcome::GaveWay { .. }, _) => return None,
        };
        return Some(Topic::Finished.says(text));
    };
    let failure = after.failure.as_deref().unwrap_or_default();
    match (&before.stage, &after.stage) {
        (from, to) if from == to => None,
        (Stage::Claiming, Stage::Draining { .. }) => {
            let emergency = after.emergency.as_ref().map(|emergency| format!(", {emergency}"));
            Some(Topic::Started.says(format!("Starting its turn for {target}{}", emergency.unwrap_or_default())))
        }
        (_, Stage::Maintaining) => Some(Topic::HandedOver.says(format!("Drained for {target}, and safe to power off"))),
        (_, Stage::Rebooting) => Some(Topic::Rebooting.says(format!("Rebooting for {}", after.work))),
        (_, Stage::Undoing) => {
            Some(Topic::Failed.says(format!(
                "Restoring its packages, and upgrades are halted until `host-upgrader resume`: {failure}"
            )))
        }
        (_, Stage::RollingBack) => Some(Topic::Rebooting.says(format!("Rolling back, since {failure}"))),
        (Stage::Booted { .. } | Stage::Undoing, Stage::Verifying { outcome: Outcome::FellBack { reason } }) => {
            let text = match after.work.is_release() {
                true => {
                    format!("Booted the old version in place of {target}, which no node of the pool will try again")
                }
                false => format!(
                    "Went back from {}, which is banned; upgrades are halted until `host-upgrader resume`",
                    after.work
                ),
            };
            Some(Topic::FellBack.says(reason.as_ref().map(|reason| format!("{text}: {reason}")).unwrap_or(text)))
        }
        (_, Stage::Failed) => {
            Some(Topic::Failed.says(format!("Failed, and upgrades are halted until `host-upgrader resume`: {failure}")))
        }
        (_, Stage::Leaving { outcome: Outcome::GaveWay { reason, .. } }) => {
            Some(Topic::GaveWay.says(format!("Stopping, to retry later: {reason}")))
        }
        _ => None,
    }
}
