//! The Fedora CoreOS update graph. Following only the booted release's own edges is what makes barriers, dead ends and
//! phased rollouts hold.

use super::{deployment::Deployment, reference::Image};
use crate::{
    base::secret::Endpoint,
    host::http,
    rollout::{names::TargetId, time::MINUTE},
};
use serde::Deserialize;
use std::collections::BTreeMap;

pub const END_OF_OSTREE_UPDATES: &str =
    "this host follows an ostree ref, and after version 42 Fedora CoreOS comes only as a container image";
const LAST_OSTREE_VERSION: &str = "42.";
const STOCK_IMAGE: &str = "ostree-image-signed:docker://quay.io/fedora/fedora-coreos";

pub fn rebase_command(stream: &str) -> String {
    format!("rpm-ostree rebase --bypass-driver {STOCK_IMAGE}:{stream}")
}

pub struct Booted {
    release: TargetId,
    version: String,
    stream: String,
    origin: Origin,
}

enum Origin {
    Ref,
    /// `None` if it is not in a registry.
    Image(Option<Image>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Next {
    pub release: TargetId,
    pub version: String,
    /// What to rebase to, if the release is in another repository.
    pub new_origin: Option<String>,
}

impl Booted {
    pub fn of(deployment: &Deployment) -> Result<Self, String> {
        let stream = deployment.stream().filter(|stream| is_plain(stream));
        Ok(Self {
            release: deployment.release(),
            version: deployment.version(),
            stream: stream.ok_or(format!("the booted deployment names no Fedora CoreOS stream; {FOLLOW_THE_TAG}"))?,
            origin: if deployment.follows_image() { Origin::Image(deployment.image()) } else { Origin::Ref },
        })
    }

    fn image(&self) -> Option<&Image> {
        match &self.origin {
            Origin::Ref => None,
            Origin::Image(image) => image.as_ref(),
        }
    }
}

const FOLLOW_THE_TAG: &str = "to follow an image of your own by its tag, set update.graph-url = \"\"";

/// Safe to pass on to rpm-ostree, to which an empty revision means "the newest".
fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.len() < 256 && name.chars().all(|c| c.is_ascii_alphanumeric() || "._:/-".contains(c))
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

    fn repository(&self) -> Option<&str> {
        Some(self.payload.rsplit_once('@')?.0)
    }
}

/// Of the releases that the booted one leads to, the newest among those of the highest `rank`, by its id and its version.
pub async fn next_release<R: Ord>(
    server: &Endpoint,
    booted: &Booted,
    host_hash: u64,
    rank: impl Fn(&TargetId, &str) -> R,
) -> Result<Option<Next>, String> {
    // The server derives this host's place in a phased rollout from it.
    let uuid = format!("{host_hash:016x}{:016x}", host_hash.rotate_left(29));
    let mut query = vec![("basearch", std::env::consts::ARCH), ("stream", &booted.stream), ("node_uuid", &uuid)];
    query.extend(matches!(booted.origin, Origin::Image(_)).then_some(("oci", "true")));
    let body = http::get(&server.under("v1/graph"), &query, MINUTE)
        .await
        .map_err(|problem| format!("the update graph: {problem}"))?;
    serde_json::from_slice::<Graph>(&body)
        .map_err(|error| format!("{server} sent no update graph: {error}"))?
        .next(booted, rank)
}

impl Graph {
    fn position_of(&self, booted: &Booted) -> Result<usize, String> {
        if let Some(position) = self.nodes.iter().position(|release| release.id() == booted.release) {
            return Ok(position);
        }
        let Booted { version, stream, .. } = booted;
        let missing = format!("{version} is not in the update graph of stream {stream}; rebase to a version that is");
        if matches!(booted.origin, Origin::Ref) {
            return Err(missing);
        }
        let position = self.nodes.iter().position(|release| release.version == *version);
        let position = position.ok_or(format!("{missing}, or, {FOLLOW_THE_TAG}"))?;
        // Pulled by tag, a stock image can carry another digest. An image that is built on it carries its version.
        match booted.image() {
            Some(image) if Some(image.repository.as_str()) == self.nodes[position].repository() => Ok(position),
            _ => Err(format!("this host's image is not the update graph's {version}; {FOLLOW_THE_TAG}")),
        }
    }

    fn next<R: Ord>(&self, booted: &Booted, rank: impl Fn(&TargetId, &str) -> R) -> Result<Option<Next>, String> {
        let from = self.position_of(booted)?;
        let current = &self.nodes[from];
        if current.get("updates.deadend") == Some("true") {
            let reason = current.get("updates.deadend_reason").unwrap_or("no reason is given");
            return Err(format!("{} is a dead end and gets no more updates: {reason}", current.version));
        }
        let follows_ref = matches!(booted.origin, Origin::Ref);
        let scheme = if follows_ref { "checksum" } else { "oci" };
        let reachable =
            self.edges.iter().filter(|(start, _)| *start == from).filter_map(|(_, end)| self.nodes.get(*end));
        let usable = reachable.filter(|release| release.get("scheme") == Some(scheme) && release.age() > current.age());
        let Some(next) = usable.max_by_key(|release| (rank(&release.id(), &release.version), release.age())) else {
            let is_last = follows_ref && booted.version.starts_with(LAST_OSTREE_VERSION);
            let end = format!("{END_OF_OSTREE_UPDATES}; run `{}`", rebase_command(&booted.stream));
            return if is_last { Err(end) } else { Ok(None) };
        };
        if !is_plain(&next.id()) || !follows_ref && !next.repository().is_some_and(is_plain) {
            return Err(format!("the update graph names no usable {scheme} payload for {}", next.version));
        }
        let moved = booted.image().zip(next.repository()).filter(|(image, repository)| image.repository != *repository);
        let new_origin = moved.map(|(image, repository)| image.moved_to(repository, &booted.stream));
        // Only the digest proves that a rebase loses nothing.
        if let Some(origin) = new_origin.as_ref().filter(|_| current.id() != booted.release) {
            return Err(format!(
                "{} is in another repository, and this host's digest is not in the update graph; if its image is the \
                 stock one, run `rpm-ostree rebase --bypass-driver {origin}`",
                next.version
            ));
        }
        Ok(Some(Next { release: next.id(), version: next.version.clone(), new_origin }))
    }
}
