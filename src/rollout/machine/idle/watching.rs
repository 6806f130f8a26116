//! After its turn a node goes on judging itself. A first node gives its soak's verdict, and any node tells the pool of
//! trouble. A healthy one that is not in a soak writes nothing.

use crate::rollout::{
    cluster::{Life, OwnerKind, Pod, any_matches},
    machine::{Flow, Pass, save},
    names::{NodeName, TargetId},
    node::{Baseline, Cause, GRACE, OnWatch, Problem, State, WatchedRound},
    observe::WatchMemory,
    pool::{Proven, Soak, Symptom, Watch, stagger},
    status::Topic,
    time::{MINUTE, after, between},
};
use std::{collections::BTreeSet, time::Duration};

/// One power cut fails nothing.
const MOST_TROUBLES: u32 = 3;
/// So many restarts within this time are a crash loop.
const CRASH_LOOP: (usize, Duration) = (3, Duration::from_secs(20 * 60));
/// The most of a soak that a restart of the daemon can lose.
const COUNT_EVERY: Duration = Duration::from_secs(5 * 60);
/// They cannot be watched, and each read is a request.
const READ_SLICES_EVERY: Duration = Duration::from_secs(2 * 60);

impl Pass<'_> {
    pub fn watch_own_health(&mut self) -> Flow<()> {
        let (me, record) = (&self.node()?.name, self.record()?);
        let watch = self.state.watch.as_deref().filter(|watch| Some(&watch.pool) == self.pool());
        let is_lost = |id: &TargetId| watch.and_then(|watch| watch.round(id)).is_none();
        if let Some((proof, _)) = record.open_soaks().find(|(proof, soak)| soak.node == *me && is_lost(&proof.id())) {
            self.drop_soak(proof, me, "it no longer knows how it was before its turn")?;
        }
        self.tell_of_crash(watch)?;
        let mut next = watch.cloned();
        if let Some(next) = &mut next {
            next.rounds.retain(|round| record.open_soak(&round.id, me).is_some() || !self.has_reached(round.until));
        }
        next.take_if(|next| next.rounds.is_empty());
        if let Some(next) = &mut next {
            self.look(next)?;
        }
        if next.as_ref() != self.state.watch.as_deref() {
            return save(State { watch: next.map(Box::new), ..self.state.clone() });
        }
        for (watch, round) in watch.into_iter().flat_map(|watch| watch.rounds.iter().map(move |round| (watch, round))) {
            self.tell_of_trouble(watch, round)?;
            self.judge_soak(watch, round)?;
        }
        Ok(())
    }

    /// Notes in `watch` how the node is now. It reads all that it needs before it changes memory.
    fn look(&mut self, watch: &mut OnWatch) -> Flow<()> {
        let (node, record, uptime) = (self.node()?, self.record()?, self.now.uptime);
        let excuses = watch.rounds.iter().filter_map(|round| record.watch(&round.id));
        let excused: BTreeSet<_> = excuses.flat_map(Watch::excused).collect();
        watch.forget_trouble_of(&excused);
        let says_nothing = |pod: &Pod| {
            let is_excused = pod.owner.as_ref().is_some_and(|owner| excused.contains(owner));
            is_excused || watch.baseline.is_rolled_out(pod) || pod.life == Life::Terminating
        };
        let is_judged = |pod: &&Pod| pod.is_owned_by(OwnerKind::Static) || pod.is_tied_to_node() && !says_nothing(pod);
        let pods: Vec<_> = self.pods()?.iter().filter(is_judged).cloned().collect();
        let WatchMemory { slices_read, trouble_since, .. } = self.memory.watch;
        let reads_slices = trouble_since.is_some() || slices_read.is_none_or(|read| read + READ_SLICES_EVERY <= uptime);
        let mut baseline = watch.baseline.clone();
        if baseline.has_other_daemon_sets(self.pods()?) {
            (baseline.devices, baseline.slices) = Default::default();
        }
        let slices = if reads_slices { self.slices_for(&baseline)? } else { None };
        let verdict = self.judge(&baseline, &pods, slices)?;
        let reboot = watch.has_rebooted.then(|| self.reboot_outside_turn()).transpose()?;
        let is_soaking = watch.rounds.iter().any(|round| record.open_soak(&round.id, &node.name).is_some());

        let crash_loop = self.crash_loop(&watch.baseline, &pods);
        let memory = &mut self.view.memory.watch;
        memory.slices_read = if reads_slices { Some(uptime) } else { slices_read };
        watch.has_rebooted = false;
        if let Some(problem) = reboot.or(crash_loop) {
            memory.trouble_since.get_or_insert(uptime);
            memory.healthy_since = None;
            watch.note_trouble(problem);
            return Ok(());
        }
        if let Err(problem) = verdict {
            let since = *memory.trouble_since.get_or_insert(uptime);
            if watch.trouble.is_none() && self.has_uptime(since + GRACE) {
                watch.note_trouble(problem);
            } else if watch.trouble.is_some() {
                watch.trouble = Some(problem);
            }
            self.view.memory.watch.healthy_since.take_if(|_| watch.trouble.is_some());
            return Ok(());
        }
        let since = *memory.healthy_since.get_or_insert(uptime);
        if watch.trouble.is_some() && !self.has_uptime(since + self.policy.health.settle) {
            return Ok(());
        }
        let memory = &mut self.view.memory.watch;
        (watch.trouble, memory.trouble_since) = (None, None);
        if node.cordoned {
            memory.healthy_since = None;
        } else if is_soaking && since + COUNT_EVERY <= uptime {
            watch.rounds.iter_mut().for_each(|round| round.healthy_for += uptime - since);
            memory.healthy_since = Some(uptime);
        }
        Ok(())
    }

    fn reboot_outside_turn(&self) -> Flow<Problem> {
        if self.inputs.was_shut_down {
            return Ok(Problem { text: "someone has rebooted it".into(), cause: Cause::Admin });
        }
        Ok(self.with_last_crash("it has rebooted by itself")?.into())
    }

    /// A pod that is ready between its crashes shows only by its count of restarts.
    fn crash_loop(&mut self, before: &Baseline, pods: &[Pod]) -> Option<Problem> {
        let (uptime, ignore) = (self.now.uptime, &self.policy.health.ignore);
        let restarts = &mut self.view.memory.watch.restarts;
        restarts.retain(|uid, _| pods.iter().any(|pod| pod.uid == *uid));
        let mut found = None;
        for pod in pods.iter().filter(|pod| !any_matches(ignore, &pod.labels)) {
            let Some(owner) = pod.owner.as_ref().filter(|owner| before.node_pods.contains(owner)) else { continue };
            let (count, times) = restarts.entry(pod.uid.clone()).or_insert((pod.restarts, Vec::new()));
            times.retain(|time| uptime < *time + CRASH_LOOP.1);
            times.extend((std::mem::replace(count, pod.restarts) < pod.restarts).then_some(uptime));
            if times.len() >= CRASH_LOOP.0 {
                times.clear();
                found =
                    Some(Problem { text: format!("pod {} keeps crashing", pod.id), cause: Cause::Pod(owner.clone()) });
            }
        }
        found
    }

    /// A crash without a round counts in that round's favour.
    fn tell_of_crash(&mut self, own: Option<&OnWatch>) -> Flow<()> {
        let Some(crashed) = self.memory.watch.crashed else { return Ok(()) };
        let me = self.node()?;
        self.edit_record(|record| {
            let took = |id: &TargetId| me.took(id).max(own.and_then(|own| Some(own.round(id)?.taken)));
            let others =
                record.watches.iter_mut().filter(|watch| !watch.includes(took(&watch.id)) && crashed < watch.until);
            others.for_each(|watch| watch.note_without(&me.name));
        })?;
        self.view.memory.watch.crashed = None;
        Ok(())
    }

    fn tell_of_trouble(&self, own: &OnWatch, round: &WatchedRound) -> Flow<()> {
        let (me, record) = (&self.node()?.name, self.record()?);
        let Some(watch) = record.watch(&round.id).filter(|watch| watch.includes(Some(round.taken))) else {
            return Ok(());
        };
        // Pods fail for reasons that all nodes share, so it takes a node without the round to compare with.
        let has_witness =
            record.queue.iter().any(|place| place.node.name != *me) && watch.has_others(record.pool_size());
        let of_pod = own.trouble.as_ref().filter(|problem| problem.owner().is_some() && has_witness);
        let Some(problem) = of_pod.or(round.last_trouble.as_ref().filter(|problem| problem.cause == Cause::Host))
        else {
            return Ok(());
        };
        let symptom = Symptom::new(me, self.now.shared(), &problem.text, problem.owner().cloned());
        self.edit_record(|record| record.change_watch(&round.id, |watch| watch.note_with(symptom)))
    }

    /// For a first node. It goes by its `rollout.soak` of the moment.
    fn judge_soak(&mut self, watch: &OnWatch, round: &WatchedRound) -> Flow<()> {
        let (me, now) = (&self.node()?.name, self.now.shared());
        let is_own = |(proof, soak): &(&Proven, &Soak)| soak.node == *me && proof.id() == round.id;
        let Some((proof, soak)) = self.record()?.open_soaks().find(is_own) else { return Ok(()) };
        let WatchMemory { healthy_since, trouble_since, .. } = self.memory.watch;
        let last = round.last_trouble.as_ref().map(|problem| Symptom::new(me, now, &problem.text, None).text);
        if let Some(last) = last.as_ref().filter(|_| round.troubles >= MOST_TROUBLES) {
            return self.fail_soak(proof, me, &format!("trouble kept coming back: {last}"));
        }
        if let Some((problem, since)) = watch.trouble.as_ref().zip(trouble_since).filter(|_| healthy_since.is_none())
            && self.has_uptime(since + self.policy.health.timeout)
        {
            return self.fail_soak(proof, me, &format!("this lasted for health.timeout: {}", problem.text));
        }
        let counted =
            round.healthy_for + healthy_since.map_or(Duration::ZERO, |since| self.now.uptime.saturating_sub(since));
        let left = self.policy.soak.saturating_sub(counted);
        // Without its policy, it cannot know how long the soak is.
        let is_healthy = healthy_since.is_some() && trouble_since.is_none() && self.unusable_policy()?.is_none();
        if is_healthy && self.has_uptime(self.now.uptime + left) {
            return self.edit_record(|record| record.pass_soak(&round.id, me, now));
        }
        let is_news = last.is_some() && soak.trouble != last;
        let due = after(now, left);
        let is_misdated = is_healthy && between(due.min(soak.due), due.max(soak.due)) > MINUTE;
        if !is_news && !is_misdated {
            return Ok(());
        }
        let text = |why| format!("The soak of {} begins again: {why}", proof.label());
        self.edit_record_saying(
            last.clone().filter(|_| is_news).map(|why| Topic::SoakRestarted.says(text(why))),
            |record| {
                if let Some(soak) = record.open_soak_mut(&round.id, me) {
                    (soak.due, soak.trouble) = (due, last.or(soak.trouble.take()));
                }
            },
        )
    }

    pub fn fail_soak(&self, proof: &Proven, node: &NodeName, why: &str) -> Flow<()> {
        let effect = if proof.update.is_some() { "it is banned" } else { "the pool has halted" };
        let text = format!("{} has failed its soak on {node}, and {effect}; {why}", proof.label());
        self.edit_record_saying(Some(Topic::SoakFailed.says(text).about(node)), |record| {
            record.fail_soak(&proof.id(), node, why, self.now.shared());
        })
    }

    pub fn drop_soak(&self, proof: &Proven, node: &NodeName, why: &str) -> Flow<()> {
        let text = format!("The soak of {} on {node} proves nothing, since {why}", proof.label());
        self.edit_record_saying(Some(Topic::Unverified.says(text).about(node)), |record| {
            record.drop_soak(&proof.id(), node)
        })
    }

    /// Every node between turns looks for this, and the one whose write goes through says it.
    pub fn hold_suspect_rounds(&self) -> Flow<()> {
        let (record, now) = (self.record()?, self.now.shared());
        // Those in the queue are about to take the round. The rest need not all write at once.
        let delay = if record.place(&self.node()?.name).is_some() {
            Duration::ZERO
        } else {
            stagger(self.identity.hash as u16)
        };
        for watch in record.open_watches(now).filter(|_| record.halt.is_none()) {
            let heard = watch.heard_by().filter(|heard| self.has_reached(after(*heard, delay))).count();
            let evidence = (heard >= 2).then(|| watch.evidence(record.pool_size(), self.policy.health.watch, now));
            let Some((reason, last)) = evidence.flatten().zip(watch.with.last()) else { continue };
            self.edit_record_saying(Some(Topic::RoundHeld.says(format!("A round is {reason}"))), |record| {
                record.halt(&last.node, &reason, now);
                record.change_watch(&watch.id, |watch| watch.answered = watch.with.len());
            })?;
        }
        Ok(())
    }
}
