//! What admins tell this node through the cluster: the policy, an emergency and requests.

use super::{Read, View};
use crate::rollout::{
    cluster::Node,
    node::{Maintenance, Turn},
    policy::{Published, Request, Timing, Waivers},
    pool::{Emergency, Orders},
    status::Wait,
    target::{Target, Update},
};

impl<'a> View<'a> {
    /// This node cannot know what the pool's policy forbids.
    pub fn unusable_policy(&self) -> Read<Option<Wait>> {
        let Some(pool) = self.pool() else { return Ok(None) };
        let published = self.published_policy()?;
        let policy = published.kept_after(self.state.policy.as_ref(), pool);
        let blind = policy.filter(|kept| kept.text.is_none() || *published == Published::Forbidden);
        Ok(blind.and_then(|kept| kept.mistake).map(Wait::Policy))
    }

    /// One grant covers them and the policy.
    pub fn pool_orders(&self) -> Read<Option<&'a Orders>> {
        let is_granted = self.pool().is_some() && *self.published_policy()? != Published::Forbidden;
        is_granted.then(|| self.orders()).transpose()
    }

    /// A turn knows only the one that it began under.
    pub fn emergency(&self) -> Read<Option<&'a Emergency>> {
        let of_turn = self.state.turn.as_ref().map(|turn| turn.emergency.as_ref());
        if of_turn == Some(None) {
            return Ok(None);
        }
        let emergency = self.pool_orders()?.and_then(|orders| orders.emergency.as_ref());
        let is_the_turns =
            |emergency: &Emergency| of_turn.flatten().is_none_or(|own| own.packages == emergency.packages);
        Ok(emergency.filter(|emergency| is_the_turns(emergency) && !self.has_reached(emergency.end())))
    }

    pub fn waivers(&self, target: &Target) -> Read<Waivers> {
        let of_pool = self.emergency()?.and_then(|emergency| {
            let request = emergency.request_for(target, &self.inputs.choice);
            // After a restart, the source has yet to say again what was judged when the turn began.
            let judged = if target.is_install() { Request::Expedite } else { Request::RebootForFix };
            request.or(self.state.turn.as_ref().map(|_| judged))
        });
        let of_pool = if self.is_reverting(target) { Some(Request::Revert) } else { of_pool };
        let of_node = if target.update == Update::Maintenance {
            Some(Request::Maintain)
        } else {
            self.reboot_request()?.map(Request::Reboot)
        };
        Ok(Waivers { of_node, of_pool })
    }

    pub fn reboot_request(&self) -> Read<Option<Timing>> {
        let annotated = self.own_node()?.and_then(Node::reboot_request);
        Ok(annotated.or(self.inputs.requests.reboot))
    }

    pub fn maintenance(&self) -> Read<Option<Maintenance>> {
        Ok(self.own_node()?.and_then(Node::maintenance))
    }

    /// The request that this turn is for, while it stands.
    pub fn maintenance_of(&self, turn: &Turn) -> Read<Option<Maintenance>> {
        Ok(self.maintenance()?.filter(|request| request.target().id == turn.work.id))
    }
}
