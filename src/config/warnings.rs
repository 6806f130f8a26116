//! Values that are accepted, though they defeat a safety check or their own purpose.

use super::{Config, Gates, values::Pattern};
use crate::{
    base::settings::{SourceName, UpdateSettings},
    rollout::{
        cluster::any_matches,
        policy::{RebootMethod, Share},
        round::{KUBELET, Kubernetes},
        text::one_line,
        time::MINUTE,
    },
};
use std::path::Path;

pub fn of(config: &Config) -> Vec<String> {
    let Config { update, gates, .. } = config;
    weaken_safety(config)
        .chain(sentinel(update))
        .chain(selectors(config))
        .chain(alerts(gates))
        .chain(urls(config))
        .collect()
}

fn weaken_safety(config: &Config) -> impl Iterator<Item = String> {
    let Config { policy, update, .. } = config;
    let is_half = |share| matches!(share, Share::Percent(50..));
    let takes_patches = update.exclude.kubernetes == Kubernetes::Patch;
    let excludes_kubelet = update.exclude.against(KUBELET).is_some();

    [
        (policy.health.settle.is_zero(), "health.settle is 0s, so one healthy moment passes a node that flaps"),
        (
            policy.health.settle >= policy.health.timeout,
            "health.settle is not shorter than health.timeout, so one flap fails a node",
        ),
        (
            policy.drain.force,
            "drain.force is on, so PodDisruptionBudgets and mounted volumes are overridden at the timeout",
        ),
        (
            policy.drain.grace_period.is_some_and(|grace| grace < MINUTE / 2),
            "drain.grace-period is under 30s, so pods may be rebooted over while they stop",
        ),
        (
            policy.reclaim_after < MINUTE,
            "rollout.reclaim-after is under 1m, so a Node that registers anew can lose its slot",
        ),
        (is_half(policy.max_unavailable), "rollout.max-unavailable lets half the pool or more go down at once"),
        (is_half(policy.tolerate_down), "rollout.tolerate-down lets upgrades go on with half the pool down"),
        (policy.max_reboots_per_day > 24, "reboot.max-per-day is over 24, which barely bounds a reboot loop"),
        (
            policy.pool.is_some() && !takes_patches && !excludes_kubelet,
            "packages.exclude lets kubelet be upgraded out of step with the cluster",
        ),
        (takes_patches && excludes_kubelet, "packages.kubernetes is \"patch\", but packages.exclude names kubelet"),
        (
            policy.reboot_method == RebootMethod::Kexec && policy.pool.is_none(),
            "reboot.method has no effect outside a cluster, where every host is its own first node",
        ),
        (policy.follows.is_some() && policy.pool.is_none(), "rollout.follows has no effect outside a cluster"),
        (
            policy.follows.is_none() && !policy.follow_delay.is_zero(),
            "rollout.follow-delay has no effect without rollout.follows",
        ),
        (update.drain_for.is_empty(), "packages.drain-for is empty, so even libc is upgraded under running pods"),
        (
            update.restart.reach_pods(),
            "packages.restart names the network or the kubelet, and their restart under running pods can cut those off",
        ),
    ]
    .into_iter()
    .filter(|(applies, _)| *applies)
    .map(|(_, warning)| warning.into())
}

fn sentinel(update: &UpdateSettings) -> Vec<String> {
    let mut warnings = Vec::new();
    // The default is two files, and both are in /run.
    if let [file] = &update.sentinels[..] {
        let folder = file.parent().unwrap_or(file);
        if ["/tmp", "/var/tmp"].map(Path::new).contains(&folder) {
            let folder = folder.display();
            warnings
                .push(format!("update.sentinel is in {folder}, and the daemon has a {folder} of its own; use /run"));
        } else if !folder.exists() {
            warnings.push(format!(
                "update.sentinel is in {}, which this host does not have; give the host's own path, such as \
                 /run/reboot-required, and not one inside a container",
                folder.display()
            ));
        }
    }
    let Some(command) = &update.sentinel_command else { return warnings };
    if let Some(source) = update.source.filter(|source| *source != SourceName::Sentinel) {
        warnings.push(format!("update.sentinel-command is never run, since update.source is {source}"));
    }
    let reads_status = ["!", "||", "&&", "$?", "if ", "grep"].iter().any(|word| command.contains(word));
    if let Some(tool) = ["needs-restarting", "needs-rebooting"].iter().find(|tool| command.contains(**tool))
        && !reads_status
    {
        warnings.push(format!(
            "update.sentinel-command asks for a reboot by exiting 0, which {tool} does when none is needed; put ! before it"
        ));
    }
    warnings
}

/// kured's `--drain-pod-selector` names the pods that leave, and often does so by "not".
fn selectors(Config { policy, .. }: &Config) -> impl Iterator<Item = String> {
    let drain = &policy.drain;
    [
        ("drain.skip", &drain.skip, "nearly nothing is evicted; it names the pods that stay"),
        ("drain.block", &drain.block, "nearly any pod keeps the node from starting"),
        ("drain.wait", &drain.wait, "the node waits for nearly every pod to finish"),
        ("health.ignore", &policy.health.ignore, "nearly no pod is verified"),
    ]
    .into_iter()
    .filter(|(_, selectors, _)| any_matches(selectors, &[].into()))
    .map(|(key, _, effect)| format!("{key} also matches pods without labels, so {effect}"))
}

fn alerts(gates: &Gates) -> Vec<String> {
    let mut warnings = Vec::new();
    for (key, pattern) in [("include-alerts", &gates.include_alerts), ("exclude-alerts", &gates.exclude_alerts)] {
        if let Some(meant) = pattern.as_ref().and_then(likely_meaning) {
            let meant = one_line(&meant);
            warnings.push(format!("gates.{key} is a regular expression for a whole name; did you mean \"{meant}\"?"));
        }
    }
    if gates.exclude_alerts.as_ref().is_some_and(|pattern| ["AnyAlert", "x"].iter().all(|name| pattern.matches(name))) {
        warnings.push("gates.exclude-alerts matches every alert, so that gate never closes".into());
    }
    for (key, pattern) in [("include-alerts", &gates.include_alerts), ("heartbeat-alert", &gates.heartbeat_alert)] {
        if pattern.is_some() && gates.prometheus.is_none() {
            warnings.push(format!("gates.{key} has no effect without gates.prometheus-url"));
        }
    }
    warnings
}

/// For one that was written as a list or with wildcards, or as kured's, which may match part of a name.
fn likely_meaning(pattern: &Pattern) -> Option<String> {
    let text = pattern.text();
    if text.contains(['{', '[', '(', '\\']) {
        return None;
    }
    let respell = |name: &str| {
        let name = name.replace(".*", "*").replace('*', ".*");
        match (name.strip_prefix('^'), name.strip_suffix('$')) {
            (Some(start), None) if !start.ends_with(['*', '+']) => format!("{start}.*"),
            (None, Some(end)) if !end.starts_with('.') => format!(".*{end}"),
            _ => name,
        }
    };
    let names = text.split([',', ';', '|', ' ']).filter(|name| !name.is_empty());
    Some(names.map(respell).collect::<Vec<_>>().join("|")).filter(|meant| meant != text)
}

fn urls(Config { gates, webhooks, silence, .. }: &Config) -> impl Iterator<Item = String> {
    let all = [
        ("gates.url", gates.url.as_slice()),
        ("gates.prometheus-url", gates.prometheus.as_slice()),
        (
            "silence.alertmanager-url",
            silence.as_ref().map(|it| std::slice::from_ref(&it.alertmanager)).unwrap_or_default(),
        ),
        ("notify.webhooks", &webhooks.json),
        ("notify.slack", &webhooks.slack),
    ];
    let is_service = |host: &str| host.ends_with(".svc") || host.contains(".svc.");
    all.into_iter().filter(move |(_, urls)| urls.iter().any(|url| url.reveal().host_str().is_some_and(is_service))).map(
        |(key, _)| format!("{key} names a Service, which a host usually cannot resolve; use an address that it can"),
    )
}
