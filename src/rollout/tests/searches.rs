//! What the model checker is asked to search.

use super::{
    host::{Jump, Leftover, Quality, Restarted, Software},
    kexec::{KEXEC, after_first_node},
    machine::{give_volume, labelled},
    model::{Event, Order, SEARCH, Search},
    moment::{Fault, Moment, now},
    packages::Packages,
    staging::Staging,
    world::{World, policy},
};
use crate::rollout::{
    names::Uid,
    observe::{Facts, Mount},
    target::{Kind, Target},
};
use stateright::Model;

const HOOKS: &str = "hooks = { before-drain = 'x', after-reboot = 'x', give-way = 'x' }";
const STANDALONE: &str = "kube.enabled = false";
const ROLLBACK: &str = "health.rollback = true";

/// Calls `see` with each moment of some seeded walks through every kind of turn.
pub fn walk(mut see: impl FnMut(&Moment)) {
    let alone = Search { nodes: 1, faults: 2, ..SEARCH };
    let bad =
        Search { kind: Kind::LockedRelease, quality: Quality::NeverReady, settings: &[ROLLBACK], ..alone.clone() };
    let mut dice = fastrand::Rng::with_seed(1);
    for search in [
        Search { settings: &[HOOKS], ..alone.clone() },
        Search { kind: Kind::Packages, ..alone.clone() },
        Search { kind: Kind::LivePackages, ..alone.clone() },
        Search { kind: Kind::LivePackages, quality: Quality::FailsToInstall, ..alone.clone() },
        Search { quality: Quality::NeverReady, ..alone.clone() },
        Search { orders: REPAIR, ..alone },
        bad,
    ] {
        let rollout = search.rollout();
        for _ in 0..40 {
            let mut moment = rollout.init_states().remove(0);
            for _ in 0..150 {
                let mut events = Vec::new();
                rollout.actions(&moment, &mut events);
                // A lost disk begins a turn in its middle.
                events.retain(|event| !matches!(event, Event::Fault(fault) if dice.u8(..20) > 0 || matches!(fault, Fault::LoseDisk(_))));
                moment = rollout.next_state(&moment, events.swap_remove(dice.usize(..events.len()))).unwrap_or(moment);
                see(&moment);
            }
        }
    }
}

#[test]
fn three_nodes_keep_the_promises() {
    Search { nodes: 3, faults: 0, ..SEARCH }.check();
    Search { nodes: 3, slots: 2, faults: 0, quality: Quality::FallsBack, ..SEARCH }.check();
}

#[test]
fn a_follower_takes_only_what_runs_well_in_the_other_pool_whenever_that_changes() {
    use Order::Followed;
    use Staging::*;
    let follower = Search {
        settings: &["rollout.follows = 'staging'"],
        prepare: |world| Untried.show_to(world),
        faults: 0,
        ..SEARCH
    };
    Search { orders: &[Followed(Finished), Followed(Halted)], ..follower.clone() }.check();
    Search { nodes: 1, faults: 1, orders: &[Followed(Finished), Followed(NodeDown)], ..follower.clone() }.check();
    Search { nodes: 1, kind: Kind::LivePackages, orders: &[Followed(Finished), Followed(LeaseLost)], ..follower }
        .check();
}

#[test]
fn two_nodes_keep_them_through_any_fault() {
    SEARCH.check();
}

#[test]
fn a_banned_release_ends_up_unstaged_on_every_node_through_any_fault() {
    Search { kind: Kind::LockedRelease, quality: Quality::FallsBack, ..SEARCH }.check();
}

#[test]
fn a_release_that_is_never_healthy_stops_at_one_node_whatever_the_admin_releases_or_resumes() {
    Search { quality: Quality::NeverReady, prepare: second_waits, ..SEARCH }.check();
}

#[test]
fn a_rollback_keeps_them() {
    Search { nodes: 1, kind: Kind::LockedRelease, quality: Quality::NeverReady, settings: &[ROLLBACK], ..SEARCH }
        .check();
}

#[test]
fn an_undo_and_a_kernel_on_trial_keep_them() {
    let undoing = Search { nodes: 1, kind: Kind::Packages, settings: &[ROLLBACK], ..SEARCH };
    let with_kernel = |world: &mut World| {
        (world.hosts[0].kernel, world.hosts[0].installs_kernel) = (Some((Target::kernel("2"), true)), true)
    };
    Search { quality: Quality::FailsToInstall, ..undoing.clone() }.check();
    for quality in [Quality::Good, Quality::FallsBack, Quality::NeverReady] {
        Search { quality, prepare: with_kernel, ..undoing.clone() }.check();
    }
}

#[test]
fn a_node_that_is_cut_off_goes_back_once_and_the_update_stops_there() {
    let cut_off = Search { nodes: 1, quality: Quality::NoNetwork, settings: &[ROLLBACK], ..SEARCH };
    for kind in [Kind::LockedRelease, Kind::Packages, Kind::LivePackages] {
        Search { kind, ..cut_off.clone() }.check();
    }
    let prepare = |world: &mut World| world.hosts[0].leftover = Leftover::Restart(Restarted::Fresh);
    Search { kind: Kind::LivePackages, prepare, ..cut_off.clone() }.check();
    Search { nodes: 2, faults: 0, kind: Kind::LockedRelease, ..cut_off }.check();
}

#[test]
fn an_outage_at_any_moment_costs_at_most_one_way_back() {
    let settings = &[ROLLBACK, "reboot.max-per-day = 9"];
    let outage = Search { nodes: 1, faults: 0, settings, orders: &[Order::Outage, Order::OutageEnds], ..SEARCH };
    for kind in [Kind::LockedRelease, Kind::Packages, Kind::LivePackages] {
        Search { kind, ..outage.clone() }.check();
    }
}

#[test]
fn a_revert_at_any_moment_keeps_them_and_takes_every_node_back() {
    let release = Search { kind: Kind::LockedRelease, orders: &[Order::Revert("")], slots: 2, faults: 0, ..SEARCH };
    let packages = Search { kind: Kind::LivePackages, orders: &[Order::Revert("a=2")], ..release.clone() };
    for search in [release, packages] {
        Search { nodes: 1, faults: 1, ..search.clone() }.check();
        search.check();
    }
}

#[test]
fn installs_keep_them() {
    Search { nodes: 1, kind: Kind::Packages, quality: Quality::FailsToInstall, ..SEARCH }.check();
    Search { nodes: 1, kind: Kind::Packages, ..SEARCH }.check();
    Search { kind: Kind::LivePackages, quality: Quality::FailsToInstall, prepare: second_waits, ..SEARCH }.check();
}

#[test]
fn a_restart_on_a_drained_node_keeps_them() {
    let prepares: [fn(&mut World); 2] = [
        |world| world.hosts[0].leftover = Leftover::Restart(Restarted::Fresh),
        |world| world.hosts[0].leftover = Leftover::Restart(Restarted::StillStale),
    ];
    for prepare in prepares {
        Search { nodes: 1, kind: Kind::LivePackages, prepare, ..SEARCH }.check();
    }
}

#[test]
fn a_kexec_keeps_them_whether_it_lands_falls_back_or_is_refused() {
    let kexec = Search { kind: Kind::Packages, settings: &[KEXEC, ROLLBACK], faults: 0, ..SEARCH };
    Search { nodes: 3, slots: 2, prepare: |world| after_first_node(world, Jump::Lands), ..kexec.clone() }.check();
    // A lost disk and the fall back each cost a reboot, and a fair run is shorter than a day.
    let settings = &[KEXEC, ROLLBACK, "reboot.max-per-day = 6"];
    Search { faults: 1, settings, prepare: |world| after_first_node(world, Jump::FallsBack), ..kexec.clone() }.check();
    Search { prepare: |world| after_first_node(world, Jump::Refused), ..kexec }.check();
}

fn watch_verdicts(world: &mut World) {
    world.verdicts = Some([].into());
    world.hosts.iter_mut().for_each(|host| host.signals.taint = Some(0));
}

const SOAKING: Search =
    Search { slots: 2, settings: &["rollout.soak = '5m'"], orders: &[Order::Oops], prepare: watch_verdicts, ..SEARCH };

#[test]
fn a_release_spreads_only_after_a_healthy_first_node_of_its_kind_has_said_so() {
    Search { faults: 0, ..SOAKING }.check();
    let two_kinds = |world: &mut World| {
        watch_verdicts(world);
        world.hosts[0].inputs.hardware = "other".into();
    };
    Search { faults: 0, prepare: two_kinds, ..SOAKING }.check();
}

#[test]
#[ignore = "run by `make prove`"]
fn that_holds_through_any_fault() {
    SOAKING.check();
}

const ROUNDS: Search = Search {
    slots: 2,
    faults: 0,
    kind: Kind::LivePackages,
    settings: &["rollout.soak = '5m'"],
    next_mirror: Some("a=3 b=2"),
    ..SEARCH
};

fn hosts_differ(world: &mut World) {
    let host = world.hosts.last_mut().unwrap();
    host.packages = Some(Packages::new(host.packages.as_ref().unwrap().kind, "a=1 b=1", "a=2 b=2"));
    host.survey();
}

#[test]
fn no_version_spreads_before_it_is_proven_whenever_the_mirror_moves() {
    Search { prepare: hosts_differ, ..ROUNDS }.check();
    Search { prepare: |world| world.lists = None, ..ROUNDS }.check();
}

#[test]
fn nothing_but_an_emergency_lifts_a_freeze() {
    let alone = Search { nodes: 1, ..SEARCH };
    Search { orders: &[Order::Freeze, Order::Typo], ..alone.clone() }.check();
    Search { orders: &[Order::Freeze, Order::Expedite(&[]), Order::Cancel], kind: Kind::Packages, ..alone.clone() }
        .check();
    // A node that loses its disk has never seen a policy.
    Search { orders: &[Order::Freeze, Order::RevokeGrant], faults: 0, ..alone }.check();
}

#[test]
fn an_emergency_keeps_the_limit_and_the_first_node_and_waives_no_other_soak() {
    let orders = &[Order::Expedite(&["a"]), Order::Cancel];
    Search { orders, next_mirror: None, prepare: hosts_differ, ..ROUNDS }.check();
    Search { orders: &[Order::Expedite(&[])], slots: 2, faults: 0, quality: Quality::FallsBack, ..SEARCH }.check();
}

#[test]
fn a_pod_that_surges_is_replaced_first_or_put_back_through_any_fault() {
    Search { nodes: 1, prepare: World::add_single_replica, ..SURGE }.check();
    Search { nodes: 1, ..SURGE }.check();
}

/// A fair run takes 20 minutes a step.
const SURGE: Search = Search { settings: &["drain.surge-timeout = '2h'"], prepare: no_room, ..SEARCH };

fn no_room(world: &mut World) {
    world.add_single_replica();
    world.set.iter_mut().for_each(|set| set.is_unplaceable = true);
}

const REPAIR: &[Order] =
    &[Order::Maintain, Order::BeginWork, Order::PowerCycle, Order::SetAside, Order::PowerCycle, Order::Done];

#[test]
fn a_node_in_maintenance_stays_out_and_counts_until_it_is_set_aside() {
    let up_to_date = |world: &mut World| {
        world.hosts[0].software = Software::Upgraded;
        world.hosts[0].survey();
    };
    Search { nodes: 1, orders: REPAIR, prepare: up_to_date, ..SEARCH }.check();
    Search { nodes: 1, orders: &[Order::Maintain, Order::Done], ..SEARCH }.check();
    Search { faults: 0, orders: REPAIR, prepare: up_to_date, ..SEARCH }.check();
}

#[test]
fn hooks_keep_them_through_two_faults() {
    Search { nodes: 1, faults: 2, settings: &[HOOKS], ..SEARCH }.check();
}

#[test]
fn a_standalone_host_keeps_them() {
    let alone = Search { nodes: 1, faults: 2, settings: &[STANDALONE, HOOKS], ..SEARCH };
    Search { kind: Kind::Packages, ..alone.clone() }.check();
    alone.check();
}

#[test]
fn volumes_that_stay_mounted_keep_them() {
    let alone = Search { nodes: 1, ..SEARCH };
    Search {
        prepare: |world| world.hosts[0].mounts.push(Mount::OfPod(Uid::new("web"), "share".into())),
        ..alone.clone()
    }
    .check();
    Search { prepare: |world| give_volume(world, "data"), settings: &["drain.force = true"], faults: 0, ..alone }
        .check();
}

/// Leaves out the race for the slot, which other searches cover.
fn second_waits(world: &mut World) {
    let policy = policy("drain.load-balancer-delay = '1h'");
    [0, 1].into_iter().for_each(|index| _ = world.run(index, &policy, now(index, 0)));
    world.hosts.iter_mut().for_each(|host| host.facts = Facts::default());
}

fn first_is_parked(world: &mut World) {
    world.hosts[0].pods.push(labelled("wait"));
    world.run(0, &policy("rollout.max-unavailable = 2"), now(0, 0));
    world.hosts[0].facts = Facts::default();
}

fn with_jobs(world: &mut World) {
    world.hosts.iter_mut().for_each(|host| host.pods.push(labelled("wait")));
}

#[test]
fn nodes_that_wait_for_jobs_still_try_a_release_one_at_a_time() {
    Search { slots: 2, faults: 0, quality: Quality::FallsBack, prepare: with_jobs, ..SEARCH }.check();
    Search { slots: 2, quality: Quality::FallsBack, prepare: first_is_parked, ..SEARCH }.check();
}

#[test]
#[ignore = "run by `make prove`"]
fn larger_searches_keep_them_too() {
    let bad = Search { kind: Kind::LockedRelease, quality: Quality::NeverReady, ..SEARCH };
    for search in [
        Search { faults: 1, kind: Kind::Packages, next_mirror: None, ..ROUNDS },
        Search { orders: &[Order::Freeze, Order::Expedite(&[]), Order::Typo, Order::Cancel], ..SEARCH },
        Search { kind: Kind::Packages, settings: &[HOOKS], ..SEARCH },
        Search { quality: Quality::NeverReady, ..SEARCH },
        Search { kind: Kind::LivePackages, quality: Quality::FailsToInstall, ..SEARCH },
        Search { settings: &[ROLLBACK], ..bad },
        Search { slots: 2, quality: Quality::FallsBack, prepare: with_jobs, ..SEARCH },
        Search { orders: REPAIR, ..SEARCH },
        SURGE,
        Search { faults: 2, ..SEARCH },
        Search { nodes: 3, slots: 2, quality: Quality::FallsBack, ..SEARCH },
        Search { nodes: 3, ..SEARCH },
    ] {
        search.check();
    }
}

#[test]
#[ignore = "run by `make prove`"]
fn three_nodes_with_two_slots_keep_them_too() {
    Search { nodes: 3, slots: 2, ..SEARCH }.check();
}
