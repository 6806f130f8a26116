//! One state of the model check, and the faults that can strike it.

use super::{
    host::{Host, Quality},
    world::{Next, START, World, at, bump},
};
use crate::rollout::{
    cluster::Revision,
    job::{Job, JobError, JobId},
    machine::Action,
    node::{DrainStep, Stage, State, StrayCheck, Turn},
    observe::{Fact, Facts, Freshness, Query, WatchMemory},
    policy::Policy,
    pool::{Lease, NO_VERDICT, Pause, PoolCount, Record},
    time::{DAY, MINUTE, Now, after},
};
use jiff::{SignedDuration, Timestamp};
use std::{sync::Arc, time::Duration};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Moment {
    pub world: World,
    /// Decided on reads that may be stale by the time it is performed.
    pub decided: Vec<Option<Action>>,
    /// A write that its sender has given up on.
    pub in_flight: Option<(usize, Action)>,
    pub faults: u8,
    /// How many of the search's orders the admin has given.
    pub orders_given: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash(usize),
    CrashAfterActing(usize),
    LoseDisk(usize),
    LoseReply(usize),
    DelayWrite(usize),
    DeleteNode(usize),
    AdminCordons(usize),
    AdminReleases(usize),
    WatchesGoStale(usize),
    HookFails(usize),
    Typo(usize),
    RecreateLease,
    Pause,
}

/// Every host's own clock is wrong, one behind and the next ahead.
pub fn now(index: usize, minutes: u32) -> Now {
    let now = at(after(START, MINUTE * (minutes + 10 + index as u32)), DAY + MINUTE * minutes);
    Now { wall: now.wall + SignedDuration::from_hours([-1, 9][index % 2]), ..now }
}

impl Moment {
    /// Only whether a version is current matters, so states that differ in nothing else are merged.
    pub fn forget_version_numbers(&mut self) {
        let renumber =
            |held: &mut Revision, current: &Revision| held.version = if held == current { "1" } else { "0" }.into();
        let lease = self.world.lease.revision.clone();
        for (index, host) in self.world.hosts.iter_mut().enumerate() {
            let node = host.node.revision.clone();
            let late = self.in_flight.iter_mut().filter(|(sender, _)| *sender == index).map(|(_, action)| action);
            for action in self.decided[index].iter_mut().chain(late) {
                match action {
                    Action::WriteRecord { base, .. } | Action::AnnotateLease { base, .. } => renumber(base, &lease),
                    Action::EditNode { base, .. } => renumber(base, &node),
                    Action::Remove(_) | Action::Relabel(_) | Action::Start(_) | Action::Reboot(_) => {}
                }
            }
            host.facts.retain(|_, fact| {
                match fact {
                    Fact::Lease(held) => {
                        renumber(&mut held.revision, &lease);
                        // Nobody can act on the queue in an old Lease.
                        if let Some(record) = held.record.as_mut().ok().filter(|_| held.revision.version == "0") {
                            Arc::make_mut(record).queue.clear();
                        }
                    }
                    Fact::Node(held) => renumber(&mut held.revision, &node),
                    _ => {}
                }
                true
            });
            host.node.revision.version = "1".into();
            // A write on an old version fails whenever it is sent.
            if let Some(doomed) = self.decided[index].take_if(|action| is_doomed(action)) {
                doomed.outdate(&mut host.facts);
            }
            // Without a watch, it makes no difference whether one would do.
            if host.stale_watches.is_empty() {
                host.facts.demand(Freshness::Cached);
            }
        }
        self.in_flight.take_if(|(_, action)| is_doomed(action));

        self.date_surveys(START);
        self.world.lease.revision.version = "1".into();
    }

    fn each_record(&mut self, change: impl Fn(&mut Record)) {
        let of_lease = |lease: &mut Lease| {
            lease.record.iter_mut().for_each(|record| {
                // Most are shared between moments, and need no change.
                let mut changed = Record::clone(record);
                change(&mut changed);
                if changed != **record {
                    *record = Arc::new(changed);
                }
            })
        };
        of_lease(&mut self.world.lease);
        for host in &mut self.world.hosts {
            host.facts.retain(|_, fact| {
                if let Fact::Lease(lease) = fact {
                    of_lease(lease);
                }
                true
            });
        }
        for action in self.decided.iter_mut().flatten().chain(self.in_flight.iter_mut().map(|(_, action)| action)) {
            if let Action::WriteRecord { record, .. } = action {
                change(record);
            }
        }
    }

    /// A survey says that no node is down, so that it is always used.
    fn date_surveys(&mut self, taken: Timestamp) {
        let survey = Some(PoolCount { taken, nodes: 3, down: 0, unknown: [].into() });
        self.each_record(|record| (record.survey, record.bell) = (survey.clone(), None));
    }

    /// Time stands still, and every head start, back-off and check of the holders is due at once. That allows each
    /// order of events that some timing would.
    pub fn think(&mut self, index: usize, policy: &Policy) {
        self.date_surveys(now(index, 0).shared());
        let (record, name) = (self.world.record(), &self.world.hosts[index].node.name);
        let ahead = record.place(name).map(|place| record.ahead_of(place, now(index, 0).shared()));
        let host = &mut self.world.hosts[index];
        if host.state.turn.is_none() {
            (host.memory.queue.slot_free, host.memory.queue.next_holder_check) =
                (Some((ahead.unwrap_or_default(), Duration::ZERO)), Some(Duration::ZERO));
        }
        host.memory.watch.peers_read = Some(Duration::ZERO);
        let next = self.world.think(index, policy, &mut now(index, 0));
        let Host { memory, state, facts, .. } = &mut self.world.hosts[index];
        (memory.queue.seen, memory.queue.next_holder_check, memory.gates.history, state.backoff) = Default::default();
        (memory.watch.peers_read, memory.watch.slices_read) = (None, None);
        // Time stands still, so what is checked later is the same whenever it was noted.
        (memory.surge.check, memory.request_seen) = (StrayCheck::LastAt(DAY + MINUTE), None);
        memory.queue.slot_free = memory.queue.slot_free.take().and(state.turn.as_ref()).map(|_| Default::default());
        if state.turn.is_none() {
            facts.retain(|query, _| matches!(query, Query::Lease | Query::Node | Query::Policy | Query::Orders));
        }
        match next {
            Next::Act(action) => self.decided[index] = Some(action),
            Next::Wait(..) => *facts = Facts::default(),
        }
        // These are read again before they next matter.
        facts.retain(|query, _| {
            !matches!(query, Query::Members | Query::Peer(_) | Query::WholePeer(_) | Query::Lists(..))
        });
    }

    /// Every soak began long enough ago, and so did any trouble. Only a search of verdicts goes through each step of one.
    pub fn pass_soaks(&mut self) -> Option<()> {
        let world = &mut self.world;
        let (before, searches_verdicts) = ((world.hosts.clone(), world.record().clone()), world.verdicts.is_some());
        for (proof, soak) in before.1.open_soaks().filter(|_| !searches_verdicts) {
            if let Some(host) = world.hosts.iter_mut().find(|it| it.node.name == soak.node && it.state.turn.is_none()) {
                (host.state.watch, host.memory.watch) = Default::default();
                world.record_mut().pass_soak(&proof.id(), &soak.node, START);
                world.record_mut().watches.clear();
            }
        }
        for proven in &mut world.record_mut().proven {
            (proven.first, proven.latest) = (START, START);
            proven.soaked = if proven.soaked == NO_VERDICT { NO_VERDICT } else { START };
            proven.soaks.iter_mut().filter(|soak| soak.passed).for_each(|soak| soak.due = START);
        }
        let is_soaking = |host: &&mut Host| before.1.open_soaks().any(|(_, soak)| soak.node == host.node.name);
        for host in world.hosts.iter_mut().filter(|host| searches_verdicts && is_soaking(host)) {
            let WatchMemory { healthy_since, trouble_since, .. } = &mut host.memory.watch;
            if let Some(since) = trouble_since {
                *since = Duration::ZERO;
            } else if healthy_since.is_some() && !host.has_soaked {
                (*healthy_since, host.has_soaked) = (Some(Duration::ZERO), true);
            }
        }
        (world.hosts != before.0 || *world.record() != before.1).then_some(())?;
        world.soaked.values_mut().for_each(|end| *end = START);
        bump(&mut world.lease.revision);
        Some(())
    }

    /// For a node that will never be healthy.
    pub fn pass_health_deadline(&mut self, index: usize) -> Option<()> {
        let host = &mut self.world.hosts[index];
        let is_harmed = self.world.quality == Quality::NeverReady && host.runs_new() && self.decided[index].is_none();
        let turn =
            host.state.turn.as_mut().filter(|turn| is_harmed && matches!(turn.stage, Stage::Verifying { .. }))?;
        turn.clock = Duration::ZERO;
        Some(())
    }

    /// For a replacement that will never be ready. It passes once, or the node would try for ever.
    pub fn pass_surge_deadline(&mut self) -> Option<()> {
        let (set, host) = (
            self.world.set.as_mut().filter(|set| set.is_unplaceable && self.decided[0].is_none())?,
            &mut self.world.hosts[0],
        );
        let waits = |turn: &&mut Turn| turn.stage == Stage::Draining { step: DrainStep::RefusedBefore };
        host.state.turn.as_mut().filter(waits)?.clock = Duration::ZERO;
        set.is_unplaceable = false;
        Some(())
    }

    /// `reclaim-after` is far longer than a read stays good for a final check.
    pub fn outlast_reads_of_reclaimed_hosts(&mut self) {
        let holders = self.world.record().holder_names();
        for (host, decided) in self.world.hosts.iter_mut().zip(&self.decided) {
            if host.is_deleted
                && !holders.contains(&host.node.name)
                && !matches!(decided, Some(Action::Reboot(_) | Action::Start(Job::Install(_))))
            {
                host.facts = Facts::default();
            }
        }
    }

    pub fn suffer(&mut self, fault: Fault) -> Option<()> {
        let world = &mut self.world;
        match fault {
            Fault::Crash(index) | Fault::LoseDisk(index) => {
                world.hosts[index].state.turn.as_ref()?;
                world.hosts[index].restart_daemon();
                self.decided[index] = None;
                if fault == Fault::LoseDisk(index) {
                    (world.hosts[index].state, world.hosts[index].memory.state_lost) = (State::default(), true);
                }
            }
            Fault::CrashAfterActing(index) => {
                world.land(index, &self.decided[index].take()?, now(index, 0));
                world.hosts[index].restart_daemon();
            }
            Fault::LoseReply(index) => {
                world.land(index, &self.decided[index].take().filter(is_write)?, now(index, 0));
                world.hosts[index].facts = Facts::default();
            }
            Fault::DelayWrite(index) => {
                self.in_flight = Some((index, self.decided[index].take().filter(is_write)?));
                world.hosts[index].facts = Facts::default();
            }
            Fault::DeleteNode(index) => {
                world.record().holder(&world.hosts[index].node.name)?;
                world.hosts[index].is_deleted = true;
            }
            Fault::AdminCordons(index) => {
                let host =
                    Some(&mut world.hosts[index]).filter(|host| !host.node.cordoned && host.state.turn.is_some())?;
                (host.node.cordoned, host.is_cordoned_by_admin) = (true, true);
                bump(&mut host.node.revision);
            }
            Fault::AdminReleases(index) => {
                world.record().holder(&world.hosts[index].node.name)?;
                world.release(index);
            }
            Fault::WatchesGoStale(index) => {
                let host = &world.hosts[index];
                host.state.turn.as_ref().filter(|_| host.stale_watches.is_empty())?;
                let (mut lease, mut node) = (world.lease.clone(), host.node.clone());
                (lease.revision.version, node.revision.version) = ("0".into(), "0".into());
                world.hosts[index].stale_watches = vec![
                    (Query::Lease, Fact::Lease(lease)),
                    (Query::Node, Fact::Node(node)),
                    (Query::Policy, Fact::Policy(world.policy.clone())),
                    (Query::Orders, Fact::Orders(world.orders.clone())),
                ];
            }
            Fault::HookFails(index) => {
                let job = world.hosts[index].running_unit().filter(|job| *job != JobId::Install)?;
                world.hosts[index].report_unit(job, Err(JobError::Failed("it failed".into())), now(index, 0));
            }
            // One that is saved after the final check cannot be seen.
            Fault::Typo(index) if self.decided[index].is_some() => return None,
            Fault::Typo(index) => {
                world.hosts[index].state.turn.as_ref()?;
                world.hosts[index].configuration_mistake = Some("a typo".into());
            }
            // It forgets the ban too, and the race to restore that is a documented limit.
            Fault::RecreateLease if world.quality != Quality::Good => return None,
            Fault::RecreateLease => {
                (world.lease.record, world.lease.pause) = (Ok(Arc::default()), None);
                bump(&mut world.lease.revision);
            }
            Fault::Pause => {
                world.lease.pause = Some(Pause { reason: String::new(), until: None });
                bump(&mut world.lease.revision);
            }
        }
        self.world.may_lose_proofs |=
            matches!(fault, Fault::LoseDisk(_) | Fault::DeleteNode(_) | Fault::HookFails(_) | Fault::RecreateLease);
        self.faults += 1;
        Some(())
    }
}

fn is_doomed(action: &Action) -> bool {
    matches!(action, Action::WriteRecord { base, .. } | Action::EditNode { base, .. } if base.version == "0")
}

fn is_write(action: &Action) -> bool {
    matches!(action, Action::WriteRecord { .. } | Action::EditNode { .. } | Action::Relabel(_))
}
