//! The look before a reboot: whether a kernel has what this boot has needed. It demands nothing that the running kernel
//! lacks too, and what cannot be read is no verdict.

use super::{
    initramfs,
    modules::{Modules, directory_of},
};
use crate::{
    base::clock,
    host::{Host, files, places::Places},
    rollout::{text::few, time::MINUTE},
    update::{Advice, packages::kernel},
};
use std::{
    cell::Cell,
    path::PathBuf,
    time::{Duration, SystemTime},
};

/// With one of these in `crypttab`, the boot unlocks a disk by itself or goes on without it.
const UNATTENDED: [&str; 5] = ["tpm2-device", "keyscript", "noauto", "nofail", "headless"];

/// The last answer, since a node that waits asks again and again.
#[derive(Default)]
pub struct Lookout(Cell<Option<Look>>);

struct Look {
    of: (String, [Option<SystemTime>; 3]),
    /// Modules are loaded and unloaded without a trace in the files.
    until: Duration,
    lacks: Option<String>,
}

/// Each with what it is, for people.
fn files_of(places: &Places, release: &str) -> [(Option<PathBuf>, &'static str); 3] {
    [
        (Some(places.root.join(format!("boot/vmlinuz-{release}"))), "its image"),
        (initramfs::file_of(places, release), "an initramfs"),
        (Some(directory_of(places, release).join("modules.dep")), "its list of modules, which depmod makes"),
    ]
}

fn size(file: &Option<PathBuf>) -> Option<u64> {
    Some(file.as_ref()?.metadata().ok()?.len())
}

fn changed(file: &Option<PathBuf>) -> Option<SystemTime> {
    files::modified(file.as_ref()?)
}

/// Says what this kernel lacks, if anything.
pub async fn lacks(host: &Host, release: &str) -> Option<String> {
    let (places, running) = (&host.places, kernel::running(&host.places)?);
    let files = files_of(places, release).into_iter().zip(files_of(places, &running));
    let is_missing = |new, old| match release == running {
        true => size(new) == Some(0),
        false => size(new).unwrap_or(0) == 0 && size(old).is_some_and(|size| size > 0),
    };
    let files: Vec<_> = files.collect();
    let mut all: Vec<String> =
        files.iter().filter(|((new, _), (old, _))| is_missing(new, old)).map(|((_, what), _)| (*what).into()).collect();
    if all.is_empty() {
        let (old, new) = (Modules::of(places, &running), Modules::of(places, release));
        let describe = |name: &String| match new.path(name) {
            Some(_) => format!("the module {name} (its file is there, so run `depmod {release}`)"),
            None => format!("the module {name}"),
        };
        all.extend(new.lacking(&old, places).iter().map(describe));
        let mut in_initramfs = initramfs::lacking(host, release, &new).await;
        if release != running && !in_initramfs.is_empty() {
            in_initramfs = &in_initramfs - &initramfs::lacking(host, &running, &old).await;
        }
        all.extend(in_initramfs);
    }
    (!all.is_empty()).then(|| format!("kernel {release} lacks what this boot needed: {}", few(&all)))
}

/// The running kernel is looked at only if its initramfs has been made again since it booted.
fn is_as_booted(places: &Places, release: &str) -> bool {
    let is_new = changed(&initramfs::file_of(places, release)).is_some_and(clock::is_in_this_boot);
    kernel::running(places).as_deref() == Some(release) && !is_new
}

impl Lookout {
    pub async fn lacks(&self, host: &Host, release: String) -> Option<String> {
        if is_as_booted(&host.places, &release) {
            return None;
        }
        let dates = files_of(&host.places, &release).map(|(file, _)| changed(&file));
        let of = (release, dates);
        let look = match self.0.take().filter(|look| look.of == of && clock::uptime() < look.until) {
            Some(look) => look,
            None => Look { lacks: lacks(host, &of.0).await, of, until: clock::uptime() + MINUTE },
        };
        let lacks = look.lacks.clone();
        self.0.set(Some(look));
        lacks
    }
}

/// A warning if the boot may wait for someone to type a passphrase.
pub fn prompt(places: &Places) -> Option<Advice> {
    let table = places.read("etc/crypttab")?;
    let asks = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let has_no_key = words.len() > 1 && words.get(2).is_none_or(|key| ["none", "-"].contains(key));
        let mut options = words.get(3).into_iter().flat_map(|options| options.split([',', '=']));
        let is_unattended = options.any(|option| UNATTENDED.contains(&option));
        (has_no_key && !is_unattended && !words[0].starts_with('#')).then(|| words[0].to_owned())
    };
    let disks = few(table.lines().filter_map(asks));
    (!disks.is_empty()).then(|| Advice::Warning {
        detail: format!("the boot may stop at a prompt for a passphrase, since /etc/crypttab has no key for {disks}"),
        fix: "make sure that it unlocks by itself, as with a TPM or Clevis, or pause this node".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;
    use std::{fs, os::unix::fs::symlink, path::Path};

    fn write(root: &Path, path: &str, text: &str) {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }

    const MODULES: [(&str, &str); 8] = [
        ("updates/dkms/nvidia.ko", "nvidia 1 0 - Live 0x0 (POE)"),
        ("kernel/zfs/zfs.ko.zst", "zfs 1 0 - Live 0x0 (PO)"),
        ("kernel/drivers/net/bnxt-en.ko.xz", "bnxt_en 1 0 - Live 0x0"),
        ("kernel/fs/xfs/xfs.ko", "xfs 1 2 - Live 0x0"),
        ("kernel/drivers/net/bonding.ko", "bonding 1 0 - Live 0x0"),
        ("kernel/drivers/input/pcspkr.ko", "pcspkr 1 0 - Live 0x0"),
        ("kernel/fs/netfs.ko", "netfs 1 1 nfs, Live 0x0"),
        ("updates/dkms/unloaded.ko", "from_a_pod 1 0 - Live 0x0 (OE)"),
    ];

    /// Kernel 1 runs, and kernel 2 is its equal until `change` has been at it.
    fn lacks_after(change: impl Fn(&Path)) -> String {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        write(root, "proc/sys/kernel/osrelease", "1");
        write(root, "proc/modules", &MODULES.map(|(_, line)| line).join("\n"));
        write(root, "sys/devices/pci/net/eth0/operstate", "up");
        for directory in ["sys/class/net", "sys/devices/pci/driver"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        symlink("../../devices/pci/net/eth0", root.join("sys/class/net/eth0")).unwrap();
        symlink("../../module/bnxt_en", root.join("sys/devices/pci/driver/module")).unwrap();
        for release in ["1", "2"] {
            write(root, &format!("boot/vmlinuz-{release}"), "x");
            write(root, &format!("lib/modules/{release}/modules.dep"), "x");
            MODULES.iter().for_each(|(path, _)| write(root, &format!("lib/modules/{release}/{path}"), "x"));
        }
        write(root, "lib/modules/1/modules.alias", "alias pci:v14E4* bnxt_en\n");
        change(root);
        let answer = lacks(&Host::new(Places::new(root)), "2").now_or_never().unwrap();
        answer.map(|text| text.split_once(": ").unwrap().1.into()).unwrap_or_default()
    }

    fn remove(root: &Path, module: usize) {
        fs::remove_file(root.join("lib/modules/2").join(MODULES[module].0)).unwrap();
    }

    #[test]
    fn a_kernel_lacks_only_the_modules_that_this_boot_has_needed() {
        let lacking: Vec<_> = (0..MODULES.len()).map(|module| lacks_after(|root| remove(root, module))).collect();
        let needed = ["nvidia", "zfs", "bnxt_en", "xfs", "bonding"].map(|name| format!("the module {name}"));
        assert_eq!(lacking, [&needed[..], &["", "", ""].map(String::from)].concat());
    }

    #[test]
    fn a_driver_that_is_built_in_or_renamed_is_not_lacking() {
        for (file, text) in [
            ("modules.builtin", "kernel/drivers/net/bnxt-en.ko\n"),
            ("modules.alias", "alias pci:v14E4* bnge\n"),
            ("modules.builtin.modinfo", "bnge.license=GPL\0bnge.alias=pci:v14E4*\0"),
        ] {
            let change = |root: &Path| {
                remove(root, 2);
                write(root, "lib/modules/2/kernel/drivers/net/bnge.ko", "x");
                write(root, &format!("lib/modules/2/{file}"), text);
            };
            assert_eq!(lacks_after(change), "", "{file}");
        }
    }

    #[test]
    fn a_driver_is_lacking_though_the_lists_name_it_if_it_is_gone_or_empty_or_what_it_needs_is() {
        let driver = format!("lib/modules/2/{}", MODULES[2].0);
        let after_depmod = |root: &Path| {
            write(root, "lib/modules/2/modules.alias", "alias pci:v14E4* bnxt_en\n");
            remove(root, 2);
        };
        assert_eq!(lacks_after(after_depmod), "the module bnxt_en");
        assert_eq!(lacks_after(|root| write(root, &driver, "")), "the module bnxt_en");
        let needs = format!("{}: kernel/drivers/ptp/ptp.ko.xz\nkernel/a.ko: kernel/b.ko\n", MODULES[2].0);
        assert_eq!(lacks_after(|root| write(root, "lib/modules/2/modules.dep", &needs)), "the module ptp");
    }

    #[test]
    fn a_driver_whose_file_is_there_is_lacking_unless_depmod_has_listed_that_file() {
        let listed = format!("{}:\n", MODULES[2].0);
        let unlisted = "the module bnxt_en (its file is there, so run `depmod 2`)";
        for (old, new, lacks) in [
            (&*listed, &*listed, ""),
            (&listed, "kernel/a.ko:\n", unlisted),
            (&listed, "updates/dkms/bnxt_en.ko:\n", unlisted),
            ("kernel/a.ko:\n", "kernel/a.ko:\n", ""),
        ] {
            let change = |root: &Path| {
                write(root, "lib/modules/1/modules.dep", old);
                write(root, "lib/modules/2/modules.dep", new);
                write(root, "lib/modules/2/modules.alias", "alias pci:v14E4* bnxt_en\n");
            };
            assert_eq!(lacks_after(change), lacks, "{new}");
        }
    }

    #[test]
    fn a_file_is_demanded_only_if_the_running_kernel_has_it() {
        assert_eq!(lacks_after(|_| {}), "");
        assert_eq!(lacks_after(|root| write(root, "boot/vmlinuz-2", "")), "its image");
        assert_eq!(lacks_after(|root| write(root, "boot/initramfs-1.img", "x")), "an initramfs");
        assert!(lacks_after(|root| write(root, "lib/modules/2/modules.dep", "")).contains("depmod"));
    }

    #[test]
    fn only_a_disk_that_nothing_unlocks_is_warned_of() {
        for (table, is_warned) in [
            ("root UUID=1 none luks,discard\r\n", true),
            ("root\tUUID=1", true),
            ("root UUID=1 - luks", true),
            ("# <target> <source> <key> <options>\n#root UUID=1 none\n\n", false),
            ("root UUID=1 none luks,tpm2-device=auto", false),
            ("swap /dev/sda2 /dev/urandom swap\ndata UUID=2 none noauto", false),
        ] {
            let root = tempfile::tempdir().unwrap();
            write(root.path(), "etc/crypttab", table);
            assert_eq!(prompt(&Places::new(root.path())).is_some(), is_warned, "{table}");
        }
    }
}
