//! The facts, and how far each can be trusted. Watches and recent polls are good enough to go on waiting. A decision
//! that would save or change something is made again on fresh reads.

use super::{Fact, Query};
use crate::rollout::{names::NodeName, pool::Lease, time::SECOND};
use std::{collections::BTreeMap, time::Duration};

/// A poll is reused this long while waiting, so that a burst of watch events is not a burst of requests.
const POLL_LIFETIME: Duration = SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Freshness {
    /// What a watch shows will do.
    #[default]
    Cached,
    Fresh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Origin {
    Watch,
    EarlierPass,
    ThisPass,
}

/// The uptimes of a read. The answer was true at some moment between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReadTime {
    pub asked: Duration,
    pub answered: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    known: BTreeMap<Query, (Fact, Origin, ReadTime)>,
    freshness: Freshness,
    /// Those of the last pass, while its polls are kept.
    holders: Vec<NodeName>,
}

fn holders(lease: &Fact) -> Option<Vec<NodeName>> {
    if let Fact::Lease(Lease { record: Ok(record), .. }) = lease { Some(record.holder_names()) } else { None }
}

impl ReadTime {
    pub fn at(uptime: Duration) -> Self {
        Self { asked: uptime, answered: uptime }
    }
}

impl Facts {
    pub fn get(&self, query: &Query) -> Option<&Fact> {
        self.known.get(query).map(|(fact, ..)| fact)
    }

    pub fn has(&self, query: &Query) -> bool {
        self.known.contains_key(query)
    }

    pub fn queries(&self) -> impl Iterator<Item = &Query> {
        self.known.keys()
    }

    pub fn time_of(&self, query: &Query) -> Option<ReadTime> {
        self.known.get(query).map(|(.., time)| *time)
    }

    pub fn begin_pass(&mut self, uptime: Duration) {
        self.freshness = Freshness::Cached;
        self.holders = self.get(&Query::Lease).and_then(holders).unwrap_or_default();
        self.known.retain(|query, (_, origin, time)| {
            *origin = Origin::EarlierPass;
            !query.can_be_watched() && uptime < time.asked + POLL_LIFETIME
        });
    }

    pub fn is_fresh(&self, query: &Query) -> bool {
        self.known.get(query).is_some_and(|(_, origin, _)| *origin == Origin::ThisPass)
    }

    pub fn has_cached(&self) -> bool {
        self.known.values().any(|(_, origin, _)| *origin != Origin::ThisPass)
    }

    pub fn accepts_cached(&self) -> bool {
        self.freshness == Freshness::Cached
    }

    pub fn demand(&mut self, freshness: Freshness) {
        self.freshness = freshness;
        if freshness == Freshness::Fresh {
            self.known.retain(|_, (_, origin, _)| *origin == Origin::ThisPass);
        }
    }

    pub fn forget(&mut self, stale: &[Query]) {
        self.known.retain(|query, _| !stale.contains(query));
    }

    pub fn learn_from_watch(&mut self, query: Query, fact: Fact, uptime: Duration) {
        self.keep(query, fact, Origin::Watch, ReadTime::at(uptime));
    }

    pub fn learn(&mut self, query: Query, fact: Fact, time: ReadTime) {
        self.keep(query, fact, Origin::ThisPass, time);
    }

    fn keep(&mut self, query: Query, fact: Fact, origin: Origin, time: ReadTime) {
        // A poll from before a hand-over shows the last holder still out, which would mean a wait until the next poll.
        if holders(&fact).is_some_and(|holders| holders != self.holders) {
            self.known.retain(|_, (_, origin, _)| *origin != Origin::EarlierPass);
        }
        self.known.insert(query, (fact, origin, time));
    }

    /// For the model checker, which merges states that differ only in what no longer matters.
    #[cfg(test)]
    pub fn retain(&mut self, mut keep: impl FnMut(&Query, &mut Fact) -> bool) {
        self.known.retain(|query, (fact, ..)| keep(query, fact));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::format::decode;
    use std::sync::Arc;

    #[test]
    fn a_poll_is_not_reused_across_a_hand_over() {
        let lease = |record| Fact::Lease(Lease { record: Ok(record), ..Lease::new(Default::default(), &[].into()) });
        let held = || lease(Arc::new(decode(include_str!("../../../tests/formats/record-1.json")).unwrap()));
        let mut facts = Facts::default();
        facts.learn_from_watch(Query::Lease, held(), SECOND);
        facts.learn(Query::Marks, Fact::Nodes(Vec::new()), ReadTime::at(SECOND));
        for (lease, is_reused) in [(held(), true), (lease(Default::default()), false)] {
            facts.begin_pass(SECOND);
            facts.learn_from_watch(Query::Lease, lease, SECOND);
            assert_eq!(facts.has(&Query::Marks), is_reused);
        }
    }
}
