//! The pool's policy: as the cluster has it, and as a node keeps it.

use crate::rollout::{names::Pool, text::stable_hash};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Published {
    Absent,
    /// The manifest does not let nodes read it.
    Forbidden,
    /// Its text, which this node can run with.
    Good(String),
    /// The first thing that is wrong with it.
    Mistaken(String),
}

/// Kept from the first sight of a policy until the cluster says that there is none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeptPolicy {
    pub pool: Pool,
    /// The last good one.
    pub text: Option<String>,
    /// Why the cluster's is ignored.
    pub mistake: Option<String>,
}

/// Grows whenever a policy may say something that the last release would refuse.
pub const POLICY_LEVEL: u32 = 2;
const FORBIDDEN: &str = "this node may no longer read it; apply `host-upgrader manifest` again";

/// Tells one text from another, for people.
pub fn policy_id(text: &str) -> String {
    format!("{:08x}", stable_hash(text) >> 32)
}

impl Published {
    /// What a node keeps once it has seen this. Only a good policy, or the word that there is none, replaces a good one.
    pub fn kept_after(&self, kept: Option<&KeptPolicy>, pool: &Pool) -> Option<KeptPolicy> {
        let kept = kept.filter(|kept| kept.pool == *pool);
        let (text, mistake) = match self {
            Self::Absent => return None,
            Self::Forbidden => (kept?.text.clone(), Some(FORBIDDEN.into())),
            Self::Good(text) => (Some(text.clone()), None),
            Self::Mistaken(mistake) => (kept.and_then(|kept| kept.text.clone()), Some(mistake.clone())),
        };
        Some(KeptPolicy { pool: pool.clone(), text, mistake })
    }
}
