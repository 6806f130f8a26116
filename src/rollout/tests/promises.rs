//! What the searches demand of each act, and of each node that holds a slot.

use super::{
    evidence::OOPS,
    host::{Host, Jump, Loaded, Power, Quality, Software},
    world::{START, World, later},
};
use crate::rollout::{
    job::Job,
    machine::{Action, Reboot},
    names::Pool,
    node::{Kexec, Outcome, Stage, Turn},
    observe::{Fact, Query},
    policy::Policy,
    pool::{Emergency, FollowedNode, Record, Trouble},
    round::{Version, of_package},
    source::BootOrder,
    status::{RingWait, Wait},
    tests::replica_set::Replacement,
    text::matches_any,
    time::{DAY, Now, SECOND, after},
};

impl World {
    pub fn require(&mut self, holds: bool, promise: &'static str) {
        self.broken = self.broken.or((!holds).then_some(promise));
    }

    /// For an action that is about to take effect.
    pub fn judge(&mut self, index: usize, action: &Action, now: Now) {
        let host = self.hosts[index].clone();
        let is_reverting = host.state.turn.as_ref().is_some_and(|turn| turn.work.is_revert());
        match action {
            Action::WriteRecord { record, .. } => {
                let mut times = record.holders.iter().map(|it| it.since).chain(record.proven.iter().map(|it| it.first));
                let is_shared = times.all(|time| START <= time && time <= after(now.shared(), self.clock_tolerance));
                self.require(is_shared, "shared times are the API server's");
                let leaves =
                    self.record().holder(&host.node.name).is_some() && record.holder(&host.node.name).is_none();
                self.require(
                    !leaves || host.running_unit().is_none(),
                    "a hook or an install ends before the turn does",
                );
                let knows_of_it = host.state.turn.as_ref().is_some_and(|turn| !turn.unverified);
                self.require(!(leaves && knows_of_it && host.loaded == Loaded::Kernel), "no kernel stays loaded");
                let has_jumped = host.state.turn.as_ref().is_some_and(|turn| turn.kexec != Kexec::Unused);
                let bans = record.failed.iter().any(|ban| !ban.until_verified);
                self.require(!(has_jumped && bans), "a kexec that fails bans nothing");
            }
            Action::EditNode { edit, .. } if edit.cordon == Some(false) => {
                let is_back = host.node.boot == host.identity.boot && host.power == Power::Up;
                let is_harmed = self.quality == Quality::NeverReady && host.runs_new();
                self.require(!host.is_cordoned_by_admin, "it undoes only what it did");
                // An admin who releases a node says that no reboot is under way.
                self.require(is_back || host.is_released, "a node is uncordoned only when it is back");
                self.require(!host.is_in_hands, "a node in maintenance stays cordoned");
                self.require(!is_harmed, "a node that is not healthy stays cordoned");
                self.require(host.software != Software::HalfInstalled, "nor does one with half a package return");
            }
            Action::Reboot(_) | Action::Start(Job::Install(_)) if is_reverting && host.unit.is_none() => {
                self.judge_revert(&host, now);
            }
            Action::Reboot(Reboot::BackTo(_)) if matches!(host.state.stage(), Some(Stage::CutOff { .. })) => {
                let is_out = host.node.cordoned && self.record().holder(&host.node.name).is_some();
                let is_drained = host.pods.is_empty() && (is_out || self.may_lose_proofs || host.is_deleted);
                self.require(is_drained, "only a drained node with a slot goes back without the API");
                self.require(self.quality != Quality::Good || self.had_outage, "a node that reaches the API stays");
                self.require(host.reboots == 1 || host.power == Power::GoingDown, "it goes back only once");
            }
            Action::Reboot(Reboot::BackTo(_)) => {
                let is_halted = seen_record(&host).is_none_or(|record| record.halt.is_some());
                self.require(is_halted, "the pool is halted before a rollback");
                let wasted = if host.jump == Jump::FallsBack { self.wasted_reboots(&host) } else { 0 };
                let is_first = (1..=1 + wasted).contains(&host.reboots);
                self.require(is_first || host.power == Power::GoingDown, "no node reboots in a loop");
            }
            Action::Reboot(Reboot::ByKexec) => {
                let others = || self.hosts.iter().filter(|other| other.node.name != host.node.name);
                let has_landed = others().any(|other| matches!(other.loaded, Loaded::StartedFrom(_)));
                let is_alone = !others().any(|other| other.is_out() && !other.is_released);
                let is_booted = others().any(|other| other.runs_new() && other.loaded == Loaded::Nothing);
                let is_erased = self.may_lose_proofs || host.is_deleted;
                self.require(has_landed || is_alone || is_erased, "the first kexec of a kind goes alone");
                self.require(is_booted, "a first node reboots through its firmware");
                self.judge_disruption(&host, now);
            }
            Action::Start(Job::Restart(_)) if host.unit.is_none() => {
                // Restarts that have begun go on under the next daemon, as an install does.
                let has_begun = matches!(host.facts.get(&Query::Restarting), Some(Fact::Answer(true)));
                let may_go = has_begun || has_had_final_check(&host, now);
                self.require(may_go, "the network is restarted only on a drained node");
            }
            Action::Reboot(Reboot::Into(_)) => {
                let is_first = host.reboots <= self.wasted_reboots(&host);
                self.require(is_first || host.power == Power::GoingDown, "no node reboots in a loop");
                self.require(host.kernel_lacks.is_none(), "no reboot into a kernel that lacks what this boot needed");
                self.judge_disruption(&host, now);
            }
            Action::Start(Job::Install(_)) if host.unit.is_none() => {
                self.judge_disruption(&host, now);
                self.judge_versions(&host, now);
            }
            Action::Start(Job::Boot(BootOrder::NewOnce)) => {
                let knows_way_back = host.state.turn.as_ref().is_some_and(|turn| turn.previous.is_some());
                self.require(knows_way_back, "the old kernel is on record before a trial is set");
            }
            Action::Remove(evictions) if evictions.iter().any(|eviction| eviction.pod.name == "single") => {
                let is_replaced = self.set.as_ref().is_none_or(|set| set.replacement == Replacement::Ready);
                self.require(is_replaced, "a pod that surges is evicted only once its replacement is ready");
            }
            Action::EditNode { .. }
            | Action::AnnotateLease { .. }
            | Action::Remove(_)
            | Action::Relabel(_)
            | Action::Start(_) => {}
        }
    }

    /// A released node calls its trial boot off, and one without its state cannot judge it. A kexec may fall back too.
    fn wasted_reboots(&self, host: &Host) -> u8 {
        u8::from(host.installs_kernel) * (u8::from(self.may_lose_proofs) + u8::from(host.jump == Jump::FallsBack))
    }

    pub fn judge_hand_over(&mut self, index: usize, now: Now) {
        self.require(has_had_final_check(&self.hosts[index], now), "no node is handed over without a final check");
    }

    /// For a host that has just saved its state.
    pub fn note_verification(&mut self, index: usize, policy: &Policy, now: Now) {
        let host = &self.hosts[index];
        let has_passed = |turn: &Turn| turn.stage == Stage::Leaving { outcome: Outcome::Upgraded } && !turn.unverified;
        for packages in host.packages.iter().filter(|_| host.state.turn.as_ref().is_some_and(has_passed)) {
            for version in &packages.installed {
                // Without a soak, one host's reading of the clock being ahead must not make one.
                let end = if policy.soak.is_zero() { START } else { after(now.shared(), policy.soak) };
                self.soaked.entry(version.clone()).or_insert(end);
            }
        }
    }

    pub fn judge_evidence(&mut self, index: usize, action: &Action) {
        let (Some(mut verdicts), host) = (self.verdicts.clone(), self.hosts[index].clone()) else { return };
        let kind = &host.inputs.hardware;
        match action {
            Action::WriteRecord { record, .. } => {
                let passed =
                    |record: &Record| record.proven.iter().flat_map(|it| &it.soaks).filter(|it| it.passed).count();
                if passed(record) > passed(self.record()) {
                    self.require(
                        host.has_soaked && host.signals.taint != Some(OOPS),
                        "only a healthy first node passes a soak",
                    );
                    verdicts.insert(kind.clone());
                }
            }
            Action::Reboot(_) => {
                let is_alike = |other: &&Host| other.inputs.hardware == *kind && other.node.name != host.node.name;
                let has_proven_nothing = |other: &Host| other.is_released || other.is_deleted;
                let spreads =
                    self.hosts.iter().filter(is_alike).any(|other| other.has_tried && !has_proven_nothing(other));
                let is_proven = verdicts.contains(kind);
                self.require(
                    !spreads || is_proven || self.may_lose_proofs,
                    "no release spreads before its kind's verdict",
                );
            }
            _ => {}
        }
        self.verdicts = Some(verdicts);
    }

    fn judge_versions(&mut self, host: &Host, now: Now) {
        let (Some(own), Some(list)) = (&host.packages, &host.inputs.choice.list) else { return };
        let is_waived = |version: &Version| {
            seen_emergency(host, now)
                .is_some_and(|it| it.packages.is_empty() || matches_any(&it.packages, version.name()))
        };
        let is_soaked =
            |version: &Version| self.soaked.get(version).is_some_and(|end| *end <= now.shared() || is_waived(version));
        let others = || self.hosts.iter().filter(|other| other.node.name != host.node.name);
        let has = |other: &Host, version| {
            let packages = other.packages.as_ref().unwrap();
            packages.installed.contains(version) || packages.installing.iter().any(|list| list.contains(version))
        };
        let is_busy = |other: &Host| {
            !other.is_released && !other.is_deleted && (other.is_out() || other.running_unit().is_some())
        };
        let unproven: Vec<_> = list.iter().filter(|version| !is_soaked(version)).collect();
        // A slot that is erased just after the final check cannot be seen to be.
        let is_alone = unproven.is_empty() || host.is_deleted || host.is_released || !others().any(is_busy);
        let spreads = unproven.iter().any(|version| others().any(|other| has(other, version)));
        let mut replaced = list.iter().flat_map(|version| of_package(&own.installed, version));
        let cuts_soak = replaced.any(|old| old.number() != "1" && !is_soaked(old));
        self.require(is_alone, "a version that is not proven is installed alone");
        self.require(!spreads || self.may_lose_proofs, "no version spreads before it is proven");
        self.require(
            !cuts_soak || self.may_lose_proofs || self.was_expedited,
            "a first node keeps its versions through the soak",
        );
    }

    fn judge_revert(&mut self, host: &Host, now: Now) {
        self.require(has_had_final_check(host, now), "no revert without a final check");
        let is_ordered = matches!(host.facts.get(&Query::Orders), Some(Fact::Orders(it)) if it.revert.is_some());
        // Once a reboot may have been requested, it is asked for again whatever has changed.
        self.require(is_ordered || host.packages.is_none(), "no revert without an admin's order");
        let others = || self.hosts.iter().filter(|other| other.node.name != host.node.name);
        let is_busy = |other: &Host| other.is_out() && !other.is_released || other.running_unit().is_some();
        let has_first = self.record().proven.iter().any(|proof| proof.id().is_revert());
        self.require(has_first || self.may_lose_proofs || !others().any(is_busy), "the first node goes back alone");
    }

    fn judge_disruption(&mut self, host: &Host, now: Now) {
        let knows_revert = seen_record(host).is_some_and(|it| it.failed.iter().any(|ban| ban.reverted.is_some()));
        let is_new = host.state.turn.as_ref().is_some_and(|turn| turn.work == turn.holder.node.target);
        let takes_reverted =
            host.inputs.choice.list.as_ref().is_none_or(|list| list.iter().any(|it| it.line() == "a any 2"));
        let has_version =
            host.state.turn.as_ref().is_some_and(|turn| turn.work.is_install() || turn.work.staged().is_some());
        self.require(!(knows_revert && is_new && has_version && takes_reverted), "no node takes what was reverted");
        self.require(has_had_final_check(host, now), "no install or reboot without a final check");
        self.require(!host.is_in_hands, "a node in maintenance is left alone");
        self.require(
            self.followed.as_ref().is_none_or(|(_, nodes)| has_run_well(nodes, host)),
            "a follower takes only what runs well there",
        );
        self.require(!host.has_seen_freeze || seen_emergency(host, now).is_some(), "only an emergency lifts a freeze");
        let is_alone = self.hosts.iter().all(|other| !other.has_tried || other.node.name == host.node.name);
        self.require(self.quality == Quality::Good || is_alone, "a bad update stops at one node");
    }

    /// With time passing and nothing else, a holder comes to an end, or to a wait that says who must act. It does so
    /// after a restart too, and then disturbs nothing that it would have spared.
    pub fn check_holder(&self, index: usize, policy: &Policy, now: Now) -> Result<(), &'static str> {
        let mut restarted = self.clone();
        restarted.hosts[index].restart_daemon();
        let (kept, restarted) =
            (self.clone().left_alone(index, policy, now)?, restarted.left_alone(index, policy, now)?);
        if restarted.has_tried && !kept.has_tried || restarted.reboots > kept.reboots {
            return Err("nothing that guards a reboot lives only in memory");
        }
        Ok(())
    }

    fn left_alone(mut self, index: usize, policy: &Policy, mut now: Now) -> Result<Host, &'static str> {
        self.hosts[index].stale_watches.clear();
        if !self.is_cut_off(index) {
            // Its next request is answered.
            self.hosts[index].inputs.api_lost_since = None;
        }
        // A controller is taken to finish what it has begun within seconds. No replacement becomes ready.
        self.set.iter_mut().for_each(|set| set.is_unplaceable = true);
        self.control_until_at_rest();
        for _ in 0..5 {
            let wait = self.run(index, policy, now);
            self.broken.map_or(Ok(()), Err)?;
            let host = &self.hosts[index];
            // systemd ends a hook. Peers report a holder that installs, reboots or lacks the API for too long.
            let may_be_rebooting = host.state.stage().is_some_and(Stage::may_be_rebooting);
            let is_named = wait.is_some_and(|wait| {
                wait.needs_admin()
                    || wait.is_outage()
                    || may_be_rebooting
                    || matches!(wait, Wait::Job(_) | Wait::Maintenance { .. })
            });
            let has_given_way = host.state.backoff.as_ref().is_some_and(|backoff| backoff.attempts > 0);
            if is_named || host.state.turn.is_none() || host.is_released || has_given_way {
                return Ok(self.hosts.swap_remove(index));
            }
            now = later(now, DAY);
        }
        Err("every state that holds a slot has a deadline or a named wait")
    }
}

fn seen_record(host: &Host) -> Option<&Record> {
    let Fact::Lease(lease) = host.facts.get(&Query::Lease)? else { return None };
    lease.record.as_deref().ok()
}

fn seen_emergency(host: &Host, now: Now) -> Option<&Emergency> {
    let Fact::Orders(orders) = host.facts.get(&Query::Orders)? else { return None };
    orders.emergency.as_ref().filter(|emergency| now.shared() < emergency.until)
}

/// The other pool's Lease is read at the final check, and its Nodes at the end of the drain, which a restart forgets.
fn has_run_well(nodes: &[FollowedNode], host: &Host) -> bool {
    let Some(Fact::FollowedLease(Some(lease))) = host.facts.get(&Query::FollowedLease(Pool::new("staging"))) else {
        return false;
    };
    let is_well = host
        .memory
        .rings
        .nodes
        .as_ref()
        .is_none_or(|census| !matches!(census.trouble, Some(RingWait::Trouble { trouble: Trouble::NotReady, .. })));
    let has_upgraded = |node: &FollowedNode| match (&node.runs, &host.inputs.choice.list) {
        (Some(runs), Some(list)) => list.iter().any(|it| runs.since(it).is_some()) || !node.rounds.is_empty(),
        _ => node.running.as_deref() == Some("new"),
    };
    lease.record.as_ref().is_ok_and(|record| record.halt.is_none()) && is_well && nodes.iter().any(has_upgraded)
}

/// Judged on what the daemon has read since it last waited, since no read can see what happens after it.
fn has_had_final_check(host: &Host, now: Now) -> bool {
    let Some(turn) = host.state.turn.as_ref().filter(|_| host.configuration_mistake.is_none()) else { return false };
    if turn.pool.is_none() {
        return true;
    }
    let (Some(Fact::Lease(lease)), Some(Fact::Node(node)), Some(record)) =
        (host.facts.get(&Query::Lease), host.facts.get(&Query::Node), seen_record(host))
    else {
        return false;
    };
    let is_recent = |query| host.facts.time_of(query).is_some_and(|time| now.uptime < time.asked + 5 * SECOND);
    let is_drained = node.cordoned && host.pods.iter().all(|pod| pod.tolerates_cordon) && host.mounts.is_empty();
    !host.facts.has_cached()
        && [Query::Lease, Query::Node, Query::Policy].iter().all(is_recent)
        && record.holder(&node.name).is_some()
        && record.halt.is_none()
        && lease.pause.is_none()
        && (is_drained || !turn.work.drains())
}
