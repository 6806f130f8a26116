//! The node's state machine. `decide` looks at the saved state and at the facts gathered so far, and returns the one
//! next step: read something, save something, do something or wait. It is called again after each, so that starting
//! after a crash is the ordinary path and every act can be repeated.
//!
//! Inside, a step travels in the `Err` of a `Flow`. `?` therefore reads "unless this needs a step first".

mod admission;
mod applications;
mod bans;
mod budgets;
mod checking;
mod checkpoint;
mod cluster;
mod draining;
mod failing;
mod final_check;
mod followed;
mod gates;
mod going_back;
mod idle;
mod installing;
mod leaving;
mod listening;
mod lists;
mod lost_rounds;
mod maintaining;
mod parking;
mod peers;
mod proving;
mod queueing;
mod reads;
mod rebooting;
mod rings;
mod rounds;
mod rules;
mod runtime;
mod slot;
mod steering;
mod stops;
mod surging;
mod trial_boot;
mod verifying;
mod volumes;

use super::{
    job::{Job, JobResult},
    names::{BootId, TargetId},
    node::{
        drain::{Eviction, Removal},
        edit::Edit,
        stage::{Back, BootCause, Outcome, Retry, Stage},
        state::State,
        turn::Turn,
    },
    observe::{
        facts::Query,
        freshness::{Facts, Freshness},
    },
    policy::Policy,
    pool::record::Record,
    source::Capabilities,
    status::{notice::Notice, wait::Wait},
    target::Target,
    time::{Now, SECOND, between},
};
use crate::rollout::{
    cluster::objects::{Changes, Revision},
    node::surge::Relabel,
    observe::{
        inputs::{Inputs, Run, Used},
        memory::Memory,
    },
    source::BootOrder,
};
use jiff::Timestamp;
use std::{collections::BTreeSet, convert::Infallible, time::Duration};

/// Bounds how late a step of the wall clock is noticed. Waking costs no request.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// For what cannot be watched.
const POLL: Duration = Duration::from_secs(2);
/// The same for cluster-wide state, which costs more to read.
const SLOW_POLL: Duration = Duration::from_secs(7);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Read(Query),
    /// These are too old. Read them again, all at once.
    Reread(Vec<Query>),
    /// The next step needs fresh reads, so drop what came from a watch or an earlier pass.
    DropCached,
    Save(Box<State>),
    Act(Box<Action>),
    /// Until something changes, or at most for `within`. `None` is an idle node.
    Wait {
        wait: Option<Box<Wait>>,
        within: Duration,
    },
}

impl Step {
    /// An eviction names its pod's UID and respects budgets, so it is safe on cached facts, and quicker.
    fn needs_fresh_facts(&self, state: &State) -> bool {
        match self {
            Self::Read(_) | Self::Reread(_) | Self::DropCached | Self::Wait { .. } => false,
            Self::Save(next) => !state.only_takes_note(next),
            Self::Act(action) => match &**action {
                Action::Remove(evictions) => {
                    evictions.iter().any(|eviction| matches!(eviction.removal, Removal::Delete | Removal::Collect))
                }
                Action::Start(
                    Job::Check(_)
                    | Job::Choose(_)
                    | Job::Gates
                    | Job::TryContainer
                    | Job::Boot(BootOrder::Usual | BootOrder::Running),
                ) => false,
                Action::WriteRecord { basis, .. } => *basis == Freshness::Fresh,
                Action::AnnotateLease { .. }
                | Action::EditNode { .. }
                | Action::Relabel(_)
                | Action::Start(_)
                | Action::Reboot(_) => true,
            },
        }
    }
}

/// The next step, and what goes with it.
pub struct Decision {
    pub step: Step,
    /// For the daemon to announce.
    pub notices: BTreeSet<Notice>,
    pub used: BTreeSet<Used>,
    /// How much longer a holder waits before it gives way.
    pub gives_up_in: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// The notice is announced only by the node whose write went through.
    WriteRecord {
        base: Revision,
        record: Box<Record>,
        notice: Option<Notice>,
        basis: Freshness,
    },
    AnnotateLease {
        base: Revision,
        annotations: Changes,
    },
    EditNode {
        base: Revision,
        edit: Edit,
    },
    Remove(Vec<Eviction>),
    Relabel(Vec<Relabel>),
    Start(Job),
    Reboot(Reboot),
}

impl Action {
    /// To be called as it is performed. A write's reply then replaces the object written.
    pub fn outdate(&self, facts: &mut Facts) {
        facts.forget(self.outdates());
        // Time passes, and this costs no request to read again.
        facts.forget(&[Query::ConfigurationMistake]);
        match self {
            Self::WriteRecord { basis, .. } => facts.demand(*basis),
            Self::AnnotateLease { .. } | Self::EditNode { .. } => facts.demand(Freshness::Fresh),
            Self::Remove(_) => facts.demand(Freshness::Cached),
            Self::Relabel(_) => facts.demand(Freshness::Fresh),
            Self::Start(_) | Self::Reboot(_) => {}
        }
    }

    fn outdates(&self) -> &'static [Query] {
        match self {
            // Marks are counted after ours is written, and pods after the cordon.
            Self::EditNode { edit, .. } if edit.cordon.is_some() => &[Query::Node, Query::Marks, Query::Pods],
            Self::EditNode { .. } => &[Query::Node, Query::Marks],
            Self::WriteRecord { .. } | Self::AnnotateLease { .. } => &[Query::Lease],
            Self::Remove(_) | Self::Relabel(_) => &[Query::Pods, Query::Strays],
            Self::Start(_) | Self::Reboot(_) => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reboot {
    Into(Target),
    BackTo(TargetId),
}

/// What does not change while a daemon runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub boot: BootId,
    /// Spreads hosts over the splay.
    pub hash: u64,
    pub source: Capabilities,
}

pub struct Situation<'a> {
    pub identity: &'a Identity,
    pub policy: &'a Policy,
    pub state: &'a State,
    pub inputs: &'a Inputs,
    pub facts: &'a Facts,
    pub now: Now,
}

pub fn decide(situation: &Situation<'_>, memory: &mut Memory) -> Decision {
    if !situation.facts.has_cached() {
        return decide_on_what_is_known(situation, memory);
    }
    let mut trial = memory.clone();
    let decision = decide_on_what_is_known(situation, &mut trial);
    if decision.step.needs_fresh_facts(situation.state) {
        return Decision { step: Step::DropCached, notices: BTreeSet::new(), used: BTreeSet::new(), gives_up_in: None };
    }
    *memory = trial;
    decision
}

fn decide_on_what_is_known(situation: &Situation<'_>, memory: &mut Memory) -> Decision {
    let &Situation { identity, policy, state, inputs, facts, now } = situation;
    let (notices, used) = Default::default();
    let mut pass = Pass {
        identity,
        policy,
        state,
        inputs,
        facts,
        now,
        memory,
        notices,
        used,
        within: LONGEST_SLEEP,
        gives_up_in: None,
    };
    let Err(mut step) = pass.run();
    if let Step::Wait { within, .. } = &mut step {
        pass.choose_what_to_hear();
        *within = pass.within.min(*within);
    }
    Decision { step, notices: pass.notices, used: pass.used, gives_up_in: pass.gives_up_in }
}

type Flow<T = Infallible> = Result<T, Step>;

struct Pass<'a> {
    identity: &'a Identity,
    policy: &'a Policy,
    state: &'a State,
    inputs: &'a Inputs,
    facts: &'a Facts,
    now: Now,
    memory: &'a mut Memory,
    notices: BTreeSet<Notice>,
    used: BTreeSet<Used>,
    within: Duration,
    gives_up_in: Option<Duration>,
}

impl Pass<'_> {
    fn run(&mut self) -> Flow {
        self.notice_new_boot()?;
        let Some(turn) = &self.state.turn else { return self.idle() };
        self.suspend_deadlines(turn)?;
        self.bound_read_fault(turn)?;
        let is_failed = turn.stage.is_failed();
        let is_restoring = matches!(turn.stage, Stage::GoingBack { next: Back::RestorePackages, .. });
        let is_coming_back = turn.stage.is_being_verified() || is_failed || matches!(turn.stage, Stage::Leaving { .. });
        if matches!(turn.stage, Stage::Verifying { .. } | Stage::Recovering { .. }) || is_failed {
            // Nothing that a policy could forbid is left, but its timeouts apply.
            self.follow_policy()?;
        }
        if is_coming_back || is_restoring {
            self.end_surges(turn)?;
        }
        if matches!(turn.stage, Stage::Verifying { .. }) || is_restoring || is_failed {
            self.call_off_trial_boot(turn)?;
        }
        if is_coming_back {
            self.publish_static_pods()?;
        }
        let flow = match &turn.stage {
            Stage::Claiming => self.claiming(turn),
            Stage::Draining { step } => self.draining(turn, *step),
            Stage::Maintaining { has_pods } => self.maintaining(turn, *has_pods),
            Stage::Installing => self.installing(turn),
            Stage::Rebooting => self.rebooting(turn),
            Stage::GoingBack { reason, next: Back::RestorePackages } => self.restore_packages(turn, reason),
            Stage::GoingBack { reason, next: Back::BootOld } => self.boot_old(turn, reason),
            Stage::GoingBack { reason, next: Back::JudgeBoot } => self.judge_old_boot(turn, reason),
            Stage::Booted { cause } => self.booted(turn, *cause),
            Stage::Verifying { outcome } => self.verifying(turn, outcome),
            Stage::Confirming { outcome } => self.confirming(turn, outcome),
            Stage::Recovering { outcome } => self.recovering(turn, outcome),
            Stage::Failed { reason } => self.failed(turn, reason),
            Stage::Leaving { outcome } => self.leaving(turn, outcome),
        };
        if turn.stage.is_being_verified() { self.show_return_before_waiting(turn, flow) } else { flow }
    }

    /// Only a new boot id proves a reboot.
    fn notice_new_boot(&mut self) -> Flow<()> {
        if self.state.boot == self.identity.boot {
            return Ok(());
        }
        let mut state = State { boot: self.identity.boot.clone(), ..self.state.clone() };
        state.reboots.carry_into_new_boot(self.state.turn.as_ref().map(|turn| turn.clock), self.now);
        if state.pending.is_some() {
            // What was staged may not have survived, and what was applied may have a successor.
            state.last_check = None;
        }
        if let Some(turn) = &self.state.turn {
            let stage = match &turn.stage {
                Stage::Claiming => Stage::Leaving { outcome: Outcome::LostRace },
                // It may be the undoing that brought the host down.
                Stage::GoingBack { reason, next: Back::RestorePackages } => Stage::Failed {
                    reason: format!(
                        "{reason}; the host went down while its packages were being restored, so check them"
                    ),
                },
                Stage::Draining { .. } | Stage::Installing => Stage::Booted { cause: BootCause::Unasked },
                Stage::Rebooting => Stage::Booted { cause: BootCause::Requested },
                Stage::GoingBack { reason, .. } => Back::JudgeBoot.because(reason.clone()),
                Stage::Verifying { outcome } | Stage::Confirming { outcome } | Stage::Recovering { outcome }
                    if *outcome == Outcome::Upgraded =>
                {
                    Stage::Booted { cause: BootCause::DuringVerification }
                }
                Stage::Maintaining { .. }
                | Stage::Booted { .. }
                | Stage::Verifying { .. }
                | Stage::Confirming { .. }
                | Stage::Recovering { .. }
                | Stage::Failed { .. }
                | Stage::Leaving { .. } => turn.stage.clone(),
            };
            let unexpected_reboots =
                turn.unexpected_reboots + u32::from(stage == Stage::Booted { cause: BootCause::DuringVerification });
            if turn.stage.may_be_rebooting() {
                state.reboots.add(self.now);
                state.retry.take_if(|release| *release == turn.work.id);
                state.handled.extend(turn.work.may_stay_offered().then(|| turn.work.id.clone()));
            }
            state.turn = Some(self.staged(Turn { unexpected_reboots, ..turn.clone() }, stage));
        }
        save(state)
    }

    /// Saved now and then, so that a restart during a long outage does not use up a deadline.
    fn suspend_deadlines(&mut self, turn: &Turn) -> Flow<()> {
        if self.memory.outage < 30 * SECOND {
            return Ok(());
        }
        let clock = turn.clock + std::mem::take(&mut self.memory.outage);
        self.save_turn(Turn { clock, ..turn.clone() })
    }

    /// A read that keeps failing ends every pass before any deadline is looked at, and would keep the slot for ever.
    fn bound_read_fault(&self, turn: &Turn) -> Flow<()> {
        let Some((fault, since)) = &self.inputs.read_fault else { return Ok(()) };
        let (lasted, reason) = (self.now.uptime.saturating_sub(*since), fault.as_reason());
        let may_stop = matches!(turn.stage, Stage::Claiming | Stage::Draining { .. }) || self.has_not_asked(turn);

        if may_stop && lasted >= self.policy.drain.timeout {
            self.stop_to_retry(turn, reason, Retry::LATER)
        } else if turn.stage.is_being_verified() && lasted >= self.policy.health.timeout {
            self.fail(turn, reason)
        } else {
            Ok(())
        }
    }

    fn elapsed(&self, turn: &Turn) -> Duration {
        self.now.uptime.saturating_sub(turn.clock + self.memory.outage)
    }

    /// Whether the stage has lasted this long. If not, the node wakes when it has.
    fn has_lasted(&mut self, turn: &Turn, limit: Duration) -> bool {
        self.is_over(limit.saturating_sub(self.elapsed(turn)))
    }

    fn has_uptime(&mut self, uptime: Duration) -> bool {
        self.is_over(uptime.saturating_sub(self.now.uptime))
    }

    fn has_reached_on_host(&mut self, instant: Timestamp) -> bool {
        self.is_over(between(self.now.wall, instant))
    }

    fn has_reached(&mut self, instant: Timestamp) -> bool {
        self.is_over(between(self.now.shared(), instant))
    }

    fn is_over(&mut self, left: Duration) -> bool {
        if !left.is_zero() {
            self.wake_within(left);
        }
        left.is_zero()
    }

    fn wake_within(&mut self, duration: Duration) {
        self.within = self.within.min(duration);
    }

    fn wait<T>(&self, wait: Wait) -> Flow<T> {
        Err(Step::Wait { wait: Some(Box::new(wait)), within: self.within })
    }

    fn poll<T>(&mut self, wait: Wait, every: Duration) -> Flow<T> {
        self.wake_within(every);
        self.wait(wait)
    }

    fn staged(&self, mut turn: Turn, stage: Stage) -> Turn {
        if let Some(phase) = stage.phase().filter(|&phase| phase != turn.phase()) {
            turn.timeline.push((phase, self.now.shared()));
        }
        Turn { stage, clock: self.now.uptime.saturating_sub(self.memory.outage), ..turn }
    }

    fn enter<T>(&self, turn: &Turn, stage: Stage) -> Flow<T> {
        self.save_turn(self.staged(turn.clone(), stage))
    }

    fn save_turn<T>(&self, turn: Turn) -> Flow<T> {
        save(State { turn: Some(turn), ..self.state.clone() })
    }

    /// Starts the job if need be, and waits for it.
    fn run_job(&self, job: Job) -> Flow<JobResult> {
        match self.inputs.jobs.get(&job.id()) {
            None => start(job),
            Some(Run::Running) => self.wait(Wait::Job(job.id())),
            Some(Run::Ended { result, .. }) => Ok(result.clone()),
        }
    }
}

fn save<T>(state: State) -> Flow<T> {
    Err(Step::Save(Box::new(state)))
}

fn start<T>(job: Job) -> Flow<T> {
    act(Action::Start(job))
}

fn act<T>(action: Action) -> Flow<T> {
    Err(Step::Act(Box::new(action)))
}
