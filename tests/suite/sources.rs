//! update-engine, rpm-ostree, the Fedora CoreOS graph and sentinels. apt and dnf are tested in guests.

use crate::lab::{web::Web, *};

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
    host.write("var/lib/update_engine/prefs/full-response", &format!("<manifest version=\"{NEW}\">"));
    host.write("run/update_engine_autoupdate_completed", "");
    host.set(|machine| machine.default = Some(NEW.into())).restart_engine();
    assert_eq!(host.finishes(1).history()[0]["target"], NEW);
}

#[test]
fn a_failed_check_of_update_engine_is_reported_and_not_called_up_to_date() {
    let host = Host::alone("");
    host.set(|machine| machine.update_server_fails = true).start().logs("journalctl -u update-engine");
    host.write("etc/flatcar/update.conf", "SERVER=disabled\n");
    host.run(&["check"]).expect(0, "will look");
    host.logs("turned off by SERVER=disabled").run(&["status"]).expect(4, "Failing:");
    assert!(!host.log().contains("up to date"));
    host.set(|machine| machine.update_server_fails = false).run(&["check"]);
    host.logs("Idle: up to date");
}

fn ostree_host(host: &Host, uses_images: bool) -> &Host {
    host.write("run/ostree-booted", "");
    host.set(|machine| (machine.uses_images, machine.os_release) = (uses_images, "ID=rhcos"))
}

#[test]
fn rpm_ostree_stages_locked_and_finalizes_only_after_the_drain() {
    for uses_images in [false, true] {
        let lab = Lab::new();
        let host = lab.host("update.source = 'rpm-ostree'");
        lab.protected_pod(&host, "guarded");
        ostree_host(&host, uses_images).upgrade().waits_for("guarded-budget");
        assert!(host.lock().staged.as_ref().unwrap().is_locked && host.calls("FinalizeDeployment") == 0);
        lab.unprotect("guarded");
        lab.all_upgrade(&[&host]);
    }
}

#[test]
fn rpm_ostree_is_chosen_by_auto_and_another_clients_transaction_is_waited_out() {
    let host = Host::alone(&window_in(6));
    ostree_host(&host, false).set(|machine| machine.other_transaction = true).upgrade();
    eventually("a refused upgrade", || host.calls("Upgrade") > 0);
    host.set(|machine| machine.other_transaction = false).waits_for("the window");
    host.set(|machine| machine.other_transaction = true).reload("update.source = 'rpm-ostree'");
    host.waits_for("the rpm-ostree transaction PkgChange").has_not_rebooted();
    assert_eq!(host.set(|machine| machine.other_transaction = false).finishes(1).version(), NEW);
    assert!(!host.log().contains("failed"));
}

#[test]
fn a_failed_transaction_is_reported() {
    let host = Host::alone("");
    ostree_host(&host, false)
        .set(|machine| machine.update_server_fails = true)
        .start()
        .logs("Could not resolve hostname");
}

fn graph(uses_images: bool, edges: Value, dead_end: Option<&str>) -> Value {
    let releases = [OLD, "2.0", "3.0", "4.0", "5.0"].into_iter().enumerate().map(|(age, version)| {
        let (scheme, payload) =
            if uses_images { ("oci", "example.com/coreos@sha256:digest") } else { ("checksum", "commit") };
        let metadata = json!({
            "org.fedoraproject.coreos.releases.age_index": age.to_string(),
            "org.fedoraproject.coreos.scheme": scheme,
            "org.fedoraproject.coreos.updates.deadend": (dead_end == Some(version)).to_string(),
            "org.fedoraproject.coreos.updates.deadend_reason": "a broken boot loader",
        });
        json!({ "version": version, "payload": format!("{payload}-{version}"), "metadata": metadata })
    });
    json!({ "nodes": releases.collect::<Vec<_>>(), "edges": edges })
}

#[test]
fn fedora_coreos_stops_at_barriers_and_at_a_phased_rollout_and_reports_a_dead_end() {
    for uses_images in [false, true] {
        // 3.0 is a barrier, and 5.0 is not yet rolled out to this host.
        let edges = json!([[0, 1], [0, 2], [1, 2], [2, 3]]);
        let server = Web::answering(200, graph(uses_images, edges.clone(), None));
        let host = Host::alone(&format!("update.source = 'rpm-ostree'\nupdate.graph-url = '{}'", server.url));
        host.set(|machine| (machine.uses_images, machine.os_release) = (uses_images, "ID=fedora\nVARIANT_ID=coreos"))
            .boot();
        host.offer("5.0").start().finishes(2);
        assert_eq!(host.history().iter().map(|entry| &entry["target"]).collect::<Vec<_>>(), ["3.0", "4.0"]);
        assert_eq!((host.calls("Upgrade"), host.calls("driver host-upgrader")), (0, 3));
        let request = server.requests().remove(0).0;
        assert!(request.contains("/v1/graph?basearch=") && request.contains("stream=stable&node_uuid="), "{request}");
        assert_eq!(request.contains("oci=true"), uses_images);
        server.answer(200, graph(uses_images, edges, Some("4.0")));
        host.run(&["check"]);
        host.logs("4.0 is a dead end and gets no more updates: a broken boot loader");
    }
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
    assert_eq!(host.waits_for("reboot.max-per-day is used up").reboots().len(), 2);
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
    host.start().logs("`systemctl mask --now locksmithd.service`").run(&["doctor"]).expect(1, "FAULT rival");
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
    host.logs("Giving way: this host does not answer").waits_for("the update source").has_not_rebooted();
    lab.is_untouched(&host);
}

#[test]
fn beside_a_sentinel_only_an_installer_that_reboots_is_a_rival() {
    let reboots = "APT::Periodic::Unattended-Upgrade \"1\";\nUnattended-Upgrade::Automatic-Reboot \"Yes\";";
    for (unit, file, text, is_rival) in [
        ("apt-daily-upgrade", "etc/apt/apt.conf.d/50local", reboots, true),
        ("apt-daily-upgrade", "etc/apt/apt.conf", reboots, true),
        ("apt-daily-upgrade", "etc/apt/apt.conf.d/50local.dpkg-old", reboots, false),
        ("dnf-automatic", "etc/dnf/automatic.conf", "reboot = when-needed\nreboot_command = never", true),
        ("dnf-automatic", "etc/dnf/automatic.conf", "reboot = never", false),
    ] {
        let (host, wants) = (Host::alone("update.source = 'sentinel'"), "etc/systemd/system/timers.target.wants");
        host.write(file, text);
        host.write(&format!("{wants}/other"), "");
        std::os::unix::fs::symlink("unit", host.root.join(format!("{wants}/{unit}.timer"))).unwrap();
        assert_eq!(host.run(&["doctor"]).stdout.contains("FAULT rival"), is_rival, "{file}: {text}");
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
