//! The status as Prometheus gauges.

use super::status::Status;
use crate::rollout::node::Phase;
use jiff::Timestamp;
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use strum::VariantArray;

/// The start of the names of our alerts. They say that a rollout is stuck, so they close no gate and are never silenced.
pub const OUR_ALERTS: &str = "HostUpgrader";

type Labels = Vec<(&'static str, String)>;

/// Only gauges, whose OpenMetrics form is also valid in the older text format.
pub fn render(status: &Status) -> String {
    let mut registry = Registry::with_prefix("host_upgrader");
    let mut gauge = |name: &str, help: &str, samples: Vec<(Labels, i64)>| {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in samples {
            let pool = ("pool", status.pool.as_deref().unwrap_or_default().to_owned());
            family.get_or_create(&[pool].into_iter().chain(labels).collect()).set(value);
        }
        registry.register(name, help, family);
    };
    let number = |value: usize| vec![(Labels::new(), value as i64)];
    let instant = |at: Option<Timestamp>| at.map(|at| (Labels::new(), at.as_second())).into_iter().collect();
    let versions = vec![
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("node", status.node.as_deref().unwrap_or_default().into()),
        ("source", status.source.clone()),
        ("running", status.running.clone().unwrap_or_default()),
    ];
    gauge("info", "The daemon's version, its update source and what the host runs", vec![(versions, 1)]);
    let phases =
        Phase::VARIANTS.iter().map(|&phase| (vec![("phase", phase.to_string())], i64::from(phase == status.phase)));
    gauge("phase", "1 for the node's phase", phases.collect());
    let waits = status
        .waiting
        .iter()
        .map(|wait| (vec![("kind", wait.kind.clone()), ("reason", wait.text.clone())], wait.since.as_second()));
    gauge("waiting_since_timestamp_seconds", "What the node waits for, and since when", waits.collect());

    gauge("needs_admin", "1 if the wait will not end unless someone acts", number(status.needs_admin().into()));
    let pending =
        status.pending.iter().map(|pending| (vec![("target", pending.target.clone())], pending.since.as_second()));
    gauge("pending_since_timestamp_seconds", "The pending update, and since when", pending.collect());
    let needs_reboot = status.pending.as_ref().is_some_and(|pending| pending.needs_reboot);
    gauge("reboot_required", "1 if the pending update needs a reboot", number(needs_reboot.into()));
    gauge("check_failing", "1 if the last check for updates failed", number(status.check_error.is_some().into()));
    gauge("last_check_timestamp_seconds", "When a check for updates last succeeded", instant(status.last_check));
    gauge("next_window_timestamp_seconds", "When the closed window opens", instant(status.next_window));
    gauge(
        "last_monthly_window_timestamp_seconds",
        "When the last window that has closed began, if all are monthly",
        instant(status.last_monthly_window),
    );
    let node = || vec![("node", status.node.as_deref().unwrap_or_default().to_owned())];
    gauge(
        "heartbeat_timestamp_seconds",
        "When the daemon last ran, to five minutes",
        vec![(node(), status.heartbeat.as_second())],
    );
    gauge(
        "maintenance",
        "1 if an admin has asked for maintenance",
        vec![(node(), status.maintenance.is_some().into())],
    );
    gauge("packages_held_back", "Updates that are held back, for any reason", number(status.held_back.len()));
    gauge("up_to_date", "1 if the node lacks nothing", number(status.is_up_to_date().into()));
    let needing =
        status.held.iter().filter(|held| held.needs_admin).map(|held| (vec![("reason", held.reason.clone())], 1));
    gauge("fix_needs_admin", "Why a fix cannot arrive unless someone acts", needing.collect());
    gauge("pool_halted", "1 if a failure has halted the pool", number(status.pool_halted.into()));
    gauge(
        "overdue_holders",
        "Holders of a slot that should have moved on by now",
        number(status.overdue_holders.len()),
    );
    let policy = status.policy.id.iter().map(|id| (vec![("id", id.clone())], 1));
    gauge("policy_info", "The pool policy that the node runs with", policy.collect());
    gauge("policy_refused", "1 if the node ignores the pool policy", number(status.policy.mistake.is_some().into()));
    let emergency = status.emergency.iter().map(|it| (vec![("reason", it.reason.clone())], it.end().as_second()));
    gauge("expedited_until_timestamp_seconds", "Why the pool is expedited, and until when", emergency.collect());
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}
