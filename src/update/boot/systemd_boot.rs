//! systemd-boot keeps its default and its one-shot entry in EFI variables.

use super::{Ending, TRIAL, entries, entries::Entry, read, run};
use crate::{
    host::{Host, files, places::Places},
    update::Error,
};

const VENDOR: &str = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f";
/// Beside the state: the default that was set before ours, which may be none.
const OLD_DEFAULT: &str = "boot-default";

pub struct SystemdBoot {
    running: Entry,
}

fn variable(places: &Places, name: &str) -> Option<String> {
    let bytes = std::fs::read(places.root.join(format!("sys/firmware/efi/efivars/{name}-{VENDOR}"))).ok()?;
    // Four bytes of attributes come first.
    Some(encoding_rs::UTF_16LE.decode_without_bom_handling(bytes.get(4..)?).0.trim_end_matches('\0').into())
}

async fn set_variable(host: &Host, (verb, name): (&str, &str), id: &str) -> Result<(), Error> {
    if variable(&host.places, name).unwrap_or_default() != id {
        run(host, ["bootctl", verb, "--", id].map(Into::into).into()).await?;
    }
    Ok(())
}

const DEFAULT: (&str, &str) = ("set-default", "LoaderEntryDefault");
const ONE_SHOT: (&str, &str) = ("set-oneshot", "LoaderEntryOneShot");

async fn cancel_trial(host: &Host) -> Result<(), Error> {
    if variable(&host.places, ONE_SHOT.1) == Some(format!("{TRIAL}.conf")) {
        set_variable(host, ONE_SHOT, "").await?;
    }
    entries::remove_trial(host).await
}

pub fn has_booted(places: &Places) -> bool {
    variable(places, "LoaderInfo").is_some_and(|loader| loader.starts_with("systemd-boot"))
}

/// Words that name the kernel which it would start without us.
pub fn own_default(places: &Places) -> Option<String> {
    let set = read(&places.state.join(OLD_DEFAULT)).ok()?.or_else(|| variable(places, DEFAULT.1));
    let in_file = |directory: &str| {
        let text = places.read(&format!("{directory}/loader/loader.conf"))?;
        text.lines().rev().find_map(|line| line.trim().strip_prefix("default")).map(String::from)
    };
    set.filter(|id| !id.is_empty()).or_else(|| ["efi", "boot", "boot/efi"].into_iter().find_map(in_file))
}

pub fn is_held(places: &Places) -> bool {
    places.state.join(OLD_DEFAULT).exists()
}

impl SystemdBoot {
    pub fn find(places: &Places, running: &str) -> Result<Self, String> {
        let missing = "systemd-boot has no entry file for the running kernel, as with a unified kernel image";
        Ok(Self { running: Entry::of(places, running).ok_or(missing)? })
    }

    pub async fn set(&self, host: &Host, once: Option<&str>) -> Result<(), Error> {
        let note = host.places.state.join(OLD_DEFAULT);
        if !note.exists() {
            let old = variable(&host.places, DEFAULT.1).unwrap_or_default();
            files::replace(&note, &old, files::Durability::Synced)?;
        }
        set_variable(host, DEFAULT, &format!("{}.conf", self.running.id)).await?;
        let Some(release) = once else { return cancel_trial(host).await };
        entries::add_trial(host, release).await?;
        set_variable(host, ONE_SHOT, &format!("{TRIAL}.conf")).await
    }
}

/// Returns the command that ends a hold which has to stay.
pub async fn restore(host: &Host, ending: Ending) -> Result<Option<Vec<String>>, Error> {
    let note = host.places.state.join(OLD_DEFAULT);
    let Some(old) = read(&note)? else { return Ok(None) };
    cancel_trial(host).await?;
    if ending == Ending::AtNextKernel {
        return Ok(Some(["bootctl", DEFAULT.0, "--", &old].map(Into::into).into()));
    }
    set_variable(host, DEFAULT, &old).await?;
    files::remove(&note)?;
    Ok(None)
}
