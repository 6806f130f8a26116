//! How this host is updated, judged by its files. An image may contain apt or dnf, so those are considered last.

use super::{Advice, other_updaters};
use crate::{
    base::settings::{SourceName, UpdateSettings},
    host::{Host, places::Places},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostKind {
    RpmOstree,
    /// Without rpm-ostree.
    Bootc(Storage),
    /// SUSE's read-only root, updated in snapshots.
    Transactional,
    Flatcar,
    Apt,
    Dnf,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Ostree,
    Composefs,
}

impl HostKind {
    pub fn of(places: &Places) -> Self {
        let command_line = places.read("proc/cmdline").unwrap_or_default();
        if places.has("run/ostree-booted") {
            let has_only_bootc = places.has("usr/bin/bootc") && !places.has("usr/bin/rpm-ostree");
            if has_only_bootc { Self::Bootc(Storage::Ostree) } else { Self::RpmOstree }
        } else if command_line.split_whitespace().any(|argument| argument.starts_with("composefs=")) {
            Self::Bootc(Storage::Composefs)
        } else if places.has("usr/sbin/transactional-update") {
            Self::Transactional
        } else if places.os_release().is("ID", "flatcar") || places.has("usr/sbin/update_engine") {
            Self::Flatcar
        } else if places.has("usr/bin/apt-get") && places.has("var/lib/dpkg/status") {
            Self::Apt
        } else if places.has("usr/bin/dnf") || places.has("usr/bin/dnf5") {
            Self::Dnf
        } else {
            Self::Other
        }
    }

    /// What `source = "auto"` means here.
    pub fn source(self) -> SourceName {
        match self {
            Self::RpmOstree => SourceName::RpmOstree,
            Self::Flatcar => SourceName::UpdateEngine,
            Self::Apt => SourceName::Apt,
            Self::Dnf => SourceName::Dnf,
            Self::Bootc(_) | Self::Transactional | Self::Other => SourceName::Sentinel,
        }
    }

    /// Who stages the updates on a host where we cannot.
    pub async fn advice(self, host: &Host, source: SourceName, settings: &UpdateSettings) -> Option<Advice> {
        let (program, timer) = match self {
            Self::Bootc(_) => ("bootc", other_updaters::BOOTC_TIMER),
            Self::Transactional => ("transactional-update", other_updaters::TRANSACTIONAL_TIMER),
            Self::Apt | Self::Dnf if source == SourceName::Sentinel => {
                return Some(installer_advice(host, settings).await);
            }
            Self::RpmOstree | Self::Flatcar | Self::Apt | Self::Dnf | Self::Other => return None,
        };
        Some(if source != SourceName::Sentinel {
            Advice::Fault {
                detail: format!("{program} updates this host, so {source} cannot"),
                fix: "set update.source = \"auto\"".into(),
            }
        } else if self == Self::Bootc(Storage::Composefs) {
            match settings.sentinel_command {
                Some(_) => Advice::Note("your own timer must run `bootc upgrade`; the sentinel command asks".into()),
                None => Advice::Fault {
                    detail: "bootc stages the updates, but on composefs it leaves no sentinel file".into(),
                    fix: "run `bootc upgrade` from a timer, and set update.sentinel-command to test .status.staged of \
                          `bootc status --json`"
                        .into(),
                },
            }
        } else if other_updaters::is_on(host, timer).await {
            Advice::Note(format!("{program} stages the updates, run by {timer}"))
        } else {
            Advice::Warning {
                detail: format!("{program} stages the updates, but {timer} is off, so there may never be any"),
                fix: format!(
                    "systemctl enable --now {timer}, then run `host-upgrader doctor` to keep it from rebooting"
                ),
            }
        })
    }
}

/// A sentinel only reboots, so something else must install.
async fn installer_advice(host: &Host, settings: &UpdateSettings) -> Advice {
    if let Some(unit) = other_updaters::installer(host).await {
        return Advice::Note(format!("{unit} installs the updates"));
    }
    let detail =
        "nothing installs updates on this host: a sentinel only reboots, and the system's own timer is off".into();
    let fix = "set update.source = \"auto\", or turn on unattended-upgrades or dnf-automatic".into();
    // A command suggests a tool of the admin's own, which cannot be seen from here.
    if settings.sentinel_command.is_some() { Advice::Warning { detail, fix } } else { Advice::Fault { detail, fix } }
}
