//! What the pods that leave may keep mounted. It is saved before they are evicted, since afterwards the API no longer
//! says whose a volume was.

use crate::rollout::{cluster::Pod, names::Uid};
use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Departing {
    pods: BTreeSet<Uid>,
    /// The handles behind their claims.
    volumes: BTreeSet<String>,
    /// They have a volume whose handle is not known, so any may be theirs.
    has_unknown_volumes: bool,
}

impl Departing {
    pub fn has_pod(&self, uid: &Uid) -> bool {
        self.pods.contains(uid)
    }

    /// `name` is as in a Node's `volumesInUse`.
    pub fn may_have_volume(&self, name: &str) -> bool {
        self.has_unknown_volumes || self.volumes.iter().any(|handle| is_volume(name, handle))
    }

    pub fn may_have_staged(&self, hash: &str) -> bool {
        self.has_unknown_volumes || self.volumes.iter().any(|handle| is_staged_as(hash, handle))
    }

    /// `handles` are those that were found for their claims.
    pub fn add(&mut self, pods: &[&Pod], handles: &[String]) {
        let claims: BTreeSet<_> = pods.iter().flat_map(|pod| &pod.claims).collect();
        self.has_unknown_volumes |= handles.len() < claims.len() || pods.iter().any(|pod| pod.has_inline_disk);
        self.pods.extend(pods.iter().map(|pod| pod.uid.clone()));
        self.volumes.extend(handles.iter().cloned());
    }
}

/// Whether the kubelet stages the volume that has this handle under this hash.
pub fn is_staged_as(hash: &str, handle: &str) -> bool {
    let digest = digest(&SHA256, handle.as_bytes());
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>() == hash
}

/// Whether a name in a Node's `volumesInUse` is the volume that has this handle.
pub fn is_volume(name: &str, handle: &str) -> bool {
    match name.split_once('^') {
        Some((_driver, own)) => own == handle || own.rsplit('/').next() == Some(handle),
        None => name.contains(handle),
    }
}
