//! Whether a package manager is running. Theirs are fcntl locks: `flock` does not see them, and a file's existence
//! means nothing.

use super::{files::at, places::Places};
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};
use std::{fs::File, io, path::Path};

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

pub(super) fn whole_file() -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}

pub(super) fn is_locked(path: &Path) -> io::Result<bool> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        file => file.map_err(|error| at(path, &error))?,
    };
    let mut lock = whole_file();
    fcntl(&file, FcntlArg::F_GETLK(&mut lock)).map_err(|errno| at(path, &errno.into()))?;
    Ok(i32::from(lock.l_type) != libc::F_UNLCK)
}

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
