//! A turn, as its node remembers it.

use super::{Baseline, Departing, Outcome, Phase, Stage, Surge};
use crate::rollout::{
    names::{BootId, MachineKind, Pool, TargetId},
    pool::{Emergency, Holder},
    round::{Change, List},
    target::{Target, Update},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One turn, from asking for a slot to giving it back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Turn {
    /// `None` outside a cluster. A turn ends in the pool it began in, whatever the configuration says by then.
    pub pool: Option<Pool>,
    pub holder: Holder,
    /// The boot and the OS version that the node is leaving. For a kernel, that is known only if the node can go back.
    pub boot: BootId,
    pub previous: Option<TargetId>,
    /// What is left to do: the holder's target, or the reboot that installing it called for.
    pub work: Target,
    pub stage: Stage,
    /// The uptime at which the stage began, moved forward by every outage since.
    pub clock: Duration,
    #[serde(rename = "company")]
    pub drain_mode: DrainMode,
    pub baseline: Baseline,
    /// `None` if pods may have left unrecorded: under an older release, or before the state was lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departing: Option<Departing>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub surges: Vec<Surge>,
    /// It has let others go first while its jobs finish, and may not go on until it is alone again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub parked: bool,
    /// Part of verification was missed or could not be made, so the turn proves nothing and lifts no ban.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unverified: bool,
    /// The packages that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<List>,
    /// `Some` once packages may have changed.
    pub installed: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The services that its install has restarted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarted: Vec<String>,
    #[serde(default, skip_serializing_if = "Kexec::is_unused")]
    pub kexec: Kexec,
    /// What the host ran when the turn began, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran: Option<String>,
    /// The one that it began under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emergency: Option<Emergency>,
    /// It has begun to restore its packages, which it does at most once.
    #[serde(skip)]
    pub has_undone: bool,
    /// The uptime of each reboot request that was accepted.
    pub asked: Vec<Duration>,
    /// Reboots that nobody asked for since the update.
    #[serde(rename = "relapses")]
    pub unexpected_reboots: u32,
    pub timeline: Vec<(Phase, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainMode {
    /// No cluster, or its only Node: pods have nowhere to go.
    Alone,
    Peers,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kexec {
    #[default]
    Unused,
    /// A kernel may be loaded, or have been started that way. A host that lost a driver by it would seem another kind.
    Chosen(MachineKind),
    /// The host came back through its firmware.
    FellBack,
}

impl Kexec {
    pub fn is_chosen(&self) -> bool {
        matches!(self, Self::Chosen(_))
    }
}

/// How an update takes effect, the cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Way {
    /// Under running pods.
    Restart,
    DrainedRestart,
    Kexec,
    Firmware,
}

impl Kexec {
    fn is_unused(&self) -> bool {
        *self == Self::Unused
    }
}

impl Turn {
    pub fn new(pool: Option<Pool>, holder: Holder, boot: BootId, previous: Option<TargetId>) -> Self {
        Self {
            drain_mode: if pool.is_some() { DrainMode::Peers } else { DrainMode::Alone },
            work: holder.node.target.clone(),
            timeline: vec![(Phase::Waiting, holder.node.waiting_since)],
            pool,
            holder,
            boot,
            previous,
            stage: Stage::Claiming,
            clock: Duration::ZERO,
            baseline: Baseline::default(),
            departing: Some(Departing::default()),
            surges: Vec::new(),
            parked: false,
            unverified: false,
            list: None,
            installed: None,
            changes: Vec::new(),
            restarted: Vec::new(),
            kexec: Kexec::Unused,
            ran: None,
            emergency: None,
            has_undone: false,
            asked: Vec::new(),
            unexpected_reboots: 0,
        }
    }

    /// Why the update failed, from then until the turn ends.
    pub fn failure(&self) -> Option<&str> {
        match &self.stage {
            Stage::GoingBack { reason, .. } | Stage::CutOff { reason, .. } | Stage::Failed { reason } => Some(reason),
            stage => match stage.outcome()? {
                Outcome::WentBack { reason } | Outcome::Failed { reason } => Some(reason),
                _ => None,
            },
        }
    }

    /// As other nodes and commands see it.
    pub fn shown_holder(&self) -> Holder {
        let Stage::Maintaining { has_pods } = self.stage else { return self.holder.clone() };
        Holder { handed_over: true, has_pods, ..self.holder.clone() }
    }

    /// Some package is known to have changed.
    pub fn has_installed(&self) -> bool {
        self.installed.as_ref().is_some_and(|changed| !changed.is_empty())
    }

    /// The dearest that it has taken, on a host that is now in `boot`.
    pub fn way(&self, boot: &BootId) -> Option<Way> {
        if *boot != self.boot {
            Some(if self.kexec.is_chosen() { Way::Kexec } else { Way::Firmware })
        } else if self.restarted.is_empty() {
            None
        } else {
            Some(if self.work.update == Update::Restart { Way::DrainedRestart } else { Way::Restart })
        }
    }

    pub fn phase(&self) -> Phase {
        self.timeline.last().map_or(Phase::Waiting, |(phase, _)| *phase)
    }
}
