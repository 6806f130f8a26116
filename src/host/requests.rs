//! What commands ask of the daemon on the same host. Requests are files that only root can write, so they wait for a
//! daemon that is down.

use super::{
    files::{self, Durability},
    places::Places,
};
use crate::rollout::{
    footprint::Timing,
    memory::{Job, Memory, Requests},
    names::BootId,
    pause::Pause,
};
use std::{fs, io, path::PathBuf};

/// A request that is used up by being carried out.
#[derive(Clone, Copy)]
pub enum Nudge {
    Check,
    Resume,
    Retry,
}

impl Nudge {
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

    fn nudge_file(&self, nudge: Nudge) -> PathBuf {
        self.0.runtime.join(match nudge {
            Nudge::Check => "check",
            Nudge::Resume => "resume",
            Nudge::Retry => "retry",
        })
    }

    /// Where a nudge is kept from being read until it is carried out, so that a crash between the two cannot lose it.
    fn taken_file(&self, nudge: Nudge) -> PathBuf {
        self.nudge_file(nudge).with_extension("taken")
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let nudges = Nudge::ALL.map(|nudge| self.nudge_file(nudge));
        [self.pause_file(), self.reboot_file()].into_iter().chain(nudges).collect()
    }

    pub fn nudge(&self, nudge: Nudge) -> io::Result<()> {
        files::replace(&self.nudge_file(nudge), "", Durability::Volatile)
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
            Ok(text) => text.map(|text| serde_json::from_str(&text).unwrap_or_else(|_| unreadable())),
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
    pub fn recall_nudges(&self, requests: &mut Requests) {
        Nudge::ALL.into_iter().for_each(|nudge| *nudge.flag(requests) = self.taken_file(nudge).exists());
    }

    /// Takes new nudges, and drops those that have been carried out.
    pub fn exchange_nudges(&self, memory: &mut Memory) {
        for nudge in Nudge::ALL {
            let is_under_way = matches!(nudge, Nudge::Check) && memory.jobs.contains_key(&Job::Look);
            let is_asked = nudge.flag(&mut memory.requests);
            *is_asked |= fs::rename(self.nudge_file(nudge), self.taken_file(nudge)).is_ok();
            if !*is_asked && !is_under_way {
                files::remove(&self.taken_file(nudge)).ok();
            }
        }
    }
}
