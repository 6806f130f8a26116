//! Finding and reading a kubeconfig. No error quotes its contents, which hold keys.

use crate::base::{bounded::read_limited, secret::Secret, settings::Candidates};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Url;
use serde::Deserialize;
use std::path::{Path, PathBuf};

const LIMIT: u64 = 4 << 20;

/// The current context, with every file it names read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubeconfig {
    pub path: PathBuf,
    pub server: Url,
    pub server_name: Option<String>,
    pub proxy: Option<Secret>,
    /// `None` trusts the system's roots.
    pub authority: Option<Vec<u8>>,
    pub login: Login,
    pub exec: Option<Exec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub certificate: Option<Secret<Vec<u8>>>,
    pub key: Option<Secret<Vec<u8>>>,
    pub token: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exec {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Option<Secret<Vec<String>>>,
    pub env: Option<Vec<Variable>>,
    pub provide_cluster_info: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: Secret,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Document {
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
    contexts: Option<Vec<Entry>>,
    current_context: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: String,
    cluster: Option<Cluster>,
    user: Option<User>,
    context: Option<Context>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: String,
    user: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Cluster {
    server: String,
    tls_server_name: Option<String>,
    proxy_url: Option<Secret>,
    certificate_authority: Option<String>,
    certificate_authority_data: Option<String>,
    insecure_skip_tls_verify: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct User {
    client_certificate: Option<String>,
    client_certificate_data: Option<String>,
    client_key: Option<String>,
    client_key_data: Option<String>,
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<String>,
    exec: Option<Exec>,
}

impl Kubeconfig {
    pub fn find(Candidates(paths): &Candidates) -> Result<Self, String> {
        let mut problem = None;
        for path in paths.iter().filter(|path| path.try_exists().unwrap_or(true)) {
            match Self::read(path) {
                Ok(kubeconfig) => return Ok(kubeconfig),
                Err(why) => problem = problem.or(Some(format!("{}: {why}", path.display()))),
            }
        }
        Err(problem.unwrap_or_else(|| match &paths[..] {
            [only] => format!("{} does not exist", only.display()),
            _ => "no kubeconfig is in any usual place; join the node to its cluster, give --kubeconfig or kube.kubeconfig, \
                  or set kube.enabled = false for a host outside any cluster"
                .into(),
        }))
    }

    fn read(path: &Path) -> Result<Self, String> {
        let bytes = read_limited(path, LIMIT).map_err(|error| error.to_string())?;
        let text = std::str::from_utf8(&bytes).map_err(|_| "not UTF-8 text; save it as UTF-8")?;
        let options = serde_saphyr::options! { with_snippet: false };
        let document: Document = serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options)
            .map_err(|error| match error.location() {
                Some(at) => format!("not a kubeconfig: see line {}, column {}", at.line(), at.column()),
                None => "not a kubeconfig".into(),
            })?;
        let named = |entries: Option<Vec<Entry>>, name: &str| entries?.into_iter().find(|entry| entry.name == name);
        let only = document.contexts.as_deref().filter(|all| all.len() == 1).map(|all| all[0].name.clone());
        let current = given(document.current_context).or(only).ok_or("it has no current-context")?;
        let context = named(document.contexts, &current).and_then(|entry| entry.context);
        let context = context.ok_or_else(|| format!("it has no context \"{current}\""))?;
        let cluster = named(document.clusters, &context.cluster).and_then(|entry| entry.cluster);
        let cluster = cluster.ok_or_else(|| format!("it has no cluster \"{}\"", context.cluster))?;
        let user = named(document.users, &context.user).and_then(|entry| entry.user);
        let user = user.ok_or_else(|| format!("it has no user \"{}\"", context.user))?;

        let server =
            if cluster.server.contains("://") { cluster.server } else { format!("https://{}", cluster.server) };
        let server = Url::parse(&server).ok().filter(|url| url.scheme() == "https");
        let server = server.ok_or("its server is not an https:// URL")?;
        if cluster.insecure_skip_tls_verify {
            return Err("insecure-skip-tls-verify is not supported; give certificate-authority instead".into());
        }
        let directory = path.parent().unwrap_or(Path::new(""));
        let read = |name: &str, inline: Option<String>, file: Option<String>| match (given(inline), given(file)) {
            (Some(data), _) => BASE64_STANDARD
                .decode(data.split_whitespace().collect::<String>())
                .map(Some)
                .map_err(|_| format!("{name}-data is not base64")),
            (None, Some(file)) => {
                let file = directory.join(file);
                read_limited(&file, LIMIT).map(Some).map_err(|error| format!("{name} {}: {error}", file.display()))
            }
            (None, None) => Ok(None),
        };
        let one_file =
            user.client_key == user.client_certificate && user.client_key_data == user.client_certificate_data;
        let certificate = read("client-certificate", user.client_certificate_data, user.client_certificate)?;
        // Read once, or a rotation in between would pair the old certificate with the new key.
        let key =
            if one_file { certificate.clone() } else { read("client-key", user.client_key_data, user.client_key)? };
        let token = read("tokenFile", None, user.token_file)?.map(|token| String::from_utf8_lossy(&token).into());
        let token = given(token.or(user.token)).map(|token| Secret(token.trim().to_owned()));
        let exec = user.exec.map(|exec| match exec.command.components().count() {
            1 => exec,
            _ => Exec { command: directory.join(&exec.command), ..exec },
        });
        if certificate.is_none() && token.is_none() && exec.is_none() {
            return Err(format!("user \"{}\" has no client certificate, token or exec plugin", context.user));
        }
        Ok(Self {
            path: path.to_owned(),
            server,
            server_name: given(cluster.tls_server_name),
            proxy: cluster.proxy_url.filter(|url| !url.0.is_empty()),
            authority: read(
                "certificate-authority",
                cluster.certificate_authority_data,
                cluster.certificate_authority,
            )?,
            login: Login { certificate: certificate.map(Secret), key: key.map(Secret), token },
            exec,
        })
    }
}

/// Go writes an unset field as an empty string.
fn given(field: Option<String>) -> Option<String> {
    field.filter(|text| !text.is_empty())
}
