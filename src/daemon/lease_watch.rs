//! A Lease as a waiting node knows it: by every change, or by its last read until the bell rings.

use crate::{
    base::clock,
    kube::{
        error::Error,
        watch::{Mirror, Repair},
    },
    rollout::{
        observe::{BellWatch, Facts, Query},
        pool::{Lease, Level},
    },
};
use std::time::Duration;

pub struct LeaseWatch {
    above: Option<Level>,
    mirror: Mirror<Lease>,
    /// With the uptime at which it must be read again.
    last_read: Option<(Lease, Duration)>,
}

impl LeaseWatch {
    /// Keeps `old` if it hears what is wanted. `lease` is what the wait was decided on.
    pub fn follow(
        old: Option<Self>,
        (query, lease): (&Query, &Lease),
        facts: &Facts,
        bell_watch: Option<&BellWatch>,
        start: impl FnOnce(Option<Level>, Duration) -> Mirror<Lease>,
    ) -> Self {
        let above = bell_watch.and_then(|bell_watch| bell_watch.bells.get(query).copied());
        let known = old.as_ref().and_then(|old| old.last_read.clone());
        let known = known.filter(|(known, _)| known.revision == lease.revision && !facts.is_fresh(query));
        let last_read = bell_watch
            .filter(|_| above.is_some())
            .map(|bell_watch| known.unwrap_or_else(|| (lease.clone(), clock::uptime() + bell_watch.between_reads)));
        // Once its bell has rung, a watch shows every change.
        let has_rung = |old: &Self| old.mirror.items().is_some_and(|items| !items.is_empty());
        // The bell only grows, so whoever listens late misses nothing.
        let delay = bell_watch.filter(|_| above.is_some()).map_or(Duration::ZERO, |bell_watch| bell_watch.listen_delay);
        match old.filter(|old| old.above == above || above.is_none() && has_rung(old)) {
            Some(old) => Self { last_read, ..old },
            None => Self { above, mirror: start(above, delay), last_read },
        }
    }

    /// However old.
    pub fn latest(&self) -> Option<Lease> {
        self.mirror.items().and_then(|mut items| items.pop()).or_else(|| Some(self.last_read.as_ref()?.0.clone()))
    }

    pub async fn repair(&self, which: Repair) -> Result<(), Error> {
        self.mirror.repair(which).await
    }

    /// `None` if it must be read, as when it seems to be gone.
    pub async fn awaited(&self) -> Option<Lease> {
        let is_about_to_listen = self.above.is_some() && self.mirror.is_opening();
        let shown = if is_about_to_listen { None } else { self.mirror.awaited_items().await?.pop() };
        match shown {
            None if self.above.is_some() => {
                self.last_read.as_ref().filter(|(_, until)| clock::uptime() < *until).map(|(lease, _)| lease.clone())
            }
            shown => shown,
        }
    }
}
