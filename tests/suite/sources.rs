//! Sentinels, and the faults of update-engine and rpm-ostree that only a stand-in can stage. `contract` has the rest.
//! apt and dnf are tested in guests.

use crate::lab::{
    ostree::{Admin, Flaw, Ostree, Place, Release, StandIn},
    *,
};

const SENTINEL: &str = "run/reboot-required";

#[test]
fn update_engine_may_restart_and_forget_its_version_as_may_the_bus_and_we() {
    let host = Host::alone(&window_in(6));
    host.upgrade().waits_for("the window").stop_engine();
    host.waits_for("the update source to answer").logs("is update-engine.service running?");
    host.restart_engine();
    host.waits_for("the window").restart_bus();
    host.kill();
    host.configure("");
    assert_eq!(host.start().finishes(1).history()[0]["target"], NEW);
}

#[test]
fn an_update_that_update_engine_installs_by_itself_is_noticed_after_the_bus_restarts() {
    let host = Host::alone("");
    host.start().becomes_idle().restart_bus();
    host.write("var/lib/update_engine/prefs/full-response", &format!("<manifest version=\"{NEW}\"/>"));
    host.write("run/update_engine_autoupdate_completed", "");
    host.set(|machine| machine.next_boot = Some(NEW.into())).restart_engine();
    assert_eq!(host.finishes(1).history()[0]["target"], NEW);
}

#[test]
fn a_failed_check_of_update_engine_is_reported_and_not_called_up_to_date() {
    let host = Host::alone("");
    host.set(|machine| machine.update_server_fails = true).start().logs("journalctl -u update-engine");
    host.write("etc/flatcar/update.conf", "SERVER=disabled\n");
    host.run(&["check"]).expect(0, "will check");
    host.logs("turned off by SERVER=disabled").run(&["status"]).expect(4, "Failing:");
    assert!(!host.log().contains("up to date"));
    host.set(|machine| machine.update_server_fails = false).run(&["check"]);
    host.logs("Idle: up to date");
}

pub fn ostree_host(flaw: Option<Flaw>) -> Host {
    let servers = StandIn::new();
    servers.publish(&Place::Ref.release(OLD));
    let host = servers.install(Place::Ref, None);
    servers.publish(&Release { flaw, ..Place::Ref.release(NEW) });
    host
}

#[test]
fn another_clients_transaction_is_waited_out() {
    let host = ostree_host(None);
    let set_busy = |is_busy| StandIn::with_sysroot(&host, |sysroot| sysroot.has_other_transaction = is_busy);
    host.configure(&window_in(6));
    set_busy(true);
    host.start();
    eventually("a refused upgrade", || host.calls("Upgrade") > 0);
    set_busy(false);
    host.waits_for("the window");
    set_busy(true);
    host.reload("");
    host.waits_for("the rpm-ostree transaction PkgChange").has_not_rebooted();
    set_busy(false);
    assert_eq!(host.finishes(1).version(), NEW);
    assert!(!host.log().contains("failed"));
}

#[test]
fn a_daemon_that_dies_before_it_hears_of_a_rejection_does_not_boot_the_release() {
    let host = ostree_host(Some(Flaw::FailingTrue));
    StandIn::with_sysroot(&host, |sysroot| sysroot.is_mute = true);
    host.start();
    eventually("the release to be staged", || StandIn::deployments(&host).len() == 2);
    host.kill();
    StandIn::with_sysroot(&host, |sysroot| sysroot.is_mute = false);
    host.start().logs("was rejected and is not staged").has_not_rebooted();
    assert_eq!(StandIn::deployments(&host), [format!("{OLD} booted")]);
}

#[test]
fn a_newer_default_that_this_boot_passed_over_gets_no_turn() {
    let host = ostree_host(None);
    host.start().finishes(1).kill();
    assert!(StandIn::admin(&host, Admin::Rollback));
    host.reboot_by_hand();
    host.waits_for("rolled back from").kill();
    // As if the old entry had been chosen in the boot menu.
    assert!(StandIn::admin(&host, Admin::Rollback));
    std::fs::remove_dir_all(host.root.join("run/host-upgrader")).unwrap();
    host.start().waits_for("this boot passed it over");
    assert!(StandIn::admin(&host, Admin::Rollback));
    assert_eq!(host.waits_for("rolled back from").reboots().len(), 2);
}

#[test]
fn a_sentinel_file_is_watched_even_in_a_directory_that_does_not_exist_yet() {
    let host = Host::alone("");
    host.configure(&format!(
        "update.source = 'sentinel'\nupdate.sentinel = '{}/run/some/where/flag'",
        host.root.display()
    ));
    host.start().becomes_idle().write("run/some/where/flag", "");
    host.finishes(1);
}

#[test]
fn a_trigger_that_survives_its_reboot_is_reported_and_ignored_until_it_has_been_seen_clear() {
    let host = Host::alone("");
    host.configure(&format!("update.source = 'sentinel'\nupdate.sentinel = '{}/flag'", host.root.display()));
    host.write("flag", "");
    host.start().waits_for("still set after its turn").start().cut_power();
    assert_eq!(host.waits_for("still set after its turn").reboots().len(), 1);
    std::fs::remove_file(host.root.join("flag")).unwrap();
    host.becomes_idle().write("flag", "");
    eventually("a second reboot", || host.reboots().len() == 2);
}

#[test]
fn a_trigger_that_returns_after_every_boot_is_bounded() {
    let host = Host::alone("update.source = 'sentinel'\nreboot.max-per-day = 2");
    host.start();
    for reboots in 0..=2 {
        host.finishes(reboots).write(SENTINEL, "");
    }
    assert_eq!(host.waits_for("daily reboot limit is reached").reboots().len(), 2);
}

#[test]
fn a_sentinel_command_that_cannot_run_is_an_error_and_not_a_yes() {
    let host = Host::alone("update.sentinel-command = 'no-such-program --reboothint'");
    host.start().logs("exited with status 127").has_not_rebooted();
    host.write(SENTINEL, "");
    host.reload(&format!("update.sentinel-command = 'test -e {}/{SENTINEL}'", host.root.display()));
    host.finishes(1);
}

#[test]
fn an_update_that_is_withdrawn_mid_drain_causes_no_reboot() {
    let lab = Lab::new();
    let host = lab.host("update.source = 'sentinel'");
    lab.protected_pod(&host, "guarded");
    host.write(SENTINEL, "");
    host.start().waits_for("guarded-budget");
    std::fs::remove_file(host.root.join(SENTINEL)).unwrap();
    lab.is_untouched(host.logs("is no longer pending").becomes_idle().has_not_rebooted());
}

#[test]
fn a_rival_is_named_at_start_with_the_command_that_turns_it_off() {
    let host = Host::alone("");
    host.write("etc/systemd/system/multi-user.target.wants/other", "");
    std::os::unix::fs::symlink("unit", host.root.join("etc/systemd/system/multi-user.target.wants/locksmithd.service"))
        .unwrap();
    host.start().logs("`systemctl mask --now locksmithd.service`").run(&["doctor"]).expect(1, "ERROR rival");
    host.write("etc/flatcar/update.conf", "REBOOT_STRATEGY=off\n");
    host.run(&["doctor"]).expect(0, "update-engine");
}

#[test]
fn a_source_that_dies_mid_drain_does_not_keep_the_slot_for_ever() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget").stop_engine();
    host.waits_for("this host to answer").reload("drain.timeout = '1s'");
    host.logs("Stopping, to retry later: this host does not answer").waits_for("the update source").has_not_rebooted();
    lab.is_untouched(&host);
}

#[test]
fn beside_a_sentinel_only_an_installer_that_reboots_is_a_rival() {
    let reboots = "APT::Periodic::Unattended-Upgrade \"1\";\nUnattended-Upgrade::Automatic-Reboot \"Yes\";";
    let nested = "APT::Periodic {\n  Unattended-Upgrade \"1\";\n};\nUnattended-Upgrade { Automatic-Reboot \"on\"; };";
    for (unit, file, text, is_rival) in [
        ("apt-daily-upgrade", "etc/apt/apt.conf.d/50local", reboots, true),
        ("apt-daily-upgrade", "etc/apt/apt.conf", reboots, true),
        ("apt-daily-upgrade", "etc/apt/apt.conf.d/50local.dpkg-old", reboots, false),
        ("apt-daily-upgrade", "etc/apt/apt.conf", nested, true),
        ("dnf-automatic", "etc/dnf/automatic.conf", "reboot = when-needed\nreboot_command = never", true),
        ("dnf-automatic", "etc/dnf/automatic.conf", "reboot = never", false),
    ] {
        let (host, wants) = (Host::alone("update.source = 'sentinel'"), "etc/systemd/system/timers.target.wants");
        host.write(file, text);
        host.write(&format!("{wants}/other"), "");
        std::os::unix::fs::symlink("unit", host.root.join(format!("{wants}/{unit}.timer"))).unwrap();
        assert_eq!(host.run(&["doctor"]).stdout.contains("ERROR rival"), is_rival, "{file}: {text}");
    }
}

#[test]
fn a_node_whose_trigger_is_stuck_does_not_claim_to_be_up_to_date() {
    let lab = Lab::new();
    let host = lab.host("");
    host.configure(&format!("update.source = 'sentinel'\nupdate.sentinel = '{}/flag'", host.root.display()));
    host.write("flag", "");
    host.start().waits_for("still set after its turn");
    eventually("the condition", || lab.node(&host)["status"]["conditions"].to_string().contains("UpgradeFailed"));
    assert!(!lab.node(&host)["status"]["conditions"].to_string().contains("UpToDate"));
}

#[test]
fn an_install_at_shutdown_and_the_updater_of_aks_are_rivals() {
    for (unit, settings, fix) in [
        (
            "unattended-upgrades.service",
            "Unattended-Upgrade::InstallOnShutdown \"true\";",
            Some("InstallOnShutdown \"false\""),
        ),
        ("unattended-upgrades.service", "// Unattended-Upgrade::InstallOnShutdown \"true\";", None),
        ("snapshot-update.timer", "", Some("--node-os-upgrade-channel None")),
    ] {
        let (host, wants) = (Host::alone("update.source = 'apt'"), "etc/systemd/system/multi-user.target.wants");
        host.write("etc/apt/apt.conf", settings);
        host.write(&format!("{wants}/other"), "");
        std::os::unix::fs::symlink("unit", host.root.join(wants).join(unit)).unwrap();
        let report = host.run(&["doctor"]).says(fix.unwrap_or_default()).stdout;
        assert_eq!(report.contains("ERROR rival"), fix.is_some(), "{report}");
    }
}
