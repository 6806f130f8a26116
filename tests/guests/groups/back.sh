# shellcheck shell=bash disable=SC2154,SC2034
# `revert`, going back without the API, and a power cut in a package's script, with the real apt and dnf.

revert() { admin revert --reason 'it is slow' "$@" </dev/null; }
as_script() { if [[ $manager == apt ]]; then echo "$1"; else echo "os.execute('$1')"; fi; }
without_a_turn() {
  admin pause >/dev/null
  "$@"
  look
  admin resume >/dev/null
}

publish_first_round() {
  publish helper 1
  publish a 2 helper
  publish b 2
  # One file that cannot be had must not cost the others.
  [[ $manager == apt ]] || { guest repository drop lost 1 && publish lost 2; }
}

a_revert_takes_back_the_last_round_outside_the_window_and_other_fixes_go_on() {
  # Only dpkg can pack an installed package again.
  [[ $manager != apt ]] || guest repository drop a 1
  publish_first_round
  guest systemctl --quiet enable --now host-upgrader
  retry 120 has_had_turns 1
  guest repository drop b 1
  echo "window.deny = ['2000-01-01..2100-01-01']" | admin policy set - >/dev/null
  [[ $manager == apt ]] || retry 60 says 'cannot go back: lost 1-1 was not kept' revert
  local named=()
  [[ $manager == apt ]] || named=(--package 'a,b,helper')
  retry 60 says "node$node +go back to a 1(-1)?, b 1(-1)?, and remove helper 1" revert "${named[@]}"
  has a 2
  says 'a node cannot steer' guest host-upgrader revert --reason x --yes
  says 'The nodes go back in turn' revert "${named[@]}" --yes
  retry 120 has_had_turns 2
  has a 1
  has b 1
  lacks helper
  says 'fell-back.*going back from a 2.*a 2(-1)? -> 1' admin history --node "node$node"
  shows 'revert. holds back a 2(-1)?, b 2'
  retry 30 says 'behind.* a 2' admin report --package a
  says 'go back from a 2' revert
  admin policy unset >/dev/null
  publish b 3
  takes_a_turn
  has b 3
  has a 1
}

publish_pair() {
  publish library 2
  publish program 2 "$(if [[ $manager == apt ]]; then echo 'library (>= 2)'; else echo 'library >= 2'; fi)"
}

a_node_that_cannot_go_back_says_why_and_changes_nothing() {
  without_a_turn publish_pair
  retry 120 has_had_turns 4
  retry 60 says 'go back to library 1' revert --package library
  revert --package library --yes >/dev/null
  shows 'cannot go back from library 2.*program'
  has library 2
  has program 2
  revert --package library,program --yes >/dev/null
  retry 120 has_had_turns 5
  has library 1
  has program 1
  has b 3
  says 'no node can go back from nothing' revert --package nothing
}

a_full_disk_is_named_and_nothing_changes_until_there_is_room() {
  # shellcheck disable=SC2016
  guest sh -ec 'fallocate --length $(($(df --output=avail /var | tail -n 1) - 12000))K /var/filler'
  revert --package b --yes >/dev/null
  shows 'cannot go back from b 3: /usr lacks'
  has b 3
  guest rm /var/filler
  takes_a_turn
  has b 1
}

what_was_replaced_over_14_days_ago_is_dropped() {
  guest sh -ec 'sed -i "1s/^[0-9]*/2020/" /var/cache/host-upgrader/undo*/before /var/cache/host-upgrader/undo-earlier/*/before 2>/dev/null'
  look
  says '^$' guest find /var/cache/host-upgrader -name before
}

publish_cut() { POSTINST=$(as_script 'mkdir /root/cut && sync && { systemctl reboot -ff; sleep 60; }; true') publish libc6-lab 2; }

an_install_that_a_power_cut_has_ended_is_finished_before_the_node_returns() {
  local before
  before=$(boot_id)
  without_a_turn publish_cut
  comes_back "$before"
  has libc6-lab 2
  says 'Finishing the install that was under way' journal
  [[ $manager != apt ]] || says '^$' guest dpkg --audit
}

an_install_that_cuts_the_node_off_is_undone_and_then_banned() {
  POSTINST=$(as_script "ip route del unreachable $network.1 2>/dev/null; true") add firewall
  reconfigure 'health.rollback = true' 'health.timeout = "10s"'
  POSTINST=$(as_script "ip route add unreachable $network.1") publish firewall 2
  guest host-upgrader check >/dev/null
  retry 180 says 'halted the pool: it could not reach the API server for 10s' admin status
  retry 60 has_no_holder
  has firewall 1
  admin resume >/dev/null
  shows 'failed on'
}

check_way_back() {
  GUEST_DISK=1300M one_host_with a b lost library program libc6-lab
  [[ $manager != apt ]] || add_dpkg_repack
  configure "update.source = \"${manager%5}\""
  check a_revert_takes_back_the_last_round_outside_the_window_and_other_fixes_go_on
  check a_node_that_cannot_go_back_says_why_and_changes_nothing
  [[ $manager != apt ]] || check a_full_disk_is_named_and_nothing_changes_until_there_is_room
  [[ $manager != apt ]] || check what_was_replaced_over_14_days_ago_is_dropped
  check an_install_that_a_power_cut_has_ended_is_finished_before_the_node_returns
  [[ $manager != apt ]] || check an_install_that_cuts_the_node_off_is_undone_and_then_banned
}

test_apt-back() { manager=apt mirror='' check_way_back; }
test_dnf-back() { manager=dnf mirror='' check_way_back; }
test_dnf5-back() { manager=dnf5 mirror='' on_sid check_way_back; }
