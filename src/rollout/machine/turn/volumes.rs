//! Waiting for volumes to unmount, so that no reboot and no departing storage pod cuts one off.

use crate::rollout::{
    cluster::{Life, Pod},
    machine::{Flow, Pass},
    node::{Departing, Retry, Treatment, Turn, is_staged_as, is_volume},
    observe::Mount,
    status::{Topic, Wait},
    text::few,
    view::POLL,
};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum User {
    /// No pod that this turn knows of. A kubelet can list such a volume until it restarts.
    Nobody,
    DepartedPod,
}

impl<'a> Pass<'a> {
    fn stays(&self, pod: &Pod) -> bool {
        let is_left = self.memory.drain.left_running.contains(&pod.uid);
        pod.life != Life::Finished && (is_left || self.policy.drain.treatment(pod) == Treatment::Stay)
    }

    fn handles_of(&self, pods: &[&Pod]) -> Flow<&'a [String]> {
        let claims: BTreeSet<_> = pods.iter().flat_map(|pod| pod.claims.iter().cloned()).collect();
        let is_staged = |mount: &Mount| matches!(mount, Mount::Staged(_));
        if claims.is_empty() || self.node()?.volumes_in_use.is_empty() && !self.mounts()?.iter().any(is_staged) {
            return Ok(&[]);
        }
        Ok(self.volume_handles(claims.into_iter().collect())?)
    }

    /// The turn's record of departing pods, with any that it lacks.
    pub fn with_departing_pods(&self, turn: &Turn) -> Flow<Option<Departing>> {
        let Some(mut departing) = turn.departing.clone() else { return Ok(None) };
        let new: Vec<_> = self.pods()?.iter().filter(|pod| !self.stays(pod) && !departing.has_pod(&pod.uid)).collect();
        departing.add(&new, self.handles_of(&new)?);
        Ok(Some(departing))
    }

    pub fn record_departing_pods(&self, turn: &Turn) -> Flow<()> {
        let departing = self.with_departing_pods(turn)?;
        if departing == turn.departing { Ok(()) } else { self.save_turn(Turn { departing, ..turn.clone() }) }
    }

    /// All but the volumes of pods that stay, or that leave `later`.
    fn mounted(&self, turn: &Turn, later: &[&Pod]) -> Flow<BTreeMap<&'a String, User>> {
        let staying: Vec<_> = self.pods()?.iter().filter(|pod| self.stays(pod)).chain(later.iter().copied()).collect();
        let user = |had_it: &dyn Fn(&Departing) -> bool| match turn.departing.as_ref().is_none_or(had_it) {
            true => User::DepartedPod,
            false => User::Nobody,
        };
        let handles = self.handles_of(&staying)?;
        let mut mounted = BTreeMap::new();
        for name in &self.node()?.volumes_in_use {
            if !handles.iter().any(|handle| is_volume(name, handle)) {
                mounted.insert(name, user(&|departing| departing.may_have_volume(name)));
            }
        }
        // Network file systems are not in `volumesInUse`, and a pod is gone before they are unmounted.
        for mount in self.mounts()? {
            let (name, user) = match mount {
                Mount::OfPod(uid, _) if staying.iter().any(|pod| pod.mounts_under() == uid) => continue,
                Mount::OfPod(uid, name) => (name, user(&|departing| departing.has_pod(uid))),
                Mount::Staged(hash) if handles.iter().any(|handle| is_staged_as(hash, handle)) => continue,
                Mount::Staged(hash) => (hash, user(&|departing| departing.may_have_staged(hash))),
            };
            let known = mounted.entry(name).or_insert(user);
            *known = user.max(*known);
        }
        Ok(mounted)
    }

    pub fn await_unmounts(&mut self, turn: &Turn, later: &[&Pod]) -> Flow<()> {
        let (mounted, policy) = (self.mounted(turn, later)?, &self.policy.drain);
        let (mut awaited, uptime) = (Vec::new(), self.now.uptime);
        for (&name, &user) in &mounted {
            let since = *self.view.memory.drain.unmounting.entry(name.clone()).or_insert(uptime);
            if !self.has_uptime(since + policy.volume_timeout) {
                awaited.push(name);
            } else if user == User::DepartedPod && !policy.force {
                let wait = Wait::Volumes(few(mounted.keys()));
                let reason = format!("drain.volume-timeout passed while waiting for {wait}");
                return self.abandon(turn, reason, Retry::LATER, wait);
            } else if self.view.memory.drain.left_mounted.insert(name.clone()) {
                let why = if user == User::Nobody { "no evicted pod had it" } else { "drain.force is on" };
                let text = format!("Volume {name} is still in use; going on, since {why}");
                self.notices.insert(Topic::VolumeLeft.says(text));
            }
        }
        if awaited.is_empty() { Ok(()) } else { self.poll(Wait::Volumes(few(awaited)), POLL) }
    }
}
