#!/bin/sh
# A stand-in for bootc 1.16.9 on ostree. It runs in a host's root. bootc/ holds `registry/` with a file for each tag, the
# deployments `booted`, `rollback` and `staged` as "VERSION SERIAL good|broken TAG", and the marks `locked`, `queued` and `answer`.
cd bootc || exit
exec 9>lock && flock 9
has() { [ -e "$1" ]; }
changed() { mkdir -p ../run/ostree && date +%N >../run/ostree/staged-deployment; }

# What the last shutdown and this boot have done.
if ! cmp -s boot ../proc/sys/kernel/random/boot_id; then
  if has staged && ! has locked && ! grep -q ' broken ' staged; then
    mv booted rollback && mv staged booted
  elif has queued; then
    mv booted swap && mv rollback booted && mv swap rollback
  fi
  rm -f staged locked queued
  cp ../proc/sys/kernel/random/boot_id boot
fi

entry() {
  has "$1" || { printf null && return; }
  read -r version n _ tag <"$1"
  printf '{"image":{"image":{"image":"localhost/os:%s","transport":"registry"},"version":"%s",' "$tag" "$version"
  printf '"timestamp":"2027-01-%02dT00:00:00.1Z",' "$n"
  printf '"imageDigest":"sha256:%064d"},"cachedUpdate":null,"incompatible":false,"downloadOnly":%s,' "$n" "$2"
  printf '"ostree":{"checksum":"c%s","deploySerial":0}}' "$n"
}
flag() { if has "$1"; then echo true; else echo false; fi; }
pull() {
  [ ! -s registry/down ] || { echo 'error: Upgrading: Creating importer: connection refused' >&2 && exit 1; }
  echo "$(cat "registry/$1") $1" >pulled
}
stage() { cp pulled staged && rm -f locked queued; }

! has answer || exec sh answer
case "$*" in
  status*)
    printf '{"status":{"booted":%s,"staged":%s,"rollback":%s,"rollbackQueued":%s}}\n' \
      "$(entry booted false)" "$(entry staged "$(flag locked)")" "$(entry rollback false)" "$(flag queued)"
    exit
    ;;
  'upgrade --download-only'*)
    pull "$(cut -d ' ' -f 4 booted)"
    cmp -s pulled booted && ! cmp -s pulled staged && echo 'No update available.' && exit
    cmp -s pulled staged || stage
    touch locked
    ;;
  'upgrade --from-downloaded')
    has staged || { echo 'error: No staged deployment found' >&2 && exit 1; }
    rm -f locked
    ;;
  switch*) pull "${2##*:}" && stage ;;
  rollback)
    rm -f staged locked
    if has queued; then rm queued; else touch queued; fi
    ;;
  *) echo "error: unexpected argument '$*' found" >&2 && exit 2 ;;
esac
changed
