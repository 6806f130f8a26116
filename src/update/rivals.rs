//! Other updaters that would install or reboot behind our back.

use super::Host;
use crate::{
    base::settings::SourceName,
    host::{files::setting, places::Places},
};

const MOST_DROP_INS: usize = 1000;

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
    let zincati =
        last_setting(places, drop_ins(places, "etc/zincati/config.d", |name| name.ends_with(".toml")), "enabled");
    let is_read_by_apt = |name: &str| !name.ends_with('~') && (!name.contains('.') || name.ends_with(".conf"));
    let apt = |key| {
        let files =
            drop_ins(places, "etc/apt/apt.conf.d", is_read_by_apt).into_iter().chain(["etc/apt/apt.conf".into()]);
        last_setting(places, files, key).map(|value| value.to_lowercase())
    };
    let apt_installs = apt("APT::Periodic::Unattended-Upgrade").is_some_and(|days| days != "0");
    let apt_reboots = apt("Unattended-Upgrade::Automatic-Reboot")
        .is_some_and(|value| ["1", "yes", "true", "with", "on", "enable"].contains(&value.as_str()));
    let dnf_reboots =
        last_setting(places, ["etc/dnf/automatic.conf".into()], "reboot").is_some_and(|when| when != "never");
    let dnf = if dnf_reboots { Harm::Reboots } else { Harm::Installs };
    let candidates = [
        ("locksmithd.service", when(locksmith.as_deref() != Some("off"), Harm::Reboots)),
        ("zincati.service", when(zincati.as_deref() != Some("false"), Harm::Reboots)),
        ("rpm-ostreed-automatic.timer", when(matches!(ostree.as_deref(), Some("stage" | "apply")), Harm::Reboots)),
        ("bootc-fetch-apply-updates.timer", Harm::Reboots),
        ("transactional-update.timer", Harm::Installs),
        ("rebootmgr.service", Harm::Reboots),
        ("apt-daily-upgrade.timer", when(apt_installs, if apt_reboots { Harm::Reboots } else { Harm::Installs })),
        ("dnf-automatic.timer", dnf),
        ("dnf-automatic-install.timer", dnf),
        ("dnf5-automatic.timer", dnf),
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

fn drop_ins(places: &Places, directory: &str, counts: impl Fn(&str) -> bool) -> Vec<String> {
    let entries = std::fs::read_dir(places.root.join(directory)).into_iter().flatten().take(MOST_DROP_INS);
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut paths: Vec<_> = names.filter(|name| counts(name)).map(|name| format!("{directory}/{name}")).collect();
    paths.sort();
    paths
}

/// The value that the last of these files gives a key, in apt's syntax or TOML's.
fn last_setting(places: &Places, files: impl IntoIterator<Item = String>, key: &str) -> Option<String> {
    let values = files.into_iter().filter_map(|file| {
        let text = places.read(&file)?;
        let rest = text.lines().rev().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix([' ', '\t', '=']))?;
        rest.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()).map(Into::into)
    });
    values.last()
}

impl std::fmt::Display for Rival {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} can install updates or reboot without a drain", self.unit)
    }
}
