//! What `doctor` checks of the pool's policy, and of the pools that it follows.

use super::Examination;
use crate::{
    cli::{context::Context, rings::chain},
    kube::{cluster::Cluster, error::Error},
    report::{followed_nodes, pool::PoolView},
    rollout::{
        policy::{Follows, Published, policy_id},
        pool::FollowedPool,
        status::RingWait,
    },
};

impl Examination {
    pub(super) async fn examine_steering(&mut self, context: &Context, cluster: &Cluster) -> Result<(), Error> {
        match cluster.policy().await?.judge(|bytes| context.origin.judge(&context.config, bytes)) {
            Published::Absent => self.ok("policy", "the pool has none"),
            Published::Good(text) => self.ok("policy", policy_id(&text)),
            Published::Mistaken(mistake) => self.fault("policy", mistake, "fix it with `host-upgrader policy set`"),
            Published::Forbidden => {
                self.optional("policy", Ok(false), "a policy, approvals and `expedite` do not reach this node")
            }
        }
        let pool = PoolView::read(cluster).await?;
        if let Some(lack) = pool.lacks().first().filter(|_| !pool.older_daemons.is_empty()) {
            self.warn("daemons", lack, "upgrade host-upgrader there");
        }
        // Away from a node, only the Nodes know what their own files say.
        let by_nodes = || {
            pool.nodes.iter().find_map(|node| node.follows.as_ref()?.parse().ok()).filter(|_| cluster.node.is_none())
        };
        let follows = context.with_policy_of(cluster).await?.policy.follows.or_else(by_nodes);
        let Some(followed) = follows.as_ref().and_then(Follows::pool) else { return Ok(()) };
        let pools = match chain(cluster, followed).await? {
            Ok(pools) => pools,
            Err(why) => {
                self.fault("follows", why, "until then, no node of this pool upgrades");
                return Ok(());
            }
        };
        for pool in pools {
            let cluster = cluster.with_pool(pool.clone());
            let record = cluster.lease().await?.record.unwrap_or_default();
            let nodes = followed_nodes::read(&cluster).await?;
            let census = FollowedPool { record: &record, nodes: &nodes };
            match RingWait::for_record(&pool, &record, cluster.now())
                .or(RingWait::for_nodes(&pool, &census))
                .or(RingWait::for_checks(&pool, &census))
            {
                Some(stop) => self.fault(
                    "follows",
                    format!("it waits for {stop}"),
                    &format!("host-upgrader status --pool {pool}"),
                ),
                None => self.ok("follows", format!("pool {pool}")),
            }
        }
        Ok(())
    }
}
