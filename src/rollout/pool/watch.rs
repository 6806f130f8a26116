//! Whether trouble follows a round. Nodes fail for other reasons too, so a few among many are no evidence.

use super::{Record, Unknown, push_bounded};
use crate::rollout::{
    cluster::Owner,
    names::{NodeName, TargetId},
    text::{few, one_line},
    time::{DAY, after, between},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, time::Duration};

const MOST_WATCHES: usize = 16;
/// Of each group, with the round and without it.
const MOST_TROUBLED: usize = 32;
const MOST_SUSPECTS: usize = 16;
const LONGEST_TEXT: usize = 200;
/// The share of nodes that is taken to fail each day for other reasons, unless the pool shows more.
const USUAL_FAILURES: f64 = 0.01;
/// Trouble is put down to a round if chance would bring as much less often than this.
const CHANCE: f64 = 0.001;
/// A power cut strikes both groups at once, and each needs time to say so.
const TIME_TO_HEAR: Duration = Duration::from_secs(30);

/// The nodes that have taken a round, and those that have had trouble since.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    pub id: TargetId,
    pub label: String,
    pub began: Timestamp,
    /// When the watch of its latest node ends.
    pub until: Timestamp,
    pub nodes: u32,
    /// The mean of the times at which they took it.
    pub taken: Timestamp,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<Symptom>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub without: BTreeSet<NodeName>,
    /// DaemonSets that have had trouble on a node with the round, for those without it to look at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
    /// How many of `with` have already led to a halt.
    pub answered: usize,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Symptom {
    pub node: NodeName,
    pub at: Timestamp,
    pub text: String,
    /// Whose pod it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Suspect {
    pub owner: Owner,
    /// A node without the round, on which it is as broken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broken_on: Option<NodeName>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Symptom {
    pub fn new(node: &NodeName, at: Timestamp, text: &str, owner: Option<Owner>) -> Self {
        let text = one_line(text).chars().take(LONGEST_TEXT).collect();
        Self { node: node.clone(), at, text, owner, unknown: Unknown::new() }
    }
}

/// The chance of at least `count` events, where `expected` come on average and by themselves.
fn chance_of(count: usize, expected: f64) -> f64 {
    let exactly = |events: usize| (1..=events).fold(libm::exp(-expected), |chance, n| chance * expected / n as f64);
    1.0 - (0..count).map(exactly).sum::<f64>()
}

impl Watch {
    pub fn knows(&self, node: &NodeName) -> bool {
        self.without.contains(node) || self.with.iter().any(|symptom| symptom.node == *node)
    }

    /// Rounds without a version share an id, so it takes the time to tell this one from those before it.
    pub fn includes(&self, taken: Option<Timestamp>) -> bool {
        taken.is_some_and(|taken| self.began <= taken)
    }

    pub fn has_others(&self, pool_size: usize) -> bool {
        pool_size > self.nodes as usize
    }

    pub fn excused(&self) -> impl Iterator<Item = &Owner> {
        self.suspects.iter().filter(|suspect| suspect.broken_on.is_some()).map(|suspect| &suspect.owner)
    }

    pub fn excuse(&mut self, owner: &Owner, broken_on: Option<&NodeName>) {
        self.suspects.iter_mut().filter(|it| it.owner == *owner).for_each(|it| it.broken_on = broken_on.cloned());
        let counts = |symptom: &Symptom| broken_on.is_none() || symptom.owner.as_ref() != Some(owner);
        self.answered = self.with.iter().take(self.answered).filter(|symptom| counts(symptom)).count();
        self.with.retain(counts);
    }

    /// Each node counts once.
    pub fn note_with(&mut self, symptom: Symptom) {
        let is_new = |owner: &&Owner| self.suspects.iter().all(|it| it.owner != **owner);
        if let Some(owner) = symptom.owner.as_ref().filter(is_new).filter(|_| self.suspects.len() < MOST_SUSPECTS) {
            self.suspects.push(Suspect { owner: owner.clone(), broken_on: None, unknown: Unknown::new() });
        }
        let is_excused = self.excused().any(|owner| symptom.owner.as_ref() == Some(owner));
        if !is_excused && self.with.iter().all(|known| known.node != symptom.node) && self.with.len() < MOST_TROUBLED {
            self.with.push(symptom);
        }
    }

    pub fn note_without(&mut self, node: &NodeName) {
        if self.without.len() < MOST_TROUBLED {
            self.without.insert(node.clone());
        }
    }

    /// When the last trouble will have been answered by the nodes without the round.
    pub fn heard_by(&self) -> impl Iterator<Item = Timestamp> {
        self.with.iter().skip(self.answered).map(|symptom| after(symptom.at, TIME_TO_HEAR))
    }

    /// Why the round must be held, if it must. `length` is `health.watch`.
    pub fn evidence(&self, pool_size: usize, length: Duration, now: Timestamp) -> Option<String> {
        let is_heard = |symptom: &&Symptom| after(symptom.at, TIME_TO_HEAR) <= now;
        let troubled: Vec<_> = self.with.iter().skip(self.answered).filter(is_heard).collect();
        let days = |time: Duration| time.div_duration_f64(DAY);
        let (with, without) = (troubled.len() as f64, self.without.len() as f64);
        let nodes = f64::from(self.nodes).max(with);
        let others = (pool_size as f64 - nodes).max(without);
        let days_with = nodes * days(between(self.taken, now).min(length));
        let days_without = others * days(between(self.began, now)) + nodes * days(between(self.began, self.taken));
        let rate = (without / days_without.max(f64::EPSILON)).max(USUAL_FAILURES);
        let is_more_often = with * others >= 2.0 * without * nodes;
        // A full list can show no more.
        let is_no_chance = chance_of(troubled.len(), rate * days_with) < CHANCE || self.with.len() >= MOST_TROUBLED;
        (troubled.len() >= 2 && is_more_often && is_no_chance).then(|| {
            let what = few(troubled.iter().map(|symptom| format!("{} ({})", symptom.node, symptom.text)));
            format!(
                "held: {with} of {nodes} nodes with {} have had trouble, and {without} of {others} without it: {what}",
                self.label
            )
        })
    }
}

impl Record {
    pub fn watch(&self, id: &TargetId) -> Option<&Watch> {
        self.watches.iter().find(|watch| watch.id == *id)
    }

    /// Those that are over stay in the record until the next turn ends.
    pub fn open_watches(&self, now: Timestamp) -> impl Iterator<Item = &Watch> {
        let is_soaking = |watch: &Watch| self.open_soaks().any(|(proof, _)| proof.id() == watch.id);
        self.watches.iter().filter(move |watch| now < watch.until || is_soaking(watch))
    }

    /// One more node has taken this round, and watches it for `length`.
    pub fn add_to_watch(&mut self, id: &TargetId, label: &str, now: Timestamp, length: Duration) {
        let new = Watch { id: id.clone(), label: label.into(), began: now, taken: now, ..Watch::default() };
        self.watches = self.open_watches(now).cloned().collect();
        let mut watch = self.watches.extract_if(.., |watch| watch.id == *id).next().unwrap_or(new);
        watch.nodes = watch.nodes.saturating_add(1);
        watch.taken = after(watch.taken, between(watch.taken, now) / watch.nodes);
        (watch.began, watch.until) = (watch.began.min(now), watch.until.max(after(now, length)));
        push_bounded(&mut self.watches, watch, MOST_WATCHES);
        self.watches = self.open_watches(now).cloned().collect();
    }

    pub fn change_watch(&mut self, id: &TargetId, change: impl FnOnce(&mut Watch)) {
        if let Some(watch) = self.watches.iter_mut().find(|watch| watch.id == *id) {
            change(watch);
        }
    }
}
