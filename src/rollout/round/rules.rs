//! The admin's rules for what may be installed: exclusions, pins, bans and a minimum age.

use super::{RUNTIME, Reason, Role, Scheme, Version, Versions, is_kubernetes_tool, of_package};
use crate::rollout::{
    cluster::KubeVersion,
    target::{Target, Update},
    text::matches_any,
};
use std::{fmt, str::FromStr, time::Duration};
use wildmatch::WildMatch;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub pin: Vec<Rule>,
    pub ban: Vec<Rule>,
    pub min_age: Duration,
}

/// The packages that are never upgraded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exclusions {
    /// Globs of package names.
    pub named: Vec<String>,
    pub kubernetes: Kubernetes,
}

/// Which of the packages that Kubernetes runs on get their patch releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kubernetes {
    None,
    Runtime,
    /// The kubelet and its tools too.
    Patch,
}

impl Exclusions {
    pub fn globs(&self) -> impl Iterator<Item = &str> {
        let runtime = RUNTIME.iter().copied().filter(|_| self.kubernetes == Kubernetes::None);
        self.named.iter().map(String::as_str).chain(runtime)
    }

    pub fn against(&self, package: &str) -> Option<Reason> {
        let is_left = self.kubernetes == Kubernetes::None && Role::Runtime.is(package);
        matches_any(&self.named, package).then_some(Reason::Excluded).or(is_left.then_some(Reason::RuntimeLeft))
    }

    fn is_patched_tool(&self, package: &str) -> bool {
        self.kubernetes == Kubernetes::Patch && is_kubernetes_tool(package)
    }

    /// Its patch releases count as fixes, whatever their source calls them.
    pub fn takes_patches_of(&self, package: &str) -> bool {
        Role::Runtime.is(package) || self.is_patched_tool(package)
    }

    /// No pin allows this one.
    pub fn against_step(&self, version: &Version, installed: &Versions) -> Option<Reason> {
        (self.is_patched_tool(version.name()) && is_step(version, installed)).then_some(Reason::KubernetesStep)
    }

    /// Without a limit, the control plane's version is unknown.
    pub fn against_skew(&self, version: &Version, limit: Option<KubeVersion>) -> Option<Reason> {
        let has_skew = self.is_patched_tool(version.name()) && version.name() != "cri-tools";
        let is_within = || KubeVersion::parse(version.number()).is_some_and(|own| Some(own) <= limit);
        (has_skew && !is_within()).then_some(Reason::AheadOfControlPlane)
    }
}

fn without_epoch(number: &str) -> &str {
    number.split_once(':').map_or(number, |(_, rest)| rest)
}

/// The major and the minor version. Debian writes `1.2+really1.1.5` for a package that has gone back.
fn series(number: &str) -> Vec<&str> {
    let upstream = without_epoch(number).rsplit("really").next().unwrap_or_default();
    let digits = upstream.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    digits.split('.').take(2).collect()
}

fn is_step(version: &Version, installed: &Versions) -> bool {
    of_package(installed, version).any(|own| series(own.number()) != series(version.number()))
}

/// Versions of some packages, or releases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// `None` for a release.
    package: Option<String>,
    version: String,
}

impl Rule {
    pub fn is_for_release(&self) -> bool {
        self.package.is_none()
    }

    fn names(&self, version: &Version) -> bool {
        self.package.as_ref().is_some_and(|glob| WildMatch::new(glob).matches(version.name()))
    }

    /// People often leave out the epoch, or the revision.
    fn has_number(&self, number: &str) -> bool {
        let glob = WildMatch::new(self.version.strip_prefix("0:").unwrap_or(&self.version));
        [number, without_epoch(number)].into_iter().any(|number| {
            glob.matches(number) || number.rsplit_once('-').is_some_and(|(upstream, _)| glob.matches(upstream))
        })
    }
}

impl Rules {
    fn judge(&self, applies: impl Fn(&Rule) -> bool, matches: impl Fn(&Rule) -> bool) -> Option<Reason> {
        let mut pins = self.pin.iter().filter(|rule| applies(rule)).peekable();
        if self.ban.iter().any(|rule| applies(rule) && matches(rule)) {
            Some(Reason::Banned)
        } else {
            (pins.peek().is_some() && !pins.any(matches)).then_some(Reason::Pinned)
        }
    }

    pub fn against(&self, version: &Version) -> Option<Reason> {
        self.judge(|rule| rule.names(version), |rule| rule.has_number(version.number()))
    }

    /// The same, for a host that has `installed`. Its runtime stays in its series unless a pin asks for another.
    pub fn against_upgrade(&self, version: &Version, installed: &Versions) -> Option<Reason> {
        let is_step = || {
            is_step(version, installed)
                && Role::Runtime.is(version.name())
                && !self.pin.iter().any(|rule| rule.names(version))
        };
        self.against(version).or_else(|| is_step().then_some(Reason::Step))
    }

    /// Whether no upgrade can bring an installed version to what its pins ask for.
    pub fn is_above_pins(&self, installed: &Version, scheme: Scheme) -> bool {
        let is_above = |rule: &Rule| {
            let fixed = rule.version.split(['*', '?']).next().unwrap_or_default();
            let own = if fixed.contains(':') { installed.number() } else { without_epoch(installed.number()) };
            !own.starts_with(fixed) && scheme.compare(own, fixed).is_gt()
        };
        self.against(installed) == Some(Reason::Pinned)
            && self.pin.iter().filter(|rule| rule.names(installed)).all(is_above)
    }

    /// A release is named by its version or its checksum.
    pub fn against_release_named(&self, names: [&str; 2]) -> Option<Reason> {
        let matches = |rule: &Rule| names.iter().any(|name| WildMatch::new(&rule.version).matches(name));
        self.judge(Rule::is_for_release, matches)
    }

    pub fn against_release(&self, target: &Target) -> Option<Reason> {
        self.against_release_named([&target.label, &target.id]).filter(|_| matches!(target.update, Update::Release(_)))
    }
}

impl FromStr for Rule {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str =
            "write a package and its version, as in \"nginx=1.26*\", or an OS version, as in \"4230.*\"";
        if text.contains(['<', '>', '!']) {
            return Err(format!("it cannot compare versions, but * and ? are wildcards; {EXAMPLE}"));
        }
        let (package, version) = match text.split_once('=') {
            Some((package, version)) => (Some(package.trim()), version.strip_prefix('=').unwrap_or(version).trim()),
            None => (None, text.trim()),
        };
        let is_made_of = |word: &str, marks: &str| {
            (1..=200).contains(&word.len()) && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if !is_made_of(version, "*?+-._~^:") || !package.is_none_or(|package| is_made_of(package, "*?+-._")) {
            return Err(EXAMPLE.into());
        }
        Ok(Self { package: package.map(Into::into), version: version.into() })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.package.iter().try_for_each(|package| write!(f, "{package}="))?;
        f.write_str(&self.version)
    }
}
