//! One node of a report, as text.

use crate::{
    cli::output::rounded,
    report::fleet::{Answer, NodeReport, Standing},
    rollout::{
        names::NodeName,
        round::Lacking,
        text::{few, steers_terminal},
        time::between,
    },
};
use jiff::Timestamp;
use serde::Serialize;
use std::collections::BTreeSet;

/// For scripts, and for people.
pub const COLUMNS: [(&str, &str); 17] = [
    ("name", "Node"),
    ("pool", "Pool"),
    ("state", "State"),
    ("since", "Since"),
    ("fix", "Fix"),
    ("running", "Runs"),
    ("kernel", "Kernel"),
    ("installed_kernel", "Installed kernel"),
    ("pending", "Pending"),
    ("pending_packages", "Pending packages"),
    ("held_back", "Held back"),
    ("cves", "Fixes missing"),
    ("last_check", "Last check"),
    ("reported", "Last heard"),
    ("source", "Source"),
    ("daemon", "Daemon"),
    ("status", "Status"),
];

#[derive(Clone, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub node: NodeReport,
    pub fix: Option<Answer>,
}

impl Row {
    pub fn order(&self) -> (bool, Standing, Timestamp, &NodeName) {
        (
            !matches!(self.fix, Some(Answer::Lacks(_))),
            self.node.state,
            self.node.since.unwrap_or(Timestamp::MAX),
            &self.node.name,
        )
    }

    fn packages(&self, are_held: bool) -> impl Iterator<Item = &Lacking> {
        self.node.packages.iter().flatten().filter(move |package| package.held.is_some() == are_held)
    }

    fn answer(&self) -> Option<String> {
        Some(match self.fix.as_ref()? {
            Answer::Lacks(packages) => format!("lacks {packages}"),
            Answer::Unknown(why) => format!("unknown: {why}"),
            Answer::NonePending => "none pending".into(),
        })
    }

    pub fn cves(&self) -> String {
        let Some(packages) = &self.node.packages else { return "unknown".into() };
        let ids: BTreeSet<_> = packages.iter().flat_map(|package| package.cves.iter().flatten()).collect();
        let unknown = packages.iter().filter(|package| package.cves.is_none()).count() + self.node.more_packages;
        let unknown = (unknown > 0).then(|| format!("unknown for {unknown} packages"));
        ids.iter().map(ToString::to_string).chain(unknown).collect::<Vec<_>>().join(", ")
    }

    /// In the order of `COLUMNS`.
    pub fn cells(&self) -> [String; COLUMNS.len()] {
        let node = &self.node;
        let time = |instant: Option<Timestamp>| instant.map(|instant| format!("{instant:.0}"));
        let list = |are_held: bool| {
            let describe = |Lacking { name, version, since, held, .. }: &Lacking| {
                let notes: Vec<_> =
                    held.clone().into_iter().chain(since.map(|since| since.strftime("since %F").to_string())).collect();
                if notes.is_empty() {
                    format!("{name} {version}")
                } else {
                    format!("{name} {version} ({})", notes.join(" "))
                }
            };
            let more = (!are_held && node.more_packages > 0).then(|| format!("and {} more", node.more_packages));
            Some(self.packages(are_held).map(describe).chain(more).collect::<Vec<_>>().join(", "))
        };
        [
            Some(node.name.to_string()),
            node.pool.as_ref().map(ToString::to_string),
            Some(node.state.as_str().into()),
            time(node.since),
            self.answer(),
            node.running.clone(),
            node.kernel.clone(),
            node.installed_kernel.clone(),
            node.pending.clone(),
            list(false),
            list(true),
            Some(self.cves()),
            time(node.last_check),
            time(node.reported),
            node.source.clone(),
            node.daemon.clone(),
            node.status.clone(),
        ]
        .map(|cell| cell.unwrap_or_default().replace(steers_terminal, " "))
    }

    /// For a terminal.
    pub fn brief(&self, now: Timestamp) -> [String; 9] {
        let node = &self.node;
        let age = |instant: Option<Timestamp>| instant.map(|instant| rounded(between(instant, now)));
        let newer = node.installed_kernel.as_ref().filter(|installed| node.kernel.as_ref() != Some(installed));
        let names = |lead: &str, applies: fn(&Lacking) -> bool| {
            let names =
                few(node.packages.iter().flatten().filter(|package| applies(package)).map(|package| &package.name));
            (!names.is_empty()).then(|| format!("{lead}{names}"))
        };
        let lacks = (names("", |package| package.held.is_none()).or(node.pending.clone()).into_iter())
            .chain(names("held back: ", |package| package.held.is_some() && !package.is_installed()))
            .chain(names("a replacement for ", Lacking::is_installed));
        [
            Some(node.name.to_string()),
            node.pool.as_ref().map(ToString::to_string),
            Some([node.state.as_str().into()].into_iter().chain(age(node.since)).collect::<Vec<_>>().join(" ")),
            node.running.as_ref().and_then(|running| running.split(", kernel ").next()).map(Into::into),
            node.kernel.as_ref().map(|running| newer.map_or(running.clone(), |newer| format!("{running} -> {newer}"))),
            age(node.last_check),
            age(node.reported),
            node.daemon.clone(),
            self.answer().or(lacks.reduce(|pending, held| format!("{pending}; {held}"))),
        ]
        .map(|cell| cell.unwrap_or("-".into()))
    }
}
