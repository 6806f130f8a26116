#!/usr/bin/env bash
# mutations.sh [NAME...]: removes one safety check at a time from a copy of the tree, and expects its test to fail.
# The name `quick` runs a few, and checks that the rest still apply to the source.
set -euo pipefail
cd "$(dirname "$0")/.."

chosen=" $* "
copy=$PWD/target/mutations
survivors=0
[[ $chosen != ' quick ' ]] || chosen=' count-marks halt-before-rollback saved-departures ban-on-release '
mkdir -p "$copy/target"
# Spares compiling the dependencies again.
[[ -d $copy/target/debug || ! -d target/debug ]] || cp -a --reflink=auto target/debug "$copy/target/"

# mutate NAME TEST FILE ORIGINAL REPLACEMENT
mutate() {
  local text target=(--lib)
  text=$(<"src/$3")
  [[ $text == *"$4"* ]] || { echo "$1: src/$3 no longer has: $4" >&2 && exit 1; }
  [[ $chosen == '  ' || $chosen == *" $1 "* ]] || return 0
  [[ $2 == rollout::* || $2 == update::* || $2 == report::fixes* ]] || target=(--test suite)
  rm -rf "$copy"/{src,tests}
  cp -r Cargo.toml Cargo.lock src config docs tests "$copy"
  printf '%s\n' "${text/"$4"/"$5"}" >"$copy/src/$3"
  (cd "$copy" && timeout 900 cargo test --locked "${target[@]}" -- "$2" >"$copy/log" 2>&1) || true
  if grep -q '^test result: FAILED' "$copy/log"; then
    echo "caught    $1: $(grep -m 1 -A 1 'panicked at' "$copy/log" | tail -n 1 | cut -c 1-150)"
  else
    echo "SURVIVED  $1: $(tail -n 2 "$copy/log")"
    survivors=$((survivors + 1))
  fi
}

search=rollout::tests::searches
simulation=rollout::tests::simulation::random
table=rollout::tests::field_cases
rounds=rollout::tests::rounds
rings=rollout::tests::rings
emergencies=rollout::tests::emergencies
runtime=rollout::tests::runtime
evidence=rollout::tests::evidence
machine=rollout/machine
turn=$machine/turn
view=rollout/view
ostree=contract::ostree::stand_in
engine=contract::engine::stand_in
graph=contract::graph::stand_in

# Most of these are found by the searches.
mutate count-marks $search::two_nodes $turn/claiming.rs 'self.conflict_with_marks(&me.node)?.is_some()' 'false'
mutate slot-limit $simulation rollout/pool/slots.rs 'others.len() >= everyone()' 'others.len() > everyone()'
mutate final-check-pause $search::two_nodes $view/stops.rs '(Stop::PoolPause, &[Queued, InTurn, GoingBack])' '(Stop::PoolPause, &[Queued, GoingBack])'
mutate boot-id-before-uncordon $search::two_nodes rollout/node/health.rs 'node.boot != *boot' 'node.boot != *boot && false'
mutate cordon-ownership $search::two_nodes rollout/node/edit.rs 'if owned.contains(&OWNS_CORDON) {' 'if true {'
mutate ban $search::three_nodes $turn/failing.rs 'record.ban(id, &turn.holder.node.name, reason)' 'record.dequeue(&turn.holder.node.name)'
mutate discard $search::a_banned $machine/idle/source.rs 'return self.discard(&target.id);' ''
mutate recover-from-mark $search::two_nodes $machine/slot.rs 'Some(Ok(mark)) => mark,' 'Some(Ok(mark)) if mark.failure.is_some() => mark, Some(Ok(_)) => return Ok(()),'
mutate window $simulation $view/window.rs 'waivers.cover(safeguard) ||' '!waivers.cover(safeguard) ||'
mutate fresh-reads $search::installs $machine/mod.rs 'if decision.step.needs_fresh_facts(situation.state) {' 'if false {'
mutate recent-reads $simulation $turn/final_check.rs 'None => self.require_recent_reads(),' 'None => Ok(None),'
mutate shared-clock $search::two_nodes rollout/time.rs 'self.api.unwrap_or(self.wall)' 'self.wall'
mutate ban-on-release $search::a_release_that rollout/pool/slots.rs '.find(|holder| self.is_trying(holder))' '.find(|_| false)'
mutate ban-on-reclaim $search::a_release_that rollout/pool/slots.rs 'self.ban_until_verified(holder, "its Node was deleted");' ''
mutate half-installed $search::installs $view/evidence.rs 'Outcome::Failed { .. } if target.is_install() => {' 'Outcome::Failed { .. } if target.is_install() => true, Outcome::Failed { .. } if false => {'
mutate halt-before-rollback $search::a_rollback $turn/going_back.rs 'self.blame_update(turn, &reason)?;' ''
mutate release-in-rollback $search::a_rollback $turn/going_back.rs 'NoReboot::EndedByAdmin => self.resume_after_failure(turn, reason)' 'NoReboot::EndedByAdmin => self.stop_to_retry(turn, "", crate::rollout::node::Retry::LATER)'
mutate saved-departures $search::volumes $turn/volumes.rs 'for mount in self.mounts()? {' 'for mount in self.mounts()?.iter().filter(|_| !self.memory.drain.unmounting.is_empty() || self.memory.queue.slot_free.is_some()) {'
mutate forced-volume $search::volumes $turn/volumes.rs 'let why = if' 'self.view.memory.drain = Default::default(); let why = if'
mutate earlier-hook $search::hooks $turn/checkpoint.rs 'self.policy.hooks.is_empty() ||' 'true ||'
mutate hook-after-resume $search::a_standalone rollout/observe/inputs.rs 'old.stage().is_some_and(Stage::is_failed) &&' 'false && old.stage().is_some_and(Stage::is_failed) &&'
mutate typo $search::a_standalone $view/stops.rs '(Stop::Configuration, &[Wanting, InTurn])' '(Stop::Configuration, &[Wanting])'
mutate lost-parking $search::nodes_that_wait $turn/parking.rs 'return if is_shown_parked {' 'return if false {'
mutate unpark $search::nodes_that_wait $turn/draining.rs 'self.unpark(turn)?;' ''
mutate own-soak $search::no_version rollout/round/choice.rs '(round.is_own || !guide.is_proven(version))' '!guide.is_proven(version)'
mutate soak-at-claim $search::no_version $turn/claiming.rs ' || self.round_wait(&me.node)?.is_some()' ''
mutate stale-replicas $search::a_pod_that_surges $turn/surging.rs '*version != first ||' '*version != surge.version ||'
mutate surge-first $search::a_pod_that_surges $turn/draining.rs 'self.surge(turn)?;' ''
mutate maintenance-mark $search::a_node_in_maintenance $machine/slot.rs 'Stage::Maintaining { has_pods: mark.holder.has_pods }' 'Stage::Booted { cause: BootCause::Unasked }'
mutate maintenance-cordon rollout::tests::maintenance::a_node_that_has_lost $machine/idle/peers.rs 'node.cordoned_by_us() && node.maintenance().is_some()' 'false'

# By tables.
mutate pods-put-back rollout::tests::surge::without_room $turn/mod.rs 'self.end_surges(turn)?;' ''
mutate stray-pods rollout::tests::surge::a_node_without $machine/idle/mod.rs 'self.return_strays_when_due()?;' ''
mutate kured-lock rollout::tests::neighbours::no_node $machine/queue/gates.rs 'self.kured_gate(),' 'self.kured_gate().map(|_| None),'
mutate do-not-disrupt rollout::tests::neighbours::do_not rollout/node/drain.rs 'self.obey_do_not_disrupt &&' 'false &&'
mutate fresh-stagger rollout::tests::bell::without_a_bell $machine/queue/places.rs ' && known.stall_limit == stall_limit' ''
mutate idle-check rollout::tests::machine::with_nobody $machine/idle/mod.rs 'self.check_overdue_holders()?;' ''
mutate install-look $table::an_install $turn/installing.rs 'self.final_check(turn)?.is_some()' 'false'
mutate old-kernel $table::a_healthy $view/evidence.rs ' && !offer.includes(&turn.work.id)' ''
mutate own-grace $table::an_evicted rollout/node/drain.rs '(own + MINUTE).max(SHORTEST_AUTO_GRACE)' 'own.min(SHORTEST_AUTO_GRACE)'
mutate claim-must-leave $table::a_replacement rollout/node/drain.rs ' && pod.claims.is_empty()' ''
mutate no-baseline $table::a_turn_that $view/evidence.rs '_ if turn.unverified => Evidence::Nothing,' ''
mutate reboots-by-uptime $table::no_clock rollout/node/reboots.rs 'match self.written {' 'match self.written.filter(|_| false) {'
mutate whole-answer update::packages update/packages/apt/answers.rs 'upgrades.len() >= announced?' 'upgrades.len() >= announced.unwrap_or(0)'
mutate proven-by $rounds::a_set_with_one $view/rounds.rs 'if !guide.proves(list) {' 'if !list.iter().any(|version| guide.is_proven(version)) {'
mutate judged-set $rounds::a_source_that $view/rounds.rs 'Proof::Set => self.wait_for_versions(target, waivers)?,' 'Proof::Set => None,'
mutate judged-ban $rounds::a_source_that $view/bans.rs '.or(self.ban_on_versions(target)?)' ''
mutate unread-list $rounds::without_the_list $view/rounds.rs '(Err(_), _) if is_proven &&' '(Err(_), _) if'
mutate unbooted-round $rounds::a_round_that $view/rounds.rs 'goes_alone || record.proof_for(me).is_some_and(|proof| proof.booted)' 'true'
mutate owed-boot $rounds::the_rest_wait $view/evidence.rs 'record.await_boot(holder, now)' '{}'
mutate other-kernel $rounds::a_kernel $view/evidence.rs '!self.running()?.is(&turn.work.id)' 'false'
mutate crashed-install $rounds::a_first_node_that_goes $view/evidence.rs 'is_first && turn.installed.is_some()' 'false'
mutate mended-by-hand $rounds::a_first_node_that_is $view/evidence.rs 'list.is_subset(&self.inputs.choice.installed)' 'true'
mutate newer-package $rounds::a_failed_set rollout/round/guide.rs 'host.scheme.is_newer(version, suspect)' 'version != suspect'
mutate lineage rollout::tests::bans::a_ban_holds rollout/round/guide.rs 'host.scheme.is_newer(own, suspect)' 'own == suspect && false'
mutate proven-ban rollout::tests::bans::a_version_that_fails rollout/round/guide.rs 'Blame::All | Blame::Reverted => true' 'Blame::All | Blame::Reverted => false'
mutate replaced-in-each rollout::tests::bans::after_several rollout/pool/soak.rs 'renewed.remove(&ban.update).unwrap_or_default()' 'renewed.values().flatten().cloned().collect()'
mutate lost-bans rollout::tests::bans::a_ban_outlasts $machine/idle/mod.rs 'self.keep_pool_bans()?;' ''
mutate listed-ban rollout::tests::bans::a_later_nodes $view/bans.rs 'ban.listed ||' 'ban.listed && false ||'
mutate earlier-bans rollout::tests::bans::a_host_without $turn/failing.rs 'state.earlier_bans.extend(earlier);' ''
mutate lost-release $rings::a_release_whose rollout/pool/ring.rs 'self.counted().all(runs_it)' 'self.counted().any(runs_it)'
mutate restart-follows $rings::a_daemon_that_restarts $turn/rebooting.rs 'wait.is_none() && has_restarted' 'false && has_restarted'
mutate abandoned rollout::tests::rings::a_version_whose rollout/pool/ring.rs '!self.counted().any(vouches)' 'self.counted().any(vouches) && false'
mutate awaited-there rollout::tests::rings::what_the_other rollout/pool/ring.rs '!runs.awaits(version)' 'runs.awaits(version) || true'
mutate banned-round rollout::tests::rings::a_ban_there_on_more rollout/pool/ring.rs 'rounds.into_iter().chain(others)' 'rounds.into_iter().take(0).chain(others)'
mutate requested-kernel rollout::tests::undo::a_requested $view/offer.rs '.filter(|_| !self.is_kernel_kept_out())' '.filter(|_| false)'
mutate ban-by-rule $rounds::a_ban_that_is $view/bans.rs '.or(self.rule_against(target))' ''
mutate last-good-policy $search::nothing_but rollout/policy/published.rs '(kept.and_then(|kept| kept.text.clone()), Some(mistake.clone()))' '(Some(String::new()), Some(mistake.clone()))'
mutate policy-in-final-check $search::nothing_but $turn/final_check.rs 'self.follow_policy()?;' ''
mutate never-a-good-policy policy::nothing_wrong $view/steering.rs 'kept.text.is_none() ||' ''
mutate named-fix $emergencies::a_named_fix rollout/pool/emergency.rs 'self.packages.is_empty() =>' 'true =>'
mutate emergency-ends $emergencies::every_node $view/steering.rs '!self.has_reached(emergency.end())' 'true'
mutate emergency-over $emergencies::a_node_that $turn/final_check.rs 'turn.emergency.is_some() &&' 'false &&'
mutate followed-nodes $rings::a_pool_takes rollout/pool/ring.rs '!behind.is_empty() ||' ''
mutate followed-versions $rings::a_package_that $view/rounds.rs 'self.ring_wait(target)? {' 'None {'
mutate followed-health $rings::a_halt_a_ban $machine/queue/gates.rs '.or(self.ring_gate(&candidate.target)?)' ''
mutate followed-halt $rings::a_halt_there $view/stops.rs '(Stop::FollowedPool, &[InTurn])' '(Stop::FollowedPool, &[])'
mutate followed-trial $rings::a_round_that_no rollout/pool/ring.rs 'id.is_set() && !self.counted()' 'false && !self.counted()'
mutate followed-final-check $rings::a_node_that_dies $turn/final_check.rs 'if !self.is_admins_own(&turn.work) {' 'if false {'
mutate unowned-pod rollout::tests::unowned rollout/node/drain.rs 'is_unowned && pod.life' 'false && is_unowned && pod.life'
mutate test-container $runtime::a_runtime_is_proven $turn/runtime.rs 'if !turn.baseline.started_container {' 'if true {'
mutate runtime-step $runtime::a_runtime_stays rollout/round/rules.rs 'digits.split('"'.'"').take(2)' 'digits.split('"'.'"').take(1)'
mutate finish-install $runtime::the_reboot_that $view/window.rs '|| self.is_finishing_install(turn) &&' '|| false &&'
mutate half-a-driver $runtime::a_node_whose_new $turn/leaving.rs 'if is_drained &&' 'if false && is_drained &&'
mutate outranked-build update::packages::apt::classify update/packages/apt/classify.rs 'row.priority < candidate.priority &&' 'false && row.priority < candidate.priority &&'
mutate edited-list rollout::tests::versions rollout/round/versions.rs 'list.id == *id' 'true'

# By scenarios.
mutate failed-check views::a_failed_check daemon/status.rs '.filter(|_| is_unanswered)' '.filter(|_| is_unanswered && false)'
mutate refused-write views::a_cordon daemon/mod.rs 'if error.is_rejection()' 'if error.is_rejection() && false'
mutate set-aside $engine::no_reboot_boots $machine/idle/source.rs '&& source.can_set_aside' '&& !source.can_set_aside'
mutate policy-keys policy::nothing_wrong config/reader.rs '!takes(section, key)' '!takes(section, key) && false'
mutate refusal-is-not-acceptance peers_failures::timeouts rollout/node/drain.rs 'if let Some(refusal) = refusal {' 'if let Some(refusal) = refusal.filter(|_| false) {'
mutate full-disk daemon::a_full_disk daemon/mod.rs 'self.inputs.disk_fault = fault;' ''
mutate inhibitors daemon::an_inhibitor host/logind.rs 'mode.starts_with("block")' 'mode.starts_with("none")'
mutate eviction-rounds faults::a_pause_stops daemon/acts.rs 'clock::uptime() < ends' 'ends > ROUND'
mutate server-clock faults::a_wrong_clock kube/server_clock.rs 'wall.min(latest).max(earliest)' 'wall.min(latest.max(wall)).max(earliest.min(wall))'
mutate spare-configuration faults::a_typo_forbids daemon/spare_config.rs '&config.copy.0' '&config.copy.0[..0]'
mutate stale-fault faults::a_passing daemon/mod.rs '        self.inputs.read_fault = None;' ''
mutate merge-order steering::the_plugin kube/kubeconfig.rs 'self.0.iter().find_map(|(_, document)| given(' 'self.0.iter().skip(1).find_map(|(_, document)| given('
mutate unreadable-mark mixed_releases::withdrawing cli/node/withdraw.rs '!mark.is_ok_and(is_only_draining)' 'mark.is_ok_and(|mark| !is_only_draining(mark))'
mutate locked-staging $ostree::a_release_stays update/image/ostree/staging.rs '("lock-finalization", true.into())' '("lock-finalization", "true".into())'
mutate rejected-release $ostree::a_rejected_release_is update/image/ostree/staging.rs 'failure.is_some() || self.must_skip' 'self.must_skip'
mutate unseen-rejection sources::a_daemon_that_dies update/image/ostree/notes.rs 'before != name(Some(locked))' 'before == "?"'
mutate admins-change $ostree::an_admins_change update/image/ostree/staging.rs 'if !check.banned.contains(&next.id) => None' 'if false => None'
mutate admins-rollback $ostree::an_admins_rollback update/image/ostree/staging.rs 'sysroot.has_left(&target.id), check' 'false, check'
mutate same-release $ostree::a_change_that_fails update/image/ostree/sysroot.rs 'if deployment.release() == self.booted().release() {' 'if false {'
mutate derived-image $graph::a_derived update/image/ostree/graph.rs 'Some(image.repository.as_str()) == self.nodes[position].repository()' 'true'
mutate overwritten $engine::an_overwritten update/image/engine/partition.rs 'self.overwritten.exists() || self.is_set_aside() || self.has_unfinished_download()' 'false'
mutate young-boot $engine::no_check $machine/idle/checking.rs '!self.has_uptime(self.identity.source.earliest_check)' 'false'
mutate stuck-trigger sources::a_trigger_that_survives rollout/target.rs ' || matches!(self.update, Update::Kernel | Update::Reboot | Update::Restart)' ''
mutate storage-last drain::rook rollout/node/drain.rs 'chosen(&self.last)' 'false'
mutate staged-mount drain::a_volume_that_is_staged host/mounts.rs 'driver != "pv"' 'driver == "pv"'
mutate partial-answer health::a_partial daemon/gates.rs 'reply.warnings.first()' 'reply.warnings.get(1)'
mutate kept-release $ostree::a_release_in_its_soak update/image/ostree/staging.rs 'if kept.is_some() {' 'if false {'
mutate stalled-status client::a_status_write daemon/reporter.rs 'self.outage_since.get_or_insert(asked);' ''
mutate start-of-wait client::a_wait_keeps daemon/reporter.rs 'if wait.is_some_and(Wait::is_outage) {' 'if false {'
mutate newer-state commands::withdrawing_leaves cli/node/withdraw.rs 'if turn.is_some() {' 'if true {'
mutate file-limit limits::a_state_file base/bounded.rs 'bytes.len() as u64 > limit' 'false'
mutate reply-limit limits::a_gate base/bounded.rs 'body.len() + chunk.len() > limit' 'false'
mutate call-everyone rollout::tests::bell rollout/pool/bell.rs 'new < old' 'new > old'
mutate news rollout::tests::bell rollout/pool/bell.rs 'digest != old.digest || is_used_up' 'is_used_up'
mutate old-survey rollout::tests::bell rollout/pool/survey.rs '.filter(is_recent)' '.filter(|survey| is_recent(survey) || true)'
mutate late-bids rollout::tests::bell rollout/pool/bell.rs '.rem_euclid(WHOLE_CALL.into())' '.max(0)'
mutate start-spacing rollout::tests::bell $machine/queue/places.rs 'self.has_reached(record.next_start(now))' 'true'
mutate hidden-return rollout::tests::bell $turn/mod.rs 'if is_verifying { self.publish' 'if false { self.publish'
mutate banned-default rollout::tests::undo $machine/idle/source.rs 'targets.iter().any(|target| target.update == Update::Kernel)' 'targets.iter().any(|target| target.is_install())'
mutate undo-once rollout::tests::undo $view/evidence.rs ' && !turn.has_undone' ''
mutate trial-on-record rollout::tests::undo $turn/trial_boot.rs '&& turn.previous != running' '&& false'
mutate trial-halts rollout::tests::undo $turn/verifying.rs '            if turn.work.update == Update::Kernel {' '            if false {'
mutate next-kernel rollout::tests::undo::no_reboot $view/stops.rs '(Stop::NextKernel, &[Wanting, InTurn])' '(Stop::NextKernel, &[])'
mutate audit-after-power-cut rollout::tests::undo::a_package $turn/installing.rs 'let may_be_half = is_in_doubt' 'let may_be_half = is_in_doubt && false'
mutate cut-off-pause rollout::tests::undo::it_stays $turn/cut_off.rs ' && self.pause_on_host().is_none()' ''
mutate cut-off-once rollout::tests::undo::an_update_is_excused $turn/cut_off.rs 'self.state.excused.as_ref() == Some(&update.id)' 'false'
mutate cut-off-after-answer rollout::tests::undo::a_node_that_has_reached $turn/cut_off.rs '_ => false,' '_ => true,'
mutate cut-off-by-restart rollout::tests::restarts::one_that_cuts $turn/cut_off.rs '*self.has_begun_restarts(turn.holder.since)?' 'self.inputs.result_of(JobId::Restart).is_some()'
mutate revert-without-ban rollout::tests::revert $view/revert.rs 'self.record()?.has_ban_of(order) && ' ''
mutate revert-in-part rollout::tests::revert rollout/round/revert.rs 'return Err(format!("{} {number} was not kept", way.from.name()))' '_ = number'
mutate stale-alias update::boot::needs update/boot/modules.rs 'self.can_load(module, old)' '!module.is_empty()'
mutate unlisted-driver update::boot::needs update/boot/modules.rs '!old.listed.contains_key(name)' '!old.listed.is_empty()'
mutate catch-up-pods rollout::tests::new_nodes $view/window.rs '== Treatment::Stay' '<= Treatment::Stay'
mutate catch-up-first rollout::tests::new_nodes $view/window.rs '&& self.is_proven_for_this_node(target)?' ''
mutate restart-one-shot rollout::round::restarts rollout/round/restarts.rs 'service.is_one_shot || ' ''
mutate lost-routes rollout::tests::restarts::a_later_node $turn/installing.rs 'it.id == TargetId::of_lost_routes()' 'it.id == TargetId::of_restart()'
mutate restart-proof rollout::tests::restarts::a_restart_that rollout/pool/proofs.rs 'Update::Restart && !booted' 'Update::Restart && booted'
mutate kexec-first rollout::tests::kexec::only_the_first $view/way.rs 'if record.is_first(me) || work.update == Update::Kernel && !is_booted' 'if false'
mutate kexec-kind rollout::tests::kexec::a_host_that_seems $turn/kexec.rs 'let Kexec::Chosen(machine) = &turn.kexec else { return Ok(()) };' 'let (true, machine) = (turn.kexec.is_chosen(), &self.machine_kind(self.node()?)) else { return Ok(()) };'
mutate kexec-unload rollout::tests::kexec::a_turn_that_stops $turn/kexec.rs 'let _: JobResult = self.run_job(Job::UnloadKernel)?;' ''
mutate kubelet-limit rollout::tests::kubelet $view/kubelet.rs 'versions.into_iter().min()' 'versions.into_iter().max()'
mutate fix-in-doubt report::fixes::tests::a_node_that_cannot report/fixes/census.rs ' && self.in_doubt(fix).next().is_none()' ''
mutate withdrawn-image bootc::stand_in::an_image_whose_tag update/image/bootc/mod.rs '!self.is_noted(WITHDRAWN, locked)' 'locked.is(locked.release())'
mutate earlier-health $evidence::health_from rollout/observe/memory.rs 'self.gates, self.watch) = Default' 'self.gates, self.turn) = Default'
mutate soak-verdict $evidence::a_first_node_that rollout/pool/soak.rs 'Some(SoakEnd::AtVerdict(soak))' 'Some(SoakEnd::At(soak.due))'
mutate soak-restart $evidence::one_crash rollout/node/watch.rs 'round.healthy_for = Duration::ZERO;' ''
mutate kinds $evidence::each_kind rollout/pool/soak.rs '|(its, own)| its == own' '|_| true'
mutate hold $evidence::trouble_on_two $machine/idle/watching.rs 'record.halt(&last.node, &reason, now);' ''
mutate chance rollout::tests::false_alarms::a_good rollout/pool/watch.rs ' && is_no_chance' ''
mutate lasting-excuse $evidence::a_pod_that_is_broken $machine/idle/mod.rs 'self.take_back_excuses()?;' ''
mutate abandoned-soak $evidence::an_abandoned $machine/idle/mod.rs 'self.end_overdue_soaks()?;' ''
mutate banned-proof $evidence::a_release_that_is_banned $view/evidence.rs 'passed.id.is_some() && record.failed' 'false && record.failed'
((survivors == 0))
