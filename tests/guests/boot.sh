#!/usr/bin/env bash
# boot.sh ARGUMENT...: one run of systemd-nspawn with these arguments. Status 133: it asked for a reboot.
# GUEST_UPTIME is the uptime in seconds that it starts with. When this script is ended, the guest loses power.
set -euo pipefail

# The guest takes over the cgroup it starts in, so each boot gets an empty one. A killed run leaves its own behind.
cgroup=$(mktemp -d -p "$(findmnt -rn -t cgroup2 -o TARGET | sed -n 1p)" host-upgrader-lab-XXXXXX)
chmod 755 "$cgroup"
finish() {
  trap '' TERM INT
  kill -KILL $! 2>/dev/null || true
  wait
  until find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null; do sleep 0.1; done
}
trap finish EXIT
# A second signal must not cut the clearing up short.
trap 'trap "" TERM INT; exit' TERM INT
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1
read -r uptime _ </proc/uptime
(
  echo $BASHPID >"$cgroup/cgroup.procs"
  # Recent systemd needs cgroup 2 alone, and this machine may have both versions.
  # shellcheck disable=SC2016
  exec setpriv --pdeathsig KILL unshare --cgroup --mount --pid --mount-proc --fork --kill-child \
    --time --boottime $((${GUEST_UPTIME:-${uptime%.*}} - ${uptime%.*})) sh -ec '
      mount -t cgroup2 cgroup2 /sys/fs/cgroup
      mkdir -p /run/systemd/nspawn
      mount -t tmpfs tmpfs /run/systemd/nspawn
      exec systemd-nspawn --quiet --register=no --keep-unit --resolv-conf=off --timezone=off --link-journal=no \
        --console=passive "$@"' sh "$@"
) &
wait $!
