//! HTTP to anything but the API server: gates, webhooks and the update graph. A URL's path, query and password may be
//! secret, so only its origin is ever shown.

use crate::rollout::text::causes;
use reqwest::{RequestBuilder, Response, Url};
use std::{fmt, str::FromStr, time::Duration};

const REPLY_LIMIT: usize = 16 << 20;

#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Endpoint {
    pub fn under(&self, path: &str) -> Self {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        Self(url)
    }

    pub fn reveal(&self) -> &str {
        self.0.as_str()
    }

    pub async fn get(&self, query: &[(&str, &str)], deadline: Duration) -> Result<Vec<u8>, String> {
        self.send(deadline, |client, url| client.get(url).query(query).header("Accept", "application/json, */*")).await
    }

    pub async fn post(&self, body: &serde_json::Value, deadline: Duration) -> Result<(), String> {
        self.send(deadline, |client, url| client.post(url).json(body)).await.map(drop)
    }

    async fn send(
        &self,
        deadline: Duration,
        request: impl Fn(reqwest::Client, Url) -> RequestBuilder,
    ) -> Result<Vec<u8>, String> {
        let failed = |error: reqwest::Error| match error.is_timeout() {
            true => format!("{self} timed out"),
            false => format!("{self}: {}", causes(&error.without_url())),
        };
        let mut builder = reqwest::Client::builder().timeout(deadline).redirect(reqwest::redirect::Policy::none());
        if self.0.scheme() == "http" {
            // A host without a certificate store can still speak plain HTTP.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.user_agent("host-upgrader").build().map_err(failed)?;
        let response = request(client, self.0.clone()).send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(format!("{self} answered {}", response.status()));
        }
        read_body(response, REPLY_LIMIT).await.map_err(failed)?.ok_or_else(|| format!("{self} sent more than 16 MiB"))
    }
}

/// `None` if it is longer than `limit`.
pub async fn read_body(mut response: Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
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
