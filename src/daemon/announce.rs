//! Sends a notice to the journal, the webhooks and the Events of the Node.

use super::Daemon;
use crate::{
    host::files,
    kube::cluster::{Effect, Event},
    report::{
        hints::Hints,
        journal,
        messages::{self, Severity},
        webhook::{self, Format},
    },
    rollout::{status::notice::Notice, text::one_line, time::SECOND},
};
use jiff::Timestamp;
use tokio::task::JoinHandle;

impl Daemon {
    /// Without a writable state, each restart goes through the end of the same turn again.
    pub(super) fn is_news(&self, turn: Timestamp, notice: &Notice) -> bool {
        if self.inputs.disk_fault.is_none() {
            return true;
        }
        let (path, line) = (self.host.places.runtime.join("announced"), format!("{turn} {:?}", notice.topic));
        let said = files::read_text(&path).ok().flatten().unwrap_or_default();
        let is_news = !said.lines().any(|said| said == line);
        if is_news {
            files::replace_private(&path, &format!("{said}{line}\n")).ok();
        }
        is_news
    }

    /// Returns the task that posts the Kubernetes Event.
    pub(super) fn announce(&self, notice: &Notice) -> Option<JoinHandle<()>> {
        let (message, status, at) = (messages::about(notice.topic), self.reporter.status(), self.now().shared());
        let hints = status.pool.as_ref().map(|pool| Hints::default().for_pool(pool)).unwrap_or_default();
        let notice = &notice.topic.says(hints.complete(&notice.text));
        journal::say_in(Some(&status), message, &notice.text);
        let host = self.link.as_ref().map_or_else(|| self.host.places.host_name(), |link| link.name.to_string());
        for (format, endpoints) in
            [(Format::Json, &self.config.webhooks.json), (Format::Slack, &self.config.webhooks.slack)]
        {
            let Some(body) = webhook::body(format, notice, &host, &status, at) else { continue };
            for endpoint in endpoints {
                tokio::task::spawn_local(webhook::deliver(endpoint.clone(), body.clone()));
            }
        }
        let link = self.link.as_ref()?;
        let (cluster, name, text) = (link.cluster.clone(), link.name.clone(), one_line(&notice.text));
        Some(tokio::task::spawn_local(async move {
            let event =
                Event { reason: message.name, message: &text, is_warning: message.severity != Severity::Info, at };
            // Its name is fixed, so a repeat of one that did arrive is refused.
            for pause in [2, 10, 0] {
                match cluster.post_event(&name, &event, Effect::Real).await {
                    Err(error) if error.code() != Some(409) => tokio::time::sleep(pause * SECOND).await,
                    _ => break,
                }
            }
        }))
    }
}
