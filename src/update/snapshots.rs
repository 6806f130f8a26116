//! Transactional SUSE. Its own timer makes a new snapshot the default, and a reboot that starts the old one has failed.

use super::{
    host_kind::HostKind,
    packages::tools::{Tools, words},
};
use crate::{
    host::{Host, systemd::Program},
    rollout::{
        names::TargetId,
        source::{Offer, Running, Withheld},
        target::{Kind, Target},
        time::MINUTE,
    },
};
use tokio::sync::Mutex;

pub struct Snapshots {
    host: Host,
    /// Two questions would share one unit.
    asking: Mutex<()>,
}

/// From a text with a path such as `@/.snapshots/12/snapshot`.
fn snapshot_in(text: &str) -> Option<TargetId> {
    let number: u64 = text.split_once(".snapshots/")?.1.split_once("/snapshot")?.0.parse().ok()?;
    Some(TargetId::of_deployment(&format!("snapshot-{number}")))
}

impl Snapshots {
    pub fn new(host: Host) -> Self {
        Self { host, asking: Mutex::new(()) }
    }

    fn booted(&self) -> Option<TargetId> {
        let mounts = self.host.places.read("proc/self/mountinfo")?;
        snapshot_in(mounts.lines().rfind(|line| line.split(' ').nth(4) == Some("/"))?.split(' ').nth(3)?)
    }

    async fn default(&self) -> Option<TargetId> {
        let _alone = self.asking.lock().await;
        let program =
            Program { timeout: Some(MINUTE), ..Tools::program("snapshot", words("btrfs subvolume get-default /")) };
        snapshot_in(&self.host.systemd.run(&program).await.ok()?.output)
    }

    /// For when no sentinel asks for a reboot. It has gone with a boot that fell back.
    pub async fn left_behind(&self) -> Option<Offer> {
        let next = self.add_to(Running::default()).await.next_deployment?;
        let text =
            "the default snapshot is not the one that runs; reboot this node, or run `transactional-update rollback`";
        let target = Target::new(Kind::Trigger, next.to_string(), "its default snapshot");
        Some(Offer::Withheld(target, Withheld::Doubtful(text.into())))
    }

    /// Where btrfs does not answer, the reboot is one like any other.
    pub async fn add_to(&self, running: Running) -> Running {
        if HostKind::of(&self.host.places) != HostKind::Transactional {
            return running;
        }
        let deployment = self.booted();
        let next_deployment = self.default().await.filter(|default| deployment.iter().any(|booted| booted != default));
        Running { deployment, next_deployment, ..running }
    }
}
