//! What an install did to one package.

use super::{Version, Versions, of_package};
use serde::{Deserialize, Serialize};

/// One package that was upgraded, added or removed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    pub name: String,
    pub architecture: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Change {
    /// What installing these would change.
    pub fn planned(list: &Versions, installed: &Versions) -> Vec<Self> {
        let change = |new: &Version| Self {
            name: new.name().into(),
            architecture: new.architecture().into(),
            before: of_package(installed, new).next().map(|old| old.number().into()),
            after: Some(new.number().into()),
        };
        list.iter().map(change).collect()
    }
}
