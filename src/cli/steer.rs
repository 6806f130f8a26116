//! The changes to the record and to marks that commands share.

use super::{Failure, context::NEEDS_ADMIN, output};
use crate::{
    kube::cluster::{Cluster, Effect},
    rollout::{
        names::NodeName,
        node::edit::Edit,
        observe::objects::Node,
        pool::record::{Progress, Record},
    },
};
use jiff::Timestamp;

/// Applies a change to the pool's record, again on each conflict.
pub async fn change_record<T>(cluster: &Cluster, change: impl Fn(&mut Record) -> T) -> Result<T, Failure> {
    for _ in 0..20 {
        let lease = cluster.lease().await?;
        let before =
            lease.record.map_err(|why| Failure::Other(format!("the Lease's record cannot be changed, as {why}")))?;
        let mut record = Record::clone(&before);
        let result = change(&mut record);
        if record == *before {
            return Ok(result);
        }
        match cluster.write_record(&lease.revision, &record, Effect::Real).await {
            Err(error) if error.code() == Some(409) => {}
            Err(error) if error.code() == Some(422) => return Err(Failure::Other(format!("{error}; {NEEDS_ADMIN}"))),
            written => return Ok(written.map(|_| result)?),
        }
    }
    Err(Failure::Other("the Lease keeps changing; try again".into()))
}

/// Clears the mark of a turn that has been released. With a node's credentials another's mark stays, and is ignored.
pub async fn unmark(
    cluster: &Cluster,
    name: &NodeName,
    turn: Option<Timestamp>,
    also: impl Fn(&Node) -> Edit,
) -> Result<(), Failure> {
    while cluster.node.as_ref().is_none_or(|own| own == name) {
        let node = match cluster.node(name).await {
            Err(error) if error.is_missing("nodes") => break,
            node => node?,
        };
        let is_another_turn = matches!(node.mark(), Some(Ok(mark)) if Some(mark.holder.since) != turn);
        let Some(edit) = also(&node).mark(None).against(&node).filter(|_| !is_another_turn) else { break };
        match cluster.edit_node(name, Some(&node.revision), &edit, Effect::Real).await {
            Err(error) if error.code() == Some(409) => {}
            edited => return Ok(edited.map(drop)?),
        }
    }
    Ok(())
}

pub fn warn_if_too_late(node: &Node) {
    if matches!(node.mark(), Some(Ok(mark)) if mark.holder.progress == Progress::Rebooting) {
        output::complain(
            "warning",
            &format!("{} may already have asked to reboot, which cannot be taken back", node.name),
        );
    }
}
