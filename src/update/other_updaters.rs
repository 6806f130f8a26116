//! Other updaters that would install or reboot behind our back.

use super::packages::apt::settings::Settings;
use crate::{
    base::settings::SourceName,
    host::{Host, files::setting, places::Places},
};

pub const BOOTC_TIMER: &str = "bootc-fetch-apply-updates.timer";
pub const TRANSACTIONAL_TIMER: &str = "transactional-update.timer";
const BOOTC_SERVICE: &str = "bootc-fetch-apply-updates.service";
const AT_SHUTDOWN: &str = "unattended-upgrades.service";
const AKS_TIMER: &str = "snapshot-update.timer";
const MOST_DROP_INS: usize = 1000;

pub struct OtherUpdater {
    pub unit: &'static str,
    pub fix: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Harm {
    Reboots,
    Installs,
    Nothing,
}

/// Each asks apt in a unit of its own, so that neither takes the other's answer.
#[derive(Clone, Copy)]
pub enum Asker {
    Daemon,
    Doctor,
}

/// Settings that apt cannot read make no timer of its own work either.
async fn apt_settings(host: &Host, asker: Asker) -> Option<Settings> {
    let unit = match asker {
        Asker::Daemon => "apt-settings",
        Asker::Doctor => "apt-peek",
    };
    if host.places.has("etc/apt") { Settings::read(&host.systemd, unit).await.ok() } else { None }
}

/// Those that are on, and what each does by itself.
async fn active(host: &Host, asker: Asker) -> Vec<(&'static str, Harm)> {
    let places = &host.places;
    let apt = apt_settings(host, asker).await;
    let apt_flag = |key| apt.as_ref().and_then(|apt| apt.flag(key)) == Some(true);
    let apt_installs =
        apt.as_ref().and_then(|apt| apt.get("APT::Periodic::Unattended-Upgrade")).is_some_and(|days| days != "0");
    let locksmith = places.read("etc/flatcar/update.conf").and_then(|text| setting(&text, "REBOOT_STRATEGY"));
    let ostree = places.read("etc/rpm-ostreed.conf").and_then(|text| setting(&text, "AutomaticUpdatePolicy"));
    let when = |harmful: bool, harm| if harmful { harm } else { Harm::Nothing };
    let zincati =
        last_setting(places, drop_ins(places, "etc/zincati/config.d", |name| name.ends_with(".toml")), "enabled");
    let apt_reboots = apt_flag("Unattended-Upgrade::Automatic-Reboot");
    let dnf_reboots =
        last_setting(places, ["etc/dnf/automatic.conf".into()], "reboot").is_some_and(|when| when != "never");
    let dnf = if dnf_reboots { Harm::Reboots } else { Harm::Installs };
    let suse_files = ["usr/share/os-update/os-update.conf".into(), "etc/os-update.conf".into()];
    let suse_reboots = last_setting(places, suse_files, "REBOOT_CMD").as_deref() != Some("none");
    let candidates = [
        ("locksmithd.service", when(locksmith.as_deref() != Some("off"), Harm::Reboots)),
        ("zincati.service", when(zincati.as_deref() != Some("false"), Harm::Reboots)),
        ("rpm-ostreed-automatic.timer", when(matches!(ostree.as_deref(), Some("stage" | "apply")), Harm::Reboots)),
        (BOOTC_TIMER, if bootc_reboots(places) { Harm::Reboots } else { Harm::Installs }),
        (TRANSACTIONAL_TIMER, if transactional_update_reboots(places) { Harm::Reboots } else { Harm::Installs }),
        ("rebootmgr.service", Harm::Reboots),
        ("apt-daily-upgrade.timer", when(apt_installs, if apt_reboots { Harm::Reboots } else { Harm::Installs })),
        (AT_SHUTDOWN, when(apt_flag("Unattended-Upgrade::InstallOnShutdown"), Harm::Installs)),
        (AKS_TIMER, Harm::Installs),
        ("dnf-automatic.timer", dnf),
        ("dnf-automatic-install.timer", dnf),
        ("dnf5-automatic.timer", dnf),
        ("yum-cron.service", Harm::Installs),
        ("os-update.timer", if suse_reboots { Harm::Reboots } else { Harm::Installs }),
    ];
    let mut active = Vec::new();
    for (unit, harm) in candidates {
        if harm != Harm::Nothing && is_on(host, unit).await {
            active.push((unit, harm));
        }
    }
    active
}

pub async fn find(host: &Host, source: SourceName, asker: Asker) -> Vec<OtherUpdater> {
    // With a sentinel, installing is meant to be someone else's job.
    let matters = |(_, harm): &(&str, Harm)| *harm == Harm::Reboots || source != SourceName::Sentinel;
    let rivals = active(host, asker).await.into_iter().filter(matters);
    rivals.map(|(unit, _)| OtherUpdater { unit, fix: fix(unit, source) }).collect()
}

/// The unit that installs updates on this host, if any does.
pub async fn installer(host: &Host) -> Option<&'static str> {
    active(host, Asker::Doctor).await.first().map(|(unit, _)| *unit)
}

/// Whether it runs now, or will after the next boot.
pub async fn is_on(host: &Host, unit: &str) -> bool {
    let root = &host.places.root;
    let is_masked = root.join("etc/systemd/system").join(unit).is_symlink();
    // Images enable their units under /usr.
    let is_wanted = ["etc", "usr/lib"].iter().any(|prefix| {
        let wants = |target| root.join(format!("{prefix}/systemd/system/{target}.target.wants/{unit}")).is_symlink();
        ["multi-user", "timers", "default"].iter().any(wants)
    });
    is_wanted && !is_masked || host.systemd.is_active(unit).await.unwrap_or(false)
}

/// Beside a sentinel these timers must go on staging, so they lose only their reboot.
fn fix(unit: &str, source: SourceName) -> String {
    match (unit, source) {
        (BOOTC_TIMER, SourceName::Sentinel) => format!(
            "printf '[Service]\\nExecStart=\\nExecStart=/usr/bin/bootc upgrade --quiet\\n' | install -D -m 644 /dev/stdin \
             /etc/systemd/system/{BOOTC_SERVICE}.d/stage-only.conf && systemctl daemon-reload"
        ),
        (TRANSACTIONAL_TIMER, SourceName::Sentinel) => {
            "printf '\\nREBOOT_METHOD=none\\n' >>/etc/transactional-update.conf".into()
        }
        ("os-update.timer", SourceName::Sentinel) => "printf '\\nREBOOT_CMD=none\\n' >>/etc/os-update.conf".into(),
        (AT_SHUTDOWN, _) => {
            "echo 'Unattended-Upgrade::InstallOnShutdown \"false\";' >/etc/apt/apt.conf.d/99zz-host-upgrader".into()
        }
        (AKS_TIMER, _) => {
            format!("az aks update -g GROUP -n CLUSTER --node-os-upgrade-channel None && systemctl mask --now {unit}")
        }
        _ => format!("systemctl mask --now {unit}"),
    }
}

/// As shipped it does. An empty `ExecStart=` drops the commands before it.
fn bootc_reboots(places: &Places) -> bool {
    let unit = |prefix| format!("{prefix}/systemd/system/{BOOTC_SERVICE}");
    let main = places.read(&unit("etc")).or_else(|| places.read(&unit("usr/lib")));
    let mut drop_ins = ["usr/lib", "etc"]
        .map(|prefix| drop_ins(places, &format!("{}.d", unit(prefix)), |name| name.ends_with(".conf")))
        .concat();
    drop_ins.sort_by_key(|path| path.rsplit('/').next().map(String::from));
    let shipped = main.is_none();
    let texts: Vec<_> = main.into_iter().chain(drop_ins.iter().filter_map(|file| places.read(file))).collect();
    let commands = texts.iter().flat_map(|text| text.lines()).filter_map(|line| {
        let (key, command) = line.split_once('=')?;
        (key.trim() == "ExecStart").then(|| command.trim())
    });
    commands.fold(shipped, |reboots, command| !command.is_empty() && (reboots || command.contains("--apply")))
}

/// By default it does.
fn transactional_update_reboots(places: &Places) -> bool {
    let shipped = "usr/etc/transactional-update.conf";
    let files = [vec![shipped.into()], drop_ins(places, &format!("{shipped}.d"), |_| true)].concat();
    let method =
        last_setting(places, files.into_iter().chain(["etc/transactional-update.conf".into()]), "REBOOT_METHOD");
    !matches!(method.as_deref(), Some("none" | "kured"))
}

fn drop_ins(places: &Places, directory: &str, counts: impl Fn(&str) -> bool) -> Vec<String> {
    let entries = std::fs::read_dir(places.root.join(directory)).into_iter().flatten().take(MOST_DROP_INS);
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut paths: Vec<_> = names.filter(|name| counts(name)).map(|name| format!("{directory}/{name}")).collect();
    paths.sort();
    paths
}

/// The value that the last of these files gives a key, as in `key = value`.
fn last_setting(places: &Places, files: impl IntoIterator<Item = String>, key: &str) -> Option<String> {
    let values = files.into_iter().filter_map(|file| {
        let text = places.read(&file)?;
        let rest = text.lines().rev().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix([' ', '\t', '=']))?;
        rest.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()).map(Into::into)
    });
    values.last()
}

impl std::fmt::Display for OtherUpdater {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} can install updates or reboot without a drain", self.unit)
    }
}
