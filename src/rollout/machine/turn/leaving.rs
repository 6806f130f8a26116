//! Ending a turn, and when to try again.

use crate::rollout::{
    job::{Job, JobResult},
    machine::{Flow, Pass, save, slot::SlotStatus},
    node::{
        Applications, Backoff, Baseline, Edit, LocalBan, OnWatch, Outcome, Replaced, Retry, Stage, State, Turn,
        WATCHED, WatchedRound,
    },
    policy::Hook,
    pool::Passed,
    status::Wait,
    target::{Reversal, Update},
    text::one_line,
    time::{HOUR, after, fraction},
};
use std::time::Duration;

const LONGEST_BACKOFF: Duration = Duration::from_secs(6 * HOUR.as_secs());
const LONGEST_JITTER: Duration = Duration::from_secs(2);

impl Pass<'_> {
    pub fn stop_to_retry<T>(&self, turn: &Turn, reason: impl Into<String>, retry: Retry) -> Flow<T> {
        let reason = one_line(&reason.into());
        let is_drained = self.must_boot(turn) && self.own_node()?.is_some_and(|node| node.cordoned);
        if is_drained && self.inputs.offer.includes(&turn.work.id) && self.counted_slot(turn)? == SlotStatus::Held {
            let what = if self.has_lost_routes(turn) { "routes" } else { "drivers" };
            let text = format!("its {what} have changed, so it needs one before it takes pods, but {reason}");
            return self.wait(Wait::RebootLate(text));
        }
        // What was only planned has not changed.
        let turn =
            &Turn { changes: if turn.has_installed() { turn.changes.clone() } else { Vec::new() }, ..turn.clone() };
        let outcome = Outcome::GaveWay { reason, retry };
        // An install alone can break a node, so it is verified even when the reboot has to wait.
        let may_have_changed = turn.installed.is_some() || turn.stage == Stage::Installing;
        self.enter(turn, if may_have_changed { Stage::Verifying { outcome } } else { Stage::Leaving { outcome } })
    }

    /// Old kernels go only once the node has been verified without them.
    fn tidy_host(&self, turn: &Turn, outcome: &Outcome) -> Flow<()> {
        let has_leftovers = turn.holder.node.target.is_install() || turn.work.update == Update::Kernel;
        let is_verified = *outcome == Outcome::Upgraded && !turn.unverified;
        if has_leftovers && is_verified && self.counted_slot(turn)? == SlotStatus::Held {
            // Its failure is reported where it runs, and must not keep the slot.
            let _: JobResult = self.run_job(Job::Tidy)?;
        }
        Ok(())
    }

    /// Saved before the pool hears of the rounds, since only this can give a soak its verdict.
    fn begin_watch(&self, turn: &Turn, passed: &[(Passed, String)]) -> Flow<()> {
        let old = self.state.watch.as_deref();
        if old.is_some() && turn.work.update == Update::Maintenance && turn.timeline.len() > 1 {
            // Work by hand may have changed anything.
            return save(State { watch: None, ..self.state.clone() });
        }
        let is_wanted = !passed.is_empty() && !(self.policy.soak + self.policy.health.watch).is_zero();
        let has_all = |old: &OnWatch| passed.iter().all(|(passed, _)| old.round(&passed.id()).is_some());
        let is_saved = old.is_some_and(|old| old.turn == turn.holder.since && has_all(old));
        let Some(pool) = turn.pool.clone().filter(|_| is_wanted && !is_saved) else { return Ok(()) };
        let (taken, until) = (self.now.shared(), after(self.now.shared(), self.policy.health.watch));
        let new = |id| WatchedRound { id, taken, until, healthy_for: Duration::ZERO, troubles: 0, last_trouble: None };
        let mut rounds: Vec<_> = passed.iter().map(|(passed, _)| new(passed.id())).collect();
        let earlier = old.into_iter().filter(|old| old.pool == pool).flat_map(|old| &old.rounds);
        rounds.extend(earlier.filter(|round| passed.iter().all(|(passed, _)| passed.id() != round.id)).cloned());
        let baseline = Baseline { applications: Applications::default(), ..turn.baseline.clone() };
        let watch = OnWatch { pool, turn: turn.holder.since, baseline, rounds, trouble: None, has_rebooted: false };
        save(State { watch: Some(watch.into()), ..self.state.clone() })
    }

    /// On a host that has changed its OS version, so that an admin can take it back, or let it try again.
    fn note_release_left(&self, turn: &Turn, state: &mut State) -> Flow<()> {
        let Some(release) = turn.previous.clone().filter(|_| turn.boot != self.identity.boot) else { return Ok(()) };
        match turn.work.update {
            Update::Release(_) if self.running()?.is(&turn.work.id) => {
                let label = turn.ran.clone().unwrap_or_else(|| release.to_string());
                state.replaced = Some(Replaced { release, label, by: turn.work.id.clone(), at: self.now.shared() });
            }
            Update::Revert(Reversal::Release) if !self.runs_previous(turn)? => {
                // The count is from before the turn, since an admin may have lifted the ban meanwhile.
                let bans_lifted = state.pool_bans.as_ref().map_or(0, |known| known.bans_lifted);
                let pool = turn.pool.clone();
                state.local_ban = Some(LocalBan { update: release, bans_lifted, pool, reason: None, list: None });
                (state.replaced, state.last_check) = (None, None);
            }
            _ => {}
        }
        Ok(())
    }

    /// The reverse of claiming: back into service, unmark, release.
    pub fn leaving(&mut self, turn: &Turn, outcome: &Outcome) -> Flow {
        self.await_running_hook()?;
        let has_hook = matches!(outcome, Outcome::GaveWay { .. }) && self.policy.hooks.contains(&Hook::GiveWay);
        if has_hook && self.counted_slot(turn)? == SlotStatus::Held {
            self.edit_node(Edit::undo)?;
            // Its failure is reported where it runs, and must not keep the slot.
            let _: JobResult = self.run_job(Job::Hook(Hook::GiveWay))?;
        }
        self.tidy_host(turn, outcome)?;
        let evidence = if self.is_in_lease(turn)? { Some(self.evidence(turn, outcome)?) } else { None };
        let passed = evidence.map_or(Ok(Vec::new()), |evidence| self.passed_in(turn, evidence))?;
        self.begin_watch(turn, &passed)?;
        let watched = self.state.watch.as_ref().map(|watch| watch.annotation());
        self.edit_node(|edit, node| edit.undo(node).mark(None).annotate(WATCHED, watched.as_deref()))?;
        let me = &turn.holder.node;
        if self.pool_record()?.is_some_and(|record| record.awaits_verification_of(me)) && self.clears(turn, outcome)? {
            self.edit_record(|record| record.lift_ban_of(me))?;
        }
        if let Some(evidence) = evidence {
            self.edit_record(|record| {
                self.record_evidence(record, turn, evidence, passed);
                record.leave(&me.name);
            })?;
        }
        let mut state = State { turn: None, reboots: self.state.reboots.as_of(self.now), ..self.state.clone() };
        self.note_release_left(turn, &mut state)?;
        if matches!(outcome, Outcome::FellBack { .. } | Outcome::WentBack { .. })
            || turn.failure().is_some() && self.policy.health.rollback
        {
            // They are offered again, and it is their ban that holds them back.
            let versions = [&me.target, &turn.work]
                .into_iter()
                .filter(|target| target.is_install() || target.update == Update::Kernel);
            versions.for_each(|target| _ = state.handled.remove(&target.id));
        }
        match outcome {
            // The update keeps its age.
            Outcome::Upgraded | Outcome::Failed { .. } if turn.work.update == Update::Maintenance => {
                state.backoff = None
            }
            Outcome::Upgraded | Outcome::FellBack { .. } | Outcome::WentBack { .. } | Outcome::Failed { .. } => {
                (state.pending, state.backoff) = (None, None)
            }
            Outcome::Interrupted | Outcome::GaveWay { retry: Retry::AtOnce, .. } => {}
            Outcome::LostRace => {
                let until = after(self.now.shared(), LONGEST_JITTER.mul_f64(fraction(self.now.random)));
                let (attempts, refused) = state.backoff.map(|old| (old.attempts, old.refused)).unwrap_or_default();
                let reason = "it could not take the slot".into();
                state.backoff = Some(Backoff { attempts, from: self.now.shared(), until, reason, refused });
            }
            Outcome::GaveWay { reason, retry: Retry::Later { refused } } => {
                let attempts = state.backoff.map_or(0, |old| old.attempts).saturating_add(1);
                let first = self.policy.drain.retry_after;
                let delay = first.saturating_mul(1 << (attempts - 1).min(16)).min(LONGEST_BACKOFF.max(first));
                let from = self.now.shared();
                let reason = reason.clone();
                let refused = refused.clone();
                state.backoff = Some(Backoff { attempts, from, until: after(from, delay), reason, refused });
            }
        }
        save(state)
    }
}
