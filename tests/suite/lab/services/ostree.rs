//! rpm-ostree: transactions run on a peer socket only after `Start`, options of the wrong type are ignored, and
//! failures arrive in `Finished`.

use super::{Call, Calls};
use crate::lab::{
    json,
    machine::Machine,
    ostree::{Deployment, Lock, Place, Sysroot},
};
use std::{collections::HashMap, sync::Arc};
use tokio::net::UnixListener;
use zbus::{OwnedObjectPath, OwnedVariant, Variant, connection::Builder};

const OS: &str = "/org/projectatomic/rpmostree1/lab";
const GLIB_ERROR: &str = "org.gtk.GDBus.UnmappedGError.Quark._g_2dio_2derror_2dquark.Code0";

type Options = HashMap<String, OwnedVariant>;

fn text(options: &Options, key: &str) -> Option<String> {
    Some(options.get(key)?.downcast_ref::<&str>().ok()?.into())
}

fn flag(options: &Options, key: &str) -> bool {
    options.get(key).is_some_and(|value| value.downcast_ref::<bool>().unwrap_or(false))
}

type Keys = HashMap<&'static str, Variant<'static>>;

/// There is no `finalization-locked`, even when it is locked.
fn describe(deployment: &Deployment, is_staged: bool, is_booted: bool) -> Keys {
    let (release, origin) = (&deployment.release, Variant::from(deployment.origin.clone()));
    let mut keys = Keys::from([
        ("id", format!("lab-{}.{}", deployment.checksum(), deployment.serial).into()),
        ("osname", "lab".into()),
        ("checksum", deployment.checksum().into()),
        ("serial", deployment.serial.into()),
        ("version", release.version.clone().into()),
        ("timestamp", deployment.built.into()),
        ("booted", is_booted.into()),
        ("staged", is_staged.into()),
    ]);
    if release.place == Place::Ref {
        keys.insert("origin", origin);
    } else {
        let map =
            |pair: Option<&'static str>| pair.iter().filter_map(|it| it.split_once('=')).collect::<HashMap<_, _>>();
        let metadata = Keys::from([
            ("ostree.container.image-config", json!({ "config": { "Labels": map(release.label) } }).to_string().into()),
            ("ostree.manifest", json!({ "annotations": map(release.annotation) }).to_string().into()),
        ]);
        keys.extend([
            ("container-image-reference", origin),
            ("container-image-reference-digest", deployment.source.clone().into()),
            ("base-commit-meta", metadata.into()),
        ]);
    }
    keys
}

fn deployments(sysroot: &Sysroot) -> Vec<Keys> {
    let staged = sysroot.staged.iter().map(|(staged, _)| describe(staged, true, false));
    staged.chain(sysroot.kept.iter().map(|kept| describe(kept, false, kept == sysroot.booted()))).collect()
}

fn execute(request: &Call, machine: &Machine) -> Result<(), String> {
    let mut inner = machine.lock();
    let sysroot = inner.sysroot.as_mut().unwrap();
    let lock = |options: &Options| if flag(options, "lock-finalization") { Lock::Locked } else { Lock::Unlocked };
    match request.name().as_str() {
        "Upgrade" => sysroot.deploy(machine, None, None, lock(&request.arguments())),
        "UpdateDeployment" => {
            let (modifiers, options): (Options, Options) = request.arguments();
            let revision = text(&modifiers, "set-revision");
            if revision.as_deref() == Some("") {
                sysroot.has_driver |= text(&options, "register-driver").is_some();
                return Ok(());
            }
            let revision = revision.as_deref().map(|revision| revision.trim_start_matches("revision="));
            sysroot.deploy(machine, text(&modifiers, "set-refspec").as_deref(), revision, lock(&options))
        }
        "FinalizeDeployment" => {
            let options: Options = request.arguments();
            let (staged, lock) = sysroot.staged.clone().ok_or("No pending staged deployment found")?;
            if text(&options, "checksum").as_ref() != Some(&staged.source) {
                return Err("Expected staged base checksum differs".into());
            }
            if lock == Lock::Unlocked && !flag(&options, "allow-unlocked") {
                return Err("Staged deployment already unlocked".into());
            }
            sysroot.set_staged(machine, Some((staged, Lock::Unlocked)));
            drop(inner);
            machine.request_reboot();
            Ok(())
        }
        "Rollback" => sysroot.roll_back(machine),
        _ => {
            sysroot.clean_up_pending(machine);
            Ok(())
        }
    }
}

async fn transaction(listener: UnixListener, request: Call, machine: Arc<Machine>) -> Option<()> {
    let stream = listener.accept().await.ok()?.0.into_std().ok()?;
    let mut calls = Calls {
        stream: Builder::unix_stream(stream).server(zbus::Guid::generate()).p2p().build_message_stream().await.ok()?,
        name: "org.projectatomic.rpmostree1",
    };
    while let Some(call) = calls.next().await {
        assert_eq!(call.name(), "Start");
        let result = execute(&request, &machine);
        if machine.lock().sysroot.as_ref()?.is_mute {
            continue;
        }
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
        if machine.lock().sysroot.is_none() {
            call.fail("org.freedesktop.DBus.Error.ServiceUnknown", "The name is not activatable").await;
            continue;
        }
        let is_busy = machine.lock().sysroot.as_ref().unwrap().has_other_transaction;
        machine.lock().calls.push(call.name());
        match call.name().as_str() {
            _ if machine.lock().updater_hangs => {}
            name @ ("RegisterClient" | "UnregisterClient") => {
                machine.lock().sysroot.as_mut().unwrap().has_client = name == "RegisterClient";
                call.reply(&()).await;
            }
            "Reload" => call.reply(&()).await,
            "Booted" => call.property(OwnedObjectPath::try_from(OS).unwrap()).await,
            "Deployments" => {
                let deployments = deployments(machine.lock().sysroot.as_ref().unwrap());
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
