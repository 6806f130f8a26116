//! GRUB reads `custom.cfg` after its generated menu. A section there overrides the default without a new menu, and outlasts
//! the one that a kernel package generates.

use super::{REBOOT_ON_FAILURE, TRIAL, entries, entries::Entry, put, read, run};
use crate::{host::Host, update::Error};
use std::path::PathBuf;

/// Each is the name of its directory, and begins those of its programs.
const NAMES: [&str; 2] = ["grub2", "grub"];
const BEGIN: &str = "# Added by host-upgrader while a new kernel is unproven. `host-upgrader withdraw` removes it.\n";
const END: &str = "# End of host-upgrader's section\n";
/// On any other, GRUB cannot clear `next_entry`, and would boot it for ever.
const WRITABLE: [&str; 3] = ["ext2", "xfs", "fat"];

pub struct Grub {
    name: &'static str,
    menu: String,
    /// The running kernel's entry.
    default: String,
}

/// One that `grub-mkconfig` has written.
struct MenuEntry {
    /// Through its submenu.
    path: String,
    as_trial: String,
}

fn file(host: &Host, name: &str, file: &str) -> PathBuf {
    host.places.root.join("boot").join(name).join(file)
}

fn id_in<'a>(line: &'a str, start: &str) -> Option<&'a str> {
    line.split('\'').skip(1).step_by(2).find(|quoted| quoted.starts_with(start))
}

fn menu_entry(menu: &str, release: &str) -> Option<MenuEntry> {
    let start = format!("gnulinux-{release}-advanced-");
    let mut lines = menu.lines();
    let mut submenu = None;
    let (head, id) = lines.find_map(|line| {
        submenu = if line.starts_with("submenu ") { id_in(line, "gnulinux-") } else { submenu.filter(|_| line != "}") };
        Some((line, id_in(line, &start).filter(|_| line.trim_start().starts_with("menuentry "))?))
    })?;
    let extend = |line: &str| match line.split_whitespace().next() {
        Some("linux" | "linux16" | "linuxefi") => format!("{line} {REBOOT_ON_FAILURE}\n"),
        // It would make the trial the saved default.
        Some("savedefault") => String::new(),
        _ => format!("{line}\n"),
    };
    let body: String = lines.take_while(|line| line.trim() != "}").map(extend).collect();
    let as_trial = format!("{}\n{body}}}\n", head.trim_start().replace(id, TRIAL));
    Some(MenuEntry { path: submenu.map_or(id.into(), |submenu| format!("{submenu}>{id}")), as_trial })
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

async fn set_section(host: &Host, name: &str, section: Option<&str>) -> Result<(), Error> {
    let custom = file(host, name, "custom.cfg");
    put(host, &custom, with_section(&read(&custom)?.unwrap_or_default(), section).as_deref()).await
}

async fn edit_environment(host: &Host, name: &str, verb: &str, variable: &str) -> Result<(), Error> {
    let environment = file(host, name, "grubenv").to_string_lossy().into();
    run(host, vec![format!("{name}-editenv"), environment, verb.into(), variable.into()]).await.map(drop)
}

async fn cancel_trial(host: &Host, name: &str) -> Result<(), Error> {
    if read(&file(host, name, "grubenv"))?.is_some_and(|block| block.contains(&format!("next_entry={TRIAL}"))) {
        edit_environment(host, name, "unset", "next_entry").await?;
    }
    entries::remove_trial(host).await
}

impl Grub {
    /// The inner error says why a kernel cannot be booted once here.
    pub async fn find(host: &Host, running: &str) -> Result<Result<Self, String>, Error> {
        let has_booted = host.places.read("proc/cmdline").is_some_and(|line| line.contains("BOOT_IMAGE="));
        let Some(name) = NAMES.into_iter().find(|name| has_booted && file(host, name, "grub.cfg").exists()) else {
            return Ok(Err("this host was booted by neither GRUB nor systemd-boot".into()));
        };
        let menu = read(&file(host, name, "grub.cfg"))?.unwrap_or_default();
        let environment = file(host, name, "grubenv");
        if !["next_entry", "boot_once", "custom.cfg"].iter().all(|word| menu.contains(word)) || !environment.exists() {
            return Ok(Err("GRUB's menu does not read next_entry and custom.cfg, or has no grubenv".into()));
        }
        if menu.contains("timeout=-1") {
            return Ok(Err(
                "GRUB's menu can wait for a key for ever; see GRUB_TIMEOUT and GRUB_RECORDFAIL_TIMEOUT".into()
            ));
        }
        let probe = |target: &str| {
            run(host, vec![format!("{name}-probe"), format!("--target={target}"), environment.to_string_lossy().into()])
        };
        let (layers, file_system) = (probe("abstraction").await?, probe("fs").await?);
        if let Some(obstacle) =
            layers.split_whitespace().next().or(Some(file_system.trim()).filter(|kind| !WRITABLE.contains(kind)))
        {
            return Ok(Err(format!("GRUB cannot write its grubenv on {obstacle}")));
        }
        let from_file = || Entry::of(&host.places, running).filter(|_| menu.contains("blscfg")).map(|entry| entry.id);
        let default = menu_entry(&menu, running).map(|entry| entry.path).or_else(from_file);
        Ok(default.map(|default| Self { name, menu, default }).ok_or("GRUB has no entry for the running kernel".into()))
    }

    pub async fn set(&self, host: &Host, once: Option<&str>) -> Result<(), Error> {
        let default = format!("if [ -z \"${{boot_once}}\" ]; then set default='{}'; fi\n", self.default);
        let Some(release) = once else {
            cancel_trial(host, self.name).await?;
            return set_section(host, self.name, Some(&default)).await;
        };
        let trial = menu_entry(&self.menu, release).map(|entry| entry.as_trial);
        set_section(host, self.name, Some(&(default + trial.as_deref().unwrap_or_default()))).await?;
        if trial.is_none() {
            entries::add_trial(host, release).await?;
        }
        edit_environment(host, self.name, "set", &format!("next_entry={TRIAL}")).await
    }
}

pub async fn restore(host: &Host) -> Result<(), Error> {
    for name in NAMES {
        if read(&file(host, name, "custom.cfg"))?.is_some_and(|custom| custom.contains(BEGIN)) {
            cancel_trial(host, name).await?;
            set_section(host, name, None).await?;
        }
    }
    Ok(())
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

    #[test]
    fn an_entry_is_found_inside_a_submenu_or_outside() {
        let entry = |version: &str, kind: &str| {
            format!(
                "\tmenuentry 'Linux' --class os $id 'gnulinux-{version}-{kind}-f00d' {{\n\t\tsavedefault\n\t\tlinux /vmlinuz-{version} ro\n\t}}\n"
            )
        };
        let inside = [entry("6.1.0-9-amd64", "recovery"), entry("6.1.0-9-amd64", "advanced")].concat();
        let menu = format!("submenu 'More' $id 'gnulinux-advanced-f00d' {{\n{inside}}}\n{}", entry("5.10", "advanced"));
        let found = menu_entry(&menu, "6.1.0-9-amd64").unwrap();
        assert_eq!(found.path, "gnulinux-advanced-f00d>gnulinux-6.1.0-9-amd64-advanced-f00d");
        let trial = format!(
            "menuentry 'Linux' --class os $id '{TRIAL}' {{\n\t\tlinux /vmlinuz-6.1.0-9-amd64 ro {REBOOT_ON_FAILURE}\n}}\n"
        );
        assert_eq!(found.as_trial, trial);
        assert_eq!(menu_entry(&menu, "5.10").unwrap().path, "gnulinux-5.10-advanced-f00d");
        assert!(menu_entry(&menu, "6.1.0-9").is_none());
    }
}
