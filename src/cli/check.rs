//! `check`

use super::{Exit, Outcome, done, output};
use crate::host::{
    instance::Instance,
    places::Places,
    requests::{Mailbox, OneShotRequest},
};

pub fn run(places: &Places) -> Outcome {
    if !Instance::is_running(places) {
        output::complain(
            "error",
            "the daemon is not running on this host; start it, or use `host-upgrader run --once`",
        );
        return Ok(Exit::Unreachable);
    }
    Mailbox(places).request(OneShotRequest::Check)?;
    done("The daemon will look now, or after any upgrade under way. `host-upgrader status` shows the result.")
}
