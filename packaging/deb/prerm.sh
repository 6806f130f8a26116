#!/bin/sh
set -e

if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
  systemctl disable --now host-upgrader.service || true
  host-upgrader withdraw || true
fi
