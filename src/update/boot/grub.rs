//! GRUB reads `custom.cfg` after its generated menu. A section there overrides the default without a new menu, and outlasts
//! the one that a kernel package generates. With BLS entries the default is also held in `grubenv`, since not every such
//! menu reads that file.

use super::{Ending, TRIAL, entries, entries::Entry, menu::Menu, put, read, run};
use crate::{
    host::{Host, files, places::Places},
    update::Error,
};
use std::path::PathBuf;

const BEGIN: &str = "# Added by host-upgrader while a new kernel is unproven. `host-upgrader withdraw` removes it.\n";
const END: &str = "# End of host-upgrader's section\n";
/// On any other, GRUB cannot clear `next_entry`, and would boot it for ever.
const WRITABLE: [&str; 3] = ["ext2", "xfs", "fat"];
/// By these Ubuntu adds the initrd after a panic. An entry in a submenu sees only what is exported.
const EXPORTS: &str = "export initrdfail partuuid have_grubenv\n";
const SAVED_ENTRY: &str = "saved_entry";
/// Beside the state: the entry that we have saved, and on the next line the one that it displaced.
const DISPLACED: &str = "saved-entry";

pub struct Grub {
    menu: Menu,
    /// The entry of the kernel that is to stay the default.
    default: Default,
}

enum Default {
    InMenu(String),
    InFile(String),
}

/// The admin's own lines stay as they are. `None` if nothing is left.
fn with_section(custom: &str, section: Option<&str>) -> Option<String> {
    let own = match custom.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1))) {
        Some((before, after)) => format!("{}{after}", before.strip_suffix('\n').unwrap_or(before)),
        None => custom.into(),
    };
    let section = section.map(|section| format!("\n{BEGIN}{section}{END}")).unwrap_or_default();
    Some(own + &section).filter(|text| !text.is_empty())
}

/// What `saved_entry` would be without us. A kernel's install sets it too, and then that stands.
fn own_saved_entry(places: &Places, menu: &Menu) -> String {
    let (saved, note) = (menu.variable(SAVED_ENTRY), read(&places.state.join(DISPLACED)).ok().flatten());
    match note.as_ref().and_then(|note| note.split_once('\n')) {
        Some((ours, displaced)) if ours == saved => displaced.into(),
        Some(_) | None => saved,
    }
}

pub fn has_booted(places: &Places) -> bool {
    places.read("proc/cmdline").is_some_and(|line| line.contains("BOOT_IMAGE="))
}

/// Words that name the kernel which GRUB would start without us.
pub fn own_default(places: &Places) -> Option<String> {
    let menu = Menu::all(places).next()?;
    Some(menu.default_in_words(&own_saved_entry(places, &menu)))
}

pub fn is_held(places: &Places) -> bool {
    let is_ours = |menu: &Menu| own_saved_entry(places, menu) != menu.variable(SAVED_ENTRY);
    Menu::all(places).next().is_some_and(|menu| menu.has_section() || is_ours(&menu))
}

impl Menu {
    fn custom(&self) -> PathBuf {
        self.directory.join("custom.cfg")
    }

    fn reads_custom(&self) -> bool {
        self.has("custom.cfg") && self.has("boot_once")
    }

    fn has_section(&self) -> bool {
        read(&self.custom()).is_ok_and(|custom| custom.is_some_and(|custom| custom.contains(BEGIN)))
    }

    async fn set_section(&self, host: &Host, section: Option<&str>) -> Result<(), Error> {
        put(host, &self.custom(), with_section(&read(&self.custom())?.unwrap_or_default(), section).as_deref()).await
    }

    /// An empty value unsets it.
    async fn set_variable(&self, host: &Host, name: &str, value: &str) -> Result<(), Error> {
        if self.variable(name) == value {
            return Ok(());
        }
        let change =
            if value.is_empty() { ["unset".into(), name.into()] } else { ["set".into(), format!("{name}={value}")] };
        let program = [format!("{}-editenv", self.family), self.directory.join("grubenv").to_string_lossy().into()];
        run(host, [program, change].concat()).await.map(drop)
    }

    async fn cancel_trial(&self, host: &Host) -> Result<(), Error> {
        if self.variable("next_entry") == TRIAL {
            self.set_variable(host, "next_entry", "").await?;
        }
        entries::remove_trial(host).await
    }

    async fn obstacle_to_writing(&self, host: &Host) -> Result<Option<String>, Error> {
        let probe = |target: &str| {
            let environment = self.directory.join("grubenv").to_string_lossy().into();
            run(host, vec![format!("{}-probe", self.family), format!("--target={target}"), environment])
        };
        let (layers, file_system) = (probe("abstraction").await?, probe("fs").await?);
        let unwritable = Some(file_system.trim()).filter(|kind| !WRITABLE.contains(kind));
        Ok(layers.split_whitespace().next().or(unwritable).map(Into::into))
    }
}

impl Grub {
    /// The inner error says why a kernel cannot be booted once here.
    pub async fn find(host: &Host, default: &str) -> Result<Result<Self, String>, Error> {
        let Some(menu) = Menu::all(&host.places).next().filter(|_| has_booted(&host.places)) else {
            return Ok(Err("this host was booted by neither GRUB nor systemd-boot".into()));
        };
        let can_be_held = menu.reads_custom() || menu.has("blscfg") && menu.boots_saved_entry();
        if !can_be_held || !menu.has("next_entry") || !menu.directory.join("grubenv").exists() {
            return Ok(Err("GRUB's menu does not read next_entry and custom.cfg, or has no grubenv".into()));
        }
        if menu.has("timeout=-1") {
            return Ok(Err(
                "GRUB's menu can wait for a key for ever; see GRUB_TIMEOUT and GRUB_RECORDFAIL_TIMEOUT".into()
            ));
        }
        if let Some(obstacle) = menu.obstacle_to_writing(host).await? {
            return Ok(Err(format!("GRUB cannot write its grubenv on {obstacle}")));
        }
        let in_menu = menu.entry(default).filter(|_| menu.reads_custom()).map(|entry| Default::InMenu(entry.path));
        let in_file = || Entry::of(&host.places, default).filter(|_| menu.has("blscfg"));
        let entry = in_menu.or_else(|| in_file().map(|entry| Default::InFile(entry.id)));
        Ok(entry.map(|default| Self { menu, default }).ok_or(format!("GRUB has no entry for the kernel {default}")))
    }

    pub async fn set(&self, host: &Host, once: Option<&str>) -> Result<(), Error> {
        let Self { menu, default: Default::InMenu(default) | Default::InFile(default) } = self;
        if once.is_none() {
            menu.cancel_trial(host).await?;
        }
        let trial = once.and_then(|release| menu.entry(release)).map(|entry| entry.as_trial);
        if menu.reads_custom() {
            let exports = if menu.has("initrdfail") { EXPORTS } else { "" };
            let hold = format!("if [ -z \"${{boot_once}}\" ]; then set default='{default}'; fi\n");
            menu.set_section(host, Some(&[exports, &hold, trial.as_deref().unwrap_or_default()].concat())).await?;
        }
        if matches!(self.default, Default::InFile(_)) && menu.boots_saved_entry() {
            let note = format!("{default}\n{}", own_saved_entry(&host.places, menu));
            files::replace(&host.places.state.join(DISPLACED), &note, files::Durability::Synced)?;
            menu.set_variable(host, SAVED_ENTRY, default).await?;
        }
        let Some(release) = once else { return Ok(()) };
        if trial.is_none() {
            entries::add_trial(host, release).await?;
        }
        menu.set_variable(host, "next_entry", TRIAL).await
    }
}

/// Returns the command that ends a hold which has to stay.
pub async fn restore(host: &Host, ending: Ending) -> Result<Option<Vec<String>>, Error> {
    let note = host.places.state.join(DISPLACED);
    let is_saved = note.exists();
    if let Some(menu) = Menu::all(&host.places).next().filter(|_| is_saved) {
        menu.cancel_trial(host).await?;
        let own = own_saved_entry(&host.places, &menu);
        // The next kernel's install moves a saved entry by itself.
        if ending == Ending::Now && !entries::is_gone(&host.places, &own) {
            menu.set_variable(host, SAVED_ENTRY, &own).await?;
        }
    }
    let mut command = None;
    for menu in Menu::all(&host.places).filter(Menu::has_section) {
        menu.cancel_trial(host).await?;
        if ending == Ending::Now || is_saved {
            menu.set_section(host, None).await?;
        } else {
            let script = format!("/^{:.24}/,/^{}/d", BEGIN, END.trim_end());
            command = Some(vec!["sed".into(), "-i".into(), script, menu.custom().to_string_lossy().into()]);
        }
    }
    files::remove(&note)?;
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_admins_own_lines_come_back_byte_for_byte() {
        for own in ["", "set color=red\n", "no newline at the end", "a\r\nb\r\n"] {
            let first = with_section(own, Some("one\n")).unwrap();
            let second = with_section(&first, Some("two\n")).unwrap();
            assert!(second.starts_with(own) && second.contains("two") && !second.contains("one\n"), "{second}");
            assert_eq!(with_section(&second, None).unwrap_or_default(), own);
        }
    }
}
