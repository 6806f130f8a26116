//! Emptying the node, in waves. Every pass goes through all the waves again, so whatever reaches the end has seen an
//! empty node in the facts of that same pass.

use super::checkpoint::Verdict;
use crate::rollout::{
    cluster::{Life, Pod},
    machine::{Action, Flow, Pass, Step, act},
    node::{DrainMode, DrainStep, Eviction, ROUND, Removal, Retry, Stage, Treatment, Turn},
    observe::Query,
    policy::Checkpoint,
    status::{Topic, Wait},
    text::few,
    time::show_duration,
};
use std::{collections::BTreeSet, time::Duration};

impl Pass<'_> {
    pub fn draining(&mut self, turn: &Turn, step: DrainStep) -> Flow {
        self.confirm_right_of_way(turn)?;
        if !self.inputs.offer.has_ready(&turn.work.id) {
            self.confirm_still_wanted(turn)?;
        }
        self.publish_list(turn)?;
        if turn.work.drains() {
            if step == DrainStep::BeforeDrain {
                self.pass_checkpoint(turn, Checkpoint::BeforeDrain, DrainStep::Cordon)?;
            }
            if turn.drain_mode == DrainMode::Peers {
                self.cordon(turn, step)?;
                self.empty_node(turn)?;
            }
            if step <= DrainStep::BeforeReboot && self.is_attended(turn, Checkpoint::BeforeReboot) {
                self.advance_to(turn, DrainStep::BeforeReboot)?;
                self.pass_checkpoint(turn, Checkpoint::BeforeReboot, DrainStep::FinalCheck)?;
            }
        }
        self.finish_drain(turn)
    }

    fn pass_checkpoint(&mut self, turn: &Turn, checkpoint: Checkpoint, next: DrainStep) -> Flow<()> {
        match self.checkpoint(turn, checkpoint)? {
            Verdict::Unattended => Ok(()),
            Verdict::Passed => self.advance_to(turn, next),
            Verdict::Refused(reason) => self.stop_to_retry(turn, reason, Retry::LATER),
        }
    }

    pub fn advance_to(&self, turn: &Turn, next: DrainStep) -> Flow<()> {
        match turn.stage {
            Stage::Draining { step } if step < next => self.enter(turn, Stage::Draining { step: next }),
            _ => Ok(()),
        }
    }

    fn cordon(&mut self, turn: &Turn, step: DrainStep) -> Flow<()> {
        let node = self.node()?;
        if step <= DrainStep::Cordon {
            if self.minds_cordon(node, &turn.work) {
                return self.stop_to_retry(turn, "someone else cordoned it", Retry::AtOnce);
            }
            self.edit_node(|edit, node| edit.close_checkpoint(node).take_out(node))?;
            self.advance_to(turn, DrainStep::Cordoned)?;
        }
        if !node.cordoned {
            return self.stop_to_retry(turn, "someone uncordoned it during the drain", Retry::LATER);
        }
        if step == DrainStep::Cordoned && !self.has_lasted(turn, self.policy.drain.load_balancer_delay) {
            return self.wait(Wait::LoadBalancers);
        }
        Ok(())
    }

    /// Returns only if no pod is left that should have gone.
    pub fn empty_node(&mut self, turn: &Turn) -> Flow<()> {
        let (policy, pods) = (&self.policy.drain, self.pods()?);
        self.view.memory.drain.observe(pods, policy, self.now.uptime);
        if let Some(wait) = self.blocking_pods(pods) {
            return self.abandon(turn, format!("it has to wait for {wait}"), Retry::AtOnce, wait);
        }
        let (ending, working): (Vec<_>, Vec<_>) =
            policy.pods(pods, Treatment::Wait).into_iter().partition(|pod| pod.life == Life::Terminating);
        if !working.is_empty() {
            self.advance_to(turn, DrainStep::Jobs)?;
            self.record_departing_pods(turn)?;
            self.park(turn)?;
            let wait = Wait::Jobs(names(&working));
            return self.time_out(turn, ("drain.wait-timeout", policy.wait_timeout), wait, &[]);
        }

        self.unpark(turn)?;

        let (mut clients, last) = (self.wave(pods, Treatment::Evict), self.wave(pods, Treatment::Last));
        self.record_departing_pods(turn)?;
        self.surge(turn)?;
        clients.extend(ending);
        // Some budgets open only once the other pods have left, so now and then everything is tried again.
        if let Some(backoff) = self.state.backoff.as_ref().filter(|backoff| backoff.attempts % 4 != 0) {
            let refused = |pod: &&&Pod| backoff.refused.contains(pod.family());
            let first = clients.iter().filter(refused).map(|pod| (*pod, Removal::Evict));
            // What has to go last cannot be evicted early, but it can be asked.
            let asked = last.iter().filter(refused).filter(|_| !policy.force).map(|pod| (*pod, Removal::Probe));
            self.remove(turn, DrainStep::RefusedBefore, first.chain(asked).collect())?;
        }
        for (step, wave, staying) in [(DrainStep::Clients, &clients, &last[..]), (DrainStep::Last, &last, &[])] {
            self.remove(turn, step, wave.iter().map(|pod| (*pod, Removal::Evict)).collect())?;
            self.await_ends(wave)?;
            self.await_unmounts(turn, staying)?;
        }
        Ok(())
    }

    fn wave<'p>(&mut self, pods: &'p [Pod], treatment: Treatment) -> Vec<&'p Pod> {
        let mut wave = self.policy.drain.pods(pods, treatment);
        for pod in wave.iter().filter(|pod| self.view.memory.drain.leaves_running(pod, pods)) {
            let text = format!("Pod {} tolerates the cordon and has come back, so it stays through the reboot", pod.id);
            self.notices.insert(Topic::PodLeft.says(text));
        }
        wave.retain(|pod| pod.life != Life::Alive || !self.memory.drain.left_running.contains(&pod.uid));
        wave
    }

    /// Returns once every pod's removal has been accepted.
    fn remove(&mut self, turn: &Turn, step: DrainStep, mut pods: Vec<(&Pod, Removal)>) -> Flow<()> {
        let drain = &self.memory.drain;
        pods.retain(|(pod, removal)| {
            !(drain.ending.contains_key(&pod.uid) || *removal == Removal::Probe && drain.probed.contains(&pod.uid))
        });
        if pods.is_empty() {
            return Ok(());
        }
        self.advance_to(turn, step)?;
        if let Some((pod, _)) = pods.iter().find(|(pod, _)| drain.keeps_returning(pod)) {
            if self.policy.drain.force {
                pods.retain(|(pod, _)| !drain.keeps_returning(pod));
                return self.remove(turn, step, pods);
            }
            let reason = format!("pod {} keeps coming back in spite of the cordon", pod.id);
            let retry = Retry::Later { refused: BTreeSet::from([pod.family().clone()]) };
            return self.abandon(turn, reason.clone(), retry, Wait::Eviction(reason));
        }
        // A migration is work that finishes, and a machine's other pods are refused until it has.
        let policy = &self.policy.drain;
        let is_long = !drain.migrating.is_empty() && policy.wait_timeout > policy.timeout;
        let limit = if is_long {
            ("drain.wait-timeout", policy.wait_timeout)
        } else {
            let migrated = drain.migrated_at.map(|at| self.elapsed(turn).saturating_sub(self.now.uptime - at));
            ("drain.timeout", migrated.unwrap_or_default() + policy.timeout)
        };
        let only_migrates = pods.iter().all(|(pod, _)| drain.migrating.contains(&pod.uid));
        let timed_out = self.has_lasted(turn, limit.1);
        let (mut due, mut refusals) = (Vec::new(), Vec::new());
        for &(pod, removal) in &pods {
            let eviction = |removal| Eviction { pod: pod.id.clone(), uid: pod.uid.clone(), removal };
            let Some((refusal, retry_at)) = self.memory.drain.refused.get(&pod.uid).cloned() else {
                due.push(eviction(removal));
                continue;
            };
            refusals.push(format!("{} ({})", pod.id, refusal.reason));
            let forcing = timed_out && self.policy.drain.force;
            // Past the deadline a refusal stands, except for a node that can no longer give way.
            if (forcing || !timed_out || !turn.stage.can_stop()) && self.has_uptime(retry_at) {
                due.push(eviction(if forcing { Removal::Delete } else { removal }));
            }
        }
        if !due.is_empty() {
            self.require_recent_stops()?;
            return act(Action::Remove(due));
        }
        let pods: Vec<_> = pods.iter().map(|(pod, _)| *pod).collect();
        let wait = if only_migrates { Wait::Migration(names(&pods)) } else { Wait::Eviction(few(refusals)) };
        if self.policy.drain.force {
            return self.wait(wait);
        }
        self.time_out(turn, limit, wait, &pods)
    }

    /// Evictions go out in short rounds, and each begins by looking for a pause.
    fn require_recent_stops(&self) -> Flow<()> {
        let stops = vec![Query::Lease, Query::Node, Query::Policy];
        let is_old = |query| self.facts.time_of(query).is_some_and(|time| time.answered + ROUND <= self.now.uptime);
        if stops.iter().any(is_old) { Err(Step::Reread(stops)) } else { Ok(()) }
    }

    fn await_ends(&mut self, pods: &[&Pod]) -> Flow<()> {
        let mut ending = Vec::new();
        for pod in pods {
            let Some(&since) = self.memory.drain.ending.get(&pod.uid) else { continue };
            let grace = self.policy.drain.grace_for(pod.grace);
            if !self.has_uptime(since + grace) {
                ending.push(*pod);
            } else if self.view.memory.drain.overstayed.insert(pod.uid.clone()) {
                let text = format!("Pod {} has not ended within {}; going on without it", pod.id, show_duration(grace));
                self.notices.insert(Topic::PodOverstayed.says(text));
            }
        }
        if ending.is_empty() {
            return Ok(());
        }
        self.wait(Wait::PodsEnding(names(&ending)))
    }

    pub fn time_out<T>(
        &mut self,
        turn: &Turn,
        (setting, limit): (&str, Duration),
        wait: Wait,
        refused: &[&Pod],
    ) -> Flow<T> {
        if !self.has_lasted(turn, limit) {
            self.gives_up_in = Some(limit - self.elapsed(turn));
            return self.wait(wait);
        }
        let retry = Retry::Later { refused: refused.iter().map(|pod| pod.family().clone()).collect() };
        self.abandon(turn, format!("{setting} passed while waiting for {wait}"), retry, wait)
    }

    /// Gives way, unless a reboot may have been requested or the node is handed over. Then all that is left is to wait.
    pub fn abandon<T>(&mut self, turn: &Turn, reason: String, retry: Retry, wait: Wait) -> Flow<T> {
        if turn.stage.can_stop() { self.stop_to_retry(turn, reason, retry) } else { self.delay_reboot(turn, wait) }
    }
}

fn names(pods: &[&Pod]) -> String {
    few(pods.iter().map(|pod| &pod.id))
}
