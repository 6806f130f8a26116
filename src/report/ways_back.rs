//! What a revert would do to each node, by what its Node says.

use super::{
    details::WaysBack,
    fleet::{NodeReport, Standing},
};
use crate::rollout::{
    cluster::Node,
    names::TargetId,
    pool::Runs,
    round::{
        NOT_OURS, Retreat, Scheme, StepBack, Unwanted, Version, Versions, WayBack, is_among, is_kernel,
        is_named_after_kernel,
    },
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

/// The ways back from one kernel: its image and modules, and what is built with it or depends on its very version.
fn last_kernel<'a>(all: &'a [WayBack], globs: &[String]) -> Vec<&'a WayBack> {
    // Not `nfs-kernel-server`.
    let is_core = |way: &WayBack| {
        is_named_after_kernel(way.from.name()) || is_kernel(way.from.name()) && !way.from.name().contains("-kernel-")
    };
    let source = |way: &'a WayBack| way.source.as_deref().unwrap_or(way.from.name());
    let is_part =
        |way: &&'a WayBack| all.iter().any(|it| it.since == way.since && is_core(it) && source(it) == source(way));
    let last = all.iter().filter(is_part).filter(|way| is_named(way, globs)).map(|way| way.since).max();
    let of_last: Vec<_> = all.iter().filter(is_part).filter(|way| Some(way.since) == last).collect();
    // Without a new image, they are packages like any other.
    if of_last.iter().any(|way| way.step == StepBack::Remove || matches!(way.step, StepBack::KernelGone(_))) {
        of_last
    } else {
        Vec::new()
    }
}

/// What some globs name on one node.
#[derive(Default)]
pub struct Named {
    kernel: Versions,
    others: Vec<WayBack>,
    /// The node has more than it could list.
    pub is_partial: bool,
}

/// The versions that the nodes have, but for those that some node has already moved on from.
pub fn newest(nodes: &[Named]) -> Versions {
    let order = |left: &&str, right: &&str| Scheme::Dpkg.compare(left, right);
    let numbers = |kernel: &Versions| kernel.iter().map(Version::number).max_by(order).map(String::from);
    let newest = nodes.iter().flat_map(|node| &node.kernel).map(Version::number).max_by(order);
    let kernels = nodes.iter().filter(|node| numbers(&node.kernel).as_deref() == newest).flat_map(|node| &node.kernel);
    let others = || nodes.iter().flat_map(|node| &node.others);
    let left: Versions = others().filter_map(WayBack::before).collect();
    others().map(|way| &way.from).filter(|version| !is_among(&left, version)).chain(kernels).cloned().collect()
}

impl WaysBack {
    fn named(&self, globs: &[String]) -> Named {
        let kernel = last_kernel(&self.packages, globs);
        let is_other =
            |way: &&WayBack| is_named(way, globs) && last_kernel(&self.packages, &[way.from.name().into()]).is_empty();
        Named {
            kernel: kernel.iter().map(|way| way.from.clone()).collect(),
            others: self.packages.iter().filter(is_other).cloned().collect(),
            is_partial: self.more_packages > 0,
        }
    }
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

    pub fn named(&self, globs: &[String]) -> Named {
        self.ways.as_ref().map(|ways| ways.named(globs)).unwrap_or_default()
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is the day of its install, its name, its version, its source, and the version before or "-".
    fn node(ways: &[&str]) -> WaysBack {
        let way = |line: &&str| {
            let [day, name, number, source, before] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            WayBack {
                from: Version::new(name, "amd64", number).unwrap(),
                step: if before == "-" { StepBack::Remove } else { StepBack::Restore(before.into()) },
                source: Some(source.into()),
                since: Timestamp::from_second(day.parse().unwrap()).unwrap(),
            }
        };
        WaysBack { packages: ways.iter().map(way).collect(), ..WaysBack::default() }
    }

    fn chosen(nodes: &[&WaysBack], glob: &str) -> String {
        let named: Vec<_> = nodes.iter().map(|node| node.named(&[glob.into()])).collect();
        newest(&named).iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn only_the_newest_version_in_the_pool_is_meant_while_a_round_is_half_done() {
        let behind = node(&["1 kernel-core 5.2 kernel -", "1 libssl3 2 openssl 1"]);
        let ahead = node(&["2 kernel-core 5.10 kernel -", "2 libssl3 3 openssl 2", "1 kernel-core 5.2 kernel -"]);
        assert_eq!(chosen(&[&behind, &ahead], "kernel*"), "kernel-core 5.10");
        assert_eq!(chosen(&[&behind, &ahead], "openssl"), "libssl3 3");
    }

    #[test]
    fn a_kernel_goes_with_all_that_is_built_with_it_and_with_nothing_else() {
        let ubuntu = node(&[
            "1 linux-generic 6.8.0-51.52 linux 6.8.0-50.51",
            "1 linux-image-6.8.0-51-generic 6.8.0-51.52 linux -",
            "1 linux-firmware 2 linux-firmware 1",
            "1 nfs-kernel-server 2 nfs-utils 1",
        ]);
        let kernel = "linux-generic 6.8.0-51.52, linux-image-6.8.0-51-generic 6.8.0-51.52";
        assert_eq!(chosen(&[&ubuntu], "linux-image*"), kernel);
        assert_eq!(chosen(&[&ubuntu], "nfs-kernel-server"), "nfs-kernel-server 2");
    }
}
