//! What an admin's order to go back means for this node.

use super::{Read, View};
use crate::rollout::{
    node::Pending,
    round::{Held, NOT_OURS, Reason, Revert, Unwanted},
    source::Offers,
    target::{Reversal, Target},
};

impl<'a> View<'a> {
    pub fn revert(&self) -> Read<Option<&'a Revert>> {
        let Some(order) = self.pool_orders()?.and_then(|orders| orders.revert.as_ref()) else { return Ok(None) };
        Ok((self.record()?.has_ban_of(order) && !self.has_reached(order.end())).then_some(order))
    }

    /// This is the revert, or the reboot that it has called for.
    pub fn is_reverting(&self, target: &Target) -> bool {
        self.state.turn.as_ref().map_or(target, |turn| &turn.holder.node.target).is_revert()
    }

    /// No followed pool has a say in it.
    pub fn is_admins_own(&self, target: &Target) -> bool {
        target.is_admins_own() || self.is_reverting(target)
    }

    /// On a host that runs the OS version which its pool is to leave: its turn for that, or why it can have none.
    pub fn release_to_leave(&self) -> Read<Option<Result<Pending, Held>>> {
        let order = if self.identity.source.offers == Offers::Releases { self.revert()? } else { None };
        let Some(order @ Revert { from: Unwanted::Release { id, label }, .. }) = order else { return Ok(None) };
        let running = self.running()?;
        if !running.is(id) {
            return Ok(None);
        }
        let way_back = self.state.replaced.as_ref().and_then(|it| it.way_back(running, self.now.shared()));
        Ok(Some(match way_back.map_or(Some(NOT_OURS.into()), |way_back| way_back.obstacle) {
            None => Ok(Pending::new(order.target(Reversal::Release), order.since)),
            Some(why) => Err(Held::release(label, Reason::CannotGoBack(why))),
        }))
    }
}
