//! Whether a package manager is running, by the locks it takes.

use super::{file_lock::is_locked, places::Places};
use std::io;

const LOCKS: [&str; 9] = [
    "var/lib/dpkg/lock-frontend",
    "var/lib/dpkg/lock",
    "var/lib/apt/lists/lock",
    "var/cache/apt/archives/lock",
    "run/unattended-upgrades.lock",
    "var/lib/rpm/.rpm.lock",
    "usr/lib/sysimage/rpm/.rpm.lock",
    "run/dnf/rpmtransaction.lock",
    // The only one that dnf 5 holds at its prompt.
    "var/lib/dnf/system-repo.lock",
];
/// These write their pid instead.
const PID_FILES: [&str; 3] = ["var/lib/dnf/rpmdb_lock.pid", "run/zypp.pid", "run/transactional-update.pid"];

/// Completes "waiting for …".
pub fn holder(places: &Places) -> io::Result<Option<String>> {
    let held = |lock| Ok(Some(format!("a package manager, which holds /{lock}")));
    for lock in LOCKS {
        if is_locked(&places.root.join(lock))? {
            return held(lock);
        }
    }
    let is_running = |file: &&str| {
        let pid = places.read(file).and_then(|pid| pid.parse::<u32>().ok());
        pid.is_some_and(|pid| places.has(&format!("proc/{pid}")))
    };
    PID_FILES.into_iter().find(is_running).map_or(Ok(None), held)
}
