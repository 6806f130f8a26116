//! Whether an initramfs has what it takes to reach this host's root disk.

use super::modules::{Modules, drivers_of, layers_of, name_of};
use crate::{
    host::{Host, places::Places, systemd::Program},
    rollout::time::SECOND,
    update::packages::tools::{Tools, script},
};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

const UNREADABLE: &str = "unreadable";
/// It prints nothing on a host without a program that lists one.
const LIST: &str = r#"lister=$(command -v lsinitramfs || command -v lsinitrd) || exit 0
    { "$lister" "$1" 2>/dev/null || echo unreadable; } | grep -oE '[^/ ]+\.ko|cryptsetup|bin/(lvm|mdadm|multipath)|^unreadable$' | sort -u"#;
/// How the device mapper begins the id of each kind of layer, and the program that sets it up.
const MAPPED: [(&str, &str); 3] = [("CRYPT-", "cryptsetup"), ("LVM-", "lvm"), ("mpath-", "multipath")];
/// Where the drivers of disks are. Those of bridges and the like can wait for the root file system.
const DISK_DRIVERS: [&str; 7] = ["ata", "block", "message", "mmc", "nvme", "scsi", "virtio"];

pub fn file_of(places: &Places, release: &str) -> Option<PathBuf> {
    let names = [format!("initrd.img-{release}"), format!("initramfs-{release}.img"), format!("initrd-{release}")];
    names.into_iter().map(|name| places.root.join("boot").join(name)).find(|file| file.exists())
}

/// Its kind of file system, and its block device.
fn root_mount(places: &Places) -> Option<(String, PathBuf)> {
    let table = places.read("proc/self/mountinfo")?;
    let line = table.lines().rfind(|line| line.split(' ').nth(4) == Some("/"))?;
    let [kind, source, ..] = line.split_once(" - ")?.1.split(' ').collect::<Vec<_>>()[..] else { return None };
    let by_number = places.root.join("sys/dev/block").join(line.split(' ').nth(2)?);
    // btrfs gives its mounts numbers of their own.
    let by_name = || {
        let node = places.root.join(source.trim_start_matches('/')).canonicalize().ok()?;
        Some(places.root.join("sys/class/block").join(node.file_name()?))
    };
    Some((kind.into(), by_name().filter(|_| !by_number.exists()).unwrap_or(by_number)))
}

fn program_for(layer: &Path) -> Option<&'static str> {
    let id = fs::read_to_string(layer.join("dm/uuid")).unwrap_or_default();
    let mapped = MAPPED.iter().find(|(start, _)| id.starts_with(start)).map(|(_, program)| *program);
    mapped.or(layer.join("md").exists().then_some("mdadm"))
}

/// The names of modules and of programs.
fn needed(places: &Places, kernel: &Modules) -> BTreeSet<String> {
    let Some((file_system, device)) = root_mount(places) else { return BTreeSet::new() };
    let layers = layers_of(device);
    let drives_disks = |name: &String| {
        let family = kernel.path(name).and_then(|path| path.strip_prefix("kernel/drivers/")?.split('/').next());
        family.is_none_or(|family| DISK_DRIVERS.contains(&family))
    };
    let modules = layers.iter().flat_map(|layer| drivers_of(layer)).filter(drives_disks).chain([file_system]);
    let modules = modules.filter(|name| kernel.path(name).is_some() && !kernel.is_built_in(name));
    modules.chain(layers.iter().filter_map(|layer| program_for(layer)).map(Into::into)).collect()
}

/// It takes seconds, so the answer is kept for as long as the file stays the same. `None` if it cannot be told.
async fn contents(host: &Host, file: &Path) -> Option<BTreeSet<String>> {
    let note = host.systemd.scratch.join(format!("contents-of-{}", file.file_name()?.to_string_lossy()));
    let version = file.metadata().ok().map(|file| format!("{:?} {}\n", file.modified().ok(), file.len()))?;
    let listing = match fs::read_to_string(&note).ok().and_then(|text| Some(text.strip_prefix(&version)?.to_owned())) {
        Some(listing) => listing,
        None => {
            let program = Program { timeout: Some(40 * SECOND), ..Tools::program("initramfs", script(LIST, &[file])) };
            let ended = host.systemd.run(&program).await.ok()?;
            let listing = if ended.succeeded() { ended.output } else { String::new() };
            crate::host::files::replace_private(&note, &format!("{version}{listing}")).ok();
            listing
        }
    };
    let name = |line: &str| name_of(line).unwrap_or(line.trim_start_matches("bin/").into());
    (!listing.is_empty()).then(|| listing.lines().map(name).collect())
}

/// Each names one thing.
pub async fn lacking(host: &Host, release: &str, kernel: &Modules) -> BTreeSet<String> {
    let Some(file) = file_of(&host.places, release) else { return BTreeSet::new() };
    match contents(host, &file).await {
        Some(has) if has.contains(UNREADABLE) => ["an initramfs that can be unpacked".into()].into(),
        Some(has) => {
            needed(&host.places, kernel).difference(&has).map(|name| format!("{name} in its initramfs")).collect()
        }
        None => BTreeSet::new(),
    }
}
