//! `pause` and `resume`.

use super::{
    Exit, Failure, Outcome,
    context::{Context, accessible_node},
    done,
    output::{self, say},
    steer::{change_record, unmark, warn_if_too_late},
};
use crate::{
    base::clock,
    host::requests::{Mailbox, OneShotRequest},
    kube::{
        cluster::{Cluster, Effect},
        error::Error,
    },
    report::{
        status::Status,
        summary::{KEPT_ON_HOST, Summary},
    },
    rollout::{
        names::NodeName,
        node::edit::Edit,
        pool::{
            pause::{self, Pause},
            record::{Holder, Progress},
        },
        text::{few, one_line},
        time::{after, parse_duration},
    },
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use std::collections::BTreeMap;

fn edit(pause: Option<&Pause>) -> Edit {
    Edit { annotations: pause::annotations(pause), ..Edit::default() }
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
    Err(Failure::Usage(format!("--until {text} {problem}")))
}

/// A short pause must not end someone else's long one.
fn longer(new: &Pause, old: Option<Pause>) -> Pause {
    let end = |pause: &Pause| pause.until.unwrap_or(Timestamp::MAX);
    let old = old.filter(|old| end(old) > end(new));
    old.inspect(|_| output::complain("warning", "a longer pause is in force, and stays")).unwrap_or_else(|| new.clone())
}

fn is_this_host(context: &Context, named: Option<&NodeName>) -> bool {
    named.is_none() || Status::read(context.places()).is_some_and(|status| status.node.as_ref() == named)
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
    let mut pause = Pause { reason: reason.clone().unwrap_or("true".into()), until };
    match pause_in_cluster(context, &pause, node.clone()).await {
        Ok(Some(text)) => return done(&text),
        Ok(None) => {}
        Err(Failure::Cluster(Error::Unreachable(why))) => {
            if !node.is_some_and(|named| is_this_host(context, named.as_ref())) {
                return Err(
                    Error::Unreachable(format!("{why}; `host-upgrader pause --node` on a node needs no API")).into()
                );
            }
            output::complain("warning", &format!("the API is unreachable, so the pause is kept on this host: {why}"));
            pause.reason = reason.map_or(KEPT_ON_HOST.into(), |reason| format!("{reason}; {KEPT_ON_HOST}"));
        }
        Err(failure) => return Err(failure),
    }
    let mailbox = Mailbox(context.places());
    let pause = longer(&pause, mailbox.paused());
    mailbox.pause(&pause)?;
    done(&format!("This host is {pause}. `host-upgrader resume --node` ends this."))
}

/// `None` outside a cluster.
async fn pause_in_cluster(
    context: &Context,
    pause: &Pause,
    node: Option<Option<NodeName>>,
) -> Result<Option<String>, Failure> {
    let Some(cluster) = context.cluster().await? else { return Ok(None) };
    let Some(named) = node else {
        let pause = longer(pause, cluster.lease().await?.pause);
        cluster.annotate_lease(&cluster.lease().await?.revision, &edit(Some(&pause)).annotations).await?;
        return Ok(Some(format!("Pool {} is {pause}. `host-upgrader resume` ends this.", cluster.pool)));
    };
    let node = accessible_node(&cluster, &context.node(&cluster, named)?).await?;
    let (name, pause) = (&node.name, longer(pause, Pause::read(&node.annotations)));
    warn_if_too_late(&cluster.edit_node(name, None, &edit(Some(&pause)), Effect::Real).await?);
    Ok(Some(format!("{name} is {pause}. `host-upgrader resume --node {name}` ends this.")))
}

fn ended(what: &str, pause: Option<Pause>) -> String {
    match pause.filter(|pause| pause.is_in_force(clock::wall())) {
        Some(pause) => format!("Resumed {what}, which was {pause}."),
        None => format!("There was no pause of {what}."),
    }
}

pub async fn resume_node(context: &Context, named: Option<NodeName>) -> Outcome {
    let mailbox = Mailbox(context.places());
    let local = mailbox.paused().filter(|_| is_this_host(context, named.as_ref()));
    if local.is_some() {
        mailbox.unpause()?;
    }
    if local.is_some() || context.config.policy.pool.is_none() {
        say(&ended("this host", local.clone()));
    }
    let Some(cluster) = context.cluster().await? else { return Ok(Exit::Success) };
    let node = accessible_node(&cluster, &context.node(&cluster, named)?).await?;
    cluster.edit_node(&node.name, None, &edit(None), Effect::Real).await?;
    match Pause::read(&node.annotations) {
        None if local.is_some() => Ok(Exit::Success),
        None if Summary::of(&node).is_some_and(|summary| summary.paused_on_host) => Err(Failure::Other(format!(
            "the pause of {} is on the host itself; run `host-upgrader resume --node` there",
            node.name
        ))),
        pause => done(&ended(&node.name, pause)),
    }
}

pub async fn resume_pool(context: &Context, retry: bool, keep_pause: bool) -> Outcome {
    let Some(cluster) = context.cluster().await? else {
        let mailbox = Mailbox(context.places());
        let kept = mailbox.paused().filter(|pause| keep_pause && pause.is_in_force(clock::wall()));
        if kept.is_none() {
            mailbox.unpause()?;
        }
        mailbox.request(OneShotRequest::Resume)?;
        retry.then(|| mailbox.request(OneShotRequest::Retry)).transpose()?;
        return done(&kept.map_or("This host is resumed.".into(), |pause| format!("This host is still {pause}.")));
    };
    let (pause, failed) = (cluster.lease().await?.pause, failed_nodes(&cluster).await?);
    let (halt, released, bans) = change_record(&cluster, |record| {
        let halt = record.halt.take();
        let has_failed = |holder: &&Holder| {
            holder.progress == Progress::Failed || halt.as_ref().is_some_and(|halt| halt.node == holder.node.name)
        };
        let holders = record.holders.iter().filter(has_failed).chain(&failed);
        let released: BTreeMap<_, _> = holders.map(|holder| (holder.node.name.clone(), holder.clone())).collect();
        released.iter().for_each(|(name, holder)| record.release(name, Some(holder)));
        let bans = few(record.failed.iter().map(|ban| &ban.release));
        if retry {
            record.lift_bans();
        }
        (halt, released, bans)
    })
    .await?;
    let kept = pause.as_ref().filter(|pause| keep_pause && pause.is_in_force(clock::wall()));
    if !keep_pause {
        cluster.annotate_lease(&cluster.lease().await?.revision, &edit(None).annotations).await?;
    }
    halt.inspect(|halt| say(&format!("Lifted the halt by {}: {}", halt.node, halt.reason)));
    for (name, holder) in &released {
        unmark(&cluster, name, Some(holder.since), |_| Edit::default()).await?;
        say(&format!("Released {name}. It returns to service once it is healthy."));
    }
    match (bans.is_empty(), retry) {
        (true, _) => {}
        (false, true) => say(&format!("Lifted the ban on {bans}.")),
        (false, false) => say(&format!("Still banned: {bans}. `host-upgrader resume --retry` lifts that.")),
    }
    match kept {
        Some(pause) => done(&format!("Pool {} is still {pause}.", cluster.pool)),
        None => done(&ended(&format!("pool {}", cluster.pool), pause)),
    }
}

/// A recreated Lease may know nothing of a failure that a Node still shows.
async fn failed_nodes(cluster: &Cluster) -> Result<Vec<Holder>, Error> {
    let marks = cluster.marked_nodes().await?.into_iter().filter_map(|node| node.mark()?.ok());
    Ok(marks
        .filter(|mark| mark.pool == cluster.pool && mark.holder.progress == Progress::Failed)
        .map(|mark| mark.holder)
        .collect())
}
