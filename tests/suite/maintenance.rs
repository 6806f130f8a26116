//! A turn for work by hand.

use crate::lab::{api::text, *};

fn running<const N: usize>(lab: &Lab, configuration: &str) -> [Host; N] {
    let hosts = lab.hosts(configuration);
    hosts.iter().for_each(|host| _ = host.start());
    lab.shows(&["status"], &format!("{N} of {N} up to date"));
    hosts
}

fn maintain(lab: &Lab, host: &Host, options: &[&str]) -> Output {
    lab.admin(&[&["maintain", "--node", &host.name], options].concat())
}

#[test]
fn a_node_stays_out_through_power_cycles_and_a_new_disk_until_the_work_is_done() {
    let lab = Lab::new();
    let [host, other] = running(&lab, "");
    host.reload(&window_in(6));
    lab.pod(&host, "web", json!({}));
    maintain(&lab, &host, &["--reason", "new disk", "--wait"]).expect(0, "It is safe to power off");
    assert!(lab.is_cordoned(&host) && !lab.has_pod("web"));
    other.offer(NEW).run(&["check"]);
    other.waits_for(&format!("held by {}", host.name));
    host.cut_power();
    host.waits_for("safe to power off").kill();
    std::fs::remove_dir_all(host.root.join("var/lib/host-upgrader")).unwrap();
    host.set(|machine| machine.kubelet = machine::Kubelet::SilentAfterBoot).cut_power();
    host.waits_for("drained for maintenance (new disk)").run(&["withdraw"]).expect(1, "systemctl stop");
    lab.admin(&["status"]).expect(0, "handed over (maintenance (new disk))");
    assert!(lab.is_cordoned(&host) && lab.record()["holders"][0]["due"].is_null());
    maintain(&lab, &host, &["--done"]).expect(0, "once it has been verified");
    assert!(lab.is_cordoned(host.waits_for("has not reported this boot")) && other.reboots().is_empty());
    lab.set_ready(&host, true);
    maintain(&lab, &host, &["--done", "--wait"]).expect(0, "is in service");
    lab.all_upgrade(&[&other]);
    lab.is_untouched(host.has_not_rebooted());
    assert_eq!(text(&host.history()[0], "/target"), "maintenance (new disk)");
}

#[test]
fn it_can_be_called_off_at_every_stage() {
    let lab = Lab::new();
    let [host, _peer] = running(&lab, "");
    lab.protected_pod(&host, "guarded");
    lab.admin(&["pause"]);
    let stages: [(&str, &dyn Fn()); 3] = [
        ("paused", &|| _ = lab.admin(&["resume"])),
        ("guarded-budget", &|| lab.unprotect("guarded")),
        ("safe to power off", &|| ()),
    ];
    for (wait, go_further) in stages {
        host.run(&["maintain", "--reason", "<b>fan</b>"]).expect(0, "when it has a slot");
        host.waits_for(wait).run(&["maintain", "--cancel", "--wait"]).expect(0, "is in service");
        lab.is_untouched(host.becomes_idle().has_not_rebooted());
        go_further();
    }
    maintain(&lab, &host, &["--set-aside"]).expect(1, "is not drained");
    maintain(&lab, &host, &["--reason", ""]).expect(2, "--reason needs");
    maintain(&lab, &lab.host(""), &["--reason", "x"]).expect(1, "no daemon has ever run");
}

#[test]
fn a_long_repair_is_overdue_only_past_its_end_and_can_be_set_aside() {
    let lab = Lab::new();
    let [host, other] = running(&lab, "");
    maintain(&lab, &host, &["--reason", "board", "--wait"]).expect(0, "safe to power off");
    host.kill();
    lab.set_ready(&host, false);
    maintain(&lab, &host, &["--reason", "board", "--until", "1s"]).expect(0, "board");
    other.logs("free the slot with --set-aside");
    lab.admin(&["status"]).expect(4, "overdue");
    maintain(&lab, &host, &["--set-aside"]).expect(0, "is set aside");
    other.offer(NEW).run(&["check"]);
    other.finishes(1);
    host.cut_power();
    assert!(lab.is_cordoned(host.waits_for("safe to power off")) && lab.holders().is_empty());
    maintain(&lab, &host, &["--done", "--wait"]).expect(0, "is in service");
    lab.is_untouched(host.becomes_idle());
    assert!(lab.record()["excused"].is_null());
}
