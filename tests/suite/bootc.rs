//! bootc as a source, against a stand-in that follows its source code.

use crate::lab::*;
use std::process::Command;

const SOURCE: &str = "update.source = 'bootc'\n";

/// It runs image 1, and its registry has image 2.
fn with_bootc(host: Host) -> Host {
    ["run/ostree-booted", "usr/bin/bootc"].iter().for_each(|file| host.write(file, ""));
    host.write("stand-ins/bootc", include_str!("lab/bootc.sh"));
    host.write("bootc/booted", "1\n");
    host.write("bootc/registry", "2\n");
    host
}

fn alone(configuration: &str) -> Host {
    with_bootc(Host::alone(&format!("{SOURCE}{configuration}")))
}

fn bootc(host: &Host, arguments: &[&str]) -> Output {
    Output::of(Command::new("sh").arg("stand-ins/bootc").args(arguments).current_dir(&host.root)).expect(0, "")
}

fn runs(host: &Host) -> String {
    api::text(&bootc(host, &["status"]).json(), "/status/booted/image/version").into()
}

#[test]
fn a_pool_takes_an_image_and_an_admin_takes_it_back() {
    let lab = Lab::new();
    let hosts = lab.hosts::<3>(SOURCE).map(with_bootc);
    hosts.iter().for_each(|host| _ = host.start());
    hosts.iter().for_each(|host| assert_eq!(runs(host.finishes(1)), "2"));
    lab.shows(&["status"], "3 of 3 up to date");
    lab.admin(&["revert", "--reason", "slow", "--yes"]).expect(0, "");
    for host in &hosts {
        eventually("its way back", || host.history().len() == 2);
        assert_eq!(runs(host.waits_for("an admin has reverted 2")), "1");
    }
    hosts[0].write("bootc/registry", "3\n");
    hosts[0].run(&["check"]);
    assert_eq!(runs(hosts[0].finishes(3)), "3");
}

#[test]
fn an_image_that_waits_or_is_banned_stays_locked() {
    for (configuration, wait) in [
        (window_in(6), "the window"),
        ("update.ban = ['2']".into(), "update.ban"),
        ("update.min-age = '1d'".into(), "min-age"),
    ] {
        let host = alone(&configuration);
        host.start().waits_for(wait).has_not_rebooted();
        assert_eq!(bootc(&host, &["status"]).json()["status"]["staged"]["downloadOnly"], true, "{wait}");
    }
}

#[test]
fn an_image_that_does_not_boot_stops_at_its_first_node() {
    let lab = Lab::new();
    let [first, second] = lab.hosts::<2>(SOURCE).map(with_bootc);
    first.write("bootc/broken-2", "");
    assert_eq!(first.start().waits_for("2 failed on").history()[0]["result"], "fell-back");
    second.start().waits_for(&format!("failed on {}", first.name)).has_not_rebooted();
}

#[test]
fn an_admins_own_switch_and_rollback_stand() {
    let host = alone("");
    bootc(&host, &["switch", "7"]);
    assert_eq!(runs(host.start().finishes(1)), "7");
    bootc(&host, &["rollback"]);
    assert_eq!(runs(host.waits_for("rolled back from 7")), "1");
    assert!(host.root.join("bootc/locked").exists());
    assert_eq!(host.reboots().len(), 2);
}

#[test]
fn a_bootc_that_fails_or_answers_nonsense_is_named_and_changes_nothing() {
    for (answer, said) in [
        ("echo '{\"status\":{\"booted\":'", "`bootc status` cannot be read"),
        (
            "echo '{\"status\":{\"booted\":{\"image\":null,\"ostree\":{\"checksum\":\"c\",\"deploySerial\":0}}}}'",
            "only rpm-ostree",
        ),
        ("echo 'error: the sysroot is locked' >&2; exit 1", "the sysroot is locked"),
    ] {
        let host = alone("");
        host.write("bootc/answer", answer);
        host.start();
        eventually(said, || host.status().to_string().contains(said));
        host.has_not_rebooted();
        assert!(!host.root.join("bootc/staged").exists());
    }
}

#[test]
fn an_image_whose_tag_has_gone_back_is_no_longer_pending() {
    let host = alone(&window_in(6));
    host.start().waits_for("the window").write("bootc/registry", "1\n");
    host.run(&["check"]);
    assert_eq!(host.becomes_idle().status()["verdict"], "current");
    assert!(host.root.join("bootc/locked").exists());
}

#[test]
fn an_image_is_locked_again_after_a_reboot_that_was_refused() {
    let host = alone("drain.retry-after = '1h'");
    host.set(|machine| machine.logind = machine::Logind::Refuses).start().waits_for("its next try");
    assert!(!host.root.join("bootc/locked").exists());
    host.reload(&format!("{SOURCE}update.ban = ['2']"));
    host.run(&["check"]);
    eventually("the lock", || host.root.join("bootc/locked").exists());
}
