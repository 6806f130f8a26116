//! Keeps the latest word of the update source, asking again whenever the source hints at a change or has failed.

use crate::{
    base::{clock, settings::UpdateSettings, task::Task},
    host::Host,
    rollout::{
        job::{Check, Done, Install, JobError, JobResult},
        names::TargetId,
        node::State,
        round::{Held, KnownRounds, List, Reason, Rules},
        source::{Kernels, Offer, Running},
        target::Update,
        time::{MINUTE, SECOND},
    },
    update::{Finding, Source},
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use jiff::Timestamp;
use std::{
    cell::{Ref, RefCell},
    rc::Rc,
    sync::Arc,
};
use tokio::sync::{Mutex, Notify};

#[derive(Default)]
pub struct Report {
    pub finding: Finding,
    /// As last read.
    pub running: Running,
    pub kernels: Kernels,
    /// How many checks in a row have failed.
    pub failed_checks: u32,
    pub check_error: Option<String>,
    pub discard_error: Option<String>,
}

pub struct Updater {
    settings: UpdateSettings,
    shared: Rc<Shared>,
    _follower: Task,
}

/// The source and its latest word. A job keeps them through a change of settings.
pub struct Shared {
    source: Source,
    rules: Rules,
    report: RefCell<Report>,
    /// Keeps a slow, older answer from replacing a newer one.
    refreshing: Mutex<()>,
    doubt: Notify,
    wake: Rc<Notify>,
}

impl Updater {
    pub fn start(host: &Host, settings: &UpdateSettings, state: &State, wake: Rc<Notify>) -> Self {
        let this_boot = host.places.boot_id().is_ok_and(|boot| boot == state.boot);
        let remembered = state.pending.as_ref().filter(|_| this_boot).map(|pending| &pending.target);
        let source = Source::new(host.clone(), settings, remembered);
        let shared = Rc::new(Shared {
            source,
            rules: settings.rules.clone(),
            report: RefCell::default(),
            refreshing: Mutex::new(()),
            doubt: Notify::new(),
            wake,
        });
        let follower = shared.clone();
        let follow = async move {
            tokio::join!(follower.source.follow(&follower.doubt), follower.keep_fresh());
        };
        Self { settings: settings.clone(), shared, _follower: Task::spawn(follow) }
    }

    pub fn configure(&mut self, host: &Host, settings: &UpdateSettings, state: &State) {
        if *settings != self.settings {
            *self = Self::start(host, settings, state, self.shared.wake.clone());
        }
    }

    pub fn source(&self) -> &Source {
        &self.shared.source
    }

    pub fn report(&self) -> Ref<'_, Report> {
        self.shared.report.borrow()
    }

    /// Takes the word of a fresh read, since some changes come without a signal.
    pub fn correct(&self, offer: &Offer) {
        let before = std::mem::replace(&mut self.shared.report.borrow_mut().finding.offer, offer.clone());
        if *offer == Offer::Unknown && before != Offer::Unknown {
            self.shared.doubt.notify_one();
        }
    }

    /// The rounds that packages are chosen by, once they have been given.
    pub fn known_rounds(&self) -> Option<KnownRounds> {
        self.source().packages().ok()?.guide.borrow().clone()
    }

    pub fn run(&self, job: impl AsyncFnOnce(&Shared) -> JobResult + 'static) -> LocalBoxFuture<'static, JobResult> {
        let shared = self.shared.clone();
        async move { job(&shared).await }.boxed_local()
    }

    pub fn choose(&self, rounds: KnownRounds) -> LocalBoxFuture<'static, JobResult> {
        if let Ok(packages) = self.source().packages() {
            packages.guide.replace(Some(rounds));
        }
        self.run(async |shared| {
            shared.refresh_or_retry().await;
            shared.report.borrow().finding.problem.clone().map(JobError::Failed).map_or(Ok(Done::Simply), Err)
        })
    }
}

impl Shared {
    pub async fn check(&self, check: &Check) -> JobResult {
        let result = self.source.check(check).await.map_err(JobError::from);
        {
            let mut report = self.report.borrow_mut();
            report.check_error = result.as_ref().err().map(ToString::to_string);
            report.failed_checks = match &result {
                Ok(()) => 0,
                Err(JobError::NotBegun(_)) => report.failed_checks,
                Err(JobError::Failed(_)) => report.failed_checks + 1,
            };
        }
        self.refresh_or_retry().await;
        result.map(|()| Done::Simply)
    }

    pub async fn discard(&self, release: &TargetId) -> JobResult {
        let Some(image) = self.source.image() else { return Ok(Done::Simply) };
        let result = image.discard(release).await;
        let problem = result.as_ref().err().map(|error| format!("the banned OS version is still staged: {error}"));
        self.report.borrow_mut().discard_error = problem;
        self.refresh_or_retry().await;
        Ok(result.map(|()| Done::Simply)?)
    }

    pub async fn tidy(&self) -> JobResult {
        if let Err(error) = self.source.packages()?.tidy().await {
            tracing::warn!("Old kernels or downloads are left: {error}");
        }
        self.doubt.notify_one();
        Ok(Done::Simply)
    }

    pub async fn prepare(&self, install: &Install) -> JobResult {
        self.source.packages()?.prepare(install).await.inspect_err(|_| self.doubt.notify_one())?;
        Ok(Done::Simply)
    }

    pub async fn install(&self, install: &Install) -> JobResult {
        let result = self.source.packages()?.install(install).await;
        self.refresh_or_retry().await;
        result
    }

    pub async fn restart(&self, turn: Timestamp) -> JobResult {
        let result = self.source.packages()?.restart(turn).await;
        self.refresh_or_retry().await;
        result
    }

    pub async fn load_kernel(&self, update: Update) -> JobResult {
        let result = self.source.load_kernel(update).await;
        result.inspect_err(|error| tracing::warn!("Using the firmware, since kexec is refused: {error}"))?;
        Ok(Done::Simply)
    }

    pub async fn undo(&self, turn: Timestamp) -> JobResult {
        let result = self.source.packages()?.undo(turn).await;
        self.refresh_or_retry().await;
        // Even a busy lock may have struck half-way.
        result.map_err(|error| JobError::Failed(error.to_string()))?
    }

    pub async fn finish(&self, list: Option<&List>) -> JobResult {
        let result = self.source.packages()?.finish(list).await;
        self.refresh_or_retry().await;
        Ok(result.map(|()| Done::Simply)?)
    }

    pub async fn audit(&self) -> JobResult {
        Ok(self.source.packages()?.audit().await.map(|()| Done::Simply)?)
    }

    fn banned_release(&self, running: &Running) -> Option<Held> {
        let reason = self.rules.against_release_named([&running.label, running.release.as_ref()?]);
        (reason == Some(Reason::Banned)).then(|| Held::release(&running.label, Reason::HasBanned))
    }

    /// Returns whether the source answered, and without a problem that may pass by itself.
    async fn refresh(&self) -> bool {
        let _alone = self.refreshing.lock().await;
        let (finding, running) = (self.source.inspect().await, self.source.running().await);
        let answered = finding.as_ref().is_ok_and(|finding| finding.problem.is_none());
        let mut report = self.report.borrow_mut();
        report.finding =
            finding.unwrap_or_else(|error| Finding { problem: Some(error.to_string()), ..Finding::default() });
        if let Some(held) = running.as_ref().ok().and_then(|running| self.banned_release(running)) {
            Arc::make_mut(&mut report.finding.choice).held.push(held);
        }
        report.kernels = self.source.kernels();
        running.into_iter().for_each(|running| report.running = running);
        self.wake.notify_one();
        answered
    }

    async fn refresh_or_retry(&self) {
        if !self.refresh().await {
            self.doubt.notify_one();
        }
    }

    async fn keep_fresh(&self) {
        let mut failing_since = None;
        loop {
            failing_since = if self.refresh().await { None } else { failing_since.or(Some(clock::uptime())) };
            match failing_since {
                None => self.doubt.notified().await,
                Some(since) => {
                    let pause = ((clock::uptime() - since) / 2).clamp(SECOND, 5 * MINUTE);
                    tokio::time::timeout(pause, self.doubt.notified()).await.ok();
                }
            }
        }
    }
}
