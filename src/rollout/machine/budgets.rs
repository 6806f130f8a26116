//! What PodDisruptionBudgets say before a drain: which nodes should go first, and when to try again.

use super::{Flow, POLL, Pass};
use crate::rollout::{
    cluster::objects::{Budget, Pod},
    node::state::Backoff,
    target::Target,
    time::{MINUTE, between},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Until then a budget opens only because our own evictions are being made good.
const AT_REST_AFTER: Duration = Duration::from_secs(2 * MINUTE.as_secs());

impl<'a> Pass<'a> {
    fn budgets_over(&self, is_meant: impl Fn(&Pod) -> bool) -> Flow<Vec<&'a Budget>> {
        let pods: Vec<_> =
            self.own_pods()?.iter().filter(|pod| self.policy.drain.evicts(pod) && is_meant(pod)).collect();
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| pod.id.namespace.clone()).collect();
        if namespaces.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.budgets(namespaces)?.iter().filter(|budget| pods.iter().any(|pod| budget.covers(pod))).collect())
    }

    /// Only while others wait: some budgets open only after the cordon, so such a node still gets its try.
    pub(super) fn expects_refusal(&self, target: &Target) -> Flow<bool> {
        if !target.drains() || self.record()?.queue.len() < 2 {
            return Ok(false);
        }
        Ok(self.budgets_over(|pod| pod.ready && !pod.asks_to_surge())?.iter().any(|budget| budget.allowed == 0))
    }

    /// Whether a budget that refused the last try has since been edited or deleted, or has opened.
    pub(super) fn has_budget_changed(&mut self, backoff: &Backoff) -> Flow<bool> {
        if backoff.refused.is_empty() {
            return Ok(false);
        }
        let budgets = self.budgets_over(|pod| backoff.refused.contains(pod.family()))?;
        let waited = between(backoff.from, self.now.shared());
        let now: BTreeMap<_, _> = budgets
            .iter()
            .map(|it| (it.id.clone(), (it.generation, it.allowed == 0 && waited > AT_REST_AFTER)))
            .collect();
        let has_changed = self.memory.refusing_budgets.iter().any(|(id, (generation, was_closed))| {
            now.get(id).is_none_or(|(now, is_closed)| now != generation || *was_closed && !is_closed)
        });
        if !has_changed {
            self.memory.refusing_budgets = now;
            self.wake_within((waited / 4).max(POLL));
        }
        Ok(has_changed)
    }
}
