//! The install itself. It outlives the daemon, and is judged by what it has changed.

use super::{
    CHANGED, Packages, Surveyed, inventory::Inventory, manager::Purpose, reboot, restart, room, saved::Saved,
    tools::Tools,
};
use crate::{
    base::secret::without_secrets,
    host::{
        files,
        systemd::{Exit, Systemd, unit_name},
    },
    rollout::{
        job::{Done, Install, JobError, JobResult},
        round::{Change, List, Versions, is_kernel},
        source::BootOrder,
        text::{few, one_line},
    },
    update::{Error, boot, packages::tools::words},
};
use jiff::Timestamp;
use std::time::SystemTime;

pub const INSTALL: &str = "install";
/// Names the turn that started the install.
const INSTALL_OWNER: &str = "install-owner";
/// Names the turn that has begun to restart services on the drained node.
const RESTART_OWNER: &str = "restart-owner";
const INSTALL_LIST: &str = "install-list";
/// The ids of the reboots that were due before a revert.
const REBOOTS_BEFORE: &str = "reboots-before";
const INVENTORY: &str = "inventory";

/// An install that needs only to be started.
pub struct Prepared {
    command: Vec<String>,
    database_changed: Option<SystemTime>,
    /// The kernel to make the default first, since the command removes the one that runs.
    old_kernel: Option<String>,
}

impl Packages {
    pub async fn prepare(&self, install: &Install) -> Result<(), Error> {
        let mut cached = self.survey.lock().await;
        self.tools.host.systemd.outwait(INSTALL).await?;
        self.tools.write(INSTALL_OWNER, &install.turn.to_string())?;
        self.tools.require_locks()?;
        let surveyed = cached.as_ref().filter(|surveyed| self.still_holds(surveyed)).ok_or(CHANGED)?;
        let inventory = self.manager().inventory().await?;
        self.tools.write(INVENTORY, &inventory.0)?;
        restart::forget(&self.tools)?;
        let prepared = match surveyed.revert.as_ref().filter(|planned| planned.target.id == install.target.id) {
            Some(planned) => {
                self.note_expected(&planned.retreat.restores)?;
                let due = reboot::targets(&self.tools, &surveyed.reboots)?;
                self.tools.write(REBOOTS_BEFORE, &due.iter().map(|it| format!("{}\n", it.id)).collect::<String>())?;
                self.prepare_revert(planned).await.map(|command| (command, planned.old_kernel.clone()))
            }
            None => self.prepare_upgrade(install, surveyed, &inventory).await.map(|command| (command, None)),
        };
        let (command, old_kernel) = prepared.inspect_err(|_| *cached = None)?;
        self.prepared.set(Some(Prepared { command, database_changed: self.database_changed(), old_kernel }));
        Ok(())
    }

    fn note_expected(&self, versions: &Versions) -> Result<(), Error> {
        let list = List::new(versions.clone()).map_err(|why| why.to_string())?;
        self.tools.write(INSTALL_LIST, &list.text()).map(drop)
    }

    /// Returns the command.
    async fn prepare_upgrade(
        &self,
        install: &Install,
        surveyed: &Surveyed,
        inventory: &Inventory,
    ) -> Result<Vec<String>, Error> {
        let (Install { target, turn, keeps_way_back }, manager) = (install, self.manager());
        let chosen = surveyed.survey.plan.as_ref().zip(surveyed.survey.choice.list.as_ref());
        let (plan, list) = chosen.filter(|(_, list)| *list.id() == target.id).ok_or(CHANGED)?;
        // Someone may have cleaned the cache, and then the install would fail.
        let download = self.tools.output("downloading packages", manager.command(plan, Purpose::Download)?).await?;
        if manager.simulate(plan).await? != plan.versions {
            return Err(CHANGED.into());
        }
        self.note_expected(list)?;
        let no_room = || room::problem(&self.tools.host.places, list, room::growth(&download));
        no_room().map_or(Ok(()), Err)?;
        let mut lack = self.save_before(list, inventory, *turn).await.err().map(|error| error.to_string());
        if *keeps_way_back && lack.is_none() {
            self.complete_saved(list, &inventory.versions()).await?;
            self.make_room(room::growth(&download)).await?;
            no_room().map_or(Ok(()), Err)?;
        }
        let missing = few(self.last_saved().iter().flat_map(Saved::missing));
        lack = lack.or((!missing.is_empty()).then(|| format!("no file of {missing} could be kept")));
        lack.inspect(|why| tracing::warn!("Installing {target} cannot be undone: {why}"));
        self.keep_running_kernel(install).await?;
        manager.command(plan, Purpose::Install)
    }

    fn expected(&self) -> Option<List> {
        List::parse(&self.tools.note(INSTALL_LIST)?).ok()
    }

    /// A kernel package makes itself the default. Some menus can be kept from that, and the rest are put right afterwards.
    async fn keep_running_kernel(&self, install: &Install) -> Result<(), Error> {
        let has_kernel = self.expected().is_some_and(|list| list.iter().any(|version| is_kernel(version.name())));
        if install.keeps_way_back && has_kernel && !install.target.is_revert() {
            boot::order(&self.tools.host, BootOrder::Running).await?;
        }
        Ok(())
    }

    pub(super) fn has_prepared_in_this_boot(&self, turn: Timestamp) -> bool {
        self.tools.note(INSTALL_OWNER) == Some(turn.to_string())
    }

    async fn begin_install(&self) -> Result<(), Error> {
        let prepared = self.prepared.take().filter(|prepared| prepared.database_changed == self.database_changed());
        let Prepared { command, old_kernel, .. } = prepared.ok_or(CHANGED)?;
        self.tools.require_locks()?;
        if let Some(release) = old_kernel {
            // A power cut must not find the default half removed.
            boot::prefer(&self.tools.host, &release).await?;
        }
        Ok(self.tools.host.systemd.start(&Tools::changing(INSTALL, command)).await?)
    }

    /// Attaches to an install that an earlier daemon started, as after upgrading our own package. The unit is left for
    /// `forget_install`, so that a daemon that dies before saving the result finds it again.
    pub async fn install(&self, install: &Install) -> JobResult {
        let &Install { ref target, turn, .. } = install;
        let mut cached = self.survey.lock().await;
        *cached = None;
        self.guide.take();
        let systemd = &self.tools.host.systemd;
        if !has_install(systemd, turn).await.map_err(|error| Error::Busy(error.to_string()))?
            && let Err(error) = self.begin_install().await
            && !has_install(systemd, turn).await.unwrap_or(true)
        {
            return Err(JobError::NotBegun(error.to_string()));
        }
        let exit = systemd.await_exit(INSTALL).await.map_err(Error::from)?;
        // From here only what the package manager did may fail the node. What else goes wrong, the next survey reports.
        self.keep_running_kernel(install).await.ok();
        let inventories = self.tools.note(INVENTORY).map(Inventory).zip(self.manager().inventory().await.ok());
        let problem = |what: String| format!("installing {target} {what}; see `journalctl -u {}`", unit_name(INSTALL));
        if exit != Exit::Code(0) {
            let is_unchanged = inventories.is_some_and(|(before, after)| before == after) && !self.has_run_scripts();
            let problem = problem(format!("{exit}{}", self.last_words().await.unwrap_or_default()));
            return Err(if is_unchanged { JobError::NotBegun(problem) } else { JobError::Failed(problem) });
        }
        if let Some(mismatch) = inventories.as_ref().and_then(|(before, after)| self.mismatch(before, after)) {
            return Err(JobError::Failed(problem(mismatch)));
        }
        let (mut changed, changes): (_, Vec<Change>) = inventories
            .map(|(before, after)| (after.new_since(&before), after.changes_since(&before)))
            .unwrap_or_default();
        if target.is_revert() {
            let removed = changes.iter().filter(|change| change.after.is_none());
            Vec::extend(&mut changed, removed.map(|change| format!("{} (removed)", change.name)));
            reboot::note_revert(&self.tools, &changes).ok();
        }
        let restarted = restart::after_install(&self.tools).await;
        let (restarted, stale) =
            restarted.map_err(|why| JobError::Failed(one_line(&format!("after installing {target}, {why}"))))?;
        reboot::note_install(&self.tools, &changed, stale.clone()).ok();
        let asked = reboot::ask(self.manager(), stale).await.unwrap_or_default();
        let mut reboot = reboot::targets(&self.tools, &asked).unwrap_or_default();
        if target.is_revert() {
            reboot = reboot::after_revert(&self.tools, reboot, &self.tools.note(REBOOTS_BEFORE).unwrap_or_default());
        }
        Ok(Done::Installed { changed, changes, restarted, reboot })
    }

    pub fn has_restarted(&self, turn: Timestamp) -> bool {
        self.tools.note(RESTART_OWNER) == Some(turn.to_string())
    }

    pub async fn restart(&self, turn: Timestamp) -> JobResult {
        let mut cached = self.survey.lock().await;
        *cached = None;
        self.tools.write(RESTART_OWNER, &turn.to_string()).map_err(|error| JobError::NotBegun(error.to_string()))?;
        reboot::restart_drained(self.manager()).await
    }

    /// The lines of a failed install that best say why, so that nobody has to log in to read them.
    async fn last_words(&self) -> Option<String> {
        let command = format!(
            "journalctl --identifier host-upgrader-{INSTALL} --boot --lines 40 --output cat --no-pager --quiet"
        );
        let output = self.tools.output("reading the journal", words(&command)).await.ok()?;
        let lines = || output.lines().map(str::trim).filter(|line| !line.is_empty());
        let is_error = |line: &&str| {
            line.starts_with("E: ") || ["error", "failed"].iter().any(|word| line.to_lowercase().contains(word))
        };
        // apt ends every failure with these.
        let says_nothing = |line: &&str| {
            ["Errors were encountered", "needrestart is being skipped", "E: Sub-process"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let mut chosen: Vec<_> = lines().filter(is_error).filter(|line| !says_nothing(line)).collect();
        if chosen.is_empty() {
            chosen = lines().collect();
        }
        let last = without_secrets(&chosen[chosen.len().saturating_sub(4)..].join(" / "), &output);
        (!last.is_empty()).then(|| format!(" ({:.400})", one_line(&last)))
    }

    /// A script that refuses its package leaves the old version in place, yet that package has failed.
    fn has_run_scripts(&self) -> bool {
        let prepared = files::modified(&self.tools.scratch(INVENTORY));
        self.manager()
            .records_of_installs()
            .iter()
            .any(|file| files::modified(&self.tools.host.places.root.join(file)) > prepared)
    }

    /// The exit status alone does not show that exactly the set was installed.
    fn mismatch(&self, before: &Inventory, after: &Inventory) -> Option<String> {
        let list = self.expected()?;
        let (before, after) = (before.versions(), after.versions());
        let missing = few(list.difference(&after));
        let extra = few(after.difference(&before).filter(|version| !list.contains(*version)));
        let missing = (!missing.is_empty()).then(|| format!("left out {missing}"));
        missing.or((!extra.is_empty()).then(|| format!("also installed {extra}")))
    }
}

/// Whether this turn's install is under way, or has ended without being forgotten.
pub async fn has_install(systemd: &Systemd, turn: Timestamp) -> Result<bool, Error> {
    let owner = files::read_text(&systemd.scratch.join(INSTALL_OWNER))?;
    Ok(systemd.has_run(INSTALL).await? && owner == Some(turn.to_string()))
}

/// For when its result is saved.
pub async fn forget_install(systemd: &Systemd) {
    // An install that is still running must never be stopped.
    if matches!(systemd.has_ended(INSTALL).await, Ok(true)) {
        systemd.clear(INSTALL).await;
    }
}
