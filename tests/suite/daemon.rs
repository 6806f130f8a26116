//! The daemon as a process on one host: systemd, its state, logind, and time.

use crate::{
    lab::{host::STATE, machine::Logind, *},
    sources::ostree_host,
};
use nix::sys::signal::Signal;
use std::os::unix::net::UnixDatagram;

#[test]
fn a_host_outside_any_cluster_upgrades_and_records_it() {
    let host = Host::alone("");
    host.run(&["history"]).expect(0, "No upgrade has finished");
    assert_eq!(host.upgrade().finishes(1).version(), NEW);
    host.run(&["history"]).expect(0, "upgraded");
    let entry = &host.run(&["history", "--json"]).json()["entries"][0];
    assert!(entry["target"] == NEW && entry["seconds"]["rebooting"].as_f64() > Some(0.2), "{entry}");
    host.run(&["status"]).expect(0, NEW);
}

#[test]
fn a_requested_check_outlives_the_daemon_and_is_carried_out_once() {
    let host = Host::alone("update.schedule = '@yearly'");
    host.start().becomes_idle().stop_engine();
    host.write("run/host-upgrader/check", "");
    eventually("the request to be read", || !host.root.join("run/host-upgrader/check").exists());
    host.kill();
    host.offer(NEW).restart_engine();
    host.start().finishes(1).becomes_idle();
    let looks = host.calls("AttemptUpdate");
    host.start().becomes_idle();
    assert_eq!(host.calls("AttemptUpdate"), looks);
}

/// It waits for three minutes. Tests start in the order of their names, so here it does not run on after the rest.
#[test]
fn an_updater_that_hangs_is_named_and_asked_again() {
    let hosts = [Host::alone(""), ostree_host(None)];
    hosts[0].offer(NEW);
    for host in &hosts {
        host.set(|machine| machine.updater_hangs = true).start();
    }
    for host in &hosts {
        eventually_within(100, "the timeout", || host.log().contains("no answer"));
        host.has_not_rebooted();
        host.set(|machine| machine.updater_hangs = false);
    }
    for host in &hosts {
        eventually_within(150, "the upgrade", || !host.history().is_empty());
    }
}

#[test]
fn a_check_that_ran_before_the_source_was_up_is_soon_repeated() {
    let host = Host::alone("update.schedule = '@yearly'");
    host.offer(NEW).stop_engine();
    host.start().logs("The check for updates failed").restart_engine();
    eventually_within(120, "the second check", || host.calls("AttemptUpdate") > 0);
    host.finishes(1);
}

#[test]
fn systemd_hears_of_readiness_status_reloads_and_life() {
    let host = Host::new("lone", None, "");
    let socket = UnixDatagram::bind(host.root.join("notify")).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let hears = |words: &str| {
        let mut datagram = [0; 4096];
        while !String::from_utf8_lossy(socket.recv(&mut datagram).map(|length| &datagram[..length]).unwrap())
            .contains(words)
        {}
    };
    host.start();
    hears("READY=1");
    hears("for the kubelet's credentials: no kubeconfig");
    hears("WATCHDOG=1");
    host.signal(Signal::SIGHUP);
    hears("RELOADING=1\nMONOTONIC_USEC=");
    hears("READY=1");
    host.signal(Signal::SIGTERM);
    hears("STOPPING=1");
}

#[test]
fn missing_credentials_never_mean_that_there_is_no_cluster() {
    let host = Host::new("lone", None, "update.source = 'sentinel'\n");
    host.write("run/reboot-required", "");
    host.start();
    eventually("the update to be pending", || host.status()["phase"] == "waiting");
    host.waits_for("kube.enabled = false").has_not_rebooted();
}

#[test]
fn a_bad_reload_keeps_the_old_configuration_and_a_good_one_applies() {
    let host = Host::alone(&window_in(6));
    host.upgrade().waits_for("the window, which opens");
    assert!(host.status()["next_window"].is_string());
    host.configure("window.alow = []");
    host.signal(Signal::SIGHUP);
    host.logs("Keeping the old configuration").waits_for("the window").has_not_rebooted();
    host.reload(&window_in(0));
    host.finishes(1);
}

#[test]
fn a_bad_configuration_stops_the_start_with_its_own_exit_code() {
    Host::alone("drain.timeout = 30").run(&["run"]).expect(78, "test.toml:1: drain.timeout = `30`: 30 has no unit");
}

#[test]
fn a_second_instance_is_turned_away() {
    let host = Host::alone("");
    host.start().becomes_idle().run(&["run"]).expect(1, "another host-upgrader is running");
}

#[test]
fn a_full_disk_forbids_the_reboot_until_it_is_mended() {
    let lab = Lab::new();
    let host = lab.host("drain.retry-after = '1s'");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget");
    // No file can be renamed over a directory, even by root.
    std::fs::remove_file(host.root.join(STATE)).unwrap();
    host.write(&format!("{STATE}/obstacle"), "");
    lab.unprotect("guarded");
    host.logs("Stopping, to retry later").waits_for("a writable state directory").has_not_rebooted();
    lab.is_untouched(&host);
    std::fs::remove_dir_all(host.root.join(STATE)).unwrap();
    lab.label(&host, "wake", "up");
    lab.all_upgrade(&[&host]);
}

#[test]
fn a_damaged_state_file_is_set_aside_and_the_upgrade_is_finished_from_the_cluster() {
    let lab = Lab::new();
    let host = lab.host("");
    host.set(|machine| machine.stays_down = true).upgrade();
    eventually("the shutdown", || host.lock().is_down && host.lock().daemon.is_none());
    host.write(STATE, "{\"version\": 1, \"boot\": ");
    let checks = host.calls("AttemptUpdate");
    host.set(|machine| (machine.stays_down, machine.kubelet) = (false, machine::Kubelet::SilentAfterBoot));
    host.logs("set aside as").waits_for("has not reported this boot");
    assert_eq!(host.calls("AttemptUpdate"), checks, "a check would bless the unverified release");
    lab.set_ready(&host, true);
    lab.all_upgrade(&[&host]);
    let kept = std::fs::read_dir(host.root.join("var/lib/host-upgrader")).unwrap().map(|entry| entry.unwrap().path());
    assert!(kept.into_iter().any(|path| std::fs::read_to_string(path).unwrap().ends_with("\"boot\": ")));
}

#[test]
fn an_inhibitor_is_respected_before_the_drain_and_again_before_the_reboot() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.set(|machine| machine.inhibitors = vec![("backup", "block")]).upgrade().waits_for("inhibitor of backup");
    lab.is_untouched(&host);
    host.set(|machine| machine.inhibitors.clear()).waits_for("guarded-budget");
    host.set(|machine| machine.inhibitors = vec![("latecomer", "block")]);
    lab.unprotect("guarded");
    host.waits_for("inhibitor of latecomer").has_not_rebooted().set(|machine| machine.inhibitors.clear());
    lab.all_upgrade(&[&host]);
}

#[test]
fn an_old_logind_is_asked_without_flags() {
    Host::alone("").set(|machine| machine.logind = Logind::LacksFlags).upgrade().finishes(1);
}

#[test]
fn a_refused_reboot_gives_way_and_a_check_ends_the_back_off() {
    let lab = Lab::new();
    let host = lab.host("");
    host.set(|machine| machine.logind = Logind::Refuses).upgrade().waits_for("its next try").waits_for("Access denied");
    lab.is_untouched(&host);
    host.set(|machine| machine.logind = Logind::Obeys).run(&["check"]);
    lab.all_upgrade(&[&host]);
}

#[test]
fn a_host_that_stays_up_keeps_its_slot_and_says_so_even_when_paused() {
    let lab = Lab::new();
    let host = lab.host("reboot.timeout = '3s'");
    host.set(|machine| machine.logind = Logind::AcceptsAndStaysUp).upgrade();
    host.logs("ERROR The reboot has not happened").waits_for("keeping its slot");
    lab.admin(&["pause"]).expect(0, "paused");
    host.start().waits_for("the pool is paused");
    assert!(lab.is_cordoned(&host) && lab.holders() == host.name);
    host.set(|machine| machine.logind = Logind::Obeys);
    lab.admin(&["resume"]);
    lab.all_upgrade(&[&host]);
}

#[test]
fn a_window_that_closes_mid_drain_makes_the_node_give_way_without_back_off_unless_it_may_finish() {
    let lab = Lab::new();
    let host = lab.host(&window_in(0));
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget").reload(&window_in(6));
    host.logs("Stopping, to retry later: it has to wait for the window").waits_for("the window");
    lab.is_untouched(&host);
    host.reload(&window_in(0));
    host.waits_for("guarded-budget").reload(&format!("window.finish = true\n{}", window_in(6)));
    lab.unprotect("guarded");
    lab.all_upgrade(&[&host]);
}

#[test]
fn recovery_after_a_boot_ignores_the_window() {
    let lab = Lab::new();
    let host = lab.host("");
    goes_down(&host).configure("window.deny = ['2000-01-01..2999-01-01']");
    lab.all_upgrade(&[comes_up(&host)]);
}

#[test]
fn a_restart_does_not_look_again_but_downtime_is_caught_up() {
    let host = Host::alone("update.schedule = '@yearly'");
    let first = host.start().becomes_idle().status()["last_check"].clone();
    host.kill();
    std::fs::remove_file(host.root.join("run/host-upgrader/status.json")).unwrap();
    assert_eq!(host.offer(NEW).start().becomes_idle().status()["last_check"], first);
    host.kill();
    host.write(STATE, &host.read(STATE).replace(first.as_str().unwrap(), "2001-01-01T00:00:00Z"));
    host.start().finishes(1);
}

#[test]
fn a_single_run_tells_what_happened_by_its_exit_code() {
    let lab = Lab::new();
    let host = lab.host("");
    host.run(&["run", "--once"]).expect(0, "up to date");
    host.set(|machine| machine.update_server_fails = true).run(&["run", "--once"]).expect(1, "check failed");
    host.set(|machine| machine.update_server_fails = false).offer(NEW).configure(&window_in(6));
    host.run(&["run", "--once"]).expect(4, "the window");
    host.configure("");
    host.run(&["run", "--once"]).expect(5, "Rebooting for");
    eventually("the boot", || host.version() == NEW && host.reboots()[0].back.is_some());
    host.run(&["run", "--once"]).expect(0, "Finished");
    lab.is_untouched(&host);
}
