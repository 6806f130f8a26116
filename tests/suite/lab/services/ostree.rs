//! rpm-ostree: transactions run on a peer socket only after `Start`, options of the wrong type are ignored, and
//! failures arrive in `Finished`.

use super::{Call, Calls};
use crate::lab::machine::{Inner, Machine, Staged};
use std::{collections::HashMap, sync::Arc};
use tokio::net::UnixListener;
use zbus::{OwnedObjectPath, OwnedVariant, Variant, connection::Builder};

const OS: &str = "/org/projectatomic/rpmostree1/fedora_coreos";
const GLIB_ERROR: &str = "org.gtk.GDBus.UnmappedGError.Quark._g_2dio_2derror_2dquark.Code0";

type Options = HashMap<String, OwnedVariant>;

fn text(options: &Options, key: &str) -> Option<String> {
    Some(options.get(key)?.downcast_ref::<&str>().ok()?.into())
}

fn flag(options: &Options, key: &str) -> bool {
    options.get(key).is_some_and(|value| value.downcast_ref::<bool>().unwrap_or(false))
}

fn checksum(inner: &Inner, version: &str) -> String {
    format!("{}-{version}", if inner.uses_images { "sha256:digest" } else { "commit" })
}

fn deployments(inner: &Inner) -> Vec<HashMap<&'static str, Variant<'static>>> {
    let describe = |version: &String, staged: bool| {
        let mut keys = HashMap::from([
            ("version", Variant::from(version.clone())),
            ("checksum", format!("layered-{version}").into()),
            ("booted", (*version == inner.version).into()),
            ("staged", staged.into()),
        ]);
        let (id, origin) = match inner.uses_images {
            true => (
                "container-image-reference-digest",
                ("container-image-reference", "ostree-remote-image:fedora:docker://example.com/coreos:stable"),
            ),
            false => ("base-checksum", ("origin", "fedora:fedora/x86_64/coreos/stable")),
        };
        keys.extend([(id, checksum(inner, version).into()), (origin.0, origin.1.into())]);
        keys
    };
    let rest =
        inner.default.iter().chain([&inner.version]).chain(inner.previous.iter().filter(|_| inner.default.is_none()));
    inner
        .staged
        .iter()
        .map(|staged| describe(&staged.version, true))
        .chain(rest.map(|version| describe(version, false)))
        .collect()
}

fn execute(request: &Call, machine: &Machine) -> Result<(), &'static str> {
    let mut inner = machine.lock();
    let mut stage = |version: Option<String>, options: &Options| {
        if inner.update_server_fails {
            return Err("While pulling: Could not resolve hostname");
        }
        if let Some(version) = version.or(inner.newer_release()) {
            inner.staged = Some(Staged { version, is_locked: flag(options, "lock-finalization") });
        }
        Ok(())
    };
    match request.name().as_str() {
        "Upgrade" => stage(None, &request.arguments()),
        "UpdateDeployment" => {
            let (modifiers, options): (Options, Options) = request.arguments();
            match text(&modifiers, "set-revision") {
                Some(revision) if revision.is_empty() => {
                    inner.calls.extend(text(&options, "register-driver").map(|driver| format!("driver {driver}")));
                    Ok(())
                }
                revision => stage(revision.map(|revision| revision.rsplit('-').next().unwrap().into()), &options),
            }
        }
        "FinalizeDeployment" => {
            let (options, staged): (Options, _) =
                (request.arguments(), inner.staged.clone().ok_or("No pending staged deployment found")?);
            if text(&options, "checksum") != Some(checksum(&inner, &staged.version)) {
                return Err("Expected staged base checksum differs");
            }
            if !staged.is_locked && !flag(&options, "allow-unlocked") {
                return Err("Staged deployment already unlocked");
            }
            inner.staged = Some(Staged { is_locked: false, ..staged });
            drop(inner);
            machine.request_reboot();
            Ok(())
        }
        "Rollback" if inner.staged.is_some() => Err("Staged deployment: run cleanup first"),
        "Rollback" => {
            inner.default = if inner.default.is_some() { None } else { inner.previous.clone() };
            Ok(())
        }
        _ => {
            inner.staged = None;
            Ok(())
        }
    }
}

async fn transaction(listener: UnixListener, request: Call, machine: Arc<Machine>) -> Option<()> {
    let stream = listener.accept().await.ok()?.0.into_std().ok()?;
    let mut calls =
        Calls(Builder::unix_stream(stream).server(zbus::Guid::generate()).p2p().build_message_stream().await.ok()?);
    while let Some(call) = calls.next().await {
        assert_eq!(call.name(), "Start");
        let result = execute(&request, &machine);
        // Before the reply, to catch a client that subscribes late.
        let finished = (result.is_ok(), result.err().unwrap_or_default());
        call.connection
            .emit_signal(None::<&str>, "/", "org.projectatomic.rpmostree1.Transaction", "Finished", &finished)
            .await
            .ok()?;
        call.reply(&true).await;
    }
    None
}

pub async fn serve(mut calls: Calls, machine: Arc<Machine>) {
    let mut open = tokio::task::JoinSet::new();
    while let Some(call) = calls.next().await {
        let is_busy = machine.lock().other_transaction;
        machine.lock().calls.push(call.name());
        match call.name().as_str() {
            "RegisterClient" | "Reload" => call.reply(&()).await,
            "Booted" => call.property(OwnedObjectPath::try_from(OS).unwrap()).await,
            "Deployments" => {
                let deployments = deployments(&machine.lock());
                call.property(deployments).await;
            }
            "ActiveTransaction" => call.property(if is_busy { ("PkgChange", ":1.99", OS) } else { ("", "", "") }).await,
            _ if call.path() != OS => call.unknown().await,
            _ if is_busy => call.fail(GLIB_ERROR, "Transaction in progress: install vim").await,
            _ if machine.lock().is_going_down => call.fail(GLIB_ERROR, "Reboot initiated").await,
            "Upgrade" | "UpdateDeployment" | "FinalizeDeployment" | "Rollback" | "Cleanup" => {
                let socket = machine.root.join("transaction");
                std::fs::remove_file(&socket).ok();
                let listener = UnixListener::bind(&socket).unwrap();
                call.reply(&format!("unix:path={}", socket.display())).await;
                open.spawn(transaction(listener, call, machine.clone()));
            }
            _ => call.unknown().await,
        }
    }
}
