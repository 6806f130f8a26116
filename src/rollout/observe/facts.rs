//! What the decision has asked about the world, and been told. A failed read leaves no fact: an error is never an answer.

use crate::rollout::{
    cluster::{Budget, Endpoints, KubeVersion, KuredLock, KuredPlace, Member, Namespaced, Node, Owner, Pod, Replicas},
    names::{NodeName, Pool, TargetId, Uid},
    node::{Devices, Obstacles, Question, Sight, Signals},
    policy::{Hook, Published},
    pool::{FollowedNode, FollowsLabel, Lease, Orders},
    round::{List, NoList},
    source::{Offer, Running},
    target::Update,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Query {
    Lease,
    Node,
    Pods,
    Policy,
    Orders,
    /// The Lease of a pool that this one follows.
    FollowedLease(Pool),
    FollowsLabel(Pool),
    FollowedNodes(Pool),
    ApiReady,
    /// That of the one API server which answers.
    ApiVersion,
    /// Is there any other Node in the cluster?
    HasPeers,
    Members,
    /// Every marked Node, in any pool, by a consistent list.
    Marks,
    Peer(NodeName),
    WholePeer(NodeName),
    /// The devices in this node's ResourceSlices.
    Slices,
    /// What the host itself shows of its health.
    Signals,
    /// The kernel's last words before this boot.
    LastCrash,
    ControlPlane,
    /// The versions in these sets of packages.
    Lists(Pool, Vec<TargetId>),
    Workloads(Vec<Owner>),
    /// The volumes behind these claims.
    Volumes(Vec<Namespaced>),
    /// Pods of this node that are out of their ReplicaSets.
    Strays,
    SurgeObstacles(Vec<Question>),
    Kured(KuredPlace),
    /// Those in these namespaces, if we may read them.
    Budgets(BTreeSet<String>),
    /// Those in these namespaces, if we may read their EndpointSlices.
    Services(BTreeSet<String>),
    Mounts,
    /// Inhibitors and running package managers.
    Blockers,
    Running,
    /// What the host says of why it did not boot what was staged.
    BootFailure,
    /// What the kernel lacks that a reboot for such an update would start.
    NextKernel(Update),
    /// Why this host must reboot through its firmware.
    KexecObstacle,
    Staged,
    /// A hook that runs, whoever started it.
    RunningHook,
    /// Why the daemon would not start again with the files as they are now.
    ConfigurationMistake,
    /// Has the turn that began then started its install?
    Installing(Timestamp),
    /// Is a service being restarted, perhaps for an earlier daemon?
    Restarting,
    /// Has the turn that began then started to restart services on the drained node?
    Restarted(Timestamp),
    /// Are the packages saved that its install has replaced?
    Saved(Timestamp),
}

/// A network or block volume that the kubelet has mounted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Mount {
    /// For this pod, under this name.
    OfPod(Uid, String),
    /// Once for the node, which outlives the mounts of its pods. It is known by the SHA-256 of its handle.
    Staged(String),
}

pub type Lists = BTreeMap<TargetId, Result<List, NoList>>;

impl Query {
    pub fn can_be_watched(&self) -> bool {
        matches!(self, Self::Lease | Self::Node | Self::Pods | Self::Policy | Self::Orders | Self::FollowedLease(_))
    }

    pub fn is_about_cluster(&self) -> bool {
        !matches!(
            self,
            Self::Mounts
                | Self::Signals
                | Self::LastCrash
                | Self::Blockers
                | Self::Running
                | Self::BootFailure
                | Self::NextKernel(_)
                | Self::KexecObstacle
                | Self::Staged
                | Self::RunningHook
                | Self::ConfigurationMistake
                | Self::Installing(_)
                | Self::Restarting
                | Self::Restarted(_)
                | Self::Saved(_)
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    Lease(Lease),
    Node(Node),
    Pods(Vec<Pod>),
    Policy(Published),
    Orders(Arc<Orders>),
    /// `None` if there is no such pool.
    FollowedLease(Option<Lease>),
    FollowsLabel(FollowsLabel),
    FollowedNodes(Vec<FollowedNode>),
    Answer(bool),
    Version(Option<KubeVersion>),
    Members(Vec<Member>),
    Nodes(Vec<Node>),
    /// `None` if the Node is deleted.
    Peer(Option<Uid>),
    WholePeer(Option<Node>),
    /// `None` if the cluster has none, or does not show them.
    Slices(Option<Devices>),
    Signals(Signals),
    /// The other control-plane nodes.
    ControlPlane(Vec<(Node, Sight)>),
    /// Leaves out owners that we may not read.
    Workloads(BTreeMap<Owner, Replicas>),
    Lists(Lists),
    Texts(Vec<String>),
    Obstacles(Obstacles),
    Kured(KuredLock),
    Budgets(Vec<Budget>),
    Services(BTreeMap<Namespaced, Endpoints>),

    Mounts(Vec<Mount>),
    Running(Running),
    Reason(Option<String>),
    Staged(Offer),
    Hook(Option<Hook>),
}
