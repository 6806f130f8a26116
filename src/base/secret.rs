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

/// Another program's message, with each URL in it cut down as an `Endpoint` is.
pub fn shorten_urls(text: &str) -> String {
    let shorten = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => {
            let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
            format!("{scheme}://{}{HIDDEN}", authority.rsplit('@').next().unwrap_or_default())
        }
        None => word.to_owned(),
    };
    text.split(' ').map(shorten).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_in_a_message_keeps_only_its_host() {
        let message = "E: Failed to fetch https://me:secret@example.com:8443/secret/InRelease  401 (http://a?secret)";
        assert_eq!(super::shorten_urls(message), "E: Failed to fetch https://example.com:8443/…  401 (http://a/…");
    }
}
