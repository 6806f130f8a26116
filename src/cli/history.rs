//! `history`

use super::{
    Exit, Outcome, audit,
    context::Context,
    done, output,
    output::{Format, rounded},
};
use crate::{
    cli::{Failure, context::visible_node},
    host::{places::Places, store::Store},
    report::{commands::Command, details},
    rollout::{
        format::decode,
        names::NodeName,
        node::Phase,
        status::{Entry, History},
        time::show_instant,
    },
};
use serde_json::json;
use std::time::Duration;

pub fn run(places: &Places, format: Format) -> Outcome {
    let history = Store::new(places).whole_history()?;
    let is_node = !history.entries.is_empty() || Store::new(places).peek().map_or(true, |state| state.is_some());
    let nothing = if is_node {
        "No upgrade has finished on this host yet."
    } else {
        "No upgrade has finished here, since no daemon has run on this machine. For a node's turns, add --node NAME."
    };
    print(&history, format, nothing)
}

pub async fn of_node(context: &Context, name: &NodeName, format: Format) -> Outcome {
    let node = visible_node(&context.required_cluster().await?, name).await?;
    print(&details::published_history(&node), format, &format!("{name} has published no turn yet."))
}

pub async fn commands(context: &Context, node: Option<&NodeName>, format: Format) -> Outcome {
    let mut commands = audit::on_host(context.places())?;
    if let Some(cluster) = context.cluster().await? {
        let missing = "the cluster keeps no commands, or you may not read them; apply `host-upgrader manifest` again";
        let log = cluster.command_log().await?.ok_or(Failure::Other(missing.into()))?;
        let is_meant = |it: &Command| context.origin.pool.is_none() || it.pool == context.origin.pool;
        commands.extend(log.values().filter_map(|text| decode::<Command>(text).ok()).filter(is_meant));
    }
    commands.retain(|command| node.is_none() || command.node.as_ref() == node);
    commands.sort_by_key(|command| command.time);
    let row = |it: &Command| {
        let [pool, node, reason] =
            [it.pool.as_deref(), it.node.as_deref(), it.reason.as_deref()].map(|text| text.unwrap_or("-").into());
        [show_instant(it.time), it.who(), it.command.clone(), pool, node, reason]
    };
    match format {
        Format::Json => output::json(&json!({ "commands": commands })),
        Format::Text => {
            output::raw(&output::table(["TIME", "WHO", "COMMAND", "POOL", "NODE", "REASON"], commands.iter().map(row)))
        }
    }
    Ok(Exit::Success)
}

fn print(History { entries, is_cut }: &History, format: Format, nothing: &str) -> Outcome {
    match format {
        Format::Json => output::json(&json!({ "entries": entries, "cut": is_cut })),
        Format::Text if entries.is_empty() => return done(nothing),
        Format::Text => {
            let header = ["STARTED", "RESULT", "WAIT", "DRAIN", "INSTALL", "REBOOT", "VERIFY", "RECOVER", "TARGET"];
            output::raw(&output::table(header, entries.iter().map(row)));
            if *is_cut {
                let kept = entries.len();
                output::say(&format!(
                    "Only the last {kept} turns are kept here. `report --since` has the pool's fixes."
                ));
            }
        }
    }
    Ok(Exit::Success)
}

fn row(entry: &Entry) -> [String; 9] {
    let time_in = |phase| {
        entry.seconds.get(&phase).and_then(|&it| Duration::try_from_secs_f64(it).ok()).map_or("-".into(), rounded)
    };
    [
        show_instant(entry.started),
        entry.result.to_string(),
        time_in(Phase::Waiting),
        time_in(Phase::Draining),
        time_in(Phase::Installing),
        time_in(Phase::Rebooting),
        time_in(Phase::Verifying),
        time_in(Phase::Recovering),
        [
            Some(entry.target.clone()),
            entry.reason.as_ref().map(|reason| format!("({reason})")),
            entry.expedited.as_ref().map(|reason| format!("(expedited: {reason})")),
            entry.versions().map(|all| format!("[{all}]")),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" "),
    ]
}
