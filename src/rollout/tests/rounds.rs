//! Tables for rounds: what each node installs, and what it waits for meanwhile.

use super::{
    host::{Power, Quality, Software},
    packages::Packages,
    pool::Pool,
    world::World,
};
use crate::rollout::{
    names::{NodeName, TargetId},
    pool::{MOST_SOAKING, Pause},
    target::{Kind, Target},
    time::{DAY, HOUR, MINUTE},
};

#[test]
fn a_version_that_appears_during_the_soak_waits_for_its_own_first_node() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1"; 3], "a=2");
    assert_eq!([pool.installs(0), pool.waits(1), pool.waits(2)], ["nothing", "soak", "soak"]);
    pool.world.publish("a=3");
    assert_eq!([0, 1, 2].map(|index| pool.waits(index)), ["held-back", "soak", "soak"]);
    pool.time += HOUR;
    assert_eq!([pool.waits(1), pool.waits(2), pool.waits(0)], ["install", "install", "slot"]);
    assert_eq!([pool.installs(1), pool.installs(2)], ["slot", "install"]);
    assert_eq!([1, 2].map(|index| pool.has(index)), ["a 2", "a 2"]);
    assert_eq!([pool.installs(2), pool.waits(0), pool.waits(1)], ["nothing", "soak", "soak"]);
}

#[test]
fn a_soak_holds_back_only_those_that_need_the_same_versions() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1", "b=1", "a=1 b=1", "a=9"], "a=2 b=2");
    assert_eq!(pool.installs(0), "nothing");
    pool.time += HOUR / 2;
    assert_eq!([pool.installs(1), pool.waits(2), pool.waits(3)], ["nothing", "soak", "nothing"]);
    pool.time += HOUR / 2;
    assert_eq!((pool.installs(2), pool.has(2), pool.has(3)), ("soak", "a 2, b 1".into(), "a 9".into()));
}

#[test]
fn a_failed_set_stays_banned_after_resume_until_one_of_its_packages_is_newer() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1 b=1", "a=1 b=1", "b=1 c=1"], "a=2 b=2 c=2");
    pool.world.quality = Quality::FailsToInstall;
    assert_eq!(pool.installs(0), "failed");
    pool.world.resume();
    pool.world.quality = Quality::Good;
    assert_eq!([pool.waits(1), pool.installs(2)], ["banned", "banned"]);
    assert_eq!(pool.has(2), "b 1, c 2");
    pool.world.publish("a=1.5 b=2");
    assert_eq!((pool.installs(1), pool.has(1)), ("banned", "a 1.5, b 1".into()));
    pool.time += HOUR;
    pool.world.publish("a=3 b=2");
    pool.world.may_lose_proofs = true;
    assert_eq!((pool.installs(1), pool.has(1)), ("nothing", "a 3, b 2".into()));
    pool.time += HOUR;
    assert_eq!((pool.installs(2), pool.has(2)), ("nothing", "b 2, c 2".into()));
}

#[test]
fn a_source_that_ignores_the_rounds_gets_no_turn() {
    for (quality, wait) in [(Quality::Good, "soak"), (Quality::FailsToInstall, "banned")] {
        let mut pool = Pool::new(Kind::LivePackages, &["a=1", "a=1 b=1"], "a=2");
        pool.world.quality = quality;
        pool.installs(0);
        pool.world.resume();
        pool.waits(1);
        pool.offers(1, "a=2 b=2");
        assert_eq!((pool.waits(1), pool.world.lists.unwrap().len()), (wait, 1));
    }
}

#[test]
fn a_set_with_one_unproven_version_goes_alone() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1", "a=1", "a=1 b=1"], "a=2");
    pool.installs(0);
    pool.waits(2);
    pool.time += HOUR;
    assert_eq!(pool.waits(1), "install");
    pool.world.hosts[2].node.cordoned = true;
    assert_eq!(pool.waits(2), "cordon");
    pool.world.hosts[2].node.cordoned = false;
    pool.offers(2, "a=2 b=2");
    assert_eq!(pool.waits(2), "slot");
}

#[test]
fn without_the_list_of_a_round_only_the_same_set_follows_it() {
    for has_manifest in [true, false] {
        let mut pool = Pool::new(Kind::LivePackages, &["a=1", "a=1", "a=1 b=1"], "a=2 b=2");
        pool.installs(0);
        pool.world.lists = has_manifest.then(Default::default);
        assert_eq!([pool.waits(1), pool.waits(2)], ["soak", "round-list"]);
        pool.time += HOUR;
        assert_eq!([pool.waits(1), pool.waits(2)], ["install", "slot"]);
    }
}

#[test]
fn a_round_that_was_never_booted_lets_no_nodes_reboot_together() {
    let mut pool = Pool::new(Kind::Packages, &["a=1"; 3], "a=2");
    pool.world.hosts[0].packages.as_mut().unwrap().kind = Kind::LivePackages;
    pool.world.hosts[0].survey();
    pool.installs(0);
    pool.time += HOUR;
    assert_eq!([pool.waits(1), pool.waits(2)], ["install", "install"]);
    assert_eq!([pool.installs(1), pool.installs(2)], ["slot", "reboot"]);
    assert_eq!([pool.waits(1), pool.boots(2), pool.waits(1)], ["slot", "nothing", "soak"]);
}

#[test]
fn the_rest_wait_for_a_first_node_that_had_to_give_way_before_its_boot() {
    for end in ["boot", "reboot by hand", "lapse"] {
        let mut pool = Pool::new(Kind::Packages, &["a=1"; 2], "a=2");
        pool.waits(0);
        pool.world.lease.pause = Some(Pause { reason: String::new(), until: None });
        assert_eq!(pool.installs(0), "pause");
        pool.world.lease.pause = None;
        pool.time += DAY;
        assert_eq!(pool.waits(1), "first-node");
        pool.world.may_lose_proofs = end != "boot";
        match end {
            "boot" => assert_eq!([pool.waits(0), pool.boots(0), pool.waits(1)], ["reboot", "nothing", "soak"]),
            "reboot by hand" => {
                pool.world.hosts[0].power = Power::GoingDown;
                assert_eq!([pool.boots(0), pool.waits(1)], ["nothing", "install"]);
            }
            _ => {
                pool.time += 7 * DAY;
                assert_eq!(pool.waits(1), "install");
            }
        }
    }
}

#[test]
fn a_kernel_is_proven_by_a_node_that_runs_it_and_banned_by_a_first_node_that_does_not() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1"; 3], "a=2");
    pool.installs(0);
    pool.time += HOUR;
    let kernel = Target::kernel("6.1.0-10-amd64");
    for (index, boots_it) in [(1, false), (2, true)] {
        let host = &mut pool.world.hosts[index];
        (host.packages, host.software, host.kernel) = (None, Software::Installed, Some((kernel.clone(), boots_it)));
        host.identity.source = Default::default();
        host.restart_daemon();
    }
    assert_eq!([pool.waits(1), pool.waits(2)], ["reboot", "slot"]);
    pool.boots(1);
    assert!(pool.world.record().proof_of(&kernel.id).is_none());
    assert_eq!(pool.waits(2), "banned");
    pool.world.record_mut().lift_bans();
    assert_eq!([pool.waits(2), pool.boots(2)], ["reboot", "nothing"]);
    assert!(pool.world.record().proof_of(&kernel.id).is_some());
}

#[test]
fn a_first_node_that_goes_down_during_its_install_bans_the_set() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1"; 2], "a=2");
    assert_eq!(pool.waits(0), "install");
    pool.world.hosts[0].power = Power::GoingDown;
    assert_eq!([pool.boots(0), pool.waits(1)], ["banned", "banned"]);
}

#[test]
fn a_first_node_that_is_mended_by_a_downgrade_lifts_no_ban() {
    let mut pool = Pool::new(Kind::Packages, &["a=1"; 2], "a=2");
    pool.installs(0);
    pool.world.boot(0);
    pool.waits(0);
    pool.time += HOUR;
    assert_eq!(pool.waits(0), "failed");
    pool.world.hosts[0].packages = Some(Packages::new(Kind::Packages, "a=1", ""));
    pool.world.hosts[0].survey();
    pool.world.resume();
    pool.world.report_boot(0);
    assert_eq!([pool.waits(0), pool.waits(1)], ["nothing", "banned"]);
}

#[test]
fn a_reboot_does_not_wait_behind_packages_that_soak() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1"; 2], "a=2");
    assert_eq!([pool.installs(0), pool.waits(1)], ["nothing", "soak"]);
    pool.world.hosts[1].software = Software::Installed;
    pool.world.hosts[1].survey();
    assert_eq!([pool.waits(1), pool.boots(1)], ["reboot", "soak"]);
}

#[test]
fn a_ban_whose_versions_are_replaced_is_the_only_one_to_make_room() {
    let mut pool = Pool::new(Kind::LivePackages, &["a=1 b=1", "a=1 b=1 c=1"], "a=2 b=2");
    pool.world.quality = Quality::FailsToInstall;
    pool.installs(0);
    pool.world.resume();
    (pool.world.quality, pool.world.may_lose_proofs) = (Quality::Good, true);
    for round in 1..=17 {
        assert_eq!(pool.world.record().failed.len(), 1);
        pool.world.publish(&format!("a=3 b=2 c={round}"));
        assert_eq!(pool.installs(1), "nothing");
        pool.time += HOUR;
    }
    let record = pool.world.record_mut();
    assert_eq!(record.failed[0].replaced, ["a".into()].into());
    (0..32).for_each(|number| record.ban(&TargetId::new(number.to_string()), &NodeName::new("n"), None));
    assert!(record.failed.iter().map(|ban| ban.update.parse::<u8>().unwrap()).eq(0..32));
}

#[test]
fn a_new_round_waits_while_half_the_record_is_soaking() {
    let installed: Vec<_> = (0..=MOST_SOAKING).map(|index| format!("p{index}=1")).collect();
    let mirror = installed.join(" ").replace("=1", "=2");
    let mut pool = Pool::new(Kind::LivePackages, &installed.iter().map(String::as_str).collect::<Vec<_>>(), &mirror);
    (0..MOST_SOAKING).for_each(|index| assert_eq!(pool.installs(index), "nothing"));
    assert_eq!(pool.waits(MOST_SOAKING), "soak");
}

#[test]
fn a_release_obeys_pins_bans_and_the_minimum_age() {
    for (settings, now, later) in [
        ("update.pin = ['ne*']", "reboot", None),
        ("update.pin = ['old']", "held-back", Some("held-back")),
        ("update.ban = ['new', 'a=1']", "held-back", Some("held-back")),
        ("update.min-age = '1d'", "held-back", Some("reboot")),
    ] {
        let mut pool = Pool {
            world: World::offering(Kind::LockedRelease, 2, Quality::Good),
            time: MINUTE,
            settings,
            stopped: Vec::new(),
        };
        assert_eq!(pool.waits(0), now, "{settings}");
        pool.time += DAY;
        assert_eq!(later.map(|_| pool.waits(0)), later, "{settings}");
        assert_eq!(pool.world.hosts[0].software == Software::Discarded, later == Some("held-back"));
    }
}

#[test]
fn a_release_is_as_old_as_the_pool_has_known_it() {
    let mut pool = Pool {
        world: World::new(2, Quality::Good),
        time: MINUTE,
        settings: "update.min-age = '1d'",
        stopped: Vec::new(),
    };
    pool.waits(0);
    pool.time += DAY;
    assert_eq!([pool.waits(0), pool.boots(0), pool.waits(1)], ["reboot", "nothing", "reboot"]);
}

#[test]
fn a_ban_that_is_configured_during_the_drain_stops_the_install() {
    let mut pool = Pool::new(Kind::Packages, &["a=1"; 2], "a=2");
    pool.settings = "drain.load-balancer-delay = '1h'";
    assert_eq!(pool.waits(0), "load-balancers");
    pool.settings = "update.ban = ['a=2']";
    assert_eq!(pool.waits(0), "held-back");
}
