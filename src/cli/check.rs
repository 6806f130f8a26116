//! `check`

use super::{Exit, Outcome, audit, context::Context, done, output};
use crate::{
    cli::{
        context::{accessible_node, in_context},
        steer::{chosen_nodes, pool_to_steer},
    },
    host::{
        places::Places,
        requests::{Mailbox, OneShotRequest},
    },
    kube::cluster::Cluster,
    report::{
        commands::CHECK,
        fleet::{NodeReport, Standing},
    },
    rollout::{cluster::Selector, names::NodeName, text::few},
};

pub fn run(places: &Places) -> Outcome {
    if !super::node::has_daemon(places) {
        output::complain(
            "error",
            "the daemon is not running on this host; start it, or use `host-upgrader run --once`",
        );
        return Ok(Exit::Unreachable);
    }
    Mailbox(places).request(OneShotRequest::Check)?;
    done("The daemon will check now, or after any upgrade under way. `host-upgrader status` shows the result.")
}

pub async fn whole_pool(context: &Context) -> Outcome {
    let Some(cluster) = context.cluster().await?.filter(|cluster| cluster.node.is_none()) else {
        return run(context.places());
    };
    in_pool(context, &cluster, None).await
}

pub async fn chosen(context: &Context, selector: &Selector) -> Outcome {
    in_pool(context, &context.required_cluster().await?, Some(selector)).await
}

async fn in_pool(context: &Context, cluster: &Cluster, selector: Option<&Selector>) -> Outcome {
    output::say(&in_context(cluster));
    let pool = pool_to_steer(cluster).await?;
    let (silent, heard): (Vec<_>, Vec<_>) =
        chosen_nodes(&pool, selector)?.into_iter().partition(|node| node.state == Standing::Silent);
    audit::send_to_each(context, cluster, CHECK, heard.iter().map(|node| &node.name)).await?;
    context.say(&format!(
        "{} nodes of pool {} will check now, or after any upgrade under way. `host-upgrader status` shows the result.",
        heard.len(),
        pool.name
    ));
    if silent.is_empty() {
        return Ok(Exit::Success);
    }
    output::complain("error", &format!("the daemon is silent on {}", few(silent.iter().map(|node| &node.name))));
    Ok(Exit::Unreachable)
}

pub async fn from_afar(context: &Context, name: &NodeName) -> Outcome {
    let cluster = context.required_cluster().await?;
    output::say(&in_context(&cluster));
    let node = accessible_node(&cluster, name).await?;
    let report = NodeReport::of(&node, cluster.now());
    if !report.takes_notes() {
        output::complain("error", &format!("the daemon on {name} is silent or absent"));
        return Ok(Exit::Unreachable);
    }
    audit::send(context, &cluster.in_pool_of(&node), CHECK, name).await?;
    context.say(&format!(
        "{name} will check now, or after any upgrade under way. `host-upgrader status --node {name}` shows the result."
    ));
    Ok(Exit::Success)
}
