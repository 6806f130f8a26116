//! What commands ask of the daemon on the same host. Requests are files that only root can write, so they wait for a
//! daemon that is down.

use super::{files, files::Durability, places::Places};
use crate::rollout::{
    job::JobId,
    names::BootId,
    observe::{Inputs, Requests},
    policy::Timing,
    pool::Pause,
    text::one_line,
};
use std::{fs, io, path::PathBuf};

/// A request that is used up by being carried out.
#[derive(Clone, Copy)]
pub enum OneShotRequest {
    Check,
    Resume,
    Retry,
}

impl OneShotRequest {
    const ALL: [Self; 3] = [Self::Check, Self::Resume, Self::Retry];

    fn flag(self, requests: &mut Requests) -> &mut bool {
        match self {
            Self::Check => &mut requests.check,
            Self::Resume => &mut requests.resume,
            Self::Retry => &mut requests.retry,
        }
    }
}

pub struct Mailbox<'a>(pub &'a Places);

impl Mailbox<'_> {
    fn pause_file(&self) -> PathBuf {
        self.0.state.join("pause.json")
    }

    fn reboot_file(&self) -> PathBuf {
        self.0.runtime.join("reboot.json")
    }

    fn request_file(&self, request: OneShotRequest) -> PathBuf {
        self.0.runtime.join(match request {
            OneShotRequest::Check => "check",
            OneShotRequest::Resume => "resume",
            OneShotRequest::Retry => "retry",
        })
    }

    /// Where a request is kept from being read until it is carried out, so that a crash between the two cannot lose it.
    fn taken_file(&self, request: OneShotRequest) -> PathBuf {
        self.request_file(request).with_extension("taken")
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let requests_made = OneShotRequest::ALL.map(|request| self.request_file(request));
        [self.pause_file(), self.reboot_file()].into_iter().chain(requests_made).collect()
    }

    pub fn request(&self, request: OneShotRequest) -> io::Result<()> {
        files::replace(&self.request_file(request), "", Durability::Volatile)
    }

    pub fn pause(&self, pause: &Pause) -> io::Result<()> {
        files::replace(&self.pause_file(), &serde_json::to_string(pause)?, Durability::Synced)
    }

    /// Whether the host was paused.
    pub fn unpause(&self) -> io::Result<bool> {
        files::remove(&self.pause_file())
    }

    /// Names the boot, so that it can never cause a second reboot.
    pub fn ask_for_reboot(&self, timing: Timing) -> io::Result<()> {
        files::replace(&self.reboot_file(), &serde_json::to_string(&(self.0.boot_id()?, timing))?, Durability::Volatile)
    }

    pub fn cancel_reboot(&self) -> io::Result<bool> {
        files::remove(&self.reboot_file())
    }

    pub fn paused(&self) -> Option<Pause> {
        // A pause that cannot be read is still a pause.
        let unreadable = || Pause { reason: format!("{} is unreadable", self.pause_file().display()), until: None };
        match files::read_text(&self.pause_file()) {
            Ok(text) => text.map(|text| match serde_json::from_str::<Pause>(&text) {
                Ok(pause) => Pause { reason: one_line(&pause.reason), ..pause },
                Err(_) => unreadable(),
            }),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => None,
            Err(_) => Some(unreadable()),
        }
    }

    pub fn read_standing(&self, boot: &BootId, requests: &mut Requests) {
        requests.pause = self.paused();
        let reboot = files::read_text(&self.reboot_file()).ok().flatten();
        let reboot = reboot.and_then(|text| serde_json::from_str::<(BootId, Timing)>(&text).ok());
        requests.reboot = reboot.filter(|(asked_in, _)| asked_in == boot).map(|(_, timing)| timing);
    }

    /// What an earlier process took and did not carry out.
    pub fn recall_one_shots(&self, requests: &mut Requests) {
        OneShotRequest::ALL.into_iter().for_each(|request| *request.flag(requests) = self.taken_file(request).exists());
    }

    /// Takes new requests, and drops those that have been carried out.
    pub fn exchange_one_shots(&self, inputs: &mut Inputs) {
        for request in OneShotRequest::ALL {
            let is_under_way = matches!(request, OneShotRequest::Check) && inputs.jobs.contains_key(&JobId::Check);
            let is_asked = request.flag(&mut inputs.requests);
            *is_asked |= fs::rename(self.request_file(request), self.taken_file(request)).is_ok();
            if !*is_asked && !is_under_way {
                files::remove(&self.taken_file(request)).ok();
            }
        }
    }
}
