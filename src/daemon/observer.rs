//! Keeps the facts, and how far each can be trusted.

use crate::{
    base::clock,
    rollout::{
        names::NodeName,
        observe::facts::{Fact, Facts, Query},
        pool::record::Lease,
        time::SECOND,
    },
};
use std::{collections::BTreeMap, time::Duration};

/// A poll is reused this long while waiting, so that a burst of watch events is not a burst of requests.
const POLL_LIFETIME: Duration = SECOND;
/// The age past which a read no longer counts as a last look.
const LAST_LOOK_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Freshness {
    /// What a watch shows will do.
    #[default]
    Cached,
    Fresh,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Watch,
    EarlierPass(Duration),
    /// With the uptime at which it was asked for.
    ThisPass(Duration),
}

#[derive(Default)]
pub struct Observer {
    facts: Facts,
    origins: BTreeMap<Query, Origin>,
    standard: Freshness,
    holders: Vec<NodeName>,
}

impl Observer {
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn has(&self, query: &Query) -> bool {
        self.facts.contains_key(query)
    }

    fn retain(&mut self, keep: impl Fn(&Query, Origin) -> bool) {
        self.origins.retain(|query, origin| keep(query, *origin));
        self.facts.retain(|query, _| self.origins.contains_key(query));
    }

    pub fn begin_pass(&mut self) {
        self.standard = Freshness::Cached;
        for origin in self.origins.values_mut() {
            if let Origin::ThisPass(asked) = *origin {
                *origin = Origin::EarlierPass(asked);
            }
        }
        let now = clock::uptime();
        self.retain(|query, origin| {
            !matches!(query, Query::Lease | Query::Node | Query::Pods)
                && matches!(origin, Origin::EarlierPass(asked) if now < asked + POLL_LIFETIME)
        });
    }

    pub fn has_cached(&self) -> bool {
        self.origins.values().any(|origin| !matches!(origin, Origin::ThisPass(_)))
    }

    pub fn demand(&mut self, standard: Freshness) {
        self.standard = standard;
        if standard == Freshness::Fresh {
            self.retain(|_, origin| matches!(origin, Origin::ThisPass(_)));
        }
    }

    pub fn forget(&mut self, stale: &[Query]) {
        self.retain(|query, _| !stale.contains(query));
    }

    pub fn forget_all(&mut self) {
        self.retain(|_, _| false);
    }

    /// Forgets what is too old to reboot on, as after a stall. Returns whether everything was recent.
    pub fn confirm_last_look(&mut self) -> bool {
        let (before, now) = (self.facts.len(), clock::uptime());
        self.retain(|query, origin| {
            let decisive = matches!(query, Query::Lease | Query::Node | Query::Pods | Query::Blockers);
            !decisive || matches!(origin, Origin::ThisPass(asked) if now < asked + LAST_LOOK_LIFETIME)
        });
        self.facts.len() == before
    }

    pub fn accepts_cached(&self) -> bool {
        self.standard == Freshness::Cached
    }

    pub fn read_cached(&mut self, query: Query, fact: Fact) {
        self.keep(query, fact, Origin::Watch);
    }

    pub fn learn(&mut self, query: Query, fact: Fact, asked: Duration) {
        self.keep(query, fact, Origin::ThisPass(asked));
    }

    fn keep(&mut self, query: Query, fact: Fact, origin: Origin) {
        // A poll from before a hand-over shows the last holder still out, which would mean a wait until the next poll.
        if let Fact::Lease(Lease { record: Ok(record), .. }) = &fact
            && self.holders != record.holder_names()
        {
            self.holders = record.holder_names();
            self.retain(|_, origin| !matches!(origin, Origin::EarlierPass(_)));
        }
        self.origins.insert(query.clone(), origin);
        self.facts.insert(query, fact);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::{format::decode, time::MINUTE};

    #[test]
    fn a_poll_is_not_reused_across_a_hand_over() {
        let lease = |record| Fact::Lease(Lease { revision: Default::default(), record: Ok(record), pause: None });
        let held = || lease(decode(include_str!("../../tests/formats/record-1.json")).unwrap());
        let mut observer = Observer::default();
        observer.read_cached(Query::Lease, held());
        observer.learn(Query::Marks, Fact::Nodes(Vec::new()), clock::uptime() + MINUTE);
        for (lease, is_reused) in [(held(), true), (lease(Default::default()), false)] {
            observer.begin_pass();
            observer.read_cached(Query::Lease, lease);
            assert_eq!(observer.has(&Query::Marks), is_reused);
        }
    }
}
