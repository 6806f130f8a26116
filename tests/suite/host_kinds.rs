//! Hosts that look like apt or dnf hosts and are not: bootc without rpm-ostree, and SUSE's transactional systems.

use crate::lab::*;
use std::process::Command;

const BOOTC: [&str; 3] = ["run/ostree-booted", "usr/bin/bootc", "usr/bin/dnf"];
const TRANSACTIONAL: [&str; 2] = ["usr/sbin/transactional-update", "usr/bin/dnf"];

fn host_with(files: &[&str]) -> Host {
    let host = Host::alone("");
    host.write("etc/os-release", "ID=other\n");
    files.iter().for_each(|file| host.write(file, ""));
    host
}

/// As an image does it.
fn enable(host: &Host, unit: &str) {
    let wants = host.root.join("usr/lib/systemd/system/timers.target.wants");
    std::fs::create_dir_all(&wants).unwrap();
    std::os::unix::fs::symlink("unit", wants.join(unit)).unwrap();
}

/// What `doctor` says under this name.
fn check(host: &Host, name: &str) -> Value {
    let checks = host.run(&["doctor", "--json"]).json()["checks"].as_array().unwrap().clone();
    checks.into_iter().find(|check| check["name"] == name).unwrap_or_default()
}

#[test]
fn a_package_manager_inside_an_image_does_not_decide_the_source() {
    let apt = ["usr/bin/apt-get", "var/lib/dpkg/status"];
    for (files, command_line, source) in [
        (BOOTC.to_vec(), "", "sentinel"),
        ([&BOOTC[..2], &apt].concat(), "", "sentinel"),
        (BOOTC[1..].to_vec(), "rw composefs=8f2a quiet", "sentinel"),
        (TRANSACTIONAL.to_vec(), "", "sentinel"),
        ([&BOOTC[..], &["usr/bin/rpm-ostree"]].concat(), "", "rpm-ostree"),
        (vec!["usr/bin/zypper"], "", "sentinel"),
        // Only installed, as on a machine that builds images.
        (BOOTC[1..].to_vec(), "rw", "dnf"),
    ] {
        let host = host_with(&files);
        host.write("proc/cmdline", command_line);
        let found = check(&host, "update source");
        assert!(api::text(&found, "/detail").starts_with(source), "{files:?}: {found}");
    }
}

#[test]
fn the_sentinel_of_each_kind_leads_to_one_reboot() {
    for (files, sentinel) in [(&BOOTC[..], "run/reboot-required"), (&TRANSACTIONAL, "run/reboot-needed")] {
        let host = host_with(files);
        host.configure("update.source = 'sentinel'");
        host.start().becomes_idle().write(sentinel, "reboot");
        assert!(api::text(&host.finishes(1).history()[0], "/target").contains(sentinel));
    }
}

#[test]
fn doctor_says_what_stages_the_updates_and_its_mend_keeps_the_timer_but_not_the_reboot() {
    for (files, timer) in
        [(&BOOTC[..], "bootc-fetch-apply-updates.timer"), (&TRANSACTIONAL, "transactional-update.timer")]
    {
        let host = host_with(files);
        assert_eq!((&check(&host, "staging")["verdict"], check(&host, "rival")), (&json!("warning"), Value::Null));
        enable(&host, timer);
        assert!(api::text(&check(&host, "staging"), "/detail").contains(&format!("the updates, run by {timer}")));
        let rival = check(&host, "rival");
        assert!(rival["verdict"] == "fault" && api::text(&rival, "/detail").contains(timer), "{rival}");

        // Run as printed, but on this host's files and without its systemd.
        let mend = api::text(&rival, "/mend").replace("/etc/", "./etc/").replace("systemctl daemon-reload", "true");
        assert!(!mend.contains("systemctl"), "{mend}");
        Output::of(Command::new("sh").args(["-ec", &mend]).current_dir(&host.root)).expect(0, "");
        assert_eq!((&check(&host, "staging")["verdict"], check(&host, "rival")), (&json!("ok"), Value::Null));

        host.configure("update.source = 'dnf'");
        host.run(&["doctor"]).expect(1, "updates this host, so dnf cannot");
    }
}

#[test]
fn the_reboot_method_is_read_as_people_write_it_and_the_last_file_wins() {
    let (shipped, own) = ("usr/etc/transactional-update.conf", "etc/transactional-update.conf");
    for (files, reboots) in [
        (&[(own, "REBOOT_METHOD=\"kured\" # ours\r\n")][..], false),
        (&[(own, "  REBOOT_METHOD='none'\n")], false),
        (&[(own, "#REBOOT_METHOD=none\n")], true),
        (&[(shipped, "REBOOT_METHOD=none"), (own, "REBOOT_METHOD=rebootmgr")], true),
        (
            &[(shipped, "REBOOT_METHOD=auto"), ("usr/etc/transactional-update.conf.d/50-k8s", "REBOOT_METHOD=none")],
            false,
        ),
    ] {
        let host = host_with(&TRANSACTIONAL);
        enable(&host, "transactional-update.timer");
        files.iter().for_each(|(file, text)| host.write(file, text));
        assert_eq!(check(&host, "rival").is_object(), reboots, "{files:?}");
    }
}

#[test]
fn bootc_on_composefs_is_a_fault_until_a_command_stands_in_for_its_sentinel() {
    let host = host_with(&BOOTC[1..]);
    host.write("proc/cmdline", "composefs=8f2a");
    host.run(&["doctor"]).expect(1, "leaves no sentinel file");
    host.configure("update.sentinel-command = 'false'");
    assert_eq!(check(&host, "staging")["verdict"], "ok");
}

#[test]
fn doctor_says_how_to_move_over_to_bootc_or_zypper() {
    for (files, timer, source) in
        [(&BOOTC[..], "bootc-fetch-apply-updates.timer", "bootc"), (&["usr/bin/zypper"], "os-update.timer", "zypper")]
    {
        let (host, setting) = (host_with(files), format!("set update.source = \"{source}\""));
        assert_eq!(check(&host, "staging")["mend"], setting);
        enable(&host, timer);
        assert!(api::text(&check(&host, "staging"), "/detail").ends_with(&format!("mask {timer} and {setting}")));
        host.configure(&format!("update.source = '{source}'"));
        assert_eq!(check(&host, "rival")["mend"], format!("systemctl mask --now {timer}"));
    }
}

#[test]
fn a_transactional_host_that_boots_its_old_snapshot_has_failed() {
    for (booted, expected) in [(5, "upgraded"), (4, "failed")] {
        let host = host_with(&TRANSACTIONAL);
        let mount = |number| {
            host.write(
                "proc/self/mountinfo",
                &format!("60 1 0:27 /@/.snapshots/{number}/snapshot / ro - btrfs /dev/vda2 rw"),
            )
        };
        mount(4);
        host.write("stand-ins/btrfs", "echo 'ID 270 gen 31 top level 266 path @/.snapshots/5/snapshot'");
        host.set(|machine| machine.stays_down = true).start().waits_for("default snapshot is not the one that runs");
        host.write("run/reboot-needed", "reboot");
        eventually("its reboot", || host.lock().is_down);
        mount(booted);
        comes_up(&host);
        eventually("its turn to end", || !host.history().is_empty());
        assert_eq!(host.history()[0]["result"], expected);
    }
}

#[test]
fn a_running_transactional_update_holds_the_reboot_back() {
    let host = host_with(&[&TRANSACTIONAL[..], &["run/reboot-needed", "proc/77/stat"]].concat());
    host.write("run/transactional-update.pid", "77\n");
    host.start().waits_for("holds /run/transactional-update.pid").has_not_rebooted();
}
