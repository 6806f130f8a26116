//! One Node as commands and other pools judge it. Silence and ignorance are never taken for good news.

use super::{
    details::Details,
    node::{PENDING, PHASE, RUNNING, STATUS},
    summary::Summary,
};
use crate::{
    kube::survey::{IGNORE, System},
    rollout::{
        cluster::Node,
        names::{NodeName, Pool},
        node::Phase,
        round::{Cve, Lacking, Reason},
        text::{few, one_line},
    },
};
use jiff::Timestamp;
use serde::Serialize;

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Standing {
    Failing,
    Silent,
    Unmanaged,
    Behind,
    Current,
}

impl Standing {
    /// In the order in which totals are shown.
    pub const ALL: [Self; 5] = [Self::Current, Self::Behind, Self::Failing, Self::Silent, Self::Unmanaged];

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Serialize)]
pub struct NodeReport {
    pub name: NodeName,
    pub pool: Option<Pool>,
    pub state: Standing,
    /// Since when it has been in that state, where that is known.
    pub since: Option<Timestamp>,
    /// It is meant to have no daemon, or is switched off for maintenance.
    pub expected: bool,
    pub needs_admin: bool,
    pub phase: Option<Phase>,
    pub status: Option<String>,
    pub running: Option<String>,
    pub pending: Option<String>,
    pub needs_reboot: bool,
    pub kernel: Option<String>,
    pub installed_kernel: Option<String>,
    pub source: Option<String>,
    pub daemon: Option<String>,
    pub last_check: Option<Timestamp>,
    /// When its daemon wrote all this.
    pub reported: Option<Timestamp>,
    pub packages: Option<Vec<Lacking>>,
    pub more_packages: usize,
    #[serde(skip)]
    pub summary: Summary,
    /// Without its packages.
    #[serde(skip)]
    pub details: Option<Details>,
}

/// What `report` was asked about.
pub enum Fix {
    Package(Vec<String>),
    Cve(Cve),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "answer", content = "detail", rename_all = "kebab-case")]
pub enum Answer {
    /// With the packages that would bring it.
    Lacks(String),
    Unknown(String),
    /// Its sources offer no such fix that it does not have. There may be none yet.
    NonePending,
}

fn describe(package: &Lacking) -> String {
    let Lacking { name, version, held, .. } = package;
    match held.as_deref() {
        _ if package.is_installed() => format!("a replacement for {name} {version}"),
        Some(kind) if kind == Reason::OutOfScope.kind() => {
            format!("{name} {version} (offered, but outside packages.scope)")
        }
        Some(kind) => format!("{name} {version} ({kind})"),
        None => format!("{name} {version}"),
    }
}

impl NodeReport {
    pub fn of(node: &Node, now: Timestamp) -> Self {
        Self::with_system(node, System::default(), now)
    }

    /// What the kubelet says of the system fills in for a Node without a daemon.
    pub fn with_system(node: &Node, system: System, now: Timestamp) -> Self {
        let text = |key| node.annotations.get(key).map(|text| one_line(text));
        let summary = Summary::of(node);
        let mut details = Details::of(node);
        let phase = node.labels.get(PHASE).and_then(|phase| phase.parse().ok());
        let of_details = |field: fn(&Details) -> Option<Timestamp>| details.as_ref().and_then(field);
        let oldest = |it: &Details| {
            it.packages.iter().flatten().filter_map(|package| package.since).chain(it.pending_since).min()
        };
        let (state, since) = match &summary {
            None => (Standing::Unmanaged, None),
            Some(summary) if summary.is_stopped() || details.as_ref().is_some_and(|details| details.is_silent(now)) => {
                (Standing::Silent, of_details(|details| Some(details.written)))
            }
            _ if phase == Some(Phase::Failed) => (Standing::Failing, of_details(|details| Some(details.phase_since))),
            Some(summary) if summary.check_failing => (Standing::Failing, of_details(|details| details.failing_since)),
            Some(summary) if summary.up_to_date && details.iter().all(|it| it.packages.iter().all(Vec::is_empty)) => {
                (Standing::Current, None)
            }
            Some(_) => (Standing::Behind, of_details(oldest)),
        };
        let is_ignored = node.labels.get(IGNORE).is_some_and(|value| value == "true");
        let summary = summary.unwrap_or_default();
        let packages = details.as_mut().and_then(|details| details.packages.take());
        let kernel = details.as_ref().map(|details| details.kernel.clone()).unwrap_or_default();
        Self {
            name: node.name.clone(),
            pool: node.pool(),
            state,
            since,
            expected: state == Standing::Unmanaged && is_ignored || state == Standing::Silent && node.is_handed_over(),
            needs_admin: summary.needs_admin,
            phase,
            status: text(STATUS),
            running: text(RUNNING).or(system.name),
            pending: text(PENDING),
            needs_reboot: summary.needs_reboot,
            kernel: kernel.running.or(system.kernel),
            installed_kernel: kernel.installed,
            source: details.as_ref().map(|details| details.source.clone()).filter(|source| !source.is_empty()),
            daemon: summary.daemon.clone(),
            last_check: details.as_ref().and_then(|details| details.last_check),
            reported: details.as_ref().map(|details| details.written),
            packages,
            more_packages: details.as_ref().map_or(0, |details| details.more_packages),
            summary,
            details,
        }
    }

    /// Its daemon is heard from, and so will read a command's note.
    pub fn takes_notes(&self) -> bool {
        self.reported.is_some() && self.state != Standing::Silent
    }

    pub fn needs_attention(&self) -> bool {
        self.state < Standing::Behind && !self.expected || self.needs_admin
    }

    pub fn answer(&self, fix: &Fix) -> Answer {
        let brings_it = |package: &&Lacking| match fix {
            Fix::Package(globs) => package.is_named(globs),
            Fix::Cve(id) => package.cves.as_ref().is_some_and(|ids| ids.contains(id)),
        };
        let packages = || self.packages.iter().flatten();
        let found: Vec<_> = packages().filter(brings_it).map(describe).collect();
        let unread = few(packages().filter(|package| package.cves.is_none()).map(|package| &package.name));
        Answer::Unknown(String::from(match self.state {
            _ if !found.is_empty() => return Answer::Lacks(found.join(", ")),
            Standing::Unmanaged => "it has no daemon",
            Standing::Silent => "its daemon is silent",
            Standing::Failing => "its checks or its last upgrade have failed",
            _ if self.packages.is_none() || self.last_check.is_none() => "it reports no packages",
            _ if self.more_packages > 0 => "it lacks more packages than it can list",
            _ if matches!(fix, Fix::Cve(_)) && !unread.is_empty() => {
                return Answer::Unknown(format!("it lacks packages whose CVE ids are unknown: {unread}"));
            }
            _ if self.needs_reboot => "it needs a reboot, so an installed fix may not be in effect",
            Standing::Behind | Standing::Current => return Answer::NonePending,
        }))
    }
}
