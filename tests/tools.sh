#!/usr/bin/env bash
# tools.sh TOOL...: finds or fetches each program, and prints a directory that links to them all.
# Looks in KUBEBUILDER_ASSETS, then PATH, then conda-forge, then the projects' own checksummed releases.
#   KUBERNETES_VERSION                                  default 1.34.3; setting it ignores what is installed
#   KUBERNETES_MIRROR, ETCD_MIRROR, PROMETHEUS_MIRROR   where the releases are
set -euo pipefail

version=${KUBERNETES_VERSION:-1.34.3}
etcd_version=v3.5.21
prometheus_version=2.53.4
cache=${XDG_CACHE_HOME:-$HOME/.cache}/host-upgrader/kubernetes-$version
links=$cache/links
case $(uname -m) in
  aarch64) arch=arm64 ;;
  *) arch=amd64 ;;
esac

installed() {
  if [[ $1 == libfaketime ]]; then
    command -v faketime >/dev/null || return 1
    # The loader expands $LIB, so the path is taken from a process that has loaded it.
    faketime -m -f +0 grep --only-matching --max-count 1 '/.*libfaketime.*' /proc/self/maps
    return
  fi
  [[ -z ${KUBERNETES_VERSION:-} || $1 != kube* ]] || return 1
  PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH command -v "$1"
}

from_conda() {
  local conda package file=bin/$1
  case $1 in
    etcd | etcdctl) package=etcd ;;
    kubectl) package=kubernetes-client=$version ;;
    kube*) package=kubernetes-server=$version ;;
    dbus-daemon) package=dbus ;;
    # Not libfaketime: 0.9.8 steps the uptime too, which no real clock does.
    *) return 1 ;;
  esac
  local prefix=$cache/conda-${package%%=*}
  if [[ ! -e $prefix/$file ]]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    echo "Fetching $package from conda-forge" >&2
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 || return 1
  fi
  [[ -e $prefix/$file ]] && echo "$prefix/$file"
}

# Unpacked, not installed: the package would start a server.
from_debian() {
  local file=usr/bin/$1 packages
  case $1 in
    promtool) packages=(promtool prometheus) ;;
    alertmanager) file=usr/bin/prometheus-alertmanager packages=(prometheus-alertmanager) ;;
    libfaketime) file=usr/lib/$(uname -m)-linux-gnu/faketime/libfaketimeMT.so.1 packages=(libfaketime) ;;
    *) return 1 ;;
  esac
  command -v apt-get >/dev/null || return 1
  if [[ ! -e $cache/debian/$file ]]; then
    (cd "$work" && { apt-get download "${packages[0]}" || apt-get download "${packages[-1]}"; } &&
      dpkg-deb -x ./*.deb "$cache/debian" && rm ./*.deb) >/dev/null 2>&1 || return 1
  fi
  echo "$cache/debian/$file"
}

# verified URL CHECKSUMS_URL: prints the downloaded file's path.
verified() {
  local name=${1##*/} expected
  echo "Fetching $1" >&2
  curl --fail --silent --show-error --location --output "$work/$name" "$1" || return 1
  expected=$(curl --fail --silent --show-error --location "$2" | awk -v name="$name" 'NF == 1 || $2 == name { print $1 }')
  if [[ $(sha256sum <"$work/$name") != "$expected  -" ]]; then
    echo "$name does not match its published checksum" >&2
    return 1
  fi
  echo "$work/$name"
}

from_release() {
  local base file
  if [[ ! -x $cache/release/$1 ]]; then
    case $1 in
      kube*)
        base=${KUBERNETES_MIRROR:-https://dl.k8s.io/release}/v$version/bin/linux/$arch
        file=$(verified "$base/$1" "$base/$1.sha256") || return 1
        ;;
      etcd | etcdctl)
        base=${ETCD_MIRROR:-https://github.com/etcd-io/etcd/releases/download}/$etcd_version
        file=$(verified "$base/etcd-$etcd_version-linux-$arch.tar.gz" "$base/SHA256SUMS") || return 1
        ;;
      promtool)
        base=${PROMETHEUS_MIRROR:-https://github.com/prometheus/prometheus/releases/download}/v$prometheus_version
        file=$(verified "$base/prometheus-$prometheus_version.linux-$arch.tar.gz" "$base/sha256sums.txt") || return 1
        ;;
      *) return 1 ;;
    esac
    [[ $file != *.tar.gz ]] || tar -C "$work" --strip-components 1 -xf "$file" || return 1
    install -D -m 755 "$work/$1" "$cache/release/$1" || return 1
  fi
  echo "$cache/release/$1"
}

mkdir -p "$links"
exec 9>"$cache/lock"
flock 9
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for tool in "$@"; do
  if ! path=$(installed "$tool" || from_conda "$tool" || from_debian "$tool" || from_release "$tool"); then
    echo "Cannot find or fetch $tool. Install it, or put it in the directory that KUBEBUILDER_ASSETS names." >&2
    exit 1
  fi
  [[ $path == "$links/$tool" ]] || ln -sfn "$(realpath "$path")" "$links/$tool"
done
echo "$links"
