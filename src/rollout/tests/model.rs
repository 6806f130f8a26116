//! Every interleaving of a few daemons' reads and writes, with a bounded number of faults, against the promises.
//!
//! It also orders the ends of hooks, installs and soaks, an admin's commands, an outage, a ReplicaSet's controller and a
//! mirror that moves. Head starts and back-offs may end at any moment, and every host's clock is wrong. The faults are a crash
//! before or after an act, a lost disk, a lost reply, a write that lands late, stale watches, a failed hook, a typo in the
//! configuration, a recreated Lease, a deleted Node, and an admin's cordon, pause or `release`.
//!
//! - Every act keeps what `promises.rs` asserts.
//! - With only time passing, a holder at rest ends its turn or comes to a wait that names who must act. After a restart it
//!   does so too, and disturbs nothing that it would have spared.
//! - From every state at rest, a fair run without more faults upgrades every healthy node.
//!
//! The bell, the watch, and a deadline that passes in the middle of other events are left to table tests and scenarios. It
//! assumes that a deleted node's reads do not outlive `reclaim-after`, that nobody clears the ban on a bad update, that a
//! ReplicaSet's controller writes its status within 10 s, and that packages have no dependencies.

use super::{
    host::{Host, Power, Quality, Software},
    maintenance::request,
    moment::{Fault, Moment, now},
    packages::versions,
    staging::Staging,
    world::{FREEZE, START, World, policy},
};
use crate::rollout::{
    cluster::Pod,
    node::{REPLACED, Stage, Turn},
    observe::Facts,
    policy::{Policy, Published},
    target::Kind,
};
use stateright::{Checker, Model, Property};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Search {
    pub nodes: usize,
    pub slots: usize,
    pub faults: u8,
    pub kind: Kind,
    pub quality: Quality,
    pub settings: &'static [&'static str],
    /// What the mirror may come to have, at any moment.
    pub next_mirror: Option<&'static str>,
    /// What an admin does, in this order and at any moments.
    pub orders: &'static [Order],
    /// Changes the first host before the start.
    pub prepare: fn(&mut World),
}

pub const SEARCH: Search = Search {
    nodes: 2,
    slots: 1,
    faults: 1,
    kind: Kind::Release,
    quality: Quality::Good,
    settings: &[],
    next_mirror: None,
    orders: &[],
    prepare: |_| {},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Freeze,
    Typo,
    RevokeGrant,
    Expedite(&'static [&'static str]),
    Cancel,
    /// From these packages, or else from the release. It comes once a node has been proven.
    Revert(&'static str),
    /// No orders: the API server goes away, and comes back.
    Outage,
    OutageEnds,
    /// No order, but as free to come at any moment.
    Followed(Staging),
    /// No order either: the kernel of a node in its soak has an oops.
    Oops,
    /// For the first host, as are the rest.
    Maintain,
    /// Sees that it is safe, and begins the work.
    BeginWork,
    PowerCycle,
    SetAside,
    Done,
}

pub struct Rollout {
    search: Search,
    policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Step(usize),
    Boot(usize),
    KubeletReports(usize),
    UnitEnds(usize),
    JobsFinish(usize),
    HealthDeadline(usize),
    ApiDeadline(usize),
    LateWriteLands,
    AdminResumes,
    MirrorMoves,
    AdminOrders(Order),
    SoaksPass,
    ControllerActs,
    SurgeDeadline,
    Fault(Fault),
}

pub fn is_job(pod: &Pod) -> bool {
    pod.id.name == "wait"
}

fn end_maintenance(world: &mut World) {
    if world.hosts[0].node.maintenance().is_some() {
        world.maintain(0, None);
    }
    world.hosts[0].is_in_hands = false;
}

impl Search {
    pub fn rollout(self) -> Rollout {
        // The other gates are opened wide, so that the lock alone must keep the promise.
        let limits =
            format!("rollout.max-unavailable = {}\nrollout.tolerate-down = 3\ndrain.retry-after = '1s'", self.slots);
        Rollout { policy: policy(&[&[limits.as_str()], self.settings].concat().join("\n")), search: self }
    }

    pub fn check(self) {
        let Self { nodes, slots, faults, kind, quality, settings, orders, .. } = self;
        let description =
            format!("{nodes} nodes, {slots} slots, {faults} faults, {quality:?} {kind:?} {settings:?} {orders:?}");
        let checker = self.rollout().checker().threads(2).spawn_dfs().join();
        println!("{description}: {} states", checker.unique_state_count());
        if let Some(path) = checker.discoveries().into_values().next() {
            let broken = checker.model().verdict(path.last_state());
            panic!("{broken:?} with {description}, after {:?}", path.into_actions());
        }
    }
}

impl Rollout {
    fn verdict(&self, moment: &Moment) -> Result<(), &'static str> {
        let world = &moment.world;
        world.broken.map_or(Ok(()), Err)?;
        if moment.decided.iter().any(Option::is_some) || world.hosts.iter().any(|host| host.facts != Facts::default()) {
            return Ok(());
        }
        for (index, _) in world.hosts.iter().enumerate().filter(|(_, host)| host.state.turn.is_some()) {
            world.check_holder(index, &self.policy, now(index, 0))?;
        }
        self.settle(world.clone())
    }

    /// With no more faults, and an admin who resumes the pool, everything that can upgrade does and nothing is left.
    fn settle(&self, mut world: World) -> Result<(), &'static str> {
        let quality = world.quality;
        (world.policy, world.verdicts, world.is_api_down) = (Published::Absent, None, false);
        world.hosts.iter_mut().for_each(|host| host.signals = Default::default());
        end_maintenance(&mut world);
        if world.followed.is_some() {
            let is_lost = self.search.orders.contains(&Order::Followed(Staging::LeaseLost));
            if is_lost { Staging::LeaseLost } else { Staging::Finished }.show_to(&mut world);
        }
        if let Some(set) = &mut world.set {
            set.is_unplaceable = false;
        }
        world.hosts.iter_mut().for_each(|host| host.has_seen_freeze = false);
        for round in 10..50 {
            world.lease.pause = None;
            world.control_until_at_rest();
            world.resume();
            let is_going_back = world.orders.revert.is_some();
            if let Some(order) = world.orders.revert.clone() {
                // The admin gives the order again if it has failed, or its ban is lost.
                world.record_mut().ban_reverted(&order);
            } else if quality == Quality::Good && world.record().holders.is_empty() {
                world.may_lose_proofs |= !world.record().failed.is_empty() || !world.record().unbooted.is_empty();
                if !world.record().failed.is_empty() {
                    world
                        .hosts
                        .iter_mut()
                        .filter(|host| host.state.local_ban.is_some())
                        .for_each(|host| host.reboots = 0);
                }
                world.record_mut().lift_bans();
            }
            for index in 0..self.search.nodes {
                let host = &mut world.hosts[index];
                (host.stale_watches, host.configuration_mistake, host.mounts) = Default::default();
                host.pods.retain(|pod| !is_job(pod));
                host.end_unit(quality, now(index, round * 20));
                // Long enough for the deadline of a node that is not healthy.
                world.run(index, &self.policy, now(index, round * 20));
                if world.hosts[index].power == Power::GoingDown {
                    world.boot(index);
                }
                world.report_boot(index);
            }
            world.broken.map_or(Ok(()), Err)?;
            let is_banned = !world.record().failed.is_empty();
            let is_harmed = |host: &Host| match quality {
                Quality::NeverReady => host.runs_new() && host.is_released,
                Quality::FailsToInstall => host.software == Software::HalfInstalled && host.node.cordoned,
                // There is no way back without its disk, or from the packages of an earlier turn.
                Quality::NoNetwork => {
                    let has_none = |turn: &Turn| turn.unverified || turn.previous.is_none() && turn.installed.is_none();
                    host.runs_new() && host.state.turn.as_ref().is_none_or(has_none)
                }
                Quality::Good | Quality::FallsBack => false,
            };
            let is_where_it_should_be = |host: &Host| match is_going_back {
                true => !host.runs_new() || host.packages.is_none() && host.state.replaced.is_none(),
                false => host.runs_new() && host.inputs.choice.list.is_none(),
            };
            let mut hosts = world.hosts.iter().filter(|host| !host.is_deleted && !is_harmed(host));
            if hosts.all(|host| {
                host.state.turn.is_none()
                    && !host.is_out()
                    && host.pods.iter().all(|pod| !pod.labels.contains_key(REPLACED))
                    && (is_where_it_should_be(host) || host.is_cordoned_by_admin || quality != Quality::Good)
                    && !(is_banned && host.software == Software::Offered(Kind::LockedRelease))
            }) {
                return Ok(());
            }
        }
        Err("every healthy node upgrades")
    }

    fn happen(&self, moment: &mut Moment, event: Event) -> Option<()> {
        let world = &mut moment.world;
        match event {
            Event::Step(index) => match moment.decided[index].take() {
                Some(action) => {
                    world.perform(index, &action, now(index, 0));
                    // Others can come between a write and the next decision only where that reads shared state.
                    let turn = world.hosts[index].state.turn.as_ref();
                    if turn.is_some_and(|turn| turn.stage != Stage::Claiming && !turn.parked) {
                        moment.think(index, &self.policy);
                    }
                }
                None => moment.think(index, &self.policy),
            },
            Event::Boot(index) => {
                world.boot(index);
                moment.decided[index] = None;
            }
            Event::KubeletReports(index) => world.report_boot(index),
            Event::UnitEnds(index) => _ = world.hosts[index].end_unit(world.quality, now(index, 0)),
            Event::JobsFinish(index) => world.hosts[index].pods.retain(|pod| !is_job(pod)),
            Event::HealthDeadline(index) => moment.pass_health_deadline(index)?,
            Event::ApiDeadline(index) => {
                *world.hosts[index].inputs.api_lost_since.as_mut()? = Duration::ZERO;
            }
            Event::LateWriteLands => {
                let (index, action) = moment.in_flight.take()?;
                world.land(index, &action, now(index, 0));
            }
            Event::AdminResumes => world.resume(),
            Event::MirrorMoves => world.publish(self.search.next_mirror?),
            Event::AdminOrders(order) => {
                match order {
                    Order::Freeze => world.policy = Published::Good(FREEZE.into()),
                    Order::Typo => world.policy = Published::Mistaken("a typo".into()),
                    Order::RevokeGrant => world.policy = Published::Forbidden,
                    Order::Expedite(packages) => world.expedite(START, packages),
                    Order::Followed(staging) => staging.show_to(world),
                    Order::Cancel => world.orders = Default::default(),
                    Order::Revert(_) if world.record().proven.is_empty() => return None,
                    Order::Revert(packages) => world.revert(START, packages),
                    Order::Outage => (world.is_api_down, world.had_outage) = (true, true),
                    Order::OutageEnds => world.is_api_down = false,
                    Order::Oops => {
                        let is_soaking = |host: &&mut Host| {
                            host.state.watch.is_some() && host.state.turn.is_none() && !host.has_soaked
                        };
                        world.hosts.iter_mut().find(is_soaking)?.signals.taint = Some(super::evidence::OOPS);
                    }
                    Order::Maintain => world.maintain(0, Some(request(None))),
                    Order::BeginWork => {
                        world.hosts[0].is_in_hands = world.hosts[0].node.is_handed_over().then_some(true)?
                    }
                    Order::PowerCycle => {
                        world.boot(0);
                        moment.decided[0] = None;
                    }
                    Order::SetAside => world.set_aside(0)?,
                    Order::Done => end_maintenance(world),
                }
                moment.orders_given += 1;
            }
            Event::SoaksPass => moment.pass_soaks()?,
            Event::ControllerActs => world.control()?,
            Event::SurgeDeadline => moment.pass_surge_deadline()?,
            Event::Fault(fault) => moment.suffer(fault)?,
        }
        Some(())
    }
}

impl Model for Rollout {
    type State = Moment;
    type Action = Event;

    fn init_states(&self) -> Vec<Moment> {
        let Search { nodes, kind, quality, prepare, .. } = self.search;
        let mut world = World { has_bell: false, ..World::offering(kind, nodes, quality) };
        prepare(&mut world);
        vec![Moment { world, decided: vec![None; nodes], in_flight: None, faults: 0, orders_given: 0 }]
    }

    fn actions(&self, moment: &Moment, events: &mut Vec<Event>) {
        let world = &moment.world;
        for (index, host) in world.hosts.iter().enumerate() {
            let possible = [
                (true, Event::Step(index)),
                (host.power == Power::GoingDown, Event::Boot(index)),
                (host.node.boot != host.identity.boot, Event::KubeletReports(index)),
                (host.running_unit().is_some(), Event::UnitEnds(index)),
                (host.pods.iter().any(is_job), Event::JobsFinish(index)),
                (world.quality == Quality::NeverReady, Event::HealthDeadline(index)),
                (host.state.turn.is_some() && world.is_cut_off(index), Event::ApiDeadline(index)),
            ];
            events.extend(possible.into_iter().filter_map(|(is_possible, event)| is_possible.then_some(event)));
        }
        let has_failed =
            world.hosts.iter().any(|host| host.state.turn.as_ref().is_some_and(|it| it.failure().is_some()));
        events.extend((has_failed || world.record().halt.is_some()).then_some(Event::AdminResumes));
        events.extend(moment.in_flight.as_ref().map(|_| Event::LateWriteLands));
        let has_moved =
            |next| world.hosts[0].packages.as_ref().is_none_or(|packages| packages.mirror == versions(next));
        events.extend(self.search.next_mirror.filter(|next| !has_moved(next)).map(|_| Event::MirrorMoves));
        events.extend((!self.policy.soak.is_zero()).then_some(Event::SoaksPass));
        events.extend(world.set.iter().flat_map(|_| [Event::ControllerActs, Event::SurgeDeadline]));
        events.extend(self.search.orders.get(moment.orders_given).copied().map(Event::AdminOrders));
        if moment.faults >= self.search.faults {
            return;
        }
        let mut local = vec![Fault::Crash as fn(_) -> _, Fault::CrashAfterActing, Fault::HookFails, Fault::Typo];
        if self.policy.pool.is_some() {
            local.extend([Fault::LoseDisk, Fault::LoseReply, Fault::DelayWrite, Fault::DeleteNode]);
            local.extend([Fault::AdminCordons, Fault::AdminReleases, Fault::WatchesGoStale]);
            events.extend([Fault::RecreateLease, Fault::Pause].map(Event::Fault));
        }
        events.extend(local.into_iter().flat_map(|make| (0..self.search.nodes).map(make)).map(Event::Fault));
    }

    fn next_state(&self, before: &Moment, event: Event) -> Option<Moment> {
        let mut moment = before.clone();
        self.happen(&mut moment, event)?;
        moment.outlast_reads_of_reclaimed_hosts();
        let out = moment.world.hosts.iter().filter(|host| host.is_out() && !host.is_released).count();
        moment.world.require(out <= self.search.slots, "never more nodes down than the pool allows");
        // Such a loop would make the search endless.
        let repeats = |host: &Host| host.state.reboots.used_up_until(4, now(0, 0)).is_some();
        moment.world.require(!moment.world.hosts.iter().any(repeats), "no turn is gone through again and again");
        moment.forget_version_numbers();
        Some(moment)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        // One property, since the search goes on until each has a counterexample.
        vec![Property::always("the promises hold", |rollout: &Self, moment| rollout.verdict(moment).is_ok())]
    }
}
