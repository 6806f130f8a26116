#!/usr/bin/env bash
# Makes a tiny release, publishes it and prints its checksum or digest. Its /usr is hidden by the guest's own at boot.
#   REPO, VERSION, BUILT (seconds), OS_RELEASE   required
#   FLAW                  no-true, failing-true or config-clash
#   IMAGE                 where to push it; without it, it is the head of the ref os/stable
#   LABEL, ANNOTATION     KEY=VALUE for the image
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree

mkdir -p "$tree"/{boot,dev,proc,root,run,sys,sysroot,tmp,var,usr/{bin,sbin,lib64,share,lib/modules/1}}
for link in bin sbin lib lib64; do ln -s "usr/$link" "$tree/$link"; done
ln -s sysroot/ostree "$tree/ostree"
cp -a /etc "$tree/usr/etc"
cp -a /var/lib/rpm "$tree/usr/share/rpm"
cp /usr/bin/busybox "$tree/usr/bin/"
ln -s busybox "$tree/usr/bin/sh"
echo "$VERSION" | tee "$tree"/usr/lib/modules/1/{vmlinuz,initramfs.img} >/dev/null
rm "$tree/usr/etc/os-release"
printf '%s\nPRETTY_NAME=Lab\nVERSION=%s\n' "$OS_RELEASE" "$VERSION" | tee "$tree"/usr/{etc,lib}/os-release >/dev/null
case ${FLAW:-} in
  no-true) ;;
  failing-true) printf '#!/usr/bin/sh\nexit 1\n' | install -m 755 /dev/stdin "$tree/usr/bin/true" ;;
  *) ln -s busybox "$tree/usr/bin/true" ;;
esac
# Every guest has a file of this name.
[[ ${FLAW:-} != config-clash ]] || mkdir "$tree/usr/etc/clash"

[[ -d $REPO ]] || ostree --repo="$REPO" init --mode=archive
commit=$(ostree --repo="$REPO" commit --branch="${IMAGE:+image/}os/stable" --tree="dir=$tree" --bootable --no-xattrs \
  --timestamp="@$BUILT" --add-metadata-string="version=$VERSION" --fsync=false)
if [[ -z ${IMAGE:-} ]]; then
  echo "$commit"
  exit
fi

image=$work/image
ostree container encapsulate --repo="$REPO" ${LABEL:+--label="$LABEL"} "$commit" "oci:$image:lab" >&2
manifest=$image/blobs/sha256/$(jq -r '.manifests[0].digest[7:]' "$image/index.json")
jq -c --arg pair "${ANNOTATION:-lab=yes}" '($pair / "=") as [$key, $value] | .annotations = {($key): $value}' "$manifest" >"$work/manifest"
digest=$(sha256sum <"$work/manifest" | cut -c 1-64)
cp "$work/manifest" "$image/blobs/sha256/$digest"
jq --arg digest "sha256:$digest" --argjson size "$(stat -c %s "$work/manifest")" \
  '.manifests[0] += {$digest, $size}' "$image/index.json" >"$work/index"
mv "$work/index" "$image/index.json"
skopeo copy --quiet --preserve-digests --dest-tls-verify=false "oci:$image:lab" "docker://$IMAGE"
echo "sha256:$digest"
