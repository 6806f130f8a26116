//! dpkg finds a full disk half-way through an install, and so do the scripts that fill `/boot`. This finds it before.

use crate::{
    host::places::Places,
    rollout::round::{Versions, is_kernel},
};
use std::os::unix::fs::MetadataExt;

const MIB: u64 = 1 << 20;
/// For the package database, logs and files that exist twice for a moment.
const SPARE: u64 = 16 * MIB;

/// From apt's `After this operation, 12.5 MB of additional disk space will be used.` rpm checks this by itself.
pub fn growth(output: &str) -> u64 {
    let size =
        output.lines().find_map(|line| line.strip_prefix("After this operation, ")?.split_once("B of additional"));
    let Some((number, unit)) = size.and_then(|(size, _)| size.split_once(' ')) else { return 0 };
    let power = ["", "k", "M", "G"].iter().position(|known| *known == unit).unwrap_or(0);
    (number.replace(',', "").parse().unwrap_or(0.0) * 1000_f64.powi(power as i32)) as u64
}

/// A new kernel and its initramfs are taken to be as large as the largest that are there.
fn kernel_size(places: &Places) -> u64 {
    let largest = |prefix: &str| {
        let files = std::fs::read_dir(places.root.join("boot")).into_iter().flatten().flatten();
        // A rescue image has every driver, and is made only once.
        let is_usual = |name: &str| name.starts_with(prefix) && !name.contains("-rescue-");
        let files = files.filter(|file| is_usual(&file.file_name().to_string_lossy()));
        files.filter_map(|file| Some(file.metadata().ok()?.len())).max().unwrap_or(0)
    };
    largest("vmlinuz-") + largest("initr")
}

fn free_in(places: &Places, place: &str) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(&places.root.join(place)).ok()?;
    Some(disk.blocks_free().saturating_mul(disk.fragment_size()))
}

/// How many bytes the install lacks on the file system that has our saved packages.
pub fn shortage_where_we_save(places: &Places, growth: u64) -> u64 {
    let device = |place: &str| places.root.join(place).metadata().ok().map(|place| place.dev());
    let needed = SPARE + if device("usr") == device("var") { growth } else { 0 };
    free_in(places, "var").map_or(0, |free| needed.saturating_sub(free))
}

pub fn problem(places: &Places, versions: &Versions, growth: u64) -> Option<String> {
    let has_kernel = versions.iter().any(|version| is_kernel(version.name()));
    let boot = has_kernel.then(|| ("boot", kernel_size(places), "remove old kernels"));
    [("usr", growth, "free some space"), ("var", 0, "free some space")].into_iter().chain(boot).find_map(
        |(place, size, fix)| {
            let (free, needed) = (free_in(places, place)?, size + SPARE);
            (free < needed)
                .then(|| format!("/{place} lacks the {} MiB that the install needs; {fix}", needed.div_ceil(MIB)))
        },
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rescue_image_is_no_measure_of_the_next_kernel() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("boot")).unwrap();
        for (name, size) in [("vmlinuz-5", 1), ("initramfs-5.img", 2), ("initramfs-0-rescue-f00d.img", 9)] {
            std::fs::write(root.path().join("boot").join(name), "x".repeat(size)).unwrap();
        }
        assert_eq!(super::kernel_size(&super::Places::new(root.path())), 3);
    }

    #[test]
    fn the_size_of_an_install_is_read_in_any_unit() {
        for (size, bytes) in [("0 B", 0), ("512 B", 512), ("1,024 kB", 1_024_000), ("12.5 MB", 12_500_000)] {
            let output =
                format!("Need to get 1 kB.\nAfter this operation, {size} of additional disk space will be used.\n");
            assert_eq!(super::growth(&output), bytes);
        }
        assert_eq!(super::growth("After this operation, 9 MB disk space will be freed.\n"), 0);
    }
}
