//! Whom a pool follows.

use crate::rollout::names::Pool;
use std::{fmt, str::FromStr};

const APPROVAL: &str = "approval";

/// `rollout.follows`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Follows {
    Pool(Pool),
    Approval,
}

impl Follows {
    pub fn pool(&self) -> Option<&Pool> {
        match self {
            Self::Pool(pool) => Some(pool),
            Self::Approval => None,
        }
    }
}

impl FromStr for Follows {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase();
        if name == APPROVAL { Ok(Self::Approval) } else { name.parse().map(Self::Pool) }
    }
}

impl fmt::Display for Follows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pool().map_or(APPROVAL, |pool| pool))
    }
}
