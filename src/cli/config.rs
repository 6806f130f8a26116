//! `config`

use super::{Exit, Outcome, context::Context, output};
use crate::{
    base::clock,
    config::{Origin, as_toml},
    rollout::policy::Windows,
};
use jiff::Timestamp;

pub fn run(origin: Origin, only_checks: bool) -> Outcome {
    let context = Context::new(origin.load()?, origin);
    let config = &context.config;
    let warnings = [&config.warnings[..], &super::node::cannot_obey(&context)].concat();
    warnings.iter().for_each(|warning| output::complain("warning", warning));
    if !only_checks {
        output::raw(&as_toml(&config.shown));
        output::raw(&next_windows(&config.policy.windows));
    }
    Ok(Exit::Success)
}

/// As comments, so that the output stays a configuration file.
fn next_windows(windows: &Windows) -> String {
    if windows.allow.is_empty() {
        return String::new();
    }
    let now = clock::wall();
    let line = |(start, end): (Timestamp, Option<Timestamp>)| {
        let start = if start == now { "now".into() } else { windows.show(start) };
        format!("#   {start} to {}\n", end.map_or("further notice".into(), |end| windows.show(end)))
    };
    format!("\n# The next windows:\n{}", windows.upcoming(now).take(3).map(line).collect::<String>())
}
