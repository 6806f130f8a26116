//! Pools that follow one another, in one cluster and across two. Rings of packages are tested in guests.

use crate::lab::*;

fn follows(lab: &Lab, delay: &str) -> String {
    format!("rollout.follows = '{}'\nrollout.follow-delay = '{delay}'", lab.pool)
}

#[test]
fn a_chain_upgrades_in_order_and_a_ban_at_its_head_stops_its_end() {
    let [staging, canary, production] = std::array::from_fn(|_| Lab::new());
    let [first, slow] = staging.hosts("");
    let (middle, last) = (canary.host(&follows(&staging, "0s")), production.host(&follows(&canary, "1d")));
    staging.is_joined_by(slow.start()).kill();
    first.start().becomes_idle();
    middle.upgrade().waits_for(&format!("pool {} to try {NEW}", staging.pool));
    last.start().becomes_idle().offer(NEW);
    first.offer(NEW).run(&["check"]);
    first.finishes(1);
    middle.waits_for(&format!("to finish {NEW} on {}", slow.name)).has_not_rebooted();
    slow.upgrade().finishes(1);
    middle.finishes(1);
    // Nobody has asked it to check.
    last.waits_for("rollout.follow-delay to end")
        .run(&["doctor"])
        .says(&format!("ok    follows        pool {}", staging.pool));
    staging.set_policy(&format!("update.ban = ['{NEW}']")).expect(0, "has policy");
    last.waits_for(&format!("has banned {NEW}"));
    production.admin(&["expedite", "--until", "1h", "--reason", "x"]).expect(0, "expedite that too");
    eventually("the emergency", || last.status()["emergency"].is_object());
    last.waits_for("has banned").has_not_rebooted();
    staging.admin(&["policy", "unset"]);
    last.finishes(1);
}

#[test]
fn a_halt_or_a_dead_node_there_stops_the_follower_until_an_admin_acts() {
    let (staging, production) = (Lab::new(), Lab::new());
    let ([healthy, broken], host) = (staging.hosts("health.timeout = '1s'"), production.host(&follows(&staging, "0s")));
    staging.is_joined_by(broken.start()).kill();
    healthy.upgrade().finishes(1);
    broken
        .set(|machine| machine.kubelet = machine::Kubelet::NotReadyAfterBoot)
        .upgrade()
        .waits_for("not healthy after");
    host.upgrade().waits_for(&format!("which {} has halted", broken.name)).run(&["doctor"]).expect(1, "ERROR follows");
    staging.admin(&["export"]).expect(4, "has halted");
    host.has_not_rebooted();
    broken.kill();
    staging.admin(&["resume", "--yes"]).expect(0, "Released");
    host.finishes(1);
}

#[test]
fn a_missing_pool_an_empty_one_and_a_loop_are_named_waits_and_faults() {
    let (lab, other) = (Lab::new(), Lab::new());
    let host = lab.host("rollout.follows = 'nowhere'");
    host.start()
        .waits_for("there is no pool nowhere")
        .run(&["doctor"])
        .expect(1, "ERROR follows        there is no pool");
    host.run(&["status"]).expect(4, "nowhere");
    lab.set_policy(&follows(&other, "0s")).expect(0, "its nodes will wait, since pool");
    host.offer(NEW).run(&["check"]);
    host.waits_for("has no nodes").run(&["doctor"]).expect(1, "has no nodes");
    eventually("its label", || lab.node(&host)["metadata"]["labels"]["host-upgrader/follows"] == other.pool);
    let partner = other.host(&follows(&lab, "0s"));
    partner.upgrade().waits_for("in a loop");
    host.waits_for(&format!("{0} follows {1} follows {0}", lab.pool, other.pool)).has_not_rebooted();
    lab.admin(&["doctor"]).expect(1, "in a loop");
}

#[test]
fn export_and_approve_carry_a_finished_round_to_another_cluster() {
    let (staging, production) = (Lab::new(), Lab::private());
    let ([first, second], [host, _peer]) =
        (staging.hosts(""), production.hosts("rollout.follows = 'approval'\nrollout.follow-delay = '1d'"));
    host.upgrade().waits_for(&format!("an approval of {NEW}"));
    staging.admin(&["export"]).expect(4, "has no nodes");
    staging.is_joined_by(second.start()).kill();
    first.upgrade().finishes(1);
    staging.shows(&["export"], &format!("not finished on {}", second.name)).expect(4, "nothing is exported");
    second.upgrade().finishes(1);
    let exported = staging.shows(&["export"], &format!("release = \"{NEW}\"")).stdout;
    let file = production.save("rounds.toml", &exported);
    production.admin(&["approve", &file, "--dry-run"]).expect(0, &format!("+ {NEW}")).says("Nothing was changed");
    production.admin(&["approve", &file]).expect(0, "Approved");
    host.waits_for("rollout.follow-delay to end");
    production
        .admin(&["approve", &production.save("none.toml", exported.split("[[").next().unwrap())])
        .expect(0, &format!("- {NEW}"));
    host.waits_for("an approval").has_not_rebooted();
    production
        .admin(&["approve", &production.save("old.toml", &exported.replace("finished = 20", "finished = 19"))])
        .expect(0, "Approved");
    production.all_upgrade(&[&host]);
}

#[test]
fn a_reboot_without_a_version_waits_for_the_reboots_there() {
    let (staging, production) = (Lab::new(), Lab::new());
    let sentinel = "update.source = 'sentinel'\n";
    let (first, host) = (staging.host(sentinel), production.host(&format!("{sentinel}{}", follows(&staging, "0s"))));
    staging.admin(&["pause"]);
    [&first, &host].iter().for_each(|host| host.write("run/reboot-required", ""));
    first.start();
    staging.shows(&["status"], "waiting (1)");
    host.start()
        .waits_for(&format!("to finish its reboots on {}", first.name))
        .run(&["config"])
        .says("only orders the reboots");
    staging.admin(&["resume"]);
    assert!(first.finishes(1).reboots()[0].at < host.finishes(1).reboots()[0].at);
}

#[test]
fn a_daemon_there_that_died_without_a_word_is_waited_for_by_name() {
    let (staging, production) = (Lab::new(), Lab::new());
    let sentinel = "update.source = 'sentinel'\n";
    let (dead, host) = (staging.host(sentinel), production.host(&format!("{sentinel}{}", follows(&staging, "0s"))));
    dead.start().becomes_idle();
    staging.shows(&["status"], "1 of 1 up to date");
    dead.kill();
    staging.edit_details(&dead, |details| details["written"] = json!("2020-01-01T00:00:00Z"));
    host.write("run/reboot-required", "");
    host.start().waits_for(&format!("{} has no running daemon", dead.name)).has_not_rebooted();
}
