//! One request at a time: a deadline on each, a bound on each reply, and names that stay names in the URL.

use super::{
    credentials::{Condition, Credentials},
    error::Error,
    kubeconfig::Impersonation,
    server_clock::ServerClock,
    tls,
    wire::{List, Review},
};
use crate::base::{bounded::read_body, clock, secret::Secret, settings::Candidates};
use jiff::Timestamp;
use reqwest::{Method, Response, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{cell::RefCell, collections::BTreeMap, path::PathBuf, rc::Rc, time::Duration};

/// The fixed user for the Lease and for cluster-wide reads. NodeRestriction refuses a kubelet both.
pub const AGENT: &str = "host-upgrader:agent";
pub const DEADLINE: Duration = Duration::from_secs(10);
pub const REPLY_LIMIT: usize = 32 << 20;
const PAGE: usize = 500;
/// A list whose page is larger is asked for in smaller ones.
const PAGE_LIMIT: usize = 4 << 20;
const MOST_PAGES: usize = 400;

#[derive(Clone)]
pub struct Client {
    credentials: Rc<Credentials>,
    impersonate: Option<&'static str>,
    clock: Rc<ServerClock>,
    /// By path, for the lists that have needed smaller pages.
    page_sizes: Rc<RefCell<BTreeMap<Vec<String>, usize>>>,
}

#[derive(Clone)]
pub struct Request {
    method: Method,
    path: Vec<String>,
    query: Vec<(&'static str, String)>,
    accept: &'static str,
    body: Option<(&'static str, Value)>,
    deadline: Duration,
    headers_within: Duration,
    page_size: usize,
}

impl Request {
    /// `base` is fixed text. Anything else goes through `join`.
    pub fn to(base: &'static str) -> Self {
        let path = base.split('/').map(Into::into).collect();
        Self {
            method: Method::GET,
            path,
            query: Vec::new(),
            accept: "application/json",
            body: None,
            deadline: DEADLINE,
            headers_within: DEADLINE,
            page_size: PAGE,
        }
    }

    pub fn join(mut self, segment: &str) -> Self {
        self.path.push(segment.into());
        self
    }

    pub fn within(self, namespace: &str, resource: &'static str) -> Self {
        self.join("namespaces").join(namespace).join(resource)
    }

    pub fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.query.push((parameter, value.to_string()));
        self
    }

    pub fn in_pages_of(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, headers_within: deadline, ..self }
    }

    /// The reply may go on for long, but must begin as promptly as any.
    pub fn streaming_for(self, duration: Duration) -> Self {
        Self { deadline: duration + DEADLINE, ..self }
    }

    pub fn post(self, body: Value) -> Self {
        Self { method: Method::POST, body: Some(("application/json", body)), ..self }
    }

    pub fn delete(self, options: Value) -> Self {
        Self { method: Method::DELETE, ..self.post(options) }
    }

    pub fn merge(self, patch: Value) -> Self {
        Self { method: Method::PATCH, body: Some(("application/merge-patch+json", patch)), ..self }
    }

    /// A plain merge of one condition would delete the others.
    pub fn merge_lists(self, patch: Value) -> Self {
        Self { method: Method::PATCH, body: Some(("application/strategic-merge-patch+json", patch)), ..self }
    }
}

impl Client {
    pub fn new(candidates: Candidates, proxy: Option<Secret>) -> Self {
        Self {
            credentials: Rc::new(Credentials::new(candidates, proxy)),
            impersonate: None,
            clock: Rc::default(),
            page_sizes: Rc::default(),
        }
    }

    pub fn as_agent(&self) -> Self {
        Self { impersonate: Some(AGENT), ..self.clone() }
    }

    /// `None` until the server has answered.
    pub fn server_time(&self) -> Option<Timestamp> {
        self.clock.at(clock::uptime(), clock::wall())
    }

    /// The file and the context.
    pub async fn kubeconfig(&self) -> Result<(PathBuf, String), Error> {
        let session = self.credentials.session().await.map_err(Error::Credentials)?;
        Ok((session.kubeconfig.path.clone(), session.kubeconfig.context.clone()))
    }

    /// From the certificate where there is one, so that it is known without the API.
    pub async fn user_name(&self) -> Result<String, Error> {
        let session = self.credentials.session().await.map_err(Error::Credentials)?;
        let acts_as = session.kubeconfig.acts_as.as_ref().map(|other| other.user.clone());
        if let Some(name) = acts_as.or_else(|| tls::common_name(&session.login)) {
            return Ok(name);
        }
        let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
        let request = Request::to("apis/authentication.k8s.io/v1/selfsubjectreviews").post(review);
        Ok(self.json::<Review>(&request).await?.status.user_info.username)
    }

    /// Returns when any request made with these credentials next succeeds.
    pub async fn next_success(&self) {
        self.credentials.succeeded.notified().await;
    }

    /// The response, if it is a success, with its body still to be read.
    pub async fn open(&self, request: &Request) -> Result<Response, Error> {
        let session = self.credentials.session().await.map_err(Error::Credentials)?;
        let mut url = session.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(&request.path);
        }
        let mut builder = session.http.request(request.method.clone(), url).query(&request.query);
        builder = builder.timeout(request.deadline).header(header::ACCEPT, request.accept);
        if let Some(token) = &session.login.token {
            builder = builder.bearer_auth(&token.0);
        }
        if let Some(user) = self.impersonate {
            builder = builder.header("Impersonate-User", user);
        } else if let Some(Impersonation { user, uid, groups }) = &session.kubeconfig.acts_as {
            let rest =
                uid.iter().map(|uid| ("Impersonate-Uid", uid)).chain(groups.iter().map(|it| ("Impersonate-Group", it)));
            builder = rest
                .fold(builder.header("Impersonate-User", user), |builder, (name, value)| builder.header(name, value));
        }
        if let Some((content_type, body)) = &request.body {
            builder = builder.header(header::CONTENT_TYPE, *content_type).body(body.to_string());
        }
        let exchange = async {
            let sent = tokio::time::timeout(request.headers_within + Duration::from_secs(1), builder.send()).await;
            Ok(sent.map_err(|_| Error::Unreachable("timed out".into()))??)
        };
        let asked = clock::uptime();
        let response = session.send(exchange).await?;
        let code = response.status().as_u16();
        if response.status().is_success() {
            if let Some(date) = response.headers().get(header::DATE) {
                self.clock.note(date.as_bytes(), asked, clock::uptime());
            }
            self.credentials.succeeded.notify_waiters();
            return Ok(response);
        }
        if code == 401 {
            session.retire(Condition::Rejected);
        }
        let retry_after =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let body = tokio::time::timeout(DEADLINE, read_body(response, 1 << 20)).await;
        let body = body.ok().and_then(Result::ok).flatten().unwrap_or_default();
        Err(Error::refused(code, retry_after.map(Duration::from_secs), &body))
    }

    pub async fn bytes(&self, request: &Request) -> Result<Vec<u8>, Error> {
        let body = read_body(self.open(request).await?, REPLY_LIMIT).await?;
        body.ok_or_else(|| Error::Lasting("a reply is larger than 32 MiB".into()))
    }

    pub async fn json<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        parse(&self.bytes(request).await?)
    }

    /// `token` is empty for the first.
    async fn page<T: DeserializeOwned>(&self, request: &Request, token: &str) -> Result<List<T>, Error> {
        loop {
            let size = self.page_sizes.borrow().get(&request.path).copied().unwrap_or(request.page_size);
            let mut page = request.clone().with("limit", size);
            page.query.extend((!token.is_empty()).then(|| ("continue", token.into())));
            let body = if size == 1 {
                Some(self.bytes(&page).await?)
            } else {
                read_body(self.open(&page).await?, PAGE_LIMIT).await?
            };
            let remember = |size: usize| {
                self.page_sizes.borrow_mut().insert(request.path.clone(), size.clamp(1, request.page_size))
            };
            let Some(body) = body else {
                remember(size / 4);
                continue;
            };
            let list: List<T> = parse(&body)?;
            // One large object must not make every page small.
            if size < request.page_size && body.len() < PAGE_LIMIT / 8 && !list.metadata.next.is_empty() {
                remember(size * 4);
            }
            return Ok(list);
        }
    }

    /// A consistent list, page by page, reduced as it arrives. Returns the version to watch from.
    pub async fn pages<T: DeserializeOwned>(
        &self,
        request: &Request,
        mut each: impl FnMut(List<T>),
    ) -> Result<String, Error> {
        let mut token = String::new();
        for _ in 0..MOST_PAGES {
            let page: List<T> = self.page(request, &token).await?;
            let version = page.metadata.resource_version.clone();
            token.clone_from(&page.metadata.next);
            each(page);
            if token.is_empty() {
                return Ok(version);
            }
        }
        Err(Error::Lasting(format!("the list /{} has more than {MOST_PAGES} pages", request.path.join("/"))))
    }

    pub async fn list<W: DeserializeOwned, T: From<W>>(&self, request: &Request) -> Result<Vec<T>, Error> {
        Ok(self.list_and_version::<W, T>(request).await?.0)
    }

    /// A watch can go on from the version.
    pub async fn list_and_version<W: DeserializeOwned, T: From<W>>(
        &self,
        request: &Request,
    ) -> Result<(Vec<T>, String), Error> {
        let mut items = Vec::new();
        let version =
            self.pages::<W>(request, |page| items.extend(page.items.into_iter().flatten().map(T::from))).await?;
        Ok((items, version))
    }
}

pub(super) fn parse<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| Error::Malformed(error.to_string()))
}
