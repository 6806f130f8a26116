#!/usr/bin/env bash
# test-updaters.sh [FILTER...]: the contract scenarios of `make test`, on the real programs in systemd-nspawn guests.
#   RPM_OSTREE      a Debian sid root in which rpm-ostree is installed
#   BOOTC           a Debian sid root in which podman is installed, and bootc with its hooks for ostree
#   UPDATE_ENGINE   a Debian sid root in which update_engine and delta_generator are installed
# Give one or more. The guests see only loopback, in a network namespace of their own.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
project=$(realpath "$here/../..")
. "$project/packaging/tools.sh"

fail() { echo "$1" >&2 && exit 1; }

# requires VARIABLE FILE...
requires() {
  local file
  for file in "${@:2}"; do [[ -x ${!1}/$file ]] || fail "$1=${!1} has no $file; name the root it is installed in"; done
}

[[ -n ${RPM_OSTREE:-}${BOOTC:-}${UPDATE_ENGINE:-} ]] || fail 'Set RPM_OSTREE, BOOTC or UPDATE_ENGINE to the root in which it is installed'
[[ -z ${RPM_OSTREE:-} ]] || requires RPM_OSTREE usr/bin/rpm-ostree
[[ -z ${BOOTC:-} ]] || requires BOOTC usr/bin/bootc usr/bin/podman usr/libexec/libostree/ext/ostree-container
[[ -z ${UPDATE_ENGINE:-} ]] || requires UPDATE_ENGINE usr/sbin/update_engine usr/bin/delta_generator
((EUID == 0)) || fail 'Guests need root; run this with sudo'

if [[ -z ${LAB_SUITE:-} ]]; then
  need mmdebstrap:mmdebstrap systemd-nspawn:systemd-container ip:iproute2 openssl:openssl cc:build-essential
  KUBEBUILDER_ASSETS=$("$project/tests/tools.sh" etcd kube-apiserver kube-controller-manager kube-scheduler kubectl)
  LAB_IMAGE=$("$here/image.sh" sid)
  LAB_SUITE=$(cd "$project" && cargo test --locked --test suite --no-run --message-format json-render-diagnostics |
    grep -oP '"executable":"\K[^"]*/suite-[^"]*')
  export KUBEBUILDER_ASSETS LAB_IMAGE LAB_SUITE
  exec unshare --net --mount --propagation private "$0" "$@"
fi

ip link set lo up
# In memory, since ostree freezes the file system of /boot while it finalizes.
mount -t tmpfs lab /mnt
export TMPDIR=/mnt/scratch
mkdir "$TMPDIR"

# system NAME ROOT SCRIPT FOLDER...: the guest image over the program's root, with the files of those folders of updaters/,
# after SCRIPT has installed our package in it. Its /usr is every guest's.
system() {
  local folder
  root=/mnt/$1/root
  mkdir -p "/mnt/$1"/{upper,work,root}
  mount -t overlay overlay -o "lowerdir=$LAB_IMAGE/root:$(realpath "$2"),upperdir=/mnt/$1/upper,workdir=/mnt/$1/work" "$root"
  for folder in common "${@:4}"; do cp -r "$here/updaters/$folder/." "$root/"; done
  cp "$project"/target/packages/*{_amd64.deb,.x86_64.rpm} "$root/root/"
  "$here/boot.sh" --directory "$root" --console=pipe sh -ec \
    "$3; systemctl --quiet enable lab-log; systemctl --quiet disable ssh lab-network" >/dev/null
  [[ -z ${HOST_UPGRADER:-} ]] || cp "$HOST_UPGRADER" "$root/usr/bin/host-upgrader"
  # For the tools that make releases and serve them.
  mount -t proc proc "$root/proc"
  mount --rbind /dev "$root/dev"
  mount --mkdir --bind "$TMPDIR" "$root$TMPDIR"
}

modules=() install_rpm='rpm --install --nodeps /root/*.rpm 2>/dev/null'
if [[ -n ${RPM_OSTREE:-} ]]; then
  system rpm-ostree "$RPM_OSTREE" "$install_rpm; systemd-sysusers --inline 'u rpm-ostree' 2>/dev/null" ostree rpm-ostree
  export LAB_RPM_OSTREE=$root
  modules+=(ostree graph)
fi
if [[ -n ${BOOTC:-} ]]; then
  system bootc "$BOOTC" "$install_rpm" ostree
  export LAB_BOOTC=$root
  modules+=(bootc)
fi
if [[ -n ${UPDATE_ENGINE:-} ]]; then
  system update-engine "$UPDATE_ENGINE" 'dpkg --install /root/*.deb; systemctl --quiet enable update-engine' update-engine
  cc -shared -fPIC -o "$root/usr/lib/lab-disk.so" "$here/updaters/disk.c"
  openssl genrsa -out "$root/root/payload.key" 2048
  mkdir -p "$root"/usr/share/{update_engine,flatcar}
  openssl rsa -in "$root/root/payload.key" -pubout -out "$root/usr/share/update_engine/update-payload-key.pub.pem" 2>/dev/null
  export LAB_UPDATE_ENGINE=$root
  modules+=(engine)
fi

for module in "${modules[@]}"; do
  filters=("${@/#/contract::$module::real::}")
  "$LAB_SUITE" --ignored --test-threads 2 "${filters[@]:-contract::$module::real::}"
done
