#!/usr/bin/env bash
# lab-install.sh SYSROOT ORIGIN [URL]: installs a guest from an image, or from a ref of the repository at URL.
set -euo pipefail
sysroot=$1 origin=$2
# The test removes the deployments as plain files.
export OSTREE_SYSROOT_DEBUG=mutable-deployments

mkdir -p "$sysroot"
ostree admin init-fs --modern "$sysroot"
ostree admin stateroot-init --sysroot="$sysroot" lab
repo=--repo=$sysroot/ostree/repo
ostree "$repo" config set sysroot.bootloader none
if (($# == 3)); then
  ostree "$repo" remote add --no-gpg-verify "${origin%%:*}" "$3"
  ostree "$repo" pull "$origin"
  ostree admin deploy --sysroot="$sysroot" --os=lab --karg=rw "$origin"
else
  ostree container image deploy --sysroot="$sysroot" --stateroot=lab --karg=rw --imgref="$origin"
fi
for etc in "$sysroot"/ostree/deploy/lab/deploy/*.0/etc; do
  touch "$etc/clash"
  systemd-id128 new >"$etc/machine-id"
done
