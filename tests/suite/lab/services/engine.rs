//! update_engine, as recorded: errors only pass by as a signal, a reset sends none and undoes nothing, a restart forgets
//! the version, and any offer overwrites the spare partition.

use super::Calls;
use crate::lab::{
    flatcar::{Answer, Event, Flaw, Omaha, Payload},
    machine::Machine,
};
use std::{sync::Arc, time::Duration};
use zbus::Connection;

const PREFERENCES: &str = "var/lib/update_engine/prefs";
const MARKER: &str = "run/update_engine_autoupdate_completed";
const PATH: &str = "/com/coreos/update1";
const UNKNOWN: &str = "0.0.0";

fn status(operation: &str, version: &str) -> (i64, f64, String, String, i64) {
    (0, 0.0, format!("UPDATE_STATUS_{operation}"), version.into(), 0)
}

/// A host without a server of its own gets what `available` names.
fn server(machine: &Machine) -> Omaha {
    let inner = machine.lock();
    inner.omaha.clone().unwrap_or_else(|| {
        let omaha = Omaha::default();
        inner.available.iter().for_each(|version| omaha.offer(Payload::of(version)));
        omaha.lie(inner.update_server_fails.then_some((500, "")));
        omaha
    })
}

/// Does the work at once, and returns the states that it passes through.
fn check(machine: &Machine) -> Vec<(&'static str, String)> {
    let (omaha, version) = (server(machine), machine.lock().version.clone());
    let prefer = |name: &str, value: &str| machine.write(&format!("{PREFERENCES}/{name}"), value);
    machine.write("var/lab/marked-good", "");
    let (_, text, answer) = omaha.check(&machine.name, &version);
    prefer("full-response", &text);
    let failure = [("REPORTING_ERROR_EVENT", UNKNOWN.into()), ("IDLE", UNKNOWN.into())];
    let payload = match answer {
        Answer::NoUpdate => return vec![("IDLE", UNKNOWN.into())],
        Answer::Error => {
            omaha.hear(&machine.name, Event::Error);
            return failure.into();
        }
        Answer::Update(payload) => payload,
    };
    machine.lock().next_boot = None;
    machine.lock().left_behind = None;
    prefer("update-check-response-hash", "hash");
    omaha.hear(&machine.name, Event::DownloadStarted);
    let steps = |names: &[&'static str]| names.iter().map(|name| (*name, payload.claimed.clone())).collect::<Vec<_>>();
    if payload.flaw == Some(Flaw::Corrupt) {
        omaha.hear(&machine.name, Event::Error);
        return [steps(&["UPDATE_AVAILABLE", "DOWNLOADING"]), failure.into()].concat();
    }
    prefer("update-check-response-hash", "");
    machine.lock().next_boot = Some(payload.version.clone()).filter(|_| payload.flaw != Some(Flaw::DoesNotBoot));
    std::fs::remove_file(machine.root.join(crate::lab::flatcar::SET_ASIDE)).ok();
    machine.write("run/reboot-required", "");
    machine.write(MARKER, "");
    steps(&["UPDATE_AVAILABLE", "DOWNLOADING", "FINALIZING", "UPDATED_NEED_REBOOT"])
}

pub async fn serve(mut calls: Calls, machine: Arc<Machine>) {
    let connection = Connection::from(&calls.stream);
    let signal = async |status: &(i64, f64, String, String, i64)| {
        connection.emit_signal(None::<&str>, PATH, "com.coreos.update1.Manager", "StatusUpdate", status).await.ok();
    };
    let marker = machine.root.join(MARKER);
    let mut now = status(if marker.exists() { "UPDATED_NEED_REBOOT" } else { "IDLE" }, UNKNOWN);
    let mut script = Vec::<(&str, String)>::new().into_iter();
    signal(&now).await;
    loop {
        let call = tokio::select! {
            call = calls.next() => call,
            () = tokio::time::sleep(Duration::from_millis(5)), if script.len() > 0 => {
                let (operation, version) = script.next().unwrap();
                now = status(operation, &version);
                signal(&now).await;
                continue;
            }
        };
        let Some(call) = call else { return };
        machine.lock().calls.push(call.name());
        match call.name().as_str() {
            _ if machine.lock().updater_hangs => {}
            _ if call.path() != PATH => call.unknown().await,
            "GetStatus" => call.reply(&now).await,
            "AttemptUpdate" if now.2.ends_with("IDLE") => {
                script = check(&machine).into_iter();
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
