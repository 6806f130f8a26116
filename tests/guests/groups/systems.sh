# shellcheck shell=bash disable=SC2154,SC2034
# A whole turn on an old system, and on one where SELinux enforces.

an_install_runs_its_hook_and_reboots() {
  local before
  before=$(boot_id)
  guest systemctl --quiet enable --now host-upgrader
  shows 'Idle: up to date'
  POSTINST='touch /run/reboot-required' publish libc6-lab 2
  guest host-upgrader check >/dev/null
  retry 600 has_rebooted "$before"
  await_guest
  report_boot
  retry 300 has_had_turns 1
  has libc6-lab 2
  is_in_service
  says '^draining$' guest cat /var/tmp/hook
}

a_failed_install_is_undone() {
  POSTINST='exit 1' publish a 2
  guest host-upgrader check >/dev/null
  retry 600 is_back_after_a_failure
  has a 1
  says '^$' guest dpkg --audit
}

prepare_whole_turn() {
  dpkg-deb --extract "$deb" "$run/unpacked"
  serve_repositories
  publish a 1
  publish libc6-lab 1
  publish_deb updates a 1
  use_mirror
  start_with a libc6-lab
  # shellcheck disable=SC2016
  configure 'health.rollback = true' 'hooks.before-reboot = "printenv HOST_UPGRADER_PHASE >/var/tmp/hook"'
}

check_whole_turn() {
  check an_install_runs_its_hook_and_reboots
  check a_failed_install_is_undone
}

test_debian11() {
  local LAB_IMAGE=$LAB_OLD_IMAGE manager=apt mirror=''
  new_guest
  says '^systemd 247' guest systemctl --version
  prepare_whole_turn
  check_whole_turn
}

denials() { guest journalctl --no-pager --output cat --grep 'avc: +denied' </dev/null || true; }

kinds_of_denial() { denials | sed -E 's/.*(denied .*\}).* (comm="[^"]*").*(scontext=.*)/\2 \1 \3/' | sort -u; }

# Debian's policy denies some of Debian's own programs at every boot, and logind whenever a service asks it for a reboot.
boot_without_us() {
  local before
  before=$(boot_id)
  guest systemd-run --quiet systemctl reboot
  retry 600 has_rebooted "$before"
  await_guest
  kinds_of_denial >"$run/denials"
}

nothing_is_denied_that_a_boot_without_us_is_not() {
  says '^Enforcing$' guest getenforce
  kinds_of_denial >"$run/denials-with-us"
  says '^$' comm -13 "$run/denials" "$run/denials-with-us"
}

test_selinux() {
  local LAB_IMAGE=$LAB_SELINUX_IMAGE LAB_PAUSE=3 manager=apt mirror='' root=$run/root
  node=1
  mkdir -p "$run"/{root,upper,work}
  mount -t overlay overlay -o "lowerdir=$LAB_IMAGE/root,upperdir=$run/upper,workdir=$run/work" "$root"
  unshare --mount-proc="$root/proc" chroot "$root" setfiles -F -e /proc /etc/selinux/default/contexts/files/file_contexts /
  mke2fs -q -t ext4 -d "$root" "$run/base.raw" 4G >/dev/null
  umount "$root"
  GUEST_SECURITY='security=selinux enforcing=1 audit=1' boot_machine
  await_guest
  prepare_whole_turn
  boot_without_us
  check_whole_turn
  check nothing_is_denied_that_a_boot_without_us_is_not
}
