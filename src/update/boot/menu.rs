//! Reading GRUB's menu: where it is, what its entries are, and which of them is its own default.

use super::{REBOOT_ON_FAILURE, TRIAL};
use crate::host::{files, places::Places};
use std::path::{Path, PathBuf};

pub struct Menu {
    /// Begins the names of its programs.
    pub family: &'static str,
    /// GRUB seeks `grubenv` and `custom.cfg` beside the menu that it has loaded.
    pub directory: PathBuf,
    pub text: String,
}

/// One that `grub-mkconfig` has written.
pub struct MenuEntry {
    /// Through its submenu.
    pub path: String,
    pub as_trial: String,
}

fn id_in<'a>(line: &'a str, start: &str) -> Option<&'a str> {
    line.split('\'').skip(1).step_by(2).find(|quoted| quoted.starts_with(start))
}

fn line_of_trial(line: &str) -> String {
    match line.split_whitespace().next() {
        Some("linux" | "linux16" | "linuxefi") => format!("{line} {REBOOT_ON_FAILURE}\n"),
        // The first would make the trial the saved default. The second is Ubuntu's, and would boot it again.
        Some("savedefault" | "initrdfail") => String::new(),
        _ => format!("{line}\n"),
    }
}

impl Menu {
    /// The one that this host boots by comes first. RHEL 8 keeps one for each kind of firmware, and names them by links.
    pub fn all(places: &Places) -> impl Iterator<Item = Self> {
        let link = if places.has("sys/firmware/efi") { "etc/grub2-efi.cfg" } else { "etc/grub2.cfg" };
        let known = [("grub2", link), ("grub2", "boot/grub2/grub.cfg"), ("grub", "boot/grub/grub.cfg")];
        known.into_iter().filter_map(|(family, path)| Self::read(family, &places.root.join(path)))
    }

    fn read(family: &'static str, path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let text = files::read_text(&path).ok()??;
        let only_redirects = text.contains("configfile") && !text.contains("next_entry");
        (!only_redirects).then_some(Self { family, directory: path.parent()?.into(), text })
    }

    pub fn has(&self, word: &str) -> bool {
        self.text.contains(word)
    }

    /// A variable of `grubenv`. It is empty if it is not set.
    pub fn variable(&self, name: &str) -> String {
        let block = files::read_text(&self.directory.join("grubenv")).ok().flatten();
        block.and_then(|block| files::setting(&block, name)).unwrap_or_default()
    }

    pub fn entry(&self, release: &str) -> Option<MenuEntry> {
        let start = format!("gnulinux-{release}-advanced-");
        let mut lines = self.text.lines();
        let mut submenu = None;
        let (head, id) = lines.find_map(|line| {
            submenu =
                if line.starts_with("submenu ") { id_in(line, "gnulinux-") } else { submenu.filter(|_| line != "}") };
            Some((line, id_in(line, &start).filter(|_| line.trim_start().starts_with("menuentry "))?))
        })?;
        let body: String = lines.take_while(|line| line.trim() != "}").map(line_of_trial).collect();
        // Ubuntu adds the initrd only after a boot without it has failed, and a trial has one boot.
        let with_initrd = if body.contains("initrdfail") { "set initrdfail=1\n" } else { "" };
        let as_trial = format!("{}\n{with_initrd}{body}}}\n", head.trim_start().replace(id, TRIAL));
        Some(MenuEntry { path: submenu.map_or(id.into(), |submenu| format!("{submenu}>{id}")), as_trial })
    }

    /// As it is written: an id, a title, a number or a variable.
    fn default(&self) -> &str {
        let values = self.text.lines().filter_map(|line| line.trim().strip_prefix("set default="));
        values.map(|value| value.trim_matches(['"', '\''])).find(|value| !value.contains("next_entry")).unwrap_or("")
    }

    pub fn boots_saved_entry(&self) -> bool {
        self.default().contains("saved_entry")
    }

    /// Words that name the default's kernel, unless the default is simply the first entry.
    pub fn default_in_words(&self, saved_entry: &str) -> String {
        let default = if self.boots_saved_entry() { saved_entry } else { self.default() };
        let (outer, last) = default.rsplit_once('>').unwrap_or(("", default));
        let Ok(index) = last.parse() else { return last.into() };
        let is_item = |line: &&str| match outer {
            "" => index > 0 && (line.starts_with("menuentry ") || line.starts_with("submenu ")),
            _ => line.starts_with(char::is_whitespace) && line.trim_start().starts_with("menuentry "),
        };
        self.text.lines().filter(is_item).nth(index).unwrap_or_default().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(version: &str, kind: &str, more: &str) -> String {
        let head = format!("menuentry 'Linux' --class os $id 'gnulinux-{version}-{kind}-f00d'");
        format!("\t{head} {{\n\t\tsavedefault\n\t\tlinux /vmlinuz-{version} ro\n{more}\t}}\n")
    }

    fn menu(default: &str, inside: &[String], after: &str) -> Menu {
        let head = format!("set default=\"${{next_entry}}\"\nset default=\"{default}\"\nmenuentry 'Top' {{\n}}\n");
        let text = format!("{head}submenu 'More' $id 'gnulinux-advanced-f00d' {{\n{}}}\n{after}", inside.concat());
        Menu { family: "grub", directory: PathBuf::new(), text }
    }

    #[test]
    fn an_entry_is_found_inside_a_submenu_or_outside() {
        let inside = [entry("6.1.0-9-amd64", "recovery", ""), entry("6.1.0-9-amd64", "advanced", "")];
        let menu = menu("0", &inside, &entry("5.10", "advanced", ""));
        let found = menu.entry("6.1.0-9-amd64").unwrap();
        assert_eq!(found.path, "gnulinux-advanced-f00d>gnulinux-6.1.0-9-amd64-advanced-f00d");
        let trial = format!(
            "menuentry 'Linux' --class os $id '{TRIAL}' {{\n\t\tlinux /vmlinuz-6.1.0-9-amd64 ro {REBOOT_ON_FAILURE}\n}}\n"
        );
        assert_eq!(found.as_trial, trial);
        assert_eq!(menu.entry("5.10").unwrap().path, "gnulinux-5.10-advanced-f00d");
        assert!(menu.entry("6.1.0-9").is_none());
    }

    #[test]
    fn a_trial_on_ubuntu_has_its_initrd_and_asks_for_no_second_boot() {
        let more = "\t\tif [ \"${initrdfail}\" = 1 ]; then initrd /i; fi\n\t\tinitrdfail\n";
        let trial = menu("0", &[entry("6.8", "advanced", more)], "").entry("6.8").unwrap().as_trial;
        assert_eq!(trial.lines().nth(1), Some("set initrdfail=1"));
        assert!(trial.contains("initrd /i") && trial.lines().all(|line| line.trim() != "initrdfail"), "{trial}");
    }

    #[test]
    fn a_default_names_its_kernel_however_it_is_spelt() {
        let inside = [entry("6.2", "advanced", ""), entry("6.2", "recovery", ""), entry("6.1", "advanced", "")];
        for (default, saved, names_old) in [
            ("0", "f00d-6.1", false),
            ("1>0", "", false),
            ("1>2", "", true),
            ("Advanced options>2", "", true),
            ("Advanced options>Ubuntu, with Linux 6.1", "", true),
            ("gnulinux-advanced-f00d>gnulinux-6.1-advanced-f00d", "", true),
            ("${saved_entry}", "", false),
            ("${saved_entry}", "1>2", true),
            ("${saved_entry}", "f00d-6.1", true),
        ] {
            assert_eq!(menu(default, &inside, "").default_in_words(saved).contains("6.1"), names_old, "{default}");
        }
    }
}
