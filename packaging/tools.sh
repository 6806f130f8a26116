# shellcheck shell=bash
# Sourced by the scripts that need system packages.

# need PROGRAM:DEBIAN_PACKAGE[:FEDORA_PACKAGE]...: installs the packages of the programs that are missing.
need() {
  local entry program debian fedora from_apt=() from_dnf=() sudo=()
  for entry in "$@"; do
    IFS=: read -r program debian fedora <<<"$entry"
    command -v "$program" >/dev/null || { from_apt+=("$debian") && from_dnf+=("${fedora:-$debian}"); }
  done
  ((${#from_apt[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  if command -v apt-get >/dev/null; then
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${from_apt[@]}" >/dev/null
  elif command -v dnf >/dev/null; then
    "${sudo[@]}" dnf install -q -y "${from_dnf[@]}"
  else
    echo "Install these first: ${from_apt[*]}" >&2
    return 1
  fi
}
