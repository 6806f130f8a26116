//! What we rely on in each updater. Every scenario runs on the stand-in in `make test`, and on the real program in
//! `make test-updaters`, so that the two cannot drift apart.

/// Makes two tests of each generic function.
macro_rules! on_both {
    ($stand_in:ty, $real:ty: $($scenario:ident),+ $(,)?) => {
        mod stand_in {
            $(#[test]
            fn $scenario() {
                super::$scenario::<$stand_in>();
            })+
        }

        mod real {
            $(#[test]
            #[ignore = "run by `make test-updaters`"]
            fn $scenario() {
                super::$scenario::<$real>();
            })+
        }
    };
}

mod bootc;
mod engine;
mod graph;
mod ostree;

use crate::lab::*;

/// The target and the result of each turn.
fn turns(host: &impl AnyHost) -> Vec<String> {
    let text = |entry: &Value, key: &str| entry[key].as_str().unwrap().to_owned();
    host.history().iter().map(|entry| format!("{} {}", text(entry, "target"), text(entry, "result"))).collect()
}

/// Also when the daemon has only just been started.
#[track_caller]
fn asks_for_a_check(host: &impl AnyHost) {
    eventually("the daemon", || host.run(&["check"]).code == 0);
}

/// Asks for a check, and returns once it has ended well.
#[track_caller]
fn checks(host: &impl AnyHost) {
    let last = || serde_json::from_str::<Value>(&host.read(host::STATE)).unwrap()["last_look"].clone();
    let before = last();
    asks_for_a_check(host);
    eventually("the check", || last() != before && !last().is_null());
}

/// Returns once `status` reports a failing check with these words.
#[track_caller]
fn fails_with(host: &impl AnyHost, words: &str) {
    let has_failed = || host.status()["check_error"].as_str().is_some_and(|error| error.contains(words));
    eventually(&format!("the check to fail with {words:?}"), has_failed);
}

/// Three hosts take the good release one at a time, each without its pod. Then the bad one stops at the first.
fn pool_takes_a_good_release_and_not_a_bad_one<H: AnyHost>(lab: &Lab, hosts: &[H; 3], publish: [&dyn Fn(); 2]) {
    for (number, host) in hosts.iter().enumerate() {
        lab.pod(host, &format!("web{number}"), json!({}));
        host.start().becomes_idle();
    }
    publish[0]();
    hosts.iter().for_each(|host| drop(host.run(&["check"]).expect(0, "")));
    lab.all_upgrade(&hosts.each_ref());
    let audit = lab.plane.audit(&format!("{}-", lab.pool));
    for number in 0..3 {
        let eviction = format!("/pods/web{number}/eviction");
        assert!(audit.iter().any(|request| api::text(request, "/requestURI").contains(&eviction)), "{eviction}");
    }

    publish[1]();
    hosts.iter().for_each(|host| drop(host.run(&["check"]).expect(0, "")));
    hosts.iter().for_each(|host| _ = host.waits_for("failed on"));
    let mut reboots = hosts.each_ref().map(|host| host.reboots().len());
    reboots.sort_unstable();
    assert_eq!((reboots, lab.most_out()), ([1, 1, 2], 1));
    for host in hosts {
        assert_eq!(host.version(), NEW);
        lab.is_untouched(host);
    }
}
