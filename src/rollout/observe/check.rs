//! What the decisions tell a source when it checks for updates.

use super::{Inputs, Memory, Outdated};
use crate::rollout::{
    job::{Check, Installed},
    node::State,
    source::{Offer, Withheld},
    time::{DAY, between},
};
use jiff::Timestamp;

impl Check {
    pub fn new(state: &State, inputs: &Inputs, memory: &Memory, now: Timestamp) -> Self {
        let failed_here = state.local_ban.as_ref().map(|local_ban| &local_ban.update);
        // Just after a start, the offer has not been judged yet.
        let is_unwanted = memory.offer.banned.is_some()
            || state.pending.as_ref().is_some_and(|pending| failed_here == Some(&pending.target.id))
            || memory.offer.outdated == Outdated::ByFollowedPool
            || matches!(inputs.offer, Offer::Withheld(_, Withheld::Doubtful(_)));
        // A reset costs a whole download, and the update server counts it as a failed update.
        let is_first_of_its_day = state.pending.as_ref().zip(state.last_check).is_some_and(|(pending, last)| {
            let day = |at| between(pending.since, at).as_secs() / DAY.as_secs();
            day(last) < day(now)
        });
        let resets = is_unwanted && (inputs.requests.check || is_first_of_its_day)
            || memory.offer.outdated == Outdated::ByEmergency
            || !is_unwanted && matches!(inputs.offer, Offer::Withheld(_, Withheld::Discarded));
        Self {
            banned: memory.offer.banned.iter().chain(failed_here).cloned().collect(),
            retry: state.retry.clone(),
            keep: state.pending.as_ref().filter(|pending| pending.is_kept).map(|pending| pending.target.id.clone()),
            preferred: memory.offer.followed_releases.clone(),
            installed: if resets { Installed::Reset } else { Installed::Keep },
        }
    }
}
