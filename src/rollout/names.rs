//! Identifiers that must not be mixed up.

use super::text::stable_hash;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn new(text: impl Into<String>) -> Self {
                Self(text.into())
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

identifier!(NodeName);
identifier!(Uid);
identifier!(BootId);
identifier!(Zone);
identifier!(
    /// Machines on which a kernel, an image or a driver behaves alike. It lists what they have in common.
    MachineKind
);
identifier!(
    /// Names both a Lease and a label value.
    Pool
);
identifier!(
    /// Tells one update from another: a version, a checksum or the fingerprint of a trigger.
    TargetId
);

impl TargetId {
    const DEPLOYMENT: &str = "deployment:";
    const SET: &str = "packages-";
    const REBOOT: &str = "reboot-";
    /// It begins as that of a reboot does, so that no daemon of a following pool waits for it.
    const REVERT: &str = "reboot-revert-";

    pub fn of_set(hash: u64) -> Self {
        Self(format!("{}{hash:016x}", Self::SET))
    }

    pub fn is_set(&self) -> bool {
        self.starts_with(Self::SET)
    }

    /// For a reboot that installed software calls for.
    pub fn of_reboot(cause: &str) -> Self {
        Self(format!("{}{:016x}", Self::REBOOT, stable_hash(cause)))
    }

    pub fn is_reboot(&self) -> bool {
        self.starts_with(Self::REBOOT)
    }

    pub fn of_revert(since: Timestamp) -> Self {
        Self(format!("{}{}", Self::REVERT, since.as_millisecond()))
    }

    pub fn is_revert(&self) -> bool {
        self.starts_with(Self::REVERT)
    }

    /// It begins as that of a reboot does, which is what 0.1.0 makes of it.
    pub fn of_restart() -> Self {
        Self(format!("{}restart", Self::REBOOT))
    }

    /// The reboot that brings back the routes which a restart has removed.
    pub fn of_lost_routes() -> Self {
        Self::of_reboot("routes that a restart may have removed")
    }

    /// Stands for a round of updates that have no version.
    pub fn without_version() -> Self {
        Self::of_reboot("")
    }

    /// For a change that keeps the release, such as a layered package.
    pub fn of_deployment(name: &str) -> Self {
        Self(format!("{}{name}", Self::DEPLOYMENT))
    }

    pub fn is_deployment(&self) -> bool {
        self.starts_with(Self::DEPLOYMENT)
    }

    /// A release or a set of packages, which mean the same in another pool.
    pub fn can_be_followed(&self) -> bool {
        !self.is_reboot() && !self.is_deployment()
    }
}

/// A DNS subdomain, which is what Kubernetes demands of most names.
pub fn is_object_name(text: &str, max_length: usize) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('-')
            && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
    };
    text.len() <= max_length && text.split('.').all(is_part)
}

pub fn is_label_value(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || text.len() <= 63
            && text.starts_with(alphanumeric)
            && text.ends_with(alphanumeric)
            && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    !name.is_empty() && is_label_value(name) && prefix.is_none_or(|prefix| is_object_name(prefix, 253))
}

impl FromStr for Pool {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if !is_object_name(text, 63) {
            return Err("not a pool name; use up to 63 lower-case letters, digits and dashes, as in \"gpu-1\"".into());
        }
        Ok(Self::new(text))
    }
}

impl FromStr for NodeName {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if !is_object_name(text, 253) {
            return Err("not a node name; `kubectl get nodes` lists them".into());
        }
        Ok(Self::new(text))
    }
}
