//! Saving the package files that an install replaces, and putting them back. Mirrors soon drop an old version.

use super::{
    Packages,
    inventory::Inventory,
    kernel,
    kernel::Release,
    tools::{Tools, script},
};
use crate::{
    host::{files, systemd::unit_name},
    rollout::{
        job::{Done, JobError, JobResult},
        round::{Role, Scheme, Version, Versions, of_package, roles},
        text::few,
    },
    update::{Advice, Error},
};
use jiff::Timestamp;
use std::path::PathBuf;

const UNDO: &str = "undo";
/// The turn, the versions that it installs, and what was installed before. It is written last, so it says that every file is there.
const BEFORE: &str = "before";

fn is_side_by_side(version: &Version) -> bool {
    roles::is_side_by_side(version.name())
}

impl Packages {
    fn undo_directory(&self) -> PathBuf {
        self.tools.cache().join(UNDO)
    }

    pub(super) async fn forget_old_versions(&self) -> Result<(), Error> {
        if self.undo_directory().exists() {
            let remove = format!(r#"rm -f "$1/{BEFORE}"; rm -rf "$1""#);
            self.tools.output("removing the saved packages", script(&remove, &[&self.undo_directory()])).await?;
        }
        Ok(())
    }

    pub(super) async fn secure_old_versions(
        &self,
        new: &Versions,
        inventory: &Inventory,
        turn: Timestamp,
    ) -> Result<(), Error> {
        let (directory, installed) = (self.undo_directory(), inventory.versions());
        let lines: String = new.iter().map(|version| format!("{}\n", version.line())).collect();
        let before = format!("{turn}\n{lines}\n{}", inventory.0);
        if files::read_text(&directory.join(BEFORE)).ok().flatten().as_ref() == Some(&before) {
            return Ok(());
        }
        self.forget_old_versions().await?;
        self.tools.output("making a directory", script(r#"mkdir -p "$1""#, &[&directory])).await?;
        let old: Versions = new
            .iter()
            .flat_map(|version| of_package(&installed, version))
            .filter(|old| !is_side_by_side(old))
            .cloned()
            .collect();
        if !old.is_empty() {
            let command = self.manager().save_command(&old, &directory);
            self.tools.output("saving the old versions", command).await?;
        }
        let note = PathBuf::from(self.tools.write(UNDO, &before)?);
        let finish = format!(r#"cp "$2" "$1/new"; sync -f "$1/new"; mv "$1/new" "$1/{BEFORE}"; sync "$1""#);
        self.tools.output("saving the old versions", script(&finish, &[&directory, &note])).await.map(drop)
    }

    /// Safe to repeat. A result that is not `Done` says what an admin must do.
    pub async fn undo(&self, turn: Timestamp) -> Result<JobResult, Error> {
        let mut cached = self.survey.lock().await;
        *cached = None;
        let (directory, manager) = (self.undo_directory(), self.manager());
        let saved = files::read_text(&directory.join(BEFORE)).ok().flatten();
        let Some((ours, before)) =
            saved.as_ref().and_then(|text| text.strip_prefix(&format!("{turn}\n"))?.split_once("\n\n"))
        else {
            return Ok(Err(JobError::NotBegun("its old packages could not be saved, so repair them by hand".into())));
        };
        let (ours, before): (Versions, _) =
            (ours.lines().filter_map(Version::parse).collect(), Inventory(before.into()).versions());
        let running = kernel::running(&self.tools.host.places).unwrap_or_default();
        // The kernel that runs needs its modules, and is left to the boot loader.
        let is_running = |version: &Version| {
            let own = Release::of(&running).version;
            is_side_by_side(version) && version.number() == own
                || roles::is_named_after_kernel(version.name()) && version.name().contains(own)
        };
        self.tools.host.systemd.outwait(UNDO).await?;
        let now = manager.inventory().await?.versions();
        let gone = few(before.iter().filter(|old| !is_side_by_side(old) && of_package(&now, old).next().is_none()));
        if !gone.is_empty() {
            return Ok(Err(JobError::NotBegun(format!(
                "{gone} was removed and cannot be put back, so repair its packages by hand"
            ))));
        }
        let is_added = |version: &&Version| is_side_by_side(version) || of_package(&before, version).next().is_none();
        // A shim that has booted may have had the firmware revoke the old shim and the old GRUB.
        let has_booted = !self.has_prepared_in_this_boot(turn);
        let stays = |version: &&Version| has_booted && Role::SignedLoader.is(version.name());
        let staying: Versions = now.intersection(&ours).filter(stays).cloned().collect();
        if !staying.is_empty() {
            tracing::warn!(
                "Keeping {}: once a boot loader has booted, the firmware may refuse the old one",
                few(&staying)
            );
        }
        let ours = &ours - &staying;
        let added: Versions =
            now.intersection(&ours).filter(is_added).filter(|version| !is_running(version)).cloned().collect();
        let command = manager.restore_command(&directory, &added, &staying);
        let ended = self.tools.host.systemd.run(&Tools::changing(UNDO, command)).await?;
        let now = manager.inventory().await?.versions();
        let missing =
            few(before.difference(&now).filter(|old| !is_side_by_side(old) && of_package(&ours, old).next().is_some()));
        if ended.succeeded() && missing.is_empty() {
            return Ok(Ok(Done::Simply));
        }
        let problem = if ended.succeeded() { format!("left out {missing}") } else { ended.exit.to_string() };
        let (unit, files) = (unit_name(UNDO), directory.display());
        Err(format!(
            "restoring its packages {problem}; see `journalctl -u {unit}`, and install the files in {files} by hand"
        )
        .into())
    }

    pub fn undo_advice(&self) -> Option<Advice> {
        let (detail, fix) = match self.scheme {
            Scheme::Dpkg if self.tools.host.places.has("usr/bin/dpkg-repack") => return None,
            Scheme::Dpkg => {
                ("an install can be undone only if the mirror still has the old versions", "install dpkg-repack")
            }
            Scheme::Rpm => {
                ("an install can be undone only if a repository still has the old versions", "use one that keeps them")
            }
        };
        Some(Advice::Warning { detail: detail.into(), fix: fix.into() })
    }
}
