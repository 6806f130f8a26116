//! Input past a stated limit is refused by name, counts as no answer, and does no lasting harm.

use crate::lab::{host::STATE, web::Web, *};

const MIB: usize = 1 << 20;

#[test]
fn a_gate_that_says_too_much_is_closed_and_its_command_is_stopped() {
    let (host, web) = (Host::alone(""), Web::answering(200, "x".repeat(16 * MIB + 1)));
    host.configure(&format!("gates.url = '{}'", web.url));
    host.upgrade().waits_for("sent more than 16 MiB");
    host.reload("gates.command = 'head -c 17000000 /dev/zero; exec sleep 600'\ngates.timeout = '1h'");
    host.waits_for("larger than the limit of 16 MiB").has_not_rebooted().reload("");
    host.finishes(1);
}

#[test]
fn a_state_file_that_is_too_large_is_set_aside_whole() {
    let host = Host::alone("");
    host.write(STATE, &" ".repeat(16 * MIB + 1));
    host.upgrade().logs("larger than the limit of 16 MiB; it was set aside").finishes(1);
    let files = std::fs::read_dir(host.root.join(STATE).parent().unwrap()).unwrap();
    assert!(files.flatten().any(|file| file.metadata().unwrap().len() as usize == 16 * MIB + 1));
}

#[test]
fn too_many_drop_ins_are_a_mistake() {
    let host = Host::alone("");
    (1..100).for_each(|number| host.write(&format!("etc/host-upgrader.d/{number}.toml"), ""));
    host.run(&["config", "--check"]).expect(0, "");
    host.write("etc/host-upgrader.d/100.toml", "");
    host.run(&["config", "--check"]).expect(78, "more than 100 files");
}

#[test]
fn credentials_that_are_too_large_are_waited_on() {
    let lab = Lab::new();
    let host = lab.host("");
    let (good, mut chatty) = (host.read(KUBECONFIG), lab.kubeconfig(&host));
    host.write(KUBECONFIG, &(good.clone() + &" ".repeat(4 * MIB)));
    host.upgrade().waits_for("larger than the limit of 4 MiB");
    chatty["users"][0]["user"] =
        json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "yes" } });
    host.write(KUBECONFIG, &chatty.to_string());
    host.waits_for("it printed more than 1 MiB").write(KUBECONFIG, &good);
    lab.all_upgrade(&[&host]);
}

#[test]
fn a_large_list_of_pods_is_read_whole_in_smaller_pages() {
    let lab = Lab::private();
    let [mut host, _peer] = lab.hosts("");
    host.pod_runner = None;
    // JSON spends six bytes on each of these.
    let container = json!({ "name": "main", "image": "lab", "args": ["<".repeat(MIB / 3)] });
    let spec = json!({ "nodeName": host.name, "containers": [container] });
    for number in 0..17 {
        let labels = json!({ "host-upgrader/drain": if number == 9 { "block" } else { "skip" } });
        let metadata = json!({ "name": format!("large-{number}"), "labels": labels });
        lab.api.create(&lab.path("", "pods"), json!({ "metadata": metadata, "spec": spec }));
    }
    // More than fit in the most pages, if each page stayed as small as those must be.
    let spec = json!({ "nodeName": host.name, "containers": [{ "name": "main", "image": "lab" }] });
    for number in 0..410 {
        lab.api
            .create(&lab.path("", "pods"), json!({ "metadata": { "name": format!("small-{number}") }, "spec": spec }));
    }
    host.upgrade().waits_for("/large-9").has_not_rebooted();
}

#[test]
fn a_megabyte_of_mistakes_is_refused_within_little_memory() {
    let host = Host::alone("");
    let keys: String = (0..80_000).map(|number| format!("k{number} = 1\n")).collect();
    for (text, said) in [
        ("=\n".repeat(MIB / 2), "test.toml:1:"),
        ("[".repeat(MIB), "test.toml:1:"),
        (keys, "more than 10000 keys"),
        (format!("window.timezone = '{}'", "a".repeat(MIB - 99)), "too long for a time zone"),
        (format!("{} = 1", "a".repeat(MIB - 99)), "unknown key"),
    ] {
        host.configure(&text);
        let mut capped = std::process::Command::new("prlimit");
        capped.args(["--data=268435456", &host::BINARY, "config", "--check", "--root"]).arg(&host.root);
        Output::of(&mut capped).expect(78, said);
    }
}
