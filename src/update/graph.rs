//! The Fedora CoreOS update graph. Following only the booted release's own edges is what makes barriers, dead ends and
//! phased rollouts hold.

use crate::{
    base::secret::Endpoint,
    host::http,
    rollout::{names::TargetId, time::MINUTE},
};
use serde::Deserialize;
use std::collections::BTreeMap;

pub struct Booted {
    pub id: TargetId,
    pub version: String,
    pub stream: String,
    pub is_image: bool,
    /// Releases on the disk. A newer one among them was rolled back from.
    pub deployed: Vec<TargetId>,
}

#[derive(Deserialize)]
struct Graph {
    nodes: Vec<Release>,
    edges: Vec<(usize, usize)>,
}

#[derive(Deserialize)]
struct Release {
    version: String,
    payload: String,
    metadata: BTreeMap<String, String>,
}

impl Release {
    fn get(&self, key: &str) -> Option<&str> {
        self.metadata.get(&format!("org.fedoraproject.coreos.{key}")).map(String::as_str)
    }

    fn age(&self) -> Option<u64> {
        self.get("releases.age_index")?.parse().ok()
    }

    /// A commit's checksum, or the digest of `image@digest`.
    fn id(&self) -> TargetId {
        TargetId::new(self.payload.rsplit('@').next().unwrap_or_default())
    }
}

pub async fn next_release(server: &Endpoint, booted: &Booted, host_hash: u64) -> Result<Option<TargetId>, String> {
    // The server derives this host's place in a phased rollout from it.
    let uuid = format!("{host_hash:016x}{:016x}", host_hash.rotate_left(29));
    let mut query = vec![("basearch", std::env::consts::ARCH), ("stream", &booted.stream), ("node_uuid", &uuid)];
    query.extend(booted.is_image.then_some(("oci", "true")));
    let body = http::get(&server.under("v1/graph"), &query, MINUTE)
        .await
        .map_err(|problem| format!("the update graph: {problem}"))?;
    serde_json::from_slice::<Graph>(&body)
        .map_err(|error| format!("{server} sent no update graph: {error}"))?
        .next(booted)
}

impl Graph {
    fn next(&self, booted: &Booted) -> Result<Option<TargetId>, String> {
        let by_id = self.nodes.iter().position(|release| release.id() == booted.id);
        // An image pulled by tag can carry another digest for the same release.
        let by_version = || self.nodes.iter().position(|release| booted.is_image && release.version == booted.version);
        let from = by_id.or_else(by_version).ok_or_else(|| {
            format!(
                "{} is not in the update graph of stream {}; rebase to a release that is",
                booted.version, booted.stream
            )
        })?;
        let current = &self.nodes[from];
        if current.get("updates.deadend") == Some("true") {
            let reason = current.get("updates.deadend_reason").unwrap_or("no reason is given");
            return Err(format!("{} is a dead end and gets no more updates: {reason}", current.version));
        }
        let scheme = if booted.is_image { "oci" } else { "checksum" };
        let reachable =
            self.edges.iter().filter(|(start, _)| *start == from).filter_map(|(_, end)| self.nodes.get(*end));
        let usable = reachable.filter(|release| {
            release.get("scheme") == Some(scheme)
                && release.age() > current.age()
                && !booted.deployed.contains(&release.id())
        });
        Ok(usable.max_by_key(|release| release.age()).map(Release::id))
    }
}
