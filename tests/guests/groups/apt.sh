# shellcheck shell=bash disable=SC2154
# The real apt and unattended-upgrades, against repositories inside the guest.

# publish_deb SUITE NAME VERSION [POSTINST] [DEPENDS]
publish_deb() { guest repository deb "$@"; }
deb_version() { guest dpkg-query --show --showformat "\${Version}" "$1" </dev/null; }
has_deb() { [[ $(deb_version "$1") == "$2" ]]; }
turns() { guest sh -c 'host-upgrader history --json | jq ".entries | length"' </dev/null; }
has_had_turns() { (($(turns) >= $1)); }
checked() { guest jq -r .last_check /run/host-upgrader/status.json </dev/null; }
# A check that was already under way does not answer the request.
has_checked_since() { guest sh -c '! ls /run/host-upgrader/check*' </dev/null && [[ $(checked) != "$1" ]]; }

# Returns when the look is over.
look() {
  local before
  before=$(checked)
  guest host-upgrader check >/dev/null
  retry 90 has_checked_since "$before"
}

serve_repositories() {
  put /usr/local/bin/repository 755 <"$here/repository.sh"
  printf '[Service]\nExecStart=/bin/busybox httpd -f -p 8080 -h /srv\n[Install]\nWantedBy=multi-user.target\n' | put /etc/systemd/system/mirror.service
  guest systemctl --quiet enable --now mirror
}

security_updates_are_downloaded_without_a_slot_and_installed_live_with_one() {
  local name
  for name in tool extra held kubelet libc6-lab; do publish_deb security $name 1; done
  publish_deb updates extra 1
  printf 'deb [trusted=yes] http://127.0.0.1:8080/%s ./\n' security updates | put /etc/apt/sources.list
  guest sh -c 'apt-get -qq update && apt-get -qq install tool extra held kubelet libc6-lab && apt-mark hold held && apt-mark auto tool' >/dev/null 2>&1
  put /etc/apt/apt.conf.d/60lab <<<'Unattended-Upgrade::Origins-Pattern { "label=Lab-security"; }; Unattended-Upgrade::Automatic-Reboot "true";'
  for name in tool held kubelet; do publish_deb security $name 2; done
  publish_deb updates extra 2
  install_deb "$deb"
  join
  configure
  guest host-upgrader pause >/dev/null
  guest systemctl --quiet enable --now host-upgrader
  shows 'packages tool\).*paused.*apt-mark hold. holds back held 2; packages.exclude holds back kubelet'
  says 'tool_2' guest ls /var/cache/apt/archives
  says '^600$' guest stat --format %a /run/host-upgrader/apt-preferences
  has_deb tool 1
  protect_pod
  guest host-upgrader resume >/dev/null
  retry 90 has_had_turns 1
  has_deb tool 2
  has_deb held 1
  has_deb kubelet 1
  has_deb extra 1
  retry 30 says 'Changed: +tool 2' guest host-upgrader status
  says 'Setting up tool' journal
  says 'tool 1 -> 2' guest host-upgrader history
  shows 'Idle: waiting .* for a version that it may take: .apt-mark hold. holds back held 2'
  guest sh -c 'apt-mark unhold held && dpkg --purge held' >/dev/null
  shows 'Idle: waiting .* for a version that it may take: packages.exclude holds back kubelet$'
  guest rm /srv/security/kubelet_2_all.deb
  guest repository index security
  look
  shows 'Idle: up to date'
}

the_rival_timer_is_named_with_its_mend() {
  says 'apt-daily-upgrade.timer.*systemctl mask --now' journal
  guest systemctl --quiet mask --now apt-daily-upgrade.timer
  [[ $(guest host-upgrader doctor || true) != *rival* ]]
}

a_core_library_is_installed_after_the_drain_and_its_reboot_follows() {
  local before
  before=$(boot_id)
  publish_deb security libc6-lab 2 'touch /run/reboot-required'
  look
  shows 'Draining.*budget guarded'
  has_deb libc6-lab 1
  unprotect_pod
  comes_back "$before"
  has_deb libc6-lab 2
  # The host's own settings tell unattended-upgrades to reboot.
  [[ $(journal --quiet) != *'reboot-required, rebooting'* ]]
  retry 30 says 'Finished; installed libc6-lab 2' journal
}

a_dead_mirror_is_reported() {
  shows 'Idle: up to date'
  guest systemctl stop mirror
  guest host-upgrader check >/dev/null
  shows 'Idle; the check for updates failed: apt-get update.*Failed to fetch http://127.0.0.1:8080/… '
  guest systemctl start mirror
  look
  shows 'Idle: up to date'
}

a_full_run_directory_fails_the_check() {
  guest mount -t tmpfs -o size=1m lab /mnt
  guest sh -c 'systemctl stop host-upgrader && mount --bind /mnt /run/host-upgrader && systemctl start host-upgrader'
  shows 'Idle: up to date'
  guest sh -c 'cat /dev/zero >/mnt/filler 2>/dev/null || true'
  guest host-upgrader check >/dev/null
  shows 'the check for updates failed: .*No space left'
  says 'status of this node is unknown|Failing:' guest host-upgrader status
  guest rm /mnt/filler
  guest sh -c 'systemctl stop host-upgrader && umount /run/host-upgrader /mnt && systemctl start host-upgrader'
  shows 'Idle: up to date'
}

# is_cut_off MESSAGE: with only a source that is not for security, and that has an update.
is_cut_off() {
  guest sh -c 'cp /etc/apt/sources.list /root/ && sed -i /security/d /etc/apt/sources.list'
  guest host-upgrader check >/dev/null
  shows "Idle.*; the check for updates failed: $1"
  guest cp /root/sources.list /etc/apt/
  look
  shows 'Idle: up to date'
}

a_host_that_unattended_upgrades_cuts_off_says_so() { is_cut_off 'unattended-upgrades allows none'; }
a_host_without_a_security_source_says_so() { is_cut_off "no source of apt's is labelled as security"; }

it_never_reboots_under_a_package_manager() {
  local before
  before=$(boot_id)
  guest systemd-run --quiet --unit locker python3 -c 'import fcntl,time; f=open("/var/lib/dpkg/lock-frontend","w"); fcntl.lockf(f,fcntl.LOCK_EX); time.sleep(999)'
  retry 30 says 'Could not get lock' guest apt-get check
  guest host-upgrader check >/dev/null
  shows 'Idle; the check for updates failed: .*a package manager, which holds'
  guest touch /run/reboot-required
  shows 'Waiting.* for a package manager, which holds /var/lib/dpkg/lock-frontend'
  guest systemctl stop locker
  comes_back "$before"
}

without_unattended_upgrades_apt_itself_picks_security_updates() {
  local count
  shows 'Idle: up to date'
  count=$(turns)
  guest dpkg --remove unattended-upgrades >/dev/null
  publish_deb security helper 1
  publish_deb security tool 3 '' helper
  look
  retry 90 has_had_turns $((count + 1))
  has_deb tool 3
  has_deb helper 1
  has_deb extra 1
  has_deb kubelet 1
  says '^tool$' guest apt-mark showauto
}

scope_all_upgrades_the_daemon_itself_without_killing_dpkg() {
  local count pid
  count=$(turns) pid=$(unit MainPID)
  configure 'packages.scope = "all"'
  guest systemctl reload host-upgrader
  guest host-upgrader pause >/dev/null
  put /srv/updates/host-upgrader.deb <"$(next_deb)"
  publish_deb updates extra 3 'sleep 5' 'host-upgrader'
  publish_deb updates kubelet 2
  publish_deb updates tool 4 '' 'kubelet (>= 2)'
  look
  guest host-upgrader resume >/dev/null
  retry 90 has_had_turns $((count + 1))
  says '\+next' deb_version host-upgrader
  has_deb extra 3
  has_deb kubelet 1
  has_deb tool 3
  [[ $(unit MainPID) != "$pid" ]]
  says 'extra 3.*"result":"upgraded' guest sh -c 'host-upgrader history --json | jq -c ".entries[-1]"'
}

a_newer_kernel_is_noticed_and_one_that_never_boots_costs_one_reboot() {
  local before
  before=$(boot_id)
  guest sh -c "touch /boot/vmlinuz-99.\$(uname -r | cut -d . -f 2-)"
  guest host-upgrader check >/dev/null
  comes_back "$before"
  shows 'still set after its turn: kernel 99'
}

a_failing_package_halts_the_pool_even_if_the_daemon_dies_before_saving_that() {
  local before
  before=$(turns)
  # The inventory that follows the install kills the daemon, once.
  put /usr/local/bin/dpkg-query 755 <<<'#!/bin/sh
if rm /run/kill-daemon 2>/dev/null; then systemctl kill --signal KILL host-upgrader; fi
exec /usr/bin/dpkg-query "$@"'
  publish_deb updates extra 4 'touch /run/kill-daemon; exit 1'
  guest host-upgrader check >/dev/null
  shows 'Failed.*installing packages extra exited with status 100'
  guest test ! -e /run/kill-daemon
  retry 30 guest sh -c '! systemctl --quiet is-failed host-upgrader-install'
  guest host-upgrader resume >/dev/null
  retry 60 has_had_turns $((before + 1))
  shows '^(Idle|Staging|Waiting).*extra is only half installed'
  guest systemctl stop host-upgrader
  guest host-upgrader withdraw >/dev/null
}

test_apt() {
  new_guest
  serve_repositories
  check security_updates_are_downloaded_without_a_slot_and_installed_live_with_one
  check the_rival_timer_is_named_with_its_mend
  check a_core_library_is_installed_after_the_drain_and_its_reboot_follows
  check a_dead_mirror_is_reported
  check a_full_run_directory_fails_the_check
  check a_host_that_unattended_upgrades_cuts_off_says_so
  check it_never_reboots_under_a_package_manager
  check without_unattended_upgrades_apt_itself_picks_security_updates
  check a_host_without_a_security_source_says_so
  check scope_all_upgrades_the_daemon_itself_without_killing_dpkg
  check a_newer_kernel_is_noticed_and_one_that_never_boots_costs_one_reboot
  check a_failing_package_halts_the_pool_even_if_the_daemon_dies_before_saving_that
}
