//! Which releases no boot may start, for the sources that stage them locked.

use crate::{
    host::{
        files::{self, Durability},
        places::Places,
    },
    rollout::{
        job::Check,
        round::Rules,
        source::{Offer, Withheld},
        target::{Kind, Target},
    },
};
use std::{io, path::PathBuf};

pub struct Skipping {
    pub rules: Rules,
    /// The banned release that would be staged otherwise. It may be lost, since the decisions keep bans by themselves.
    discarded: PathBuf,
}

impl Skipping {
    pub fn new(places: &Places, rules: Rules) -> Self {
        Self { rules, discarded: places.state.join("discarded-deployment.json") }
    }

    pub fn is_refused(&self, target: &Target, check: &Check) -> bool {
        check.banned.contains(&target.id) || self.rules.against_release(target).is_some()
    }

    /// A release that is on the disk and does not run was rolled back from, perhaps by an admin.
    pub fn must_skip(&self, target: &Target, has_left_it: bool, check: &Check) -> bool {
        self.is_refused(target, check) || has_left_it && check.retry.as_ref() != Some(&target.id)
    }

    pub fn discarded(&self) -> Option<Target> {
        serde_json::from_str(&files::read_text(&self.discarded).ok()??).ok()
    }

    pub fn set_discarded(&self, target: Option<&Target>) -> io::Result<()> {
        match target {
            Some(target) => files::replace(&self.discarded, &serde_json::to_string(target)?, Durability::Volatile),
            None => files::remove(&self.discarded).map(drop),
        }
    }

    /// `left` is a newer release that the host has gone back from.
    pub fn offer(&self, pending: Vec<Target>, left: Option<Target>, runs: impl Fn(&Target) -> bool) -> Offer {
        match (self.discarded().filter(|target| !runs(target)), left) {
            _ if !pending.is_empty() => Offer::Known(pending),
            (Some(target), _) => Offer::Withheld(target, Withheld::Discarded),
            // Only a check can bring it back, and a check stages locked.
            (None, Some(left)) => {
                Offer::Withheld(Target::new(Kind::LockedRelease, &*left.id, &left.label), Withheld::RolledBack)
            }
            (None, None) => Offer::Known(pending),
        }
    }
}

pub fn noting(error: io::Error) -> String {
    format!("cannot keep track of what is staged: {error}")
}
