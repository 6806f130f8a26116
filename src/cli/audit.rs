//! Leaves who, when and why for each command that steers. The command has taken effect by then, so a failure only warns.

use super::{context::Context, output};
use crate::{
    base::clock,
    host::{files, files::Durability, places::Places},
    kube::{
        cluster::{Cluster, Effect},
        error::Error,
        events::{Event, Subject},
    },
    report::{
        commands::{Command, Commands, MOST_COMMANDS},
        fleet::NodeReport,
        messages,
    },
    rollout::{
        cluster::Node,
        format::{decode, encode},
        names::NodeName,
        node::Edit,
        text::one_line,
    },
};
use std::{env, io, path::PathBuf};

fn command(context: &Context, cluster: Option<&Cluster>, command: &str, node: Option<&NodeName>) -> Command {
    let short = |text: &str| format!("{:.200}", one_line(text));
    Command {
        time: cluster.map_or_else(clock::wall, Cluster::now),
        user: cluster.map(|cluster| short(&cluster.user)),
        login: ["SUDO_USER", "USER", "USERNAME"].iter().find_map(|name| env::var(name).ok()).map(|login| short(&login)),
        command: short(command),
        pool: cluster.map(|cluster| cluster.pool.clone()),
        node: node.cloned(),
        reason: context.reason.as_deref().map(short),
    }
}

pub async fn record(context: &Context, cluster: &Cluster, what: &str, node: Option<&NodeName>) {
    let command = command(context, Some(cluster), what, node);
    // A webhook is a courtesy, and there may be no daemon to send it.
    let (logged, _) = tokio::join!(log(cluster, &command), leave_note(cluster, &command));
    if let Err(error) = logged {
        output::complain("warning", &format!("this is done, but could not be recorded: {}", error.with_fix()));
    }
}

/// For a command whose note is all that it does.
pub async fn send(context: &Context, cluster: &Cluster, what: &str, node: &NodeName) -> Result<(), Error> {
    let command = command(context, Some(cluster), what, Some(node));
    cluster.edit_node(node, None, &note(&command), Effect::Real).await?;
    log(cluster, &command).await.ok();
    Ok(())
}

/// The same for a whole pool, as one command.
pub async fn send_to_each(
    context: &Context,
    cluster: &Cluster,
    what: &str,
    nodes: impl Iterator<Item = &NodeName>,
) -> Result<(), Error> {
    let command = command(context, Some(cluster), what, None);
    for node in nodes {
        match cluster.edit_node(node, None, &note(&command), Effect::Real).await {
            Err(error) if !error.is_missing("nodes") => return Err(error),
            Ok(_) | Err(_) => {}
        }
    }
    log(cluster, &command).await.ok();
    Ok(())
}

async fn log(cluster: &Cluster, command: &Command) -> Result<(), Error> {
    let subject = command.node.clone().map_or(Subject::Pool(cluster.pool.clone()), Subject::Node);
    let text = command.to_string();
    let key = command.key();
    let stored = encode(command);
    let event = Event { reason: messages::STEERED.name, message: &text, is_warning: false, at: command.time };
    let (posted, logged) = tokio::join!(
        cluster.post_event(&subject, &event, Effect::Real),
        cluster.log_command(&key, &stored, MOST_COMMANDS)
    );
    logged.and(posted)
}

fn note(command: &Command) -> Edit {
    Edit::default().annotate(&command.note_key(), Some(&encode(command)))
}

/// On any Node of the pool whose daemon will see it soon. A kubelet may write only its own.
async fn leave_note(cluster: &Cluster, command: &Command) -> Result<(), Error> {
    let nodes = match &cluster.node {
        Some(own) => vec![cluster.node(own).await?],
        None => cluster.some_pool_nodes().await?,
    };
    let listens = |node: &&Node| {
        let report = NodeReport::of(node, cluster.now());
        report.takes_notes() && node.is_ready()
    };
    let Some(node) = nodes.iter().filter(listens).min_by_key(|node| node.mark().is_some()) else { return Ok(()) };
    cluster.edit_node(&node.name, None, &note(command), Effect::Real).await.map(drop)
}

fn file(places: &Places) -> PathBuf {
    places.state.join("commands.json")
}

pub fn on_host(places: &Places) -> io::Result<Vec<Command>> {
    let text = files::read_text(&file(places))?;
    let stored = text
        .map(|text| decode::<Commands>(&text))
        .transpose()
        .map_err(|why| files::at(&file(places), &io::Error::other(why)))?;
    Ok(stored.unwrap_or_default().commands)
}

pub fn record_on_host(context: &Context, what: &str) {
    let add = || {
        let mut commands = on_host(context.places())?;
        commands.push(command(context, None, what, None));
        commands.drain(..commands.len().saturating_sub(MOST_COMMANDS));
        files::replace(&file(context.places()), &encode(&Commands { commands }), Durability::Synced)
    };
    if let Err(error) = add() {
        output::complain("warning", &format!("this is done, but could not be recorded: {error}"));
    }
}
