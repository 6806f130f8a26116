//! What `run --once --json` prints, so that Ansible can tell whether anything has changed.

use crate::{
    cli::output,
    daemon::Ending,
    host::{places::Places, store::Store},
    report::status::Status,
    rollout::status::{Entry, history},
};
use serde_json::json;

pub fn last_turn(places: &Places) -> Option<Entry> {
    Store::new(places).history().ok()?.pop()
}

/// `before` is the last turn from before the run.
pub fn print(places: &Places, before: Option<&Entry>, ending: Ending) {
    let mut turns = Store::new(places).history().unwrap_or_default();
    turns.retain(|turn| before.is_none_or(|before| turn.finished > before.finished));
    let has_changed = |turn: &Entry| turn.result != history::Ending::GaveWay || !turn.changes.is_empty();
    let result = match ending {
        Ending::UpToDate => "up-to-date",
        Ending::Rebooting => "rebooting",
        Ending::HeldUp | Ending::Stopped => "held-up",
        Ending::Failed | Ending::Misconfigured => "failed",
    };
    let changed = ending == Ending::Rebooting || turns.iter().any(has_changed);
    output::json(
        &json!({ "result": result, "changed": changed, "entries": turns, "status": Status::read(places).map(|it| it.line()) }),
    );
}
