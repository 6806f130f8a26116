//! The status, from what the daemon knows.

use super::{Daemon, link, link::Link};
use crate::{
    base::clock,
    report::{
        details::WaysBack,
        status::{HeldBack, Pending, PolicyStatus, Status, TurnStatus, Waiting},
        summary::Summary,
        verdict::Verdict,
    },
    rollout::{
        job::{Done, JobId},
        names::TargetId,
        node::Phase,
        observe::{ForFollowers, Run},
        policy::{policy_id, schedule},
        pool::{MOST_BANNED, Pause},
        round::{Reason, sentences},
        source::{Offer, Offers},
        status::Wait,
        target::{Target, Update},
        text::one_line,
        time::{MINUTE, between},
    },
};
use jiff::Timestamp;
use std::collections::BTreeSet;

const HEARTBEAT_STEP: i64 = 300;

impl Daemon {
    /// A source knows them only between turns. Until it does again, what the node last said stands.
    fn rounds_had(&self, old: &Status) -> Vec<TargetId> {
        if self.has_chosen() {
            return self.inputs.choice.has.clone();
        }
        let published = self.link.as_ref().and_then(Link::node).and_then(|node| Summary::of(&node));
        published.filter(|_| old.rounds.is_empty()).map_or_else(|| old.rounds.clone(), |summary| summary.rounds)
    }

    fn has_chosen(&self) -> bool {
        self.inputs.guide.is_some() && self.inputs.offer != Offer::Unknown && !self.inputs.is_running(JobId::Choose)
    }

    pub(super) fn current_status(&self, wait: Option<&Wait>) -> Status {
        let now = clock::wall();
        let policy = &self.config.policy;
        let turn = self.state.turn.as_ref();
        let (old, report) = (self.reporter.status(), self.updater.report());
        let is_unstaged = |target: &Target| self.inputs.offer.is_unstaged() && self.inputs.offer.includes(&target.id);
        let pending = |target: &Target, since| Pending {
            target: target.label.clone(),
            since,
            found: self.state.pending.as_ref().filter(|it| it.target == *target).and_then(|it| it.found),
            needs_reboot: target.takes_host_down() && !is_unstaged(target),
            drains: target.drains(),
        };
        let (maintenance, leaving) = (self.memory.maintenance.clone(), self.memory.offer.leaving.as_ref());
        let pending = turn
            .filter(|turn| turn.work.update != Update::Maintenance)
            .map(|turn| {
                pending(&turn.work, self.state.pending.as_ref().map_or(turn.holder.node.waiting_since, |it| it.since))
            })
            .or_else(|| {
                leaving
                    .and_then(|it| it.as_ref().ok())
                    .or(self.state.pending.as_ref())
                    .map(|staged| pending(&staged.target, staged.since))
            })
            .or_else(|| {
                self.memory
                    .request_seen
                    .filter(|_| maintenance.is_none() && turn.is_none())
                    .map(|since| pending(&Target::requested(), since))
            });
        let phase = match turn {
            Some(turn) => turn.phase(),
            None if pending.is_some() || maintenance.is_some() => Phase::Waiting,
            None if matches!(wait, Some(Wait::Staging | Wait::EarliestCheck)) => Phase::Staging,
            None => Phase::Idle,
        };
        let waiting = wait.map(|wait| {
            let since = self.reporter.start_of(phase, wait).unwrap_or(now);
            let has_lasted = wait.needs_admin_after().is_some_and(|limit| between(since, now) >= limit);
            // Two clocks are read for it, which must not make the status change.
            let known = old.waiting.as_ref().and_then(|waiting| waiting.deadline);
            let deadline = self
                .gives_up_at
                .map(|new| known.filter(|known| known.duration_since(new).unsigned_abs() < MINUTE).unwrap_or(new));
            Waiting {
                kind: wait.kind().into(),
                text: one_line(&wait.to_string()),
                since,
                deadline,
                needs_admin: wait.needs_admin() || has_lasted,
            }
        });
        // The lock that is in the way during an install is our own, and around a reboot the source goes and comes.
        let is_expected = matches!(phase, Phase::Installing | Phase::Rebooting)
            || clock::uptime() < self.identity.source.earliest_check;
        // One that is on the disk is from before a restart or a change of settings.
        let is_unanswered =
            !matches!(self.inputs.jobs.get(&JobId::Check), Some(Run::Ended { result: Ok(Done::Simply), .. }));
        let problem = (report.check_error.as_ref())
            .or(self.state.check_failure.as_ref().filter(|_| is_unanswered))
            .or(report.discard_error.as_ref().filter(|_| self.memory.offer.banned.is_some()))
            .or(report.finding.problem.as_ref().filter(|_| !is_expected));
        let annotated = self
            .link
            .as_ref()
            .and_then(Link::node)
            .map_or_else(|| old.pause.clone().filter(|_| !old.paused_on_host), |node| Pause::read(&node.annotations));
        let on_host = self.inputs.requests.pause.clone().filter(|pause| pause.is_in_force(now));
        let record = self.link.as_ref().and_then(|link| link.lease()?.record.ok());
        let offset = schedule::offset(self.identity.hash, policy.splay);
        let next_check = policy.schedule.next_check(self.state.last_check, now, &policy.windows.zone, offset);
        let phase_began =
            turn.and_then(|turn| turn.timeline.last()).map(|(_, since)| *since).or(pending.as_ref().map(|it| it.since));
        let by_wait = if let Some(Wait::HeldBack(held)) = wait { &held[..] } else { &[] };
        let stuck = leaving.and_then(|leaving| leaving.as_ref().err());
        let held: BTreeSet<_> = report.finding.choice.held.iter().chain(by_wait).chain(stuck).collect();
        let orders = self.link.as_ref().and_then(|link| link.orders.latest.as_ref());
        let emergency = orders.map_or(&old.emergency, |orders| &orders.emergency).clone();
        let pool = link::access(&self.config, &self.state).map(|access| access.pool);
        let pool = pool.filter(|_| turn.is_some() || policy.pool_label.is_none() || self.state.labelled_pool.is_some());
        let kept = self.state.policy.as_ref().filter(|kept| Some(&kept.pool) == pool.as_ref());
        let banned = held.iter().filter(|held| held.reason == Reason::HasBanned);
        let ForFollowers { banned: in_rounds, finished } = self.memory.for_followers.clone();
        let banned: BTreeSet<_> = banned.take(MOST_BANNED).map(|held| held.to_string()).chain(in_rounds).collect();
        let finished: BTreeSet<_> = report.finding.choice.finished.iter().cloned().chain(finished).collect();
        let is_owed =
            |target: &Target| !target.is_install() && !is_unstaged(target) && !self.state.handled.contains(&target.id);
        // What is pending may be the replacement of what should not be installed.
        let may_be_replaced = |reason: &Reason| reason.is_installed() && !matches!(reason, Reason::CannotGoBack(_));
        let needs_admin = |reason: &Reason| reason.needs_admin() && (pending.is_none() || !may_be_replaced(reason));
        let reasons = sentences(held.iter().copied()).into_iter().map(|(reason, text)| HeldBack {
            reason: reason.kind().into(),
            text: one_line(&text),
            needs_admin: needs_admin(reason),
        });
        let reasons = reasons.collect();
        let status = Status {
            verdict: Verdict::Unknown,
            policy: PolicyStatus {
                id: kept.and_then(|kept| kept.text.as_deref()).map(policy_id),
                mistake: kept.and_then(|kept| kept.mistake.as_deref()).map(one_line),
                readable: self.link.as_ref().and_then(|link| link.policy.is_granted()).unwrap_or(old.policy.readable),
            },
            is_expedited: (emergency.as_ref().zip(self.state.pending.as_ref()))
                .is_some_and(|(it, pending)| it.request_for(&pending.target, &self.inputs.choice).is_some()),
            emergency: emergency.filter(|emergency| self.now().shared() < emergency.end()),
            follows: policy.follows.as_ref().filter(|_| pool.is_some()).map(ToString::to_string),
            finished_rounds: finished.into_iter().collect(),
            owes_reboot: self.inputs.offer.targets().iter().any(is_owed),
            has_banned: banned.into_iter().collect(),
            choice: match self.identity.source.offers {
                Offers::Packages(_) if !self.has_chosen() || self.inputs.choice.installed.is_empty() => None,
                _ => Some(self.inputs.choice.clone()),
            },
            release: report.running.release.clone(),
            ways_back: WaysBack {
                packages: report.finding.choice.ways_back.clone(),
                more_packages: 0,
                release: self.state.replaced.as_ref().and_then(|it| it.way_back(&report.running, self.now().shared())),
            },
            node: self.link.as_ref().map(|link| link.name.clone()),
            pool,
            phase,
            phase_since: phase_began.unwrap_or(if phase == old.phase && !old.source.is_empty() {
                old.phase_since
            } else {
                now
            }),
            waiting,
            paused_on_host: on_host.is_some(),
            pause: annotated.filter(|pause| pause.is_in_force(self.now().shared())).or(on_host),
            source: self.updater.source().name().to_string(),
            machine_kind: self
                .known_node()
                .map(|node| policy.machine_kind(&self.inputs.hardware, &node))
                .or(old.machine_kind.clone()),
            running: Some(report.running.label.clone()).filter(|label| !label.is_empty()),
            pending,
            held_back: held.iter().filter(|held| !held.reason.is_installed()).map(|held| held.name.clone()).collect(),
            held: reasons,
            rounds: self.rounds_had(&old),
            packages_changed: turn
                .and_then(|turn| turn.installed.clone())
                .unwrap_or_else(|| self.reporter.last_packages.clone()),
            last_check: self.state.last_check,
            next_check: (next_check > now).then_some(next_check),
            check_error: problem.map(|problem| one_line(problem)),
            failing_since: problem.map(|_| old.failing_since.unwrap_or(now)),
            kernel: report.kernels.clone(),
            failed_tries: self.state.backoff.as_ref().map_or(0, |backoff| backoff.attempts),
            heartbeat: Timestamp::from_second(now.as_second() - now.as_second().rem_euclid(HEARTBEAT_STEP))
                .unwrap_or(now),
            lacking: report.finding.lacking.clone(),
            next_window: policy.windows.next_opening(now).filter(|&opens| opens > now),
            last_monthly_window: policy.windows.last_monthly(now),
            turn: turn.and_then(TurnStatus::new),
            maintenance,
            rebooted: old.rebooted || turn.is_some_and(|turn| turn.boot != self.identity.boot),
            // An outage does not lift a halt.
            pool_halted: record.as_ref().map_or(old.pool_halted, |record| record.halt.is_some()),
            overdue_holders: record.map_or_else(
                || old.overdue_holders.clone(),
                |record| {
                    record
                        .holders
                        .iter()
                        .filter(|holder| holder.overdue)
                        .map(|holder| holder.node.name.clone())
                        .collect()
                },
            ),
        };
        Status { verdict: Verdict::of(&status, &self.inputs.offer, wait, old.verdict, now), ..status }
    }
}
