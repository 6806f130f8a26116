//! What `doctor` checks of a kured in the same cluster.

use super::Examination;
use crate::{
    kube::{cluster::Cluster, error::Error},
    rollout::cluster::{KuredLock, KuredPlace, OwnerKind},
};

impl Examination {
    pub(super) async fn examine_kured(&mut self, place: &KuredPlace, cluster: &Cluster) -> Result<(), Error> {
        let lock = cluster.kured_lock(place).await?;
        let pods = match &cluster.node {
            Some(name) => cluster.pods(name).await?,
            None => Vec::new(),
        };
        let mut owners = pods.into_iter().filter_map(|pod| pod.owner);
        let here = owners.find(|owner| owner.kind == OwnerKind::DaemonSet && owner.id.name.contains("kured"));
        if let Some(owner) = here {
            let detail = format!("{} runs on this node too, and can reboot it without a slot", owner.id);
            let fix = format!(
                "keep its pods off this node, set gates.kured = \"{}\", and apply `host-upgrader manifest --with kured`",
                owner.id
            );
            self.warn("kured", detail, &fix);
        }
        match (place.objection(&lock, cluster.now()), lock) {
            (Some(objection), _) => {
                self.warn("kured", format!("no node starts now: {objection}"), "wait for it, or fix what this names")
            }
            (None, KuredLock::Written(_)) if cluster.node.is_some() => {
                self.ok("kured", format!("this node obeys the lock of {}", place.daemon_set))
            }
            (None, KuredLock::Written(_)) => {
                let detail = format!("{} is installed, and does not wait for host-upgrader", place.daemon_set);
                self.warn(
                    "kured",
                    detail,
                    "until it is gone, apply the manifest `--with kured`, and give the two different windows",
                );
            }
            (None, KuredLock::NotGranted | KuredLock::NoKured) => {}
        }
        Ok(())
    }
}
