//! `health.rollback` on a package host.

use super::{
    host::{Power, Quality, Software},
    world::{START, World, at, policy},
};
use crate::rollout::{
    format::{decode, encode},
    job::{JobError, JobId},
    node::{Back, DrainStep, Outcome, REBOOT, Stage, State},
    observe::Run as JobRun,
    pool::Pause,
    source::BootOrder,
    target::{Kind, Target},
    tests::world::Next,
    time::{MINUTE, after},
};
use serde_json::json;

struct Run {
    world: World,
    minutes: u32,
    boots: u32,
    settings: &'static str,
}

impl Run {
    fn new(quality: Quality, kernel: Option<&str>) -> Self {
        let mut world = World::offering(Kind::Packages, 2, quality);
        world.hosts[0].kernel = kernel.map(|release| (Target::kernel(release), true));
        world.hosts[0].installs_kernel = true;
        Self::of(world)
    }

    fn of(world: World) -> Self {
        Self { world, minutes: 0, boots: 0, settings: "health.rollback = true" }
    }

    /// Up to its reboot, or the end of an install that needs none.
    fn until_updated(&mut self) {
        while self.world.hosts[0].power == Power::Up && !self.world.hosts[0].runs_new() {
            self.world.hosts[0].end_unit(self.world.quality, at(START, MINUTE));
            if !self.world.hosts[0].runs_new() {
                self.step();
            }
        }
    }

    /// The daemon has not heard yet that the boot loader is set.
    fn with_trial_set() -> Self {
        let mut run = Run::new(Quality::Good, Some("2"));
        run.step();
        let (policy, now) = (policy("health.rollback = true"), at(after(START, MINUTE), MINUTE));
        run.world.hosts[0].end_unit(Quality::Good, now);
        while run.world.hosts[0].boot_order != BootOrder::NewOnce {
            let Next::Act(action) = run.world.think(0, &policy, &mut { now }) else { panic!("no trial was set") };
            run.world.perform(0, &action, now);
        }
        run
    }

    fn boot(&mut self) {
        self.world.boot(0);
        self.world.report_boot(0);
        self.boots += 1;
    }

    fn step(&mut self) -> &'static str {
        self.minutes += 1;
        let now = at(after(START, MINUTE * self.minutes), MINUTE * self.minutes);
        if self.world.hosts[0].power == Power::GoingDown {
            self.boot();
        }
        self.world.hosts[0].end_unit(self.world.quality, now);
        let wait = self.world.run(0, &policy(&format!("{}\nhealth.timeout = '2m'", self.settings)), now);
        assert_eq!(self.world.broken, None);
        wait.map_or("idle", |wait| wait.kind())
    }

    /// Its wait, whether it is in service, whether the pool is halted, and how often it has booted.
    fn end(&mut self) -> (&'static str, bool, bool, u32) {
        let wait = (0..30).map(|_| self.step()).last().unwrap();
        (wait, !self.world.hosts[0].is_out(), self.world.record().halt.is_some(), self.boots)
    }

    fn has_old_packages(&self) -> bool {
        self.world.hosts[0].packages.as_ref().is_some_and(|packages| packages.installed == packages.before)
    }
}

#[test]
fn a_good_kernel_becomes_the_default_only_after_verification() {
    let mut run = Run::new(Quality::Good, Some("2"));
    assert_eq!([run.step(), run.step()], ["install", "reboot"]);
    assert_eq!(run.world.hosts[0].boot_order, BootOrder::NewOnce);
    assert_eq!(run.end(), ("idle", true, false, 1));
    assert_eq!(run.world.hosts[0].boot_order, BootOrder::Usual);
}

#[test]
fn a_kernel_that_does_not_boot_is_banned_and_stays_out_of_the_default() {
    let mut run = Run::new(Quality::FallsBack, Some("2"));
    assert_eq!(run.end(), ("banned", true, true, 1));
    assert!(run.world.record().ban_on(&Target::kernel("2")).is_some());
    run.world.resume();
    run.boot();
    assert_eq!(run.end(), ("banned", true, false, 2));
    assert_eq!(run.world.hosts[0].boot_order, BootOrder::Running);
    run.world.hosts[0].reboots = 0;
    run.world.hosts[0].node.annotations.insert(REBOOT.into(), "true".into());
    assert_eq!(
        run.end(),
        ("banned", true, false, 3),
        "a banned kernel that is not the default holds back no other reboot"
    );
}

#[test]
fn a_requested_reboot_is_judged_by_the_kernel_that_it_would_start() {
    let mut run = Run::new(Quality::FallsBack, Some("2"));
    run.end();
    run.world.resume();
    let host = &mut run.world.hosts[0];
    host.reboots = 0;
    host.node.annotations.insert(REBOOT.into(), "true".into());
    let packages = host.packages.as_mut().unwrap();
    packages.lists = super::packages::versions("a=9");
    packages.mirror = packages.lists.clone();
    host.restart_daemon();
    assert!(host.inputs.offer.targets().iter().any(Target::is_install));
    let wait = run.world.run(0, &policy("health.rollback = false"), at(after(START, 99 * MINUTE), 99 * MINUTE));
    assert_eq!((wait.map(|wait| wait.kind()), run.world.hosts[0].power), (Some("banned"), Power::Up));
}

#[test]
fn a_trial_is_called_off_again_if_the_boot_loader_has_refused() {
    let mut run = Run::with_trial_set();
    let host = &mut run.world.hosts[0];
    host.state.turn.as_mut().unwrap().stage = Stage::Failed { reason: "a test".into() };
    let refused = JobRun::Ended { result: Err(JobError::Failed("no room".into())), at: MINUTE };
    host.inputs.jobs.insert(JobId::Boot(BootOrder::Running), refused);
    run.minutes += 1;
    assert_eq!((run.step(), run.world.hosts[0].boot_order), ("failed", BootOrder::Running));
}

#[test]
fn an_unhealthy_node_restores_its_packages_and_boots_again() {
    for kernel in [None, Some("2")] {
        let mut run = Run::new(Quality::NeverReady, kernel);
        let (_, is_in_service, is_halted, boots) = run.end();
        assert_eq!((is_in_service, is_halted, boots, run.has_old_packages()), (true, true, 2, true), "{kernel:?}");
        run.world.resume();
        assert_eq!(run.end().3, 2, "the banned packages were installed again");
    }
}

#[test]
fn a_failed_install_is_undone_without_a_reboot() {
    let mut run = Run::new(Quality::FailsToInstall, None);
    let (_, is_in_service, is_halted, boots) = run.end();
    assert_eq!((is_in_service, is_halted, boots, run.has_old_packages()), (true, true, 0, true));
}

#[test]
fn a_node_that_is_unhealthy_after_its_undo_stays_cordoned_and_never_loops() {
    let mut run = Run::new(Quality::FailsToInstall, None);
    run.step();
    run.world.hosts[0].set_ready(false);
    assert_eq!(run.end(), ("failed", false, true, 0));
    assert!(run.world.hosts[0].state.turn.as_ref().unwrap().has_undone);
}

#[test]
fn a_power_cut_before_the_trial_bans_nothing() {
    let mut run = Run::new(Quality::Good, Some("2"));
    run.step();
    run.world.hosts[0].end_unit(Quality::Good, at(START, MINUTE));
    let host = &mut run.world.hosts[0];
    let turn = host.state.turn.as_mut().unwrap();
    (turn.work, turn.stage) = (Target::kernel("2"), Stage::Draining { step: DrainStep::FinalCheck });
    host.boot_order = BootOrder::Running;
    run.boot();
    assert_eq!(run.end(), ("idle", true, false, 2));
    assert!(run.world.record().failed.is_empty());
}

#[test]
fn a_live_install_is_undone_without_a_reboot_even_after_a_power_cut() {
    let mut run = Run::of(World::offering(Kind::LivePackages, 2, Quality::NeverReady));
    run.step();
    run.world.hosts[0].end_unit(Quality::Good, at(START, MINUTE));
    run.boot();
    run.end();
    assert_eq!((run.boots, run.has_old_packages()), (1, true));
}

#[test]
fn a_trial_that_a_power_cut_starts_is_judged_like_any_other() {
    let mut run = Run::with_trial_set();
    run.world.boot(0);
    assert_eq!(run.step(), "health");
    run.boot();
    assert_eq!(run.end(), ("banned", true, true, 1));
}

#[test]
fn a_trial_is_called_off_when_the_turn_stops_short_of_its_reboot() {
    let mut run = Run::with_trial_set();
    run.world.lease.pause = Some(Pause { reason: String::new(), until: None });
    run.world.hosts[0].set_ready(false);
    assert_eq!((run.step(), run.world.hosts[0].boot_order), ("health", BootOrder::Running));
}

#[test]
fn an_older_daemon_reads_each_step_of_going_back_as_a_stage_that_it_knows() {
    let mut run = Run::new(Quality::Good, None);
    run.step();
    let mut state = run.world.hosts[0].state.clone();
    let reason = || "why".to_string();
    let leaving = |outcome| json!({"name": "leaving", "outcome": outcome});
    for (stage, stored, undo) in [
        (Back::RestorePackages.because(reason()), json!({"name": "failed"}), "begun"),
        (Back::BootOld.because(reason()), json!({"name": "rebooting"}), "ended"),
        (Back::JudgeBoot.because(reason()), json!({"name": "booted", "cause": "requested"}), "ended"),
        (Stage::CutOff { reason: reason(), next: Back::BootOld }, json!({"name": "rebooting"}), "ended"),
        (Stage::Failed { reason: reason() }, json!({"name": "failed"}), "ended"),
        (Stage::Leaving { outcome: Outcome::Failed { reason: reason() } }, leaving(json!({"name": "failed"})), "ended"),
        (
            Stage::Leaving { outcome: Outcome::WentBack { reason: reason() } },
            leaving(json!({"name": "fell-back", "reason": "why"})),
            "ended",
        ),
    ] {
        let turn = state.turn.as_mut().unwrap();
        (turn.stage, turn.has_undone) = (stage, true);
        let written = &json!(state)["hold"];
        assert_eq!([&written["stage"], &written["failure"], &written["undo"]], [&stored, &json!("why"), &json!(undo)]);
        assert_eq!(decode::<State>(&encode(&state)).as_ref(), Ok(&state));
    }
}

/// With the reboots that going back and the update itself take.
const KINDS: [(Kind, u32); 3] = [(Kind::LockedRelease, 2), (Kind::Packages, 2), (Kind::LivePackages, 0)];

#[test]
fn a_node_that_its_update_cuts_off_goes_back_and_then_bans_it() {
    for (kind, boots) in KINDS {
        let mut run = Run::of(World::offering(kind, 2, Quality::NoNetwork));
        let (_, _, is_halted, booted) = run.end();
        assert_eq!((is_halted, booted, run.world.hosts[0].runs_new()), (true, boots, false), "{kind:?}");
        run.world.resume();
        assert_eq!(run.end(), ("banned", true, false, boots), "{kind:?}");
    }
}

#[test]
fn it_stays_where_it_is_without_the_setting_and_while_the_host_itself_says_no() {
    let changes: [fn(&mut Run); 3] = [
        |run| run.settings = "",
        |run| run.world.hosts[0].inputs.requests.pause = Some(Pause { reason: String::new(), until: None }),
        |run| run.world.hosts[0].inputs.disk_fault = Some("full".into()),
    ];
    for change in changes {
        let mut run = Run::of(World::offering(Kind::LockedRelease, 2, Quality::NoNetwork));
        run.until_updated();
        run.step();
        change(&mut run);
        assert_eq!(run.end(), ("api", false, false, 1));
    }
}

#[test]
fn after_an_outage_nothing_is_banned_and_the_update_is_tried_again() {
    for (kind, boots) in KINDS {
        let mut run = Run::of(World::offering(kind, 2, Quality::Good));
        run.until_updated();
        (run.world.is_api_down, run.world.had_outage) = (true, true);
        run.end();
        assert_eq!((run.end().3, run.world.hosts[0].runs_new()), (boots, false), "{kind:?}");
        run.world.is_api_down = false;
        run.end();
        assert_eq!(run.end(), ("idle", true, false, boots + boots / 2), "{kind:?}");
        assert!(run.world.hosts[0].runs_new() && run.world.record().failed.is_empty(), "{kind:?}");
    }
}

#[test]
fn an_update_is_excused_by_an_outage_only_once() {
    let mut run = Run::of(World::offering(Kind::LockedRelease, 2, Quality::Good));
    for is_banned in [false, true] {
        run.until_updated();
        (run.world.is_api_down, run.world.had_outage) = (true, true);
        run.end();
        run.world.is_api_down = false;
        run.step();
        assert_eq!(!run.world.record().failed.is_empty(), is_banned);
    }
}

#[test]
fn a_node_with_no_sure_way_back_waits_out_an_outage_and_fails_nothing() {
    let mut run = Run::of(World::offering(Kind::Packages, 2, Quality::Good));
    run.until_updated();
    (run.world.is_api_down, run.world.hosts[0].has_saved) = (true, false);
    assert_eq!(run.end(), ("api", false, false, 1));
    run.world.is_api_down = false;
    assert_eq!(run.end(), ("idle", true, false, 1));
}

#[test]
fn a_node_that_has_reached_the_api_since_its_update_waits_out_an_outage() {
    let mut run = Run::of(World::offering(Kind::LockedRelease, 2, Quality::NeverReady));
    run.until_updated();
    assert_eq!(run.step(), "health");
    run.world.is_api_down = true;
    assert_eq!(run.end(), ("api", false, false, 1));
}

#[test]
fn a_package_that_a_power_cut_has_left_half_installed_is_undone_or_keeps_the_node_out() {
    for (kind, settings, is_back) in
        [(Kind::Packages, "health.rollback = true", true), (Kind::Packages, "", false), (Kind::LivePackages, "", false)]
    {
        let mut run = Run { settings, ..Run::of(World::offering(kind, 2, Quality::FailsToInstall)) };
        run.step();
        run.world.hosts[0].end_unit(Quality::FailsToInstall, at(START, MINUTE));
        run.boot();
        run.world.hosts[0].reboots = 1;
        let (_, is_in_service, is_halted, _) = run.end();
        assert_eq!((is_in_service, is_halted), (is_back, true), "{settings}");
        run.world.resume();
        assert_eq!(run.end().1, is_back, "{settings}");
        run.world.hosts[0].software = Software::Upgraded;
        assert!(run.end().1, "{settings}");
    }
}

#[test]
fn no_reboot_starts_a_kernel_that_lacks_something_until_it_is_repaired() {
    for kernel in [Some("2"), None] {
        let mut run = Run { settings: "", ..Run::new(Quality::Good, kernel) };
        run.world.hosts[0].kernel_lacks = Some("the module zfs".into());
        assert_eq!(run.end(), ("doubtful-boot", true, false, 0));
        run.world.hosts[0].kernel_lacks = None;
        assert_eq!(run.end(), ("idle", true, false, 1));
    }
}
