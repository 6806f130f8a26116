#!/usr/bin/env bash
# nspawn.sh NUMBER DIRECTORY ADDRESS: runs one guest, through its reboots, until it is told to end.
# GUEST_DISK, such as 256M, limits what it can write.
set -euo pipefail

mount -t tmpfs tmpfs /run
[[ -z ${GUEST_DISK:-} ]] || mount --mkdir -t tmpfs -o "size=$GUEST_DISK" disk "$2"
mkdir -p "$2"/{upper,work,root}
mount -t overlay overlay -o "lowerdir=$LAB_IMAGE/root,upperdir=$2/upper,workdir=$2/work" "$2/root"
ip netns add guest
ip link add "veth$1" type veth peer name eth0 netns guest
ip link set "veth$1" master bridge0 up
ip -n guest address add "$3" dev eth0
ip -n guest link set eth0 up
ip -n guest link set lo up

# The guest takes over the cgroup it starts in, so each boot gets an empty one.
mapfile -t trees < <(findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,OPTIONS | awk '$2 == "cgroup2" || /name=systemd/ { print $1 }')
finish() {
  # nspawn answers the signal by shutting its guest down.
  kill $! 2>/dev/null || true
  wait
  for tree in "${trees[@]}"; do find "$tree/host-upgrader-lab-$$" -depth -type d -exec rmdir {} +; done
}
trap finish EXIT
trap exit TERM INT
for ((boot = 0; ; boot++)); do
  (
    for tree in "${trees[@]}"; do
      mkdir -p "$tree/host-upgrader-lab-$$/$boot"
      echo $BASHPID >"$tree/host-upgrader-lab-$$/$boot/cgroup.procs"
    done
    exec systemd-nspawn --quiet --boot --directory "$2/root" --machine "node$1" --register=no --keep-unit \
      --network-namespace-path /run/netns/guest --resolv-conf=off --timezone=off --link-journal=no --console=passive
  ) &
  status=0
  wait $! || status=$?
  # 133: the guest asked for a reboot.
  ((status == 133)) || exit "$status"
done
