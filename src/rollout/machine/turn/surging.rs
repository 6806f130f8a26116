//! Replacements for the pods that ask for one, before anything is evicted; and the way back if there are none.

use crate::rollout::{
    cluster::{Owner, Pod},
    machine::{Action, Flow, Pass, Step, act},
    node::{Direction, DrainStep, Eviction, Obstacle, REPLACED, Relabel, Removal, Retry, StrayCheck, Surge, Turn},
    observe::Query,
    status::{Topic, Wait},
    text::few,
    time::{MINUTE, SECOND},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Longer than the API server works on one request.
const LATE_WRITE: Duration = Duration::from_secs(2 * MINUTE.as_secs());
/// An uncordon before the adoption would give the unwanted replacement a place to start.
const ADOPTION: Duration = Duration::from_secs(10);

/// How long an admission webhook may by default hold up the controller, between letting a pod go and writing its status.
const STATUS_LAG: Duration = Duration::from_secs(10);

fn surge_of<'t>(turn: &'t Turn, pod: &Pod) -> Option<&'t Surge> {
    turn.surges.iter().find(|surge| surge.pods.contains(&pod.uid))
}

impl Pass<'_> {
    /// Returns once every pod that can surge has a ready replacement.
    pub fn surge(&mut self, turn: &Turn) -> Flow<()> {
        let (policy, drain) = (&self.policy.drain, &self.memory.drain);
        let is_to_go = |pod: &&Pod| {
            policy.evicts(pod) && !drain.ending.contains_key(&pod.uid) && !drain.not_surged.contains(&pod.uid)
        };
        let pods: Vec<_> = self.pods()?.iter().filter(|pod| pod.asks_to_surge()).filter(is_to_go).collect();
        let (known, new): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| surge_of(turn, pod).is_some());
        let is_back_here = |pod: &&&Pod| turn.surges.iter().any(|surge| pod.owner.as_ref() == Some(&surge.set));
        let mut awaited: Vec<_> =
            new.iter().filter(is_back_here).map(|pod| format!("{} was put on this node", pod.id)).collect();
        // Without a record of its set, a pod goes back and starts again.
        let (unowned, owned): (Vec<&Pod>, Vec<&Pod>) =
            new.iter().filter(|pod| !is_back_here(pod)).partition(|pod| pod.relabel(Direction::Back).is_some());
        self.begin_surges(turn, &owned)?;
        self.relabel(known.iter().filter_map(|pod| pod.relabel(Direction::OutOfSet)).collect())?;
        self.return_to_sets(&unowned)?;
        awaited.extend(unowned.iter().map(|pod| format!("{} (its ReplicaSet has to take it back first)", pod.id)));
        awaited.extend(self.unreplaced(turn, &known)?);
        if awaited.is_empty() {
            return Ok(());
        }
        self.advance_to(turn, DrainStep::RefusedBefore)?;
        // ReplicaSets cannot be watched.
        self.wake_within((self.elapsed(turn) / 4).clamp(SECOND / 4, 5 * SECOND));
        let wait = Wait::Surge(few(awaited));
        if self.has_lasted(turn, policy.surge_timeout) {
            let reason = format!("drain.surge-timeout passed while waiting for {wait}");
            return self.abandon(turn, reason, Retry::LATER, wait);
        }
        self.wait(wait)
    }

    /// Saves which pods will surge. The rest are left to the ordinary rules.
    fn begin_surges(&mut self, turn: &Turn, pods: &[&Pod]) -> Flow<()> {
        let mut obstacles = BTreeMap::new();
        let mut questions = Vec::new();
        for pod in pods {
            match pod.surge_question() {
                Ok(question) => questions.push(question),
                Err(obstacle) => _ = obstacles.insert(pod.uid.clone(), obstacle),
            }
        }
        if !questions.is_empty() {
            obstacles.extend(self.surge_obstacles(questions)?.clone());
        }
        let mut sets = BTreeMap::<Owner, Vec<&Pod>>::new();
        for pod in pods.iter().filter(|pod| !obstacles.contains_key(&pod.uid)) {
            pod.owner.iter().for_each(|set| sets.entry(set.clone()).or_default().push(pod));
        }
        // Pods that serve nothing have nothing to lose, and their replacements may never be ready either.
        sets.retain(|_, pods| pods.iter().any(|pod| pod.ready));
        let none = BTreeMap::new();
        let replicas = if sets.is_empty() { &none } else { self.workloads(sets.keys().cloned().collect())? };
        let mut surges = turn.surges.clone();
        for (set, pods) in sets {
            self.view.memory.drain.left_set.remove(&set);
            let pods = pods.iter().map(|pod| pod.uid.clone());
            match replicas.get(&set) {
                Some(now) => {
                    let version = now.version.clone().unwrap_or_default();
                    surges.push(Surge { set, pods: pods.collect(), ready: now.ready, version })
                }
                None => obstacles.extend(pods.map(|uid| (uid, Obstacle::NotGranted))),
            }
        }
        for (pod, obstacle) in pods.iter().filter_map(|pod| Some((pod, obstacles.get(&pod.uid)?))) {
            self.view.memory.drain.not_surged.insert(pod.uid.clone());
            self.notices
                .insert(Topic::NotSurged.says(format!("Pod {} gets no replacement first, since {obstacle}", pod.id)));
        }
        if surges == turn.surges { Ok(()) } else { self.save_turn(Turn { surges, ..turn.clone() }) }
    }

    fn unreplaced(&mut self, turn: &Turn, pods: &[&Pod]) -> Flow<Vec<String>> {
        let mut awaited = Vec::new();
        for surge in &turn.surges {
            let own: Vec<_> = pods.iter().filter(|pod| surge.pods.contains(&pod.uid)).collect();
            let has_left = |pod: &&&Pod| pod.owner.is_none() && pod.labels.contains_key(REPLACED);
            if !own.iter().all(has_left) {
                self.view.memory.drain.left_set.remove(&surge.set);
            } else if own.is_empty() || self.is_replaced(turn, surge)? {
                continue;
            }
            let refusal = |pod: &Pod| self.memory.surge.refused.get(&pod.uid).map(|(reason, _)| format!(" ({reason})"));
            awaited.extend(own.iter().map(|pod| format!("{}{}", pod.id, refusal(pod).unwrap_or_default())));
        }
        Ok(awaited)
    }

    /// The controller lets the pods go before it writes a status without them. So only a status that has changed since they
    /// were seen to leave is sure not to count them. One that does not change is believed after a while.
    fn is_replaced(&mut self, turn: &Turn, surge: &Surge) -> Flow<bool> {
        let sets: Vec<_> = turn.surges.iter().map(|surge| surge.set.clone()).collect();
        let Some((since, first)) = self.memory.drain.left_set.get(&surge.set).cloned() else {
            self.view.memory.drain.left_set.insert(surge.set.clone(), (self.now.uptime, None));
            return Err(Step::Reread(vec![Query::Workloads(sets)]));
        };
        let Some(now) = self.workloads(sets)?.get(&surge.set) else { return Ok(false) };
        // A set that is gone wants no replacement.
        let Some(version) = &now.version else { return Ok(true) };
        let first = first.unwrap_or_else(|| version.clone());
        let is_current = *version != first || *version != surge.version && self.has_uptime(since + STATUS_LAG);
        self.view.memory.drain.left_set.insert(surge.set.clone(), (since, Some(first)));
        Ok(is_current && now.ready >= surge.ready.max(1).min(now.wanted))
    }

    /// Returns once each has been done, or was refused a moment ago.
    fn relabel(&mut self, mut changes: Vec<Relabel>) -> Flow<()> {
        changes.retain(|change| {
            let retry_at = self.memory.surge.refused.get(&change.uid).map(|(_, at)| *at);
            retry_at.is_none_or(|at| self.has_uptime(at))
        });
        if changes.is_empty() { Ok(()) } else { act(Action::Relabel(changes)) }
    }

    /// Puts these pods back. One whose ReplicaSet was deleted meanwhile follows it, since nothing else would end it.
    fn return_to_sets(&mut self, pods: &[&Pod]) -> Flow<()> {
        let sets: BTreeSet<_> = pods.iter().filter_map(|pod| pod.made_by.clone()).collect();
        let none = BTreeMap::new();
        let replicas = if sets.is_empty() { &none } else { self.workloads(sets.into_iter().collect())? };
        let (orphans, rest): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| pod.has_lost_its_set(replicas));
        let mut removals = Vec::new();
        for pod in orphans {
            let retry_at = self.memory.drain.refused.get(&pod.uid).map(|(_, at)| *at);
            if !self.memory.drain.ending.contains_key(&pod.uid) && retry_at.is_none_or(|at| self.has_uptime(at)) {
                removals.push(Eviction { pod: pod.id.clone(), uid: pod.uid.clone(), removal: Removal::Collect });
            }
        }
        if !removals.is_empty() {
            return act(Action::Remove(removals));
        }
        self.relabel(rest.iter().filter_map(|pod| pod.relabel(Direction::Back)).collect())
    }

    /// The drain is over, so whatever is still out of its set goes back.
    pub fn end_surges(&mut self, turn: &Turn) -> Flow<()> {
        let knows_its_pods = turn.departing.is_some();
        if turn.surges.is_empty() && knows_its_pods {
            return Ok(());
        }
        let pods = self.own_pods()?;
        let is_out = |pod: &&Pod| {
            pod.relabel(Direction::Back).is_some() || pod.awaits_adoption() && surge_of(turn, pod).is_some()
        };
        self.return_to_sets(&pods.iter().filter(is_out).collect::<Vec<_>>())?;
        if turn.surges.is_empty() {
            return Ok(());
        }
        let unowned = pods.iter().filter(|pod| pod.awaits_adoption());
        let unowned = few(unowned.map(|pod| format!("{} is going back to its ReplicaSet", pod.id)));
        if !unowned.is_empty() && !self.has_lasted(turn, ADOPTION) {
            return self.wait(Wait::Surge(unowned));
        }
        self.view.memory.surge.check = StrayCheck::LastAt(self.now.uptime + LATE_WRITE);
        self.save_turn(Turn { surges: Vec::new(), ..turn.clone() })
    }

    /// A daemon that has lost its disk and its slot, or has been replaced by an older one, may have left some.
    pub fn return_strays_when_due(&mut self) -> Flow<()> {
        let (check, again) = (self.memory.surge.check, StrayCheck::LastAt(self.now.uptime + LATE_WRITE));
        let next = match check {
            StrayCheck::Now => again,
            StrayCheck::LastAt(due) if self.has_uptime(due) => StrayCheck::Done,
            StrayCheck::LastAt(_) | StrayCheck::Done => return Ok(()),
        };
        // A node on watch reads all its pods anyway.
        let pods = if self.state.watch.is_some() { self.pods()? } else { self.strays()? };
        let strays: Vec<_> = pods.iter().filter(|pod| pod.relabel(Direction::Back).is_some()).collect();
        let is_clear = strays.is_empty();
        self.return_to_sets(&strays)?;
        self.view.memory.surge.check = if is_clear { next } else { again };
        if is_clear {
            self.view.memory.surge.refused.clear();
        }
        Ok(())
    }
}
