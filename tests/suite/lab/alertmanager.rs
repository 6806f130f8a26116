//! A real Alertmanager on loopback.

use super::{
    RUNTIME, Value,
    api::text,
    eventually, json,
    process::{Process, free_port, scratch, tool},
};
use std::{collections::BTreeSet, fs};

pub struct Alertmanager {
    pub url: String,
    http: reqwest::Client,
    _process: Process,
    _directory: tempfile::TempDir,
}

impl Alertmanager {
    pub fn start() -> Self {
        let (directory, port) = (scratch(), free_port());
        fs::write(directory.path().join("config.yaml"), "{route: {receiver: nobody}, receivers: [{name: nobody}]}")
            .unwrap();
        // Debian's build reads its templates from /usr/share, and the package is only unpacked.
        let with_templates = r#"share=${0%/bin/*}/share; [ ! -d "$share/prometheus" ] || mount --bind "$share" /usr/share; exec "$0" "$@""#;
        let mut command = Process::command("unshare".as_ref());
        command
            .args(["--map-root-user", "--mount", "sh", "-ec", with_templates])
            .arg(tool("alertmanager").canonicalize().unwrap());
        command.current_dir(directory.path()).args([
            "--config.file=config.yaml",
            "--storage.path=.",
            "--cluster.listen-address=",
        ]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let process = Process::spawn(command, &directory.path().join("log"));
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let server = Self { url: format!("http://127.0.0.1:{port}"), http, _process: process, _directory: directory };
        eventually("Alertmanager", || server.get("status").is_object());
        server
    }

    fn get(&self, path: &str) -> Value {
        let answer = async { self.http.get(format!("{}/api/v2/{path}", self.url)).send().await?.json().await };
        RUNTIME.block_on(answer).unwrap_or_default()
    }

    pub fn fire(&self, labels: Value) {
        let request = self.http.post(format!("{}/api/v2/alerts", self.url)).json(&json!([{ "labels": labels }]));
        assert!(RUNTIME.block_on(async { request.send().await }).unwrap().status().is_success());
    }

    pub fn silences(&self) -> Vec<Value> {
        self.get("silences").as_array().unwrap().clone()
    }

    /// The names of the alerts that are silenced.
    pub fn silenced(&self) -> BTreeSet<String> {
        let alerts = self.get("alerts");
        let silenced = alerts.as_array().unwrap().iter().filter(|alert| text(alert, "/status/state") == "suppressed");
        silenced.map(|alert| text(alert, "/labels/alertname").into()).collect()
    }
}
