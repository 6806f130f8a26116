//! Flatcar's update_engine.

use super::{asks_for_a_check, checks, fails_with, pool_takes_a_good_release_and_not_a_bad_one, turns};
use crate::lab::{
    flatcar::{Flatcar, Flaw, Omaha, Payload},
    *,
};

on_both!(crate::lab::flatcar::StandIn, crate::lab::flatcar::Real:
    three_hosts_roll_a_release_and_a_bad_one_stops_at_the_first,
    not_your_turn_is_a_wait_and_any_other_refusal_is_named,
    a_dead_or_lying_server_is_named_and_causes_no_reboot,
    an_overwritten_release_is_no_longer_offered,
    a_banned_release_is_not_downloaded_again_at_each_check,
    no_reboot_boots_a_banned_release_and_it_is_fetched_again_once_the_ban_ends,
a_release_that_was_reset_is_still_what_the_next_boot_starts,
    the_version_is_found_again_after_both_daemons_restart,
    no_check_marks_a_young_boot_as_good,
);

const BAD: &str = "4600.0.0";

fn alone<F: Flatcar>() -> (Omaha, F, F::Host) {
    let omaha = Omaha::default();
    let flatcar = F::new(&omaha);
    let host = flatcar.install(None);
    (omaha, flatcar, host)
}

fn three_hosts_roll_a_release_and_a_bad_one_stops_at_the_first<F: Flatcar>() {
    let (lab, omaha) = (Lab::new(), Omaha::default());
    let flatcar = F::new(&omaha);
    let hosts = [(); 3].map(|()| flatcar.install(Some(&lab)));
    let (good, bad) = (|| omaha.offer(Payload::of(NEW)), || omaha.offer(Payload::flawed(BAD, Flaw::DoesNotBoot)));
    pool_takes_a_good_release_and_not_a_bad_one(&lab, &hosts, [&good, &bad]);
}

fn not_your_turn_is_a_wait_and_any_other_refusal_is_named<F: Flatcar>() {
    let (omaha, _flatcar, host) = alone::<F>();
    host.start().becomes_idle();
    omaha.offer(Payload::of(NEW));
    for status in [
        "error-updatesDisabled",
        "error-maxUpdatesPerPeriodLimitReached",
        "error-maxConcurrentUpdatesLimitReached",
        "error-maxTimedOutUpdatesLimitReached",
    ] {
        omaha.refuse(Some(status));
        checks(&host);
        let status = host.waits_for(status).status();
        assert_eq!((&status["waiting"]["kind"], &status["check_error"]), (&json!("update-server"), &Value::Null));
    }
    assert!(!host.log().contains("failed"));
    omaha.refuse(Some("error-noPackageFound"));
    host.run(&["check"]);
    fails_with(&host, "the update server answered error-noPackageFound");
    omaha.refuse(None);
    host.has_not_rebooted().run(&["check"]);
    assert_eq!(host.finishes(1).version(), NEW);
}

fn a_dead_or_lying_server_is_named_and_causes_no_reboot<F: Flatcar>() {
    let (omaha, _flatcar, host) = alone::<F>();
    host.start().becomes_idle();
    for lie in [(500, ""), (200, "<html>Please log in</html>")] {
        omaha.lie(Some(lie));
        host.run(&["check"]);
        fails_with(&host, "journalctl -u update-engine");
        omaha.lie(None);
        checks(&host);
    }
    omaha.offer(Payload::flawed(NEW, Flaw::Corrupt));
    host.run(&["check"]);
    fails_with(&host, "journalctl -u update-engine");
    for (claimed, doubt) in [(OLD, "the version that already runs"), ("$(reboot) now", "a name that is no version")] {
        omaha.offer(Payload { claimed: claimed.into(), ..Payload::of(NEW) });
        checks(&host);
        host.waits_for(doubt).has_not_rebooted();
    }
    omaha.offer(Payload::of(NEW));
    host.run(&["check"]);
    assert_eq!(turns(host.finishes(1)), [format!("{NEW} upgraded")]);
}

fn an_overwritten_release_is_no_longer_offered<F: Flatcar>() {
    let (omaha, _flatcar, host) = alone::<F>();
    omaha.offer(Payload::flawed(NEW, Flaw::DoesNotBoot));
    host.start().waits_for("failed on");
    omaha.offer(Payload::flawed(BAD, Flaw::Corrupt));
    host.run(&["check"]);
    fails_with(&host, "journalctl -u update-engine");
    eventually("the release to be forgotten", || host.status()["pending"].is_null());
    omaha.withdraw();
    host.run(&["resume", "--retry"]).expect(0, "");
    checks(host.start());
    host.finishes(1);
}

fn a_banned_release_is_not_downloaded_again_at_each_check<F: Flatcar>() {
    let (omaha, _flatcar, host) = alone::<F>();
    omaha.offer(Payload::flawed(NEW, Flaw::DoesNotBoot));
    host.start().waits_for("failed on").kill();
    let downloads = omaha.state().downloads;
    // Unlike `check`, this is a scheduled look.
    host.run(&["run", "--once"]).says("failed on");
    assert_eq!(omaha.state().downloads, downloads);
    omaha.offer(Payload::of(BAD));
    asks_for_a_check(host.start());
    assert_eq!(host.finishes(2).version(), BAD);
    assert!(!host.log().contains("check for updates failed"));
}

fn no_reboot_boots_a_banned_release_and_it_is_fetched_again_once_the_ban_ends<F: Flatcar>() {
    let (omaha, _flatcar, host) = alone::<F>();
    let is_set_aside =
        || host.status()["pending"]["needs_reboot"] == false && host.is_waiting_for("update.ban holds back");
    omaha.offer(Payload::of(NEW));
    host.configure(&format!("update.ban = ['{NEW}']"));
    host.start();
    eventually("the release to be set aside", is_set_aside);
    // Each download puts it first again.
    let downloads = omaha.state().downloads;
    checks(&host);
    eventually("the next download to be set aside", || omaha.state().downloads > downloads && is_set_aside());
    host.cut_power();
    assert_eq!(host.version(), OLD);
    eventually("the release to be set aside", is_set_aside);
    host.configure("");
    assert_eq!(turns(host.start().finishes(1)), [format!("{NEW} upgraded")]);
}

fn a_release_that_was_reset_is_still_what_the_next_boot_starts<F: Flatcar>() {
    let (omaha, _flatcar, host) = alone::<F>();
    host.configure(&window_in(6));
    host.start().becomes_idle().kill();
    omaha.offer(Payload::of(NEW));
    F::update_unasked(&host);
    F::reset(&host);
    omaha.withdraw();
    assert_eq!(host.start().waits_for("the window").status()["pending"]["target"], NEW);
    // The server's last answer no longer names it.
    checks(&host);
    assert_eq!(host.start().waits_for("the window").status()["pending"]["target"], NEW);
    host.configure("");
    assert_eq!(turns(host.start().finishes(1)), [format!("{NEW} upgraded")]);
}

fn the_version_is_found_again_after_both_daemons_restart<F: Flatcar>() {
    let (omaha, _flatcar, host) = alone::<F>();
    omaha.offer(Payload::of(NEW));
    F::update_unasked(&host);
    F::restart_engine(&host);
    assert_eq!(turns(host.start().finishes(1)), [format!("{NEW} upgraded")]);
}

fn no_check_marks_a_young_boot_as_good<F: Flatcar>() {
    let (omaha, _flatcar, host) = alone::<F>();
    let is_marked_good = || host.root.join("var/lab/marked-good").exists();
    host.lock().uptime_at_boot = Some(1);
    host.cut_power();
    host.start().waits_for("the first minute of this boot").run(&["check"]);
    pause(1.0);
    assert!(host.status()["check_error"].is_null() && !is_marked_good() && omaha.state().checks == 0);
    host.lock().uptime_at_boot = Some(58);
    host.cut_power();
    host.becomes_idle();
    eventually("the boot to be marked good", is_marked_good);
}
