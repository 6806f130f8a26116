//! Credentials, TLS and watches.

use crate::lab::{
    control_plane::{API, TOKEN_NODES},
    pki::Authority,
    proxy::Network,
    *,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use nix::sys::signal::Signal;
use std::os::unix::fs::PermissionsExt;

fn with_user(lab: &Lab, host: &Host, user: Value) -> String {
    let mut kubeconfig = lab.kubeconfig(host);
    kubeconfig["users"][0]["user"] = user;
    kubeconfig.to_string()
}

#[test]
fn the_kubelets_kubeconfig_is_found_on_every_distribution() {
    let lab = Lab::new();
    let host = lab.host("");
    let (pem, kubeconfig) = (host.read(CERTIFICATE), host.read(KUBECONFIG));
    let inline = BASE64_STANDARD.encode(pem.trim_end());
    std::fs::remove_file(host.root.join(KUBECONFIG)).unwrap();
    for (place, contents) in [
        ("var/lib/rancher/k3s/agent/kubelet.kubeconfig", &kubeconfig),
        ("var/lib/rancher/rke2/agent/kubelet.kubeconfig", &kubeconfig),
        ("var/lib/k0s/kubelet.conf", &kubeconfig),
        ("run/k0s/nllb/kubeconfig.yaml", &kubeconfig),
        ("var/snap/microk8s/current/credentials/kubelet.config", &kubeconfig),
        (KUBECONFIG, &with_user(&lab, &host, json!({ "client-certificate-data": inline, "client-key-data": inline }))),
    ] {
        host.write(place, contents);
        assert!(
            host.run(&["doctor"])
                .says(place)
                .says("ok    lease")
                .stdout
                .contains(&format!("system:node:{}", host.name))
        );
        std::fs::remove_file(host.root.join(place)).unwrap();
    }
    // OpenShift, with paths relative to the file.
    host.write(KUBECONFIG, "kind: KubeletConfiguration\n");
    let relative = "pki/kubelet-client-current.pem";
    host.write(
        "var/lib/kubelet/kubeconfig",
        &with_user(&lab, &host, json!({ "client-certificate": relative, "client-key": relative })),
    );
    host.run(&["doctor"]).says("var/lib/kubelet/kubeconfig").says("ok    lease");
}

#[test]
fn a_kubeconfig_is_waited_for_and_only_a_nodes_will_do() {
    let lab = Lab::new();
    let host = lab.host("");
    let kubeconfig = host.read(KUBECONFIG);
    std::fs::remove_file(host.root.join(KUBECONFIG)).unwrap();
    host.upgrade().waits_for("no kubeconfig is in any usual place");
    host.write(KUBECONFIG, "users:\n- user: {token: [hunter2}\n");
    host.waits_for("not a kubeconfig: see line 2");
    host.write(KUBECONFIG, &std::fs::read_to_string(lab.plane.file("admin.kubeconfig")).unwrap());
    host.waits_for("those of admin, not of a node").write(KUBECONFIG, &kubeconfig);
    lab.all_upgrade(&[&host]);
    assert!(!host.log().contains("hunter2"));
}

#[test]
fn a_lasting_401_is_reported_with_its_mend_and_a_rotation_needs_no_restart() {
    let lab = Lab::new();
    let host = lab.host("");
    host.write(CERTIFICATE, &Authority::new().issue_to_node(&host.name));
    host.upgrade().waits_for("the credentials are expired or from another cluster");
    host.write(CERTIFICATE, &lab.plane.authority.issue_to_node(&host.name));
    lab.all_upgrade(&[&host]);
}

#[test]
fn the_last_good_credentials_bridge_the_gap_of_a_rotation() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget");
    std::fs::remove_file(host.root.join(CERTIFICATE)).unwrap();
    host.network().set(Network::Refusing);
    host.waits_for("the API server").network().set(Network::Up);
    lab.unprotect("guarded");
    eventually("the reboot", || host.reboots().len() == 1);
}

#[test]
fn a_lasting_403_is_reported_with_its_mend_while_the_daemon_keeps_trying() {
    let lab = Lab::new();
    let host = lab.host("");
    let bindings = "/apis/rbac.authorization.k8s.io/v1/namespaces/host-upgrader/rolebindings";
    lab.api.delete(&format!("{bindings}/host-upgrader:pool:{}", lab.pool));
    eventually("the grant to lapse", || host.run(&["doctor"]).stdout.contains("ERROR lease"));
    host.upgrade().waits_for("host-upgrader manifest").waits_for("| kubectl apply -f -").has_not_rebooted();
    lab.apply_manifest(&[]);
    lab.all_upgrade(&[&host]);
}

#[test]
fn the_first_reads_and_watches_share_one_connection() {
    let lab = Lab::new();
    let host = lab.host("");
    host.start().becomes_idle();
    eventually("both watches", || lab.plane.audit(&host.name).iter().filter(|it| it["verb"] == "watch").count() >= 2);
    assert_eq!(host.network().tap.connections.load(std::sync::atomic::Ordering::Relaxed), 1);
}

/// reqwest retires a connection after 90 s without a new request, even while a watch runs on it.
#[test]
fn a_quiet_node_keeps_its_one_connection() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.admin(&["pause"]);
    host.start().becomes_idle();
    pause(100.0);
    let requests = lab.plane.audit(&host.name).len();
    host.offer(NEW).call_engine("AttemptUpdate");
    eventually("another request", || lab.plane.audit(&host.name).len() > requests);
    assert_eq!(host.network().tap.connections.load(std::sync::atomic::Ordering::Relaxed), 1);
}

#[test]
fn token_and_exec_users_work_and_their_secrets_are_never_shown() {
    let lab = Lab::new();
    let [by_token, by_plugin] = TOKEN_NODES.map(|name| lab.host_named(name, ""));
    by_token.write("token", "secret-of-token-node\n");
    by_token.write(KUBECONFIG, &with_user(&lab, &by_token, json!({ "tokenFile": by_token.root.join("token") })));
    let script = "#!/bin/sh\ncase \"$NOTIFY_SOCKET$KUBERNETES_EXEC_INFO\" in '{'*v1beta1*) ;; *) exit 1;; esac\ncat \"$1/$FILE\"\n";
    by_plugin.write("etc/kubernetes/plugin", script);
    std::fs::set_permissions(by_plugin.root.join("etc/kubernetes/plugin"), PermissionsExt::from_mode(0o755)).unwrap();
    let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "./plugin",
                       "args": [by_plugin.root], "env": [{ "name": "FILE", "value": "credential" }] });
    by_plugin.write(KUBECONFIG, &with_user(&lab, &by_plugin, json!({ "exec": exec })));
    by_plugin.write("credential", "secret-of-nobody");
    by_plugin.upgrade().waits_for("it printed no ExecCredential");
    by_plugin.write("credential", &json!({ "status": { "token": "secret-of-nobody" } }).to_string());
    by_plugin.waits_for("401");
    by_plugin.write("credential", &json!({ "status": { "token": "secret-of-exec-node" } }).to_string());
    lab.all_upgrade(&[by_token.upgrade(), &by_plugin]);
    assert!(!(by_token.log() + &by_plugin.log()).contains("secret-of"));
}

#[test]
fn the_server_must_be_the_one_the_kubeconfig_names() {
    let lab = Lab::new();
    let host = lab.host("");
    let doctor_with = |key: &str, value: Value| {
        let mut kubeconfig = lab.kubeconfig(&host);
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        cluster["server"] = json!(format!("https://localhost:{}", host.network().port));
        cluster[key] = value;
        host.write(KUBECONFIG, &kubeconfig.to_string());
        host.run(&["doctor"])
    };
    doctor_with("tls-server-name", json!("")).expect(1, "not valid for name \"localhost\"");
    doctor_with("tls-server-name", json!("kubernetes")).says("ok    lease");
    doctor_with("certificate-authority-data", json!(BASE64_STANDARD.encode(Authority::new().pem())))
        .expect(1, "invalid peer certificate");
    doctor_with("insecure-skip-tls-verify", json!(true)).expect(1, "not supported");
}

#[test]
fn only_an_explicit_proxy_is_used() {
    let lab = Lab::new();
    let (host, proxy) = (lab.host(""), web::Web::tunnelling());
    Output::of(host.command(&["doctor"]).env("HTTPS_PROXY", &proxy.url).env("ALL_PROXY", &proxy.url))
        .says("ok    lease");
    assert!(proxy.requests().is_empty());
    host.configure(&format!("kube.proxy = '{}'", proxy.url.replace("//", "//user:hunter2@")));
    assert!(!host.run(&["config"]).stdout.contains("hunter2"));
    lab.all_upgrade(&[host.upgrade()]);
    assert!(proxy.requests()[0].0.starts_with(&format!("CONNECT 127.0.0.1:{}", host.network().port)));
}

#[test]
fn a_watch_survives_a_graceful_shutdown_and_sees_an_etcd_rollback() {
    let lab = Lab::private();
    let [host, _peer] = lab.hosts("");
    lab.admin(&["pause", "--reason", "first"]);
    lab.plane.snapshot();
    lab.admin(&["pause", "--reason", "second"]);
    host.upgrade().waits_for("(second)");
    lab.plane.signal(API, Signal::SIGTERM);
    pause(2.0);
    lab.plane.restore();
    host.waits_for("(first)");
    lab.admin(&["resume"]);
    lab.all_upgrade(&[&host]);
}

#[test]
fn a_cluster_that_forbids_impersonation_and_every_optional_grant_still_upgrades() {
    let plane = std::sync::Arc::new(control_plane::ControlPlane::start().with_controllers());
    let lab = Lab::on(plane, &["--without", "impersonation,budgets,workloads,control-plane"]);
    let agent = lab.plane.credentials("host-upgrader:agent", "nobody");
    let [first, second] = lab.hosts(&format!("kube.agent-kubeconfig = '{}'", agent.display()));
    for host in [&first, &second] {
        lab.label(host, "node-role.kubernetes.io/control-plane", "");
    }
    lab.workload("deployments", "web", 2, json!({}));
    lab.budget("web", 1);
    assert_eq!(first.run(&["doctor"]).expect(0, "").stdout.matches("not permitted").count(), 2);
    lab.all_upgrade(&[first.upgrade(), second.upgrade()]);
    lab.every_request(|request| request["impersonatedUser"].is_null());
}

#[test]
fn a_status_write_that_stalls_is_an_outage_and_uses_up_no_deadline() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    let is_shown = || lab.node(&host).to_string().contains("evictions to be accepted");
    // The stage's clock is saved once it has stood still for 30 s.
    let clock = || serde_json::from_str::<Value>(&host.read(host::STATE)).unwrap()["hold"]["clock"]["secs"].as_u64();
    // Just after a write, the next is the only request that is due within seconds.
    host.upgrade().waits_for("evictions to be accepted");
    eventually("the status", is_shown);
    lab.annotate(&host, "host-upgrader/status", "stale");
    pause(0.3);
    host.network().set(Network::BlackHole);
    let before = clock().unwrap();
    // Of this, the stalled write is the first 10 s.
    pause(34.0);
    host.waits_for("the API server").network().set(Network::Up);
    eventually("the clock to be moved by the whole outage", || clock().unwrap() >= before + 30);
    eventually("the status to be back", is_shown);
    lab.unprotect("guarded");
    assert_eq!(host.finishes(1).history().len(), 1, "it gave way");
}

#[test]
fn a_wait_keeps_its_start_through_an_outage_so_the_node_is_not_written_again() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.admin(&["pause"]);
    let shown = || lab.node(&host)["metadata"]["annotations"]["host-upgrader/status"].to_string();
    host.upgrade().waits_for("paused");
    eventually("the status", || shown().contains("paused"));
    let (before, since) = (shown(), host.status()["waiting"]["since"].clone());
    host.network().set(Network::Refusing);
    host.waits_for("the API server").network().set(Network::Up);
    assert_eq!(host.waits_for("paused").status()["waiting"]["since"], since);
    pause(3.0);
    assert_eq!(shown(), before);
}
