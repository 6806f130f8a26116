//! Tables for bans on versions of packages.

use super::{
    host::Quality,
    pool::Pool,
    world::{START, at},
};
use crate::rollout::{
    names::{NodeName, TargetId},
    node::LocalBan,
    pool::MOST_BANS,
    status::Wait,
    target::Kind,
};
use std::time::Duration;

fn pool(installed: &[&str], mirror: &str) -> Pool {
    let mut pool = Pool { settings: "health.rollback = true", ..Pool::new(Kind::LivePackages, installed, mirror) };
    pool.world.may_lose_proofs = true;
    pool
}

impl Pool {
    /// Its install fails, and an admin resumes the pool.
    fn fails(&mut self, index: usize) {
        assert_eq!(self.waits(index), "install");
        self.world.hosts[index].end_unit(Quality::FailsToInstall, at(START, self.time));
        let wait = self.waits(index);
        assert!(self.world.record().halt.is_some(), "{wait}");
        self.world.resume();
    }
}

#[test]
fn a_version_that_fails_after_it_was_proven_is_banned_and_other_fixes_go_on() {
    let mut pool = pool(&["lab=1 extra=1 c=1", "lab=1 c=1", "lab=1 extra=1"], "lab=2 extra=2");
    pool.installs(0);
    pool.fails(1);
    pool.world.publish("lab=2 extra=2 c=2");
    pool.installs(0);
    assert_eq!((pool.installs(1), pool.has(1)), ("banned", "c 2, lab 1".into()));
    assert_eq!((pool.installs(2), pool.has(2)), ("banned", "extra 2, lab 1".into()));
    pool.world.publish("lab=3");
    assert_eq!([pool.installs(2), pool.installs(1)], ["nothing"; 2]);
}

#[test]
fn a_ban_holds_on_another_architecture_and_on_another_release_of_the_distribution() {
    let mut pool =
        pool(&["agent=1 ssl=3.0.1", "agent:arm64=1", "agent=1 ssl=3.5.1"], "agent=2 agent:arm64=2 ssl=3.0.2");
    pool.fails(0);
    assert_eq!(pool.waits(1), "banned");
    pool.world.publish("agent=2 ssl=3.5.2");
    assert_eq!((pool.installs(2), pool.has(2)), ("banned", "agent 1, ssl 3.5.2".into()));
}

#[test]
fn a_proven_replacement_frees_the_rest_of_the_set_and_its_culprit_stays_banned_for_good() {
    let mut pool = pool(&["a=1 b=1", "a=1 c=1", "b=1", "a=1"], "a=2 b=2");
    pool.fails(0);
    pool.world.publish("a=3 b=2");
    pool.installs(1);
    assert_eq!((pool.installs(2), pool.has(2)), ("nothing", "b 2".into()));
    for number in 2..20 {
        pool.world.publish(&format!("a=2 c={number}"));
        pool.installs(1);
    }
    assert_eq!((pool.waits(3), pool.has(3)), ("banned", "a 1".into()));
}

#[test]
fn after_several_failures_in_a_row_all_of_the_proven_set_arrives() {
    for (failures, good) in [
        (&["a=2 b=2", "a=2 b=3"][..], "a=3 b=3"),
        (&["a=2 b=2", "a=3 b=2"], "a=3 b=3"),
        (&["a=2 b=2 c=2", "a=2 b=3 c=2", "a=2 b=3 c=3"], "a=3 b=3 c=3"),
    ] {
        let mut pool = pool(&["a=1 b=1 c=1", "a=1 b=1 c=1", "b=1 c=1"], "");
        for mirror in failures {
            pool.world.publish(mirror);
            pool.fails(0);
        }
        pool.world.publish(good);
        assert_eq!([0, 1, 2].map(|index| pool.installs(index)), ["nothing"; 3], "{failures:?}");
        assert_eq!(pool.has(1), pool.has(0));
        let record = pool.world.record();
        assert!(record.rounds(Duration::ZERO).all(|round| round.start.is_some_and(|start| start.renews.is_empty())));
    }
}

#[test]
fn a_ban_outlasts_the_lease_and_the_node_that_failed() {
    let mut pool = pool(&["a=1"; 2], "a=2");
    pool.fails(0);
    assert_eq!(pool.waits(1), "banned");
    pool.world.hosts.remove(0);
    pool.world.recreate_lease();
    assert_eq!(pool.waits(0), "banned");
    pool.world.record_mut().lift_bans();
    assert_eq!(pool.waits(0), "install");
}

#[test]
fn a_full_list_of_bans_forgets_none_and_stops_updates() {
    let mut pool = pool(&["a=1"], "a=2");
    for number in 0..MOST_BANS {
        pool.world.record_mut().ban(&TargetId::new(format!("release {number}")), &NodeName::new("gone"), None);
    }
    assert_eq!(pool.wait(0), Some(Wait::TooManyBans));
    assert_eq!(pool.world.record().failed.len(), MOST_BANS);
}

#[test]
fn a_node_takes_its_ban_to_another_pool_and_not_the_count_of_lifted_ones() {
    let mut pool = pool(&["a=1"], "a=2");
    let release = pool.world.hosts[0].inputs.choice.list.as_ref().unwrap().id().clone();
    let old_pool = Some("old".parse().unwrap());
    pool.world.hosts[0].state.local_ban =
        Some(LocalBan { update: release, bans_lifted: 7, pool: old_pool, reason: None, list: None });
    assert_eq!((pool.waits(0), pool.world.record().bans_lifted), ("banned", 0));
}

#[test]
fn a_later_nodes_ban_stops_the_pool_by_name_if_its_list_is_deleted() {
    let mut pool = pool(&["lab=1 extra=1", "lab=1", "lab=1 extra=1"], "lab=2 extra=2");
    pool.installs(0);
    pool.fails(1);
    let banned = pool.world.record().failed[0].update.clone();
    pool.world.lists.as_mut().unwrap().remove(&banned).unwrap();
    assert_eq!((pool.waits(2), pool.has(2)), ("round-list", "extra 1, lab 1".into()));
    assert!(pool.wait(2).unwrap().needs_admin());
}

#[test]
fn a_host_without_a_pool_remembers_each_set_that_failed_until_an_admin_lifts_the_bans() {
    let mut host = Pool { settings: "health.rollback = true\nkube.enabled = false", ..pool(&["a=1 b=1 c=1"], "a=2") };
    for mirror in ["a=2", "a=2 b=2"] {
        host.world.publish(mirror);
        assert_eq!(host.waits(0), "install");
        host.world.hosts[0].end_unit(Quality::FailsToInstall, at(START, host.time));
        assert_eq!(host.waits(0), "banned");
    }
    host.world.publish("a=2 b=2 c=2");
    assert_eq!((host.installs(0), host.has(0)), ("banned", "a 1, b 1, c 2".into()));
    host.world.hosts[0].inputs.requests.retry = true;
    assert_eq!((host.installs(0), host.has(0)), ("nothing", "a 2, b 2, c 2".into()));
}
