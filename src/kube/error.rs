//! Why a request has no answer, in the detail that callers need to choose between retrying and giving up.

use crate::{
    kube::client::AGENT,
    rollout::text::{causes, one_line},
};
use serde::Deserialize;
use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Credentials(String),
    /// A write that ends like this may still take effect.
    #[error("{0}")]
    Unreachable(String),
    #[error("{} (HTTP {})", .0.message, .0.code)]
    Refused(Box<Status>),
    #[error("unusable reply: {0}")]
    Malformed(String),
    /// Asking again will not help.
    #[error("{0}")]
    Lasting(String),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub message: String,
    pub details: Details,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub kind: String,
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl Error {
    /// Overloaded servers and proxies answer in plain text.
    pub fn refused(code: u16, retry_after: Option<Duration>, body: &[u8]) -> Self {
        let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
        if status.message.is_empty() {
            status.message = String::from_utf8_lossy(&body[..body.len().min(200)]).into();
        }
        Self::Refused(Box::new(Status { code, retry_after, message: one_line(&status.message), ..status }))
    }

    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            Self::Credentials(_) | Self::Unreachable(_) | Self::Malformed(_) | Self::Lasting(_) => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_)) || matches!(self.code(), Some(429 | 500..))
    }

    /// The server works, and will not take this write: an admission policy or a webhook stands in its way.
    pub fn is_rejection(&self) -> bool {
        let by_admission = ["denied the request", "denied request", "failed calling webhook"];
        self.status().is_some_and(|status| {
            [400, 413, 422].contains(&status.code) || by_admission.iter().any(|words| status.message.contains(words))
        })
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.status()?.retry_after
    }

    /// The API server itself says that an object of this kind is not there. A proxy's 404 says no such thing.
    pub fn is_missing(&self, kind: &str) -> bool {
        self.status().is_some_and(|status| status.code == 404 && status.details.kind == kind)
    }

    pub fn is_forbidden(&self, kind: &str) -> bool {
        self.status().is_some_and(|status| status.code == 403 && status.details.kind == kind)
    }

    /// What to do if this refusal lasts. A server that is starting gives the same ones for a moment.
    pub fn fix(&self) -> Option<&'static str> {
        match self.code()? {
            401 => Some("the credentials are expired or from another cluster; check kube.kubeconfig and the kubelet"),
            404 if self.is_missing("nodes") => Some("this host has no Node; check that the kubelet is running"),
            403 if self.is_about_a_person() => {
                Some("ask a cluster admin for the role host-upgrader:viewer, or host-upgrader:on-call to steer")
            }
            404 if self.is_missing("leases") => Some(
                "as a cluster admin, run `host-upgrader manifest | kubectl apply -f -`, with --pool for each pool. \
                 Argo CD leaves its Leases out",
            ),
            403 | 404 => {
                Some("as a cluster admin, run `host-upgrader manifest | kubectl apply -f -`, with --pool for each pool")
            }
            _ => None,
        }
    }

    fn is_about_a_person(&self) -> bool {
        let user = self.status().and_then(|status| status.message.split_once("User \"")?.1.split('"').next());
        user.is_some_and(|user| user != AGENT && !user.starts_with("system:node:") && user != "system:anonymous")
    }

    pub fn with_fix(&self) -> String {
        self.fix().map_or_else(|| self.to_string(), |fix| format!("{self}; {fix}"))
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let url = error.url().map(|url| url.origin().ascii_serialization());
        let cause = if error.is_timeout() { "timed out".into() } else { causes(&error.without_url()) };
        Self::Unreachable(url.map_or_else(|| cause.clone(), |url| format!("{url}: {cause}")))
    }
}
