#!/usr/bin/env bash
# install.sh BINARY: lays out every file under $DESTDIR$PREFIX. Every package is made from this one tree.
# GENERATOR names a binary that runs on this machine, if BINARY does not.
set -euo pipefail

source_dir=$(dirname "$(realpath "$0")")/..
prefix=${PREFIX:-/usr/local}
to=${DESTDIR:-}$prefix
generated=$(mktemp -d)
trap 'rm -rf "$generated"' EXIT
umask 022

"${GENERATOR:-$1}" generate "$generated"
sed "s|/usr/bin/host-upgrader|$prefix/bin/host-upgrader|" "$source_dir/systemd/host-upgrader.service" >"$generated/unit"

install -D -m 755 "$1" "$to/bin/host-upgrader"
ln -sf host-upgrader "$to/bin/kubectl-host_upgrader"
install -D -m 644 "$generated/unit" "$to/lib/systemd/system/host-upgrader.service"
install -D -m 644 -t "$to/lib/systemd/catalog" "$generated/host-upgrader.catalog"
install -D -m 644 -t "$to/share/man/man8" "$generated"/*.8
ln -sf host-upgrader.8 "$to/share/man/man8/kubectl-host_upgrader.8"
install -D -m 644 -t "$to/share/man/man5" "$generated"/*.5
install -D -m 644 "$generated/host-upgrader.bash" "$to/share/bash-completion/completions/host-upgrader"
install -D -m 644 -t "$to/share/zsh/site-functions" "$generated/_host-upgrader"
install -D -m 644 -t "$to/share/fish/vendor_completions.d" "$generated/host-upgrader.fish"
install -D -m 644 -t "$to/share/host-upgrader" "$source_dir"/config/{alerts.yaml,dashboard.json}
[[ -e ${DESTDIR:-}/etc/host-upgrader.toml ]] || install -D -m 644 -t "${DESTDIR:-}/etc" "$source_dir/config/host-upgrader.toml"
