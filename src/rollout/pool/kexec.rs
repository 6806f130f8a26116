//! Which kinds of machine have come through a kexec. A trial is on record before it begins, so a node that never returns
//! leaves its kind on the firmware.

use super::{Record, Unknown};
use crate::rollout::{
    names::{MachineKind, NodeName},
    time::{DAY, after},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// None is ever forgotten. Any further kind uses the firmware.
const MOST_TRIALS: usize = 32;
/// A refusal harms nobody, and the next kernel may load.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(7 * DAY.as_secs());

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KexecTrial {
    pub machine: MachineKind,
    pub node: NodeName,
    pub at: Timestamp,
    pub result: KexecResult,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KexecResult {
    Open,
    Works,
    /// The kernel could not be loaded.
    Refused,
    #[serde(other)]
    Failed,
}

/// What a kind of machine may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KexecStanding {
    Untried,
    Works,
    /// It uses the firmware, for this reason.
    Barred(String),
}

impl Record {
    pub fn kexec_standing(&self, machine: &MachineKind, now: Timestamp) -> KexecStanding {
        let Some(KexecTrial { node, at, result, .. }) = self.kexec.iter().find(|trial| trial.machine == *machine)
        else {
            return match self.kexec.len() {
                MOST_TRIALS.. => {
                    KexecStanding::Barred(format!("the pool has tried kexec on {MOST_TRIALS} other kinds"))
                }
                _ => KexecStanding::Untried,
            };
        };
        let barred = |what| KexecStanding::Barred(format!("{node} is the same kind of machine, and {what}"));
        match result {
            KexecResult::Works => KexecStanding::Works,
            KexecResult::Refused if after(*at, TRY_AGAIN_AFTER) <= now => KexecStanding::Untried,
            KexecResult::Refused => barred("could not load a kernel for kexec"),
            KexecResult::Open => barred("has not been verified after its kexec"),
            KexecResult::Failed => barred("its kexec failed"),
        }
    }

    pub fn begin_kexec(&mut self, machine: &MachineKind, node: &NodeName, now: Timestamp) {
        if self.kexec_standing(machine, now) == KexecStanding::Untried {
            self.note_kexec(machine, node, KexecResult::Open, now);
        }
    }

    /// Ends this node's trial, if it has one. Without a result, another node may try.
    pub fn end_kexec(&mut self, node: &NodeName, result: Option<KexecResult>) {
        let is_open = |trial: &KexecTrial| trial.node == *node && trial.result == KexecResult::Open;
        match result {
            Some(result) => self.kexec.iter_mut().filter(|trial| is_open(trial)).for_each(|it| it.result = result),
            None => self.kexec.retain(|trial| !is_open(trial)),
        }
    }

    /// Also after kexec has worked for that kind.
    pub fn fail_kexec(&mut self, machine: &MachineKind, node: &NodeName, now: Timestamp) {
        if !self.kexec.iter().any(|trial| trial.machine == *machine && trial.result == KexecResult::Failed) {
            self.note_kexec(machine, node, KexecResult::Failed, now);
        }
    }

    fn note_kexec(&mut self, machine: &MachineKind, node: &NodeName, result: KexecResult, at: Timestamp) {
        self.kexec.retain(|trial| trial.machine != *machine);
        let (machine, node) = (machine.clone(), node.clone());
        self.kexec.push(KexecTrial { machine, node, at, result, unknown: Unknown::new() });
    }
}
