//! `resume`

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, accessible_node, in_context},
    done,
    output::say,
    pause::is_this_host,
    steer::{Pools, change_pause, change_record, confirm, give_order, unmark},
};
use crate::{
    base::clock,
    host::requests::{Mailbox, OneShotRequest},
    kube::{cluster::Cluster, error::Error},
    report::{status::Status, summary::Summary},
    rollout::{
        cluster::Life,
        names::NodeName,
        node::Edit,
        pool::{Holder, Pause, Progress, REVERT, Record},
        text::few,
    },
};
use jiff::Timestamp;
use std::io::IsTerminal;

/// The kind of wait.
const PAUSED: &str = "pause";

#[derive(Clone, Copy)]
pub struct Options {
    pub retry: bool,
    pub keep_pause: bool,
    pub yes: bool,
}

impl Options {
    fn command(self) -> &'static str {
        match (self.retry, self.keep_pause) {
            (false, false) => "resume",
            (true, false) => "resume --retry",
            (false, true) => "resume --keep-pause",
            (true, true) => "resume --retry --keep-pause",
        }
    }
}

fn ended(what: &str, pause: Option<Pause>, now: Timestamp) -> String {
    match pause.filter(|pause| pause.is_in_force(now)) {
        Some(pause) => format!("Resumed {what}, which was {pause}."),
        None => format!("There was no pause of {what}."),
    }
}

pub async fn node(context: &Context, named: Option<NodeName>) -> Outcome {
    let mailbox = Mailbox(context.places());
    let local = mailbox.paused().filter(|_| is_this_host(context, named.as_ref()));
    if local.is_some() {
        mailbox.unpause()?;
        audit::record_on_host(context, "resume");
    }
    if local.is_some() || context.config.policy.pool.is_none() {
        say(&ended("this host", local.clone(), clock::wall()));
    }
    let Some(cluster) = context.cluster().await? else { return Ok(Exit::Success) };
    say(&in_context(&cluster));
    let node = accessible_node(&cluster, &context.node(&cluster, named)?).await?;
    let pause = change_pause(&cluster, Some(&node.name), |_| None).await?;
    if pause.is_some() {
        audit::record(context, &cluster, "resume", Some(&node.name)).await;
    }
    match pause {
        None if local.is_some() => Ok(Exit::Success),
        None if Summary::of(&node).is_some_and(|summary| summary.paused_on_host) => Err(Failure::Other(format!(
            "the pause of {} is on the host itself; run `host-upgrader resume --node` there",
            node.name
        ))),
        pause => done(&ended(&node.name, pause, cluster.now())),
    }
}

pub async fn pools(context: &Context, pools: Pools, options: Options) -> Outcome {
    let Some(cluster) = context.cluster().await? else { return lone_host(context, options) };
    say(&in_context(&cluster));
    pools.each(&cluster, async |cluster| pool(context, cluster, options).await).await
}

fn lone_host(context: &Context, options: Options) -> Outcome {
    let mailbox = Mailbox(context.places());
    let kept = mailbox.paused().filter(|pause| options.keep_pause && pause.is_in_force(clock::wall()));
    let status = Status::read(context.places()).filter(|status| status.turn.is_some_and(|turn| turn.failed));
    let is_going_back = status.and_then(|status| status.waiting).is_some_and(|waiting| waiting.kind == PAUSED);
    if kept.is_none() {
        mailbox.unpause()?;
        if is_going_back {
            audit::record_on_host(context, "resume");
            return done("This host is no longer paused, and goes back to what it had.");
        }
    }
    mailbox.request(OneShotRequest::Resume)?;
    audit::record_on_host(context, options.command());
    options.retry.then(|| mailbox.request(OneShotRequest::Retry)).transpose()?;
    done(&kept.map_or("This host is resumed.".into(), |pause| format!("This host is still {pause}.")))
}

async fn pool(context: &Context, cluster: &Cluster, options: Options) -> Outcome {
    let say = |line: String| context.say_of(&cluster.pool, &line);
    let (seen, marked) = (cluster.lease().await?, marked_as_failed(cluster).await?);
    if let (Ok(record), Some(pause), false) = (&seen.record, &seen.pause, options.keep_pause)
        && let Some(name) = going_back(cluster, record, &marked).await?
    {
        let lifted = change_pause(cluster, None, |now| now.filter(|now| *now != pause).cloned()).await?;
        audit::record(context, cluster, "resume", None).await;
        say(ended(&format!("pool {}", cluster.pool), lifted, cluster.now()));
        return done(&format!("{name} now goes back to what it had. The halt stays: when it is back, run this again."));
    }
    let asks = !options.yes && std::io::stdin().is_terminal();
    if let Some(record) = seen.record.as_ref().ok().filter(|_| asks)
        && !is_meant(cluster, record, &marked, options).await?
    {
        say("Nothing was changed.".into());
        return Ok(Exit::Failure);
    }
    let (halt, released, bans) = change_record(cluster, |record| {
        let (halt, released) = record.resume(&marked);
        let bans = record.failed.clone();
        if options.retry {
            record.lift_bans();
        }
        (halt, released, bans)
    })
    .await?;
    // It has ended with its ban. Left there, it would stand again if a node wrote that ban back.
    if options.retry && cluster.node.is_none() && cluster.orders().await?.revert.is_some() {
        give_order(cluster, REVERT, None).await?;
        say("Ended the order to go back.".into());
    }
    halt.inspect(|halt| say(format!("Cleared the halt by {}: {}", halt.node, halt.reason)));
    for (name, holder) in &released {
        unmark(cluster, name, Some(holder.since), |_| Edit::default()).await?;
        say(format!("Released {name}. It returns to service once it is healthy."));
    }
    let banned = few(bans.iter().map(|ban| &ban.update));
    let first_nodes = few(bans.iter().filter(|ban| ban.until_verified).map(|ban| &ban.node));
    if options.retry && !banned.is_empty() {
        say(format!("Cleared the ban on {banned}."));
    } else if !banned.is_empty() {
        let also = (!first_nodes.is_empty())
            .then(|| format!(", and so may {first_nodes}, if it passes all of its verification"));
        say(format!("Still banned: {banned}. `host-upgrader resume --retry` clears that{}.", also.unwrap_or_default()));
    }
    // A pause that was set while this ran is not the one that was meant.
    let kept = |pause: Option<&Pause>| pause.filter(|_| options.keep_pause || pause != seen.pause.as_ref()).cloned();
    let pause = if options.keep_pause { seen.pause.clone() } else { change_pause(cluster, None, kept).await? };
    audit::record(context, cluster, options.command(), None).await;
    match kept(pause.as_ref()).filter(|pause| pause.is_in_force(cluster.now())) {
        Some(pause) => done(&format!("Pool {} is still {pause}.", cluster.pool)),
        None => done(&ended(&format!("pool {}", cluster.pool), pause, cluster.now())),
    }
}

/// A failed node whose way back waits for the pause to end. To release it would leave it on the bad version.
async fn going_back(cluster: &Cluster, record: &Record, marked: &[Holder]) -> Result<Option<NodeName>, Error> {
    for name in record.failed_holders(marked).into_keys() {
        let summary = cluster.node_if_any(&name).await?.and_then(|node| Summary::of(&node));
        if summary.is_some_and(|summary| summary.waiting.as_deref() == Some(PAUSED)) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Asks, if a failed node still shows a fault.
async fn is_meant(cluster: &Cluster, record: &Record, marked: &[Holder], options: Options) -> Result<bool, Failure> {
    let mut has_fault = false;
    for (name, holder) in record.failed_holders(marked) {
        let Some(fault) = standing_fault(cluster, &name).await? else { continue };
        let target = &holder.node.target;
        let effect = if !options.retry && (record.is_first(&holder.node) || record.ban_on(target).is_some()) {
            format!("{target} stays banned unless {name} passes verification")
        } else {
            format!("Other nodes will go on to {target}")
        };
        say(&format!("{name} has failed, and {fault}. {effect}."));
        has_fault = true;
    }
    Ok(!has_fault || confirm(&format!("Resume pool {}?", cluster.pool))?)
}

/// As far as the cluster shows one.
async fn standing_fault(cluster: &Cluster, name: &NodeName) -> Result<Option<String>, Error> {
    let Some(node) = cluster.node_if_any(name).await? else { return Ok(Some("its Node is deleted".into())) };
    // A node may not list another's pods.
    let pods = cluster.pods(name).await.unwrap_or_default();
    let unready = pods.iter().find(|pod| pod.is_tied_to_node() && pod.life == Life::Alive && !pod.ready);
    Ok(if !node.is_ready() {
        Some("it is still not Ready".into())
    } else if Summary::of(&node).is_some_and(|summary| summary.check_failing) {
        Some("its update source still fails".into())
    } else {
        unready.map(|pod| format!("pod {} is not ready", pod.id))
    })
}

/// A recreated Lease may know nothing of a failure that a Node still shows.
async fn marked_as_failed(cluster: &Cluster) -> Result<Vec<Holder>, Error> {
    let marks = cluster.marked_nodes().await?.into_iter().filter_map(|node| node.mark()?.ok());
    let failed = marks.filter(|mark| mark.pool == cluster.pool && mark.holder.progress == Progress::Failed);
    Ok(failed.map(|mark| mark.holder).collect())
}
