//! The loop: observe, decide, act.
//!
//! A pass calls `decide` until it says to wait.

mod acts;
mod announce;
pub mod forecast;
mod gates;
mod lease_watch;
mod link;
mod reads;
mod reporter;
mod service;
mod spare_config;
mod status;
mod steering;
mod tally;
mod updater;

pub use service::{Ending, Mode, Start, run};

use crate::{
    base::{clock, task::Task},
    config::{Config, Origin},
    host::{Host, places::Places, requests::Mailbox, signals, store::Store},
    kube,
    kube::{backoff::Backoff, steering::StoredPolicy},
    report::{journal, messages},
    rollout::{
        job::{JobError, JobId, JobResult},
        machine::{Decision, Step, decide},
        node::{Outcome, Retry, Stage, State, Turn},
        observe::{Facts, Freshness, Inputs, Memory, Run},
        policy::Published,
        status::{Entry, Topic, Wait, notice},
        time::{Now, SECOND, after},
        view::{Identity, Situation},
    },
    update,
    update::Finding,
};
use jiff::Timestamp;
use link::Link;
use reporter::{Moment, Reporter};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};
use tokio::{sync::Notify, time::Instant};
use updater::Updater;

/// A pass takes a few dozen steps. This many means that something undoes our writes.
const MOST_STEPS: usize = 400;
/// How long a refusal must last to be blamed on the set-up rather than on a server that is starting.
const LASTING: Duration = Duration::from_secs(5);

/// One or two are usually a network that is not up yet.
const FAILURES_WORTH_TELLING: u32 = 3;

/// What other tasks leave for the loop.
#[derive(Default)]
struct Inbox {
    wake: Rc<Notify>,
    config: RefCell<Option<Config>>,
    ended: RefCell<Vec<(JobId, JobResult)>>,
    /// The uptime at the loop's last step, for the watchdog.
    heartbeat: Cell<Duration>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Api(#[from] kube::error::Error),
    #[error(transparent)]
    Host(#[from] update::Error),
}

struct Daemon {
    host: Host,
    origin: Origin,
    config: Config,
    /// The files had mistakes at the start, so `config` serves only to finish a turn.
    has_spare_config: bool,
    identity: Identity,
    store: Store,
    state: State,
    /// Finished turns that the history has had no room for, oldest first.
    unrecorded: VecDeque<Entry>,
    inputs: Inputs,
    memory: Memory,
    inbox: Rc<Inbox>,
    updater: Updater,
    link: Option<Link>,
    /// What was last made of the policy that the watch shows.
    judged_policy: Option<(StoredPolicy, Published)>,
    facts: Facts,
    reporter: Reporter,
    /// The latest update of the pool's log of fixes.
    tally: Option<Task>,
    backoff: Backoff,
    /// Writes of the Lease that have lost to another node's, in a row.
    conflicts: u32,
    /// The uptime up to which an outage has been accounted for.
    outage_since: Option<Duration>,
    refused_since: Option<Instant>,
    /// When the wait of the last decision ends the turn.
    gives_up_at: Option<Timestamp>,
}

/// How a pass ended.
struct Rest {
    wait: Option<Wait>,
    until: Instant,
    is_backoff: bool,
}

fn identity(places: &Places, source: &update::Source) -> std::io::Result<Identity> {
    Ok(Identity { boot: places.boot_id()?, hash: places.host_hash(), source: source.capabilities() })
}

impl Daemon {
    async fn run_once(&mut self) -> Rest {
        if let Some(since) = self.outage_since.take() {
            self.memory.suffered_outage(clock::uptime().saturating_sub(since));
        }
        let started = Instant::now();
        let mut rest = match self.pass().await {
            Ok((wait, within)) => {
                self.backoff.reset();
                (self.refused_since, self.inputs.read_fault) = (None, None);
                Rest { wait, until: Instant::now() + within, is_backoff: false }
            }
            Err(fault) => {
                self.facts = Facts::default();
                let retry_after = if let Fault::Api(error) = &fault { error.retry_after() } else { None };
                let bell_watch = self.memory.queue.bell_watch.as_ref().filter(|_| matches!(fault, Fault::Api(_)));
                let until =
                    self.backoff.failed(started, retry_after) + bell_watch.map_or(Duration::ZERO, |it| it.return_delay);
                Rest { wait: Some(self.explain(fault).await), until, is_backoff: true }
            }
        };
        self.inputs.pass_ended(rest.wait.as_ref(), clock::uptime());
        if rest.wait.as_ref().is_some_and(Wait::is_outage) {
            self.outage_since = Some(self.inbox.heartbeat.get());
        }
        if let Some(link) = self.link.as_mut().filter(|_| !rest.is_backoff) {
            link.follow(&self.facts, &self.state, &self.memory);
        }
        self.report(Moment::Resting(rest.wait.as_ref()));
        if rest.is_backoff {
            self.publish_fault(rest.wait.as_ref()).await;
        } else if let Some(due) = self.publish().await {
            rest.until = rest.until.min(due);
        }
        if self.reporter.has_unwritten_files() {
            rest.until = rest.until.min(Instant::now() + 2 * SECOND);
        }
        rest
    }

    fn note_read_fault(&mut self, wait: Wait) -> Wait {
        let since = self.inputs.read_fault.take().map_or_else(clock::uptime, |(_, since)| since);
        self.inputs.read_fault = Some((wait.clone(), since));
        wait
    }

    async fn explain(&mut self, fault: Fault) -> Wait {
        let error = match fault {
            Fault::Host(error) => return self.note_read_fault(Wait::Host(error.to_string())),
            Fault::Api(kube::error::Error::Lasting(problem)) => return self.note_read_fault(Wait::ApiAnswer(problem)),
            Fault::Api(error) if error.is_rejection() => {
                return self.note_read_fault(Wait::ApiAnswer(error.to_string()));
            }
            Fault::Api(error) => error,
        };
        // The pass did not get far enough to show that such a fault lasts.
        self.inputs.read_fault = None;
        if let kube::error::Error::Credentials(problem) = error {
            return Wait::Credentials(problem);
        }
        self.refused_since = error.fix().map(|_| self.refused_since.unwrap_or_else(Instant::now));
        if self.refused_since.is_some_and(|since| since.elapsed() >= LASTING) {
            match &self.link {
                Some(link) if matches!(link.cluster.is_ready().await, Ok(false)) => {}
                Some(link) => return Wait::Access(link.cluster.explain(&error).await),
                None => return Wait::Access(error.with_fix()),
            }
        }
        Wait::Api(error.to_string())
    }

    async fn pass(&mut self) -> Result<(Option<Wait>, Duration), Fault> {
        self.facts.begin_pass(clock::uptime());
        // A failure was logged when the turn ended.
        self.record_turns().await.ok();
        if self.inputs.disk_fault.is_some() {
            self.persist().await;
            if self.inputs.disk_fault.is_none() && !self.has_spare_config {
                self.keep_spare_config();
            }
        }
        self.collect_news();
        for _ in 0..MOST_STEPS {
            let now = self.now();
            let Self { identity, state, inputs, facts, memory, .. } = self;
            let situation = Situation { identity, policy: &self.config.policy, state, inputs, facts, now };
            let Decision { step, notices, used, gives_up_in } = decide(&situation, memory);
            self.inputs.forget(&used);
            self.gives_up_at = gives_up_in.map(|left| after(now.shared(), left));
            for notice in notices {
                self.announce(&notice);
            }
            match step {
                Step::Read(query) => {
                    self.repair_watch(&query).await?;
                    // Most passes read only what the watches show, so they look for no other news.
                    if self.read_cached(&query).await {
                        continue;
                    }
                    self.read(query).await?
                }
                Step::Reread(queries) => self.reread(&queries).await?,
                Step::DropCached => self.facts.demand(Freshness::Fresh),
                Step::Save(state) => self.change_state(*state).await,
                Step::Act(action) => self.perform(*action).await?,
                Step::Wait { wait, within } => return Ok((wait.map(|wait| *wait), within)),
            }
            self.collect_news();
        }
        let problem = "it is too slow to act on, or something keeps undoing our changes to the Node or the Lease";
        Err(kube::error::Error::Lasting(problem.into()).into())
    }

    fn now(&self) -> Now {
        clock::now(self.link.as_ref().and_then(|link| link.cluster.server_time()))
    }

    fn collect_news(&mut self) {
        self.inbox.heartbeat.set(clock::uptime());
        if let Some(config) = self.inbox.config.take() {
            self.reporter.configure(&config);
            (self.config, self.has_spare_config, self.judged_policy) =
                (self.origin.steered(&config, &mut self.state), false, None);
            self.keep_spare_config();
        }
        // A turn ends with the source it began with.
        if self.state.turn.is_none() && !self.inputs.is_running(JobId::Check) && !self.inputs.is_running(JobId::Choose)
        {
            self.updater.configure(&self.host, &self.config.update, &self.state);
            self.identity.source = self.updater.source().capabilities();
        }
        if self.link.take_if(|link| link::access(&self.config, &self.state).as_ref() != Some(&link.access)).is_some() {
            // They may be about another pool.
            self.facts = Facts::default();
        }
        for (job, result) in self.inbox.ended.take() {
            let (failures, error) = {
                let report = self.updater.report();
                (report.failed_checks, report.check_error.clone())
            };
            if job == JobId::Check && matches!(result, Err(JobError::Failed(_))) && failures == FAILURES_WORTH_TELLING {
                self.announce(
                    &Topic::ChecksFailing.says(format!("Cannot check for updates: {}", error.unwrap_or_default())),
                );
            }
            if job == JobId::Check {
                // A driver may have been loaded since the start.
                self.inputs.hardware = signals::hardware(&self.host.places);
            }
            self.inputs.jobs.insert(job, Run::Ended { result, at: clock::uptime() });
        }
        let Finding { offer, choice, .. } = self.updater.report().finding.clone();
        (self.inputs.offer, self.inputs.choice, self.inputs.guide) = (offer, choice, self.updater.known_rounds());
        let mailbox = Mailbox(&self.host.places);
        mailbox.read_standing(&self.identity.boot, &mut self.inputs.requests);
        mailbox.exchange_one_shots(&mut self.inputs);
        if let Some(link) = &mut self.link {
            link.opened_budgets().iter().for_each(|budget| self.memory.drain.budget_opened(budget));
        }
    }

    async fn change_state(&mut self, state: State) {
        let ends_turn = self.state.turn.is_some() && state.turn.is_none();
        let entry = self.record_result(&state).await;
        if matches!(
            state.stage(),
            Some(Stage::Leaving { outcome: Outcome::GaveWay { retry: Retry::Later { .. }, .. } })
        ) && self.state.stage() != state.stage()
        {
            self.tell_refused_pods();
        }
        let old = std::mem::replace(&mut self.state, state);
        self.inputs.state_changed(&old, &self.state);
        self.memory.state_changed(&old, &self.state);
        let is_steered_anew = (&old.policy, &old.labelled_pool) != (&self.state.policy, &self.state.labelled_pool);
        if is_steered_anew || ends_turn && self.state.policy.is_some() {
            self.config = self.origin.steered(&self.config, &mut self.state);
        }
        self.tally_fixes(&old);
        self.persist().await;
        notice::of_policy(&old, &self.state).inspect(|notice| drop(self.announce(notice)));
        // A turn that could not be saved as ended is gone through again after a restart.
        if old.turn.is_some() != self.state.turn.is_some() && self.inputs.disk_fault.is_none() {
            self.keep_spare_config();
        }
        self.report(Moment::Busy);
        let is_in = |state: &State, stage| state.turn.as_ref().is_some_and(|turn| turn.stage == stage);
        if is_in(&old, Stage::Installing) && !is_in(&self.state, Stage::Installing) && self.inputs.disk_fault.is_none()
        {
            update::forget_install(&self.host.systemd).await;
        }
        let is_rebooting = self.state.stage().is_some_and(Stage::may_be_rebooting);
        if is_rebooting && self.inputs.disk_fault.is_some() {
            return;
        }
        let notice = old.turn.as_ref().zip(notice::of_change(&old, &self.state));
        let news = notice.filter(|(turn, notice)| self.is_news(turn.holder.since, notice));
        let event = news.and_then(|(_, notice)| self.announce_turn(&notice, entry.as_ref()));
        if let Some(event) = event.filter(|_| is_rebooting) {
            // The last chance to tell the cluster, though no reason to hold up the reboot for long.
            let last_words = async {
                tokio::join!(event, self.publish()).0.ok();
                if let Some(silencer) = &self.reporter.silencer {
                    silencer.caught_up().await;
                }
            };
            tokio::time::timeout(2 * SECOND, last_words).await.ok();
        }
    }

    /// Adds a turn to the history when it ends, and when it fails, which can be days earlier.
    async fn record_result(&mut self, next: &State) -> Option<Entry> {
        let (turn, outcome) = match (self.state.turn.as_ref()?, &next.turn) {
            (turn @ Turn { stage: Stage::Leaving { outcome }, .. }, None) => (turn, outcome.clone()),
            (old, Some(turn @ Turn { stage: Stage::Failed { reason }, .. })) if !old.stage.is_failed() => {
                (turn, Outcome::Failed { reason: reason.clone() })
            }
            _ => return None,
        };
        let running = self.updater.source().running().await.ok().map(|running| running.label);
        let entry = Entry::new(turn, &outcome, (&self.identity.boot, running), self.now().shared())?;
        self.reporter.remember(&entry);
        self.unrecorded.push_back(entry.clone());
        if let Err(error) = self.record_turns().await {
            journal::say(messages::SAVE_FAILED, &format!("Cannot add to the history yet: {error}"));
        }
        Some(entry)
    }

    fn keep_spare_config(&self) {
        if let Err(error) = spare_config::keep_in_step(&self.host.places, &self.state, &self.config) {
            tracing::debug!("Cannot keep a copy of the configuration: {error}");
        }
    }

    async fn record_turns(&mut self) -> std::io::Result<()> {
        while let Some(entry) = self.unrecorded.front() {
            self.store.append(entry.clone()).await?;
            self.unrecorded.pop_front();
        }
        Ok(())
    }

    /// A failure does not undo the change. It becomes a fact, which forbids disruption and allows the way back.
    async fn persist(&mut self) {
        let fault = self.store.save(&self.state).await.err().map(|error| error.to_string());
        if let Some(fault) = fault.as_ref().filter(|_| self.inputs.disk_fault.is_none()) {
            journal::say(
                messages::SAVE_FAILED,
                &format!("Cannot save the state, so this host will not reboot: {fault}"),
            );
        }
        self.inputs.disk_fault = fault;
    }
}
