//! `release`, `reboot` and `check`, and the changes to the record and to marks that commands share.

use super::{
    Context, Exit, Failure, NEEDS_ADMIN, Outcome, accessible_node, done, no_such_node,
    output::{self, say},
};
use crate::{
    host::{
        instance::Instance,
        places::Places,
        requests::{Mailbox, Nudge},
    },
    kube::cluster::{Cluster, Effect},
    report::node::STATUS,
    rollout::{
        footprint::{Edit, REBOOT, Timing},
        names::NodeName,
        objects::Node,
        record::{Progress, Record},
        wait::Wait,
    },
};
use jiff::Timestamp;
use std::io::IsTerminal;

/// Applies a change to the pool's record, again on each conflict.
pub async fn change_record<T>(cluster: &Cluster, change: impl Fn(&mut Record) -> T) -> Result<T, Failure> {
    for _ in 0..20 {
        let lease = cluster.lease().await?;
        let before =
            lease.record.map_err(|why| Failure::Other(format!("the Lease's record cannot be changed, as {why}")))?;
        let mut record = before.clone();
        let result = change(&mut record);
        if record == before {
            return Ok(result);
        }
        match cluster.write_record(&lease.revision, &record, Effect::Real).await {
            Err(error) if error.code() == Some(409) => {}
            Err(error) if error.code() == Some(422) => return Err(Failure::Other(format!("{error}; {NEEDS_ADMIN}"))),
            written => return Ok(written.map(|_| result)?),
        }
    }
    Err(Failure::Other("the Lease keeps changing; try again".into()))
}

/// Clears the mark of a hold that has been released. With a node's credentials another's mark stays, and is ignored.
pub async fn unmark(
    cluster: &Cluster,
    name: &NodeName,
    hold: Option<Timestamp>,
    also: impl Fn(&Node) -> Edit,
) -> Result<(), Failure> {
    while cluster.node.as_ref().is_none_or(|own| own == name) {
        let node = match cluster.node(name).await {
            Err(error) if error.is_missing("nodes") => break,
            node => node?,
        };
        let is_another_hold = matches!(node.mark(), Some(Ok(mark)) if Some(mark.holder.since) != hold);
        let Some(edit) = also(&node).mark(None).against(&node).filter(|_| !is_another_hold) else { break };
        match cluster.edit_node(name, Some(&node.revision), &edit, Effect::Real).await {
            Err(error) if error.code() == Some(409) => {}
            edited => return Ok(edited.map(drop)?),
        }
    }
    Ok(())
}

pub async fn release(context: &Context, name: &NodeName, yes: bool, uncordon: bool) -> Outcome {
    let cluster = context
        .cluster()
        .await?
        .ok_or(Failure::Other("this host is in no cluster; use `host-upgrader resume`".into()))?;
    if uncordon && cluster.node.as_ref().is_some_and(|own| own != name) {
        return Err(Failure::Other(format!("a node cannot uncordon another; {NEEDS_ADMIN}")));
    }
    let entry = change_record(&cluster, |record| record.holder(name).cloned()).await?;
    let node = if cluster.peer(name).await?.is_some() { Some(cluster.node(name).await?) } else { None };
    if let Some(pool) = node.as_ref().and_then(Node::claimed_pool).filter(|pool| *pool != cluster.pool) {
        return Err(Failure::Other(format!("{name} holds a slot in pool {pool}; add --pool {pool}")));
    }
    let holder = node.as_ref().and_then(|node| Some(node.mark()?.ok()?.holder)).or(entry);
    match (&holder, &node) {
        (None, None) => return Err(no_such_node(name)),
        (None, Some(node)) if !node.is_down() && node.mark().is_none() => {
            return done(&format!("{name} is in service and holds no slot."));
        }
        (None, Some(_)) => say(&format!("{name} holds no slot, but is down. The pool would stop waiting for it.")),
        (Some(holder), _) => say(&format!(
            "{name} has held a slot for {} and is {}. Another node could go down while it is still out.",
            output::ago(holder.since),
            holder.progress
        )),
    }
    if !yes && !confirm(&format!("Release {name}?"))? {
        say("Nothing was changed.");
        return Ok(Exit::Failure);
    }
    let hold = holder.map(|holder| holder.since);
    let is_halted = change_record(&cluster, |record| {
        // A hold that began while the admin was thinking is not the one they meant.
        if record.holder(name).is_none_or(|entry| Some(entry.since) == hold) {
            record.release(name, hold);
        }
        record.halt.is_some()
    });
    let is_halted = is_halted.await?;
    unmark(&cluster, name, hold, |node| if uncordon { Edit::default().undo(node) } else { Edit::default() }).await?;
    done(&format!(
        "Released {name}.{}",
        if is_halted { " The pool is still halted; `host-upgrader resume` lifts that." } else { "" }
    ))
}

fn confirm(question: &str) -> Result<bool, Failure> {
    let stdin = std::io::stdin();
    output::raw(&format!("{question} [y/N] "));
    let mut answer = String::new();
    if stdin.read_line(&mut answer)? == 0 && !stdin.is_terminal() {
        return Err(Failure::Other("nobody answered; add --yes".into()));
    }
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub fn warn_if_too_late(node: &Node) {
    if matches!(node.mark(), Some(Ok(mark)) if mark.holder.progress == Progress::Rebooting) {
        output::complain(
            "warning",
            &format!("{} may already have asked to reboot, which cannot be taken back", node.name),
        );
    }
}

/// `None` cancels.
pub async fn reboot(context: &Context, named: Option<NodeName>, timing: Option<Timing>) -> Outcome {
    let (name, has_daemon, was_asked) = match context.cluster().await? {
        Some(cluster) => {
            let node = accessible_node(&cluster, &context.node(&cluster, named)?).await?;
            let edit = Edit::default().annotate(REBOOT, timing.map(Timing::request));
            cluster.edit_node(&node.name, None, &edit, Effect::Real).await?;
            warn_if_too_late(&node);
            let has_daemon =
                node.annotations.get(STATUS).is_some_and(|line| !line.contains(&Wait::Stopped.to_string()));
            (node.name.to_string(), has_daemon, node.reboot_request().is_some())
        }
        None if named.is_some() => {
            return Err(Failure::Usage("this host is in no cluster, so leave out --node".into()));
        }
        None => {
            let mailbox = Mailbox(context.places());
            let was_asked = timing
                .map_or_else(|| mailbox.cancel_reboot(), |timing| mailbox.ask_for_reboot(timing).map(|()| false))?;
            ("This host".into(), Instance::is_running(context.places()), was_asked)
        }
    };
    if timing.is_some() && !has_daemon {
        output::complain("warning", "no daemon is running there, so nothing happens until one starts");
    }
    done(&match timing {
        None if was_asked => format!("{name} no longer has a reboot request."),
        None => format!("{name} had no reboot request."),
        Some(Timing::InWindow) => format!("{name} will reboot in its window, when its turn comes."),
        Some(Timing::IgnoreWindow) => format!("{name} will reboot when its turn comes."),
    })
}

pub fn check(places: &Places) -> Outcome {
    if !Instance::is_running(places) {
        output::complain(
            "error",
            "the daemon is not running on this host; start it, or use `host-upgrader run --once`",
        );
        return Ok(Exit::Unreachable);
    }
    Mailbox(places).nudge(Nudge::Check)?;
    done("The daemon will look now, or after any upgrade under way. `host-upgrader status` shows the result.")
}
