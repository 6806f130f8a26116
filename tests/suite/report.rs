//! The whole fleet from a laptop: who is behind, who is silent, and when it ends.

use crate::lab::{api::text, *};
use jiff::Timestamp;
use std::process::Command;

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

fn states(report: &Value) -> Vec<String> {
    report["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| format!("{} {}", text(node, "/name"), text(node, "/state")))
        .collect()
}

/// One node in each state, in two pools. The packages are put there, since the guests test the package managers.
fn mixed_fleet() -> (Lab, Lab, [Host; 5]) {
    let lab = Lab::private();
    let gpu = Lab::named("gpu", lab.plane.clone(), &[]);
    let [current, behind, silent, unmanaged] =
        ["current", "behind", "silent", "unmanaged"].map(|name| lab.host_named(name, ""));
    let failing = gpu.host_named("failing", "");
    behind.configure(&window_in(6));
    behind.upgrade().waits_for("the window");
    failing.set(|machine| machine.update_server_fails = true).start();
    [&current, &silent].iter().for_each(|host| _ = host.start().becomes_idle());
    lab.shows(&["status"], "2 of 3 up to date, and 1 without a daemon");
    gpu.shows(&["status"], "Failing:  failing");
    [&current, &silent, &behind].iter().for_each(|host| host.kill());
    lab.edit_details(&silent, |details| details["written"] = json!(LONG_AGO));
    lab.edit_details(&current, |details| details["packages"] = json!([]));
    let package = |name, held: Value, cves: Value| json!({ "name": name, "version": "2", "since": LONG_AGO, "held": held, "cves": cves });
    let packages = [
        package("openssl", json!(null), json!(["CVE-2027-0001"])),
        package("containerd", json!("exclude"), json!(null)),
    ];
    lab.edit_details(&behind, |details| details["packages"] = json!(packages));
    lab.annotate(&behind, "host-upgrader/running", "=1+1;@x \"<img src=x onerror=document.title='owned'>\u{1b}[2J");
    (lab, gpu, [current, behind, silent, unmanaged, failing])
}

#[test]
fn every_node_of_every_pool_is_reported_and_ignorance_is_never_good_news() {
    let (lab, gpu, [.., silent, unmanaged, _failing]) = mixed_fleet();
    let report = |options: &[&str]| lab.person("admin", &[&["report"], options].concat());
    let all = ["failing failing", "silent silent", "unmanaged unmanaged", "behind behind", "current current"];
    assert_eq!(states(&report(&["-o", "json"]).expect(4, "").json()), all);
    report(&[])
        .expect(4, "5 Nodes: 1 current, 1 behind, 1 failing, 1 silent, 1 unmanaged")
        .says("openssl; held back: containerd");
    lab.admin(&["status"])
        .expect(4, "1 of 3 up to date")
        .says("Silent:   silent")
        .says("Absent:   unmanaged")
        .says("no date: silent: silent");
    assert!(gpu.admin(&["report", "--json"]).json()["nodes"][0]["since"].is_string());

    for (question, answer) in
        [(["--cve", "cve-2027-0001"], "lacks openssl 2"), (["--package", "contain*"], "lacks containerd 2")]
    {
        let shown =
            report(&question).expect(4, answer).says("unknown: its daemon is silent").says("unknown: it has no daemon");
        assert!(!shown.says("1 lack the fix, and for 3 that is unknown").stdout.contains("\ncurrent"));
    }
    report(&["--cve", "CVE-2027-0002"]).expect(4, "unknown: it lacks packages whose CVE ids are unknown");
    report(&["--cve", "CVE-2027-0002", "-l", "kubernetes.io/hostname=current"])
        .expect(0, "their sources do not offer it yet");
    report(&["--cve", "2027"]).expect(2, "write it as CVE-2027-0001");
    report(&["--csv"])
        .says(",\"'=1+1;'@x \"\"<img")
        .says("openssl 2 (since 2020-01-01),containerd 2 (exclude since 2020-01-01)");
    let page = report(&["--html"]).stdout;
    assert!(page.contains("&lt;img") && !page.contains("<img") && !page.contains('\u{1b}') && !page.contains("http:"));

    lab.admin(&["reboot", "--node", "silent"]).expect(0, "no daemon is running there");
    lab.admin(&["check", "--node", "silent"]).expect(3, "is silent");
    lab.admin(&["reboot", "--node", "silent", "--cancel"]);
    silent.start();
    lab.label(&unmanaged, "host-upgrader/ignore", "true");
    eventually("its sign of life", || report(&["-l", &format!("lab={}", lab.pool)]).code == 0);
}

#[test]
fn the_time_to_patch_is_logged_in_a_few_writes_and_outlives_the_nodes() {
    let lab = Lab::private();
    let hosts = lab.hosts::<3>("");
    let log =
        || lab.api.get(&format!("/api/v1/namespaces/host-upgrader/configmaps/{}.fixes.log", lab.pool)).to_string();
    lab.admin(&["pause", "--node", &hosts[2].name]);
    hosts.iter().for_each(|host| _ = host.upgrade());
    hosts[..2].iter().for_each(|host| _ = host.finishes(1));
    let open = lab.shows(&["report", "--since", "90d", "--json"], &format!("\"nodes\":[\"{}\"]", hosts[2].name));
    assert!(open.json()["fixes"][0]["fixed"].is_null() && log().contains("open-"));
    lab.admin(&["resume", "--node", &hosts[2].name]);
    eventually("the log to close it", || log().contains("fixed-") && !log().contains("open-"));
    for host in &hosts {
        host.kill();
        lab.api.delete(&format!("/api/v1/nodes/{}", host.name));
    }
    let report = |options: &[&str]| lab.person("admin", &[&["report", "--since", "400d"], options].concat());
    report(&["--within", "1d"])
        .expect(0, &format!("OS image {NEW}"))
        .says("begins on")
        .says("updates without known CVE ids: 1");
    let late = report(&["--within", "1ms", "--json"]).expect(4, "").json();
    assert!(
        late["fixes"][0]["late"] == true && late["fixes"][0]["fixed"].is_string() && late["pools"][0]["fixed"] == 1
    );
    report(&["--csv"]).says("cve,severity,pool,packages,first_seen,fixed,days,late,nodes,unknown_nodes\r\n,,");
    lab.person("admin", &["report", "--since", "2y"]).expect(2, "not a unit of time");
    lab.person("admin", &["report", "--since", "401d"]).expect(2, "at most \"400d\"");
}

#[test]
fn a_running_daemon_renews_its_sign_of_life_when_that_is_due() {
    let lab = Lab::new();
    let host = lab.host("");
    host.start().becomes_idle();
    lab.shows(&["status", "--node", &host.name], "up to date");
    lab.edit_details(&host, |details| details["written"] = json!(LONG_AGO));
    eventually("a new one", || lab.admin(&["status", "--node", &host.name, "--json"]).json()["state"] == "current");
}

#[test]
fn failing_checks_are_told_once_and_can_be_tried_again_from_a_laptop() {
    let (lab, webhook) = (Lab::new(), web::Web::answering(200, ""));
    let host = lab.host(&format!("notify.webhooks = ['{}']", webhook.url));
    host.set(|machine| machine.update_server_fails = true).start();
    let told = || webhook.requests().iter().filter(|(_, body)| body.contains("\"ChecksFailing\"")).count();
    lab.shows(&["status"], "Failing:").expect(4, "");
    for checks in 2..=4 {
        lab.admin(&["check", "--node", &host.name]).expect(0, "will check now");
        eventually("the check", || host.calls("AttemptUpdate") >= checks && host.status()["phase"] == "idle");
    }
    host.set(|machine| machine.update_server_fails = false);
    lab.admin(&["check", "--node", &host.name]);
    lab.shows(&["status"], "1 of 1 up to date").expect(0, "");
    assert_eq!(told(), 1);
}

#[test]
fn the_end_is_given_once_turns_are_measured_and_a_cause_in_its_place_while_there_is_none() {
    let lab = Lab::new();
    let hosts = lab.hosts::<4>("");
    lab.admin(&["pause"]);
    hosts.iter().for_each(|host| _ = host.set(|machine| machine.stays_down = true).upgrade());
    assert!(
        lab.shows(&["status", "--json"], "\"finishes_unknown\":\"the pool is paused\"").json()["pool"]["finishes"]
            .is_null()
    );
    eventually("the queue", || lab.record()["queue"].as_array().is_some_and(|queue| queue.len() == 4));
    lab.admin(&["resume"]);
    lab.shows(&["status"], "no date: no turn has been measured yet");
    let holder = || hosts.iter().find(|host| host.lock().is_down);
    eventually("the first", || holder().is_some());
    comes_up(holder().unwrap()).finishes(1);
    lab.shows(&["status"], "Finishes: in about");
    lab.admin(&["pause", "--until", "2d"]);
    let end: Timestamp = text(&lab.admin(&["status", "--json"]).json(), "/pool/finishes").parse().unwrap();
    let until: Timestamp = text(&lab.admin(&["status", "--json"]).json(), "/pool/pause/until").parse().unwrap();
    assert!(until < end && end < until + jiff::SignedDuration::from_hours(1), "{end}");
}

#[test]
fn rows_stay_short_and_a_reason_is_given_once() {
    let lab = Lab::new();
    let hosts = lab.hosts::<3>(&window_in(6));
    hosts.iter().for_each(|host| _ = host.upgrade().waits_for("the window"));
    eventually("every Node to show it", || {
        hosts.iter().all(|host| lab.node(host).to_string().contains("for the window"))
    });
    let shown = lab.shows(&["status"], "waiting (3)").says("[1] waiting for the window").stdout;
    let rows: Vec<_> = shown.lines().filter(|line| line.starts_with(&lab.pool)).collect();
    assert!(rows.len() == 3 && rows.iter().all(|row| row.len() < 80 && row.ends_with("s [1]")), "{shown}");
    let only = lab.admin(&["status", "-l", &format!("kubernetes.io/hostname={}", hosts[1].name)]).stdout;
    assert_eq!(only.lines().filter(|line| line.starts_with(&lab.pool)).count(), 1);
    for command in ["status", "pause"] {
        let mistyped = lab.person("admin", &[command, "--pool", "pol"]);
        assert!(
            mistyped.stderr.contains("there is no pool pol, only ") && mistyped.stderr.contains(&lab.pool),
            "{}",
            mistyped.stderr
        );
    }
}

#[test]
#[ignore = "run by `make test-page`"]
fn the_page_sorts_and_filters_in_a_real_browser() {
    let (lab, _gpu, _hosts) = mixed_fleet();
    let visit = "<script>
        const seen = [], names = () => seen.push([...body.rows].filter(row => !row.hidden).map(row => row.cells[0].textContent).join());
        const set = (field, value) => { field.value = value; field.dispatchEvent(new Event('input')); names(); };
        headers[0].firstChild.click(); names(); headers[0].firstChild.click(); names();
        set(filter, 'CVE-2027-0001'); set(filter, ''); set(state, 'silent');
        seen.push(count.value, document.querySelector('h1').textContent, document.documentElement.scrollWidth <= 1280, document.title);
        document.body.textContent = seen.join('|');</script>";
    let page = lab.save("page.html", &lab.person("admin", &["report", "--html"]).stdout.replace("</html>", visit));
    browse(&lab, &page, &["--window-size=1280,900", "--dump-dom"])
        .expect(0, "behind,current,failing,silent,unmanaged|unmanaged,silent,failing,current,behind|behind|")
        .says("|silent|1 of 5 shown|1 of 5 nodes is up to date, 3 need an admin, and the oldest open fix has waited ")
        .says(" days.|true|Operating system updates");
}

fn browse(lab: &Lab, page: &str, options: &[&str]) -> Output {
    let mut browser = Command::new("unshare");
    browser.args(["--map-root-user", "--net", "chromium", "--headless", "--no-sandbox"]).args(options);
    browser.arg(format!("--user-data-dir={}", lab.plane.file("browser").display())).arg(format!("file://{page}"));
    Output::of(&mut browser)
}

/// The fixes are made up.
#[test]
#[ignore = "run by `make picture`"]
fn picture() {
    let lab = Lab::named("production", std::sync::Arc::new(control_plane::ControlPlane::start()), &[]);
    let hosts = ["worker-1", "worker-2", "worker-3"].map(|name| lab.host_named(name, ""));
    hosts[2].configure(&window_in(6));
    hosts[..2].iter().for_each(|host| _ = host.upgrade().finishes(1));
    hosts[2].upgrade().waits_for("the window");
    lab.shows(&["status"], "2 of 3 up to date");
    hosts.iter().for_each(Host::kill);
    #[expect(clippy::disallowed_methods)]
    let ago = |hours: i64| Timestamp::now() - jiff::SignedDuration::from_hours(hours);
    let lacks = |name, id, severity, hours| json!({ "name": name, "version": "2", "since": ago(hours), "cves": [id], "severity": severity });
    let lacking = [lacks("openssl", "CVE-2026-9001", "important", 55), lacks("curl", "CVE-2026-9002", "moderate", 20)];
    lab.edit_details(&hosts[2], |details| {
        (details["packages"], details["release_found"]) = (json!(lacking), json!(null))
    });
    let path = "/api/v1/namespaces/host-upgrader/configmaps/production.fixes.log";
    lab.api.patch(path, json!({ "data": null }));
    let mut log = json!({ "span": json!({ "version": 1, "began": ago(2400) }).to_string() });
    for (week, hours) in [70, 40, 52, 130, 60, 45, 30, 38, 26, 33, 22, 28].into_iter().enumerate() {
        let fixed = 168 * (12 - week as i64) - 100;
        let fix = json!({ "version": 1, "source": "glibc", "number": week.to_string(), "packages": ["glibc"], "cves": [format!("CVE-2026-{}", 8000 + week)], "seen": ago(fixed + hours), "fixed": ago(fixed) });
        log[format!("fixed-{}-{week}", ago(fixed).as_second())] = json!(fix.to_string());
    }
    lab.api.patch(path, json!({ "data": log }));
    let page = lab.save("page.html", &lab.admin(&["report", "--html", "--since", "84d", "--within", "7d"]).stdout);
    let file = process::project().join("docs/report.png");
    browse(&lab, &page, &["--window-size=1280,1030", "--hide-scrollbars", &format!("--screenshot={}", file.display())])
        .expect(0, "");
}
