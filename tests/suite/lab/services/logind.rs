//! logind up to systemd 256, which lets root reboot past root's inhibitors.

use super::Calls;
use crate::lab::machine::{Logind, Machine};
use std::sync::Arc;

pub async fn serve(mut calls: Calls, machine: Arc<Machine>) {
    while let Some(call) = calls.next().await {
        let (behaviour, is_going_down, inhibitors) = {
            let inner = machine.lock();
            (inner.logind, inner.is_going_down, inner.inhibitors.clone())
        };
        match (call.name().as_str(), behaviour) {
            ("ListInhibitors", _) => {
                let all = inhibitors.into_iter().chain([("kubelet", "delay")]);
                call.reply(
                    &all.map(|(who, mode)| ("sleep:shutdown", who, "busy", mode, 0_u32, 42_u32)).collect::<Vec<_>>(),
                )
                .await;
            }
            ("PreparingForShutdown", _) => call.property(is_going_down).await,
            ("RebootWithFlags", Logind::LacksFlags) => call.unknown().await,
            ("Reboot" | "RebootWithFlags", Logind::Refuses) => {
                call.fail("org.freedesktop.DBus.Error.AccessDenied", "Access denied").await
            }
            ("Reboot" | "RebootWithFlags", Logind::AcceptsAndStaysUp) => call.reply(&()).await,
            ("Reboot" | "RebootWithFlags", _) => {
                machine.request_reboot();
                call.reply(&()).await;
            }
            _ => call.unknown().await,
        }
    }
}
