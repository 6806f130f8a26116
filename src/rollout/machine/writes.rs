//! Changes to the Node, the record and the kept policy. Outside a cluster, they do nothing.

use super::{Action, Flow, Pass, act, save};
use crate::rollout::{
    cluster::{Node, Role},
    format,
    node::{Edit, STATIC_PODS, State, StaticPods},
    observe::Freshness,
    pool::{Pause, Record, pause, stagger},
    status::Notice,
    time::after,
};

impl Pass<'_> {
    /// Returns once the Node shows the edit.
    pub fn edit_node(&self, edit: impl FnOnce(Edit, &Node) -> Edit) -> Flow<()> {
        let Some(node) = self.own_node()? else { return Ok(()) };
        match edit(Edit::default(), node).against(node) {
            Some(edit) => act(Action::EditNode { base: node.revision.clone(), edit }),
            None => Ok(()),
        }
    }

    /// Returns once the record shows the change.
    pub fn edit_record(&self, change: impl FnOnce(&mut Record)) -> Flow<()> {
        self.edit_record_saying(None, change)
    }

    pub fn edit_record_saying(&self, notice: Option<Notice>, change: impl FnOnce(&mut Record)) -> Flow<()> {
        let Some(before) = self.pool_record()? else { return Ok(()) };
        let mut record = before.clone();
        change(&mut record);
        if record == *before {
            return Ok(());
        }
        self.write_record(record, notice, Freshness::Fresh)
    }

    pub fn write_record<T>(&self, mut record: Record, notice: Option<Notice>, basis: Freshness) -> Flow<T> {
        let lease = self.lease()?;
        record.update_bell(lease.pause.as_ref(), self.now.shared());
        act(Action::WriteRecord { base: lease.revision.clone(), record: record.into(), notice, basis })
    }

    /// Returns once the state keeps the pool's policy. The daemon makes its configuration again from that.
    pub fn follow_policy(&self) -> Flow<()> {
        let Some(pool) = self.pool() else { return Ok(()) };
        let policy = self.published_policy()?.kept_after(self.state.policy.as_ref(), pool);
        if policy == self.state.policy { Ok(()) } else { save(State { policy, ..self.state.clone() }) }
    }

    /// An end that stayed after its time would void the next pause that is set by annotation.
    pub fn clear_ended_pauses(&mut self) -> Flow<()> {
        let Some(node) = self.own_node()? else { return Ok(()) };
        if pause::end(&node.annotations).is_some_and(|end| self.has_reached(end)) {
            let annotations = pause::after_its_end(Pause::read(&node.annotations).as_ref());
            self.edit_node(|_, _| Edit { annotations, ..Edit::default() })?;
        }
        let (lease, delay) = (self.lease()?, stagger(self.identity.hash as u16));
        if lease.pause_end.is_some_and(|end| self.has_reached(after(end, delay))) {
            let annotations = pause::after_its_end(lease.pause.as_ref());
            return act(Action::AnnotateLease { base: lease.revision.clone(), annotations });
        }
        Ok(())
    }

    /// The other nodes of the control plane may not read this one's pods.
    pub fn publish_static_pods(&self) -> Flow<()> {
        let Some(node) = self.own_node()? else { return Ok(()) };
        let word = match node.role() {
            Role::ControlPlane => Some(format::encode(&StaticPods::new(self.pods()?, &self.identity.boot))),
            Role::Worker => None,
        };
        self.edit_node(|edit, _| edit.annotate(STATIC_PODS, word.as_deref()))
    }
}
