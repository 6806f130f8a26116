//! What `doctor` checks of the cluster, and of this node's rights there.

use super::Examination;
use crate::{
    base::clock,
    kube::{
        cluster::{Cluster, Effect},
        events::{Event, Subject},
    },
    report::{hints::Hints, node::CONDITIONS},
    rollout::{
        cluster::{Condition, Namespaced, Node},
        names::{NodeName, Uid},
        node::{CLAIM, Edit, Eviction, Removal},
    },
};

impl Examination {
    pub(super) async fn examine_cluster(&mut self, cluster: &Cluster, hints: &Hints) {
        let Cluster { user, kubeconfig, context, .. } = cluster;
        self.ok("credentials", format!("{user} from {}, context {context}", kubeconfig.display()));
        match cluster.is_ready().await {
            Ok(false) => self.warn("API server", "not ready", "see `kubectl get --raw '/readyz?verbose'`"),
            ready => {
                if self.tried("API server", "ready", ready).is_none() {
                    return;
                }
            }
        }
        self.examine_lease(cluster, hints).await;
        self.tried("nodes", "can list the pool", cluster.members().await);
        let probe = Namespaced { namespace: "default".into(), name: "host-upgrader-doctor".into() };
        match &cluster.node {
            Some(name) => self.examine_node(cluster, name, &probe).await,
            None => self.warn(
                "permissions",
                "these are not a node's credentials",
                "run `host-upgrader doctor` on a node too",
            ),
        }
        self.optional(
            "rounds",
            cluster.may_publish_lists().await,
            "hosts share a proof of packages only if their sets are the same",
        );
        let log = cluster.fix_log().await.map(|log| log.is_some());
        self.optional("fixes", log, "`report --since` cannot say how long past fixes took");
        let slices = cluster.slices(&probe.namespace).await.map(|slices| slices.is_some());
        self.optional("workloads", slices, "the next node does not wait for the Services of evicted pods");
        if cluster.node.is_some() && matches!(cluster.system_pods(&NodeName::new(&probe.name)).await, Ok(Some(_))) {
            let detail = "every node may read the specs of other nodes' pods, with their environment values";
            self.warn(
                "workloads",
                detail,
                "unless you meant that, apply the manifest again without `--with workloads`",
            );
        }
        let budgets = cluster.budgets().await;
        self.optional(
            "budgets",
            budgets.clone().map(|budgets| budgets.is_some()),
            "refused evictions are retried only every 5 s",
        );
        // The only Node evicts nothing.
        if let Some(name) = &cluster.node
            && matches!(cluster.has_peers(name).await, Ok(false))
        {
            return;
        }
        for budget in budgets.into_iter().flatten().flatten().filter(|budget| budget.never_opens()) {
            let detail = format!(
                "{} needs {} of its {} pods, so no node with one of them can drain",
                budget.id, budget.required, budget.expected
            );
            self.warn(
                "budgets",
                detail,
                "add a replica, let the PodDisruptionBudget spare one, or label the pods host-upgrader/drain=surge",
            );
        }
    }

    async fn examine_lease(&mut self, cluster: &Cluster, hints: &Hints) {
        let lease = async {
            cluster.probe_lease_watch().await?;
            let lease = cluster.lease().await?;
            let Ok(record) = &lease.record else { return Ok(lease) };
            match cluster.write_record(&lease.revision, record, Effect::DryRun).await {
                Err(error) if error.code() != Some(409) => Err(error),
                _ => Ok(lease),
            }
        };
        let lease = lease.await;
        if let Err(error) = &lease
            && let why = cluster.explain(error).await
            && why != error.with_fix()
        {
            return self.fault(
                "lease",
                why,
                "correct rollout.pool or the label that names the pool, or apply the manifest",
            );
        }
        let Some(lease) = self.tried("lease", &format!("can watch and write that of pool {}", cluster.pool), lease)
        else {
            return;
        };
        if let Some(pause) = lease.pause.filter(|pause| pause.is_in_force(cluster.now())) {
            self.warn(
                "lease",
                format!("the pool is {pause}"),
                hints.complete("`host-upgrader resume`").trim_matches('`'),
            );
        }
        match lease.record.map(|record| record.halt.clone()) {
            Ok(None) => {}
            Ok(Some(halt)) => self.fault(
                "lease",
                format!("{} halted the pool: {}", halt.node, halt.reason),
                &hints.complete("fix the node, then run `host-upgrader resume`"),
            ),
            Err(why) => {
                let remove = format!("kubectl -n host-upgrader annotate lease {} host-upgrader/record-", cluster.pool);
                self.fault(
                    "lease",
                    format!("its record cannot be read, as {why}"),
                    &format!("upgrade host-upgrader, or if it is damaged run `{remove}`"),
                );
            }
        }
    }

    /// Controllers that replace a machine which is away for long, and that no Node can turn off.
    fn examine_repair(&mut self, node: &Node) {
        if node.annotations.contains_key("cluster.x-k8s.io/machine") {
            let detail = "a MachineHealthCheck of Cluster API may delete this machine while it reboots";
            self.warn("repair", detail, "give each such check a timeout that is longer than the slowest reboot");
        }
        if node.labels.contains_key("kubernetes.azure.com/cluster") {
            let detail = "AKS reboots, and then reimages, a node that is not Ready for 5 minutes";
            self.warn("repair", detail, "see that a reboot takes less, and do no long maintenance");
        }
    }

    async fn examine_node(&mut self, cluster: &Cluster, name: &NodeName, probe: &Namespaced) {
        let writes = async {
            let node = cluster.node(name).await?;
            let edit = Edit::default().take_out(&node).label(CLAIM, Some(&cluster.pool));
            cluster.edit_node(name, None, &edit, Effect::DryRun).await?;
            let conditions = [(CONDITIONS[0], Condition::default())];
            cluster.set_conditions(name, None, &Edit::default(), &conditions, Effect::DryRun).await.map(|_| node)
        };
        let node = self.tried("node", "can cordon, label and set conditions", writes.await);
        node.iter().for_each(|node| self.examine_repair(node));
        if node.is_some_and(|node| node.cordoned_by_admin()) {
            self.warn(
                "node",
                "someone else has cordoned it, so it is skipped",
                "uncordon it, or set rollout.upgrade-cordoned",
            );
        }
        let evicts = async {
            let pod = cluster.pods(name).await?.into_iter().next();
            let (pod, uid) = pod.map_or_else(|| (probe.clone(), Uid::default()), |pod| (pod.id, pod.uid));
            cluster.remove(&Eviction { pod, uid, removal: Removal::Probe }).await
        };
        match evicts.await {
            Ok(Some(refusal)) if refusal.reason.contains("cannot create") => {
                self.fault("pods", refusal.reason, "turn on the Node authorizer")
            }
            other => drop(self.tried("pods", "can list and evict its own", other)),
        }
        if let Ok([pod, ..]) = cluster.pods(name).await.as_deref()
            && cluster.may_change_any_pod(&pod.id).await
        {
            let fix = "kubectl delete clusterrolebinding host-upgrader:surge; surge needs Kubernetes 1.30 and its admission policy";
            self.fault("surge", "every node may change any pod", fix);
        }
        let event = Event { reason: "Doctor", message: "A dry run", is_warning: false, at: clock::wall() };
        self.tried(
            "events",
            "can post them",
            cluster.post_event(&Subject::Node(name.clone()), &event, Effect::DryRun).await,
        );
    }
}
