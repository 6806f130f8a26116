//! update_engine, as recorded: errors only pass by as a signal, a reset sends none, and a restart forgets the version.

use super::Calls;
use crate::lab::machine::{Machine, Staged};
use std::{sync::Arc, time::Duration};
use zbus::Connection;

const PATH: &str = "/com/coreos/update1";
const UNKNOWN: &str = "0.0.0";

fn status(operation: &str, version: &str) -> (i64, f64, String, String, i64) {
    (0, 0.0, format!("UPDATE_STATUS_{operation}"), version.into(), 0)
}

pub async fn serve(mut calls: Calls, machine: Arc<Machine>) {
    let connection = Connection::from(&calls.0);
    let signal = async |status: &(i64, f64, String, String, i64)| {
        connection.emit_signal(None::<&str>, PATH, "com.coreos.update1.Manager", "StatusUpdate", status).await.ok();
    };
    let marker = machine.root.join("run/update_engine_autoupdate_completed");
    let mut now = status(if marker.exists() { "UPDATED_NEED_REBOOT" } else { "IDLE" }, UNKNOWN);
    let mut script = Vec::new().into_iter();
    signal(&now).await;
    loop {
        let call = tokio::select! {
            call = calls.next() => call,
            () = tokio::time::sleep(Duration::from_millis(5)), if script.len() > 0 => {
                now = script.next().unwrap();
                if now.2.ends_with("NEED_REBOOT") {
                    machine.lock().staged = Some(Staged { version: now.3.clone(), is_locked: false });
                    std::fs::write(&marker, "").ok();
                }
                signal(&now).await;
                continue;
            }
        };
        let Some(call) = call else { return };
        machine.lock().calls.push(call.name());
        match call.name().as_str() {
            _ if call.path() != PATH => call.unknown().await,
            "GetStatus" => call.reply(&now).await,
            "AttemptUpdate" if now.2.ends_with("IDLE") => {
                let (fails, release) =
                    Some(machine.lock()).map(|inner| (inner.update_server_fails, inner.newer_release())).unwrap();
                script = match release {
                    _ if fails => vec![status("REPORTING_ERROR_EVENT", UNKNOWN), status("IDLE", UNKNOWN)],
                    None => vec![status("IDLE", UNKNOWN)],
                    Some(version) => ["UPDATE_AVAILABLE", "DOWNLOADING", "FINALIZING", "UPDATED_NEED_REBOOT"]
                        .map(|step| status(step, &version))
                        .into(),
                }
                .into_iter();
                now = status("CHECKING_FOR_UPDATE", UNKNOWN);
                signal(&now).await;
                call.reply(&()).await;
            }
            "AttemptUpdate" => call.reply(&()).await,
            "ResetStatus" if script.len() > 0 => {
                call.fail("org.freedesktop.DBus.GLib.ErrorError", "returned FALSE").await
            }
            "ResetStatus" => {
                now = status("IDLE", UNKNOWN);
                std::fs::remove_file(&marker).ok();
                call.reply(&()).await;
            }
            _ => call.unknown().await,
        }
    }
}
