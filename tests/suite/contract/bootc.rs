//! bootc on ostree.

use super::{asks_for_a_check, checks, fails_with, pool_takes_a_good_release_and_not_a_bad_one, turns};
use crate::lab::{
    bootc::{Bootc, STABLE, StandIn},
    machine::Kubelet,
    ostree::Flaw,
    proxy::Network,
    *,
};

on_both!(crate::lab::bootc::StandIn, crate::lab::bootc::Real:
    three_hosts_roll_an_image_and_a_bad_one_stops_at_the_first,
    an_image_stays_locked_until_the_drain_is_done_and_no_other_boot_fails_it,
    an_image_that_waits_or_is_banned_stays_locked,
    an_admins_own_switch_and_rollback_stand,
    a_revert_takes_a_pool_back_and_a_newer_image_goes_ahead,
    an_unhealthy_image_is_rolled_back_if_asked,
    an_image_whose_tag_has_gone_back_is_no_longer_pending,
    a_dead_registry_is_named_and_changes_nothing,
);

/// Hosts that run 1.0, which also has the tag `old`, while their own tag names 2.0.
fn behind<B: Bootc, const N: usize>(lab: Option<&Lab>) -> (B, [B::Host; N]) {
    let registry = B::new();
    registry.publish(STABLE, "1.0", None);
    registry.copy_tag(STABLE, "old");
    let hosts = [(); N].map(|()| registry.install(lab));
    registry.publish(STABLE, "2.0", None);
    (registry, hosts)
}

fn three_hosts_roll_an_image_and_a_bad_one_stops_at_the_first<B: Bootc>() {
    let (lab, registry) = (Lab::new(), B::new());
    registry.publish(STABLE, OLD, None);
    let hosts = [(); 3].map(|()| registry.install(Some(&lab)));
    let good = || registry.publish(STABLE, NEW, None);
    let bad = || registry.publish(STABLE, "4600.0.0", Some(Flaw::ConfigClash));
    pool_takes_a_good_release_and_not_a_bad_one(&lab, &hosts, [&good, &bad]);
    for host in &hosts {
        let mut deployments = B::deployments(host);
        deployments.retain(|it| it != "4600.0.0 locked");
        assert_eq!(deployments, [&format!("{NEW} booted"), OLD]);
    }
    assert_eq!(hosts.iter().flat_map(turns).filter(|turn| turn == "4600.0.0 fell-back").count(), 1);
}

fn an_image_stays_locked_until_the_drain_is_done_and_no_other_boot_fails_it<B: Bootc>() {
    let lab = Lab::new();
    let (_registry, [host]) = behind::<B, 1>(Some(&lab));
    lab.protected_pod(&host, "guarded");
    assert_eq!(B::deployments(host.start().waits_for("guarded-budget")), ["2.0 locked", "1.0 booted"]);
    host.reboot_by_hand();
    host.logs("Back in service without 2.0").waits_for("guarded-budget").cut_power();
    eventually("the second interruption", || host.history().len() == 2);
    assert_eq!(B::deployments(&host).last().unwrap(), "1.0 booted");
    lab.unprotect("guarded");
    assert_eq!(B::deployments(host.finishes(2)), ["2.0 booted", "1.0"]);
    assert!(lab.record()["failed"].is_null() && host.reboots()[1].was_cordoned && host.reboots()[1].pods.is_empty());
}

fn an_image_that_waits_or_is_banned_stays_locked<B: Bootc>() {
    for (configuration, wait) in [
        (window_in(6), "the window"),
        ("update.ban = ['2.0']".into(), "update.ban"),
        ("update.pin = ['1.*']".into(), "update.pin"),
        ("update.min-age = '1d'".into(), "min-age"),
    ] {
        let (_registry, [host]) = behind::<B, 1>(None);
        host.configure(&configuration);
        host.start().waits_for(wait).has_not_rebooted();
        assert_eq!(B::deployments(&host), ["2.0 locked", "1.0 booted"], "{wait}");
    }
}

fn an_admins_own_switch_and_rollback_stand<B: Bootc>() {
    let (registry, [host]) = behind::<B, 1>(None);
    registry.publish("testing", "7.0", None);
    B::bootc(&host, &["switch", &registry.image("testing")]).expect(0, "");
    assert_eq!(B::deployments(host.start().finishes(1)), ["7.0 booted", "1.0"]);
    registry.publish("testing", "8.0", None);
    asks_for_a_check(&host);
    B::bootc(host.finishes(2), &["rollback"]).expect(0, "");
    checks(host.waits_for("rolled back from 8.0"));
    assert_eq!(B::deployments(host.waits_for("rolled back from 8.0")), ["8.0 locked", "7.0 booted", "8.0"]);
    assert_eq!(turns(&host), ["7.0 upgraded", "8.0 upgraded", "7.0 upgraded"]);
}

fn a_revert_takes_a_pool_back_and_a_newer_image_goes_ahead<B: Bootc>() {
    let lab = Lab::new();
    let (registry, hosts) = behind::<B, 2>(Some(&lab));
    hosts.iter().for_each(|host| _ = host.start());
    hosts.iter().for_each(|host| assert_eq!(B::deployments(host.finishes(1)), ["2.0 booted", "1.0"]));
    lab.shows(&["status"], "2 of 2 up to date");
    lab.admin(&["revert", "--reason", "slow", "--yes"]).expect(0, "");
    for host in &hosts {
        eventually("its way back", || host.history().len() == 2);
        assert!(B::deployments(host.waits_for("an admin has reverted 2.0")).contains(&"1.0 booted".into()));
    }
    registry.publish(STABLE, "3.0", None);
    asks_for_a_check(&hosts[0]);
    assert_eq!(B::deployments(hosts[0].finishes(3)), ["3.0 booted", "1.0"]);
}

fn an_unhealthy_image_is_rolled_back_if_asked<B: Bootc>() {
    let lab = Lab::new();
    let (_registry, [host]) = behind::<B, 1>(Some(&lab));
    host.configure("health.timeout = '5s'\nhealth.rollback = true");
    host.lock().kubelet = Kubelet::NotReadyAfterBoot;
    assert_eq!(B::deployments(host.start().waits_for("it was rolled back")), ["1.0 booted", "2.0"]);
    assert!(lab.is_cordoned(&host) && lab.record()["halt"].is_object());
}

fn an_image_whose_tag_has_gone_back_is_no_longer_pending<B: Bootc>() {
    let (registry, [host]) = behind::<B, 1>(None);
    host.configure(&window_in(6));
    host.start().waits_for("the window");
    registry.copy_tag("old", STABLE);
    asks_for_a_check(&host);
    assert_eq!(host.becomes_idle().status()["verdict"], "current");
    assert_eq!(B::deployments(&host), ["2.0 locked", "1.0 booted"]);
}

fn a_dead_registry_is_named_and_changes_nothing<B: Bootc>() {
    let (registry, [host]) = behind::<B, 1>(None);
    host.configure(&window_in(6));
    host.start().waits_for("the window");
    registry.set_network(Network::Refusing);
    asks_for_a_check(&host);
    fails_with(&host, "error: Upgrading: ");
    assert_eq!(B::deployments(&host), ["2.0 locked", "1.0 booted"]);
    host.configure("");
    assert!(B::deployments(host.start().logs("Finished 2.0")).contains(&"2.0 booted".into()));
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
        let (_registry, [host]) = behind::<StandIn, 1>(None);
        host.write("bootc/answer", answer);
        host.start();
        eventually(said, || host.status().to_string().contains(said));
        host.has_not_rebooted();
        assert!(!host.root.join("bootc/staged").exists());
    }
}

#[test]
fn a_bootc_that_hangs_is_named_after_its_minute_and_asked_again() {
    let (_registry, [host]) = behind::<StandIn, 1>(None);
    host.write("bootc/answer", "exec sleep 600");
    host.start();
    eventually_within(100, "the timeout", || host.status()["check_error"].to_string().contains("timed out"));
    host.has_not_rebooted();
    assert!(!host.root.join("bootc/staged").exists());
    std::fs::remove_file(host.root.join("bootc/answer")).unwrap();
    // The next question may hang already.
    eventually_within(150, "the upgrade", || !host.history().is_empty());
}

#[test]
fn an_image_is_locked_again_after_a_reboot_that_was_refused() {
    let (_registry, [host]) = behind::<StandIn, 1>(None);
    host.configure("drain.retry-after = '1h'");
    host.set(|machine| machine.logind = machine::Logind::Refuses).start().waits_for("its next try");
    assert_eq!(StandIn::deployments(&host)[0], "2.0 staged");
    host.reload("update.ban = ['2.0']");
    host.run(&["check"]);
    eventually("the lock", || StandIn::deployments(&host)[0] == "2.0 locked");
}
