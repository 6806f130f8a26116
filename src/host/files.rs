//! Reads with a bound, and writes that leave the old contents or the new, never a mixture.

use crate::base::bounded::read_limited;
use std::{
    fs,
    fs::File,
    io,
    io::Write,
    path::{Path, PathBuf},
    time::SystemTime,
};

pub const TEXT_LIMIT: u64 = 16 << 20;

/// `None` only if there is no such file.
pub fn read_text(path: &Path) -> io::Result<Option<String>> {
    match read_limited(path, TEXT_LIMIT) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes.map_err(|error| at(path, &error))?).into())),
    }
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// None if the directory cannot be read.
pub fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Survives a power cut.
    Synced,
    Volatile,
}

pub fn replace(path: &Path, contents: &str, durability: Durability) -> io::Result<()> {
    replace_with_mode(path, contents, durability, 0o644)
}

/// For scratch files, which may repeat a password from the host's own configuration.
pub fn replace_private(path: &Path, contents: &str) -> io::Result<()> {
    replace_with_mode(path, contents, Durability::Volatile, 0o600)
}

/// The same, for what must outlast a reboot.
pub fn replace_secret(path: &Path, contents: &str) -> io::Result<()> {
    replace_with_mode(path, contents, Durability::Synced, 0o600)
}

fn replace_with_mode(path: &Path, contents: &str, durability: Durability, mode: u32) -> io::Result<()> {
    let directory = path.parent().unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        #[cfg(unix)]
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
        file.as_file_mut().write_all(contents.as_bytes())?;
        if durability == Durability::Synced {
            file.as_file().sync_all()?;
        }
        file.persist(path)?;
        if durability == Durability::Synced { File::open(directory)?.sync_all() } else { Ok(()) }
    };
    write().map_err(|error| at(path, &error))
}

/// Whether there was such a file.
pub fn remove(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).map_err(|error| at(path, &error)),
    }
}

/// Names the file, and not the temporary one beside it.
pub fn at(path: &Path, error: &io::Error) -> io::Error {
    let text = error.to_string();
    io::Error::new(error.kind(), format!("{}: {}", path.display(), text.split(" at path ").next().unwrap_or(&text)))
}

/// The value of a key in a file of `KEY=value` lines.
pub fn setting(text: &str, key: &str) -> Option<String> {
    let value = text.lines().rev().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim().trim_matches(['"', '\'']).into())
}
