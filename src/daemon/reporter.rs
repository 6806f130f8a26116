//! Builds the status from what the daemon knows, and hands each change to the views.

use super::{
    Daemon,
    link::{self, Link},
};
use crate::{
    config::{Config, Metrics},
    host::{
        clock,
        files::{self, Durability},
        task::Task,
    },
    kube::{
        cluster::{Effect, Event},
        error::Error,
    },
    report::{
        journal,
        messages::{self, Severity},
        metrics, node,
        status::{Pending, Status, Waiting},
        unit,
        webhook::{self, Format},
    },
    rollout::{
        facts::{Fact, Query},
        history::Entry,
        notice::Notice,
        record::{Pause, encode},
        schedule,
        state::Phase,
        target::Target,
        text::one_line,
        time::SECOND,
        wait::Wait,
    },
};
use std::{
    cell::{Ref, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};
use tokio::{task::JoinHandle, time::Instant};

/// Within one phase, changes gather this long before the Node is written. A hand-over then costs a waiter one write.
const NODE_DELAY: Duration = Duration::from_secs(2);
/// A wait whose details keep changing is logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Reporter {
    status: Rc<RefCell<Status>>,
    metrics: Option<(Metrics, Option<Task>)>,
    last_packages: Vec<String>,
    /// Kept through the moments in which nothing is waited for, so that a wait that resumes keeps its start.
    last_wait: Option<(Phase, Waiting)>,
    logged: Option<(Status, Instant)>,
    published: Option<Phase>,
    node_stale_since: Option<Instant>,
    /// The last failure of each view, so that it is logged once.
    problems: BTreeMap<&'static str, String>,
}

impl Reporter {
    pub fn status(&self) -> Ref<'_, Status> {
        self.status.borrow()
    }

    pub fn remember(&mut self, entry: &Entry) {
        self.last_packages.clone_from(&entry.packages);
    }

    pub fn configure(&mut self, config: &Config) {
        if self.metrics.as_ref().is_none_or(|(settings, _)| *settings != config.metrics) {
            self.metrics = None;
            let server = config.metrics.listen.map(|address| Task::spawn(metrics::serve(address, self.status.clone())));
            self.metrics = Some((config.metrics.clone(), server));
            self.write_textfile();
        }
    }

    fn write_textfile(&mut self) {
        if let Some(path) = self.metrics.as_ref().and_then(|(settings, _)| settings.textfile.as_ref()) {
            let written = files::replace(path, &metrics::render(&self.status()), Durability::Volatile);
            self.note("write metrics.textfile", written.err());
        }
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
        let needs_admin = status.waiting.as_ref().is_some_and(|waiting| waiting.needs_admin);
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
    fn current_status(&self, wait: Option<&Wait>) -> Status {
        let (now, policy, hold) = (clock::wall(), &self.config.policy, self.state.hold.as_ref());
        let (old, report) = (self.reporter.status(), self.updater.report());
        let pending = |target: &Target, since| Pending {
            target: target.label.clone(),
            since,
            needs_reboot: !target.is_install(),
        };
        let pending = hold
            .map(|hold| {
                pending(&hold.work, self.state.pending.as_ref().map_or(hold.holder.node.waiting_since, |it| it.since))
            })
            .or_else(|| self.state.pending.as_ref().map(|staged| pending(&staged.target, staged.since)))
            .or_else(|| self.memory.request_seen.map(|since| pending(&Target::requested(), since)));
        let phase = match hold {
            Some(hold) => hold.phase(),
            None if pending.is_some() => Phase::Waiting,
            None if wait == Some(&Wait::Staging) => Phase::Staging,
            None => Phase::Idle,
        };
        let waiting = wait.map(|wait| {
            let resumed =
                self.reporter.last_wait.as_ref().filter(|(then, last)| *then == phase && last.kind == wait.kind());
            let since = resumed.map_or(now, |(_, last)| last.since);
            Waiting {
                kind: wait.kind().into(),
                text: one_line(&wait.to_string()),
                since,
                needs_admin: wait.needs_admin(),
            }
        });
        // The lock that is in the way during an install is our own.
        let problem =
            report.look_error.as_ref().or(report.finding.problem.as_ref().filter(|_| phase != Phase::Installing));
        let annotated = self
            .link
            .as_ref()
            .and_then(Link::node)
            .map_or_else(|| old.pause.clone(), |node| Pause::read(&node.annotations));
        let record = self.link.as_ref().and_then(|link| link.lease()?.record.ok());
        let offset = schedule::offset(self.identity.hash, policy.splay);
        let next_check = policy.schedule.next_look(self.state.last_look, now, &policy.windows.zone, offset);
        let phase_began =
            hold.and_then(|hold| hold.timeline.last()).map(|(_, since)| *since).or(pending.as_ref().map(|it| it.since));
        Status {
            node: self.link.as_ref().map(|link| link.name.clone()),
            pool: link::access(&self.config, &self.state).map(|access| access.pool),
            phase,
            phase_since: phase_began.unwrap_or(if phase == old.phase && !old.source.is_empty() {
                old.phase_since
            } else {
                now
            }),
            waiting,
            pause: annotated.into_iter().chain(self.memory.requests.pause.clone()).find(|pause| pause.is_in_force(now)),
            source: self.updater.source().name().to_string(),
            running: report.running.clone().filter(|label| !label.is_empty()),
            pending,
            held_back: report.finding.held_back.clone(),
            packages_changed: hold
                .and_then(|hold| hold.installed.clone())
                .unwrap_or_else(|| self.reporter.last_packages.clone()),
            last_check: self.state.last_look,
            next_check: (next_check > now).then_some(next_check),
            check_error: problem.map(|problem| one_line(problem)),
            next_window: policy.windows.next_opening(now).filter(|&opens| opens > now),
            rebooted: old.rebooted || hold.is_some_and(|hold| hold.boot != self.identity.boot),
            // An outage does not lift a halt.
            pool_halted: record.as_ref().map_or(old.pool_halted, |record| record.halt.is_some()),
            overdue_holders: record.map_or_else(
                || old.overdue_holders.clone(),
                |record| {
                    record.holders.into_iter().filter(|holder| holder.overdue).map(|holder| holder.node.name).collect()
                },
            ),
        }
    }

    pub(super) fn report(&mut self, moment: Moment) {
        let status = match moment {
            Moment::Resting(wait) => self.current_status(wait),
            Moment::Busy => {
                let status = self.current_status(None);
                // Passing states are not worth showing, but a hold's next phase is.
                if self.state.hold.is_none() || status.phase == self.reporter.status().phase {
                    return;
                }
                status
            }
        };
        let reporter = &mut self.reporter;
        if let Moment::Resting(_) = moment {
            reporter.last_wait = status.waiting.clone().map(|waiting| (status.phase, waiting));
            reporter.log(&status);
        }
        if reporter.status.replace(status.clone()) != status {
            unit::status(&status.line());
            let written = files::replace(&Status::path(&self.host.places), &encode(&status), Durability::Volatile);
            reporter.note("write the status for `host-upgrader status`", written.err());
            reporter.write_textfile();
        }
    }

    /// Brings the Node up to date with the status, or says when to try again.
    pub(super) async fn publish(&mut self) -> Option<Instant> {
        let (link, status) = (self.link.as_ref()?, self.reporter.status().clone());
        let node = match self.observer.facts().get(&Query::Node) {
            Some(Fact::Node(node)) => node.clone(),
            _ => link.node()?,
        };
        let stale_since = self.reporter.node_stale_since.take().unwrap_or_else(Instant::now);
        if node::is_current(&status, &node, clock::wall()) {
            return None;
        }
        if self.reporter.published.replace(status.phase) == Some(status.phase) && stale_since.elapsed() < NODE_DELAY {
            self.reporter.node_stale_since = Some(stale_since);
            return Some(stale_since + NODE_DELAY);
        }
        let asked = clock::uptime();
        let written = node::publish(&link.cluster, &status, &node, clock::wall()).await;
        self.reporter.note("write this Node's status", written.as_ref().err());
        match written {
            Ok(node) => self.observer.learn(Query::Node, Fact::Node(node), asked),
            Err(error) => {
                if matches!(error, Error::Unreachable(_)) && self.outage_since.is_none() {
                    self.memory.suffered_outage(clock::uptime().saturating_sub(asked));
                }
                return Some(Instant::now() + 5 * NODE_DELAY);
            }
        }
        None
    }

    /// Nothing else would tell the cluster that this node is no longer looked after.
    pub(super) async fn sign_off(&mut self) {
        if self.reporter.status().phase != Phase::Rebooting {
            self.report(Moment::Resting(Some(&Wait::Stopped)));
            self.reporter.published = None;
            tokio::time::timeout(SECOND, self.publish()).await.ok();
        }
    }

    /// Returns the task that posts the Kubernetes Event.
    pub(super) fn announce(&self, notice: &Notice) -> Option<JoinHandle<()>> {
        let (message, status, at) = (messages::about(notice.topic), self.reporter.status(), clock::wall());
        journal::say_in(Some(&status), message, &notice.text);
        let host = self.link.as_ref().map_or_else(|| self.host.places.host_name(), |link| link.name.to_string());
        for (format, endpoints) in
            [(Format::Json, &self.config.webhooks.json), (Format::Slack, &self.config.webhooks.slack)]
        {
            let Some(body) = webhook::body(format, notice, &host, &status, at) else { continue };
            for endpoint in endpoints {
                tokio::task::spawn_local(webhook::deliver(endpoint.clone(), body.clone()));
            }
        }
        let link = self.link.as_ref()?;
        let (cluster, name, text) = (link.cluster.clone(), link.name.clone(), one_line(&notice.text));
        Some(tokio::task::spawn_local(async move {
            let event =
                Event { reason: message.name, message: &text, is_warning: message.severity != Severity::Info, at };
            // Its name is fixed, so a repeat of one that did arrive is refused.
            for pause in [2, 10, 0] {
                match cluster.post_event(&name, &event, Effect::Real).await {
                    Err(error) if error.code() != Some(409) => tokio::time::sleep(pause * SECOND).await,
                    _ => break,
                }
            }
        }))
    }
}
