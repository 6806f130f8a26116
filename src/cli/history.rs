//! `history`

use super::{
    Exit, Outcome, done,
    output::{self, Format, rounded},
};
use crate::{
    host::{places::Places, store::Store},
    rollout::{node::state::Phase, status::history::Entry, time::show_instant},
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
        entry.reason.as_ref().map_or_else(|| entry.target.clone(), |reason| format!("{} ({reason})", entry.target)),
    ]
}
