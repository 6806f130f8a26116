//! Sends a notice to the journal, the webhooks and the Events of the Node.

use super::Daemon;
use crate::{
    host::files,
    kube::{
        cluster::Effect,
        events::{Event, Subject},
    },
    report::{hints::Hints, journal, messages, messages::Severity, webhook, webhook::Format},
    rollout::{
        observe::{Fact, Query},
        status::{Entry, Notice, Topic},
        text::one_line,
        time::SECOND,
    },
};
use jiff::Timestamp;
use tokio::task::JoinHandle;

const MOST_POD_EVENTS: usize = 20;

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

    /// The owners of a pod look at its Events, and not at the Node's.
    pub(super) fn tell_refused_pods(&self) {
        let (Some(link), Some(Fact::Pods(pods))) = (&self.link, self.facts.get(&Query::Pods)) else { return };
        let refused = pods.iter().filter_map(|pod| Some((pod, &self.memory.drain.refused.get(&pod.uid)?.0)));
        for (pod, refusal) in refused.take(MOST_POD_EVENTS) {
            let cluster = link.cluster.clone();
            let subject = Subject::Pod(pod.id.clone(), pod.uid.clone());
            let at = self.now().shared();
            let text = one_line(&format!("This pod keeps node {} from being upgraded: {}", link.name, refusal.reason));
            tokio::task::spawn_local(async move {
                let event = Event { reason: "EvictionBlocked", message: &text, is_warning: true, at };
                cluster.post_event(&subject, &event, Effect::Real).await.ok();
            });
        }
    }

    /// Returns the task that posts the Kubernetes Event.
    pub(super) fn announce(&self, notice: &Notice) -> Option<JoinHandle<()>> {
        self.announce_turn(notice, None)
    }

    /// The same, with the turn that has just ended or failed.
    pub(super) fn announce_turn(&self, notice: &Notice, turn: Option<&Entry>) -> Option<JoinHandle<()>> {
        let message = messages::about(notice.topic);
        let status = self.reporter.status();
        let at = self.now().shared();
        let hints = status.pool.as_ref().map(|pool| Hints::default().for_pool(pool)).unwrap_or_default();
        let versions = turn.and_then(Entry::versions).map(|versions| format!(" [{versions}]")).unwrap_or_default();
        let notice = &Notice { text: hints.complete(&notice.text) + &versions, ..notice.clone() };
        journal::say_of_turn(Some(&status), turn, message, &notice.text);
        let host = self.link.as_ref().map_or_else(|| self.host.places.host_name(), |link| link.name.to_string());
        let sender = webhook::Sender {
            cluster: self.config.webhooks.cluster.as_deref(),
            host: &host,
            status: &status,
            turn,
            at,
        };
        for (format, endpoints) in
            [(Format::Json, &self.config.webhooks.json), (Format::Slack, &self.config.webhooks.slack)]
        {
            let Some(body) = webhook::body(format, notice, sender) else { continue };
            for endpoint in endpoints {
                tokio::task::spawn_local(webhook::deliver(endpoint.clone(), body.clone()));
            }
        }
        // A command posts its own.
        let link = self.link.as_ref().filter(|_| notice.topic != Topic::Steered)?;
        let (cluster, text) = (link.cluster.clone(), one_line(&notice.text));
        let subject = Subject::Node(notice.about.clone().unwrap_or(link.name.clone()));
        Some(tokio::task::spawn_local(async move {
            let event =
                Event { reason: message.name, message: &text, is_warning: message.severity != Severity::Info, at };
            // Its name is fixed, so a repeat of one that did arrive is refused.
            for pause in [2, 10, 0] {
                match cluster.post_event(&subject, &event, Effect::Real).await {
                    Err(error) if error.code() != Some(409) => tokio::time::sleep(pause * SECOND).await,
                    _ => break,
                }
            }
        }))
    }
}
