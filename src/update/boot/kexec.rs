//! Loading a kernel for logind to start without the firmware, and what speaks against that on this host.

use super::{REBOOT_ON_FAILURE, initramfs, run};
use crate::{
    base::clock,
    host::{Host, files, places::Places},
    rollout::names::BootId,
    update::{
        Error,
        packages::tools::{script, words},
    },
};
use std::path::Path;

/// Its value is the boot that loaded the kernel, since some tools copy the command line into the boot loader.
const MARKER: &str = "host_upgrader.kexec=";
const STUB_OF_UNIFIED_IMAGE: &str = "sys/firmware/efi/efivars/StubInfo-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f";
/// Their virtual machines are known to hang.
const CLOUDS: [&str; 2] = ["Microsoft Corporation", "Google"];
const MICROCODE: [&str; 2] = ["lib/firmware/intel-ucode", "lib/firmware/amd-ucode"];

fn command_line(places: &Places) -> String {
    places.read("proc/cmdline").unwrap_or_default()
}

/// The boot that started this one by our kexec.
pub fn came_from(places: &Places) -> Option<BootId> {
    command_line(places).split(' ').find_map(|word| word.strip_prefix(MARKER)).map(BootId::new)
}

/// kexec does not reset the TPM. A disk without a key file may have its key there, whatever its options say.
fn may_have_sealed_disk(places: &Places) -> bool {
    let is_sealed = |line: &str| {
        let has_key_file = line.split_whitespace().nth(2).is_some_and(|key| key.starts_with('/'));
        !has_key_file || line.contains("tpm2") || line.contains("keyscript")
    };
    let table = places.read("etc/crypttab").unwrap_or_default();
    let mut disks = table.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    disks.any(is_sealed) || command_line(places).contains("rd.luks")
}

pub fn obstacle(places: &Places) -> Option<String> {
    let vendor = places.read("sys/class/dmi/id/sys_vendor").unwrap_or_default();
    let is_new = |directory: &&str| files::modified(&places.root.join(directory)).is_some_and(clock::is_in_this_boot);
    [
        (!places.has("usr/sbin/kexec") && !places.has("sbin/kexec"), "kexec-tools is not installed"),
        (places.read("proc/sys/kernel/kexec_load_disabled").as_deref() == Some("1"), "kernel.kexec_load_disabled is 1"),
        (places.has(STUB_OF_UNIFIED_IMAGE), "it boots a unified kernel image"),
        (may_have_sealed_disk(places), "an encrypted disk may be sealed to the TPM"),
        (CLOUDS.contains(&vendor.as_str()), "kexec is known to hang on this cloud"),
        (MICROCODE.iter().any(is_new), "its microcode has been updated"),
    ]
    .into_iter()
    .find_map(|(applies, why)| applies.then(|| why.into()))
}

/// Ours come first, since what follows `--` is not for the kernel.
fn next_command_line(current: &str, boot: &BootId) -> String {
    let is_kept = |word: &&str| {
        ![MARKER, "BOOT_IMAGE=", "initrd="].iter().any(|start| word.starts_with(start))
            && !REBOOT_ON_FAILURE.split(' ').any(|ours| ours == *word)
    };
    format!("{MARKER}{boot} {REBOOT_ON_FAILURE} {}", current.split(' ').filter(is_kept).collect::<Vec<_>>().join(" "))
}

/// By the call that checks signatures, which Secure Boot demands.
pub async fn load(host: &Host, release: &str) -> Result<(), Error> {
    let places = &host.places;
    let mut command = words("kexec --kexec-file-syscall --load");
    command.push(places.root.join(format!("boot/vmlinuz-{release}")).to_string_lossy().into());
    command.extend(initramfs::file_of(places, release).map(|file| format!("--initrd={}", file.display())));
    command.push(format!("--append={}", next_command_line(&command_line(places), &places.boot_id()?)));
    run(host, command).await.map(drop)
}

pub async fn unload(host: &Host) -> Result<(), Error> {
    run(host, words("kexec --kexec-file-syscall --unload")).await.map(drop)
}

/// Debian 12's kexec-tools turns every reboot into a kexec of the newest kernel, past the boot loader and any trial of
/// ours, unless it finds this file. It removes the file itself.
pub async fn insist_on_firmware(host: &Host) -> Result<(), Error> {
    let places = &host.places;
    let mut settings = vec![places.root.join("etc/default/kexec")];
    settings.extend(files::children(&places.root.join("etc/default/kexec.d")));
    let turns_it_on = |file: &Path| {
        let text = files::read_text(file).ok().flatten().unwrap_or_default();
        files::setting(&text, "LOAD_KEXEC").is_some_and(|value| value.starts_with("true"))
    };
    if places.has("etc/init.d/kexec-load") && settings.iter().any(|file| turns_it_on(file)) {
        run(host, script(r#"touch "$1""#, &[&places.root.join("no-kexec-reboot")])).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_second_kexec_has_the_same_arguments_as_the_first() {
        let first = next_command_line("BOOT_IMAGE=/vmlinuz-1 root=/dev/vda x=\"a b\" -- single", &BootId::new("a"));
        assert_eq!(first, format!("{MARKER}a {REBOOT_ON_FAILURE} root=/dev/vda x=\"a b\" -- single"));
        assert_eq!(next_command_line(&first, &BootId::new("b")), first.replace("=a ", "=b "));
    }

    #[test]
    fn a_host_uses_the_firmware_where_kexec_is_known_to_fail() {
        for (file, text, expected) in [
            ("etc/crypttab", "# none\ndata /dev/sdb /etc/data.key luks", None),
            ("etc/crypttab", "root /dev/sda2 none luks", Some("sealed")),
            ("etc/crypttab", "root /dev/sda2 /key tpm2-device=auto", Some("sealed")),
            ("proc/cmdline", "rd.luks.uuid=1", Some("sealed")),
            ("proc/sys/kernel/kexec_load_disabled", "1\n", Some("disabled")),
            ("sys/class/dmi/id/sys_vendor", "Google\n", Some("cloud")),
            ("lib/firmware/intel-ucode/06-55-04", "", Some("microcode")),
            (STUB_OF_UNIFIED_IMAGE, "", Some("unified")),
        ] {
            let root = tempfile::tempdir().unwrap();
            for (file, text) in [("sbin/kexec", ""), (file, text)] {
                fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
                fs::write(root.path().join(file), text).unwrap();
            }
            let found = obstacle(&Places::new(root.path()));
            assert_eq!(found.is_some(), expected.is_some(), "{file}: {found:?}");
            assert!(found.unwrap_or_default().contains(expected.unwrap_or_default()), "{file}");
        }
    }
}
