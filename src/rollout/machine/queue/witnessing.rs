//! What only its peers can say of a node with a new round: that it has died or gone, and that its broken DaemonSet is as
//! broken without the round. The queue does most of this, since it is about to take the same round.

use crate::rollout::{
    cluster::{Life, Node, Owner, Pod},
    machine::{Flow, Pass},
    names::NodeName,
    node::{GRACE, SUMMARY},
    pool::{Proven, Soak, Symptom, stagger},
    status::Wait,
    time::after,
};
use jiff::Timestamp;
use serde_json::Value;
use std::time::Duration;

/// For the first two in the queue. The rest stand in if those are dead.
const READ_PEERS_EVERY: Duration = Duration::from_secs(45);
const STAND_IN_EVERY: Duration = Duration::from_secs(10 * 60);
const NOT_READY: &str = "its Node is not Ready";

/// The pods of a node that has just come up are unready for reasons of their own.
const WITNESS_READY_FOR: Duration = Duration::from_secs(10 * 60);
/// Longer than a pod in a crash loop stays ready.
const RECOVERED_AFTER: Duration = Duration::from_secs(2 * 60);
/// After an outage, the first node needs this long to say that its soak goes on.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5 * 60);

/// Someone has taken it down: a cordon, an autoscaler, or an orderly shutdown, in which the daemon signs off.
fn is_down_by_plan(node: &Node) -> bool {
    let summary = node.annotations.get(SUMMARY).and_then(|text| serde_json::from_str::<Value>(text).ok());
    node.cordoned || node.is_being_deleted || summary.is_some_and(|summary| summary["waiting"] == Wait::Stopped.kind())
}

impl Pass<'_> {
    /// Since when, if it has been down for longer than a lapse and not by plan.
    fn dead_since(&self, node: &Node) -> Option<Timestamp> {
        let since = node.not_ready_since(self.now.shared()).filter(|_| !is_down_by_plan(node));
        since.filter(|since| self.has_lasted(Some(*since), GRACE))
    }

    fn has_lasted(&self, since: Option<Timestamp>, length: Duration) -> bool {
        since.is_none_or(|since| self.has_reached(after(since, length)))
    }

    fn has_pod(&self, owner: &Owner, test: impl Fn(&Pod) -> bool) -> Flow<bool> {
        Ok(self.pods()?.iter().any(|pod| pod.owner.as_ref() == Some(owner) && pod.life == Life::Alive && test(pod)))
    }

    pub fn witness_peers(&mut self, held_up: Option<&Wait>) -> Flow<()> {
        let (me, record, uptime) = (self.node()?, self.record()?, self.now.uptime);
        if record.open_watches(self.now.shared()).next().is_none() {
            return Ok(());
        }
        self.excuse_daemon_sets()?;
        let is_at_front = record.queue.iter().take(2).any(|place| place.node.name == me.name);
        let every = if is_at_front { READ_PEERS_EVERY } else { STAND_IN_EVERY };
        let last = *self.view.memory.watch.peers_read.get_or_insert(uptime);
        if !self.has_uptime(last + every) {
            return Ok(());
        }
        for (proof, soak) in record.open_soaks().filter(|(_, soak)| record.holder(&soak.node).is_none()) {
            self.check_first_node(proof, soak)?;
        }
        // Otherwise the next node to start looks anyway, or none starts. A list of the pool is dear.
        if held_up.is_none() && !record.holders.is_empty() {
            self.note_dead_peers()?;
        }
        self.view.memory.watch.peers_read = Some(uptime);
        self.wake_within(every);
        Ok(())
    }

    fn excuse_daemon_sets(&self) -> Flow<()> {
        let me = self.node()?;
        let ready_since = me.conditions.get("Ready").and_then(|ready| ready.changed);
        for watch in self.record()?.open_watches(self.now.shared()).filter(|watch| !watch.includes(me.took(&watch.id)))
        {
            for owner in watch.suspects.iter().filter(|suspect| suspect.broken_on.is_none()).map(|it| &it.owner) {
                let is_broken = |pod: &Pod| !pod.ready && self.has_lasted(pod.ready_changed, GRACE);
                if me.is_ready() && self.has_lasted(ready_since, WITNESS_READY_FOR) && self.has_pod(owner, is_broken)? {
                    self.edit_record(|record| record.change_watch(&watch.id, |it| it.excuse(owner, Some(&me.name))))?;
                }
            }
        }
        Ok(())
    }

    /// An excuse holds only while the pod that gave it is broken.
    pub fn take_back_excuses(&self) -> Flow<()> {
        let me = &self.node()?.name;
        for watch in self.record()?.open_watches(self.now.shared()) {
            for owner in watch.suspects.iter().filter(|it| it.broken_on.as_ref() == Some(me)).map(|it| &it.owner) {
                if self.has_pod(owner, |pod| pod.ready && self.has_lasted(pod.ready_changed, RECOVERED_AFTER))? {
                    self.edit_record(|record| record.change_watch(&watch.id, |it| it.excuse(owner, None)))?;
                }
            }
        }
        Ok(())
    }

    /// Every node between turns looks for this: followers and newer rounds wait for a soak too, and they are in no queue.
    pub fn end_overdue_soaks(&mut self) -> Flow<()> {
        let (record, timeout) = (self.record()?, self.policy.health.timeout);
        let is_overdue =
            |soak: &Soak| record.holder(&soak.node).is_none() && self.has_reached(after(soak.due, timeout));
        let Some((proof, soak)) = record.open_soaks().find(|(_, soak)| is_overdue(soak)) else {
            self.view.memory.watch.overdue_since = None;
            return Ok(());
        };
        let since = *self.view.memory.watch.overdue_since.get_or_insert(self.now.uptime);
        // One that is dead fails its soak instead, once that has lasted.
        if self.has_uptime(since + TIME_TO_ANSWER + stagger(self.identity.hash as u16)) {
            self.check_first_node(proof, soak)?;
            if self.whole_peer(&soak.node)?.as_ref().and_then(|node| self.dead_since(node)).is_none() {
                self.drop_soak(proof, &soak.node, "it is silent or out of service")?;
            }
            self.view.memory.watch.overdue_since = Some(self.now.uptime);
            self.wake_within(TIME_TO_ANSWER);
        }
        Ok(())
    }

    fn check_first_node(&self, proof: &Proven, soak: &Soak) -> Flow<()> {
        let (id, name, timeout) = (proof.id(), &soak.node, self.policy.health.timeout);
        let is_still_here =
            |node: &&Node| node.pool().is_none_or(|pool| Some(&pool) == self.pool()) && node.took(&id).is_some();
        let Some(node) = self.whole_peer(name)?.as_ref().filter(is_still_here) else {
            return self.drop_soak(proof, name, "that node has left the pool");
        };
        let Some(since) = self.dead_since(node) else { return Ok(()) };
        if self.has_reached(after(since, timeout)) {
            return self.fail_soak(proof, name, &format!("this lasted for health.timeout: {NOT_READY}"));
        }
        let symptom = Symptom::new(name, self.now.shared(), NOT_READY, None);
        self.edit_record(|record| {
            record
                .open_soak_mut(&id, name)
                .into_iter()
                .for_each(|soak| _ = soak.trouble.get_or_insert(NOT_READY.into()));
            record.change_watch(&id, |watch| watch.note_with(symptom));
        })
    }

    /// Each Node that is down is read once, to learn which rounds it had.
    pub fn note_dead_peers(&mut self) -> Flow<()> {
        let (record, now) = (self.record()?, self.now.shared());
        let is_unknown = |name: &NodeName| record.open_watches(now).any(|watch| !watch.knows(name));
        if record.open_watches(now).next().is_none() {
            return Ok(());
        }
        let down = self.others_down()?;
        self.view.memory.watch.peers_seen_down.retain(|name| down.contains(name));
        for name in down.into_iter().filter(is_unknown) {
            if self.memory.watch.peers_seen_down.contains(&name) {
                continue;
            }
            if let Some(node) =
                self.whole_peer(&name)?.as_ref().filter(|node| !node.is_ready() && !is_down_by_plan(node))
            {
                let Some(since) = self.dead_since(node) else { continue };
                self.edit_record(|record| {
                    for watch in record.watches.iter_mut().filter(|watch| watch.began <= since) {
                        match watch.includes(node.took(&watch.id)) {
                            true => watch.note_with(Symptom::new(&name, now, NOT_READY, None)),
                            false => watch.note_without(&name),
                        }
                    }
                })?;
            }
            self.view.memory.watch.peers_seen_down.insert(name);
        }
        Ok(())
    }
}
