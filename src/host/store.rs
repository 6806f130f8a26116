//! The state file and the history: versioned JSON, replaced atomically and synced. One that cannot be read is set
//! aside, never overwritten, and the daemon recovers from its Node.
//!
//! A full disk does not keep a finished turn from freeing its slot. Its history entry waits in memory for room, and a restart
//! makes it again from the state. It is lost only if the daemon stops after the state found room and before the history did.
//!
//! | Beside them | Holds |
//! |---|---|
//! | `commands.json` | The commands that were run on this host |
//! | `shut-down` | From an orderly shutdown to the next start: that the host has not crashed |
//! | `boot-default`, `saved-entry` | The boot loader's own default, while it has ours |
//! | `spare-reused` | That Flatcar's other partition no longer has the old version |
//! | `turn-configuration.json` | During a turn, a copy of the configuration |
//! | `first-seen` | When each version was first seen, for `update.min-age`. Without it they age again |
//!
//! Notes on what was staged in this boot are in the runtime directory.

use super::{
    files::{self, Durability},
    places::Places,
};
use crate::{
    base::clock,
    rollout::{
        format::{Stored, decode, encode},
        node::State,
        status::{Entry, History},
    },
};
use std::{
    io,
    path::{Path, PathBuf},
};

const HISTORY_LENGTH: usize = 100;
/// Across all entries, since the whole history is read at once.
const HISTORY_PACKAGES: usize = 5000;

#[derive(Clone)]
pub struct Store {
    state: PathBuf,
    history: PathBuf,
}

fn read<T: Stored>(path: &Path) -> io::Result<Option<T>> {
    let unreadable = |why| files::at(path, &io::Error::new(io::ErrorKind::InvalidData, why));
    files::read_text(path)?.map(|text| decode(&text).map_err(unreadable)).transpose()
}

/// Says what was wrong and what became of the file.
fn set_aside(path: &Path, error: &io::Error) -> String {
    let aside = path.with_extension(format!("unreadable-{}", clock::wall().as_millisecond()));
    match std::fs::rename(path, &aside) {
        Ok(()) => format!("{error}; it was set aside as {}", aside.display()),
        Err(_) => error.to_string(),
    }
}

impl Store {
    pub fn new(places: &Places) -> Self {
        Self { state: places.state.join("state.json"), history: places.state.join("history.json") }
    }

    pub fn peek(&self) -> io::Result<Option<State>> {
        read(&self.state)
    }

    pub fn load(&self) -> Result<Option<State>, String> {
        self.peek().map_err(|error| set_aside(&self.state, &error))
    }

    pub async fn save(&self, state: &State) -> io::Result<()> {
        write(self.state.clone(), encode(state)).await
    }

    pub fn history(&self) -> io::Result<Vec<Entry>> {
        Ok(self.whole_history()?.entries)
    }

    pub fn whole_history(&self) -> io::Result<History> {
        Ok(read(&self.history)?.unwrap_or_default())
    }

    /// Safe to repeat.
    pub async fn append(&self, entry: Entry) -> io::Result<()> {
        let History { mut entries, is_cut } = self.whole_history().unwrap_or_else(|error| {
            tracing::warn!("Starting a new history: {}", set_aside(&self.history, &error));
            History { entries: Vec::new(), is_cut: true }
        });
        entries.retain(|earlier| earlier.started != entry.started);
        entries.push(entry);
        let count = entries.len();
        entries.drain(..entries.len().saturating_sub(HISTORY_LENGTH));
        while entries.len() > 1 && entries.iter().map(|entry| entry.changes.len()).sum::<usize>() > HISTORY_PACKAGES {
            entries.remove(0);
        }
        let is_cut = is_cut || entries.len() < count;
        write(self.history.clone(), encode(&History { entries, is_cut })).await
    }
}

async fn write(path: PathBuf, text: String) -> io::Result<()> {
    tokio::task::spawn_blocking(move || files::replace(&path, &(text + "\n"), Durability::Synced)).await?
}
