# shellcheck shell=bash disable=SC2154,SC2034
# health.rollback on real boots: QEMU, GRUB or systemd-boot, and Debian's kernels. The loader is installed by the guest.

# The two newest that the mirror has.
fetch_boot_extras() {
  need qemu-system-x86_64:qemu-system-x86 mke2fs:e2fsprogs sfdisk:fdisk >&2
  [[ -e /usr/share/OVMF/OVMF_CODE.fd ]] || need ovmf:ovmf >&2
  local kernels
  mapfile -t kernels < <(apt-cache pkgnames linux-image-6.1.0- | grep -- '-cloud-amd64$' | sort -V | tail -n 2)
  "$here/extras.sh" "$("$here/image.sh")" grub2-common grub-pc-bin systemd-boot "${kernels[@]}"
}

# With only the modules that this machine needs, since an emulated dpkg is slow. The first has a broken initramfs.
pack_kernels() {
  local file tree release
  kernels=()
  for file in $(printf '%s\n' "$LAB_BOOT_EXTRAS"/linux-image-6*.deb | sort -V); do
    tree=$run/kernel${#kernels[@]}
    dpkg-deb --raw-extract "$file" "$tree"
    release=$(ls "$tree/lib/modules")
    find "$tree/lib/modules" -name '*.ko*' | grep -Ev 'virtio|failover|fat|nls_|efivar' | xargs rm
    if ((${#kernels[@]} == 0)); then
      # shellcheck disable=SC2016
      printf '#!/bin/sh\n[ "$1" != %s ] || echo broken >"/boot/initrd.img-$1"\n' "$release" |
        install -D -m 755 /dev/stdin "$tree/etc/kernel/postinst.d/zy-break"
    fi
    dpkg-deb -Znone --build "$tree" "$1/root/$release.deb" >/dev/null
    kernels+=("$release")
  done
}

build_boot_disks() {
  local root=$run/root file
  mkdir -p "$run"/{root,upper,work}
  mount -t overlay overlay -o "lowerdir=$LAB_IMAGE/root,upperdir=$run/upper,workdir=$run/work" "$root"
  for file in "$LAB_BOOT_EXTRAS"/*.deb; do
    [[ $file == */linux-image-* ]] || dpkg-deb --fsys-tarfile "$file" | tar -C "$root" -x --keep-directory-symlink
  done
  pack_kernels "$root"
  printf '[Service]\nExecStartPre=/sbin/modprobe virtio_net\n' | install -D -m 644 /dev/stdin "$root/etc/systemd/system/lab-network.service.d/module.conf"
  systemctl --quiet --root="$root" mask unattended-upgrades
  rm "$root/usr/sbin/needrestart" "$root"/etc/apt/apt.conf.d/*needrestart*
  mke2fs -q -t ext4 -d "$root" "$run/root.raw" 4G >/dev/null
  umount "$root"
  truncate --size 256M "$run/loader.raw"
  if [[ $loader == grub* ]]; then echo ',,L,*'; else printf 'label: gpt\n,,U\n'; fi | sfdisk --quiet "$run/loader.raw"
  cp /usr/share/OVMF/OVMF_VARS.fd "$run/variables.fd"
  ip tuntap add tap0 mode tap
  ip link set tap0 master bridge0 up
}

# power_on [ARGUMENT...]
power_on() {
  local firmware=()
  [[ $loader == grub* ]] || firmware=(-drive 'if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE.fd'
    -drive "if=pflash,format=raw,file=$run/variables.fd")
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
  guest sh -c 'cat /boot/grub/custom.cfg; grep -v "^#\|=$\|^saved_entry" /boot/grub/grubenv; ls /efi/loader/entries /boot/loader/entries | grep trial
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

panics() { [[ $(grep -c 'Kernel panic' "$run/console") == "$1" ]]; }

# offer_kernel NUMBER
offer_kernel() {
  guest mv "/root/${kernels[$1]}.deb" /srv/security/
  publish_deb security linux-image-lab $(($1 + 2)) '' "linux-image-${kernels[$1]}"
}

comes_back_on_the_old_kernel_and_halts() {
  retry 400 waits_for_its_kubelet
  runs "$old"
  report_boot
  retry 120 is_in_service
  says "kernel $1 did not stay up" admin status
}

a_power_cut_during_the_install_boots_the_old_kernel() {
  says 'ok +rollback .*boots a new kernel once' guest host-upgrader doctor
  says 'no watchdog' guest host-upgrader plan
  offer_kernel 0
  cut_power_at install guest systemctl --quiet enable --now host-upgrader
  runs "$old"
  report_boot
  retry 300 is_in_service
  retry 200 says 'half installed' unit StatusText
  panics 0
}

repair_and_retry() {
  guest dpkg --configure -a
  admin resume --retry
  guest host-upgrader check
}

a_power_cut_while_the_loader_is_edited_boots_the_old_kernel() {
  cut_power_at entry repair_and_retry
  runs "$old"
  panics 0
}

a_broken_initramfs_ends_on_the_old_kernel_with_no_human() {
  report_boot
  retry 600 panics 1
  comes_back_on_the_old_kernel_and_halts "${kernels[0]}"
}

a_banned_kernel_does_not_come_back_at_a_power_cut() {
  cut_power
  runs "$old"
  panics 1
  report_boot
}

withdraw_leaves_the_loader_as_it_was() {
  keeps_its_kernel
  guest sh -ec 'systemctl stop host-upgrader; host-upgrader withdraw' >/dev/null
  has_usual_loader_settings
  guest systemctl start host-upgrader
  retry 200 keeps_its_kernel
}

resume_and_check() { admin resume && guest host-upgrader check; }

a_power_cut_once_the_trial_is_set_boots_it_and_one_before_verification_boots_the_old_kernel() {
  offer_kernel 1
  cut_power_at armed resume_and_check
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

check_boots() {
  local LAB_PAUSE=3 kernels old machine usual_settings
  node=1 old=$(ls "$LAB_IMAGE/root/lib/modules")
  local arguments="console=ttyS0 quiet net.ifnames=0 systemd.hostname=node1 lab.address=$network.11/24"
  arguments+=' norandmaps nokaslr init_on_alloc=0 audit=0 mitigations=off no_timer_check tsc=reliable cryptomgr.notests'
  dpkg-deb --extract "$deb" "$run/unpacked"
  build_boot_disks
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
  cut_power
  report_boot
  usual_settings=$(loader_settings)
  check a_power_cut_during_the_install_boots_the_old_kernel
  check a_power_cut_while_the_loader_is_edited_boots_the_old_kernel
  check a_broken_initramfs_ends_on_the_old_kernel_with_no_human
  check a_banned_kernel_does_not_come_back_at_a_power_cut
  check withdraw_leaves_the_loader_as_it_was
  check a_power_cut_once_the_trial_is_set_boots_it_and_one_before_verification_boots_the_old_kernel
  check a_good_kernel_becomes_the_default_once_it_is_verified
}

test_grub() { loader=grub check_boots; }
test_grub-bls() { loader=grub-bls check_boots; }
test_systemd-boot() { loader=systemd-boot check_boots; }
