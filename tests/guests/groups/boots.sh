# shellcheck shell=bash disable=SC2154,SC2034
# health.rollback and `revert` on real boots: QEMU, GRUB or systemd-boot, and Debian's kernels. The loader is installed by the guest.
# Each layout gets a good kernel, one that panics, one without its network driver, one whose driver does not work, power cuts
# at four moments, `withdraw` and a `revert`.
#   grub                      BIOS, Debian 12's GRUB
#   grub-secure-boot          OVMF with Secure Boot, Debian 12's shim and signed GRUB
#   grub-ubuntu               BIOS, with Ubuntu's boot without an initrd, on a host that needs one
#   grub-bls                  BIOS, Debian sid's GRUB with BLS entries, laid out as on RHEL 9
#   grub-rhel8, grub-osbuild  OVMF, laid out as on RHEL 8 and as by osbuild. LAB_RED_HAT_GRUB names another grubx64.efi
#   systemd-boot              OVMF, Debian 12's

# The two newest that the mirror has.
fetch_boot_extras() {
  need qemu-system-x86_64:qemu-system-x86 mke2fs:e2fsprogs sfdisk:fdisk >&2
  [[ -e /usr/share/OVMF/OVMF_CODE.fd ]] || need ovmf:ovmf >&2
  local kernels
  mapfile -t kernels < <(apt-cache pkgnames linux-image-6.1.0- | grep -- '-cloud-amd64$' | sort -V | tail -n 2)
  "$here/extras.sh" "$("$here/image.sh")" kexec-tools grub2-common grub-pc-bin grub-efi-amd64-signed shim-signed systemd-boot "${kernels[@]}"
}

# With only the modules that this machine needs, since an emulated dpkg is slow. The first has a broken initramfs.
pack_kernels() {
  local file tree release needed='virtio|failover|fat|nls_|efivar|autofs|binfmt|configfs|fuse|overlay|drivers/md/dm-mod'
  needed+='|/(bridge|br_netfilter|stp|llc|veth|vxlan|nf_conntrack|nf_tables)[.]ko'
  kernels=()
  for file in $(printf '%s\n' "$LAB_BOOT_EXTRAS"/linux-image-6*.deb | sort -V); do
    tree=$run/kernel${#kernels[@]}
    dpkg-deb --raw-extract "$file" "$tree"
    release=$(ls "$tree/lib/modules")
    find "$tree/lib/modules" -name '*.ko*' | grep -Ev "$needed" | xargs rm
    if ((${#kernels[@]} == 0)); then
      # shellcheck disable=SC2016
      printf '#!/bin/sh\n[ "$1" != %s ] || echo broken >"/boot/initrd.img-$1"\n' "$release" |
        install -D -m 755 /dev/stdin "$tree/etc/kernel/postinst.d/zy-break"
    fi
    dpkg-deb -Znone --build "$tree" "$1/root/$release.deb" >/dev/null
    kernels+=("$release")
  done
}

has_bios() { [[ $loader =~ ^grub(-ubuntu|-bls)?$ ]]; }

# build_boot_disks [FUNCTION]: that adds to the root, which it is given.
build_boot_disks() {
  local root=$run/root file
  mkdir -p "$run"/{root,upper,work}
  mount -t overlay overlay -o "lowerdir=$LAB_IMAGE/root,upperdir=$run/upper,workdir=$run/work" "$root"
  for file in "$LAB_BOOT_EXTRAS"/*.deb; do
    [[ $file == */linux-image-* ]] || dpkg-deb --fsys-tarfile "$file" | tar -C "$root" -x --keep-directory-symlink
  done
  pack_kernels "$root"
  "${1:-true}" "$root"
  printf '[Service]\nExecStartPre=/sbin/modprobe virtio_net\n' | install -D -m 644 /dev/stdin "$root/etc/systemd/system/lab-network.service.d/module.conf"
  systemctl --quiet --root="$root" mask unattended-upgrades
  rm "$root/usr/sbin/needrestart" "$root"/etc/apt/apt.conf.d/*needrestart*
  mke2fs -q -t ext4 -d "$root" "$run/root.raw" 4G >/dev/null
  umount "$root"
  truncate --size 256M "$run/loader.raw"
  if has_bios; then echo ',,L,*'; else printf 'label: gpt\n,,U\n'; fi | sfdisk --quiet "$run/loader.raw"
  cp "/usr/share/OVMF/OVMF_VARS$(if [[ $loader == grub-secure-boot ]]; then echo _4M.ms; fi).fd" "$run/variables.fd"
  ip tuntap add tap0 mode tap
  ip link set tap0 master bridge0 up
}

# power_on [ARGUMENT...]
power_on() {
  local firmware=() code=OVMF_CODE.fd
  if [[ $loader == grub-secure-boot ]]; then
    code=OVMF_CODE_4M.secboot.fd firmware=(-machine smm=on -global 'driver=cfi.pflash01,property=secure,value=on')
  fi
  firmware+=(-drive "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/$code" -drive "if=pflash,format=raw,file=$run/variables.fd")
  # Secure Boot would refuse the kernel that installs the loader.
  ! has_bios && [[ $loader != grub-secure-boot || $# == 0 ]] || firmware=()
  spawn qemu qemu-system-x86_64 -nodefaults -display none -machine q35 -accel 'tcg,tb-size=512' -cpu qemu64 -m 1024 \
    -device virtio-rng-pci "${firmware[@]}" -chardev "file,id=console,path=$run/console,append=on" -serial chardev:console \
    -drive "id=root,file=$run/root.raw,format=raw,if=none" -device virtio-blk-pci,drive=root,bootindex=2 \
    -drive "id=loader,file=$run/loader.raw,format=raw,if=none" -device virtio-blk-pci,drive=loader,bootindex=1 \
    -netdev tap,id=lab,ifname=tap0,script=no,downscript=no -device virtio-net-pci,netdev=lab,mac=52:54:00:77:00:11,romfile= "$@"
  machine=${pids[-1]}
  await_guest
}

cut_power() {
  kill "$machine"
  wait "$machine" || true
  power_on
}

runs() { [[ $(guest uname -r </dev/null) == "$1" ]]; }
waits_for_its_kubelet() { says 'kubelet has not reported this boot' unit StatusText; }

loader_settings() {
  # shellcheck disable=SC2016
  guest sh -c 'cat /boot/grub/custom.cfg /boot/efi/EFI/redhat/custom.cfg; grep -v "^#\|=$\|^saved_entry" /boot/grub/grubenv
    newest=$(ls /boot/vmlinuz-* | sort -V | tail -n 1); grep ^saved_entry=. /boot/grub/grubenv | grep -vF "${newest#*-}"
    ls /efi/loader/entries /boot/loader/entries | grep trial
    ls /sys/firmware/efi/efivars | grep "LoaderEntry\(Default\|OneShot\)"; true' 2>/dev/null </dev/null
}

has_usual_loader_settings() { [[ $(loader_settings) == "$usual_settings" ]]; }
keeps_its_kernel() { ! has_usual_loader_settings; }

# `stall STEP` stops for good if /run/stall-STEP exists. It runs when a kernel's install has put it first in the menu,
# when the trial's entry is written but not yet in place, and when the trial is set for the next boot.
install_stalls() {
  local program
  # shellcheck disable=SC2016
  put /usr/bin/stall 755 <<<$'#!/bin/sh\n[ ! -e "/run/stall-$1" ] || { touch /run/stalled; sleep infinity; }'
  put /etc/kernel/postinst.d/zzz-stall 755 <<<$'#!/bin/sh\nsync; stall install'
  # shellcheck disable=SC2016
  put /usr/local/bin/mv 755 <<'SCRIPT'
#!/bin/sh
case $1 in *.new) ! { echo "$1" && cat "$1"; } | grep -q host-upgrader-trial || stall entry ;; esac
exec /bin/mv "$@"
SCRIPT
  for program in grub-editenv grub2-editenv bootctl; do
    put "/usr/local/bin/$program" 755 <<SCRIPT
#!/bin/sh -e
/usr/bin/$program "\$@"
case \$* in *host-upgrader-trial*) sync; stall armed ;; esac
SCRIPT
  done
}

# cut_power_at STEP COMMAND...
cut_power_at() {
  guest touch "/run/stall-$1"
  "${@:2}" >/dev/null
  retry 600 guest test -e /run/stalled
  cut_power
}

# Only those of the broken kernel count, since Ubuntu's layout makes every boot begin with one.
panics() { [[ $(grep -a -A 1 'Kernel panic' "$run/console" | grep -acF "${kernels[0]}") == "$1" ]]; }

# offer_kernel NUMBER
offer_kernel() {
  guest cp "/root/${kernels[$1]}.deb" /srv/security/
  publish_deb security linux-image-lab $(($1 + 2)) '' "linux-image-${kernels[$1]}"
}

comes_back_on_the_old_kernel_and_halts() {
  retry 400 waits_for_its_kubelet
  runs "$old"
  report_boot
  retry 120 is_in_service
  says "kernel $1 did not stay up" admin status
}

# osbuild's menu has no way to hold its default while a kernel installs, so the power goes just before.
a_power_cut_during_the_install_boots_the_old_kernel_and_the_install_is_finished() {
  says 'ok +rollback .*boots a new kernel once' guest host-upgrader doctor
  says 'no watchdog' guest host-upgrader plan
  [[ $loader != grub-secure-boot ]] || says 'Secure boot enabled' guest journalctl --dmesg --no-pager
  [[ $loader != grub-osbuild ]] || guest mv /etc/kernel/postinst.d/{zzz,zy}-stall
  offer_kernel 0
  cut_power_at install guest systemctl --quiet enable --now host-upgrader
  runs "$old"
  # Its turn would follow at once.
  guest touch /run/stall-entry
  retry 400 waits_for_its_kubelet
  says '^$' guest dpkg --audit
  report_boot
  retry 300 says 'it went down during the install' admin status
  panics 0
}

a_power_cut_while_the_loader_is_edited_boots_the_old_kernel() {
  cut_power_at entry admin resume --retry
  runs "$old"
  panics 0
}

a_broken_initramfs_ends_on_the_old_kernel_with_no_human() {
  report_boot
  retry 600 panics 1
  comes_back_on_the_old_kernel_and_halts "${kernels[0]}"
}

a_banned_kernel_does_not_come_back_at_a_power_cut_even_after_withdraw() {
  retry 200 keeps_its_kernel
  says 'is banned, so the old one stays' guest sh -ec 'systemctl --quiet disable --now host-upgrader; host-upgrader withdraw; sync'
  cut_power
  runs "$old"
  panics 1
}

the_next_kernel_that_is_installed_ends_what_withdraw_has_left() {
  guest sh -ec "touch /boot/vmlinuz-9 && for hook in /etc/kernel/postinst.d/*host-upgrader; do [ ! -e \$hook ] || \$hook 9; done; rm /boot/vmlinuz-9"
  # On these, that install itself moves the saved entry.
  [[ ! $loader =~ bls|rhel8|osbuild ]] || guest /etc/kernel/postinst.d/zz-update-grub "${kernels[0]}"
  says '^$' guest find /etc/kernel -name '*host-upgrader*'
  [[ $(loader_settings | grep .) == "$(grep . <<<"$usual_settings")" ]]
  guest systemctl --quiet enable --now host-upgrader
  report_boot
  retry 200 keeps_its_kernel
}

resume_and_check() { admin resume && guest host-upgrader check; }

a_kernel_without_its_network_driver_is_not_booted() {
  # shellcheck disable=SC2016
  put /etc/kernel/postinst.d/zy-lose-driver 755 <<<$'#!/bin/sh\n! mkdir /root/driver 2>/dev/null || /bin/mv "/lib/modules/$1/kernel/drivers/net/virtio_net.ko" /root/driver/'
  offer_kernel 1
  resume_and_check >/dev/null
  retry 600 says "Waiting.*kernel ${kernels[1]} lacks what this boot needed: the module virtio_net" unit StatusText
  retry 120 is_in_service
  runs "$old"
}

one_whose_driver_does_not_work_goes_back_without_the_api_and_is_banned() {
  local driver=/lib/modules/${kernels[1]}/kernel/drivers/net/virtio_net.ko before
  before=$(boot_id)
  configure 'health.rollback = true' 'health.timeout = "90s"'
  # depmod lists only a real one, and systemd-boot's hook has run it without any.
  guest sh -ec "systemctl stop host-upgrader; cp /root/driver/virtio_net.ko $driver; depmod ${kernels[1]}
    echo broken >$driver; sync; systemctl start host-upgrader"
  retry 900 has_rebooted "$before"
  runs "$old"
  report_boot
  retry 300 says "halted the pool: it could not reach the API server for 1m30s after kernel ${kernels[1]}" admin status
  retry 300 is_in_service
  configure 'health.rollback = true'
  guest sh -ec "systemctl reload host-upgrader; cp /root/driver/virtio_net.ko $driver; sync"
}

a_power_cut_once_the_trial_is_set_boots_it_and_one_before_verification_boots_the_old_kernel() {
  cut_power_at armed admin resume --retry
  runs "${kernels[1]}"
  retry 200 waits_for_its_kubelet
  cut_power
  comes_back_on_the_old_kernel_and_halts "${kernels[1]}"
}

a_good_kernel_becomes_the_default_once_it_is_verified() {
  admin resume --retry >/dev/null
  retry 600 runs "${kernels[1]}"
  retry 200 waits_for_its_kubelet
  keeps_its_kernel
  report_boot
  retry 300 is_in_service
  retry 200 has_usual_loader_settings
  cut_power
  runs "${kernels[1]}"
}

a_revert_boots_the_old_kernel_and_removes_the_new_one() {
  report_boot
  # Nothing else may start, and the revert ignores it.
  echo "window.deny = ['2000-01-01..2100-01-01']" | admin policy set - >/dev/null
  retry 300 says "remove linux-image-${kernels[1]}" revert --package 'linux-image*'
  revert --package 'linux-image*' --yes >/dev/null
  retry 900 runs "$old"
  retry 200 waits_for_its_kubelet
  report_boot
  retry 300 says 'fell-back.*going back' admin history --node "node$node"
  is_in_service
  guest test ! -e "/boot/vmlinuz-${kernels[1]}"
}

# A guest with its boot loader and a mirror, that has joined the cluster. Its argument is that of build_boot_disks.
install_machine() {
  node=1 old=$(ls "$LAB_IMAGE/root/lib/modules")
  local arguments="console=ttyS0 quiet net.ifnames=0 systemd.hostname=node1 lab.address=$network.11/24"
  arguments+=" $QUICK_KERNEL audit=0"
  dpkg-deb --extract "$deb" "$run/unpacked"
  build_boot_disks "$@"
  power_on -kernel "$LAB_IMAGE/vmlinuz" -initrd "$LAB_IMAGE/initrd.img" -append "$arguments"
  guest update-tirfs -u >/dev/null 2>&1 || guest /etc/kernel/postinst.d/tiny-initramfs "$old"
  "install_$loader" "$arguments"
  install_stalls
  serve_repositories
  publish_deb security linux-image-lab 1
  publish_deb updates linux-image-lab 1
  manager=apt mirror='' use_mirror
  guest sh -c 'dpkg --install /srv/security/linux-image-lab_1_all.deb && sync' >/dev/null
  # apt keeps back a kernel whose recommended packages no source has.
  put /etc/apt/apt.conf.d/61lab <<<'APT::Install-Recommends false;'
  configure 'health.rollback = true'
  guest sync
}

check_boots() {
  local LAB_PAUSE=3 kernels old machine usual_settings
  install_machine true
  cut_power
  report_boot
  usual_settings=$(loader_settings)
  check a_power_cut_during_the_install_boots_the_old_kernel_and_the_install_is_finished
  check a_power_cut_while_the_loader_is_edited_boots_the_old_kernel
  check a_broken_initramfs_ends_on_the_old_kernel_with_no_human
  check a_banned_kernel_does_not_come_back_at_a_power_cut_even_after_withdraw
  check the_next_kernel_that_is_installed_ends_what_withdraw_has_left
  check a_kernel_without_its_network_driver_is_not_booted
  check one_whose_driver_does_not_work_goes_back_without_the_api_and_is_banned
  check a_power_cut_once_the_trial_is_set_boots_it_and_one_before_verification_boots_the_old_kernel
  check a_good_kernel_becomes_the_default_once_it_is_verified
  check a_revert_boots_the_old_kernel_and_removes_the_new_one
}

test_grub() { loader=grub check_boots; }
test_grub-secure-boot() { loader=grub-secure-boot check_boots; }
test_grub-ubuntu() { loader=grub-ubuntu check_boots; }
test_grub-rhel8() { loader=grub-rhel8 check_boots; }
test_grub-osbuild() { loader=grub-osbuild check_boots; }
test_grub-bls() { loader=grub-bls check_boots; }
test_systemd-boot() { loader=systemd-boot check_boots; }
