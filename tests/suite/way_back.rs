//! The look before a reboot, going back without the API, and `revert`.

use crate::lab::{flatcar::with_partitions, proxy::Network, *};
use std::fs;

const REVERT: [&str; 3] = ["revert", "--reason", "slow"];

/// Returns once it has booted the new release without the API, and has gone down again to leave it.
fn cut_off_by_its_update(lab: &Lab) -> Host {
    let host = with_partitions(lab.host("health.rollback = true\nhealth.timeout = '6s'\ndrain.retry-after = '1s'"));
    goes_down(&host).network().set(Network::Refusing);
    host.set(|machine| machine.available = None);
    comes_up(&host);
    eventually("the way back", || host.reboots().len() == 2);
    host
}

#[test]
fn a_release_without_a_network_is_left_and_then_banned() {
    let lab = Lab::new();
    let host = cut_off_by_its_update(&lab);
    host.network().set(Network::Up);
    host.waits_for("could not reach the API server for 6s").waits_for("it was rolled back");
    assert_eq!((host.version(), &lab.record()["failed"][0]["release"]), (OLD.into(), &json!(NEW)));
    assert!(lab.record()["halt"].is_object());
}

#[test]
fn an_outage_bans_nothing_and_the_release_is_tried_again() {
    let lab = Lab::new();
    let host = cut_off_by_its_update(&lab);
    eventually("the verdict", || host.read(host::STATE).contains("that was an outage"));
    assert_eq!(host.version(), OLD);
    host.offer(NEW).network().set(Network::Up);
    assert_eq!(host.finishes(3).version(), NEW);
    assert!(lab.record()["failed"].is_null() && lab.record()["halt"].is_null());
}

#[test]
fn a_revert_shows_each_node_respects_budgets_and_ignores_the_window() {
    let lab = Lab::new();
    let [first, second, overwritten] = lab.hosts("rollout.tolerate-down = 9").map(with_partitions);
    let hosts = [first.upgrade(), second.upgrade(), overwritten.upgrade()];
    lab.all_upgrade(&hosts);
    lab.set_policy(&window_in(6));
    hosts.iter().for_each(|host| _ = host.set(|machine| machine.available = None));
    overwritten.offer("4600.0.0").run(&["check"]);
    lab.protected_pod(&second, "guarded");
    let preview = lab.shows(&REVERT, &format!("cannot go back: {OLD} is no longer on its disk"));
    assert_eq!(preview.expect(1, "add --yes").stdout.matches(&format!("go back to {OLD}")).count(), 2);
    assert!(lab.record()["failed"].is_null());

    first.run(&[&REVERT[..], &["--yes"]].concat()).expect(1, "a node cannot steer its pool");
    lab.admin(&[&REVERT[..], &["--yes"]].concat()).expect(0, "The nodes go back in turn");
    second.waits_for("guarded-budget");
    lab.shows(&["status"], &format!("going back from {NEW}"));
    lab.unprotect("guarded");
    eventually("both to be back", || [&first, &second].iter().all(|host| host.history().len() == 2));
    assert_eq!(hosts.map(|host| host.version()), [OLD, OLD, NEW]);
    assert_eq!((lab.most_out(), &first.history()[1]["result"]), (1, &json!("fell-back")));
    eventually("the reason", || overwritten.status()["held"].to_string().contains("cannot go back"));
    lab.shows(&["history", "--commands"], "slow");
    lab.admin(&["revert", "--cancel"]).expect(0, "It stays banned");
}

#[test]
fn no_reboot_starts_a_kernel_that_has_lost_a_module() {
    let host = Host::alone("update.source = 'sentinel'");
    host.write("proc/sys/kernel/osrelease", "6.1.0-1-amd64");
    host.write("proc/modules", "zfs 1 0 - Live 0x0 (POE)\n");
    host.write("etc/crypttab", "root UUID=1 none luks\n");
    for file in ["boot/vmlinuz-6.1.0-1-amd64", "boot/vmlinuz-6.1.0-2-amd64", "lib/modules/6.1.0-1-amd64/updates/zfs.ko"]
    {
        host.write(file, "x");
    }
    host.write("run/reboot-required", "");
    host.start().waits_for("kernel 6.1.0-2-amd64 lacks what this boot needed: the module zfs").has_not_rebooted();
    assert_eq!(host.status()["waiting"]["needs_admin"], true);
    for command in ["doctor", "plan"] {
        host.run(&[command]).says("the module zfs").says("may stop at a prompt");
    }
    fs::remove_file(host.root.join("boot/vmlinuz-6.1.0-2-amd64")).unwrap();
    host.run(&["check"]);
    eventually("the reboot", || host.reboots().len() == 1);
}
