//! Whether a package manager is running, by the locks it takes.

use super::{file_lock::is_locked, places::Places};
use std::io;

const LOCKS: [&str; 8] = [
    "var/lib/dpkg/lock-frontend",
    "var/lib/dpkg/lock",
    "var/lib/apt/lists/lock",
    "var/cache/apt/archives/lock",
    "run/unattended-upgrades.lock",
    "var/lib/rpm/.rpm.lock",
    "usr/lib/sysimage/rpm/.rpm.lock",
    "run/dnf/rpmtransaction.lock",
];
/// dnf 4 writes its pid instead.
const DNF_PID: &str = "var/lib/dnf/rpmdb_lock.pid";

/// Completes "waiting for …".
pub fn holder(places: &Places) -> io::Result<Option<String>> {
    let held = |lock| Ok(Some(format!("a package manager, which holds /{lock}")));
    for lock in LOCKS {
        if is_locked(&places.root.join(lock))? {
            return held(lock);
        }
    }
    let pid = places.read(DNF_PID).and_then(|pid| pid.parse::<u32>().ok());
    if pid.is_some_and(|pid| places.has(&format!("proc/{pid}"))) { held(DNF_PID) } else { Ok(None) }
}
