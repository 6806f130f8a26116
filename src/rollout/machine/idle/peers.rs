//! What nodes without a slot do for the pool: clear their own leftovers, report overdue peers, reclaim dead slots.

use crate::rollout::{
    machine::{Flow, Pass},
    node::{BEING_DELETED, ready_in},
    pool::{Holder, stagger},
    source::Offer,
    status::{Topic, Wait},
    time::{after, fraction, show_instant},
    view::SLOW_POLL,
};
use std::time::Duration;

impl Pass<'_> {
    /// A write whose reply was lost can land after its turn has ended.
    pub fn clear_leftovers(&self) -> Flow<()> {
        let node = self.node()?;
        // A failed node that was released and then lost its state has only its cordon to show for that.
        if let Some(problem) = ready_in(node, &self.identity.boot).err().filter(|_| node.cordoned_by_us()) {
            return self.wait(Wait::Health(problem));
        }
        // A package source has no answer while a package is half installed.
        if node.cordoned_by_us() && self.has_packages() && self.inputs.offer == Offer::Unknown {
            return self.wait(Wait::Source);
        }
        // The same goes for one in maintenance, which keeps its cordon until its next turn.
        let stays_out = node.cordoned_by_us() && node.maintenance().is_some();
        self.edit_node(|edit, node| {
            let edit = if stays_out { edit } else { edit.undo(node) };
            edit.label(BEING_DELETED, node.is_being_deleted.then_some("true"))
        })?;
        let record = self.record()?;
        // Every change of the Lease brings every waiter here, and nearly always for nothing.
        if record.holder(&node.name).is_none() && !record.is_exempt(&node.name) {
            return Ok(());
        }
        self.edit_record(|record| {
            match record.holder(&node.name).cloned() {
                Some(former) if former.uid != node.revision.uid => record.reclaim(&former, self.now.shared()),
                Some(_) => record.leave(&node.name),
                None => {}
            }
            if !node.is_down() {
                record.exemptions.retain(|exemption| exemption.name != node.name);
            }
        })
    }

    /// Every idle peer watches for this, and the one whose write goes through says it.
    pub fn report_overdue_peers(&mut self) -> Flow<()> {
        let delay = stagger(self.identity.hash as u16);
        for holder in self.record()?.holders.iter().filter(|holder| !holder.overdue) {
            let Some(due) = holder.due else { continue };
            if self.has_reached(after(due, delay)) {
                let (name, due) = (&holder.node.name, show_instant(due));
                let text = format!(
                    "{name} was due back by {due}, but is still {} for {} and keeps its slot; {}",
                    holder.activity(),
                    holder.node.target,
                    holder.remedy()
                );
                self.edit_record_saying(Some(Topic::PeerOverdue.says(text).about(name)), |record| {
                    record.holder_mut(name).into_iter().for_each(|entry| entry.overdue = true);
                })?;
            }
        }
        Ok(())
    }

    /// After the last node of a rollout nobody is queued. Every idle node does this, so seldom and at its own pace.
    pub fn check_overdue_holders(&mut self) -> Flow<()> {
        let record = self.record()?;
        if !record.holders.iter().any(|holder| holder.overdue) {
            self.view.memory.queue.next_holder_check = None;
            return Ok(());
        }
        self.check_holders(
            self.policy.reclaim_after.max(SLOW_POLL).mul_f64(1.0 + fraction(self.identity.hash as u16) / 2.0),
        )
    }

    /// A slot is reclaimed only on a read that shows its Node deleted or replaced.
    pub fn check_holders(&mut self, every: Duration) -> Flow<()> {
        let holders = &self.record()?.holders;
        if holders.is_empty() {
            self.view.memory.queue.next_holder_check = None;
            return Ok(());
        }
        let latest = self.now.uptime + every;
        let due = *self
            .view
            .memory
            .queue
            .next_holder_check
            .insert(self.memory.queue.next_holder_check.map_or(latest, |due| due.min(latest)));
        if self.has_uptime(due) {
            for holder in holders {
                self.check_on(holder)?;
            }
            self.view.memory.queue.next_holder_check = Some(latest);
            self.wake_within(every);
        }
        Ok(())
    }

    fn check_on(&mut self, holder: &Holder) -> Flow<()> {
        let name = &holder.node.name;
        let marked = self.marked_nodes()?.iter().find(|node| node.name == *name);
        let uid = match marked {
            Some(node) => Some(&node.revision.uid),
            None => self.peer(name)?.as_ref(),
        };
        let missing_since = uid.is_none().then(|| holder.missing_since.unwrap_or(self.now.shared()));
        let cause = match missing_since {
            Some(since) if self.has_reached(after(since, self.policy.reclaim_after)) => "deleted",
            None if uid != Some(&holder.uid) => "replaced",
            Some(_) | None => {
                return self.edit_record(|record| {
                    record.holder_mut(name).into_iter().for_each(|entry| entry.missing_since = missing_since);
                });
            }
        };
        let notice = Topic::SlotReclaimed.says(format!("Reclaimed the slot of {name}, whose Node was {cause}"));
        self.edit_record_saying(Some(notice), |record| record.reclaim(holder, self.now.shared()))
    }
}
