//! Tables for what the decisions make of a source's offer, and what they ask of it.

use super::{
    host::{Quality, Software},
    machine::waits,
    world::{START, World},
};
use crate::rollout::{
    job::{Check, Installed},
    names::TargetId,
    node::{Pending, State},
    observe::{Inputs, Memory, OfferMemory},
    policy::Timing,
    source::{Offer, Withheld},
    target::{Kind, Target},
    time::{HOUR, MINUTE, SECOND, after},
};

#[test]
fn what_is_withheld_gets_no_turn_and_a_requested_reboot_waits_only_if_it_would_boot_it() {
    for (why, kind, when_requested) in [
        (Withheld::RolledBack, "rolled-back", "reboot"),
        (Withheld::ByServer("later".into()), "update-server", "reboot"),
        (Withheld::Doubtful("odd".into()), "doubtful-boot", "doubtful-boot"),
    ] {
        let mut world = World::new(2, Quality::Good);
        let would_boot = matches!(why, Withheld::Doubtful(_));
        let target = Target::new(if would_boot { Kind::Release } else { Kind::LockedRelease }, "new", "new");
        world.hosts[0].inputs.offer = Offer::Withheld(target, why);
        assert_eq!(waits(&mut world, "", MINUTE), kind);
        assert!(world.record().holders.is_empty() && world.record().queue.is_empty());
        world.hosts[0].inputs.requests.reboot = Some(Timing::InWindow);
        assert_eq!(waits(&mut world, "", 2 * MINUTE), when_requested);
    }
}

#[test]
fn a_release_is_unstaged_when_another_node_bans_it_and_staged_again_when_the_ban_is_lifted() {
    let mut world = World::offering(Kind::LockedRelease, 2, Quality::Good);
    world.record_mut().ban(&TargetId::new("new"), &Default::default(), None);
    assert_eq!((waits(&mut world, "", MINUTE), world.hosts[0].software), ("banned", Software::Discarded));
    world.record_mut().failed.clear();
    assert_eq!(
        (waits(&mut world, "", 2 * MINUTE), world.hosts[0].software),
        ("reboot", Software::Offered(Kind::LockedRelease))
    );
}

#[test]
fn no_check_comes_before_the_source_allows_it_even_on_request() {
    let mut world = World::new(1, Quality::Good);
    let host = &mut world.hosts[0];
    (host.software, host.identity.source.earliest_check) = (Software::Upgraded, MINUTE);
    host.restart_daemon();
    host.inputs.requests.check = true;
    assert_eq!((waits(&mut world, "", MINUTE - SECOND), world.hosts[0].state.last_check), ("staging", None));
    assert_eq!(waits(&mut world, "", MINUTE), "nothing");
    assert!(world.hosts[0].state.last_check.is_some());
}

#[test]
fn a_banned_release_is_reset_once_a_day_and_on_request() {
    let target = Target::new(Kind::Release, "new", "new");
    let resets = |is_banned: bool, check, hour: u32| {
        let memory = Memory {
            offer: OfferMemory { banned: is_banned.then(|| target.id.clone()), ..OfferMemory::default() },
            ..Memory::default()
        };
        let mut inputs = Inputs::default();
        inputs.requests.check = check;
        let pending = Some(Pending::new(target.clone(), START));
        let state = State { pending, last_check: Some(after(START, HOUR * (hour - 6))), ..State::default() };
        Check::new(&state, &inputs, &memory, after(START, HOUR * hour)).installed == Installed::Reset
    };
    let scheduled: Vec<_> = (6..=72).step_by(6).filter(|&hour| resets(true, false, hour)).collect();
    assert_eq!(scheduled, [24, 48, 72]);
    assert!(resets(true, true, 6) && !resets(false, true, 24));
}
