//! rpm-ostree on a host that follows a tag or a ref.

use super::{asks_for_a_check, checks, fails_with, pool_takes_a_good_release_and_not_a_bad_one, turns};
use crate::lab::{
    machine::Kubelet,
    ostree::{Admin, Flaw, Ostree, Place},
    proxy::Network,
    *,
};

on_both!(crate::lab::ostree::StandIn, crate::lab::ostree::Real:
    three_hosts_roll_a_release_and_a_bad_one_stops_at_the_first,
    a_release_stays_locked_until_the_drain_is_done_and_no_other_boot_fails_it,
    a_rejected_release_is_not_left_staged,
    a_release_in_its_soak_stays_staged_when_the_tag_moves_and_a_banned_one_does_not,
    a_rejected_release_that_an_admin_has_staged_gets_no_turn,
    a_banned_release_is_not_left_staged_for_an_admin_to_build_on,
    an_admins_change_is_booted_before_anything_is_staged,
    a_change_that_fails_to_finalize_is_not_called_upgraded,
    an_admins_rollback_is_booted_and_not_undone,
    an_unhealthy_release_is_rolled_back_if_asked_and_the_pool_still_halts,
    ending_a_pause_lets_a_failed_node_go_back,
    a_revert_boots_the_deployment_before_and_a_retry_the_release_again,
    a_dead_server_is_named_and_changes_nothing,
    the_daemon_can_take_its_idle_exit,
);

/// A standalone host that runs 1.0.
fn alone<O: Ostree>(place: Place) -> (O, O::Host) {
    let servers = O::new();
    servers.publish(&place.release("1.0"));
    let host = servers.install(place, None);
    (servers, host)
}

fn three_hosts_roll_a_release_and_a_bad_one_stops_at_the_first<O: Ostree>() {
    let (lab, servers, place) = (Lab::new(), O::new(), Place::STOCK);
    servers.publish(&place.release(OLD));
    let hosts = [(); 3].map(|()| servers.install(place, Some(&lab)));
    let good = || drop(servers.publish(&place.release(NEW)));
    let bad = || drop(servers.publish(&place.flawed("4600.0.0", Flaw::ConfigClash)));
    pool_takes_a_good_release_and_not_a_bad_one(&lab, &hosts, [&good, &bad]);
    for host in &hosts {
        host.waits_for("newly defaults to directory 'clash'");
        eventually("nothing to be staged", || O::deployments(host) == [&format!("{NEW} booted"), OLD]);
    }
}

fn a_release_stays_locked_until_the_drain_is_done_and_no_other_boot_fails_it<O: Ostree>() {
    for place in Place::BOTH_KINDS {
        let (lab, servers) = (Lab::new(), O::new());
        servers.publish(&place.release(OLD));
        let host = servers.install(place, Some(&lab));
        servers.publish(&place.release(NEW));
        lab.protected_pod(&host, "guarded");
        host.start().waits_for("guarded-budget");
        assert_eq!(O::deployments(&host), [format!("{NEW} locked"), format!("{OLD} booted")]);
        host.reboot_by_hand();
        assert_eq!(host.logs(&format!("Back in service without {NEW}")).version(), OLD);
        host.waits_for("guarded-budget").cut_power();
        eventually("the second interruption", || host.history().len() == 2);
        lab.unprotect("guarded");
        assert!(host.finishes(2).version() == NEW && lab.record()["failed"].is_null());
        assert!(host.reboots()[1].was_cordoned && host.reboots()[1].pods.is_empty());
    }
}

fn a_rejected_release_is_not_left_staged<O: Ostree>() {
    for (place, flaw) in Place::BOTH_KINDS.into_iter().zip([Flaw::NoTrue, Flaw::FailingTrue]) {
        let (servers, host) = alone::<O>(place);
        servers.publish(&place.flawed("2.0", flaw));
        fails_with(host.start(), "2.0 was rejected and is not staged: rpm-ostree: ");
        assert_eq!(O::deployments(host.has_not_rebooted()), ["1.0 booted"]);
        servers.publish(&place.release("3.0"));
        host.run(&["check"]);
        assert_eq!(turns(host.finishes(1)), ["3.0 upgraded"]);
    }
}

fn a_rejected_release_that_an_admin_has_staged_gets_no_turn<O: Ostree>() {
    let (servers, host) = alone::<O>(Place::Ref);
    servers.publish(&Place::Ref.flawed("2.0", Flaw::NoTrue));
    assert!(!O::admin(&host, Admin::Upgrade));
    host.start().waits_for("run `rpm-ostree cleanup -p`").run(&["reboot"]);
    pause(1.0);
    assert_eq!(O::deployments(host.has_not_rebooted()), ["2.0 staged", "1.0 booted"]);
    assert!(O::admin(&host, Admin::CleanUpPending));
    eventually("the requested reboot", || host.history().len() == 1);
    assert_eq!(host.version(), "1.0");
}

fn a_banned_release_is_not_left_staged_for_an_admin_to_build_on<O: Ostree>() {
    let (servers, host) = alone::<O>(Place::Ref);
    servers.publish(&Place::Ref.flawed("2.0", Flaw::ConfigClash));
    host.start().waits_for("2.0 failed on this host (ostree could not finalize it: ");
    assert!(api::text(&host.history()[0], "/reason").contains("cannot merge"));
    checks(&host);
    assert_eq!(O::deployments(&host), ["1.0 booted"]);
    assert!(O::admin(&host, Admin::AddKernelArgument));
    eventually("the admin's change", || host.history().len() == 2);
    assert_eq!(turns(host.waits_for("2.0 failed on")), ["2.0 fell-back", "a change to 1.0 upgraded"]);

    // Someone who insists has made it theirs, but no reboot of ours boots it.
    checks(&host);
    assert!(O::admin(&host, Admin::Upgrade));
    host.waits_for("any reboot of this host boots it").run(&["reboot"]);
    host.run(&["check"]);
    fails_with(&host, "someone has staged 2.0, which is banned");
    host.run(&["reboot", "--cancel"]);
    assert!(O::admin(&host, Admin::CleanUpPending) && host.reboots().len() == 2);
    checks(&host);
    host.run(&["resume", "--retry"]).expect(0, "");
    eventually("the second try", || turns(&host).get(2).is_some_and(|turn| turn == "2.0 fell-back"));
}

fn an_admins_change_is_booted_before_anything_is_staged<O: Ostree>() {
    let (servers, host) = alone::<O>(Place::STOCK);
    servers.publish(&Place::STOCK.release("2.0"));
    assert!(O::admin(&host, Admin::AddKernelArgument));
    host.configure(&window_in(6));
    checks(host.start().waits_for("the window"));
    assert_eq!(O::deployments(&host), ["1.0 staged", "1.0 booted"]);
    host.configure("");
    assert_eq!(turns(host.start().finishes(2)), ["a change to 1.0 upgraded", "2.0 upgraded"]);
}

fn a_change_that_fails_to_finalize_is_not_called_upgraded<O: Ostree>() {
    let (_servers, host) = alone::<O>(Place::Ref);
    assert!(O::admin(&host, Admin::AddKernelArgument));
    O::break_boot_loader(&host);
    assert_eq!(turns(host.start().finishes(1)), ["a change to 1.0 fell-back"]);
    host.logs("Bootloader write config");
}

fn an_admins_rollback_is_booted_and_not_undone<O: Ostree>() {
    for place in Place::BOTH_KINDS {
        let (servers, host) = alone::<O>(place);
        servers.publish(&place.release("2.0"));
        assert!(O::admin(host.start().finishes(1), Admin::Rollback));
        checks(host.waits_for("a newer OS version: this host was rolled back from 2.0"));
        assert_eq!(turns(host.waits_for("rolled back from 2.0")), ["2.0 upgraded", "1.0 upgraded"]);
        assert_eq!(O::deployments(&host), ["1.0 booted", "2.0"]);
        servers.publish(&place.release("3.0"));
        host.configure("reboot.max-per-day = 9");
        asks_for_a_check(host.start());
        assert_eq!(host.finishes(3).version(), "3.0");
    }
}

fn an_unhealthy_release_is_rolled_back_if_asked_and_the_pool_still_halts<O: Ostree>() {
    let (lab, servers) = (Lab::new(), O::new());
    servers.publish(&Place::STOCK.release("1.0"));
    let host = servers.install(Place::STOCK, Some(&lab));
    servers.publish(&Place::STOCK.release("2.0"));
    host.configure("health.timeout = '5s'\nhealth.rollback = true\nreboot.max-per-day = 9");
    host.lock().kubelet = Kubelet::NotReadyAfterBoot;
    host.start().waits_for("it was rolled back");
    assert!(host.version() == "1.0" && lab.is_cordoned(&host) && lab.record()["halt"].is_object());
    eventually("the kubelet's report", || lab.node(&host)["status"]["nodeInfo"]["bootID"] == host.boot_id());
    host.lock().kubelet = Kubelet::Healthy;
    lab.set_ready(&host, true);
    lab.admin(&["resume"]);
    checks(host.waits_for("failed on"));
    assert_eq!(O::deployments(&host), ["1.0 booted", "2.0"]);
    lab.admin(&["resume", "--retry"]);
    assert_eq!(host.finishes(3).version(), "2.0");
}

fn a_revert_boots_the_deployment_before_and_a_retry_the_release_again<O: Ostree>() {
    let (lab, servers) = (Lab::new(), O::new());
    servers.publish(&Place::STOCK.release("1.0"));
    let host = servers.install(Place::STOCK, Some(&lab));
    servers.publish(&Place::STOCK.release("2.0"));
    host.configure("reboot.max-per-day = 9");
    host.start().finishes(1);
    lab.shows(&["revert", "--reason", "slow"], "go back to 1.0");
    lab.admin(&["revert", "--reason", "slow", "--yes"]).expect(0, "would go back from 2.0");
    checks(host.waits_for("an admin has reverted 2.0 (slow)"));
    assert_eq!(O::deployments(&host), ["1.0 booted", "2.0"]);
    lab.admin(&["resume", "--retry"]).expect(0, "Ended the order");
    assert_eq!(turns(host.finishes(3)), ["2.0 upgraded", "going back from 2.0 fell-back", "2.0 upgraded"]);
}

fn ending_a_pause_lets_a_failed_node_go_back<O: Ostree>() {
    let (lab, servers) = (Lab::new(), O::new());
    servers.publish(&Place::STOCK.release("1.0"));
    let host = servers.install(Place::STOCK, Some(&lab));
    servers.publish(&Place::STOCK.release("2.0"));
    let settings = |timeout| format!("health.timeout = '{timeout}'\nhealth.rollback = true\nreboot.max-per-day = 9");
    host.configure(&settings("1h"));
    host.lock().kubelet = Kubelet::NotReadyAfterBoot;
    host.start().waits_for("the node to be healthy");
    lab.admin(&["pause"]).expect(0, "paused");
    host.configure(&settings("1s"));
    host.kill();
    host.start().waits_for("the pool is paused");
    eventually("its Node to say so", || lab.node(&host).to_string().contains("the pool is paused"));
    lab.admin(&["resume"]).expect(0, "now goes back");
    host.waits_for("it was rolled back");
    assert!(host.version() == "1.0" && lab.record()["halt"].is_object());
}

fn a_dead_server_is_named_and_changes_nothing<O: Ostree>() {
    for place in Place::BOTH_KINDS {
        let (servers, host) = alone::<O>(place);
        servers.publish(&place.release("2.0"));
        host.configure(&window_in(6));
        host.start().waits_for("the window");
        servers.set_network(Network::Refusing);
        host.run(&["check"]);
        fails_with(&host, "rpm-ostree: ");
        assert_eq!(O::deployments(&host), ["2.0 locked", "1.0 booted"]);
        host.configure("");
        assert_eq!(host.start().logs("Finished 2.0").version(), "2.0");
    }
}

fn the_daemon_can_take_its_idle_exit<O: Ostree>() {
    let (servers, host) = alone::<O>(Place::Ref);
    host.start().becomes_idle();
    eventually("rpm-ostreed to exit", || O::has_daemon_exited(&host));
    servers.publish(&Place::Ref.release("2.0"));
    host.run(&["check"]);
    assert_eq!(host.finishes(1).version(), "2.0");
}

fn a_release_in_its_soak_stays_staged_when_the_tag_moves_and_a_banned_one_does_not<O: Ostree>() {
    let (lab, servers, place) = (Lab::new(), O::new(), Place::STOCK);
    servers.publish(&place.release("1.0"));
    let [first, second] = [(); 2].map(|()| servers.install(place, Some(&lab)));
    [&first, &second].iter().for_each(|host| host.configure("rollout.soak = '1h'"));
    second.start().becomes_idle();
    servers.publish(&place.release("2.0"));
    first.start().finishes(1);
    second.waits_for("to soak until");
    servers.publish(&place.release("3.0"));
    [&first, &second].into_iter().for_each(checks);
    assert_eq!(O::deployments(&second), ["2.0 locked", "1.0 booted"]);
    assert_eq!(first.waits_for("to soak until").reboots().len(), 1);
    second.configure("rollout.soak = '1h'\nupdate.ban = ['2.0', '3.0']");
    second.start().waits_for("update.ban holds back 2.0");
    checks(&second);
    second.waits_for("update.ban holds back 3.0");
    assert_eq!(O::deployments(&second), ["1.0 booted"]);
}
