//! What the spare partition holds while update_engine says "idle". A reset is no undo: the next boot still starts the
//! installed release, until a new download overwrites it.

use crate::host::{
    files::{self, Durability},
    places::Places,
};
use std::{io, path::PathBuf};

/// Made by Flatcar's post-install step, and left by a reset.
const SENTINEL: &str = "run/reboot-required";
const PREFERENCES: &str = "var/lib/update_engine/prefs";

#[derive(PartialEq, Eq)]
pub enum Spare {
    /// The next boot does not start it.
    Unused,
    /// With its version, if that is known.
    Installed(Option<String>),
}

pub struct Partition {
    places: Places,
    installed: PathBuf,
    overwritten: PathBuf,
    /// Names the install that was set aside. The next one puts the spare partition first again.
    set_aside: PathBuf,
    /// Beside the state: the version that ran when a download last took the spare partition.
    reused: PathBuf,
}

impl Partition {
    pub fn new(places: Places) -> Self {
        let file = |name| places.runtime.join(name);
        Self {
            installed: file("discarded-release"),
            overwritten: file("overwritten-release"),
            set_aside: file("set-aside-release"),
            reused: places.state.join("spare-reused"),
            places,
        }
    }

    /// Tells one install from the next, also if nobody saw it happen.
    pub fn last_install(&self) -> String {
        format!("{:?}", self.places.root.join(SENTINEL).metadata().and_then(|file| file.modified()).ok())
    }

    pub fn note_set_aside(&self, install: &str) -> io::Result<()> {
        files::replace(&self.set_aside, install, Durability::Volatile)
    }

    pub fn is_set_aside(&self) -> bool {
        files::read_text(&self.set_aside).ok().flatten() == Some(self.last_install())
    }

    pub fn note_installed(&self, version: Option<&str>) -> io::Result<()> {
        if let Some(version) = version.filter(|version| self.noted_version().as_deref() != Some(version)) {
            files::replace(&self.installed, version, Durability::Volatile)?;
        }
        files::remove(&self.overwritten).map(drop)
    }

    pub fn note_overwritten(&self) -> io::Result<()> {
        if !self.overwritten.try_exists()? {
            files::replace(&self.overwritten, "", Durability::Volatile)?;
        }
        files::remove(&self.set_aside)?;
        files::remove(&self.installed).map(drop)
    }

    /// It no longer holds what the host ran before the `running` version.
    pub fn note_reused(&self, running: &str) -> io::Result<()> {
        if self.is_noted_as_reused(running) {
            Ok(())
        } else {
            files::replace(&self.reused, running, Durability::Synced)
        }
    }

    fn is_noted_as_reused(&self, running: &str) -> bool {
        files::read_text(&self.reused).ok().flatten().as_deref() == Some(running)
    }

    /// It holds what the host last left it with.
    pub fn is_as_left(&self, running: &str) -> bool {
        !self.is_noted_as_reused(running) && !self.places.has(SENTINEL) && !self.has_unfinished_download()
    }

    pub fn noted_version(&self) -> Option<String> {
        files::read_text(&self.installed).ok()?
    }

    pub fn spare(&self) -> Spare {
        match self.noted_version() {
            _ if self.overwritten.exists() || self.is_set_aside() || self.has_unfinished_download() => Spare::Unused,
            None if !self.places.has(SENTINEL) => Spare::Unused,
            version => Spare::Installed(version),
        }
    }

    /// For a download that began while we did not listen. A finished install clears both.
    fn has_unfinished_download(&self) -> bool {
        let preference = |name| self.places.read(&format!("{PREFERENCES}/{name}")).unwrap_or_default();
        !preference("update-check-response-hash").is_empty()
            || !["", "0"].contains(&&*preference("delta-update-failures"))
    }
}
