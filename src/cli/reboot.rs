//! `reboot`

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, accessible_node, in_context},
    done, output,
    steer::warn_if_too_late,
};
use crate::{
    cli::steer::{chosen_nodes, confirm, pool_to_steer, warn_if_stopped, why_no_node_starts},
    host::requests::Mailbox,
    kube::cluster::Effect,
    report::fleet::{NodeReport, Standing},
    rollout::{
        cluster::Selector,
        names::NodeName,
        node::{Edit, REBOOT},
        policy::Timing,
        text::few,
    },
};

/// For the nodes of the pool that `selector` chooses, or all of them. Without a `timing` it cancels.
pub async fn many(context: &Context, selector: Option<&Selector>, timing: Option<Timing>, yes: bool) -> Outcome {
    let cluster = context.required_cluster().await?;
    output::say(&in_context(&cluster));
    let pool = pool_to_steer(&cluster).await?;
    let nodes = chosen_nodes(&pool, selector)?;
    let which = format!("{} nodes of pool {} ({})", nodes.len(), pool.name, few(nodes.iter().map(|node| &node.name)));
    if timing.is_some() && !yes && !confirm(&format!("Reboot {which} in turn?"))? {
        output::say("Nothing was changed.");
        return Ok(Exit::Failure);
    }
    let command = if timing.is_some() { "reboot" } else { "reboot --cancel" };
    let edit = Edit::default().annotate(REBOOT, timing.map(Timing::request));
    for (count, node) in nodes.iter().enumerate() {
        match cluster.edit_node(&node.name, None, &edit, Effect::Real).await {
            Ok(edited) => warn_if_too_late(&edited),
            Err(error) if error.is_missing("nodes") => {}
            Err(error) => {
                if count > 0 {
                    audit::record(context, &cluster, &format!("{command} of {count} of {which}"), None).await;
                }
                output::complain("warning", &format!("it was done for {count} nodes, and failed at {}", node.name));
                return Err(error.into());
            }
        }
    }
    audit::record(context, &cluster, &format!("{command} of {which}"), None).await;
    let Some(timing) = timing else { return done(&format!("{which} have no reboot request now.")) };
    let hints = context.hints().for_pool(&pool.name);
    why_no_node_starts(&pool).for_each(|line| output::complain("warning", &hints.complete(&line)));
    let silent = few(nodes.iter().filter(|node| node.state == Standing::Silent).map(|node| &node.name));
    if !silent.is_empty() {
        output::complain(
            "warning",
            &format!("the daemon is silent on {silent}, so nothing happens there until it starts"),
        );
    }
    let when = if timing == Timing::InWindow { " in their window" } else { "" };
    done(&format!("{which} will reboot{when}, each when its turn comes and nothing else holds it back."))
}

/// `None` cancels.
pub async fn run(context: &Context, named: Option<NodeName>, timing: Option<Timing>) -> Outcome {
    let command = if timing.is_some() { "reboot" } else { "reboot --cancel" };
    let (name, has_daemon, was_asked) = match context.cluster().await? {
        Some(cluster) => {
            output::say(&in_context(&cluster));
            let node = accessible_node(&cluster, &context.node(&cluster, named)?).await?;
            let edit = Edit::default().annotate(REBOOT, timing.map(Timing::request));
            cluster.edit_node(&node.name, None, &edit, Effect::Real).await?;
            warn_if_too_late(&node);
            let cluster = cluster.in_pool_of(&node);
            audit::record(context, &cluster, command, Some(&node.name)).await;
            if timing.is_some() {
                warn_if_stopped(context, &cluster, &node).await;
            }
            let has_daemon =
                !matches!(NodeReport::of(&node, cluster.now()).state, Standing::Silent | Standing::Unmanaged);
            (node.name.to_string(), has_daemon, node.reboot_request().is_some())
        }
        None if named.is_some() => {
            return Err(Failure::Usage("this host is in no cluster, so leave out --node".into()));
        }
        None => {
            let mailbox = Mailbox(context.places());
            let was_asked = timing
                .map_or_else(|| mailbox.cancel_reboot(), |timing| mailbox.ask_for_reboot(timing).map(|()| false))?;
            audit::record_on_host(context, command);
            ("This host".into(), super::node::has_daemon(context.places()), was_asked)
        }
    };
    if timing.is_some() && !has_daemon {
        output::complain("warning", "no daemon is running there, so nothing happens until one starts");
    }
    done(&match timing {
        None if was_asked => format!("{name} no longer has a reboot request."),
        None => format!("{name} had no reboot request."),
        Some(_) if !has_daemon => format!("{name} has a reboot request."),
        Some(Timing::InWindow) => {
            format!("{name} will reboot in its window, when its turn comes and nothing else holds it back.")
        }
        Some(Timing::IgnoreWindow) => format!("{name} will reboot when its turn comes and nothing else holds it back."),
    })
}
