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

/// `own` is what this node lacks, since its install is about to hide that.
async fn tally(cluster: Cluster, own: Option<Census>) {
    let mut problem = None;
    if let Some(own) = &own {
        for _ in 0..3 {
            if fixes::record(&cluster, own).await.is_ok() {
                break;
            }
        }
    }
    for pause in COUNTS {
        tokio::time::sleep(pause).await;
        let counted = async { fixes::record(&cluster, &fixes::ask_every_node(&cluster).await?).await };
        match counted.await {
            Ok(has_doubt) if !has_doubt || own.is_some() => return,
            result => problem = result.err(),
        }
    }
    problem.inspect(|error| tracing::warn!("Cannot write the log of fixes: {error}"));
}

impl Daemon {
    /// To be called when the state has changed from `old`.
    pub(super) fn tally_fixes(&mut self, old: &State) {
        let (Some(link), Some(turn)) = (&self.link, &old.turn) else { return };
        let begins = turn.stage == Stage::Claiming && matches!(self.state.stage(), Some(Stage::Draining { .. }));
        let (record, me) = (self.facts.get(&Query::Lease), &turn.holder.node);
        let record = if let Some(Fact::Lease(lease)) = record { lease.record.as_ref().ok() } else { None };
        let is_last =
            record.is_some_and(|it| it.queue.is_empty() && it.holders.iter().all(|holder| holder.node.name == me.name));
        // One that comes after all others may have had a mirror that lags.
        let own = if begins && (turn.holder.round.is_some() || is_last) {
            let (status, mut own) = (self.reporter.status(), Census::default());
            let found = self.state.pending.as_ref().filter(|it| it.target == me.target).and_then(|it| it.found);
            let release = found.map(|found| (me.target.label.as_str(), Some(found)));
            own.add_lacks(status.lacking.as_deref().map(Vec::as_slice), release);
            Some(own)
        } else if self.state.turn.is_none() && turn.stage.outcome() == Some(&Outcome::Upgraded) && is_last {
            None
        } else {
            return;
        };
        self.tally = Some(Task::spawn(tally(link.cluster.clone(), own)));
    }
}
