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
    Zypper,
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
        } else if places.has("usr/bin/zypper") {
            Self::Zypper
        } else {
            Self::Other
        }
    }

    /// What `source = "auto"` means here. bootc and zypper hosts have always had an updater of their own, which may be one
    /// that cannot be seen from here, so only an admin moves them over.
    pub fn source(self) -> SourceName {
        match self {
            Self::RpmOstree => SourceName::RpmOstree,
            Self::Flatcar => SourceName::UpdateEngine,
            Self::Apt => SourceName::Apt,
            Self::Dnf => SourceName::Dnf,
            Self::Bootc(_) | Self::Transactional | Self::Zypper | Self::Other => SourceName::Sentinel,
        }
    }

    /// Who stages the updates on a host where we cannot.
    pub async fn advice(self, host: &Host, source: SourceName, settings: &UpdateSettings) -> Option<Advice> {
        let (program, timer) = match self {
            Self::Bootc(Storage::Ostree) if source == SourceName::Bootc => return None,
            Self::Bootc(_) => ("bootc", other_updaters::BOOTC_TIMER),
            Self::Transactional => ("transactional-update", other_updaters::TRANSACTIONAL_TIMER),
            Self::Apt | Self::Dnf | Self::Zypper if source == SourceName::Sentinel => {
                return Some(installer_advice(host, settings, self).await);
            }
            Self::RpmOstree | Self::Flatcar | Self::Apt | Self::Dnf | Self::Zypper | Self::Other => return None,
        };
        let can_move = self == Self::Bootc(Storage::Ostree);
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
            let way_over = can_move.then(|| way_over(timer, SourceName::Bootc));
            Advice::Note(format!("{program} stages the updates, run by {timer}{}", way_over.unwrap_or_default()))
        } else {
            Advice::Warning {
                detail: format!("{program} stages the updates, but {timer} is off, so there may never be any"),
                fix: match can_move {
                    true => "set update.source = \"bootc\"".into(),
                    false => format!(
                        "systemctl enable --now {timer}, then run `host-upgrader doctor` to keep it from rebooting"
                    ),
                },
            }
        })
    }
}

fn way_over(timer: &str, source: SourceName) -> String {
    format!(". For rounds, bans and a way back, mask {timer} and set update.source = \"{source}\"")
}

/// A sentinel only reboots, so something else must install.
async fn installer_advice(host: &Host, settings: &UpdateSettings, kind: HostKind) -> Advice {
    if let Some(unit) = other_updaters::installer(host).await {
        let way_over = (kind == HostKind::Zypper).then(|| way_over(unit, SourceName::Zypper));
        return Advice::Note(format!("{unit} installs the updates{}", way_over.unwrap_or_default()));
    }
    let detail =
        "nothing installs updates on this host: a sentinel only reboots, and the system's own timer is off".into();
    let fix = String::from(match kind {
        HostKind::Zypper => "set update.source = \"zypper\"",
        _ => "set update.source = \"auto\", or turn on unattended-upgrades or dnf-automatic",
    });
    // A command suggests a tool of the admin's own, which cannot be seen from here.
    if settings.sentinel_command.is_some() { Advice::Warning { detail, fix } } else { Advice::Fault { detail, fix } }
}
