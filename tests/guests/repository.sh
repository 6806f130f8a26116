#!/usr/bin/env bash
# Runs in a guest: builds an empty package and publishes it under /srv.
#   repository deb SUITE NAME VERSION [POSTINST] [DEPENDS]
#   repository rpm security|bugfix NAME VERSION [REQUIRES] [OBSOLETES]
set -euo pipefail
work=$(mktemp -d)
chmod 755 "$work"

if [[ $1 == deb ]]; then
  mkdir -p "$work/DEBIAN" "/srv/$2"
  printf '%s\n' "Package: $3" "Version: $4" 'Architecture: all' 'Maintainer: Lab' 'Description: Lab' ${6:+"Depends: $6"} >"$work/DEBIAN/control"
  printf '#!/bin/sh\n%s\n' "${5:-}" | install -m 755 /dev/stdin "$work/DEBIAN/postinst"
  dpkg-deb --build "$work" "/srv/$2/$3_$4_all.deb" >/dev/null
  cd "/srv/$2"
  apt-ftparchive packages . >Packages 2>/dev/null
  rm -f Release
  apt-ftparchive -o APT::FTPArchive::Release::Origin=Lab -o "APT::FTPArchive::Release::Label=Lab-$2" \
    -o "APT::FTPArchive::Release::Suite=$2" release . >"$work/Release"
  mv "$work/Release" Release
else
  printf '%s\n' "Name: $3" "Version: $4" 'Release: 1' 'Summary: Lab' 'License: MIT' 'BuildArch: noarch' ${5:+"Requires: $5"} \
    ${6:+"Obsoletes: $6"} '%description' 'Lab' '%files' >"$work/spec"
  rpmbuild --quiet -bb --define "_topdir $work" --define "_buildhost lab" "$work/spec"
  mkdir -p /srv/rpm
  cd /srv/rpm
  mv "$work"/RPMS/noarch/*.rpm .
  echo "<update type='$2'><id>LAB-$3-$4</id><pkglist><collection><package name='$3' epoch='0' version='$4' release='1' arch='noarch'/>" \
    '</collection></pkglist></update>' >>advisories
  echo "<updates>$(cat advisories)</updates>" >"$work/updateinfo.xml"
  createrepo_c --quiet .
  modifyrepo_c "$work/updateinfo.xml" repodata
fi
