//! `config`

use super::{Exit, Outcome, context::Context, output};
use crate::{
    config::{Origin, as_toml},
    update::{Host, Source},
};

pub fn run(origin: Origin, only_checks: bool) -> Outcome {
    let context = Context::new(origin.load()?, origin);
    let config = &context.config;
    let source = Source::new(Host::new(context.places().clone()), &config.update, None);
    let warnings = [&config.warnings[..], &source.cannot_obey(&config.policy)].concat();
    warnings.iter().for_each(|warning| output::complain("warning", warning));
    if !only_checks {
        output::raw(&as_toml(&config.shown));
    }
    Ok(Exit::Success)
}
