//! One finished turn, as `host-upgrader history` shows it.

use crate::rollout::{
    format::Stored,
    names::{BootId, NodeName},
    node::{Outcome, Phase, Turn, Way},
    round::Change,
    text::few,
    time::between,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    pub entries: Vec<Entry>,
    /// There were earlier turns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    pub started: Timestamp,
    pub finished: Timestamp,
    pub target: String,
    pub result: Ending,
    pub reason: Option<String>,
    pub packages: Vec<String>,
    pub seconds: BTreeMap<Phase, f64>,
    /// What the host ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarted: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub way: Option<Way>,
    /// The reason of the emergency that it began under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expedited: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Ending {
    Upgraded,
    FellBack,
    Interrupted,
    Failed,
    GaveWay,
}

impl Stored for History {
    const VERSION: u64 = 1;
}

impl Entry {
    /// "openssl 1 -> 2; 4400 -> 4500; restarted ssh.service", if anything has changed.
    pub fn versions(&self) -> Option<String> {
        let show = |change: &Change| {
            let [before, after] = [&change.before, &change.after].map(|version| version.as_deref().unwrap_or("none"));
            format!("{} {before} -> {after}", change.name)
        };
        let packages = (!self.changes.is_empty()).then(|| few(self.changes.iter().map(show)));
        let system = self.before.as_ref().zip(self.after.as_ref()).filter(|(before, after)| before != after);
        let system = system.map(|(before, after)| format!("{before} -> {after}"));
        let restarted = (!self.restarted.is_empty()).then(|| format!("restarted {}", few(&self.restarted)));
        let kexec = (self.way == Some(Way::Kexec)).then(|| "by kexec".into());
        [packages, system, restarted, kexec].into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
    }

    /// `None` for a turn that never began.
    pub fn new(
        turn: &Turn,
        outcome: &Outcome,
        (boot, running): (&BootId, Option<String>),
        finished: Timestamp,
    ) -> Option<Self> {
        let (result, reason) = match outcome {
            Outcome::LostRace => return None,
            Outcome::Upgraded if turn.holder.node.target.is_revert() => {
                (Ending::FellBack, Some("an admin reverted it".into()))
            }
            Outcome::Upgraded => (Ending::Upgraded, None),
            Outcome::FellBack { reason } => (Ending::FellBack, reason.clone()),
            Outcome::Interrupted => (Ending::Interrupted, None),
            Outcome::WentBack { reason } => (Ending::FellBack, Some(reason.clone())),
            Outcome::Failed { reason } => (Ending::Failed, Some(reason.clone())),
            Outcome::GaveWay { reason, .. } => (Ending::GaveWay, Some(reason.clone())),
        };
        let ends = turn.timeline.iter().skip(1).map(|(_, start)| *start).chain([finished]);
        let mut seconds = BTreeMap::new();
        for ((phase, start), end) in turn.timeline.iter().zip(ends) {
            *seconds.entry(*phase).or_default() += between(*start, end).as_millis() as f64 / 1000.0;
        }
        let (target, packages) = (turn.holder.node.target.label.clone(), turn.installed.clone().unwrap_or_default());
        let before = turn.ran.clone();
        let after = running;
        let changes = turn.changes.clone();
        Some(Self {
            node: turn.pool.as_ref().map(|_| turn.holder.node.name.clone()),
            started: turn.holder.since,
            finished,
            target,
            result,
            reason,
            packages,
            seconds,
            before,
            after,
            changes,
            restarted: turn.restarted.clone(),
            way: turn.way(boot),
            expedited: turn.emergency.as_ref().map(|emergency| emergency.reason.clone()),
        })
    }
}
