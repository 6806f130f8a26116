//! Whole pools in virtual time, with slow reads, wrong clocks, crashes, windows, zones and bad releases. A seed fixes a
//! run.

use super::{
    host::{Host, Power, Quality},
    world::{Next, World, ZONE, at, policy},
};
use crate::rollout::{
    cluster::{ROLE_LABELS, Role},
    machine::Action,
    observe::{Fact, Facts, Query},
    pool::{Bell, Level},
    time::{DAY, Now, SECOND, after},
};
use jiff::{SignedDuration, Timestamp};
use std::{collections::BTreeSet, time::Duration};

const MIDNIGHT: Timestamp = Timestamp::constant(21_000 * 86_400, 0);

#[derive(Debug)]
struct Scenario {
    seed: u64,
    nodes: usize,
    limit: usize,
    zones: usize,
    masters: usize,
    window: Option<&'static str>,
    release_is_bad: bool,
    read_time: Duration,
    has_wrong_clocks: bool,
}

#[derive(Debug)]
struct Figures {
    lease_writes_per_upgrade: f64,
    /// How often any node is sent the Lease, other than in a turn.
    hearings_per_upgrade: f64,
    most_out: usize,
}

fn quiet_until(host: &Host) -> Option<Level> {
    host.memory.queue.bell_watch.as_ref()?.bells.get(&Query::Lease).copied()
}

impl Scenario {
    fn random(seed: u64, most_nodes: usize) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        Self {
            seed,
            nodes: dice.usize(3..=most_nodes),
            limit: dice.usize(1..=4),
            zones: dice.usize(1..=3),
            masters: dice.usize(0..=3),
            window: dice.bool().then_some("00:05-00:09"),
            release_is_bad: dice.u8(..5) == 0,
            read_time: if dice.u8(..4) == 0 { 2 * SECOND } else { Duration::ZERO },
            has_wrong_clocks: dice.bool(),
        }
    }

    fn run(&self) -> Figures {
        let windows = self
            .window
            .map(|window| format!("window.allow = ['{window}', '01:00-01:04', '02:00-24:00']"))
            .unwrap_or_default();
        let policy = policy(&format!("rollout.max-unavailable = {}\nrollout.soak = '30s'\n{windows}", self.limit));
        let quality = if self.release_is_bad { Quality::FallsBack } else { Quality::Good };
        let mut world = World { read_time: self.read_time, ..World::new(self.nodes, quality) };
        let mut dice = fastrand::Rng::with_seed(self.seed);
        let mut clock_errors = vec![SignedDuration::ZERO; self.nodes];
        let mut proven_at = None;
        for (index, host) in world.hosts.iter_mut().enumerate() {
            host.node.labels.insert(ZONE.into(), (index % self.zones).to_string());
            host.node.labels.extend((index < self.masters).then(|| (ROLE_LABELS[0].into(), String::new())));
        }
        let mut wakes: Vec<_> = (0..self.nodes).map(|_| Duration::from_millis(dice.u64(..60_000))).collect();
        let mut agenda: BTreeSet<_> = wakes.iter().copied().zip(0..).collect();
        let mut decided: Vec<Option<Action>> = vec![None; self.nodes];
        let (mut out, mut watching, mut done) = (BTreeSet::new(), BTreeSet::<usize>::new(), BTreeSet::new());
        let (mut lease_writes, mut hearings, mut most_out) = (0, 0, 0);
        let mut read_again = vec![Duration::ZERO; self.nodes];

        while done.len() < self.nodes {
            let (time, index) = agenda.pop_first().unwrap();
            assert!(time < DAY, "{self:?} is stuck: {:?}", world.record());
            let true_time = after(MIDNIGHT, time);
            let mut now = Now { wall: true_time + clock_errors[index], random: dice.u16(..), ..at(true_time, time) };
            let mut latency = || Duration::from_millis(dice.u64(2..20));
            let mut pause = latency();
            watching.remove(&index);
            if read_again[index] <= time && !std::mem::take(&mut world.hosts[index].stale_watches).is_empty() {
                hearings += 1;
            }
            if world.hosts[index].power == Power::GoingDown {
                world.boot(index);
                world.report_boot(index);
                if self.has_wrong_clocks {
                    clock_errors[index] = SignedDuration::from_hours([-1, 9][index % 2]);
                }
            } else if let Some(action) = decided[index].take() {
                let version = world.lease.revision.clone();
                lease_writes += usize::from(matches!(action, Action::WriteRecord { .. }));
                // The daemon pauses after a conflict.
                if matches!(&action, Action::WriteRecord { base, .. } if *base != version) {
                    pause += 2 * latency();
                }
                world.perform(index, &action, now);
                proven_at = proven_at.or(world.record().proven.first().map(|_| time));
                world.require(world.record().holders.iter().all(|holder| !holder.overdue), "nobody is overdue");
                let level = world.record().bell.as_ref().map(Bell::level);
                let hears = |&waiter: &usize| {
                    version != world.lease.revision
                        && quiet_until(&world.hosts[waiter]).is_none_or(|quiet| level > Some(quiet))
                };
                for waiter in watching.extract_if(.., hears).collect::<Vec<_>>() {
                    world.hosts[waiter].stale_watches.clear();
                    hearings += 1;
                    // A watch in a large pool lags, and delivers several changes at once.
                    let lag = if world.record().place(&world.hosts[waiter].node.name).is_some() {
                        1
                    } else {
                        1 + self.nodes as u32 / 100
                    };
                    agenda.remove(&(wakes[waiter], waiter));
                    wakes[waiter] = wakes[waiter].min(time + latency() * lag);
                    agenda.insert((wakes[waiter], waiter));
                }
                if let Action::Reboot(_) = action {
                    pause = SECOND * dice.u32(5..30);
                } else if dice.u8(..50) == 0 {
                    world.hosts[index].restart_daemon();
                }
            } else {
                let next = world.think(index, &policy, &mut now);
                pause += now.uptime - time;
                match next {
                    Next::Act(action) => {
                        let is_reboot = matches!(action, Action::Reboot(_));
                        world.require(!is_reboot || policy.windows.is_open(now.wall), "no reboot outside the window");
                        let has_soaked = proven_at.is_none_or(|proven| now.uptime + SECOND >= proven + 30 * SECOND);
                        world.require(!is_reboot || has_soaked, "no reboot during the soak");
                        decided[index] = Some(action);
                    }
                    Next::Wait(wait, within) => {
                        let host = &mut world.hosts[index];
                        // A node that is far from a turn goes on seeing the Lease that it last read.
                        if host.facts.is_fresh(&Query::Lease) || quiet_until(host).is_none() {
                            let bell_watch = host.memory.queue.bell_watch.as_ref();
                            read_again[index] =
                                time + bell_watch.map_or(Duration::ZERO, |bell_watch| bell_watch.between_reads);
                            host.stale_watches = bell_watch
                                .map(|_| (Query::Lease, Fact::Lease(world.lease.clone())))
                                .into_iter()
                                .collect();
                        }
                        host.facts = Facts::default();
                        let is_finished = wait.as_ref().is_none_or(|wait| wait.kind() == "banned");
                        let name = &world.hosts[index].node.name;
                        if is_finished && world.record().open_soaks().all(|(_, soak)| soak.node != *name) {
                            done.insert(index);
                            continue;
                        }
                        watching.insert(index);
                        pause = within + (now.uptime - time);
                    }
                }
            }
            wakes[index] = time + pause;
            agenda.insert((wakes[index], index));

            if world.hosts[index].is_out() {
                out.insert(index)
            } else {
                out.remove(&index)
            };
            most_out = most_out.max(out.len());
            let nodes: Vec<_> = out.iter().map(|&index| &world.hosts[index].node).collect();
            let may_be_together =
                nodes.iter().all(|node| node.role() == Role::Worker && node.labels[ZONE] == nodes[0].labels[ZONE]);
            world.require(
                out.len() <= 1 || out.len() <= self.limit && may_be_together,
                "the topology allows what is out",
            );
            assert_eq!(world.broken, None, "{self:?} at {time:?}");
        }
        assert!(world.hosts.iter().all(|host| !host.is_out() && host.runs_new() != self.release_is_bad), "{self:?}");
        let each = |total: usize| total as f64 / self.nodes as f64;
        Figures { lease_writes_per_upgrade: each(lease_writes), hearings_per_upgrade: each(hearings), most_out }
    }
}

/// `SEED=n` runs that one alone.
#[test]
fn random_pools_keep_the_promises_and_finish() {
    let chosen = std::env::var("SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in chosen.map_or(0..60, |seed| seed..seed + 1) {
        Scenario::random(seed, 25).run();
    }
}

fn large(nodes: usize, limit: usize) {
    let figures = Scenario {
        seed: 1,
        nodes,
        limit,
        zones: 3,
        masters: 3,
        window: Some("00:05-00:09"),
        release_is_bad: false,
        read_time: Duration::ZERO,
        has_wrong_clocks: false,
    }
    .run();
    println!("{nodes} nodes, {limit} slots: {figures:?}");
    assert!(
        figures.lease_writes_per_upgrade <= 10.0 && figures.most_out == limit && figures.hearings_per_upgrade < 200.0,
        "{figures:?}"
    );
}

#[test]
fn a_hand_over_costs_few_writes_and_the_slots_are_used() {
    large(150, 6);
}

#[test]
#[ignore = "run by `make prove`"]
fn five_thousand_nodes_finish() {
    large(1000, 16);
    large(5000, 64);
}
