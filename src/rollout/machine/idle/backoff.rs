//! What ends a back-off early.

use crate::rollout::{
    machine::{Flow, Pass, save},
    node::{Backoff, State},
    time::{MINUTE, between},
    view::POLL,
};
use jiff::Timestamp;
use std::{collections::BTreeMap, time::Duration};

/// Until then a budget opens only because our own evictions are being made good.
const AT_REST_AFTER: Duration = Duration::from_secs(2 * MINUTE.as_secs());

impl Pass<'_> {
    /// An admin who asks for a check or a reboot has fixed the cause, or is in a hurry.
    pub fn end_backoff_on_request(&self) -> Flow<()> {
        self.end_backoff_from_before(if self.inputs.requests.check {
            Some(Timestamp::MAX)
        } else {
            self.memory.request_seen
        })
    }

    pub fn end_backoff_in_emergency(&mut self) -> Flow<()> {
        let since = self.emergency()?.map(|emergency| emergency.since);
        self.end_backoff_from_before(since)
    }

    pub fn end_backoff_on_new_budget(&mut self) -> Flow<()> {
        let Some(backoff) = self.state.backoff.as_ref().filter(|backoff| self.now.shared() < backoff.until) else {
            return Ok(());
        };
        let has_changed = self.has_budget_changed(backoff)?;
        self.end_backoff_from_before(has_changed.then_some(Timestamp::MAX))
    }

    fn end_backoff_from_before(&self, request: Option<Timestamp>) -> Flow<()> {
        let is_older = |backoff: &&Backoff| backoff.until > backoff.from && Some(backoff.from) < request;
        let Some(backoff) = self.state.backoff.as_ref().filter(is_older) else { return Ok(()) };
        save(State { backoff: Some(Backoff { until: backoff.from, ..backoff.clone() }), ..self.state.clone() })
    }

    /// Whether a budget that refused the last try has since been edited or deleted, or has opened.
    fn has_budget_changed(&mut self, backoff: &Backoff) -> Flow<bool> {
        if backoff.refused.is_empty() {
            return Ok(false);
        }
        let budgets = self.budgets_over(|pod| backoff.refused.contains(pod.family()))?;
        let waited = between(backoff.from, self.now.shared());
        let now: BTreeMap<_, _> = budgets
            .iter()
            .map(|it| (it.id.clone(), (it.generation, it.allowed == 0 && waited > AT_REST_AFTER)))
            .collect();
        let has_changed = self.memory.gates.refusing_budgets.iter().any(|(id, (generation, was_closed))| {
            now.get(id).is_none_or(|(now, is_closed)| now != generation || *was_closed && !is_closed)
        });
        if !has_changed {
            self.view.memory.gates.refusing_budgets = now;
            self.wake_within((waited / 4).max(POLL));
        }
        Ok(has_changed)
    }
}
