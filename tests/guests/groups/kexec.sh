# shellcheck shell=bash disable=SC2154,SC2034
# kexec and the kubelet's patches, under QEMU with GRUB and a real kubelet. One disk image plays each node of a pool in turn.

OLD_KUBELET=1.34.0

# pack_kubelet ROOT TOOLS VERSION
pack_kubelet() {
  install -D -t "$run/kubelet/usr/bin" "$2/kubelet"
  printf '%s\n' 'Package: kubelet' "Version: $3-1.1" 'Architecture: amd64' 'Maintainer: Lab' 'Description: Lab' |
    install -D -m 644 /dev/stdin "$run/kubelet/DEBIAN/control"
  dpkg-deb -Znone --build "$run/kubelet" "$1/root/kubelet-$3.deb" >/dev/null
}

add_kubelet() {
  local file
  for file in cni containerd kubernetes/kubelet.yaml systemd/system/kubelet.service; do
    (cd "$here/node" && cp -r --parents "etc/$file" "$1")
  done
  sed -i s/NODE/1/ "$1/etc/cni/net.d/10-lab.conflist"
  ln -s /usr/bin/kubelet "$1/usr/local/bin/kubelet"
  echo "NODE_IP=$network.11" >"$1/etc/default/kubelet"
  new_kubelet=$("$LAB_TOOLS/kubelet" --version | sed 's/.* v//')
  pack_kubelet "$1" "$LAB_OLD_KUBELET" "$OLD_KUBELET"
  pack_kubelet "$1" "$LAB_TOOLS" "$new_kubelet"
}

# It has not taken the kernel yet, and its daemon has not started.
next_machine() {
  kill "$machine"
  wait "$machine" || true
  cp --sparse always "$run/image.raw" "$run/root.raw"
  kubectl delete node node1 >/dev/null
  power_on
  retry 400 kubectl wait --for condition=Ready node/node1 --timeout 0
  passes=$(loader_passes)
}

loader_passes() { guest journalctl --no-pager --output cat _TRANSPORT=kernel </dev/null | grep -c '^Command line: BOOT_IMAGE'; }
ways() { guest host-upgrader history --json </dev/null | guest jq -r '.entries | map("\(.result) \(.way)") | sort | join(", ")'; }

# takes_kernel WAYS PASSES_THROUGH_THE_LOADER
takes_kernel() {
  guest systemctl --quiet enable --now host-upgrader
  retry 1500 says "^$1\$" ways
  runs "${kernels[1]}"
  is_in_service
  (($(loader_passes) == passes + $2))
}

# Debian's kexec-tools is set to take over every reboot, as it is by default.
the_first_node_goes_through_its_boot_loader() {
  next_machine
  takes_kernel 'upgraded firmware' 1
  says "^BOOT_IMAGE=/boot/vmlinuz-${kernels[1]}" guest cat /proc/cmdline
}

the_next_one_skips_it_and_its_kubelet_reports_the_new_boot() {
  next_machine
  takes_kernel 'upgraded kexec' 0
  [[ $(node_field .status.nodeInfo.bootID) == "$(boot_id)" ]]
  [[ $loader != grub-secure-boot ]] || says '\[integrity\]|\[confidentiality\]' guest cat /sys/kernel/security/lockdown
  retry 200 has_usual_loader_settings
}

a_patch_release_of_the_kubelet_takes_effect_without_a_reboot() {
  local before
  before=$(boot_id)
  [[ $(node_field .status.nodeInfo.kubeletVersion) == "v$OLD_KUBELET" ]]
  guest sh -ec "mv /root/kubelet-$new_kubelet.deb /srv/updates/ && repository index updates"
  configure 'packages.kubernetes = "patch"'
  guest sh -ec 'systemctl reload host-upgrader && host-upgrader check' >/dev/null
  retry 900 says 'upgraded drained-restart' ways
  [[ $(node_field .status.nodeInfo.kubeletVersion) == "v$new_kubelet" && $(boot_id) == "$before" ]]
}

one_whose_kexec_falls_back_takes_the_same_kernel_through_its_boot_loader() {
  next_machine
  # shellcheck disable=SC2016
  put /usr/local/sbin/kexec 755 <<<$'#!/bin/bash\nexec /sbin/kexec "${@/--initrd=*/--initrd=/etc/hosts}"'
  takes_kernel 'interrupted firmware, upgraded firmware' 2
  says '"result":"failed"' kubectl --namespace host-upgrader get lease default --output 'jsonpath={.metadata.annotations.host-upgrader/record}'
}

check_kexec() {
  local LAB_PAUSE=5 kernels old machine usual_settings new_kubelet passes
  install_machine add_kubelet
  offer_kernel 1
  configure 'health.rollback = true' 'reboot.method = "kexec"'
  put /etc/default/kexec <<<"LOAD_KEXEC=true"$'\n'"KERNEL_IMAGE=/vmlinuz"$'\n'"INITRD=/initrd.img"
  guest sh -ec "dpkg --install /root/kubelet-$OLD_KUBELET.deb; update-rc.d kexec defaults; update-rc.d kexec-load defaults
    systemctl --quiet enable kubelet containerd; sync" >/dev/null
  usual_settings=$(loader_settings)
  cp --sparse always "$run/root.raw" "$run/image.raw"
  check the_first_node_goes_through_its_boot_loader
  check the_next_one_skips_it_and_its_kubelet_reports_the_new_boot
  check "$1"
}

test_kexec() { loader=grub check_kexec one_whose_kexec_falls_back_takes_the_same_kernel_through_its_boot_loader; }
test_kexec-secure-boot() { loader=grub-secure-boot check_kexec a_patch_release_of_the_kubelet_takes_effect_without_a_reboot; }
