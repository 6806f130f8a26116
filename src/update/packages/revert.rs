//! Going back by an admin's order, to the saved files of what this host ran itself. It is worked out and tried before any
//! slot is taken, and a host that cannot do all of it does none.

use super::{Packages, kernel, manager::Restore, room, saved, saved::Saved};
use crate::{
    rollout::{
        round::{
            Choice, Held, KnownRounds, NOT_OURS, Reason, Retreat, Revert, Role, StepBack, Unwanted, Version, Versions,
            WayBack, belongs_to_kernel, is_among, is_kernel, is_named_after_kernel, of_package,
        },
        target::{Reversal, Target},
        text::{few, one_line},
    },
    update::{Error, boot},
};

/// Files take about this many times their size once they are unpacked.
const UNPACKED: u64 = 4;

pub struct PlannedRevert {
    pub target: Target,
    pub retreat: Retreat,
    pub restore: Restore,
    /// `Some` if the kernel that runs is removed: the one to boot in its place.
    pub old_kernel: Option<String>,
}

impl Packages {
    fn step_back(&self, saved: &Saved, new: &Version, installed: &Versions) -> StepBack {
        // rpm keeps the old kernel beside the new.
        let old = of_package(&saved.before, new).max_by_key(|old| installed.contains(*old));
        let Some(old) = old.filter(|old| !installed.contains(*old)) else {
            let kernels = kernel::installed(&self.tools.host.places);
            let is_part = is_kernel(new.name()) || is_named_after_kernel(new.name());
            let runs = kernel::running(&self.tools.host.places).is_some_and(|it| belongs_to_kernel(new, &it));
            let gone = saved.kernel.clone().filter(|old| is_part && runs && !kernels.contains(old));
            return gone.map_or(StepBack::Remove, StepBack::KernelGone);
        };
        let number = old.number().into();
        if saved.file_of(old).is_some() { StepBack::Restore(number) } else { StepBack::NotKept(number) }
    }

    /// The newest first. A boot loader has none: the firmware may have revoked the old one.
    pub(super) fn ways_back(&self, Choice { installed, sources, .. }: &Choice) -> Vec<WayBack> {
        let mut ways = Vec::<WayBack>::new();
        for saved in self.all_saved().filter(|saved| !saved.has_expired()) {
            for new in saved.new.intersection(installed).filter(|new| !Role::SignedLoader.is(new.name())) {
                if ways.iter().all(|way| way.from != *new) {
                    let (step, source) = (self.step_back(&saved, new, installed), sources.of(new.name()));
                    ways.push(WayBack { from: new.clone(), step, source: source.map(Into::into), since: saved.turn });
                }
            }
        }
        ways
    }

    /// `None` if this host has nothing to do. What it cannot do is added to the choice.
    pub(super) async fn plan_revert(
        &self,
        guide: &KnownRounds,
        choice: &mut Choice,
    ) -> Result<Option<PlannedRevert>, Error> {
        let Some(order @ Revert { from: Unwanted::Packages(list), .. }) = &guide.revert else { return Ok(None) };
        let unwanted: Versions = choice.installed.iter().filter(|own| is_among(list, own)).cloned().collect();
        if unwanted.is_empty() {
            return Ok(None);
        }
        let why = match Retreat::plan(list, &choice.ways_back) {
            Ok(retreat) if retreat.is_empty() => NOT_OURS.into(),
            Ok(retreat) => match self.try_out(order, retreat, guide, &choice.installed).await {
                Ok(planned) => return Ok(Some(planned)),
                Err(busy @ Error::Busy(_)) => return Err(busy),
                Err(error) => format!("{:.300}", one_line(&error.to_string())),
            },
            Err(why) => why,
        };
        choice.held.retain(|held| held.reason != Reason::HasFailed || unwanted.iter().all(|it| it.name() != held.name));
        choice.held.extend(unwanted.iter().map(|version| Held::package(version, Reason::CannotGoBack(why.clone()))));
        Ok(None)
    }

    async fn try_out(
        &self,
        order: &Revert,
        retreat: Retreat,
        guide: &KnownRounds,
        installed: &Versions,
    ) -> Result<PlannedRevert, Error> {
        let host = &self.tools.host;
        let is_banned = |old: &&Version| {
            self.tools.settings.rules.against(old) == Some(Reason::Banned) || guide.failures().any(|it| it.covers(old))
        };
        let banned = few(retreat.restores.iter().filter(is_banned));
        if !banned.is_empty() {
            return Err(format!("{banned} is banned too").into());
        }
        let mut restore = Restore { removes: retreat.removes.clone(), ..Restore::default() };
        let (running, mut left, mut old_kernel) = (kernel::running(&host.places), retreat.restores.clone(), None);
        for saved in self.all_saved().filter(|saved| !saved.new.is_disjoint(&retreat.leaves)) {
            left.retain(|old| saved.file_of(old).map(|file| restore.files.push(file.clone())).is_none());
            let mut removed = saved.new.intersection(&retreat.removes);
            if removed.any(|version| running.as_ref().is_some_and(|running| belongs_to_kernel(version, running))) {
                old_kernel = old_kernel.or(Some(saved.kernel.clone().ok_or("the kernel that ran before is unknown")?));
            }
            let gone = saved.before.iter().filter(|old| of_package(installed, old).next().is_none());
            restore.gone.extend(gone.map(|old| old.name().into()));
            restore.records.push(saved.directory);
        }
        if let Some(release) = &old_kernel {
            if retreat.removes.iter().any(|version| belongs_to_kernel(version, release)) {
                return Err(format!("the kernel before, {release}, would be removed too").into());
            }
            boot::needs::lacks(host, release).await.map_or(Ok(()), Err)?;
        }
        self.require_room(&retreat, &restore)?;
        self.manager().try_restore(&restore, &retreat).await?;
        let needs_drain = retreat.leaves.iter().any(|version| self.needs_drain(version.name())) || old_kernel.is_some();
        let target = order.target(if needs_drain { Reversal::Packages } else { Reversal::LivePackages });
        Ok(PlannedRevert { target, retreat, restore, old_kernel })
    }

    fn require_room(&self, retreat: &Retreat, restore: &Restore) -> Result<(), Error> {
        let growth = UNPACKED * saved::size_of(&restore.files);
        Ok(room::problem(&self.tools.host.places, &retreat.restores, growth).map_or(Ok(()), Err)?)
    }

    /// Returns the command, if all still is as it was planned.
    pub(super) async fn prepare_revert(&self, planned: &PlannedRevert) -> Result<Vec<String>, Error> {
        self.require_room(&planned.retreat, &planned.restore)?;
        self.manager().try_restore(&planned.restore, &planned.retreat).await?;
        self.manager().restore_command(&planned.restore)
    }
}
