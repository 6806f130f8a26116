# shellcheck shell=bash
# Sourced by the scripts that compile for other systems.

# The newest that conda-forge has for every target. A library of another version does not fit the compiler.
FOREIGN_RUST=1.94.0
# conda-forge has no library for this one, so that is built from its source.
WINDOWS=x86_64-pc-windows-gnu

# rust_for TARGET: prints the directory of a cargo that can compile for it, and fails if there is none.
rust_for() {
  local conda own prefix=${XDG_CACHE_HOME:-$HOME/.cache}/host-upgrader/rust-$FOREIGN_RUST verb=create
  local library=rust-std-$1 folder=$1
  [[ $1 != "$WINDOWS" ]] || library=rust-src folder=src
  own=$(rustc --print sysroot)
  [[ -d $own/lib/rustlib/$1 ]] && echo "$own/bin" && return
  if [[ ! -d $prefix/lib/rustlib/$folder ]]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    [[ ! -d $prefix ]] || verb=install
    echo "Fetching Rust $FOREIGN_RUST for $1 from conda-forge" >&2
    "$conda" $verb --quiet --yes --no-deps --prefix "$prefix" --override-channels --channel conda-forge \
      {rust,"rust-std-$(uname -m)-unknown-linux-gnu","$library"}="$FOREIGN_RUST" >&2 || return
  fi
  echo "$prefix/bin"
}
