#!/usr/bin/env bash
# released.sh [debug|release]: builds the release before this one, from this repository's history, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=99f20d9 profile=${1:-debug}
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
binary=$target/released/host-upgrader-$commit-$profile
mkdir -p "$target/released"
exec 9>"$target/released/lock"
flock 9

if [[ ! -x $binary ]]; then
  git cat-file -e "$commit" || { echo "This clone lacks commit $commit; run git fetch --unshallow" >&2 && exit 1; }
  tree=$(mktemp -d)
  trap 'rm -rf "$tree"' EXIT
  git archive "$commit" Cargo.toml Cargo.lock src config tests/crowd | tar -x -C "$tree"
  sed -i '/^\[profile/,$d' "$tree/Cargo.toml"
  sed -n '/^\[profile/,$p' Cargo.toml >>"$tree/Cargo.toml"
  cd "$tree"
  # With our profiles and under another name it can share the compiled dependencies, and with an example it asks for the features that tests do.
  sed -i 's/^name = "host-upgrader"$/name = "released"/' Cargo.toml Cargo.lock
  sed -i 's/host_upgrader::/released::/' src/main.rs
  sed -i 's/^name = "crowd"$/name = "nothing"/' Cargo.toml
  echo 'fn main() {}' >tests/crowd/crowd.rs
  cargo build --quiet --target-dir "$target" --profile "${profile/debug/dev}" --bins --examples >&2
  install "$target/$profile/released" "$binary"
fi
echo "$binary"
