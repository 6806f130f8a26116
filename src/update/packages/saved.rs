//! The package files that installs have replaced, kept for an undo and for a revert. Mirrors soon drop an old version, so
//! they are fetched together with the new ones. Only root may read them: a repacked file has the host's own settings in it.

use super::{
    Packages,
    inventory::Inventory,
    kernel, room,
    tools::{Tools, script},
};
use crate::{
    base::clock,
    host::{files, files::children, systemd::Program},
    rollout::{
        round::{List, Version, Versions, WAY_BACK_LASTS, is_kernel, of_package},
        time::{MINUTE, after},
    },
    update::Error,
};
use jiff::Timestamp;
use std::{
    cmp::Reverse,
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

    /// The replaced versions that it has no file of. An old kernel stays installed, and needs none.
    pub fn missing(&self) -> impl Iterator<Item = &Version> {
        let old = self.new.iter().filter(|new| !is_kernel(new.name())).flat_map(|new| of_package(&self.before, new));
        old.filter(|old| self.file_of(old).is_none())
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

    /// Gets what it can of what is not there yet. Returns whether it had anything to get.
    async fn fetch(&self, old: &Versions, directory: &Path) -> Result<bool, Error> {
        let files = package_files(directory);
        let wanted: Versions = old.iter().filter(|version| file_of(&files, version).is_none()).cloned().collect();
        if !wanted.is_empty() {
            let command = self.manager().save_command(&wanted, directory);
            // A mirror that hangs must not hold back a set that is downloaded.
            let program = Program { timeout: Some(10 * MINUTE), ..Tools::program("query", command) };
            self.tools.host.systemd.run(&program).await?;
        }
        Ok(!wanted.is_empty())
    }

    /// Before any slot is held: once for each set, and again after each check.
    pub(super) async fn save_ahead(&self, list: Option<&List>, installed: &Versions) -> Result<(), Error> {
        let id = list.map(|list| list.id().clone());
        if self.saved_for.replace(id.clone()) == id && id.is_some() {
            return Ok(());
        }
        let next = self.tools.cache().join(NEXT);
        let old = if let Some(list) = list { self.replaced_by(list, installed).await? } else { Versions::new() };
        let mut stale = package_files(&next);
        // A set that waits for a round may leave the offer for a while, and the mirror may drop its files meanwhile.
        stale.retain(|file| installed.iter().all(|version| file_of(std::slice::from_ref(file), version).is_none()));
        self.remove_saved(&stale).await?;
        let has_room = disk_of(&self.tools.host.places.root.join("var")).is_some_and(|(_, free)| free >= LEAST_FREE);
        if has_room { self.fetch(&old, &next).await.map(drop) } else { Ok(()) }
    }

    /// Makes this turn's install the last one. Safe to repeat.
    pub(super) async fn save_before(&self, list: &List, inventory: &Inventory, turn: Timestamp) -> Result<(), Error> {
        let (cache, installed) = (self.tools.cache(), inventory.versions());
        let last = cache.join(LAST);
        let known = self.last_saved();
        let is_own = |known: &Saved| known.turn == turn && known.new == **list && known.before == installed;
        if known.as_ref().is_some_and(is_own) {
            return Ok(());
        }
        // One that never took place has nothing to go back from, and may have the very files that are needed now.
        let earlier = known.as_ref().filter(|known| !known.new.is_disjoint(&installed));
        let earlier = earlier.map(|known| cache.join(EARLIER).join(known.turn.as_millisecond().to_string()));
        let keep = match (&earlier, &known) {
            (Some(_), _) => r#"mkdir -p -m 700 "${4%/*}"; rm -rf "$4"; mv "$1" "$4""#,
            (None, Some(known)) if known.new == **list => r#"rm "$1/before""#,
            (None, _) => r#"rm -rf "$1""#,
        };
        let take = r#"mkdir -p "$1"; chmod 700 "$1"; cd "$1""#;
        let fetched = r#"note=$2 kernel=$3; shift 4; [ $# = 0 ] || mv "$@" ."#;
        let ahead = package_files(&cache.join(NEXT));
        let old = list.iter().flat_map(|new| of_package(&installed, new));
        let files = old.filter_map(|old| file_of(&ahead, old)).map(PathBuf::as_path);
        let note = PathBuf::from(self.tools.write(BEFORE, &format!("{turn}\n{}\n{}", list.text(), inventory.0))?);
        let kernel = PathBuf::from(kernel::running(&self.tools.host.places).unwrap_or_default());
        let records = self.manager().records_script();
        let steps = format!(
            r#"{keep}; {take}; {fetched}; {records}; printf %s "$kernel" >{KERNEL}; cp "$note" new; sync -f new; mv new {BEFORE}; sync ."#
        );
        let earlier = earlier.unwrap_or_default();
        self.change_saved(&steps, &[&*last, &note, &kernel, &earlier].into_iter().chain(files).collect::<Vec<_>>())
            .await
    }

    /// One more try for what the last install's undo would lack.
    pub(super) async fn complete_saved(&self, list: &List, installed: &Versions) -> Result<(), Error> {
        let last = self.tools.cache().join(LAST);
        if self.fetch(&self.replaced_by(list, installed).await?, &last).await? {
            self.change_saved(r#"sync -f "$1""#, &[&last]).await?;
        }
        Ok(())
    }

    /// The install of the turn that began then can be undone, as far as the files show.
    pub fn has_saved(&self, turn: Timestamp) -> bool {
        self.last_saved().is_some_and(|saved| saved.turn == turn && saved.missing().next().is_none())
    }

    /// Drops what is too old, and then the oldest files until the rest fit their share and half of the room that is left.
    pub(super) async fn prune_saved(&self) -> Result<(), Error> {
        let all: Vec<_> = self.all_saved().map(|saved| (saved.has_expired(), saved.directory, saved.files)).collect();
        let total: u64 = all.iter().map(|(.., files)| size_of(files)).sum();
        let Some((size, free)) = disk_of(&self.tools.cache()) else { return Ok(()) };
        let mut used = size_of(&package_files(&self.tools.cache().join(NEXT)));
        let (budget, mut unwanted) = ((size / SHARE).min((free + used + total) / 2), Vec::new());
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

    /// A fix goes before the way back from an earlier one. The oldest files go first, and none unless that is enough.
    pub(super) async fn make_room(&self, growth: u64) -> Result<(), Error> {
        let mut shortage = room::shortage_where_we_save(&self.tools.host.places, growth);
        if shortage == 0 {
            return Ok(());
        }
        let mut files = package_files(&self.tools.cache().join(NEXT));
        files.extend(self.all_saved().flat_map(|saved| saved.files));
        let mut unwanted = Vec::new();
        while let Some(file) = files.pop().filter(|_| shortage > 0) {
            shortage = shortage.saturating_sub(size_of(std::slice::from_ref(&file)));
            unwanted.push(file);
        }
        if shortage == 0 { self.remove_saved(&unwanted).await } else { Ok(()) }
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
