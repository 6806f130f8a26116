# shellcheck shell=bash disable=SC2154
# The .rpm, and the real dnf 4 and dnf 5 against a repository inside the guest. The guest is Debian with its own RPM database.

# publish_rpm KIND NAME VERSION [REQUIRES] [OBSOLETES]
publish_rpm() { guest repository rpm "$@"; }
has_rpm() { [[ $(guest rpm --query --queryformat '%{VERSION}' "$1" </dev/null) == "$2" ]]; }

use_rpm_repository() {
  printf '[lab]\nname=Lab\nbaseurl=%s/rpm\ngpgcheck=0\nskip_if_unavailable=True\n' "$1" | put /etc/yum.repos.d/lab.repo
  # Debian turns this plugin on, and its repository is broken until something has been installed.
  put /etc/dnf/plugins/local.conf <<<$'[main]\nenabled = false'
  put /etc/dnf/libdnf5-plugins/local.conf <<<$'[main]\nname = local\nenabled = false'
  put /etc/dnf/vars/releasever <<<12
}

on_sid() {
  # Not local, so that the diagnosis of a failure reaches this guest.
  local usual=$LAB_IMAGE
  LAB_IMAGE=$LAB_SID_IMAGE
  "$@"
  end_guests
  LAB_IMAGE=$usual
}

the_rpm_installs_and_enables_nothing() {
  put /root/host-upgrader.rpm <"$(echo "$packages"/*.x86_64.rpm)"
  # Debian's own libc and systemd are not in the RPM database.
  guest rpm --install --nodeps /root/host-upgrader.rpm 2>/dev/null
  says '^host-upgrader [0-9]' guest host-upgrader --version
  [[ $(unit UnitFileState) == disabled && $(unit ActiveState) == inactive ]]
}

security_updates_are_installed_live_and_the_rest_are_left() {
  local name
  for name in tool extra kubelet plugin glibc; do publish_rpm bugfix $name 1; done
  use_rpm_repository http://127.0.0.1:8080
  # needs-restarting compares install times with the boot time, which in a container is the host's.
  guest env SOURCE_DATE_EPOCH=1000000000 sh -c 'rpm --install /srv/rpm/*.rpm' 2>/dev/null
  publish_rpm security tool 2
  publish_rpm security kubelet 2
  publish_rpm security plugin 2 'kubelet >= 2'
  publish_rpm bugfix extra 2
  # As on RHEL.
  put /etc/dnf/dnf.conf <<<$'[main]\nbest=True'
  join
  configure 'update.source = "dnf"'
  protect_pod
  guest systemctl --quiet enable --now host-upgrader
  retry 120 has_had_turns 1
  has_rpm tool 2
  has_rpm extra 1
  has_rpm kubelet 1
  has_rpm plugin 1
  shows 'Idle: waiting .*: packages.exclude holds back kubelet, plugin$'
  retry 60 guest rpm --erase kubelet plugin
  look
  shows 'Idle: up to date'
}

a_dead_repository_and_a_missing_plugin_are_reported() {
  guest systemctl stop mirror
  guest host-upgrader check >/dev/null
  shows 'the check for updates failed: dnf makecache.*Failed to download metadata'
  guest systemctl start mirror
  guest mv "$plugin" /root/plugin
  guest host-upgrader check >/dev/null
  shows 'Idle.*no needs-restarting plugin'
  guest mv /root/plugin "$plugin"
  look
  shows 'Idle: up to date'
}

a_downloaded_set_does_not_wait_for_a_dead_repository() {
  guest host-upgrader pause >/dev/null
  publish_rpm security extra 3
  look
  shows 'packages extra\).*paused'
  guest systemctl stop mirror
  guest host-upgrader check >/dev/null
  shows 'packages extra\).*paused.*the check for updates failed: dnf makecache'
  guest host-upgrader resume >/dev/null
  retry 120 has_had_turns 2
  has_rpm extra 3
  guest systemctl start mirror
  look
}

an_empty_cache_is_filled_without_waiting_for_the_next_check() {
  # A check would be writing to it.
  guest systemctl stop host-upgrader 'host-upgrader-*'
  guest rm -r /var/cache/host-upgrader
  guest systemctl start host-upgrader
  shows 'Idle: up to date'
}

a_package_that_obsoletes_another_is_installed() {
  configure 'update.source = "dnf"' 'packages.scope = "all"'
  guest systemctl reload host-upgrader
  publish_rpm bugfix successor 1 '' 'extra < 9'
  look
  retry 120 has_had_turns 3
  has_rpm successor 1
  configure 'update.source = "dnf"'
  guest systemctl reload host-upgrader
  shows 'Idle: up to date'
}

an_admin_at_the_prompt_of_dnf_5_is_waited_for_by_name() {
  shows 'Idle: up to date'
  guest systemd-run --quiet --unit prompt sh -c "sleep 600 | $dnf remove tool >/root/prompt 2>&1"
  retry 60 guest grep -q 'Is this ok' /root/prompt
  guest host-upgrader check >/dev/null
  shows 'a package manager, which holds /var/lib/dnf/system-repo.lock'
  guest systemctl stop prompt
  look
  shows 'Idle: up to date'
}

a_dependency_on_glibc_means_a_drain_and_then_a_reboot() {
  local before
  before=$(boot_id)
  publish_rpm bugfix glibc 2
  publish_rpm security tool 3 'glibc >= 2'
  look
  shows 'Draining \(packages glibc, tool\).*budget guarded'
  has_rpm glibc 1
  unprotect_pod
  comes_back "$before"
  has_rpm glibc 2
}

upgrading_the_rpm_restarts_the_daemon_and_erasing_it_withdraws() {
  local pid
  pid=$(unit MainPID)
  guest sh -c 'echo "# Edited" >>/etc/host-upgrader.toml'
  put /root/next.rpm <"$(next_rpm)"
  guest rpm --upgrade --nodeps /root/next.rpm 2>/dev/null
  retry 30 guest test ! -d "/proc/$pid"
  retry 30 guest systemctl is-active host-upgrader
  guest grep -q '# Edited' /etc/host-upgrader.toml
  says 'no cordon, slot or label' guest rpm --erase host-upgrader
  [[ $(unit ActiveState) == inactive ]]
}

next_rpm() {
  mkdir "$run/rpm-tree"
  rpm2cpio "$packages"/*.x86_64.rpm | (cd "$run/rpm-tree" && "$LAB_IMAGE/root/bin/busybox" cpio -id 2>/dev/null)
  sed 's/@VERSION@/99/; s/@SUMMARY@/Next/; /^%changelog/,$d' "$project/packaging/rpm/host-upgrader.spec" >"$run/next.spec"
  rpmbuild --quiet -bb --define "_topdir $run/rpmbuild" --define "_dbpath $run/rpmdb" --define "tree $run/rpm-tree" "$run/next.spec" >/dev/null 2>&1
  echo "$run"/rpmbuild/RPMS/*/*.rpm
}

check_either_generation() {
  new_guest
  serve_repositories
  check the_rpm_installs_and_enables_nothing
  check security_updates_are_installed_live_and_the_rest_are_left
  check a_dead_repository_and_a_missing_plugin_are_reported
  check a_downloaded_set_does_not_wait_for_a_dead_repository
  check an_empty_cache_is_filled_without_waiting_for_the_next_check
  check a_package_that_obsoletes_another_is_installed
  check a_dependency_on_glibc_means_a_drain_and_then_a_reboot
}

test_dnf() {
  local dnf=dnf plugin=/usr/lib/python3/dist-packages/dnf-plugins/needs_restarting.py
  check_either_generation
  check upgrading_the_rpm_restarts_the_daemon_and_erasing_it_withdraws
}

check_fifth_generation() {
  local dnf=dnf5 plugin=/usr/lib/x86_64-linux-gnu/dnf5/plugins/needs_restarting_cmd_plugin.so
  check_either_generation
  check an_admin_at_the_prompt_of_dnf_5_is_waited_for_by_name
}

test_dnf5() { on_sid check_fifth_generation; }
