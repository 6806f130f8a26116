//! The status as the Node shows it: labels to select on, annotations to read, and conditions.

use super::{
    commands, details,
    details::{DETAILS, Details, HISTORY, Rules},
    lifecycle,
    lifecycle::Lifecycle,
    status::Status,
    summary::Summary,
    verdict::Verdict,
};
use crate::{
    kube::{
        cluster::{Cluster, Effect},
        error::Error,
    },
    rollout::{
        cluster::{Condition, Node, Truth},
        format::encode,
        node::{BEING_DELETED, Edit, POOL, Phase, STATIC_PODS, SUMMARY, WATCHED},
        pool::{FOLLOWS, RUNS, Runs},
        status::Entry,
        text::one_line,
    },
};
use jiff::Timestamp;

pub const PHASE: &str = "host-upgrader/phase";
pub const STATUS: &str = "host-upgrader/status";
pub const RUNNING: &str = "host-upgrader/running";
pub const PENDING: &str = "host-upgrader/pending";
pub const CONDITIONS: [&str; 2] = ["HostUpgrades", "HostUpgradesReboot"];

/// `None` removes every trace.
pub fn edit(status: Option<&Status>) -> Edit {
    let edit = if status.is_some() {
        Edit::default()
    } else {
        Edit::default()
            .label(BEING_DELETED, None)
            .annotate(DETAILS, None)
            .annotate(HISTORY, None)
            .annotate(RUNS, None)
            .annotate(WATCHED, None)
            .annotate(STATIC_PODS, None)
    };
    edit.label(POOL, status.and_then(|status| status.pool.as_deref()))
        .label(FOLLOWS, status.and_then(|status| status.follows.as_deref()))
        .label(PHASE, status.map(|status| status.phase.to_string()).as_deref())
        .annotate(STATUS, status.map(Status::line).as_deref())
        .annotate(SUMMARY, status.map(|status| encode(&Summary::new(status))).as_deref())
        .annotate(RUNNING, status.and_then(|status| status.running.as_deref()))
        .annotate(PENDING, status.and_then(|status| Some(status.pending.as_ref()?.target.as_str())))
}

/// With the reasons that pharos-host-upgrades gave them, so that its alerts carry over.
fn conditions(status: &Status) -> [(Truth, &'static str, String); 2] {
    let failure = status
        .waiting
        .as_ref()
        .filter(|waiting| status.phase == Phase::Failed || waiting.kind == "stuck-trigger")
        .map(|waiting| waiting.text.clone());
    let pending = status.pending.as_ref();
    if let Some(error) = failure.or(status.check_error.clone().filter(|_| pending.is_none())) {
        return [(Truth::Unknown, "UpgradeFailed", error.clone()), (Truth::Unknown, "UpgradeFailed", error)];
    }
    let no_reboot = (Truth::False, if status.rebooted { "Rebooted" } else { "UpToDate" }, String::new());
    match (status.verdict, pending) {
        (Verdict::Current, _) => [(Truth::True, "UpToDate", String::new()), no_reboot],
        (_, Some(pending)) if pending.needs_reboot && !matches!(status.phase, Phase::Verifying | Phase::Recovering) => {
            let reboot = if status.phase == Phase::Rebooting { "Rebooting" } else { "RebootRequired" };
            [(Truth::False, "RebootRequired", pending.target.clone()), (Truth::True, reboot, pending.target.clone())]
        }
        (_, Some(pending)) => [(Truth::False, "UpgradePending", pending.target.clone()), no_reboot],
        (Verdict::Behind, None) => {
            let texts: Vec<_> = status.held.iter().map(|held| held.text.as_str()).collect();
            [(Truth::False, "UpgradeHeldBack", one_line(&texts.join("; "))), no_reboot]
        }
        (Verdict::Unknown | Verdict::Failing, None) => [(Truth::Unknown, "NotChecked", String::new()), no_reboot],
    }
}

/// All that a daemon puts on its Node.
pub struct Publication<'a> {
    pub status: &'a Status,
    pub rules: Rules,
    pub turns: &'a [Entry],
    /// By the API server's clock.
    pub now: Timestamp,
    pub lifecycle: Lifecycle,
}

impl Publication<'_> {
    fn edit(&self, node: &Node) -> Option<Edit> {
        let details = Details::renewed(Details::of(node), self.status, self.rules.clone(), self.now);
        let mut edit = without_notes(edit(Some(self.status)), node).annotate(DETAILS, Some(&encode(&details)));
        if let Some(history) = details::history(node, self.turns) {
            edit = edit.annotate(HISTORY, Some(&history));
        }
        if let Some(choice) = &self.status.choice {
            let second = Timestamp::from_second(self.now.as_second()).unwrap_or(self.now);
            let runs = (!choice.installed.is_empty()).then(|| encode(&Runs::renewed(Runs::of(node), choice, second)));
            edit = edit.annotate(RUNS, runs.as_deref());
        }
        edit.against(node)
    }

    fn changed_conditions(&self, node: &Node) -> Vec<(&'static str, Condition)> {
        let ours = CONDITIONS.into_iter().zip(conditions(self.status));
        let upstream =
            if self.lifecycle == Lifecycle::Published { lifecycle::conditions(self.status, node) } else { Vec::new() };
        let changed = ours.chain(upstream).filter_map(|(kind, (status, reason, message))| {
            let old = node.conditions.get(kind);
            let changed = old.filter(|old| old.status == status).map_or(Some(self.now), |old| old.changed);
            let new = Condition { status, reason: reason.into(), message, changed };
            (old != Some(&new)).then_some((kind, new))
        });
        changed.collect()
    }

    pub fn is_on(&self, node: &Node) -> bool {
        self.edit(node).is_none() && self.changed_conditions(node).is_empty()
    }

    /// Writes only what differs. Returns the Node as it then is.
    pub async fn publish(&mut self, cluster: &Cluster, node: &Node) -> Result<Node, Error> {
        match self.write(cluster, node).await {
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) && self.lifecycle == Lifecycle::Published => {
                self.lifecycle = Lifecycle::Refused;
                self.write(cluster, node).await.inspect_err(|_| self.lifecycle = Lifecycle::Published)
            }
            written => written,
        }
    }

    async fn write(&self, cluster: &Cluster, node: &Node) -> Result<Node, Error> {
        // It takes the notes that the caller has seen, and no later ones.
        let edit = self.edit(node).unwrap_or_default();
        match self.write_on(cluster, node, &edit).await {
            Err(error) if error.code() == Some(409) => {
                self.write_on(cluster, &cluster.node(&node.name).await?, &edit).await
            }
            written => written,
        }
    }

    async fn write_on(&self, cluster: &Cluster, node: &Node, edit: &Edit) -> Result<Node, Error> {
        let conditions = self.changed_conditions(node);
        if conditions.is_empty() {
            return cluster.edit_node(&node.name, None, edit, Effect::Real).await;
        }
        // Someone else may have set a shared one since this Node was read.
        let base = conditions.iter().any(|(kind, _)| !CONDITIONS.contains(kind)).then_some(&node.revision);
        cluster.set_conditions(&node.name, base, edit, &conditions, Effect::Real).await
    }
}

pub fn without_notes(edit: Edit, node: &Node) -> Edit {
    commands::notes(node).fold(edit, |edit, (key, _)| edit.annotate(key, None))
}
