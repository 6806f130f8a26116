//! The point of no return: the last look, the install and the reboot.

use super::{Action, Flow, POLL, Pass, Reboot, act, save, seat::Seat};
use crate::rollout::{
    footprint::Edit,
    memory::{Attempt, Job, JobResult},
    notice::Topic,
    record::Progress,
    state::{Company, DrainStep, Hold, Outcome, Retry, Stage, State},
    target::Kind,
    time::show_duration,
    wait::Wait,
};

const MOST_REQUESTS: usize = 3;

impl Pass<'_> {
    /// The end of a drain. The daemon acts only on fresh reads, so the pass that gets through here has just seen the
    /// slot, the cordon, the pods and the pauses, and `rebooting` checks them once more.
    pub(super) fn commit(&mut self, hold: &Hold) -> Flow {
        if let Some(wait) = self.hindrance(hold)? {
            self.reach(hold, DrainStep::LastLook)?;
            return self.time_out(hold, ("drain.timeout", self.policy.drain.timeout), wait, &[]);
        }
        self.confirm_still_wanted(hold)?;
        if hold.pool.is_some() {
            if hold.company == Company::Alone && *self.has_peers()? {
                let hold = Hold { company: Company::Peers, ..hold.clone() };
                return self.enter(&hold, Stage::Draining { step: DrainStep::Cordon });
            }
            let progress = if hold.work.is_install() { Progress::Installing } else { Progress::Rebooting };
            self.show(hold, progress, Edit::default().close_checkpoint(self.node()?))?;
        }
        self.memory.attempt = Attempt::NotYet;
        if hold.work.is_install() {
            self.memory.jobs.remove(&Job::Install);
            let installed = Some(hold.installed.clone().unwrap_or_default());
            return self.enter(&Hold { installed, ..hold.clone() }, Stage::Installing);
        }
        self.enter(hold, Stage::Rebooting)
    }

    /// What may well clear by itself in a moment.
    fn hindrance(&mut self, hold: &Hold) -> Flow<Option<Wait>> {
        if let Some(wait) = self.blocked()? {
            return Ok(Some(wait));
        }
        self.wake_within(POLL);
        if hold.pool.is_some() { self.control_plane_gate(&hold.holder.node) } else { Ok(None) }
    }

    pub(super) fn confirm_still_wanted(&self, hold: &Hold) -> Flow<()> {
        let wanted = if hold.work.kind == Kind::Request {
            // A release staged since would ride along unannounced and unverified.
            let stowaway = self.memory.offer.targets().iter().any(|target| target.kind == Kind::Release);
            self.reboot_request()?.is_some() && !stowaway
        } else {
            self.staged_now()?.has_ready(&hold.work.id)
        };
        if wanted { Ok(()) } else { self.give_way(hold, format!("{} is no longer pending", hold.work), Retry::AtOnce) }
    }

    pub(super) fn installing(&mut self, hold: &Hold) -> Flow {
        if !self.memory.jobs.contains_key(&Job::Install) && !*self.install_under_way(hold.holder.since)? {
            if self.memory.attempt != Attempt::NotYet {
                // After a restart, the last look may be long ago.
                return self.enter(hold, Stage::Draining { step: DrainStep::LastLook });
            }
            self.confirm_right_of_way(hold)?;
        }
        let (changed, reboot) = match self.job(Job::Install)? {
            None => return self.wait(Wait::Install),
            Some(JobResult::Deferred(reason)) => return self.give_way(hold, reason, Retry::LATER),
            Some(JobResult::Failed(reason)) => return self.fail(hold, reason),
            Some(JobResult::Done) => Default::default(),
            Some(JobResult::Installed { changed, reboot }) => (changed, reboot),
        };
        let done = Hold { installed: Some(changed), ..hold.clone() };
        let next = match reboot.into_iter().find(|trigger| !self.state.spent.contains(&trigger.id)) {
            Some(work) => {
                let drained = hold.work.kind == Kind::Packages;
                let step = if drained { DrainStep::LastLook } else { DrainStep::BeforeDrain };
                self.staged(Hold { work, ..done }, Stage::Draining { step })
            }
            None => self.staged(done, Stage::Verifying { outcome: Outcome::Upgraded }),
        };
        let mut state = State { hold: Some(next), ..self.state.clone() };
        state.spent.insert(hold.work.id.clone());
        save(state)
    }

    /// This process knows that no reboot has been requested, so the way back is still open.
    pub(super) fn has_not_asked(&self, hold: &Hold) -> bool {
        hold.stage == Stage::Rebooting && self.memory.attempt == Attempt::NotYet && hold.failure.is_none()
    }

    pub(super) fn hold_back<T>(&mut self, hold: &Hold, wait: Wait) -> Flow<T> {
        if self.has_not_asked(hold) {
            return self.enter(hold, Stage::Draining { step: DrainStep::LastLook });
        }
        self.poll(wait, POLL)
    }

    pub(super) fn rebooting(&mut self, hold: &Hold) -> Flow {
        if let Some(fault) = &self.memory.disk_fault {
            if self.memory.attempt != Attempt::NotYet {
                return self.wait(Wait::Disk(fault.clone()));
            }
            self.memory.attempt = Attempt::Refused(format!("its intent cannot be saved: {fault}"));
        }
        let timeout = self.policy.reboot_timeout;
        let late = match self.memory.attempt.clone() {
            Attempt::Refused(why) if hold.failure.is_some() => {
                let failure = hold.failure.as_ref().map(|failure| format!("{failure}; rolling back failed: {why}"));
                return self.enter(&Hold { failure, ..hold.clone() }, Stage::Failed);
            }
            Attempt::Refused(why) => {
                return self.give_way(hold, format!("it could not reboot: {why}"), Retry::LATER);
            }
            Attempt::Asked { at, problem: None } if !hold.asked.contains(&at) => {
                return self.save_hold(Hold { asked: [&hold.asked[..], &[at]].concat(), ..hold.clone() });
            }
            Attempt::Asked { at, problem } => {
                let ask_again = self.has_uptime(at + timeout);
                if !ask_again && !self.memory.late_reboot_reported && problem.is_none() {
                    // The API goes away as the host shuts down, so nothing is read.
                    return self.wait(Wait::Reboot);
                }
                let why =
                    problem.unwrap_or(format!("the host is still up {} after the request", show_duration(timeout)));
                if !std::mem::replace(&mut self.memory.late_reboot_reported, true) {
                    let text = format!("The reboot has not happened and this node keeps its slot: {why}");
                    self.memory.notices.insert(Topic::RebootLate.says(text));
                }
                (!ask_again).then_some(Wait::RebootLate(why))
            }
            Attempt::Unknown | Attempt::NotYet => None,
        };
        if self.counted_seat(hold)? == Seat::Lost || hold.pool.is_none() && self.memory.requests.resume {
            return self.give_way(hold, "an admin ended its hold", Retry::LATER);
        }
        // If the boot id cannot change, every start looks like a reboot that has yet to happen.
        let futile = (hold.asked.len() >= MOST_REQUESTS).then(|| {
            Wait::RebootLate(format!("the boot id is the same after {MOST_REQUESTS} requests, so no more are made"))
        });
        if let Some(wait) = futile.or(late).or(self.objection(hold)?) {
            return self.hold_back(hold, wait);
        }
        if hold.pool.is_some() {
            let node = self.node()?;
            if hold.company == Company::Peers {
                self.edit_node(Edit::default().take_out(node))?;
                self.empty_node(hold)?;
            }
            self.show(hold, Progress::Rebooting, Edit::default())?;
        }
        if let Some(wait) = self.hindrance(hold)? {
            return self.hold_back(hold, wait);
        }
        act(Action::Reboot(match hold.failure.as_ref().and(hold.previous.as_ref()) {
            Some(previous) => Reboot::BackTo(previous.clone()),
            None => Reboot::Into(hold.work.clone()),
        }))
    }
}
