//! The window, and who need not wait for it.

use super::{Read, View};
use crate::rollout::{
    node::{Pending, Stage, Treatment, Turn},
    policy::{NewNodes, Request, Safeguard},
    status::Wait,
    target::{Proof, Target},
    time::{DAY, after},
};
use std::time::Duration;

/// How long a Node counts as new. Many may join at once, and each needs a slot.
const YOUTH: Duration = DAY;

impl View<'_> {
    pub fn closed_window(&self, target: &Target) -> Read<Option<Wait>> {
        let (windows, waivers) = (&self.policy.windows, self.waivers(target)?);
        let safeguard = if windows.is_frozen(self.now.wall) { Safeguard::Freeze } else { Safeguard::Window };
        if waivers.cover(safeguard) || windows.is_open(self.now.wall) {
            return Ok(None);
        }
        if Request::CatchUp.waives(safeguard) && self.is_catching_up(target)? {
            return Ok(None);
        }
        let opening = windows.next_opening(self.now.wall).filter(|&opening| !self.has_reached_on_host(opening));
        Ok(Some(Wait::Window(opening.map(|opening| windows.show(opening)))))
    }

    pub fn may_outlast_window(&self, turn: &Turn) -> bool {
        // Windows close on a whole minute.
        let into_minute = self.now.wall.as_millisecond().rem_euclid(60_000).unsigned_abs();
        self.wake_within(Duration::from_millis(60_000 - into_minute));
        turn.stage != Stage::Claiming && self.policy.finish_after_window
            || self.is_finishing_install(turn) && !self.policy.windows.is_frozen(self.now.wall)
            || self.must_boot(turn)
    }

    /// A new Node that takes what its pool has proven disturbs nobody, as long as no pod has to leave it.
    fn is_catching_up(&self, target: &Target) -> Read<bool> {
        let created = self.own_node()?.and_then(|node| node.created);
        let is_new = self.policy.new_nodes == NewNodes::CatchUp
            && created.is_some_and(|created| !self.has_reached(after(created, YOUTH)));
        Ok(is_new
            && self.is_proven_for_this_node(target)?
            && self.pods()?.iter().all(|pod| self.policy.drain.treatment(pod) == Treatment::Stay))
    }

    /// A turn is judged by what it began for, since the reboot that an install calls for has no proof of its own.
    fn is_proven_for_this_node(&self, target: &Target) -> Read<bool> {
        let me = match &self.state.turn {
            Some(turn) => turn.holder.node.clone(),
            None => self.candidate(&Pending::new(target.clone(), self.now.shared()))?,
        };
        Ok(matches!(me.target.proof(), Proof::Set | Proof::Version(_)) && !self.record()?.is_first(&me))
    }
}
