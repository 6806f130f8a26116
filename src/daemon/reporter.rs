//! Hands each change of the status to the views.

use super::{Daemon, link::Link, reads::since};
use crate::{
    base::{clock, task::Task},
    config::{Config, Metrics},
    host::{files, files::Durability},
    kube::error::Error,
    report::{
        commands, details,
        details::Rules,
        journal,
        lifecycle::Lifecycle,
        messages, metrics, metrics_server,
        node::Publication,
        silence::Silencer,
        status::{Status, Waiting},
        unit,
    },
    rollout::{
        cluster::Node,
        format::encode,
        names::Pool,
        node::{POOL, Phase},
        observe::{Fact, Query},
        status::{Entry, Topic, Wait},
        time::SECOND,
    },
};
use jiff::Timestamp;
use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, BTreeSet},
    path::Path,
    rc::Rc,
    time::Duration,
};
use tokio::time::Instant;

/// Within one phase, changes gather this long before the Node is written. A hand-over then costs a waiter one write.
const NODE_DELAY: Duration = Duration::from_secs(2);
/// A wait whose details keep changing is logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const STATUS_FILE: &str = "write the status for `host-upgrader status`";
const TEXTFILE: &str = "write metrics.textfile";

/// No status is better than an old one.
fn replace_or_remove(path: &Path, contents: &str) -> std::io::Result<()> {
    files::replace(path, contents, Durability::Volatile).inspect_err(|_| drop(files::remove(path)))
}

#[derive(Default)]
pub struct Reporter {
    status: Rc<RefCell<Status>>,
    metrics: Option<(Metrics, Option<Task>)>,
    pub last_packages: Vec<String>,
    pub silencer: Option<Silencer>,
    lifecycle: Lifecycle,
    /// The notes that the last write removed, which a watch may show a moment longer.
    told: BTreeSet<String>,
    /// The last ones, as the Node shows them.
    turns: Vec<Entry>,
    /// Kept through the moments in which nothing is waited for, so that a wait that resumes keeps its start.
    last_wait: Option<(Phase, Waiting)>,
    /// Apart from it, since an outage ends no other wait. Otherwise every Node would be written when the API returns.
    last_outage: Option<(Phase, Waiting)>,
    logged: Option<(Status, Instant)>,
    published: Option<Phase>,
    /// The last status line that was put on the Node while reads were failing.
    published_fault: Option<String>,
    node_stale_since: Option<Instant>,
    /// The last failure of each view, so that it is logged once.
    problems: BTreeMap<&'static str, String>,
}

impl Reporter {
    pub fn status(&self) -> Ref<'_, Status> {
        self.status.borrow()
    }

    /// When this wait began, unless it is new.
    pub fn start_of(&self, phase: Phase, wait: &Wait) -> Option<Timestamp> {
        let (then, last) = if wait.is_outage() { &self.last_outage } else { &self.last_wait }.as_ref()?;
        (*then == phase && last.kind == wait.kind()).then_some(last.since)
    }

    pub fn remember(&mut self, entry: &Entry) {
        self.last_packages.clone_from(&entry.packages);
        self.turns.retain(|earlier| earlier.started != entry.started);
        self.turns.push(details::shortened(entry));
        self.turns.drain(..self.turns.len().saturating_sub(details::MOST_TURNS));
    }

    pub fn configure(&mut self, config: &Config) {
        if self.silencer.as_ref().map(|silencer| &silencer.settings) != config.silence.as_ref() {
            self.silencer = config.silence.clone().map(Silencer::start);
        }
        if self.metrics.as_ref().is_none_or(|(settings, _)| *settings != config.metrics) {
            self.metrics = None;
            let server =
                config.metrics.listen.map(|address| Task::spawn(metrics_server::serve(address, self.status.clone())));
            self.metrics = Some((config.metrics.clone(), server));
            self.write_textfile();
        }
    }

    fn write_textfile(&mut self) {
        if let Some(path) = self.metrics.as_ref().and_then(|(settings, _)| settings.textfile.as_ref()) {
            let written = replace_or_remove(path, &metrics::render(&self.status()));
            self.note(TEXTFILE, written.err());
        } else {
            self.problems.remove(TEXTFILE);
        }
    }

    pub fn has_unwritten_files(&self) -> bool {
        [STATUS_FILE, TEXTFILE].iter().any(|view| self.problems.contains_key(view))
    }

    fn note(&mut self, view: &'static str, failure: Option<impl ToString>) {
        match failure.map(|failure| failure.to_string()) {
            Some(problem) if self.problems.insert(view, problem.clone()).is_none() => {
                journal::say(messages::DELIVERY_FAILED, &format!("Cannot {view}: {problem}"));
            }
            Some(_) => {}
            None => drop(self.problems.remove(view)),
        }
    }

    fn log(&mut self, status: &Status) {
        let gist = |status: &Status| (status.phase, status.waiting.as_ref().map(|waiting| waiting.kind.clone()));
        let (old, at) = self.logged.clone().unzip();
        if let Some(error) =
            status.check_error.as_ref().filter(|_| old.as_ref().is_none_or(|old| old.check_error != status.check_error))
        {
            journal::say_in(Some(status), messages::CHECK_FAILED, &format!("The check for updates failed: {error}"));
        } else if old.is_some_and(|old| {
            old.line() == status.line()
                || gist(&old) == gist(status) && at.is_some_and(|at| at.elapsed() < LOG_INTERVAL)
        }) {
            return;
        }
        let needs_admin = status.needs_admin();
        journal::say_in(Some(status), if needs_admin { messages::STALLED } else { messages::STATUS }, &status.line());
        self.logged = Some((status.clone(), Instant::now()));
    }
}

/// What the loop has to say about the present.
#[derive(Clone, Copy)]
pub enum Moment<'a> {
    /// Between two steps of a pass.
    Busy,
    Resting(Option<&'a Wait>),
}

impl Daemon {
    pub(super) fn report(&mut self, moment: Moment) {
        let status = match moment {
            Moment::Resting(wait) => self.current_status(wait),
            Moment::Busy => {
                let status = self.current_status(None);
                // Passing states are not worth showing, but a turn's next phase is.
                if self.state.turn.is_none() || status.phase == self.reporter.status().phase {
                    return;
                }
                status
            }
        };
        // Until the link is up, a node of a cluster does not know its name.
        let name = status
            .node
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| status.pool.is_none().then(|| self.host.places.host_name()));
        if let Some((silencer, name)) = self.reporter.silencer.as_ref().zip(name) {
            let now = self.now();
            let addresses = self.link.as_ref().and_then(Link::node).map(|node| node.addresses).unwrap_or_default();
            silencer.follow(&status, name, self.identity.hash as u32, addresses, now.shared().duration_since(now.wall));
        }
        let reporter = &mut self.reporter;
        if let Moment::Resting(wait) = moment {
            let waiting = status.waiting.clone().map(|waiting| (status.phase, waiting));
            if wait.is_some_and(Wait::is_outage) {
                reporter.last_outage = waiting;
            } else {
                (reporter.last_wait, reporter.last_outage) = (waiting, None);
            }
            reporter.log(&status);
        }
        let has_changed = reporter.status.replace(status.clone()) != status;
        if has_changed {
            unit::status(&status.line());
        }
        if has_changed || reporter.has_unwritten_files() {
            let written = replace_or_remove(&Status::path(&self.host.places), &encode(&status));
            reporter.note(STATUS_FILE, written.err());
            reporter.write_textfile();
        }
    }

    fn publication<'a>(&'a self, status: &'a Status) -> Publication<'a> {
        let (now, Reporter { turns, lifecycle, .. }) = (self.now().shared(), &self.reporter);
        Publication { status, rules: Rules::new(&self.config.policy, now), turns, now, lifecycle: *lifecycle }
    }

    /// The write takes the notes that commands have left, so each is acted on once.
    async fn write_node(&mut self, status: &Status, node: &Node) -> Result<Node, Error> {
        let mut publication = self.publication(status);
        let written = publication.publish(&self.linked()?.cluster, node).await?;
        self.reporter.lifecycle = publication.lifecycle;
        let told =
            std::mem::replace(&mut self.reporter.told, commands::notes(node).map(|(key, _)| key.clone()).collect());
        for command in commands::notes(node).filter(|(key, _)| !told.contains(*key)).filter_map(|(_, command)| command)
        {
            // Every node hears of a pool's check, and the webhooks would hear from each.
            if command.command != commands::CHECK || command.node.is_some() {
                self.announce(&Topic::Steered.says(command.to_string()));
            }
            if command.command == commands::CHECK {
                self.inputs.requests.check = true;
                self.inbox.wake.notify_one();
            }
        }
        Ok(written)
    }

    pub(super) fn known_node(&self) -> Option<Node> {
        let link = self.link.as_ref()?;
        match self.facts.get(&Query::Node) {
            Some(Fact::Node(node)) => Some(node.clone()),
            _ => link.node(),
        }
    }

    /// Brings the Node up to date with the status, or says when to try again.
    pub(super) async fn publish(&mut self) -> Option<Instant> {
        self.reporter.published_fault = None;
        let (node, status) = (self.known_node()?, self.reporter.status().clone());
        let stale_since = self.reporter.node_stale_since.take().unwrap_or_else(Instant::now);
        if self.publication(&status).is_on(&node) {
            return None;
        }
        let delay = if self.reporter.published == Some(status.phase) {
            // News changes the status of every far node at once.
            NODE_DELAY + self.memory.queue.bell_watch.as_ref().map_or(Duration::ZERO, |it| it.return_delay)
        } else if status.phase == Phase::Staging && node.labels.contains_key(POOL) {
            // A check that ends at once is not worth a write of its own.
            NODE_DELAY
        } else {
            Duration::ZERO
        };
        if stale_since.elapsed() < delay && commands::notes(&node).next().is_none() {
            self.reporter.node_stale_since = Some(stale_since);
            return Some(stale_since + delay);
        }
        self.reporter.published = Some(status.phase);
        let asked = clock::uptime();
        let written = self.write_node(&status, &node).await;
        self.reporter.note("write this Node's status", written.as_ref().err());
        match written {
            Ok(node) => self.facts.learn(Query::Node, Fact::Node(node), since(asked)),
            // The next turn accounts for the outage, and finds out whether it lasts.
            Err(Error::Unreachable(_)) => {
                self.outage_since.get_or_insert(asked);
                return Some(Instant::now());
            }
            Err(_) => return Some(Instant::now() + 5 * NODE_DELAY),
        }
        None
    }

    /// A pass has failed though the API answers, and the Node must not go on saying that all is well.
    pub(super) async fn publish_fault(&mut self, wait: Option<&Wait>) {
        let (Some(link), mut status) = (&self.link, self.reporter.status().clone()) else { return };
        let is_new = self.reporter.published_fault != Some(status.line());
        if !is_new || !matches!(wait, Some(Wait::Access(_) | Wait::ApiAnswer(_) | Wait::Host(_))) {
            return;
        }
        let Ok(node) = link.cluster.node(&link.name).await else { return };
        // After a typo in `rollout.pool`, the admin looks for the node in the pool that it was in.
        status.pool = node.labels.get(POOL).map(Pool::new).or(status.pool);
        if self.publication(&status).is_on(&node) || self.write_node(&status, &node).await.is_ok() {
            self.reporter.published_fault = Some(status.line());
        }
    }

    /// Nothing else would tell the cluster that this node is no longer looked after.
    pub(super) async fn sign_off(&mut self) {
        if self.reporter.status().phase != Phase::Rebooting {
            self.report(Moment::Resting(Some(&Wait::Stopped)));
            self.reporter.published = None;
            tokio::time::timeout(SECOND, self.publish()).await.ok();
        }
    }
}
