//! Booting a new kernel once. The running kernel is made the default first, and stays so until the last step of the way
//! back, so that the default boots at every instant. No file of the distribution's is changed.

mod entries;
mod grub;
mod initramfs;
pub mod kexec;
mod menu;
mod modules;
pub mod needs;
pub mod parting;
mod systemd_boot;

use super::packages::{
    kernel,
    tools::{Tools, script},
};
use crate::{
    host::{Host, files, places::Places},
    rollout::{job::Done, source::BootOrder},
    update::{Advice, Error},
};
use grub::Grub;
use std::path::Path;
use systemd_boot::SystemdBoot;
use tokio::sync::Mutex;

/// The id of the entry that boots once.
const TRIAL: &str = "host-upgrader-trial";
/// These turn a panic, or an initramfs that gives up, into a reboot.
const REBOOT_ON_FAILURE: &str = "panic=10 rd.shell=0 rd.emergency=reboot";

static ONE_ORDER_AT_A_TIME: Mutex<()> = Mutex::const_new(());

enum Loader {
    Grub(Grub),
    SystemdBoot(SystemdBoot),
}

/// When our hold on the default ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Now,
    AtNextKernel,
}

async fn run(host: &Host, command: Vec<String>) -> Result<String, Error> {
    let ended = host.systemd.run(&Tools::program("boot", command)).await?;
    if ended.succeeded() {
        Ok(ended.output)
    } else {
        Err(format!("a boot loader command {}", ended.complaint()).into())
    }
}

fn read(path: &Path) -> Result<Option<String>, Error> {
    Ok(files::read_text(path)?)
}

/// Replaces or removes a file where the daemon may not write. A power cut leaves the old text or the new.
async fn put(host: &Host, path: &Path, text: Option<&str>) -> Result<(), Error> {
    if read(path)?.as_deref() == text {
        return Ok(());
    }
    let draft = host.systemd.scratch.join("boot-file");
    files::replace_private(&draft, text.unwrap_or_default())?;
    // GRUB reads no journal, and only a freeze writes that out. The root file system is never frozen.
    let flush = r#"sync -f "${1%/*}"; ! mountpoint -q /boot || ! fsfreeze -f /boot 2>/dev/null || fsfreeze -u /boot"#;
    // The first sync takes in the directory too: on FAT, half of a new name hides the next one from the firmware.
    let change = match text {
        Some(_) => r#"[ ! -e "$1" ] || cp -p "$1" "$1.new"; cat "$2" >"$1.new"; sync -f "$1.new"; mv "$1.new" "$1""#,
        None => r#"rm -f "$1" "$1.new""#,
    };
    run(host, script(&format!("{change}; {flush}"), &[path, &draft])).await.map(drop)
}

impl Loader {
    /// The inner error says why a kernel cannot be booted once here.
    async fn find(host: &Host, default: &str) -> Result<Result<Self, String>, Error> {
        if systemd_boot::has_booted(&host.places) {
            return Ok(SystemdBoot::find(&host.places, default).map(Self::SystemdBoot));
        }
        Ok(Grub::find(host, default).await?.map(Self::Grub))
    }
}

/// The one of these kernels that the boot loader's own default names, if it names one.
pub fn pinned(places: &Places, installed: &[String]) -> Option<String> {
    let words = match systemd_boot::has_booted(places) {
        true => systemd_boot::own_default(places),
        false => grub::own_default(places),
    }?;
    installed.iter().filter(|release| words.contains(*release)).max_by_key(|release| release.len()).cloned()
}

/// We keep a newer kernel from being the default.
pub fn is_held(places: &Places) -> bool {
    grub::is_held(places) || systemd_boot::is_held(places)
}

/// Returns the command that ends a hold which has to stay.
async fn restore(host: &Host, ending: Ending) -> Result<Option<Vec<String>>, Error> {
    entries::remove_trial(host).await?;
    Ok(grub::restore(host, ending).await?.or(systemd_boot::restore(host, ending).await?))
}

async fn set(host: &Host, default: &str, once: Option<&str>) -> Result<Done, Error> {
    match Loader::find(host, default).await? {
        Ok(Loader::Grub(grub)) => grub.set(host, once).await?,
        Ok(Loader::SystemdBoot(loader)) => loader.set(host, once).await?,
        Err(why) => return Ok(Done::NoTrialBoot(why)),
    }
    Ok(Done::Simply)
}

pub async fn order(host: &Host, order: BootOrder) -> Result<Done, Error> {
    let _alone = ONE_ORDER_AT_A_TIME.lock().await;
    parting::remove_hooks(host).await?;
    let running = || kernel::running(&host.places).ok_or("the running kernel is unknown");
    match order {
        BootOrder::Usual => restore(host, Ending::Now).await.map(|_| Done::Simply),
        BootOrder::Running => set(host, &running()?, None).await,
        BootOrder::NewOnce => {
            let new = kernel::newer_installed(&host.places).ok_or("the new kernel is gone")?;
            set(host, &running()?, Some(&new)).await
        }
    }
}

/// Makes an older kernel the default until the next order, where the boot loader is one that we know.
pub async fn prefer(host: &Host, release: &str) -> Result<(), Error> {
    let _alone = ONE_ORDER_AT_A_TIME.lock().await;
    set(host, release, None).await.map(drop)
}

pub async fn advice(host: &Host) -> Vec<Advice> {
    let warning = |detail: String, fix: &str| Advice::Warning { detail, fix: fix.into() };
    let running = kernel::running(&host.places).unwrap_or_default();
    let name = match Loader::find(host, &running).await.unwrap_or_else(|error| Err(error.to_string())) {
        Ok(Loader::Grub(_)) => "GRUB",
        Ok(Loader::SystemdBoot(_)) => "systemd-boot",
        Err(why) => {
            let detail = format!("a new kernel boots the ordinary way, with no way back, since {why}");
            return vec![warning(detail, "keep a console within reach")];
        }
    };
    let has_watchdog = host.places.has("sys/class/watchdog/watchdog0") && host.systemd.feeds_watchdog().await;
    let hang = "a kernel that hangs without a panic stays down until it is reset, since no watchdog is in use";
    let watchdog = (!has_watchdog)
        .then(|| warning(hang.into(), "add a watchdog device, and set RuntimeWatchdogSec= in systemd's system.conf"));
    [Advice::Note(format!("{name} boots a new kernel once, and the old one if that fails"))]
        .into_iter()
        .chain(watchdog)
        .collect()
}
