//! Other updaters that would install or reboot behind our back.

use super::Host;
use crate::{
    base::settings::SourceName,
    host::{files::setting, places::Places},
};

pub struct Rival {
    pub unit: &'static str,
    pub mend: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Harm {
    Reboots,
    Installs,
    Nothing,
}

pub async fn find(host: &Host, source: SourceName) -> Vec<Rival> {
    let places = &host.places;
    let locksmith = places.read("etc/flatcar/update.conf").and_then(|text| setting(&text, "REBOOT_STRATEGY"));
    let ostree = places.read("etc/rpm-ostreed.conf").and_then(|text| setting(&text, "AutomaticUpdatePolicy"));
    let when = |harmful: bool, harm| if harmful { harm } else { Harm::Nothing };
    let zincati = last_setting(places, "etc/zincati/config.d", "enabled");
    let apt_installs =
        last_setting(places, "etc/apt/apt.conf.d", "APT::Periodic::Unattended-Upgrade").is_some_and(|days| days != "0");
    let apt_reboots = last_setting(places, "etc/apt/apt.conf.d", "Unattended-Upgrade::Automatic-Reboot")
        .is_some_and(|on| on == "true");
    let candidates = [
        ("locksmithd.service", when(locksmith.as_deref() != Some("off"), Harm::Reboots)),
        ("zincati.service", when(zincati.as_deref() != Some("false"), Harm::Reboots)),
        ("rpm-ostreed-automatic.timer", when(matches!(ostree.as_deref(), Some("stage" | "apply")), Harm::Reboots)),
        ("bootc-fetch-apply-updates.timer", Harm::Reboots),
        ("transactional-update.timer", Harm::Installs),
        ("rebootmgr.service", Harm::Reboots),
        ("apt-daily-upgrade.timer", when(apt_installs, if apt_reboots { Harm::Reboots } else { Harm::Installs })),
        ("dnf-automatic.timer", Harm::Installs),
        ("dnf-automatic-install.timer", Harm::Installs),
        ("dnf5-automatic.timer", Harm::Installs),
        ("yum-cron.service", Harm::Installs),
    ];
    let mut rivals = Vec::new();
    for (unit, harm) in candidates {
        // With a sentinel, installing is meant to be someone else's job.
        let matters = harm == Harm::Reboots || harm == Harm::Installs && source != SourceName::Sentinel;
        let is_enabled = ["multi-user", "timers"].iter().any(|target| {
            places.root.join(format!("etc/systemd/system/{target}.target.wants/{unit}")).is_symlink()
                && !places.root.join("etc/systemd/system").join(unit).is_symlink()
        });
        if matters && (is_enabled || host.systemd.is_active(unit).await.unwrap_or(false)) {
            rivals.push(Rival { unit, mend: format!("systemctl mask --now {unit}") });
        }
    }
    rivals
}

/// The value that the last file of a drop-in directory gives a key, in apt's syntax or TOML's.
fn last_setting(places: &Places, directory: &str, key: &str) -> Option<String> {
    let entries = std::fs::read_dir(places.root.join(directory)).ok()?;
    let mut names: Vec<_> = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    names.sort();
    names.iter().rev().find_map(|name| {
        let text = places.read(&format!("{directory}/{name}"))?;
        let rest = text.lines().rev().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix([' ', '\t', '=']))?;
        rest.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()).map(Into::into)
    })
}

impl std::fmt::Display for Rival {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} can install updates or reboot without a drain", self.unit)
    }
}
