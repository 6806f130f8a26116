//! Putting back what this turn's install has replaced, and completing one that a power cut has ended.

use super::{Packages, kernel, kernel::Release, manager::Restore, restart, tools::Tools};
use crate::{
    host::{package_locks, systemd::unit_name},
    rollout::{
        job::{Done, JobError, JobResult},
        round::{List, Role, Scheme, Version, Versions, belongs_to_kernel, is_named_after_kernel, of_package},
        text::few,
        time::SECOND,
    },
    update::{Advice, Error},
};
use jiff::Timestamp;

const UNDO: &str = "undo";
const FINISH: &str = "finish";

impl Packages {
    /// Safe to repeat. A result that is not `Done` says what an admin must do.
    pub async fn undo(&self, turn: Timestamp) -> Result<JobResult, Error> {
        let mut cached = self.survey.lock().await;
        *cached = None;
        let manager = self.manager();
        let not_begun = |why: &str| Ok(Err(JobError::NotBegun(why.into())));
        const NOT_SAVED: &str = "its old packages could not be saved, so repair them by hand";
        let Some(saved) = self.last_saved().filter(|saved| saved.turn == turn) else { return not_begun(NOT_SAVED) };
        self.tools.host.systemd.outwait(UNDO).await?;
        let (now, side_by_side) = (manager.inventory().await?.versions(), manager.side_by_side().await?);
        let is_alone = |version: &&Version| !side_by_side.contains(version.name());
        let gone = few(saved.before.iter().filter(is_alone).filter(|old| of_package(&now, old).next().is_none()));
        if !gone.is_empty() {
            return not_begun(&format!("{gone} was removed and cannot be put back, so repair its packages by hand"));
        }
        // A shim that has booted may have had the firmware revoke the old shim and the old GRUB.
        let has_booted = !self.has_prepared_in_this_boot(turn);
        let stays = |version: &&Version| has_booted && Role::SignedLoader.is(version.name());
        let staying: Versions = now.intersection(&saved.new).filter(stays).cloned().collect();
        let ours = &saved.new - &staying;
        let old: Versions =
            ours.iter().filter(is_alone).flat_map(|new| of_package(&saved.before, new)).cloned().collect();
        let Some(files) = old.iter().map(|old| saved.file_of(old).cloned()).collect() else {
            return not_begun(NOT_SAVED);
        };
        if !staying.is_empty() {
            tracing::warn!(
                "Keeping {}: once a boot loader has booted, the firmware may refuse the old one",
                few(&staying)
            );
        }
        let running = kernel::running(&self.tools.host.places).unwrap_or_default();
        // The kernel that runs needs its modules, and is left to the boot loader.
        let is_running = |version: &Version| {
            belongs_to_kernel(version, &running)
                || is_named_after_kernel(version.name()) && version.name().contains(Release::of(&running).version)
        };
        let is_added = |version: &&Version| !is_alone(version) || of_package(&saved.before, version).next().is_none();
        let removes =
            now.intersection(&ours).filter(is_added).filter(|version| !is_running(version)).cloned().collect();
        let restore = Restore { files, removes, staying, records: vec![saved.directory.clone()], ..Restore::default() };
        let ended = self.tools.host.systemd.run(&Tools::changing(UNDO, manager.restore_command(&restore)?)).await?;
        let missing = few(old.difference(&manager.inventory().await?.versions()));
        if ended.succeeded() && missing.is_empty() {
            restart::after_undo(&self.tools).await.map_err(|why| format!("its packages are restored, but {why}"))?;
            return Ok(Ok(Done::Simply));
        }
        let problem = if ended.succeeded() { format!("left out {missing}") } else { ended.exit.to_string() };
        let (unit, files) = (unit_name(UNDO), saved.directory.display());
        Err(format!(
            "restoring its packages {problem}; see `journalctl -u {unit}`, and install the files in {files} by hand"
        )
        .into())
    }

    /// Fails while a package is only half installed.
    pub async fn audit(&self) -> Result<(), Error> {
        let _alone = self.survey.lock().await;
        self.manager().require_whole().await
    }

    /// It installs nothing but the versions of `list`. Safe to repeat.
    pub async fn finish(&self, list: Option<&List>) -> Result<(), Error> {
        let mut cached = self.survey.lock().await;
        *cached = None;
        let manager = self.manager();
        self.tools.host.systemd.outwait(FINISH).await?;
        // The distribution's own timers often run just after a boot.
        for _ in 0..300 {
            if package_locks::holder(&self.tools.host.places)?.is_none() {
                break;
            }
            tokio::time::sleep(2 * SECOND).await;
        }
        let (nothing, installed) = (Versions::new(), manager.inventory().await?.versions());
        let set = list.map_or(&nothing, |list| list);
        // rpm runs some scripts last, such as the one that puts a kernel in /boot, and does not record that it has.
        let may_lack_scripts = self.scheme == Scheme::Rpm && !set.is_disjoint(&installed);
        if !may_lack_scripts && manager.require_whole().await.is_ok() {
            return Ok(());
        }
        tracing::warn!("Finishing the install that was under way when this host went down");
        let ended = self.tools.host.systemd.run(&Tools::changing(FINISH, manager.finish_command(set).await?)).await?;
        let problem = match manager.require_whole().await {
            Ok(()) if ended.succeeded() => return Ok(()),
            Ok(()) => format!("finishing it {}", ended.exit),
            Err(problem) => problem.to_string(),
        };
        Err(format!("{problem}; see `journalctl -u {}`", unit_name(FINISH)).into())
    }

    pub fn undo_advice(&self) -> Option<Advice> {
        let (detail, fix) = match self.scheme {
            Scheme::Dpkg if self.tools.host.places.has("usr/bin/dpkg-repack") => return None,
            Scheme::Dpkg => {
                ("an install can be undone only if the mirror still has the old versions", "install dpkg-repack")
            }
            Scheme::Rpm => {
                let note = "an install can be undone only if a repository still has the old versions";
                return Some(Advice::Note(note.into()));
            }
        };
        Some(Advice::Warning { detail: detail.into(), fix: fix.into() })
    }
}
