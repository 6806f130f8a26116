//! Faults of the host, the network and the admin that must end in neither a wrong reboot nor silence.

use crate::lab::{api::text, host::STATE, *};
use std::{fs, process::Command};

fn shown(lab: &Lab, host: &Host) -> String {
    text(&lab.node(host), "/metadata/annotations/host-upgrader~1status").into()
}

#[test]
fn a_node_reboots_though_every_reply_is_two_seconds_late() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget").network().delay_replies(2.0);
    lab.unprotect("guarded");
    eventually_within(150, "the reboot", || !host.reboots().is_empty());
    host.network().delay_replies(0.0);
    lab.all_upgrade(&[&host]);
}

#[test]
fn a_pause_stops_a_wave_of_evictions() {
    let lab = Lab::private();
    let [mut host, _peer] = lab.hosts("drain.load-balancer-delay = '1h'");
    host.pod_runner = None;
    let spec = json!({ "nodeName": host.name, "containers": [{ "name": "main", "image": "lab" }] });
    for number in 0..200 {
        let metadata = json!({ "name": format!("p{number}"), "labels": { "host-upgrader/drain": "evict" } });
        lab.api.create(&lab.path("", "pods"), json!({ "metadata": metadata, "spec": spec }));
    }
    let is_untouched = |pod: &&Value| pod["metadata"]["deletionTimestamp"].is_null();
    let left = || lab.api.list(&lab.path("", "pods")).iter().filter(is_untouched).count();
    host.upgrade().waits_for("load balancers").network().delay_replies(2.0);
    host.reload("");
    eventually("the first evictions", || left() < 200);
    host.signal(nix::sys::signal::Signal::SIGSTOP);
    let before = left();
    lab.admin(&["pause"]).expect(0, "paused");
    host.signal(nix::sys::signal::Signal::SIGCONT);
    host.logs("Stopping, to retry later");
    // What was on its way cannot be called back, and a watch is as late as any reply.
    assert!(left() >= (before - 64).max(1), "{before} became {}", left());
}

#[test]
fn a_typo_forbids_the_reboot_and_cannot_keep_a_turn_from_being_finished() {
    let lab = Lab::new();
    let host = lab.host("");
    let hook = format!("hooks.after-reboot = 'touch {}/hook-ran'", host.root.display());
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget").configure("drain.timeout = 30");
    lab.unprotect("guarded");
    lab.is_untouched(
        host.logs("Stopping, to retry later").waits_for("that it could start again with").has_not_rebooted(),
    );

    host.configure("kube.kubeconfig = '/etc/kubernets/kubelet.conf'");
    host.waits_for("/etc/kubernets/kubelet.conf does not exist").has_not_rebooted();

    host.set(|machine| machine.stays_down = true).reload(&hook);
    eventually("the shutdown", || host.lock().is_down);
    host.configure("hooks.after-reboot = touch");
    comes_up(&host).logs("Running only to finish");
    eventually("the exit", || host.lock().daemon.as_mut().and_then(|daemon| daemon.exit_code()) == Some(Some(78)));
    lab.is_untouched(&host);
    assert!(lab.holders().is_empty() && host.root.join("hook-ran").exists());
    host.run(&["run"]).expect(78, "straight double quotes");
}

#[test]
fn a_passing_fault_of_the_host_does_not_last_through_an_outage() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.slow_pod(&host, "slow", 9999);
    let table = host.root.join("proc/self/mountinfo");
    fs::create_dir_all(&table).unwrap();
    host.upgrade().waits_for("evicted pods to end");
    lab.api.delete(&lab.pod_path("slow"));
    host.waits_for("mountinfo").network().set(proxy::Network::Refusing);
    host.waits_for("the API server").reload("drain.timeout = '1s'");
    fs::remove_dir(&table).unwrap();
    // Several passes.
    pause(9.0);
    host.reload("");
    host.network().set(proxy::Network::Up);
    assert_eq!(host.finishes(1).history().len(), 1, "it gave way");
}

#[test]
fn a_failed_hook_runs_again_when_a_standalone_host_is_resumed() {
    let host = Host::alone("");
    host.configure(&format!("hooks.after-reboot = 'test -e {}/fixed'", host.root.display()));
    host.upgrade().waits_for("the after-reboot hook exited").write("fixed", "");
    host.run(&["resume"]).expect(0, "resumed");
    host.finishes(1);
}

#[test]
fn a_hook_that_an_earlier_daemon_started_ends_before_the_slot_is_freed() {
    let lab = Lab::new();
    let host = lab.host("");
    host.configure(&format!(
        "hooks.before-drain = 'cd {}; touch began; until [ -e go ]; do sleep 0.1; done'",
        host.root.display()
    ));
    host.upgrade();
    eventually("the hook", || host.root.join("began").exists());
    host.kill();
    lab.admin(&["pause"]);
    fs::remove_file(host.root.join("run/host-upgrader/status.json")).ok();
    host.start().logs("Stopping, to retry later").waits_for("the before-drain hook");
    assert_eq!(lab.holders(), host.name);
    host.write("go", "");
    host.waits_for("the pool is paused");
}

#[test]
fn a_pause_that_has_ended_does_not_void_the_next() {
    let lab = Lab::new();
    let host = lab.host("");
    host.start().becomes_idle();
    for (path, options) in [(lab.lease_path(), vec![]), (node_path(&host), vec!["--node", &host.name])] {
        lab.admin(&[&["pause", "--until", "1s"], &options[..]].concat()).expect(0, "paused until");
        let annotations = || lab.api.get(&path)["metadata"]["annotations"].take();
        eventually("the pause to be removed", || !annotations().to_string().contains("host-upgrader/pause"));
        lab.api.patch(&path, json!({ "metadata": { "annotations": { "host-upgrader/pause": "true" } } }));
    }
    host.offer(NEW).run(&["check"]);
    host.waits_for("this node is paused").run(&["resume", "--node"]);
    host.waits_for("the pool is paused").has_not_rebooted();
}

#[test]
fn a_wrong_clock_neither_skips_the_soak_nor_stretches_it() {
    let library = process::tool("libfaketime").display().to_string();
    for (error, soak) in [("-1h", "30m"), ("+9h", "2s")] {
        let lab = Lab::new();
        let [first, second] = lab.hosts(&format!("rollout.soak = '{soak}'"));
        let faked = [("LD_PRELOAD", library.as_str()), ("FAKETIME", error), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
        goes_down(&first).set(|machine| machine.environment = faked.map(|(name, value)| (name, value.into())).into());
        second.upgrade().waits_for("held by");
        let checked = comes_up(&first).finishes(1).status()["last_check"].clone();
        assert_ne!(checked.as_str().unwrap()[..13], text(&lab.record(), "/proven/0/first")[..13], "the clock is right");
        if soak == "30m" {
            second.waits_for("to soak until").has_not_rebooted();
        } else {
            second.finishes(1);
        }
    }
}

#[test]
fn a_status_that_could_not_be_written_is_written_again() {
    let host = Host::alone(&window_in(6));
    host.start().becomes_idle();
    let status = host.root.join("run/host-upgrader/status.json");
    fs::remove_file(&status).unwrap();
    fs::create_dir(&status).unwrap();
    host.offer(NEW).run(&["check"]);
    host.logs("Cannot write the status").logs("for the window").run(&["status"]).says("status of this node is unknown");
    fs::remove_dir(&status).unwrap();
    host.waits_for("the window");
}

#[test]
fn a_turn_that_cannot_be_saved_as_finished_is_announced_once() {
    let lab = Lab::new();
    let host = lab.host("");
    stops_while_verifying(&host);
    // A mount namespace of its own, in which the directory is read-only even for root.
    let read_only = |arguments: &[&str]| {
        let inner = host.command(arguments);
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", "mount --bind -o ro \"$0\" \"$0\" && exec \"$@\""]);
        command.arg(host.root.join(STATE).parent().unwrap()).arg(inner.get_program()).args(inner.get_args());
        Output::of(command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))))
    };
    lab.set_ready(&host, true);
    read_only(&["doctor"]).expect(1, "cannot be written, so this host will not reboot");
    let announced = [1, 2].map(|_| read_only(&["run", "--once"]).says("Cannot save").stderr.contains("Finished"));
    assert_eq!(announced, [true, false]);
}

#[test]
fn a_typo_in_the_pool_shows_on_the_node_in_its_old_pool() {
    let lab = Lab::new();
    let host = lab.host("");
    host.start().becomes_idle();
    eventually("the Node's status", || shown(&lab, &host).contains("up to date"));
    host.reload("rollout.pool = 'tpyo'");
    eventually("the error", || lab.admin(&["status"]).stdout.contains("tpyo"));
    lab.admin(&["status"]).says("0 of 1 up to date");
}

#[test]
fn a_time_zone_that_cannot_be_read_moves_no_window() {
    let host = Host::alone("");
    let check = || Output::of(host.command(&["config", "--check"]).env("TZ", "Europe/Nowhere"));
    check().expect(0, "so update.schedule is in UTC");
    host.configure(&window_in(0));
    check().expect(78, "time zone cannot be read");
}

#[test]
fn a_sentinel_with_nothing_to_install_the_updates_is_a_fault() {
    let host = Host::alone("update.source = 'sentinel'");
    host.write("etc/os-release", "ID=debian");
    ["usr/bin/apt-get", "var/lib/dpkg/status"].iter().for_each(|file| host.write(file, ""));
    host.run(&["doctor"]).expect(1, "nothing installs updates on this host");
    host.write("etc/apt/apt.conf.d/20auto-upgrades", "APT::Periodic::Unattended-Upgrade \"1\";");
    let wants = host.root.join("etc/systemd/system/timers.target.wants");
    fs::create_dir_all(&wants).unwrap();
    std::os::unix::fs::symlink("/nowhere", wants.join("apt-daily-upgrade.timer")).unwrap();
    host.run(&["doctor"]).expect(0, "apt-daily-upgrade.timer installs the updates");
}
