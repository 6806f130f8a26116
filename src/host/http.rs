//! HTTP to anything but the API server: gates, webhooks, Alertmanager and the update graph.

use crate::{
    base::{bounded::read_body, secret::Endpoint},
    rollout::text::causes,
};
use reqwest::{RequestBuilder, Url};
use std::time::Duration;

const REPLY_LIMIT: usize = 16 << 20;

pub async fn get(endpoint: &Endpoint, query: &[(&str, &str)], deadline: Duration) -> Result<Vec<u8>, String> {
    send(endpoint, deadline, |client, url| client.get(url).query(query).header("Accept", "application/json, */*")).await
}

pub async fn post(endpoint: &Endpoint, body: &serde_json::Value, deadline: Duration) -> Result<(), String> {
    send(endpoint, deadline, |client, url| client.post(url).json(body)).await.map(drop)
}

pub async fn delete(endpoint: &Endpoint, deadline: Duration) -> Result<(), String> {
    send(endpoint, deadline, |client, url| client.delete(url)).await.map(drop)
}

async fn send(
    endpoint: &Endpoint,
    deadline: Duration,
    request: impl Fn(reqwest::Client, Url) -> RequestBuilder,
) -> Result<Vec<u8>, String> {
    let failed = |error: reqwest::Error| match error.is_timeout() {
        true => format!("{endpoint} timed out"),
        false => format!("{endpoint}: {}", causes(&error.without_url())),
    };
    let mut builder = reqwest::Client::builder().timeout(deadline).redirect(reqwest::redirect::Policy::none());
    if endpoint.reveal().scheme() == "http" {
        // A host without a certificate store can still speak plain HTTP.
        builder = builder.tls_certs_only([]);
    }
    let client = builder.user_agent("host-upgrader").build().map_err(failed)?;
    let response = request(client, endpoint.reveal().clone()).send().await.map_err(failed)?;
    if !response.status().is_success() {
        return Err(format!("{endpoint} answered {}", response.status()));
    }
    read_body(response, REPLY_LIMIT).await.map_err(failed)?.ok_or_else(|| format!("{endpoint} sent more than 16 MiB"))
}
