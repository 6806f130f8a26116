#!/usr/bin/env bash
# run.sh [TARGET...]: libFuzzer on each parser, for FUZZ_SECONDS each. It needs no nightly compiler, and so has no sanitizer.
set -euo pipefail
cd "$(dirname "$0")/.."
. packaging/tools.sh
need g++:g++:gcc-c++
(($#)) || set -- windows selectors durations watch record mark state policy proofs approval kubeconfig packages

# The same versions as the product's.
cp Cargo.lock fuzz/
host=$(rustc --print host-tuple)
flags=(--cfg fuzzing -Cpasses=sancov-module)
for option in level=4 inline-8bit-counters pc-table trace-compares; do flags+=("-Cllvm-args=-sanitizer-coverage-$option"); done
RUSTFLAGS=${flags[*]} cargo build --example fuzz --manifest-path fuzz/Cargo.toml --target "$host" --target-dir target/fuzz

for target; do
  corpus=target/fuzz/corpus/$target
  mkdir -p "$corpus"
  find tests/formats fuzz/seeds -name "$target*" -exec cp {} "$corpus" \;
  echo "$target"
  TARGET=$target "target/fuzz/$host/debug/examples/fuzz" -max_total_time="${FUZZ_SECONDS:-600}" -max_len=8192 -timeout=10 \
    -artifact_prefix="target/fuzz/$target-" "$corpus" >"target/fuzz/$target.log" 2>&1 ||
    { tail -n 40 "target/fuzz/$target.log" && exit 1; }
  grep DONE "target/fuzz/$target.log"
done
