//! Where this host keeps things, and who it is.

use super::files::{at, read_text, setting};
use crate::rollout::{names::BootId, text::stable_hash};
use std::{
    env, io,
    path::{Path, PathBuf},
};

#[derive(Clone, Debug)]
pub struct Places {
    pub root: PathBuf,
    pub state: PathBuf,
    pub runtime: PathBuf,
}

pub struct OsRelease(String);

impl Places {
    pub fn new(root: &Path) -> Self {
        let root = std::path::absolute(root).unwrap_or_else(|_| root.into());
        let directory = |variable, default| env::var_os(variable).map_or_else(|| root.join(default), PathBuf::from);
        let state = directory("STATE_DIRECTORY", "var/lib/host-upgrader");
        Self { state, runtime: directory("RUNTIME_DIRECTORY", "run/host-upgrader"), root }
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).exists()
    }

    pub fn read(&self, path: &str) -> Option<String> {
        Some(read_text(&self.root.join(path)).ok()??.trim().into())
    }

    pub fn boot_id(&self) -> io::Result<BootId> {
        const FILE: &str = "proc/sys/kernel/random/boot_id";
        let id = self.read(FILE).filter(|id| !id.is_empty());
        id.map(BootId::new).ok_or_else(|| at(&self.root.join(FILE), &io::Error::other("cannot read the boot id")))
    }

    /// Includes the host name, since cloned machines often share an id.
    pub fn host_hash(&self) -> u64 {
        stable_hash(&format!("{} {}", self.read("etc/machine-id").unwrap_or_default(), self.host_name()))
    }

    pub fn host_name(&self) -> String {
        self.read("proc/sys/kernel/hostname").unwrap_or_else(|| "this host".into())
    }

    pub fn os_release(&self) -> OsRelease {
        OsRelease(self.read("etc/os-release").or_else(|| self.read("usr/lib/os-release")).unwrap_or_default())
    }

    /// Under another root, this machine's own bus is never the default.
    pub fn bus_address(&self) -> String {
        let socket = self.root.join("run/dbus/system_bus_socket");
        env::var("DBUS_SYSTEM_BUS_ADDRESS").unwrap_or_else(|_| format!("unix:path={}", socket.display()))
    }
}

impl OsRelease {
    pub fn get(&self, key: &str) -> Option<String> {
        setting(&self.0, key).filter(|value| !value.is_empty())
    }

    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).as_deref() == Some(value)
    }
}
