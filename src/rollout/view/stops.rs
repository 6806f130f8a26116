//! Each reason not to take or use a slot, and the moments at which it applies.

use super::{POLL, Read, View};
use crate::rollout::{
    cluster::{DO_NOT_DISRUPT, Node, Pod},
    names::TargetId,
    node::{Treatment, Turn},
    pool::Pause,
    round::{Role, is_kernel},
    source::{Offer, Offers},
    status::Wait,
    target::{Proof, Target, Update},
    text::few,
    time::{MINUTE, between},
};
/// An admin is allowed more reboots than an update is, but a controller that keeps asking is a loop too.
const EXTRA_REQUESTS: usize = 10;

/// When a node asks whether it may go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// What holds back this node and no other keeps it out of the queue.
    Wanting,
    /// What holds back the whole pool is waited for in the queue.
    Queued,
    /// From the claim to the final check.
    InTurn,
    /// That is recovery, which neither a window nor the ban and the halt that it has caused hold up.
    GoingBack,
}

#[derive(Clone, Copy)]
enum Stop {
    Disk,
    Source,
    Policy,
    Halt,
    PoolPause,
    NodePause,
    Window,
    Ban,
    FullListOfBans,
    Withheld,
    NextKernel,
    MinAge,
    Rest,
    TroubleInSoak,
    Node,
    Pods,
    FollowedPool,
    Configuration,
    Blockers,
}

/// The first that applies is the one that is named.
const STOPS: [(Stop, &[When]); 19] = {
    use When::{GoingBack, InTurn, Queued, Wanting};
    [
        (Stop::Disk, &[Wanting]),
        (Stop::Source, &[Wanting]),
        (Stop::Policy, &[Wanting, InTurn]),
        (Stop::Halt, &[Queued, InTurn]),
        (Stop::PoolPause, &[Queued, InTurn, GoingBack]),
        (Stop::NodePause, &[Wanting, InTurn, GoingBack]),
        (Stop::Window, &[Queued, InTurn]),
        (Stop::Ban, &[Wanting, InTurn]),
        (Stop::FullListOfBans, &[Wanting]),
        (Stop::Withheld, &[Wanting]),
        (Stop::NextKernel, &[Wanting, InTurn]),
        (Stop::MinAge, &[Wanting]),
        (Stop::Rest, &[Wanting]),
        (Stop::TroubleInSoak, &[Wanting]),
        (Stop::Node, &[Wanting]),
        (Stop::Pods, &[Wanting]),
        (Stop::FollowedPool, &[InTurn]),
        (Stop::Configuration, &[Wanting, InTurn]),
        (Stop::Blockers, &[Wanting]),
    ]
};

impl View<'_> {
    /// What forbids going on with this update. The caller has seen to it that the state keeps the pool's policy.
    pub fn stop(&self, when: When, target: &Target) -> Read<Option<Wait>> {
        let stops = STOPS.iter().filter(|(_, moments)| moments.contains(&when));
        stops.map(|(stop, _)| self.wait_for(*stop, target)).find_map(Result::transpose).transpose()
    }

    fn wait_for(&self, stop: Stop, target: &Target) -> Read<Option<Wait>> {
        let turn = self.state.turn.as_ref();
        Ok(match stop {
            Stop::Disk => self.inputs.disk_fault.clone().map(Wait::Disk),
            Stop::Source if self.is_staging() => Some(Wait::Staging),
            Stop::Source => {
                (self.inputs.offer == Offer::Unknown && target.proof() != Proof::Needless).then_some(Wait::Source)
            }
            Stop::Policy => self.unusable_policy()?,
            Stop::Halt => Wait::for_pool(self.pool_record()?.and_then(|record| record.halt.as_ref()), None),
            Stop::PoolPause => self.pool_pause()?.map(Wait::PoolPaused),
            Stop::NodePause => self.node_pause()?,
            Stop::Window if turn.is_some_and(|turn| self.may_outlast_window(turn)) => None,
            Stop::Window => self.closed_window(target)?,
            Stop::Ban => self.ban_on(target)?,
            Stop::FullListOfBans => self.full_list_of_bans(target)?,
            Stop::Withheld => match &self.inputs.offer {
                Offer::Withheld(offered, why) if offered == target => {
                    Some(Wait::Withheld(offered.clone(), why.clone()))
                }
                Offer::Withheld(..) | Offer::Known(_) | Offer::Staging | Offer::Unknown => None,
            },
            Stop::NextKernel if !target.takes_host_down() || target.update == Update::Maintenance => None,
            // An image brings its own kernel, which cannot be seen before it runs.
            Stop::NextKernel if self.identity.source.offers == Offers::Releases => None,
            Stop::NextKernel => self.next_kernel_lacks(target.update)?.clone().map(Wait::NextKernel),
            Stop::MinAge => self.too_young(target)?,
            Stop::Rest => self.rest_period(target),
            // The next turn would take it for something that was wrong before.
            Stop::TroubleInSoak => match self.own_trouble().filter(|_| !target.is_admins_own()).zip(self.own_node()?) {
                Some((wait, me)) => self.record()?.open_soaks().any(|(_, soak)| soak.node == me.name).then_some(wait),
                None => None,
            },
            Stop::Node => match self.own_node()? {
                Some(node) if node.is_being_deleted => Some(Wait::BeingDeleted),
                node => node.filter(|node| self.minds_cordon(node, target)).map(|_| Wait::Cordoned),
            },
            // Pods come and go while it is far from a turn. It looks at them again in the queue.
            Stop::Pods if self.memory.queue.awaits_call() => None,
            Stop::Pods => match self.blocking_pods(self.own_pods()?) {
                Some(Wait::UnownedPods(_)) if !(target.drains() && *self.has_peers()?) => None,
                wait => wait,
            },
            Stop::FollowedPool => self.ring_wait(target)?.map(|(wait, _)| wait),
            Stop::Configuration if turn.is_none() && self.closed_window(target)?.is_some() => None,
            Stop::Configuration => self.broken_configuration()?,
            Stop::Blockers => self.blocked()?,
        })
    }

    fn in_force(&self, pause: Option<Pause>) -> Option<Pause> {
        pause.filter(|pause| pause.until.is_none_or(|until| !self.has_reached(until)))
    }

    pub fn pause_on_host(&self) -> Option<Pause> {
        let pause = self.inputs.requests.pause.clone();
        pause.filter(|pause| pause.until.is_none_or(|until| !self.has_reached_on_host(until)))
    }

    pub fn node_pause(&self) -> Read<Option<Wait>> {
        let annotated = self.own_node()?.and_then(|node| Pause::read(&node.annotations));
        Ok(self.in_force(annotated).or(self.pause_on_host()).map(Wait::NodePaused))
    }

    pub fn pool_stop(&self) -> Read<Option<Wait>> {
        let Some(record) = self.pool_record()? else { return Ok(None) };
        Ok(Wait::for_pool(record.halt.as_ref(), self.pool_pause()?))
    }

    pub fn pool_pause(&self) -> Read<Option<Pause>> {
        let pause = if self.pool().is_some() { self.lease()?.pause.clone() } else { None };
        Ok(self.in_force(pause))
    }

    /// A daemon that cannot start again would leave the node cordoned, and the pool without its slot.
    pub fn broken_configuration(&self) -> Read<Option<Wait>> {
        let wait = self.configuration_mistake()?.clone().map(Wait::Configuration);
        Ok(wait.inspect(|_| self.wake_within(POLL)))
    }

    pub fn blocked(&self) -> Read<Option<Wait>> {
        let blockers = self.blockers()?;
        if blockers.is_empty() {
            return Ok(None);
        }
        self.wake_within(POLL);
        Ok(Some(Wait::Blockers(blockers.to_vec())))
    }

    /// The node was drained for an install, and what is left is the reboot that the install has called for.
    pub fn is_finishing_install(&self, turn: &Turn) -> bool {
        turn.installed.is_some() && !turn.work.is_install() && turn.holder.node.target.drains()
    }

    /// Its new drivers or its pods' routes do not work until it has rebooted, or a revert may have taken away the modules of its kernel.
    pub fn must_boot(&self, turn: &Turn) -> bool {
        let has_drivers = turn.installed.iter().any(|changed| Role::Driver.among(changed).next().is_some());
        let has_left_kernel = turn.holder.node.target.is_revert() && turn.changes.iter().any(|it| is_kernel(&it.name));
        (has_drivers || has_left_kernel || self.has_lost_routes(turn))
            && turn.work.takes_host_down()
            && turn.boot == self.identity.boot
    }

    pub fn has_lost_routes(&self, turn: &Turn) -> bool {
        let id = TargetId::of_lost_routes();
        turn.work.id == id || self.inputs.offer.includes(&id)
    }

    /// An admin often cordons a broken node before asking for its maintenance.
    pub fn minds_cordon(&self, node: &Node, target: &Target) -> bool {
        node.cordoned_by_admin() && !self.policy.upgrade_cordoned && target.update != Update::Maintenance
    }

    /// The back-off after giving way, and the bound that keeps any cause from rebooting a node in a loop.
    pub fn rest_period(&self, target: &Target) -> Option<Wait> {
        let now = self.now.shared();
        // A back-off that starts in the future was set by a clock that has since been corrected.
        if let Some(backoff) = self.state.backoff.as_ref().filter(|backoff| between(now, backoff.from) < MINUTE)
            && !self.has_reached(backoff.until)
        {
            return Some(Wait::Backoff {
                tries: backoff.attempts,
                until: backoff.until,
                reason: backoff.reason.clone(),
            });
        }
        if target.update == Update::Maintenance {
            return None;
        }
        let extra = if self.memory.request_seen.is_some() { EXTRA_REQUESTS } else { 0 };
        self.state.reboots.used_up_until(self.policy.max_reboots_per_day + extra, self.now).map(Wait::RebootLimit)
    }

    pub fn blocking_pods(&self, pods: &[Pod]) -> Option<Wait> {
        let policy = &self.policy.drain;
        let (unowned, chosen): (Vec<_>, Vec<_>) =
            policy.pods(pods, Treatment::Block).into_iter().partition(|pod| policy.blocks_as_unowned(pod));
        let mut blocking: Vec<_> = chosen.iter().map(|pod| pod.id.to_string()).collect();
        let protected =
            pods.iter().filter(|pod| policy.protected_until(pod).is_some_and(|until| !self.has_reached(until)));
        blocking.extend(protected.map(|pod| format!("{} ({DO_NOT_DISRUPT})", pod.id)));
        if !blocking.is_empty() {
            return Some(Wait::BlockingPods(few(blocking)));
        }
        (!unowned.is_empty()).then(|| Wait::UnownedPods(few(unowned.iter().map(|pod| &pod.id))))
    }
}
