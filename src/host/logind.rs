//! Rebooting through logind, and the inhibitors that forbid it.

use super::bus::{Bus, Error, Object};

const MANAGER: Object = Object {
    service: "org.freedesktop.login1",
    path: "/org/freedesktop/login1",
    interface: "org.freedesktop.login1.Manager",
};
const HONOUR_INHIBITORS: u64 = 0x01;
const KEXEC_IF_LOADED: u64 = 0x02;

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// Or no answer at all, since the bus may be the first thing to go.
    MayBeRebooting,
    Refused(String),
    /// Nothing was asked. Look again and retry.
    NotNow(String),
}

/// Each completes "waiting for …". logind lets root pass root's inhibitors, so we check them ourselves. Delay locks,
/// such as the kubelet's, are held for ever and are no obstacle.
pub async fn blocking_inhibitors(bus: &Bus) -> Result<Vec<String>, Error> {
    let all: Vec<(String, String, String, String, u32, u32)> = bus.call(MANAGER, "ListInhibitors", &()).await?;
    let blocking = all
        .iter()
        .filter(|(what, _, _, mode, ..)| mode.starts_with("block") && what.split(':').any(|it| it == "shutdown"));
    Ok(blocking.map(|(_, who, why, _, _, pid)| format!("the shutdown inhibitor of {who} (pid {pid}): {why}")).collect())
}

pub async fn is_shutting_down(bus: &Bus) -> bool {
    bus.property(MANAGER, "PreparingForShutdown").await.unwrap_or(false)
}

pub async fn reboot(bus: &Bus) -> Answer {
    reboot_with(bus, HONOUR_INHIBITORS).await
}

pub async fn kexec(bus: &Bus) -> Answer {
    reboot_with(bus, HONOUR_INHIBITORS | KEXEC_IF_LOADED).await
}

async fn reboot_with(bus: &Bus, flags: u64) -> Answer {
    let asked = match bus.call::<()>(MANAGER, "RebootWithFlags", &flags).await {
        // Before systemd 248. The argument means "interactive".
        Err(error) if error.is(".UnknownMethod") => bus.call(MANAGER, "Reboot", &false).await,
        asked => asked,
    };
    match asked {
        Ok(()) | Err(Error::Unanswered { .. }) => Answer::MayBeRebooting,
        Err(error) if error.is(".OperationInProgress") => Answer::MayBeRebooting,
        Err(error @ Error::NoBus(_)) => Answer::NotNow(error.into()),
        Err(error @ Error::Refused { .. }) => Answer::Refused(error.into()),
    }
}
