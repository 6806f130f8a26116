//! The packages whose part in a host decides how they are installed, verified and undone.

use super::Version;
use crate::rollout::text::matches_any;

#[rustfmt::skip]
pub const RUNTIME: &[&str] = &[
    "runc", "crun", "containerd*", "cri-o*", "docker", "docker.io", "docker-ce*", "docker-cli", "docker-engine",
    "moby-engine", "moby-cli", "moby-containerd", "moby-runc",
];
pub const KUBELET: &str = "kubelet";
/// What `packages.kubernetes = "patch"` adds to the runtime. The last has numbers of its own.
pub const KUBERNETES_TOOLS: [&str; 4] = [KUBELET, "kubeadm", "kubectl", "cri-tools"];
const DRIVERS: &[&str] = &["*nvidia*", "cuda-drivers*", "zfs*", "libzfs*", "kmod-*", "*-dkms"];
/// Parts of the program kmod, whose names look like those of modules.
const MODULE_TOOLS: &[&str] = &["kmod-libs", "kmod-devel"];
const SIGNED_LOADERS: &[&str] = &["shim", "shim-*", "grub*"];
#[rustfmt::skip]
const BOOT_FILES: &[&str] = &[
    "systemd-boot*", "u-boot*", "initramfs-tools*", "*-initramfs", "dracut*", "*microcode*", "*ucode*", "firmware-*",
    "*-firmware", "linux-firmware*",
];

const KERNELS: &[&str] = &["linux-image*", "proxmox-kernel*", "pve-kernel*", "*-kernel-*", "kernel*"];
/// They come with a kernel, and have its release in their names.
const KERNEL_PARTS: &[&str] = &["linux-*", "proxmox-*", "pve-kernel-*", "pve-headers-*"];

/// It may bring a kernel.
pub fn is_kernel(package: &str) -> bool {
    matches_any(KERNELS, package)
}

pub fn is_kubernetes_tool(package: &str) -> bool {
    KUBERNETES_TOOLS.contains(&package)
}

/// A kexec would not put it into effect.
pub fn needs_firmware(package: &str) -> bool {
    matches!(Role::of(package), Some(Role::SignedLoader | Role::BootFile)) || package.starts_with("selinux-policy")
}

/// A kernel, a driver, firmware or a boot loader.
pub fn meets_hardware(package: &str) -> bool {
    is_kernel(package) || is_named_after_kernel(package) || Role::of(package).is_some_and(|role| role != Role::Runtime)
}

/// dpkg has one such package for each kernel: `linux-modules-6.8.0-50-generic`, and not `linux-base`.
pub fn is_named_after_kernel(package: &str) -> bool {
    let is_release = |part: &str| part.starts_with(|c: char| c.is_ascii_digit()) && part.contains('.');
    package.split('-').any(is_release) && matches_any(KERNEL_PARTS, package)
}

/// It holds the kernel that `uname -r` calls `release`, or modules for it.
pub fn belongs_to_kernel(version: &Version, release: &str) -> bool {
    let of_rpm = release.strip_prefix(version.number_without_epoch()).is_some_and(|rest| rest.starts_with('.'));
    let name = version.name().trim_end_matches("-unsigned").trim_end_matches("-signed");
    // SUSE's kernel-default 6.4.0-23.7.1 is the release 6.4.0-23.7-default.
    let of_suse = release.rsplit_once('-').is_some_and(|(number, flavour)| {
        name.starts_with(&format!("kernel-{flavour}"))
            && version.number().strip_prefix(number).is_some_and(|build| build.starts_with('.'))
    });
    of_suse || of_rpm && is_kernel(name) || is_named_after_kernel(name) && name.ends_with(release)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It starts containers. A broken one shows only when the next container starts.
    Runtime,
    /// Its libraries refuse the older module that is still loaded, so the node is broken until it reboots.
    Driver,
    /// Once it has booted, the firmware may refuse the version before it.
    SignedLoader,
    /// Only a boot uses it, and its package asks for none.
    BootFile,
}

impl Role {
    pub fn of(package: &str) -> Option<Self> {
        let roles = [
            (Self::Runtime, RUNTIME),
            (Self::SignedLoader, SIGNED_LOADERS),
            // Firmware for a GPU is named like its driver.
            (Self::BootFile, BOOT_FILES),
            (Self::Driver, DRIVERS),
        ];
        let found = roles.into_iter().find(|(_, globs)| matches_any(globs, package));
        found.map(|(role, _)| role).filter(|_| !MODULE_TOOLS.contains(&package))
    }

    /// The names of those with this role, among lines of `name version`.
    pub fn among(self, changed: &[String]) -> impl Iterator<Item = &str> {
        changed.iter().filter_map(|line| line.split(' ').next()).filter(move |name| self.is(name))
    }

    pub fn is(self, package: &str) -> bool {
        Self::of(package) == Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_family_of_kernels_is_known() {
        for (package, expected) in [
            ("linux-image-6.8.0-50-generic", [true, true]),
            ("linux-modules-6.8.0-50-generic", [false, true]),
            ("proxmox-kernel-6.8.12-4-pve-signed", [true, true]),
            ("pve-kernel-5.15.158-2-pve", [true, true]),
            ("linux-base", [false; 2]),
            ("kernel", [true, false]),
            ("kernel6.12", [true, false]),
            ("kernel-64k-core", [true, false]),
        ] {
            assert_eq!([is_kernel, is_named_after_kernel].map(|is| is(package)), expected, "{package}");
        }
    }

    #[test]
    fn a_package_belongs_to_one_kernel_whatever_its_epoch() {
        for (line, release, belongs) in [
            ("kernel6.12 x86_64 1:6.12.25-32.101.amzn2023", "6.12.25-32.101.amzn2023.x86_64", true),
            ("kernel-64k-core aarch64 5.14.0-427.el9", "5.14.0-427.el9.aarch64+64k", true),
            ("kernel-default-extra x86_64 6.4.0-150600.23.7.3", "6.4.0-150600.23.7-default", true),
            ("kernel-default x86_64 6.4.0-150600.23.70.1", "6.4.0-150600.23.7-default", false),
            ("kernel-core x86_64 5.14.0-42", "5.14.0-427.el9.x86_64", false),
            ("linux-modules-extra-6.8.0-50-generic amd64 6.8.0-50.51", "6.8.0-50-generic", true),
            ("proxmox-kernel-6.8.12-4-pve-signed amd64 6.8.12-4", "6.8.12-4-pve", true),
            ("linux-image-6.1.0-31-amd64 amd64 6.1.128-1", "6.1.0-3-amd64", false),
            ("linux-image-amd64 amd64 6.1.128-1", "6.1.0-31-amd64", false),
        ] {
            assert_eq!(belongs_to_kernel(&Version::parse(line).unwrap(), release), belongs, "{line}");
        }
    }

    #[test]
    fn a_package_that_is_only_named_like_a_driver_is_none() {
        for (package, role) in [
            ("kmod-nvidia-open", Some(Role::Driver)),
            ("kmod-zfs", Some(Role::Driver)),
            ("kmod", None),
            ("kmod-libs", None),
            ("nvidia-gpu-firmware", Some(Role::BootFile)),
            ("firmware-nvidia-graphics", Some(Role::BootFile)),
        ] {
            assert_eq!(Role::of(package), role, "{package}");
        }
    }
}
