//! The volumes that the kubelet has mounted for pods, as this host's kernel reports them.

use super::{
    files::{at, read_text},
    places::Places,
};
use crate::rollout::{names::Uid, observe::Mount};
use std::{io, path::Path};

/// These live and die with the pod, so cutting them off loses nothing.
const LOCAL: [&str; 5] = ["projected", "secret", "configmap", "downward-api", "empty-dir"];

pub fn pod_volumes(places: &Places) -> io::Result<Vec<Mount>> {
    let path = places.root.join("proc/self/mountinfo");
    match read_text(&path)? {
        Some(table) => Ok(table.lines().filter_map(|line| pod_volume(line).or_else(|| staged_volume(line))).collect()),
        // Nothing is mounted for a root that is only a directory.
        None if places.root != Path::new("/") => Ok(Vec::new()),
        None => Err(at(&path, &io::ErrorKind::NotFound.into())),
    }
}

fn pod_volume(line: &str) -> Option<Mount> {
    let (_, under_pods) = line.split(' ').nth(4)?.split_once("/pods/")?;
    let [uid, "volumes", plugin, name, ..] = under_pods.split('/').collect::<Vec<_>>()[..] else { return None };
    let is_local = plugin.strip_prefix("kubernetes.io~").is_some_and(|kind| LOCAL.contains(&kind));
    (!is_local).then(|| Mount::OfPod(Uid::new(uid), name.into()))
}

/// A driver that attaches nothing has no entry in the Node's `volumesInUse`, so only this shows its volume.
fn staged_volume(line: &str) -> Option<Mount> {
    let (_, under_csi) = line.split(' ').nth(4)?.split_once("/plugins/kubernetes.io/csi/")?;
    let [driver, hash, "globalmount"] = under_csi.split('/').collect::<Vec<_>>()[..] else { return None };
    // Kubelets before 1.24 named the volume here instead.
    (driver != "pv").then(|| Mount::Staged(hash.into()))
}
