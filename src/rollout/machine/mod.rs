//! The node's state machine. `decide` looks at the saved state and at the facts gathered so far, and returns the one
//! next step: read something, save something, do something or wait. It is called again after each, so that starting
//! after a crash is the ordinary path and every act can be repeated.
//!
//! Inside, a step travels in the `Err` of a `Flow`. `?` therefore reads "unless this needs a step first".

mod followed;
mod idle;
mod queue;
mod slot;
mod turn;
mod writes;

use super::{
    job::{Job, JobResult},
    names::TargetId,
    target::Target,
    view::{Need, Situation, View},
};
use crate::rollout::{
    cluster::{Changes, Revision},
    node::{Edit, Eviction, Relabel, Removal, Stage, State, Turn},
    observe::{Facts, Freshness, Memory, Query, Run, Used},
    pool::Record,
    source::BootOrder,
    status::{Notice, Wait},
};
use std::{collections::BTreeSet, convert::Infallible, ops::Deref, time::Duration};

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
            Self::EditNode { edit, .. } if edit.cordon == Some(true) => &[Query::Node, Query::Marks, Query::Pods],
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
    /// Into the kernel that is loaded. Without one, it goes through the firmware.
    ByKexec,
    BackTo(TargetId),
}

impl From<Need> for Step {
    fn from(need: Need) -> Self {
        match need {
            Need::Fact(query) => Self::Read(query),
            Need::ReadableRecord(why) => Self::Wait { wait: Some(Wait::Record(why).into()), within: Duration::MAX },
        }
    }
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
    let view = View::new(situation, memory);
    let mut pass = Pass { view, notices: BTreeSet::new(), used: BTreeSet::new(), gives_up_in: None };
    let Err(mut step) = pass.run();
    pass.remember_reads();
    if let Step::Wait { within, .. } = &mut step {
        pass.choose_what_to_hear();
        *within = pass.alarm.get();
    }
    Decision { step, notices: pass.notices, used: pass.used, gives_up_in: pass.gives_up_in }
}

type Flow<T = Infallible> = Result<T, Step>;

/// One call of `decide`. It asks its view the rules, and alone takes steps and writes memory.
struct Pass<'a> {
    view: View<'a>,
    notices: BTreeSet<Notice>,
    used: BTreeSet<Used>,
    gives_up_in: Option<Duration>,
}

impl<'a> Deref for Pass<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

impl Pass<'_> {
    fn run(&mut self) -> Flow {
        self.notice_new_boot()?;
        match &self.state.turn {
            Some(turn) => self.take_turn(turn),
            None => self.idle(),
        }
    }

    /// Called when the pass has come to wait.
    fn choose_what_to_hear(&mut self) {
        let watch = self.bell_watch().ok().flatten();
        watch.iter().for_each(|watch| self.wake_within(watch.between_reads));
        self.view.memory.queue.bell_watch = watch;
    }

    /// What the rules have read is not read again for the next decision.
    fn remember_reads(&mut self) {
        let view = &mut self.view;
        if let Some(chain) = view.chain.take() {
            view.memory.rings.chain = chain;
        }
        if let Some(lists) = view.lists.take() {
            view.memory.lists = lists;
        }
        if let Ok(maintenance) = view.maintenance() {
            view.memory.maintenance = maintenance;
        }
    }

    fn wait<T>(&self, wait: Wait) -> Flow<T> {
        Err(Step::Wait { wait: Some(Box::new(wait)), within: self.alarm.get() })
    }

    fn poll<T>(&self, wait: Wait, every: Duration) -> Flow<T> {
        self.wake_within(every);
        self.wait(wait)
    }

    fn staged(&self, mut turn: Turn, stage: Stage) -> Turn {
        if let Some(phase) = stage.phase().filter(|&phase| phase != turn.phase()) {
            turn.timeline.push((phase, self.now.shared()));
        }
        Turn { stage, clock: self.now.uptime.saturating_sub(self.memory.turn.outage), ..turn }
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
