#!/bin/sh
# A stand-in for bootc on ostree, after its source at 1.16.9. It runs in a host's root, and images are numbers.
# bootc/ holds `registry`, `booted`, `rollback` and `staged`, and the marks `locked`, `queued`, `broken-N` and `answer`.
cd bootc || exit
exec 9>lock && flock 9
has() { [ -e "$1" ]; }
changed() { mkdir -p ../run/ostree && date +%N >../run/ostree/staged-deployment; }

# What the last shutdown and this boot have done.
if ! cmp -s boot ../proc/sys/kernel/random/boot_id; then
  if has staged && ! has locked && ! has "broken-$(cat staged)"; then
    mv booted rollback && mv staged booted
  elif has queued; then
    mv booted swap && mv rollback booted && mv swap rollback
  fi
  rm -f staged locked queued
  cp ../proc/sys/kernel/random/boot_id boot
fi

entry() {
  has "$1" || { printf null && return; }
  read -r n <"$1" || true
  printf '{"image":{"image":{"image":"localhost/os:1","transport":"registry"},"version":"%s","timestamp":"2027-01-%02dT00:00:00.1Z",' "$n" "$n"
  printf '"imageDigest":"sha256:%064d"},"cachedUpdate":null,"incompatible":false,"downloadOnly":%s,' "$n" "$2"
  printf '"ostree":{"checksum":"c%s","deploySerial":0}}' "$n"
}
flag() { if has "$1"; then echo true; else echo false; fi; }
stage() { cp "$1" staged && rm -f locked queued; }

! has answer || exec sh answer
case "$*" in
  status*)
    printf '{"status":{"booted":%s,"staged":%s,"rollback":%s,"rollbackQueued":%s}}\n' \
      "$(entry booted false)" "$(entry staged "$(flag locked)")" "$(entry rollback false)" "$(flag queued)"
    exit
    ;;
  'upgrade --download-only'*)
    has registry || { echo 'error: Upgrading: connection refused' >&2 && exit 1; }
    cmp -s registry booted && ! cmp -s registry staged && echo 'No update available.' && exit
    cmp -s registry staged || stage registry
    touch locked
    ;;
  'upgrade --from-downloaded')
    has staged || { echo 'error: No staged deployment found' >&2 && exit 1; }
    rm -f locked
    ;;
  switch*) echo "$2" >registry && stage registry ;;
  rollback)
    rm -f staged locked
    if has queued; then rm queued; else touch queued; fi
    ;;
  *) echo "error: unexpected argument '$*' found" >&2 && exit 2 ;;
esac
changed
