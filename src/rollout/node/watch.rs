//! What a node remembers while it judges itself after a turn.

use super::{Baseline, Problem};
use crate::rollout::{
    cluster::{Node, Owner},
    format,
    names::{Pool, TargetId},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// A shorter lapse, such as one failed probe, is no trouble.
pub const GRACE: Duration = Duration::from_secs(30);
/// The daemon's status as data.
pub const SUMMARY: &str = "host-upgrader/summary";

/// The rounds of its last turns, so that peers know what it ran if it dies.
pub const WATCHED: &str = "host-upgrader/watched";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OnWatch {
    pub pool: Pool,
    /// When the last of its turns began.
    pub turn: Timestamp,
    pub baseline: Baseline,
    pub rounds: Vec<WatchedRound>,
    /// Until it has been healthy for `health.settle` again.
    pub trouble: Option<Problem>,
    /// The host has booted outside a turn, and that has yet to be counted.
    pub has_rebooted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WatchedRound {
    pub id: TargetId,
    pub taken: Timestamp,
    pub until: Timestamp,
    /// What counts towards its soak so far.
    pub healthy_for: Duration,
    pub troubles: u32,
    pub last_trouble: Option<Problem>,
}

impl OnWatch {
    pub fn round(&self, id: &TargetId) -> Option<&WatchedRound> {
        self.rounds.iter().find(|round| round.id == *id)
    }

    /// Every soak begins again.
    pub fn note_trouble(&mut self, problem: Problem) {
        for round in &mut self.rounds {
            round.healthy_for = Duration::ZERO;
            round.troubles = round.troubles.saturating_add(1);
            round.last_trouble = Some(problem.clone());
        }
        self.trouble = Some(problem);
    }

    /// Their pods are as broken on nodes without the round.
    pub fn forget_trouble_of(&mut self, excused: &BTreeSet<&Owner>) {
        let is_excused = |problem: &mut Problem| problem.owner().is_some_and(|owner| excused.contains(owner));
        self.trouble.take_if(is_excused);
        for round in &mut self.rounds {
            if round.last_trouble.take_if(is_excused).is_some() {
                round.troubles = 0;
            }
        }
    }

    /// The value of its Node's annotation.
    pub fn annotation(&self) -> String {
        format::harmless_json(&self.rounds.iter().map(|round| (&round.id, round.taken)).collect::<BTreeMap<_, _>>())
    }
}

impl Node {
    /// When it took this round.
    pub fn took(&self, round: &TargetId) -> Option<Timestamp> {
        serde_json::from_str::<BTreeMap<TargetId, Timestamp>>(self.annotations.get(WATCHED)?).ok()?.remove(round)
    }
}
