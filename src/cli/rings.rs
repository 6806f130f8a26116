//! `export` and `approve`, which carry finished rounds from one cluster to another.

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, in_context},
    done,
    input::read_file,
    output::{self, say},
    steer::{give_order, pool_to_steer, warn_of_lacks},
};
use crate::{
    base::clock,
    config::{read_approval, write_approval},
    kube::{
        cluster::{Cluster, Effect, unreadable_record},
        error::Error,
    },
    report::followed_nodes,
    rollout::{
        format::{decode, encode},
        names::Pool,
        pool::{Approval, Broken, FinishedRound, FollowedPool, ring},
        round::{Version, is_named_after_kernel},
        status::RingWait,
        text::few,
        time::show_instant,
    },
};
use std::{collections::BTreeMap, path::Path, time::Duration};

/// The pools that this one follows, as a daemon would find them.
pub async fn chain(cluster: &Cluster, followed: &Pool) -> Result<Result<Vec<Pool>, Broken>, Error> {
    let mut links = BTreeMap::new();
    loop {
        match ring::chain(&cluster.pool, followed, |pool| links.get(pool).cloned().ok_or_else(|| pool.clone())) {
            Ok(chain) => return Ok(chain),
            Err(unread) => links.insert(unread.clone(), cluster.link(&unread).await?),
        };
    }
}

pub async fn export(context: &Context) -> Outcome {
    let cluster = context.required_cluster().await?;
    let pool = cluster.pool.clone();
    let lease = cluster.lease().await?;
    let nodes = followed_nodes::read(&cluster).await?;
    let record = lease.record.map_err(unreadable_record)?;
    let (census, now) = (FollowedPool { record: &record, nodes: &nodes }, cluster.now());
    let held_up = |why: String| {
        output::complain("error", &format!("nothing is exported, since {why}"));
        Ok(Exit::HeldUp)
    };
    if let Some(stop) = RingWait::for_record(&pool, &record, now).or(RingWait::for_nodes(&pool, &census)) {
        return held_up(format!("a follower would wait for {stop}"));
    }
    let (lists, mut rounds) = (cluster.lists(&record.listed_sets()).await?, Vec::new());
    let mut proofs: Vec<_> = record.proven.iter().filter_map(|proof| Some((proof, proof.followed_id()?))).collect();
    proofs.sort_by_key(|(proof, _)| proof.first);
    for (proof, id) in proofs {
        let (name, list) = (proof.label().to_owned(), lists.get(id).cloned().transpose());
        let versions = list.iter().flatten().flat_map(|list| list.iter());
        let mut names = versions.map(ToString::to_string).chain([name.clone(), id.to_string()]);
        let banned = names.find(|name| nodes.iter().any(|node| node.banned.contains(name)));
        let soak = proof.soak_end(Duration::ZERO, None).filter(|end| !end.is_over(now));
        let why = match (census.finished(proof), &list, banned, soak) {
            (_, Err(why), ..) => format!("its list cannot be read: {why}"),
            (_, _, Some(banned), _) => format!("update.ban names {banned}"),
            (Err(behind), ..) => format!("it is not finished on {}", few(behind)),
            (.., Some(end)) => format!("its soak ends {}", show_instant(end.expected())),
            (Ok(finished), Ok(list), None, None) => {
                // An old kernel's packages are removed, though the pool has gone on from them.
                let is_run = |it: &&Version| !census.has_abandoned(id, it) || is_named_after_kernel(it.name());
                let versions: Vec<_> = list.iter().flat_map(|list| list.iter()).filter(is_run).collect();
                if versions.is_empty() && list.is_some() {
                    output::complain("warning", &format!("{name} is left out, since no node runs it"));
                    continue;
                }
                let packages = versions.iter().map(|version| version.line().into()).collect();
                rounds.push(FinishedRound { name, finished, release: list.is_none().then(|| id.clone()), packages });
                continue;
            }
        };
        output::complain("warning", &format!("{name} is left out, since {why}"));
    }
    if rounds.is_empty() {
        return held_up(format!("pool {pool} has finished no round"));
    }
    output::raw(&write_approval(&pool, &rounds));
    Ok(Exit::Success)
}

pub async fn approve(context: &Context, file: &Path, effect: Effect) -> Outcome {
    let bytes = read_file(file)?;
    let read =
        |now| read_approval(bytes.clone(), now).map_err(|why| Failure::Other(format!("{}: {why}", file.display())));
    read(clock::wall())?;
    let cluster = context.required_cluster().await?;
    let pool = pool_to_steer(&cluster).await?;
    say(&in_context(&cluster));
    let mut approval = read(cluster.now())?;
    let key = Approval::key_for(&approval.pool);
    let old = cluster.stored_orders().await?.get(&key).and_then(|text| decode::<Approval>(text).ok());
    let old = old.map(|old| old.rounds).unwrap_or_default();
    let is_same =
        |one: &FinishedRound, other: &FinishedRound| one.release == other.release && one.list() == other.list();
    for gone in old.iter().filter(|old| !approval.rounds.iter().any(|round| is_same(old, round))) {
        say(&format!("- {}", gone.name));
    }
    for round in &mut approval.rounds {
        match old.iter().find(|old| is_same(old, round)) {
            // A later export must not start the delay again.
            Some(old) => round.finished = round.finished.min(old.finished),
            None => say(&format!("+ {}, finished {}", round.name, show_instant(round.finished))),
        }
    }
    let free = few(pool.nodes.iter().filter(|node| node.follows.is_none()).map(|node| &node.name));
    if !free.is_empty() {
        output::complain(
            "warning",
            &format!("{free}: no approval is needed there; set rollout.follows = \"approval\""),
        );
    }
    warn_of_lacks(&pool);
    if effect == Effect::DryRun {
        return done("Nothing was changed.");
    }
    give_order(&cluster, &key, Some(&encode(&approval))).await?;
    audit::record(
        context,
        &cluster,
        &format!("approve {}", few(approval.rounds.iter().map(|round| &round.name))),
        None,
    )
    .await;
    done(&format!(
        "Approved for pool {}: {} of the rounds of pool {}.",
        pool.name,
        approval.rounds.len(),
        approval.pool
    ))
}
