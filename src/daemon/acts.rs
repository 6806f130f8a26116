//! Performs the decision's actions and reports each result back, as a fact or into memory.

use super::{Daemon, Fault, gates, link::Link, reads::since};
use crate::{
    base::clock,
    host::{
        Host,
        logind::Answer,
        systemd::{Output, Program, unit_name},
    },
    kube::{cluster::Effect, error::Error},
    report::{journal, messages},
    rollout::{
        job::{Done, Job, JobError, JobId, JobResult},
        machine::{Action, Reboot},
        names::TargetId,
        node::{Direction, Eviction, Outcome, ROUND, Relabel, Removal, Stage},
        observe::{Fact, Freshness, Query, Run},
        policy::Hook,
        round::List,
        source::BootOrder,
        status::Topic,
        text::one_line,
    },
    update,
};
use futures_util::{FutureExt, StreamExt, stream};
use std::time::Duration;

const EVICTIONS_AT_ONCE: usize = 32;
/// After these, the watch is taken to be behind.
const MOST_CONFLICTS_ON_A_WATCH: u32 = 8;
const CONFLICT_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_CONFLICT_PAUSE: Duration = Duration::from_secs(10);

impl Daemon {
    pub(super) fn linked(&self) -> Result<&Link, Error> {
        self.link.as_ref().ok_or_else(|| Error::Credentials("they are being reloaded".into()))
    }

    pub(super) async fn perform(&mut self, action: Action) -> Result<(), Fault> {
        let asked = clock::uptime();
        action.outdate(&mut self.facts);
        let (query, written, notice) = match action {
            Action::WriteRecord { base, record, notice, .. } => {
                let lease = self.linked()?.cluster.write_record(&base, &record, Effect::Real).await;
                (Query::Lease, lease.map(Fact::Lease), notice)
            }
            Action::AnnotateLease { base, annotations } => {
                (Query::Lease, self.linked()?.cluster.annotate_lease(&base, &annotations).await.map(Fact::Lease), None)
            }
            Action::EditNode { base, edit } => {
                let link = self.linked()?;
                (
                    Query::Node,
                    link.cluster.edit_node(&link.name, Some(&base), &edit, Effect::Real).await.map(Fact::Node),
                    None,
                )
            }
            Action::Remove(evictions) => return self.remove(&evictions).await,
            Action::Relabel(changes) => return self.relabel(&changes).await,
            Action::Start(job) => {
                self.start(job);
                return Ok(());
            }
            Action::Reboot(reboot) => return self.reboot(&reboot).await,
        };
        match written {
            Ok(fact) => {
                self.conflicts = 0;
                self.facts.learn(query, fact, since(asked));
                notice.inspect(|notice| drop(self.announce(notice)));
            }
            // Whoever changed the Node may have lifted the cordon for a moment.
            Err(error) if error.code() == Some(409) && query == Query::Node => self.facts.forget(&[Query::Pods]),
            // Those that lost to the same write would meet again at once.
            Err(error) if error.code() == Some(409) => {
                // A holder's write matters more than a bid, and a slow server has more writers at once.
                let doublings = self.conflicts.min(if self.state.turn.is_some() { 5 } else { 9 });
                let pause = CONFLICT_PAUSE.max(clock::uptime().saturating_sub(asked) / 2) * (1 << doublings);
                tokio::time::sleep(pause.min(LONGEST_CONFLICT_PAUSE).mul_f64(fastrand::f64())).await;
                self.conflicts += 1;
                if self.conflicts > MOST_CONFLICTS_ON_A_WATCH {
                    self.facts.demand(Freshness::Fresh);
                }
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    async fn remove(&mut self, evictions: &[Eviction]) -> Result<(), Fault> {
        let cluster = self.linked()?.cluster.clone();
        let ends = clock::uptime() + ROUND;
        let in_time = evictions.iter().take_while(|_| clock::uptime() < ends);
        let requests =
            stream::iter(in_time).map(|eviction| cluster.remove(eviction).map(move |answer| (eviction, answer)));
        let mut answers = requests.buffer_unordered(EVICTIONS_AT_ONCE);
        // The first failure of the API ends the round. Whatever was in flight is safe to ask for again.
        while let Some((eviction, answer)) = answers.next().await {
            let refusal = answer?;
            if refusal.is_none() && eviction.removal == Removal::Delete {
                self.announce(&Topic::Forced.says(format!("Deleted pod {}, whose eviction was refused", eviction.pod)));
            }
            self.memory.drain.answered(eviction, refusal, clock::uptime());
        }
        Ok(())
    }

    async fn relabel(&mut self, changes: &[Relabel]) -> Result<(), Fault> {
        let cluster = self.linked()?.cluster.clone();
        let requests = stream::iter(changes).map(|change| cluster.relabel(change).map(move |answer| (change, answer)));
        let mut answers = requests.buffer_unordered(EVICTIONS_AT_ONCE);
        while let Some((change, answer)) = answers.next().await {
            let refusal = answer?;
            let is_new = self.memory.surge.answered(&change.uid, refusal.clone(), clock::uptime());
            if let Some(reason) = refusal.filter(|_| is_new && change.direction == Direction::Back) {
                self.announce(
                    &Topic::NotReturned.says(format!("Pod {} cannot go back to its ReplicaSet: {reason}", change.pod)),
                );
            }
        }
        Ok(())
    }

    async fn reboot(&mut self, reboot: &Reboot) -> Result<(), Fault> {
        let refusal = match self.updater.source().reboot(reboot).await {
            Answer::MayBeRebooting => None,
            Answer::Refused(reason) => Some(reason),
            Answer::NotNow(reason) => return Err(update::Error::Failed(reason).into()),
        };
        self.memory.reboot_answered(refusal, clock::uptime());
        Ok(())
    }

    fn start(&mut self, job: Job) {
        let id = job.id();
        self.inputs.requests.check &= id != JobId::Check;
        let work = match job {
            Job::Check(check) => self.updater.run(async move |source| source.check(&check).await),
            Job::Discard(release) => self.updater.run(async move |source| source.discard(&release).await),
            Job::Choose(rounds) => self.updater.choose(*rounds),
            Job::Tidy => self.updater.run(async |source| source.tidy().await),
            Job::Prepare(install) => self.updater.run(async move |source| source.prepare(&install).await),
            Job::Install(install) => self.updater.run(async move |source| source.install(&install).await),
            Job::Restart(turn) => self.updater.run(async move |source| source.restart(turn).await),
            Job::LoadKernel(update) => self.updater.run(async move |source| source.load_kernel(update).await),
            Job::UnloadKernel => unload_kernel(self.host.clone()).boxed_local(),
            Job::Undo(turn) => self.updater.run(async move |source| source.undo(turn).await),
            Job::Finish(list) => self.updater.run(async move |source| source.finish(list.as_ref()).await),
            Job::Audit => self.updater.run(async |source| source.audit().await),
            Job::Publish { list, keep } => self.publish_list(list, keep).boxed_local(),
            Job::Boot(order) => order_boot(self.host.clone(), order).boxed_local(),
            Job::TryContainer => update::container::try_one(self.host.clone()).boxed_local(),
            Job::Gates => {
                gates::judge(self.config.gates.clone(), self.host.systemd.clone(), self.context()).boxed_local()
            }
            Job::Hook(hook) => self.hook(hook).boxed_local(),
        };
        self.inputs.jobs.insert(id, Run::Running);
        let inbox = self.inbox.clone();
        tokio::task::spawn_local(async move {
            let result = work.await;
            inbox.ended.borrow_mut().push((id, result));
            inbox.wake.notify_one();
        });
    }

    fn publish_list(&self, list: List, keep: Vec<TargetId>) -> impl Future<Output = JobResult> + use<> {
        let cluster = self.linked().map(|link| link.cluster.clone());
        async move {
            let published = async { cluster?.publish_list(&list, &keep).await }.await;
            published.map_err(|error| JobError::Failed(format!("it could not publish its packages: {error}")))?;
            Ok(Done::Simply)
        }
    }

    /// The environment of hooks and of the gate command.
    fn context(&self) -> Vec<String> {
        let (status, turn) = (self.reporter.status(), self.state.turn.as_ref());
        let reason = turn.and_then(|turn| match &turn.stage {
            Stage::Leaving { outcome: Outcome::GaveWay { reason, .. } } => Some(reason.clone()),
            _ => None,
        });
        let pending = status.pending.as_ref().map(|pending| pending.target.clone());
        let variables = [
            ("NODE", self.link.as_ref().map(|link| link.name.to_string())),
            ("POOL", status.pool.as_ref().map(ToString::to_string)),
            ("PHASE", Some(status.phase.to_string())),
            ("RUNNING", status.running.clone()),
            ("TARGET", turn.map(|turn| turn.work.label.clone()).or(pending)),
            ("REASON", reason),
        ];
        variables.map(|(name, value)| format!("HOST_UPGRADER_{name}={}", one_line(&value.unwrap_or_default()))).into()
    }

    fn hook(&self, hook: Hook) -> impl Future<Output = JobResult> + use<> {
        let hooks = &self.config.hooks;
        let systemd = self.host.systemd.clone();
        let name = hook.name();
        let command = hooks.commands.get(&hook).map_or("", String::as_str);
        let environment = [self.context(), vec![format!("HOST_UPGRADER_HOOK={name}")]].concat();
        let program = Program { environment, output: Output::Journal, ..Program::shell(name, command, hooks.timeout) };
        async move {
            let problem = match systemd.run(&program).await {
                Ok(ended) if ended.succeeded() => return Ok(Done::Simply),
                Ok(ended) => format!("the {name} hook {}; see `journalctl -u {}`", ended.exit, unit_name(name)),
                Err(problem) => format!("the {name} hook could not run: {problem}"),
            };
            journal::say(messages::HOOK_FAILED, &problem);
            Err(JobError::Failed(problem))
        }
    }
}

async fn unload_kernel(host: Host) -> JobResult {
    let result = update::boot::kexec::unload(&host).await;
    result.inspect_err(|error| tracing::warn!("A kernel may still be loaded for kexec: {error}"))?;
    Ok(Done::Simply)
}

async fn order_boot(host: Host, order: BootOrder) -> JobResult {
    let result = update::boot::order(&host, order).await;
    match &result {
        Ok(Done::NoTrialBoot(why)) => tracing::warn!("A new kernel will boot with no way back, since {why}"),
        Err(error) => tracing::warn!("Cannot change the boot loader: {error}"),
        Ok(_) => {}
    }
    result.map_err(|error| JobError::Failed(format!("it could not change the boot loader: {error}")))
}
