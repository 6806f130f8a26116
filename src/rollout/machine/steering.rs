//! What the cluster tells this node from one place: which pool it is in, that pool's policy, and an emergency.

use super::{Flow, Pass, save};
use crate::rollout::{
    node::state::State,
    policy::{
        published::Published,
        waivers::{Request, Waivers},
    },
    pool::{emergency::Emergency, orders::Orders},
    status::wait::Wait,
    target::{Target, Update},
};

impl<'a> Pass<'a> {
    /// The daemon makes its configuration again from what is saved here.
    pub(super) fn follow_pool_label(&mut self) -> Flow<()> {
        let Some(key) = &self.policy.pool_label else { return Ok(()) };
        let labelled_pool = self.node()?.pool_by_label(key);
        if labelled_pool != self.state.labelled_pool {
            // The old pool may be gone, and a place in its queue is only a head start.
            self.memory.forget_queue();
            if self.lease().is_ok() {
                self.leave_queue()?;
            }
            return save(State { labelled_pool, ..self.state.clone() });
        }
        // Going by `rollout.pool` meanwhile could miss the freeze of the pool that was meant.
        labelled_pool.map_or_else(|| self.wait(Wait::PoolLabel(key.clone())), |_| Ok(()))
    }

    /// As above. Returns a wait if this node cannot know what the policy forbids.
    pub(super) fn follow_policy(&self) -> Flow<Option<Wait>> {
        let Some(pool) = self.pool() else { return Ok(None) };
        let published = self.published_policy()?;
        let policy = published.kept_after(self.state.policy.as_ref(), pool);
        if policy != self.state.policy {
            return save(State { policy, ..self.state.clone() });
        }
        let is_blind = policy.filter(|kept| kept.text.is_none() || *published == Published::Forbidden);
        Ok(is_blind.and_then(|kept| kept.mistake).map(Wait::Policy))
    }

    /// One grant covers them and the policy.
    pub(super) fn pool_orders(&self) -> Flow<Option<&'a Orders>> {
        let is_granted = self.pool().is_some() && *self.published_policy()? != Published::Forbidden;
        is_granted.then(|| self.orders()).transpose()
    }

    /// A turn knows only the one that it began under.
    pub(super) fn emergency(&mut self) -> Flow<Option<&'a Emergency>> {
        let of_turn = self.state.turn.as_ref().map(|turn| turn.emergency.as_ref());
        if of_turn == Some(None) {
            return Ok(None);
        }
        let emergency = self.pool_orders()?.and_then(|orders| orders.emergency.as_ref());
        let is_the_turns =
            |emergency: &Emergency| of_turn.flatten().is_none_or(|own| own.packages == emergency.packages);
        Ok(emergency.filter(|emergency| is_the_turns(emergency) && !self.has_reached(emergency.end())))
    }

    pub(super) fn waivers(&mut self, target: &Target) -> Flow<Waivers> {
        let of_pool = self.emergency()?.and_then(|emergency| {
            let request = emergency.request_for(target, &self.inputs.choice);
            // After a restart, the source has yet to say again what was judged when the turn began.
            let judged = if target.is_install() { Request::Expedite } else { Request::RebootForFix };
            request.or(self.state.turn.as_ref().map(|_| judged))
        });
        let of_node = if target.update == Update::Maintenance {
            Some(Request::Maintain)
        } else {
            self.reboot_request()?.map(Request::Reboot)
        };
        Ok(Waivers { of_node, of_pool })
    }
}
