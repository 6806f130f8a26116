//! What a node between turns keeps up in the pool's record: its bans, and what it has yet to boot.

use crate::rollout::{
    machine::{Flow, Pass, save},
    node::{LocalBan, PoolBans, State},
    observe::Used,
    pool::Record,
    round::{List, of_package},
    source::{Offer, Offers},
    target::Target,
};

impl Pass<'_> {
    /// Every node remembers them, since the one that failed may be gone when the Lease is made again.
    pub fn keep_pool_bans(&self) -> Flow<()> {
        let (Some(pool), Some(record)) = (self.pool(), self.pool_record()?) else { return Ok(()) };
        let lease = self.lease()?.revision.uid.clone();
        if let Some(known) = self.state.pool_bans.as_ref().filter(|known| known.pool == *pool && known.lease != lease) {
            self.edit_record(|record| record.restore_bans(&known.bans, known.bans_lifted))?;
        }
        // A ban that its node may yet lift is kept by that node's mark.
        let lasting = record.failed.iter().filter(|ban| !ban.until_verified || record.is_exempt(&ban.node));
        let bans: Vec<_> = lasting.cloned().collect();
        let pool_bans =
            (!bans.is_empty()).then(|| PoolBans { pool: pool.clone(), lease, bans_lifted: record.bans_lifted, bans });
        if pool_bans == self.state.pool_bans { Ok(()) } else { save(State { pool_bans, ..self.state.clone() }) }
    }

    /// After a move to another pool, it is that pool's admins who lift the ban.
    fn counted_in(&self, ban: LocalBan, record: Option<&Record>) -> LocalBan {
        match record.filter(|_| ban.pool.is_some() && ban.pool.as_ref() != self.pool()) {
            Some(record) => LocalBan { pool: self.pool().cloned(), bans_lifted: record.bans_lifted, ..ban },
            None => ban,
        }
    }

    /// The host has a newer version of one of them.
    fn has_gone_past(&self, failed: &List) -> bool {
        let Offers::Packages(scheme) = self.identity.source.offers else { return false };
        let installed = &self.inputs.choice.installed;
        failed.iter().any(|failed| of_package(installed, failed).any(|own| scheme.is_newer(own, failed)))
    }

    /// A ban lasts until an admin lifts it, even if the Lease is recreated meanwhile.
    pub fn keep_own_ban(&mut self) -> Flow<()> {
        self.used.insert(Used::Retry);
        let Some(local_ban) = &self.state.local_ban else { return Ok(()) };
        let list = local_ban.list.clone().filter(|list| !self.has_gone_past(list));
        let updated = self.counted_in(LocalBan { list, ..local_ban.clone() }, self.pool_record()?);
        let may_return = |ban: &&LocalBan| match &ban.list {
            Some(list) => !self.has_gone_past(list),
            None => !matches!(self.inputs.offer, Offer::Known(_)) || self.inputs.offer.includes(&ban.update),
        };
        let earlier_bans: Vec<_> = self.state.earlier_bans.iter().filter(may_return).cloned().collect();
        if (&updated, &earlier_bans) != (local_ban, &self.state.earlier_bans) && !self.inputs.requests.retry {
            return save(State { local_ban: Some(updated), earlier_bans, ..self.state.clone() });
        }
        if self.inputs.requests.retry
            || self.pool_record()?.is_some_and(|record| record.bans_lifted > local_ban.bans_lifted)
        {
            let last_check = self.state.last_check.filter(|_| self.inputs.offer.has_ready(&local_ban.update));
            let retry = Some(local_ban.update.clone());
            return save(State { local_ban: None, earlier_bans: Vec::new(), retry, last_check, ..self.state.clone() });
        }
        let Some(node) = self.own_node()?.filter(|_| self.inputs.offer.includes(&local_ban.update)) else {
            return Ok(());
        };
        self.edit_record(|record| {
            if record.has_room_for_ban() {
                record.ban(&local_ban.update, &node.name, local_ban.reason.as_deref());
            }
            record.bans_lifted = local_ban.bans_lifted;
        })
    }

    /// After a reboot by hand, no turn is coming that could prove what this node installed. Another node may be first.
    pub fn give_up_unbooted(&self) -> Flow<()> {
        let (node, record) = (self.node()?, self.record()?);
        let Offer::Known(targets) = &self.inputs.offer else { return Ok(()) };
        let will_boot = |target: &Target| !target.is_install() && !self.state.handled.contains(&target.id);
        if targets.iter().any(will_boot) || record.unbooted.iter().all(|unbooted| unbooted.round.node != node.name) {
            return Ok(());
        }
        self.edit_record(|record| drop(record.take_unbooted(&node.name)))
    }
}
