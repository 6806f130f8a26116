//! Why installed packages have not taken effect yet.

use super::{kernel, manager::Manager, restart, restart::stale_services, tools::Tools};
use crate::{
    host::files,
    rollout::{
        job::{Done, JobError, JobResult},
        names::TargetId,
        round::{Change, Remedy, Role, is_kernel, needs_firmware},
        target::{Kind, Target, Update},
        text::{few, one_line},
    },
    update::{Error, boot, container, sentinel},
};
use std::collections::BTreeSet;

/// What our installs in this boot have left to restart, each with the name of its note. What someone else installs is
/// theirs to restart.
const NEED_A_BOOT: [(&[Role], &str, &str); 4] = [
    (&[], REMOVED_KERNEL, KERNEL_IS_GONE),
    (&[Role::Driver], "updated-drivers", "updated drivers"),
    (&[Role::SignedLoader, Role::BootFile], "updated-boot-files", "updated boot files"),
    (&[Role::Runtime], "updated-runtime", "a runtime that no test container can try"),
];
const REMOVED_KERNEL: &str = "removed-kernel";
const LOST_ROUTES: &str = "lost-routes";
const FOR_FIRMWARE: &str = "updated-for-firmware";
const KERNEL_IS_GONE: &str = "the kernel that runs has been removed";
const SERVICES_NOTE: &str = "stale-services";
const ANY: &str = "*";

fn noted(tools: &Tools, note: &str) -> BTreeSet<String> {
    tools.note(note).unwrap_or_default().lines().map(Into::into).collect()
}

fn add_to(tools: &Tools, note: &str, names: impl IntoIterator<Item = String>) -> Result<(), Error> {
    let text: String = noted(tools, note).into_iter().chain(names).map(|name| name + "\n").collect();
    tools.write(note, &text).map(drop)
}

/// `stale` is `None` if the services could not be looked at.
pub fn note_install(tools: &Tools, changed: &[String], stale: Option<BTreeSet<String>>) -> Result<(), Error> {
    for (roles, note, _) in NEED_A_BOOT {
        let roles = roles.iter().filter(|role| **role != Role::Runtime || !container::has_started(&tools.host.places));
        add_to(tools, note, roles.flat_map(|role| role.among(changed)).map(Into::into))?;
    }
    let names = changed.iter().filter_map(|line| line.split(' ').next());
    add_to(tools, FOR_FIRMWARE, names.filter(|name| needs_firmware(name)).map(Into::into))?;
    // The next survey then asks again, and reports the failure.
    add_to(tools, SERVICES_NOTE, stale.unwrap_or([ANY.into()].into()))
}

/// Why the reboot that is due must not be a kexec, as far as packages say.
pub fn need_of_firmware(tools: &Tools) -> Option<String> {
    let mut names = noted(tools, FOR_FIRMWARE);
    for sentinel in tools.settings.sentinels.iter().filter(|file| file.exists()) {
        let Ok(Some(causes)) = files::read_text(&sentinel.with_extension("pkgs")) else {
            return Some(format!("{} does not say what it is for", sentinel.display()));
        };
        names.extend(causes.lines().filter(|name| needs_firmware(name)).map(Into::into));
    }
    (!names.is_empty()).then(|| format!("{} takes effect only through the firmware", few(names)))
}

/// The services that our installs have left stale. `known` is a fresh answer about all of them.
async fn left_stale(tools: &Tools, known: Option<BTreeSet<String>>) -> Result<BTreeSet<String>, Error> {
    let ours = noted(tools, SERVICES_NOTE);
    let mut stale = match known {
        None if !ours.is_empty() => stale_services(tools).await?,
        known => known.unwrap_or_default(),
    };
    stale.retain(|service| ours.contains(service) || ours.contains(ANY));
    Ok(stale)
}

fn for_lost_routes(tools: &Tools) -> Option<Target> {
    let lost = noted(tools, LOST_ROUTES);
    let label = format!("routes that a restart may have removed: {}", few(&lost));
    (!lost.is_empty()).then(|| Target::new(Kind::Trigger, TargetId::of_lost_routes().to_string(), &label))
}

/// Restarts what needs a drained node, and looks again.
pub async fn restart_drained(manager: Manager<'_>) -> JobResult {
    let tools = manager.tools();
    let stale = left_stale(tools, None).await.map_err(|error| JobError::NotBegun(error.to_string()))?;
    let (services, lost) = match restart::note_routes(tools).await {
        Ok(()) => (restart::on_drained_node(tools, &stale).await, restart::lost_routes(tools).await),
        Err(_) => (Ok(Vec::new()), vec!["`ip` cannot list them".into()]),
    };
    add_to(tools, LOST_ROUTES, lost)?;
    restart::forget_routes(tools)?;
    let services = services.map_err(|why| JobError::Failed(one_line(&why)))?;
    let asked = ask(manager, None).await.unwrap_or_else(|_| for_lost_routes(tools).into_iter().collect());
    Ok(Done::Restarted { services, reboot: targets(tools, &asked).unwrap_or_default() })
}

pub fn note_revert(tools: &Tools, changes: &[Change]) -> Result<(), Error> {
    let places = &tools.host.places;
    let has_removed_one = changes.iter().any(|change| change.after.is_none() && is_kernel(&change.name));
    let gone =
        kernel::running(places).filter(|running| has_removed_one && !kernel::installed(places).contains(running));
    add_to(tools, REMOVED_KERNEL, gone)
}

/// Of `all`, the reboots that a revert has called for. One that was due `before` keeps its own turn and its window, and
/// so does any that would start a newer kernel.
pub fn after_revert(tools: &Tools, mut all: Vec<Target>, before: &str) -> Vec<Target> {
    let has_new_default = all.iter().any(|it| it.update == Update::Kernel) && !boot::is_held(&tools.host.places);
    all.retain(|it| match it.id == TargetId::of_reboot(KERNEL_IS_GONE) {
        true => true,
        false if it.update == Update::Restart => true,
        false => it.update != Update::Kernel && !has_new_default && before.lines().all(|id| id != &*it.id),
    });
    all
}

/// Those that only a command can find.
pub async fn ask(manager: Manager<'_>, stale: Option<BTreeSet<String>>) -> Result<Vec<Target>, Error> {
    let reported = match manager {
        // These leave a sentinel file.
        Manager::Apt(_) | Manager::Zypper(_) => None,
        Manager::Dnf(dnf) => dnf.reboot_cause().await?.map(|cause| Target::reboot_for(&cause)),
    };
    let tools = manager.tools();
    let (mut for_reboot, mut for_restart) = (BTreeSet::new(), BTreeSet::new());
    for unit in left_stale(tools, stale).await? {
        if restart::remedy(tools, &unit).await == Remedy::Reboot { &mut for_reboot } else { &mut for_restart }
            .insert(unit);
    }
    let restart = (!for_restart.is_empty()).then(|| Target::restart_of(&few(for_restart)));
    let trigger = |cause: &str, names: BTreeSet<String>| {
        let label = format!("{cause}: {}", few(&names));
        (!names.is_empty()).then(|| Target::new(Kind::Trigger, TargetId::of_reboot(cause).to_string(), &label))
    };
    let stale = trigger("services that run replaced code", for_reboot);
    let by_role = NEED_A_BOOT.into_iter().filter_map(|(_, note, cause)| trigger(cause, noted(tools, note)));
    Ok(reported.into_iter().chain(for_lost_routes(tools)).chain(by_role).chain(stale).chain(restart).collect())
}

/// All of them, a new kernel first: it has a version to prove.
pub fn targets(tools: &Tools, asked: &[Target]) -> Result<Vec<Target>, Error> {
    let newer = kernel::newer_installed(&tools.host.places).map(|release| Target::kernel(&release));
    let replaced = kernel::is_replaced(tools).then(|| Target::reboot_for("the new build of the running kernel"));
    let sentinel = sentinel::file_trigger(&tools.settings.sentinels)?;
    Ok(newer.into_iter().chain(replaced).chain(asked.iter().cloned()).chain(sentinel).collect())
}
