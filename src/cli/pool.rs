//! The pool as `status` shows it: a summary that stays short, and the nodes that matter most.

use super::output::{Tone, ago, paint, table};
use crate::{
    base::clock,
    cli::output::rounded,
    report::{
        fleet::Standing,
        hints::about_node,
        pool::{HaltView, HolderView, NodeView, PoolView},
        rounds::RoundView,
    },
    rollout::{
        cluster::Selector,
        names::TargetId,
        status::Wait,
        text::{few, one_line},
        time::{between, show_instant},
    },
};
use std::{cmp::Reverse, collections::BTreeMap};

const BAR_WIDTH: usize = 30;

/// Reasons longer than this are listed once, below the table.
const LONGEST_IN_ROW: usize = 24;

impl NodeView {
    /// `reasons` are those that have been given a number so far.
    fn row(&self, halt: Option<&HaltView>, reasons: &mut Vec<String>) -> [String; 4] {
        let marks = [(!self.ready, "NotReady"), (self.cordoned, "cordoned")];
        let marks: Vec<_> = marks.iter().filter(|(applies, _)| *applies).map(|(_, mark)| *mark).collect();
        let state = if marks.is_empty() { "Ready".into() } else { marks.join(",") };
        let mut reason = about_node(&self.reason(), &self.name);
        if let Some(halt) = halt.filter(|halt| !halt.reason.is_empty()) {
            reason = reason.replace(&halt.reason, "see above");
        }
        let doing = match self.state {
            Standing::Silent => {
                reason = format!("its last word was: {reason}");
                "silent".into()
            }
            _ => self.phase.map_or("unknown".into(), |phase| phase.to_string()),
        };
        let age = self.since.map(|since| format!(" {}", ago(since))).unwrap_or_default();
        let why = match reason.chars().count() {
            _ if reason.is_empty() || self.status.as_ref() == Some(&reason) && self.pending.is_some() => String::new(),
            ..=LONGEST_IN_ROW => format!(": {reason}"),
            _ => {
                let known = reasons.iter().position(|known| *known == reason);
                reasons.extend(known.is_none().then_some(reason));
                format!(" [{}]", known.map_or(reasons.len(), |index| index + 1))
            }
        };
        let running = self.running.as_deref().unwrap_or("-");
        [
            self.name.to_string(),
            state,
            running.rsplit(", ").next().unwrap_or(running).into(),
            format!("{doing}{age}{why}"),
        ]
    }
}

impl PoolView {
    pub fn render(&self, most_rows: usize, selector: Option<&Selector>) -> String {
        let (total, current) = (self.nodes.len(), self.nodes.iter().filter(|node| node.is_current()).count());
        let filled = (BAR_WIDTH * current).checked_div(total).unwrap_or(0);
        let bar = paint(Tone::Good, &"#".repeat(filled)) + &"-".repeat(BAR_WIDTH - filled);
        let unmanaged = if self.unmanaged.is_empty() {
            String::new()
        } else {
            format!(", and {} without a daemon", self.unmanaged.len())
        };
        let mut lines = vec![format!(
            "{}  [{bar}] {current} of {total} up to date{unmanaged}",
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
            add(
                "By:",
                self.paused_by.as_ref().map(|it| format!("{}, {} ago", it.who(), ago(it.time))).unwrap_or_default(),
            );
        }
        if let Some(emergency) = &self.emergency {
            add("Urgent:", paint(Tone::Notable, &format!("the pool is {emergency}")));
        }
        if let Some(order) = &self.revert {
            let text =
                format!("going back from {}, as ordered {} ago ({})", order.from, ago(order.since), order.reason);
            add("Revert:", paint(Tone::Notable, &text));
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
        let silent = few(self.nodes.iter().filter(|node| node.state == Standing::Silent).map(|node| &node.name));
        let failing = few(self.nodes.iter().filter(|node| node.state == Standing::Failing).map(|node| &node.name));
        for (label, names) in [("Silent:", silent), ("Failing:", failing), ("Absent:", few(&self.unmanaged))] {
            add(label, if names.is_empty() { names } else { paint(Tone::Bad, &names) });
        }
        add("Finishes:", self.finish());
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
            let name =
                |id: &TargetId| self.rounds.iter().find(|it| it.id == *id).map_or(id.to_string(), RoundView::subject);
            add(
                "Banned:",
                paint(
                    Tone::Notable,
                    &format!(
                        "{}; `host-upgrader resume --retry` clears this",
                        few(self.failed_releases.iter().map(name))
                    ),
                ),
            );
        }
        add("Phases:", tally(self.nodes.iter().filter_map(|node| Some(node.phase?.to_string())), usize::MAX));
        add("Running:", tally(self.nodes.iter().filter_map(|node| node.running.clone()), 4));
        let kinds: Vec<_> = self.nodes.iter().filter_map(|node| node.machine_kind.as_ref()).collect();
        if kinds.iter().any(|kind| *kind != kinds[0]) {
            add("Kinds:", tally(kinds.iter().map(ToString::to_string), 4));
        }
        add("Pending:", tally(self.nodes.iter().filter_map(|node| node.pending.clone()), 4));
        if !self.other_pools.is_empty() {
            add("Others:", one_line(&format!("{}; --pool shows another pool", few(&self.other_pools))));
        }
        if total == 0 {
            return lines.join("\n")
                + "\n  No node has joined yet. On each, run `systemctl enable --now host-upgrader`.\n";
        }
        let chosen: Vec<_> =
            self.nodes.iter().filter(|node| selector.is_none_or(|selector| selector.matches(&node.labels))).collect();
        let rest = chosen
            .len()
            .checked_sub(most_rows)
            .filter(|&rest| rest > 0)
            .map(|rest| format!("and {rest} more; --all lists them\n"));
        let mut reasons = Vec::new();
        let rows = table(
            ["NODE", "STATE", "RUNNING", "STATUS"],
            chosen.iter().take(most_rows).map(|node| node.row(self.halt.as_ref(), &mut reasons)),
        );
        let notes: String =
            reasons.iter().zip(1..).map(|(reason, number)| format!("[{number}] {}\n", one_line(reason))).collect();
        format!(
            "{}\n\n{rows}{}{}{notes}",
            lines.join("\n"),
            rest.unwrap_or_default(),
            if notes.is_empty() { "" } else { "\n" }
        )
    }

    fn finish(&self) -> String {
        match (self.finishes, &self.finishes_unknown) {
            (Some(end), _) => {
                let left = rounded(between(clock::wall(), end));
                let windows = self.windows_needed.filter(|windows| *windows > 1);
                let warning = windows.map(|windows| {
                    paint(Tone::Notable, &format!("the pool does not fit one window, and needs {windows}"))
                });
                format!(
                    "in about {left}, at {}{}",
                    show_instant(end),
                    warning.map(|text| format!("; {text}")).unwrap_or_default()
                )
            }
            (None, Some(cause)) => paint(Tone::Notable, &format!("no date: {cause}")),
            (None, None) => String::new(),
        }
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
