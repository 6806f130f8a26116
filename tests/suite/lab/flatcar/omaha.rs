//! An update server that decides as Nebraska does. The stand-in calls it, and the real update_engine asks it over HTTP.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

#[derive(Clone, Default)]
pub struct Omaha(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    offer: Option<Payload>,
    /// The status with which its rollout policy refuses a host.
    refusal: Option<&'static str>,
    lie: Option<(u16, &'static str)>,
    /// The version that each host is known to be updating to.
    updating: BTreeMap<String, String>,
    pub checks: usize,
    pub downloads: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Payload {
    pub version: String,
    /// What the server calls it.
    pub claimed: String,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// Its bytes do not match its hash.
    Corrupt,
    DoesNotBoot,
}

pub enum Answer {
    NoUpdate,
    Update(Payload),
    Error,
}

pub enum Event {
    DownloadStarted,
    Error,
}

impl Payload {
    pub fn of(version: &str) -> Self {
        Self { version: version.into(), claimed: version.into(), flaw: None }
    }

    pub fn flawed(version: &str, flaw: Flaw) -> Self {
        Self { flaw: Some(flaw), ..Self::of(version) }
    }
}

fn response(app: &str, check: &str, manifest: &str) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<response protocol=\"3.0\" server=\"lab\">\
         <daystart elapsed_seconds=\"0\"></daystart><app appid=\"lab\" status=\"{app}\">\
         <updatecheck status=\"{check}\">{manifest}</updatecheck></app></response>"
    )
}

impl Omaha {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn offer(&self, payload: Payload) {
        self.state().offer = Some(payload);
    }

    pub fn withdraw(&self) {
        self.state().offer = None;
    }

    pub fn refuse(&self, status: Option<&'static str>) {
        self.state().refusal = status;
    }

    /// Answers every check with this code and body.
    pub fn lie(&self, answer: Option<(u16, &'static str)>) {
        self.state().lie = answer;
    }

    /// The HTTP code, the body, and what they mean. The body has `{NAME}` for each detail of the payload's file.
    pub fn check(&self, host: &str, running: &str) -> (u16, String, Answer) {
        let mut state = self.state();
        state.checks += 1;
        if state.updating.get(host).is_some_and(|version| version == running) {
            state.updating.remove(host);
        }
        let in_progress = state.updating.contains_key(host).then_some("error-updateInProgressOnInstance");
        let newer = state.offer.clone().filter(|payload| payload.version != running);
        match (state.lie, in_progress.or(state.refusal.filter(|_| newer.is_some())), newer) {
            (Some((code, body)), ..) => (code, body.into(), Answer::Error),
            (None, Some(status), _) => (200, response(status, "error-internal", ""), Answer::Error),
            (None, None, None) => (200, response("ok", "noupdate", ""), Answer::NoUpdate),
            (None, None, Some(payload)) => {
                let manifest = format!(
                    "<urls><url codebase=\"{{url}}/\"></url></urls><manifest version=\"{}\"><packages>\
                     <package name=\"{{name}}\" size=\"{{size}}\" required=\"true\"></package></packages><actions>\
                     <action event=\"postinstall\" sha256=\"{{hash}}\" DisablePayloadBackoff=\"true\"></action>\
                     </actions></manifest>",
                    payload.claimed
                );
                (200, response("ok", "ok", &manifest), Answer::Update(payload))
            }
        }
    }

    pub fn hear(&self, host: &str, event: Event) {
        let mut state = self.state();
        match (event, state.offer.clone()) {
            (Event::DownloadStarted, Some(payload)) => {
                state.downloads += 1;
                state.updating.insert(host.into(), payload.version);
            }
            (Event::Error, _) | (Event::DownloadStarted, None) => drop(state.updating.remove(host)),
        }
    }
}
