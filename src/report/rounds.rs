//! A pool's rounds, as `status` and `plan` show them.

use super::{pool::NodeView, summary::Summary};
use crate::{
    kube::{cluster::Cluster, error::Error},
    rollout::{
        names::{NodeName, TargetId},
        pool::{Record, Round, RoundStatus, SoakEnd},
        round::{List, NoList, Version},
        text::{few, one_line},
        time::show_instant,
    },
};
use jiff::Timestamp;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Serialize)]
pub struct RoundView {
    pub id: TargetId,
    pub target: String,
    pub state: RoundState,
    pub first_node: Option<NodeName>,
    pub booted: bool,
    pub soak_ends: Option<Timestamp>,
    /// What made its soak begin again, and what its watch has seen.
    pub trouble: Vec<String>,
    /// Empty for a release or a kernel, which `target` names.
    pub versions: Vec<VersionView>,
    pub list_error: Option<String>,
    pub nodes_with_it: usize,
    pub nodes_in_pool: usize,
    /// Why an admin has taken the pool back from it.
    pub reverted: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RoundState {
    Trying,
    AwaitingBoot,
    Soaking,
    Proven,
    Banned,
}

#[derive(Serialize)]
pub struct VersionView {
    pub name: String,
    pub architecture: String,
    pub version: String,
}

pub fn versions_of(list: &List) -> Vec<VersionView> {
    let view = |version: &Version| VersionView {
        name: version.name().into(),
        architecture: version.architecture().into(),
        version: version.number().into(),
    };
    list.iter().map(view).collect()
}

/// The newest first.
pub async fn read(cluster: &Cluster, record: &Record, nodes: &[NodeView]) -> Result<Vec<RoundView>, Error> {
    let (now, sets) = (cluster.now(), record.listed_sets());
    let lists = if sets.is_empty() { Default::default() } else { cluster.lists(&sets).await? };
    let has_lapsed = |entry: &Round<'_>| matches!(entry.status, RoundStatus::AwaitingBoot { until } if until <= now);
    let soak = nodes.iter().filter_map(|node| Some(node.rules.as_ref()?.soak())).max().unwrap_or_default();
    // The order itself is shown, unless it has failed.
    let is_order = |entry: &Round<'_>| entry.id.is_revert() && !matches!(entry.status, RoundStatus::Failed(_));
    let mut entries: Vec<_> = record.rounds(soak).filter(|entry| !has_lapsed(entry) && !is_order(entry)).collect();
    entries.sort_by_key(|entry| Reverse(entry.start.map(|round| round.began)));
    Ok(entries.iter().map(|entry| RoundView::new(entry, record, lists.get(entry.id), nodes, now)).collect())
}

fn trouble_of(round: &Round<'_>, record: &Record) -> Vec<String> {
    let soaks = record.open_soaks().filter(|(proof, _)| proof.id() == *round.id);
    let of_soaks = soaks.filter_map(|(_, soak)| Some((&soak.node, soak.trouble.as_ref()?)));
    let of_watch = record.watch(round.id).into_iter().flat_map(|watch| &watch.with).map(|it| (&it.node, &it.text));
    let of_ban = if let RoundStatus::Failed(ban) = round.status {
        ban.reason.as_ref().filter(|_| ban.reverted.is_none()).map(|why| (&ban.node, why))
    } else {
        None
    };
    let by_node: BTreeMap<_, _> = of_watch.chain(of_soaks).chain(of_ban).collect();
    by_node.into_iter().map(|(node, text)| one_line(&format!("{node}: {text}"))).collect()
}

impl RoundView {
    fn new(
        entry: &Round<'_>,
        record: &Record,
        list: Option<&Result<List, NoList>>,
        nodes: &[NodeView],
        now: Timestamp,
    ) -> Self {
        let (state, soak_ends, booted) = match entry.status {
            RoundStatus::Trying => (RoundState::Trying, None, false),
            RoundStatus::AwaitingBoot { .. } => (RoundState::AwaitingBoot, None, false),
            RoundStatus::Verified { soak, booted } => {
                let state =
                    if soak.is_some_and(|end| !end.is_over(now)) { RoundState::Soaking } else { RoundState::Proven };
                (state, soak.map(SoakEnd::expected), booted)
            }
            RoundStatus::Failed { .. } => (RoundState::Banned, None, false),
        };
        let reverted = match entry.status {
            RoundStatus::Failed(ban) => ban.reverted.and(ban.reason.as_deref()).map(one_line),
            RoundStatus::Trying | RoundStatus::AwaitingBoot { .. } | RoundStatus::Verified { .. } => None,
        };
        let mut view = Self {
            id: entry.id.clone(),
            target: one_line(entry.label()),
            state,
            first_node: entry.first_node().filter(|_| reverted.is_none()).cloned(),
            reverted,
            booted,
            soak_ends,
            trouble: trouble_of(entry, record),
            versions: list.and_then(|list| list.as_ref().ok()).map(versions_of).unwrap_or_default(),
            list_error: list.and_then(|list| list.as_ref().err()).map(ToString::to_string),
            nodes_with_it: 0,
            nodes_in_pool: 0,
        };
        nodes.iter().for_each(|node| view.count(&node.summary, node.running.as_deref()));
        view
    }

    /// Counts one more node of the pool.
    pub fn count(&mut self, summary: &Summary, running: Option<&str>) {
        let runs_it = || running.is_some_and(|running| running.split(", ").any(|part| part == self.target));
        let has_it = match &summary.release {
            Some(release) if self.id.can_be_followed() => *release == self.id,
            _ => summary.rounds.contains(&self.id) || runs_it(),
        };
        self.nodes_with_it += usize::from(has_it);
        self.nodes_in_pool += 1;
    }

    /// The newest, and any other that has not come to an end.
    pub fn current(all: &[Self]) -> impl Iterator<Item = &Self> {
        let newest_proven = all.iter().find(|round| round.state == RoundState::Proven).map(|round| &round.id);
        all.iter().filter(move |round| round.state != RoundState::Proven || Some(&round.id) == newest_proven)
    }

    pub fn is_finished(&self) -> bool {
        self.state == RoundState::Proven && self.nodes_with_it == self.nodes_in_pool
    }

    /// What it is about, for people.
    pub fn subject(&self) -> String {
        let versions = few(self.versions.iter().map(|it| format!("{} {}", it.name, it.version)));
        if versions.is_empty() { self.target.clone() } else { versions }
    }

    pub fn line(&self) -> String {
        let what = self.subject();
        let node = self.first_node.as_deref().unwrap_or("a first node");
        let how = if self.booted { "" } else { " without a reboot" };
        let state = match (self.state, self.soak_ends) {
            (RoundState::Trying, _) => format!("{node} is trying it"),
            (RoundState::AwaitingBoot, _) => format!("{node} has installed it, and has yet to boot it"),
            (RoundState::Soaking, Some(end)) => {
                format!("verified on {node}{how}, and its soak ends {}", show_instant(end))
            }
            (RoundState::Soaking | RoundState::Proven, _) => format!("proven by {node}{how}"),
            (RoundState::Banned, _) => match &self.reverted {
                Some(reason) => format!("banned, as an admin has reverted it ({reason})"),
                None => format!("banned, as it failed on {node}"),
            },
        };
        let list = self.list_error.as_ref().map(|why| format!("; its list cannot be read: {why}")).unwrap_or_default();
        let trouble =
            if self.trouble.is_empty() { String::new() } else { format!("; trouble on {}", few(&self.trouble)) };
        one_line(&format!(
            "{what}: {state}; {} of {} nodes have it{list}{trouble}",
            self.nodes_with_it, self.nodes_in_pool
        ))
    }
}
