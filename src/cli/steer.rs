//! What the commands that steer have in common.

use super::{
    Exit, Failure, Outcome,
    context::{Context, NEEDS_ADMIN, accessible_node},
    output,
};
use crate::{
    kube::{
        cluster::{Cluster, Effect, NAMESPACE},
        error::Error,
    },
    report::{
        hints::about_node,
        pool::{NodeView, PoolView},
    },
    rollout::{
        cluster::{Node, Selector},
        names::{NodeName, Pool},
        node::{Direction, Edit, Eviction, REPLACED, Removal},
        pool::{Broken, Pause, Progress, Record, pause},
        status::Wait,
    },
};
use jiff::Timestamp;
use std::io::{BufRead, IsTerminal, Read};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pools {
    One,
    All,
}

impl Pools {
    pub fn new(all: bool) -> Self {
        if all { Self::All } else { Self::One }
    }

    /// A pool that fails does not keep the command from the rest.
    pub async fn each(self, cluster: &Cluster, act: impl AsyncFn(&Cluster) -> Outcome) -> Outcome {
        if self == Self::One {
            return match act(cluster).await {
                Err(Failure::Cluster(error)) if error.is_missing("leases") => {
                    Err(Failure::Other(cluster.explain(&error).await))
                }
                outcome => outcome,
            };
        }
        let mut exit = Exit::Success;
        for pool in every_pool(cluster).await? {
            let outcome = act(&cluster.with_pool(pool.clone())).await;
            let complain = |failure: &Failure| output::complain("error", &format!("pool {pool}: {failure}"));
            if !matches!(outcome.inspect_err(complain), Ok(Exit::Success)) {
                exit = Exit::Failure;
            }
        }
        Ok(exit)
    }
}

pub async fn every_pool(cluster: &Cluster) -> Result<Vec<Pool>, Error> {
    let others = cluster.other_pools().await?;
    // The pool that is assumed need not exist.
    let exists =
        others.is_empty() || !cluster.lease().await.is_err_and(|error| matches!(error.code(), Some(403 | 404)));
    Ok(exists.then(|| cluster.pool.clone()).into_iter().chain(others).collect())
}

/// Reads and writes again while the write loses to another's.
pub async fn without_conflict<T>(attempt: impl AsyncFn() -> Result<T, Failure>) -> Result<T, Failure> {
    for _ in 0..20 {
        match attempt().await {
            Err(Failure::Cluster(error)) if error.code() == Some(409) => {}
            result => return result,
        }
    }
    Err(Failure::Other("others keep changing the Lease or the Node; try again".into()))
}

/// Sets the pause of the pool or a node to what `change` makes of it. Returns the old one.
pub async fn change_pause(
    cluster: &Cluster,
    node: Option<&NodeName>,
    change: impl Fn(Option<&Pause>) -> Option<Pause>,
) -> Result<Option<Pause>, Failure> {
    without_conflict(async || {
        let (revision, old) = match node {
            Some(name) => accessible_node(cluster, name).await.map(|it| (it.revision, Pause::read(&it.annotations)))?,
            None => cluster.lease().await.map(|lease| (lease.revision, lease.pause))?,
        };
        let edit = Edit { annotations: pause::annotations(change(old.as_ref()).as_ref()), ..Edit::default() };
        match node {
            Some(name) => _ = cluster.edit_node(name, Some(&revision), &edit, Effect::Real).await?,
            None => _ = cluster.annotate_lease(&revision, &edit.annotations).await?,
        }
        Ok(old)
    })
    .await
}

pub fn confirm(question: &str) -> Result<bool, Failure> {
    let stdin = std::io::stdin();
    output::raw(&format!("{question} [y/N] "));
    let mut answer = String::new();
    if stdin.lock().take(1000).read_line(&mut answer)? == 0 && !stdin.is_terminal() {
        return Err(Failure::Other("nobody answered; add --yes".into()));
    }
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub async fn change_record<T>(cluster: &Cluster, change: impl Fn(&mut Record) -> T) -> Result<T, Failure> {
    without_conflict(async || {
        let lease = cluster.lease().await?;
        let before =
            lease.record.map_err(|why| Failure::Other(format!("the Lease's record cannot be changed, as {why}")))?;
        let mut record = Record::clone(&before);
        let result = change(&mut record);
        if record == *before {
            return Ok(result);
        }
        record.update_bell(lease.pause.as_ref(), cluster.now());
        match cluster.write_record(&lease.revision, &record, Effect::Real).await {
            Err(error) if error.code() == Some(422) => Err(Failure::Other(format!("{error}; {NEEDS_ADMIN}"))),
            written => Ok(written.map(|_| result)?),
        }
    })
    .await
}

/// Clears the mark of a turn that has been released. With a node's credentials another's mark stays, and is ignored.
pub async fn unmark(
    cluster: &Cluster,
    name: &NodeName,
    turn: Option<Timestamp>,
    also: impl Fn(&Node) -> Edit,
) -> Result<(), Failure> {
    if cluster.node.as_ref().is_some_and(|own| own != name) {
        return Ok(());
    }
    without_conflict(async || {
        let Some(node) = cluster.node_if_any(name).await? else { return Ok(()) };
        let is_another_turn = matches!(node.mark(), Some(Ok(mark)) if Some(mark.holder.since) != turn);
        if let Some(edit) = also(&node).mark(None).against(&node).filter(|_| !is_another_turn) {
            cluster.edit_node(name, Some(&node.revision), &edit, Effect::Real).await?;
        }
        Ok(())
    })
    .await
}

/// Does what a daemon that gives way would: its pods go back to their ReplicaSets.
pub async fn return_strays(cluster: &Cluster, name: &NodeName) -> Result<(), Failure> {
    let strays = async || match cluster.strays(name).await {
        Err(error) if error.code() == Some(403) => {
            output::complain(
                "warning",
                &format!("you may not list its pods, so check for any with the label {REPLACED}"),
            );
            Ok(Vec::new())
        }
        listed => listed,
    };
    let mut handled = Vec::new();
    // A pod that changes meanwhile is listed again.
    while let Some((relabel, pod)) = strays()
        .await?
        .into_iter()
        .filter(|pod| !handled.contains(&pod.uid))
        .find_map(|pod| Some((pod.relabel(Direction::Back)?, pod)))
    {
        let refusal = if pod.has_lost_its_set(&cluster.workloads(pod.made_by.as_slice()).await?) {
            handled.push(pod.uid.clone());
            let removal = Eviction { pod: pod.id.clone(), uid: pod.uid.clone(), removal: Removal::Collect };
            cluster.remove(&removal).await?.map(|refusal| refusal.reason)
        } else {
            cluster.relabel(&relabel).await?
        };
        if let Some(reason) = refusal {
            output::complain("warning", &format!("pod {} cannot go back to its ReplicaSet: {reason}", pod.id));
            handled.push(pod.uid);
        }
    }
    Ok(())
}

/// Names the halt or the pause that a request for this node will wait for.
pub async fn warn_if_stopped(context: &Context, cluster: &Cluster, node: &Node) {
    if let Ok(Some(stop)) = stop_of(cluster, node).await {
        let text = about_node(&format!("nothing happens for now, since it waits for {stop}"), &node.name);
        output::complain("warning", &context.hints().for_pool(&cluster.pool).complete(&text));
    }
}

pub async fn stop_of(cluster: &Cluster, node: &Node) -> Result<Option<Wait>, Error> {
    let lease = cluster.lease().await?;
    let active = |pause: Option<Pause>| pause.filter(|pause| pause.is_in_force(cluster.now()));
    let halt = lease.record.ok().and_then(|record| record.halt.clone());
    Ok(Wait::for_pool(halt.as_ref(), active(lease.pause))
        .or(active(Pause::read(&node.annotations)).map(Wait::NodePaused)))
}

/// One line for a halt, and one for a pause.
pub fn why_no_node_starts(pool: &PoolView) -> impl Iterator<Item = String> {
    let halted = pool.halt.as_ref().map(|halt| Wait::Halted { node: halt.node.clone(), reason: halt.reason.clone() });
    let stops = halted.into_iter().chain(pool.pause.clone().map(Wait::PoolPaused));
    stops.map(|stop| format!("no node starts, since they wait for {stop}"))
}

pub fn warn_if_too_late(node: &Node) {
    if matches!(node.mark(), Some(Ok(mark)) if mark.holder.progress == Progress::Rebooting) {
        output::complain(
            "warning",
            &format!("{} may already have asked to reboot, which cannot be taken back", node.name),
        );
    }
}

/// Nodes can read what steers their pool, and must not write it.
pub async fn pool_to_steer(cluster: &Cluster) -> Result<PoolView, Failure> {
    if cluster.node.is_some() {
        return Err(Failure::Other(format!("a node cannot steer its pool; {NEEDS_ADMIN}")));
    }
    match PoolView::read(cluster).await {
        Err(error) if error.is_missing("leases") => {
            Err(Failure::Other(Broken::Missing(cluster.pool.clone()).to_string()))
        }
        pool => Ok(pool?),
    }
}

/// Without a selector, all of them. A selector that matches none is more often mistyped than meant.
pub fn chosen_nodes<'a>(pool: &'a PoolView, selector: Option<&Selector>) -> Result<Vec<&'a NodeView>, Failure> {
    let nodes: Vec<_> = pool.nodes.iter().filter(|node| selector.is_none_or(|it| it.matches(&node.labels))).collect();
    if nodes.is_empty() && selector.is_some() {
        return Err(Failure::Other(format!("no node of pool {} has those labels", pool.name)));
    }
    Ok(nodes)
}

/// `None` removes an order that is there.
pub async fn give_order(cluster: &Cluster, key: &str, order: Option<&str>) -> Result<(), Failure> {
    written(cluster.set_order(key, order).await)?;
    // A Lease that was made again must not count up to a number that nodes have seen.
    let least = u32::try_from(cluster.now().as_second()).unwrap_or_default();
    if let Err(failure) =
        change_record(cluster, |record| record.orders = record.orders.wrapping_add(1).max(least)).await
    {
        output::complain("warning", &format!("nodes may take 10 minutes to hear of this: {failure}"));
    }
    Ok(())
}

/// A refusal is about the admin's own rights, so the manifest is no fix.
pub fn written(result: Result<(), Error>) -> Result<(), Failure> {
    result.map_err(|error| match error.code() {
        Some(403) => Failure::Other(format!("{error}; this needs the right to write ConfigMaps in {NAMESPACE}")),
        _ => error.into(),
    })
}

pub fn warn_of_lacks(pool: &PoolView) {
    pool.lacks().iter().for_each(|lack| output::complain("warning", lack));
}
