//! The subcommands and their output.

mod arguments;
mod audit;
mod check;
mod config;
mod context;
mod expedite;
mod generate;
mod history;
mod input;
mod maintain;
#[cfg_attr(not(target_os = "linux"), path = "laptop.rs")]
mod node;
mod output;
mod pause;
mod plan;
mod policy;
mod pool;
mod reboot;
mod release;
mod report;
mod resume;
mod revert;
mod rings;
mod status;
mod steer;

use crate::{
    config::{Mistakes, Origin},
    host::places::Places,
    kube::{
        self,
        cluster::Effect,
        manifest::{self, Guard},
    },
    report::fleet::Fix,
};
use arguments::{Arguments, Command, PolicyChange};
use clap::Parser;
use context::Context;
use output::{Format, say};
use pause::Scope;
use report::Shape;
use std::{ffi::OsString, io, process::ExitCode};
use steer::Pools;

/// Documented in `docs/commands.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Unreachable = 3,
    HeldUp = 4,
    Rebooting = 5,
    NotRoot = 77,
    Configuration = 78,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Configuration(#[from] Mistakes),
    #[error("{}", .0.with_fix())]
    Cluster(#[from] kube::error::Error),
    #[error("{0}{hint}", hint = if .0.kind() == io::ErrorKind::PermissionDenied { "; run this as root" } else { "" })]
    Host(#[from] io::Error),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Other(String),
}

type Outcome = Result<Exit, Failure>;

/// Runs one command line, the program's name first, and returns the process's exit code.
pub fn run(command_line: impl IntoIterator<Item = OsString>) -> ExitCode {
    let command_line: Vec<_> = command_line.into_iter().collect();
    let is_plugin = command_line
        .first()
        .is_some_and(|name| std::path::Path::new(name).file_stem().is_some_and(|name| name == "kubectl-host_upgrader"));
    let arguments = Arguments::parse_from(command_line);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::from);
    let outcome = runtime.and_then(|runtime| {
        let outcome = tokio::task::LocalSet::new().block_on(&runtime, dispatch(arguments, is_plugin));
        // A hung name lookup must not hold up a shutdown.
        runtime.shutdown_timeout(std::time::Duration::from_secs(2));
        outcome
    });
    let exit = outcome.unwrap_or_else(|failure| {
        failure.to_string().lines().for_each(|line| output::complain("error", line));
        match failure {
            Failure::Usage(_) => Exit::Usage,
            Failure::Configuration(_) => Exit::Configuration,
            Failure::Cluster(kube::error::Error::Unreachable(_)) => Exit::Unreachable,
            Failure::Host(error) if error.kind() == io::ErrorKind::PermissionDenied => Exit::NotRoot,
            Failure::Cluster(_) | Failure::Host(_) | Failure::Other(_) => Exit::Failure,
        }
    });
    ExitCode::from(exit as u8)
}

async fn dispatch(arguments: Arguments, is_plugin: bool) -> Outcome {
    let Arguments { config: file, kubeconfig, context, pool, root, command } = arguments;
    let places = Places::new(&root);
    let origin = Origin { root: places.root.clone(), file, kubeconfig, context, pool: pool.last().cloned() };
    if pool.len() > 1 && !matches!(command, Command::Manifest { .. }) {
        return Err(Failure::Usage("only `manifest` takes --pool more than once".into()));
    }
    let reason = command.reason();
    let context = || Context::for_emergencies(origin.clone(), is_plugin).map(|context| context.because(reason.clone()));
    match command {
        Command::Run { dry_run: true, format, .. } => {
            plan::run(&Context::new(origin.load()?, origin), None, format.into()).await
        }
        Command::Run { once, verbose, timeout, format, .. } => {
            node::serve(origin, once.then_some(timeout), verbose, format.into()).await
        }
        Command::Manifest { without, with, guard } => {
            let needs_files = pool.is_empty() || with.contains(&manifest::Extra::Kured);
            let config = if needs_files { origin.load()? } else { origin.load_what_is_valid().0 };
            let pools = if pool.is_empty() { vec![config.access.pool] } else { pool };
            let kured = &config.policy.kured.daemon_set;
            output::raw(&manifest::render(
                &pools,
                &without,
                &with,
                kured,
                if guard { Guard::Included } else { Guard::Omitted },
            ));
            Ok(Exit::Success)
        }
        Command::Config { example: true, .. } => {
            output::raw(crate::config::EXAMPLE);
            Ok(Exit::Success)
        }
        Command::Config { check, .. } => config::run(origin, check),
        Command::Doctor { format } => node::doctor(origin, is_plugin, format.into()).await,
        Command::Status { format, node: Some(node), .. } => report::one_node(&context()?, &node, format.into()).await,
        Command::Status { format, watch, all, selector, all_pools, .. } => {
            let rows = if all { usize::MAX } else { status::MOST_ROWS };
            let wanted = status::Wanted { pools: Pools::new(all_pools), rows, selector };
            status::run(&context()?, format.into(), watch, &wanted).await
        }
        Command::Report { package, cve, selector, since, within, format, csv, html } => {
            let packages =
                (!package.is_empty()).then(|| Fix::Package(package.into_iter().map(|glob| glob.0).collect()));
            let shape = match (format.into(), csv, html) {
                (Format::Json, ..) => Shape::Json,
                (_, true, _) => Shape::Csv,
                (.., true) => Shape::Html,
                _ => Shape::Table,
            };
            let question = report::Question { fix: cve.map(Fix::Cve).or(packages), selector, since, within };
            report::run(&context()?, &question, shape).await
        }
        Command::Plan { node, format } => {
            plan::run(&Context::for_admin(origin.load()?, origin, is_plugin), node, format.into()).await
        }
        Command::Pause { reason, until, node, all_pools } => {
            pause::run(
                &context()?,
                reason,
                until.as_deref(),
                node.map_or(Scope::Pools(Pools::new(all_pools)), Scope::Node),
            )
            .await
        }
        Command::Resume { node: Some(node), .. } => resume::node(&context()?, node).await,
        Command::Resume { node: None, retry, keep_pause, all_pools, yes, .. } => {
            resume::pools(&context()?, Pools::new(all_pools), resume::Options { retry, keep_pause, yes }).await
        }
        Command::Release { node, yes, uncordon, .. } => release::run(&context()?, &node, yes, uncordon).await,
        Command::Reboot { node, selector, all, yes, ignore_window, cancel, .. } => {
            let timing = (!cancel).then_some(arguments::timing(ignore_window));
            if all || selector.is_some() {
                reboot::many(&context()?, selector.as_ref(), timing, yes).await
            } else {
                reboot::run(&context()?, node.flatten(), timing).await
            }
        }
        Command::Policy { change: None, format } => policy::show(&context()?, format.into()).await,
        Command::Policy { change: Some(PolicyChange::Set { file, dry_run, .. }), .. } => {
            policy::set(&context()?, &file, effect(dry_run)).await
        }
        Command::Policy { change: Some(PolicyChange::Print { file }), .. } => policy::print(&context()?, &file),
        Command::Policy { change: Some(PolicyChange::Unset { .. }), .. } => policy::unset(&context()?).await,
        Command::Expedite { until, reason, package, all_pools, .. } => {
            let wanted = until.zip(reason).map(|(until, reason)| expedite::Wanted { until, reason, packages: package });
            expedite::run(&context()?, wanted, Pools::new(all_pools)).await
        }
        Command::Revert { reason, package, yes, cancel } => {
            let wanted = reason.filter(|_| !cancel).map(|reason| revert::Wanted { reason, packages: package, yes });
            revert::run(&context()?, wanted).await
        }
        Command::Maintain { node, reason, until, wait, set_aside, done, cancel } => {
            let end = if set_aside { maintain::Order::SetAside } else { maintain::Order::End };
            let order = reason
                .filter(|_| !(done || cancel || set_aside))
                .map_or(end, |reason| maintain::Order::Begin { reason, until });
            maintain::run(&context()?, node.flatten(), order, wait).await
        }
        Command::Export => rings::export(&context()?).await,
        Command::Approve { file, dry_run, .. } => rings::approve(&context()?, &file, effect(dry_run)).await,
        Command::Check { selector: Some(selector), .. } => check::chosen(&context()?, &selector).await,
        Command::Check { node: None, .. } if !node::has_daemon(&places) && (is_plugin || origin.names_cluster()) => {
            check::whole_pool(&context()?).await
        }
        Command::Check { node: None, .. } => check::run(&places),
        Command::Check { node: Some(node), .. } => check::from_afar(&context()?, &node).await,
        Command::History { node, commands: true, format } => {
            history::commands(&context()?, node.as_ref(), format.into()).await
        }
        Command::History { node: Some(node), format, .. } => history::of_node(&context()?, &node, format.into()).await,
        Command::History { format, .. } => history::run(&places, format.into()),
        Command::Withdraw => node::withdraw(&Context::new(origin.load()?, origin)).await,
        Command::Generate { directory } => generate::run(&directory),
    }
}

fn effect(dry_run: bool) -> Effect {
    if dry_run { Effect::DryRun } else { Effect::Real }
}

fn done(text: &str) -> Outcome {
    say(text);
    Ok(Exit::Success)
}
