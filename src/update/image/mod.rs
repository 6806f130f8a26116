//! Sources that stage a whole OS image, which a reboot then starts.

mod boot_failure;
mod bootc;
mod engine;
mod ostree;
mod skipping;

use super::{Error, Finding};
use crate::{
    host::{Host, logind::Answer},
    rollout::{
        job::Check,
        names::TargetId,
        source::{Capabilities, Offers, Running},
    },
};
pub use bootc::Bootc;
pub use engine::Engine;
pub use ostree::Ostree;
use tokio::sync::Notify;

pub enum ImageSource {
    Engine(Box<Engine>),
    Ostree(Box<Ostree>),
    Bootc(Box<Bootc>),
}

impl ImageSource {
    pub fn capabilities(&self) -> Capabilities {
        let common = Capabilities { offers: Offers::Releases, ..Capabilities::default() };
        match self {
            Self::Engine(engine) => Capabilities {
                earliest_check: engine::EARLIEST_CHECK,
                can_set_aside: engine.can_set_aside(),
                can_roll_back: engine.can_roll_back(),
                ..common
            },
            Self::Ostree(_) | Self::Bootc(_) => Capabilities { can_roll_back: true, ..common },
        }
    }

    pub async fn running(&self) -> Result<Running, Error> {
        match self {
            Self::Engine(engine) => engine.running(),
            Self::Ostree(ostree) => ostree.running().await,
            Self::Bootc(bootc) => bootc.running().await,
        }
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        match self {
            Self::Engine(engine) => engine.inspect().await,
            Self::Ostree(ostree) => ostree.inspect().await,
            Self::Bootc(bootc) => bootc.inspect().await,
        }
    }

    pub async fn peek(&self) -> Result<Finding, Error> {
        match self {
            Self::Engine(engine) => engine.peek().await,
            Self::Ostree(ostree) => ostree.peek().await,
            Self::Bootc(bootc) => bootc.peek().await,
        }
    }

    pub async fn follow(&self, changed: &Notify) {
        match self {
            Self::Engine(engine) => engine.follow(changed).await,
            Self::Ostree(ostree) => ostree.follow(changed).await,
            Self::Bootc(bootc) => bootc.follow(changed).await,
        }
    }

    pub async fn check(&self, check: &Check) -> Result<(), Error> {
        match self {
            Self::Engine(engine) => engine.check(check.installed).await,
            Self::Ostree(ostree) => ostree.check(check).await,
            Self::Bootc(bootc) => bootc.check(check).await,
        }
    }

    /// Reboots into the release before the one that runs.
    pub async fn roll_back(&self, previous: &TargetId) -> Answer {
        match self {
            Self::Engine(engine) => engine.roll_back().await,
            Self::Ostree(ostree) => ostree.roll_back(previous).await,
            Self::Bootc(bootc) => bootc.roll_back(previous).await,
        }
    }

    /// Keeps every boot from a release that is staged.
    pub async fn discard(&self, release: &TargetId) -> Result<(), Error> {
        match self {
            Self::Engine(engine) => engine.set_aside().await,
            Self::Ostree(ostree) => ostree.discard(release).await,
            Self::Bootc(bootc) => bootc.discard(release).await,
        }
    }

    pub async fn boot_failure(&self, host: &Host) -> Option<String> {
        match self {
            Self::Engine(_) => None,
            Self::Ostree(_) | Self::Bootc(_) => boot_failure::reason(host).await,
        }
    }
}
