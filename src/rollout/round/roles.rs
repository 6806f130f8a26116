//! The packages whose part in a host decides how they are installed, verified and undone.

use crate::rollout::text::matches_any;

#[rustfmt::skip]
pub const RUNTIME: &[&str] = &[
    "runc", "crun", "containerd*", "cri-o*", "docker", "docker.io", "docker-ce*", "docker-cli", "docker-engine",
    "moby-engine", "moby-cli", "moby-containerd", "moby-runc",
];
const DRIVERS: &[&str] = &["*nvidia*", "cuda-drivers*", "zfs*", "libzfs*", "kmod-*", "*-dkms"];
const SIGNED_LOADERS: &[&str] = &["shim", "shim-*", "grub*"];
#[rustfmt::skip]
const BOOT_FILES: &[&str] = &[
    "systemd-boot*", "u-boot*", "initramfs-tools*", "*-initramfs", "dracut*", "*microcode*", "*ucode*", "firmware-*",
    "*-firmware", "linux-firmware*",
];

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
            (Self::Driver, DRIVERS),
            (Self::SignedLoader, SIGNED_LOADERS),
            (Self::BootFile, BOOT_FILES),
        ];
        roles.into_iter().find(|(_, globs)| matches_any(globs, package)).map(|(role, _)| role)
    }

    /// The names of those with this role, among lines of `name version`.
    pub fn among(self, changed: &[String]) -> impl Iterator<Item = &str> {
        changed.iter().filter_map(|line| line.split(' ').next()).filter(move |name| self.is(name))
    }

    pub fn is(self, package: &str) -> bool {
        Self::of(package) == Some(self)
    }
}
