//! `maintain`

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, accessible_node, in_context},
    input::{parse_reason, parse_until},
    output,
    steer::change_record,
};
use crate::{
    cli::steer::warn_if_stopped,
    kube::{
        cluster::{Cluster, Effect},
        error::Error,
    },
    report::{
        details::Details,
        hints::about_node,
        node::{PENDING, STATUS},
        summary::Summary,
    },
    rollout::{
        cluster::Node,
        names::NodeName,
        node::{Edit, Maintenance},
        pool::{Holder, Progress},
        target::Update,
        time::{SECOND, after},
    },
};

pub enum Order {
    Begin {
        reason: String,
        until: Option<String>,
    },
    /// Whether the work is done or called off, the node takes the same way back.
    End,
    SetAside,
}

pub async fn run(context: &Context, named: Option<NodeName>, order: Order, wait: bool) -> Outcome {
    let no_cluster = "this host is in no cluster, so it has nothing to drain; use `host-upgrader pause`";
    let cluster = context.cluster().await?.ok_or(Failure::Other(no_cluster.into()))?;
    output::say(&in_context(&cluster));
    let node = accessible_node(&cluster, &context.node(&cluster, named)?).await?;
    let cluster = cluster.in_pool_of(&node);
    let name = &node.name;
    match order {
        Order::Begin { reason, until } => {
            begin(context, &cluster, &node, &reason, until.as_deref()).await?;
            if wait {
                let drains = cluster.has_peers(name).await?;
                follow(context, &cluster, name, |node| is_safe(node, drains)).await
            } else {
                Ok(Exit::Success)
            }
        }
        Order::End => {
            cluster.edit_node(name, None, &Edit::default().maintain(None), Effect::Real).await?;
            // If it does not come back by itself now, someone has to hear of that.
            let timeout = Details::of(&node).and_then(|details| details.rules.health_timeout());
            let due = Some(after(cluster.now(), timeout.unwrap_or(context.config.policy.health.timeout)));
            change_record(&cluster, |record| {
                if let Some(entry) = record.holder_mut(name).filter(|entry| entry.handed_over) {
                    entry.handed_over = false;
                    entry.expect_back(due);
                }
            })
            .await?;
            if node.maintenance().is_some() {
                audit::record(context, &cluster, "maintain --done", Some(name)).await;
            }
            output::say(&match node.maintenance() {
                None => format!("{name} was not in maintenance."),
                Some(_) if node.is_handed_over() => format!("{name} returns to service once it has been verified."),
                Some(_) => format!("The maintenance of {name} is called off."),
            });
            if wait { follow(context, &cluster, name, is_back).await } else { Ok(Exit::Success) }
        }
        Order::SetAside => set_aside(context, &cluster, &node).await,
    }
}

/// Safe to repeat, with another reason or end.
async fn begin(
    context: &Context,
    cluster: &Cluster,
    node: &Node,
    reason: &str,
    until: Option<&str>,
) -> Result<(), Failure> {
    let name = &node.name;
    let old = node.maintenance();
    let now = cluster.now();
    // As the annotation's value, "false" would mean no request.
    let reason =
        Some(parse_reason(reason)?).filter(|reason| !reason.eq_ignore_ascii_case("false")).unwrap_or("true".into());
    let until = until.map(|text| parse_until(text, &context.config.policy.windows.zone)).transpose()?;
    let summary = Summary::of(node)
        .ok_or(Failure::Other(format!("no daemon has ever run on {name}, so nothing would drain it")))?;
    let until = until.map(|until| until.instant(now)).or(old.as_ref().and_then(|old| old.until));
    let request = Maintenance { reason, until, since: old.map_or(Some(now), |old| old.since) };
    let node = cluster.edit_node(name, None, &Edit::default().maintain(Some(&request)), Effect::Real).await?;
    if node.is_handed_over() {
        // It may be switched off, and then cannot tell the pool itself.
        let until = node.maintenance().and_then(|request| request.until);
        change_record(cluster, |record| record.holder_mut(name).into_iter().for_each(|entry| entry.expect_back(until)))
            .await?;
    } else if summary.is_stopped() || !node.is_ready() {
        let text = format!(
            "{name} is not Ready or its daemon is stopped; if it is down already, `host-upgrader release {name}` lets the pool go on"
        );
        output::complain("warning", &context.hints().for_pool(&cluster.pool).complete(&text));
    }
    audit::record(context, cluster, "maintain", Some(name)).await;
    if !node.is_handed_over() {
        warn_if_stopped(context, cluster, &node).await;
    }
    if let Some(pending) = node.annotations.get(PENDING).filter(|_| summary.needs_reboot) {
        output::complain("warning", &format!("{pending} is pending there, and a power cycle may boot it"));
    }
    let text = format!(
        "{name} goes out for {request} when it has a slot. `host-upgrader maintain --node {name} --done` ends this."
    );
    context.say_of(&cluster.pool, &text);
    Ok(())
}

fn maintenance_turn(node: &Node) -> Option<Holder> {
    Some(node.mark()?.ok()?.holder).filter(|holder| holder.node.target.update == Update::Maintenance)
}

async fn set_aside(context: &Context, cluster: &Cluster, node: &Node) -> Outcome {
    let name = &node.name;
    let not_out = format!("{name} is not drained for maintenance, so it cannot be set aside");
    let holder = maintenance_turn(node).filter(|_| node.is_handed_over()).ok_or(Failure::Other(not_out))?;
    change_record(cluster, |record| record.release(name, Some(&holder))).await?;
    audit::record(context, cluster, "maintain --set-aside", Some(name)).await;
    let text = format!(
        "{name} is set aside: the pool goes on as if it were not there. It stays cordoned until `host-upgrader maintain --node {name} --done`."
    );
    context.say_of(&cluster.pool, &text);
    Ok(Exit::Success)
}

fn is_safe(node: &Node, drains: bool) -> Option<Outcome> {
    if node.maintenance().is_none() {
        return Some(Err(Failure::Other(format!("the maintenance of {} was called off", node.name))));
    }
    (node.is_still_empty() && (node.cordoned || !drains))
        .then(|| super::done(&format!("{} is drained. It is safe to power off.", node.name)))
}

fn is_back(node: &Node) -> Option<Outcome> {
    match maintenance_turn(node) {
        Some(holder) if holder.progress == Progress::Failed => {
            Some(Err(Failure::Other(format!("{} has failed its verification", node.name))))
        }
        Some(_) => None,
        None if node.cordoned_by_us() && node.mark().is_none() => None,
        None if node.cordoned_by_admin() => {
            Some(super::done(&format!("{} is back, and keeps the cordon that someone else set.", node.name)))
        }
        None => Some(super::done(&format!("{} is in service.", node.name))),
    }
}

/// Prints each new status of the node until `verdict` has one. The node may be the one that serves the API.
async fn follow(
    context: &Context,
    cluster: &Cluster,
    name: &NodeName,
    verdict: impl Fn(&Node) -> Option<Outcome>,
) -> Outcome {
    let mut shown = String::new();
    loop {
        let node = cluster.node(name).await;
        let line = match &node {
            Ok(node) => about_node(node.annotations.get(STATUS).map_or("", String::as_str), name),
            Err(error @ Error::Refused(status)) if status.code == 429 || status.code >= 500 => {
                format!("Waiting for the API server: {error}")
            }
            Err(error @ Error::Unreachable(_)) => format!("Waiting for the API server: {error}"),
            Err(error) => return Err(error.clone().into()),
        };
        if line != shown {
            context.say_of(&cluster.pool, &format!("{name}: {line}"));
            shown = line;
        }
        if let Some(outcome) = node.ok().as_ref().and_then(&verdict) {
            return outcome;
        }
        tokio::time::sleep(SECOND).await;
    }
}
