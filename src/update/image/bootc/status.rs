//! What `bootc status --json` says.

use crate::rollout::{
    names::TargetId,
    target::{Kind, Target},
};
use jiff::Timestamp;
use serde::Deserialize;

#[derive(Deserialize)]
struct Answer {
    status: Entries,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entries {
    booted: Option<Entry>,
    staged: Option<Entry>,
    rollback: Option<Entry>,
    #[serde(default)]
    rollback_queued: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    /// `None` with layered packages.
    image: Option<Image>,
    #[serde(default)]
    download_only: bool,
    ostree: Option<Commit>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Image {
    image: serde_json::Value,
    version: Option<String>,
    timestamp: Option<Timestamp>,
    image_digest: TargetId,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Commit {
    checksum: String,
    deploy_serial: u32,
}

#[derive(Clone)]
pub struct Deployment {
    image: Image,
    pub id: TargetId,
    is_locked: bool,
}

#[derive(Clone)]
pub struct Status {
    pub booted: Deployment,
    staged: Option<Deployment>,
    pub rollback: Option<Deployment>,
    pub is_rollback_queued: bool,
}

impl Deployment {
    fn new(Entry { image, download_only, ostree }: Entry) -> Result<Self, &'static str> {
        let commit =
            ostree.ok_or("bootc keeps this host on composefs, which only update.source = \"sentinel\" supports")?;
        let image = image
            .ok_or("this host has changes that only rpm-ostree can upgrade; set update.source = \"rpm-ostree\"")?;
        let id = TargetId::of_deployment(&format!("{}.{}", commit.checksum, commit.deploy_serial));
        Ok(Self { image, id, is_locked: download_only })
    }

    pub fn release(&self) -> &TargetId {
        &self.image.image_digest
    }

    pub fn is(&self, id: &TargetId) -> bool {
        self.release() == id || self.id == *id
    }

    pub fn label(&self) -> String {
        self.image.version.clone().unwrap_or_else(|| format!("{:.19}", self.release()))
    }
}

impl Status {
    /// Warnings may stand before it.
    pub fn parse(output: &str) -> Result<Self, String> {
        let json = output.lines().find(|line| line.starts_with('{')).unwrap_or_default();
        let Answer { status } =
            serde_json::from_str(json).map_err(|error| format!("`bootc status` cannot be read: {error}"))?;
        Ok(Self {
            booted: Deployment::new(status.booted.ok_or("bootc has not booted this host")?)?,
            staged: status.staged.map(Deployment::new).transpose()?,
            rollback: status.rollback.and_then(|entry| Deployment::new(entry).ok()),
            is_rollback_queued: status.rollback_queued,
        })
    }

    pub fn locked(&self) -> Option<&Deployment> {
        self.staged.as_ref().filter(|staged| staged.is_locked)
    }

    pub fn unlocked(&self) -> Option<&Deployment> {
        self.staged.as_ref().filter(|staged| !staged.is_locked)
    }

    /// What any reboot starts, unless that is what runs.
    pub fn next_boot(&self) -> Option<&Deployment> {
        self.unlocked().or(self.rollback.as_ref().filter(|_| self.is_rollback_queued))
    }

    pub fn has_left(&self, release: &TargetId) -> bool {
        !self.booted.is(release) && self.rollback.iter().any(|other| other.is(release))
    }

    pub fn rolled_back_from(&self) -> Option<&Deployment> {
        let booted = &self.booted.image;
        self.rollback
            .as_ref()
            .filter(|other| other.image.image == booted.image && other.image.timestamp > booted.timestamp)
    }

    /// A change that keeps the image is known by its deployment, or its failure would pass for success.
    pub fn target(&self, deployment: &Deployment) -> Target {
        let kind = if deployment.is_locked { Kind::LockedRelease } else { Kind::Release };
        if deployment.release() == self.booted.release() {
            Target::new(kind, deployment.id.to_string(), &format!("a change to {}", deployment.label()))
        } else {
            Target::new(kind, deployment.release().to_string(), &deployment.label())
        }
    }
}
