//! The volumes that the kubelet has mounted for pods, as this host's kernel reports them.

use super::{files::read_text, places::Places};
use crate::rollout::names::Uid;
use std::io;

/// These live and die with the pod, so cutting them off loses nothing.
const LOCAL: [&str; 5] = ["projected", "secret", "configmap", "downward-api", "empty-dir"];

pub fn pod_volumes(places: &Places) -> io::Result<Vec<(Uid, String)>> {
    Ok(read_text(&places.root.join("proc/self/mountinfo"))?
        .unwrap_or_default()
        .lines()
        .filter_map(pod_volume)
        .collect())
}

fn pod_volume(line: &str) -> Option<(Uid, String)> {
    let (_, under_pods) = line.split(' ').nth(4)?.split_once("/pods/")?;
    let [uid, "volumes", plugin, name, ..] = under_pods.split('/').collect::<Vec<_>>()[..] else { return None };
    let is_local = plugin.strip_prefix("kubernetes.io~").is_some_and(|kind| LOCAL.contains(&kind));
    (!is_local).then(|| (Uid::new(uid), name.into()))
}
