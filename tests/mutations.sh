#!/usr/bin/env bash
# mutations.sh [NAME...]: removes one safety check at a time from a copy of the tree, and expects its test to fail.
set -euo pipefail
cd "$(dirname "$0")/.."

chosen=" $* "
copy=$PWD/target/mutations
survivors=0
mkdir -p "$copy"

# mutate NAME TEST FILE ORIGINAL REPLACEMENT
mutate() {
  local text target=(--lib)
  [[ $chosen == '  ' || $chosen == *" $1 "* ]] || return 0
  [[ $2 == rollout::* ]] || target=(--test suite)
  cp -r Cargo.toml Cargo.lock src config docs tests "$copy"
  text=$(<"src/$3")
  [[ $text == *"$4"* ]] || { echo "$1: src/$3 no longer has: $4" >&2 && exit 1; }
  printf '%s\n' "${text/"$4"/"$5"}" >"$copy/src/$3"
  (cd "$copy" && cargo test --locked "${target[@]}" -- "$2" >"$copy/log" 2>&1) || true
  if grep -q '^test result: FAILED' "$copy/log"; then
    echo "caught    $1: $(grep -m 1 -A 1 'panicked at' "$copy/log" | tail -n 1 | cut -c 1-150)"
  else
    echo "SURVIVED  $1: $(tail -n 2 "$copy/log")"
    survivors=$((survivors + 1))
  fi
}

model=rollout::tests::model::two_nodes
machine=rollout/machine
ostree=contract::ostree::stand_in
engine=contract::engine::stand_in
graph=contract::graph::stand_in
mutate count-marks $model $machine/admission.rs 'self.conflict_with_marks(&me.node)?.is_some()' 'false'
mutate slot-limit rollout::tests::simulation::random rollout/slots.rs 'others.len() >= everyone()' 'others.len() > everyone()'
mutate last-look-pause $model $machine/objections.rs 'self.pool_stop()?.or(self.node_pause()?)' 'self.node_pause()?'
mutate boot-id-before-uncordon $model rollout/health.rs 'node.boot != *boot' 'node.boot != *boot && false'
mutate cordon-ownership $model rollout/footprint.rs 'if owned.contains(&OWNS_CORDON) {' 'if true {'
mutate ban rollout::tests::model::three_nodes $machine/bans.rs 'record.ban(&hold.work.id, &hold.holder.node.name, reason)' 'record.dequeue(&hold.holder.node.name)'
mutate discard rollout::tests::model::a_banned $machine/bans.rs 'return self.discard();' ''
mutate recover-from-mark $model $machine/seat.rs 'Some(Ok(mark)) => mark,' 'Some(Ok(mark)) if mark.failure.is_some() => mark, Some(Ok(_)) => return Ok(()),'
mutate window rollout::tests::simulation::random $machine/objections.rs 'timing == Timing::IgnoreWindow ||' 'timing == Timing::InWindow ||'
mutate fresh-stagger rollout::tests::machine::outsiders $machine/turn.rs ' && known.patience == patience' ''
mutate idle-patrol rollout::tests::machine::with_nobody $machine/pending.rs 'self.patrol_for_the_overdue()?;' ''

mutate refusal-is-not-acceptance peers_failures::timeouts rollout/drain.rs 'if let Some(refusal) = refusal {' 'if let Some(refusal) = refusal.filter(|_| false) {'
mutate full-disk daemon::a_full_disk daemon/mod.rs 'self.memory.disk_fault = fault;' ''
mutate inhibitors daemon::an_inhibitor host/logind.rs 'mode.starts_with("block")' 'mode.starts_with("none")'
mutate locked-staging $ostree::a_release_stays update/ostree/staging.rs '("lock-finalization", true.into())' '("lock-finalization", "true".into())'
mutate rejected-release $ostree::a_rejected_release_is update/ostree/staging.rs 'failure.is_some() || must_skip' 'must_skip'
mutate unseen-rejection sources::a_daemon_that_dies update/ostree/notes.rs 'before != name(Some(locked))' 'before == "?"'
mutate admins-change $ostree::an_admins_change update/ostree/staging.rs 'if !look.banned.contains(&next.id) => None' 'if false => None'
mutate admins-rollback $ostree::an_admins_rollback update/ostree/staging.rs 'sysroot.has_left(release) &&' 'false &&'
mutate same-release $ostree::a_change_that_fails update/ostree/sysroot.rs 'if deployment.release() == self.booted().release() {' 'if false {'
mutate derived-image $graph::a_derived update/ostree/graph.rs 'Some(image.repository.as_str()) == self.nodes[position].repository()' 'true'
mutate overwritten $engine::an_overwritten update/engine/partition.rs 'self.overwritten.exists() || self.has_unfinished_download()' 'false'
mutate young-boot $engine::no_check $machine/looking.rs '!self.has_uptime(self.identity.source.earliest_look)' 'false'
mutate stuck-trigger sources::a_trigger_that_survives rollout/target.rs 'self.proof() == Proof::Round' 'false'
mutate storage-last drain::rook rollout/drain.rs 'chosen(&self.last)' 'false'
mutate stalled-status client::a_status_write daemon/reporter.rs 'self.outage_since.get_or_insert(asked);' ''
mutate start-of-wait client::a_wait_keeps daemon/reporter.rs 'if wait.is_some_and(Wait::is_outage) {' 'if false {'
mutate newer-state commands::withdrawing_leaves cli/withdraw.rs 'if hold.is_some() {' 'if true {'
mutate file-limit limits::a_state_file base/bounded.rs 'bytes.len() as u64 > limit' 'false'
mutate reply-limit limits::a_list_of_pods base/bounded.rs 'body.len() + chunk.len() > limit' 'false'
((survivors == 0))
