//! Finding and reading a kubeconfig. No error quotes its contents, which hold keys.

use crate::{
    base::{
        bounded::{read_limited, text_of},
        secret::Secret,
        settings::Candidates,
    },
    rollout::text::few,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Url;
use serde::Deserialize;
use serde_saphyr::DuplicateKeyPolicy;
use std::path::{Path, PathBuf};

const LIMIT: u64 = 4 << 20;

/// The current context, with every file it names read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubeconfig {
    /// The file that has the user.
    pub path: PathBuf,
    pub context: String,
    pub server: Url,
    pub server_name: Option<String>,
    pub proxy: Option<Secret>,
    /// `None` trusts the system's roots.
    pub authority: Option<Vec<u8>>,
    pub login: Login,
    pub exec: Option<Exec>,
    pub acts_as: Option<Impersonation>,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// It reaches the API directly, whatever proxy the host has for its packages.
    Host,
    /// It connects as kubectl would.
    Person,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Impersonation {
    pub user: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub certificate: Option<Secret<Vec<u8>>>,
    pub key: Option<Secret<Vec<u8>>>,
    pub token: Option<Secret>,
}

/// What it lacks matters only once it is in use.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exec {
    #[serde(default, deserialize_with = "or_empty")]
    pub api_version: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub command: PathBuf,
    pub args: Option<Secret<Vec<String>>>,
    pub env: Option<Vec<Variable>>,
    pub provide_cluster_info: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Variable {
    #[serde(default, deserialize_with = "or_empty")]
    pub name: String,
    pub value: Option<Secret>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Document {
    clusters: Entries,
    users: Entries,
    contexts: Entries,
    current_context: Option<String>,
}

/// Go reads a null anywhere as an empty value.
type Entries = Option<Vec<Option<Entry>>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: Option<String>,
    cluster: Option<Cluster>,
    user: Option<User>,
    context: Option<Context>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: Option<String>,
    user: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Cluster {
    server: Option<String>,
    tls_server_name: Option<String>,
    proxy_url: Option<Secret>,
    certificate_authority: Option<String>,
    certificate_authority_data: Option<String>,
    insecure_skip_tls_verify: Option<bool>,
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
    #[serde(rename = "as")]
    acts_as: Option<String>,
    as_uid: Option<String>,
    as_groups: Option<Vec<String>>,
    as_user_extra: Option<std::collections::BTreeMap<String, serde::de::IgnoredAny>>,
    exec: Option<Exec>,
}

fn or_empty<'de, D: serde::Deserializer<'de>, T: Default + Deserialize<'de>>(field: D) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

impl Document {
    /// As kubectl does, it takes a file's first document, and the last of a repeated key.
    fn read(path: &Path) -> Result<Self, String> {
        Self::parse(&read_limited(path, LIMIT).map_err(|error| error.to_string())?)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = text_of(bytes)?;
        let options = serde_saphyr::options! { with_snippet: false, duplicate_keys: DuplicateKeyPolicy::LastWins };
        let first = serde_saphyr::read_with_options::<_, Self>(&mut text.as_bytes(), options).next();
        first.transpose().map(Option::unwrap_or_default).map_err(|error| match error.location() {
            Some(at) => format!("not a kubeconfig: see line {}, column {}", at.line(), at.column()),
            None => "not a kubeconfig".into(),
        })
    }
}

/// Kubeconfigs read together. The first to name something wins.
struct Merged<'a>(Vec<(&'a Path, Document)>);

impl<'a> Merged<'a> {
    /// Also returns the file that has it.
    fn take(&mut self, name: &str, list: fn(&mut Document) -> &mut Entries) -> Option<(&'a Path, Entry)> {
        self.0.iter_mut().find_map(|(path, document)| {
            let entries = list(document).take()?;
            Some((
                *path,
                entries.into_iter().flatten().find(|entry| entry.name.as_deref().unwrap_or_default() == name)?,
            ))
        })
    }

    fn current_context(&self) -> Option<String> {
        let all: Vec<_> =
            self.0.iter().flat_map(|(_, document)| document.contexts.iter().flatten().flatten()).collect();
        let only = all.first().filter(|_| all.len() == 1).map(|entry| entry.name.clone().unwrap_or_default());
        self.0.iter().find_map(|(_, document)| given(document.current_context.clone())).or(only)
    }
}

impl Kubeconfig {
    pub fn find(Candidates { files, merged, context }: &Candidates) -> Result<Self, String> {
        let exists = |path: &&PathBuf| path.try_exists().unwrap_or(true);
        let mut problem = None;
        for (paths, owner) in files.chunks(1).map(|file| (file, Owner::Host)).chain([(&merged[..], Owner::Person)]) {
            let paths: Vec<_> = paths.iter().filter(exists).map(PathBuf::as_path).collect();
            match (!paths.is_empty()).then(|| Self::read(&paths, context.clone())) {
                Some(Ok(kubeconfig)) => return Ok(Self { owner, ..kubeconfig }),
                Some(Err(why)) => problem = problem.or(Some(why)),
                None => {}
            }
        }
        Err(problem.unwrap_or_else(|| match &[&files[..], merged].concat()[..] {
            [only] => format!("{} does not exist", only.display()),
            _ => "no kubeconfig is in any usual place; join the node to its cluster, give --kubeconfig or kube.kubeconfig, \
                  or set kube.enabled = false for a host outside any cluster"
                .into(),
        }))
    }

    fn read(paths: &[&Path], context: Option<String>) -> Result<Self, String> {
        let mut merged = Merged(Vec::new());
        for path in paths {
            merged.0.push((path, Document::read(path).map_err(|why| format!("{}: {why}", path.display()))?));
        }
        Self::resolve(merged, context).map_err(|why| format!("{}: {why}", few(paths.iter().map(|path| path.display()))))
    }

    fn resolve(mut merged: Merged, context: Option<String>) -> Result<Self, String> {
        let current = context.or(merged.current_context()).ok_or("it has no current-context")?;
        let context = merged.take(&current, |it| &mut it.contexts).and_then(|(_, entry)| entry.context);
        let context = context.ok_or_else(|| format!("it has no context \"{current}\""))?;
        let (cluster_name, user_name) = (context.cluster.unwrap_or_default(), context.user.unwrap_or_default());
        let cluster = merged.take(&cluster_name, |it| &mut it.clusters).and_then(|(at, it)| Some((at, it.cluster?)));
        let (cluster_file, cluster) = cluster.ok_or_else(|| format!("it has no cluster \"{cluster_name}\""))?;
        let user = merged.take(&user_name, |it| &mut it.users).and_then(|(at, it)| Some((at, it.user?)));
        let (path, user) = user.ok_or_else(|| format!("it has no user \"{user_name}\""))?;

        let server = cluster.server.unwrap_or_default();
        let server = if server.contains("://") { server } else { format!("https://{server}") };
        let server = Url::parse(&server).ok().filter(|url| url.scheme() == "https");
        let server = server.ok_or("its server is not an https:// URL")?;
        if cluster.insecure_skip_tls_verify == Some(true) {
            return Err("insecure-skip-tls-verify is not supported; give certificate-authority instead".into());
        }
        let read = |name, inline, file| inline_or_file(path, name, inline, file);
        let one_file =
            user.client_key == user.client_certificate && user.client_key_data == user.client_certificate_data;
        let certificate = read("client-certificate", user.client_certificate_data, user.client_certificate)?;
        // Read once, or a rotation in between would pair the old certificate with the new key.
        let key =
            if one_file { certificate.clone() } else { read("client-key", user.client_key_data, user.client_key)? };
        let token = read("tokenFile", None, user.token_file)?.map(|token| String::from_utf8_lossy(&token).into());
        let token = given(token.or(user.token)).map(|token| Secret(token.trim().to_owned()));
        if user.exec.as_ref().is_some_and(|exec| exec.api_version.is_empty() || exec.command.as_os_str().is_empty()) {
            return Err(format!("the exec plugin of user \"{user_name}\" needs a command and an apiVersion"));
        }
        let (uid, groups) = (given(user.as_uid), user.as_groups.unwrap_or_default());
        let acts_as = match given(user.acts_as) {
            _ if user.as_user_extra.is_some_and(|extra| !extra.is_empty()) => {
                return Err(format!("as-user-extra is not supported; remove it from user \"{user_name}\""));
            }
            None if uid.is_some() || !groups.is_empty() => {
                return Err(format!("user \"{user_name}\" has as-uid or as-groups without as"));
            }
            name => name.map(|user| Impersonation { user, uid, groups }),
        };
        let exec = user.exec.map(|exec| match exec.command.components().count() {
            1 => exec,
            _ => Exec { command: path.with_file_name("").join(&exec.command), ..exec },
        });
        if certificate.is_none() && token.is_none() && exec.is_none() {
            return Err(format!("user \"{user_name}\" has no client certificate, token or exec plugin"));
        }
        Ok(Self {
            path: path.to_owned(),
            context: current,
            server,
            server_name: given(cluster.tls_server_name),
            proxy: cluster.proxy_url.filter(|url| !url.0.is_empty()),
            authority: inline_or_file(
                cluster_file,
                "certificate-authority",
                cluster.certificate_authority_data,
                cluster.certificate_authority,
            )?,
            login: Login { certificate: certificate.map(Secret), key: key.map(Secret), token },
            exec,
            acts_as,
            owner: Owner::Host,
        })
    }
}

/// A relative path starts from the kubeconfig that names it.
fn inline_or_file(
    kubeconfig: &Path,
    name: &str,
    inline: Option<String>,
    file: Option<String>,
) -> Result<Option<Vec<u8>>, String> {
    match (given(inline), given(file)) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data.split_whitespace().collect::<String>())
            .map(Some)
            .map_err(|_| format!("{name}-data is not base64")),
        (None, Some(file)) => {
            let file = kubeconfig.with_file_name("").join(file);
            read_limited(&file, LIMIT).map(Some).map_err(|error| format!("{name} {}: {error}", file.display()))
        }
        (None, None) => Ok(None),
    }
}

/// Go writes an unset field as an empty string.
fn given(field: Option<String>) -> Option<String> {
    field.filter(|text| !text.is_empty())
}

/// It stops short of following the paths in a file.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    Document::parse(bytes).ok();
}
