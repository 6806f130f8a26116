//! Structured logging: to the journal under systemd, and to standard error elsewhere.

use super::{
    messages::{Message, Severity},
    status::Status,
};
use crate::rollout::{status::Entry, text::one_line};
use std::os::unix::fs::MetadataExt;
use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub fn start(level: Level) {
    let journal = stderr_is_journal().then(tracing_journald::layer).and_then(Result::ok).map(|layer| {
        let priorities =
            PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..PriorityMappings::new() };
        layer.with_field_prefix(None).with_priority_mappings(priorities).with_syslog_identifier("host-upgrader".into())
    });
    let plain = journal.is_none().then(|| {
        let message_only = tracing_subscriber::fmt::format::debug_fn(|writer, field, value| match field.name() {
            "message" => write!(writer, "{value:?}"),
            _ => Ok(()),
        });
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).fmt_fields(message_only)
    });
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(Layer::and_then(journal, plain).with_filter(ours)).init();
}

/// Someone who runs the daemon in a terminal wants to see its log there.
fn stderr_is_journal() -> bool {
    let stream = std::fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    std::env::var("JOURNAL_STREAM").is_ok_and(|named| stream.is_ok_and(|stream| stream == named))
}

pub fn say(message: &Message, text: &str) {
    say_in(None, message, text);
}

pub fn say_in(status: Option<&Status>, message: &Message, text: &str) {
    say_of_turn(status, None, message, text);
}

pub fn say_of_turn(status: Option<&Status>, turn: Option<&Entry>, message: &Message, text: &str) {
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                message_id = message.id,
                host_upgrader_event = message.name,
                host_upgrader_node = status.and_then(|status| status.node.as_deref()),
                host_upgrader_pool = status.and_then(|status| status.pool.as_deref()),
                host_upgrader_phase = status.map(|status| status.phase.to_string()),
                host_upgrader_target = status.and_then(|status| Some(status.pending.as_ref()?.target.as_str())),
                host_upgrader_result = turn.map(|turn| turn.result.to_string()),
                host_upgrader_before = turn.and_then(|turn| turn.before.as_deref()),
                host_upgrader_after = turn.and_then(|turn| turn.after.as_deref()),
                host_upgrader_wait = status.and_then(|status| Some(status.waiting.as_ref()?.kind.as_str())),
                "{}",
                one_line(text)
            )
        };
    }
    match message.severity {
        Severity::Info => log!(info),
        Severity::Warning => log!(warn),
        Severity::Error => log!(error),
    }
}
