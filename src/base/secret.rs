//! Values that cannot be printed whole.

use reqwest::Url;
use serde::Deserialize;
use std::{fmt, str::FromStr};

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret<T = String>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A URL's path, query and password may be secret, so only its origin is ever shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Endpoint {
    pub fn under(&self, path: &str) -> Self {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        Self(url)
    }

    pub fn reveal(&self) -> &Url {
        &self.0
    }
}

const HIDDEN: &str = "/…";

impl FromStr for Endpoint {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.ends_with(HIDDEN) {
            return Err("this URL was shortened for printing; write it in full".into());
        }
        let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.map(Self).ok_or_else(|| "not a URL; it must begin with https:// or http://".into())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.0.origin().ascii_serialization();
        write!(f, "{origin}{}", if self.0.as_str().trim_end_matches('/') == origin { "" } else { HIDDEN })
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The host of a URL, without a user or a password. A password may have a `/` of its own.
fn host_in(after_scheme: &str) -> &str {
    let first = |text| str::split(text, ['/', '?', '#']).next().unwrap_or_default();
    let authority = first(after_scheme);
    let has_port =
        |host: &str| host.ends_with(']') || host.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    match (authority.rsplit_once('@'), after_scheme.split_once('@')) {
        (Some((_, host)), _) => host,
        (None, Some((_, rest))) if !has_port(authority) => first(rest),
        (None, _) => authority,
    }
}

/// A line of another program's output, with each URL cut down as an `Endpoint` is. Programs also spell a URL without its
/// scheme, or as the name of a file, so a word also ends after any host that the `whole` output has in a URL.
pub fn without_secrets(line: &str, whole: &str) -> String {
    let urls = whole.split_whitespace().filter_map(|word| word.split_once("://"));
    let hosts: std::collections::BTreeSet<_> =
        urls.map(|(_, rest)| host_in(rest)).filter(|host| !host.is_empty()).collect();
    let shorten = |word: &str| {
        if let Some((scheme, rest)) = word.split_once("://") {
            return format!("{scheme}://{}{HIDDEN}", host_in(rest));
        }
        // apt names each list after its URL.
        let after_lists = word.find("/lists/").map(|at| at + "/lists".len()).filter(|end| word[*end..].contains('_'));
        let after_host = hosts.iter().filter_map(|host| Some(word.find(host)? + host.len()));
        let goes_on = |end: &usize| word[*end..].starts_with(['/', '_', '?', '%']);
        after_host
            .filter(goes_on)
            .chain(after_lists)
            .min()
            .map_or(word.into(), |end| format!("{}{HIDDEN}", &word[..end]))
    };
    line.split(' ').map(shorten).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_keeps_only_its_host_however_it_is_spelled() {
        for (line, shown) in [
            (
                "E: Failed to fetch https://me:secret@example.com:8443/secret/InRelease  401 (http://a?secret)",
                "E: Failed to fetch https://example.com:8443/…  401 (http://a/…",
            ),
            (
                "E: Could not open /var/lib/apt/lists/partial/other.org_secret_._Packages.gz - open",
                "E: Could not open /var/lib/apt/lists/… - open",
            ),
            (
                "E: Failed to fetch store:/var/lib/apt/lists/partial/other.org_secret_Packages.xz",
                "E: Failed to fetch store:/var/lib/apt/lists/…",
            ),
            (
                "Error: no metadata for mirror.lab_secret_os and mirror.lab/secret on mirror.lab.",
                "Error: no metadata for mirror.lab/… and mirror.lab/… on mirror.lab.",
            ),
            ("Curl error for https://me:se/cret@example.com/repo", "Curl error for https://example.com/…"),
            ("404 for http://example.com:80/repo@secret/", "404 for http://example.com:80/…"),
            ("E: Could not get lock /var/lib/apt/lists/lock", "E: Could not get lock /var/lib/apt/lists/lock"),
        ] {
            assert_eq!(
                super::without_secrets(line, &format!("Get:1 http://mirror.lab/secret ./ Packages\n{line}")),
                shown
            );
        }
    }
}
