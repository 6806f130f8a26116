# shellcheck shell=bash disable=SC2154
# The system extension. A container has no loop devices, so the image is unpacked; test-cluster.sh merges it whole.

merging_it_starts_nothing() {
  unsquashfs -quiet -no-progress -dest "$run/host-upgrader" "$packages"/*-x86-64.raw
  tar -C "$run" -c host-upgrader | guest sh -c 'mkdir -p /var/lib/extensions && tar -C /var/lib/extensions -x'
  guest systemctl --quiet enable --now systemd-sysext
  # Flatcar does this after each merge, as systemd 255 does by itself.
  put /etc/systemd/system/ensure-sysext.service <<'UNIT'
[Unit]
After=systemd-sysext.service
[Service]
Type=oneshot
ExecStart=systemctl daemon-reload
ExecStart=systemctl restart --no-block multi-user.target
[Install]
WantedBy=multi-user.target
UNIT
  guest systemctl --quiet enable --now ensure-sysext
  retry 30 guest systemctl is-active host-upgrader-sysext
  [[ $(unit ActiveState) == inactive ]]
}

it_runs_from_the_extension_and_again_after_its_reboot() {
  local before
  before=$(boot_id)
  join
  configure 'update.source = "sentinel"'
  guest systemctl --quiet enable --now host-upgrader
  shows 'Idle: up to date'
  guest host-upgrader reboot >/dev/null
  comes_back "$before"
  guest systemctl stop host-upgrader
  sleep 2
  [[ $(unit ActiveState) == inactive ]]
}

test_sysext() {
  new_guest
  check merging_it_starts_nothing
  check it_runs_from_the_extension_and_again_after_its_reboot
}
