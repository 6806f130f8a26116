//! Credential plugins, as EKS, GKE and AKS use. Their output is never quoted.

use super::kubeconfig::{Exec, Kubeconfig, Login};
use crate::base::secret::Secret;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use std::{process::Stdio, time::Duration};
use tokio::{io::AsyncReadExt, process::Command};

const DEADLINE: Duration = Duration::from_secs(30);
const LIMIT: u64 = 1 << 20;

#[derive(Deserialize)]
struct Reply {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<Secret>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

pub async fn log_in(exec: &Exec, kubeconfig: &Kubeconfig) -> Result<(Login, Option<Timestamp>), String> {
    let failed = |why: &dyn std::fmt::Display| format!("credential plugin {}: {why}", exec.command.display());
    let mut spec = json!({ "interactive": false });
    if exec.provide_cluster_info == Some(true) {
        spec["cluster"] = json!({
            "server": kubeconfig.server.as_str().trim_end_matches('/'),
            "tls-server-name": kubeconfig.server_name,
            "certificate-authority-data": kubeconfig.authority.as_ref().map(|pem| BASE64_STANDARD.encode(pem)),
        });
    }
    let request = json!({ "apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec });
    let mut command = Command::new(&exec.command);
    for ours in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"] {
        command.env_remove(ours);
    }
    command
        .args(exec.args.iter().flat_map(|args| &args.0))
        .envs(exec.env.iter().flatten().map(|variable| (&variable.name, variable.value.clone().unwrap_or_default().0)))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    let run = async {
        let mut child = command.spawn()?;
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(LIMIT + 1).read_to_end(&mut output).await?;
        }
        if output.len() as u64 > LIMIT {
            return Err(std::io::Error::other("it printed more than 1 MiB"));
        }
        std::io::Result::Ok((child.wait().await?, output))
    };
    let ended = tokio::time::timeout(DEADLINE, run).await.map_err(|_| failed(&"no answer within 30s"))?;
    let (status, output) = ended.map_err(|error| failed(&error))?;
    if !status.success() {
        return Err(failed(&format!("{status}; run it by hand to see why")));
    }
    let credential =
        serde_json::from_slice::<Reply>(&output).map_err(|_| failed(&"it printed no ExecCredential"))?.status;
    let pem = |text: Option<String>| text.filter(|text| !text.is_empty()).map(|text| Secret(text.into_bytes()));
    let login = Login {
        certificate: pem(credential.client_certificate_data),
        key: pem(credential.client_key_data),
        token: credential.token.filter(|token| !token.0.is_empty()),
    };
    if login == Login::default() {
        return Err(failed(&"it returned neither a token nor a certificate"));
    }
    Ok((login, credential.expiration_timestamp))
}
