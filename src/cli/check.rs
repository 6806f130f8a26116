//! `check`

use super::{Exit, Outcome, done, output};
use super::{audit, context::Context};
use crate::cli::context::{accessible_node, in_context};
use crate::host::{
    instance::Instance,
    places::Places,
    requests::{Mailbox, OneShotRequest},
};
use crate::report::commands::CHECK;
use crate::report::fleet::NodeReport;
use crate::rollout::names::NodeName;

pub fn run(places: &Places) -> Outcome {
    if !Instance::is_running(places) {
        output::complain(
            "error",
            "the daemon is not running on this host; start it, or use `host-upgrader run --once`",
        );
        return Ok(Exit::Unreachable);
    }
    Mailbox(places).request(OneShotRequest::Check)?;
    done("The daemon will check now, or after any upgrade under way. `host-upgrader status` shows the result.")
}

pub async fn from_afar(context: &Context, name: &NodeName) -> Outcome {
    let cluster = context.required_cluster().await?;
    output::say(&in_context(&cluster));
    let node = accessible_node(&cluster, name).await?;
    let report = NodeReport::new(&node, Default::default(), cluster.now());
    if !report.takes_notes() {
        output::complain("error", &format!("the daemon on {name} is silent, absent or too old to be asked from here"));
        return Ok(Exit::Unreachable);
    }
    audit::send(context, &cluster.in_pool_of(&node), CHECK, name).await?;
    context.say(&format!(
        "{name} will check now, or after any upgrade under way. `host-upgrader status --node {name}` shows the result."
    ));
    Ok(Exit::Success)
}
