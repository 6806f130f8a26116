//! On a Mac or on Windows, which have only the commands that need nothing but the API.

use super::{Failure, Outcome, context::Context, output::Format};
use crate::{config::Origin, host::places::Places};
use std::time::Duration;

fn only_on_node(command: &str) -> Outcome {
    Err(Failure::Usage(format!("`{command}` runs only on a Linux node; log in to one, and run it there")))
}

pub fn has_daemon(_: &Places) -> bool {
    false
}

pub fn cannot_obey(_: &Context) -> Vec<String> {
    Vec::new()
}

pub async fn serve(_: Origin, _: Option<Option<Duration>>, _: bool, _: Format) -> Outcome {
    only_on_node("run")
}

pub async fn doctor(_: Origin, _: bool, _: Format) -> Outcome {
    only_on_node("doctor")
}

pub async fn withdraw(_: &Context) -> Outcome {
    only_on_node("withdraw")
}
