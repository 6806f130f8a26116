//! A cluster in memory for the model checker and the simulation: the API's semantics, hosts that reboot, and the
//! daemon's loop around the real `decide`. It records the first of the promises that it sees broken.

use super::{
    host::{Host, Loaded, Power, Quality, Software},
    packages::versions,
    replica_set,
    replica_set::ReplicaSet,
};
use crate::rollout::{
    cluster::{
        Budget, Changes, Condition, Endpoints, KubeVersion, KuredLock, Labels, Member, Namespaced, Node, Owner,
        OwnerKind, Pod, Replicas, Revision, Role, Truth,
    },
    job::{Job, JobId},
    machine::{Action, Decision, Reboot, Step, decide},
    names::{BootId, NodeName, TargetId, Uid},
    node::{CLAIM, REPLACED, Sight, Stage, State},
    observe::{Fact, Facts, Freshness, Query, ReadTime, Run},
    policy::{Hook, Policy, Published, Windows},
    pool::{FollowedNode, FollowsLabel, Holder, Lease, Orders, Record},
    round::{List, NoList, Version},
    source::BootOrder,
    status::Wait,
    target::Kind,
    time::{MINUTE, Now, after},
    view::Situation,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const FREEZE: &str = "window.deny = ['2000-01-01..2100-01-01']";
static FROZEN: LazyLock<Windows> = LazyLock::new(|| policy(FREEZE).windows);
pub const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub lease: Lease,
    pub hosts: Vec<Host>,
    pub quality: Quality,
    pub policy: Published,
    pub orders: Arc<Orders>,
    /// The pool that this one may follow, with what its nodes say.
    pub followed: Option<(Lease, Vec<FollowedNode>)>,
    /// Some node may have skipped a soak with good reason.
    pub was_expedited: bool,
    pub set: Option<ReplicaSet>,
    pub kured: KuredLock,
    pub budgets: Vec<Budget>,
    pub services: BTreeMap<Namespaced, Endpoints>,
    /// `None` under a manifest that has no place for them.
    pub lists: Option<BTreeMap<TargetId, List>>,
    /// When each version will truly have been verified and soaked, whatever the record says.
    pub soaked: BTreeMap<Version, Timestamp>,
    /// The kinds of machine whose first node has said that the release runs well. `None` where that is not checked.
    pub verdicts: Option<BTreeSet<String>>,
    /// Something has happened after which a version may rightly get a second first node.
    pub may_lose_proofs: bool,
    /// How long each read of the API takes.
    pub read_time: Duration,
    /// How far ahead of one host's reading of the API's clock another's may be.
    pub clock_tolerance: Duration,
    /// The model check does without it, since there every node looks at every moment.
    pub has_bell: bool,
    pub is_api_down: bool,
    pub api_version: Option<KubeVersion>,
    /// There has been an outage, in which a node may have gone back from a good update.
    pub had_outage: bool,
    pub broken: Option<&'static str>,
}

pub enum Next {
    Act(Action),
    Wait(Option<Wait>, Duration),
}

pub fn policy(configuration: &str) -> Policy {
    let base = [
        "window.timezone = 'UTC'",
        "health.settle = '0s'",
        "health.watch = '0s'",
        "rollout.soak = '0s'",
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

pub fn later(now: Now, by: Duration) -> Now {
    Now { wall: after(now.wall, by), api: now.api.map(|api| after(api, by)), uptime: now.uptime + by, ..now }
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

/// It is not ready, so nothing waits for its replacement.
pub fn pod(name: &str) -> Pod {
    let id = Namespaced { namespace: "default".into(), name: name.into() };
    Pod { owner: Some(Owner { kind: OwnerKind::Other, id: id.clone() }), id, uid: Uid::new(name), ..Pod::default() }
}

pub fn bump(revision: &mut Revision) {
    revision.version = (revision.version.parse::<u64>().unwrap() + 1).to_string();
}

pub fn change(map: &mut Labels, changes: &Changes) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
}

impl World {
    /// With a release that any reboot boots.
    pub fn new(size: usize, quality: Quality) -> Self {
        Self::offering(Kind::Release, size, quality)
    }

    pub fn offering(kind: Kind, size: usize, quality: Quality) -> Self {
        let lease = Lease::new(Revision { uid: Uid::new("lease"), version: "0".into() }, &Labels::new());
        let hosts = (0..size).map(|index| Host::new(index, kind)).collect();
        let (lists, soaked) = (Some(BTreeMap::new()), BTreeMap::new());
        Self {
            lease,
            hosts,
            quality,
            policy: Published::Absent,
            orders: Arc::default(),
            followed: None,
            was_expedited: false,
            set: None,
            budgets: Vec::new(),
            services: BTreeMap::new(),
            kured: KuredLock::NotGranted,
            lists,
            soaked,
            verdicts: None,
            may_lose_proofs: false,
            read_time: Duration::ZERO,
            clock_tolerance: 5 * MINUTE,
            has_bell: true,
            is_api_down: false,
            api_version: None,
            had_outage: false,
            broken: None,
        }
    }

    pub fn record(&self) -> &Record {
        self.lease.record.as_ref().unwrap()
    }

    pub fn record_mut(&mut self) -> &mut Record {
        Arc::make_mut(self.lease.record.as_mut().unwrap())
    }

    pub fn boot(&mut self, index: usize) {
        self.hosts[index].boot(self.quality);
    }

    pub fn report_boot(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        host.node.boot = host.identity.boot.clone();
        host.set_ready(self.quality != Quality::NeverReady || !host.runs_new());
    }

    pub fn is_cut_off(&self, index: usize) -> bool {
        self.is_api_down || self.quality == Quality::NoNetwork && self.hosts[index].runs_new()
    }

    /// Replaces what the mirror has, and has every host check.
    pub fn publish(&mut self, mirror: &str) {
        for host in &mut self.hosts {
            host.packages.as_mut().unwrap().mirror = versions(mirror);
            host.inputs.requests.check = true;
        }
    }

    /// `None` is a failed read.
    pub fn read(&self, index: usize, query: &Query) -> Option<Fact> {
        let host = &self.hosts[index];
        let nodes = || self.hosts.iter().filter(|host| !host.is_deleted).map(|host| &host.node);
        Some(match query {
            _ if query.is_about_cluster() && self.is_cut_off(index) => return None,
            Query::Lease => Fact::Lease(self.lease.clone()),
            Query::Node if host.is_deleted => return None,
            Query::Node => Fact::Node(host.node.clone()),
            Query::Pods => Fact::Pods(host.pods.clone()),
            Query::ApiReady | Query::HasPeers => Fact::Answer(true),
            Query::ApiVersion => Fact::Version(self.api_version),
            Query::KexecObstacle => Fact::Reason(host.kexec_obstacle.clone()),
            Query::Installing(_) => Fact::Answer(matches!(host.unit, Some((JobId::Install, _)))),
            Query::Restarting => Fact::Answer(host.running_unit() == Some(JobId::Restart)),
            Query::Restarted(_) => Fact::Answer(host.has_restarted_services),
            Query::Saved(_) => Fact::Answer(host.has_saved),
            Query::Members => {
                Fact::Members(nodes().map(|node| Member { name: node.name.clone(), down: node.is_down() }).collect())
            }
            Query::Marks => Fact::Nodes(nodes().filter(|node| node.labels.contains_key(CLAIM)).cloned().collect()),
            Query::Peer(name) => {
                Fact::Peer(nodes().find(|node| node.name == *name).map(|node| node.revision.uid.clone()))
            }
            Query::WholePeer(name) => Fact::WholePeer(nodes().find(|node| node.name == *name).cloned()),
            Query::Slices => Fact::Slices(host.slices.clone()),
            Query::Signals => Fact::Signals(host.signals.clone()),
            Query::LastCrash => Fact::Reason(None),
            Query::ControlPlane => {
                let others = nodes().filter(|node| node.role() == Role::ControlPlane && node.name != host.node.name);
                Fact::ControlPlane(others.map(|node| (node.clone(), Sight::published(node))).collect())
            }
            Query::Policy => Fact::Policy(self.policy.clone()),
            Query::Orders => Fact::Orders(self.orders.clone()),
            Query::FollowedLease(_) => Fact::FollowedLease(self.followed.clone().map(|(lease, _)| lease)),
            Query::FollowsLabel(_) => {
                Fact::FollowsLabel(self.followed.as_ref().map_or(FollowsLabel::Missing, |(_, nodes)| {
                    if nodes.is_empty() { FollowsLabel::Empty } else { FollowsLabel::End }
                }))
            }
            Query::FollowedNodes(_) => Fact::FollowedNodes(self.followed.clone()?.1),
            Query::Lists(_, sets) => {
                let read = |id| self.lists.as_ref().ok_or(NoList::NotGranted)?.get(id).cloned().ok_or(NoList::Missing);
                Fact::Lists(sets.iter().map(|id| (id.clone(), read(id))).collect())
            }
            Query::Workloads(owners) => {
                let replicas = self.set.as_ref().map_or(Replicas::DELETED, ReplicaSet::replicas);
                Fact::Workloads(owners.iter().map(|owner| (owner.clone(), replicas.clone())).collect())
            }
            Query::Services(_) => Fact::Services(self.services.clone()),
            Query::Strays => {
                Fact::Pods(host.pods.iter().filter(|pod| pod.labels.contains_key(REPLACED)).cloned().collect())
            }
            Query::SurgeObstacles(_) => Fact::Obstacles([].into()),
            Query::Budgets(_) => Fact::Budgets(self.budgets.clone()),
            Query::Kured(_) => Fact::Kured(self.kured.clone()),
            Query::Volumes(claims) => Fact::Texts(claims.iter().map(|claim| claim.name.clone()).collect()),
            Query::Blockers => Fact::Texts(Vec::new()),
            Query::Mounts => Fact::Mounts(host.mounts.clone()),
            Query::Running => Fact::Running(host.running()),
            Query::NextKernel(_) => Fact::Reason(host.kernel_lacks.clone()),
            Query::BootFailure => Fact::Reason(None),
            Query::ConfigurationMistake => Fact::Reason(host.configuration_mistake.clone()),
            Query::RunningHook => Fact::Hook(Hook::all().find(|hook| host.running_unit() == Some(JobId::Hook(*hook)))),
            Query::Staged => Fact::Staged(host.offer()),
        })
    }

    /// All at once. `None` if one fails.
    fn ask(&mut self, index: usize, queries: &[Query], now: &mut Now) -> Option<()> {
        let asked = now.uptime;
        if queries.iter().any(Query::is_about_cluster) {
            *now = later(*now, self.read_time);
        }
        for query in queries {
            let fact = self.read(index, query)?;
            if let (Query::Policy, Published::Good(text)) = (query, &self.policy) {
                let host = &mut self.hosts[index];
                host.has_seen_freeze |=
                    text == FREEZE && (host.stale_watches.is_empty() || !host.facts.accepts_cached());
            }
            let Host { facts, stale_watches, .. } = &mut self.hosts[index];
            match stale_watches.iter().find(|(watched, _)| watched == query && facts.accepts_cached()) {
                Some((_, shown)) => facts.learn_from_watch(query.clone(), shown.clone(), now.uptime),
                None => facts.learn(query.clone(), fact, ReadTime { asked, answered: now.uptime }),
            }
        }
        Some(())
    }

    /// Reads and saves until the daemon would act on the world or wait.
    pub fn think(&mut self, index: usize, own: &Policy, now: &mut Now) -> Next {
        for _ in 0..100 {
            let Host { identity, state, inputs, facts, memory, unit, .. } = &mut self.hosts[index];
            let is_frozen = state.policy.as_ref().is_some_and(|kept| kept.text.as_deref() == Some(FREEZE));
            let frozen = is_frozen.then(|| Policy { windows: FROZEN.clone(), ..own.clone() });
            let policy = frozen.as_ref().unwrap_or(own);
            let Decision { step, used, .. } =
                decide(&Situation { identity, policy, state, inputs, facts, now: *now }, memory);
            inputs.forget(&used);
            let mut queries = Vec::new();
            match step {
                Step::Read(query) => queries.push(query),
                Step::Reread(stale) => queries = stale,
                Step::DropCached => facts.demand(Freshness::Fresh),
                Step::Save(next) => {
                    inputs.state_changed(state, &next);
                    memory.state_changed(state, &next);
                    let is_installing = |state: &State| state.stage() == Some(&Stage::Installing);
                    unit.take_if(|(_, result)| result.is_some() && is_installing(state) && !is_installing(&next));
                    let hands_over = next.stage() == Some(&Stage::Maintaining { has_pods: false })
                        && matches!(state.stage(), Some(Stage::Draining { .. }));
                    let is_excused = state.turn.is_none() && next.turn.is_some() && next.excused.is_some();
                    *state = *next;
                    self.hosts[index].reboots *= u8::from(!is_excused);
                    if hands_over {
                        self.judge_hand_over(index, *now);
                    }
                    self.note_verification(index, policy, *now);
                }
                Step::Act(action) => match *action {
                    Action::Start(job)
                        if !matches!(
                            job,
                            Job::Install(_) | Job::Restart(_) | Job::Hook(_) | Job::Boot(BootOrder::NewOnce)
                        ) =>
                    {
                        if let (Job::Publish { list, .. }, Some(lists)) = (&job, &mut self.lists) {
                            lists.insert(list.id().clone(), list.clone());
                        }
                        self.hosts[index].run_at_once(&job, *now)
                    }
                    action => return Next::Act(action),
                },
                Step::Wait { wait, within } => {
                    inputs.pass_ended(wait.as_deref(), now.uptime);
                    return Next::Wait(wait.map(|wait| *wait), within);
                }
            }
            if self.ask(index, &queries, now).is_none() {
                let wait = if self.is_cut_off(index) { Wait::Api("no route".into()) } else { Wait::ApiReady };
                self.hosts[index].inputs.pass_ended(Some(&wait), now.uptime);
                return Next::Wait(Some(wait), Duration::from_secs(3600));
            }
        }
        panic!("host {index} spins: {:?}", self.hosts[index].state);
    }

    /// Runs one daemon until it waits.
    pub fn run(&mut self, index: usize, policy: &Policy, mut now: Now) -> Option<Wait> {
        self.hosts[index].facts = Facts::default();
        for _ in 0..100 {
            match self.think(index, policy, &mut now) {
                Next::Act(action) => self.perform(index, &action, now),
                Next::Wait(wait, _) => return wait,
            }
        }
        panic!("host {index} never waits: {:?}", self.hosts[index].state);
    }

    /// The action's effect on the world. Returns what the reply to a write would show.
    pub fn land(&mut self, index: usize, action: &Action, now: Now) -> Option<(Query, Fact)> {
        let host = &self.hosts[index];
        match action {
            _ if self.is_cut_off(index) && !matches!(action, Action::Start(_) | Action::Reboot(_)) => return None,
            Action::WriteRecord { base, .. } | Action::AnnotateLease { base, .. } if *base != self.lease.revision => {
                return None;
            }
            Action::EditNode { base, .. } if *base != host.node.revision || host.is_deleted => return None,
            _ => {
                self.judge(index, action, now);
                self.judge_evidence(index, action);
            }
        }
        let host = &mut self.hosts[index];
        match action {
            Action::WriteRecord { record, .. } => {
                self.lease.record =
                    Ok(Record { bell: record.bell.clone().filter(|_| self.has_bell), ..Record::clone(record) }.into())
            }
            // A daemon does this only to clear a pause that has ended.
            Action::AnnotateLease { .. } => (self.lease.pause, self.lease.pause_end) = (None, None),
            Action::EditNode { edit, .. } => {
                let node = &mut host.node;
                change(&mut node.labels, &edit.labels);
                change(&mut node.annotations, &edit.annotations);
                node.cordoned = edit.cordon.unwrap_or(node.cordoned);
                bump(&mut node.revision);
                return Some((Query::Node, Fact::Node(node.clone())));
            }
            Action::Remove(evictions) => {
                host.pods.retain(|pod| evictions.iter().all(|eviction| eviction.uid != pod.uid));
                return None;
            }
            Action::Relabel(changes) => {
                for change in changes {
                    host.pods
                        .iter_mut()
                        .filter(|pod| pod.uid == change.uid)
                        .for_each(|pod| replica_set::relabel(pod, change));
                }
                return None;
            }
            Action::Reboot(reboot) => {
                host.reboots += u8::from(host.power == Power::Up);
                (host.power, host.has_tried) = (Power::GoingDown, true);
                if *reboot == Reboot::ByKexec && host.loaded == Loaded::Kernel {
                    host.loaded = Loaded::Jumping;
                }
                if matches!(reboot, Reboot::BackTo(_)) && host.packages.is_none() {
                    host.software = Software::RollingBack;
                }
                return None;
            }
            Action::Start(job @ Job::Boot(_)) => {
                host.run_at_once(job, now);
                return None;
            }
            Action::Start(job) => {
                let job = &job.id();
                host.has_tried |= *job == JobId::Install;
                if matches!(job, JobId::Install | JobId::Restart) {
                    host.has_restarted_services = *job == JobId::Restart;
                }
                if let Some(packages) = host.packages.as_mut().filter(|_| *job == JobId::Install && host.unit.is_none())
                {
                    let is_revert = host.state.turn.as_ref().is_some_and(|turn| turn.work.is_revert());
                    let back = packages.revert(host.inputs.guide.as_ref()).map(|(_, list)| list);
                    (packages.installing, host.reboots) =
                        (if is_revert { back } else { host.inputs.choice.list.clone() }, 0);
                }
                host.unit = host.unit.take().filter(|(running, _)| running == job).or(Some((*job, None)));
                return None;
            }
        }
        bump(&mut self.lease.revision);
        Some((Query::Lease, Fact::Lease(self.lease.clone())))
    }

    /// Lands the action and lets the daemon hear the reply.
    pub fn perform(&mut self, index: usize, action: &Action, now: Now) {
        let reply = self.land(index, action, now);
        let host = &mut self.hosts[index];
        action.outdate(&mut host.facts);
        reply.into_iter().for_each(|(query, fact)| host.facts.learn(query, fact, ReadTime::at(now.uptime)));
        match action {
            Action::Reboot(_) => host.memory.reboot_answered(None, now.uptime),
            Action::Start(Job::Boot(_)) => {}
            Action::Start(job) => {
                let result = host.unit.clone().and_then(|(_, result)| result);
                host.inputs
                    .jobs
                    .insert(job.id(), result.map_or(Run::Running, |result| Run::Ended { result, at: now.uptime }));
            }
            Action::WriteRecord { .. }
            | Action::AnnotateLease { .. }
            | Action::EditNode { .. }
            | Action::Remove(_)
            | Action::Relabel(_) => {}
        }
    }
}

impl Record {
    /// As at the end of this holder's turn.
    pub fn prove(&mut self, holder: &Holder, booted: bool, now: Timestamp, soak: Duration) {
        self.forget_round_before(&holder.node);
        if let Some(passed) = self.passed_by(holder, booted) {
            self.add_proof(passed, now, soak);
        }
    }
}
