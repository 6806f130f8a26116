//! Silences in Alertmanager for as long as a turn goes well. They are found by their matchers, so nothing is stored,
//! and they expire by themselves if the daemon does not come back.

use super::{journal, messages, metrics::OUR_ALERTS, status::Status};
use crate::{
    base::{clock, settings::SilenceSettings, task::Task},
    host::http,
    rollout::time::{SECOND, after},
};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use std::{cell::Cell, collections::BTreeSet, rc::Rc, time::Duration};
use tokio::sync::watch;

const AUTHOR: &str = "host-upgrader";
/// Prometheus puts a target's address there, unless it is told otherwise.
const ADDRESS_LABEL: &str = "instance";
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
struct Wish {
    node: String,
    /// Tells apart two clusters that have equal node names and one Alertmanager.
    host: u32,
    addresses: BTreeSet<String>,
    is_silent: bool,
}

pub struct Silencer {
    pub settings: SilenceSettings,
    wish: watch::Sender<Option<Wish>>,
    /// The last one that was tried, whether or not Alertmanager answered.
    tried: watch::Receiver<Option<Wish>>,
    /// From this host's clock to the cluster's, which is more likely to be right just after a boot.
    skew: Rc<Cell<SignedDuration>>,
    _task: Task,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Silence {
    id: String,
    starts_at: String,
    created_by: String,
    status: SilenceStatus,
}

#[derive(Deserialize)]
struct SilenceStatus {
    state: String,
}

impl Silencer {
    pub fn start(settings: SilenceSettings) -> Self {
        let ((wish, wishes), (report, tried)) = (watch::channel(None), watch::channel(None));
        let skew = Rc::<Cell<_>>::default();
        let task = Task::spawn(keep(settings.clone(), wishes, report, skew.clone()));
        Self { settings, wish, tried, skew, _task: task }
    }

    pub fn follow(
        &self,
        status: &Status,
        node: String,
        host: u32,
        mut addresses: BTreeSet<String>,
        skew: SignedDuration,
    ) {
        addresses.remove(&node);
        let is_silent = status.turn.is_some_and(|turn| !turn.failed) && !status.needs_admin_to_go_on();
        let wish = Some(Wish { node, host, addresses, is_silent });
        self.skew.set(skew);
        self.wish.send_if_modified(|old| std::mem::replace(old, wish.clone()) != wish);
    }

    /// Returns once Alertmanager has been asked for what the status calls for.
    pub async fn caught_up(&self) {
        let wish = self.wish.borrow().clone();
        self.tried.clone().wait_for(|tried| *tried == wish).await.ok();
    }
}

async fn keep(
    settings: SilenceSettings,
    mut wishes: watch::Receiver<Option<Wish>>,
    tried: watch::Sender<Option<Wish>>,
    skew: Rc<Cell<SignedDuration>>,
) {
    // So often that nearly all of the expiry is left for a reboot.
    let renewal = (settings.expiry / 10).max(SECOND);
    let mut failing_since = None;
    loop {
        let wish = wishes.borrow_and_update().clone();
        let mut pause = Duration::MAX;
        if let Some(wish) = &wish {
            let now = clock::wall().checked_add(skew.get()).unwrap_or_default();
            let by_name = settings.labels.iter().map(|label| (label, pattern_of(&wish.node)));
            let labels = settings.labels.iter().filter(|label| *label == ADDRESS_LABEL);
            let by_address =
                labels.flat_map(|label| wish.addresses.iter().map(move |address| (label, pattern_of(address))));
            let each =
                by_name.chain(by_address).map(|(label, pattern)| reconcile(&settings, label, pattern, wish, now));
            let problem = futures_util::future::try_join_all(each).await.err();
            if let Some(problem) = problem.as_ref().filter(|_| failing_since.is_none()) {
                journal::say(messages::DELIVERY_FAILED, &format!("Cannot set or end this node's silence: {problem}"));
            }
            failing_since = problem.map(|_| failing_since.unwrap_or_else(clock::uptime));
            // By then a silence that could not be ended has expired.
            let may_be_left = failing_since.is_some_and(|since| clock::uptime() < since + settings.expiry);
            if wish.is_silent || may_be_left {
                pause = if may_be_left { renewal.min(10 * SECOND) } else { renewal };
            }
        }
        tried.send_replace(wish);
        tokio::time::timeout(pause, wishes.changed()).await.ok();
    }
}

/// A name or an address, with any port. An IPv6 address is in brackets before one.
fn pattern_of(name: &str) -> String {
    let literal = |c: char| match c {
        _ if c.is_ascii_alphanumeric() => c.to_string(),
        '-' | ':' => c.to_string(),
        '.' => "[.]".into(),
        _ => ".".into(),
    };
    let (before, after) = if name.contains(':') { ("[[]?", "]?") } else { ("", "") };
    format!("{before}{}{after}(:[0-9]+)?", name.chars().map(literal).collect::<String>())
}

async fn reconcile(
    settings: &SilenceSettings,
    label: &str,
    pattern: String,
    wish: &Wish,
    now: Timestamp,
) -> Result<(), String> {
    let (all, server) = (settings.alertmanager.under("api/v2/silences"), &settings.alertmanager);
    let found = http::get(&all, &[("filter", &format!("{label}=~\"{pattern}\""))], DEADLINE).await?;
    let found: Vec<Silence> =
        serde_json::from_slice(&found).map_err(|_| format!("{server} did not answer as Alertmanager does"))?;
    let author = format!("{AUTHOR} on {} ({:08x})", wish.node, wish.host);
    let mut ours =
        found.into_iter().filter(|silence| silence.created_by == author && silence.status.state != "expired");
    if wish.is_silent {
        // With any other start than the stored one, Alertmanager makes a new silence.
        let long_ago = || now.checked_sub(settings.expiry).unwrap_or(now).to_string();
        let (id, start) =
            ours.next().map_or_else(|| (String::new(), long_ago()), |silence| (silence.id, silence.starts_at));
        let matchers = json!([
            { "name": label, "value": pattern, "isRegex": true },
            { "name": "alertname", "value": format!("{OUR_ALERTS}.*"), "isRegex": true, "isEqual": false },
        ]);
        let comment = format!("{} is out for an upgrade or for maintenance", wish.node);
        let end = after(now, settings.expiry);
        let silence = json!({ "id": id, "matchers": matchers, "startsAt": start, "endsAt": end, "createdBy": author, "comment": comment });
        http::post(&all, &silence, DEADLINE).await?;
    }
    for Silence { id, .. } in ours.filter(|silence| silence.id.chars().all(|c| c.is_ascii_hexdigit() || c == '-')) {
        http::delete(&server.under(&format!("api/v2/silence/{id}")), DEADLINE).await?;
    }
    Ok(())
}
