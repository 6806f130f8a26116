//! From wanting an update to having the right to disturb the node: this node's own conditions, its turn, the gates, and
//! then the slot, the mark and the count, in that order.

use super::{Flow, POLL, Pass, slot::SlotStatus};
use crate::rollout::{
    cluster::objects::{Node, Role},
    names::Zone,
    node::{
        applications::Applications,
        health::Baseline,
        stage::{DrainStep, Outcome, Stage},
        state::Pending,
        turn::{DrainMode, Turn},
    },
    policy::{Share, waivers::Waivers},
    pool::record::{Candidate, Holder, MAX_HOLDERS, Progress},
    source::Offer,
    status::wait::Wait,
    target::{Proof, Target, Update},
    time::{MINUTE, between},
};

/// An admin is allowed more reboots than an update is, but a controller that keeps asking is a loop too.
const EXTRA_REQUESTS: usize = 10;

impl Pass<'_> {
    pub(super) fn apply(&mut self, pending: &Pending) -> Flow {
        let waivers = self.waivers(&pending.target)?;
        if let Some(blocker) = self.local_blocker(pending, waivers)? {
            self.leave_queue()?;
            return self.wait(blocker);
        }
        let mut candidate = self.candidate(pending)?;
        if self.policy.pool.is_some() {
            self.await_slot(&candidate, waivers)?;
            if !self.memory.expects_refusal && self.expects_refusal(&pending.target)? {
                (self.memory.expects_refusal, self.memory.slot_free) = (true, None);
                self.await_slot(&candidate, waivers)?;
            }
            candidate.limit = self.policy.max_unavailable.of(self.pool_size()?).clamp(1, MAX_HOLDERS);
        } else if let Some(wait) = self.closed_window(waivers) {
            return self.wait(wait);
        }
        self.pass_gates(&candidate)?;
        // Some changes come without a signal, and a drain is a dear way to find out.
        if pending.target.proof() != Proof::Needless && !self.staged_now()?.has_ready(&pending.target.id) {
            return self.poll(Wait::Source, POLL);
        }
        let uid = self.own_node()?.map(|node| node.revision.uid.clone()).unwrap_or_default();
        let round = self.new_round(&candidate, pending)?;
        let holder = Holder { round, ..Holder::new(candidate, uid, self.now.shared()) };
        let running = self.running()?;
        let (previous, ran) =
            (running.replaced_by(&pending.target), Some(running.label.clone()).filter(|label| !label.is_empty()));
        let turn = Turn::new(self.policy.pool.clone(), holder, self.identity.boot.clone(), previous);
        let emergency = self.emergency()?.filter(|_| waivers.of_pool.is_some()).cloned();
        self.enter(&Turn { ran, emergency, list: self.list_of(&pending.target).cloned(), ..turn }, Stage::Claiming)
    }

    pub(super) fn claiming(&mut self, turn: &Turn) -> Flow {
        let lost_race = Stage::Leaving { outcome: Outcome::LostRace };
        if self.inputs.disk_fault.is_some() || self.stop_reason(turn)?.is_some() {
            return self.enter(turn, lost_race);
        }
        let mut turn = turn.clone();
        if turn.pool.is_some() {
            let (record, node, me) = (self.record()?, self.node()?, &turn.holder);
            if !self.is_in_lease(&turn)? && !self.is_marked(&turn)? {
                // The gates were read moments ago, unless the daemon has restarted or stalled since.
                let stale = self.memory.slot_free.is_none() || self.elapsed(&turn) > MINUTE;
                let is_taken = record.was_released(me) || record.conflict_with_holders(&me.node).is_some();
                // Another node may have gone through a whole turn as the first on the same update.
                if stale || is_taken || self.round_wait(&me.node)?.is_some() {
                    return self.enter(&turn, lost_race);
                }
                self.edit_record(|record| {
                    // Whoever let a head start pass is dead or held up, and queues again if alive.
                    self.memory.slot_free.iter().flat_map(|(passed, _)| passed).for_each(|name| record.dequeue(name));
                    record.enter(self.entry(me));
                    record.survey = self.own_count().or(record.survey.take());
                })?;
            }
            if self.slot_status(&turn)? == SlotStatus::Lost {
                return self.enter(&turn, lost_race);
            }
            self.edit_node(|edit, node| edit.shield(node).mark(self.mark(&turn, Progress::Draining).as_ref()))?;
            // Counted after marking: of two nodes that a recreated Lease let in, at least one sees the other.
            if self.conflict_with_marks(&me.node)?.is_some() {
                return self.enter(&turn, lost_race);
            }
            let pods = self.pods()?;
            // The pool has usually just been read, and is not read again for this.
            let has_peers = self.pool_size().is_ok_and(|nodes| nodes > 1) || *self.has_peers()?;
            turn.drain_mode = if has_peers { DrainMode::Peers } else { DrainMode::Alone };
            let applications = if has_peers { self.applications_before(pods)? } else { Applications::default() };
            turn.baseline = Baseline::new(node, pods, applications);
            if turn.drain_mode == DrainMode::Peers && turn.work.drains() {
                turn.departing = self.with_departing_pods(&turn)?;
            }
        }
        self.enter(&turn, Stage::Draining { step: DrainStep::BeforeDrain })
    }

    fn candidate(&mut self, pending: &Pending) -> Flow<Candidate> {
        let node = self.own_node()?;
        // After giving way, others go first.
        let gave_way = self.state.backoff.as_ref().filter(|backoff| backoff.attempts > 0);
        Ok(Candidate {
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
            proven_by: self.proving_round(&pending.target)?,
        })
    }

    /// What holds back this node and no other. Such a node keeps out of the queue.
    fn local_blocker(&mut self, pending: &Pending, waivers: Waivers) -> Flow<Option<Wait>> {
        let target = &pending.target;
        if let Some(fault) = &self.inputs.disk_fault {
            return Ok(Some(Wait::Disk(fault.clone())));
        }
        if self.is_staging() {
            return Ok(Some(Wait::Staging));
        }
        if self.inputs.offer == Offer::Unknown && target.proof() != Proof::Needless {
            return Ok(Some(Wait::Source));
        }
        let withheld = match &self.inputs.offer {
            Offer::Withheld(offered, why) if offered == target => Some(Wait::Withheld(offered.clone(), why.clone())),
            Offer::Withheld(..) | Offer::Known(_) | Offer::Staging | Offer::Unknown => None,
        };
        if let Some(wait) = self
            .follow_policy()?
            .or(self.node_pause()?)
            .or(self.ban_on(target)?)
            .or(self.full_list_of_bans(target)?)
            .or(withheld)
            .or(self.too_young(pending)?)
            .or_else(|| self.rest_period(target))
        {
            return Ok(Some(wait));
        }
        if self.own_node()?.is_some_and(|node| node.is_being_deleted) {
            return Ok(Some(Wait::BeingDeleted));
        }
        if self.own_node()?.is_some_and(|node| self.minds_cordon(node, target)) {
            return Ok(Some(Wait::Cordoned));
        }
        // Pods come and go while it is far from a turn. It looks at them again in the queue.
        if !self.memory.awaits_call()
            && let Some(wait) = self.blocking_pods(self.own_pods()?)
            && (!matches!(wait, Wait::UnownedPods(_)) || target.drains() && *self.has_peers()?)
        {
            return Ok(Some(wait));
        }
        if self.closed_window(waivers).is_none()
            && let Some(wait) = self.broken_configuration()?
        {
            return Ok(Some(wait));
        }
        self.blocked()
    }

    /// An admin often cordons a broken node before asking for its maintenance.
    pub(super) fn minds_cordon(&self, node: &Node, target: &Target) -> bool {
        node.cordoned_by_admin() && !self.policy.upgrade_cordoned && target.update != Update::Maintenance
    }

    /// The back-off after giving way, and the bound that keeps any cause from rebooting a node in a loop.
    fn rest_period(&mut self, target: &Target) -> Option<Wait> {
        let now = self.now.shared();
        // A back-off that starts in the future was set by a clock that has since been corrected.
        if let Some(backoff) = self.state.backoff.as_ref().filter(|backoff| between(now, backoff.from) < MINUTE)
            && !self.has_reached(backoff.until)
        {
            return Some(Wait::Backoff {
                tries: backoff.attempts,
                until: backoff.until,
                reason: backoff.reason.clone(),
            });
        }
        if target.update == Update::Maintenance {
            return None;
        }
        let extra = if self.memory.request_seen.is_some() { EXTRA_REQUESTS } else { 0 };
        self.state.reboots.used_up_until(self.policy.max_reboots_per_day + extra, self.now).map(Wait::RebootLimit)
    }
}
