//! Which of apt's sources and packages count. unattended-upgrades cannot be given versions, so it is never run: where it
//! is installed, its settings say what a security update is.

use super::{
    policy::{Release, Releases},
    settings::Settings,
};
use regex_lite::Regex;

pub enum Scope {
    All,
    /// Sources with "security" in their name.
    Security,
    Unattended(Unattended),
}

pub struct Unattended {
    /// Each is terms that must all match, as a key and a pattern.
    origins: Vec<Vec<(Key, Regex)>>,
    blacklist: Vec<Regex>,
    whitelist: Vec<Regex>,
    is_strict: bool,
}

#[derive(Clone, Copy)]
enum Key {
    Field(&'static str),
    Site,
}

/// What its patterns call `${distro_id}` and `${distro_codename}`.
pub struct Distribution<'a> {
    pub id: &'a str,
    pub codename: &'a str,
}

fn mistake(setting: &str, text: &str) -> String {
    format!("\"{text}\" in Unattended-Upgrade::{setting} cannot be read; fix it, or set packages.scope = \"all\"")
}

fn glob(pattern: &str) -> Option<Regex> {
    let piece = |c: char| match c {
        '*' => ".*".into(),
        '?' => ".".into(),
        '[' | ']' | '-' => String::from(c),
        _ => regex_lite::escape(&String::from(c)),
    };
    Regex::new(&format!("^{}$", pattern.chars().map(piece).collect::<String>().replace("[!", "[^"))).ok()
}

impl Distribution<'_> {
    fn term(&self, key: &str, value: &str) -> Option<(Key, Regex)> {
        let key = match key.trim() {
            "o" | "origin" => Key::Field("o"),
            "l" | "label" => Key::Field("l"),
            "a" | "suite" | "archive" => Key::Field("a"),
            "c" | "component" => Key::Field("c"),
            "n" | "codename" => Key::Field("n"),
            "site" => Key::Site,
            _ => return None,
        };
        let mut value = value.trim().to_owned();
        for (name, meaning) in [("distro_id", self.id), ("distro_codename", self.codename)] {
            value = value.replace(&format!("${{{name}}}"), meaning).replace(&format!("${name}"), meaning);
        }
        Some((key, glob(&value)?))
    }

    /// `origin=Debian,label=Debian-Security`
    fn pattern(&self, text: &str) -> Option<Vec<(Key, Regex)>> {
        let term =
            |term: &str| term.split_once('=').and_then(|(key, value)| self.term(key, &value.replace("%2C", ",")));
        text.replace("\\,", "%2C").split(',').map(term).collect()
    }

    /// `Ubuntu:noble-security`
    fn older_pattern(&self, text: &str) -> Option<Vec<(Key, Regex)>> {
        let text = text.replace("\\:", "%3A");
        let (origin, archive) = text.split_once(':').or(text.split_once(' '))?;
        Some(vec![self.term("o", &origin.replace("%3A", ":"))?, self.term("a", archive)?])
    }
}

impl Unattended {
    pub fn new(settings: &Settings, distribution: &Distribution<'_>) -> Result<Self, String> {
        fn read<T>(settings: &Settings, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>, String> {
            let items = settings.list(&format!("Unattended-Upgrade::{name}")).into_iter();
            items.filter(|item| !item.trim().is_empty()).map(|item| parse(item).ok_or(mistake(name, item))).collect()
        }
        let from_start = |pattern: &str| Regex::new(&format!("^(?:{pattern})")).ok();
        let mut origins = read(settings, "Origins-Pattern", |text| distribution.pattern(text))?;
        origins.extend(read(settings, "Allowed-Origins", |text| distribution.older_pattern(text))?);
        Ok(Self {
            origins,
            blacklist: read(settings, "Package-Blacklist", from_start)?,
            whitelist: read(settings, "Package-Whitelist", from_start)?,
            is_strict: settings.flag("Unattended-Upgrade::Package-Whitelist-Strict") == Some(true),
        })
    }

    fn is_whitelisted(&self, name: &str) -> bool {
        self.whitelist.is_empty() || self.whitelist.iter().any(|pattern| pattern.is_match(name))
    }
}

impl Scope {
    /// Whether a version in this source is a reason to upgrade.
    pub fn counts(&self, release: &Release) -> bool {
        match self {
            Self::All => true,
            Self::Security => release.is_security(),
            Self::Unattended(_) if release.replaces_stock_packages() => true,
            Self::Unattended(unattended) => unattended.origins.iter().any(|terms| {
                terms.iter().all(|(key, pattern)| match key {
                    Key::Field(letter) => pattern.is_match(release.field(letter)),
                    Key::Site => pattern.is_match(&release.site),
                })
            }),
        }
    }

    /// Whether a version from a source that does not count may come too, as a dependency or with a fix included.
    pub fn takes_other_sources(&self) -> bool {
        !matches!(self, Self::Unattended(_))
    }

    pub fn wants(&self, name: &str) -> bool {
        if let Self::Unattended(unattended) = self { unattended.is_whitelisted(name) } else { true }
    }

    /// Not even as a dependency.
    pub fn forbids(&self, name: &str) -> bool {
        let Self::Unattended(unattended) = self else { return false };
        unattended.blacklist.iter().any(|pattern| pattern.is_match(name))
            || unattended.is_strict && !unattended.is_whitelisted(name)
    }

    /// unattended-upgrades allows some sources by default that bring no fix for most packages, or only months late.
    fn brings_fixes(&self, release: &Release) -> bool {
        let (origin, suite) = (release.field("o"), release.field("a"));
        let never_changes = origin == "Ubuntu" && suite == release.field("n");
        let has_point_releases =
            origin == "Debian" && !release.is_security() && !["unstable", "testing"].contains(&suite);
        let is_an_extra = origin.starts_with("UbuntuESM") || release.replaces_stock_packages();
        self.counts(release) && !never_changes && (matches!(self, Self::All) || !has_point_releases && !is_an_extra)
    }

    /// Where no security update can arrive, "up to date" would be false. Before the first refresh there is nothing to judge.
    pub fn cut_off(&self, releases: &Releases) -> Option<String> {
        let problem = match self {
            _ if releases.is_empty() || releases.values().any(|release| self.brings_fixes(release)) => return None,
            Self::All => {
                return Some("apt's only source is the release as it first came out; add its security source".into());
            }
            Self::Unattended(_) if releases.values().any(|release| self.counts(release)) => {
                "no source that unattended-upgrades allows brings security updates; add the security source"
            }
            Self::Security => {
                "no source of apt's is labelled as security, so no update counts as one; add such a source"
            }
            Self::Unattended(_) => {
                "unattended-upgrades allows none of apt's sources, so no update counts as security; fix Unattended-Upgrade::Origins-Pattern"
            }
        };
        Some(format!("{problem}, or set packages.scope = \"all\""))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::policy::releases, *};

    #[test]
    fn a_source_that_brings_no_fixes_does_not_hide_that_none_can_come() {
        let any = || {
            let origins = vec![vec![(Key::Field("o"), glob("*").unwrap())]];
            Scope::Unattended(Unattended { origins, blacklist: Vec::new(), whitelist: Vec::new(), is_strict: false })
        };
        for (fields, lifts) in [
            ("o=Ubuntu,a=noble,n=noble", [false, false, false]),
            ("o=Ubuntu,a=noble-updates,n=noble", [true, false, true]),
            ("o=Ubuntu,a=noble-security,n=noble", [true, true, true]),
            ("o=UbuntuESMApps,a=noble-apps-security,n=noble", [false, false, true]),
            ("o=Debian,a=stable,n=bookworm", [false, false, true]),
            ("o=Debian,a=unstable,n=sid", [true, false, true]),
        ] {
            let all = releases(&format!(" 500 http://a ./ Packages\n     release {fields}\n"));
            assert_eq!(
                [any(), Scope::Security, Scope::All].map(|scope| scope.cut_off(&all).is_none()),
                lifts,
                "{fields}"
            );
        }
    }

    #[test]
    fn patterns_match_as_those_of_unattended_upgrades_do() {
        let all = releases(
            "Package files:\n 100 /var/lib/dpkg/status\n     release a=now\n 500 http://example.com/debian bookworm/main \
             amd64 Packages\n     release v=12,o=Google, Inc.,a=stable-security,n=bookworm-security,l=L,c=main,b=amd64\n     \
             origin example.com\nPinned packages:\n",
        );
        let distribution = Distribution { id: "Google, Inc.", codename: "bookworm" };
        let scope = |terms: Option<_>| {
            let origins = vec![terms.unwrap()];
            Scope::Unattended(Unattended { origins, blacklist: Vec::new(), whitelist: Vec::new(), is_strict: false })
        };
        for (pattern, matches) in [
            ("origin=Google\\, Inc.,codename=${distro_codename}-security", true),
            ("o=${distro_id}, n=*-sec[t-v]rity", true),
            ("site=example.com", true),
            ("n=${distro_codename}", false),
            ("site=example.com,label=Debian", false),
        ] {
            assert_eq!(scope(distribution.pattern(pattern)).cut_off(&all).is_none(), matches, "{pattern}");
        }
        assert!(scope(distribution.older_pattern("${distro_id}:stable-security")).cut_off(&all).is_none());
        assert!(distribution.pattern("colour=blue").is_none() && Scope::Security.cut_off(&all).is_none());
    }
}
