//! Starts a test container that needs no image: it runs the host's own `echo`, with no network and nothing writable.

use super::Error;
use crate::{
    host::{
        Host, files,
        places::Places,
        systemd::{Output, Program},
    },
    rollout::{
        job::{Done, JobResult},
        time::MINUTE,
    },
};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const NAME: &str = "container";
/// In the runtime directory, once one has started in this boot.
const STARTED: &str = "container-started";
const GREETING: &str = "the test container runs";
const OCI_RUNTIMES: [&str; 7] = [
    "usr/sbin/runc",
    "usr/bin/runc",
    "usr/bin/crun",
    "usr/libexec/crio/runc",
    "usr/libexec/crio/crun",
    "usr/bin/crio-runc",
    "usr/bin/crio-crun",
];
const CTR: &str = "usr/bin/ctr";
const CONTAINERD: &str = "run/containerd/containerd.sock";

/// Each first removes what a try that was cut short has left.
const WITH_OCI_RUNTIME: &str = r#""$1" --root "$2/state" delete --force host-upgrader >/dev/null 2>&1 || true
exec "$1" --root "$2/state" run --bundle "$2" host-upgrader"#;
const WITH_CONTAINERD: &str = r#"export CONTAINERD_ADDRESS="$3" CONTAINERD_NAMESPACE=host-upgrader
{ "$1" tasks delete --force host-upgrader; "$1" containers delete host-upgrader; } >/dev/null 2>&1 || true
exec "$1" run --rm --config "$2/config.json" host-upgrader"#;

fn specification(places: &Places, root: &Path) -> Value {
    let bind = |name: &str| json!({ "destination": format!("/{name}"), "type": "bind", "source": places.root.join(name), "options": ["bind", "ro"] });
    let own = [("/proc", "proc"), ("/dev", "tmpfs")]
        .map(|(at, kind)| json!({ "destination": at, "type": kind, "source": kind }));
    let programs = ["usr", "bin", "lib", "lib64"].into_iter().filter(|name| places.has(name)).map(bind);
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({ "type": kind }));
    json!({
        "ociVersion": "1.0.2",
        "process": { "args": ["/bin/echo", GREETING], "cwd": "/", "user": { "uid": 65534, "gid": 65534 }, "noNewPrivileges": true },
        "root": { "path": root, "readonly": true },
        "mounts": own.into_iter().chain(programs).collect::<Vec<_>>(),
        "linux": { "namespaces": namespaces },
    })
}

fn runtimes(places: &Places) -> Vec<(PathBuf, &'static str)> {
    let with_containerd = Some((CTR, WITH_CONTAINERD)).filter(|_| places.has(CONTAINERD));
    let all = OCI_RUNTIMES.map(|program| (program, WITH_OCI_RUNTIME)).into_iter().chain(with_containerd);
    all.filter(|(program, _)| places.has(program))
        .map(|(program, script)| (places.root.join(program), script))
        .collect()
}

async fn start_with_each(Host { places, systemd }: &Host) -> Result<(), Error> {
    let (bundle, runtimes) = (places.runtime.join(NAME), runtimes(places));
    std::fs::remove_file(places.runtime.join(STARTED)).ok();
    if runtimes.is_empty() {
        return Err("this host has no runc, crun or containerd".into());
    }
    let root = bundle.join("root");
    let prepared = std::fs::create_dir_all(&root)
        .and_then(|()| std::fs::set_permissions(&root, std::os::unix::fs::PermissionsExt::from_mode(0o755)))
        .and_then(|()| files::replace_private(&bundle.join("config.json"), &specification(places, &root).to_string()));
    prepared?;
    for (program, script) in runtimes {
        let paths = [&program, &bundle, &places.root.join(CONTAINERD)].map(|path| path.to_string_lossy().into_owned());
        let arguments = ["/bin/sh", "-c", script, "sh"].map(Into::into).into_iter().chain(paths).collect();
        let run =
            Program { name: NAME, arguments, environment: Vec::new(), timeout: Some(MINUTE), output: Output::Captured };
        let ended = systemd.run(&run).await?;
        if !ended.succeeded() || !ended.output.contains(GREETING) {
            return Err(format!("{} {}", program.display(), ended.complaint()).into());
        }
    }
    files::replace_private(&places.runtime.join(STARTED), "").map_err(Error::from)
}

pub async fn try_one(host: Host) -> JobResult {
    start_with_each(&host).await?;
    Ok(Done::Simply)
}

/// Whether a test container can tell a good runtime from a broken one on this host.
pub fn has_started(places: &Places) -> bool {
    places.runtime.join(STARTED).exists()
}
