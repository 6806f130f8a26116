# shellcheck shell=bash disable=SC2154,SC2034
# Debian's real zypper, under the contract of apt and dnf, and what is particular to it.

# It solves nothing without a package named glibc.
use_zypper_repository() {
  unpack_extras "$LAB_ZYPPER"
  printf '[lab]\nname=Lab\nbaseurl=%s/rpm\ngpgcheck=0\n' "$1" | put /etc/zypp/repos.d/lab.repo
  node=${mirror:-$node} guest test -e /srv/rpm/glibc-1-1.noarch.rpm || publish glibc 1
  start_with glibc
}

only_what_a_security_patch_names_is_taken_and_a_lock_is_named() {
  add locked plain patched
  retry 60 guest zypper --non-interactive addlock locked
  publish_rpm bugfix plain 2
  publish locked 2
  publish patched 2
  takes_a_turn
  has patched 2
  has plain 1
  shows "Idle: waiting .*a lock or a priority of zypper's holds back locked 2"
  retry 60 guest zypper --non-interactive removelock locked
  takes_a_turn
  has locked 2
}

a_dead_repository_is_never_up_to_date_and_hides_no_other() {
  printf '[dead]\nname=Dead\nbaseurl=http://127.0.0.1:1/\ngpgcheck=0\n' | put /etc/zypp/repos.d/dead.repo
  publish patched 3
  takes_a_turn
  has patched 3
  shows 'the check for updates failed: zypper refresh'
  guest systemctl restart host-upgrader
  shows 'the check for updates failed: zypper'
  guest rm /etc/zypp/repos.d/dead.repo
  look
  shows '^Idle[^;]*$'
}

the_flag_of_a_package_that_needs_a_reboot_is_obeyed() {
  local before
  before=$(boot_id)
  FIELDS='Provides: installhint(reboot-needed)' publish patched 4
  guest host-upgrader check >/dev/null
  comes_back "$before"
  says 'Rebooting for the reboot that /run/reboot-needed asks for' journal --boot -1
}

# with_zypper_that WORD SCRIPT: the script stands in for each call that has this word. "$@" is the real call.
with_zypper_that() {
  guest systemctl stop host-upgrader
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nset -- /usr/bin/zypper "$@"\ncase " $* " in *" %s "*) %s ;; *) exec "$@" ;; esac\n' "$1" "$2" |
    put /usr/local/bin/zypper 755
  guest systemctl start host-upgrader
  guest host-upgrader check >/dev/null
}

an_answer_that_is_cut_or_nonsense_is_named_and_changes_nothing() {
  local word script
  guest systemctl stop host-upgrader
  publish patched 5
  # The word changes each time, so that the last error cannot pass for the next.
  # shellcheck disable=SC2016
  for script in 'said=$("$@"); printf %s "${said%</install-summary>*}" | head -c $((${#said} / 2))' 'echo nonsense'; do
    for word in repos list-updates search list-patches info --dry-run; do
      with_zypper_that "$word" "$script"
      shows "the answer of zypper (install )?$word is incomplete"
    done
  done
  has patched 4
}

a_zypper_that_hangs_is_a_wait_with_a_limit_and_then_an_error() {
  with_zypper_that refresh 'exec sleep 600'
  retry 60 guest pgrep -x sleep
  shows 'the update source to check'
  says '^2h$' guest systemctl show --value --property TimeoutStartUSec host-upgrader-query
  with_zypper_that --no-color 'kill -9 $$'
  guest systemctl kill host-upgrader-query
  shows 'zypper [a-z-]+ was killed'
  has patched 4
}

an_admin_at_the_prompt_of_zypper_is_waited_for_by_name() {
  guest systemctl stop host-upgrader
  guest rm /usr/local/bin/zypper
  guest systemd-run --quiet --unit prompt sh -c "sleep 600 | script -qfc 'zypper remove plain' /root/prompt"
  retry 60 guest grep -q Continue /root/prompt
  guest systemctl start host-upgrader
  guest host-upgrader check >/dev/null
  shows 'a package manager, which holds /run/zypp.pid'
  has patched 4
  guest systemctl stop prompt
  takes_a_turn
  has patched 5
}

test_zypper() {
  local manager=zypper mirror=''
  begin_fixes
  check only_what_a_security_patch_names_is_taken_and_a_lock_is_named
  check a_dead_repository_is_never_up_to_date_and_hides_no_other
  check the_flag_of_a_package_that_needs_a_reboot_is_obeyed
  check an_answer_that_is_cut_or_nonsense_is_named_and_changes_nothing
  check a_zypper_that_hangs_is_a_wait_with_a_limit_and_then_an_error
  check an_admin_at_the_prompt_of_zypper_is_waited_for_by_name
}

test_zypper-fixes() { manager=zypper mirror='' fixes=0 check_fixes_of_any_manager; }
test_zypper-rounds() { manager=zypper mirror='' check_rounds; }
test_zypper-undo() { manager=zypper mirror='' check_undo; }
test_zypper-report() { manager=zypper mirror='' check_report; }
test_zypper-back() { manager=zypper mirror='' check_way_back; }
