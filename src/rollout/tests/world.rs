//! A cluster in memory for the model checker and the simulation: the API's semantics, hosts that reboot, and the
//! daemon's loop around the real `decide`. It records the first promise it sees broken.

use crate::rollout::{
    machine::{Action, Decision, Identity, Situation, Step, decide},
    names::{BootId, NodeName, TargetId, Uid},
    node::{
        edit::Changes,
        inputs::{Inputs, Job, JobResult, Run},
        mark::CLAIM,
        memory::Memory,
        state::State,
    },
    observe::{
        facts::{Fact, Query},
        freshness::{Facts, Freshness, ReadTime},
        objects::{Condition, Labels, Member, Namespaced, Node, Pod, Revision, Role, Truth},
    },
    policy::Policy,
    pool::record::{Lease, Record},
    source::{Capabilities, Check, Offer, Running, Withheld},
    status::wait::Wait,
    target::{Kind, Target},
    time::Now,
};
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub lease: Lease,
    pub hosts: Vec<Host>,
    /// The release boots, but falls back.
    pub release_is_bad: bool,
    pub broken: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    pub node: Node,
    pub is_deleted: bool,
    pub is_cordoned_by_admin: bool,
    pub pods: Vec<Pod>,
    pub power: Power,
    pub identity: Identity,
    pub is_upgraded: bool,
    pub staged: Staged,
    pub reboots: u8,
    pub state: State,
    pub inputs: Inputs,
    pub memory: Memory,
    pub facts: Facts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    Up,
    /// A reboot has been requested. The daemon runs until it happens.
    GoingDown,
}

/// How its source holds the new release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Staged {
    Installed,
    Locked,
    Discarded,
}

pub enum Next {
    Act(Action),
    Wait(Option<Wait>, Duration),
}

pub fn policy(configuration: &str) -> Policy {
    let base = [
        "window.timezone = 'UTC'",
        "health.settle = '0s'",
        "rollout.reclaim-after = '0s'",
        "update.schedule = '@yearly'",
    ];
    let unset = base.into_iter().filter(|line| !configuration.contains(line.split(' ').next().unwrap()));
    crate::config::from_text(&unset.chain([configuration]).collect::<Vec<_>>().join("\n")).unwrap().policy
}

/// On a host whose clock is right.
pub fn at(wall: Timestamp, uptime: Duration) -> Now {
    Now { wall, api: Some(wall), uptime, random: 0 }
}

pub fn ready_node(name: &str) -> Node {
    Node {
        name: NodeName::new(name),
        revision: Revision { uid: Uid::new(name), version: "0".into() },
        boot: BootId::new("0"),
        conditions: [("Ready".into(), Condition { status: Truth::True, ..Condition::default() })].into(),
        ..Node::default()
    }
}

pub fn pod(name: &str) -> Pod {
    Pod {
        id: Namespaced { namespace: "default".into(), name: name.into() },
        uid: Uid::new(name),
        ready: true,
        ..Pod::default()
    }
}

pub fn bump(revision: &mut Revision) {
    revision.version = (revision.version.parse::<u64>().unwrap() + 1).to_string();
}

fn change(map: &mut Labels, changes: &Changes) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
}

impl Host {
    fn offer(&self) -> Offer {
        let new = |kind| Target::new(kind, "new", "new");
        match self.staged {
            _ if self.is_upgraded => Offer::Known(Vec::new()),
            Staged::Installed => Offer::Known(vec![new(Kind::Release)]),
            Staged::Locked => Offer::Known(vec![new(Kind::LockedRelease)]),
            Staged::Discarded => Offer::Withheld(new(Kind::LockedRelease), Withheld::Discarded),
        }
    }

    /// Every job succeeds at once.
    fn run_job(&mut self, job: Job, now: Now) {
        let is_banned =
            Check::new(&self.state, &self.inputs, &self.memory, now.wall).banned.contains(&TargetId::new("new"));
        let staged = match (job, self.staged) {
            (Job::Discard, Staged::Locked) => Staged::Discarded,
            (Job::Check, Staged::Discarded) if !is_banned => Staged::Locked,
            (_, staged) => staged,
        };
        if std::mem::replace(&mut self.staged, staged) != staged {
            self.inputs.offer = self.offer();
            self.facts.forget(&[Query::Staged]);
        }
        self.inputs.requests.check &= job != Job::Check;
        self.inputs.jobs.insert(job, Run::Ended { result: JobResult::Done, at: now.uptime });
    }

    pub fn restart_daemon(&mut self) {
        self.inputs = Inputs { offer: self.offer(), ..Inputs::default() };
        (self.memory, self.facts) = Default::default();
    }

    /// Unable to run pods because of us.
    pub fn is_out(&self) -> bool {
        let is_cordoned = self.node.cordoned && !self.is_cordoned_by_admin;
        !self.is_deleted && (is_cordoned || self.power == Power::GoingDown || self.node.boot != self.identity.boot)
    }

    pub fn report_boot(&mut self) {
        self.node.boot = self.identity.boot.clone();
        bump(&mut self.node.revision);
    }
}

impl World {
    pub fn new(size: usize, release_is_bad: bool) -> Self {
        let host = |index| {
            let identity = Identity { boot: BootId::new("0"), hash: index as u64, source: Capabilities::default() };
            let mut host = Host {
                node: ready_node(&format!("n{index}")),
                is_deleted: false,
                is_cordoned_by_admin: false,
                pods: vec![pod("web")],
                power: Power::Up,
                state: State { boot: identity.boot.clone(), ..State::default() },
                identity,
                is_upgraded: false,
                staged: Staged::Installed,
                reboots: 0,
                inputs: Inputs::default(),
                memory: Memory::default(),
                facts: Facts::default(),
            };
            host.restart_daemon();
            host
        };
        let lease = Lease {
            revision: Revision { uid: Uid::new("lease"), version: "0".into() },
            record: Ok(Arc::default()),
            pause: None,
            pause_end: None,
        };
        Self { lease, hosts: (0..size).map(host).collect(), release_is_bad, broken: None }
    }

    /// As with rpm-ostree.
    pub fn with_locked_staging(mut self) -> Self {
        for host in &mut self.hosts {
            host.staged = Staged::Locked;
            host.restart_daemon();
        }
        self
    }

    pub fn record(&self) -> &Record {
        self.lease.record.as_ref().unwrap()
    }

    pub fn record_mut(&mut self) -> &mut Record {
        Arc::make_mut(self.lease.record.as_mut().unwrap())
    }

    pub fn require(&mut self, holds: bool, promise: &'static str) {
        self.broken = self.broken.or((!holds).then_some(promise));
    }

    pub fn boot(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        host.identity.boot = BootId::new(format!("{}+", host.identity.boot));
        (host.power, host.is_upgraded) = (Power::Up, !self.release_is_bad);
        host.restart_daemon();
    }

    /// `None` is a failed read.
    fn read(&self, index: usize, query: &Query) -> Option<Fact> {
        let host = &self.hosts[index];
        let nodes = || self.hosts.iter().filter(|host| !host.is_deleted).map(|host| &host.node);
        Some(match query {
            Query::Lease => Fact::Lease(self.lease.clone()),
            Query::Node if host.is_deleted => return None,
            Query::Node => Fact::Node(host.node.clone()),
            Query::Pods => Fact::Pods(host.pods.clone()),
            Query::ApiReady | Query::HasPeers => Fact::Answer(true),
            Query::Installing(_) => Fact::Answer(false),
            Query::Members => {
                Fact::Members(nodes().map(|node| Member { name: node.name.clone(), down: node.is_down() }).collect())
            }
            Query::Marks => Fact::Nodes(nodes().filter(|node| node.labels.contains_key(CLAIM)).cloned().collect()),
            Query::Peer(name) => {
                Fact::Peer(nodes().find(|node| node.name == *name).map(|node| node.revision.uid.clone()))
            }
            Query::ControlPlane => {
                let others = nodes().filter(|node| node.role() == Role::ControlPlane && node.name != host.node.name);
                Fact::ControlPlane(others.map(|node| (node.clone(), Vec::new())).collect())
            }
            Query::Workloads(_) => Fact::Workloads([].into()),
            Query::Volumes(_) | Query::Blockers => Fact::Texts(Vec::new()),
            Query::Mounts => Fact::Mounts(Vec::new()),
            Query::Running => {
                let release = Some(TargetId::new(if host.is_upgraded { "new" } else { "old" }));
                Fact::Running(Running { release, ..Running::default() })
            }
            Query::BootFailure | Query::ConfigurationMistake => Fact::Reason(None),
            Query::RunningHook => Fact::Hook(None),
            Query::Staged => Fact::Staged(host.offer()),
        })
    }

    /// Reads and saves until the daemon would act on the world or wait.
    pub fn think(&mut self, index: usize, policy: &Policy, now: Now) -> Next {
        for _ in 0..100 {
            let Host { identity, state, inputs, facts, memory, .. } = &mut self.hosts[index];
            let Decision { step, used, .. } =
                decide(&Situation { identity, policy, state, inputs, facts, now }, memory);
            inputs.forget(&used);
            match step {
                Step::Read(query) => match self.read(index, &query) {
                    Some(fact) => self.hosts[index].facts.learn(query, fact, ReadTime::at(now.uptime)),
                    None => return Next::Wait(Some(Wait::ApiReady), Duration::from_secs(3600)),
                },
                Step::Reread(queries) => facts.forget(&queries),
                Step::DropCached => facts.demand(Freshness::Fresh),
                Step::Save(next) => {
                    inputs.state_changed(state, &next);
                    memory.state_changed(state, &next);
                    *state = *next;
                }
                Step::Act(action) => match *action {
                    Action::Start(job) => self.hosts[index].run_job(job, now),
                    action => return Next::Act(action),
                },
                Step::Wait { wait, within } => return Next::Wait(wait.map(|wait| *wait), within),
            }
        }
        panic!("host {index} spins: {:?}", self.hosts[index].state);
    }

    /// Runs one daemon until it waits.
    pub fn run(&mut self, index: usize, policy: &Policy, now: Now) -> Option<Wait> {
        self.hosts[index].facts = Facts::default();
        for _ in 0..100 {
            match self.think(index, policy, now) {
                Next::Act(action) => self.perform(index, &action, now),
                Next::Wait(wait, _) => return wait,
            }
        }
        panic!("host {index} never waits: {:?}", self.hosts[index].state);
    }

    /// The action's effect on the world. Returns what the reply to a write would show.
    pub fn land(&mut self, index: usize, action: &Action) -> Option<(Query, Fact)> {
        let host = &mut self.hosts[index];
        match action {
            Action::WriteRecord { base, record, .. } if *base == self.lease.revision => {
                self.lease.record = Ok(record.clone().into());
                bump(&mut self.lease.revision);
                return Some((Query::Lease, Fact::Lease(self.lease.clone())));
            }
            Action::EditNode { base, edit } if *base == host.node.revision && !host.is_deleted => {
                let node = &mut host.node;
                change(&mut node.labels, &edit.labels);
                change(&mut node.annotations, &edit.annotations);
                node.cordoned = edit.cordon.unwrap_or(node.cordoned);
                bump(&mut node.revision);
                let (node, by_admin, is_back) = (
                    node.clone(),
                    host.is_cordoned_by_admin,
                    node.boot == host.identity.boot && host.power == Power::Up,
                );
                self.require(node.cordoned || !by_admin, "it undoes only what it did");
                self.require(edit.cordon != Some(false) || is_back, "a node is uncordoned only when it is back");
                return Some((Query::Node, Fact::Node(node)));
            }
            Action::Remove(evictions) => {
                host.pods.retain(|pod| evictions.iter().all(|eviction| eviction.uid != pod.uid))
            }
            Action::Reboot(_) => {
                host.reboots += u8::from(host.power == Power::Up);
                host.power = Power::GoingDown;
                let (looked, reboots) = (has_had_last_look(host), host.reboots);
                self.require(looked, "no reboot without a last look");
                self.require(reboots == 1, "no node reboots in a loop");
                self.require(
                    !self.release_is_bad || self.hosts.iter().filter(|host| host.reboots > 0).count() == 1,
                    "a bad release stops at one node",
                );
            }
            Action::WriteRecord { .. } | Action::AnnotateLease { .. } | Action::EditNode { .. } | Action::Start(_) => {}
        }
        None
    }

    /// Lands the action and lets the daemon hear the reply.
    pub fn perform(&mut self, index: usize, action: &Action, now: Now) {
        let reply = self.land(index, action);
        let host = &mut self.hosts[index];
        action.outdate(&mut host.facts);
        reply.into_iter().for_each(|(query, fact)| host.facts.learn(query, fact, ReadTime::at(now.uptime)));
        if let Action::Reboot(_) = action {
            host.memory.reboot_answered(None, now.uptime);
        }
    }
}

/// Judged on what the daemon has read since it last waited, since no read can see what happens after it.
fn has_had_last_look(host: &Host) -> bool {
    let (Some(Fact::Lease(lease)), Some(Fact::Node(node))) =
        (host.facts.get(&Query::Lease), host.facts.get(&Query::Node))
    else {
        return false;
    };
    let record = lease.record.as_ref().unwrap();
    record.holder(&node.name).is_some()
        && record.halt.is_none()
        && lease.pause.is_none()
        && node.cordoned
        && host.pods.is_empty()
}
