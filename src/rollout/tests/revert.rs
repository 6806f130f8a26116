//! `revert`

use super::{
    host::Power,
    packages::{Packages, versions},
    world::{FREEZE, START, World, at, policy},
};
use crate::rollout::{
    policy::Published,
    pool::Pause,
    round::{Retreat, StepBack, WayBack},
    status::Wait,
    target::Kind,
    tests::host::Quality,
    time::{DAY, MINUTE, after},
};
use std::time::Duration;

struct Pool {
    world: World,
    elapsed: Duration,
    most_out: usize,
}

impl Pool {
    /// Three nodes that have taken the update.
    fn upgraded(kind: Kind) -> Self {
        let mut world = World::offering(kind, 3, Quality::Good);
        for host in world.hosts.iter_mut().filter(|host| host.packages.is_some()) {
            host.packages = Some(Packages::new(kind, "a=1 b=1", "a=2 b=2"));
            host.survey();
        }
        let mut pool = Self { world, elapsed: Duration::ZERO, most_out: 0 };
        pool.run("");
        assert!(pool.world.hosts.iter().all(|host| host.runs_new()));
        pool.most_out = 0;
        pool
    }

    fn revert(&mut self, packages: &str) {
        self.world.revert(after(START, self.elapsed), packages);
    }

    /// Returns what each node waits for in the end.
    fn run(&mut self, settings: &str) -> Vec<Option<Wait>> {
        let policy = policy(&format!("rollout.max-unavailable = 2\n{settings}"));
        let mut waits = Vec::new();
        for _ in 0..20 {
            self.elapsed += MINUTE;
            let now = at(after(START, self.elapsed), self.elapsed);
            for index in 0..3 {
                self.world.hosts[index].end_unit(Quality::Good, now);
                if self.world.hosts[index].power == Power::GoingDown {
                    self.world.boot(index);
                    self.world.report_boot(index);
                }
            }
            waits = (0..3).map(|index| self.world.run(index, &policy, now)).collect();
            self.most_out = self.most_out.max(self.world.record().holders.len());
            assert_eq!(self.world.broken, None);
        }
        waits
    }

    fn all_have(&self, packages: &str) -> bool {
        self.world.hosts.iter().all(|host| host.packages.as_ref().unwrap().installed == versions(packages))
    }

    fn still_new(&self) -> usize {
        self.world.hosts.iter().filter(|host| host.runs_new()).count()
    }
}

#[test]
fn a_pool_goes_back_in_a_freeze_and_without_a_soak_and_then_needs_no_admin() {
    for (kind, packages) in [(Kind::LockedRelease, ""), (Kind::LivePackages, "a=2 b=2")] {
        let mut pool = Pool::upgraded(kind);
        pool.world.policy = Published::Good(FREEZE.into());
        pool.revert(packages);
        let waits = pool.run("rollout.soak = '1d'");
        assert_eq!((pool.still_new(), pool.most_out), (0, 2), "{kind:?}");
        for wait in waits.into_iter().map(Option::unwrap) {
            assert!(wait.to_string().contains("revert") && !wait.needs_admin(), "{wait}");
        }
    }
}

#[test]
fn other_fixes_go_on_and_a_newer_version_of_one_package_frees_no_other() {
    let mut pool = Pool::upgraded(Kind::LivePackages);
    pool.revert("a=2 b=2");
    pool.run("");
    pool.world.may_lose_proofs = true;
    pool.world.publish("a=2 b=3");
    pool.run("");
    assert!(pool.all_have("a=1 b=3"));
    pool.world.orders = Default::default();
    pool.run("");
    assert!(pool.all_have("a=1 b=3"), "the ban outlasts the order");
}

#[test]
fn only_the_named_packages_go_back_and_a_retry_brings_them_again() {
    let mut pool = Pool::upgraded(Kind::LivePackages);
    pool.revert("a=2");
    pool.run("");
    assert!(pool.all_have("a=1 b=2"));
    pool.world.record_mut().lift_bans();
    pool.run("");
    assert!(pool.all_have("a=2 b=2"));
}

#[test]
fn a_release_that_was_reverted_is_taken_again_after_a_retry() {
    let mut pool = Pool::upgraded(Kind::LockedRelease);
    pool.revert("");
    pool.run("");
    pool.world.hosts.iter_mut().for_each(|host| host.reboots = 0);
    pool.world.record_mut().lift_bans();
    pool.run("");
    assert_eq!(pool.still_new(), 3);
}

#[test]
fn a_ban_without_an_order_and_a_pause_take_no_node_back() {
    let changes: [fn(&mut World); 2] = [
        |world| world.orders = Default::default(),
        |world| world.lease.pause = Some(Pause { reason: String::new(), until: None }),
    ];
    for (kind, packages) in [(Kind::LockedRelease, ""), (Kind::LivePackages, "a=2")] {
        for change in changes {
            let mut pool = Pool::upgraded(kind);
            pool.revert(packages);
            change(&mut pool.world);
            pool.run("");
            assert_eq!((pool.still_new(), pool.most_out), (3, 0));
        }
    }
}

#[test]
fn a_node_that_drains_stops_when_the_order_is_cancelled() {
    let mut pool = Pool::upgraded(Kind::LockedRelease);
    pool.revert("");
    pool.run("drain.load-balancer-delay = '1h'");
    pool.world.orders = Default::default();
    pool.run("drain.load-balancer-delay = '1h'");
    assert_eq!((pool.still_new(), pool.most_out, pool.world.record().holders.len()), (3, 1, 0));
}

#[test]
fn a_host_does_not_go_back_to_what_it_ran_over_14_days_ago() {
    let mut pool = Pool::upgraded(Kind::LockedRelease);
    pool.elapsed += 14 * DAY;
    pool.revert("");
    let wait = pool.run("").remove(0).unwrap();
    assert!(wait.to_string().contains("cannot go back from new") && wait.needs_admin(), "{wait}");
    assert_eq!(pool.still_new(), 3);
}

#[test]
fn a_host_does_all_of_a_revert_or_none() {
    let way =
        |package, step| WayBack { from: versions(package).pop_first().unwrap(), step, source: None, since: START };
    let ways = [
        way("a=2", StepBack::Restore("1".into())),
        way("b=2", StepBack::NotKept("1".into())),
        way("c=1", StepBack::Remove),
    ];
    let plan = |unwanted| Retreat::plan(&versions(unwanted), &ways).map(|retreat| retreat.to_string());
    assert_eq!(plan("a:arm64=2 c=1 d=1"), Ok("go back to a 1, and remove c 1".into()));
    assert_eq!(plan("a=2 b=2"), Err("b 1 was not kept".into()));
    assert_eq!(plan("a=3"), Ok(String::new()));
}
