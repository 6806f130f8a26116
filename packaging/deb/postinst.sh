#!/bin/sh
set -e

if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  if [ -n "${2:-}" ]; then
    # Without blocking, since the daemon may itself be waiting for this upgrade.
    systemctl --no-block try-restart host-upgrader.service || true
  else
    echo 'host-upgrader is not enabled. Choose a window in /etc/host-upgrader.toml, then run: host-upgrader doctor'
  fi
fi
