//! What the next node waits for: the applications that this one evicted, and on the control plane its static pods.

use crate::rollout::{
    cluster::Pod,
    machine::{Flow, Pass},
    node::{Applications, Counts, Lag, Turn, workloads_of},
    status::{Topic, Wait},
    text::few,
};
use std::{collections::BTreeSet, time::Duration};

/// The scheduler tries a pending pod again within 10 s of an uncordon.
const ARRIVAL: Duration = Duration::from_secs(12);
/// A replacement has had the whole reboot to get an address, so after this much more it is taken not to exist.
const SCALE_DOWN_DOUBT: Duration = Duration::from_secs(120);

impl Pass<'_> {
    pub fn applications_before(&self, pods: &[Pod]) -> Flow<Applications> {
        let comes_back =
            |pod: &&Pod| self.policy.drain.evicts(pod) && pod.ready && pod.owner.is_some() && !pod.runs_to_completion;
        let leaving: Vec<_> = pods.iter().filter(comes_back).collect();
        let mut counts = Counts::default();
        let owners = workloads_of(&leaving);
        if !owners.is_empty() {
            counts.workloads = self.workloads(owners)?.clone();
        }
        let namespaces = counts.still_to_read(&leaving);
        if !namespaces.is_empty() {
            counts.budgets = self.budgets(namespaces)?.to_vec();
        }
        let namespaces = counts.still_to_read(&leaving);
        if !namespaces.is_empty() {
            counts.services = self.services(namespaces)?.clone();
        }
        Ok(Applications::new(&leaving, &counts))
    }

    fn counts_of(&self, before: &Applications) -> Flow<Counts> {
        let mut counts = Counts::default();
        let owners: Vec<_> = before.workloads.iter().map(|(owner, _)| owner.clone()).collect();
        if !owners.is_empty() {
            counts.workloads = self.workloads(owners)?.clone();
        }
        let namespaces: BTreeSet<_> = before.budgets.iter().map(|budget| budget.id.namespace.clone()).collect();
        if !namespaces.is_empty() {
            counts.budgets = self.budgets(namespaces)?.to_vec();
        }
        let namespaces: BTreeSet<_> = before.services.iter().map(|service| service.id.namespace.clone()).collect();
        if !namespaces.is_empty() {
            counts.services = self.services(namespaces)?.clone();
        }
        Ok(counts)
    }

    /// For a node that is uncordoned. A doubt ends by itself before `health.timeout`, so it never halts the pool.
    pub fn lagging_applications(&mut self, turn: &Turn) -> Flow<Option<Wait>> {
        let before = &turn.baseline.applications;
        let pods = if before.owners.is_empty() { &[] } else { self.pods()? };
        let (mut awaited, mut given_up) = (Vec::new(), Vec::new());
        for (lag, text) in before.lagging(&self.counts_of(before)?, pods) {
            let doubt = match lag {
                Lag::NotReady => None,
                Lag::MayArrive | Lag::MayBeScaledDown if !turn.work.drains() => continue,
                Lag::MayArrive => Some(ARRIVAL),
                Lag::MayBeScaledDown => Some(SCALE_DOWN_DOUBT),
            };
            if !doubt.is_some_and(|doubt| self.has_lasted(turn, doubt.min(self.policy.health.timeout))) {
                awaited.push((lag, text));
            } else if lag == Lag::MayBeScaledDown {
                given_up.push(text);
            }
        }
        awaited.sort_by_key(|(lag, _)| std::cmp::Reverse(*lag));
        if !awaited.is_empty() {
            return Ok(Some(Wait::Workloads(few(awaited.into_iter().map(|(_, text)| text)))));
        }
        if !given_up.is_empty() && !std::mem::replace(&mut self.view.memory.drain.has_reported_shrinking, true) {
            let text = format!("Going on, since no pod is starting behind these: {}", few(given_up));
            self.notices.insert(Topic::ServiceShrank.says(text));
        }
        Ok(None)
    }
}
