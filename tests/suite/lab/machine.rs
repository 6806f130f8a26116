//! A simulated machine: what its stand-ins share, and what a reboot does to it.

use super::{flatcar::Omaha, ostree::Sysroot, process::Process};
use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};
use tokio::sync::Notify;

pub const OLD: &str = "4400.2.0";
pub const NEW: &str = "4500.1.0";

pub struct Machine {
    pub name: String,
    pub root: PathBuf,
    pub shutdown: Notify,
    inner: Mutex<Inner>,
}

#[derive(Default)]
pub struct Inner {
    pub daemon: Option<Process>,
    pub in_crowd: Option<super::crowd::Member>,
    /// Another build than the one under test.
    pub binary: Option<PathBuf>,
    pub environment: Vec<(&'static str, String)>,
    pub boots: usize,
    pub version: String,
    pub os_release: &'static str,
    /// A guest has a real one.
    pub boot_id: Option<String>,
    /// In seconds. Without it the host has the uptime of the machine that runs the tests.
    pub uptime_at_boot: Option<u32>,
    /// What update_engine is offered, unless the test gives it a server.
    pub available: Option<String>,
    pub omaha: Option<Omaha>,
    /// The release that update_engine has installed.
    pub next_boot: Option<String>,
    /// The one that it ran before the last.
    pub left_behind: Option<String>,
    /// On a host with rpm-ostree.
    pub sysroot: Option<Sysroot>,
    /// What `journalctl` prints.
    pub journal: String,
    pub is_going_down: bool,
    pub is_down: bool,
    pub reboots: Vec<Reboot>,
    /// Method calls that the stand-ins received.
    pub calls: Vec<String>,
    /// Who, and the mode.
    pub inhibitors: Vec<(&'static str, &'static str)>,
    pub boot_time: Duration,
    pub logind: Logind,
    pub update_server_fails: bool,
    /// update_engine and rpm-ostreed keep their names on the bus, and answer nothing.
    pub updater_hangs: bool,
    pub broken_release: Option<String>,
    pub stays_down: bool,
    pub kubelet: Kubelet,
    /// The kubelet's view of its pods, by UID.
    pub pods: BTreeMap<String, serde_json::Value>,
    pub niceness: u8,
    pub is_cordoned: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Logind {
    #[default]
    Obeys,
    /// Before systemd 248.
    LacksFlags,
    AcceptsAndStaysUp,
    Refuses,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kubelet {
    #[default]
    Healthy,
    NotReadyAfterBoot,
    /// The Node keeps the Ready and the boot id of the last boot.
    SilentAfterBoot,
}

/// How things stood when a reboot was requested.
#[derive(Clone, Debug)]
pub struct Reboot {
    pub at: Instant,
    pub back: Option<Instant>,
    pub was_cordoned: bool,
    pub pods: Vec<String>,
}

impl Machine {
    pub fn new(name: String, root: PathBuf) -> Self {
        let inner = Inner {
            version: OLD.into(),
            os_release: "ID=flatcar",
            boot_time: Duration::from_millis(300),
            ..Inner::default()
        };
        let machine = Self { name, root, shutdown: Notify::new(), inner: Mutex::new(inner) };
        machine.write("etc/machine-id", &machine.name);
        machine.boot();
        machine
    }

    pub fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn write(&self, path: &str, contents: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let draft = path.with_file_name(".draft");
        fs::write(&draft, contents).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default()
    }

    pub fn boot_id(&self) -> String {
        let inner = self.lock();
        inner.boot_id.clone().unwrap_or_else(|| format!("{}-boot-{}", self.name, inner.boots))
    }

    /// A second request during a shutdown changes nothing.
    pub fn request_reboot(&self) {
        let mut inner = self.lock();
        if !std::mem::replace(&mut inner.is_going_down, true) {
            let pods = inner.pods.values().map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect();
            let reboot = Reboot { at: Instant::now(), back: None, was_cordoned: inner.is_cordoned, pods };
            inner.reboots.push(reboot);
            self.shutdown.notify_one();
        }
    }

    pub fn boot(&self) {
        self.lock().next_boot.take_if(|_| self.root.join(super::flatcar::SET_ASIDE).exists());
        if self.root.join(super::flatcar::OTHER_IS_FIRST).exists() {
            let mut inner = self.lock();
            inner.next_boot = inner.left_behind.take();
        }
        fs::remove_dir_all(self.root.join("run")).ok();
        fs::create_dir_all(self.root.join("run")).unwrap();
        let mut inner = self.lock();
        if let Some(next) = inner.next_boot.take().filter(|next| Some(next) != inner.broken_release.as_ref()) {
            inner.left_behind = Some(std::mem::replace(&mut inner.version, next));
        }
        if let Some(sysroot) = &mut inner.sysroot {
            let journal = sysroot.boot(self);
            let booted = sysroot.booted().release.clone();
            (inner.version, inner.os_release, inner.journal) = (booted.version, booted.system.os_release(), journal);
        }
        inner.boots += 1;
        (inner.is_going_down, inner.is_down) = (false, false);
        self.write("etc/os-release", &format!("{}\nVERSION=\"{}\"\n", inner.os_release, inner.version));
        drop(inner);
        self.write("proc/sys/kernel/random/boot_id", &self.boot_id());
        if let Some(version) = super::bootc::booted_version(self) {
            self.lock().version = version;
        }
    }
}
