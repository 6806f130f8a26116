# shellcheck shell=bash disable=SC2154
# That fixes arrive and take effect, and what holds one back is named. One host, with the real apt or dnf.

changes() { guest host-upgrader history --json </dev/null | guest jq -r '.entries[].changes[]? | "\(.name) \(.before) \(.after)"'; }

reconfigure() {
  configure "update.source = \"${manager%5}\"" "$@"
  guest systemctl reload host-upgrader
}

# takes_a_turn: checks, and returns when the turn that follows is over.
takes_a_turn() {
  local count
  count=$(turns)
  guest host-upgrader check >/dev/null
  retry 120 has_had_turns $((count + 1))
}

# publish NAME VERSION [NEEDS]: as a security update, with the variables that repository.sh reads.
publish() {
  local variables=("FILES=${FILES:-}" "FIELDS=${FIELDS:-}" "PREINST=${PREINST:-}" "POSTINST=${POSTINST:-}" "CVE=${CVE:-}")
  if [[ $manager == apt ]]; then
    node=${mirror:-$node} guest env "${variables[@]}" repository deb security "$1" "$2" '' "${3:-}"
  else
    node=${mirror:-$node} guest env "${variables[@]}" repository rpm security "$1" "$2" "${3:-}"
  fi
}

has() { if [[ $manager == apt ]]; then has_deb "$@"; else has_rpm "$@"; fi; }

# start_with NAME...: installs version 1 of each.
start_with() {
  local name
  if [[ $manager == apt ]]; then
    retry 60 guest sh -c "apt-get -qq update && apt-get -qq install $*"
  else
    for name; do guest env SOURCE_DATE_EPOCH=1000000000 rpm --install "http://$network.1${mirror:-$node}:8080/rpm/$name-1-1.noarch.rpm" 2>/dev/null || return; done
  fi
}

# one_host_with PACKAGE...: a fresh guest that has version 1 of each, and is its own mirror.
one_host_with() {
  local name
  dpkg-deb --extract "$deb" "$run/unpacked"
  new_guest
  serve_repositories
  for name; do publish "$name" 1; done
  [[ $manager != apt ]] || publish_deb updates "$1" 1
  use_mirror
  start_with "$@"
}

use_mirror() {
  local url=http://$network.1${mirror:-$node}:8080
  if [[ $manager == apt ]]; then
    printf "deb [trusted=yes] $url/%s ./\n" security updates | put /etc/apt/sources.list
    put /etc/apt/apt.conf.d/60lab <<<'Unattended-Upgrade { Origins-Pattern { "label=Lab-security"; }; };'
    guest systemctl --quiet mask --now apt-daily-upgrade.timer
  elif [[ $manager == zypper ]]; then
    use_zypper_repository "$url"
  else
    use_rpm_repository "$url"
  fi
  install_deb "$deb"
  join
}

begin_fixes() {
  new_guest
  serve_repositories
  publish first 1
  [[ $manager != apt ]] || publish_deb updates first 1
  use_mirror
  configure "update.source = \"${manager%5}\""
  guest systemctl --quiet enable --now host-upgrader
  shows 'Idle: up to date'
}

# add NAME...: publishes and installs version 1 of each.
add() {
  local name
  for name; do publish "$name" 1; done
  start_with "$@"
}

the_recorded_order_of_versions_is_that_of_dpkg_and_rpm() {
  # shellcheck disable=SC2016
  guest sh -ec 'while read -r left right order; do
    case $order in -1) relation=lt ;; 0) relation=eq ;; 1) relation=gt ;; esac
    dpkg --compare-versions "$left" "$relation" "$right"; done' <"$project/tests/versions/dpkg.txt"
  guest rpm --eval '%{lua: for line in io.lines() do
    local left, right, order = line:match("(%S+) (%S+) (%S+)"); assert(rpm.vercmp(left, right) == tonumber(order), line) end}' \
    <"$project/tests/versions/rpm.txt" >/dev/null
}

a_pin_takes_the_newest_version_that_matches_and_names_what_it_holds_back() {
  reconfigure 'update.pin = ["pinned=2*"]'
  add pinned
  publish pinned 2.1
  publish pinned 3
  takes_a_turn
  has pinned 2.1
  shows 'Idle: waiting .*: update.pin holds back pinned 3'
  says '0 of 1 up to date' guest host-upgrader status
}

a_ban_holds_a_version_back_and_names_one_that_is_installed() {
  reconfigure 'update.ban = ["pinned=2.1", "pinned=3"]'
  shows 'already has pinned 2.1(-1)?, which update.ban names; update.ban holds back pinned 3'
  has pinned 2.1
}

a_version_waits_for_its_minimum_age_through_a_restart_and_then_needs_no_check() {
  local until began=$SECONDS
  publish pinned 4
  reconfigure 'update.min-age = "1h"' 'update.ban = ["pinned=3"]'
  look
  shows 'update.min-age holds back pinned 4(-1)? until'
  until=$(unit StatusText | grep -o 'until.*UTC')
  guest systemctl restart host-upgrader
  shows "holds back pinned 4(-1)? $until"
  reconfigure "update.min-age = \"$((SECONDS - began + 5))s\"" 'update.ban = ["pinned=3"]'
  retry 90 has pinned 4
  shows 'Idle: up to date'
  reconfigure
}

a_fix_that_cannot_be_installed_is_named_and_hides_no_other() {
  add stuck free
  publish stuck 2 absent
  publish free 2
  takes_a_turn
  has free 2
  shows 'Idle: waiting .*a conflict or a missing dependency holds back stuck 2'
  publish absent 1
  takes_a_turn
  has stuck 2
  says '^absent null 1' changes
}

a_new_dependency_that_conflicts_holds_back_only_its_own_package() {
  add needy bystander
  FIELDS='Conflicts: free' publish quarrelsome 1
  publish needy 2 quarrelsome
  publish bystander 2
  takes_a_turn
  has bystander 2
  shows 'Idle: waiting .*a conflict or a missing dependency holds back needy 2'
  publish needy 3
  takes_a_turn
}

# fix_library_of SYSTEMD_RUN_OPTION...: starts a service that has a library loaded, and publishes a fix to that.
fix_library_of() {
  local library='mkdir -p usr/lib/lab && cp /usr/lib/x86_64-linux-gnu/libz.so.1 usr/lib/lab/libfix.so'
  shows 'Idle: up to date'
  ((fixes > 0)) || FILES=$library add libfix
  guest systemd-run --quiet --no-block "$@" --unit user-of-libfix --setenv LD_PRELOAD=/usr/lib/lab/libfix.so sleep 999
  FILES="$library && echo $fixes >>usr/lib/lab/libfix.so" publish libfix $((++fixes + 1))
}

a_service_that_has_a_fixed_library_loaded_is_restarted_once_the_node_is_drained() {
  local before count process
  before=$(boot_id) count=$(turns)
  fix_library_of
  process=$(guest pgrep --full --exact 'sleep 999|/usr/bin/sleep 999')
  protect_pod
  guest host-upgrader check >/dev/null
  shows 'Draining \(.*budget guarded'
  guest test -d "/proc/$process"
  unprotect_pod
  retry 120 has_had_turns $((count + 1))
  shows 'Idle: up to date'
  says '"way": ?"drained-restart"' guest host-upgrader history --json
  [[ $(boot_id) == "$before" ]]
  guest sh -ec "test ! -d /proc/$process; systemctl --quiet is-active user-of-libfix; systemctl stop user-of-libfix"
}

a_restart_that_drops_a_routing_rule_is_followed_by_a_reboot() {
  local before
  before=$(boot_id)
  guest ip rule add from 10.99.0.0/16 table 99
  fix_library_of --property 'ExecStopPost=-ip rule del table 99'
  guest host-upgrader check >/dev/null
  comes_back "$before"
  says 'Rebooting for routes that a restart may have removed: .*10.99.0.0/16' journal --boot -1
}

# It replaces OpenSSL under the guest's own sshd, journald and systemd. Logins here have no sessions, so it ends them too.
a_fix_to_a_library_of_the_usual_services_restarts_them_and_reboots_nothing() {
  local before count library=/usr/lib/x86_64-linux-gnu/libcrypto.so.3 name=libtls$((++fixes))
  add "$name"
  shows 'Idle: up to date'
  before=$(boot_id) count=$(turns)
  POSTINST="cp $library $library.new; mv $library.new $library; pkill -f ^sshd:.root || true" publish "$name" 2
  guest host-upgrader check >/dev/null || true
  retry 120 has_had_turns $((count + 1))
  shows 'Idle: up to date'
  [[ $(boot_id) == "$before" ]]
  says 'restarted systemd, ssh.service, systemd-journald.service' guest host-upgrader history
  says '^$' guest sh -c "grep -ls 'libcrypto.*(deleted)' /proc/[0-9]*/maps; true"
}

both_work_without_needrestart_too_and_no_one_shot_is_restarted() {
  local before
  before=$(boot_id)
  retry 60 guest dpkg --purge needrestart
  a_fix_to_a_library_of_the_usual_services_restarts_them_and_reboots_nothing
  reconfigure 'packages.restart = ["user-of-*"]'
  fix_library_of --service-type oneshot
  guest host-upgrader check >/dev/null
  comes_back "$before"
  says 'Rebooting for services that run replaced code: user-of-libfix.service' journal --boot -1
  reconfigure
}

a_driver_is_installed_on_a_drained_node_and_booted() {
  local before
  before=$(boot_id)
  add libnvidia-lab
  publish libnvidia-lab 2
  protect_pod
  guest host-upgrader check >/dev/null
  shows 'Draining \(packages libnvidia-lab\).*budget guarded'
  has libnvidia-lab 1
  unprotect_pod
  comes_back "$before"
  says 'Rebooting for updated drivers: libnvidia-lab' journal --boot -1
}

an_edited_configuration_file_is_kept_and_halts_nothing() {
  # shellcheck disable=SC2016
  local files='mkdir etc && echo "$$" >etc/edited.conf && echo /etc/edited.conf >DEBIAN/conffiles'
  FILES=$files add edited
  put /etc/edited.conf <<<mine
  FILES=$files publish edited 2
  takes_a_turn
  has edited 2
  says '^mine$' guest cat /etc/edited.conf
}

# The same host has the real program, and is asked what that would do.
the_set_is_what_unattended_upgrades_would_install_with_its_new_dependencies_and_no_hook_runs_before() {
  add superseded unrelated blacklisted borrower
  guest host-upgrader pause >/dev/null
  publish iscsi-lab 1
  publish superseded 2 iscsi-lab
  publish_deb updates superseded 3
  publish_deb updates unrelated 2
  publish blacklisted 2
  publish_deb updates lender 1
  publish borrower 2 lender
  put /etc/apt/apt.conf.d/61lab <<<'DPkg::Pre-Invoke { "touch /run/hook-ran"; }; Unattended-Upgrade::Package-Blacklist { "black"; };'
  look
  shows 'packages iscsi-lab, superseded\).*paused.*holds back borrower 2; Unattended-Upgrade::Package-Blacklist holds back blacklisted 2'
  says 'superseded +amd64 +2$' guest host-upgrader plan
  guest test ! -e /run/hook-ran
  retry 60 says '^Packages that will be upgraded: superseded$' guest unattended-upgrade --dry-run --verbose
  guest host-upgrader resume >/dev/null
  retry 90 has superseded 2
  retry 60 guest dpkg --purge blacklisted borrower
  shows 'Idle: up to date'
}

without_it_a_fix_arrives_although_a_newer_version_is_in_the_updates() {
  retry 60 guest dpkg --remove unattended-upgrades
  publish superseded 4
  publish_deb updates superseded 5
  takes_a_turn
  has superseded 5
  has unrelated 1
}

a_package_of_another_architecture_is_upgraded_and_excluded_like_any() {
  local name
  for name in foreign kubelet-foreign; do guest env ARCHITECTURE=i386 repository deb security $name 1; done
  retry 60 guest dpkg --add-architecture i386
  start_with foreign:i386 kubelet-foreign:i386
  reconfigure 'packages.exclude = ["kubelet*"]'
  for name in foreign kubelet-foreign; do guest env ARCHITECTURE=i386 repository deb security $name 2; done
  takes_a_turn
  has foreign:i386 2
  has kubelet-foreign:i386 1
  retry 60 guest dpkg --purge kubelet-foreign:i386
}

publish_kernel() {
  publish "linux-image-9.$1.0-1-lab" "9.$1.0-1"
  publish linux-image-lab "$1" "linux-image-9.$1.0-1-lab"
}

old_kernels_and_downloads_are_removed_once_the_node_is_verified() {
  local version
  publish_kernel 1
  start_with linux-image-lab
  for version in 2 3 4; do
    publish_kernel $version
    takes_a_turn
  done
  says '^linux-image-9.3.0-1-lab linux-image-9.4.0-1-lab $' guest sh -c "dpkg --get-selections 'linux-image-9*' | cut -f 1 | tr '\n' ' '"
  [[ -z $(guest find /var/cache/apt/archives /var/cache/host-upgrader -name '*.deb' -not -path '*/undo*' 2>/dev/null) ]]
}

a_full_boot_partition_is_named_before_a_kernel_is_installed() {
  local count
  count=$(turns)
  guest mount -t tmpfs -o size=1m boot /boot
  publish_kernel 5
  guest host-upgrader check >/dev/null
  shows 'Idle.*/boot lacks the [0-9]+ MiB that the install needs'
  has linux-image-lab 4
  guest umount /boot
  retry 120 has_had_turns $((count + 1))
}

a_new_build_of_the_running_kernel_is_booted() {
  local before image
  before=$(boot_id) image=/boot/vmlinuz-$(uname -r)
  guest touch --date 2020-01-01 "$image"
  look
  shows 'Idle: up to date'
  guest touch --date 2020-02-02 "$image"
  guest host-upgrader check >/dev/null
  comes_back "$before"
  shows 'Idle: up to date'
}

a_script_that_refuses_its_package_fails_the_node_although_nothing_changed() {
  local refusal='exit 1'
  [[ $manager == apt ]] || refusal='error("no")'
  add refusing
  PREINST=$refusal publish refusing 2
  guest host-upgrader check >/dev/null
  shows 'Failed.*installing packages refusing'
  has refusing 1
  guest host-upgrader resume >/dev/null
  shows 'Waiting.*a newer version or .*packages refusing failed on'
  guest host-upgrader resume --retry >/dev/null
  shows 'Failed'
  guest host-upgrader resume >/dev/null
  shows 'Waiting.*failed on'
  publish refusing 3
  takes_a_turn
  has refusing 3
}

a_set_whose_script_failed_stays_banned_when_the_node_is_mended_by_removing_it() {
  local failure='exit 1' remove=(dpkg --purge) count
  [[ $manager == apt ]] || failure='error("no")' remove=(rpm --erase --allmatches)
  add breaking
  count=$(turns)
  POSTINST=$failure publish breaking 2
  guest host-upgrader check >/dev/null
  shows 'Failed.*installing packages breaking'
  retry 60 guest "${remove[@]}" breaking
  guest host-upgrader resume >/dev/null
  retry 90 has_had_turns $((count + 1))
  says 'Round: +breaking 2(-1)?: banned' guest host-upgrader status
}

a_dead_repository_hides_no_other() {
  add beside
  printf '[a-third]\nname=Third\nbaseurl=http://127.0.0.1:8080/absent\ngpgcheck=0\n' | put /etc/yum.repos.d/a-third.repo
  publish beside 2
  takes_a_turn
  has beside 2
  shows 'the check for updates failed: dnf makecache'
  guest rm /etc/yum.repos.d/a-third.repo
  look
}

a_plan_names_the_kernel_that_arrives_and_not_the_one_that_goes() {
  local version
  for version in 1 2 3; do FIELDS='Provides: installonlypkg(kernel)' publish lab-kernel $version; done
  guest env SOURCE_DATE_EPOCH=1000000000 sh -c 'rpm --install /srv/rpm/lab-kernel-*' 2>/dev/null
  guest host-upgrader pause >/dev/null
  FIELDS='Provides: installonlypkg(kernel)' publish lab-kernel 4
  look
  shows 'packages lab-kernel\).*paused'
  says 'lab-kernel +noarch +4-1$' guest host-upgrader plan
  guest host-upgrader resume >/dev/null
  retry 90 says '^lab-kernel 1-1 4-1$' changes
}

a_package_without_a_signature_is_refused_by_name_and_bans_nothing() {
  add unsigned
  guest sed -i 's|gpgcheck=0|gpgcheck=1\ngpgkey=file:///etc/apt/trusted.gpg.d/debian-archive-bookworm-stable.asc|' /etc/yum.repos.d/lab.repo
  publish unsigned 2
  guest host-upgrader check >/dev/null
  shows 'installing packages unsigned exited|downloading packages exited'
  has unsigned 1
  guest sed -i s/gpgcheck=1/gpgcheck=0/ /etc/yum.repos.d/lab.repo
  takes_a_turn
  has unsigned 2
}

# As Amazon's documentation describes it: the installed release names a repository that never changes.
amazon_linux_gets_the_newest_dated_release_that_its_rules_allow() {
  local day
  add frozen
  for day in 1 2 3; do
    guest env RPM_REPOSITORY=2023.$day repository rpm security frozen $day
    guest env RPM_REPOSITORY=2023.$day repository rpm bugfix system-release 2023.$day
    guest env RPM_REPOSITORY=latest repository rpm bugfix system-release 2023.$day
  done
  # shellcheck disable=SC2016
  printf '[lab]\nname=Lab\nbaseurl=http://127.0.0.1:8080/$releasever\ngpgcheck=0\n' | put /etc/yum.repos.d/lab.repo
  guest sh -c 'rm /etc/os-release && printf "ID=amzn\nVERSION_ID=2023\n" >/etc/os-release && echo 2023.1 >/etc/dnf/vars/releasever'
  look
  shows 'Idle: waiting .*/etc/dnf/vars/releasever holds back system-release 2023.3'
  guest rm /etc/dnf/vars/releasever
  reconfigure 'update.pin = ["system-release=2023.2"]'
  look
  retry 90 has frozen 2
  shows 'Idle: waiting .*update.pin holds back system-release 2023.3'
  reconfigure
  look
  retry 90 has frozen 3
  shows 'Idle: up to date'
}

check_fixes_of_any_manager() {
  begin_fixes
  check a_pin_takes_the_newest_version_that_matches_and_names_what_it_holds_back
  check a_ban_holds_a_version_back_and_names_one_that_is_installed
  check a_version_waits_for_its_minimum_age_through_a_restart_and_then_needs_no_check
  check a_fix_that_cannot_be_installed_is_named_and_hides_no_other
  check a_new_dependency_that_conflicts_holds_back_only_its_own_package
  check a_service_that_has_a_fixed_library_loaded_is_restarted_once_the_node_is_drained
  check a_set_whose_script_failed_stays_banned_when_the_node_is_mended_by_removing_it
  check a_script_that_refuses_its_package_fails_the_node_although_nothing_changed
}

test_apt-fixes() {
  local manager=apt fixes=0
  check_fixes_of_any_manager
  check the_recorded_order_of_versions_is_that_of_dpkg_and_rpm
  check a_fix_to_a_library_of_the_usual_services_restarts_them_and_reboots_nothing
  check a_restart_that_drops_a_routing_rule_is_followed_by_a_reboot
  check both_work_without_needrestart_too_and_no_one_shot_is_restarted
  check a_driver_is_installed_on_a_drained_node_and_booted
  check an_edited_configuration_file_is_kept_and_halts_nothing
  check the_set_is_what_unattended_upgrades_would_install_with_its_new_dependencies_and_no_hook_runs_before
  check without_it_a_fix_arrives_although_a_newer_version_is_in_the_updates
  check a_package_of_another_architecture_is_upgraded_and_excluded_like_any
  check old_kernels_and_downloads_are_removed_once_the_node_is_verified
  check a_full_boot_partition_is_named_before_a_kernel_is_installed
  check a_new_build_of_the_running_kernel_is_booted
}

check_fixes_of_dnf() {
  local fixes=0
  check_fixes_of_any_manager
  check a_dead_repository_hides_no_other
  check a_plan_names_the_kernel_that_arrives_and_not_the_one_that_goes
  check a_package_without_a_signature_is_refused_by_name_and_bans_nothing
  check amazon_linux_gets_the_newest_dated_release_that_its_rules_allow
}

test_dnf-fixes() { manager=dnf check_fixes_of_dnf; }
test_dnf5-fixes() { manager=dnf5 on_sid check_fixes_of_dnf; }
