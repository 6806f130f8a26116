#!/usr/bin/env bash
# Checks that the commands compile for a Mac and for Windows. Nothing is linked, so the C library for TLS is not built.
set -euo pipefail
cd "$(dirname "$0")/.."
. packaging/toolchain.sh

library=aws_lc_$(sed -n '/^name = "aws-lc-sys"/{n;s/version = "\(.*\)"/\1/;y/./_/;p}' Cargo.lock)
for target in aarch64-apple-darwin x86_64-pc-windows-msvc; do
  rust=$(rust_for $target) || { echo "There is no Rust for $target; run \`rustup target add $target\`" >&2 && exit 1; }
  PATH=$rust:$PATH cargo check --locked --target $target --target-dir target/foreign \
    --config "target.$target.$library.rustc-cfg = ['universal', 'aws_lc_has_native_private_seed']" --config "target.$target.$library.include = 'none'"
done
