#!/usr/bin/env bash
# nspawn.sh NUMBER DIRECTORY ADDRESS: runs one guest, through its reboots, until it is told to end.
# GUEST_DISK, such as 256M, limits what it can write. GUEST_FIRMWARE is the seconds that it stays off in a reboot.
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

finish() {
  kill $! 2>/dev/null || true
  wait
}
trap finish EXIT
trap exit TERM INT
while true; do
  "$(dirname "$0")/boot.sh" --boot --directory "$2/root" --machine "node$1" --network-namespace-path /run/netns/guest \
    --capability CAP_NET_ADMIN &
  status=0
  wait $! || status=$?
  ((status == 133)) || exit "$status"
  sleep "${GUEST_FIRMWARE:-0}" &
  wait $!
done
