//! An admin's request to take a node out for work by hand.

use super::Edit;
use crate::rollout::{cluster::Node, pool::Holder, target::Target, text::one_line};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

const MAINTAIN: &str = "host-upgrader/maintain";
const MAINTAIN_UNTIL: &str = "host-upgrader/maintain-until";
const MAINTAIN_SINCE: &str = "host-upgrader/maintain-since";

/// Plain annotations on the Node, so that they outlast its disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Maintenance {
    pub reason: String,
    /// After this the node is overdue. It still stays out.
    pub until: Option<Timestamp>,
    /// Tells a request from the one before, whose turn may be about to end.
    pub since: Option<Timestamp>,
}

impl Maintenance {
    pub fn target(&self) -> Target {
        Target::maintenance(self.since, &self.to_string())
    }
}

impl Node {
    pub fn maintenance(&self) -> Option<Maintenance> {
        let reason = self.annotations.get(MAINTAIN).filter(|reason| !reason.eq_ignore_ascii_case("false"))?;
        let time = |key| self.annotations.get(key)?.parse().ok();
        Some(Maintenance { reason: one_line(reason), until: time(MAINTAIN_UNTIL), since: time(MAINTAIN_SINCE) })
    }

    /// It is drained for the request that stands, and will stay so.
    pub fn is_handed_over(&self) -> bool {
        self.handed_over_holder().is_some()
    }

    /// As far as its daemon has seen, no pod has arrived since.
    pub fn is_still_empty(&self) -> bool {
        self.handed_over_holder().is_some_and(|holder| !holder.has_pods)
    }

    fn handed_over_holder(&self) -> Option<Holder> {
        let (holder, request) = (self.mark()?.ok()?.holder, self.maintenance()?);
        (holder.handed_over && holder.node.target.id == request.target().id).then_some(holder)
    }
}

impl Edit {
    /// `None` ends the request.
    pub fn maintain(self, request: Option<&Maintenance>) -> Self {
        let until = request.and_then(|it| it.until).map(|until| format!("{until:.0}"));
        let since = request.and_then(|it| it.since).map(|since| since.to_string());
        self.annotate(MAINTAIN, request.map(|it| it.reason.as_str()))
            .annotate(MAINTAIN_UNTIL, until.as_deref())
            .annotate(MAINTAIN_SINCE, since.as_deref())
    }
}

impl fmt::Display for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("maintenance")?;
        if !["", "true"].contains(&self.reason.as_str()) {
            write!(f, " ({})", self.reason)?;
        }
        Ok(())
    }
}
