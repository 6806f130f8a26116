# shellcheck shell=bash disable=SC2154
# That nothing on offer goes unreported, and that the container runtime gets its fixes. One host, with the real apt or
# dnf, whose own settings ask for as little output as they can.

# publish_third NAME VERSION: in a source that says nothing about security.
publish_third() {
  if [[ $manager == apt ]]; then publish_deb third "$@"; else guest env RPM_REPOSITORY=third repository rpm bugfix "$@"; fi
}

remove() {
  if [[ $manager == apt ]]; then retry 60 guest dpkg --purge "$@"; else retry 60 guest rpm --erase "$@"; fi
}

status_exits() {
  local code=0
  admin status >/dev/null || code=$?
  ((code == $1))
}

# is_behind CODE: no view says that the host is up to date, and `status` exits with this.
is_behind() {
  retry 30 says '^False$' node_field '.status.conditions[?(@.type=="HostUpgrades")].status'
  retry 30 says "node$node .*behind" admin report
  says '0 of 1 up to date' admin status
  says 'up_to_date\{.*\} 0' guest cat /run/host-upgrader/metrics.prom
  retry 30 status_exits "$1"
}

set_keys() { reconfigure 'metrics.textfile = "/run/host-upgrader/metrics.prom"' "$@"; }

begin_lacking() {
  dpkg-deb --extract "$deb" "$run/unpacked"
  begin_fixes
  set_keys
  publish_third containerd.io 1.7.1
  publish_third kubelet 1
  if [[ $manager == apt ]]; then
    put /etc/apt/apt.conf.d/62lab <<<'quiet "2"; APT::Color "true"; APT::Config::Dump::Format "%v%n";'
    put /etc/apt/sources.list.d/third.list <<<'deb [trusted=yes] http://127.0.0.1:8080/third ./'
    retry 60 guest dpkg --purge containerd
    start_with containerd.io kubelet
  else
    put /etc/dnf/dnf.conf <<<$'[main]\ncolor=always\ndebuglevel=0'
    printf '[third]\nname=Third\nbaseurl=http://127.0.0.1:8080/third\ngpgcheck=0\n' | put /etc/yum.repos.d/third.repo
    guest env SOURCE_DATE_EPOCH=1000000000 sh -c 'rpm --install /srv/third/*.rpm' 2>/dev/null
  fi
}

a_patch_release_of_the_runtime_comes_from_any_source_on_a_drained_node() {
  local before
  before=$(boot_id)
  publish_third containerd.io 1.7.2
  publish_third containerd.io 2.0.0
  protect_pod
  guest host-upgrader check >/dev/null
  shows 'Draining \(packages containerd.io\).*budget guarded'
  has containerd.io 1.7.1
  # With no runc, no test container can prove it.
  guest rm /usr/sbin/runc /usr/bin/runc -f
  unprotect_pod
  comes_back "$before"
  has containerd.io 1.7.2
  says 'Rebooting for a runtime that no test container can try: containerd.io' journal --boot -1
}

a_step_of_the_runtime_needs_an_admin_until_a_pin_decides() {
  shows 'Idle: waiting .*a step in the major or minor version holds back containerd.io 2.0.0'
  is_behind 4
  says 'fix_needs_admin\{.*reason="step"\} 1' guest cat /run/host-upgrader/metrics.prom
  set_keys 'update.pin = ["containerd.io=1.7*"]'
  shows 'Idle: waiting .*update.pin holds back containerd.io 2.0.0'
  is_behind 0
  set_keys 'update.pin = ["containerd.io=2.0*"]' 'packages.kubernetes = "none"'
  shows 'Idle: waiting .*packages.kubernetes holds back containerd.io'
  says 'nothing would be installed' admin expedite --package containerd.io --until 1h --reason test
  local before
  before=$(boot_id)
  set_keys 'update.pin = ["containerd.io=2.0*"]'
  comes_back "$before"
  has containerd.io 2.0.0
  shows 'Idle: up to date'
}

a_pin_or_a_ban_that_the_installed_version_breaks_needs_an_admin() {
  set_keys 'update.pin = ["containerd.io=1.7*"]'
  shows 'already has containerd.io 2.0.0(-1)?, which is newer than update.pin allows'
  is_behind 4
  set_keys 'update.ban = ["containerd.io=2.0.0"]'
  shows 'which update.ban names'
  retry 30 says "node$node .*lacks a replacement for containerd.io 2.0.0" admin report --package containerd.io
  set_keys
}

an_update_in_a_source_without_security_labels_is_reported() {
  publish_third kubelet 2
  look
  retry 30 says "node$node .*lacks kubelet 2(-1)? \(offered, but outside packages.scope\)" admin report --package kubelet
  says 'no update counts as security in [Tt]hird' guest host-upgrader doctor
  says 'no node lacks a package or a source package named kubelte' admin report --package kubelte
  is_behind 0
  remove kubelet
  look
  shows 'Idle: up to date'
}

what_an_exclusion_holds_back_is_lacking_and_its_cve_is_known() {
  add kubeadm
  CVE=CVE-2027-0002 publish kubeadm 2
  look
  shows 'Idle: waiting .*packages.exclude holds back kubeadm'
  is_behind 0
  retry 30 says "node$node .*lacks kubeadm 2" admin report --cve CVE-2027-0002
  says '0 lack the fix, and for 0 that is unknown' admin report --cve CVE-2027-0003 --selector host-upgrader/pool
  remove kubeadm
  look
}

microcode_and_a_boot_loader_are_booted() {
  local before
  before=$(boot_id)
  add lab-microcode grub-lab
  publish lab-microcode 2
  publish grub-lab 2
  guest host-upgrader check >/dev/null
  comes_back "$before"
  says 'Rebooting for updated boot files: grub-lab, lab-microcode' journal --boot -1
}

a_fix_that_the_default_release_hides_needs_an_admin_and_one_behind_a_pin_does_not() {
  publish_deb updates hidden 1
  start_with hidden
  put /etc/apt/apt.conf.d/63lab <<<'APT::Default-Release "updates";'
  publish hidden 2
  look
  shows 'apt prefers another source to that of hidden 2'
  is_behind 4
  put /etc/apt/preferences.d/hidden <<<$'Package: hidden\nPin: version 1\nPin-Priority: 1001'
  look
  shows "a pin in apt's preferences holds back hidden 2"
  is_behind 0
  guest rm /etc/apt/apt.conf.d/63lab /etc/apt/preferences.d/hidden
  takes_a_turn
  has hidden 2
}

a_recommendation_that_cannot_be_met_holds_back_no_fix() {
  add advising
  publish_deb updates advised 1
  FIELDS='Recommends: advised' publish advising 2
  takes_a_turn
  has advising 2
  shows 'Idle: up to date'
}

a_source_name_finds_its_packages_and_a_changelog_without_an_id_rules_nothing_out() {
  FIELDS='Source: lab-ssh' add lab-ssh-server
  set_keys 'window.deny = ["2000-01-01..2999-01-01"]'
  CVE='a hole' FIELDS='Source: lab-ssh' publish lab-ssh-server 2
  look
  retry 30 says "node$node .*lacks lab-ssh-server 2" admin report --package lab-ssh
  says "node$node .*unknown: .*CVE ids are unknown: lab-ssh-server" admin report --cve CVE-2027-0004
  admin expedite --package lab-ssh --until 1h --reason test >/dev/null
  retry 90 has lab-ssh-server 2
  admin expedite --cancel >/dev/null
  retry 60 is_in_service
  set_keys
}

a_phased_update_that_was_stopped_is_not_taken_and_the_pool_draws_one_lot() {
  add phased
  FIELDS='Phased-Update-Percentage: 0' publish phased 2
  look
  shows 'Idle: waiting .*a phased rollout holds back phased 2'
  put /usr/local/bin/apt-get 755 <<<$'#!/bin/sh\necho "$*" >>/run/apt-get-calls\nexec /usr/bin/apt-get "$@"'
  publish phased 3
  takes_a_turn
  says "APT::Machine-ID=$(kubectl --namespace host-upgrader get lease default --output 'jsonpath={.metadata.uid}')" \
    guest cat /run/apt-get-calls
}

a_token_in_the_address_of_a_source_reaches_no_status() {
  publish_deb hunter2 token 1
  guest sh -c 'cd /srv/hunter2 && echo broken >Packages.gz && rm Packages Release'
  put /etc/apt/sources.list.d/token.list <<<'deb [trusted=yes] http://127.0.0.1:8080/hunter2 ./'
  guest host-upgrader check >/dev/null
  shows 'the check for updates failed: apt-get update'
  [[ $(unit StatusText)$(journal) != *hunter2* ]]
}

an_update_after_a_fix_that_the_host_has_is_no_fix() {
  add patched
  publish patched 2
  takes_a_turn
  guest repository rpm bugfix patched 3
  look
  shows 'Idle: up to date'
  has patched 2
}

a_fix_that_dnf_hides_is_reported() {
  add locked excluded
  publish locked 2
  publish excluded 2
  put /etc/dnf/plugins/versionlock.conf <<<$'[main]\nenabled = 1\nlocklist = /etc/dnf/plugins/versionlock.list'
  put /etc/dnf/plugins/versionlock.list <<<'locked-0:1-1.*'
  [[ $manager == dnf ]] || guest dnf5 --quiet versionlock add locked >/dev/null
  guest sh -c 'echo excludepkgs=excluded >>/etc/yum.repos.d/lab.repo'
  look
  shows "a versionlock, an exclude or a priority of dnf's holds back excluded 2-1, locked 2-1"
  is_behind 0
}

without_advisories_for_its_own_packages_the_host_is_cut_off() {
  publish_third glibc 1
  guest env SOURCE_DATE_EPOCH=1000000000 sh -c 'rpm --install /srv/third/glibc-*' 2>/dev/null
  guest host-upgrader check >/dev/null
  shows 'the check for updates failed: .*have no advisories'
}

check_lacking() {
  begin_lacking
  check a_patch_release_of_the_runtime_comes_from_any_source_on_a_drained_node
  check a_step_of_the_runtime_needs_an_admin_until_a_pin_decides
  check a_pin_or_a_ban_that_the_installed_version_breaks_needs_an_admin
  check an_update_in_a_source_without_security_labels_is_reported
  check what_an_exclusion_holds_back_is_lacking_and_its_cve_is_known
  check microcode_and_a_boot_loader_are_booted
  if [[ $manager == apt ]]; then
    check a_fix_that_the_default_release_hides_needs_an_admin_and_one_behind_a_pin_does_not
    check a_recommendation_that_cannot_be_met_holds_back_no_fix
    check a_source_name_finds_its_packages_and_a_changelog_without_an_id_rules_nothing_out
    check a_phased_update_that_was_stopped_is_not_taken_and_the_pool_draws_one_lot
    check a_token_in_the_address_of_a_source_reaches_no_status
  else
    check an_update_after_a_fix_that_the_host_has_is_no_fix
    check a_fix_that_dnf_hides_is_reported
    check without_advisories_for_its_own_packages_the_host_is_cut_off
  fi
}

test_apt-lacking() { manager=apt mirror='' check_lacking; }
test_dnf-lacking() { manager=dnf mirror='' check_lacking; }
test_dnf5-lacking() { manager=dnf5 mirror='' on_sid check_lacking; }
