//! A pool in memory that a table drives node by node.

use super::{
    host::{Power, Quality},
    packages::{Packages, versions},
    world::{START, World, at, policy},
};
use crate::rollout::{
    observe::Facts,
    pool::{Pause, Soak},
    round::List,
    status::Wait,
    target::Kind,
    text::few,
    time::{MINUTE, SECOND, after},
};
use jiff::Timestamp;
use std::time::Duration;

const SOAK: &str = "rollout.soak = '1h'\nrollout.max-unavailable = 4\nrollout.tolerate-down = 4";

pub struct Pool {
    pub world: World,
    pub time: Duration,
    pub settings: &'static str,
    /// The hosts whose daemons do not run.
    pub stopped: Vec<usize>,
}

impl Pool {
    pub fn new(kind: Kind, installed: &[&str], mirror: &str) -> Self {
        let mut world = World::offering(kind, installed.len(), Quality::Good);
        for (host, installed) in world.hosts.iter_mut().zip(installed) {
            host.packages = Some(Packages::new(kind, installed, mirror));
            host.survey();
        }
        Self { world, time: MINUTE, settings: SOAK, stopped: Vec::new() }
    }

    pub fn wait(&mut self, index: usize) -> Option<Wait> {
        self.time += 20 * SECOND;
        self.let_first_nodes_judge(index);
        let wait = self.world.run(index, &policy(self.settings), at(after(START, self.time), self.time));
        assert_eq!(self.world.broken, None);
        wait
    }

    /// Their daemons have run meanwhile. A pause keeps them from doing more than the table asks.
    fn let_first_nodes_judge(&mut self, but: usize) {
        let now = at(self.now(), self.time);
        for index in (0..self.world.hosts.len()).filter(|index| *index != but) {
            let host = &self.world.hosts[index];
            let is_due = |soak: &Soak| soak.node == host.node.name && soak.due <= now.shared();
            let runs = host.state.turn.is_none() && host.node.is_ready() && !host.is_deleted;
            if runs && !self.stopped.contains(&index) && self.world.record().open_soaks().any(|(_, soak)| is_due(soak))
            {
                self.world.hosts[index].inputs.requests.pause = Some(Pause { reason: String::new(), until: None });
                self.world.run(index, &policy(self.settings), now);
                self.world.hosts[index].inputs.requests.pause = None;
            }
        }
    }

    /// The kind of wait that it comes to, once any head start has passed.
    pub fn waits(&mut self, index: usize) -> &'static str {
        let mut kind = "slot";
        for _ in 0..4 {
            kind = self.wait(index).map_or("nothing", |wait| wait.kind());
            if kind != "slot" {
                break;
            }
        }
        kind
    }

    pub fn installs(&mut self, index: usize) -> &'static str {
        assert_eq!(self.waits(index), "install");
        self.world.hosts[index].end_unit(self.world.quality, at(START, self.time));
        self.waits(index)
    }

    pub fn boots(&mut self, index: usize) -> &'static str {
        assert_eq!(self.world.hosts[index].power, Power::GoingDown);
        self.world.boot(index);
        self.world.report_boot(index);
        self.waits(index)
    }

    /// Whatever its guide says.
    pub fn offers(&mut self, index: usize, set: &str) {
        let host = &mut self.world.hosts[index];
        std::sync::Arc::make_mut(&mut host.inputs.choice).list = List::new(versions(set)).ok();
        (host.inputs.offer, host.facts) = (host.offer(), Facts::default());
    }

    pub fn now(&self) -> Timestamp {
        after(START, self.time)
    }

    pub fn has(&self, index: usize) -> String {
        few(&self.world.hosts[index].packages.as_ref().unwrap().installed)
    }
}
