#!/usr/bin/env bash
# test-packages.sh [GROUP...]: the packages in systemd-nspawn guests, with real systemd, journald, logind, apt and dnf,
# against a real API server. There is no kubelet, so this script plays its part. Each group gets a fresh guest.
# Most groups are named after a package manager and one of these, as in dnf5-undo. zypper has no -rings or -lacking.
#   -fixes     pins, bans, restarts, and each way in which a fix could fail to arrive
#   -rounds    three hosts with different packages, behind a mirror that moves
#   -rings     a pool that others follow, and an emergency for one package
#   -exact     what those two ask of dnf, on one host. It takes their place for dnf unless they are named
#   -lacking   the runtime, and each way in which a fix could go unreported
#   -report    CVE ids, held packages and a failed install's error, from an admin's machine
#   -undo      a failed install, and one after which the node is not Ready
#   -back      `revert`, and a power cut in an install
set -euo pipefail
. "$(dirname "$0")/lab.sh"
[[ -n ${LAB_IMAGE:-} ]] || need lintian:lintian rpmlint:rpmlint unsquashfs:squashfs-tools gpg:gnupg gpg-agent:gnupg
[[ -n ${LAB_IMAGE:-} ]] || need mmdebstrap:mmdebstrap ssh-keygen:openssh-client
[[ -n ${LAB_IMAGE:-} || $EUID != 0 ]] || LAB_SID_IMAGE=$("$here/image.sh" sid)
. "$here/groups/ansible.sh"
[[ -n ${LAB_IMAGE:-} || " $* " != *' ansible '* ]] || LAB_ANSIBLE=$(fetch_ansible)
. "$here/loaders.sh"
. "$here/groups/boots.sh"
. "$here/groups/kexec.sh"
[[ -n ${LAB_IMAGE:-} || " $* " != *' kexec'* ]] || LAB_OLD_KUBELET=$(KUBERNETES_VERSION=$OLD_KUBELET "$project/tests/tools.sh" kubelet)
[[ -n ${LAB_IMAGE:-} || ! " $* " =~ \ (deb|apt-undo|apt-back)\  ]] || LAB_EXTRAS=$("$here/extras.sh" "$("$here/image.sh")" dpkg-repack)
[[ -n ${LAB_IMAGE:-} || ! " $* " =~ \ ((grub|kexec)[a-z0-9-]*|systemd-boot)\  ]] || LAB_BOOT_EXTRAS=$(fetch_boot_extras)
[[ -n ${LAB_IMAGE:-} || ! " $* " =~ \ grub-(bls|rhel8|osbuild)\  ]] || LAB_NEW_GRUB=$(fetch_new_grub)
[[ -n ${LAB_IMAGE:-} || ! " $* " =~ \ (evidence|selinux)\  ]] || need qemu-system-x86_64:qemu-system-x86 mke2fs:e2fsprogs
[[ -n ${LAB_IMAGE:-} || " $* " != *' zypper'* ]] || LAB_ZYPPER=$("$here/extras.sh" "$("$here/image.sh")" zypper)
[[ -n ${LAB_IMAGE:-} || " $* " != *' debian11 '* ]] || LAB_OLD_IMAGE=$("$here/image.sh" bullseye)
[[ -n ${LAB_IMAGE:-} || " $* " != *' selinux '* ]] || LAB_SELINUX_IMAGE=$("$here/image.sh" selinux)
[[ -n ${LAB_IMAGE:-} || " $* " != *' libssl '* ]] || LAB_LIBSSL=$("$here/extras.sh" "$("$here/image.sh")" libssl3 libpam-systemd)
[[ -n ${LAB_IMAGE:-} || " $* " != *' libssl '* ]] || LAB_RELEASED=${LAB_RELEASED:-$("$project/tests/released.sh")}
export LAB_OLD_IMAGE LAB_SELINUX_IMAGE LAB_LIBSSL LAB_RELEASED LAB_ZYPPER LAB_OLD_KUBELET LAB_NEW_GRUB LAB_SID_IMAGE LAB_ANSIBLE LAB_EXTRAS LAB_BOOT_EXTRAS
# Guests mostly wait, so three labs run at once, each in namespaces of its own.
if (($# == 0)); then
  # The first fetches what all of them need.
  "$0" artifacts deb
  "$here/extras.sh" "$("$here/image.sh")" zypper >/dev/null
  # What a group says of its failure comes last, so that it is not lost among the lines of the others.
  failures=$(mktemp -d)
  # shellcheck disable=SC2016
  printf '%s\n' {dnf,apt,dnf5,zypper}-fixes apt-{rounds,rings} disk {dnf,apt,dnf5}-{undo,lacking,back} dnf apt dnf5 zypper \
    {dnf,dnf5}-exact {dnf,apt,dnf5}-report ansible repositories sysext |
    xargs --max-procs 3 --max-args 1 bash -c '"$0" "$2" 2>"$1/$2" && rm "$1/$2" && echo "$2 took $SECONDS s"' "$0" "$failures" || true
  find "$failures" -type f -exec cat {} \; -printf 'FAILED: %f\n' >&2
  exec rmdir "$failures"
fi
enter_lab "$@"

packages=$project/target/packages
deb=$(echo "$packages"/*_amd64.deb)
passed=0 booted=0 guests=()

check() {
  echo "$group: ${1//_/ }"
  "$1"
  passed=$((passed + 1))
}

new_guest() {
  node=$((++booted))
  unshare --mount "$here/nspawn.sh" "$node" "$run/guest$node" "$network.1$node/24" >"$run/guest$node.log" 2>&1 </dev/null &
  pids+=($!) guests+=($!)
  await_guest
}

# They would take part in the next group's rounds.
end_guests() {
  ((${#guests[@]} == 0)) || { kill "${guests[@]}" && wait "${guests[@]}"; } || true
  guests=()
  kubectl delete nodes --selector host-upgrader/pool >/dev/null
  forget_rounds 2>/dev/null || true
  kubectl --namespace host-upgrader delete configmap default.fixes.log --ignore-not-found >/dev/null
}

forget_rounds() { kubectl --namespace host-upgrader annotate lease default host-upgrader/record- >/dev/null; }

report_boot() {
  kubectl patch node "node$node" --subresource status --patch \
    "{\"status\": {\"nodeInfo\": {\"bootID\": \"$(boot_id)\"}, \"conditions\": [{\"type\": \"Ready\", \"status\": \"True\"}]}}" >/dev/null
}

register() { printf 'apiVersion: v1\nkind: Node\nmetadata: {name: %s}\n' "$1" | kubectl create -f - >/dev/null; }

join() {
  put /etc/host-upgrader.d/base.toml <<<'rollout.soak = "0s"'
  give_credentials
  register "node$node"
  report_boot
  guest host-upgrader manifest | kubectl apply -f - >/dev/null
}

# configure LINE...: replaces the test's drop-in.
configure() { printf '%s\n' 'health.settle = "1s"' 'reboot.max-per-day = 20' "$@" | put /etc/host-upgrader.d/test.toml; }
unit() { guest systemctl show --value --property "$1" host-upgrader </dev/null; }
shows() { retry 90 says "$1" unit StatusText; }
journal() { guest journalctl --no-pager --unit 'host-upgrader*' "$@" </dev/null; }

install_deb() {
  put /root/host-upgrader.deb <"$1"
  guest dpkg --force-confold --install /root/host-upgrader.deb >/dev/null
}

# The package again, as its next release.
next_deb() {
  rm -rf "$run/next"
  dpkg-deb --raw-extract "$deb" "$run/next"
  sed -i 's/^Version: .*/&+next/' "$run/next/DEBIAN/control"
  echo '# A new line' >>"$run/next/etc/host-upgrader.toml"
  dpkg-deb -Znone --build "$run/next" "$run/next.deb" >/dev/null
  echo "$run/next.deb"
}

protect_pod() {
  kubectl run guarded --image lab --labels run=guarded,host-upgrader/drain=evict --overrides "{\"spec\": {\"nodeName\": \"node$node\", \"terminationGracePeriodSeconds\": 0}}" >/dev/null
  kubectl patch pod guarded --subresource status --patch '{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}' >/dev/null
  kubectl create poddisruptionbudget guarded --selector run=guarded --min-available 1 >/dev/null
}

unprotect_pod() { kubectl delete poddisruptionbudget guarded >/dev/null; }

# comes_back OLD_BOOT_ID: it reboots, and stays out until its kubelet has reported the new boot.
comes_back() {
  retry 120 has_rebooted "$1"
  shows 'kubelet has not reported this boot'
  [[ $(node_field .spec.unschedulable) == true && $(holders) == "node$node" ]]
  report_boot
  retry 60 is_in_service
}

. "$here/groups/artifacts.sh"
. "$here/groups/deb.sh"
. "$here/groups/disk.sh"
. "$here/groups/sysext.sh"
. "$here/groups/apt.sh"
. "$here/groups/dnf.sh"
. "$here/groups/fixes.sh"
. "$here/groups/lacking.sh"
. "$here/groups/rounds.sh"
. "$here/groups/rings.sh"
. "$here/groups/exact.sh"
. "$here/groups/report.sh"
. "$here/groups/undo.sh"
. "$here/groups/back.sh"
. "$here/groups/evidence.sh"
. "$here/groups/zypper.sh"
. "$here/groups/repositories.sh"
. "$here/groups/systems.sh"
. "$here/groups/libssl.sh"

start_control_plane serviceaccount,disruption
register bystander
for group in "$@"; do
  "test_$group"
  end_guests
done
echo "$passed passed, 0 failed"
