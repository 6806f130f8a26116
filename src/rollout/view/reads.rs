//! Typed access to facts. One that is missing is asked for.

use super::{Need, Read, View};
use crate::rollout::{
    cluster::{Budget, Endpoints, KubeVersion, KuredLock, KuredPlace, Member, Namespaced, Node, Owner, Pod, Replicas},
    names::{NodeName, Pool, TargetId, Uid},
    node::{Devices, Obstacles, Question, Sight, Signals},
    observe::{Fact, Lists, Mount, Query},
    policy::{Hook, Published},
    pool::{FollowedNode, FollowsLabel, Lease, Orders, Record},
    source::{Offer, Running},
    target::Update,
};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

macro_rules! reads {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty = $query:expr => $fact:ident;)*) => {
        impl<'a> View<'a> {
            $(pub fn $name(&self $(, $argument: $kind)*) -> Read<&'a $answer> {
                let query = $query;
                match self.facts.get(&query) {
                    Some(Fact::$fact(answer)) => Ok(answer),
                    _ => Err(Need::Fact(query)),
                }
            })*
        }
    };
}

reads! {
    lease() -> Lease = Query::Lease => Lease;
    node() -> Node = Query::Node => Node;
    pods() -> [Pod] = Query::Pods => Pods;
    api_ready() -> bool = Query::ApiReady => Answer;
    api_version() -> Option<KubeVersion> = Query::ApiVersion => Version;
    has_peers() -> bool = Query::HasPeers => Answer;
    members() -> [Member] = Query::Members => Members;
    marked_nodes() -> [Node] = Query::Marks => Nodes;
    peer(name: &NodeName) -> Option<Uid> = Query::Peer(name.clone()) => Peer;
    whole_peer(name: &NodeName) -> Option<Node> = Query::WholePeer(name.clone()) => WholePeer;
    slices() -> Option<Devices> = Query::Slices => Slices;
    host_signals() -> Signals = Query::Signals => Signals;
    last_crash() -> Option<String> = Query::LastCrash => Reason;
    control_plane() -> [(Node, Sight)] = Query::ControlPlane => ControlPlane;
    published_policy() -> Published = Query::Policy => Policy;
    orders() -> Orders = Query::Orders => Orders;
    followed_lease(pool: &Pool) -> Option<Lease> = Query::FollowedLease(pool.clone()) => FollowedLease;
    follows_label(pool: &Pool) -> FollowsLabel = Query::FollowsLabel(pool.clone()) => FollowsLabel;
    followed_nodes(pool: &Pool) -> [FollowedNode] = Query::FollowedNodes(pool.clone()) => FollowedNodes;
    published_lists(pool: &Pool, sets: Vec<TargetId>) -> Lists = Query::Lists(pool.clone(), sets) => Lists;
    workloads(owners: Vec<Owner>) -> BTreeMap<Owner, Replicas> = Query::Workloads(owners) => Workloads;
    volume_handles(claims: Vec<Namespaced>) -> [String] = Query::Volumes(claims) => Texts;
    strays() -> [Pod] = Query::Strays => Pods;
    surge_obstacles(pods: Vec<Question>) -> Obstacles = Query::SurgeObstacles(pods) => Obstacles;
    kured_lock(place: &KuredPlace) -> KuredLock = Query::Kured(place.clone()) => Kured;
    budgets(namespaces: BTreeSet<String>) -> [Budget] = Query::Budgets(namespaces) => Budgets;
    services(namespaces: BTreeSet<String>) -> BTreeMap<Namespaced, Endpoints> = Query::Services(namespaces) => Services;
    mounts() -> [Mount] = Query::Mounts => Mounts;
    blockers() -> [String] = Query::Blockers => Texts;
    running() -> Running = Query::Running => Running;
    boot_failure() -> Option<String> = Query::BootFailure => Reason;
    next_kernel_lacks(update: Update) -> Option<String> = Query::NextKernel(update) => Reason;
    kexec_obstacle() -> Option<String> = Query::KexecObstacle => Reason;
    staged_now() -> Offer = Query::Staged => Staged;
    running_hook() -> Option<Hook> = Query::RunningHook => Hook;
    configuration_mistake() -> Option<String> = Query::ConfigurationMistake => Reason;
    has_saved_packages(turn: Timestamp) -> bool = Query::Saved(turn) => Answer;
    restart_under_way() -> bool = Query::Restarting => Answer;
    has_begun_restarts(turn: Timestamp) -> bool = Query::Restarted(turn) => Answer;
    install_under_way(turn: Timestamp) -> bool = Query::Installing(turn) => Answer;
}

impl<'a> View<'a> {
    pub fn record(&self) -> Read<&'a Record> {
        self.lease()?.record.as_deref().map_err(|why| Need::ReadableRecord(why.clone()))
    }
}
