//! What the decision has asked about the world, and been told. A failed read leaves no fact: an error is never an answer.

use super::objects::{Member, Namespaced, Node, Owner, Pod, Replicas};
use crate::rollout::{
    names::{NodeName, Uid},
    policy::Hook,
    pool::record::Lease,
    source::{Offer, Running},
};
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Query {
    Lease,
    Node,
    Pods,
    ApiReady,
    /// Is there any other Node in the cluster?
    HasPeers,
    Members,
    /// Every marked Node, in any pool, by a consistent list.
    Marks,
    Peer(NodeName),
    ControlPlane,
    Workloads(Vec<Owner>),
    /// The volumes behind these claims.
    Volumes(Vec<Namespaced>),
    Mounts,
    /// Inhibitors and running package managers.
    Blockers,
    Running,
    /// What the host says of why it did not boot what was staged.
    BootFailure,
    Staged,
    /// A hook that runs, whoever started it.
    RunningHook,
    /// Why the daemon would not start again with the files as they are now.
    ConfigurationMistake,
    /// Has the turn that began then started its install?
    Installing(Timestamp),
}

impl Query {
    pub fn is_about_cluster(&self) -> bool {
        !matches!(
            self,
            Self::Mounts
                | Self::Blockers
                | Self::Running
                | Self::BootFailure
                | Self::Staged
                | Self::RunningHook
                | Self::ConfigurationMistake
                | Self::Installing(_)
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    Lease(Lease),
    Node(Node),
    Pods(Vec<Pod>),
    Answer(bool),
    Members(Vec<Member>),
    Nodes(Vec<Node>),
    /// `None` if the Node is deleted.
    Peer(Option<Uid>),
    /// The other control-plane nodes, with such static pods as we may see.
    ControlPlane(Vec<(Node, Vec<Pod>)>),
    /// Leaves out owners that are gone or that we may not read.
    Workloads(BTreeMap<Owner, Replicas>),
    Texts(Vec<String>),
    /// Network and block volumes mounted for pods.
    Mounts(Vec<(Uid, String)>),
    Running(Running),
    Reason(Option<String>),
    Staged(Offer),
    Hook(Option<Hook>),
}
