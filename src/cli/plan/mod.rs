//! `plan` and `run --dry-run`. Evictions are asked for as dry runs, and nothing else is written at all.

mod pods;
#[cfg(target_os = "linux")]
mod rehearsal;

use super::{
    Exit, Failure, Outcome,
    context::{Context, accessible_node},
    output,
    output::Format,
};
use crate::{
    cli::steer::stop_of,
    kube::cluster::Cluster,
    report::{
        details::Details,
        hints::about_node,
        node::PENDING,
        pool::{NodeView, PoolView},
        rounds::{RoundView, VersionView},
    },
    rollout::{
        cluster::Node,
        names::NodeName,
        node::{Phase, Way},
        status::Wait,
    },
};
use pods::{DarkWorkload, PodPlan};
use serde::Serialize;

#[derive(Default, Serialize)]
struct Plan {
    node: Option<NodeName>,
    pending: Option<String>,
    /// The packages that it would install.
    versions: Vec<VersionView>,
    rounds: Vec<RoundView>,
    /// What the node would do with an update now.
    forecast: Option<String>,
    /// How the pending update would take effect.
    way: Option<Way>,
    /// Why not by kexec, although `reboot.method` asks for that.
    no_kexec: Option<String>,
    drains: bool,
    /// What is pending is installed under running pods, so `pods` applies only if a reboot follows.
    live: bool,
    blocked: bool,
    /// What `health.rollback` can and cannot do on this host.
    rollback: Vec<String>,
    /// What may keep this host from coming back after a reboot.
    next_boot: Vec<String>,
    pods: Vec<PodPlan>,
    goes_dark: Vec<DarkWorkload>,
}

pub async fn run(context: &Context, named: Option<NodeName>, format: Format) -> Outcome {
    let cluster = context.cluster().await?;
    let mut plan = Plan::default();
    if let Some(cluster) = &cluster {
        let drain = context.with_policy_of(cluster).await?.policy.drain;
        let name = context.node(cluster, named)?;
        let node = accessible_node(cluster, &name).await?;
        plan.drains = cluster.has_peers(&name).await?;
        let pods = cluster.pods(&name).await?;
        (plan.pods, plan.goes_dark) = pods::plan(cluster, &drain, &pods, plan.drains).await?;

        plan.node = Some(name);
        // A record that cannot be read is named by the forecast.
        plan.rounds = PoolView::read(&cluster.in_pool_of(&node)).await.map(|pool| pool.rounds).unwrap_or_default();
        if cluster.node.is_none() {
            plan.observe(cluster, &node).await?;
        }
    }
    #[cfg(target_os = "linux")]
    if cluster.as_ref().is_none_or(|cluster| cluster.node == plan.node) {
        plan.rehearse(context, cluster.as_ref()).await?;
    }
    plan.blocked |= plan.pods.iter().any(|pod| pod.blocks(plan.live));
    match format {
        Format::Json => output::json(&plan),
        Format::Text => {
            plan.print(context);
            output::raw(if plan.blocked {
                "\nVerdict: something would hold it up.\n"
            } else {
                "\nVerdict: nothing seen here would hold it up.\n"
            });
        }
    }
    Ok(if plan.blocked { Exit::HeldUp } else { Exit::Success })
}

impl Plan {
    /// From afar, it goes by the pool's own holds and by what the Node publishes.
    async fn observe(&mut self, cluster: &Cluster, node: &Node) -> Result<(), Failure> {
        let cluster = &cluster.in_pool_of(node);
        let (view, now) = (NodeView::new(node.clone(), cluster.now()), cluster.now());
        let is_expedited = cluster.orders().await?.emergency.is_some_and(|emergency| now < emergency.end());
        let windows = view.rules.as_ref().and_then(|rules| rules.windows());
        let closed = windows.filter(|windows| view.pending.is_none() && !is_expedited && !windows.is_open(now));
        let closed = closed.map(|windows| Wait::Window(windows.next_opening(now).map(|opens| windows.show(opens))));
        // The Node may be a moment behind in what has just been read.
        let is_own_wait = |kind: &String| !["pause", "halt", "staging"].contains(&kind.as_str());
        let waits = view.phase == Some(Phase::Waiting) && view.summary.waiting.as_ref().is_some_and(is_own_wait);
        let stop = stop_of(cluster, node).await?.or(closed).map(|wait| format!("it would wait for {wait}"));
        let stop = stop.or(waits.then(|| format!("it is {}", view.reason())));
        self.live = Details::of(node).is_some_and(|details| details.pending_since.is_some() && !details.pending_drains);
        self.blocked |= stop.is_some();
        self.pending = node.annotations.get(PENDING).cloned();
        self.forecast = stop;
        Ok(())
    }

    fn print(&self, context: &Context) {
        let say = |line: &str| context.say(&self.node.as_ref().map_or(line.into(), |name| about_node(line, name)));
        match (&self.pending, &self.forecast) {
            (Some(pending), Some(forecast)) => say(&format!("Pending: {pending}; {forecast}.")),
            (None, Some(forecast)) => say(&format!("No update is known to be pending. With one, {forecast}.")),
            (Some(pending), None) => say(&format!("Pending: {pending}.")),
            (None, None) => {}
        }
        if let Some(way) = self.way {
            let way = match way {
                Way::Restart => "by restarting services. A reboot follows only if a package or a service needs one",
                Way::DrainedRestart => "by restarting services on the drained node",
                Way::Kexec => "by kexec",
                Way::Firmware => "by a reboot through the firmware",
            };
            let since = self.no_kexec.as_ref().map(|why| format!(", since {why}")).unwrap_or_default();
            say(&format!("It takes effect {way}{since}."));
        }
        self.next_boot.iter().for_each(|line| say(&format!("Next boot: {line}.")));
        self.rollback.iter().for_each(|line| say(&format!("Rollback: {line}.")));
        RoundView::current(&self.rounds).for_each(|round| say(&format!("Round: {}.", round.line())));
        if !self.versions.is_empty() {
            let rows = self.versions.iter().map(|it| [it.name.clone(), it.architecture.clone(), it.version.clone()]);
            output::raw(&format!("\n{}\n", output::table(["PACKAGE", "ARCHITECTURE", "VERSION"], rows)));
        }
        let Some(node) = &self.node else {
            return say("It is outside any cluster, so it would reboot without a drain.");
        };
        if !self.drains {
            say(&format!("{node} is the cluster's only Node, so it would reboot without a cordon or evictions."));
        }
        if self.live {
            say("These packages are installed under running pods. The rest applies only if a reboot follows.");
        }
        if self.pods.is_empty() {
            return say(&format!("{node} has no pods."));
        }
        output::raw(&format!("\n{}", output::table(["POD", "ACTION", "NOTES"], self.pods.iter().map(PodPlan::row))));
        if !self.goes_dark.is_empty() {
            let rows = self.goes_dark.iter().map(DarkWorkload::row);
            output::raw(&format!(
                "\nThe drain would leave these with no ready replica:\n{}",
                output::table(["WORKLOAD", "TO PREVENT IT"], rows)
            ));
        }
    }
}
