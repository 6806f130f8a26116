# shellcheck shell=bash disable=SC2154
# The packages as files.

checksums_match() { (cd "$packages" && sha256sum --quiet --check SHA256SUMS); }

lintian_finds_no_error() { lintian --allow-root --fail-on error "$packages"/*.deb; }

the_binary_keeps_its_relocations_read_only() {
  dpkg-deb --extract "$deb" "$run/unpacked"
  says RELRO objdump --private-headers "$run/unpacked/usr/bin/host-upgrader"
}

rpmlint_finds_no_error() { says ' 0 errors' rpmlint --config "$project/packaging/rpm/rpmlint.toml" "$packages"/*.rpm; }

the_rpm_suits_rpm_ostree() {
  local files
  files=$(rpm --dbpath "$run/rpmdb" --query --list --package "$packages"/*.x86_64.rpm)
  [[ $files == */usr/bin/host-upgrader* && $(grep -cEv '^/(etc|usr/(bin|lib|share))/' <<<"$files") == 0 ]]
}

the_tarball_holds_a_working_binary_and_its_unit() {
  mkdir "$run/tarball"
  tar -C "$run/tarball" -xf "$packages"/*-linux-x86_64.tar.gz
  says '^host-upgrader [0-9]' "$run/tarball/usr/local/bin/host-upgrader" --version
  grep -q '^ExecStart=/usr/local/bin/host-upgrader run' "$run/tarball/usr/local/lib/systemd/system/host-upgrader.service"
}

the_plugin_archive_is_the_one_that_its_manifest_names() {
  local archive
  archive=$(echo "$packages"/*-kubectl-linux-amd64.tar.gz)
  grep -A 1 "uri: .*/${archive##*/}$" "$packages/host-upgrader.yaml" | grep -q "sha256: \"$(sha256sum <"$archive" | cut -c 1-64)\""
  mkdir "$run/plugin"
  tar -C "$run/plugin" -xf "$archive" LICENSE kubectl-host_upgrader
  says '^host-upgrader [0-9]' env PATH="$run/plugin" "$LAB_TOOLS/kubectl" host-upgrader --version
}

test_artifacts() {
  check checksums_match
  check lintian_finds_no_error
  check the_binary_keeps_its_relocations_read_only
  check rpmlint_finds_no_error
  check the_rpm_suits_rpm_ostree
  check the_plugin_archive_is_the_one_that_its_manifest_names
  check the_tarball_holds_a_working_binary_and_its_unit
}
