# shellcheck shell=bash disable=SC2154,SC2034
# The judge on a real kernel, from inside the unit's sandbox. Each QEMU guest has a second network card, and the third
# guest's is of another model.

build_evidence_disk() {
  local root=$run/root
  mkdir -p "$run"/{root,upper,work}
  mount -t overlay overlay -o "lowerdir=$LAB_IMAGE/root,upperdir=$run/upper,workdir=$run/work" "$root"
  echo 'ACTION=="add", SUBSYSTEM=="net", KERNEL=="eth1", RUN+="/bin/ip link set eth1 up"' >"$root/etc/udev/rules.d/90-lab.rules"
  systemctl --quiet --root="$root" mask unattended-upgrades
  rm "$root/usr/sbin/needrestart" "$root"/etc/apt/apt.conf.d/*needrestart*
  mke2fs -q -t ext4 -d "$root" "$run/base.raw" 4G >/dev/null
  umount "$root"
}

# The firmware's store for errors is where a server keeps the text of a panic.
boot_with_card() {
  mkfifo "$run/monitor$node.in"
  touch "$run/monitor$node.out"
  boot_machine -netdev user,id=second,restrict=on -device "$1,netdev=second,id=card,romfile=" \
    -object "memory-backend-file,id=errors,mem-path=$run/errors$node,size=64K,share=on" -device acpi-erst,memdev=errors \
    -chardev "pipe,id=monitor,path=$run/monitor$node" -mon monitor
}

set_link() { echo "set_link card $1" >"$run/monitor$node.in"; }
offer_firmware() { on "$mirror" publish_deb security firmware-lab "$1" 'touch /run/reboot-required'; }
status_says() { retry 180 says "$1" guest host-upgrader status </dev/null; }

# reboots_for COMMAND...
reboots_for() {
  local boot
  boot=$(boot_id)
  "$@"
  retry 600 has_rebooted "$boot"
}

play_kubelet() {
  local reported now
  while sleep 4; do
    if now=$(boot_id) && [[ $now != "${reported:-}" ]]; then report_boot && reported=$now; fi
  done
}

panic() { guest systemd-run --quiet --on-active 1 --timer-property AccuracySec=1ms sh -c 'sync; echo c >/proc/sysrq-trigger' </dev/null; }

each_model_of_card_has_a_first_node() {
  offer_firmware 2
  on 1 reboots_for ask_check
  on 3 retry 600 has_had_turns 1
  retry 180 has_no_holder
  on 3 has_deb firmware-lab 2
  on 2 shows 'to soak until'
  on 2 status_says 'vmxnet3'
  on 2 has_deb firmware-lab 1
}

an_orderly_reboot_is_not_taken_for_a_crash() {
  on 3 reboots_for guest systemd-run --quiet --on-active 1 --timer-property AccuracySec=1ms systemctl reboot
  on 3 status_says 'someone has rebooted it'
}

a_panic_begins_the_soak_again_and_the_third_bans_the_version() {
  local count
  for count in 1 2 3; do
    on 1 reboots_for panic
    on 1 retry 180 says "^$count\$" guest jq '.watch.rounds[0].troubles' /var/lib/host-upgrader/state.json
    on 2 status_says 'rebooted by itself.*Kernel panic - not syncing: sysrq triggered crash'
  done
  on 2 status_says 'trouble kept coming back'
  on 2 has_deb firmware-lab 1
}

lose_link_in_turn() {
  ask_check
  retry 300 says true node_field .spec.unschedulable
  set_link off
}

a_link_that_does_not_come_back_keeps_the_node_cordoned() {
  offer_firmware 3
  node=2
  reboots_for lose_link_in_turn
  shows 'the link of eth1 is down'
  [[ $(node_field .spec.unschedulable) == true ]]
  set_link on
  retry 180 is_in_service
}

test_evidence() {
  local LAB_PAUSE=2 manager=apt mirror=1 one=1 two=2 three=3
  build_evidence_disk
  on 1 boot_with_card virtio-net-pci
  on 2 boot_with_card virtio-net-pci
  on 3 boot_with_card vmxnet3
  on_all await_guest
  on "$mirror" serve_repositories
  on "$mirror" publish_deb updates firmware-lab 1
  on "$mirror" publish_deb security firmware-lab 1
  on_all use_mirror
  for node in 1 2 3; do spawn "kubelet$node" play_kubelet; done
  on_all start_with firmware-lab
  on_all configure 'rollout.soak = "2h"' 'rollout.tolerate-down = 9'
  on_all guest systemctl --quiet enable --now host-upgrader
  on_all shows 'Idle: up to date'
  check each_model_of_card_has_a_first_node
  check an_orderly_reboot_is_not_taken_for_a_crash
  check a_panic_begins_the_soak_again_and_the_third_bans_the_version
  check a_link_that_does_not_come_back_keeps_the_node_cordoned
}
