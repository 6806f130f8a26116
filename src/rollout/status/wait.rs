//! Every reason a node can have for standing still. These are the words of every view.

use super::RingWait;
use crate::rollout::{
    format::Unreadable,
    job::JobId,
    names::NodeName,
    node::Maintenance,
    policy::Checkpoint,
    pool::{Conflict, Halt, MOST_BANS, Pause},
    round::{Held, NoList, sentences},
    source::Withheld,
    target::Target,
    text::few,
    time::{HOUR, show_instant},
};
use jiff::Timestamp;
use std::{fmt, time::Duration};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    Api(String),
    /// A refusal that has lasted while the API was ready, with its fix.
    Access(String),
    Credentials(String),
    ApiReady,
    /// No final check can be had, since the reads are too old by the time they arrive.
    SlowApi,
    /// The API answers, but in a way that will not change by itself.
    ApiAnswer(String),
    Configuration(String),
    /// The pool has a policy, and this node has none that it may go by.
    Policy(String),
    /// The Node lacks this label, or its value is no pool name.
    PoolLabel(String),
    Host(String),
    Disk(String),
    Record(Unreadable),
    Stopped,
    Staging,
    /// A check is due, but the boot is too young for it.
    EarliestCheck,
    Source,
    StuckTrigger(Target),
    Banned {
        target: Target,
        by: String,
        reason: Option<String>,
        boots_anyway: bool,
    },
    /// An admin has taken the pool back from it.
    Reverted {
        target: Target,
        reason: String,
    },
    TooManyBans,
    Withheld(Target, Withheld),
    /// What the kernel of the next boot lacks.
    NextKernel(String),
    RebootLimit(Timestamp),
    Backoff {
        tries: u32,
        until: Timestamp,
        reason: String,
    },
    /// When it next opens, as the configured zone writes it.
    Window(Option<String>),
    PoolPaused(Pause),
    NodePaused(Pause),
    Halted {
        node: NodeName,
        reason: String,
    },
    Cordoned,
    BeingDeleted,
    BlockingPods(String),
    /// They run for ever, and no controller would make them again.
    UnownedPods(String),
    Blockers(Vec<String>),
    /// Names nobody, or every hand-over would make every waiter rewrite its status.
    Queue,
    Turn(Vec<NodeName>),
    Slot {
        holders: Vec<NodeName>,
        conflict: Conflict,
    },
    Soak {
        until: Timestamp,
        /// What made it begin again, and where.
        trouble: Option<(NodeName, String)>,
    },
    FirstNode {
        node: NodeName,
        update: String,
    },
    /// The versions of a round that has not passed cannot be read, so no node can tell whether it would repeat them.
    List {
        update: String,
        why: NoList,
        until: Option<Timestamp>,
    },
    HeldBack(Vec<Held>),
    Ring(RingWait),
    NodesDown {
        nodes: Vec<NodeName>,
        tolerated: usize,
    },
    ControlPlane(String),
    Kured(String),
    Gate(String),
    Acknowledgement {
        checkpoint: Checkpoint,
        missing: Vec<String>,
    },
    Job(JobId),
    LoadBalancers,
    Jobs(String),
    Surge(String),
    Eviction(String),
    Migration(String),
    Maintenance {
        request: Maintenance,
        is_late: bool,
    },
    PodsEnding(String),
    Volumes(String),
    Reboot,
    RebootLate(String),
    Health(String),
    Settle,
    Workloads(String),
    Failed(String),
}

impl Wait {
    /// A stable word for metrics and scripts.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Api(_) | Self::ApiReady => "api",
            Self::SlowApi => "slow-api",
            Self::ApiAnswer(_) => "api-answer",
            Self::Configuration(_) => "configuration",
            Self::Policy(_) => "policy",
            Self::PoolLabel(_) => "pool-label",
            Self::Ring(_) => "follows",
            Self::Access(_) => "access",
            Self::Credentials(_) => "credentials",
            Self::Host(_) => "host",
            Self::Disk(_) => "disk",
            Self::Record(_) => "record",
            Self::Stopped => "stopped",
            Self::Staging | Self::EarliestCheck | Self::Withheld(_, Withheld::Discarded) => "staging",
            Self::Source => "source",
            Self::StuckTrigger(_) => "stuck-trigger",
            Self::Banned { .. } | Self::Reverted { .. } | Self::TooManyBans => "banned",
            Self::Withheld(_, Withheld::RolledBack) => "rolled-back",
            Self::Withheld(_, Withheld::ByServer(_)) => "update-server",
            Self::Withheld(_, Withheld::Doubtful(_)) | Self::NextKernel(_) => "doubtful-boot",
            Self::RebootLimit(_) => "reboot-limit",
            Self::Backoff { .. } => "backoff",
            Self::Window(_) => "window",
            Self::PoolPaused(_) | Self::NodePaused(_) => "pause",
            Self::Halted { .. } => "halt",
            Self::Cordoned => "cordon",
            Self::BeingDeleted => "being-deleted",
            Self::BlockingPods(_) | Self::UnownedPods(_) => "blocking-pod",
            Self::Blockers(_) => "inhibitor",
            Self::Queue | Self::Turn(_) | Self::Slot { .. } => "slot",
            Self::Soak { .. } => "soak",
            Self::FirstNode { .. } => "first-node",
            Self::List { .. } => "round-list",
            Self::HeldBack(_) => "held-back",
            Self::NodesDown { .. } => "nodes-down",
            Self::ControlPlane(_) => "control-plane",
            Self::Gate(_) => "gate",
            Self::Acknowledgement { .. } => "acknowledgement",
            Self::Job(JobId::Hook(_)) => "hook",
            Self::LoadBalancers => "load-balancers",
            Self::Jobs(_) => "job",
            Self::Eviction(_) => "eviction",
            Self::Surge(_) => "surge",
            Self::Migration(_) => "migration",
            Self::Maintenance { .. } => "maintenance",
            Self::Kured(_) => "kured",
            Self::PodsEnding(_) => "pods",
            Self::Volumes(_) => "volumes",
            Self::Job(_) => "install",
            Self::Reboot => "reboot",
            Self::RebootLate(_) => "reboot-late",
            Self::Health(_) | Self::Settle => "health",
            Self::Workloads(_) => "workloads",
            Self::Failed(_) => "failed",
        }
    }

    /// A halt is named before a pause.
    pub fn for_pool(halt: Option<&Halt>, pause: Option<Pause>) -> Option<Self> {
        halt.map(|halt| Self::Halted { node: halt.node.clone(), reason: halt.reason.clone() })
            .or(pause.map(Self::PoolPaused))
    }

    /// Why a turn ends, when this has lasted too long.
    pub fn as_reason(&self) -> String {
        match self {
            Self::Host(error) => format!("this host does not answer: {error}"),
            wait => format!("it has to wait for {wait}"),
        }
    }

    /// Nothing is known of the cluster meanwhile.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Api(_) | Self::Access(_) | Self::Credentials(_) | Self::ApiReady)
    }

    /// It usually ends by itself, and needs an admin once it has lasted this long.
    pub fn needs_admin_after(&self) -> Option<Duration> {
        matches!(
            self,
            Self::NodesDown { .. } | Self::ControlPlane(_) | Self::Kured(_) | Self::Health(_) | Self::UnownedPods(_)
        )
        .then_some(HOUR)
    }

    /// It will not end, or not soon, unless someone acts.
    pub fn needs_admin(&self) -> bool {
        if let Self::HeldBack(held) = self {
            return held.iter().any(|held| held.reason.needs_admin());
        }
        if let Self::Ring(wait) = self {
            return wait.needs_admin();
        }
        matches!(
            self,
            Self::Access(_)
                | Self::Policy(_)
                | Self::PoolLabel(_)
                | Self::ApiAnswer(_)
                | Self::Configuration(_)
                | Self::Disk(_)
                | Self::Record(_)
                | Self::StuckTrigger(_)
                | Self::Banned { .. }
                | Self::TooManyBans
                | Self::List { until: None, .. }
                | Self::Withheld(_, Withheld::Doubtful(_))
                | Self::NextKernel(_)
                | Self::RebootLimit(_)
                | Self::Window(None)
                | Self::Halted { .. }
                | Self::Cordoned
                | Self::Backoff { tries: 3.., .. }
                | Self::Maintenance { is_late: true, .. }
                | Self::RebootLate(_)
                | Self::Failed(_)
        )
    }
}

/// Completes "waiting for …".
impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api(error) => write!(f, "the API server: {error}"),
            Self::Access(problem) => write!(f, "access to the cluster: {problem}"),
            Self::Credentials(problem) => write!(f, "the kubelet's credentials: {problem}"),
            Self::ApiReady => write!(f, "the API server to be ready"),
            Self::SlowApi => {
                write!(f, "the API server to answer within 5s, which the final check before a reboot needs")
            }
            Self::ApiAnswer(problem) => write!(f, "an answer from the API server that it can use: {problem}"),
            Self::Configuration(mistake) => write!(f, "a configuration that it could start again with: {mistake}"),
            Self::Policy(mistake) => write!(f, "a pool policy that it can use: {mistake}"),
            Self::PoolLabel(key) => {
                write!(f, "its Node to get the label {key} with a pool's name, as rollout.pool-label asks")
            }
            Self::Ring(wait) => write!(f, "{wait}"),
            Self::Host(error) => write!(f, "this host to answer: {error}"),
            Self::Disk(error) => write!(f, "a writable state directory, without which it will not reboot: {error}"),
            Self::Record(why) => write!(f, "a record it can read: {why}"),
            Self::Stopped => write!(f, "its daemon, which has been stopped"),
            Self::Staging => write!(f, "the update source to check and download"),
            Self::EarliestCheck => {
                write!(f, "the first minute of this boot to pass: a check would mark the boot as good")
            }
            Self::Source => write!(f, "the update source to answer"),
            Self::StuckTrigger(target) => write!(f, "a trigger to clear that is still set after its turn: {target}"),
            Self::TooManyBans => write!(
                f,
                "`host-upgrader resume --retry`: the pool has {MOST_BANS} bans and can keep no more, so move those that \
                 still matter to update.ban"
            ),
            Self::Reverted { target, reason } => {
                write!(
                    f,
                    "a newer version or `host-upgrader resume --retry`: an admin has reverted {target} ({reason})"
                )
            }
            Self::Banned { target, by, reason, .. } if target.is_revert() => {
                write!(f, "`host-upgrader revert` to be run again: {target} failed on {by}")?;
                reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
            }
            Self::Banned { target, by, reason, boots_anyway } => {
                let newer = if target.is_install() { "version" } else { "OS version" };
                write!(f, "a newer {newer} or `host-upgrader resume --retry`: {target} failed on {by}")?;
                if let Some(reason) = reason {
                    write!(f, " ({reason})")?;
                }
                if *boots_anyway {
                    write!(f, ", and any reboot of this host boots it")?;
                }
                Ok(())
            }
            Self::Withheld(target, why) => match why {
                Withheld::Discarded => write!(f, "the update source to stage {target} again"),
                Withheld::RolledBack => write!(f, "a newer OS version: this host was rolled back from {target}"),
                Withheld::ByServer(answer) => write!(f, "the update server to give this host its turn: {answer}"),
                Withheld::Doubtful(doubt) => write!(f, "an admin, since any reboot boots {target}: {doubt}"),
            },
            Self::NextKernel(lacks) => write!(f, "an admin to repair or remove a kernel: {lacks}"),
            Self::RebootLimit(until) => write!(
                f,
                "its next try at {}: the daily reboot limit is reached (reboot.max-per-day)",
                show_instant(*until)
            ),
            Self::Backoff { until, reason, .. } => write!(f, "its next try at {}: {reason}", show_instant(*until)),
            Self::Window(Some(opens)) => write!(f, "the window, which opens {opens}"),
            Self::Window(None) => write!(f, "a window, but none will ever open: check window.deny"),
            Self::PoolPaused(pause) => write!(f, "`host-upgrader resume`: the pool is {pause}"),
            Self::NodePaused(pause) => write!(f, "`host-upgrader resume --node`: this node is {pause}"),
            Self::Halted { node, reason } => write!(f, "`host-upgrader resume`: {node} halted the pool: {reason}"),
            Self::Cordoned => write!(f, "an uncordon or rollout.upgrade-cordoned: someone else cordoned this node"),
            Self::BeingDeleted => write!(f, "an autoscaler, which is removing this node"),
            Self::BlockingPods(pods) => write!(f, "blocking pods to finish: {pods}"),
            Self::UnownedPods(pods) => write!(
                f,
                "pods that have no controller, so that an eviction would lose them: {pods}; delete them, or label them host-upgrader/drain=evict"
            ),
            Self::Blockers(blockers) => write!(f, "{}", few(blockers)),
            Self::Queue => write!(f, "a slot: other nodes are ahead"),
            Self::Turn(ahead) => write!(f, "a slot: it is offered to {} first", few(ahead)),
            Self::Slot { holders, conflict } => {
                let rule = match conflict {
                    Conflict::Full => "",
                    Conflict::ControlPlaneAlone => ", and a control-plane node goes alone",
                    Conflict::FirstAlone => ", and the first node on an update goes alone",
                    Conflict::OtherZone => " in another zone",
                };
                write!(f, "a slot: held by {}{rule}", few(holders))
            }
            Self::Soak { until, trouble } => {
                write!(f, "the first node to soak until {}", show_instant(*until))?;
                trouble.iter().try_for_each(|(node, why)| write!(f, "; it began again on {node}: {why}"))
            }
            Self::FirstNode { node, update } => write!(f, "{node}, the first node, to finish with {update}"),
            Self::List { update, why, until: Some(until) } => write!(
                f,
                "the round of {update} to end by {}, since its list cannot be read: {why}",
                show_instant(*until)
            ),
            Self::List { update, why, until: None } => {
                write!(f, "`host-upgrader resume --retry`: {update} failed, and its list cannot be read: {why}")
            }
            Self::HeldBack(held) => {
                let sentences: Vec<_> = sentences(held).into_iter().map(|(_, sentence)| sentence).collect();
                write!(f, "a version that it may take: {}", sentences.join("; "))
            }
            Self::NodesDown { nodes, tolerated } => {
                write!(f, "nodes that are NotReady or cordoned: {} (tolerate-down allows {tolerated})", few(nodes))
            }
            Self::ControlPlane(problem) => write!(f, "the control plane: {problem}"),
            Self::Gate(reason) => write!(f, "a gate: {reason}"),
            Self::Acknowledgement { checkpoint, missing } => {
                write!(f, "{} acknowledgements: {}", checkpoint.name(), few(missing))
            }
            Self::Job(JobId::Hook(hook)) => write!(f, "the {} hook", hook.name()),
            Self::LoadBalancers => write!(f, "load balancers to drop this node"),
            Self::Jobs(pods) => write!(f, "pods to finish their work: {pods}"),
            Self::Eviction(refusals) => write!(f, "evictions to be accepted: {refusals}"),
            Self::PodsEnding(pods) => write!(f, "evicted pods to end: {pods}"),
            Self::Volumes(volumes) => write!(f, "volumes to unmount: {volumes}"),
            Self::Surge(pods) => write!(f, "replacements to be ready on other nodes: {pods}"),
            Self::Migration(pods) => write!(f, "virtual machines to migrate: {pods}"),
            Self::Kured(lock) => write!(f, "kured: {lock}"),
            Self::Maintenance { request, .. } => {
                write!(
                    f,
                    "`host-upgrader maintain --done --node`: it is drained for {request}, and safe to power off"
                )?;
                request.until.iter().try_for_each(|until| write!(f, "; due back {}", show_instant(*until)))
            }
            Self::Job(JobId::Boot(_)) => write!(f, "the boot loader to be changed"),
            Self::Job(JobId::Restart) => write!(f, "services to be restarted"),
            Self::Job(JobId::LoadKernel) => write!(f, "a kernel to be loaded for kexec"),
            Self::Job(JobId::UnloadKernel) => write!(f, "the kernel for kexec to be unloaded"),
            Self::Job(JobId::Publish) => write!(f, "its list of packages to be published"),
            Self::Job(JobId::TryContainer) => write!(f, "a test container to start"),
            Self::Job(_) => write!(f, "the package manager to finish"),
            Self::Reboot => write!(f, "the host to go down"),
            Self::RebootLate(why) => write!(f, "a reboot that has not happened, keeping its slot: {why}"),
            Self::Health(problem) => write!(f, "the node to be healthy: {problem}"),
            Self::Settle => write!(f, "the node to stay healthy for health.settle"),
            Self::Workloads(workloads) => write!(f, "evicted workloads to be ready: {workloads}"),
            Self::Failed(reason) => write!(f, "`host-upgrader resume`: {reason}"),
        }
    }
}
