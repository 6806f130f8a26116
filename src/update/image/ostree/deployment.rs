//! One deployment, as rpm-ostree describes it.

use super::reference::Image;
use crate::rollout::names::TargetId;
use serde_json::Value;
use std::collections::HashMap;
use zbus::OwnedVariant;

const STREAM: &str = "com.coreos.stream";
const OLD_STREAM: &str = "fedora-coreos.stream";

pub struct Deployment(HashMap<String, OwnedVariant>);

impl Deployment {
    pub fn new(keys: HashMap<String, OwnedVariant>) -> Self {
        Self(keys)
    }

    /// The first of these keys that it has.
    fn text(&self, keys: &[&str]) -> Option<String> {
        keys.iter().find_map(|key| Some(self.0.get(*key)?.downcast_ref::<&str>().ok()?.to_owned()))
    }

    fn flag(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value.downcast_ref::<bool>().unwrap_or(false))
    }

    pub fn is_booted(&self) -> bool {
        self.flag("booted")
    }

    pub fn is_staged(&self) -> bool {
        self.flag("staged")
    }

    /// The same on every node whatever is layered on it, and what `FinalizeDeployment` wants.
    pub fn release(&self) -> TargetId {
        TargetId::new(self.text(&["container-image-reference-digest", "base-checksum", "checksum"]).unwrap_or_default())
    }

    /// Differs between two deployments of one release.
    pub fn id(&self) -> TargetId {
        TargetId::of_deployment(&self.text(&["id", "checksum"]).unwrap_or_default())
    }

    pub fn is(&self, id: &TargetId) -> bool {
        self.release() == *id || self.id() == *id
    }

    pub fn version(&self) -> String {
        self.text(&["base-version", "version"]).unwrap_or_else(|| format!("{:.19}", self.release()))
    }

    /// When its release was built.
    pub fn built(&self) -> Option<u64> {
        ["base-timestamp", "timestamp"].iter().find_map(|key| self.0.get(*key)?.downcast_ref().ok())
    }

    /// The image or the ostree ref that it follows.
    pub fn origin(&self) -> Option<String> {
        self.text(&["container-image-reference", "origin"])
    }

    pub fn follows_image(&self) -> bool {
        self.0.contains_key("container-image-reference")
    }

    /// `None` unless it came from a registry.
    pub fn image(&self) -> Option<Image> {
        Image::parse(&self.text(&["container-image-reference"])?)
    }

    /// Its files, under the host's root.
    pub fn directory(&self) -> Option<String> {
        let serial: i32 = self.0.get("serial")?.downcast_ref().ok()?;
        Some(format!("sysroot/ostree/deploy/{}/deploy/{}.{serial}", self.text(&["osname"])?, self.text(&["checksum"])?))
    }

    /// Its stream of Fedora CoreOS.
    pub fn stream(&self) -> Option<String> {
        let from_origin = || match self.follows_image() {
            // A version is no stream.
            true => self.image()?.tag.filter(|tag| !tag.starts_with(|c: char| c.is_ascii_digit())),
            false => Some(self.origin()?.rsplit_once(['/', ':'])?.1.to_owned()),
        };
        self.recorded_stream().or_else(from_origin)
    }

    fn recorded_stream(&self) -> Option<String> {
        let metadata = Self(self.0.get("base-commit-meta")?.try_clone().ok()?.try_into().ok()?);
        let in_json = |key, pointer: String| {
            let document: Value = serde_json::from_str(&metadata.text(&[key])?).ok()?;
            Some(document.pointer(&pointer)?.as_str()?.to_owned())
        };
        let label = |name| in_json("ostree.container.image-config", format!("/config/Labels/{name}"));
        label(STREAM)
            .or_else(|| label(OLD_STREAM))
            .or_else(|| in_json("ostree.manifest", format!("/annotations/{OLD_STREAM}")))
            .or_else(|| metadata.text(&[OLD_STREAM]))
    }
}
