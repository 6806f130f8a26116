//! From wanting an update to having the right to disturb the node: this node's own conditions, its turn, the gates, and
//! then the slot, the mark and the count, in that order.

use super::{Flow, POLL, Pass, SLOW_POLL, seat::Seat};
use crate::rollout::{
    drain::Treatment,
    footprint::{Edit, Timing},
    health::{Baseline, control_plane_problem},
    memory::{GateHistory, Job, JobResult, Lineup, Run},
    names::{NodeName, Uid, Zone},
    objects::Role,
    policy::Share,
    queue::HEAD_START,
    record::{Applicant, Holder, MAX_HOLDERS, Place, Progress, Unknown},
    slots::Conflict,
    state::{Company, DrainStep, Hold, Outcome, Pending, Stage},
    target::{Kind, Offer, Target},
    text::few,
    time::{DAY, MINUTE, after, between},
    wait::Wait,
};
use std::{collections::BTreeMap, time::Duration};

/// How long the verdict of the admin's gates stands.
const GATE_VERDICT: Duration = Duration::from_secs(5);

/// An admin is allowed more reboots than an update is, but a controller that keeps asking is a loop too.
const EXTRA_REQUESTS: usize = 10;

impl Pass<'_> {
    pub(super) fn apply(&mut self, pending: &Pending, timing: Timing) -> Flow {
        if let Some(obstacle) = self.own_obstacle(&pending.target)? {
            self.leave_queue()?;
            return self.wait(obstacle);
        }
        let mut applicant = self.applicant(pending)?;
        if self.policy.pool.is_some() {
            self.await_turn(&applicant, timing)?;
            applicant.limit = self.policy.max_unavailable.of(self.members()?.len()).clamp(1, MAX_HOLDERS);
        } else if let Some(wait) = self.closed_window(timing) {
            return self.wait(wait);
        }
        self.pass_gates(&applicant)?;
        // Some changes come without a signal, and a drain is a dear way to find out.
        if pending.target.kind != Kind::Request && !self.staged_now()?.includes(&pending.target.id) {
            return self.poll(Wait::Source, POLL);
        }
        let uid = if self.policy.pool.is_some() { self.node()?.revision.uid.clone() } else { Uid::default() };
        let holder = Holder {
            node: applicant,
            uid,
            since: self.now.wall,
            progress: Progress::Draining,
            due: None,
            overdue: false,
            missing_since: None,
            unknown: Unknown::new(),
        };
        let hold = Hold::new(self.policy.pool.clone(), holder, self.identity.boot.clone(), self.running()?.clone());
        self.enter(&hold, Stage::Claiming)
    }

    pub(super) fn claiming(&mut self, hold: &Hold) -> Flow {
        let outrun = Stage::Leaving { outcome: Outcome::Outrun };
        if self.memory.disk_fault.is_some() || self.objection(hold)?.is_some() {
            return self.enter(hold, outrun);
        }
        let mut hold = hold.clone();
        if hold.pool.is_some() {
            let (record, node, me) = (self.record()?, self.node()?, &hold.holder);
            if !self.is_in_lease(&hold)? && !self.is_marked(&hold)? {
                // The gates were read moments ago, unless the daemon has restarted or stalled since.
                let stale = self.memory.slot_free.is_none() || self.elapsed(&hold) > MINUTE;
                if stale || record.was_released(me) || record.conflict_with_holders(&me.node).is_some() {
                    return self.enter(&hold, outrun);
                }
                self.edit_record(|record| {
                    // Whoever let a head start pass is dead or held up, and queues again if alive.
                    let passed = record.place(&node.name).map(|place| record.ahead_of(place, self.now.wall));
                    passed.into_iter().flatten().for_each(|name| record.dequeue(&name));
                    record.enter(self.entry(me));
                })?;
            }
            if self.seat(&hold)? == Seat::Lost {
                return self.enter(&hold, outrun);
            }
            self.edit_node(Edit::default().mark(self.mark(&hold, Progress::Draining).as_ref()))?;
            // Counted after marking: of two nodes that a recreated Lease let in, at least one sees the other.
            if self.conflict_with_marks(&me.node)?.is_some() {
                return self.enter(&hold, outrun);
            }
            let pods = self.pods()?;
            // The pool has usually just been read, and is not read again for this.
            let has_peers = self.members().is_ok_and(|members| members.len() > 1) || *self.has_peers()?;
            hold.company = if has_peers { Company::Peers } else { Company::Alone };
            let owners = if hold.company == Company::Peers { self.policy.drain.workloads(pods) } else { Vec::new() };
            let none = BTreeMap::new();
            hold.baseline = Baseline::new(node, pods, if owners.is_empty() { &none } else { self.workloads(owners)? });
        }
        self.enter(&hold, Stage::Draining { step: DrainStep::BeforeDrain })
    }

    fn applicant(&self, pending: &Pending) -> Flow<Applicant> {
        let node = self.policy.pool.as_ref().map(|_| self.node()).transpose()?;
        // After giving way, others go first.
        let gave_way = self.state.backoff.as_ref().filter(|backoff| backoff.attempts > 0);
        Ok(Applicant {
            name: node.map(|node| node.name.clone()).unwrap_or_default(),
            role: node.map_or(Role::Worker, |node| node.role()),
            zone: node.and_then(|node| node.labels.get(&self.policy.zone_label)).map(Zone::new),
            target: pending.target.clone(),
            // A share is resolved at the front of the queue, where the pool is read.
            limit: match self.policy.max_unavailable {
                Share::Nodes(nodes) => nodes.clamp(1, MAX_HOLDERS),
                Share::Percent(_) => MAX_HOLDERS,
            },
            waiting_since: gave_way.map_or(pending.since, |backoff| backoff.from.max(pending.since)),
        })
    }

    /// What holds back this node and no other. Such a node keeps out of the queue.
    fn own_obstacle(&mut self, target: &Target) -> Flow<Option<Wait>> {
        if let Some(fault) = &self.memory.disk_fault {
            return Ok(Some(Wait::Disk(fault.clone())));
        }
        if self.is_staging() {
            return Ok(Some(Wait::Staging));
        }
        if self.memory.offer == Offer::Unknown && target.kind != Kind::Request {
            return Ok(Some(Wait::Source));
        }
        if let Some(wait) = self.node_pause()?.or(self.ban_on(target)?).or_else(|| self.rest_period()) {
            return Ok(Some(wait));
        }
        if self.policy.pool.is_some() {
            if self.node()?.cordoned_by_admin() && !self.policy.upgrade_cordoned {
                return Ok(Some(Wait::Cordoned));
            }
            let blocking = self.policy.drain.pods(self.pods()?, Treatment::Block);
            if !blocking.is_empty() {
                return Ok(Some(Wait::BlockingPods(few(blocking.iter().map(|pod| &pod.id)))));
            }
        }
        self.blocked()
    }

    /// The back-off after giving way, and the bound that keeps any cause from rebooting a node in a loop.
    fn rest_period(&mut self) -> Option<Wait> {
        let now = self.now.wall;
        // A back-off that starts in the future was set by a clock that has since been corrected.
        if let Some(backoff) = self.state.backoff.as_ref().filter(|backoff| between(now, backoff.from) < MINUTE)
            && !self.has_reached(backoff.until)
        {
            return Some(Wait::Backoff { until: backoff.until, reason: backoff.reason.clone() });
        }
        let recent: Vec<_> = self.recent_reboots().collect();
        let extra = if self.memory.request_seen.is_some() { EXTRA_REQUESTS } else { 0 };
        let oldest = recent.get(recent.len().checked_sub(self.policy.max_reboots_per_day + extra)?)?;
        Some(Wait::RebootLimit(after(*oldest, DAY)))
    }

    pub(super) fn recent_reboots(&self) -> impl Iterator<Item = jiff::Timestamp> {
        self.state.reboots.iter().copied().filter(|at| at.duration_since(self.now.wall).unsigned_abs() < DAY)
    }

    pub(super) fn leave_queue(&mut self) -> Flow<()> {
        (self.memory.lineup, self.memory.slot_free) = (None, None);
        if self.policy.pool.is_none() {
            return Ok(());
        }
        let name = &self.node()?.name;
        self.edit_record(|record| record.dequeue(name))
    }

    fn await_turn(&mut self, applicant: &Applicant, timing: Timing) -> Flow<()> {
        let (record, now) = (self.record()?, self.now.wall);
        let closed = self.closed_window(timing);
        let opens = closed.as_ref().map(|_| self.policy.windows.next_opening(now).unwrap_or(jiff::Timestamp::MAX));
        let place = Place { node: applicant.clone(), opens, unknown: Unknown::new() };
        let soak = record.soak_end(applicant, self.policy.soak).filter(|&end| !self.has_reached(end));
        let held_up = self.pool_stop()?.or(closed).or(soak.map(Wait::Soak));

        let Some(queued) = record.place(&applicant.name) else {
            self.memory.slot_free = None;
            self.join_queue(place, held_up.is_some())?;
            return self.wait(held_up.unwrap_or(Wait::Queue));
        };
        if queued.node != place.node || queued.opens.filter(|&opens| opens > now) != opens {
            self.edit_record(|record| record.enqueue(place.clone()))?;
        }
        self.memory.lineup = Some(Lineup { names: Vec::new(), since: self.now.uptime, stagger: Duration::ZERO });
        let holders = record.holder_names();
        let taken =
            record.conflict_with_holders(applicant).map(|conflict| Wait::Slot { holders: holders.clone(), conflict });
        if let Some(wait) = held_up.or(taken) {
            self.memory.slot_free = None;
            self.patrol()?;
            return self.wait(wait);
        }
        self.memory.slot_free.take_if(|(beside, _)| *beside != holders);
        let since = self.memory.slot_free.get_or_insert((holders, self.now.uptime)).1;
        let ahead = record.ahead_of(&place, now);
        if self.has_uptime(since + HEAD_START * ahead.len() as u32) { Ok(()) } else { self.wait(Wait::Turn(ahead)) }
    }

    fn join_queue(&mut self, place: Place, pool_stands_still: bool) -> Flow<()> {
        let record = self.record()?;
        let patience = record.patience(&place, self.now.wall);
        let names = record.lineup();
        let lineup = match self.memory.lineup.take() {
            // A queue that has a reason not to move is not dead.
            Some(known) if known.names == names && (patience.is_zero() || !pool_stands_still) => known,
            // Arrivals are spread out already. A change in the Lease reaches every waiter at once.
            Some(_) => Lineup {
                names,
                since: self.now.uptime,
                stagger: record.bid_delay(&place, self.now.wall, self.now.luck),
            },
            None => Lineup { names, since: self.now.uptime, stagger: Duration::ZERO },
        };
        let due = lineup.since + patience + lineup.stagger;
        self.memory.lineup = Some(lineup);
        if self.has_uptime(due) { self.edit_record(|record| record.enqueue(place)) } else { Ok(()) }
    }

    fn pass_gates(&mut self, applicant: &Applicant) -> Flow<()> {
        let cluster = if self.policy.pool.is_some() { self.closed_cluster_gate(applicant)? } else { None };
        if let Some(wait) = cluster.map_or_else(|| self.closed_gate(), |wait| Ok(Some(wait)))? {
            // A gate that has merely not answered yet has held nobody up.
            if !matches!(wait, Wait::Gate(_)) || self.memory.gate_verdict.is_some() {
                self.memory.gates = GateHistory::Closed;
            }
            return self.poll(wait, SLOW_POLL);
        }
        if self.memory.gates == GateHistory::Closed {
            self.memory.gates = GateHistory::ReopenedAt(self.now.uptime);
        }
        // Head starts ran out while the gate was closed, and those ahead may not have polled since it opened.
        if let (GateHistory::ReopenedAt(since), Some(_)) = (self.memory.gates, &self.policy.pool) {
            let record = self.record()?;
            let ahead = record.place(&applicant.name).map(|place| record.ahead_of(place, self.now.wall));
            if let Some(ahead) = ahead.filter(|ahead| !ahead.is_empty())
                && !self.has_uptime(since + SLOW_POLL + HEAD_START * ahead.len() as u32)
            {
                return self.wait(Wait::Turn(ahead));
            }
        }
        Ok(())
    }

    fn closed_cluster_gate(&mut self, applicant: &Applicant) -> Flow<Option<Wait>> {
        let record = self.record()?;
        if let Some(conflict) = record.conflict_with_holders(applicant) {
            self.patrol()?;
            return Ok(Some(Wait::Slot { holders: record.holder_names(), conflict }));
        }
        if !*self.api_ready()? {
            return Ok(Some(Wait::ApiReady));
        }
        match self.conflict_with_marks(applicant)?.or(self.too_many_down()?) {
            None => self.control_plane_gate(applicant),
            closed => Ok(closed),
        }
    }

    fn conflict_with_marks(&self, applicant: &Applicant) -> Flow<Option<Wait>> {
        let record = self.record()?;
        let pool = self.state.hold.as_ref().map_or(&self.policy.pool, |hold| &hold.pool);
        let mut out = Vec::new();
        for node in self.marked_nodes()?.iter().filter(|node| node.name != applicant.name) {
            let same_pool = node.claimed_pool().as_ref() == pool.as_ref();
            let blocked = |conflict| Ok(Some(Wait::Slot { holders: vec![node.name.clone()], conflict }));
            match node.mark() {
                Some(Ok(mark)) if record.was_released(&mark.holder) => {}
                Some(Ok(mark)) if same_pool => match mark.failure {
                    Some(reason) => return Ok(Some(Wait::Halted { node: node.name.clone(), reason })),
                    None => out.push(mark.holder.node),
                },
                // A mark that cannot be read could say anything.
                Some(Err(_)) if same_pool && !record.is_excused(&node.name) => return blocked(Conflict::Full),
                _ if !same_pool && [applicant.role, node.role()] == [Role::ControlPlane; 2] => {
                    return blocked(Conflict::ControlPlaneAlone);
                }
                _ => {}
            }
        }
        let holders = out.iter().map(|other| other.name.clone()).collect();
        Ok(record.conflict(applicant, out.iter()).map(|conflict| Wait::Slot { holders, conflict }))
    }

    fn too_many_down(&self) -> Flow<Option<Wait>> {
        let (node, record) = (self.node()?, self.record()?);
        // Taking down what is down already costs nothing, and the update may be its cure.
        if node.is_down() {
            return Ok(None);
        }
        let members = self.members()?;
        let accounted_for =
            |name: &NodeName| *name == node.name || record.holder(name).is_some() || record.is_excused(name);
        let down = members.iter().filter(|member| member.down && !accounted_for(&member.name));
        let nodes: Vec<_> = down.map(|member| member.name.clone()).collect();
        let tolerated = self.policy.tolerate_down.of(members.len());
        Ok((nodes.len() > tolerated).then_some(Wait::NodesDown { nodes, tolerated }))
    }

    pub(super) fn control_plane_gate(&self, applicant: &Applicant) -> Flow<Option<Wait>> {
        if applicant.role != Role::ControlPlane {
            return Ok(None);
        }
        Ok(control_plane_problem(self.control_plane()?, self.now.wall, self.policy.health.settle)
            .map(Wait::ControlPlane))
    }

    /// The admin's own gates. One that fails, errs or has not answered yet is closed.
    pub(super) fn closed_gate(&mut self) -> Flow<Option<Wait>> {
        if !self.policy.has_gates {
            return Ok(None);
        }
        if let Some(&Run::Ended { at, .. }) = self.memory.jobs.get(&Job::Gates)
            && self.has_uptime(at + GATE_VERDICT)
        {
            self.memory.jobs.remove(&Job::Gates);
        }
        // Repeating the last verdict keeps the status from flickering at every run.
        match self.job(Job::Gates)? {
            Some(JobResult::Done | JobResult::Installed { .. }) => return Ok(None),
            Some(JobResult::Failed(reason) | JobResult::Deferred(reason)) => self.memory.gate_verdict = Some(reason),
            None => {}
        }
        Ok(Some(Wait::Gate(self.memory.gate_verdict.clone().unwrap_or_else(|| "it has not answered yet".into()))))
    }
}
