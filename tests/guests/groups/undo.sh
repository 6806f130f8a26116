# shellcheck shell=bash disable=SC2154
# health.rollback with the real apt and dnf.

is_halted() { says 'halted|Halted' admin status; }
lacks() { ! has "$1" 1 && ! has "$1" 2; }
is_back_after_a_failure() {
  is_halted && says "fell-back|fell back" guest host-upgrader history && is_in_service && says 'Went back from .* banned' journal
}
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

after_an_undo_dpkg_still_knows_an_edited_file_and_an_automatic_package() {
  # shellcheck disable=SC2016
  local files='mkdir etc && echo "$$" >"etc/an edited.conf" && echo "/etc/an edited.conf" >DEBIAN/conffiles' known
  FILES=$files add edited
  put '/etc/an edited.conf' <<<mine
  retry 60 guest apt-mark auto edited
  known=$(guest dpkg-query --status edited </dev/null | grep 'an edited')
  guest repository drop edited 1
  FILES=$files POSTINST=$(failing_script) publish edited 2
  takes_a_turn
  retry 60 is_in_service
  has edited 1
  [[ $(guest dpkg-query --status edited </dev/null | grep 'an edited') == "$known" ]]
  says '^edited$' guest apt-mark showauto
  guest repository drop edited 2
  FILES=$files publish edited 3
  retry 60 guest sh -c 'apt-get -qq update && apt-get -qq -o Dpkg::Options::=--force-confold install edited'
  says '^mine$' guest cat '/etc/an edited.conf'
  admin resume >/dev/null
}

fragile_library='mkdir -p usr/lib/lab && cp /usr/lib/x86_64-linux-gnu/libz.so.1 usr/lib/lab/libfix.so'

# breaks_service VERSION FIRST_COMMANDS [SETTING...]: that version of libfix is undone, and the service runs again.
breaks_service() {
  printf '%s\n' '[Service]' 'Environment=LD_PRELOAD=/usr/lib/lab/libfix.so' "${@:3}" \
    "ExecStart=sh -ec '$2; test ! -e /usr/lib/lab/broken; exec sleep 999'" | put /etc/systemd/system/fragile.service
  guest sh -ec 'systemctl daemon-reload; systemctl start fragile; systemctl reload host-upgrader'
  FILES="$fragile_library && echo $1 | tee usr/lib/lab/broken >>usr/lib/lab/libfix.so" publish libfix "$1"
  takes_a_turn
  retry 60 is_in_service
  says 'Halted:.*fragile.service' admin status
  has libfix 1
  guest systemctl --quiet is-active fragile
  guest systemctl stop fragile
}

a_service_that_does_not_survive_its_restart_fails_the_install_and_runs_again_after_the_undo() {
  FILES=$fragile_library add libfix
  put /etc/host-upgrader.d/restart.toml <<<'packages.restart = ["fragile"]'
  breaks_service 2 true
  says 'restarting fragile.service' admin status
  admin resume >/dev/null
}

so_does_one_that_says_it_is_ready_and_then_dies() {
  breaks_service 3 'systemd-notify --ready; sleep 2' Type=notify NotifyAccess=all
  admin resume >/dev/null
}

a_boot_loader_that_has_booted_is_not_taken_back() {
  local before
  before=$(boot_id)
  add grub-lab beside
  kubectl annotate node "node$node" host-upgrader/pause=setup >/dev/null
  publish grub-lab 2
  publish beside 2
  look
  kubectl annotate node "node$node" host-upgrader/pause- >/dev/null
  retry 120 has_rebooted "$before"
  before=$(boot_id)
  retry 120 has beside 1
  # At once: on a busy machine, rpm's look at its packages can take up all of health.timeout.
  retry 120 has_rebooted "$before"
  report_boot
  retry 60 is_in_service
  has grub-lab 2
  says 'Keeping grub-lab 2' journal
  admin resume >/dev/null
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
  [[ $manager != apt ]] || shows 'Verifying.*not Ready'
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

# The guest has no boot loader, so files and a stand-in for grub-probe play GRUB.
doctor_and_plan_say_where_a_kernel_cannot_boot_once() {
  local command disk layers file_system obstacle
  for command in doctor plan; do says 'ordinary way.* neither GRUB nor systemd-boot' guest host-upgrader "$command"; done
  put /boot/grub/grub.cfg <<<'next_entry boot_once custom.cfg'
  put /boot/grub/grubenv </dev/null
  put /run/cmdline <<<'BOOT_IMAGE=/vmlinuz'
  guest mount --bind /run/cmdline /proc/cmdline
  for disk in lvm:ext2:lvm 'diskfilter mdraid1x:ext2:diskfilter' :zfs:zfs; do
    IFS=: read -r layers file_system obstacle <<<"$disk"
    put /usr/local/bin/grub-probe 755 <<SCRIPT
#!/bin/sh
if [ "\$1" = --target=fs ]; then echo $file_system; else echo $layers; fi
SCRIPT
    for command in doctor plan; do says "ordinary way.* cannot write its grubenv on $obstacle" guest host-upgrader "$command"; done
  done
  guest sh -ec 'umount /proc/cmdline; rm -r /boot/grub /usr/local/bin/grub-probe'
}

removing_the_package_restores_the_loader_even_on_a_failed_node() {
  guest systemctl stop host-upgrader
  put /boot/grub/grub.cfg <<<'next_entry boot_once custom.cfg'
  # shellcheck disable=SC2016
  printf '%s\n' 'set an_admins_own=line' '' \
    '# Added by host-upgrader while a new kernel is unproven. `host-upgrader withdraw` removes it.' \
    'set default=old' "# End of host-upgrader's section" | put /boot/grub/custom.cfg
  guest dpkg --remove host-upgrader >/dev/null 2>&1
  [[ $(guest cat /boot/grub/custom.cfg </dev/null) == 'set an_admins_own=line' ]]
}

unpack_extras() {
  local file
  for file in "$1"/*.deb; do dpkg-deb --fsys-tarfile "$file" | guest tar -C / -x --keep-directory-symlink; done
}

add_dpkg_repack() { unpack_extras "$LAB_EXTRAS"; }

check_undo() {
  one_host_with a b libc6-lab
  [[ $manager != apt ]] || add_dpkg_repack
  printf '%s\n' "update.source = \"${manager%5}\"" 'health = { rollback = true, settle = "6s", timeout = "10s" }' |
    put /etc/host-upgrader.d/test.toml
  [[ $manager != apt ]] || check doctor_and_plan_say_where_a_kernel_cannot_boot_once
  check a_failed_install_is_undone_with_what_it_added
  check a_package_that_breaks_the_kubelet_is_undone_though_the_mirror_has_dropped_the_old_one
  [[ $manager != apt ]] || check after_an_undo_dpkg_still_knows_an_edited_file_and_an_automatic_package
  [[ $manager != apt ]] || check a_service_that_does_not_survive_its_restart_fails_the_install_and_runs_again_after_the_undo
  [[ $manager != apt ]] || check so_does_one_that_says_it_is_ready_and_then_dies
  check a_boot_loader_that_has_booted_is_not_taken_back
  check without_the_old_version_it_says_so_beforehand_and_stays_out
  [[ $manager != apt ]] || check removing_the_package_restores_the_loader_even_on_a_failed_node
}

test_apt-undo() { manager=apt mirror='' check_undo; }
test_dnf-undo() { manager=dnf mirror='' check_undo; }
test_dnf5-undo() { manager=dnf5 mirror='' on_sid check_undo; }
