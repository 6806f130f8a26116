//! The daemon as a process: starting, signals, the watchdog, and ending.

use super::{Daemon, Inbox, Rest, spare_config, updater::Updater};
use crate::{
    base::{clock, task::Task},
    config::{Config, Origin},
    host::{Host, file_watch, places::Places, requests::Mailbox, signals, store::Store},
    report::{journal, messages, unit},
    rollout::{
        job::{JobError, JobId},
        observe::{Fact, Inputs, Memory, Query, Run},
        status::Wait,
        time::{MINUTE, SECOND, between},
    },
    update::{Source, other_updaters},
};
use std::{io, rc::Rc, time::Duration};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep_until, timeout_at},
};

/// For the last Event and webhooks to leave.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Forever,
    /// Check now, and stop when nothing more can be done in this boot, or at this uptime if no turn is under way.
    Once {
        deadline: Option<Duration>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    UpToDate,
    Rebooting,
    HeldUp,
    Failed,
    /// The configuration has mistakes, and no turn is under way.
    Misconfigured,
}

/// The configuration to run with, if there is one.
pub struct Start {
    config: Config,
    is_spare: bool,
}

impl Start {
    pub fn load(places: &Places, origin: &Origin) -> Option<Self> {
        let mistakes = match origin.load() {
            Ok(config) => return Some(Self { config, is_spare: false }),
            Err(mistakes) => mistakes,
        };
        mistakes.to_string().lines().for_each(|mistake| journal::say(messages::CONFIG_REFUSED, mistake));
        let config = spare_config::for_turn_under_way(places, origin)?;
        journal::say(messages::CONFIG_REFUSED, "Running only to finish the turn that is under way");
        Some(Self { config, is_spare: true })
    }
}

pub async fn run(places: Places, origin: Origin, start: Start, mode: Mode) -> io::Result<Ending> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let mut daemon = Daemon::new(Host::new(places.clone()), origin.clone(), start)?;
    if daemon.state.turn.is_some() && !daemon.has_spare_config {
        daemon.keep_spare_config();
    }
    daemon.state.last_check.take_if(|_| mode != Mode::Forever);
    let inbox = daemon.inbox.clone();
    let host = daemon.host.clone();
    let source = daemon.updater.source().name();
    journal::say(
        messages::RUNNING,
        &format!("host-upgrader {} takes updates from {source}", env!("CARGO_PKG_VERSION")),
    );
    warn_about(&daemon.config, &host);
    let _rivals = Task::spawn(async move {
        for rival in other_updaters::find(&host, source, other_updaters::Asker::Daemon).await {
            journal::say(messages::RIVAL, &format!("{rival}; stop that with `{}`", rival.fix));
        }
    });
    unit::status("Starting");
    unit::ready();
    let requests = Mailbox(&places).files();
    // Every step has a deadline, and the longest is well under this.
    let is_alive = || clock::uptime().saturating_sub(inbox.heartbeat.get()) < 10 * MINUTE;
    let ending = tokio::select! {
        ending = daemon.work(mode) => ending,
        _ = async {
            tokio::join!(reload_on(hangup, &origin, &inbox, &places), unit::feed_watchdog(is_alive), file_watch::watch(&requests, &inbox.wake))
        } => Ending::Stopped,
        // The cordon and the slot stay: this may be the reboot, or an upgrade of our own package.
        _ = terminate.recv() => Ending::Stopped,
        _ = interrupt.recv() => Ending::Stopped,
    };
    unit::stopping();
    if daemon.state.turn.is_none() {
        signals::note_shutdown(&places);
    }
    if mode == Mode::Forever {
        daemon.sign_off().await;
    }
    Ok(ending)
}

fn warn_about(config: &Config, host: &Host) {
    let warnings =
        [config.warnings.clone(), Source::new(host.clone(), &config.update, None).cannot_obey(&config.policy)];
    warnings.iter().flatten().for_each(|warning| journal::say(messages::CONFIG_WARNING, warning));
}

async fn reload_on(mut hangup: Signal, origin: &Origin, inbox: &Inbox, places: &Places) {
    while hangup.recv().await.is_some() {
        unit::reloading();
        match origin.load() {
            Ok(config) => {
                journal::say(messages::RELOADED, "Reloaded the configuration");
                warn_about(&config, &Host::new(places.clone()));
                inbox.config.replace(Some(config));
                inbox.wake.notify_one();
            }
            Err(mistakes) => mistakes.to_string().lines().for_each(|mistake| {
                journal::say(messages::CONFIG_REFUSED, &format!("Keeping the old configuration: {mistake}"));
            }),
        }
        unit::ready();
    }
}

impl Daemon {
    fn new(host: Host, origin: Origin, Start { config, is_spare }: Start) -> io::Result<Self> {
        let store = Store::new(&host.places);
        let loaded = store.load().unwrap_or_else(|problem| {
            journal::say(messages::STATE_LOST, &format!("Starting without saved state: {problem}"));
            None
        });
        let memory = Memory { state_lost: loaded.is_none(), ..Memory::default() };
        let (hardware, was_shut_down) = (signals::hardware(&host.places), signals::take_shutdown(&host.places));
        let mut inputs = Inputs { hardware, was_shut_down, ..Inputs::default() };
        Mailbox(&host.places).recall_one_shots(&mut inputs.requests);
        let (mut state, inbox) = (loaded.unwrap_or_default(), Rc::new(Inbox::default()));
        let config = origin.steered(&config, &mut state);
        inbox.heartbeat.set(clock::uptime());
        let updater = Updater::start(&host, &config.update, &state, inbox.wake.clone());
        let identity = super::identity(&host.places, updater.source())?;
        let mut reporter = super::Reporter::default();
        reporter.configure(&config);
        store.history().iter().flatten().for_each(|entry| reporter.remember(entry));
        Ok(Self {
            host,
            origin,
            config,
            has_spare_config: is_spare,
            identity,
            store,
            state,
            unrecorded: Default::default(),
            inputs,
            memory,
            inbox,
            updater,
            link: None,
            judged_policy: None,
            facts: Default::default(),
            reporter,
            backoff: Default::default(),
            conflicts: 0,
            tally: None,
            outage_since: None,
            refused_since: None,
            gives_up_at: None,
        })
    }

    async fn work(&mut self, mode: Mode) -> Ending {
        loop {
            let mut rest = self.run_once().await;
            let may_have_turn =
                self.state.turn.is_some() || self.memory.state_lost && self.config.policy.pool.is_some();
            if self.has_spare_config && !may_have_turn {
                self.keep_spare_config();
                let Ok(config) = self.origin.load() else {
                    tokio::time::sleep(LAST_WORDS).await;
                    return Ending::Misconfigured;
                };
                self.inbox.config.replace(Some(config));
                continue;
            }
            let mut ending = self.ending_of_once(&rest).filter(|_| mode != Mode::Forever);
            if let (Mode::Once { deadline: Some(deadline) }, None) = (mode, &self.state.turn) {
                let left = deadline.saturating_sub(clock::uptime());
                ending = ending.or(left.is_zero().then_some(Ending::HeldUp));
                rest.until = rest.until.min(tokio::time::Instant::now() + left);
            }
            if let Some(ending) = ending {
                tokio::time::sleep(LAST_WORDS).await;
                return ending;
            }
            if rest.is_backoff {
                sleep_until(rest.until).await;
            } else {
                timeout_at(rest.until, self.inbox.wake.notified()).await.ok();
            }
        }
    }

    /// Nobody else can end its soak.
    fn owes_verdict(&self) -> bool {
        let (Some(link), Some(Fact::Lease(lease))) = (&self.link, self.facts.get(&Query::Lease)) else { return false };
        lease.record.iter().flat_map(|record| record.open_soaks()).any(|(_, soak)| soak.node == link.name)
    }

    /// A single run outwaits a busy lock or a missing API for as long as the window is open.
    fn ending_of_once(&self, rest: &Rest) -> Option<Ending> {
        let now = clock::wall();
        let check_failed = self.reporter.status().check_error.is_some();
        let check_deferred =
            matches!(self.inputs.jobs.get(&JobId::Check), Some(Run::Ended { result: Err(JobError::NotBegun(_)), .. }));
        match &rest.wait {
            Some(Wait::Reboot) => Some(Ending::Rebooting),
            Some(Wait::Failed(_) | Wait::RebootLate(_)) => Some(Ending::Failed),
            Some(Wait::Maintenance { .. }) => Some(Ending::HeldUp),
            _ if self.state.turn.is_some() || self.inputs.is_running(JobId::Check) || self.owes_verdict() => None,
            None | Some(Wait::Source) if check_failed && !check_deferred => Some(Ending::Failed),
            None if !check_deferred => Some(Ending::UpToDate),
            Some(Wait::Backoff { until, .. }) if between(self.now().shared(), *until) > 5 * SECOND => {
                Some(Ending::HeldUp)
            }
            Some(Wait::PoolPaused(_) | Wait::NodePaused(_)) => Some(Ending::HeldUp),
            Some(wait) if wait.needs_admin() => Some(Ending::HeldUp),
            Some(Wait::Window(_) | Wait::Ring(_) | Wait::Withheld(..) | Wait::HeldBack(_)) => Some(Ending::HeldUp),
            _ => (rest.is_backoff && !self.config.policy.windows.is_open(now)).then_some(Ending::HeldUp),
        }
    }
}
