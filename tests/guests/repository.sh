#!/usr/bin/env bash
# Runs in a guest: builds a small package and publishes it under /srv.
#   repository deb SUITE NAME VERSION [POSTINST] [DEPENDS]
#   repository rpm security|bugfix NAME VERSION [REQUIRES] [OBSOLETES]
#   repository drop NAME VERSION
#   repository index SUITE
# FILES is a script that makes the package's files. FIELDS are further lines of its control file or its spec, and
# PREINST and POSTINST are scripts. ARCHITECTURE and RPM_REPOSITORY replace the defaults. CVE is an id that it fixes.
# A suite or an RPM repository named "third" is someone else's, and says nothing about security.
set -euo pipefail
work=$(mktemp -d)
chmod 755 "$work"
rpms=/srv/${RPM_REPOSITORY:-rpm}

index_debs() {
  cd "/srv/$1"
  apt-ftparchive packages . >Packages 2>/dev/null
  rm -f Release
  local origin=Lab
  [[ $1 != third ]] || origin=Third
  apt-ftparchive -o "APT::FTPArchive::Release::Origin=$origin" -o "APT::FTPArchive::Release::Label=Lab-$1" \
    -o "APT::FTPArchive::Release::Suite=$1" release . >"$work/Release"
  # The web server dates files to the second, and would call a second change in it no change.
  touch --date "@$(($(cat /srv/clock 2>/dev/null || date +%s) + 1))" "$work/Release" Packages
  stat --format %Y Packages >/srv/clock
  mv "$work/Release" Release
}

index_rpms() {
  cd "$rpms"
  echo "<updates>$(cat advisories)</updates>" >"$work/updateinfo.xml"
  createrepo_c --quiet .
  [[ $rpms == */third ]] || modifyrepo_c "$work/updateinfo.xml" repodata
}

case $1 in
  deb)
    mkdir -p "$work/DEBIAN" "/srv/$2"
    printf '%s\n' "Package: $3" "Version: $4" "Architecture: ${ARCHITECTURE:-all}" 'Maintainer: Lab' 'Description: Lab' \
      ${6:+"Depends: $6"} ${FIELDS:+"$FIELDS"} >"$work/DEBIAN/control"
    printf '#!/bin/sh\n%s\n' "${5:-${POSTINST:-}}" | install -m 755 /dev/stdin "$work/DEBIAN/postinst"
    printf '#!/bin/sh\n%s\n' "${PREINST:-}" | install -m 755 /dev/stdin "$work/DEBIAN/preinst"
    (cd "$work" && sh -ec "${FILES:-}")
    if [[ -n ${CVE:-} ]]; then
      printf '%s (%s) lab; urgency=high\n  * Fix %s\n' "$3" "$4" "$CVE" "$3" 1 CVE-2020-0001 | gzip |
        install -D -m 644 /dev/stdin "$work/usr/share/doc/$3/changelog.gz"
    fi
    dpkg-deb --build "$work" "/srv/$2/$3_$4_${ARCHITECTURE:-all}.deb" >/dev/null
    index_debs "$2"
    ;;
  rpm)
    printf '%s\n' "Name: $3" "Version: $4" 'Release: 1' 'Summary: Lab' 'License: MIT' 'BuildArch: noarch' 'AutoReqProv: no' \
      ${5:+"Requires: $5"} ${6:+"Obsoletes: $6"} ${FIELDS:+"$FIELDS"} '%description' 'Lab' \
      ${PREINST:+'%pre -p <lua>' "$PREINST"} ${POSTINST:+'%post -p <lua>' "$POSTINST"} '%install' 'mkdir -p %{buildroot} && cd %{buildroot}' "${FILES:-}" \
      '%files' ${FILES:+'/usr/lib/lab'} >"$work/spec"
    rpmbuild --quiet -bb --define "_topdir $work" --define "_buildhost lab" --define '__os_install_post %{nil}' \
      --define '_binaries_in_noarch_packages_terminate_build 0' --define '_build_id_links none' "$work/spec" >/dev/null 2>&1
    mkdir -p "$rpms"
    mv "$work"/RPMS/noarch/*.rpm "$rpms"
    references=${CVE:+"<references><reference type='cve' id='$CVE' href='' title=''/></references>"}
    echo "<update type='$2'><id>LAB-$3-$4</id><severity>Important</severity>$references<pkglist><collection><package name='$3' epoch='0' version='$4' release='1' arch='noarch'/>" \
      '</collection></pkglist></update>' >>"$rpms/advisories"
    index_rpms
    ;;
  drop)
    if [[ -d $rpms ]]; then
      rm "$rpms/$2-$3-1.noarch.rpm"
      index_rpms
    else
      rm "/srv/security/$2_$3_all.deb"
      index_debs security
    fi
    ;;
  index) index_debs "$2" ;;
esac
