//! When a pool will be up to date, or why that cannot be said.

use super::{
    fleet::Standing,
    pool::{NodeView, PoolView},
};
use crate::rollout::{
    cluster::Role,
    node::Phase,
    pool::{Candidate, Emergency, MAX_HOLDERS, Record},
    status::{Entry, Estimate, Outlook},
    text::few,
    time::{between, show_duration},
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// The waits of a node without a slot whose end the estimate can work out.
const FORESEEABLE: [&str; 7] = ["slot", "window", "soak", "first-node", "staging", "pause", "api"];
/// The newest turns say most about those to come.
const TURNS_MEASURED: usize = 20;

/// `None` if no node has anything pending.
pub fn estimate(pool: &PoolView, record: &Record, now: Timestamp) -> Option<Result<Estimate, String>> {
    let waiting: Vec<_> = pool.nodes.iter().filter(|node| has_turn_ahead(node, record)).collect();
    let holders: Vec<_> = record.holders.iter().filter(|holder| !holder.handed_over).collect();
    let ruling = waiting
        .first()
        .copied()
        .or_else(|| pool.nodes.iter().find(|node| holders.iter().any(|it| it.node.name == node.name)))?;
    Some(obstacle(pool, record, &waiting, now).map_or(Ok(()), Err).and_then(|()| {
        let unknown = || format!("the windows of {} cannot be read", ruling.name);
        let rules = ruling.rules.as_ref().ok_or_else(unknown)?;
        let (windows, limit) = rules.windows().zip(rules.limit()).ok_or_else(unknown)?;
        let slots =
            limit.of(pool.nodes.len()).clamp(1, MAX_HOLDERS).saturating_sub(record.holders.len() - holders.len());
        if slots == 0 {
            return Err("every slot is held for maintenance".into());
        }
        let (turn, in_window) = measure(pool).ok_or("no turn has been measured yet")?;
        let mut groups = BTreeMap::<_, usize>::new();
        for node in &waiting {
            let is_with_holders = holders.iter().any(|holder| holder.node.zone.as_deref() == node.zone.as_deref());
            *groups.entry((node.role == Role::ControlPlane, !is_with_holders, &node.zone)).or_default() += 1;
        }
        let next = holders.iter().map(|holder| &holder.node).chain(record.queue.iter().map(|place| &place.node));
        let opens = record.queue.iter().map(|place| place.opens).min().flatten();
        let covers_all =
            |emergency: &Emergency| emergency.packages.is_empty() || waiting.iter().all(|node| node.summary.expedited);
        let is_expedited = pool.emergency.as_ref().is_some_and(covers_all);
        let outlook = Outlook {
            now,
            resumes: opens.max(pool.pause.as_ref().and_then(|pause| pause.until)).unwrap_or(now),
            under_way: holders.iter().map(|holder| holder.since).collect(),
            groups: groups
                .into_iter()
                .map(|((goes_alone, ..), nodes)| (nodes, if goes_alone { 1 } else { slots }))
                .collect(),
            first_nodes: next.map(|node| first_nodes(record, node, &waiting)).max().unwrap_or(0),
            soak: if is_expedited { Duration::ZERO } else { rules.soak() },
            turn,
            in_window,
            windows: &if is_expedited { windows.always() } else { windows },
        };
        let in_window = Duration::from_secs(in_window.as_secs());
        outlook.estimate().ok_or(format!("no window is open for the {} that a drain takes", show_duration(in_window)))
    }))
}

/// A node gives up its slot before it writes its status, so for a moment its Node still shows the turn that has ended.
fn has_turn_ahead(node: &NodeView, record: &Record) -> bool {
    let has_just_ended = matches!(node.phase, Some(Phase::Rebooting | Phase::Verifying | Phase::Recovering));
    node.pending.is_some() && record.holder(&node.name).is_none() && !has_just_ended
}

/// How many nodes have yet to go alone with this one's update: one of each kind that has not proven it.
fn first_nodes(record: &Record, next: &Candidate, waiting: &[&NodeView]) -> usize {
    let of_waiting =
        waiting.iter().map(|node| node.machine_kind.clone()).filter(|kind| kind.is_some() && next.machine.is_some());
    let kinds: BTreeSet<_> = of_waiting.chain([next.machine.clone()]).collect();
    kinds.into_iter().filter(|machine| record.is_first(&Candidate { machine: machine.clone(), ..next.clone() })).count()
}

fn obstacle(pool: &PoolView, record: &Record, waiting: &[&NodeView], now: Timestamp) -> Option<String> {
    let named = |what: &str, names: String| (!names.is_empty()).then(|| format!("{names}: {what}"));
    let in_state =
        |state| few(pool.nodes.iter().filter(|node| node.state == state && !node.is_expected).map(|node| &node.name));
    let overdue = few(record.holders.iter().filter(|it| it.due.is_some_and(|due| due < now)).map(|it| &it.node.name));
    let is_stuck = |node: &&&NodeView| {
        let kind = node.summary.waiting.as_deref();
        // The queue says when the delay of a followed pool ends.
        let is_dated = kind == Some("follows") && record.queue.iter().any(|place| place.opens.is_some());
        let is_paused_alone = kind == Some("pause") && pool.pause.is_none();
        // A fix that is held back needs an admin too, and delays nothing else.
        let has_broken_ring = kind == Some("follows") && node.summary.needs_admin;
        node.summary.policy.mistake.is_some()
            || has_broken_ring
            || is_paused_alone
            || kind.is_some_and(|kind| !FORESEEABLE.contains(&kind)) && !is_dated
    };
    let is_refused = |node: &&NodeView| node.summary.waiting.as_deref() == Some("eviction") && node.has_given_way;
    (pool.halt.as_ref().map(|halt| format!("{} has halted the pool", halt.node)))
        .or(pool.pause.as_ref().filter(|pause| pause.until.is_none()).map(|_| "the pool is paused".into()))
        .or(named("overdue", overdue))
        .or_else(|| named("silent", in_state(Standing::Silent)))
        .or_else(|| named("failing", in_state(Standing::Failing)))
        .or_else(|| {
            waiting
                .iter()
                .find(is_stuck)
                .copied()
                .or(pool.nodes.iter().find(is_refused))
                .map(|node| format!("{}: {}", node.name, node.reason()))
        })
}

/// The median turn, and the median of its part before the reboot.
fn measure(pool: &PoolView) -> Option<(Duration, Duration)> {
    let mut turns: Vec<&Entry> = pool.nodes.iter().filter_map(|node| node.last_upgrade.as_ref()).collect();
    turns.sort_by_key(|turn| std::cmp::Reverse(turn.started));
    // Three of this rollout say more than any number of the last.
    let began = pool.nodes.iter().filter_map(|node| node.pending_since).min();
    let of_this = turns.iter().filter(|turn| Some(turn.finished) >= began).count();
    turns.truncate(if of_this >= 3 { of_this.min(TURNS_MEASURED) } else { TURNS_MEASURED });
    let median = |mut all: Vec<Duration>| {
        all.sort();
        all.get(all.len() / 2).copied()
    };
    let in_window = |turn: &&Entry| {
        Duration::try_from_secs_f64(turn.seconds.get(&Phase::Draining).copied().unwrap_or(0.0)).unwrap_or_default()
    };
    let turn = median(turns.iter().map(|turn| between(turn.started, turn.finished)).collect())?;
    // From one turn's end to the start of the next, where one followed the other at once.
    let hand_over = |later: &&Entry| {
        turns.iter().filter(|it| it.finished <= later.started).map(|it| between(it.finished, later.started)).min()
    };
    let hand_over =
        median(turns.iter().filter_map(hand_over).filter(|gap| *gap < turn / 2).collect()).unwrap_or_default();
    Some((turn + hand_over, median(turns.iter().map(in_window).collect())?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        report::node::{PENDING, PHASE},
        rollout::cluster::Node,
    };

    #[test]
    fn a_node_that_has_just_left_its_slot_adds_no_turn() {
        let counts = |phase: Phase| {
            let mut node = Node::default();
            node.labels.insert(PHASE.into(), phase.to_string());
            node.annotations.insert(PENDING.into(), "2.0".into());
            has_turn_ahead(&NodeView::new(node, Timestamp::UNIX_EPOCH), &Record::default())
        };
        assert_eq!([Phase::Staging, Phase::Waiting].map(counts), [true; 2]);
        assert_eq!([Phase::Rebooting, Phase::Verifying, Phase::Recovering].map(counts), [false; 3]);
    }
}
