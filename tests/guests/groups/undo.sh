# shellcheck shell=bash disable=SC2154
# health.rollback with the real apt and dnf.

is_halted() { says 'halted|Halted' admin status; }
lacks() { ! has "$1" 1 && ! has "$1" 2; }
is_back_after_a_failure() { is_halted && says "fell-back|fell back" guest host-upgrader history && is_in_service; }
failing_script() { if [[ $manager == apt ]]; then echo 'exit 1'; else echo 'error("no")'; fi; }

a_failed_install_is_undone_with_what_it_added() {
  publish helper 1
  POSTINST=$(failing_script) publish a 2 helper
  guest systemctl --quiet enable --now host-upgrader
  retry 120 is_back_after_a_failure
  has a 1
  lacks helper
  [[ $manager != apt ]] || says '^$' guest dpkg --audit
  admin resume >/dev/null
  look
  retry 30 says 'failed|banned' unit StatusText
  has a 1
}

a_package_that_breaks_the_kubelet_is_undone_though_the_mirror_has_dropped_the_old_one() {
  # Only dpkg can pack an installed package again.
  [[ $manager != apt ]] || guest repository drop libc6-lab 1
  kubectl annotate node "node$node" host-upgrader/pause=setup >/dev/null
  publish libc6-lab 2
  look
  kubectl annotate node "node$node" host-upgrader/pause- >/dev/null
  retry 120 has libc6-lab 2
  report_not_ready
  retry 120 has libc6-lab 1
  shows 'Verifying.*not Ready'
  [[ $(node_field .spec.unschedulable) == true ]]
  report_boot
  retry 60 is_in_service
  is_halted
  admin resume >/dev/null
}

without_the_old_version_it_says_so_beforehand_and_stays_out() {
  guest rm -f /usr/bin/dpkg-repack
  says 'can be undone only if' guest host-upgrader plan
  guest repository drop b 1
  POSTINST=$(failing_script) publish b 2
  guest host-upgrader check >/dev/null
  shows 'Failed.*could not be saved, so repair them by hand'
  says 'cannot be undone' journal
}

report_not_ready() {
  kubectl patch node "node$node" --subresource status --patch '{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}' >/dev/null
}

check_undo() {
  one_host_with a b libc6-lab
  if [[ $manager == apt ]]; then
    for file in "$LAB_EXTRAS"/*.deb; do dpkg-deb --fsys-tarfile "$file" | guest tar -C / -x --keep-directory-symlink; done
  fi
  printf '%s\n' "update.source = \"${manager%5}\"" 'health = { rollback = true, settle = "6s", timeout = "10s" }' |
    put /etc/host-upgrader.d/test.toml
  check a_failed_install_is_undone_with_what_it_added
  check a_package_that_breaks_the_kubelet_is_undone_though_the_mirror_has_dropped_the_old_one
  check without_the_old_version_it_says_so_beforehand_and_stays_out
}

test_apt-undo() { manager=apt mirror='' check_undo; }
test_dnf-undo() { manager=dnf mirror='' check_undo; }
test_dnf5-undo() { manager=dnf5 mirror='' on_sid check_undo; }
