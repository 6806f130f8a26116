//! What PodDisruptionBudgets say before a drain.

use super::{Read, View};
use crate::rollout::{
    cluster::{Budget, Pod},
    target::Target,
};
use std::collections::BTreeSet;

impl<'a> View<'a> {
    pub fn budgets_over(&self, is_meant: impl Fn(&Pod) -> bool) -> Read<Vec<&'a Budget>> {
        let pods: Vec<_> =
            self.own_pods()?.iter().filter(|pod| self.policy.drain.evicts(pod) && is_meant(pod)).collect();
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| pod.id.namespace.clone()).collect();
        if namespaces.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.budgets(namespaces)?.iter().filter(|budget| pods.iter().any(|pod| budget.covers(pod))).collect())
    }

    /// Only while others wait: some budgets open only after the cordon, so such a node still gets its try.
    pub fn expects_refusal(&self, target: &Target) -> Read<bool> {
        if !target.drains() || self.record()?.queue.len() < 2 {
            return Ok(false);
        }
        Ok(self.budgets_over(|pod| pod.ready && !pod.asks_to_surge())?.iter().any(|budget| budget.allowed == 0))
    }
}
