//! `report`, and `status --node`

mod columns;
mod page;
mod times;

use super::{
    Exit, Outcome,
    context::{Context, in_context, visible_node},
    output::{self, Format},
};
use crate::{
    kube::{cluster::Cluster, error::Error},
    report::{
        fixes::Census,
        fleet::{Answer, Fix, NodeReport, Standing},
        hints::about_node,
        rounds,
        rounds::RoundView,
    },
    rollout::{
        cluster::Selector,
        format::{encode_output, harmless_json},
        names::{NodeName, Pool},
        node::POOL,
        text::few,
        time::show_instant,
    },
};
use columns::{COLUMNS, Row};
use jiff::Timestamp;
use serde::Serialize;
use std::{borrow::Cow, collections::BTreeMap, time::Duration};
use times::Times;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Table,
    Json,
    Csv,
    Html,
}

pub struct Question {
    pub fix: Option<Fix>,
    pub selector: Option<Selector>,
    pub since: Option<Duration>,
    pub within: Option<Duration>,
}

#[derive(Serialize)]
struct Totals {
    context: String,
    time: Timestamp,
    /// Of every Node, also those that the answer leaves out.
    states: BTreeMap<&'static str, usize>,
    /// The nodes that are left out, since their sources offer no such fix that they lack.
    none_pending: Option<usize>,
}

/// A row with its packages as JSON, which takes a fraction of the memory.
struct Packed(Row, String);

struct Fleet {
    totals: Totals,
    packed: Vec<Packed>,
    needs_attention: bool,
    /// What `--package` names, and no node lacks.
    unmatched: Vec<String>,
    /// Of every Node, by its pool.
    states: BTreeMap<Option<Pool>, BTreeMap<Standing, usize>>,
    times: Option<Times>,
}

impl Fleet {
    async fn read(context: &Context, cluster: &Cluster, question: &Question, shape: Shape) -> Result<Self, Error> {
        let is_overview = shape == Shape::Html && question.selector.is_none() && question.fix.is_none();
        let mut censuses = (question.since.is_some() || is_overview).then(BTreeMap::new);
        // The log of a pool outlives its last Node.
        if let Some(censuses) = &mut censuses {
            let pools = match &context.origin.pool {
                Some(pool) => vec![pool.clone()],
                None => cluster.with_pool(Pool::default()).other_pools().await?,
            };
            censuses.extend(pools.into_iter().map(|pool| (pool, Census::of_whole_pool())));
        }
        let mut by_pool = BTreeMap::<_, BTreeMap<_, _>>::new();
        let pool = context.origin.pool.as_ref().map(|pool| format!("{POOL}={pool}"));
        let selector: Vec<_> = pool.into_iter().chain(question.selector.as_ref().map(ToString::to_string)).collect();
        let mut states: BTreeMap<_, _> = Standing::ALL.map(|state| (state.as_str(), 0)).into();
        let mut packed = Vec::new();
        let mut none_pending = 0;
        let mut needs_attention = false;
        let mut unmatched = if let Some(Fix::Package(globs)) = &question.fix { globs.clone() } else { Vec::new() };
        let each = |node, system| {
            let mut node = NodeReport::with_system(&node, system, cluster.now());
            unmatched.retain(|glob| !node.packages.iter().flatten().any(|it| it.is_named(std::slice::from_ref(glob))));
            *states.entry(node.state.as_str()).or_default() += 1;
            *by_pool.entry(node.pool.clone()).or_default().entry(node.state).or_default() += 1;
            if let Some(census) = censuses.as_mut().zip(node.pool.as_ref()).and_then(|(all, pool)| all.get_mut(pool)) {
                census.add(&node);
            }
            let fix = question.fix.as_ref().map(|fix| node.answer(fix));
            if fix == Some(Answer::NonePending) {
                return none_pending += 1;
            }
            needs_attention |= node.needs_attention() || fix.is_some() && !node.expected;
            let mut packages = serde_json::to_string(&node.packages.take()).unwrap_or_default();
            packages.shrink_to_fit();
            (node.summary, node.details) = (node.summary.only_versions(), None);
            packed.push(Packed(Row { node, fix }, packages));
        };
        cluster.each_node(&selector.join(","), each).await?;
        packed.sort_by(|Packed(one, _), Packed(other, _)| one.order().cmp(&other.order()));
        let none_pending = question.fix.as_ref().map(|_| none_pending);
        let times = match censuses {
            Some(censuses) => Some(Times::read(cluster, censuses, question).await?),
            None => None,
        };
        Ok(Self {
            states: by_pool,
            times,
            totals: Totals { context: cluster.context.clone(), time: cluster.now(), states, none_pending },
            packed,
            needs_attention,
            unmatched,
        })
    }

    /// Those that some node has yet to take, and those that are banned.
    async fn rounds_under_way(&self, cluster: &Cluster) -> Result<Vec<(Pool, RoundView)>, Error> {
        let mut all = Vec::new();
        for pool in self.times.iter().flat_map(|times| &times.pools).map(|fixes| &fixes.pool) {
            let cluster = cluster.with_pool(pool.clone());
            let Some(Ok(record)) = cluster.followed_lease(pool).await?.map(|lease| lease.record) else { continue };
            let mut rounds = rounds::read(&cluster, &record, &[]).await?;
            for Packed(Row { node, .. }, _) in self.packed.iter().filter(|it| it.0.node.pool.as_ref() == Some(pool)) {
                rounds.iter_mut().for_each(|round| round.count(&node.summary, node.running.as_deref()));
            }
            let current: Vec<_> = RoundView::current(&rounds).map(|round| round.id.clone()).collect();
            rounds.retain(|round| current.contains(&round.id) && !round.is_finished());
            all.extend(rounds.into_iter().map(|round| (pool.clone(), round)));
        }
        Ok(all)
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        self.packed.iter().map(|Packed(row, packages)| {
            let mut row = row.clone();
            row.node.packages = serde_json::from_str(packages).unwrap_or_default();
            row
        })
    }

    fn sentences(&self) -> Vec<String> {
        let counts = Standing::ALL.map(|state| format!("{} {}", self.totals.states[state.as_str()], state.as_str()));
        let all = format!("{} Nodes: {}.", self.totals.states.values().sum::<usize>(), counts.join(", "));
        let lacking = self.packed.iter().filter(|Packed(row, _)| matches!(row.fix, Some(Answer::Lacks(_)))).count();
        let fix = self.totals.none_pending.map(|rest| {
            format!(
                "{lacking} lack the fix, and for {} that is unknown. No such fix is waiting for the other {rest}: \
                 they have it, do not need it, or their sources do not offer it yet.",
                self.packed.len() - lacking
            )
        });
        [all].into_iter().chain(fix).collect()
    }
}

pub async fn run(context: &Context, question: &Question, shape: Shape) -> Outcome {
    let cluster = context.required_cluster().await?;
    let fleet = Fleet::read(context, &cluster, question, shape).await?;
    let now = fleet.totals.time;
    match (shape, &fleet.times) {
        (Shape::Table, Some(times)) => {
            output::say(&in_context(&cluster));
            times.print_table();
            output::say(&fleet.sentences()[0]);
        }
        (Shape::Table, None) => {
            output::say(&in_context(&cluster));
            let last = if question.fix.is_some() { "FIX" } else { "LACKS" };
            let header = ["NODE", "POOL", "STATE", "RUNNING", "KERNEL", "CHECKED", "SEEN", "DAEMON", last];
            output::raw(&format!("\n{}\n", output::table(header, fleet.rows().map(|row| row.brief(now)))));
            fleet.sentences().iter().for_each(|sentence| output::say(sentence));
        }
        (Shape::Json, times) => {
            // A large fleet is printed as it is unpacked.
            output::raw(&format!("{},\"nodes\":[", encode_output(&fleet.totals).strip_suffix('}').unwrap_or_default()));
            for (index, row) in fleet.rows().enumerate() {
                output::raw(&format!("{}{}", if index == 0 { "" } else { "," }, harmless_json(&row)));
            }
            output::raw("]");
            times.iter().for_each(Times::print_json);
            output::raw("}\n");
        }
        (Shape::Csv, Some(times)) => times.print_csv(),
        (Shape::Csv, None) => {
            output::raw(&csv_line(COLUMNS.map(|(name, _)| name.into())));
            fleet.rows().for_each(|row| output::raw(&csv_line(row.cells())));
        }
        (Shape::Html, _) => page::print(&fleet, &fleet.rounds_under_way(&cluster).await?, question),
    }
    if let Some(times) = fleet.times.as_ref().filter(|_| question.since.is_some()) {
        return Ok(if times.late() > 0 { Exit::HeldUp } else { Exit::Success });
    }
    if !fleet.unmatched.is_empty() {
        output::complain("warning", &matches_nothing(&fleet.unmatched));
    }
    Ok(if fleet.needs_attention { Exit::HeldUp } else { Exit::Success })
}

pub fn matches_nothing(globs: &[String]) -> String {
    format!(
        "no node lacks a package or a source package named {}; check the name, unless they all have the fix",
        few(globs)
    )
}

/// A spreadsheet runs a cell that begins like a formula, and some split cells at a semicolon.
fn csv_line(cells: impl IntoIterator<Item = String>) -> String {
    let defused = |part| -> Cow<'_, str> {
        let begins_formula = str::trim_start(part).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if begins_formula { format!("'{part}").into() } else { part.into() }
    };
    let cells: Vec<_> = cells.into_iter().collect();
    let mut line = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    line.write_record(cells.iter().map(|cell| cell.split(';').map(defused).collect::<Vec<_>>().join(";"))).ok();
    String::from_utf8_lossy(&line.into_inner().unwrap_or_default()).into()
}

pub async fn one_node(context: &Context, name: &NodeName, format: Format) -> Outcome {
    let cluster = context.required_cluster().await?;
    let node = visible_node(&cluster, name).await?;
    let row = Row { node: NodeReport::of(&node, cluster.now()), fix: None };
    if format == Format::Json {
        output::json(&row.node);
    } else {
        output::say(&format!("{}, at {}", in_context(&cluster), show_instant(cluster.now())));
        let pool = row.node.pool.clone().unwrap_or(cluster.pool);
        for ((_, title), text) in COLUMNS.iter().zip(row.cells()).filter(|(_, text)| !text.is_empty()) {
            context.say_of(&pool, &about_node(&format!("{:18} {text}", format!("{title}:")), name));
        }
    }
    Ok(if row.node.needs_attention() { Exit::HeldUp } else { Exit::Success })
}
