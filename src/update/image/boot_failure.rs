//! Why ostree did not finalize the staged deployment at the last shutdown.

use crate::{
    host::{
        Host,
        systemd::{Output, Program},
    },
    rollout::{text::one_line, time::SECOND},
};

/// Left at shutdown. At the next boot the unit below moves its text to the journal.
const STAMP: &str = "boot/ostree/finalize-failure.stamp";
const UNIT: &str = "ostree-boot-complete.service";
const INTRODUCTION: &str = "failed on previous boot: ";

/// `None` also if the host cannot tell, since the fallback must be dealt with either way.
pub async fn reason(host: &Host) -> Option<String> {
    let reason = match host.places.read(STAMP) {
        Some(stamp) => stamp,
        None => from_journal(host).await?,
    };
    Some(format!("ostree could not finalize it: {}", one_line(&reason)))
}

async fn from_journal(host: &Host) -> Option<String> {
    let arguments = ["journalctl", "--boot", "--output=cat", "--lines=50", "--unit", UNIT].map(Into::into).into();
    let program = Program {
        name: "boot-failure",
        arguments,
        environment: Vec::new(),
        timeout: Some(20 * SECOND),
        output: Output::Captured,
    };
    let journal = host.systemd.run(&program).await.ok()?.output;
    journal.lines().find_map(|line| Some(line.split_once(INTRODUCTION)?.1.to_owned()))
}
