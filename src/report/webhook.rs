//! Telling people, beside the rollout and never in its way.

use super::{journal, messages, status::Status};
use crate::{
    base::secret::Endpoint,
    host::http,
    rollout::{
        status::notice::{Notice, Topic},
        text::one_line,
        time::SECOND,
    },
};
use jiff::Timestamp;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Slack,
}

/// `None` for a notice that is not worth a message.
pub fn body(format: Format, notice: &Notice, host: &str, status: &Status, at: Timestamp) -> Option<Value> {
    let on_the_way = [
        Topic::Rebooting,
        Topic::PodOverstayed,
        Topic::PodLeft,
        Topic::NotSurged,
        Topic::VolumeLeft,
        Topic::TurnRecovered,
    ];
    let from_every_node = [Topic::PolicyApplied, Topic::PolicyRefused];
    if on_the_way.contains(&notice.topic) || from_every_node.contains(&notice.topic) {
        return None;
    }
    let text = one_line(&notice.text);
    Some(match format {
        Format::Json => {
            let event = messages::about(notice.topic).name;
            json!({ "version": 1, "event": event, "node": host, "pool": status.pool, "message": text, "time": at })
        }
        // Slack reads these three as markup, and `<!channel>` would page everyone.
        Format::Slack => {
            json!({ "text": format!("{host}: {text}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;") })
        }
    })
}

pub async fn deliver(endpoint: Endpoint, body: Value) {
    let mut result = http::post(&endpoint, &body, 10 * SECOND).await;
    for pause in [2, 20] {
        if result.is_err() {
            tokio::time::sleep(pause * SECOND).await;
            result = http::post(&endpoint, &body, 10 * SECOND).await;
        }
    }
    if let Err(problem) = result {
        journal::say(messages::DELIVERY_FAILED, &format!("A webhook was not delivered: {problem}"));
    }
}
