//! `status`: this node from the daemon's own file, and the pool from the API. Either half answers without the other.

use super::{
    Exit, Outcome,
    context::Context,
    output,
    output::{Format, Tone, ago, paint},
    steer::{Pools, every_pool},
};
use crate::{
    host::store::Store,
    kube::cluster::Cluster,
    report::{hints::about_node, pool::PoolView, status::Status},
    rollout::{
        cluster::Selector,
        format::encode_output,
        round::Reason,
        text::{few, one_line},
        time::{SECOND, show_instant},
    },
};
use serde::Serialize;
use tokio::time::Instant;

pub const MOST_ROWS: usize = 20;

pub struct Wanted {
    pub pools: Pools,
    /// How many nodes of a pool to list.
    pub rows: usize,
    pub selector: Option<Selector>,
}

#[derive(Serialize)]
struct View {
    /// `None` on a machine that is no node, such as an admin's.
    daemon: Option<Daemon>,
    node: Option<Status>,
    pool: Option<PoolView>,
    /// Every pool, in place of `pool`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pools: Vec<PoolView>,
    pool_error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Daemon {
    Running,
    Stopped,
}

pub async fn run(context: &Context, format: Format, watch: bool, wanted: &Wanted) -> Outcome {
    let (mut cluster, mut shown) = (None, String::new());
    loop {
        let started = Instant::now();
        let view = View::read(context, &mut cluster, wanted.pools).await;
        let text = match format {
            Format::Json => encode_output(&view) + "\n",
            Format::Text => view.render(context, wanted),
        };
        if !watch {
            output::raw(&text);
            view.pool_error
                .iter()
                .filter(|_| format == Format::Text)
                .for_each(|error| output::complain("error", error));
            return Ok(view.exit());
        }
        let text = text
            + &view
                .pool_error
                .iter()
                .filter(|_| format == Format::Text)
                .map(|error| paint(Tone::Bad, error) + "\n")
                .collect::<String>();
        if text != shown {
            let separator = match format {
                Format::Text if output::is_terminal() => "\x1b[H\x1b[2J",
                Format::Text if !shown.is_empty() => "\n",
                Format::Text | Format::Json => "",
            };
            output::raw(&format!("{separator}{text}"));
            shown = text;
        }
        // A large pool is read less often.
        tokio::time::sleep((started.elapsed() * 5).clamp(SECOND, 15 * SECOND)).await;
    }
}

/// A pool that cannot be read does not hide the others.
async fn read_pools(context: &Context, cluster: &mut Option<Cluster>, which: Pools) -> Vec<Result<PoolView, String>> {
    if cluster.is_none() {
        match context.cluster().await {
            Ok(found) => *cluster = found,
            Err(error) => {
                return vec![Err(format!("Cannot read pool {}: {}", context.config.access.pool, error.with_fix()))];
            }
        }
    }
    let Some(cluster) = cluster else { return Vec::new() };
    let read = async |cluster: &Cluster| match PoolView::read(cluster).await {
        Ok(pool) => Ok(pool),
        Err(error) => Err(format!("Cannot read pool {}: {}", cluster.pool, cluster.explain(&error).await)),
    };
    if which == Pools::One {
        return vec![read(cluster).await];
    }
    let mut pools = Vec::new();
    match every_pool(cluster).await {
        Ok(names) => {
            for name in names {
                pools.push(
                    read(&cluster.with_pool(name)).await.map(|pool| PoolView { other_pools: Vec::new(), ..pool }),
                );
            }
        }
        Err(error) => pools.push(Err(format!("Cannot list the pools: {}", error.with_fix()))),
    }
    pools
}

impl View {
    async fn read(context: &Context, cluster: &mut Option<Cluster>, which: Pools) -> Self {
        let places = context.places();
        let read = read_pools(context, cluster, which).await;
        let pool_error =
            read.iter().filter_map(|pool| pool.as_ref().err().cloned()).reduce(|all, next| format!("{all}; {next}"));
        let mut pools: Vec<_> = read.into_iter().flatten().collect();
        let pool = pools.pop_if(|_| which == Pools::One);
        let node = Status::read(places);
        let is_node = node.is_some()
            || context.config.policy.pool.is_none()
            || cluster.as_ref().is_some_and(|cluster| cluster.node.is_some())
            || Store::new(places).peek().is_ok_and(|state| state.is_some());
        let daemon =
            if super::node::has_daemon(places) { Some(Daemon::Running) } else { is_node.then_some(Daemon::Stopped) };
        Self { daemon, node, pool, pools, pool_error }
    }

    fn exit(&self) -> Exit {
        let is_stuck = |node: &Status| node.check_error.is_some() || node.needs_admin();
        if self.daemon == Some(Daemon::Stopped) || self.pool_error.is_some() {
            Exit::Unreachable
        } else if self.node.as_ref().is_some_and(is_stuck)
            || self.pool.iter().chain(&self.pools).any(PoolView::needs_admin)
        {
            Exit::HeldUp
        } else {
            Exit::Success
        }
    }

    fn render(&self, context: &Context, wanted: &Wanted) -> String {
        let mut parts = Vec::new();
        if self.daemon == Some(Daemon::Stopped) {
            let stale = if self.node.is_some() { " Below is its last word." } else { "" };
            let text =
                format!("The daemon is not running on this host; `systemctl start host-upgrader` starts it.{stale}");
            parts.push(paint(Tone::Bad, &text) + "\n");
        }
        if self.daemon == Some(Daemon::Running) && self.node.is_none() {
            let text = "The status of this node is unknown: its daemon is starting, or cannot write to /run.";
            parts.push(paint(Tone::Bad, text) + "\n");
        }
        parts.extend(self.node.as_ref().map(|status| render_node(context, status)));
        let render = |pool: &PoolView| pool.render(wanted.rows, wanted.selector.as_ref());
        parts.extend(self.pool.as_ref().map(|pool| context.hints().complete(&render(pool))));
        parts.extend(self.pools.iter().map(|pool| context.hints().for_pool(&pool.name).complete(&render(pool))));
        parts.join("\n")
    }
}

fn render_node(context: &Context, status: &Status) -> String {
    let name = status.node.as_ref().map_or_else(|| context.places().host_name(), ToString::to_string);
    let waiting = status.waiting.as_ref().map(|wait| {
        let text = format!("for {} (since {}, {} ago)", wait.text, show_instant(wait.since), ago(wait.since));
        paint(if wait.needs_admin { Tone::Bad } else { Tone::Notable }, &text)
    });
    let checked = status.last_check.map_or("never".into(), |at| format!("{} ago", ago(at)));
    let next = status.next_check.map(|at| format!("; next at {}", show_instant(at))).unwrap_or_default();
    let list = |names: &[String]| (!names.is_empty()).then(|| one_line(&few(names)));
    let held = |is_excluded: bool| {
        let held = status.held.iter().filter(|held| (held.reason == Reason::Excluded.kind()) == is_excluded);
        held.map(|held| one_line(&held.text)).reduce(|all, text| format!("{all}; {text}"))
    };
    let fields = [
        ("Phase:", Some(format!("{}, for {}", status.phase, ago(status.phase_since)))),
        ("Waiting:", waiting),
        ("Paused:", status.pause.as_ref().map(|pause| paint(Tone::Notable, &format!("this node is {pause}")))),
        (
            "Policy:",
            match (&status.policy.id, &status.policy.mistake) {
                (_, Some(mistake)) => Some(paint(Tone::Bad, &format!("the pool's is ignored: {mistake}"))),
                (id, None) => id.as_deref().map(one_line),
            },
        ),
        (
            "Urgent:",
            status.emergency.as_ref().map(|emergency| paint(Tone::Notable, &format!("the pool is {emergency}"))),
        ),
        ("Running:", status.running.as_deref().map(one_line)),
        ("Pending:", status.pending.as_ref().map(|pending| one_line(&pending.target))),
        ("Checked:", Some(one_line(&format!("{checked}, with {}{next}", status.source)))),
        ("Failing:", status.check_error.as_ref().map(|error| paint(Tone::Bad, error))),
        ("Held:", held(false)),
        ("Excluded:", held(true)),
        ("Changed:", list(&status.packages_changed)),
        ("Window:", status.next_window.map(|opens| format!("opens {}", context.config.policy.windows.show(opens)))),
    ];
    let lines = fields.into_iter().filter_map(|(label, text)| Some(format!("  {label:9} {}\n", text?)));
    let mut text = lines.collect::<String>();
    if let Some(name) = status.node.as_ref().filter(|_| !status.paused_on_host) {
        text = about_node(&text, name);
    }
    // Its own pool, whichever is shown below.
    let hints = status.pool.as_ref().map_or_else(|| context.hints(), |pool| context.hints().for_pool(pool));
    paint(Tone::Heading, &format!("Node {name}")) + "\n" + &hints.complete(&text)
}
