//! What a revert would do to each node, by what its Node says.

use super::{
    details::WaysBack,
    fleet::{NodeReport, Standing},
};
use crate::rollout::{
    cluster::Node,
    names::TargetId,
    pool::Runs,
    round::{NOT_OURS, Retreat, Unwanted, Versions, WayBack, is_among, is_kernel, is_named_after_kernel},
    text::matches_any,
};
use jiff::Timestamp;

/// Those that an admin must look at first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Action {
    #[error("cannot go back: {0}")]
    Cannot(String),
    #[error("unknown: {0}")]
    Unknown(&'static str),
    #[error("{0}")]
    Goes(String),
    #[error("nothing, since it does not have that")]
    Nothing,
}

pub struct NodeWays {
    /// Or why the Node says nothing of them.
    ways: Result<WaysBack, Action>,
    release: Option<TargetId>,
}

fn is_named(way: &WayBack, globs: &[String]) -> bool {
    [way.from.name()].into_iter().chain(way.source.as_deref()).any(|name| matches_any(globs, name))
}

fn is_part_of_kernel(way: &WayBack) -> bool {
    is_kernel(way.from.name()) || is_named_after_kernel(way.from.name())
}

/// The versions that these packages have on the nodes, but for those that some node has already moved on from.
pub fn newest_named(nodes: &[NodeWays], globs: &[String]) -> Versions {
    let ways = || nodes.iter().flat_map(|node| &node.ways).flat_map(|ways| &ways.packages);
    let left: Versions = ways().filter(|way| is_named(way, globs)).filter_map(WayBack::before).collect();
    ways().map(|way| &way.from).filter(|version| !is_among(&left, version)).cloned().collect()
}

impl NodeWays {
    pub fn of(node: &Node, now: Timestamp) -> Self {
        let NodeReport { state, details, summary, .. } = NodeReport::of(node, now);
        let ways = match (state, details.and_then(|details| details.ways_back)) {
            (Standing::Silent | Standing::Unmanaged, _) => Err(Action::Unknown("its daemon is silent")),
            (_, None) => Err(Action::Cannot("its host-upgrader is too old".into())),
            (_, Some(ways)) => Ok(ways),
        };
        Self { ways, release: summary.release }
    }

    /// Keeps the ways back from these packages. A kernel is several packages, and only the last one counts.
    pub fn only_named(mut self, globs: &[String]) -> Self {
        if let Ok(WaysBack { packages, .. }) = &mut self.ways {
            let named_kernels = packages.iter().filter(|way| is_named(way, globs) && is_part_of_kernel(way));
            let last_kernel = named_kernels.map(|way| way.since).max();
            packages.retain(
                |way| if is_part_of_kernel(way) { Some(way.since) == last_kernel } else { is_named(way, globs) },
            );
        }
        self
    }

    pub fn action(self, node: &Node, from: &Unwanted) -> Action {
        let has_it = match from {
            Unwanted::Release { id, .. } => self.release.as_ref().map(|release| release == id),
            Unwanted::Packages(list) => Runs::of(node).map(|runs| list.iter().any(|it| runs.since(it).is_some())),
        };
        match (self.ways, from) {
            (Err(Action::Cannot(_)), _) | (Ok(_), Unwanted::Release { .. }) if has_it == Some(false) => Action::Nothing,
            (Err(action), _) => action,
            (Ok(ways), Unwanted::Release { .. }) => match ways.release {
                Some(back) => back.obstacle.map_or(Action::Goes(format!("go back to {}", back.to)), Action::Cannot),
                None if has_it.is_none() => Action::Nothing,
                None => Action::Cannot(NOT_OURS.into()),
            },
            (Ok(ways), Unwanted::Packages(list)) => match Retreat::plan(list, &ways.packages) {
                Err(why) => Action::Cannot(why),
                Ok(retreat) if !retreat.is_empty() && ways.more_packages > 0 => {
                    Action::Goes(format!("{retreat}; it has more packages than it can list"))
                }
                Ok(retreat) if !retreat.is_empty() => Action::Goes(retreat.to_string()),
                Ok(_) if has_it != Some(true) => Action::Nothing,
                Ok(_) if ways.more_packages > 0 => Action::Unknown("it has more packages than it can list"),
                Ok(_) => Action::Cannot(NOT_OURS.into()),
            },
        }
    }
}
