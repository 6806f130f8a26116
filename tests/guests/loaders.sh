# shellcheck shell=bash disable=SC2154
# Installs a boot loader in a QEMU guest. Each function is given the kernel's command line.

# install_grub ARGUMENTS [GRUB_INSTALL_OPTION...]
install_grub() {
  local options=${*:2}
  printf '%s\n' GRUB_TIMEOUT=0 GRUB_DEFAULT=0 GRUB_TERMINAL=console "GRUB_CMDLINE_LINUX='$1'" | put /etc/default/grub
  put /boot/grub/custom.cfg <<<'set an_admins_own=line'
  guest sh -ec "grub-install ${options:---target=i386-pc /dev/vdb} && update-grub" 2>"$run/install.log" ||
    { cat "$run/install.log" >&2 && return 1; }
}

mount_esp() { guest sh -ec "busybox mkdosfs /dev/vdb1; mkdir -p $1; echo '/dev/vdb1 $1 vfat defaults 0 0' >>/etc/fstab; mount $1"; }

# Debian's signed shim and GRUB. Its first boot has no UEFI, so the firmware finds them as on a removable disk.
install_grub-secure-boot() {
  mount_esp /boot/efi
  install_grub "$1" --target=x86_64-efi --uefi-secure-boot --removable --no-nvram
}

# As on Ubuntu's cloud images: each entry first tries its kernel without the initrd, and adds that at the boot after a panic.
install_grub-ubuntu() {
  put /usr/local/lib/initrdless.awk <<'PROGRAM'
/^if \[ "\$\{next_entry\}" \]/ {
  print "set partuuid=lab"
  print "function initrdfail { if [ -n \"$have_grubenv\" -a -n \"$partuuid\" ]; then"
  print "  if [ -z \"$initrdfail\" ]; then set initrdfail=1; fi; save_env initrdfail; fi; }"
}
$1 == "linux" { kernel = $0; next }
$1 == "initrd" {
  print "\tif [ \"$initrdfail\" = 1 ]; then\n" kernel "\n" $0 "\n\telse\n" kernel " panic=-1\n\tfi\n\tinitrdfail"
  next
}
{ print }
PROGRAM
  put /usr/sbin/update-grub 755 <<'SCRIPT'
#!/bin/sh -e
grub-mkconfig | awk -f /usr/local/lib/initrdless.awk >/boot/grub/grub.cfg.new
/bin/mv /boot/grub/grub.cfg.new /boot/grub/grub.cfg
SCRIPT
  printf '[Service]\nType=oneshot\nExecStart=/usr/bin/grub-editenv /boot/grub/grubenv unset initrdfail\n[Install]\nWantedBy=multi-user.target\n' |
    put /etc/systemd/system/initrd-fallback.service
  guest systemctl --quiet enable initrd-fallback
  install_grub "$1"
}

install_systemd-boot() {
  put /etc/kernel/cmdline <<<"root=/dev/vda rw $1"
  mount_esp /efi
  guest sh -ec "bootctl install 2>/dev/null; /etc/kernel/postinst.d/zz-systemd-boot $old /boot/vmlinuz-$old" >/dev/null
}

# Debian 12's GRUB cannot read BLS entries, and sid's can. Prints the directory of its packages.
fetch_new_grub() {
  local directory options
  directory=$("$here/image.sh" sid)/grub
  if ! compgen -G "$directory/grub-efi*.deb" >/dev/null; then
    mkdir -p "$directory/lists/partial"
    # shellcheck disable=SC2016
    apt-get indextargets --format 'deb $(REPO_URI) sid main' 'Origin: Debian' 'Codename: bookworm' | sort -u | sed -n 1p >"$directory/sid.list"
    options=(-qq -o "Dir::Etc::SourceList=$directory/sid.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$directory/lists"
      -o "Dir::Cache=$directory" -o Acquire::Check-Valid-Until=false -o APT::Sandbox::User=root)
    (cd "$directory" && apt-get "${options[@]}" update && apt-get "${options[@]}" download grub-{pc,efi-amd64}-bin/sid) >&2
  fi
  echo "$directory"
}

unpack_new_grub() { dpkg-deb --fsys-tarfile "$LAB_NEW_GRUB"/"$1"_*.deb | guest tar -C /opt -x ./usr/lib/grub; }

# As on RHEL: /boot/grub2, programs named grub2-*, and an entry for each kernel, which becomes the saved default.
use_entry_files() {
  put /etc/kernel/postinst.d/zz-update-grub 755 <<SCRIPT
#!/bin/sh -e
printf '%s\n' "title Linux \$1" "version \$1" "linux /boot/vmlinuz-\$1" "initrd /boot/initrd.img-\$1" "options root=/dev/vda rw $1" \
  >"/boot/loader/entries/f00d-\$1.conf"
grub2-editenv "\$(realpath /boot/grub2/grubenv)" set "saved_entry=f00d-\$1"
SCRIPT
  # shellcheck disable=SC2016
  put /etc/kernel/postrm.d/zz-update-grub 755 <<<$'#!/bin/sh\nrm -f "/boot/loader/entries/f00d-$1.conf"'
  guest sh -ec "ln -s grub2 /boot/grub; mkdir -p /boot/loader/entries
    for name in editenv probe; do ln -s \$(command -v grub-\$name) /usr/bin/grub2-\$name; done
    /etc/kernel/postinst.d/zz-update-grub $old"
}

# menu_of_entry_files [LAST_LINE]. Red Hat's own GRUB finds the entries by itself.
menu_of_entry_files() {
  cat <<'MENU'
load_env
set timeout=0
if [ -n "${next_entry}" ]; then
  set default="${next_entry}"
  set boot_once=true
  set next_entry=
  save_env next_entry
else
  set default="${saved_entry}"
fi
search --no-floppy --set=root --file /etc/fstab
set boot=${root}
function load_video { true; }
MENU
  # shellcheck disable=SC2016
  if [[ $loader != grub-bls && -n ${LAB_RED_HAT_GRUB:-} ]]; then echo blscfg; else echo $'insmod blsuki\nblscfg --path "(${root})/boot/loader/entries"'; fi
  echo "${1:-}"
}

# shellcheck disable=SC2016
install_grub-bls() {
  unpack_new_grub grub-pc-bin
  guest sh -ec 'grub-install --directory /opt/usr/lib/grub/i386-pc /dev/vdb 2>/dev/null; mv /boot/grub /boot/grub2'
  use_entry_files "$1"
  put /boot/grub2/custom.cfg <<<'set an_admins_own=line'
  menu_of_entry_files 'source "${prefix}/custom.cfg"' | put /boot/grub2/grub.cfg
}

# The menu and grubenv are on the EFI partition, and the menu in /boot/grub2 is never read.
# LAB_RED_HAT_GRUB names an EFI image of Red Hat's own GRUB with the prefix /EFI/redhat, to use in place of Debian's.
install_grub_on_esp() {
  mount_esp /boot/efi
  guest mkdir -p /boot/efi/EFI/{BOOT,redhat} /boot/grub2
  if [[ -n ${LAB_RED_HAT_GRUB:-} ]]; then
    guest tee /boot/efi/EFI/BOOT/BOOTX64.EFI <"$LAB_RED_HAT_GRUB" >/dev/null
  else
    unpack_new_grub grub-efi-amd64-bin
    guest grub-mkimage -d /opt/usr/lib/grub/x86_64-efi -O x86_64-efi -p /EFI/redhat -o /boot/efi/EFI/BOOT/BOOTX64.EFI \
      normal part_gpt fat ext2 search loadenv test true configfile linux gzio blsuki all_video
  fi
  guest sh -ec 'grub-editenv /boot/efi/EFI/redhat/grubenv create; ln -s ../efi/EFI/redhat/grubenv /boot/grub2/grubenv
    ln -s ../boot/efi/EFI/redhat/grub.cfg /etc/grub2-efi.cfg; ln -s ../boot/grub2/grub.cfg /etc/grub2.cfg'
  use_entry_files "$1"
  menu_of_entry_files "${2:-}" | guest tee /boot/efi/EFI/redhat/grub.cfg /boot/grub2/grub.cfg >/dev/null
}

# shellcheck disable=SC2016
install_grub-rhel8() { install_grub_on_esp "$1" 'if [ -f ${prefix}/custom.cfg ]; then source ${prefix}/custom.cfg; fi'; }
install_grub-osbuild() { install_grub_on_esp "$1"; }
