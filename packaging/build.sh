#!/usr/bin/env bash
# Writes a .deb, an .rpm, a sysext image, a tarball and the kubectl plugin's archive for each of ARCHITECTURES, with a krew
# manifest and two repositories, to target/packages/. RELEASE_URL is where they will be served from.
# `windows` in ARCHITECTURES stands for the plugin alone.
set -euo pipefail
cd "$(dirname "$0")/.."
. packaging/tools.sh
. packaging/toolchain.sh

need dpkg-deb:dpkg rpmbuild:rpm:rpm-build mksquashfs:squashfs-tools objdump:binutils python3:python3
zig=${XDG_CACHE_HOME:-$HOME/.cache}/host-upgrader/zig
if [[ ! -x $zig/bin/cargo-zigbuild ]]; then
  python3 -c 'import ensurepip' 2>/dev/null || need ensurepip:python3-venv:python3-pip
  python3 -m venv "$zig"
  "$zig/bin/pip" install --quiet cargo-zigbuild==0.24.1 ziglang==0.17.1
fi

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
summary='Upgrades and reboots Kubernetes nodes safely, one at a time'
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
out=$PWD/target/packages
release_url=${RELEASE_URL:-https://example.com/host-upgrader/v$version}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
rm -rf "$out"
mkdir -p "$out"

# compile ARCHITECTURE CARGO_DIRECTORY. Not static: a static glibc loads the host's name service modules, and crashes on those of another version.
compile() {
  local newest
  # The date is for the packages. Here it would only rebuild the C libraries at every commit.
  # Random numbers come from the kernel, as the kubelet's do. Timing the CPU for a seed would add 60 ms to every start.
  # The outliner shares repeated runs of instructions, which saves 3% of the file. For Arm it is on by default.
  PATH=$2:$zig/bin:$PATH env -u SOURCE_DATE_EPOCH AWS_LC_SYS_NO_JITTER_ENTROPY=1 CARGO_TARGET_DIR="$(built_in "$1")" \
    cargo-zigbuild rustc --locked --release --target "$1-unknown-linux-gnu.2.17" --bin host-upgrader -- \
    -Cllvm-args=-enable-machine-outliner=always "-Clink-arg=-Wl,-T,$PWD/packaging/cold.ld"
  newest=$(objdump -p "$(binary "$1")" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
  [[ $(printf '%s\n' "$newest" GLIBC_2.17 | sort -V | tail -n 1) == GLIBC_2.17 ]] || { echo "It needs $newest" >&2 && exit 1; }
}

# compile_for_windows CARGO_DIRECTORY
compile_for_windows() {
  local settings=(AWS_LC_SYS_PREBUILT_NASM=1 AWS_LC_SYS_NO_JITTER_ENTROPY=1)
  [[ -d $1/../lib/rustlib/$WINDOWS ]] || settings+=(RUSTC_BOOTSTRAP=1 'CARGO_UNSTABLE_BUILD_STD=std,panic_abort')
  PATH=$1:$zig/bin:$PATH env -u SOURCE_DATE_EPOCH "${settings[@]}" CARGO_TARGET_DIR="$(built_in windows)" \
    cargo-zigbuild zigbuild --locked --release --target "$WINDOWS" --bin host-upgrader
}

# Two compilers would keep replacing each other's work.
built_in() { if [[ $1 == "$(uname -m)" ]]; then echo "$PWD/target"; else echo "$PWD/target/foreign"; fi; }
binary() { echo "$(built_in "$1")/$1-unknown-linux-gnu/release/host-upgrader"; }

# stage NAME PREFIX: a fresh tree in $tree, for $arch.
stage() {
  tree=$work/$1-$arch
  DESTDIR=$tree PREFIX=$2 GENERATOR=$(binary "$(uname -m)") packaging/install.sh "$(binary "$arch")"
}

fill() {
  sed -e "s/@VERSION@/$version/; s/@SUMMARY@/$summary/; s/@ARCH@/${2:-}/; s/@SIZE@/$(du -sk "$tree" | cut -f 1)/" \
    -e "s/@DATE@/$(LC_ALL=C date -u -R -d "@$SOURCE_DATE_EPOCH")/; s/@DAY@/$(LC_ALL=C date -u -d "@$SOURCE_DATE_EPOCH" '+%a %b %d %Y')/" "$1"
}

compress_manuals() {
  find "$tree/usr/share/man" -type f -exec gzip -9n {} +
  rm "$tree/usr/share/man/man8/kubectl-host_upgrader.8"
  ln -s host-upgrader.8.gz "$tree/usr/share/man/man8/kubectl-host_upgrader.8.gz"
}

deb() {
  local script doc
  stage deb /usr
  compress_manuals
  mv "$tree/usr/share/zsh/site-functions" "$tree/usr/share/zsh/vendor-completions"
  doc=$tree/usr/share/doc/host-upgrader
  install -D -m 644 -t "$doc" packaging/deb/copyright
  fill packaging/deb/changelog | gzip -9n >"$doc/changelog.gz"
  mkdir "$tree/DEBIAN"
  fill packaging/deb/control "$1" >"$tree/DEBIAN/control"
  echo /etc/host-upgrader.toml >"$tree/DEBIAN/conffiles"
  (cd "$tree" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
  for script in postinst prerm postrm; do install -m 755 "packaging/deb/$script.sh" "$tree/DEBIAN/$script"; done
  dpkg-deb --root-owner-group -Zxz --build "$tree" "$out/host-upgrader_${version}_$1.deb" >/dev/null
}

rpm() {
  stage rpm /usr
  compress_manuals
  install -D -m 644 -t "$tree/usr/share/licenses/host-upgrader" LICENSE
  fill packaging/rpm/host-upgrader.spec >"$work/host-upgrader.spec"
  rpmbuild --quiet -bb --target "$arch" --define "_topdir $work/rpmbuild" --define "_dbpath $work/rpmdb" --define "tree $tree" \
    "$work/host-upgrader.spec"
  mv "$work/rpmbuild/RPMS/$arch"/*.rpm "$out"
}

# SYSEXT_LEVEL in place of a VERSION_ID, which would drop the extension at the next update of the system.
sysext() {
  stage sysext /usr
  rm -r "${tree:?}/etc"
  printf '%s\n' ID=_any SYSEXT_LEVEL=1.0 "ARCHITECTURE=$1" EXTENSION_RELOAD_MANAGER=1 |
    install -D -m 644 /dev/stdin "$tree/usr/lib/extension-release.d/extension-release.host-upgrader"
  install -D -m 644 -t "$tree/usr/lib/systemd/system/multi-user.target.d" packaging/sysext/10-host-upgrader.conf
  install -D -m 644 -t "$tree/usr/lib/systemd/system" packaging/sysext/host-upgrader-sysext.service
  mksquashfs "$tree" "$out/host-upgrader-$version-$1.raw" -all-root -no-xattrs -quiet -no-progress
}

tarball() {
  stage tar /usr/local
  # Unpacking it over / must not replace a configuration.
  rm -r "${tree:?}/etc"
  install -D -m 644 -t "$tree/usr/local/share/licenses/host-upgrader" LICENSE
  (cd "$tree" && find usr ! -type d | sort | tar --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" -T - -c) |
    gzip -9n >"$out/host-upgrader-$version-linux-$arch.tar.gz"
}

# plugin SYSTEM ARCHITECTURE BINARY [SUFFIX]
plugin() {
  local archive=host-upgrader-$version-kubectl-$1-$2.tar.gz program=kubectl-host_upgrader${4:-}
  install -D -m 755 "$3" "$work/plugin/$program"
  install -m 644 LICENSE "$work/plugin"
  tar -C "$work/plugin" --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" -c LICENSE "$program" | gzip -9n >"$out/$archive"
  [[ -e $out/host-upgrader.yaml ]] || fill packaging/krew.yaml | sed "s|@URL@|$release_url|" >"$out/host-upgrader.yaml"
  cat >>"$out/host-upgrader.yaml" <<YAML
  - selector: {matchLabels: {os: $1, arch: $2}}
    uri: $release_url/$archive
    sha256: "$(sha256sum <"$out/$archive" | cut -c 1-64)"
    bin: $program
YAML
}

architectures=() windows=
for arch in ${ARCHITECTURES:-x86_64 aarch64 windows}; do
  if [[ $arch == windows ]]; then
    if rust=$(rust_for "$WINDOWS"); then
      compile_for_windows "$rust"
      windows=$(built_in windows)/$WINDOWS/release/host-upgrader.exe
    else
      echo "No plugin for Windows: \`rustup target add $WINDOWS\` adds it"
    fi
  elif rust=$(rust_for "$arch-unknown-linux-gnu"); then
    compile "$arch" "$rust"
    architectures+=("$arch")
  else
    echo "No packages for $arch: \`rustup target add $arch-unknown-linux-gnu\` adds them"
  fi
done
for arch in "${architectures[@]}"; do
  if [[ $arch == x86_64 ]]; then names=(amd64 x86-64); else names=(arm64 arm64); fi
  deb "${names[0]}"
  rpm
  sysext "${names[1]}"
  tarball
  plugin linux "${names[0]}" "$(binary "$arch")"
done
[[ -z $windows ]] || plugin windows amd64 "$windows" .exe
packaging/repositories.sh "$out"
(cd "$out" && sha256sum host-upgrader* >SHA256SUMS && ls -1)
