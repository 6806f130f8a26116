//! The admin's own gates: a command, a URL and Prometheus's firing alerts. Anything but a clear yes keeps them closed.

use crate::{
    base::secret::Endpoint,
    config::Gates,
    host::{
        http,
        systemd::{Program, Systemd},
    },
    report::metrics::OUR_ALERTS,
    rollout::{
        job::{Done, JobError, JobResult},
        text::{few, one_line},
    },
};
use serde::Deserialize;
use std::collections::BTreeSet;

#[derive(Deserialize)]
struct Reply {
    data: Vector,
    /// Thanos names the stores that did not answer here.
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: Alert,
}

#[derive(Deserialize)]
struct Alert {
    alertname: String,
}

pub async fn judge(gates: Gates, systemd: Systemd, environment: Vec<String>) -> JobResult {
    let verdict = async {
        if let Some(command) = &gates.command {
            let program = Program { environment, ..Program::shell("gate", command, gates.timeout) };
            let ended =
                systemd.run(&program).await.map_err(|problem| format!("gates.command could not run: {problem}"))?;
            if !ended.succeeded() {
                return Err(format!("gates.command {}", ended.complaint()));
            }
        }
        if let Some(url) = &gates.url {
            http::get(url, &[], gates.timeout).await?;
        }
        match &gates.prometheus {
            Some(prometheus) => require_quiet(prometheus, &gates).await,
            None => Ok(()),
        }
    };
    verdict.await.map(|()| Done::Simply).map_err(JobError::Failed)
}

async fn require_quiet(prometheus: &Endpoint, gates: &Gates) -> Result<(), String> {
    let query = [("query", "count by (alertname) (ALERTS{alertstate=\"firing\"})"), ("partial_response", "false")];
    let body = http::get(&prometheus.under("api/v1/query"), &query, gates.timeout).await?;
    let reply: Reply =
        serde_json::from_slice(&body).map_err(|_| format!("{prometheus} did not answer as Prometheus does"))?;
    if let Some(warning) = reply.warnings.first() {
        return Err(format!("{prometheus} may have left alerts out: {}", one_line(warning)));
    }
    let is_heartbeat = |name: &str| gates.heartbeat_alert.as_ref().is_some_and(|pattern| pattern.matches(name));
    if let Some(heartbeat) = &gates.heartbeat_alert
        && !reply.data.result.iter().any(|sample| is_heartbeat(&sample.metric.alertname))
    {
        return Err(format!("the heartbeat alert {} is not firing, so others may be missing too", heartbeat.text()));
    }
    let counts = |name: &String| {
        !name.starts_with(OUR_ALERTS)
            && !is_heartbeat(name)
            && gates.include_alerts.as_ref().is_none_or(|pattern| pattern.matches(name))
            && gates.exclude_alerts.as_ref().is_none_or(|pattern| !pattern.matches(name))
    };
    let firing: BTreeSet<_> =
        reply.data.result.into_iter().map(|sample| sample.metric.alertname).filter(counts).collect();
    if firing.is_empty() { Ok(()) } else { Err(format!("alerts are firing: {}", few(firing))) }
}
