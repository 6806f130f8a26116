//! `doctor`: everything the daemon will need, tried without changing anything. Writes are dry runs, since access
//! reviews ignore admission.

use super::{
    Exit, Outcome,
    context::Context,
    output::{self, Format, Tone, paint},
};
use crate::{
    base::clock,
    config::Origin,
    host::{instance::Instance, logind, store::Store},
    kube::{
        cluster::{Cluster, Effect, Event},
        error::Error,
    },
    report::{hints::Hints, node::CONDITIONS, status::Status},
    rollout::{
        names::{NodeName, Uid},
        node::{
            drain::{Eviction, Removal},
            edit::Edit,
            mark::CLAIM,
        },
        observe::objects::{Condition, Namespaced, Owner, OwnerKind},
        text::{few, one_line},
    },
    update::{Advice, Host, Source, other_updaters},
};
use nix::unistd::AccessFlags;
use serde::Serialize;

const APPLY: &str = "as a cluster admin, run `host-upgrader manifest | kubectl apply -f -`";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Ok,
    Warning,
    Fault,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    verdict: Verdict,
    detail: String,
    #[serde(rename = "mend")]
    fix: Option<String>,
}

#[derive(Default, Serialize)]
struct Examination {
    checks: Vec<Check>,
}

pub async fn run(origin: Origin, is_plugin: bool, format: Format) -> Outcome {
    let mut examination = Examination::default();
    match origin.load() {
        Ok(config) => examination.examine(&Context::for_admin(config, origin, is_plugin)).await,
        Err(mistakes) => mistakes
            .to_string()
            .lines()
            .for_each(|mistake| examination.fault("configuration", mistake, "edit the file")),
    }
    match format {
        Format::Json => output::json(&examination),
        Format::Text => examination.checks.iter().for_each(Check::print),
    }
    Ok(if examination.checks.iter().any(|check| check.verdict == Verdict::Fault) {
        Exit::Failure
    } else {
        Exit::Success
    })
}

impl Check {
    fn print(&self) {
        let (tone, word) = match self.verdict {
            Verdict::Ok => (Tone::Good, "ok"),
            Verdict::Warning => (Tone::Notable, "warn"),
            Verdict::Fault => (Tone::Bad, "FAULT"),
        };
        output::raw(&format!(
            "{}{} {:14} {}\n",
            paint(tone, word),
            " ".repeat(5 - word.len()),
            self.name,
            one_line(&self.detail)
        ));
        self.fix.iter().for_each(|fix| output::raw(&format!("{:20} mend: {}\n", "", one_line(fix))));
    }
}

impl Examination {
    fn add(&mut self, verdict: Verdict, name: &'static str, detail: impl ToString, fix: Option<&str>) {
        self.checks.push(Check { name, verdict, detail: detail.to_string(), fix: fix.map(Into::into) });
    }

    fn ok(&mut self, name: &'static str, detail: impl ToString) {
        self.add(Verdict::Ok, name, detail, None);
    }

    fn warn(&mut self, name: &'static str, detail: impl ToString, fix: &str) {
        self.add(Verdict::Warning, name, detail, Some(fix));
    }

    fn fault(&mut self, name: &'static str, detail: impl ToString, fix: &str) {
        self.add(Verdict::Fault, name, detail, Some(fix));
    }

    fn tried<T>(&mut self, name: &'static str, success: &str, result: Result<T, Error>) -> Option<T> {
        match &result {
            Ok(_) => self.ok(name, success),
            Err(error) => {
                self.fault(name, error, error.fix().unwrap_or("check that this host can reach a working API server"))
            }
        }
        result.ok()
    }

    fn optional(&mut self, name: &'static str, granted: Result<bool, Error>, loss: &str) {
        match granted {
            Ok(false) => self.warn(name, format!("not granted, so {loss}"), APPLY),
            other => drop(self.tried(name, "granted", other)),
        }
    }

    async fn examine(&mut self, context: &Context) {
        self.ok("configuration", "valid");
        context
            .config
            .warnings
            .iter()
            .for_each(|warning| self.warn("configuration", warning, "change it unless you meant it"));
        let cluster = context.cluster().await;
        if !matches!(&cluster, Ok(Some(cluster)) if cluster.node.is_none()) || Status::read(context.places()).is_some()
        {
            self.examine_host(context).await;
        }
        match cluster {
            Ok(Some(cluster)) => self.examine_cluster(&cluster, &context.hints()).await,
            Ok(None) => self.ok("cluster", "kube.enabled is false, so this host reboots without a lock or a drain"),
            Err(error) => self.fault("credentials", error, "run this as root on a node that has joined its cluster"),
        }
    }

    async fn examine_host(&mut self, context: &Context) {
        let (host, windows, now) = (Host::new(context.places().clone()), &context.config.policy.windows, clock::wall());
        match windows.next_opening(now) {
            Some(_) if windows.allow.is_empty() && windows.is_open(now) => {
                self.warn("window", "always open, so a reboot can come at any hour", "set window.allow")
            }
            Some(opens) if opens == now => self.ok("window", "open now"),
            Some(opens) => self.ok("window", format!("opens {}", windows.show(opens))),
            None => self.fault("window", "it will never open", "shorten window.deny"),
        }
        let source = Source::new(host.clone(), &context.config.update, None);
        let last_error = Status::read(&host.places).and_then(|status| status.check_error);
        match source.peek().await.map_err(|error| error.to_string()).and_then(|_| last_error.map_or(Ok(()), Err)) {
            Ok(()) => self.ok("update source", source.name()),
            Err(problem) => self.fault(
                "update source",
                format!("{}: {problem}", source.name()),
                "fix it and run `host-upgrader check`, or set update.source",
            ),
        }
        for warning in source.cannot_obey(&context.config.update.rules) {
            self.warn("configuration", warning, "change it unless you meant it");
        }
        match source.advice(&context.config.update).await {
            Some(Advice::Note(detail)) => self.ok("staging", detail),
            Some(Advice::Warning { detail, fix }) => self.warn("staging", detail, &fix),
            Some(Advice::Fault { detail, fix }) => self.fault("staging", detail, &fix),
            None => {}
        }
        if other_updaters::is_on(&host, "health-checker.service").await {
            let detail = "health-checker.service can reboot again, or go back a snapshot, when a check fails at boot";
            self.warn("rival", detail, "keep it if you want that: the node is drained until it is verified");
        }
        for rival in other_updaters::find(&host, source.name()).await {
            self.fault("rival", &rival, &rival.fix);
        }
        match logind::blocking_inhibitors(&host.systemd.bus).await {
            Ok(inhibitors) if inhibitors.is_empty() => self.ok("logind", "answers, and nothing inhibits a reboot"),
            Ok(inhibitors) => self.warn(
                "logind",
                format!("a reboot would wait for {}", few(inhibitors)),
                "see `systemd-inhibit --list`",
            ),
            Err(error) => self.fault("logind", error, "install dbus, and run `systemctl start dbus systemd-logind`"),
        }
        let existing = host.places.state.ancestors().find(|path| path.exists()).unwrap_or(&host.places.root);
        if let Err(error) = nix::unistd::access(existing, AccessFlags::W_OK) {
            let detail =
                format!("{} cannot be written, so this host will not reboot: {}", existing.display(), error.desc());
            self.fault("state", detail, "run this as root, on a file system that is writable");
        } else if let Err(error) = Store::new(&host.places).peek() {
            self.warn("state", error, "the daemon sets it aside when it starts; check the disk");
        } else if nix::sys::statvfs::statvfs(existing).is_ok_and(|disk| disk.blocks_free() < 16) {
            self.fault("state", format!("{} is full", existing.display()), "free some space");
        }
        match Instance::is_running(&host.places) {
            true => self.ok("daemon", "running"),
            false => self.warn("daemon", "not running", "systemctl enable --now host-upgrader"),
        }
    }

    async fn examine_cluster(&mut self, cluster: &Cluster, hints: &Hints) {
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
        let workload = cluster.may_read_workload(&Owner { kind: OwnerKind::ReplicaSet, id: probe }).await;
        self.optional("workloads", workload, "the next node does not wait for evicted workloads");
        let pods = cluster.system_pods(&NodeName::new("host-upgrader-doctor")).await.map(|pods| pods.is_some());
        self.optional("control plane", pods, "other control-plane nodes are judged by Ready alone");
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
            self.fault("budgets", detail, "add a replica, or let the budget spare one");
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
        let Some(lease) =
            self.tried("lease", &format!("can watch and write that of pool {}", cluster.pool), lease.await)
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

    async fn examine_node(&mut self, cluster: &Cluster, name: &NodeName, probe: &Namespaced) {
        let writes = async {
            let node = cluster.node(name).await?;
            let edit = Edit::default().take_out(&node).label(CLAIM, Some(&cluster.pool));
            cluster.edit_node(name, None, &edit, Effect::DryRun).await?;
            let conditions = [(CONDITIONS[0], Condition::default())];
            cluster.set_conditions(name, &Edit::default(), &conditions, Effect::DryRun).await.map(|_| node)
        };
        if self
            .tried("node", "can cordon, label and set conditions", writes.await)
            .is_some_and(|node| node.cordoned_by_admin())
        {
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
        let event = Event { reason: "Doctor", message: "A dry run", is_warning: false, at: clock::wall() };
        self.tried("events", "can post them", cluster.post_event(name, &event, Effect::DryRun).await);
    }
}
