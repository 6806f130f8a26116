//! Whether a newer kernel is installed than the one that runs. Not every host has anything that would say so.

use super::tools::Tools;
use crate::{base::clock, host::places::Places, rollout::round::Scheme, update::boot};
use jiff::Timestamp;
use std::os::unix::fs::MetadataExt;

const RPM_ARCHITECTURES: [&str; 7] = ["x86_64", "aarch64", "ppc64le", "s390x", "riscv64", "i686", "armv7hl"];

pub fn running(places: &Places) -> Option<String> {
    places.read("proc/sys/kernel/osrelease")
}

pub fn installed(places: &Places) -> Vec<String> {
    let files = std::fs::read_dir(places.root.join("boot")).into_iter().flatten().flatten();
    files.filter_map(|file| Some(file.file_name().to_str()?.strip_prefix("vmlinuz-")?.to_owned())).collect()
}

/// The newer kernel that the boot loader's own default starts.
pub fn newer_installed(places: &Places) -> Option<String> {
    let (running, installed) = (running(places)?, installed(places));
    let newest = newest_above(&running, installed.iter().cloned())?;
    boot::pinned(places, &installed).map_or(Some(newest), |pinned| newest_above(&running, [pinned].into_iter()))
}

/// The newest kernel, if that default names an older one.
pub fn passed_over(places: &Places) -> Option<String> {
    let newest = newest_above(&running(places)?, installed(places).into_iter())?;
    Some(newest).filter(|newest| newer_installed(places).as_ref() != Some(newest))
}

/// Debian puts a new build in the place of the old one, and dpkg keeps the date of the build.
pub fn is_replaced(tools: &Tools) -> bool {
    let places = &tools.host.places;
    let image = running(places).and_then(|release| places.root.join(format!("boot/vmlinuz-{release}")).metadata().ok());
    let Some(image) = image else { return false };
    let built = format!("{} {}", image.mtime(), image.len());
    let first_seen = tools.note("kernel-image").unwrap_or_else(|| {
        tools.write("kernel-image", &built).ok();
        built.clone()
    });
    let age = Timestamp::from_second(image.mtime()).map(|built| clock::wall().duration_since(built));
    first_seen != built || age.is_ok_and(|age| age.is_positive() && age.unsigned_abs() < clock::uptime())
}

fn newest_above(running: &str, installed: impl Iterator<Item = String>) -> Option<String> {
    let is_leftover =
        |release: &str| [".dpkg-", ".old", ".bak", ".sig", ".efi"].iter().any(|suffix| release.contains(suffix));
    let own = Release::of(running);
    let order = |left: &str, right: &str| own.scheme.compare(Release::of(left).version, Release::of(right).version);
    let comparable = installed.filter(|release| Release::of(release).flavour == own.flavour && !is_leftover(release));
    comparable.max_by(|left, right| order(left, right)).filter(|newest| order(newest, running).is_gt())
}

/// What `uname -r` prints, in its parts.
pub struct Release<'a> {
    scheme: Scheme,
    pub version: &'a str,
    /// Such as "cloud-amd64", or "eluek x86_64 debug". A kernel of another flavour is no successor.
    flavour: String,
}

impl<'a> Release<'a> {
    pub fn of(release: &'a str) -> Self {
        Self::of_rpm(release).unwrap_or_else(|| Self::of_deb(release))
    }

    /// `5.14.0-427.3.1.el9_4.aarch64+64k`
    fn of_rpm(release: &'a str) -> Option<Self> {
        let (build, variant) = release.split_once('+').unwrap_or((release, ""));
        let (version, architecture) = build.rsplit_once('.').filter(|(_, last)| RPM_ARCHITECTURES.contains(last))?;
        let tags = version.split('.').filter(|part| part.starts_with(char::is_alphabetic));
        let tags: String = tags.flat_map(str::chars).filter(char::is_ascii_alphabetic).collect();
        Some(Self { scheme: Scheme::Rpm, version, flavour: format!("{tags} {architecture} {variant}") })
    }

    /// `6.8.0-50-generic-64k`, or without a build number `6.12.74+deb13+1-686-pae`
    fn of_deb(release: &'a str) -> Self {
        let (upstream, rest) = release.split_once('-').unwrap_or((release, ""));
        let has_build = !upstream.contains('+') && rest.starts_with(|c: char| c.is_ascii_digit());
        let flavour = if has_build { rest.split_once('-').map_or("", |(_, flavour)| flavour) } else { rest };
        let version = release[..release.len() - flavour.len()].trim_end_matches('-');
        Self { scheme: Scheme::Dpkg, version, flavour: flavour.into() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_later_kernel_of_the_same_flavour_counts() {
        for (running, installed, is_newer) in [
            ("6.1.0-9-amd64", "6.1.0-10-amd64", true),
            ("6.1.0-10-amd64", "6.1.0-9-amd64", false),
            ("6.1.0-9-amd64", "6.1.0-10-cloud-amd64", false),
            ("6.1.0-9-amd64", "6.1.0-10-amd64.dpkg-tmp", false),
            ("6.1.0-40-amd64", "6.12.38+deb13-amd64", true),
            ("6.8.0-99-generic", "6.8.0-100-generic", true),
            ("5.14.0-427.el9.x86_64", "5.14.0-427.3.1.el9_4.x86_64", true),
            ("5.14.0-427.3.1.el9_4.x86_64", "5.14.0-427.el9.x86_64", false),
            ("5.14.0-427.el9.x86_64", "5.14.0-503.el9.x86_64+debug", false),
            ("5.14.0-427.el9.x86_64", "0-rescue-f00d", false),
            ("6.12.74+deb13-amd64", "6.12.74+deb13+1-amd64", true),
            ("6.12.74+deb13+1-amd64", "6.12.74+deb13-amd64", false),
            ("6.12.74+deb13-arm64", "6.12.75+deb13-arm64-16k", false),
            ("6.1.0-9-686", "6.12.74+deb13-686", true),
            ("6.8.0-50-generic", "6.8.0-50-generic-64k", false),
            ("6.8.0-50-generic-64k", "6.8.0-51-generic-64k", true),
            ("5.14.0-362.24.1.el9_3.x86_64", "5.14.0-362.24.1.el9_3.0.1.x86_64", true),
            ("5.14.0-362.24.1.el9_3.0.1.x86_64", "5.14.0-362.24.1.el9_3.x86_64", false),
            ("5.14.0-427.el9.aarch64", "5.14.0-503.el9.aarch64+64k", false),
            ("5.14.0-427.el9.x86_64", "5.15.0-300.163.18.el9uek.x86_64", false),
            ("6.11.4-301.fc41.x86_64", "6.14.0-63.fc42.x86_64", true),
        ] {
            let found = super::newest_above(running, [running, installed].map(String::from).into_iter());
            assert_eq!(found.as_deref(), is_newer.then_some(installed), "{running} and {installed}");
        }
    }
}
