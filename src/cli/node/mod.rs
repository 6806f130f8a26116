//! What only a Linux node can do. On any other system, `laptop.rs` takes its place.

mod doctor;
mod once;
mod withdraw;

pub use {doctor::run as doctor, withdraw::run as withdraw};

use super::{Exit, Failure, Outcome, context::Context, output::Format};
use crate::{
    base::clock,
    config::Origin,
    daemon::{self, Ending, Mode},
    host::{Host, instance::Instance, places::Places},
    report::journal,
    update::Source,
};
use std::time::Duration;

pub fn has_daemon(places: &Places) -> bool {
    Instance::is_running(places)
}

/// One warning for each setting that this host's source cannot obey.
pub fn cannot_obey(context: &Context) -> Vec<String> {
    Source::new(Host::new(context.places().clone()), &context.config.update, None).cannot_obey(&context.config.policy)
}

/// `once` is `Some` for a single run, with its timeout.
pub async fn serve(origin: Origin, once: Option<Option<Duration>>, verbose: bool, format: Format) -> Outcome {
    let places = Places::new(&origin.root);
    let mode = once.map_or(Mode::Forever, |timeout| Mode::Once { deadline: timeout.map(|it| clock::uptime() + it) });
    journal::start(if verbose { tracing::Level::DEBUG } else { tracing::Level::INFO });
    let Some(start) = daemon::Start::load(&places, &origin) else { return Ok(Exit::Configuration) };
    let _instance = sole_instance(&places)?;
    let before = (format == Format::Json).then(|| once::last_turn(&places));
    let ending = daemon::run(places.clone(), origin, start, mode).await?;
    before.inspect(|before| once::print(&places, before.as_ref(), ending));
    Ok(match ending {
        // A single run that is cut short has not finished its work.
        Ending::Stopped if mode != Mode::Forever => Exit::HeldUp,
        Ending::Stopped | Ending::UpToDate => Exit::Success,
        Ending::Rebooting => Exit::Rebooting,
        Ending::HeldUp => Exit::HeldUp,
        Ending::Failed => Exit::Failure,
        Ending::Misconfigured => Exit::Configuration,
    })
}

fn sole_instance(places: &Places) -> Result<Instance, Failure> {
    let taken = "another host-upgrader is running on this host; `systemctl stop host-upgrader` stops it";
    Instance::acquire(places)?.ok_or(Failure::Other(taken.into()))
}
