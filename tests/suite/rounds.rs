//! Rounds, pins and bans as commands show them. Rounds of packages are tested in guests.

use crate::lab::*;

#[test]
fn status_and_plan_show_who_proved_a_release_when_its_soak_ends_and_who_has_it() {
    let lab = Lab::new();
    let [first, second] = lab.hosts("rollout.soak = '1h'");
    second.start().becomes_idle().offer(NEW);
    first.upgrade().finishes(1);
    // Nobody has asked it to check.
    second.waits_for("to soak until").has_not_rebooted();
    let round = format!("{NEW}: verified on {}, and its soak ends", first.name);
    eventually("the count", || lab.admin(&["status"]).says(&round).stdout.contains("1 of 2 nodes have it"));
    second.run(&["plan"]).expect(4, &round);
    let json = &lab.admin(&["status", "--json"]).json()["pool"]["rounds"][0];
    assert_eq!(
        [&json["state"], &json["booted"], &json["first_node"]],
        [&json!("soaking"), &json!(true), &json!(first.name)]
    );
    first.run(&["history"]).expect(0, &format!("[{OLD} -> {NEW}]"));
}

#[test]
fn a_release_that_a_pin_holds_back_is_not_up_to_date_and_a_banned_one_that_runs_is_named() {
    let lab = Lab::new();
    let host = lab.host(&format!("update.pin = ['{OLD}']"));
    host.upgrade().waits_for(&format!("update.pin holds back {NEW}")).has_not_rebooted();
    host.run(&["config", "--check"]).expect(0, "update.pin only withholds the turn");
    host.run(&["doctor"]).says("update.pin only withholds the turn");
    host.reload("");
    host.finishes(1).reload(&format!("update.ban = ['{NEW}']"));
    host.waits_for(&format!("already has {NEW}, which update.ban names"));
    eventually("the pool to show it", || lab.admin(&["status"]).stdout.contains("already has"));
    lab.admin(&["status"]).expect(4, "0 of 1 up to date");
    assert!(lab.node(&host)["status"]["conditions"].to_string().contains("UpgradeHeldBack"));
}

#[test]
fn a_rule_that_the_source_cannot_obey_is_named() {
    for (settings, warning) in [
        ("source = 'sentinel'\nmin-age = '1d'", "update.min-age has no effect"),
        ("source = 'sentinel'\nban = ['a=1']", "update.ban has no effect"),
        (
            "source = 'apt'\nban = ['openssl']",
            "\"openssl\" names an OS version, so it has no effect with the source apt",
        ),
        ("source = 'rpm-ostree'\npin = ['a=1']", "\"a=1\" names a package"),
        ("source = 'rpm-ostree'\npin = ['42.*']", "update.pin can only hold a version back"),
    ] {
        Host::alone(&format!("[update]\n{settings}")).run(&["config", "--check"]).expect(0, warning);
    }
    let host = Host::alone("[update]\nsource = 'dnf'\npin = ['a=1*']\nban = ['b = 2']\nmin-age = '2 days'");
    assert!(!host.run(&["config"]).expect(0, "ban = [\"b=2\"]").stderr.contains("update."));
    Host::alone("update.pin = ['a>=1']").run(&["config"]).expect(78, "it cannot compare versions");
}
