//! The pool as `status` shows it: a summary that stays short, and the nodes that matter most.

use super::output::{Tone, ago, paint, table};
use crate::{
    report::{
        hints::about_node,
        pool::{HolderView, NodeView, PoolView},
        rounds::RoundView,
    },
    rollout::{
        node::state::Phase,
        status::wait::Wait,
        text::{few, one_line},
    },
};
use std::{cmp::Reverse, collections::BTreeMap};

const BAR_WIDTH: usize = 30;

impl NodeView {
    fn row(&self) -> [String; 4] {
        let marks = [(!self.ready, "NotReady"), (self.cordoned, "cordoned")];
        let marks: Vec<_> = marks.iter().filter(|(applies, _)| *applies).map(|(_, mark)| *mark).collect();
        let state = if marks.is_empty() { "Ready".into() } else { marks.join(",") };
        [
            self.name.to_string(),
            state,
            self.running.clone().unwrap_or("-".into()),
            about_node(self.status.as_deref().unwrap_or_default(), &self.name),
        ]
    }
}

impl PoolView {
    pub fn render(&self, most_rows: usize) -> String {
        let (total, current) = (self.nodes.len(), self.nodes.iter().filter(|node| node.is_current()).count());
        let filled = (BAR_WIDTH * current).checked_div(total).unwrap_or(0);
        let bar = paint(Tone::Good, &"#".repeat(filled)) + &"-".repeat(BAR_WIDTH - filled);
        let mut lines = vec![format!(
            "{}  [{bar}] {current} of {total} up to date",
            paint(Tone::Heading, &format!("Pool {}", self.name))
        )];
        let mut add =
            |label: &str, text: String| lines.extend((!text.is_empty()).then(|| format!("  {label:9} {text}")));
        add("Context:", one_line(&self.context));
        if let Some(halt) = &self.halt {
            let wait = Wait::Halted { node: halt.node.clone(), reason: halt.reason.clone() };
            add("Halted:", paint(Tone::Bad, &format!("{} ago; waiting for {wait}", ago(halt.since))));
        }
        if let Some(pause) = &self.pause {
            add("Paused:", paint(Tone::Notable, &format!("waiting for {}", Wait::PoolPaused(pause.clone()))));
        }
        if let Some(emergency) = &self.emergency {
            add("Urgent:", paint(Tone::Notable, &format!("the pool is {emergency}")));
        }
        if !self.refusing_policy.is_empty() {
            add(
                "Policy:",
                paint(
                    Tone::Bad,
                    &format!("ignored by {}; `host-upgrader policy` says why", few(&self.refusing_policy)),
                ),
            );
        }
        add("Follows:", tally(self.nodes.iter().filter_map(|node| node.follows.clone()), 4));
        self.lacks().iter().for_each(|lack| add("Limited:", one_line(lack)));
        for HolderView { name, target, progress, since, overdue, remedy } in self.holders.iter().take(most_rows) {
            let text = format!("{name}, for {}: {progress} ({target})", ago(*since));
            let overdue = overdue.then(|| format!("{text}; overdue, so {remedy}"));
            add("Holder:", overdue.map_or_else(|| one_line(&text), |text| paint(Tone::Bad, &text)));
        }
        for round in RoundView::current(&self.rounds).take(most_rows) {
            add("Round:", round.line());
        }
        add("Next:", one_line(&few(&self.queue)));
        if !self.failed_releases.is_empty() {
            add(
                "Banned:",
                paint(
                    Tone::Notable,
                    &format!("{}; `host-upgrader resume --retry` lifts this", few(&self.failed_releases)),
                ),
            );
        }
        add("Phases:", tally(self.nodes.iter().filter_map(|node| Some(node.phase?.to_string())), Phase::ALL.len()));
        add("Running:", tally(self.nodes.iter().filter_map(|node| node.running.clone()), 4));
        add("Pending:", tally(self.nodes.iter().filter_map(|node| node.pending.clone()), 4));
        if !self.other_pools.is_empty() {
            add("Others:", one_line(&format!("{}; --pool shows another pool", few(&self.other_pools))));
        }
        if total == 0 {
            return lines.join("\n")
                + "\n  No node has joined yet. On each, run `systemctl enable --now host-upgrader`.\n";
        }
        let rest = total
            .checked_sub(most_rows)
            .filter(|&rest| rest > 0)
            .map(|rest| format!("and {rest} more; --all lists them\n"));
        let rows = table(["NODE", "STATE", "RUNNING", "STATUS"], self.nodes.iter().take(most_rows).map(NodeView::row));
        format!("{}\n\n{rows}{}", lines.join("\n"), rest.unwrap_or_default())
    }
}

/// "4500.1.0 (12); 4400.2.0 (3)", the commonest first.
fn tally(values: impl Iterator<Item = String>, most: usize) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let shown = counts.iter().take(most).map(|(value, count)| format!("{value} ({count})"));
    one_line(
        &shown
            .chain((counts.len() > most).then(|| format!("{} others", counts.len() - most)))
            .collect::<Vec<_>>()
            .join("; "),
    )
}
