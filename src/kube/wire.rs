//! API objects as they arrive, with only the fields we use, and their reduction to the decision's types.

use super::steering::{POLICY_KEY, StoredPolicy};
use crate::rollout::{
    cluster::{
        KubeVersion, Labels, Life, Namespaced, Owner, OwnerKind, Replicas, Revision, Selector, Truth, do_not_disrupt,
        objects,
    },
    names::{BootId, NodeName, Pool, Uid},
    node::{DRAIN, REPLACED},
    pool::record,
    time::LONGEST,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use std::{collections::BTreeMap, time::Duration};

/// Autoscalers do not always cordon a Node that they remove.
const DELETION_TAINTS: [&str; 2] = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"];

/// The label that ties an EndpointSlice to its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";

macro_rules! objects {
    ($($visibility:vis struct $name:ident { $($(#[$attribute:meta])* $field_visibility:vis $field:ident: $kind:ty),* $(,)? })*) => {
        $(#[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $visibility struct $name { $($(#[$attribute])* $field_visibility $field: $kind),* })*
    };
}

/// `metadata` has no default, so that some other server's JSON is not taken for an empty list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct List<T> {
    pub metadata: ListMeta,
    #[serde(alias = "rows")]
    pub items: Option<Vec<T>>,
    pub column_definitions: Option<Vec<Named>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta<A = Labels> {
    name: String,
    generate_name: String,
    namespace: String,
    uid: Uid,
    resource_version: String,
    generation: u64,
    labels: Labels,
    annotations: A,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
}

objects! {
    pub struct ListMeta { pub resource_version: String, #[serde(rename = "continue")] pub next: String }
    pub struct Named { pub name: String }
    pub struct Row { pub cells: Vec<serde_json::Value>, pub object: Option<NodeRow> }
    pub struct NodeRow { metadata: Meta }
    pub struct Labelled { pub metadata: LabelsOnly }
    pub struct LabelsOnly { pub labels: Labels }
    pub struct Stub { metadata: Named }
    struct OwnerReference { kind: String, api_version: String, name: String, controller: bool }
    struct Ignored {}

    pub struct Review { pub status: ReviewStatus }
    pub struct ReviewStatus { pub user_info: UserInfo }
    pub struct UserInfo { pub username: String }

    pub struct Lease { metadata: Meta }
    pub struct ConfigMap { pub metadata: ListMeta, pub data: Labels }
    pub struct PolicyMap { metadata: Meta<Ignored>, data: Labels, binary_data: Labels }

    pub struct Node { metadata: Meta, spec: NodeSpec, status: NodeStatus }
    struct NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    struct Taint { key: String }
    struct NodeStatus {
        conditions: Vec<Condition>,
        node_info: NodeInfo,
        allocatable: BTreeMap<String, String>,
        volumes_in_use: Vec<String>,
        addresses: Vec<NodeAddress>,
    }
    struct NodeAddress { address: String }
    struct NodeInfo { #[serde(rename = "bootID")] boot_id: BootId, kubelet_version: String }
    pub struct ServerVersion { pub git_version: String }
    struct Condition { r#type: String, status: Truth, reason: String, message: String, last_transition_time: Option<Timestamp> }

    pub struct Pod { metadata: Meta<PodAnnotations>, spec: PodSpec, status: PodStatus }
    struct PodAnnotations { #[serde(rename = "kubernetes.io/config.mirror")] mirror: Option<Uid>,
        #[serde(rename = "karpenter.sh/do-not-disrupt")]
        do_not_disrupt: String,
    }
    struct PodSpec {
        containers: Vec<ContainerSpec>,
        volumes: Vec<Volume>,
        tolerations: Vec<Toleration>,
        termination_grace_period_seconds: i64,
        restart_policy: String,
    }
    struct ContainerSpec { image: String }
    struct Toleration { key: String, operator: String, value: String, effect: String }
    struct Volume {
        name: String,
        empty_dir: Option<IgnoredAny>,
        ephemeral: Option<IgnoredAny>,
        persistent_volume_claim: Option<ClaimName>,
        #[serde(rename = "iscsi", alias = "rbd", alias = "fc", alias = "cinder", alias = "azureDisk")]
        #[serde(alias = "awsElasticBlockStore", alias = "gcePersistentDisk", alias = "vsphereVolume")]
        #[serde(alias = "portworxVolume", alias = "flexVolume")]
        disk: Option<IgnoredAny>,
    }
    struct ClaimName { claim_name: String }
    struct PodStatus {
        phase: String,
        start_time: Option<Timestamp>, conditions: Vec<Condition>, container_statuses: Vec<Container>, init_container_statuses: Vec<Container> }
    struct Container { restart_count: u32, state: ContainerState }
    struct ContainerState { running: Option<Running> }
    struct Running { started_at: Option<Timestamp> }

    pub struct Annotated { pub metadata: AnnotationsOnly }
    pub struct AnnotationsOnly { pub annotations: Labels }
    pub struct Workload { metadata: Meta<Ignored>, spec: WorkloadSpec, status: WorkloadStatus }
    struct WorkloadSpec { replicas: Option<u32> }
    struct WorkloadStatus { ready_replicas: u32 }

    pub struct Budget { metadata: Meta<Ignored>, spec: BudgetSpec, status: BudgetStatus }
    struct BudgetSpec { selector: Option<LabelSelector> }
    struct LabelSelector { match_labels: Labels, match_expressions: Vec<Expression> }
    struct Expression { key: String, operator: String, values: Vec<String> }
    struct BudgetStatus { disruptions_allowed: u32, expected_pods: u32, desired_healthy: u32, current_healthy: u32 }

    pub struct EndpointSlice { metadata: Meta<Ignored>, endpoints: Option<Vec<Endpoint>> }
    struct Endpoint { conditions: EndpointConditions, target_ref: Option<EndpointTarget> }
    struct EndpointConditions { ready: Option<bool>, serving: Option<bool>, terminating: bool }
    struct EndpointTarget { uid: Uid }

    pub struct Claim { pub spec: ClaimSpec }
    pub struct ClaimSpec { pub volume_name: String, pub access_modes: Vec<String> }
    pub struct PersistentVolume { spec: BTreeMap<String, serde_json::Value> }
}

impl<A> Meta<A> {
    fn revision(&self) -> Revision {
        Revision { uid: self.uid.clone(), version: self.resource_version.clone() }
    }

    fn sibling(&self, name: &str) -> Namespaced {
        Namespaced { namespace: self.namespace.clone(), name: name.into() }
    }
}

/// An object that can be watched.
pub trait Watched: serde::de::DeserializeOwned + 'static {
    type Reduced: From<Self> + Clone + PartialEq;
    fn id(&self) -> Namespaced;
}

macro_rules! watched {
    ($($wire:ty => $reduced:ty),*) => {
        $(impl Watched for $wire {
            type Reduced = $reduced;
            fn id(&self) -> Namespaced {
                self.metadata.sibling(&self.metadata.name)
            }
        })*
    };
}

watched!(Lease => record::Lease, Node => objects::Node, Pod => objects::Pod, Budget => objects::Budget);
watched!(PolicyMap => StoredPolicy);

impl From<Stub> for NodeName {
    fn from(stub: Stub) -> Self {
        Self::new(stub.metadata.name)
    }
}

impl From<Stub> for Pool {
    fn from(stub: Stub) -> Self {
        Self::new(stub.metadata.name)
    }
}

impl From<PolicyMap> for StoredPolicy {
    fn from(PolicyMap { mut data, binary_data, .. }: PolicyMap) -> Self {
        // kubectl puts a file there that is not UTF-8.
        let binary = || STANDARD.decode(binary_data.get(POLICY_KEY)?).ok();
        data.remove(POLICY_KEY)
            .map(String::into_bytes)
            .or_else(binary)
            .map_or(Self::WithoutKey, |bytes| Self::Found(bytes.into()))
    }
}

impl From<Lease> for record::Lease {
    fn from(lease: Lease) -> Self {
        Self::new(lease.metadata.revision(), &lease.metadata.annotations)
    }
}

impl From<Node> for objects::Node {
    fn from(Node { metadata, spec, status }: Node) -> Self {
        let conditions = status.conditions.into_iter().map(|it| {
            let Condition { r#type, status, reason, message, last_transition_time: changed } = it;
            (r#type, objects::Condition { status, reason, message, changed })
        });
        let is_extended = |name: &str| name.contains('/') && !name.contains("kubernetes.io/");
        let devices = status.allocatable.into_iter().filter(|(name, _)| is_extended(name));
        let is_being_deleted = metadata.deletion_timestamp.is_some()
            || spec.taints.iter().any(|taint| DELETION_TAINTS.contains(&taint.key.as_str()));
        Self {
            revision: metadata.revision(),
            name: NodeName::new(metadata.name),
            labels: metadata.labels,
            annotations: metadata.annotations,
            created: metadata.creation_timestamp,
            cordoned: spec.unschedulable,
            is_being_deleted,
            boot: status.node_info.boot_id,
            kubelet: KubeVersion::parse(&status.node_info.kubelet_version),
            conditions: conditions.collect(),
            devices: devices.filter_map(|(name, amount)| Some((name, count(&amount).filter(|&n| n > 0)?))).collect(),
            volumes_in_use: status.volumes_in_use.into_iter().collect(),
            addresses: status.addresses.into_iter().map(|it| it.address).collect(),
        }
    }
}

/// A whole quantity, which the API writes as "1k" for 1000.
fn count(quantity: &str) -> Option<u64> {
    let (digits, suffix) = quantity.split_at(quantity.find(|c: char| !c.is_ascii_digit()).unwrap_or(quantity.len()));
    let base: u64 = if suffix.ends_with('i') { 1024 } else { 1000 };
    let power = suffix.chars().next().map_or(Some(0), |letter| Some("KMGTP".find(letter.to_ascii_uppercase())? + 1))?;
    digits.parse::<u64>().ok()?.checked_mul(base.pow(power as u32))
}

impl Toleration {
    fn covers_cordon(&self) -> bool {
        ["", "node.kubernetes.io/unschedulable"].contains(&self.key.as_str())
            && ["", "NoSchedule"].contains(&self.effect.as_str())
            && (self.operator == "Exists" || self.value.is_empty())
    }
}

impl From<Pod> for objects::Pod {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let id = metadata.sibling(&metadata.name);
        let controller = metadata.owner_references.iter().find(|owner| owner.controller).map(|owner| {
            let kind = match (owner.kind.as_str(), owner.api_version.starts_with("apps/")) {
                // Operators' own DaemonSet kinds put their pods back just the same.
                ("DaemonSet", _) => OwnerKind::DaemonSet,
                ("ReplicaSet", true) => OwnerKind::ReplicaSet,
                ("StatefulSet", true) => OwnerKind::StatefulSet,
                _ => OwnerKind::Other,
            };
            Owner { kind, id: metadata.sibling(&owner.name) }
        });
        let surges = metadata.labels.contains_key(DRAIN) || metadata.labels.contains_key(REPLACED);
        let set = metadata.generate_name.strip_suffix('-').filter(|_| surges);
        let mirror = metadata.annotations.mirror.as_ref().map(|_| Owner { kind: OwnerKind::Static, id: id.clone() });
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let containers = || status.container_statuses.iter().chain(&status.init_container_statuses);
        let claim = |volume: &Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(claim), _) => Some(metadata.sibling(&claim.claim_name)),
            (None, ephemeral) => ephemeral.map(|_| metadata.sibling(&format!("{}-{}", id.name, volume.name))),
        };
        Self {
            owner: mirror.or(controller),
            made_by: set.map(|name| Owner { kind: OwnerKind::ReplicaSet, id: metadata.sibling(name) }),
            runs_to_completion: ["Never", "OnFailure"].contains(&spec.restart_policy.as_str()),
            life: match (status.phase.as_str(), metadata.deletion_timestamp) {
                ("Succeeded" | "Failed", _) => Life::Finished,
                (_, Some(_)) => Life::Terminating,
                (_, None) => Life::Alive,
            },
            ready: ready.is_some_and(|ready| ready.status == Truth::True),
            ready_changed: ready.and_then(|ready| ready.last_transition_time),
            restarts: containers().fold(0, |sum, container| sum.saturating_add(container.restart_count)),
            started: containers().filter_map(|container| container.state.running.as_ref()?.started_at).max(),
            claims: spec.volumes.iter().filter_map(claim).collect(),
            has_inline_disk: spec.volumes.iter().any(|volume| volume.disk.is_some()),
            grace: Duration::from_secs(spec.termination_grace_period_seconds.unsigned_abs()).min(LONGEST),
            do_not_disrupt: do_not_disrupt(&metadata.annotations.do_not_disrupt, status.start_time),
            version: if surges { metadata.resource_version.clone() } else { String::new() },
            api_server: spec.containers.iter().find_map(|container| KubeVersion::of_image(&container.image)),
            tolerates_cordon: spec.tolerations.iter().any(Toleration::covers_cordon),
            empty_dirs: spec.volumes.into_iter().filter(|it| it.empty_dir.is_some()).map(|it| it.name).collect(),
            id,
            static_uid: metadata.annotations.mirror,
            uid: metadata.uid,
            labels: metadata.labels,
        }
    }
}

impl From<Workload> for Replicas {
    fn from(workload: Workload) -> Self {
        if workload.metadata.deletion_timestamp.is_some() {
            return Self::DELETED;
        }
        Self {
            wanted: workload.spec.replicas.unwrap_or(1),
            ready: workload.status.ready_replicas,
            version: Some(workload.metadata.resource_version),
        }
    }
}

impl From<EndpointSlice> for (Namespaced, objects::Endpoints) {
    fn from(EndpointSlice { metadata, endpoints }: EndpointSlice) -> Self {
        let mut pods = objects::Endpoints::default();
        for Endpoint { conditions, target_ref } in endpoints.into_iter().flatten() {
            let Some(target) = target_ref.filter(|_| !conditions.terminating) else { continue };
            // `ready` is always true for a Service that publishes addresses that are not.
            let is_ready = conditions.serving.or(conditions.ready).unwrap_or(true);
            if is_ready { &mut pods.ready } else { &mut pods.unready }.insert(target.uid);
        }
        (metadata.sibling(metadata.labels.get(SERVICE_NAME).unwrap_or(&metadata.name)), pods)
    }
}

impl From<Budget> for objects::Budget {
    fn from(budget: Budget) -> Self {
        let id = budget.id();
        let BudgetStatus {
            disruptions_allowed: allowed,
            expected_pods: expected,
            desired_healthy: required,
            current_healthy: healthy,
        } = budget.status;
        let (generation, selector) = (budget.metadata.generation, budget.spec.selector.and_then(LabelSelector::reduce));
        Self { id, revision: budget.metadata.revision(), generation, selector, allowed, healthy, expected, required }
    }
}

impl LabelSelector {
    fn reduce(self) -> Option<Selector> {
        let expressions =
            self.match_expressions.iter().map(|Expression { key, operator, values }| match operator.as_str() {
                "Exists" => key.clone(),
                "DoesNotExist" => format!("!{key}"),
                operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
            });
        let parts: Vec<_> =
            self.match_labels.iter().map(|(key, value)| format!("{key}={value}")).chain(expressions).collect();
        if parts.is_empty() { Some(Selector::default()) } else { parts.join(",").parse().ok() }
    }
}

impl NodeRow {
    /// As much of a Node as its row in a table says.
    pub fn into_node(self, status: &str) -> objects::Node {
        let has = |word| status.split(',').any(|part| part == word);
        let ready = Condition {
            r#type: "Ready".into(),
            status: if has("Ready") { Truth::True } else { Truth::False },
            ..Condition::default()
        };
        let spec = NodeSpec { unschedulable: has("SchedulingDisabled"), ..NodeSpec::default() };
        Node { metadata: self.metadata, spec, status: NodeStatus { conditions: vec![ready], ..NodeStatus::default() } }
            .into()
    }
}

impl PersistentVolume {
    /// What identifies it in a Node's `volumesInUse`, for CSI and for the in-tree kinds that attach.
    pub fn handle(&self) -> Option<String> {
        let fields = [
            ("csi", "/volumeHandle"),
            ("awsElasticBlockStore", "/volumeID"),
            ("azureDisk", "/diskURI"),
            ("cinder", "/volumeID"),
            ("gcePersistentDisk", "/pdName"),
            ("vsphereVolume", "/volumePath"),
            ("iscsi", "/iqn"),
            ("rbd", "/image"),
            ("fc", "/targetWWNs/0"),
            ("fc", "/wwids/0"),
        ];
        fields.iter().find_map(|(kind, field)| {
            let handle = self.spec.get(*kind)?.pointer(field)?.as_str()?;
            Some(if handle.starts_with("aws://") { handle.rsplit('/').next()? } else { handle }.to_owned())
        })
    }
}

#[derive(Deserialize)]
pub struct ResourceSlice {
    spec: ResourceSliceSpec,
}

#[derive(Deserialize)]
struct ResourceSliceSpec {
    driver: String,
    #[serde(default)]
    devices: Vec<serde::de::IgnoredAny>,
}

impl From<ResourceSlice> for (String, u64) {
    fn from(ResourceSlice { spec }: ResourceSlice) -> Self {
        (format!("devices of {}", spec.driver), spec.devices.len() as u64)
    }
}
