//! `make test-arm`: the packaged Arm binary under qemu-user.

use crate::lab::{process::project, *};
use std::{fs, os::unix::fs::PermissionsExt};

#[test]
#[ignore = "run by `make test-arm`"]
fn an_arm_host_shares_a_pool_with_two_others() {
    let lab = Lab::new();
    let hosts = lab.hosts::<3>("");
    let binary = project().join("target/foreign/aarch64-unknown-linux-gnu/release/host-upgrader");
    let emulated = hosts[1].root.join("emulated");
    let script =
        format!("#!/bin/sh\nexec /usr/bin/qemu-aarch64 -L /usr/aarch64-linux-gnu '{}' \"$@\"\n", binary.display());
    fs::write(&emulated, script).unwrap();
    fs::set_permissions(&emulated, fs::Permissions::from_mode(0o755)).unwrap();
    hosts[1].set(|machine| machine.binary = Some(emulated));
    for host in &hosts {
        lab.pod(host, &format!("on-{}", host.name), json!({}));
        host.upgrade();
    }
    lab.all_upgrade(&hosts.each_ref());
    assert_eq!(lab.most_out(), 1);
    assert!(api::text(&hosts[1].status(), "/machine_kind").starts_with("aarch64"), "{}", hosts[1].status());
    hosts[1].run(&["status"]).expect(0, "3 of 3 up to date");
}
