//! The validated settings that decisions depend on.

mod calendar;
mod days;
mod follows;
mod published;
pub mod schedule;
mod waivers;
mod window;

pub use self::{calendar::*, days::*, follows::*, published::*, schedule::*, waivers::*, window::*};

use super::names::Pool;
use crate::rollout::{
    cluster::{KuredPlace, Node, Selector},
    names::MachineKind,
    round::{Exclusions, Rules},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
    time::Duration,
};
use strum::VariantArray;

#[derive(Clone, Debug)]
pub struct Policy {
    /// `None` for a host outside any cluster.
    pub pool: Option<Pool>,
    /// The Node label that names the pool.
    pub pool_label: Option<String>,
    pub follows: Option<Follows>,
    pub follow_delay: Duration,
    pub schedule: Schedule,
    pub splay: Duration,
    pub rules: Rules,
    pub exclude: Exclusions,
    pub windows: Windows,
    pub finish_after_window: bool,
    pub max_unavailable: Share,
    pub tolerate_down: Share,
    pub soak: Duration,
    pub reclaim_after: Duration,
    pub zone_label: String,
    /// The Node label that tells kinds of machine apart, beside their hardware.
    pub kind_label: Option<String>,
    pub upgrade_cordoned: bool,
    pub new_nodes: NewNodes,
    pub drain: DrainPolicy,
    pub reboot_method: RebootMethod,
    pub reboot_timeout: Duration,
    pub max_reboots_per_day: usize,
    pub health: HealthPolicy,
    pub has_gates: bool,
    pub kured: KuredPlace,
    pub hooks: BTreeSet<Hook>,
    pub protocol: Protocol,
}

/// The cheapest reboot that the admin allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RebootMethod {
    Firmware,
    Kexec,
}

/// What a Node that has just joined does about the rounds that it has missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewNodes {
    Wait,
    CatchUp,
}

#[derive(Clone, Debug)]
pub struct DrainPolicy {
    pub timeout: Duration,
    /// `None` goes by each pod's own.
    pub grace_period: Option<Duration>,
    pub wait_timeout: Duration,
    pub surge_timeout: Duration,
    pub volume_timeout: Duration,
    pub retry_after: Duration,
    pub load_balancer_delay: Duration,
    pub force: bool,
    pub obey_do_not_disrupt: bool,
    pub evict_unowned: bool,
    pub skip: Vec<Selector>,
    pub last: Vec<Selector>,
    pub wait: Vec<Selector>,
    pub block: Vec<Selector>,
}

#[derive(Clone, Debug)]
pub struct HealthPolicy {
    pub settle: Duration,
    pub timeout: Duration,
    /// How long after its turn a node goes on judging itself.
    pub watch: Duration,
    pub ignore: Vec<Selector>,
    pub rollback: bool,
}

#[derive(Clone, Debug)]
pub struct Protocol {
    /// Node annotations that must be "true" before a checkpoint is passed.
    pub acknowledgements: BTreeMap<Checkpoint, Vec<String>>,
    pub timeout: Duration,
    pub compatibility: Compatibility,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compatibility {
    None,
    Fluo,
    Cluo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Checkpoint {
    BeforeDrain,
    BeforeReboot,
    AfterReboot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hook {
    At(Checkpoint),
    GiveWay,
}

impl Policy {
    pub fn machine_kind(&self, hardware: &str, node: &Node) -> MachineKind {
        let label = self.kind_label.as_ref().and_then(|key| node.labels.get(key));
        MachineKind::new(label.map_or(hardware.into(), |label| format!("{hardware} ({label})")))
    }
}

impl Checkpoint {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Hook {
    pub fn all() -> impl Iterator<Item = Self> {
        Checkpoint::VARIANTS.iter().copied().map(Self::At).chain([Self::GiveWay])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::At(checkpoint) => checkpoint.name(),
            Self::GiveWay => "give-way",
        }
    }
}

/// A number of nodes, outright or as a share of the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Nodes(usize),
    Percent(usize),
}

impl Share {
    pub fn of(self, pool_size: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes,
            Self::Percent(percent) => pool_size.saturating_mul(percent) / 100,
        }
    }
}

impl FromStr for Share {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let share = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|&percent| percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Nodes),
        };
        share.ok_or_else(|| "write a whole number of nodes, as in 2, or a share up to \"100%\", as in \"10%\"".into())
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(nodes) => write!(f, "{nodes}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
