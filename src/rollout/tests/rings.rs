//! Tables for rings: one pool in memory follows another.

use super::{
    host::{Host, Power, Quality},
    pool::Pool,
    world::{World, bump},
};
use crate::rollout::{
    names::{Pool as Name, TargetId},
    pool::{Broken, FollowedNode, FollowsLabel, Lease, Runs, Trouble, ring},
    target::Kind,
    time::{DAY, HOUR, MINUTE},
};
use jiff::Timestamp;
use std::time::Duration;

const FOLLOWS: &str = "rollout.follows = 'staging'\nrollout.follow-delay = '2d'";

pub struct Rings {
    pub staging: Pool,
    pub production: Pool,
}

impl World {
    /// What a pool that follows this one reads. `before` is what its nodes had published.
    pub fn as_followed(&self, before: &[FollowedNode], now: Timestamp) -> (Lease, Vec<FollowedNode>) {
        let runs = |host: &Host| {
            let before = before.iter().find(|node| node.name == host.node.name).and_then(|node| node.runs.clone());
            host.packages.as_ref().map(|_| Runs::renewed(before, &host.inputs.choice, now))
        };
        let followed_nodes = self.hosts.iter().map(|host| FollowedNode {
            name: host.node.name.clone(),
            trouble: (!host.node.is_ready()).then_some(Trouble::NotReady),
            runs: runs(host),
            is_in_turn: host.state.turn.is_some(),
            running: host.running().release.map(|release| release.to_string()),
            release: host.running().release,
            finished_rounds: host.inputs.choice.finished.clone(),
            rounds: host.inputs.choice.has.clone(),
            banned: host.memory.for_followers.banned.clone(),
            ..FollowedNode::default()
        });
        (self.lease.clone(), followed_nodes.collect())
    }
}

impl Rings {
    fn of_packages(production: &[&str]) -> Self {
        let pool =
            |installed: &[&str], settings| Pool { settings, ..Pool::new(Kind::LivePackages, installed, "a=2 rare=2") };
        Self { staging: pool(&["a=1"; 2], ""), production: pool(production, FOLLOWS) }
    }

    fn of_releases() -> Self {
        let pool = |settings| Pool { world: World::new(2, Quality::Good), time: MINUTE, settings, stopped: Vec::new() };
        Self { staging: pool(""), production: pool(FOLLOWS) }
    }

    /// Shows production what staging has become, a while later.
    pub fn after(&mut self, time: Duration) -> &mut Pool {
        let Self { staging, production } = self;
        let before = production.world.followed.take().map(|(_, nodes)| nodes).unwrap_or_default();
        production.world.followed = Some(staging.world.as_followed(&before, staging.now()));
        production.world.lists.as_mut().unwrap().extend(staging.world.lists.clone().unwrap());
        production.time = production.time.max(staging.time) + time;
        staging.time = production.time;
        production
    }

    fn finish_release(&mut self) {
        (0..2).for_each(|index| {
            assert_eq!([self.staging.waits(index), self.staging.boots(index)], ["reboot", "nothing"])
        });
    }
}

#[test]
fn a_pool_takes_exactly_what_the_other_has_finished_and_then_run_for_the_delay() {
    let mut rings = Rings::of_packages(&["a=1"; 2]);
    assert_eq!(rings.after(HOUR).waits(0), "held-back");
    rings.staging.installs(0);
    assert_eq!([0, 1].map(|index| rings.after(3 * DAY).waits(index)), ["follows"; 2]);
    rings.staging.installs(1);
    assert_eq!(rings.after(DAY).waits(0), "follows");
    rings.staging.world.publish("a=3");
    rings.production.world.publish("a=3");
    (0..2).for_each(|index| _ = rings.staging.installs(index));
    assert_eq!(rings.after(23 * HOUR).waits(0), "follows");
    let production = rings.after(HOUR);
    assert_eq!([production.installs(0), production.installs(1)], ["follows"; 2]);
    assert_eq!([production.has(0), production.has(1)], ["a 2"; 2]);
    assert_eq!((rings.after(DAY).installs(1), rings.production.has(1)), ("nothing", "a 3".into()));
}

#[test]
fn a_package_that_the_other_pool_lacks_is_never_taken_even_if_the_source_offers_it() {
    let mut rings = Rings::of_packages(&["a=1 rare=1"]);
    (0..2).for_each(|index| _ = rings.staging.installs(index));
    rings.after(MINUTE).waits(0);
    let production = rings.after(2 * DAY);
    assert_eq!((production.installs(0), production.has(0)), ("held-back", "a 2, rare 1".into()));
    production.offers(0, "rare=2");
    assert_eq!(production.waits(0), "follows");
}

#[test]
fn a_halt_a_ban_or_a_node_that_dies_during_the_delay_stops_the_follower() {
    for event in ["nothing", "halt", "ban", "death", "update.ban", "emptied"] {
        let mut rings = Rings::of_releases();
        rings.finish_release();
        assert_eq!(rings.after(DAY).waits(0), "follows");
        let (world, now) = (&mut rings.staging.world, rings.production.now());
        let (node, release) = (world.hosts[0].node.name.clone(), world.hosts[0].running().release.unwrap());
        match event {
            "halt" => world.record_mut().halt(&node, "it broke", now),
            "ban" => world.record_mut().ban(&release, &node, None),
            "death" => world.hosts[0].set_ready(false),
            _ => {}
        }
        bump(&mut world.lease.revision);
        let production = rings.after(2 * DAY);
        let nodes = &mut production.world.followed.as_mut().unwrap().1;
        match event {
            "update.ban" => nodes[1].banned.push("new".into()),
            "emptied" => nodes.clear(),
            _ => {}
        }
        assert_eq!(production.waits(0), if event == "nothing" { "reboot" } else { "follows" }, "{event}");
        assert_eq!(production.world.hosts[0].pods.is_empty(), event == "nothing", "{event}: it drained");
    }
}

#[test]
fn a_round_that_no_node_there_runs_has_not_passed() {
    let mut rings = Rings::of_packages(&["a=1"]);
    (0..2).for_each(|index| _ = rings.staging.installs(index));
    let production = rings.after(3 * DAY);
    production.world.followed.as_mut().unwrap().1.iter_mut().for_each(|node| node.rounds.clear());
    assert_eq!([production.waits(0), production.waits(0)], ["follows"; 2]);
    rings.after(HOUR).waits(0);
    assert_eq!(rings.production.waits(0), "install");
}

#[test]
fn a_ban_there_outlasts_the_version_that_it_names() {
    let mut rings = Rings::of_packages(&["a=1"]);
    (0..2).for_each(|index| _ = rings.staging.installs(index));
    rings.after(MINUTE).waits(0);
    rings.staging.settings = "update.ban = ['a=2']";
    rings.staging.world.publish("a=3");
    (0..2).for_each(|index| _ = rings.staging.installs(index));
    rings.after(47 * HOUR).waits(0);
    let production = rings.after(59 * MINUTE);
    production.world.followed.as_mut().unwrap().1[0].finished_rounds.clear();
    assert_eq!((production.waits(0), production.has(0)), ("follows", "a 1".into()));
    assert!(production.world.record().followed.values().all(|heard| heard.banned.contains("a 2")));
}

#[test]
fn a_node_that_dies_there_during_a_drain_here_stops_the_reboot() {
    let mut rings = Rings::of_releases();
    rings.finish_release();
    rings.production.settings = "rollout.follows = 'staging'\ndrain.load-balancer-delay = '1h'";
    assert_eq!([rings.after(MINUTE).waits(0), rings.production.waits(0)][1], "load-balancers");
    rings.staging.world.hosts[0].set_ready(false);
    assert_eq!(rings.after(2 * HOUR).waits(0), "follows");
}

#[test]
fn a_queue_of_dead_nodes_does_not_keep_a_follower_from_hearing_that_a_round_is_finished() {
    let mut rings = Rings::of_releases();
    rings.production = Pool {
        world: World::new(7, Quality::Good),
        time: MINUTE,
        settings: "rollout.follows = 'staging'",
        stopped: Vec::new(),
    };
    assert_eq!([rings.staging.waits(0), rings.staging.boots(0)], ["reboot", "nothing"]);
    (0..7).for_each(|index| assert_eq!(rings.after(MINUTE).waits(index), "follows"));
    assert_eq!([rings.staging.waits(1), rings.staging.boots(1)], ["reboot", "nothing"]);
    let waits: Vec<_> = (0..4).map(|_| rings.after(11 * MINUTE).waits(6)).collect();
    assert!(waits.iter().any(|wait| wait.starts_with("reboot")), "{waits:?}");
}

#[test]
fn a_halt_there_makes_a_draining_node_here_give_way() {
    let mut rings = Rings::of_releases();
    rings.finish_release();
    rings.production.settings = "rollout.follows = 'staging'\ndrain.load-balancer-delay = '1h'";
    assert_eq!([rings.after(MINUTE).waits(0), rings.production.waits(0)][1], "load-balancers");
    let (node, now) = (rings.staging.world.hosts[0].node.name.clone(), rings.staging.now());
    rings.staging.world.record_mut().halt(&node, "it broke", now);
    assert_eq!((rings.after(2 * HOUR).waits(0), rings.production.world.hosts[0].node.cordoned), ("follows", false));
}

#[test]
fn a_dead_node_holds_the_follower_until_an_admin_releases_it_and_the_dead_alone_pass_nothing() {
    for (dead, wait) in [(&[1][..], "reboot"), (&[0, 1], "follows")] {
        let mut rings = Rings::of_releases();
        assert_eq!([rings.staging.waits(0), rings.staging.boots(0)], ["reboot", "nothing"]);
        dead.iter().for_each(|&index| rings.staging.world.hosts[index].set_ready(false));
        assert_eq!(rings.after(30 * DAY).waits(0), "follows");
        dead.iter().for_each(|&index| rings.staging.world.release(index));
        rings.after(HOUR).waits(0);
        assert_eq!(rings.after(MINUTE).waits(0), wait);
    }
}

#[test]
fn an_emergency_waives_the_delay_and_not_the_other_pool() {
    let mut rings = Rings::of_releases();
    let production = rings.after(MINUTE);
    production.world.expedite(production.now(), &[]);
    assert_eq!(production.waits(0), "follows");
    rings.finish_release();
    rings.after(10 * MINUTE).waits(0);
    assert_eq!(rings.production.waits(0), "reboot");
}

fn of_packages(staging: &[&str], production: &[&str], mirror: &str) -> Rings {
    let pool = |installed, settings| Pool { settings, ..Pool::new(Kind::LivePackages, installed, mirror) };
    Rings { staging: pool(staging, ""), production: pool(production, FOLLOWS) }
}

#[test]
fn a_version_whose_only_node_there_is_deleted_is_not_taken_and_the_rest_of_its_round_is() {
    let mut rings = of_packages(&["a=1 db=1", "a=1"], &["a=1 db=1"], "a=2 db=2");
    (0..2).for_each(|index| _ = rings.staging.installs(index));
    assert_eq!(rings.after(MINUTE).waits(0), "follows");
    rings.staging.world.hosts.remove(0);
    rings.after(3 * DAY).waits(0);
    assert_eq!((rings.production.installs(0), rings.production.has(0)), ("follows", "a 2, db 1".into()));
    assert!(rings.production.wait(0).unwrap().needs_admin());
}

#[test]
fn what_the_other_pool_runs_passes_after_the_delay_although_its_record_is_lost() {
    let mut rings = of_packages(&["a=1"; 2], &["a=1"], "a=2");
    rings.staging.installs(0);
    rings.staging.world.recreate_lease();
    assert_eq!(rings.after(3 * DAY).waits(0), "held-back", "one node there has yet to take it");
    rings.staging.installs(1);
    rings.staging.world.recreate_lease();
    assert_eq!(rings.after(DAY).waits(0), "follows");
    assert_eq!((rings.after(DAY).installs(0), rings.production.has(0)), ("nothing", "a 2".into()));
}

#[test]
fn a_release_whose_round_is_lost_passes_once_every_node_there_has_run_it_for_the_delay() {
    let mut rings = Rings::of_releases();
    for index in 0..2 {
        assert_eq!([rings.after(DAY).waits(0), rings.after(3 * DAY).waits(0)], ["follows"; 2]);
        assert_eq!([rings.staging.waits(index), rings.staging.boots(index)], ["reboot", "nothing"]);
        rings.staging.world.recreate_lease();
    }
    assert_eq!([HOUR, DAY, DAY].map(|time| rings.after(time).waits(0)), ["follows", "follows", "reboot"]);
}

#[test]
fn a_daemon_that_restarts_before_its_reboot_reads_the_followed_nodes_again() {
    let mut rings = Rings::of_releases();
    rings.finish_release();
    assert_eq!([DAY, 2 * DAY].map(|time| rings.after(time).waits(0)), ["follows", "reboot"]);
    let host = &mut rings.production.world.hosts[0];
    host.power = Power::Up;
    host.restart_daemon();
    rings.staging.world.hosts[0].set_ready(false);
    assert_eq!((rings.after(HOUR).waits(0), rings.production.world.hosts[0].power), ("follows", Power::Up));
}

#[test]
fn a_package_that_no_node_there_has_needs_an_admin_and_one_that_is_only_late_does_not() {
    for (staging, needs_admin) in [("a=1", true), ("a=1 rare=1", false)] {
        let mut rings = of_packages(&[staging], &["rare=1"], "rare=2");
        assert_eq!(rings.after(HOUR).waits(0), "held-back");
        assert_eq!(rings.production.world.hosts[0].inputs.choice.held[0].reason.needs_admin(), needs_admin);
    }
}

#[test]
fn a_ban_there_on_more_versions_than_a_node_can_name_holds_for_all_of_them() {
    let all = |number: u32| (0..40).map(|index| format!("lab{index}={number} ")).collect::<String>();
    let mut rings = of_packages(&[&all(1)], &[&all(1)], &all(2));
    rings.staging.installs(0);
    rings.after(MINUTE).waits(0);
    rings.staging.settings = "update.ban = ['lab*=2']";
    rings.staging.waits(0);
    assert_eq!([rings.after(3 * DAY).waits(0), rings.production.waits(0)], ["follows"; 2]);
}

#[test]
fn a_node_there_that_cannot_check_holds_up_only_what_it_has_not_finished() {
    for (finished, wait) in [(2, "install"), (1, "follows")] {
        let mut rings = Rings::of_packages(&["a=1"]);
        (0..finished).for_each(|index| _ = rings.staging.installs(index));
        for time in [MINUTE, 3 * DAY] {
            rings.after(time).world.followed.as_mut().unwrap().1[1].trouble = Some(Trouble::CannotCheck);
            rings.production.waits(0);
        }
        let waiting = rings.production.wait(0).unwrap();
        assert_eq!((waiting.kind(), waiting.needs_admin()), (wait, finished == 1));
    }
}

#[test]
fn a_node_there_on_another_image_with_the_same_label_has_not_finished() {
    let mut rings = Rings::of_releases();
    rings.finish_release();
    rings.after(3 * DAY).world.followed.as_mut().unwrap().1[1].release = Some(TargetId::new("sha256:old"));
    assert_eq!([rings.production.waits(0), rings.production.waits(0)], ["follows"; 2]);
}

#[test]
fn a_chain_ends_or_is_broken_in_a_named_way() {
    let names = |names: &str| names.split(' ').map(Name::new).collect::<Vec<_>>();
    let chain = |last: FollowsLabel| {
        let link =
            |pool: &Name| Ok::<_, ()>(if &**pool == "b" { FollowsLabel::To(Name::new("a")) } else { last.clone() });
        ring::chain(&Name::new("c"), &Name::new("b"), link).unwrap()
    };
    assert_eq!(chain(FollowsLabel::End), Ok(names("b a")));
    assert_eq!(chain(FollowsLabel::To(Name::new("c"))), Err(Broken::Loop(names("c b a c"))));
    assert_eq!(chain(FollowsLabel::To(Name::new("b"))), Err(Broken::Loop(names("c b a b"))));
    assert_eq!(
        [chain(FollowsLabel::Missing), chain(FollowsLabel::Empty)],
        [Broken::Missing, Broken::Empty].map(|why| Err(why(Name::new("a"))))
    );
    let endless = |pool: &Name| Ok::<_, ()>(FollowsLabel::To(Name::new(format!("{pool}x"))));
    assert_eq!(ring::chain(&Name::new("c"), &Name::new("b"), endless), Ok(Err(Broken::TooLong)));
}
