//! The API as an admin. It shares no code with the product's client.

use super::RUNTIME;
use reqwest::Method;
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    url: String,
}

pub type Objects = BTreeMap<String, Value>;

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

impl Api {
    pub fn new(port: u16, authority: &str, identity: &str) -> Self {
        let builder = reqwest::Client::builder().no_proxy().connect_timeout(Duration::from_secs(5));
        let builder = builder.tls_certs_only([reqwest::Certificate::from_pem(authority.as_bytes()).unwrap()]);
        let http = builder.identity(reqwest::Identity::from_pem(identity.as_bytes()).unwrap()).build().unwrap();
        Self { http, url: format!("https://127.0.0.1:{port}") }
    }

    /// Status 0 if there was no answer.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> (u16, Value) {
        let content_type =
            if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        let mut request = self.http.request(method, format!("{}{path}", self.url)).timeout(Duration::from_secs(30));
        if let Some(body) = body {
            request = request.header("Content-Type", content_type).body(body.to_string());
        }
        match request.send().await {
            Ok(response) => (response.status().as_u16(), response.json().await.unwrap_or_default()),
            Err(error) => (0, json!(error.to_string())),
        }
    }

    /// Outlasts an outage, as a kubelet does.
    pub async fn insist(&self, method: Method, path: &str, body: Option<&Value>) -> (u16, Value) {
        loop {
            match self.send(method.clone(), path, body).await {
                (0 | 429 | 500.., _) => tokio::time::sleep(Duration::from_millis(200)).await,
                answer => return answer,
            }
        }
    }

    pub fn attempt(&self, method: Method, path: &str, body: Option<&Value>) -> (u16, Value) {
        RUNTIME.block_on(self.send(method, path, body))
    }

    #[track_caller]
    fn must(&self, method: Method, path: &str, body: Option<&Value>) -> Value {
        let answer = RUNTIME
            .block_on(async { tokio::time::timeout(Duration::from_secs(60), self.insist(method, path, body)).await });
        let (code, answer) = answer.expect("the API server is down");
        assert!((200..300).contains(&code), "{path}: {code} {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must(Method::GET, path, None)
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.must(Method::POST, path, Some(&object))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.must(Method::PATCH, path, Some(&patch))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.must(Method::DELETE, path, Some(&json!({ "gracePeriodSeconds": 0 })));
    }

    /// Never returns. Calls `seen` with all the objects after each change, and with those that changed.
    pub async fn follow(&self, path: &str, mut seen: impl FnMut(&Objects, &[Value])) {
        let uid = |object: &Value| text(object, "/metadata/uid").to_owned();
        loop {
            let (_, list) = self.insist(Method::GET, path, None).await;
            let items = list["items"].as_array().cloned().unwrap_or_default();
            let mut objects: Objects = items.iter().map(|item| (uid(item), item.clone())).collect();
            seen(&objects, &items);
            let url =
                format!("{}{path}&watch=1&resourceVersion={}", self.url, text(&list, "/metadata/resourceVersion"));
            if let Ok(mut response) = self.http.get(url).send().await {
                let mut buffer = Vec::new();
                while let Ok(Some(chunk)) = response.chunk().await {
                    buffer.extend_from_slice(&chunk);
                    while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
                        let event: Value =
                            serde_json::from_slice(&buffer.drain(..=end).collect::<Vec<_>>()).unwrap_or_default();
                        let object = event["object"].clone();
                        match text(&event, "/type") {
                            "DELETED" => drop(objects.remove(&uid(&object))),
                            "ADDED" | "MODIFIED" => drop(objects.insert(uid(&object), object.clone())),
                            _ => continue,
                        }
                        seen(&objects, &[object]);
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
