//! `history`

use super::{
    Exit, Outcome, done,
    output::{self, Format, rounded},
};
use crate::{
    host::{places::Places, store::Store},
    rollout::{
        node::state::Phase,
        status::history::{Change, Entry},
        text::few,
        time::show_instant,
    },
};
use serde_json::json;
use std::time::Duration;

pub fn run(places: &Places, format: Format) -> Outcome {
    let entries = Store::new(places).history()?;
    match format {
        Format::Json => output::json(&json!({ "entries": entries })),
        Format::Text if entries.is_empty() => return done("No upgrade has finished on this host yet."),
        Format::Text => {
            let header = ["STARTED", "RESULT", "WAIT", "DRAIN", "INSTALL", "REBOOT", "VERIFY", "RECOVER", "TARGET"];
            output::raw(&output::table(header, entries.iter().map(row)));
        }
    }
    Ok(Exit::Success)
}

fn row(entry: &Entry) -> [String; 9] {
    let handled = |phase| {
        entry.seconds.get(&phase).and_then(|&it| Duration::try_from_secs_f64(it).ok()).map_or("-".into(), rounded)
    };
    [
        show_instant(entry.started),
        json!(entry.result).as_str().unwrap_or_default().into(),
        handled(Phase::Waiting),
        handled(Phase::Draining),
        handled(Phase::Installing),
        handled(Phase::Rebooting),
        handled(Phase::Verifying),
        handled(Phase::Recovering),
        [
            Some(entry.target.clone()),
            entry.reason.as_ref().map(|reason| format!("({reason})")),
            entry.expedited.as_ref().map(|reason| format!("(expedited: {reason})")),
            versions(entry),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" "),
    ]
}

fn versions(entry: &Entry) -> Option<String> {
    let show = |change: &Change| {
        let [before, after] = [&change.before, &change.after].map(|version| version.as_deref().unwrap_or("none"));
        format!("{} {before} -> {after}", change.name)
    };
    let packages = (!entry.changes.is_empty()).then(|| few(entry.changes.iter().map(show)));
    let system = entry.before.as_ref().zip(entry.after.as_ref()).filter(|(before, after)| before != after);
    let system = system.map(|(before, after)| format!("{before} -> {after}"));
    packages
        .into_iter()
        .chain(system)
        .reduce(|packages, system| format!("{packages}; {system}"))
        .map(|all| format!("[{all}]"))
}
