//! `release`

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, NEEDS_ADMIN, in_context, no_such_node},
    done,
    output::{self, say},
    steer::{change_record, confirm, unmark},
};
use crate::{
    cli::steer::return_strays,
    rollout::{cluster::Node, names::NodeName, node::Edit},
};

pub async fn run(context: &Context, name: &NodeName, yes: bool, uncordon: bool) -> Outcome {
    let cluster = context
        .cluster()
        .await?
        .ok_or(Failure::Other("this host is in no cluster; use `host-upgrader resume`".into()))?;
    if uncordon && cluster.node.as_ref().is_some_and(|own| own != name) {
        return Err(Failure::Other(format!("a node cannot uncordon another; {NEEDS_ADMIN}")));
    }
    say(&in_context(&cluster));
    let record = cluster.record().await?;
    let node = cluster.node_if_any(name).await?;
    if let Some(pool) = node.as_ref().and_then(Node::claimed_pool).filter(|pool| *pool != cluster.pool) {
        return Err(Failure::Other(format!("{name} holds a slot in pool {pool}; add --pool {pool}")));
    }
    let holder = node.as_ref().and_then(|node| Some(node.mark()?.ok()?.holder)).or(record.holder(name).cloned());
    match (&holder, &node) {
        (None, None) => return Err(no_such_node(name)),
        (None, Some(node)) if !node.is_down() && node.mark().is_none() => {
            return done(&format!("{name} is in service and holds no slot."));
        }
        (None, Some(_)) => say(&format!("{name} holds no slot, but is down. The pool would stop waiting for it.")),
        (Some(holder), _) => say(&format!(
            "{name} has held a slot for {} and is {}. Another node could go down while it is still out.",
            output::ago(holder.since),
            holder.activity()
        )),
    }
    if let Some(holder) = holder.as_ref().filter(|holder| record.is_trying(holder)) {
        context.say(&format!(
            "It is the first node on {}, which stays banned until it passes verification or you run \
             `host-upgrader resume --retry`.",
            holder.node.target
        ));
    }
    if !yes && !confirm(&format!("Release {name}?"))? {
        say("Nothing was changed.");
        return Ok(Exit::Failure);
    }
    let turn = holder.as_ref().map(|holder| holder.since);
    let is_halted = change_record(&cluster, |record| {
        // A turn that began while the admin was thinking is not the one they meant.
        if record.holder(name).is_none_or(|entry| Some(entry.since) == turn) {
            record.release(name, holder.as_ref());
        }
        record.halt.is_some()
    });
    let is_halted = is_halted.await?;
    if uncordon {
        return_strays(&cluster, name).await?;
    }
    unmark(
        &cluster,
        name,
        turn,
        |node| if uncordon { Edit::default().undo(node).maintain(None) } else { Edit::default() },
    )
    .await?;
    audit::record(context, &cluster, "release", Some(name)).await;
    context.say(&format!(
        "Released {name}.{}",
        if is_halted { " The pool is still halted; `host-upgrader resume` clears that." } else { "" }
    ));
    Ok(Exit::Success)
}
