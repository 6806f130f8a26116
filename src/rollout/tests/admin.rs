//! What an admin does to the world in memory.

use super::{
    packages::versions,
    world::{World, bump, change},
};
use crate::rollout::{
    cluster::{Node, Revision},
    names::{NodeName, TargetId, Uid},
    node::{Edit, Maintenance},
    pool::{Emergency, Lease, Progress, Record},
    round::{List, Revert, Unwanted},
    time::{HOUR, after},
};
use jiff::Timestamp;
use std::sync::Arc;

impl World {
    fn steer(&mut self, change: impl FnOnce(&mut Record) -> Vec<NodeName>) {
        let before = self.record().clone();
        let released = change(self.record_mut());
        if *self.record() != before {
            bump(&mut self.lease.revision);
        }
        for host in self.hosts.iter_mut().filter(|host| released.contains(&host.node.name)) {
            host.is_released = true;
            super::world::change(&mut host.node.labels, &Edit::default().mark(None).labels);
            super::world::change(&mut host.node.annotations, &Edit::default().mark(None).annotations);
            bump(&mut host.node.revision);
        }
    }

    /// As `host-upgrader release` does.
    pub fn release(&mut self, index: usize) {
        self.may_lose_proofs = true;
        let node = self.hosts[index].node.clone();
        let holder = node.mark().and_then(Result::ok).map(|mark| mark.holder);
        let holder = holder.or(self.record().holder(&node.name).cloned());
        self.steer(|record| {
            record.release(&node.name, holder.as_ref());
            vec![node.name.clone()]
        });
    }

    pub fn recreate_lease(&mut self) {
        self.may_lose_proofs = true;
        let uid = Uid::new(format!("{}+", self.lease.revision.uid));
        self.lease = Lease::new(Revision { uid, ..self.lease.revision.clone() }, &Default::default());
        bump(&mut self.lease.revision);
    }

    /// As `host-upgrader resume` does.
    pub fn resume(&mut self) {
        let marks = self.hosts.iter().filter(|host| !host.is_deleted).filter_map(|host| host.node.mark()?.ok());
        let failed: Vec<_> = marks.map(|mark| mark.holder).filter(|it| it.progress == Progress::Failed).collect();
        self.steer(|record| record.resume(&failed).1.into_keys().collect());
        for host in self.hosts.iter_mut().filter(|host| host.state.turn.as_ref().is_some_and(|it| it.pool.is_none())) {
            host.inputs.requests.resume = host.state.turn.as_ref().is_some_and(|turn| turn.failure().is_some());
        }
    }

    /// As `host-upgrader expedite` does.
    pub fn expedite(&mut self, since: Timestamp, packages: &[&str]) {
        let (reason, packages) = ("an exploit".into(), packages.iter().map(|&glob| glob.into()).collect());
        Arc::make_mut(&mut self.orders).emergency =
            Some(Emergency { reason, since, until: after(since, 4 * HOUR), packages, nodes: 0 });
        self.was_expedited = true;
    }

    /// As `host-upgrader revert` does. `packages` is empty for the release.
    pub fn revert(&mut self, since: Timestamp, packages: &str) {
        let list = List::new(versions(packages)).unwrap();
        self.lists.iter_mut().for_each(|lists| _ = lists.insert(list.id().clone(), list.clone()));
        let release = Unwanted::Release { id: TargetId::new("new"), label: "new".into() };
        let from = if list.is_empty() { release } else { Unwanted::Packages(list) };
        let order = Revert { reason: "it is slow".into(), since, from };
        self.record_mut().ban_reverted(&order);
        bump(&mut self.lease.revision);
        Arc::make_mut(&mut self.orders).revert = Some(order);
    }

    /// As `host-upgrader maintain` does.
    pub fn maintain(&mut self, index: usize, request: Option<Maintenance>) {
        let node = &mut self.hosts[index].node;
        change(&mut node.annotations, &Edit::default().maintain(request.as_ref()).annotations);
        bump(&mut node.revision);
    }

    /// As `host-upgrader maintain --set-aside` does.
    pub fn set_aside(&mut self, index: usize) -> Option<()> {
        let node = Some(self.hosts[index].node.clone()).filter(Node::is_handed_over)?;
        self.record_mut().release(&node.name, Some(&node.mark()?.ok()?.holder));
        bump(&mut self.lease.revision);
        self.hosts[index].is_released = true;
        Some(())
    }
}
