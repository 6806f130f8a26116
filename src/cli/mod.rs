//! The subcommands and their output.

mod arguments;
mod doctor;
mod generate;
mod history;
mod output;
mod pause;
mod plan;
mod pool;
mod status;
mod steer;
mod withdraw;

use crate::{
    config::{self, Config, Mistakes, Origin},
    daemon::{self, Ending, Mode},
    host::{instance::Instance, places::Places},
    kube::{
        self,
        cluster::Cluster,
        manifest::{self, Guard},
    },
    report::{journal, messages, status::Status},
    rollout::{names::NodeName, objects::Node, text::one_line},
};
use arguments::{Arguments, Command};
use clap::Parser;
use output::say;
use std::{env, ffi::OsString, io, path::PathBuf, process::ExitCode};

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
    #[error("{}", .0.with_mend())]
    Cluster(#[from] kube::error::Error),
    #[error("{0}{hint}", hint = if .0.kind() == io::ErrorKind::PermissionDenied { "; run this as root" } else { "" })]
    Host(#[from] io::Error),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Other(String),
}

type Outcome = Result<Exit, Failure>;

/// What every subcommand works with.
struct Context {
    origin: Origin,
    config: Config,
}

/// Runs one command line, the program's name first, and returns the process's exit code.
pub fn run(command_line: impl IntoIterator<Item = OsString>) -> ExitCode {
    let command_line: Vec<_> = command_line.into_iter().collect();
    let is_plugin = command_line.first().is_some_and(|name| name.to_string_lossy().ends_with("kubectl-host_upgrader"));
    let arguments = Arguments::parse_from(command_line);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::from);
    let outcome = runtime.and_then(|runtime| {
        let outcome = tokio::task::LocalSet::new().block_on(&runtime, dispatch(arguments, is_plugin));
        // A hung name lookup must not hold up a shutdown.
        runtime.shutdown_timeout(std::time::Duration::from_secs(2));
        outcome
    });
    let exit = outcome.unwrap_or_else(|failure| {
        failure.to_string().lines().for_each(|line| output::complain("error", &one_line(line)));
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
    let Arguments { config: file, kubeconfig, pool, root, command } = arguments;
    let origin = Origin { places: Places::new(&root), file, kubeconfig, pool: pool.last().cloned() };
    if pool.len() > 1 && !matches!(command, Command::Manifest { .. }) {
        return Err(Failure::Usage("only `manifest` takes --pool more than once".into()));
    }
    let context = || Context::for_emergencies(origin.clone(), is_plugin);
    match command {
        Command::Run { dry_run: true, .. } => {
            plan::run(&Context { config: origin.load()?, origin }, None, output::Format::Text).await
        }
        Command::Run { once, verbose, .. } => {
            serve(origin, if once { Mode::Once } else { Mode::Forever }, verbose).await
        }
        Command::Manifest { without, guard } => {
            let pools = if pool.is_empty() { vec![origin.load()?.access.pool] } else { pool };
            output::raw(&manifest::render(&pools, &without, if guard { Guard::Included } else { Guard::Omitted }));
            Ok(Exit::Success)
        }
        Command::Config { example, check } => {
            if example {
                output::raw(config::EXAMPLE);
            } else {
                let config = origin.load()?;
                config.warnings.iter().for_each(|warning| output::complain("warning", warning));
                output::raw(if check { "" } else { &config.canonical });
            }
            Ok(Exit::Success)
        }
        Command::Doctor { format } => doctor::run(origin, format.into()).await,
        Command::Status { format, watch, all } => status::run(&context()?, format.into(), watch, all).await,
        Command::Plan { node, format } => {
            plan::run(&Context::for_admin(origin.load()?, origin, is_plugin), node, format.into()).await
        }
        Command::Pause { reason, until, node } => pause::pause(&context()?, reason, until.as_deref(), node).await,
        Command::Resume { node: Some(node), .. } => pause::resume_node(&context()?, node).await,
        Command::Resume { node: None, retry } => pause::resume_pool(&context()?, retry).await,
        Command::Release { node, yes, uncordon } => steer::release(&context()?, &node, yes, uncordon).await,
        Command::Reboot { node, ignore_window, cancel } => {
            let timing = (!cancel).then_some(arguments::timing(ignore_window));
            steer::reboot(&context()?, node.flatten(), timing).await
        }
        Command::Check => steer::check(&origin.places),
        Command::History { format } => history::run(&origin.places, format.into()),
        Command::Withdraw => withdraw::run(&Context { config: origin.load()?, origin }).await,
        Command::Generate { directory } => generate::run(&directory),
    }
}

async fn serve(origin: Origin, mode: Mode, verbose: bool) -> Outcome {
    journal::start(if verbose { tracing::Level::DEBUG } else { tracing::Level::INFO });
    let config = match origin.load() {
        Ok(config) => config,
        Err(mistakes) => {
            mistakes.to_string().lines().for_each(|mistake| journal::say(messages::CONFIG_REFUSED, mistake));
            return Ok(Exit::Configuration);
        }
    };
    let _instance = sole_instance(&origin.places)?;
    Ok(match daemon::run(origin, config, mode).await? {
        // A single run that is cut short has not finished its work.
        Ending::Stopped if mode == Mode::Once => Exit::HeldUp,
        Ending::Stopped | Ending::UpToDate => Exit::Success,
        Ending::Rebooting => Exit::Rebooting,
        Ending::HeldUp => Exit::HeldUp,
        Ending::Failed => Exit::Failure,
    })
}

fn sole_instance(places: &Places) -> Result<Instance, Failure> {
    let taken = "another host-upgrader is running on this host; `systemctl stop host-upgrader` stops it";
    Instance::acquire(places)?.ok_or(Failure::Other(taken.into()))
}

impl Context {
    /// A botched edit must not disable `pause` or `status` while the daemon runs on with its old configuration.
    fn for_emergencies(origin: Origin, is_plugin: bool) -> Result<Self, Mistakes> {
        let (mut config, mistakes) = origin.load_what_is_valid();
        if let Some(mistakes) = mistakes {
            let Some(status) = Status::read(&origin.places) else { return Err(mistakes) };
            mistakes.to_string().lines().for_each(|mistake| output::complain("warning", mistake));
            config.policy.pool = origin.pool.clone().or(status.pool);
            config.access.pool = config.policy.pool.clone().unwrap_or(config.access.pool);
        }
        Ok(Self::for_admin(config, origin, is_plugin))
    }

    /// Away from a node, or as a kubectl plugin, the kubeconfig is the user's own.
    fn for_admin(mut config: Config, origin: Origin, is_plugin: bool) -> Self {
        if config.finds_kubeconfig && (is_plugin || origin.places.root == std::path::Path::new("/")) {
            let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
            let listed = listed.map(|list| env::split_paths(&list).collect::<Vec<PathBuf>>());
            let own =
                listed.unwrap_or_else(|| env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect());
            if is_plugin {
                config.access.kubeconfig.0.clear();
            }
            config.access.kubeconfig.0.extend(own);
        }
        Self { origin, config }
    }

    fn places(&self) -> &Places {
        &self.origin.places
    }

    /// `None` on a host outside any cluster.
    async fn cluster(&self) -> Result<Option<Cluster>, kube::error::Error> {
        match self.config.policy.pool.is_some() || self.origin.kubeconfig.is_some() {
            true => Cluster::connect(&self.config.access).await.map(Some),
            false => Ok(None),
        }
    }

    /// The node that was named, or else the one whose credentials we hold or on which we run.
    fn node(&self, cluster: &Cluster, named: Option<NodeName>) -> Result<NodeName, Failure> {
        let local = || Status::read(self.places())?.node;
        named
            .or_else(|| cluster.node.clone())
            .or_else(local)
            .ok_or(Failure::Other("this is no node; name one with --node NAME".into()))
    }
}

const NEEDS_ADMIN: &str = "this needs an admin's credentials, so give --kubeconfig or use `kubectl host-upgrader`";

fn no_such_node(name: &NodeName) -> Failure {
    Failure::Other(format!("there is no Node {name}; `kubectl get nodes` lists them"))
}

/// A Node that these credentials may act on.
async fn accessible_node(cluster: &Cluster, name: &NodeName) -> Result<Node, Failure> {
    if cluster.node.as_ref().is_some_and(|own| own != name) {
        return Err(Failure::Other(format!("{name} is another node; {NEEDS_ADMIN}")));
    }
    match cluster.node(name).await {
        Err(error) if error.is_missing("nodes") => Err(no_such_node(name)),
        node => Ok(node?),
    }
}

fn done(text: &str) -> Outcome {
    say(text);
    Ok(Exit::Success)
}
