//! This machine: its files, bus, logind and systemd.

#[cfg(target_os = "linux")]
pub mod bus;
#[cfg(target_os = "linux")]
pub mod file_lock;
#[cfg(target_os = "linux")]
pub mod file_watch;
pub mod files;
#[cfg(target_os = "linux")]
pub mod http;
#[cfg(target_os = "linux")]
pub mod instance;
#[cfg(target_os = "linux")]
pub mod logind;
#[cfg(target_os = "linux")]
pub mod mounts;
#[cfg(target_os = "linux")]
pub mod package_locks;
pub mod places;
pub mod requests;
#[cfg(target_os = "linux")]
pub mod signals;
pub mod store;
#[cfg(target_os = "linux")]
pub mod systemd;

#[cfg(target_os = "linux")]
use {crate::rollout::policy::Hook, bus::Bus, places::Places, systemd::Systemd};

#[cfg(target_os = "linux")]
#[derive(Clone)]
pub struct Host {
    pub places: Places,
    pub systemd: Systemd,
}

#[cfg(target_os = "linux")]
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
