//! The two ConfigMaps by which admins steer a pool. The policy may belong to a GitOps tool, so what commands order is
//! kept apart from it. The manifest makes neither, and nodes can write neither.

use super::{
    cluster::{Cluster, NAMESPACE, config_maps, named},
    error::Error,
    watch::{Expected, Mirror, Span},
    wire,
};
use crate::rollout::{cluster::Labels, names::Pool, policy::Published, pool::Orders};
use serde_json::{Value, json};
use std::{collections::BTreeMap, rc::Rc, sync::Arc};
use tokio::sync::Notify;

const COMMAND_LOG: &str = "commands.log";
pub const POLICY_KEY: &str = "policy.toml";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoredPolicy {
    Absent,
    Forbidden,
    WithoutKey,
    Found(Arc<[u8]>),
}

/// For another tool to apply.
pub fn policy_object(pool: &Pool, text: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": pool, "namespace": NAMESPACE },
        "data": { POLICY_KEY: text },
    })
}

impl Cluster {
    fn orders_name(&self) -> String {
        format!("{}.orders", self.pool)
    }

    pub async fn policy(&self) -> Result<StoredPolicy, Error> {
        let request = config_maps().join(&self.pool);
        match self.if_granted(|| self.agent.json::<wire::PolicyMap>(&request)).await {
            Err(error) if error.is_missing("configmaps") => Ok(StoredPolicy::Absent),
            stored => Ok(stored?.map_or(StoredPolicy::Forbidden, Into::into)),
        }
    }

    pub async fn stored_orders(&self) -> Result<Labels, Error> {
        let stored = self.optional::<wire::ConfigMap>(&self.agent, &config_maps().join(&self.orders_name())).await?;
        Ok(stored.unwrap_or_default().data)
    }

    pub async fn orders(&self) -> Result<Orders, Error> {
        Ok(Orders::read(&self.stored_orders().await?))
    }

    /// Changes only what `contents` names.
    async fn put_config_map(&self, name: &str, mut contents: Value) -> Result<(), Error> {
        let patch = config_maps().join(name).merge(contents.clone());
        match self.own.bytes(&patch).await {
            Err(error) if error.is_missing("configmaps") => {}
            patched => return patched.map(drop),
        }
        contents["metadata"] = json!({ "name": name });
        contents["binaryData"] = Value::Null;
        match self.own.bytes(&config_maps().post(contents)).await {
            Err(error) if error.code() == Some(409) => self.own.bytes(&patch).await.map(drop),
            created => created.map(drop),
        }
    }

    pub async fn set_policy(&self, text: &str) -> Result<(), Error> {
        self.put_config_map(&self.pool, json!({ "data": { POLICY_KEY: text }, "binaryData": { POLICY_KEY: null } }))
            .await
    }

    pub async fn delete_policy(&self) -> Result<(), Error> {
        self.own.bytes(&config_maps().join(&self.pool).delete(json!({}))).await.map(drop)
    }

    /// `None` removes an order that is there.
    pub async fn set_order(&self, key: &str, value: Option<&str>) -> Result<(), Error> {
        self.put_config_map(&self.orders_name(), json!({ "data": { key: value } })).await
    }

    /// The commands that admins have given, by their keys. `None` without the permission.
    pub async fn command_log(&self) -> Result<Option<Labels>, Error> {
        Ok(self.optional::<wire::ConfigMap>(&self.agent, &config_maps().join(COMMAND_LOG)).await?.map(|log| log.data))
    }

    /// Keeps the last `most`. Each has a key of its own, so two writers do not conflict.
    pub async fn log_command(&self, key: &str, command: &str, most: usize) -> Result<(), Error> {
        let old = self.command_log().await?.unwrap_or_default();
        let mut data: BTreeMap<_, _> = old.keys().rev().skip(most - 1).map(|key| (key.as_str(), None)).collect();
        data.insert(key, Some(command));
        self.agent.bytes(&config_maps().join(COMMAND_LOG).merge(json!({ "data": data }))).await.map(drop)
    }

    pub fn watch_policy(&self, expected: Expected, changed: Rc<Notify>) -> Mirror<StoredPolicy> {
        Mirror::start::<wire::PolicyMap>(
            self.agent.clone(),
            named(config_maps(), &self.pool),
            (expected, Span::Long),
            changed,
        )
    }
}

impl StoredPolicy {
    /// `judge_text` says whether a host can run with it.
    pub fn judge(&self, judge_text: impl FnOnce(&[u8]) -> Published) -> Published {
        match self {
            Self::Absent => Published::Absent,
            Self::Forbidden => Published::Forbidden,
            Self::WithoutKey => Published::Mistaken(format!("its ConfigMap has no key {POLICY_KEY}")),
            Self::Found(bytes) => judge_text(bytes),
        }
    }
}
