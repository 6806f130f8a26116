//! For the model check: a followed pool of one node, and what may become of it.

use super::{
    host::Quality,
    pool::Pool,
    world::{START, World, bump},
};
use crate::rollout::{target::Kind, time::MINUTE};
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Staging {
    Untried,
    Finished,
    Halted,
    NodeDown,
    LeaseLost,
}

fn finished(kind: Kind) -> World {
    let mut pool =
        Pool { world: World::offering(kind, 1, Quality::Good), time: MINUTE, settings: "", stopped: Vec::new() };
    match kind {
        Kind::LivePackages => assert_eq!(pool.installs(0), "nothing"),
        _ => assert_eq!([pool.waits(0), pool.boots(0)], ["reboot", "nothing"]),
    }
    pool.world
}

impl Staging {
    pub fn show_to(self, follower: &mut World) {
        static FINISHED: LazyLock<[World; 2]> = LazyLock::new(|| [Kind::Release, Kind::LivePackages].map(finished));
        let has_packages = follower.hosts[0].packages.is_some();
        let mut there = FINISHED[usize::from(has_packages)].clone();
        let node = there.hosts[0].node.name.clone();
        match self {
            Self::Untried => {
                there = World::offering(if has_packages { Kind::LivePackages } else { Kind::Release }, 1, Quality::Good)
            }
            Self::Finished => {}
            Self::Halted => there.record_mut().halt(&node, "it broke", START),
            Self::NodeDown => there.hosts[0].set_ready(false),
            Self::LeaseLost => there.recreate_lease(),
        }
        (0..self as u8).for_each(|_| bump(&mut there.lease.revision));
        follower.lists.as_mut().unwrap().extend(there.lists.clone().unwrap());
        follower.followed = Some(there.as_followed(&[], START));
    }
}
