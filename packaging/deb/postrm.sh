#!/bin/sh
set -e

if [ "$1" = purge ]; then
  rm -rf "${DPKG_ROOT:-}/var/lib/host-upgrader" "${DPKG_ROOT:-}/run/host-upgrader" "${DPKG_ROOT:-}/var/cache/host-upgrader"
fi
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi
