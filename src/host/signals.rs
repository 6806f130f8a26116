//! What the kernel and systemd show of this host's hardware and health. It only reads, and leaves out what it cannot.

use super::{Host, files, places::Places};
use crate::{
    base::clock,
    host::files::children,
    rollout::{
        node::{NetworkLink, Signals},
        text::{matches_any, one_line, stable_hash},
        time::between,
    },
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    time::SystemTime,
};

/// Storage, network and display.
const PCI_CLASSES: [&str; 3] = ["0x01", "0x02", "0x03"];
const HYPER_V_DRIVERS: [&str; 2] = ["hv_netvsc", "hv_storvsc"];
/// Ours, and those that come and go with a login or a connection.
const PASSING_SERVICES: &[&str] = &["host-upgrader*", "user@*", "user-runtime-dir@*", "run-*", "ssh*@*", "*getty@*"];
/// In the path of a disk over iSCSI, Fibre Channel or NVMe-oF. One volume can be several, which leave with its pod.
const REMOTE_DISKS: &[&str] = &["session*", "rport-*", "nvme-fabrics", "nvme-subsystem"];
const CRASH_STORES: [&str; 2] = ["var/lib/systemd/pstore", "sys/fs/pstore"];
/// The most telling first.
const CRASH_WORDS: [&str; 3] = ["BUG: ", "Oops", "Kernel panic"];
const LONGEST_KIND: usize = 100;
/// Beside the state, from an orderly stop until the next start.
const SHUT_DOWN: &str = "shut-down";

fn name_of(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into())
}

fn attribute(device: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(device.join(name)).ok()?.trim().into())
}

/// A virtual function belongs to whichever pod has it.
fn is_lent(device: &Path) -> bool {
    device.join("physfn").exists()
}

fn driver_of(device: &Path) -> Option<String> {
    // Every virtio device has the same PCI driver, and its own one level down.
    let inner = children(device).find(|child| name_of(child).is_some_and(|name| name.starts_with("virtio")));
    name_of(&fs::read_link(inner.as_deref().unwrap_or(device).join("driver")).ok()?)
}

fn drivers(places: &Places) -> BTreeMap<String, Option<String>> {
    let matters = |device: &PathBuf| {
        !is_lent(device)
            && attribute(device, "class").is_some_and(|class| PCI_CLASSES.iter().any(|it| class.starts_with(it)))
    };
    let pci = children(&places.root.join("sys/bus/pci/devices")).filter(matters);
    let is_hyper_v =
        |device: &PathBuf| driver_of(device).is_some_and(|driver| HYPER_V_DRIVERS.contains(&driver.as_str()));
    let vmbus = children(&places.root.join("sys/bus/vmbus/devices")).filter(is_hyper_v);
    pci.chain(vmbus).filter_map(|device| Some((name_of(&device)?, driver_of(&device)))).collect()
}

/// Only those of real devices.
fn links(places: &Places) -> BTreeMap<String, NetworkLink> {
    let link = |interface: PathBuf| {
        let device = interface.join("device").canonicalize().ok().filter(|device| !is_lent(device))?;
        // The numbers of virtio devices change with the order in which they are found.
        let device = if name_of(&device)?.starts_with("virtio") { device.parent()? } else { &device };
        let address = format!("{} {}", name_of(device)?, attribute(&interface, "dev_port").unwrap_or_default());
        let is_up = attribute(&interface, "carrier").is_some_and(|carrier| carrier == "1");
        Some((address, NetworkLink { name: name_of(&interface)?, is_up }))
    };
    children(&places.root.join("sys/class/net")).filter_map(link).collect()
}

fn disks(places: &Places) -> Option<usize> {
    // A management card offers its virtual media as removable disks.
    let is_fixed =
        |disk: &PathBuf| disk.join("device").exists() && attribute(disk, "removable").is_none_or(|it| it == "0");
    let is_local = |disk: &PathBuf| {
        disk.canonicalize()
            .is_ok_and(|path| !path.iter().any(|part| matches_any(REMOTE_DISKS, &part.to_string_lossy())))
    };
    places.has("sys/block").then(|| children(&places.root.join("sys/block")).filter(is_fixed).filter(is_local).count())
}

pub async fn read(Host { places, systemd }: &Host) -> Signals {
    let services = async |state| {
        let names = systemd.services(state).await.unwrap_or_default();
        names.into_iter().filter(|name| !matches_any(PASSING_SERVICES, name)).collect()
    };
    Signals {
        taint: places.read("proc/sys/kernel/tainted").and_then(|bits| bits.parse().ok()),
        active_services: services("active").await,
        failed_services: services("failed").await,
        drivers: drivers(places),
        links: links(places),
        disks: disks(places),
    }
}

/// What makes this host's kind. Counts, sizes and serial numbers are left out.
pub fn hardware(places: &Places) -> String {
    let processor = fs::File::open(places.root.join("proc/cpuinfo")).map(BufReader::new);
    let vendor = processor.into_iter().flat_map(|file| file.lines().map_while(Result::ok).take(20)).find_map(|line| {
        let (key, value) = line.split_once(':')?;
        ["vendor_id", "CPU implementer"].contains(&key.trim()).then(|| value.trim().to_owned())
    });
    let drivers: BTreeSet<_> = drivers(places).into_values().flatten().collect();
    let words: Vec<_> = [std::env::consts::ARCH.into()].into_iter().chain(vendor).chain(drivers).collect();
    let kind = one_line(&words.join(" "));
    if kind.len() <= LONGEST_KIND { kind } else { format!("{kind:.LONGEST_KIND$} {:x}", stable_hash(&kind)) }
}

/// The line that best says why the last boot ended. systemd moves the kernel's words to its own store at each boot.
pub fn last_crash(places: &Places) -> Option<String> {
    let booted =
        (SystemTime::UNIX_EPOCH + between(Timestamp::UNIX_EPOCH, clock::wall())).checked_sub(clock::uptime())?;
    let mut paths: Vec<_> = CRASH_STORES.iter().map(|store| places.root.join(store)).collect();
    for _ in 0..3 {
        paths = paths
            .into_iter()
            .flat_map(|path| if path.is_dir() { children(&path).collect() } else { vec![path] })
            .collect();
    }
    let is_new = |path: &&PathBuf| {
        let is_log = name_of(path).is_some_and(|name| name.starts_with("dmesg"));
        is_log
            && (path.starts_with(places.root.join("sys"))
                || path.metadata().and_then(|it| it.modified()).is_ok_and(|at| at >= booted))
    };
    let text: String = paths.iter().filter(is_new).filter_map(|path| files::read_text(path).ok()?).collect();
    let line = CRASH_WORDS.iter().find_map(|word| text.lines().find_map(|line| Some(&line[line.find(word)?..])))?;
    Some(format!("{:.120}", one_line(line)))
}

/// To be called as the daemon stops, so that the next boot is not taken for a crash.
pub fn note_shutdown(places: &Places) {
    files::replace(&places.state.join(SHUT_DOWN), "", files::Durability::Synced).ok();
}

/// Whether the daemon last stopped in order. It answers so only once.
pub fn take_shutdown(places: &Places) -> bool {
    fs::remove_file(places.state.join(SHUT_DOWN)).is_ok()
}
