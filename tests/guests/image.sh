#!/usr/bin/env bash
# image.sh [bookworm|selinux|bullseye|sid]: builds a Debian root for guests to boot from, once, and prints its directory.
set -euo pipefail

name=${1:-bookworm}
suite=${name/selinux/bookworm}
packages=systemd-sysv,dbus,iproute2,procps,openssh-server,tzdata,curl,jq,busybox-static,rpm,createrepo-c
if [[ $suite == sid ]]; then
  packages+=,apt-utils,dnf5,ostree,ostree-boot,bubblewrap,skopeo,docker-registry
elif [[ $suite == bullseye ]]; then
  packages+=,apt-utils,unattended-upgrades,needrestart
else
  packages+=,udev,kmod,iptables,man-db,unattended-upgrades,needrestart,apt-utils,dnf,dnf-plugins-core
  packages+=,linux-image-cloud-amd64,tiny-initramfs,containerd,runc,containernetworking-plugins
fi
[[ $name != selinux ]] || packages+=,selinux-policy-default,policycoreutils
image=${XDG_CACHE_HOME:-$HOME/.cache}/host-upgrader/$name-$(sha256sum <"$0" | cut -c 1-12)
root=$image/root
echo "$image"
[[ ! -e $image/done ]] || exit 0
exec >&2

put() { install -D -m "${2:-644}" /dev/stdin "$root$1"; }

echo "Building the guest image $name"
rm -rf --one-file-system "${image%-*}"-*
mkdir -p "$image"
ssh-keygen -q -t ed25519 -N '' -C lab -f "$image/key"
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sort -u | sed -n 1p)
unshare --mount mmdebstrap --quiet --variant=apt --include="$packages" --aptopt='Acquire::Check-Valid-Until "false"' \
  --dpkgopt='path-exclude=/usr/share/locale/*' "$suite" "$root" ${mirror:+"deb $mirror $suite main"}

# No identity, name server or package source is baked in.
rm -f "$root"/etc/{hostname,resolv.conf,apt/sources.list} "$root/var/lib/dbus/machine-id"
put /etc/resolv.conf </dev/null
put /etc/machine-id </dev/null
put /etc/hosts <<<'127.0.0.1 localhost'
put /etc/fstab <<<'/dev/vda / ext4 rw,noatime 0 0'
put /etc/rpm/macros <<<'%_dbpath /var/lib/rpm'
put /root/.ssh/authorized_keys 600 <"$image/key.pub"
put /etc/modules-load.d/lab.conf <<<$'overlay\nbridge\nveth'
mkdir -p "$root/var/log/journal"
put /etc/systemd/system/lab-network.service <<'UNIT'
[Unit]
Before=network.target
Wants=network.target
ConditionKernelCommandLine=lab.address
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -ec 'ip address add $$(grep -oP "lab.address=\\K[^ ]+" /proc/cmdline) dev eth0; ip link set eth0 up'
[Install]
WantedBy=multi-user.target
UNIT
systemctl --quiet --root="$root" enable lab-network.service
systemctl --quiet --root="$root" mask apt-daily.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service \
  fstrim.timer man-db.timer getty@tty1.service getty-static.service serial-getty@ttyS0.service
if [[ $suite != bookworm ]]; then
  [[ $suite != sid ]] || systemctl --quiet --root="$root" disable docker-registry.service
  touch "$image/done"
  exit
fi
systemctl --quiet --root="$root" disable containerd.service

# Just enough to reach the root disk, since the kernel has virtio as modules.
initrd=$image/initrd
mkdir -p "$initrd"/{bin,dev,new}
cp "$root/bin/busybox" "$initrd/bin/"
cp "$root"/boot/vmlinuz-* "$image/vmlinuz"
{
  echo '#!/bin/busybox sh'
  chroot "$root" modprobe -S "$(ls "$root/lib/modules")" --all --show-depends virtio_pci virtio_blk virtio_net |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
    cp "$root$module" "$initrd/"
    echo "/bin/busybox insmod /${module##*/}"
  done
  printf '/bin/busybox %s\n' 'mount -t devtmpfs dev /dev' 'mount -t ext4 -o rw,noatime /dev/vda /new' 'mount -o move /dev /new/dev'
  echo 'exec /bin/busybox switch_root /new /sbin/init'
} | install -m 755 /dev/stdin "$initrd/init"
(cd "$initrd" && find . | bin/busybox cpio -o -H newc 2>/dev/null) >"$image/initrd.img"
touch "$image/done"
