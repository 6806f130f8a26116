//! Versions of Kubernetes.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The major, the minor and the patch number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KubeVersion([u32; 3]);

impl KubeVersion {
    /// From `v1.34.3-eks-1a2b`, or a package's `1:1.34.3-1.1`.
    pub fn parse(text: &str) -> Option<Self> {
        let upstream = text.split_once(':').map_or(text, |(_, rest)| rest).trim_start_matches('v');
        let mut numbers = upstream.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
        Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
    }

    /// From `registry:5000/kube-apiserver:v1.34.3@sha256:…`.
    pub fn of_image(image: &str) -> Option<Self> {
        let name = image.split('@').next()?.rsplit('/').next()?;
        Self::parse(name.strip_prefix("kube-apiserver")?.split_once(':')?.1)
    }
}

impl fmt::Display for KubeVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}
