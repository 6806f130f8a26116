//! The lists of a pool's rounds, in a ConfigMap beside its Lease. Nobody watches it: a list never changes, and is read
//! once by each node that hears of its round.

use super::{
    client::Request,
    cluster::{Cluster, Effect, config_maps},
    error::Error,
    wire,
};
use crate::rollout::{
    names::TargetId,
    observe::Lists,
    round::{List, NoList},
};
use serde_json::json;
use std::collections::BTreeMap;

/// The API server allows 1 MiB.
const ROOM: usize = 900 << 10;

impl Cluster {
    fn list_store(&self) -> Request {
        config_maps().join(&format!("{}.rounds", self.pool))
    }

    /// `None` under an older manifest.
    async fn stored_lists(&self) -> Result<Option<wire::ConfigMap>, Error> {
        self.optional(&self.agent, &self.list_store()).await
    }

    pub async fn lists(&self, sets: &[TargetId]) -> Result<Lists, Error> {
        let stored = self.stored_lists().await?;
        let read = |id: &TargetId| {
            let text = stored.as_ref().ok_or(NoList::NotGranted)?.data.get(&**id).ok_or(NoList::Missing)?;
            List::parse_as(id, text)
        };
        Ok(sets.iter().map(|id| (id.clone(), read(id))).collect())
    }

    /// Adds a list, and drops all but those to `keep`. Of these the first go too, if there is no room otherwise.
    pub async fn publish_list(&self, list: &List, keep: &[TargetId]) -> Result<(), Error> {
        let Some(stored) = self.stored_lists().await? else { return Ok(()) };
        let mut data: BTreeMap<&str, _> = stored.data.keys().map(|key| (key.as_str(), None)).collect();
        let mut size = list.text().len();
        for id in keep.iter().rev() {
            size += stored.data.get(&**id).map_or(0, String::len);
            if size <= ROOM {
                data.remove(&**id);
            }
        }
        data.insert(list.id(), Some(list.text()));
        let patch = json!({ "metadata": { "resourceVersion": stored.metadata.resource_version }, "data": data });
        self.agent.bytes(&self.list_store().merge(patch)).await.map(drop)
    }

    pub async fn may_publish_lists(&self) -> Result<bool, Error> {
        let request = Effect::DryRun.on(self.list_store().merge(json!({})));
        Ok(self.optional::<wire::Stub>(&self.agent, &request).await?.is_some())
    }
}
