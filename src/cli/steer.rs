//! `pause`, `resume`, `release`, `reboot` and `check`.

use super::{
    Context, Exit, Failure, Outcome, done,
    output::{self, say},
};
use crate::{
    host::{
        clock,
        instance::Instance,
        places::Places,
        requests::{Mailbox, Nudge},
    },
    kube::{
        cluster::{Cluster, Effect},
        error::Error,
    },
    report::node::PHASE,
    rollout::{
        footprint::{Edit, REBOOT, Timing},
        names::NodeName,
        objects::Node,
        record::{PAUSE, PAUSE_UNTIL, Pause, Progress, Record},
        text::{few, one_line},
        time::{after, parse_duration},
    },
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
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

const NEEDS_ADMIN: &str = "this needs an admin's credentials, so give --kubeconfig or use `kubectl host-upgrader`";

async fn edit_node(cluster: &Cluster, name: &NodeName, edit: &Edit) -> Result<Node, Failure> {
    if cluster.node.as_ref().is_some_and(|own| own != name) {
        return Err(Failure::Other(format!("a node cannot change another; {NEEDS_ADMIN}")));
    }
    match cluster.edit_node(name, None, edit, Effect::Real).await {
        Err(error) if error.is_missing("nodes") => Err(no_such_node(name)),
        edited => Ok(edited?),
    }
}

fn no_such_node(name: &NodeName) -> Failure {
    Failure::Other(format!("there is no Node {name}; `kubectl get nodes` lists them"))
}

fn pause_edit(pause: Option<&Pause>) -> Edit {
    let until = pause.and_then(|pause| pause.until).map(|until| format!("{until:.0}"));
    Edit::default().annotate(PAUSE, pause.map(|pause| pause.reason.as_str())).annotate(PAUSE_UNTIL, until.as_deref())
}

fn parse_until(text: &str, zone: &TimeZone) -> Result<Timestamp, Failure> {
    let local = || zone.to_timestamp(text.trim().parse::<DateTime>().ok()?).ok();
    let until = parse_duration(text)
        .ok()
        .map(|duration| after(clock::wall(), duration))
        .or_else(|| text.parse().ok())
        .or_else(local);
    let problem = match until {
        Some(until) if until > clock::wall() => return Ok(until),
        Some(_) => "is not in the future",
        None => "is neither a duration such as 4h nor a time such as \"2027-01-04 08:00\"",
    };
    Err(Failure::Other(format!("--until {text} {problem}")))
}

pub async fn pause(
    context: &Context,
    reason: Option<String>,
    until: Option<&str>,
    node: Option<Option<NodeName>>,
) -> Outcome {
    let until = until.map(|text| parse_until(text, &context.config.policy.windows.zone)).transpose()?;
    // The annotation's value is the reason, and "false" would mean no pause.
    let reason = reason.map(|reason| one_line(&reason)).filter(|reason| !reason.eq_ignore_ascii_case("false"));
    let pause = Pause { reason: reason.unwrap_or("true".into()), until };
    let is_this_host = node == Some(None);
    let in_cluster = async {
        let Some(cluster) = context.cluster().await? else { return Ok(None) };
        let Some(named) = node else {
            cluster.annotate_lease(&pause_edit(Some(&pause)).annotations).await?;
            return Ok(Some(format!("Pool {} is {pause}. `host-upgrader resume` ends this.", cluster.pool)));
        };
        let name = context.node(&cluster, named)?;
        edit_node(&cluster, &name, &pause_edit(Some(&pause))).await?;
        Ok(Some(format!("{name} is {pause}. `host-upgrader resume --node {name}` ends this.")))
    };
    match in_cluster.await {
        Ok(Some(text)) => return done(&text),
        Ok(None) => {}
        Err(Failure::Cluster(Error::Unreachable(why))) if is_this_host => {
            output::complain("warning", &format!("the API is unreachable, so the pause is kept on this host: {why}"));
        }
        Err(failure) => return Err(failure),
    }
    Mailbox(context.places()).pause(&pause)?;
    done(&format!("This host is {pause}. `host-upgrader resume --node` ends this."))
}

pub async fn resume_node(context: &Context, named: Option<NodeName>) -> Outcome {
    let cluster = context.cluster().await?;
    if named.is_none() || cluster.as_ref().is_some_and(|cluster| cluster.node == named) {
        Mailbox(context.places()).unpause()?;
    }
    let Some(cluster) = cluster else { return done("This host is not paused.") };
    let name = context.node(&cluster, named)?;
    edit_node(&cluster, &name, &pause_edit(None)).await?;
    done(&format!("{name} is not paused."))
}

pub async fn resume_pool(context: &Context, retry: bool) -> Outcome {
    let Some(cluster) = context.cluster().await? else {
        let mailbox = Mailbox(context.places());
        mailbox.unpause()?;
        mailbox.nudge(Nudge::Resume)?;
        retry.then(|| mailbox.nudge(Nudge::Retry)).transpose()?;
        return done("This host is resumed.");
    };
    // A recreated Lease may know nothing of a failure that a Node still shows.
    let marks = cluster.marked_nodes().await?.into_iter().filter_map(|node| node.mark()?.ok());
    let failed: Vec<_> = marks
        .filter(|mark| mark.pool == cluster.pool && mark.holder.progress == Progress::Failed)
        .map(|mark| mark.holder)
        .collect();
    let (released, bans) = change_record(&cluster, |record| {
        let halter = record.halt.take().map(|halt| halt.node);
        let holders = record
            .holders
            .iter()
            .filter(|holder| holder.progress == Progress::Failed || Some(&holder.node.name) == halter.as_ref());
        let released: std::collections::BTreeMap<_, _> =
            holders.chain(&failed).map(|holder| (holder.node.name.clone(), holder.since)).collect();
        released.iter().for_each(|(name, since)| record.release(name, Some(*since)));
        if retry {
            record.lift_bans();
        }
        (released, record.failed.clone())
    })
    .await?;
    cluster.annotate_lease(&pause_edit(None).annotations).await?;
    for (name, since) in &released {
        unmark(&cluster, name, Some(*since), |_| Edit::default()).await?;
        say(&format!("Released {name}, which had failed. It returns to service once it is healthy."));
    }
    if !bans.is_empty() {
        say(&format!(
            "Still banned: {}. `host-upgrader resume --retry` lifts that.",
            few(bans.iter().map(|ban| &ban.release))
        ));
    }
    done(&format!("Pool {} is neither paused nor halted.", cluster.pool))
}

/// Clears the mark of a hold that has been released. With a node's credentials another's mark stays, and is ignored.
async fn unmark(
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

/// `None` cancels.
pub async fn reboot(context: &Context, named: Option<NodeName>, timing: Option<Timing>) -> Outcome {
    let (name, has_daemon) = match context.cluster().await? {
        Some(cluster) => {
            let name = context.node(&cluster, named)?;
            let node =
                edit_node(&cluster, &name, &Edit::default().annotate(REBOOT, timing.map(Timing::request))).await?;
            let is_local = cluster.node.is_some() && context.origin.kubeconfig.is_none();
            (
                name.to_string(),
                if is_local { Instance::is_running(context.places()) } else { node.labels.contains_key(PHASE) },
            )
        }
        None if named.is_some() => {
            return Err(Failure::Other("this host is in no cluster, so leave out --node".into()));
        }
        None => {
            let mailbox = Mailbox(context.places());
            timing.map_or_else(|| mailbox.cancel_reboot().map(drop), |timing| mailbox.ask_for_reboot(timing))?;
            ("This host".into(), Instance::is_running(context.places()))
        }
    };
    if timing.is_some() && !has_daemon {
        output::complain("warning", "no daemon is running there, so nothing happens until one starts");
    }
    done(&match timing {
        None => format!("{name} has no reboot request."),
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
    done("The daemon will look for an update as soon as it holds no slot. `host-upgrader status` shows the result.")
}
