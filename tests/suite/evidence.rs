//! The judge, the soak and the watch, on hosts whose `/sys` and `/proc` are laid out as a kernel does.

use crate::{
    audit::events,
    lab::{web::Web, *},
};
use std::os::unix::fs::symlink;

const CARD: &str = "sys/bus/pci/devices/0000:00:03.0";

fn add_card(host: &Host, driver: &str) {
    host.write(&format!("{CARD}/class"), "0x020000\n");
    host.write("sys/class/net/eth0/carrier", "1\n");
    host.write("proc/cpuinfo", "processor\t: 0\nvendor_id\t: AuthenticAMD\n");
    symlink(format!("../../drivers/{driver}"), host.root.join(CARD).join("driver")).unwrap();
    symlink(host.root.join(CARD), host.root.join("sys/class/net/eth0/device")).unwrap();
}

fn crash(lab: &Lab, host: &Host) {
    host.cut_power();
    eventually("the kubelet", || lab.node(host)["status"]["nodeInfo"]["bootID"] == host.boot_id());
    host.becomes_idle();
}

#[test]
fn a_first_node_that_keeps_crashing_in_its_soak_bans_the_version_and_every_view_has_the_panic() {
    let (lab, webhook) = (Lab::new(), Web::answering(200, ""));
    let [first, second] = lab.hosts(&format!("rollout.soak = '1h'\nnotify.webhooks = ['{}']", webhook.url));
    first.upgrade().finishes(1);
    second.upgrade().waits_for("to soak until");
    let words = "<4>[ 91.2] RIP: 0010:bnxt_poll\n<0>[ 91.3] Kernel panic - not syncing: Fatal exception\n";
    first.write("var/lib/systemd/pstore/1798761600/001/dmesg.txt", words);
    crash(&lab, &first);
    let trouble = "it has rebooted by itself: Kernel panic - not syncing: Fatal exception";
    second.waits_for(&format!("it began again on {}: {trouble}", first.name));
    lab.shows(&["status"], &format!("trouble on {}: {trouble}", first.name));
    second.run(&["plan"]).expect(4, trouble);
    (0..2).for_each(|_| crash(&lab, &first));
    second.waits_for(&format!("{NEW} failed on {} (in its soak, trouble kept coming back: {trouble})", first.name));
    eventually("the webhook", || events(&webhook, "SoakFailed").iter().any(|it| it.to_string().contains(trouble)));
    eventually("the Event", || {
        let events = lab.api.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={}", first.name));
        events.iter().any(|event| event["reason"] == "SoakFailed")
    });
    assert_eq!((second.reboots().len(), &lab.record()["halt"]), (0, &Value::Null));
}

#[test]
fn each_kind_has_a_first_node_and_a_link_that_stays_down_costs_only_that_one() {
    let lab = Lab::new();
    let hosts = lab.hosts::<4>("rollout.max-unavailable = 4\nrollout.soak = '1h'\nhealth.timeout = '8s'");
    hosts.iter().zip(["ixgbe", "ixgbe", "bnxt_en", "bnxt_en"]).for_each(|(host, driver)| add_card(host, driver));
    hosts[0].upgrade().finishes(1);
    hosts[1].upgrade().waits_for("to soak until");
    goes_down(&hosts[2]).write("sys/class/net/eth0/carrier", "0\n");
    hosts[3].upgrade().waits_for("the first node on an update goes alone");
    comes_up(&hosts[2]).waits_for("not healthy after").waits_for("the link of eth0 is down");
    lab.shows(&["status"], "AuthenticAMD bnxt_en (2)").says("AuthenticAMD ixgbe (2)");
    lab.admin(&["resume"]);
    hosts[3].waits_for("failed on").has_not_rebooted();
}

#[test]
fn devices_that_are_gone_from_the_resource_slices_hold_verification() {
    let lab = Lab::on(control_plane::ControlPlane::start_version(Some("1.34.3")).into(), &[]);
    let host = lab.host("");
    let slices = "/apis/resource.k8s.io/v1/resourceslices";
    let pool = json!({ "name": "gpus", "generation": 1, "resourceSliceCount": 1 });
    let devices = json!([{ "name": "gpu-0" }, { "name": "gpu-1" }]);
    let spec = json!({ "driver": "gpu.example.com", "nodeName": host.name, "pool": pool, "devices": devices });
    lab.api.create(slices, json!({ "metadata": { "name": "gpus" }, "spec": spec }));
    goes_down(&host);
    lab.api.patch(&format!("{slices}/gpus"), json!({ "spec": { "devices": [{ "name": "gpu-0" }] } }));
    comes_up(&host).waits_for("1 of 2 devices of gpu.example.com");
    lab.api.patch(&format!("{slices}/gpus"), json!({ "spec": { "devices": devices } }));
    host.finishes(1);
}

#[test]
fn crashes_that_follow_a_round_hold_it_and_an_admins_reboots_do_not() {
    let (lab, webhook) = (Lab::new(), Web::answering(200, ""));
    let hosts = lab.hosts::<4>(&format!("notify.webhooks = ['{}']", webhook.url));
    // A daemon that has just started may count the pool before its own Node has the pool's label.
    hosts.iter().for_each(|host| _ = host.start().becomes_idle());
    lab.shows(&["status"], "4 of 4 up to date");
    for host in &hosts[..3] {
        host.offer(NEW).run(&["check"]);
        host.finishes(1);
    }
    hosts[2].reboot_by_hand();
    hosts[2].becomes_idle();
    hosts[..2].iter().for_each(|host| crash(&lab, host));
    let evidence = format!("held: 2 of 3 nodes with {NEW} have had trouble, and 0 of 1 without it");
    eventually_within(90, "the halt", || lab.record()["halt"].to_string().contains(&evidence));
    hosts[3].offer(NEW).run(&["check"]);
    hosts[3].waits_for(&evidence).has_not_rebooted();
    lab.admin(&["export"]).expect(4, "nothing is exported");
    eventually("the webhook", || events(&webhook, "RoundHeld").len() == 1);
    lab.admin(&["resume"]);
    hosts[3].finishes(1);
}

#[test]
fn a_healthy_node_on_watch_asks_nothing_of_the_api() {
    let lab = Lab::new();
    let host = lab.host("");
    host.upgrade().finishes(1);
    lab.shows(&["status"], "1 of 1 up to date");
    pause(5.0);
    let mark = lab.plane.audit_mark();
    pause(35.0);
    assert!(host.read(host::STATE).contains("\"watch\""));
    assert_eq!(without_log_of_fixes(lab.plane.audit_since(mark, &host.name)), Vec::<Value>::new());
}

#[test]
fn a_single_run_stays_until_its_soak_has_a_verdict() {
    let lab = Lab::new();
    let host = lab.host("rollout.soak = '4s'");
    host.offer(NEW).run(&["run", "--once"]).expect(5, "");
    eventually("the boot", || {
        host.version() == NEW && lab.node(&host)["status"]["nodeInfo"]["bootID"] == host.boot_id()
    });
    host.run(&["run", "--once"]).expect(0, "");
    assert_eq!(lab.record()["proven"][0]["soaks"][0]["passed"], true);
}
