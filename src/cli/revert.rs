//! `revert`

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, in_context},
    done,
    input::parse_reason,
    output::{self, say},
    steer::{change_record, confirm, give_order, pool_to_steer, without_conflict},
};
use crate::{
    cli::steer::why_no_node_starts,
    config::Glob,
    kube::cluster::Cluster,
    report::{
        pool::PoolView,
        ways_back::{Action, NodeWays, newest},
    },
    rollout::{
        format::encode,
        pool::{FollowsLabel, REVERT, Round, RoundStatus},
        round::{List, Revert, Role, Unwanted, Version, Versions, of_package},
        status::Wait,
        text::{few, matches_any, one_line},
    },
};
use std::time::Duration;

pub struct Wanted {
    pub reason: String,
    /// Without any, the last round.
    pub packages: Vec<Glob>,
    pub yes: bool,
}

/// `None` cancels.
pub async fn run(context: &Context, wanted: Option<Wanted>) -> Outcome {
    let reason = wanted.as_ref().map(|wanted| parse_reason(&wanted.reason)).transpose()?;
    let cluster = context.required_cluster().await?;
    say(&in_context(&cluster));
    let pool = pool_to_steer(&cluster).await?;
    let Some((wanted, reason)) = wanted.zip(reason) else { return cancel(context, &cluster, &pool).await };
    let globs: Vec<_> = wanted.packages.into_iter().map(|glob| glob.0).collect();
    let from = if globs.is_empty() { last_round(&cluster).await? } else { named(&cluster, &pool, &globs).await? };
    let mut actions = Vec::new();
    cluster
        .each_pool_node(|node| actions.push((NodeWays::of(&node, cluster.now()).action(&node, &from), node.name)))
        .await?;
    actions.sort();
    say(&format!("Pool {} would go back from {from}, which would be banned.", pool.name));
    let rows = actions.iter().map(|(action, name)| [name.to_string(), action.to_string()]);
    output::raw(&format!("\n{}\n", output::table(["NODE", "WHAT IT DOES"], rows)));
    let warn = |line: String| output::complain("warning", &context.hints().for_pool(&pool.name).complete(&line));
    let stuck = few(actions.iter().filter(|(action, _)| matches!(action, Action::Cannot(_))).map(|(_, name)| name));
    if !stuck.is_empty() {
        warn(format!("{stuck} cannot go back, and will change nothing"));
    }
    for old in pool.revert.iter().filter(|old| old.from != from) {
        warn(format!("this ends the order to go back from {}, which stays banned", old.from));
    }
    if !wanted.yes && !confirm(&format!("Revert pool {}?", pool.name))? {
        say("Nothing was changed.");
        return Ok(Exit::Failure);
    }
    give(&cluster, &Revert { reason, since: cluster.now(), from }).await?;
    audit::record(context, &cluster, "revert", None).await;
    context
        .say_of(&pool.name, "The nodes go back in turn, whatever the window says. `host-upgrader status` shows them.");
    why_no_node_starts(&pool).for_each(warn);
    for other in &pool.other_pools {
        if matches!(cluster.link(other).await, Ok(FollowsLabel::To(followed)) if followed == pool.name) {
            say(&format!(
                "Pool {other} follows this one, and will not take them. If it has them already, revert it too."
            ));
        }
    }
    Ok(Exit::Success)
}

/// The ban goes before the order, so that no node goes back to a version only to leave it again.
async fn give(cluster: &Cluster, order: &Revert) -> Result<(), Failure> {
    let record = cluster.record().await?;
    if !record.has_room_for_ban() && !record.failed.iter().any(|ban| ban.update == *order.from.id()) {
        return Err(Failure::Other(format!("nothing was changed, since the pool waits for {}", Wait::TooManyBans)));
    }
    if let Unwanted::Packages(list) = &order.from {
        without_conflict(async || Ok(cluster.publish_list(list, &cluster.record().await?.sets_to_keep()).await?))
            .await?;
    }
    change_record(cluster, |record| record.ban_reverted(order)).await?;
    give_order(cluster, REVERT, Some(&encode(order))).await
}

async fn cancel(context: &Context, cluster: &Cluster, pool: &PoolView) -> Outcome {
    give_order(cluster, REVERT, None).await?;
    let Some(order) = &pool.revert else { return done(&format!("Pool {} was not going back.", pool.name)) };
    audit::record(context, cluster, "revert --cancel", None).await;
    let text =
        format!("No more nodes go back from {}. It stays banned until `host-upgrader resume --retry`.", order.from);
    context.say_of(&pool.name, &text);
    Ok(Exit::Success)
}

/// A round that has been reverted counts from then, so that the command never goes further back by being repeated.
async fn last_round(cluster: &Cluster) -> Result<Unwanted, Failure> {
    let record = cluster.record().await?;
    let date = |round: &Round<'_>| match round.status {
        RoundStatus::Failed(ban) if ban.reverted.is_some() => ban.reverted,
        _ => round.start.map(|start| start.began),
    };
    let rounds = record.rounds(Duration::ZERO).filter(|round| round.id.can_be_followed() && date(round).is_some());
    let by_name = "name the packages with --package";
    let last = rounds.max_by_key(date).ok_or(Failure::Other(format!("the pool has no round on record; {by_name}")))?;
    if !last.id.is_set() {
        return Ok(Unwanted::Release { id: last.id.clone(), label: one_line(last.label()) });
    }
    match cluster.lists(std::slice::from_ref(last.id)).await?.into_values().next() {
        Some(Ok(list)) => without_loaders(&list),
        Some(Err(why)) => Err(Failure::Other(format!("the list of the last round cannot be read: {why}; {by_name}"))),
        None => Err(Failure::Other(format!("the last round has no list; {by_name}"))),
    }
}

async fn named(cluster: &Cluster, pool: &PoolView, globs: &[String]) -> Result<Unwanted, Failure> {
    let mut nodes = Vec::new();
    cluster.each_pool_node(|node| nodes.push(NodeWays::of(&node, cluster.now()).named(globs))).await?;
    let mut versions = newest(&nodes);
    if nodes.iter().any(|node| node.is_partial) {
        // The newest round comes first.
        let listed = pool.rounds.iter().flat_map(|round| &round.versions).filter(|it| matches_any(globs, &it.name));
        for version in listed.filter_map(|it| Version::new(&it.name, &it.architecture, &it.version)) {
            if of_package(&versions, &version).next().is_none() {
                versions.insert(version);
            }
        }
        let why = "the nodes have more packages than they can list, so name each package, and not its source";
        output::complain("warning", why);
    }
    if versions.is_empty() {
        return Err(Failure::Other(format!(
            "no node can go back from {}: none reports such an install in the last 14 days, and shim and GRUB never go back",
            few(globs)
        )));
    }
    without_loaders(&versions)
}

fn without_loaders(versions: &Versions) -> Result<Unwanted, Failure> {
    let (loaders, rest): (Versions, Versions) =
        versions.iter().cloned().partition(|version| Role::SignedLoader.is(version.name()));
    let why = format!("{} stays, since the firmware may refuse an older boot loader", few(&loaders));
    if rest.is_empty() {
        return Err(Failure::Other(format!("nothing can go back: {why}")));
    }
    if !loaders.is_empty() {
        output::complain("warning", &why);
    }
    List::new(rest).map(Unwanted::Packages).map_err(|why| Failure::Other(format!("name fewer packages: {why}")))
}
