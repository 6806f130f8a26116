//! What a drain would do to each pod, and which workloads it would take to zero.

use crate::{
    kube::{cluster::Cluster, error::Error},
    rollout::{
        cluster::{DO_NOT_DISRUPT, Life, Namespaced, Owner, OwnerKind, Pod},
        names::Uid,
        node::{Counts, DRAIN, Eviction, Obstacle, Obstacles, Removal, Treatment, workloads_of},
        policy::DrainPolicy,
        text::few,
    },
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Serialize)]
pub struct PodPlan {
    #[serde(flatten)]
    id: Namespaced,
    action: Treatment,
    refusal: Option<String>,
    unmanaged: bool,
    lost_empty_dirs: Vec<String>,
    /// It asks for longer to stop than `drain.grace-period` allows.
    grace_cut: bool,
    /// It gets a ready replacement first.
    surges: bool,
    /// Why not, if it asks for one.
    cannot_surge: Option<String>,
    migrates: bool,
    do_not_disrupt: bool,
}

#[derive(Serialize)]
pub struct DarkWorkload {
    #[serde(flatten)]
    id: Namespaced,
    kind: OwnerKind,
    /// For its pod template.
    label: String,
    advice: String,
}

struct Planner<'a> {
    cluster: &'a Cluster,
    policy: &'a DrainPolicy,
    drains: bool,
    obstacles: Obstacles,
}

pub async fn plan(
    cluster: &Cluster,
    policy: &DrainPolicy,
    pods: &[Pod],
    drains: bool,
) -> Result<(Vec<PodPlan>, Vec<DarkWorkload>), Error> {
    let mut planner = Planner { cluster, policy, drains, obstacles: Obstacles::new() };
    let mut questions = Vec::new();
    for pod in pods {
        match pod.surge_question() {
            Ok(question) if pod.asks_to_surge() => questions.push(question),
            Ok(_) => {}
            Err(obstacle) => _ = planner.obstacles.insert(pod.uid.clone(), obstacle),
        }
    }
    planner.obstacles.extend(cluster.surge_obstacles(&questions).await?);
    let mut plans: Vec<_> = stream::iter(pods).map(|pod| planner.pod(pod)).buffered(16).try_collect().await?;
    let lost = pods.iter().zip(&plans).filter(|(pod, plan)| pod.ready && is_evicted(pod, plan.action) && !plan.surges);
    let dark = planner.dark_workloads(lost.map(|(pod, _)| pod.clone()).collect()).await?;
    plans.sort_by_key(|pod| pod.action);
    Ok((plans, dark))
}

fn is_evicted(pod: &Pod, action: Treatment) -> bool {
    matches!(action, Treatment::Evict | Treatment::Last) && pod.life == Life::Alive
}

impl Planner<'_> {
    async fn pod(&self, pod: &Pod) -> Result<PodPlan, Error> {
        let do_not_disrupt = self.policy.protected_until(pod).is_some_and(|until| self.cluster.now() < until);
        let action = if do_not_disrupt { Treatment::Block } else { self.policy.treatment(pod) };
        let holds_any_node = action == Treatment::Block && !self.policy.blocks_as_unowned(pod);
        let action = if self.drains || holds_any_node { action } else { Treatment::Stay };
        let is_evicted = is_evicted(pod, action);
        let asks = is_evicted && pod.asks_to_surge();
        let obstacle = self.obstacles.get(&pod.uid).filter(|_| asks);
        let surges = asks && obstacle.is_none();
        let probe = Eviction { pod: pod.id.clone(), uid: pod.uid.clone(), removal: Removal::Probe };
        let refusal = if is_evicted { self.cluster.remove(&probe).await? } else { None };
        let migrates = refusal.as_ref().is_some_and(|refusal| refusal.is_migration);
        // The replacement opens the budget.
        let refusal = refusal.filter(|refusal| !(migrates || surges && refusal.budget.is_some()));
        Ok(PodPlan {
            id: pod.id.clone(),
            action,
            refusal: refusal.map(|refusal| refusal.reason),
            grace_cut: is_evicted && self.policy.grace_for(pod.grace) < pod.grace,
            unmanaged: pod.life == Life::Alive && pod.owner.is_none(),
            lost_empty_dirs: if is_evicted && !migrates { pod.empty_dirs.clone() } else { Vec::new() },
            surges,
            cannot_surge: obstacle.map(ToString::to_string),
            migrates,
            do_not_disrupt,
        })
    }

    /// `lost` are the ready pods that would go without a replacement.
    async fn dark_workloads(&self, mut lost: Vec<Pod>) -> Result<Vec<DarkWorkload>, Error> {
        let all: Vec<_> = lost.iter().collect();
        let mut counts = Counts { workloads: self.cluster.workloads(&workloads_of(&all)).await?, ..Counts::default() };
        counts.budgets = self.cluster.budgets_in(&counts.still_to_read(&all)).await?;
        counts.services = self.cluster.services_in(&counts.still_to_read(&all)).await?;
        let dark: BTreeSet<_> =
            lost.iter().filter(|pod| counts.goes_dark(pod, &all)).filter_map(|pod| pod.owner.clone()).collect();
        lost.retain(|pod| pod.owner.as_ref().is_some_and(|owner| dark.contains(owner)));
        let questions: Vec<_> = lost.iter().filter_map(|pod| pod.surge_question().ok()).collect();
        let found = self.cluster.surge_obstacles(&questions).await?;
        let obstacle = |uid: &Uid| self.obstacles.get(uid).or(found.get(uid));
        let describe = |Owner { kind, id }: Owner| {
            let pod =
                lost.iter().find(|pod| pod.owner.as_ref().is_some_and(|owner| owner.id == id && owner.kind == kind))?;
            let (surge, block) = (format!("{DRAIN}=surge"), format!("{DRAIN}=block"));
            let (label, advice) = match obstacle(&pod.uid) {
                None => (surge.clone(), format!("label its pods {surge}")),
                Some(Obstacle::NotGranted) => {
                    (surge.clone(), format!("label its pods {surge}, and apply `host-upgrader manifest --with surge`"))
                }
                Some(why) => {
                    (block.clone(), format!("add a replica, or label its pods {block}; it cannot surge, since {why}"))
                }
            };
            Some(DarkWorkload { id, kind, label, advice })
        };
        Ok(dark.into_iter().filter_map(describe).collect())
    }
}

impl PodPlan {
    pub fn blocks(&self, is_live: bool) -> bool {
        self.action == Treatment::Block || self.refusal.is_some() && !is_live
    }

    pub fn row(&self) -> [String; 3] {
        let notes = [
            self.refusal.as_ref().map(|reason| format!("REFUSED NOW: {reason}")),
            self.do_not_disrupt.then(|| format!("has {DO_NOT_DISRUPT}; the label {DRAIN}=evict overrides that")),
            self.surges.then(|| "gets a ready replacement first".into()),
            self.cannot_surge.as_ref().map(|why| format!("cannot surge, since {why}")),
            self.migrates.then(|| "its virtual machine migrates".into()),
            self.unmanaged.then(|| match self.action {
                Treatment::Block | Treatment::Wait => format!("has no controller; the label {DRAIN}=evict gives it up"),
                Treatment::Evict | Treatment::Last => "has no controller, so it would not come back".into(),
                Treatment::Stay => "has no controller, so a kubelet with shutdownGracePeriod ends it for good".into(),
            }),
            (!self.lost_empty_dirs.is_empty()).then(|| format!("loses emptyDir {}", few(&self.lost_empty_dirs))),
            self.grace_cut.then(|| "drain.grace-period is shorter than its own grace period".into()),
        ];
        let action = match self.action {
            Treatment::Block => "blocks",
            Treatment::Wait => "wait",
            Treatment::Evict => "evict",
            Treatment::Last => "evict last",
            Treatment::Stay => "stays",
        };
        [self.id.to_string(), action.into(), notes.into_iter().flatten().collect::<Vec<_>>().join("; ")]
    }
}

impl DarkWorkload {
    pub fn row(&self) -> [String; 2] {
        [Owner { kind: self.kind, id: self.id.clone() }.to_string(), self.advice.clone()]
    }
}
