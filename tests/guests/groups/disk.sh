# shellcheck shell=bash disable=SC2154
# A root file system that really fills up, under the daemon, journald and apt alike.

# It keeps filling, since journald and others give room back.
fill_disk() {
  # With a second link, a file that the daemon removes makes no room for its next write.
  guest cp --archive --link /var/lib/host-upgrader /pinned
  guest systemd-run --quiet --unit filler sh -c 'while :; do cat /dev/zero >>/filler 2>/dev/null; sleep 0.05; done'
  retry 60 says '^ *0$' guest df --output=avail /
}

free_disk() { guest sh -c 'systemctl stop filler && rm -r /filler /pinned'; }

upgrades_on_record() { guest sh -c 'host-upgrader history | grep -c " upgraded "'; }

a_disk_that_fills_mid_drain_returns_the_node_to_service_until_there_is_room() {
  local before
  before=$(boot_id)
  protect_pod
  guest touch /run/reboot-required
  shows 'Draining.*budget guarded'
  fill_disk
  unprotect_pod
  shows 'writable state directory.*No space left'
  is_in_service
  # The state that it now reads is the one from before it gave way.
  guest systemctl restart host-upgrader
  shows 'writable state directory.*No space left'
  is_in_service
  [[ $(boot_id) == "$before" ]]
  says '^$' guest find /var/lib/host-upgrader -name '.tmp*' -o -name '*unreadable*'
  free_disk
  comes_back "$before"
}

reboot_until_verifying() {
  local before
  before=$(boot_id)
  guest touch /run/reboot-required
  retry 120 has_rebooted "$before"
  shows 'kubelet has not reported this boot'
}

finish_on_a_full_disk() {
  fill_disk
  report_boot
  retry 60 is_in_service
  shows 'Idle: up to date'
}

a_disk_that_fills_after_the_reboot_costs_neither_the_pool_nor_the_history() {
  shows 'Idle: up to date'
  reboot_until_verifying
  finish_on_a_full_disk
  says '^1$' upgrades_on_record
  free_disk
  retry 90 says '^2$' upgrades_on_record
  guest systemctl restart host-upgrader
  shows 'Idle: up to date'
  is_in_service
  says '^2$' upgrades_on_record
}

a_restart_before_there_is_room_neither_repeats_nor_forgets_the_turn() {
  local before
  reboot_until_verifying
  before=$(boot_id)
  finish_on_a_full_disk
  # The stored state still has the turn that the node has handed on.
  guest systemctl restart host-upgrader
  shows 'Idle: up to date'
  is_in_service
  says '^2$' upgrades_on_record
  free_disk
  retry 90 says '^3$' upgrades_on_record
  is_in_service
  [[ $(boot_id) == "$before" ]]
}

test_disk() {
  GUEST_DISK=256M new_guest
  install_deb "$deb"
  join
  configure 'update.source = "sentinel"' 'drain.retry-after = "1s"'
  guest systemctl --quiet enable --now host-upgrader
  shows 'Idle: up to date'
  check a_disk_that_fills_mid_drain_returns_the_node_to_service_until_there_is_room
  check a_disk_that_fills_after_the_reboot_costs_neither_the_pool_nor_the_history
  check a_restart_before_there_is_room_neither_repeats_nor_forgets_the_turn
}
