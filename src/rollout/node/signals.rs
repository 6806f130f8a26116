//! What a host shows of its own health, and what in that is worse than before. What cannot be read is no verdict.

use crate::rollout::text::few;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The bits of `/proc/sys/kernel/tainted` that mean a fault. The others are about modules and patches.
const TAINTS: [(u32, &str); 5] =
    [(128, "an oops"), (16, "a machine check"), (32, "a bad page"), (16384, "a soft lockup"), (512, "a warning")];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Signals {
    pub taint: Option<u32>,
    pub active_services: BTreeSet<String>,
    #[serde(skip)]
    pub failed_services: BTreeSet<String>,
    /// Network, storage and display devices by their addresses, each with its driver if it has one.
    pub drivers: BTreeMap<String, Option<String>>,
    /// By the addresses of their devices, since a new kernel may rename them.
    pub links: BTreeMap<String, NetworkLink>,
    pub disks: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NetworkLink {
    pub name: String,
    pub is_up: bool,
}

impl Signals {
    /// A device that has left the bus is no fault: clouds take cards away from a drained node.
    pub fn lost_since(&self, now: &Self) -> Option<String> {
        let new_taint = self.taint.zip(now.taint).map_or(0, |(before, now)| now & !before);
        let taint =
            TAINTS.iter().find(|(bit, _)| new_taint & bit != 0).map(|(_, what)| format!("the kernel has had {what}"));
        let driver = self.drivers.iter().find_map(|(address, before)| {
            let lost = before.as_ref().filter(|_| now.drivers.get(address) == Some(&None))?;
            Some(format!("device {address} has lost its driver {lost}"))
        });
        let link = self.links.iter().filter(|(_, before)| before.is_up).find_map(|(address, _)| {
            now.links.get(address).filter(|link| !link.is_up).map(|link| format!("the link of {} is down", link.name))
        });
        let disks = self.disks.zip(now.disks).filter(|(before, now)| now < before);
        let disks = disks.map(|(before, now)| format!("{now} of {before} disks are there"));
        // A timer's job was not active before, so its failure does not count.
        let failed = few(self.active_services.intersection(&now.failed_services));
        taint.or(driver).or(link).or(disks).or((!failed.is_empty()).then(|| format!("{failed} has failed")))
    }
}
