//! The package files that installs have replaced, kept for an undo and for a revert. Mirrors soon drop an old version, so
//! they are fetched together with the new ones. Only root may read them: a repacked file has the host's own settings in it.

use super::{
    Packages,
    inventory::Inventory,
    kernel,
    tools::{Tools, script},
};
use crate::{
    base::clock,
    host::{files, systemd::Program},
    rollout::{
        round::{List, Version, Versions, WAY_BACK_LASTS, of_package},
        time::{MINUTE, after},
    },
    update::Error,
};
use jiff::Timestamp;
use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
};

/// In the cache: the files for the set that is on offer, those of the last install, and a directory for each earlier one.
const NEXT: &str = "undo-next";
const LAST: &str = "undo";
const EARLIER: &str = "undo-earlier";
/// The turn, the versions that it installs, and what was installed before. It is written last.
const BEFORE: &str = "before";
/// The kernel that ran before the install.
const KERNEL: &str = "kernel";
/// The id of the set that the files are for.
const SET: &str = "set";
/// All saved files together take at most one part in so many of their file system.
const SHARE: u64 = 20;
/// With less room than this, only `health.rollback` has any saved.
const LEAST_FREE: u64 = 1 << 30;

/// What is kept of one install.
pub struct Saved {
    pub directory: PathBuf,
    pub turn: Timestamp,
    pub new: Versions,
    pub before: Versions,
    pub kernel: Option<String>,
    pub files: Vec<PathBuf>,
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn package_files(directory: &Path) -> Vec<PathBuf> {
    children(directory).filter(|file| file.extension().is_some_and(|kind| kind == "deb" || kind == "rpm")).collect()
}

pub fn size_of(files: &[PathBuf]) -> u64 {
    files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

/// The size of a path's file system, and how much of it is free.
fn disk_of(path: &Path) -> Option<(u64, u64)> {
    let disk = nix::sys::statvfs::statvfs(path).ok()?;
    Some((disk.blocks() * disk.fragment_size(), disk.blocks_available() * disk.fragment_size()))
}

fn file_of<'a>(files: &'a [PathBuf], version: &Version) -> Option<&'a PathBuf> {
    let (name, number, architecture) = (version.name(), version.number_without_epoch(), version.architecture());
    let is_it = |file: &str| {
        let is_deb = [architecture, "all"].iter().any(|it| file.ends_with(&format!("{number}_{it}.deb")));
        is_deb && file.starts_with(&format!("{name}_")) || file == format!("{name}-{number}.{architecture}.rpm")
    };
    files.iter().find(|file| file.file_name().is_some_and(|file| is_it(&file.to_string_lossy())))
}

impl Saved {
    fn read(directory: PathBuf) -> Option<Self> {
        let text = files::read_text(&directory.join(BEFORE)).ok()??;
        let (head, before) = text.split_once("\n\n")?;
        let mut lines = head.lines();
        Some(Self {
            turn: lines.next()?.parse().ok()?,
            new: lines.filter_map(Version::parse).collect(),
            before: Inventory(before.into()).versions(),
            kernel: files::read_text(&directory.join(KERNEL)).ok()?,
            files: package_files(&directory),
            directory,
        })
    }

    pub fn file_of(&self, old: &Version) -> Option<&PathBuf> {
        file_of(&self.files, old)
    }

    pub fn has_expired(&self) -> bool {
        after(self.turn, WAY_BACK_LASTS) <= clock::wall()
    }
}

impl Packages {
    pub(super) fn last_saved(&self) -> Option<Saved> {
        Saved::read(self.tools.cache().join(LAST))
    }

    /// The newest first, and read one at a time.
    pub(super) fn all_saved(&self) -> impl Iterator<Item = Saved> {
        let mut earlier: Vec<_> = children(&self.tools.cache().join(EARLIER)).collect();
        earlier.sort_by_key(|directory| Reverse(directory.clone()));
        self.last_saved().into_iter().chain(earlier.into_iter().filter_map(Saved::read))
    }

    async fn change_saved(&self, steps: &str, paths: &[&Path]) -> Result<(), Error> {
        self.tools.output("keeping the replaced packages", script(steps, paths)).await.map(drop)
    }

    /// The installed versions that these would take the place of.
    async fn replaced_by(&self, new: &Versions, installed: &Versions) -> Result<Versions, Error> {
        let side_by_side = self.manager().side_by_side().await?;
        let replacing = new.iter().filter(|version| !side_by_side.contains(version.name()));
        Ok(replacing.flat_map(|version| of_package(installed, version)).cloned().collect())
    }

    /// Gets what it can, and returns the rest.
    async fn fetch(&self, old: Versions, directory: &Path) -> Result<Versions, Error> {
        let missing = |all: &Versions| {
            let files = package_files(directory);
            all.iter().filter(|version| file_of(&files, version).is_none()).cloned().collect::<Versions>()
        };
        let wanted = missing(&old);
        if !wanted.is_empty() {
            let command = self.manager().save_command(&wanted, directory);
            // A mirror that hangs must not hold back a set that is downloaded.
            let program = Program { timeout: Some(10 * MINUTE), ..Tools::program("query", command) };
            self.tools.host.systemd.run(&program).await?;
        }
        Ok(missing(&wanted))
    }

    fn is_next_for(&self, list: &List) -> bool {
        files::read_text(&self.tools.cache().join(NEXT).join(SET)).ok().flatten().as_deref() == Some(&**list.id())
    }

    /// Once for each set, and before any slot is held.
    pub(super) async fn save_ahead(&self, list: Option<&List>, installed: &Versions) -> Result<(), Error> {
        let next = self.tools.cache().join(NEXT);
        let Some(list) = list else { return self.remove_saved(Some(next).filter(|it| it.exists()).as_slice()).await };
        let has_room = disk_of(&self.tools.host.places.root.join("var")).is_some_and(|(_, free)| free >= LEAST_FREE);
        if self.is_next_for(list) || !has_room {
            return Ok(());
        }
        let begin = format!(r#"rm -rf "$1"; mkdir -p -m 700 "$1"; printf %s "$2" >"$1/{SET}""#);
        self.change_saved(&begin, &[&next, Path::new(&**list.id())]).await?;
        self.fetch(self.replaced_by(list, installed).await?, &next).await.map(drop)
    }

    /// Makes this turn's install the last one. Safe to repeat.
    pub(super) async fn save_before(&self, list: &List, inventory: &Inventory, turn: Timestamp) -> Result<(), Error> {
        let (cache, installed) = (self.tools.cache(), inventory.versions());
        let (next, last) = (cache.join(NEXT), cache.join(LAST));
        let known = self.last_saved();
        let is_own = |known: &Saved| known.turn == turn && known.new == **list && known.before == installed;
        if known.as_ref().is_some_and(is_own) {
            return Ok(());
        }
        // One that never took place has nothing to go back from, and may have the very files that are needed now.
        let earlier = known.as_ref().filter(|known| !known.new.is_disjoint(&installed));
        let earlier = earlier.map(|known| cache.join(EARLIER).join(known.turn.as_millisecond().to_string()));
        let keep = match (&earlier, &known) {
            (Some(_), _) => r#"mkdir -p -m 700 "${3%/*}"; rm -rf "$3"; mv "$1" "$3""#,
            (None, Some(known)) if known.new == **list => r#"rm "$1/before""#,
            (None, _) => r#"rm -rf "$1""#,
        };
        let take = r#"mkdir -p "$1"; chmod 700 "$1"; cd "$1""#;
        let fetched = if self.is_next_for(list) { r#"mv "$2"/* .; rmdir "$2""# } else { ":" };
        let note = PathBuf::from(self.tools.write(BEFORE, &format!("{turn}\n{}\n{}", list.text(), inventory.0))?);
        let kernel = PathBuf::from(kernel::running(&self.tools.host.places).unwrap_or_default());
        let records = self.manager().records_script();
        let steps = format!(
            r#"{keep}; {take}; {fetched}; {records}; printf %s "$5" >{KERNEL}; cp "$4" new; sync -f new; mv new {BEFORE}; sync ."#
        );
        self.change_saved(&steps, &[&last, &next, &earlier.unwrap_or_default(), &note, &kernel]).await
    }

    /// One more try for what the last install's undo would lack. Returns what still does.
    pub(super) async fn complete_saved(&self, list: &List, installed: &Versions) -> Result<Versions, Error> {
        let last = self.tools.cache().join(LAST);
        let had = package_files(&last).len();
        let missing = self.fetch(self.replaced_by(list, installed).await?, &last).await?;
        if package_files(&last).len() > had {
            self.change_saved(r#"sync -f "$1""#, &[&last]).await?;
        }
        Ok(missing)
    }

    /// Drops what is too old, and then the oldest files until the rest fit their share and half of the room that is left.
    pub(super) async fn prune_saved(&self) -> Result<(), Error> {
        let all: Vec<_> = self.all_saved().map(|saved| (saved.has_expired(), saved.directory, saved.files)).collect();
        let total: u64 = all.iter().map(|(.., files)| size_of(files)).sum();
        let Some((size, free)) = disk_of(&self.tools.cache()) else { return Ok(()) };
        let (budget, mut used, mut unwanted) = ((size / SHARE).min((free + total) / 2), 0, Vec::new());
        for (has_expired, directory, files) in all {
            used += size_of(&files);
            // Its record stays, so that a revert can say what was not kept.
            unwanted.extend(if has_expired {
                vec![directory]
            } else if used > budget {
                files
            } else {
                Vec::new()
            });
        }
        self.remove_saved(&unwanted).await
    }

    /// A fix goes before the way back from an earlier one.
    pub(super) async fn make_room(&self) -> Result<(), Error> {
        let mut files: Vec<_> = self.all_saved().flat_map(|saved| saved.files).collect();
        files.extend(package_files(&self.tools.cache().join(NEXT)));
        self.remove_saved(&files).await
    }

    async fn remove_saved(&self, paths: &[PathBuf]) -> Result<(), Error> {
        if paths.is_empty() {
            return Ok(());
        }
        self.change_saved(r#"rm -rf "$@""#, &paths.iter().map(PathBuf::as_path).collect::<Vec<_>>()).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_is_found_however_its_program_writes_the_epoch() {
        let files =
            ["a_1%3a2-1_amd64.deb", "a_2-1_i386.deb", "b_2-1_all.deb", "c-2-1.noarch.rpm", "c-libs-2-1.x86_64.rpm"];
        let paths = files.map(Into::into);
        for (line, found) in [
            ("a amd64 1:2-1", Some(0)),
            ("a i386 1:2-1", Some(1)),
            ("b amd64 2-1", Some(2)),
            ("b amd64 3-1", None),
            ("c noarch 1:2-1", Some(3)),
            ("c x86_64 2-1", None),
        ] {
            let version = super::Version::parse(line).unwrap();
            assert_eq!(super::file_of(&paths, &version), found.map(|index| &paths[index]), "{line}");
        }
    }
}
