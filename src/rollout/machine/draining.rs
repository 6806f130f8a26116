//! Emptying the node, in waves. Every pass goes through all the waves again, so whatever reaches the end has seen an
//! empty node in the facts of that same pass.

use super::{Action, Flow, POLL, Pass, act, checkpoint::Verdict};
use crate::rollout::{
    drain::{Eviction, Removal, Treatment, is_volume},
    footprint::Edit,
    notice::Topic,
    objects::{Life, Pod},
    policy::Checkpoint,
    state::{Company, DrainStep, Hold, Retry, Stage},
    target::Kind,
    text::few,
    time::show_duration,
    wait::Wait,
};
use std::{collections::BTreeSet, time::Duration};

impl Pass<'_> {
    pub(super) fn draining(&mut self, hold: &Hold, step: DrainStep) -> Flow {
        self.confirm_right_of_way(hold)?;
        if !self.memory.offer.has_ready(&hold.work.id) {
            self.confirm_still_wanted(hold)?;
        }
        if hold.work.kind != Kind::LivePackages {
            if step == DrainStep::BeforeDrain {
                self.pass(hold, Checkpoint::BeforeDrain, DrainStep::Cordon)?;
            }
            if hold.company == Company::Peers {
                self.cordon(hold, step)?;
                self.empty_node(hold)?;
            }
            if step <= DrainStep::BeforeReboot && self.is_attended(hold, Checkpoint::BeforeReboot) {
                self.reach(hold, DrainStep::BeforeReboot)?;
                self.pass(hold, Checkpoint::BeforeReboot, DrainStep::LastLook)?;
            }
        }
        self.commit(hold)
    }

    fn pass(&mut self, hold: &Hold, checkpoint: Checkpoint, next: DrainStep) -> Flow<()> {
        match self.checkpoint(hold, checkpoint)? {
            Verdict::Unattended => Ok(()),
            Verdict::Passed => self.reach(hold, next),
            Verdict::Refused(reason) => self.give_way(hold, reason, Retry::LATER),
        }
    }

    pub(super) fn reach(&self, hold: &Hold, next: DrainStep) -> Flow<()> {
        match hold.stage {
            Stage::Draining { step } if step < next => self.enter(hold, Stage::Draining { step: next }),
            _ => Ok(()),
        }
    }

    fn cordon(&mut self, hold: &Hold, step: DrainStep) -> Flow<()> {
        let node = self.node()?;
        if step <= DrainStep::Cordon {
            if node.cordoned_by_admin() && !self.policy.upgrade_cordoned {
                return self.give_way(hold, "someone else cordoned it", Retry::AtOnce);
            }
            self.edit_node(Edit::default().close_checkpoint(node).take_out(node))?;
            self.reach(hold, DrainStep::Cordoned)?;
        }
        if !node.cordoned {
            return self.give_way(hold, "someone uncordoned it during the drain", Retry::LATER);
        }
        if step == DrainStep::Cordoned && !self.has_lasted(hold, self.policy.drain.load_balancer_delay) {
            return self.wait(Wait::LoadBalancers);
        }
        Ok(())
    }

    /// Returns only if no pod is left that should have gone.
    pub(super) fn empty_node(&mut self, hold: &Hold) -> Flow<()> {
        let (policy, pods) = (&self.policy.drain, self.pods()?);
        self.memory.drain.observe(pods, policy, self.now.uptime);
        let blocking = policy.pods(pods, Treatment::Block);
        if !blocking.is_empty() {
            let wait = Wait::BlockingPods(names(&blocking));
            return self.abandon(hold, format!("it has to wait for {wait}"), Retry::AtOnce, wait);
        }
        let (ending, working): (Vec<_>, Vec<_>) =
            policy.pods(pods, Treatment::Wait).into_iter().partition(|pod| pod.life == Life::Terminating);
        if !working.is_empty() {
            self.reach(hold, DrainStep::Jobs)?;
            let wait = Wait::Jobs(names(&working));
            return self.time_out(hold, ("drain.wait-timeout", policy.wait_timeout), wait, &[]);
        }

        let (mut clients, last) = (policy.pods(pods, Treatment::Evict), policy.pods(pods, Treatment::Last));
        clients.extend(ending);
        // Some budgets open only once the other pods have left, so now and then everything is tried again.
        if let Some(backoff) = self.state.backoff.as_ref().filter(|backoff| backoff.attempts % 4 != 0) {
            let stubborn = |pod: &&&Pod| backoff.stubborn.contains(pod.family());
            let first = clients.iter().filter(stubborn).map(|pod| (*pod, Removal::Evict));
            // What has to go last cannot be evicted early, but it can be asked.
            let asked = last.iter().filter(stubborn).filter(|_| !policy.force).map(|pod| (*pod, Removal::Probe));
            self.remove(hold, DrainStep::Stubborn, first.chain(asked).collect())?;
        }
        for (step, wave, staying) in [(DrainStep::Clients, &clients, &last[..]), (DrainStep::Last, &last, &[])] {
            self.remove(hold, step, wave.iter().map(|pod| (*pod, Removal::Evict)).collect())?;
            self.await_ends(wave)?;
            self.await_unmounts(hold, staying)?;
        }
        self.memory.drain.unmounting_since = None;
        Ok(())
    }

    /// Returns once every pod's removal has been accepted.
    fn remove(&mut self, hold: &Hold, step: DrainStep, mut pods: Vec<(&Pod, Removal)>) -> Flow<()> {
        let drain = &self.memory.drain;
        pods.retain(|(pod, removal)| {
            !(drain.ending.contains_key(&pod.uid) || *removal == Removal::Probe && drain.probed.contains(&pod.uid))
        });
        if pods.is_empty() {
            return Ok(());
        }
        self.reach(hold, step)?;
        if let Some((pod, _)) = pods.iter().find(|(pod, _)| drain.keeps_returning(pod)) {
            if self.policy.drain.force {
                pods.retain(|(pod, _)| !drain.keeps_returning(pod));
                return self.remove(hold, step, pods);
            }
            let reason = format!("pod {} tolerates the cordon and keeps coming back", pod.id);
            let retry = Retry::Later { stubborn: BTreeSet::from([pod.family().clone()]) };
            return self.abandon(hold, reason.clone(), retry, Wait::Eviction(reason));
        }
        let limit = self.policy.drain.timeout;
        let timed_out = self.has_lasted(hold, limit);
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
            if (forcing || !timed_out || hold.stage == Stage::Rebooting) && self.has_uptime(retry_at) {
                due.push(eviction(if forcing { Removal::Delete } else { removal }));
            }
        }
        if !due.is_empty() {
            return act(Action::Remove(due));
        }
        let wait = Wait::Eviction(few(refusals));
        if self.policy.drain.force {
            return self.wait(wait);
        }
        self.time_out(hold, ("drain.timeout", limit), wait, &pods.iter().map(|(pod, _)| *pod).collect::<Vec<_>>())
    }

    fn await_ends(&mut self, pods: &[&Pod]) -> Flow<()> {
        let grace = self.policy.drain.grace_period;
        let mut ending = Vec::new();
        for pod in pods {
            let Some(&since) = self.memory.drain.ending.get(&pod.uid) else { continue };
            if !self.has_uptime(since + grace) {
                ending.push(*pod);
            } else if self.memory.drain.overstayed.insert(pod.uid.clone()) {
                let text = format!("Pod {} has not ended within {}; going on without it", pod.id, show_duration(grace));
                self.memory.notices.insert(Topic::PodOverstayed.says(text));
            }
        }
        if ending.is_empty() {
            return Ok(());
        }
        self.memory.drain.unmounting_since = None;
        self.wait(Wait::PodsEnding(names(&ending)))
    }

    /// The volumes of pods that stay, or that leave `later`, are not waited for.
    fn await_unmounts(&mut self, hold: &Hold, later: &[&Pod]) -> Flow<()> {
        let mut mounted: Vec<_> = self.node()?.volumes_in_use.iter().collect();
        if !mounted.is_empty() {
            let stays = self.policy.drain.pods(self.pods()?, Treatment::Stay);
            let staying = stays.iter().chain(later).filter(|pod| pod.life != Life::Finished);
            let claims: BTreeSet<_> = staying.flat_map(|pod| pod.claims.iter().cloned()).collect();
            if !claims.is_empty() {
                let handles = self.volume_handles(claims.into_iter().collect())?;
                mounted.retain(|name| !handles.iter().any(|handle| is_volume(name, handle)));
            }
        }
        // Network file systems are not in `volumesInUse`, and a pod is shown as finished before they are unmounted.
        let finished = self.pods()?.iter().filter(|pod| pod.life == Life::Finished).map(|pod| &pod.uid);
        let mut departed: BTreeSet<_> = finished.chain(self.memory.drain.ending.keys()).collect();
        departed.retain(|uid| later.iter().all(|pod| pod.uid != **uid));
        if !departed.is_empty() {
            mounted.extend(self.mounts()?.iter().filter(|(uid, _)| departed.contains(uid)).map(|(_, volume)| volume));
        }
        if mounted.is_empty() {
            return Ok(());
        }
        let wait = Wait::Volumes(few(mounted));
        let since = *self.memory.drain.unmounting_since.get_or_insert(self.now.uptime);
        if !self.has_uptime(since + self.policy.drain.volume_timeout) {
            return self.poll(wait, POLL);
        }
        if self.policy.drain.force {
            return Ok(());
        }
        self.abandon(hold, format!("drain.volume-timeout passed while waiting for {wait}"), Retry::LATER, wait)
    }

    pub(super) fn time_out<T>(
        &mut self,
        hold: &Hold,
        (setting, limit): (&str, Duration),
        wait: Wait,
        stubborn: &[&Pod],
    ) -> Flow<T> {
        if !self.has_lasted(hold, limit) {
            return self.wait(wait);
        }
        let retry = Retry::Later { stubborn: stubborn.iter().map(|pod| pod.family().clone()).collect() };
        self.abandon(hold, format!("{setting} passed while waiting for {wait}"), retry, wait)
    }

    /// Gives way, unless a reboot may have been requested. Then all that is left is to wait.
    pub(super) fn abandon<T>(&mut self, hold: &Hold, reason: String, retry: Retry, wait: Wait) -> Flow<T> {
        if hold.stage == Stage::Rebooting { self.hold_back(hold, wait) } else { self.give_way(hold, reason, retry) }
    }
}

fn names(pods: &[&Pod]) -> String {
    few(pods.iter().map(|pod| &pod.id))
}
