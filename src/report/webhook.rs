//! Telling people, beside the rollout and never in its way.

use super::{journal, messages, status::Status};
use crate::{
    base::secret::Endpoint,
    host::http,
    rollout::{
        status::{Entry, Notice, Topic},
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

/// Who says it, and when.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub cluster: Option<&'a str>,
    pub host: &'a str,
    pub status: &'a Status,
    /// The turn that has just ended or failed.
    pub turn: Option<&'a Entry>,
    pub at: Timestamp,
}

/// `None` for a notice that is not worth a message.
pub fn body(format: Format, notice: &Notice, Sender { cluster, host, status, turn, at }: Sender<'_>) -> Option<Value> {
    let on_the_way = [
        Topic::Rebooting,
        Topic::PodOverstayed,
        Topic::PodLeft,
        Topic::NotSurged,
        Topic::VolumeLeft,
        Topic::ServiceShrank,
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
            let pending = status.pending.as_ref().map(|pending| &pending.target);
            json!({
                "version": 1, "event": event, "cluster": cluster, "node": host, "pool": status.pool, "message": text, "time": at,
                "target": turn.map(|turn| &turn.target).or(pending), "result": turn.map(|turn| turn.result),
                "before": turn.map(|turn| &turn.before), "after": turn.map(|turn| &turn.after), "changes": turn.map(|turn| &turn.changes),
            })
        }
        // Slack reads these three as markup, and `<!channel>` would page everyone.
        Format::Slack => {
            let place = cluster.map(|cluster| format!("{cluster}/")).unwrap_or_default();
            json!({ "text": html_escape::encode_text(&format!("{place}{host}: {text}")) })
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
