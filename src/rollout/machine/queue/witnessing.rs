//! What only its peers can say of a node with a new round: that it has died or gone, and that its broken DaemonSet is as
//! broken without the round. The queue does this, since it is about to take the same round.

use crate::rollout::{
    cluster::{Life, Node, Pod},
    machine::{Flow, Pass},
    names::NodeName,
    pool::{Proven, Soak, Symptom},
    status::Wait,
    time::after,
};
use std::time::Duration;

/// For the first two in the queue. The rest stand in if those are dead.
const READ_PEERS_EVERY: Duration = Duration::from_secs(45);
const STAND_IN_EVERY: Duration = Duration::from_secs(10 * 60);
const NOT_READY: &str = "its Node is not Ready";

impl Pass<'_> {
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
        for watch in self.record()?.open_watches(self.now.shared()).filter(|watch| !me.has_taken(&watch.id)) {
            for owner in watch.with.iter().filter_map(|symptom| symptom.owner.as_ref()) {
                let is_broken = |pod: &Pod| pod.owner.as_ref() == Some(owner) && pod.life == Life::Alive && !pod.ready;
                if me.is_ready() && self.pods()?.iter().any(is_broken) {
                    self.edit_record(|record| {
                        record.change_watch(&watch.id, |it| _ = it.broken_anyway.insert(owner.clone()))
                    })?;
                }
            }
        }
        Ok(())
    }

    fn check_first_node(&self, proof: &Proven, soak: &Soak) -> Flow<()> {
        let (id, name, timeout) = (proof.id(), &soak.node, self.policy.health.timeout);
        let is_still_here =
            |node: &&Node| node.pool().is_none_or(|pool| Some(&pool) == self.pool()) && node.has_taken(&id);
        let Some(node) = self.whole_peer(name)?.as_ref().filter(is_still_here) else {
            return self.drop_soak(proof, name, "that node has left the pool");
        };
        let Some(since) = node.not_ready_since(self.now.shared()) else {
            let is_overdue = self.has_reached(after(soak.due, timeout));
            return if is_overdue { self.drop_soak(proof, name, "it is silent or out of service") } else { Ok(()) };
        };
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
            // An autoscaler removes a node for reasons of its own.
            let node = self.whole_peer(&name)?.as_ref().filter(|node| !node.is_being_deleted);
            if let Some((node, since)) = node.and_then(|node| Some((node, node.not_ready_since(now)?))) {
                self.edit_record(|record| {
                    for watch in record.watches.iter_mut().filter(|watch| watch.began <= since) {
                        match node.has_taken(&watch.id) {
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
