# shellcheck shell=bash disable=SC2154
# Installs a boot loader in a QEMU guest. Each function is given the kernel's command line.

install_grub() {
  printf '%s\n' GRUB_TIMEOUT=0 GRUB_DEFAULT=0 GRUB_TERMINAL=console "GRUB_CMDLINE_LINUX='$1'" | put /etc/default/grub
  put /boot/grub/custom.cfg <<<'set an_admins_own=line'
  guest sh -ec 'grub-install --target=i386-pc /dev/vdb && update-grub' 2>"$run/install.log" || { cat "$run/install.log" >&2 && return 1; }
}

install_systemd-boot() {
  put /etc/kernel/cmdline <<<"root=/dev/vda rw $1"
  guest sh -ec "busybox mkdosfs /dev/vdb1; mkdir -p /efi; echo '/dev/vdb1 /efi vfat defaults 0 0' >>/etc/fstab; mount /efi
    bootctl install 2>/dev/null; /etc/kernel/postinst.d/zz-systemd-boot $old /boot/vmlinuz-$old" >/dev/null
}

# Debian 12's GRUB cannot read BLS entries, and sid's can. Prints the package.
fetch_new_grub() {
  local directory options
  directory=$("$here/image.sh" sid)/grub
  if ! compgen -G "$directory/*.deb" >/dev/null; then
    mkdir -p "$directory/lists/partial"
    # shellcheck disable=SC2016
    apt-get indextargets --format 'deb $(REPO_URI) sid main' 'Origin: Debian' 'Codename: bookworm' | sort -u | sed -n 1p >"$directory/sid.list"
    options=(-qq -o "Dir::Etc::SourceList=$directory/sid.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$directory/lists"
      -o "Dir::Cache=$directory" -o Acquire::Check-Valid-Until=false -o APT::Sandbox::User=root)
    (cd "$directory" && apt-get "${options[@]}" update && apt-get "${options[@]}" download grub-pc-bin/sid) >&2
  fi
  echo "$directory"/*.deb
}

# Laid out as on RHEL: /boot/grub2, programs named grub2-*, and an entry for each kernel, which becomes the saved default.
install_grub-bls() {
  dpkg-deb --fsys-tarfile "$LAB_NEW_GRUB" | guest tar -C /opt -x ./usr/lib/grub/i386-pc
  put /etc/kernel/postinst.d/zz-update-grub 755 <<SCRIPT
#!/bin/sh -e
printf '%s\n' "title Linux \$1" "version \$1" "linux /boot/vmlinuz-\$1" "initrd /boot/initrd.img-\$1" "options root=/dev/vda rw $1" \
  >"/boot/loader/entries/f00d-\$1.conf"
grub2-editenv /boot/grub2/grubenv set "saved_entry=f00d-\$1"
SCRIPT
  guest sh -ec "grub-install --directory /opt/usr/lib/grub/i386-pc /dev/vdb 2>/dev/null
    mv /boot/grub /boot/grub2; ln -s grub2 /boot/grub; mkdir -p /boot/loader/entries
    for name in editenv probe; do ln -s \$(command -v grub-\$name) /usr/bin/grub2-\$name; done
    /etc/kernel/postinst.d/zz-update-grub $old"
  put /boot/grub2/custom.cfg <<<'set an_admins_own=line'
  put /boot/grub2/grub.cfg <<'MENU'
load_env
set timeout=0
set default="${saved_entry}"
if [ -n "${next_entry}" ]; then
  set default="${next_entry}"
  set boot_once=true
  set next_entry=
  save_env next_entry
fi
insmod blsuki
blscfg --path "(${root})/boot/loader/entries"
source "${prefix}/custom.cfg"
MENU
}
