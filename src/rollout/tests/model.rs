//! Every interleaving of three daemons' reads and writes, with a bounded number of faults, against the promises.

use super::world::{Host, Next, Power, START, Staged, World, at, bump, policy};
use crate::rollout::{
    machine::Action,
    node::state::{Stage, State},
    observe::{
        facts::{Fact, Query},
        freshness::{Facts, Freshness},
        objects::Revision,
    },
    policy::Policy,
    pool::pause::Pause,
    time::{MINUTE, Now, after},
};
use stateright::{Checker, Model, Property};
use std::{sync::Arc, time::Duration};

struct Rollout {
    policy: Policy,
    nodes: usize,
    slots: usize,
    faults: u8,
    release_is_bad: bool,
    staged: Staged,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Moment {
    world: World,
    /// Decided on reads that may be stale by the time it is performed.
    decided: Vec<Option<Action>>,
    /// A write that its sender has given up on.
    in_flight: Option<(usize, Action)>,
    faults: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Step(usize),
    Boot(usize),
    KubeletReports(usize),
    LateWriteLands,
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Crash(usize),
    CrashAfterActing(usize),
    LoseDisk(usize),
    LoseReply(usize),
    DelayWrite(usize),
    DeleteNode(usize),
    AdminCordons(usize),
    RecreateLease,
    Pause,
}

fn now(minutes: u32) -> Now {
    at(after(START, MINUTE * minutes), MINUTE * (minutes + 1))
}

impl Moment {
    /// Only whether a version is current matters, so states that differ in nothing else are merged.
    fn forget_version_numbers(&mut self) {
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
                    Action::Remove(_) | Action::Start(_) | Action::Reboot(_) => {}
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
            // This world has no watches, so it makes no difference whether one would do.
            host.facts.demand(Freshness::Cached);
        }
        self.in_flight.take_if(|(_, action)| is_doomed(action));
        self.world.lease.revision.version = "1".into();
    }

    /// Time stands still, and every head start, back-off and patrol is due at once. That allows each order of events
    /// that some timing would.
    fn think(&mut self, index: usize, policy: &Policy) {
        let (holders, host) = (self.world.record().holder_names(), &mut self.world.hosts[index]);
        if host.state.turn.is_none() {
            (host.memory.slot_free, host.memory.next_holder_check) =
                (Some((holders, Duration::ZERO)), Some(Duration::ZERO));
        }
        let next = self.world.think(index, policy, now(index as u32));
        let Host { memory, state, facts, .. } = &mut self.world.hosts[index];
        (memory.lineup, memory.next_holder_check, memory.gates, state.backoff) = Default::default();
        memory.slot_free = memory.slot_free.take().and(state.turn.as_ref()).map(|_| Default::default());
        if state.turn.is_none() {
            facts.retain(|query, _| matches!(query, Query::Lease | Query::Node));
        }
        match next {
            Next::Act(action) => self.decided[index] = Some(action),
            Next::Wait(..) => *facts = Facts::default(),
        }
        // These are read again before they next matter.
        facts.retain(|query, _| !matches!(query, Query::Members | Query::Peer(_)));
    }

    /// `reclaim-after` is far longer than a read stays good for a last look.
    fn outlast_reads_of_reclaimed_hosts(&mut self) {
        let holders = self.world.record().holder_names();
        for (host, decided) in self.world.hosts.iter_mut().zip(&self.decided) {
            if host.is_deleted && !holders.contains(&host.node.name) && !matches!(decided, Some(Action::Reboot(_))) {
                host.facts = Facts::default();
            }
        }
    }

    fn suffer(&mut self, fault: Fault) -> Option<()> {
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
                world.land(index, &self.decided[index].take()?);
                world.hosts[index].restart_daemon();
            }
            Fault::LoseReply(index) => {
                world.land(index, &self.decided[index].take().filter(is_write)?);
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
            // It forgets the ban too, and the race to restore that is a documented limit.
            Fault::RecreateLease if world.release_is_bad => return None,
            Fault::RecreateLease => {
                (world.lease.record, world.lease.pause) = (Ok(Arc::default()), None);
                bump(&mut world.lease.revision);
            }
            Fault::Pause => {
                world.lease.pause = Some(Pause { reason: String::new(), until: None });
                bump(&mut world.lease.revision);
            }
        }
        self.faults += 1;
        Some(())
    }
}

fn is_doomed(action: &Action) -> bool {
    matches!(action, Action::WriteRecord { base, .. } | Action::EditNode { base, .. } if base.version == "0")
}

fn is_write(action: &Action) -> bool {
    matches!(action, Action::WriteRecord { .. } | Action::EditNode { .. })
}

impl Rollout {
    fn new(nodes: usize, slots: usize, faults: u8, release_is_bad: bool) -> Self {
        // The other gates are opened wide, so that the lock alone must keep the promise.
        let policy =
            policy(&format!("rollout.max-unavailable = {slots}\nrollout.tolerate-down = 3\ndrain.retry-after = '1s'"));
        Self { policy, nodes, slots, faults, release_is_bad, staged: Staged::Installed }
    }

    /// With no more faults, and an admin who resumes the pool, everything that can upgrade does and nothing is left.
    fn settles(&self, moment: &Moment) -> bool {
        let mut world = moment.world.clone();
        for round in 10..40 {
            world.lease.pause = None;
            // Lifting a halt lets the next node try the same release, which no admin does with a bad one.
            world.record_mut().halt.take_if(|_| !self.release_is_bad);
            for index in 0..self.nodes {
                world.run(index, &self.policy, now(round));
                if world.hosts[index].power == Power::GoingDown {
                    world.boot(index);
                }
                world.hosts[index].report_boot();
            }
            let is_banned = !world.record().failed.is_empty();
            let mut hosts = world.hosts.iter().filter(|host| !host.is_deleted);
            if hosts.all(|host| {
                host.state.turn.is_none()
                    && !host.is_out()
                    && (host.is_upgraded || host.is_cordoned_by_admin || self.release_is_bad)
                    && !(is_banned && host.staged == Staged::Locked)
            }) {
                return world.broken.is_none();
            }
        }
        false
    }

    fn check(self) {
        let description = format!(
            "{} nodes, {} slots, {} faults, bad release {}",
            self.nodes, self.slots, self.faults, self.release_is_bad
        );
        let checker = self.checker().threads(2).spawn_dfs().join();
        println!("{description}: {} states", checker.unique_state_count());
        if let Some((property, path)) = checker.discoveries().into_iter().next() {
            panic!(
                "{description}: {:?} ({property}) after {:?}",
                path.last_state().world.broken,
                path.clone().into_actions()
            );
        }
    }
}

impl Model for Rollout {
    type State = Moment;
    type Action = Event;

    fn init_states(&self) -> Vec<Moment> {
        let world = World::new(self.nodes, self.release_is_bad);
        let world = if self.staged == Staged::Locked { world.with_locked_staging() } else { world };
        vec![Moment { world, decided: vec![None; self.nodes], in_flight: None, faults: 0 }]
    }

    fn actions(&self, moment: &Moment, events: &mut Vec<Event>) {
        let each = |makers: &'static [fn(usize) -> Event]| makers.iter().flat_map(|make| (0..self.nodes).map(make));
        events.extend(each(&[Event::Step, Event::Boot, Event::KubeletReports]).chain([Event::LateWriteLands]));
        if moment.faults < self.faults {
            let local = [
                Fault::Crash,
                Fault::CrashAfterActing,
                Fault::LoseDisk,
                Fault::LoseReply,
                Fault::DelayWrite,
                Fault::DeleteNode,
                Fault::AdminCordons,
            ];
            let local = local.into_iter().flat_map(|make| (0..self.nodes).map(make));
            events.extend(local.chain([Fault::RecreateLease, Fault::Pause]).map(Event::Fault));
        }
    }

    fn next_state(&self, before: &Moment, event: Event) -> Option<Moment> {
        let mut moment = match event {
            Event::Boot(index) if before.world.hosts[index].power != Power::GoingDown => return None,
            Event::KubeletReports(index)
                if before.world.hosts[index].node.boot == before.world.hosts[index].identity.boot =>
            {
                return None;
            }
            Event::LateWriteLands if before.in_flight.is_none() => return None,
            _ => before.clone(),
        };
        let world = &mut moment.world;
        match event {
            Event::Step(index) => match moment.decided[index].take() {
                Some(action) => {
                    world.perform(index, &action, now(index as u32));
                    // Others can come between a write and the next decision only where that reads shared state.
                    let stage = world.hosts[index].state.turn.as_ref().map(|turn| &turn.stage);
                    if stage.is_some_and(|stage| *stage != Stage::Claiming) {
                        moment.think(index, &self.policy);
                    }
                }
                None => moment.think(index, &self.policy),
            },
            Event::Boot(index) => {
                world.boot(index);
                moment.decided[index] = None;
            }
            Event::KubeletReports(index) => world.hosts[index].report_boot(),
            Event::LateWriteLands => drop(moment.in_flight.take().map(|(index, action)| world.land(index, &action))),
            Event::Fault(fault) => moment.suffer(fault)?,
        }
        moment.outlast_reads_of_reclaimed_hosts();
        let out = moment.world.hosts.iter().filter(|host| host.is_out()).count();
        moment.world.require(out <= self.slots, "never more nodes down than the pool allows");
        moment.forget_version_numbers();
        Some(moment)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        // One property, since the search goes on until each has a counterexample.
        vec![Property::always(
            "the promises hold and every healthy node upgrades",
            |rollout: &Self, moment: &Moment| {
                let is_at_rest = moment.decided.iter().all(Option::is_none)
                    && moment.world.hosts.iter().all(|host| host.facts == Facts::default());
                moment.world.broken.is_none() && (!is_at_rest || rollout.settles(moment))
            },
        )]
    }
}

#[test]
fn three_nodes_keep_the_promises() {
    Rollout::new(3, 1, 0, false).check();
    Rollout::new(3, 2, 0, true).check();
}

#[test]
fn two_nodes_keep_them_through_any_fault() {
    Rollout::new(2, 1, 1, false).check();
}

#[test]
fn a_banned_release_ends_up_unstaged_on_every_node_through_any_fault() {
    Rollout { staged: Staged::Locked, ..Rollout::new(2, 1, 1, true) }.check();
}

#[test]
#[ignore = "run by `make prove`"]
fn larger_searches_keep_them_too() {
    for (nodes, slots, faults, release_is_bad) in
        [(2, 1, 2, false), (3, 2, 1, true), (3, 1, 1, false), (3, 2, 1, false)]
    {
        Rollout::new(nodes, slots, faults, release_is_bad).check();
    }
}
