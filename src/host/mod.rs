//! This machine: its files, bus, logind and systemd.

pub mod bus;
pub mod file_lock;
pub mod file_watch;
pub mod files;
pub mod http;
pub mod instance;
pub mod logind;
pub mod mounts;
pub mod package_locks;
pub mod places;
pub mod requests;
pub mod signals;
pub mod store;
pub mod systemd;

use crate::rollout::policy::Hook;
use bus::Bus;
use places::Places;
use systemd::Systemd;

#[derive(Clone)]
pub struct Host {
    pub places: Places,
    pub systemd: Systemd,
}

impl Host {
    pub fn new(places: Places) -> Self {
        Self { systemd: Systemd { bus: Bus::new(places.bus_address()), scratch: places.runtime.clone() }, places }
    }

    /// Whoever started it.
    pub async fn running_hook(&self) -> Result<Option<Hook>, bus::Error> {
        for hook in Hook::all() {
            if self.systemd.is_running(hook.name()).await? {
                return Ok(Some(hook));
            }
        }
        Ok(None)
    }
}
