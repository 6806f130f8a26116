//! One daemon per host, by a lock that dies with its process.

use super::{file_lock, files::at, places::Places};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
};
use std::{fs::File, io, path::PathBuf};

pub struct Instance(#[expect(dead_code, reason = "closing the file releases the lock")] File);

fn path(places: &Places) -> PathBuf {
    places.runtime.join("lock")
}

impl Instance {
    /// `None` if another daemon runs.
    pub fn acquire(places: &Places) -> io::Result<Option<Self>> {
        let open = || std::fs::create_dir_all(&places.runtime).and_then(|()| File::create(path(places)));
        let file = open().map_err(|error| at(&path(places), &error))?;
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&file_lock::whole_file())) {
            Ok(_) => Ok(Some(Self(file))),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(errno) => Err(at(&path(places), &errno.into())),
        }
    }

    /// Asks without taking the lock, which could turn a starting daemon away.
    pub fn is_running(places: &Places) -> bool {
        file_lock::is_locked(&path(places)).unwrap_or(false)
    }
}
