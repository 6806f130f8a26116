//! The package versions that a host should have and does not, for reports. No decision depends on them.

use super::Reason;
use crate::rollout::text::matches_any;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt, str::FromStr};

/// CVE ids are looked up for no more than could be published.
pub const MOST_LACKING: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lacking {
    pub name: String,
    pub version: String,
    /// Its source package, if that has another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// When this host first saw the version.
    pub since: Option<Timestamp>,
    /// The kind of reason, if it is held back.
    pub held: Option<String>,
    /// What it fixes. `None` if the host cannot tell.
    pub cves: Option<BTreeSet<Cve>>,
    /// The highest that its source gives any of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Low,
    Moderate,
    Important,
    Critical,
}

impl Severity {
    /// In any of the words that advisories use.
    pub fn named(word: &str) -> Option<Self> {
        match word.to_lowercase().as_str() {
            "low" => Some(Self::Low),
            "moderate" | "medium" => Some(Self::Moderate),
            "important" | "high" => Some(Self::Important),
            "critical" => Some(Self::Critical),
            _ => None,
        }
    }
}

impl Lacking {
    pub fn is_named(&self, globs: &[String]) -> bool {
        [&self.name].into_iter().chain(&self.source).any(|name| matches_any(globs, name))
    }

    pub fn is_held_by(&self, reasons: &[Reason]) -> bool {
        reasons.iter().any(|reason| self.held.as_deref() == Some(reason.kind()))
    }

    /// The host has this version, and lacks one to take its place.
    pub fn is_installed(&self) -> bool {
        self.is_held_by(&[Reason::HasBanned, Reason::AbovePin])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Cve {
    year: u16,
    number: u32,
}

impl Cve {
    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        words.filter_map(|word| {
            word.get(word.find("CVE-")?..)?.splitn(4, '-').take(3).collect::<Vec<_>>().join("-").parse().ok()
        })
    }
}

impl FromStr for Cve {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Web pages often have other dashes.
        let plain = text.trim().to_uppercase().replace(['‐', '‑', '–', '—', '−'], "-");
        let parts = plain.strip_prefix("CVE-").unwrap_or(&plain).split_once('-');
        let parts = parts.filter(|(year, number)| year.len() == 4 && number.len() >= 4);
        let id = parts.and_then(|(year, number)| Some(Self { year: year.parse().ok()?, number: number.parse().ok()? }));
        id.ok_or_else(|| "not a CVE id; write it as CVE-2027-0001".into())
    }
}

impl TryFrom<String> for Cve {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Cve> for String {
    fn from(id: Cve) -> Self {
        id.to_string()
    }
}

impl fmt::Display for Cve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CVE-{}-{:04}", self.year, self.number)
    }
}
