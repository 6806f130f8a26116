//! Keeps the pool's log of fixes, beside the decisions. A first node logs its round, and the last node to leave closes
//! what is fixed everywhere. So a round costs a few writes, however large the pool.

use super::Daemon;
use crate::{
    base::task::Task,
    kube::cluster::Cluster,
    report::{fixes, fixes::Census},
    rollout::{
        node::{Outcome, Stage, State},
        observe::{Fact, Query},
        time::MINUTE,
    },
};
use std::time::Duration;

/// The pauses before each count. Other nodes publish a moment late, and a check that found nothing a quarter of an hour late.
const COUNTS: [Duration; 3] = [Duration::from_secs(3), MINUTE, Duration::from_secs(16 * 60)];

/// Only a first node says what it lacks, since its install is about to hide that.
async fn tally(cluster: Cluster, own: Option<Census>) {
    let note = |error: &_| tracing::debug!("Cannot write the log of fixes: {error}");
    if let Some(own) = &own {
        for _ in 0..3 {
            if fixes::record(&cluster, own).await.inspect_err(note).is_ok() {
                break;
            }
        }
    }
    for pause in COUNTS {
        tokio::time::sleep(pause).await;
        let counted = async { fixes::record(&cluster, &fixes::ask_every_node(&cluster).await?).await };
        if counted.await.inspect_err(note).is_ok_and(|has_doubt| !has_doubt || own.is_some()) {
            return;
        }
    }
}

impl Daemon {
    /// To be called when the state has changed from `old`.
    pub(super) fn tally_fixes(&mut self, old: &State) {
        let (Some(link), Some(turn)) = (&self.link, &old.turn) else { return };
        let begins = turn.stage == Stage::Claiming && matches!(self.state.stage(), Some(Stage::Draining { .. }));
        let is_last = || match self.facts.get(&Query::Lease) {
            Some(Fact::Lease(lease)) => lease.record.iter().any(|it| it.holders.is_empty() && it.queue.is_empty()),
            _ => false,
        };
        let own = if begins && turn.holder.round.is_some() {
            let (status, mut own) = (self.reporter.status(), Census::default());
            let pending = (turn.holder.node.target.label.as_str(), turn.holder.node.waiting_since);
            let is_release = turn.holder.node.target.id.can_be_followed();
            own.add_lacks(status.lacking.as_deref().map(Vec::as_slice), &status.source, is_release.then_some(pending));
            Some(own)
        } else if self.state.turn.is_none() && turn.stage.outcome() == Some(&Outcome::Upgraded) && is_last() {
            None
        } else {
            return;
        };
        self.tally = Some(Task::spawn(tally(link.cluster.clone(), own)));
    }
}
