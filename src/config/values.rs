//! How each kind of value is read from what people type, and printed back.

use crate::{
    base::{
        secret::Endpoint,
        settings::{Scope, SourceName},
    },
    rollout::{
        cluster::{DaemonSet, Selector},
        names::{Pool, is_label_key},
        policy::{Compatibility, Follows, Freeze, NewNodes, RebootMethod, Schedule, Share, Window},
        pool::MAX_HOLDERS,
        round::{Kubernetes, Rule},
        text::{one_line, suggestion},
        time::{parse_duration, show_duration},
    },
};
use jiff::tz::TimeZone;
use regex_lite::Regex;
use std::{net::SocketAddr, path::PathBuf, time::Duration};
use strum::VariantArray;
use toml::Value;

pub const EXCLUDE: &[&str] = &["kubelet", "kubeadm", "kubectl", "kubernetes*", "cri-tools*", "k3s*", "rke2*"];
/// The same, where `packages.kubernetes` takes the kubelet's patches.
pub const EXCLUDE_WITH_PATCHES: &[&str] = &["kubernetes*", "k3s*", "rke2*"];
#[rustfmt::skip]
pub const DRAIN_FOR: &[&str] = &[
    "linux-*", "kernel*", "*microcode*", "libc6*", "libc-bin", "glibc*", "systemd*", "libsystemd*", "udev", "dbus*",
    "NetworkManager*", "network-manager*", "netplan*", "ifupdown*", "iproute*", "iptables*", "nftables*", "firewalld*",
    "openvswitch*", "open-iscsi", "iscsi*", "multipath*", "kube*", "cri-*", "containerd*", "runc", "crun", "docker*",
    "moby*", "k3s*", "rke2*", "apparmor*", "libapparmor*", "selinux-policy*", "container-selinux", "libseccomp*",
    "device-mapper*", "dmsetup", "lvm2*", "zfs*", "libzfs*", "nfs-*", "*nvidia*", "cuda-*", "kmod-*", "*-dkms",
    "grub*", "shim", "shim-*", "initramfs-tools*", "dracut*",
];
/// None of them carries a pod's traffic, or answers its lookups.
#[rustfmt::skip]
pub const RESTART: &[&str] = &[
    "ssh", "sshd", "cron", "crond", "atd", "rsyslog", "chrony", "chronyd", "polkit", "irqbalance", "unattended-upgrades",
    "systemd", "systemd-journald", "systemd-logind", "systemd-timesyncd", "systemd-udevd",
];

const LONGEST_ZONE_NAME: usize = 100;

pub trait Setting: Sized {
    const IS_SECRET: bool = false;
    fn parse(text: &str) -> Result<Self, String>;
    fn show(&self) -> Value;
}

macro_rules! textual {
    ($($kind:ty),*) => {
        $(impl Setting for $kind {
            fn parse(text: &str) -> Result<Self, String> {
                text.trim().parse()
            }
            fn show(&self) -> Value {
                self.to_string().into()
            }
        })*
    };
}

textual!(DaemonSet, Follows, Window, Freeze, Schedule, Selector, Rule);

impl Setting for Pool {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim().to_lowercase().parse()
    }
    fn show(&self) -> Value {
        self.to_string().into()
    }
}

macro_rules! choice {
    ($kind:ty: $words:expr) => {
        impl Setting for $kind {
            fn parse(text: &str) -> Result<Self, String> {
                choose(text, &$words)
            }
            fn show(&self) -> Value {
                $words.iter().find(|(_, value)| value == self).map_or("", |(word, _)| word).into()
            }
        }
    };
}

choice!(SourceName: SourceName::VARIANTS.iter().map(|name| (<&str>::from(name), *name)).collect::<Vec<_>>());
choice!(Scope: [("security", Scope::Security), ("all", Scope::All)]);
choice!(NewNodes: [("wait", NewNodes::Wait), ("catch-up", NewNodes::CatchUp)]);
choice!(Kubernetes: [("runtime", Kubernetes::Runtime), ("patch", Kubernetes::Patch), ("none", Kubernetes::None)]);
choice!(RebootMethod: [("firmware", RebootMethod::Firmware), ("kexec", RebootMethod::Kexec)]);
choice!(Compatibility: [("none", Compatibility::None), ("fluo", Compatibility::Fluo), ("cluo", Compatibility::Cluo)]);

fn choose<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, String> {
    let names = || words.iter().map(|(word, _)| *word);
    words.iter().find(|(word, _)| text.trim().eq_ignore_ascii_case(word)).map(|(_, value)| *value).ok_or_else(|| {
        format!(
            "not one of {}{}",
            names().collect::<Vec<_>>().join(", "),
            suggestion(text, names()).unwrap_or_default()
        )
    })
}

impl Setting for bool {
    fn parse(text: &str) -> Result<Self, String> {
        choose(text, &[("true", true), ("false", false)])
    }
    fn show(&self) -> Value {
        (*self).into()
    }
}

/// A shell command.
impl Setting for String {
    fn parse(text: &str) -> Result<Self, String> {
        if text.contains('\0') { Err("a command cannot hold a NUL character".into()) } else { Ok(text.into()) }
    }
    fn show(&self) -> Value {
        self.as_str().into()
    }
}

impl Setting for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        parse_duration(text)
    }
    fn show(&self) -> Value {
        show_duration(*self).into()
    }
}

/// A timeout. Other tools read zero as "no limit", so it is refused rather than read as "at once".
pub struct Positive(pub Duration);

impl Setting for Positive {
    fn parse(text: &str) -> Result<Self, String> {
        let duration = if text.trim() == "0" { Duration::ZERO } else { parse_duration(text)? };
        let duration = Some(duration).filter(|duration| !duration.is_zero());
        duration.map(Self).ok_or_else(|| "cannot be zero; for next to no limit write \"365d\"".into())
    }
    fn show(&self) -> Value {
        self.0.show()
    }
}

impl Setting for Share {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
    fn show(&self) -> Value {
        match self {
            Self::Nodes(nodes) => i64::try_from(*nodes).unwrap_or(i64::MAX).into(),
            Self::Percent(_) => self.to_string().into(),
        }
    }
}

pub struct AtLeastOne<T>(pub T);

impl Setting for AtLeastOne<Share> {
    fn parse(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Share::Nodes(0) | Share::Percent(0) => {
                Err("must be at least 1; to stop upgrades run `host-upgrader pause`".into())
            }
            Share::Nodes(nodes) if nodes > MAX_HOLDERS => {
                Err(format!("a pool has at most {MAX_HOLDERS} slots; use more pools"))
            }
            share => Ok(Self(share)),
        }
    }
    fn show(&self) -> Value {
        self.0.show()
    }
}

impl Setting for AtLeastOne<usize> {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .ok()
            .filter(|n| (1..=1000).contains(n))
            .map(Self)
            .ok_or_else(|| "write a whole number from 1 to 1000".into())
    }
    fn show(&self) -> Value {
        Share::Nodes(self.0).show()
    }
}

impl Setting for TimeZone {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > LONGEST_ZONE_NAME {
            return Err("too long for a time zone; `timedatectl list-timezones` lists them".into());
        }
        Self::get(text).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            let names: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
            let city = format!("/{}", text.to_lowercase().replace(' ', "_"));
            let by_city = names
                .iter()
                .find(|name| name.to_lowercase().ends_with(&city))
                .map(|name| format!("; did you mean \"{name}\"?"));
            let hint = by_city
                .or_else(|| suggestion(text, names.iter().map(String::as_str).filter(|name| name.contains('/'))));
            format!("unknown time zone{}", hint.as_deref().unwrap_or("; `timedatectl list-timezones` lists them"))
        })
    }
    fn show(&self) -> Value {
        self.iana_name().unwrap_or_default().into()
    }
}

impl Setting for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Some(Self::from(text.trim()))
            // The path is a node's. Windows would call it absolute only with a drive.
            .filter(|path| path.has_root())
            .ok_or_else(|| "write an absolute path, starting with /".into())
    }
    fn show(&self) -> Value {
        self.to_string_lossy().into_owned().into()
    }
}

impl Setting for SocketAddr {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .map_err(|_| "write an IP address and a port, as in \"127.0.0.1:9877\" or \"[::]:9877\"".into())
    }
    fn show(&self) -> Value {
        self.to_string().into()
    }
}

impl Setting for Endpoint {
    const IS_SECRET: bool = true;
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
    fn show(&self) -> Value {
        self.to_string().into()
    }
}

/// A label's or an annotation's key.
pub struct LabelKey(pub String);

impl Setting for LabelKey {
    fn parse(text: &str) -> Result<Self, String> {
        is_label_key(text.trim())
            .then(|| Self(text.trim().into()))
            .ok_or_else(|| "not a key such as \"example.com/ready\"".into())
    }
    fn show(&self) -> Value {
        self.0.show()
    }
}

/// For people.
pub struct Name(pub String);

impl Setting for Name {
    fn parse(text: &str) -> Result<Self, String> {
        Some(one_line(text))
            .filter(|name| name.len() <= 100)
            .map(Self)
            .ok_or_else(|| "write a name of up to 100 characters".into())
    }

    fn show(&self) -> Value {
        self.0.show()
    }
}

/// The name of a label on Prometheus's alerts.
pub struct AlertLabel(pub String);

impl Setting for AlertLabel {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_name = text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name
            .then(|| Self(text.into()))
            .ok_or_else(|| "write the name of a label whose value is the node's name, such as \"node\"".into())
    }

    fn show(&self) -> Value {
        self.0.show()
    }
}

/// Narrow enough to be safe in apt's files and on dnf's command line.
#[derive(Clone)]
pub struct Glob(pub String);

impl std::str::FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text)
    }
}

impl Setting for Glob {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "*?+-._".contains(c));
        is_plain.then(|| Self(text.into())).ok_or_else(|| "write one package name, with * or ? as wildcards".into())
    }
    fn show(&self) -> Value {
        self.0.show()
    }
}

/// A regular expression that must match a whole name, as Prometheus's do.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    whole: Regex,
}

impl Pattern {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, name: &str) -> bool {
        self.whole.is_match(name)
    }
}

impl Setting for Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        let whole = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
        Ok(Self { text: text.into(), whole: whole.map_err(|error| format!("not a regular expression: {error}"))? })
    }
    fn show(&self) -> Value {
        self.text.show()
    }
}
