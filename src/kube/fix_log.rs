//! The ConfigMap that holds a pool's log of fixes. Nobody watches it.

use super::{
    client::Request,
    cluster::{Cluster, config_maps},
    error::Error,
    wire,
};
use crate::rollout::cluster::{Changes, Labels};
use serde_json::json;

/// Its entries, still as text.
pub struct StoredLog {
    pub entries: Labels,
    revision: String,
}

impl Cluster {
    fn fix_store(&self) -> Request {
        config_maps().join(&format!("{}.fixes.log", self.pool))
    }

    /// `None` under an older manifest.
    pub async fn fix_log(&self) -> Result<Option<StoredLog>, Error> {
        let stored = self.optional::<wire::ConfigMap>(&self.agent, &self.fix_store()).await?;
        Ok(stored.map(|map| StoredLog { entries: map.data, revision: map.metadata.resource_version }))
    }

    pub async fn change_fix_log(&self, base: &StoredLog, changes: &Changes) -> Result<(), Error> {
        let patch = json!({ "metadata": { "resourceVersion": base.revision }, "data": changes });
        self.agent.bytes(&self.fix_store().merge(patch)).await.map(drop)
    }
}
