//! This node's place in a cluster, if it has one. Outside a cluster, these reads find nothing and these writes do nothing.

use super::{Action, Flow, Pass, act};
use crate::rollout::{
    cluster::objects::{Node, Pod},
    names::Pool,
    node::edit::Edit,
    observe::freshness::Freshness,
    pool::record::Record,
    status::notice::Notice,
};

impl<'a> Pass<'a> {
    /// A turn ends in the pool it began in, whatever the configuration says by then.
    pub(super) fn pool(&self) -> Option<&'a Pool> {
        self.state.turn.as_ref().map_or(&self.policy.pool, |turn| &turn.pool).as_ref()
    }

    pub(super) fn own_node(&self) -> Flow<Option<&'a Node>> {
        self.pool().map(|_| self.node()).transpose()
    }

    pub(super) fn own_pods(&self) -> Flow<&'a [Pod]> {
        self.pool().map_or(Ok(&[]), |_| self.pods())
    }

    pub(super) fn pool_record(&self) -> Flow<Option<&'a Record>> {
        self.pool().map(|_| self.record()).transpose()
    }

    /// Returns once the Node shows the edit.
    pub(super) fn edit_node(&self, edit: impl FnOnce(Edit, &Node) -> Edit) -> Flow<()> {
        let Some(node) = self.own_node()? else { return Ok(()) };
        match edit(Edit::default(), node).against(node) {
            Some(edit) => act(Action::EditNode { base: node.revision.clone(), edit }),
            None => Ok(()),
        }
    }

    /// Returns once the record shows the change.
    pub(super) fn edit_record(&self, change: impl FnOnce(&mut Record)) -> Flow<()> {
        self.edit_record_saying(None, change)
    }

    pub(super) fn edit_record_saying(&self, notice: Option<Notice>, change: impl FnOnce(&mut Record)) -> Flow<()> {
        let Some(before) = self.pool_record()? else { return Ok(()) };
        let mut record = before.clone();
        change(&mut record);
        if record == *before {
            return Ok(());
        }
        self.write_record(record, notice, Freshness::Fresh)
    }
}
