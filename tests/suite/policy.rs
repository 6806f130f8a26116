//! One policy for a pool, and a pool that is named by a label.

use crate::lab::{api::text, *};
use reqwest::Method;

const FREEZE: &str = "[window]\ntimezone = 'UTC'\ndeny = ['2000-01-01..2100-01-01']\n";

fn path(lab: &Lab) -> String {
    format!("/api/v1/namespaces/host-upgrader/configmaps/{}", lab.pool)
}

/// As a GitOps tool that owns the whole object does.
fn sync(lab: &Lab, mut config_map: Value) {
    config_map["metadata"] = json!({ "name": lab.pool });
    if lab.api.attempt(Method::PUT, &path(lab), Some(&config_map)).0 == 404 {
        lab.api.create("/api/v1/namespaces/host-upgrader/configmaps", config_map);
    }
}

fn sync_text(lab: &Lab, policy: &str) {
    sync(lab, json!({ "data": { "policy.toml": policy } }));
}

#[test]
fn a_policy_reaches_every_node_and_each_view_says_so() {
    let lab = Lab::new();
    let hosts = lab.hosts::<2>("rollout.soak = '1s'\ndrain.timeout = '7m'");
    hosts.iter().for_each(|host| _ = host.start().becomes_idle());
    lab.admin(&["policy"]).expect(0, "has no policy");
    lab.set_policy(&format!("{FREEZE}[rollout]\nsoak = '0s'"))
        .expect(0, "+ window.deny = [\"2000-01-01..2100-01-01\"]");
    lab.shows(&["policy"], &format!("2 of 2 nodes ({}, {}) run it", hosts[0].name, hosts[1].name))
        .expect(0, "has policy");
    let shown = hosts[0].run(&["config"]).expect(0, "# from pool policy:5\nsoak = \"0s\"");
    shown.expect(0, "host-upgrader.d/test.toml:2\ntimeout = \"7m\"");
    hosts[0].offer(NEW).run(&["check"]);
    hosts[0].waits_for("the window, which opens").run(&["plan"]).expect(4, "the window");
    lab.admin(&["policy", "unset"]).expect(0, "- window.deny");
    hosts[0].finishes(1).logs("The pool has no policy now");
}

#[test]
fn policy_set_names_every_mistake_and_writes_nothing() {
    let lab = Lab::new();
    let mistakes =
        lab.set_policy("[window]\ndeni = []\n[hooks]\nbefore-drain = 'id'\n[kube]\nproxy = 'http://a/hunter2'");
    let said =
        mistakes.expect(78, ":2: unknown key").says(":4: hooks.before-drain cannot").says(":6: kube.proxy cannot");
    assert!(!said.stderr.contains("hunter2"));
    lab.set_policy(" \n").expect(78, "it is empty");
    lab.set_policy(&"#".repeat(2 << 20)).expect(78, "limit of 64 KiB");
    let (file, host) = (lab.save("policy.toml", FREEZE), lab.host(""));
    lab.admin(&["policy", "set", &file, "--dry-run"]).expect(0, "+ window.deny").says("Nothing was changed");
    Host::alone("").run(&["policy", "set", &file, "--dry-run"]).expect(0, "has no mistakes");
    host.run(&["policy", "set", &file]).expect(1, "a node cannot steer its pool");
    assert_eq!(lab.api.attempt(Method::GET, &path(&lab), None).0, 404);
}

#[test]
fn nothing_wrong_with_a_policy_lifts_its_freeze_and_it_runs_nothing() {
    let lab = Lab::new();
    let [host, new] = lab.hosts("");
    sync_text(&lab, &format!("\u{feff}{}", FREEZE.replace('\n', "\r\n")));
    host.upgrade().waits_for("the window");
    let hook = format!("hooks.before-drain = 'touch {}/pwned'", host.root.display());
    for (config_map, cause) in [
        (json!({ "data": { "policy.toml": FREEZE.replace("deny", "deni") } }), "unknown key"),
        (json!({ "data": { "policy.toml": hook } }), "cannot be set by a pool policy"),
        (json!({ "data": { "policy.toml": "#".repeat(1_000_000) } }), "limit of 64 KiB"),
        (json!({ "data": { "policy.toml": "# rendered\n[window]\n" } }), "sets no key"),
        (json!({ "data": { "policy.yaml": "" } }), "no key policy.toml"),
        (json!({ "binaryData": { "policy.toml": "gIGC" } }), "not UTF-8"),
    ] {
        sync(&lab, config_map);
        host.logs(cause).kill();
        std::fs::remove_file(host.root.join("run/host-upgrader/status.json")).unwrap();
        host.start().waits_for("the window").run(&["status"]).expect(4, cause);
    }
    new.upgrade().waits_for("a pool policy that it can use").run(&["doctor"]).expect(1, "ERROR policy");
    lab.shows(&["policy"], "refuse it and wait: not UTF-8").expect(4, "refuse it and keep");
    assert!(
        lab.api.list("/api/v1/namespaces/default/events?fieldSelector=reason=PolicyRefused").iter().any(|event| text(
            event,
            "/source/host"
        )
            == new.name)
    );
    [&host, &new].iter().for_each(|host| _ = host.has_not_rebooted());
    lab.set_policy("window.deny = []").expect(0, "replaces a policy with a mistake");
    lab.all_upgrade(&[&host, &new]);
    assert!(!host.root.join("pwned").exists());
}

#[test]
fn a_node_cannot_write_what_steers_it_and_one_that_may_no_longer_read_it_waits() {
    let lab = Lab::new();
    let host = lab.host("");
    sync_text(&lab, "rollout.soak = '1s'");
    host.start().logs("Running with pool policy").becomes_idle().kill();
    let agent = |verb: &str, name: &str| {
        let attributes = json!({ "namespace": "host-upgrader", "resource": "configmaps", "verb": verb, "name": name });
        let review = json!({ "spec": { "user": "host-upgrader:agent", "resourceAttributes": attributes } });
        lab.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"] == true
    };
    for name in [lab.pool.clone(), format!("{}.orders", lab.pool)] {
        assert!(
            agent("watch", &name) && !["create", "patch", "update", "delete"].iter().any(|verb| agent(verb, &name))
        );
    }
    let role =
        format!("/apis/rbac.authorization.k8s.io/v1/namespaces/host-upgrader/roles/host-upgrader:pool:{}", lab.pool);
    lab.api.patch(&role, json!({ "rules": lab.api.get(&role)["rules"].as_array().unwrap()[..2] }));
    eventually("the grant to end", || !agent("get", &lab.pool));
    host.offer(NEW).write("run/host-upgrader/check", "");
    host.start().waits_for("may no longer read it").has_not_rebooted();
    lab.api.delete(&role);
    lab.apply_manifest(&[]);
    host.finishes(1);
}

#[test]
fn a_freeze_makes_a_draining_node_give_way() {
    let lab = Lab::new();
    let host = lab.host("");
    lab.protected_pod(&host, "guarded");
    host.upgrade().waits_for("guarded-budget");
    sync_text(&lab, FREEZE);
    host.waits_for("the window").has_not_rebooted();
    lab.is_untouched(&host);
}

#[test]
fn an_emergency_outlasts_a_sync_keeps_the_budget_and_shows_everywhere() {
    let lab = Lab::new();
    let hosts = lab.hosts::<3>("rollout.soak = '1d'\nupdate.min-age = '1d'");
    hosts[0].configure(&format!("metrics.textfile = '{}/metrics'", hosts[0].root.display()));
    sync_text(&lab, FREEZE);
    hosts.iter().for_each(|host| _ = host.start().becomes_idle().offer(NEW));
    lab.protected_pod(&hosts[0], "guarded");
    lab.admin(&["pause"]);
    lab.admin(&["expedite", "--until", "8d", "--reason", "x"]).expect(2, "more than 7d");
    let said =
        lab.admin(&["expedite", "--until", "4h", "--reason", "CVE-1"]).expect(0, "Waived: windows, freeze dates");
    said.says("Kept: pauses").says("no node starts");
    hosts.iter().for_each(|host| _ = host.waits_for("the pool is paused"));
    sync_text(&lab, &format!("{FREEZE}# synced"));
    lab.apply_manifest(&[]);
    lab.admin(&["status"]).says("Paused:").says("Urgent:   the pool is expedited until");
    assert!(hosts[0].read("metrics").contains("reason=\"CVE-1\"}"));
    lab.admin(&["resume"]);
    hosts[0].waits_for("guarded-budget").has_not_rebooted().logs("Starting its turn").logs("(CVE-1)");
    lab.unprotect("guarded");
    lab.all_upgrade(&hosts.each_ref());
    hosts[1].run(&["history"]).expect(0, "(expedited: CVE-1)");
    lab.admin(&["expedite", "--cancel"]).expect(0, "is no longer");
    eventually("its end", || hosts[0].status()["emergency"].is_null());
    lab.admin(&["expedite", "--cancel"]).expect(0, "was not expedited");
}

#[test]
fn a_node_takes_its_pool_from_a_label_and_waits_without_one() {
    let (lab, other) = (Lab::new(), Lab::new());
    let host = lab.host("rollout.pool-label = 'example.com/group'");
    sync_text(&other, FREEZE);
    host.upgrade().waits_for("the label example.com/group").run(&["doctor"]).expect(1, "ERROR pool");
    assert!(lab.node(&host)["metadata"]["labels"]["host-upgrader/pool"].is_null());
    lab.label(&host, "example.com/group", &other.pool);
    host.waits_for("the window")
        .run(&["config"])
        .expect(0, &format!("label example.com/group\npool = \"{}\"", other.pool));
    host.run(&["pause"]).expect(0, &format!("Pool {} is paused", other.pool));
    lab.label(&host, "example.com/group", &lab.pool);
    lab.all_upgrade(&[&host]);
    assert!(other.record()["queue"].is_null());
}
