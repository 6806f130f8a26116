//! What the nodes of one pool lack now. Nodes that say the same are held together, so a large pool takes little room.

use super::Fix;
use crate::{
    base::settings::SourceName,
    report::fleet::{NodeReport, Standing},
    rollout::{
        names::NodeName,
        round::{Cve, Lacking, Severity, is_named_after_kernel},
        target::Target,
        time::after,
    },
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Stands for the package on a host that is updated as a whole.
const IMAGE: &str = "OS image";

/// A node sees a fix a moment after its check has begun.
const ONE_CHECK: Duration = Duration::from_secs(60);

/// Nodes that lack the same version of one source package, and the same ids with it.
#[derive(Default)]
pub struct Sighting {
    pub packages: BTreeSet<String>,
    pub severity: Option<Severity>,
    pub seen: Option<Timestamp>,
    nodes: BTreeSet<usize>,
}

/// A version, and its ids. It has none if they are unknown.
pub type Offered = (String, BTreeSet<Cve>);

#[derive(Default)]
pub struct Census {
    /// By source package.
    pub sightings: BTreeMap<String, BTreeMap<Offered, Sighting>>,
    /// Each with the time up to which it has all that it does not list.
    nodes: Vec<(NodeName, Option<Timestamp>)>,
    /// They never know what they lack, and would keep every fix open.
    pub sentinels: Vec<NodeName>,
    is_whole: bool,
}

impl Census {
    /// Only such a census can close a fix.
    pub fn of_whole_pool() -> Self {
        Self { is_whole: true, ..Self::default() }
    }

    pub fn add(&mut self, node: &NodeReport) {
        let source = node.source.as_deref().unwrap_or_default();
        if source == <&str>::from(SourceName::Sentinel) {
            return self.sentinels.push(node.name.clone());
        }
        let found = node.details.as_ref().and_then(|details| details.release_found);
        // 0.1.0 does not say whether what is pending is an OS version.
        let may_be_release = |label: &&str| !node.summary.keeps_runs && *label != Target::requested().label;
        let release = node.pending.as_deref().filter(|it| found.is_some() || has_images(source) && may_be_release(it));
        self.add_lacks(node.packages.as_deref(), release.map(|label| (label, found)));
        let lists_all = node.packages.is_some() && node.more_packages == 0 && !node.needs_reboot;
        let is_known = (lists_all || has_images(source)) && node.state != Standing::Failing;
        self.nodes.push((node.name.clone(), node.last_check.filter(|_| is_known)));
    }

    /// For the node that is added next.
    pub fn add_lacks(&mut self, packages: Option<&[Lacking]>, release: Option<(&str, Option<Timestamp>)>) {
        let release = release.map(|(label, since)| {
            let (source, held, cves, severity) = Default::default();
            Lacking { name: IMAGE.into(), version: label.into(), since, source, held, cves, severity }
        });
        // The next kernel has another name, so only the package that brings it can be followed.
        let counts = |package: &&Lacking| !package.is_installed() && !is_named_after_kernel(&package.name);
        for package in packages.into_iter().flatten().chain(&release).filter(counts) {
            let of_source = self.sightings.entry(package.source.as_ref().unwrap_or(&package.name).clone()).or_default();
            let sighting =
                of_source.entry((package.version.clone(), package.cves.clone().unwrap_or_default())).or_default();
            sighting.packages.insert(package.name.clone());
            sighting.severity = sighting.severity.max(package.severity);
            sighting.seen = sighting.seen.into_iter().chain(package.since).min();
            sighting.nodes.insert(self.nodes.len());
        }
    }

    /// Without ids, a node that lacks a later version may lack this one too.
    pub fn lacking(&self, fix: &Fix) -> BTreeSet<usize> {
        let may_be_it = |ids: &BTreeSet<Cve>| ids.is_empty() || fix.cves.is_empty() || !ids.is_disjoint(&fix.cves);
        let sightings = self.sightings.get(&fix.source).into_iter().flatten();
        sightings.filter(|((_, ids), _)| may_be_it(ids)).flat_map(|(_, it)| &it.nodes).copied().collect()
    }

    /// Those that have not checked since it was seen, cannot list all that they lack, or have yet to reboot.
    pub fn in_doubt(&self, fix: &Fix) -> impl Iterator<Item = usize> {
        let has_checked = |until: &Option<Timestamp>| until.is_some_and(|until| fix.seen <= after(until, ONE_CHECK));
        self.nodes.iter().enumerate().filter(move |(_, (_, until))| !has_checked(until)).map(|(index, _)| index)
    }

    pub fn is_fixed_everywhere(&self, fix: &Fix) -> bool {
        self.is_whole && self.lacking(fix).is_empty() && self.in_doubt(fix).next().is_none()
    }

    pub fn name(&self, index: usize) -> Option<&NodeName> {
        self.nodes.get(index).map(|(name, _)| name)
    }
}

fn has_images(source: &str) -> bool {
    SourceName::IMAGES.iter().any(|name| <&str>::from(name) == source)
}
