//! Entries of the Boot Loader Specification, one file for each kernel. systemd-boot reads them, and Red Hat's GRUB.

use super::{REBOOT_ON_FAILURE, TRIAL, put};
use crate::{
    host::{Host, files, places::Places},
    update::Error,
};
use std::path::PathBuf;

const DIRECTORIES: [&str; 3] = ["boot/loader/entries", "efi/loader/entries", "boot/efi/loader/entries"];

pub struct Entry {
    /// Its file's name, without `.conf` and any count of tries.
    pub id: String,
    directory: PathBuf,
    text: String,
}

fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.trim().split_once(char::is_whitespace).filter(|(word, _)| *word == key).map(|(_, value)| value.trim())
}

fn without_count(stem: &str) -> &str {
    let is_count = |count: &str| count.split('-').all(|number| number.parse::<u32>().is_ok());
    stem.rsplit_once('+').filter(|(_, count)| is_count(count)).map_or(stem, |(id, _)| id)
}

impl Entry {
    pub fn of(places: &Places, release: &str) -> Option<Self> {
        let listed = DIRECTORIES.iter().filter_map(|directory| std::fs::read_dir(places.root.join(directory)).ok());
        let entries = listed.flatten().flatten().filter_map(|file| {
            let id = without_count(file.file_name().to_str()?.strip_suffix(".conf")?).to_owned();
            Some(Self { id, directory: file.path().parent()?.into(), text: files::read_text(&file.path()).ok()?? })
        });
        let is_wanted = |entry: &Self| {
            entry.id != TRIAL
                && !entry.id.contains(['\'', '\n'])
                && entry.text.lines().any(|line| value(line, "version") == Some(release))
        };
        // A variant, as for rescue, has more after the version.
        entries.filter(is_wanted).min_by_key(|entry| (!entry.id.ends_with(release), entry.id.clone()))
    }

    fn as_trial(&self) -> String {
        let mut lines: Vec<String> = self.text.lines().map(Into::into).collect();
        match lines.iter_mut().find(|line| value(line, "options").is_some()) {
            Some(options) => *options = format!("{options} {REBOOT_ON_FAILURE}"),
            None => lines.push(format!("options {REBOOT_ON_FAILURE}")),
        }
        lines.join("\n") + "\n"
    }
}

/// `id` has the form of an entry's, and there is no such entry. A number, or nothing, always names one.
pub fn is_gone(places: &Places, id: &str) -> bool {
    id.contains('-') && !DIRECTORIES.iter().any(|directory| places.has(&format!("{directory}/{id}.conf")))
}

pub async fn add_trial(host: &Host, release: &str) -> Result<(), Error> {
    let entry =
        Entry::of(&host.places, release).ok_or_else(|| format!("the boot loader has no entry for {release}"))?;
    put(host, &entry.directory.join(format!("{TRIAL}.conf")), Some(&entry.as_trial())).await
}

pub async fn remove_trial(host: &Host) -> Result<(), Error> {
    for directory in DIRECTORIES {
        let file = host.places.root.join(directory).join(format!("{TRIAL}.conf"));
        if file.exists() {
            put(host, &file, None).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_by_its_version_and_tried_with_a_reboot_on_failure() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join(DIRECTORIES[0]);
        std::fs::create_dir_all(&directory).unwrap();
        let text = "title Linux\nversion 6.12.7+deb13+1-amd64\noptions  root=/dev/vda $tuned_params\nlinux /vmlinuz\n";
        for name in [TRIAL, "f00d-6.12.7+deb13+1-amd64+2-1", "a-6.12.7+deb13+1-amd64-rescue"] {
            std::fs::write(directory.join(format!("{name}.conf")), text).unwrap();
        }
        let places = Places::new(root.path());
        let entry = Entry::of(&places, "6.12.7+deb13+1-amd64").unwrap();
        assert_eq!(entry.id, "f00d-6.12.7+deb13+1-amd64");
        assert_eq!(entry.as_trial(), text.replace("_params", &format!("_params {REBOOT_ON_FAILURE}")));
        assert!(Entry::of(&places, "6.12.7").is_none());
    }
}
