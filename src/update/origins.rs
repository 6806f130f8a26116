//! Whether apt's settings let any security update reach this host. Where none can, "up to date" would be false.

use wildmatch::WildMatch;

/// One source as `apt-cache policy` shows it: `v=12,o=Debian,a=stable,n=bookworm,l=Debian,c=main,b=amd64`.
pub struct Release(String);

impl Release {
    pub fn all_in(policy: &str) -> Vec<Self> {
        let mut releases = Vec::<Self>::new();
        for line in policy.lines().take_while(|line| !line.starts_with("Pinned packages:")).map(str::trim) {
            // A source without a Release file has only the line with its priority.
            if line.ends_with(" Packages") {
                releases.push(Self(String::new()));
            } else if let Some((fields, last)) = line.strip_prefix("release ").zip(releases.last_mut())
                && fields != "a=now"
            {
                last.0 = fields.into();
            }
        }
        releases
    }

    fn field(&self, letter: &str) -> &str {
        self.0.split(',').find_map(|field| field.strip_prefix(letter)?.strip_prefix('=')).unwrap_or_default()
    }

    /// What cannot be judged here counts as a match.
    fn matches(&self, pattern: &str) -> bool {
        pattern.split(',').all(|term| {
            let Some((key, value)) = term.split_once('=') else { return true };
            let letter = match key.trim() {
                "o" | "origin" => "o",
                "l" | "label" => "l",
                "a" | "suite" | "archive" => "a",
                "c" | "component" => "c",
                "n" | "codename" => "n",
                _ => return true,
            };
            value.contains(['\\', '[', '%']) || WildMatch::new(value.trim()).matches(self.field(letter))
        })
    }
}

/// Before the first refresh there are no releases to judge.
pub fn none_for_security(releases: &[Release]) -> Option<String> {
    let has_one = releases.iter().any(|release| release.0.to_lowercase().contains("security"));
    (!releases.is_empty() && !has_one).then(|| {
        "no source of apt's is labelled as security, so no update counts as one; add such a source, or set \
         packages.scope = \"all\""
            .into()
    })
}

/// `log` is that of `unattended-upgrade --verbose`.
pub fn none_allowed(log: &str, releases: &[Release]) -> Option<String> {
    let allowed = log.lines().find_map(|line| line.strip_prefix("Allowed origins are:"))?;
    let mut patterns = allowed.split(", ").map(str::trim).filter(|pattern| !pattern.is_empty());
    let has_one = patterns.any(|pattern| releases.iter().any(|release| release.matches(pattern)));
    (!has_one).then(|| {
        "unattended-upgrades allows none of apt's sources, so no update counts as security; fix \
         Unattended-Upgrade::Origins-Pattern, or set packages.scope = \"all\""
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn releases(fields: &str) -> Vec<Release> {
        Release::all_in(&format!(
            "Package files:\n 100 /var/lib/dpkg/status\n     release a=now\n 500 http://example.com/debian bookworm/main \
             armhf Packages\n     release {fields}\n     origin example.com\nPinned packages:\n"
        ))
    }

    #[test]
    fn a_host_whose_sources_offer_no_security_updates_is_cut_off() {
        let raspbian = releases("o=Raspbian,a=stable,n=bookworm,l=Raspbian,c=main,b=armhf");
        let debian = releases("v=12,o=Debian,a=stable-security,n=bookworm-security,l=Debian-Security,c=main,b=amd64");
        let log = "Allowed origins are: origin=Debian,codename=bookworm,label=Debian, origin=Debian,n=*-security\n";
        assert!(none_for_security(&raspbian).is_some() && none_allowed(log, &raspbian).is_some());
        assert!(none_for_security(&debian).is_none() && none_allowed(log, &debian).is_none());
        assert!(none_allowed("Allowed origins are: \n", &debian).is_some());
        assert!(none_allowed("Allowed origins are: site=example.com\n", &raspbian).is_none());
    }
}
