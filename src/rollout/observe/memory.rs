//! The timers and notes that decisions keep between steps. Losing it in a crash costs time, never safety.

use super::Query;
use crate::rollout::{
    cluster::{KubeVersion, Namespaced},
    names::{NodeName, Pool, TargetId, Uid},
    node::{DrainMemory, HealthSnapshot, Maintenance, Pending, State, SurgeMemory},
    pool::{Broken, Level, Ticket},
    round::{Held, List, NoList, Version, Versions},
    status::RingWait,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    /// The state file was missing or damaged, so only the Node can say whether an update is being verified.
    pub state_lost: bool,
    /// The uptime at the first failed check since one succeeded.
    pub checks_failing_since: Option<Duration>,
    /// When an admin's standing request for a reboot or for maintenance was first seen.
    pub request_seen: Option<Timestamp>,
    /// As the Node last showed it.
    pub maintenance: Option<Maintenance>,
    pub for_followers: ForFollowers,
    pub lists: RoundLists,
    pub offer: OfferMemory,
    pub rings: RingMemory,
    pub queue: QueueMemory,
    pub gates: GateMemory,
    pub turn: TurnMemory,
    pub watch: WatchMemory,
    pub drain: DrainMemory,
    pub surge: SurgeMemory,
}

/// The lists of rounds. One that cannot be had comes with the uptime at which that was found.
pub type RoundLists = BTreeMap<TargetId, Result<List, (NoList, Duration)>>;

/// What the pool last had to say of the source's offer. Checks go by it, also during an outage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OfferMemory {
    /// The release on offer, if it is banned.
    pub banned: Option<TargetId>,
    /// An installed kernel that is banned and that no reboot would boot, so other reboots need not wait for it.
    pub banned_kernel: Option<TargetId>,
    /// The releases of the rounds that this pool follows.
    pub followed_releases: Vec<TargetId>,
    pub outdated: Outdated,
    /// The pool is to leave the release that runs here: this host's turn for that, or why it can have none.
    pub leaving: Option<Result<Pending, Held>>,
    pub kubelet_limit: Option<KubeletLimit>,
}

/// The newest kubelet that the control plane allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KubeletLimit {
    pub version: Option<KubeVersion>,
    /// The uptime at which it was read, and the last check before that.
    pub read: Duration,
    pub last_check: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RingMemory {
    pub chain: Option<Chain>,
    pub nodes: Option<FollowedNodesRead>,
    pub question: Option<Question>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QueueMemory {
    pub seen: Option<QueueSnapshot>,
    pub ticket: Option<Ticket>,
    /// `None` while it must hear every change of a Lease.
    pub bell_watch: Option<BellWatch>,
    /// Since when a slot has been there for the taking, with these nodes ahead.
    pub slot_free: Option<(Vec<NodeName>, Duration)>,
    pub next_holder_check: Option<Duration>,
}

/// What has held the node up since its last turn.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GateMemory {
    pub history: GateHistory,
    /// Why the admin's gates were last closed.
    pub verdict: Option<String>,
    /// At its last look from the front of the queue, a budget would have refused one of its pods.
    pub expects_refusal: bool,
    /// During a back-off: the generation of each, and whether it was closed.
    pub refusing_budgets: BTreeMap<Namespaced, (u64, bool)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TurnMemory {
    /// Time without the API that the turn's clock has not yet been moved by.
    pub outage: Duration,
    /// When the reads of a final check were asked for together, until they have been judged.
    pub final_check_asked: Option<Duration>,
    /// This process has made the final check before the install.
    pub has_checked_install: bool,
    pub attempt: Attempt,
    pub late_reboot_reported: bool,
    /// Why the last probe of the host failed, to be shown while the next runs.
    pub probe_fault: Option<String>,
    /// Since when the node has been healthy, and looked exactly like this.
    pub steady: Option<(HealthSnapshot, Duration)>,
}

/// The times are uptimes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WatchMemory {
    /// Since when it has been in service and healthy, beyond what the state has counted.
    pub healthy_since: Option<Duration>,
    pub trouble_since: Option<Duration>,
    /// For each pod: its count of restarts, and when that was lately seen to grow.
    pub restarts: BTreeMap<Uid, (u32, Vec<Duration>)>,
    pub slices_read: Option<Duration>,
    /// When the host came back from a crash, until the pool has been told.
    pub crashed: Option<Timestamp>,
    /// Since when a soak has been overdue, with the API in reach.
    pub overdue_since: Option<Duration>,
    pub peers_read: Option<Duration>,
    /// Peers that are down, and of which no watch needs to hear more.
    pub peers_seen_down: BTreeSet<NodeName>,
}

/// Whether the staged release keeps a source from finding the one that is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Outdated {
    #[default]
    No,
    /// The followed pool has banned it, or gone past it.
    ByFollowedPool,
    /// An emergency names another, and there has been no check since it began.
    ByEmergency,
}

/// What this node says of its pool's rounds, beyond what its source knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ForFollowers {
    /// What `update.ban` names in them, whether or not this host still runs it.
    pub banned: Vec<String>,
    /// Those whose remaining versions a check since their start has not offered.
    pub finished: Vec<TargetId>,
}

/// The pools that this one follows, as last read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    /// This pool, and the one that it follows.
    pub start: (Pool, Pool),
    pub pools: Result<Vec<Pool>, Broken>,
    /// The uptime since which it has been the same.
    pub since: Duration,
    pub read: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FollowedNodesRead {
    pub taken: Duration,
    /// The nodes that had not finished each round.
    pub behind: BTreeMap<TargetId, Vec<NodeName>>,
    pub trouble: Option<RingWait>,
    pub answers: Answers,
}

/// What the Nodes of the followed pool have said of the versions that this host could install.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Answers {
    /// In no round, but run there since then.
    pub running: BTreeMap<Version, Timestamp>,
    /// In a round, but run there no longer.
    pub abandoned: Versions,
    /// Of a package that no node there has.
    pub absent: Versions,
}

/// Updates that the record of the followed pool does not account for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub about: Versions,
    /// The start of the emergency, if there is one.
    pub emergency: Option<Timestamp>,
    /// The uptimes at which it came up, and was last put.
    pub since: Duration,
    pub asked: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QueueSnapshot {
    pub names: Vec<NodeName>,
    pub stall_limit: Duration,
    pub since: Duration,
    pub stagger: Duration,
    pub is_called: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum GateHistory {
    #[default]
    NeverClosed,
    Closed,
    ReopenedAt(Duration),
}

/// Whether this process has asked for the reboot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Attempt {
    /// An earlier process may have asked.
    #[default]
    Unknown,
    /// This process entered the stage and has not asked.
    NotYet,
    /// The only request there can have been was turned down.
    Refused(String),
    /// `problem` is set if this request was turned down, though an earlier one may still be under way.
    Asked { at: Duration, problem: Option<String> },
}

const LONGEST_WATCHED_DELAY: Duration = Duration::from_millis(300);

impl QueueMemory {
    /// It waits outside the queue, and hears nothing of the Lease until the bell calls it.
    pub fn awaits_call(&self) -> bool {
        self.ticket.is_some() && self.hears_only_bell()
    }

    /// It is called, but so many are ahead of it that it does not listen to the Lease meanwhile.
    pub fn bids_later(&self) -> bool {
        let is_late = |queue_seen: &QueueSnapshot| queue_seen.is_called && queue_seen.stagger > LONGEST_WATCHED_DELAY;
        self.ticket.is_some() && self.seen.as_ref().is_some_and(is_late)
    }

    pub fn leave(&mut self) {
        (self.seen, self.slot_free, self.ticket) = (None, None, None);
    }

    pub fn hears_only_bell(&self) -> bool {
        self.bell_watch.as_ref().is_some_and(|bell_watch| bell_watch.bells.contains_key(&Query::Lease))
    }
}

impl Memory {
    /// The API could not be reached for `duration`.
    pub fn suffered_outage(&mut self, duration: Duration) {
        self.turn.outage += duration;
        self.drain.postpone(duration);
        (self.turn.steady, self.watch.overdue_since) = (None, None);
        for since in self.watch.healthy_since.iter_mut().chain(&mut self.watch.trouble_since) {
            *since += duration;
        }
    }

    pub fn reboot_answered(&mut self, refusal: Option<String>, at: Duration) {
        self.turn.attempt = match refusal {
            Some(reason) if self.turn.attempt == Attempt::NotYet => Attempt::Refused(reason),
            problem => Attempt::Asked { at, problem },
        };
    }

    /// Forgets what belonged to a turn that has ended, and what was known of the gates and of the node's health before one.
    pub fn state_changed(&mut self, old: &State, new: &State) {
        match (&old.turn, &new.turn) {
            (Some(_), None) => (self.queue, self.turn, self.drain, self.offer.leaving) = Default::default(),
            (None, Some(_)) => (self.queue.ticket, self.queue.bell_watch, self.gates, self.watch) = Default::default(),
            (Some(_), Some(_)) | (None, None) => {}
        }
    }
}

/// The Leases of which a node hears nothing until their bells are above these levels.
pub type Listening = BTreeMap<Query, Level>;

/// How a node that is far from a turn keeps in touch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BellWatch {
    pub bells: Listening,
    pub between_reads: Duration,
    /// These three spread what all such nodes would do at once, so that holders and the queue are served first.
    pub return_delay: Duration,
    /// Before it listens again, once the bell has rung.
    pub listen_delay: Duration,
    /// Before it looks whether a queue that it cannot hear is dead.
    pub stall_delay: Duration,
}
