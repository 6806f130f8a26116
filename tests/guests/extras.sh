#!/usr/bin/env bash
# extras.sh IMAGE PACKAGE...: downloads Debian packages and what the guest image lacks for them, and prints their directory.
set -euo pipefail

extras=$1/extras-$(echo "${@:2}" | sha256sum | cut -c 1-12)
echo "$extras"
[[ ! -e $extras/done ]] || exit 0
mkdir -p "$extras/partial"
apt-get -qq --download-only --no-install-recommends -o "Dir::State::status=$1/root/var/lib/dpkg/status" \
  -o "Dir::Cache::archives=$extras" -o Dir::Cache::pkgcache= -o APT::Sandbox::User=root install "${@:2}" >&2
touch "$extras/done"
